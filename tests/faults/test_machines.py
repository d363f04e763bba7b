"""Kernels and builds of Python that lack something. Cells work in full, or the machine gets the blame."""

import errno
import json
import os
import textwrap
import threading
import time
from math import inf
from pathlib import Path

import pytest

from skillcell import CellError, Loader, Policy, SandboxUnavailable
from skillcell.base import steps
from skillcell.cells import forkserver
from skillcell.cli.main import main
from skillcell_protocol import control
from support import agent_skill, approved, children, eventually, returning

pytestmark = pytest.mark.slow

SCRIPT = agent_skill() | {"a.py": "print('jailed')"}


@pytest.fixture
def machine(monkeypatch):
    """Has each fork server run this code first."""

    def first(code):
        boot = forkserver._BOOT.replace("from skillcell", f"exec({textwrap.dedent(code)!r}); from skillcell")
        assert boot != forkserver._BOOT
        monkeypatch.setattr(forkserver, "_BOOT", boot)

    return first


def kernel_without(call, error, *arguments):
    """Code that makes a call fail where it has these first arguments, in this process and all below it."""
    tests = "".join(f"seccomp.equal({index}, {value}), " for index, value in enumerate(arguments))
    return f"""
        from skillcell_worker.confine import seccomp
        seccomp.Filter([seccomp.Rule({call!r}, seccomp.fail({error}), ({tests}))], seccomp.ALLOW).install()
    """


def both_kinds_work(loader, package):
    assert approved(loader, package(returning(1))).call("get") == 1
    assert approved(loader, package(SCRIPT, "guide")).run("a.py").stdout == "jailed\n"


def violations(home):
    log = home / "audit.jsonl"
    return log.exists() and '"violation"' in log.read_text()


def test_a_build_without_the_names_of_newer_kernels(machine, loader, package):
    machine("""
        import fcntl, mmap, os, socket
        for module, names in (
            (mmap, "MADV_FREE MADV_HUGEPAGE"),
            (os, "memfd_create pidfd_open O_TMPFILE getrandom"),
            (fcntl, "F_OFD_GETLK F_OFD_SETLK F_OFD_SETLKW"),
            (socket, "MSG_FASTOPEN"),
        ):
            for name in names.split():
                vars(module).pop(name, None)
    """)
    both_kinds_work(loader, package)


def test_a_system_where_ctypes_cannot_search_for_libraries(machine, loader, package):
    machine("import ctypes.util; ctypes.util.find_library = lambda _: None")
    both_kinds_work(loader, package)


def test_without_close_range_a_cell_starts_and_holds_only_its_own_descriptors(machine, loader, package):
    machine(kernel_without("close_range", errno.ENOSYS))
    both_kinds_work(loader, package)
    (cell, *_) = children(loader._pools.servers["runner"].pid)
    held = [os.readlink(path).partition(":")[0] for path in Path(f"/proc/{cell}/fd").iterdir()]
    assert sorted(held) == ["/dev/null"] * 3 + ["socket"]
    probe = """
        import os
        def is_open(number):
            try:
                return bool(os.fstat(number))
            except OSError:
                return False
        print(list(filter(is_open, range(256))))
    """
    skill = approved(loader, package(agent_skill("probe") | {"a.py": probe}, "probe"))
    assert skill.run("a.py").stdout == "[0, 1, 2]\n"


def test_where_only_a_thread_can_be_killed_sealed_cells_work_and_jails_are_refused(machine, loader, package):
    # libseccomp's level for gVisor, and for Linux before 4.14
    machine("from skillcell_worker.confine import seccomp; seccomp._library().set_api(2)")
    assert approved(loader, package(returning(1))).call("get") == 1
    with pytest.raises(SandboxUnavailable, match="A jail needs Linux 6.2 and libseccomp 2.5"):
        approved(loader, package(SCRIPT, "guide")).run("a.py")


def test_a_kernel_that_drops_empty_packets(machine, loader, package):
    machine("""
        import socket
        send = socket.socket.send
        socket.socket.send = lambda sock, data: data and send(sock, data)
    """)
    assert approved(loader, package(returning(1))).call("get") == 1


def test_a_loader_closes_where_the_kernel_reports_no_hang_up(loader, monkeypatch):
    loader._pools.ready("parser")
    ready, patient = steps.ready, threading.Event()

    def deaf(descriptor, events, deadline):
        if events or patient.is_set():
            return ready(descriptor, events, deadline)
        return time.sleep(0.01)

    monkeypatch.setattr(steps, "ready", deaf)
    monkeypatch.setattr(forkserver, "_LINK_SECONDS", inf)
    (closing := threading.Thread(target=loader.close)).start()
    try:
        eventually(lambda: not closing.is_alive())
    finally:
        patient.set()


