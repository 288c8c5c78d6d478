"""After a reload, what a cell already holds behaves as the new code says."""

from textwrap import dedent

import pytest

from tests.harness import printed, write


@pytest.fixture
def save(workspace):
    def save(**modules):
        files = {f"{name.replace('__', '/', 1)}.py": code for name, code in modules.items()}
        write(workspace / "p", {name: dedent(code).encode() for name, code in files.items()})

    return save


@pytest.fixture
def start(agent):
    async def start(code):
        await agent.call("sync_project", localPath="p")
        assert (await agent.run(code))["status"] == "ok"

    return start


@pytest.fixture
def values(agent):
    async def values(expressions):
        result = await agent.run(f"print({expressions})")
        assert "old code" not in result["sync"].get("note", "")
        return printed(result).strip()

    return values


async def test_subclasses_and_registries_follow_a_reloaded_class(save, start, values):
    base = """
        class Root:
            def size(self): return 10
        class Base(Root):
            def __init__(self): super(Base, self).__init__()
            def size(self): return %s
            @classmethod
            def make(cls): return cls()
    """
    save(base=base % "1", net="from base import Base\nclass Net(Base): pass\nALL = [Base]")
    await start("import pickle, base; from net import *; net = Net()")
    for n in (2, 3):
        save(base=base % f"super().size() + {n}")
        sizes = "net.size(), Net().size(), pickle.loads(pickle.dumps(ALL[0].make())).size()"
        assert await values(f"{sizes}, isinstance(net, Base)") == f"1{n} 1{n} 1{n} True"


async def test_frozen_instances_and_enum_members_survive_a_reload(agent, save, start, values):
    config = """
        import dataclasses, enum
        class Mode(enum.Enum):
            %s = enum.auto()
            TRAIN = enum.auto()
        class Level(enum.IntEnum):
            LOW = 1
            HIGH = %d
        RATES = {Mode.TRAIN: %d}
        @dataclasses.dataclass(frozen=True)
        class Config:
            mode: Mode = Mode.TRAIN
            level: Level = Level.LOW
            def rate(self): return RATES[self.mode] if self.mode is Mode.TRAIN else None
    """
    save(config=config % ("A", 2, 2))
    await start("from config import *; config = Config()")
    save(config=config % ("A", 9, 9) + "    1 / 0")
    failed = await agent.run("print(config.rate(), type(config.mode) is Mode)")
    assert (printed(failed), "ZeroDivision" in failed["sync"]["note"]) == ("2 True\n", True)
    for n, members in ((3, "A = enum.auto(); B"), (4, "C")):
        save(config=config % (members, n, n))
        same = "config == Config(), config.level is Level(1), config.mode in list(Mode)"
        assert await values(f"config.rate(), Level.HIGH + 0, {same}") == f"{n} {n} True True True"


async def test_choosing_another_function_or_class_leaves_the_first_as_it_was(save, start, values):
    choices = """
        import fractions, statistics, string
        def low(): return "low"
        def high(): return "high"
        default = %s
        class Trainer:
            average = staticmethod(statistics.%s)
            kind = %s
    """
    save(m=choices % ("low", "median_low", "string.Template"))
    await start("import m, statistics, string; held = [m.low, m.Trainer]")
    save(m=choices % ("high", "median_high", "string.Formatter"))
    first = "held[0](), statistics.median_low([1, 2]), string.Template('a').substitute()"
    assert await values(f"{first}, held[1].average([1, 2]), m.default()") == "low 1 a 2 high"


async def test_an_edit_reaches_closures_and_cached_functions(save, start, values):
    tools = """
        import functools
        def scaled(function):
            @functools.wraps(function)
            def wrapper(): return function() * {0}
            return wrapper
        def adder(k): return lambda x: x + k * {0}
        @functools.lru_cache
        def cached(): return {0}
        class Data:
            @functools.cached_property
            def size(self): return {0}
    """
    user = "from tools import *\n@scaled\ndef one(): return 1\nALL = [cached, Data]"
    save(tools=tools.format(1), user=user)
    await start("from user import *; add = adder(1); cached()")
    for n in (2, 3):
        save(tools=tools.format(n))
        assert await values("one(), add(0), ALL[0](), ALL[1]().size") == f"{n} {n} {n} {n}"


async def test_modules_are_reloaded_after_those_that_they_import(save, start, values):
    save(a="", b="N = 1", c="import b\nM = b.N", d="from b import N")
    await start("import a, b, c, d")
    save(b="N = 2")
    assert await values("b.N") == "2"
    save(a="from d import N\nM = N * 10", b="N = 3", c="import b\nM = b.N * 100")
    assert await values("a.M, c.M") == "30 300"


async def test_a_package_passes_on_new_names_and_can_use_its_submodules(save, start, values):
    package = "from .sub import *\nN = sub.f() + %d"
    save(pkg____init__=package % 1, pkg__sub="def f(): return 1")
    await start("import pkg; from pkg import *; mine = 0")
    save(pkg__sub="def f(): return 1\ndef g(): return 2\nmine = 1")
    assert await values("pkg.g(), g(), mine") == "2 2 0"
    save(pkg____init__=package % 2)
    assert await values("N") == "3"


async def test_a_module_that_holds_one_which_became_a_package_gets_the_package(
    workspace, save, start, values
):
    save(m="", user="import m")
    await start("import user")
    (workspace / "p/m.py").unlink()
    save(m____init__="N = 2")
    assert await values("user.m.N") == "2"
