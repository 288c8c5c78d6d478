"""What the page does where nobody has published it. The bridge is built for every answer."""

from collections.abc import Awaitable

import anyio

from colab_mcp.application.notebook.notebook import together
from colab_mcp.doctor.live.rig import HEADING, Rig, privately, slow
from colab_mcp.domain.cells import printed

_LINES = 6000


async def order_of_calls(rig: Rig) -> str:
    """Edits of one cell, each with a read behind it, all sent at once."""
    sources = [f"{HEADING}\n{number}" for number in range(8)]
    async with rig.cell("") as cell_id:
        index = await rig.notebook.length() - 1
        calls: list[Awaitable[object]] = []
        for source in sources:
            calls += [rig.page.update(cell_id, source), rig.page.cells(index, index)]
        reads = (await together(calls))[1::2]
    seen = [cell.source.rstrip() for read in reads if isinstance(read, list) for cell in read]
    return f"calls sent together were served {'in' if seen == sources else 'out of'} order"


async def overtaking(rig: Rig) -> str:
    async with rig.cell(privately("print(0)")) as cell_id:
        for number in range(1, 9):
            source = f"{HEADING}\n{privately(f'print({number})')}"
            _, reply = await together([rig.page.update(cell_id, source), rig.page.run(cell_id)])
            if not isinstance(reply, list) or not reply:
                return "a run sent with an edit was refused or came back empty"
            if printed(reply) != f"{number}\n":
                return "a run sent with an edit ran the old source"
    return "a run sent with an edit ran the new source"


async def busy_kernel(rig: Rig) -> str:
    for seconds in (rig.pause, 4 * rig.pause):
        async with rig.cell(slow(seconds)) as first, rig.cell(privately("print(1)")) as second:
            async with rig.running(first) as reply:
                await anyio.sleep(seconds / 3)
                if reply.done():
                    continue
                if await rig.page.run(second):
                    return "a second run waits its turn"
            ran = (await rig.once_counted(second)).outputs
            return f"a second run comes back empty, and {'runs later' if ran else 'is dropped'}"
    return "no telling: the first run was answered too soon"


async def rerun(rig: Rig) -> str:
    for seconds in (rig.pause, 4 * rig.pause):
        async with rig.cell(slow(seconds)) as cell_id:
            await rig.page.run(cell_id)
            if not (await rig.once_counted(cell_id)).count:
                return "no telling: the cell got no count"
            seen = await rig.watch(cell_id, seconds)
        if not all(cell.count for cell in seen):
            return "it clears the old execution count"
        if len(seen) > 2:
            return "it keeps the old execution count until it ends"
    return "no telling: the page is too slow"


async def display_update(rig: Rig) -> str:
    code = "from IPython.display import display; display(1111, display_id=True).update(2222)"
    data = str([record.get("data") for record in await rig.outputs(privately(code))])
    states = [name for name, value in (("first", "1111"), ("last", "2222")) if value in data]
    return f"a reply has the {' and the '.join(states)} state" if states else "a reply has no state"


async def long_stream(rig: Rig) -> str:
    async with rig.cell(privately(f"print('line\\n' * {_LINES}, end='')")) as cell_id:
        reply = await rig.page.run(cell_id)
        read = (await rig.once_counted(cell_id)).outputs
    kept = [printed(records).splitlines().count("line") for records in (reply, read)]
    return f"of {_LINES} lines, a reply has {kept[0]} and get_cells has {kept[1]}"
