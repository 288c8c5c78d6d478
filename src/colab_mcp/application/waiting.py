"""Small ways to wait: in line, and for a change."""

from collections import deque
from collections.abc import Awaitable, Callable

import anyio

Progress = Callable[[float, str], Awaitable[None]]
"""Reports the seconds waited so far, and on what."""


class Queue:
    """A lock that is joined without pausing, so places keep the order of the calls that took them.

    A place can then be handed to a background task, which a lock's wouldn't survive.
    """

    def __init__(self) -> None:
        self._places: deque[Place] = deque()

    def join(self) -> "Place":
        return Place(self._places)


class Place:
    """`async with place` waits for its turn, and leaves the line afterwards."""

    def __init__(self, places: deque["Place"]) -> None:
        self._places = places
        self._woken = anyio.Event() if places else None
        places.append(self)

    @property
    def is_first(self) -> bool:
        return bool(self._places) and self._places[0] is self

    async def wait(self) -> None:
        """Until this place is first, or has left."""
        if self._woken:
            await self._woken.wait()

    def leave(self) -> None:
        if self in self._places:
            self._places.remove(self)
            self._wake()
            if self._places:
                self._places[0]._wake()

    def _wake(self) -> None:
        if self._woken:
            self._woken.set()
            self._woken = None

    async def __aenter__(self) -> None:
        try:
            await self.wait()
        except BaseException:
            self.leave()
            raise

    async def __aexit__(self, *_: object) -> None:
        self.leave()


class Signal:
    """Wakes whoever waits, each time it is given."""

    def __init__(self) -> None:
        self._event = anyio.Event()

    def give(self) -> None:
        self._event.set()
        self._event = anyio.Event()

    async def wait(self, seconds: float | None = None) -> None:
        with anyio.move_on_after(seconds):
            await self._event.wait()
