import argparse
import collections
import dataclasses
import functools
import json
import sys
import tracemalloc
import typing
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from colab_mcp.remote import variables


def listing(search="", most=100, **names):
    shell = SimpleNamespace(user_ns={"In": [], "_1": 1} | names, user_ns_hidden={})
    shell.user_ns_hidden["In"] = shell.user_ns["In"]
    return json.loads(json.dumps(variables.describe(shell, {}, search, most), allow_nan=False))


def described(value, name="x"):
    (entry,) = listing(**{name: value})["variables"]
    assert entry.pop("name") == name
    return entry


@pytest.mark.parametrize(
    ("value", "kind", "details"),
    [
        (3e-4, "float", {"value": "0.0003"}),
        (float("nan"), "float", {"value": "nan"}),
        (None, "NoneType", {"value": "None"}),
        (10**5000, "int", {}),
        ("é\n", "str", {"length": 2, "value": "'é\\n'"}),
        ("ab " * 99, "str", {"length": 297, "value": f"'{'ab ' * 25}a..."}),
        (b"abc", "bytes", {"length": 3}),
        (Path("/content/a"), "PosixPath", {"value": "'/content/a'"}),
        ([0] * 99, "list", {"length": 99, "value": f"[{'0, ' * 12}...]"}),
        ({"a": (1, object())}, "dict", {"length": 1, "value": "{'a': (1, <object>)}"}),
        ((1,), "tuple", {"length": 1, "value": "(1,)"}),
        (set(), "set", {"length": 0, "value": "set()"}),
        (np.timedelta64(5, "ns"), "timedelta64", {"shape": [], "dtype": "timedelta64[ns]"}),
        (collections.Counter("aa"), "Counter", {"length": 1, "value": "{'a': 2}"}),
        (np.float32(0.5), "float32", {"value": "0.5"}),
        (np.zeros((2, 3), "int8"), "ndarray", {"shape": [2, 3], "dtype": "int8"}),
        (np.ma.zeros(4), "MaskedArray", {"shape": [4], "dtype": "float64"}),
        (pd.Series([1.5]), "Series", {"shape": [1], "dtype": "float64"}),
        (pd.DataFrame({"a": [1], 2: [1]}), "DataFrame", {"shape": [1, 2], "columns": "'a', 2"}),
        (iter([1]), "list_iterator", {}),
        (type("Net", (), {"__module__": "__main__"}), "class", {}),
        (np.array(0.25), "ndarray", {"shape": [], "dtype": "float64", "value": "0.25"}),
        (np.ma.masked, "MaskedConstant", {"shape": [], "dtype": "float64"}),
        (argparse.Namespace(lr=0.1, name="a"), "Namespace", {"fields": "lr=0.1, name='a'"}),
    ],
    ids=lambda each: each if isinstance(each, str) and each.isidentifier() else "",
)
def test_a_variable_has_its_type_and_a_shape_a_length_or_a_short_value(value, kind, details):
    assert described(value) == {"type": kind, **details}


