"""Asking Colab for an accelerator, and telling what came.

A `machine` is what `colab_mcp.remote.runtime.info` returns, of which `gpu` and `tpu` are read.
"""

import re
from dataclasses import dataclass
from typing import Literal, get_args

from colab_mcp.domain.jsontext import Json
from colab_mcp.domain.links import SCRATCH_PATH, NotebookLink

Gpu = Literal["T4", "L4", "A100", "H100", "G4", "TPU", "any"]
"""A wish. `any` is any GPU, which a TPU is not."""

SAMPLE_PATH = "/notebooks/gpu.ipynb"
# Colab's sample names no kind, so it gets the usual one.
_SAMPLE_FITS = ("any", "T4")
# G4 is Google's name for the machine. The other kinds are words in the card's own name.
_CARD_NAMES = {"G4": "RTX PRO 6000"}


@dataclass(frozen=True)
class GpuNotebooks:
    """The notebooks whose metadata asks for a machine. No link parameter can."""

    templates: str | None
    """The path on Colab of this project's `notebooks` folder, if the install is from GitHub."""

    def link_for(self, wish: Gpu) -> NotebookLink:
        if self.templates:
            return NotebookLink(f"{self.templates}/{wish}.ipynb")
        return NotebookLink(SAMPLE_PATH if wish in _SAMPLE_FITS else SCRATCH_PATH)

    def is_stock(self, link: NotebookLink) -> bool:
        """Whether the bridge would choose it by itself, so that it isn't the user's own."""
        paths = {SCRATCH_PATH, *(self.link_for(wish).path for wish in get_args(Gpu))}
        return link.path in paths and not link.backend

    def advice(self, wish: Gpu, link: NotebookLink | None) -> str:
        """What it takes to get the wish in this notebook, or in an unknown one."""
        if not link or link.path == SCRATCH_PATH or link.path != self.link_for(wish).path:
            return (
                f"The bridge can't choose this notebook's machine. Unless it is set to "
                f"{_named(wish)} already, {how_to_choose(wish)} before any cell runs."
            )
        asks = f"This notebook asks Colab for {_named(wish)}, and Colab may give less."
        if link.path == SAMPLE_PATH:
            return f"{asks} It is Colab's sample: leave its own cells unrun."
        return f'{asks} Its first run waits until the user clicks "Run anyway" in the tab.'


def has_accelerator(machine: Json) -> bool:
    return bool(machine.get("gpu") or machine.get("tpu"))


def has_wanted(wish: Gpu, machine: Json) -> bool:
    if wish == "TPU":
        return bool(machine.get("tpu"))
    if wish == "any":
        return bool(machine.get("gpu"))
    # As a whole word, since an L40 is no L4.
    card = re.compile(rf"\b{_CARD_NAMES.get(wish, wish)}\b", re.IGNORECASE)
    return any(card.search(gpu["name"]) for gpu in machine.get("gpu") or ())


def what_came(wish: Gpu, machine: Json) -> str:
    """One sentence, with the next step if the wish wasn't met."""
    found = " and ".join(_accelerators(machine)) or "no GPU or TPU"
    if has_wanted(wish, machine):
        return f"This machine has {found}, as wanted."
    return (
        f"This machine has {found}, though {_named(wish)} was wanted: to change it, "
        f"{how_to_choose(wish)}."
    )


def how_to_choose(wish: Gpu) -> str:
    return f"ask the user to pick {_named(wish)} under Runtime > Change runtime type in the tab"


def _named(wish: Gpu) -> str:
    if wish in ("any", "TPU"):
        return "a TPU" if wish == "TPU" else "a GPU"
    return f"the {wish} GPU"


def _accelerators(machine: Json) -> list[str]:
    cards = [_card(gpu) for gpu in machine.get("gpu") or ()]
    found = [f"{cards.count(card)} x {card}" for card in dict.fromkeys(cards)]
    if tpu := machine.get("tpu"):
        found.append("a TPU" if tpu == "unknown" else f"a TPU ({tpu})")
    return found


def _card(gpu: Json) -> str:
    size = gpu.get("totalMiB")
    return f"{gpu['name']} ({size / 1024:.0f} GiB)" if size else str(gpu["name"])
