"""What is folded out of tracebacks and logs, and that `read_cell` still has it."""

import re

import pytest

from colab_mcp.domain.cells import stream
from colab_mcp.tools.render.budget import fit_outputs
from colab_mcp.tools.render.outputs import clean, transcript
from tests.harness import printed
from tests.unit.showing import seen

LIBRARY = "/usr/local/lib/python3.13/dist-packages/lib/core.py"
CODE = "      6     setup()\n----> 7     step()\n      8     finish()\n"
# For each format: a frame of the user's, and one of a library.
FORMATS = {
    "IPython 7": (
        f"/tmp/ipython-input-1.py in <cell line: 0>()\n{CODE}\n",
        f"{LIBRARY} in inner(self, key)\n{CODE}\n",
    ),
    "IPython 9": (
        f"Cell In[1], line 7\n{CODE}\n",
        f"File {LIBRARY}:7, in inner(self, key)\n      1 def inner(\n   (...)\n{CODE}\n",
    ),
    "Python": (
        '  File "/content/train.py", line 7, in <module>\n    step()\n',
        f'  File "{LIBRARY}", line 7, in inner\n    step()\n    ^^^^^^\n',
    ),
}
TOP = "Traceback (most recent call last):\n"
each_format = pytest.mark.parametrize(("mine", "theirs"), FORMATS.values(), ids=FORMATS)


def error(text, name="KeyError", value="'a'"):
    return {"output_type": "error", "ename": name, "evalue": value, "traceback": [text]}


def fold(what, offset):
    return f"[... {what} folded: read_cell cellId=id part=outputs offset={offset}]\n"


@each_format
@pytest.mark.parametrize("record", [error, stream])
def test_library_frames_fold_and_the_users_frames_and_every_message_stay(mine, theirs, record):
    link = "OSError: first\n\nDuring handling of the above exception, another occurred:\n\n"
    whole = (
        TOP + theirs * 3 + link + TOP + mine + theirs * 2 + mine.replace("7", "9") + "KeyError: 'a'"
    )
    assert seen(record(whole)) == (
        TOP
        + fold("3 library frames (to lib/core.py:7 in inner)", len(TOP))
        + link
        + TOP
        + mine
        + fold("2 library frames", whole.index(mine) + len(mine))
        + mine.replace("7", "9")
        + "KeyError: 'a'"
    )


@each_format
def test_without_a_message_the_line_that_raised_stays(mine, theirs):
    text = seen(error(TOP + mine + theirs * 3 + "AssertionError: ", "AssertionError", ""))
    assert text.endswith(f"]\n{theirs}AssertionError: ")


@each_format
def test_a_recursion_shows_its_frame_once(mine, theirs):
    assert seen(error(TOP + mine * 900 + "KeyError: 'a'")) == (
        TOP + mine + fold("899 repeated frames", len(TOP + mine)) + "KeyError: 'a'"
    )


def test_frames_fold_when_empty_lines_part_them_as_in_tensorflows_graph_errors():
    frame = f'  File "{LIBRARY}", line 7, in inner\n'
    assert seen(stream("\n".join([frame] * 40) + "\nMatrix size-incompatible")) == (
        fold("40 library frames (to lib/core.py:7 in inner)", 0) + "\nMatrix size-incompatible"
    )


async def test_a_marker_from_get_cells_leads_into_the_users_later_run(agent, notebook):
    notebook.script["x"] = [stream("ours")]
    cell_id = (await agent.run("x"))["runId"]
    await agent.read_all(cell_id, "outputs")
    notebook.set(cell_id, outputs=[stream("theirs")], count=9)
    await agent.call("get_cells", includeOutputs=True)
    page = await agent.call("read_cell", cellId=cell_id, part="outputs", offset=1)
    assert page["text"] == "heirs"


async def test_a_folds_marker_leads_read_cell_to_the_frames(agent, notebook):
    mine, theirs = FORMATS["IPython 7"]
    notebook.script["boom"] = [stream("before\n"), error(TOP + mine + theirs * 9 + "KeyError: 'a'")]
    text = printed(await agent.run("boom"))
    cell_id, offset = re.search(r"read_cell cellId=(\S+) part=outputs offset=(\d+)", text).groups()
    rest = await agent.call("read_cell", cellId=cell_id, part="outputs", offset=int(offset))
    assert rest["text"] == theirs * 9 + "KeyError: 'a'"


