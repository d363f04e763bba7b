"""Any process may be killed or stopped at any moment. The `kit` fixture looks for what is left."""

import asyncio
import gc
import os
import random
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import count

import pytest

from faults.kits import named, running, send
from skillcell import AsyncLoader, CellError, Loader, Policy, SkillcellError
from support import audit_events, children, descendants, eventually, is_running

pytestmark = pytest.mark.slow

SIGNALS = pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "stopped"])


@pytest.fixture
def host(kit):
    with Loader(Policy(spares=1), prestart=()) as loader:
        yield loader


def server(loader, role):
    return loader._pools.servers[role].pid


def victims(loader, role, level):
    """The fork server at level 0, its cells or supervisors at 1, and all that they started at 2."""
    pid = server(loader, role)
    with suppress(OSError):
        return [[pid], children(pid), [each for cell in children(pid) for each in descendants(cell)]][level]
    return []


def answers(skill, value, **options):
    if skill.name.endswith("scripts"):
        done = skill.run("echo.sh", [str(value)], **options)
        return done.returncode == 0 and int(done.stdout)
    return skill.call("note", {"value": value}, **options)[0]


@pytest.mark.parametrize(
    ("name", "role", "level", "rounds"),
    [
        ("sealed", "runner", 0, 4),
        ("sealed", "runner", 1, 60),
        ("jailed", "jail", 0, 2),
        ("jailed", "jail", 1, 15),
        ("jailed", "jail", 2, 15),
        ("scripts", "jail", 0, 2),
        ("scripts", "jail", 1, 15),
    ],
)
def test_kills_at_random_moments_give_typed_errors_and_no_wrong_answer(host, kit, name, role, level, rounds):
    skill, chance, done = host.load(getattr(kit, name)), random.Random(7), threading.Event()
    numbers, answered = count(1), []

    def work(own_cell):
        while not done.is_set():
            number = next(numbers)
            with suppress(CellError):
                if own_cell and name != "scripts":
                    with skill.session() as session:
                        assert session.call("note", {"value": number})[0] == number
                else:
                    assert answers(skill, number) in (number, False)
                answered.append(number)

    with ThreadPoolExecutor() as threads:
        workers = [threads.submit(work, own_cell) for own_cell in (False, False, True)]
        try:
            for _ in range(rounds):
                before = len(answered)
                eventually(lambda n=before: len(answered) > n or any(each.done() for each in workers))
                time.sleep(chance.random() / 100)
                for pid in (found := victims(host, role, level)) and [chance.choice(found)]:
                    send(pid)
        finally:
            done.set()
        for worker in workers:
            worker.result()
    with suppress(CellError):  # The last kill may land in this one.
        answers(skill, 1)
    assert answers(skill, 2) == 2


def test_a_parser_killed_at_a_random_moment_costs_one_report(host, kit):
    chance, whole = random.Random(7), host.inspect(kit.sealed)

    def kill():
        for pid in victims(host, "parser", 1):
            send(pid)

    for _ in range(30):
        (killer := threading.Timer(chance.random() / 200, kill)).start()
        report = outcome(host.inspect, kit.sealed)
        killer.join()
        assert report == whole or isinstance(report, CellError) or report.findings[0].rule == "cell"
    outcome(host.inspect, kit.sealed)  # The last kill may land in this one.
    assert host.inspect(kit.sealed) == whole


@SIGNALS
def test_a_fork_server_hit_as_it_starts_costs_at_most_one_error(host, kit, number):
    send(host._pools.start("runner").pid, number)
    with suppress(CellError):
        host.load(kit.sealed)
    assert answers(host.load(kit.sealed), 1) == 1


def test_a_busy_cell_ends_with_its_fork_server(host, kit):
    skill = host.load(kit.sealed)
    cell = children(server(host, "runner"))[0]
    with ThreadPoolExecutor() as threads:
        call = threads.submit(outcome, skill.call, "spin", timeout=2)
        time.sleep(0.2)  # For the call to start. An idle cell would end by itself.
        send(server(host, "runner"))
        eventually(lambda: not is_running(cell))
        host.close()
        assert isinstance(call.result(), SkillcellError)


