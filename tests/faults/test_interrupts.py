"""Ctrl-C at every point of a load or a call where CPython can run a signal handler."""

import dis
import gc
import os
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import pytest

from skillcell import Loader, Policy
from support import children, descendants, eventually

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning"),
]


def interrupted(work, moment):
    """Raise KeyboardInterrupt at the nth start of a function or return from C. False if there is none."""
    points = count()
    struck = []

    def profile(frame, event, function):
        if event == "call":
            instruction, argument = frame.f_code.co_code[frame.f_lasti : frame.f_lasti + 2]
            if instruction != dis.opmap["RESUME"] or argument & 2:
                return
        elif event != "c_return":
            return
        if next(points) == moment:
            struck.append(True)
            raise KeyboardInterrupt

    try:
        sys.setprofile(profile)
        work()
        sys.setprofile(None)
    except KeyboardInterrupt:
        pass
    finally:
        sys.setprofile(None)
    return bool(struck)


def moments(work, before=lambda: None, step=1):
    for moment in count(0, step):
        before()
        if not interrupted(work, moment):
            assert moment > 20
            return
        yield moment


@pytest.fixture
def host(kit):
    """Python cannot guard a bare descriptor in the instant after the kernel returns it. So of
    the hundreds of moments, a handful may each lose one.
    """
    before = set(os.listdir("/proc/self/fd"))
    with Loader(Policy(spares=0), prestart=()) as loader:
        other = loader.load(kit.other)
        yield loader
        assert other.call("note", {"value": 0}) == [0, 1], "another skill lost its cell"
    gc.collect()
    lost = [
        name for name in set(os.listdir("/proc/self/fd")) - before if os.path.exists(f"/proc/self/fd/{name}")
    ]
    for name in lost:
        os.close(int(name))
    assert len(lost) < 10


def cells(loader):
    return len(children(loader._pools.servers["runner"].pid))


def test_after_ctrl_c_in_a_call_the_next_gets_its_own_answer(host, kit):
    skill = host.load(kit.sealed)
    for moment in moments(lambda: skill.call("note", {"value": "interrupted"})):
        assert skill.call("note", {"value": moment}, timeout=10)[0] == moment
    eventually(lambda: cells(host) == 2)


def test_after_ctrl_c_in_a_call_that_replaces_its_cell_the_next_works(host, kit):
    skill = host.load(kit.sealed)
    for moment in moments(lambda: skill.call("note", {"value": "interrupted"}), skill._dispatcher.slot.empty):
        assert skill.call("note", {"value": moment}, timeout=10)[0] == moment


def test_after_ctrl_c_in_a_load_the_next_works(host, kit):
    def unload():
        host.load(kit.sealed)
        host.unload("sealed")

    for moment in moments(lambda: host.load(kit.sealed), unload):
        host.load(kit.sealed)
        assert host.call("untrusted__sealed__note", {"value": moment}, timeout=10) == [moment, 1]


def test_after_ctrl_c_in_an_unload_a_load_works(host, kit):
    for moment in moments(lambda: host.unload("sealed"), lambda: host.load(kit.sealed)):
        host.load(kit.sealed)
        assert host.call("untrusted__sealed__note", {"value": moment}, timeout=10)[0] == moment


def test_after_ctrl_c_in_a_script_the_next_runs(host, kit):
    skill = host.load(kit.scripts)
    skill.run("echo.sh", ["first"])
    for moment in moments(lambda: skill.run("echo.sh", ["interrupted"]), step=11):
        assert skill.run("echo.sh", [str(moment)]).stdout == f"{moment}\n"


def test_after_ctrl_c_in_a_jailed_call_the_next_gets_its_own_answer(host, kit):
    skill = host.load(kit.jailed)
    for moment in moments(lambda: skill.call("note", {"value": "interrupted"}), step=3):
        assert skill.call("note", {"value": moment})[0] == moment


def test_a_real_ctrl_c_ends_a_running_call_and_the_queue_moves_on(host, kit):
    skill = host.load(kit.sealed)
    (cell,) = children(host._pools.servers["runner"].pid)[1:]

    def queue_and_interrupt():
        eventually(lambda: skill._dispatcher.slot.turn.taken)
        threading.Timer(0.1, signal.pthread_kill, (threading.main_thread().ident, signal.SIGINT)).start()
        return skill.call("note", {"value": 1})

    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with ThreadPoolExecutor() as threads:
            queued = threads.submit(queue_and_interrupt)
            with pytest.raises(KeyboardInterrupt):
                skill.call("spin", timeout=600)
    finally:
        signal.signal(signal.SIGINT, handler)
    assert queued.result() == [1, 1]
    eventually(lambda: cell not in descendants(os.getpid()))
