"""What no reload can make again is named: values that cells computed, and what `%run` left."""

import pytest

from colab_mcp.remote.reloading import COMPUTED, UNDONE
from tests.harness import printed, write
from tests.integration.test_fresh_imports import linked  # noqa: F401
from tests.standin import both_kernels

# ruff: noqa: F811 (The fixture is imported.)

CONFIG = b"EPOCHS = %d\nROWS = []\ndef size(): return EPOCHS\nclass Net: pass\n"
CELL = """
import config, other
from config import *
steps = EPOCHS * 10
twice = steps * 2
def late(): return size()
def early(epochs=config.EPOCHS): return epochs
called = late()
class Mine(Net):
    def run(self): return size()
class Fixed: epochs = EPOCHS
filled, keyed = [], {}
for n in range(2): filled.append(size())
keyed["a"] = [size() for step in range(2)]
%time timed = size()
alias = size
plain = 1
replaced = size()
replaced = 7
untied = other.N
"""


def named(result, line=COMPUTED + ":"):
    _, found, rest = result.get("sync", {}).get("note", "").partition(f"{line} ")
    return set(rest.removesuffix(".").partition(". ")[0].split(", ")) if found else set()


@both_kernels
async def test_a_value_from_the_old_code_is_named_until_it_is_made_again(agent, linked):
    here = await linked({"config.py": CONFIG % 1, "other.py": b"N = 1"}, CELL)
    await agent.run("1 / 0\ntwice = 0")
    write(here, {"config.py": CONFIG % 2})
    result = await agent.run("print(steps, late())")
    old = {"steps", "twice", "early", "called", "Fixed", "filled", "keyed", "timed"}
    assert (printed(result), named(result)) == ("10 2\n", old)
    assert "sync" not in await agent.run("del Fixed")
    write(here, {"config.py": CONFIG % 2 + b"# The same values."})
    assert named(await agent.run("timed = size() - 1")) == old - {"Fixed", "timed"}


async def test_what_a_cell_put_into_a_module_is_named_by_the_reload_that_undoes_it(agent, linked):
    cell = "import config\nfrom config import ROWS\nconfig.EPOCHS = 9\nROWS.append(1)"
    here = await linked({"config.py": CONFIG % 1}, cell)
    for epochs, undone in ((2, {"config.EPOCHS", "ROWS"}), (3, set())):
        write(here, {"config.py": CONFIG % epochs})
        result = await agent.run("print(config.EPOCHS, ROWS)")
        assert (printed(result), named(result, UNDONE)) == (f"{epochs} []\n", undone)


@pytest.mark.parametrize("command", ["%run train.py --fast", "%run -i train", "%run -m train"])
async def test_what_a_script_left_is_named_when_it_or_its_imports_change(agent, linked, command):
    script = b"import os\nfrom config import EPOCHS\ndef fit(): return EPOCHS * %d\n"
    here = await linked({"config.py": CONFIG % 1, "train.py": script % 1}, command)
    for edit, old in (({"train.py": script % 2}, ()), ({"config.py": CONFIG % 2}, ["EPOCHS"])):
        write(here, edit)
        assert named(await agent.run("pass")) == {"fit", *old}
        write(here, {"notes.txt": repr(edit).encode()})
        assert named(await agent.run("pass")) == set()
    write(here, {"config.py": CONFIG % 3})
    again = await agent.run(f"{command}\nprint(fit())")
    assert (printed(again), named(again)) == ("6\n", set())


async def test_any_file_that_a_module_names_is_one_of_its_inputs(agent, linked):
    module = b"PROMPT = open('texts/prompt.md').read()\nexec(open('knobs.py').read())"
    files = {"m.py": module, "texts/prompt.md": b"a", "knobs.py": b"N = 1"}
    here = await linked(files, "import m")
    for edit, values in (({"texts/prompt.md": b"b"}, "b 1\n"), ({"knobs.py": b"N = 2"}, "b 2\n")):
        write(here, edit)
        assert printed(await agent.run("print(m.PROMPT, m.N)")) == values
