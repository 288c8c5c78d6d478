"""After any edit, a cell gets from the project what a fresh Python would."""

import random
import shutil
import subprocess
import sys

import pytest

from tests.harness import printed, write
from tests.standin import Notebook, both_kernels

VERSIONS = {
    "config.py": [f"LR = {n}\nEPOCHS = {n + 1}\n" for n in range(3)],
    "settings.json": ['{"depth": 1}', '{"depth": 2}'],
    "alone.py": [
        f"import json, pathlib\nDEPTH = json.loads(pathlib.Path('settings.json').read_text()){end}"
        for end in ("", "['depth']")
    ],
    "kit/__init__.py": ["from . import models\n", "from . import models, extra\n"],
    "kit/registry.py": [
        f"""# {comment}
import functools
ALL = []
def register(cls):
    assert cls.__name__ not in [each.__name__ for each in ALL]
    ALL.append(cls)
    return cls
@functools.singledispatch
def show(value): return "unknown"
"""
        for comment in "ab"
    ],
    "kit/base.py": [
        f"""import dataclasses
from config import LR
@dataclasses.dataclass
class Base:
    lr: float = LR
    width: int = {n}
    def step(self): return {n}
"""
        for n in range(3)
    ],
    "kit/models.py": [
        f"""import dataclasses, config
from .base import Base
from .registry import register, show
STEPS = config.EPOCHS * 10
def fit(lr=config.LR): return lr
@register
@dataclasses.dataclass
class Net(Base):
    def step(self): return super().step() + {n}
@show.register
def _(value: Net): return "net"
{more}
"""
        for n, more in enumerate(["", "@register\nclass Other: pass"])
    ],
    "kit/extra.py": [f"from .registry import register\n@register\nclass E{n}: pass" for n in "12"],
}
SHAPES = [{}, {"late.py": "N = 1"}, {"late.py": "N = 2"}, {"late/__init__.py": "N = 3"}]
IMPORTS = """
import alone, kit
from kit.models import Net, STEPS, fit
from kit.registry import *
live = [Net()]
"""
PROBE = """
try:
    import late
    found = late.N
except ImportError:
    found = None
print(found, alone.DEPTH, STEPS, fit(), Net(), show(Net()), [each.__name__ for each in ALL])
print(live[0].step(), show(live[0]), isinstance(live[0], kit.base.Base))
"""


@pytest.mark.parametrize("seed", range(3))
async def test_a_cell_gets_what_a_fresh_python_would(agent, workspace, seed):
    choose, here = random.Random(seed), workspace / "p"
    write(here, {name: versions[0].encode() for name, versions in VERSIONS.items()})
    await agent.call("sync_project", localPath="p")
    assert (await agent.run(IMPORTS))["status"] == "ok"
    for _ in range(12):
        for name in choose.sample(sorted(VERSIONS), choose.randint(1, 2)):
            (here / name).write_text(choose.choice(VERSIONS[name]))
        if choose.random() < 0.5:
            (here / "late.py").unlink(missing_ok=True)
            shutil.rmtree(here / "late", ignore_errors=True)
            write(here, {name: code.encode() for name, code in choose.choice(SHAPES).items()})
        if choose.random() < 0.25:
            await agent.call("sync_project")
            continue
        command = [sys.executable, "-B", "-S", "-c", IMPORTS + PROBE]
        fresh = subprocess.check_output(command, cwd=here, text=True)  # noqa: ASYNC221
        result = await agent.run(PROBE)
        assert printed(result) == fresh
        assert "couldn't" not in result.get("sync", {}).get("note", "")


@pytest.fixture
def linked(agent, workspace):
    async def linked(files, code="pass"):
        write(workspace / "p", files)
        await agent.call("sync_project", localPath="p")
        assert (await agent.run(code))["status"] == "ok"
        return workspace / "p"

    return linked