@pytest.mark.parametrize(
    ("base", "content", "details"),
    [
        (object, (), {}),
        (list, ([1],), {"length": 1, "value": "[1]"}),
        (dict, ({1: 2},), {"length": 1, "value": "{1: 2}"}),
        (str, ("a",), {"length": 1, "value": "'a'"}),
        (int, (4,), {"value": "4"}),
        (np.ndarray, ((2, 5),), {"shape": [2, 5], "dtype": "float64"}),
        (pd.DataFrame, ({"a": [1, 2]},), {"shape": [2, 1], "columns": "'a'"}),
        (pd.Series, ([1, 2],), {"shape": [2], "dtype": "int64"}),
    ],
)
def test_none_of_the_users_code_is_called(base, content, details):
    calls = []

    def trap(*_):
        calls.append("called")
        raise AssertionError

    class Meta(type):
        pass

    class Theirs(base, metaclass=Meta):
        pass

    value = Theirs(*content)
    for name in ("repr", "str", "len", "iter", "bool", "eq", "getitem", "getattr", "getattribute"):
        setattr(Theirs, f"__{name}__", trap)
    for name in ("shape", "dtype", "index", "columns", "items", "_values"):
        setattr(Theirs, name, property(trap))
    Meta.__eq__ = Meta.__hash__ = Meta.__getattribute__ = Meta.__repr__ = trap
    try:
        entries = listing(x=value, inside=[value], kind=Theirs)["variables"]
    finally:
        del Meta.__eq__, Meta.__hash__, Meta.__getattribute__, Meta.__repr__
    assert entries[0] == {"name": "x", "type": "Theirs", **details}
    assert calls == []


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("HF_TOKEN", "hunter2"),
        ("apiKey", "hunter2"),
        ("db_pass", "hunter2"),
        ("pin", 222),
        ("api_keys", ["hunter2"]),
        ("pair", ("token", "hunter2")),
        ("settings", [SimpleNamespace(token="hunter2")]),
        ("config", {"db": {"password": "hunter2"}}),
        ("headers", {"Authorization": "hunter2"}),
        ("login", collections.namedtuple("Login", "user password")("me", "hunter2")),
        ("command", ["--token", "hunter2"]),
        ("url", "postgres://me:hunter2@db/x"),
        ("url", "https://example.org/?access_token=hunter2"),
        ("text", '{"private_key": "hunter2"}'),
        ("x", "hf_" + "hunterhunterhunter"),
        ("x", ["0123456789abcdef" * 2 + "222"]),
        ("x", "a " * 35 + "sk-hunter" + "x" * 20),
    ],
)
def test_a_secret_is_hidden_by_its_name_or_its_form(name, value):
    shown = described(value, name)["value"]
    assert "[hidden]" in shown
    assert "hunt" not in shown
    assert "222" not in shown


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("max_tokens", 512),
        ("tokenizer_name", "meta-llama/Llama-3.1-8B-Instruct"),
        ("author", "Ada"),
        ("tokens", ["the", "key", "is", "here"]),
        ("keys", ["loss"]),
        ("pad_token", "<pad>"),
        ("sortKey", "loss"),
        ("folder", "/content/drive/MyDrive/project1/checkpoints"),
    ],
)
def test_an_ordinary_value_is_not_taken_for_a_secret(name, value):
    assert described(value, name)["value"] == repr(value)


@pytest.mark.parametrize(
    ("package", "attributes", "details"),
    [
        (
            "tensorflow",
            {"dtype": "<dtype: 'int32'>", "device": "/job:localhost/task:0/device:GPU:0"},
            {"dtype": "int32", "device": "GPU:0"},
        ),
        ("tensorflow", {"device": "/job:localhost/task:0/device:CPU:0"}, {}),
        ("keras", {"dtype": "float32"}, {"dtype": "float32"}),
        ("datasets", {"column_names": ["a", "b"]}, {"columns": "'a', 'b'"}),
    ],
)
def test_libraries_name_a_dtype_a_device_and_columns_in_their_own_ways(
    monkeypatch, package, attributes, details
):
    monkeypatch.setitem(sys.modules, package, SimpleNamespace(__file__="/site-packages/a.py"))
    properties = {
        name: property(lambda _, value=value: value)
        for name, value in (attributes | {"shape": (9, 2)}).items()
    }
    kind = type("Theirs", (), properties | {"__module__": package})
    assert described(kind()) == {"type": "Theirs", "shape": [9, 2], **details}


def test_nothing_large_is_copied_and_a_cycle_ends():
    cycle = []
    cycle += [cycle] * 50
    large = {
        "text": "a " * 10**7,
        "numbers": [0] * 10**6,
        "table": pd.DataFrame(np.zeros((10**6, 2))),
        "cycle": cycle,
    }
    listing(**large)
    tracemalloc.start()
    result = listing(**large)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 200_000
    assert len(json.dumps(result)) < 800


