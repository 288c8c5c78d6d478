"""What this layer sees of a run."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Protocol

from colab_mcp.application.kernel.visit import Visit
from colab_mcp.domain.jsontext import Json


class Work(Protocol):
    facts: Json
    """Keys for its result."""
    records: Sequence[Json]
    """Its output, as nbformat records."""

    @property
    def id(self) -> str: ...

    @property
    def is_stopping(self) -> bool:
        """Whether it should end before its next step."""

    def accept(self) -> None:
        """Nothing can refuse the call any more."""


Step = Callable[[Visit, Work], Awaitable[bool]]
"""All that a transfer or a sync does with the kernel held. It returns False if it was stopped."""
