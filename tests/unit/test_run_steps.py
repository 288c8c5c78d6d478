"""What each event does to a run in each phase."""

import pytest

from colab_mcp.domain.run import (
    Admitted,
    Broke,
    Doubted,
    Impossible,
    Inconclusive,
    Judged,
    Phase,
    Started,
    State,
    Stopped,
    Unfounded,
    Vanished,
    WrappedUp,
    step,
)

OK = Judged(status="ok")
EVENTS = [Admitted(), Started(), Doubted(), OK, Inconclusive(), Vanished(), Stopped(), Broke()]
EVENTS += [Unfounded(), WrappedUp()]


def after(*events):
    state = State()
    for event in events:
        state = step(state, event)
    return state


def reachable():
    found, unread = {}, [State()]
    while unread:
        state = unread.pop()
        if found.setdefault((state.phase, state.outcome), state) is state:
            for event in EVENTS:
                try:
                    unread.append(step(state, event))
                except Impossible:
                    continue
    return list(found.values())


@pytest.mark.parametrize(
    ("events", "status", "has_begun"),
    [
        ([Admitted(), Vanished()], "lost", False),
        ([Admitted(), Stopped()], "stopped", False),
        ([Broke()], "error", False),
        ([Started(), Vanished()], "lost", True),
        ([Started(), Stopped()], "stopped", True),
        ([Started(), Broke()], "error", True),
        ([Started(), Inconclusive(), Doubted(), OK, WrappedUp()], "ok", True),
        ([Doubted(), Admitted(), Stopped()], "stopped", False),
    ],
)
def test_how_a_run_ends(events, status, has_begun):
    state = after(*events)
    assert (state.status, state.has_begun, state.is_over) == (status, has_begun, True)


@pytest.mark.parametrize("trouble", [Vanished("Later."), Stopped("Later."), Broke("Later.")])
def test_an_outcome_is_told_at_once_and_nothing_changes_it(trouble):
    finishing = after(Started(), Judged("First.", status="error", exit_code=3))
    assert (finishing.status, finishing.is_over) == ("error", False)
    ended = step(finishing, trouble)
    assert (ended.outcome, ended.note, ended.is_over) == (finishing.outcome, "First. Later.", True)


def test_only_a_verdict_gives_ok_and_only_a_run_in_doubt_goes_on_once_it_is_over():
    states = reachable()
    assert {state.phase for state in states} == set(Phase)
    assert all((state.status == "ok") == (state.outcome == OK) for state in states)
    for state in (state for state in states if state.is_over):
        for event in EVENTS:
            if not (state.is_open and event == Doubted()):
                with pytest.raises(Impossible):
                    step(state, event)