def test_a_stopped_cell_costs_one_deadline_and_is_ended(host, kit):
    skill = host.load(kit.sealed)
    cell = children(server(host, "runner"))[0]
    send(cell, signal.SIGSTOP)
    with pytest.raises(CellError) as caught:
        answers(skill, 1, timeout=0.1)
    assert caught.value.reason == "deadline"
    eventually(lambda: not is_running(cell))
    assert answers(skill, 2) == 2


def test_a_stopped_fork_server_still_ends_and_makes_cells_and_loses_none(host, kit):
    skill, other = host.load(kit.sealed), host.load(kit.other)
    pid = server(host, "runner")
    cell = children(pid)[0]
    other.call("note", {"value": 0})
    send(pid, signal.SIGSTOP)
    with pytest.raises(CellError, match="deadline"):
        skill.call("spin", timeout=0.1)
    eventually(lambda: not is_running(cell))
    for number in range(3):
        send(pid, signal.SIGSTOP)
        with skill.session() as session:
            assert session.call("note", {"value": number}) == [number, 1]
    assert other.call("note", {"value": 0})[1] == 2
    send(pid, signal.SIGSTOP)


@SIGNALS
@pytest.mark.parametrize("level", [0, 1], ids=["server", "supervisor"])
def test_a_script_does_not_outlive_its_supervisor_or_its_deadline(host, kit, level, number, monkeypatch):
    monkeypatch.setattr("skillcell.cells.jail.host.ANSWER_SECONDS", 0.2)
    skill = host.load(kit.scripts)
    assert answers(skill, 1) == 1
    with ThreadPoolExecutor() as threads:
        run = threads.submit(skill.run, "stay.sh", timeout=1 if number == signal.SIGSTOP else 600)
        eventually(lambda: len(named("sleep", os.getpid())) == 2 or run.done())
        for pid in victims(host, "jail", level):
            if named("sleep", pid):
                send(pid, number)
        with pytest.raises(CellError):
            run.result()
    eventually(lambda: not named("sleep", os.getpid()))
    monkeypatch.undo()
    assert answers(skill, 2) == 2


def outcome(work, *arguments, **options):
    try:
        return work(*arguments, **options)
    except SkillcellError as error:
        return error


def test_a_call_that_ran_is_not_repeated_when_its_supervisor_dies(host, kit):
    skill, tally = host.load(kit.jailed), kit.out / "tally"
    with ThreadPoolExecutor() as threads:
        call = threads.submit(outcome, skill.call, "tally", {"path": str(tally)})
        eventually(tally.exists)
        (supervisor,) = (pid for pid in children(server(host, "jail")) if serves(pid))
        send(supervisor, signal.SIGSTOP)
        (kit.out / "tally.go").touch()
        time.sleep(0.2)  # For the answer to arrive. If it has not, the test holds all the same.
        send(supervisor)
        call.result()
    assert tally.read_text() == "x"


def serves(supervisor):
    """A spare has no filter of its own yet."""

    def filters(pid):
        with open(f"/proc/{pid}/status") as status:
            return next(line for line in status if line.startswith("Seccomp_filters"))

    with suppress(OSError):
        return filters(supervisor) != filters(os.getpid())


HOST = """
import sys, threading
from skillcell import Loader, Policy

def spin(skill):
    skill.call("spin", timeout=600)

loader = Loader(Policy(spares=1), prestart=())
print(flush=True)
for source in sys.argv[1:3]:
    threading.Thread(target=spin, args=[loader.load(source)], daemon=True).start()
threading.Thread(target=loader.load(sys.argv[3]).run, args=["stay.sh"], daemon=True).start()
sys.stdin.read()
"""


def start_host(kit):
    command = [sys.executable, "-c", HOST, kit.sealed, kit.jailed, kit.scripts]
    process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    process.stdout.readline()
    return process


