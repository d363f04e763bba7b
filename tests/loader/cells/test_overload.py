"""More calls or sessions than there is room for. benchmarks/defaults.py measures how many are answered."""

import asyncio
from contextlib import ExitStack
from time import monotonic

import pytest

from skillcell import AsyncLoader, CellError, Grants, Loader, Policy
from skillcell.cells import slots
from skillcell.cells.turn import Turn
from support import approved, audit_events, eventually, native, returning

pytestmark = pytest.mark.slow

NAPS = """
    import time
    calls = []
    def nap(seconds: float):
        time.sleep(seconds)
        calls.append(1)
        return len(calls)
"""


def violations(home):
    return [entry for entry in audit_events(home) if entry["event"] == "violation"]


def naps(loader, *calls):
    """All at once, each a length and a timeout."""

    async def main():
        (skill,) = AsyncLoader.sharing(loader).skills
        made = (skill.call("nap", {"seconds": seconds}, timeout=timeout) for seconds, timeout in calls)
        return await asyncio.gather(*made, return_exceptions=True)

    return asyncio.run(main())


@pytest.mark.parametrize("jailed", [False, True])
def test_waiting_never_costs_a_cell_its_state_and_is_no_violation(loader, package, home, jailed):
    skill = approved(loader, package(native(NAPS, "nap")), grants=Grants(full_python=jailed))
    first, late = naps(loader, (1.5, 30), (1.5, 2.5))
    assert (first, late.reason) == (1, "deadline")
    assert skill.call("nap", {"seconds": 0}) == 2 + ("may still take effect" in str(late))
    assert violations(home) == []


def test_a_runaway_that_had_to_wait_is_still_ended_and_logged(loader, package, home):
    skill = approved(loader, package(native(NAPS, "nap")))
    assert naps(loader, (0.1, 30), (600, 2))[1].reason == "deadline"
    assert eventually(lambda: violations(home))[0]["reason"] == "deadline"
    assert skill.call("nap", {"seconds": 0}) == 1


def test_a_flood_is_answered_in_part_and_the_rest_is_never_run(loader, package, home):
    skill = approved(loader, package(native(NAPS, "nap")))
    outcomes = naps(loader, *[(0.1, 2)] * 60)
    answers = [each for each in outcomes if not isinstance(each, CellError)]
    unmade = [each for each in outcomes if "was not made" in str(each)]
    assert answers and unmade and answers == sorted(set(answers))
    assert skill.call("nap", {"seconds": 0}) == 61 - len(unmade) and violations(home) == []


def queue(turn, who, seconds):
    """The wait for a turn, or None if it is refused without one."""
    waiting = turn.take(who, monotonic() + seconds, "tool")
    return next(waiting, None)


def test_a_call_that_cannot_be_answered_in_time_is_refused_without_waiting():
    turn = Turn()
    assert turn.take_now("holder")
    for _ in range(3):
        turn.note("tool", 100)
    admitted = [queue(turn, number, 1000) is not None for number in range(12)]
    assert admitted == [True] * 6 + [False] * 6
    assert queue(turn, "patient", 10_000) is not None


def test_those_who_wait_in_vain_are_told_once_the_pace_is_known():
    turn = Turn()
    assert turn.take_now("holder")
    waits = [queue(turn, number, 1000) for number in range(12)]
    for seconds in (100_000, 100):  # One slow call, such as a first that imports, decides nothing.
        turn.note("tool", seconds)
    assert not any(wait.future.done() for wait in waits)
    turn.note("tool", 100)
    assert [wait.future.done() for wait in waits] == [False] * 6 + [True] * 6
    turn.give("holder")
    assert turn.holder == 0


def test_idle_sessions_stop_no_load_and_one_more_is_refused_without_waiting(package, home, monkeypatch):
    monkeypatch.setattr(slots.Slot, "await_place", lambda self, _: iter(()) if self.has_place() else None)
    with Loader(Policy(max_cells=4), prestart=()) as loader, ExitStack() as stack:
        skill = approved(loader, package(native(NAPS, "nap")))
        sessions = [stack.enter_context(skill.session()) for _ in range(5)]
        assert [session.call("nap", {"seconds": 0}) for session in sessions[:4]] == [1] * 4
        with pytest.raises(CellError, match="belong to open sessions") as refused:
            sessions[4].call("nap", {"seconds": 0})
        assert refused.value.reason == "resources" and violations(home) == []
        assert approved(loader, package(returning(7, name="other"), "other")).call("get") == 7
        assert skill.call("nap", {"seconds": 0}) == 1
        sessions[0].close()
        assert [session.call("nap", {"seconds": 0}) for session in sessions[1:]] == [2, 2, 2, 1]