@both_kernels
async def test_a_reload_belongs_to_a_cell_and_never_to_a_job(agent, linked):
    here = await linked({"train.py": b""}, "import train")
    write(here, {"train.py": b"print('training'); open('ran', 'a').write('x')"})
    job = await agent.call("start_job", command="test ! -e ran")
    assert (job["status"], job["sync"]) == ("ok", {"sent": ["train.py"]})
    await agent.call("get_variables")
    cell = await agent.run("print(open('ran').read())")
    assert (printed(cell), cell["sync"]) == ("training\nx\n", {"reloaded": ["train"]})


@both_kernels
async def test_a_cells_time_limit_holds_for_its_reload(agent, linked):
    here = await linked({"train.py": b"N = 1"}, "import train")
    write(here, {"train.py": b"N = 2\nimport time; time.sleep(60)"})
    stopped = await agent.call("run_code", code="began = True", timeoutSeconds=1)
    assert (stopped["status"], stopped["cause"]) == ("stopped", "timeout")
    after = await agent.run("print(train.N, 'began' in dir())")
    assert printed(after).startswith("1 False")
    assert "KeyboardInterrupt, at train.py line 2" in after["sync"]["note"]
    assert "reloaded" not in after["sync"]


async def test_a_reload_that_lacked_a_package_is_tried_again(agent, linked):
    here = await linked({"m.py": b"N = 1"}, "import m")
    write(here, {"m.py": b"from wanted import N"})
    installing = await agent.run("open('wanted.py', 'w').write('N = 2')")
    assert "No module named 'wanted'" in installing["sync"]["note"]
    after = await agent.run("print(m.N)")
    assert (printed(after), after["sync"]) == ("2\n", {"reloaded": ["m"]})


async def test_a_module_with_no_tie_to_the_edit_keeps_its_state(agent, linked):
    files = {"m.py": b"N = 1", "state.py": b"ROWS = []"}
    here = await linked(files, "import m\nfrom state import ROWS\nROWS.append(1)")
    write(here, {"m.py": b"N = 2"})
    assert printed(await agent.run("print(m.N, ROWS)")) == "2 [1]\n"


async def test_a_module_that_went_and_came_back_is_new_to_all_who_held_it(agent, linked):
    code = b"N = %d\nclass Net:\n    def step(self): return N\n"
    here = await linked({"m.py": code % 1}, "import m\nfrom m import N, Net\nnet = Net()")
    (here / "m.py").unlink()
    assert "old code: N, Net, m, net." in (await agent.run("pass"))["sync"]["note"]
    write(here, {"m.py": code % 2})
    result = await agent.run("print(m.N, N, net.step(), type(net) is m.Net is Net)")
    assert (printed(result), result["sync"]["reloaded"]) == ("2 2 2 True\n", ["m"])


async def test_a_new_file_reaches_a_module_that_finds_its_own_plugins(agent, linked):
    finder = b"import pkgutil\nALL = [each.name for each in pkgutil.iter_modules(__path__)]"
    here = await linked({"plugins/__init__.py": finder, "plugins/a.py": b""}, "import plugins")
    write(here, {"plugins/b.py": b""})
    assert printed(await agent.run("print(plugins.ALL)")) == "['a', 'b']\n"


async def test_a_folder_with_no_init_file_is_reloaded_too(agent, linked):
    here = await linked({"lib/a.py": b"N = 1"}, "import lib.a\nfrom lib import a")
    for n in (2, 3):
        write(here, {"lib/a.py": b"N = %d" % n})
        assert printed(await agent.run("print(lib.a.N, a.N)")) == f"{n} {n}\n"


