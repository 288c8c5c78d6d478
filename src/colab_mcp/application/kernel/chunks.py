"""How much to put through the page at once. Its limits are unknown, so they are found by trying."""

from collections.abc import Awaitable, Callable
from typing import TypeVar

import anyio

from colab_mcp.domain.errors import Dropped, NoAnswer, NoSign, PageError

T = TypeVar("T")

_FIRST, _SMALLEST = 192 * 2**10, 4 * 2**10
_QUICK, _SLOW = 1.5, 6.0


class ChunkSize:
    """One direction's part size, in bytes before base64. What it learns outlasts a transfer."""

    def __init__(self, largest: int) -> None:
        self._size = _FIRST
        self._ceiling = largest
        self._proven = 0

    async def fit(self, step: Callable[[int], Awaitable[tuple[T, int]]], expected: int) -> T:
        """Do a step, in smaller parts if need be. It must be safe to repeat.

        `step` takes the size, and returns its result and the bytes that it really carried.
        `expected` is how many are known to be waiting: a small step's fault says nothing of size.
        """
        size, setbacks = self._size, 0
        while True:
            suspect = size > self._proven and expected > size // 2
            began = anyio.current_time()
            try:
                result, carried = await step(size)
            except Dropped:
                # The page never redials, so the lesson serves the repeated transfer.
                if suspect:
                    self._size = self._ceiling = self._smaller(size)
                raise
            except PageError as error:
                setbacks += 1
                allowed = 1 if isinstance(error, NoAnswer) else 5
                if setbacks > allowed or (isinstance(error, NoSign) and not suspect):
                    raise
                if size <= max(self._proven, _SMALLEST):
                    # Size isn't the cause, so it may be the kernel's limit on the rate of output.
                    await anyio.sleep(1)
                size = self._smaller(size)
            else:
                self._learn(size, carried, anyio.current_time() - began)
                return result

    def _smaller(self, size: int) -> int:
        return self._proven if size > self._proven > 0 else max(size // 4, _SMALLEST)

    def _learn(self, size: int, carried: int, seconds: float) -> None:
        if carried < size // 2:
            return
        if size < self._size and self._size > self._proven:
            self._size = self._ceiling = max(size, self._proven)
        self._proven = max(self._proven, size)
        if seconds < _QUICK:
            self._size = max(self._size, min(size * 4, self._ceiling))
        elif seconds > _SLOW:  # A hidden tab is throttled, and a stop must still be prompt.
            self._size = max(size // 2, _SMALLEST)
