"""A stand-in for Colab, written from docs/colab.md. It shares no code with the bridge."""

from tests.standin.kernel import CannedKernel, MachineSwitches, RealKernel, both_kernels
from tests.standin.machine import BIN, CONTENT, HOME, TMP
from tests.standin.notebook import FIRST_CELL, Notebook, Switches
from tests.standin.tab import ORIGIN, Tab, read_link

__all__ = [
    "BIN",
    "CONTENT",
    "FIRST_CELL",
    "HOME",
    "ORIGIN",
    "TMP",
    "CannedKernel",
    "MachineSwitches",
    "Notebook",
    "RealKernel",
    "Switches",
    "Tab",
    "both_kernels",
    "read_link",
]