@pytest.mark.parametrize(
    ("name", "ending", "message"),
    [
        ("ValueError", "\x1b[0;31mValueError\x1b[0m: bad shape\n(3, 2)\n", "bad shape\n(3, 2)"),
        ("KeyboardInterrupt", "KeyboardInterrupt: ", ""),
        ("ValueError", "ValueError: ignored", "ignored"),
        (
            "ImportError",
            f"ImportError: no x\n\n{'-' * 75}\nNOTE: If your import is failing, click",
            "no x",
        ),
    ],
)
def test_a_message_that_was_saved_as_ignored_is_recovered(name, ending, message):
    text = f"{name}  Traceback (most recent call last)\n{name}: an earlier one\n\n{ending}"
    assert clean([error(text, name, "ignored")])[0].value == message


def test_a_long_message_is_given_once():
    message = "a long story " * 100 + "and its end"
    (record,) = fit_outputs(clean([error(f"KeyError: {message}", value=message)]), 9000, "id")
    assert record["traceback"] == [f"KeyError: {message}"]
    assert record["evalue"] == message[:300] + "..."


def bar(name, extra=""):
    return f"{name}: 100%|██████████| 9/9 [00:01<00:00, 8.1it/s{extra}]\n"


def test_finished_bars_fold_to_the_last():
    log = "".join(f"\r{n}:   0%| |\r{bar(n)}" for n in range(50))
    assert seen(stream(log)) == fold("49 finished progress bars", 0) + bar(49)


@pytest.mark.parametrize(
    "line",
    [
        bar("epoch", ", loss=0.3"),
        bar("loss 0.31"),
        bar("loss 3e-05"),
        bar("accuracy 91%"),
        " 40%|████      | 4/9 [00:01<00:01, 8.1it/s]\n",
        "Collecting samples from the buffer\n",
        "Requirement already satisfied: torch in /usr/lib (2.9.0)\n",
    ],
)
def test_lines_that_tell_something_are_not_folded(line):
    assert seen(stream(line * 9)) == line * 9


def test_an_install_keeps_its_errors_and_what_was_installed():
    steps = "".join(
        f"Collecting p{n}>=1 (from app)\n  Downloading p{n}.whl (5 kB)\n"
        f"Requirement already satisfied: q{n} in /usr/lib (from app) (1.0)\n"
        for n in range(20)
    )
    end = "  Downloading bad.tar.gz (1 kB)\nERROR: no compiler\nSuccessfully installed p1-1.0\n"
    assert seen(stream(steps + end)) == fold("60 lines of an installer's progress", 0) + end


@pytest.mark.parametrize("drawing", ["[==============================] -", "━" * 20])
def test_keras_keeps_its_figures_without_the_drawing(drawing):
    text = seen(stream(f"25/25 {drawing} 0s 3ms/step - loss: 0.68\n"))
    assert text.replace("- 0s", "0s") == "25/25 0s 3ms/step - loss: 0.68\n"


@pytest.mark.parametrize("room", [450, 700, 3000])
@pytest.mark.parametrize("epochs", [40, 6000])
def test_a_cut_through_folded_text_points_into_the_whole(room, epochs):
    log = "".join(f"epoch {n}\n{bar(n) * 4}" for n in range(epochs))
    outputs = clean([stream(log)])
    start, length, offset, end = re.split(
        r"\[\.\.\. (\d+) characters cut: .* offset=(\d+)\]\n", seen(stream(log), room=room)
    )
    assert transcript(outputs) == log
    last_before = re.findall(r"^(?:epoch )?(\d+)", start, re.MULTILINE)[-1]
    assert last_before == re.findall(r"^(?:epoch )?(\d+)", log[: int(offset)], re.MULTILINE)[-1]
    first_after = re.search(r"^(?:epoch )?(\d+)", end, re.MULTILINE)[1]
    rest = log[int(offset) + int(length) :]
    assert first_after == re.search(r"^(?:epoch )?(\d+)", rest, re.MULTILINE)[1]
