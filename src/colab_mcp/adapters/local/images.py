"""`ImageScaler` on Pillow, which is loaded on first use."""

import io
import warnings
from typing import TYPE_CHECKING

import anyio
from pybase64 import b64decode, b64encode_as_string

from colab_mcp.domain.errors import BridgeError
from colab_mcp.domain.ports import Picture

if TYPE_CHECKING:
    from PIL.Image import Image

LONGEST_SIDE = 2000
MOST_PIXELS = 64_000_000
MOST_BASE64 = 64_000_000
_FORMATS = ("PNG", "JPEG", "GIF", "WEBP", "BMP")
# Pillow calls some cameras' JPEGs MPO.
_JPEGS = ("JPEG", "MPO")


class PillowImages:
    async def fit(self, data: str, room: int) -> Picture:
        return await anyio.to_thread.run_sync(_fit, data, room)


def _fit(data: str, room: int) -> Picture:
    from PIL import Image

    if len(data) > MOST_BASE64:
        raise BridgeError(f"it is too large, at over {MOST_BASE64 // 10**6} MB of base64")
    try:
        raw = b64decode(data)
        with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
            image = Image.open(io.BytesIO(raw), formats=_FORMATS)
        if image.width * image.height > MOST_PIXELS:
            raise Image.DecompressionBombError
        is_png = image.format not in _JPEGS
        is_large = max(image.size) > LONGEST_SIDE or len(raw) > room // 4 * 3
        # Only PNG and JPEG are safe with every client. An animation gives its first frame.
        if is_large or image.format not in ("PNG", *_JPEGS):
            return _shrink(image, room, is_png)
        # A PNG's checksums show damage for a tenth of the cost of decoding it.
        image.verify() if is_png else image.load()
    except Image.DecompressionBombError:
        raise BridgeError(f"it is too large, at over {MOST_PIXELS // 10**6} megapixels") from None
    except Exception:  # noqa: BLE001 - Pillow raises many kinds for a damaged file
        raise BridgeError("it is corrupt, or not a PNG, JPEG, GIF, WebP or BMP") from None
    # Jupyter may wrap base64 in lines, which MCP doesn't allow.
    is_clean = len(data) == (len(raw) + 2) // 3 * 4
    return Picture(data if is_clean else b64encode_as_string(raw), _mime_type(is_png))


def _shrink(image: "Image", room: int, as_png: bool) -> Picture:
    from PIL import Image, ImageOps

    if image.mode.startswith("I"):
        image = image.convert("I").point(lambda level: level / 256)
    if image.mode not in ("RGB", "RGBA"):
        image = image.convert("RGBA")
    image.thumbnail((LONGEST_SIDE, LONGEST_SIDE))
    # A camera stores which way is up beside the pixels, and saving them again drops that.
    ImageOps.exif_transpose(image, in_place=True)
    flat = Image.new("RGB", image.size, "white")
    flat.paste(image, mask=image if image.mode == "RGBA" else None)
    while True:
        file = io.BytesIO()
        flat.save(file, "PNG" if as_png else "JPEG", quality=85, compress_level=3)
        data = b64encode_as_string(file.getvalue())
        if len(data) <= room or max(flat.size) < 16:
            return Picture(data, _mime_type(as_png))
        if not as_png:
            side = int(max(flat.size) * 0.9 * (room / len(data)) ** 0.5)
            flat.thumbnail((side, side))
        as_png = False


def _mime_type(is_png: bool) -> str:
    return "image/png" if is_png else "image/jpeg"
