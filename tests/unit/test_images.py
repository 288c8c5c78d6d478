import base64
import io
import json
import random
from urllib.parse import quote

import pytest
from PIL import ExifTags, Image

from colab_mcp.adapters.local.images import PillowImages
from tests.harness import printed


def encoded(image, kind="PNG", **options):
    file = io.BytesIO()
    image.save(file, kind, compress_level=0 if image.mode == "RGB" else 1, **options)
    return base64.b64encode(file.getvalue()).decode()


def noise(side, seed=0):
    return Image.frombytes("RGB", (side, side), random.Random(seed).randbytes(side * side * 3))


def figure(data, mime="image/png"):
    return {"output_type": "display_data", "data": {mime: data, "text/plain": "<Figure>"}}


def decoded(block):
    image = Image.open(io.BytesIO(base64.b64decode(block["data"], validate=True)))
    assert Image.MIME[image.format] == block["mimeType"]
    return image


@pytest.mark.parametrize(("kind", "mime"), [("PNG", "image/png"), ("JPEG", "image/jpeg")])
async def test_an_image_is_a_block_in_runs_waits_and_reads_alike(agent, notebook, kind, mime):
    data = encoded(noise(40), kind)
    notebook.script["plot"] = [figure(f"{data[:76]}\n{data[76:]}\n", mime)]
    inline = await agent.checked("run_code", code="plot")
    picked_up = notebook.append("plot", outputs=notebook.script["plot"], count=1)
    for result in (
        inline,
        await agent.checked("wait_for_run", runId=picked_up),
        await agent.checked("get_cells", cellIndexStart=2, includeOutputs=True),
        await agent.checked("read_cell", cellId=picked_up, part="images"),
    ):
        text, image = result["content"]
        assert "[image 1: attached]" in text["text"]
        assert (image["data"], image["mimeType"]) == (data, mime)


@pytest.mark.parametrize(
    "make",
    [
        lambda: Image.new("P", (6000, 300)),
        lambda: Image.new("I;16", (2100, 9)),
        lambda: noise(1500),
    ],
    ids=["wide", "16-bit", "heavy"],
)
async def test_a_large_image_is_scaled_to_fit(agent, notebook, make):
    notebook.script["plot"] = [figure(encoded(make()))]
    _, block = (await agent.checked("run_code", code="plot"))["content"]
    assert 500 < max(decoded(block).size) <= 2000


async def test_a_photo_that_is_scaled_stays_upright():
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    photo = encoded(Image.new("RGB", (2500, 10)), "JPEG", exif=exif)
    scaled = await PillowImages().fit(photo, 10**6)
    assert decoded({"data": scaled.data, "mimeType": scaled.mime_type}).size == (8, 2000)


@pytest.mark.parametrize(("side", "count"), [(300, 7), (4, 45)])
async def test_images_that_do_not_fit_are_counted_and_come_from_read_cell(
    agent, notebook, side, count
):
    images = [encoded(noise(side, seed)) for seed in range(count)]
    notebook.script["plots"] = [figure(data) for data in images]
    text, *blocks = (await agent.checked("run_code", code="plots"))["content"]
    assert f'"imagesNotShown":{count - len(blocks)}' in text["text"]
    assert f"part=images offset={len(blocks)}" in text["text"]
    while len(blocks) < count:
        more = await agent.checked("read_cell", cellId="c1", part="images", offset=len(blocks))
        blocks += more["content"][1:]
        assert (f'"nextOffset":{len(blocks)}' in more["content"][0]["text"]) == (
            len(blocks) < count
        )
    assert [block["data"] for block in blocks] == images


@pytest.mark.parametrize(
    ("make", "why"),
    [
        (lambda: "not base64!", "corrupt"),
        (lambda: encoded(noise(40))[:2000], "corrupt"),
        (lambda: encoded(noise(40), "JPEG")[:1200], "corrupt"),
        (lambda: encoded(Image.new("1", (9000, 9000))), "too large"),
        (lambda: encoded(Image.new("1", (14_000, 14_000))), "too large"),
    ],
)
async def test_a_corrupt_or_absurd_image_becomes_a_note(agent, notebook, make, why):
    notebook.script["plot"] = [figure(make())]
    assert f"can't be shown: it is {why}" in printed(await agent.run("plot"))


@pytest.mark.parametrize(
    ("kind", "mime"),
    [("GIF", "image/png"), ("GIF", "image/gif"), ("WEBP", "image/webp"), ("BMP", "image/bmp")],
)
async def test_other_formats_arrive_as_png_whatever_their_label(agent, notebook, kind, mime):
    notebook.script["plot"] = [figure(encoded(Image.new("RGB", (30, 20), "red"), kind), mime)]
    _, block = (await agent.checked("run_code", code="plot"))["content"]
    image = decoded(block)
    assert (image.format, image.size) == ("PNG", (30, 20))
    assert image.getpixel((5, 5)) == pytest.approx((255, 0, 0), abs=3)


@pytest.mark.parametrize(
    ("mime", "markup", "text"),
    [
        ("text/markdown", "Before ![loss]({})\nafter ![]({} 'title')", "Before {} loss\nafter {}"),
        (
            "text/markdown",
            'a <img width=9 src="{}"/> b\n\n[ref]: {}\nthe end',
            "a {} b\n\n[ref]: {}\nthe end",
        ),
        (
            "text/html",
            "<table><tr><td><img src='{}'><td>cat<td><img src={}></table>",
            "{}\tcat\t{}",
        ),
        ("text/html", '<div><img src="{}"> <img src="{}"></div>', ""),
    ],
)
async def test_pictures_inside_a_page_are_blocks_and_keep_their_places(
    agent, notebook, mime, markup, text
):
    images = [encoded(noise(9, seed)) for seed in range(3)]
    wrapped, quoted = f"{images[1][:76]}\n{images[1][76:]}", quote(images[2], safe="")
    addresses = (f"data:image/png;base64,{data}" for data in (wrapped, quoted))
    notebook.script["plot"] = [figure(images[0]), figure(markup.format(*addresses), mime)]
    first, *blocks = (await agent.checked("run_code", code="plot"))["content"]
    assert [block["data"] for block in blocks] == images
    assert printed(json.loads(first["text"])) == (
        f"[image 1: attached]{text.format('[image 2]', '[image 3]')}"
        "[image 2: attached][image 3: attached]"
    )
