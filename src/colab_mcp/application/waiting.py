"""Small ways to wait: in a queue, and for a change."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from typing import Any

import anyio

Progress = Callable[[float, str], Awaitable[None]]
"""Reports the seconds waited so far, and on what."""


class Queue:
    """A lock that is joined without pausing, so places keep the order of the calls that took them.

    A place can then be handed to a background task, which a lock's wouldn't survive.
    """

    def __init__(self) -> None:
        self.places: list[Place] = []

    def join(self, holder: Any = None) -> "Place":
        place = Place(self, holder)
        self.places.append(place)
        self.advance()
        return place

    def take_over(self, places: list["Place"]) -> None:
        """Move places here from another queue. One whose turn has begun keeps it."""
        left = {place.queue for place in places}
        for place in places:
            place.queue.places.remove(place)
            place.queue = self
            self.places.insert(0 if place.has_turn else len(self.places), place)
        for queue in (self, *left):
            queue.advance()

    def advance(self) -> None:
        if self.places:
            self.places[0].release()


class Place:
    """`async with place` waits for its turn, and leaves the queue afterwards."""

    def __init__(self, queue: Queue, holder: Any) -> None:
        self.queue = queue
        self.holder = holder
        self._turn = asyncio.Event() if queue.places else None

    @property
    def has_turn(self) -> bool:
        return self._turn is None

    async def wait(self) -> None:
        """Return once it is this place's turn, or it has left."""
        if self._turn:
            await self._turn.wait()

    def leave(self) -> None:
        if self in self.queue.places:
            self.queue.places.remove(self)
            self.release()
            self.queue.advance()

    def release(self) -> None:
        if self._turn:
            self._turn.set()
            self._turn = None

    async def __aenter__(self) -> None:
        try:
            await self.wait()
        except BaseException:
            self.leave()
            raise

    async def __aexit__(self, *_: object) -> None:
        self.leave()


async def holding(places: Iterable[Place], work: Callable[[], Awaitable[None]]) -> None:
    """Do work that waits for its turns when it needs them, and leave the queues however it ends."""
    try:
        await work()
    finally:
        for place in places:
            place.leave()


class Signal:
    """Wakes whoever waits, each time it is given."""

    def __init__(self) -> None:
        self._event = asyncio.Event()

    def give(self) -> None:
        self._event.set()
        self._event.clear()

    async def wait(self, seconds: float | None = None) -> None:
        with anyio.move_on_after(seconds):
            await self._event.wait()
