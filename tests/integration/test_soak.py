from tests.soak.calls import soak_calls
from tests.soak.machines import WORK, soak_machines


async def test_many_calls_in_three_tabs_have_no_cross_talk_hang_second_run_or_growth():
    outcomes, _ = await soak_calls(600, 15)
    assert outcomes.total() == 600
    assert all(outcomes[outcome] for outcome in ("ok", "refused", "cancelled"))


async def test_trouble_on_two_machines_brings_no_false_ok_second_run_lost_file_or_growth():
    outcomes, _ = await soak_machines(len(WORK) // 2, stages=2)
    assert all(outcomes[each] for each in ("ok", "drop", "cancel", "restart", "replace"))
