"""Which results belong together as a checkpoint, going by the names that trainers use."""

import posixpath
import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import NamedTuple

WEIGHTS = re.compile(
    r"\.(pt|pth|ckpt|bin|safetensors|distcp|h5|hdf5|keras|npz|pkl|pickle|joblib|msgpack|pdparams"
    r"|gguf|onnx|index|metadata|data-\d+-of-\d+|pth\.tar)$"
)
# These hold weights at times, but as often predictions or a history of losses.
ANY_DATA = re.compile(
    r"\.(npz|pkl|pickle|joblib|index|metadata|zip|ocdbt|pb|tflite|nemo|model|ubj|cbm)$"
    r"|(^|/)training_args\.bin$"
)
NO_MODEL = re.compile(r"(^|/)(optim|optimizer|scheduler|scaler|rng|random_states)(?![a-z])[^/]*$")
"""Saved as weights are, and of no use without them."""
_STEP = r"(?:checkpoint|ckpt|step|epoch|iter|iteration|snapshot)[-_=]?(\d+)"
_NUMBERED_FOLDER = re.compile(rf"(?:.*[-_.])?{_STEP}(?:[-_.].*)?|(\d\d+)", re.IGNORECASE)
_NUMBERED_FILE = re.compile(rf"(.*[-_.])?{_STEP}|\d+", re.IGNORECASE)
_SHARD = re.compile(r"-\d+-of-\d+\.|\.distcp$|rank[-_]?\d|^random_states_\d+\.pkl")
# One of these shows that the files beside it are saved and loaded together.
_MEMBER = re.compile(
    r"optim\w*\.\w+|opt\.pth?|trainer_state\.json|training_args\.bin|.*\.safetensors"
)
_ROLE = re.compile(r"model|weights|optim[a-z]*|sched[a-z]*|meta|state|rng")
_OTHER_ROLE = re.compile(
    r"(?<![A-Za-z])(?:opt|dict|scaler|(?:net|opt)?[GD]|net|gen(?:erator)?|disc(?:riminator)?"
    r"|actor|critic|encoder|decoder)(?![A-Za-z])",
    re.IGNORECASE,
)
"""These are roles only as whole words, and in a name with a number."""
_POINTER = re.compile(r"latest(_checkpoint\w*)?(\.txt)?|last_checkpoint|checkpoint")
_LARGEST_POINTER = 8192
"""A larger file of such a name is the checkpoint itself."""
_COUNTER = re.compile(rf"{_STEP}|(?<![a-z])(?:{_ROLE.pattern}|e|ep|it|s)\d+")
_LABEL = re.compile(r"(?:[a-z]|(?:seed|fold|split|run|trial)[-_=])\d+")
_LAST_WHOLE_NUMBER = re.compile(r"(?<!\d\.)(?<!\d)\d+(?:\D+\d+\.\d+)*\D*$")
_ENDING = re.compile(r"\.(?=[A-Za-z])")
_NUMBER = re.compile(r"\d+")


class Listed(NamedTuple):
    """A result as the machine has it now."""

    digest: str
    size: int
    modified: int
    link: str = ""
    flaw: str = ""
    """As in `colab_mcp.remote.files.Piece`."""
    is_log: bool = False
    has_end: bool = False

    @property
    def is_folder(self) -> bool:
        return self.size < 0


@dataclass
class Group:
    """Results that are of use only together: a checkpoint, or any other single file."""

    name: str
    series: str
    """What a checkpoint shares with those that succeed it. Empty if this is no checkpoint."""
    files: dict[str, Listed] = field(default_factory=dict)
    pointers: dict[str, Listed] = field(default_factory=dict)
    """Links and files such as `latest`, which name it and so must not come before it."""

    @cached_property
    def modified(self) -> int:
        return max(file.modified for file in self.files.values())

    @property
    def shape(self) -> Counter[str]:
        """What a whole successor would hold too."""
        return Counter(map(pattern, self.files))

    @property
    def stands_alone(self) -> bool:
        """Whether it is one file, whose name leaves room for no other, as `model.pt` does."""
        base = posixpath.basename(self.name)
        has_role = _ROLE.search(base) or (_OTHER_ROLE.search(base) and _NUMBER.search(base))
        return [*self.files] == [self.name] and not has_role


def is_a_model(name: str) -> bool:
    return bool(WEIGHTS.search(name)) and not (ANY_DATA.search(name) or NO_MODEL.search(name))


def pattern(name: str) -> str:
    return _NUMBER.sub("#", name)


def numbers(name: str) -> list[int]:
    return [int(number) for number in _NUMBER.findall(name)]


