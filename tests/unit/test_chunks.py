import pytest

from colab_mcp.application.kernel.chunks import ChunkSize
from colab_mcp.domain.errors import Dropped, NoProof, NoSign

LARGEST = 4 * 2**20


async def settled_size(parts, limit=LARGEST):
    async def step(size):
        if size > limit:
            raise NoProof("cut")
        return size, size

    return [await parts.fit(step, 10**9) for _ in range(10)][-1]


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
