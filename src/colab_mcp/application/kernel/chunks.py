"""How much to put through the page at once. Its limits are unknown, so they are found by trying."""

from collections.abc import Awaitable, Callable
from typing import TypeVar

import anyio

from colab_mcp.domain.errors import Dropped, NoAnswer, NoSign, PageError, UnknownShape

T = TypeVar("T")

_FIRST, _SMALLEST = 192 * 2**10, 4 * 2**10
_QUICK, _SLOW = 1.5, 6.0
# Good parts before a size that failed is tried again. A small transfer ends within them.
_PARTS_BEFORE_RETRY = 16


class ChunkSize:
    """One direction's part size, in bytes before base64. What it learns outlasts a transfer.

    One failure may be chance, such as a tab that the user closed, so it lowers the size only for
    a while. A size is given up when it fails again, though smaller parts went well in between.
    """

    def __init__(self, largest: int) -> None:
        self._largest = largest
        self._by_speed = _FIRST
        """The size that the link's speed calls for."""
        self._cap = largest
        """The size that recent failures allow."""
        self._capped_for = 0
        """How many more parts must go well before the cap rises."""
        self._proven = 0
        """The largest size that has worked."""
        self._failed = 0
        """The size that failed last."""

    async def fit(self, step: Callable[[int], Awaitable[tuple[T, int]]], expected: int) -> T:
        """Do a step, in smaller parts if need be. It must be safe to repeat.

        `step` takes the size, and returns its result and the bytes that it really carried.
        `expected` is how many are known to be waiting: a small step's fault says nothing of size.
        """
        size, setbacks, failed = min(self._by_speed, self._cap), 0, 0
        while True:
            suspect = size > self._proven and expected > size // 2
            began = anyio.current_time()
            try:
                result, carried = await step(size)
            except Dropped:
                # The page never redials, so the lesson serves the repeated transfer.
                if suspect:
                    self._back_off(size)
                raise
            except UnknownShape:
                raise  # A smaller part would be answered in the same shape.
            except PageError as error:
                setbacks += 1
                allowed = 1 if isinstance(error, NoAnswer) else 5
                if setbacks > allowed or (isinstance(error, NoSign) and not suspect):
                    raise
                if size <= max(self._proven, _SMALLEST):
                    # Size isn't the cause, so it may be the kernel's limit on the rate of output.
                    await anyio.sleep(1)
                failed, size = size, self._smaller(size)
            else:
                if carried >= size // 2:
                    if failed > max(size, self._proven):
                        self._back_off(failed)
                    self._learn(size, anyio.current_time() - began)
                return result

    def _smaller(self, size: int) -> int:
        return self._proven if size > self._proven > 0 else max(size // 4, _SMALLEST)

    def _back_off(self, failed: int) -> None:
        self._cap, self._capped_for = self._smaller(failed), _PARTS_BEFORE_RETRY
        if 0 < self._proven < self._failed <= failed:
            self._largest = self._cap
        self._failed = failed

    def _learn(self, size: int, seconds: float) -> None:
        self._proven = max(self._proven, size)
        self._capped_for = max(self._capped_for - 1, 0)
        if not self._capped_for:
            self._cap = min(max(self._cap, size * 4), self._largest)
        if seconds < _QUICK:
            self._by_speed = max(self._by_speed, size * 4)
        elif seconds > _SLOW:  # A hidden tab is throttled, and a stop must still be prompt.
            self._by_speed = max(size // 2, _SMALLEST)
