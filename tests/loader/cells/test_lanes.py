"""Large replies wait for their lane, and nothing keeps a lane from others for long."""

import asyncio
import os
import socket
import tracemalloc
from contextlib import ExitStack, suppress
from itertools import count
from time import monotonic
from unittest.mock import Mock

import pytest

from faults.test_interrupts import interrupted
from skillcell import AsyncLoader, CellError, ToolError
from skillcell.adapters import Conversation, Toolbox
from skillcell.api.aio import drive
from skillcell.base import steps
from skillcell.base.steps import PAUSE, WRITE
from skillcell.cells import lanes
from skillcell.cells.channel import Channel
from skillcell_protocol import limits, wire
from skillcell_protocol.phases import FAILED, OK
from support import approved, native

pytestmark = [pytest.mark.slow, pytest.mark.anyio]
LARGE = 2 * limits.MIB
KIT = """
calls = []

def repeat(unit, times: int):
    calls.append(1)
    return unit * times

def count():
    return len(calls)
"""
REPEAT = "untrusted__kit__repeat"


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture(autouse=True)
def every_lane_is_free_afterwards():
    yield
    assert not lanes.claims and not any(turn.taken for turn in lanes._lanes.turns)


@pytest.fixture
def kit(loader, package):
    return approved(loader, package(native(KIT, "repeat", "count")))


@pytest.fixture
def held():
    """The lane of LARGE replies, taken."""
    claim = lanes.Claim(LARGE)
    claim._thread = None
    assert steps.run(claim.take(0))
    yield claim
    claim.release()


class Played:
    """A cell that the test plays, which has been called and has sent the start of a long text."""

    def __init__(self, stack, size, status):
        ours, self.sock = map(stack.enter_context, socket.socketpair())
        self.sock.setblocking(False)
        self.text = "a" * size
        body = wire.packer()([1, status, self.text])
        self.rest = memoryview(body)[self.sock.send(len(body).to_bytes(wire.HEADER) + body[:99]) - 4 :]
        self.cell = Channel(Mock(), 0, ours, "bound")
        self.call = asyncio.create_task(drive(self.cell.request("call", (), monotonic() + 60)))

    async def finish(self):
        def sending():
            while self.rest:
                yield self.sock.fileno(), WRITE, monotonic() + 60
                self.rest = self.rest[self.sock.send(self.rest) :]

        await drive(sending())
        assert await self.call == self.text


@pytest.fixture
def play():
    with ExitStack() as stack:
        yield lambda size=LARGE, status=OK: Played(stack, size, status)


async def until(condition):
    async with asyncio.timeout(20):
        while not condition():
            await asyncio.sleep(0.001)


@pytest.mark.parametrize("unit", ["<", "\U000e0041", [-20], [float("nan")], b"a"], ids=ascii)
async def test_the_event_loop_has_turns_while_a_large_result_is_decoded_and_fenced(loader, kit, unit):
    pauses = []

    def counted(work):
        answer = None
        with suppress(StopIteration):
            while True:
                step = work.send(answer)
                if step is PAUSE:
                    pauses.append(turn := asyncio.get_running_loop().create_future())
                    turn.get_loop().call_soon(turn.set_result, None)
                answer = yield step
                assert all(turn.done() for turn in pauses[-1:])

    arguments = {"unit": unit, "times": limits.MIB}
    await drive(counted(loader._steps(REPEAT, arguments, None, None)))
    decoding = len(pauses)
    await drive(counted(Toolbox(loader)._answer(REPEAT, arguments, None)))
    assert (decoding >= 32 or not isinstance(unit, list)) and len(pauses) - 2 * decoding >= 30


@pytest.mark.parametrize("fenced", [False, True])
async def test_callers_hold_one_large_result_at_a_time(loader, kit, monkeypatch, fenced):
    alive, most, unpacking = set(), 0, wire.unpacking

    class Watched(list):
        def __del__(self):
            alive.discard(id(self))

    def watched(frame):
        nonlocal most
        reply = Watched()
        alive.add(id(reply))
        most = max(most, len(alive))
        sequence, status, payload = yield from unpacking(frame)
        reply.append(payload)
        return [sequence, status, reply if fenced else payload]

    async def call():
        arguments = {"unit": "<", "times": LARGE}
        with Conversation(loader) as conversation:
            if fenced:
                return (await conversation.acall(REPEAT, arguments)).text.count("<") - 2
        async with AsyncLoader.sharing(loader).skills[0].session() as session:
            return len(await session.call("repeat", arguments))

    monkeypatch.setattr(wire, "unpacking", watched)
    assert await asyncio.gather(*(call() for _ in range(6))) == [LARGE] * 6
    assert most == 1


