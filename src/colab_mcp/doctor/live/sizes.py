"""How fast the link to the page is, and how much fits through it."""

import secrets
import statistics
import time
from collections.abc import Awaitable, Callable, Sequence

from colab_mcp.doctor.live.rig import HEADING, Rig, privately
from colab_mcp.domain.cells import TEMPORARY_MARK, printed
from colab_mcp.domain.errors import PageError, TabLost

# In kB. The last of each is a transfer's largest chunk, as base64.
_SOURCES = (16, 64, 260, 1400)
_OUTPUTS = (16, 64, 260, 1400, 5600)
_TOO_SLOW = 8.0
"""After a size that took this many seconds, no larger one is tried."""


async def round_trip(rig: Rig) -> str:
    times = []
    async with rig.cell("") as cell_id:
        for _ in range(5):
            began = time.monotonic()
            await rig.read(cell_id)
            times.append(time.monotonic() - began)
    return f"{statistics.median(times) * 1000:.0f} ms for a small read"


async def output(rig: Rig) -> str:
    code = "import base64, os; print(base64.b64encode(os.urandom(SIZE * 3 // 4)).decode())"

    async def arrives(size: int) -> bool:
        return len(await rig.ask(code, SIZE=size)) == size

    return await _climb(_OUTPUTS, arrives)


async def source(rig: Rig) -> str:
    async def arrives(size: int) -> bool:
        # The mark keeps the bulk out of the kernel's histories.
        code = privately("print(len(TEXT))", TEXT=secrets.token_urlsafe(size * 3 // 4))
        async with rig.cell("") as cell_id:
            await rig.page.update(cell_id, f"{TEMPORARY_MARK}\n{HEADING}\n{code}")
            return printed(await rig.page.run(cell_id)) == f"{size}\n"

    return await _climb(_SOURCES, arrives)


async def _climb(sizes: Sequence[int], arrives: Callable[[int], Awaitable[bool]]) -> str:
    """Try larger and larger sizes until one fails. The speed includes the cell's own trips."""
    best: list[str] = []
    for size in sizes:
        began, trouble = time.monotonic(), ""
        try:
            trouble = "" if await arrives(size * 1000) else "is cut"
        except TabLost:
            trouble = "disconnects the tab"
        except PageError:
            trouble = "is refused or unanswered"
        seconds = time.monotonic() - began
        if trouble:
            return "; ".join([*best, f"{size} kB {trouble}"])
        best = [f"{size} kB passes, at {size / seconds:.0f} kB/s"]
        if seconds > _TOO_SLOW:
            break
    return f"{best[0]}; no more was tried"
