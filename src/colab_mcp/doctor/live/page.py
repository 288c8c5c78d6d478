"""What the bridge assumes of the page. Each check returns True, False, or what it saw instead."""

import time

from colab_mcp.doctor.live.rig import Rig, privately, slow
from colab_mcp.domain.cells import printed
from colab_mcp.domain.evidence import exception_in
from colab_mcp.tools.render.outputs import clean


async def schemas(rig: Rig) -> bool | str:
    return "; ".join(map(": ".join, rig.page.differences.items())) or True


async def run(rig: Rig) -> bool:
    """The first run may wait for a machine, so the second sets the pace of later trials."""
    async with rig.cell(privately("print(6 * 7)")) as cell_id:
        if printed(await rig.page.run(cell_id)) != "42\n":
            return False
        rig.has_run_a_cell, began = True, time.monotonic()
        await rig.page.run(cell_id)
        rig.pause = min(max(15 * (time.monotonic() - began), 0.3), rig.pause)
    return True


async def error(rig: Rig) -> bool:
    return exception_in(await rig.outputs("1 / 0")) == "ZeroDivisionError"


async def plot(rig: Rig) -> bool:
    code = "from matplotlib import pyplot; pyplot.figure(figsize=(2, 2)).gca().plot([1, 3, 2])"
    images = [output.image for output in clean(await rig.outputs(privately(code))) if output.image]
    return bool(images) and bool(await rig.container.images().fit(images[0], 10**6))


async def live_output(rig: Rig) -> bool:
    for seconds in (rig.pause, 4 * rig.pause):
        async with rig.cell(slow(seconds)) as cell_id:
            if any(printed(cell.outputs) for cell in await rig.watch(cell_id, seconds)):
                return True
    return False


async def count(rig: Rig) -> bool | str:
    async with rig.cell(slow(rig.pause)) as cell_id:
        if any(cell.count for cell in await rig.watch(cell_id, rig.pause)):
            return "it had one while it ran"
        return bool((await rig.once_counted(cell_id)).count) or "it got none"


async def steps(rig: Rig) -> bool:
    """A step raises unless the reply to that very request comes."""
    async with rig.visit() as visit:
        return len({(await visit.hello()).ticket for _ in range(3)}) == 3
