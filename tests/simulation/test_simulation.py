import pytest

from tests.simulation import oracles, work
from tests.simulation.actions import ACTIONS
from tests.simulation.crowd import soak_calls
from tests.simulation.faults import FAULTS
from tests.simulation.plan import SLOW, SWITCHES, Plan
from tests.simulation.simulate import Failure, simulate
from tests.simulation.world import World


@pytest.mark.parametrize("seed", range(4))
async def test_a_short_simulation_meets_every_oracle(seed):
    assert (await simulate(Plan(seed, range(8), SLOW))).outcomes["ok"]


@pytest.mark.parametrize("seed", [2, 3], ids=["lost", "restarted and released"])
async def test_a_training_that_is_left_alone_meets_every_oracle(seed):
    plan = Plan(seed, [0], SLOW | set(FAULTS) | {"is_unlinked"}, only="walk_away_from_a_training")
    assert len((await simulate(plan)).trainings()) == 1


async def test_many_calls_in_three_tabs_have_no_cross_talk_hang_second_run_or_growth():
    outcomes, _ = await soak_calls(600, 15)
    assert outcomes.total() == 600
    assert all(outcomes[outcome] for outcome in ("ok", "refused", "cancelled"))


def test_a_hundred_seeds_have_each_pair_of_switches_and_each_action_with_most_faults():
    plans = [Plan(seed) for seed in range(100)]
    drawn = [plan.switches for plan in plans]
    assert len({(a, b) for each in drawn for a in each for b in each}) > 0.99 * len(SWITCHES) ** 2
    pairs = {(step.action, step.fault) for plan in plans for step in plan.steps if step.fault}
    assert len(pairs) > 0.8 * len(ACTIONS) * len(FAULTS)


def test_each_switch_is_one_that_the_stand_in_has(tmp_path):
    world = World(tmp_path, {})
    owners = (world.notebook.switches, world.kernel.switches, world.kernel)
    assert set(SWITCHES).difference(*map(vars, owners)) == {"is_unlinked"}


async def test_a_failure_gives_the_command_that_repeats_it(monkeypatch):
    monkeypatch.setitem(work.CELLS, "prints", work.Kind("pass", "error"))
    plan = Plan(7, [], frozenset(Plan(7).switches))
    with pytest.raises(Failure, match="a false ok") as caught:
        await simulate(plan)
    assert f"just soak 7 --steps --without {' '.join(sorted(plan.without))}" in str(caught.value)


async def test_the_oracles_notice_a_lie_a_second_run_and_a_needless_machine(tmp_path):
    world = World(tmp_path, {})
    cell = world.new_work("run_code", work.CELLS["shell fails"])
    try:
        for _ in range(2):
            await world.notebook.execute(world.notebook.append(cell.code))
    finally:
        await world.close()
    oracles.check_result(world, cell, {"status": "error", "cause": "shell", "exitCode": 3})
    with pytest.raises(AssertionError, match="a false ok"):
        oracles.check_result(world, cell, {"status": "ok"})
    with pytest.raises(AssertionError, match="it ran twice"):
        oracles.nothing_ran_twice(world)
    with pytest.raises(AssertionError, match="a needless machine"):
        oracles.no_machine_was_started_without_need(world)