def test_data_comes_before_code_and_modules_are_only_named():
    result = listing("RA", 2, train=lambda: 0, rate=1, ratio=2, other=3, random=np.random)
    assert [entry["name"] for entry in result["variables"]] == ["rate", "ratio"]
    assert (result["total"], result["modules"]) == (3, ["random"])


def test_imported_classes_and_functions_are_left_out():
    cell = {"__name__": "__main__"}
    exec("def mine(): pass\nclass Mine: pass", cell)
    imported = {"Path": Path, "dumps": json.dumps, "size": len, "sin": np.sin, "mean": np.mean}
    imported |= {"Optional": typing.Optional, "cached": functools.cache(json.loads)}
    result = listing(**imported, mine=cell["mine"], Mine=cell["Mine"], made=lambda: 0)
    assert [entry["name"] for entry in result["variables"]] == ["mine", "Mine", "made"]
    assert result["total"] == 3


@pytest.mark.parametrize("slots", [False, True])
def test_a_dataclass_shows_its_fields_but_no_secret_and_no_property(slots):
    @dataclasses.dataclass(slots=slots)
    class Config:
        kind: typing.ClassVar[str] = "a"
        lr: float = 0.1
        inner: object = None
        hf_token: str = "hunter2"
        private: str = dataclasses.field(default="hunter2", repr=False)
        lazy: int = 0

    config = Config(inner=SimpleNamespace(depth=2))
    Config.lazy = property(lambda _: pytest.fail("called"))
    assert described(config)["fields"] == (
        "lr=0.1, inner=SimpleNamespace(depth=2), hf_token=[hidden], private=[hidden], ..."
    )


@pytest.mark.parametrize(
    ("body", "rows", "length"),
    [
        ("len(self.rows)", [1, 2, 3], 3),
        ("len(self.rows)", pd.DataFrame({"a": [1, 2]}), 2),
        ("len(self.rows)", collections.UserList([1]), 1),
        ("self.rows.shape[0]", np.zeros((4, 2)), 4),
        ("self.rows", 7, 7),
        ("self.rows[-1]", [2, 5], 5),
        ("len(self.rows) - 1", [1, 2, 3], None),
        ("self.rows.shape[1]", np.zeros((4, 2)), None),
        ("len(self.loaded)", [], None),
        (
            "len(self.rows)",
            type("Lazy", (list,), {"__len__": lambda _: pytest.fail("ran")})(),
            None,
        ),
    ],
    ids=lambda each: each if type(each) is str else "",
)
def test_a_dataset_has_a_length_if_its_code_need_not_run(body, rows, length):
    names = {"loaded": property(lambda _: pytest.fail("called"))}
    exec(f"def __len__(self):\n    'How many.'\n    return {body}", {}, names)
    dataset = type("Data", (), names)()
    dataset.rows = rows
    assert described(dataset).get("length") == length


def test_a_model_and_a_loss_of_pytorch():
    torch = pytest.importorskip("torch")
    model = torch.nn.Sequential(torch.nn.Linear(3, 3), torch.nn.Linear(3, 3), torch.nn.ReLU())
    model[1].weight = model[0].weight
    model[1].bias.requires_grad = False
    facts = {"parameters": 15, "trainable": 12, "dtype": "float32", "device": "cpu", "length": 3}
    assert described(model) == {"type": "Sequential", **facts}
    assert described(torch.nn.LazyLinear(2)) == {"type": "LazyLinear"}
    assert described(torch.ones(2, requires_grad=True).sum())["value"] == "2.0"
    assert "value" not in described(torch.ones((), device="meta"))
    data = torch.utils.data.TensorDataset(torch.zeros(5, 2))
    sets = data, data + data, torch.utils.data.Subset(data, [0, 1])
    assert [described(each)["length"] for each in sets] == [5, 10, 2]
