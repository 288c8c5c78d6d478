"""A stand-in for Colab, written from docs/colab.md. It shares no code with the bridge."""

from tests.standin.canned import CannedKernel
from tests.standin.kernel import INSTALLED_FLAVOURS, RealKernel, both_kernels
from tests.standin.machine import BIN, CONTENT, HOME, TMP
from tests.standin.notebook import FIRST_CELL, Notebook
from tests.standin.switches import MachineSwitches, Switches
from tests.standin.tab import ORIGIN, Tab, read_link

__all__ = [
    "BIN",
    "CONTENT",
    "FIRST_CELL",
    "HOME",
    "INSTALLED_FLAVOURS",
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