@pytest.mark.parametrize("end", ["killed", "exits", "killed-while-all-are-stopped"])
def test_no_cell_outlives_its_host(kit, end):
    with start_host(kit) as process:
        eventually(lambda: len(named("sleep", process.pid)) == 3)
        if end.endswith("stopped"):
            for pid in (process.pid, *running(process.pid)):
                send(pid, signal.SIGSTOP)
        if end != "exits":
            process.kill()
    eventually(lambda: not kit.strays())


@pytest.mark.parametrize("seed", range(3))
def test_a_host_killed_at_a_random_moment_leaves_nothing(kit, seed):
    chance = random.Random(seed)
    with start_host(kit) as process:
        eventually(lambda: len(running(process.pid)) >= 1 + 3 * seed)
        time.sleep(chance.random() / 10)
        process.kill()
    eventually(lambda: not kit.strays())


def test_a_host_that_is_stopped_and_continued_loses_nothing(kit):
    script = """
import select, sys
from skillcell import Loader
with Loader(prestart=()) as loader:
    skill, calls = loader.load(sys.argv[1]), 0
    print(flush=True)
    while not (calls and select.select([0], [], [], 0)[0]):
        calls += 1
        assert skill.call("note", {"value": calls}) == [calls, calls]
"""
    chance, command = random.Random(7), [sys.executable, "-c", script, kit.sealed]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        for number in [signal.SIGSTOP, signal.SIGCONT] * 30:
            process.send_signal(number)
            time.sleep(chance.random() / 200)
    assert process.returncode == 0


def test_closing_a_loader_ends_the_calls_in_flight_and_blames_no_package(kit, home):
    loader = Loader(Policy(spares=1), prestart=())
    sealed, jailed, scripts = map(loader.load, (kit.sealed, kit.jailed, kit.scripts))
    with ThreadPoolExecutor(8) as threads, sealed.session() as session:
        callers = (sealed, sealed, sealed, session, jailed)
        calls = [threads.submit(outcome, each.call, "spin", timeout=600) for each in callers]
        calls.append(threads.submit(outcome, scripts.run, "stay.sh", timeout=600))
        eventually(lambda: len(named("sleep", os.getpid())) == 3 and sealed._dispatcher.slot.turn.taken)
        loader.close()
        assert not kit.strays()
        assert all(isinstance(call.result(), SkillcellError) for call in calls)
    assert {event["event"] for event in audit_events(home)} & {"violation"} == set()


def test_closing_an_async_loader_ends_the_calls_in_flight(kit):
    async def main():
        async with AsyncLoader(Policy(spares=0), prestart=()) as loader:
            skill = await loader.load(kit.sealed)
            calls = [asyncio.create_task(skill.call("spin", timeout=600)) for _ in range(3)]
            await asyncio.sleep(0.05)
        return await asyncio.gather(*calls, return_exceptions=True)

    assert all(isinstance(each, SkillcellError) for each in asyncio.run(main()))


@pytest.mark.filterwarnings("ignore::ResourceWarning")
def test_a_loader_that_is_dropped_unclosed_lasts_as_long_as_its_tools(kit):
    loader = Loader(Policy(spares=1), prestart=())
    tools = [loader.load(source).tools["note"] for source in (kit.sealed, kit.jailed)]
    del loader
    gc.collect()
    assert [tool(value=1)[0] for tool in tools] == [1, 1]
    del tools
    gc.collect()
    assert not kit.strays()


@pytest.mark.filterwarnings("ignore::ResourceWarning")
def test_a_session_that_is_dropped_unclosed_gives_its_cell_back(kit):
    with Loader(Policy(spares=0, max_cells=2), prestart=()) as loader:
        skill = loader.load(kit.sealed)
        for number in range(5):
            assert skill.session().call("note", {"value": number}, timeout=5) == [number, 1]
        eventually(lambda: len(children(server(loader, "runner"))) == 1)
