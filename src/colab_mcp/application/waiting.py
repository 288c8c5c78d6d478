"""Small ways to wait: in a queue, for a change, and for the first of several things."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any, Generic, TypeVar

T = TypeVar("T")

Progress = Callable[[float, str], Awaitable[None]]
"""Reports the seconds waited so far, and on what."""


async def first_of(*futures: "asyncio.Future[Any] | None", seconds: float | None = None) -> None:
    """Return when one is done, or after `seconds`. None of them is cancelled."""
    await asyncio.wait(filter(None, futures), timeout=seconds, return_when=asyncio.FIRST_COMPLETED)


def fulfil(future: "asyncio.Future[None]") -> None:
    if not future.done():
        future.set_result(None)


def abandon(future: "asyncio.Future[Any] | None") -> None:
    if future and not future.cancel() and not future.cancelled():
        future.exception()  # Otherwise asyncio would log it as never retrieved.


class Signal:
    """Wakes whoever waits, each time it is given."""

    def __init__(self) -> None:
        self._next: asyncio.Future[None] | None = None

    @property
    def next(self) -> "asyncio.Future[None]":
        self._next = self._next or asyncio.Future()
        return self._next

    def give(self) -> None:
        if self._next:
            self._next.set_result(None)
            self._next = None

    async def wait(self, seconds: float | None = None) -> None:
        await first_of(self.next, seconds=seconds)


class Queue(Generic[T]):
    """A lock that is joined without pausing, so places keep the order of the calls that took them.

    A place can then be handed to a background task, which a lock's wouldn't survive.
    """

    def __init__(self) -> None:
        self.places: list[Place[T]] = []
        self.joined = Signal()

    def join(self, holder: T) -> "Place[T]":
        self.places.append(place := Place(self, holder))
        self.advance()
        self.joined.give()
        return place

    def take_over(self, places: list["Place[T]"]) -> None:
        """Move places here from another queue. One whose turn has begun keeps it."""
        left = {place.queue for place in places}
        for place in places:
            place.queue.places.remove(place)
            place.queue = self
            self.places.insert(0 if place.turn.done() else len(self.places), place)
        for queue in (self, *left):
            queue.advance()

    def advance(self) -> None:
        if self.places:
            fulfil(self.places[0].turn)


class Place(Generic[T]):
    """`async with place` waits for its turn, and leaves the queue afterwards."""

    def __init__(self, queue: Queue[T], holder: T) -> None:
        self.queue = queue
        self.holder = holder
        self.turn: asyncio.Future[None] = asyncio.Future()

    async def wait(self) -> None:
        if not self.turn.done():
            await first_of(self.turn)

    def leave(self) -> None:
        if self in self.queue.places:
            self.queue.places.remove(self)
            self.queue.advance()

    async def __aenter__(self) -> None:
        try:
            await self.wait()
        except BaseException:
            self.leave()
            raise

    async def __aexit__(self, *_: object) -> None:
        self.leave()
