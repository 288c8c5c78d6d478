import anyio
import pytest

from colab_mcp.application.kernel.chunks import ChunkSize
from colab_mcp.domain.errors import Dropped, NoAnswer, NoProof, NoSign, UnknownShape

LARGEST = 4 * 2**20


async def settled_size(parts, limit=LARGEST):
    async def step(size):
        if size > limit:
            raise NoProof("cut")
        return size, size

    return [await parts.fit(step, 10**9) for _ in range(60)][-1]


@pytest.mark.parametrize("limit", [5000, 100_000, 1_000_000, LARGEST])
async def test_parts_settle_within_a_quarter_of_the_pages_limit(limit):
    assert limit / 4 <= await settled_size(ChunkSize(LARGEST), limit) <= limit


@pytest.mark.parametrize("fault", [Dropped("closed"), NoSign("busy")])
async def test_a_fault_in_a_small_step_is_not_retried_and_does_not_cap_the_size(fault):
    parts, tries = ChunkSize(LARGEST), []

    async def step(size):
        tries.append(size)
        raise fault

    with pytest.raises(type(fault)):
        await parts.fit(step, 100)
    assert (len(tries), await settled_size(parts)) == (1, LARGEST)


async def send(parts, total, fault=lambda size: None, seconds=0):
    """The sizes that were tried, and the drops. A dropped transfer is repeated, and continues."""
    sizes, drops = [], 0

    async def step(size):
        sizes.append(size)
        await anyio.sleep(seconds)
        if error := fault(size):
            raise error
        return min(size, total), min(size, total)

    while total:
        try:
            total -= await parts.fit(step, total)
        except Dropped:
            drops += 1
    return sizes, drops


@pytest.mark.parametrize("seconds", [0, 3])
@pytest.mark.parametrize(
    "faults",
    [
        [Dropped("closed")],
        [None, Dropped("closed")],
        [Dropped("closed")] * 6,
        [NoAnswer("late")],
        [NoSign("busy")],
    ],
    ids=["a drop", "a later drop", "many drops", "no answer", "a busy kernel"],
)
async def test_the_size_recovers_from_faults_of_chance(faults, seconds, skipping_clock):
    usual, _ = await send(ChunkSize(2**20), 20 * 2**20, seconds=seconds)
    coming = iter(faults)
    sizes, _ = await send(ChunkSize(2**20), 20 * 2**20, lambda _: next(coming, None), seconds)
    assert sizes[-1] == usual[-1]
    assert len(sizes) <= len(usual) + len(faults) + 20


@pytest.mark.parametrize(("limit", "drops"), [(10_000, 4), (30_000, 3), (10**5, 2), (10**6, 2)])
async def test_a_size_that_really_drops_the_tab_is_tried_once_more_and_never_again(limit, drops):
    def fault(size):
        return Dropped("too large") if size > limit else None

    parts = ChunkSize(LARGEST)
    assert (await send(parts, 50 * 2**20, fault))[1] == drops
    sizes, later_drops = await send(parts, 50 * 2**20, fault)
    assert (later_drops, limit / 4 <= sizes[0] <= limit) == (0, True)


async def test_an_unknown_shape_is_not_tried_again():
    faults = [None, UnknownShape("changed")]
    with pytest.raises(UnknownShape):
        await send(ChunkSize(LARGEST), 1000, lambda _: faults.pop())