def test_a_reply_waits_only_for_those_of_its_own_size(kit, held):
    for size in (1, 100 * limits.KIB, limits.MIB // 2, 5 * limits.MIB):
        assert len(kit.call("repeat", {"unit": "a", "times": size})) == size


def test_a_reply_that_waits_past_its_deadline_costs_its_cell_nothing(kit, held, home):
    with pytest.raises(ToolError, match="was dropped"):
        kit.call("repeat", {"unit": "a", "times": LARGE}, timeout=1)
    assert kit.call("count") == 1 and "violation" not in (home / "audit.jsonl").read_text()


async def test_a_cell_that_stalls_in_a_reply_steps_aside_and_may_still_finish(play):
    stalled = [play() for _ in range(5)]
    await until(lambda: len(lanes.claims) == 5)
    await play().finish()
    assert not any(each.call.done() for each in stalled)
    for each in stalled:
        await each.finish()


async def test_a_slow_cell_is_ended_only_if_others_wait_and_there_is_no_room_aside(play, monkeypatch):
    monkeypatch.setattr(limits, "SLOW_REPLY_BYTES", LARGE * 3 // 2)
    first = play()
    await until(lambda: any(claim._lost > lanes.SLOW_SECONDS for claim in lanes.claims))
    second = play()
    await until(lambda: len(lanes.claims) == 2)
    await play().finish()
    with pytest.raises(CellError, match="too slowly"):
        await second.call
    assert second.cell.closed
    await first.finish()


async def test_an_error_does_not_keep_the_reply_that_caused_it(play):
    broken = play(status=FAILED)
    tracemalloc.start()
    try:
        with pytest.raises(CellError, match="wrong shape") as kept:
            await broken.finish()
        assert kept.value.reason == "protocol" and tracemalloc.get_traced_memory()[0] < LARGE
    finally:
        tracemalloc.stop()


async def test_cancelling_gives_up_a_lane_a_place_aside_and_a_place_in_the_queue(play):
    stalled = [play() for _ in range(4)]
    await until(lambda: any(claim.aside for claim in lanes.claims))
    for each in stalled:
        each.call.cancel()
    await asyncio.wait([each.call for each in stalled])
    assert not lanes.claims
    await play().finish()


async def test_a_blocking_call_in_an_event_loop_does_not_wait_for_that_loop(play, kit):
    stalled = play()
    await until(lambda: lanes.claims)
    assert len(kit.call("repeat", {"unit": "a", "times": LARGE}, timeout=5)) == LARGE
    await stalled.finish()


@pytest.mark.parametrize(("phase", "name"), [("bound", "call"), ("running", "wait")])
async def test_a_kept_lane_is_given_up_while_the_next_cell_is_silent(kit, phase, name):
    kept = []

    def work(silent):
        yield from kit._dispatcher.call(kit._dispatcher.slot, "repeat", {"unit": "a", "times": LARGE}, None)
        kept.extend(lanes.claims)
        yield from silent.request(name, (), monotonic() + 60)

    ours, theirs = socket.socketpair()
    with ours, theirs:
        task = asyncio.create_task(drive(lanes.keeping(work(Channel(Mock(), 0, ours, phase)))))
        await until(lambda: kept and not lanes.claims)
        assert task.cancel()
        await asyncio.wait([task])


@pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("fenced", [False, True])
def test_ctrl_c_at_any_moment_leaves_no_lane_taken(loader, kit, fenced):
    caller = Toolbox(loader) if fenced else loader
    arguments = {"unit": "a", "times": limits.SMALL_REPLY_BYTES}
    for moment in count():
        kit.call("count")
        if not interrupted(lambda: caller.call(REPEAT, arguments), moment):
            break
        assert not lanes.claims and lanes.kept() is None
    assert moment > 50


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_forked_child_has_every_lane(kit, held):
    if not (child := os.fork()):
        try:
            os._exit(len(kit.call("repeat", {"unit": "a", "times": LARGE}, timeout=10)) != LARGE)
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0


def test_a_result_that_outgrows_an_answer_costs_one_error(loader, kit):
    arguments = {"unit": "\1", "times": limits.ANSWER_LENGTH // len("<U+0001>") + 1}
    answer = Toolbox(loader).call(REPEAT, arguments)
    assert answer.failed and "33,554,432 characters" in answer.text
    assert len(loader.call(REPEAT, arguments)) == arguments["times"]
