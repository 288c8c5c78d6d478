from tests.soak import soak


async def test_a_short_soak_has_no_hang_no_second_run_and_no_growth():
    run, _ = await soak(2000, 50)
    assert (run.calls, run.reconnects) == (2000, 50)
    assert all(run.outcomes[outcome] for outcome in ("ok", "refused", "cancelled"))