def is_later_step(name: str, earlier: str, *, is_a_later_runs: bool = False) -> bool:
    """The numbers in `resnet50` and `fold_1` tell models apart, and count no steps.

    So may any number that isn't called a step, such as a seed or a date, from one run to the next.
    """
    if is_a_later_runs and not re.search(_STEP, name.lower()):
        return False
    labels = [_LABEL.findall(_COUNTER.sub("", each.lower())) for each in (name, earlier)]
    is_same_run = labels[0] == labels[1] and _before_step(name) == _before_step(earlier)
    return is_same_run and _steps(name) > _steps(earlier)


def _steps(name: str) -> list[int]:
    """Where a name says which of its numbers count steps, the others don't."""
    return [int(number) for number in re.findall(_STEP, name.lower())] or numbers(name)


def _before_step(name: str) -> str:
    """It may name the run, as in `lr0.01_step50`. What follows a step may be its score."""
    base = posixpath.basename(name).lower()
    step = _COUNTER.search(base) or _LAST_WHOLE_NUMBER.search(_ENDING.split(base)[0])
    return base[: step.start()] if step else base


def group(listing: Mapping[str, Listed]) -> list[Group]:
    """The oldest first."""
    folders = {
        folder
        for folder, base in map(posixpath.split, listing)
        if _MEMBER.fullmatch(base) or (_SHARD.search(base) and WEIGHTS.search(base))
    }
    groups: dict[str, Group] = {}
    pointers: dict[str, Listed] = {}
    for name, file in sorted(listing.items()):
        folder, base = posixpath.split(name)
        # An empty folder is grouped as what it will hold.
        path = f"{name}/" if file.is_folder else name
        key, label, series = (name, name, "") if file.is_log else _place(path, folder in folders)
        is_pointer = file.link or (_POINTER.fullmatch(base) and file.size < _LARGEST_POINTER)
        if is_pointer and file.flaw != "cut" and not _numbered_folder(name):
            pointers[name] = file
            continue
        groups.setdefault(key, Group(label.removesuffix("/"), series)).files[name] = file
    ordered = sorted(groups.values(), key=lambda each: (each.modified, numbers(each.name)))
    checkpoints = [each for each in ordered if each.series]
    by_entry = {entry: each for each in checkpoints for entry in (each.name, *each.files)}
    newest_in = {posixpath.dirname(each.name): each for each in checkpoints}
    for name, file in pointers.items():
        folder = posixpath.dirname(name)
        leads_to = posixpath.normpath(posixpath.join(folder, file.link))
        if target := by_entry.get(leads_to) if file.link else newest_in.get(folder):
            target.pointers[name] = file
        else:
            ordered.append(Group(name, "", {name: file}))
    return ordered


@lru_cache(maxsize=2**16)
def _place(name: str, is_beside_members: bool) -> tuple[str, str, str]:
    """The key of a file's group, the group's name, and its series."""
    folder, base = posixpath.split(name)
    stem = _ENDING.split(base)[0]
    is_weights = bool(WEIGHTS.search(base))
    is_best = "best" in stem and not _SHARD.search(base)
    if numbered := _numbered_folder(name):
        # A run's folder may have a number too, such as its date. The saves in it are its own.
        parent, last = posixpath.split(numbered)
        has_own_step = re.search(_STEP, stem) and not {*numbers(stem)} & {*numbers(last)}
        if _SHARD.search(base) or not (is_weights and (is_best or has_own_step)):
            return f"{numbered}/", numbered, f"{parent}/{pattern(last)}/"
    is_numbered = _NUMBER.search(stem) and (is_weights or _NUMBERED_FILE.fullmatch(base))
    if is_numbered and not _SHARD.search(base):
        # `model_800.pt` and `optim_800.pt` are one checkpoint, and `best_800.pt` is another.
        shared = re.sub(r"([-_])[-_]+", r"\1", _OTHER_ROLE.sub("", _ROLE.sub("", stem)))
        return f"{folder}//{shared}", name, f"{folder}/{pattern(shared)}"
    is_member = is_weights or (base.endswith(".json") and "result" not in base)
    if is_beside_members and is_member and not is_best:
        return f"{folder}/", folder or ".", f"{folder}/"
    return name, name, name if is_weights else ""


@lru_cache(maxsize=2**16)
def _numbered_folder(name: str) -> str:
    """The innermost one around an entry; or the one around that, if it is of the same step."""
    segments, found, step = name.split("/"), "", None
    for depth in range(len(segments) - 1, 0, -1):
        if match := _NUMBERED_FOLDER.fullmatch(segments[depth - 1]):
            number = int(match[1] or match[2])
            if step not in (None, number):
                break
            found, step = "/".join(segments[:depth]), number
    return found