async def test_whatever_stays_old_is_named_and_nothing_else(agent, linked):
    code = """
import collections, dataclasses, enum
class Slotted: __slots__ = {slots!r}
Pair = collections.namedtuple("Pair", {slots!r})
class Mode(enum.Flag): A = 1; B = 2
@dataclasses.dataclass
class Config: lr: int = {n}
def make(): return [lambda: {n}, lambda: -{n}]
def same(): return [lambda: 1, lambda: 2]
"""
    cell = """
import dataclasses, m
slotted, pair, both, nested = m.Slotted(), m.Pair(1), m.Mode(3), {"a": [m.make()]}
frozen = (m.Config,)
@dataclasses.dataclass
class Mine(m.Config): pass
fine = {m.Mode.A: [m.Config, m.Config(), m.same(), m.make]}
def typed(config: m.Config): pass
"""
    here = await linked({"m.py": code.format(slots=("a",), n=1).encode()}, cell)
    write(here, {"m.py": code.format(slots=("b",), n=2).encode()})
    result = await agent.run("print(fine[m.Mode.A][0] is m.Config, frozen[0]())")
    assert printed(result).startswith("True Config(lr=2)")
    assert "old code: Mine, both, frozen, nested, pair, slotted." in result["sync"]["note"]


@pytest.mark.parametrize(
    ("files", "is_shadowed"),
    [({"pyproject.toml": b""}, True), ({}, False)],
    ids=["package", "loose"],
)
async def test_a_src_layout_can_be_imported_also_after_a_restart(
    agent, colab, linked, files, is_shadowed
):
    await linked({"src/kit/__init__.py": b"N = 1", "src/tabnanny.py": b"MINE = 1"} | files)
    for _ in range(2):
        result = await agent.run("import tabnanny, kit; print(kit.N, hasattr(tabnanny, 'MINE'))")
        assert printed(result) == f"1 {is_shadowed}\n"
        await colab.kernel.restart()


async def test_another_kernel_on_the_machine_stays_where_it_was_started(agent, colab, workspace):
    script = b"""
from jupyter_client.manager import start_new_kernel
manager, client = start_new_kernel(cwd="docs")
client.execute_interactive("import os; print(os.getcwd())")
manager.shutdown_kernel(now=True)
"""
    # On import, Colab's ipykernel warms `strptime` up with a format that Python 3.15 refuses.
    launcher = b"""
import _strptime
parse = _strptime._strptime
_strptime._strptime = lambda *given: parse("2000", "%Y")
from ipykernel.kernelapp import launch_new_instance
_strptime._strptime = parse
launch_new_instance()
"""
    write(workspace / "p", {"other.py": script, "docs/ipykernel_launcher.py": launcher})
    await agent.call("sync_project", localPath="p")
    result = await agent.call("start_job", command=f"{sys.executable} other.py")
    while result["status"] == "running":
        result = await agent.call("wait_for_run")
    assert "/content/p/docs" in printed(result)


async def test_a_package_that_the_machine_had_before_does_not_hide_a_module(agent, linked):
    await agent.run("!mkdir -p p/m && printf 'N = 1' > p/m/__init__.py")
    here = await linked({"m/__init__.py": b"N = 1"}, "import m")
    shutil.rmtree(here / "m")
    write(here, {"m.py": b"N = 2"})
    result = await agent.run("print(m.N, open(*__import__('glob').glob('m/*conflict*')).read())")
    assert (printed(result), "hid your module" in result["sync"]["note"]) == ("2 N = 1\n", True)


async def test_an_edit_that_another_process_synced_does_not_outlive_its_undoing(
    agent, bridge, colab, linked
):
    here = await linked({"m.py": b"N = 1"}, "import m")
    write(here, {"m.py": b"N = 2", "more.py": b""})
    async with bridge(connect_timeout=0.3) as other:
        await other.pair(Notebook(colab.kernel))
        assert printed(await other.run("print(m.N)")) == "2\n"
    write(here, {"m.py": b"N = 1"})
    (here / "more.py").unlink()
    result = await agent.run("print(m.N)")
    assert (printed(result), result["sync"]["deleted"]) == ("1\n", ["more.py"])


async def test_a_batch_tells_of_what_its_first_cell_left_old(agent, linked):
    here = await linked({"m.py": b"def f(): pass"}, "import m\nif 'g' not in dir(): g = m.f")
    await agent.run("print('last')")
    write(here, {"m.py": b""})
    result = await agent.call("run_cells")
    assert str(result).count("old code: g.") == result["sync"]["note"].count("old code: g.") == 1