NEEDS_A_FORBIDDEN_CALL = """
    import os
    from skillcell_worker.forkserver import warming
    rehearse = warming.FakeHost.rehearse
    warming.FakeHost.rehearse = lambda *given: (os.getuid(), rehearse(*given))
"""
UNFIT = {
    "needs the system call getuid": NEEDS_A_FORBIDDEN_CALL,
    "does not enforce": "from skillcell_worker.confine import seccomp; seccomp.Filter.install = lambda _: 0",
    "refused a seccomp filter": kernel_without("prctl", errno.EPERM, 38),
    "refused to end a cell with its parent": kernel_without("prctl", errno.EPERM, 1),
    "refused memfd_create": kernel_without("memfd_create", errno.EPERM),
}


@pytest.mark.parametrize("cause", UNFIT)
def test_an_unfit_machine_is_named_and_no_package_is_blamed(machine, loader, package, home, cause):
    machine(UNFIT[cause])
    with pytest.raises(SandboxUnavailable, match=cause):
        loader.inspect(package(returning(1)))
    with pytest.raises(SandboxUnavailable, match=cause):
        loader._pools.ready("runner")
    assert not violations(home)


LOSSES = {
    "the kernel has no room for its filter": "raise seccomp.Unconfinable('no memory')",
    "it ends before it reads": "os._exit(1)",
    "its fork server is killed": "sock.recv(2**16); os.kill(os.getppid(), 9); signal.pause()",
}


@pytest.mark.parametrize("loss", LOSSES)
def test_a_package_is_not_refused_for_a_parser_that_it_did_not_cost(machine, package, home, loss):
    machine(f"""
        import os, select, signal
        from skillcell_worker.confine import seccomp
        from skillcell_worker.forkserver import warming
        def lose(sock, *_):
            select.select([sock], [], [])
            {LOSSES[loss]}
        warming.seal_and_warm = lose
    """)
    with Loader(Policy(spares=0), prestart=()) as loader, pytest.raises(CellError, match="not at fault"):
        loader.inspect(package(returning(1)))
    assert not violations(home)


@pytest.mark.parametrize("order", [control.FORK, control.RUSH], ids=["fork", "rush"])
def test_the_fork_server_sleeps_after_an_order_that_it_has_filled_already(order):
    with Loader(Policy(spares=0), prestart=("parser",)) as loader:
        server = loader._pools.servers["parser"]
        with eventually(lambda: loader._pools.ready_spare("parser")) as cell:
            for _ in range(20):
                server._order(order, cell.number + 1)
            cell.exit_status()  # It answers in order, so it has obeyed the others.
        stat = Path(f"/proc/{server.pid}/stat")
        eventually(lambda: stat.read_text().rpartition(")")[2].split()[0] == "S")


def doctor(capsys):
    status = main(["doctor", "--json"])
    return status, json.loads(capsys.readouterr().out)


def test_doctor_neither_reads_nor_makes_the_operators_lock_log_or_cache(cli, home, tmp_path):
    (home / "skillcell.lock").write_text("not a lock")
    (home / "policy.toml").write_text('strict = true\nhost_tools = ["double"]\n')
    done = cli("doctor", "--json", env=os.environ | {"TMPDIR": str(tmp_path)})
    facts = json.loads(done.stdout)
    assert (done.returncode, facts["sealed"]["available"], facts["jailed"]["available"]) == (0, True, True)
    assert sorted(os.listdir(home)) == ["policy.toml", "skillcell.lock"]
    assert (home / "skillcell.lock").read_text() == "not a lock" and not os.listdir(tmp_path)


def test_doctor_says_no_where_a_package_can_be_read_and_not_run(machine, capsys):
    machine("""
        from skillcell_worker.runner import calls
        call = calls.Calls.call
        calls.Calls.call = lambda self, tool, *rest: 0 if tool == "double" else call(self, tool, *rest)
    """)
    status, facts = doctor(capsys)
    assert status == 3
    assert "gave 0" in facts["sealed"]["problem"] and "gave 0" in facts["jailed"]["problem"]


def test_doctor_says_no_to_jails_where_no_script_runs(machine, capsys):
    machine("from skillcell_worker.jail import script; script.Interpreter.run = None")
    status, facts = doctor(capsys)
    assert (status, facts["sealed"]["available"], facts["jailed"]["available"]) == (0, True, False)
    assert "status 126" in facts["jailed"]["problem"]


def test_doctor_says_no_to_jails_where_the_operators_cache_cannot_be_made(home, capsys):
    (home / "cache").touch()
    assert "writable cache" in doctor(capsys)[1]["jailed"]["problem"]


def test_a_signal_to_a_child_that_is_gone_is_no_violation_on_an_old_landlock(machine, loader, package):
    machine("import landlockpy; landlockpy.abi_version = lambda: 3")
    script = """
        import os, subprocess
        (child := subprocess.Popen("true")).wait()
        try:
            os.kill(child.pid, 15)
        except ProcessLookupError:
            print("gone")
    """
    done = approved(loader, package(agent_skill() | {"a.py": script})).run("a.py")
    assert (done.stdout, done.attempts) == ("gone\n", ())


def test_a_scripts_traceback_does_not_quote_the_fork_servers_command(loader, package):
    done = approved(loader, package(agent_skill() | {"a.py": "exec('1 / 0')"})).run("a.py")
    assert '"<string>", line 1, in <module>\nZeroDivisionError' in done.stderr
