"""The kernel alone holds a sealed cell. These bodies are plain bytecode: RestrictedPython never sees them."""

import marshal
import os
import socket
import subprocess
import sys

import pytest
from msgspec.structs import replace

from skillcell import CellError, Loader, Policy, SandboxUnavailable, ToolError
from skillcell.base import installation
from support import approved, audit_events, children, native

UNRESTRICTED = """
found = next(c for c in ().__class__.__base__.__subclasses__() if c.__name__ == "_wrap_close")
sys = found.__init__.__globals__["sys"]
real = sys.modules["builtins"]

def run(code):
    names = {name: sys.modules[name] for name in ("os", "sys", "socket", "ctypes", "gc")}
    return real.eval(code, {"__builtins__": real, **names})
"""


def unconfined(code):
    return eval(code, {name: __import__(name) for name in ("os", "sys", "socket", "ctypes", "gc")})


@pytest.fixture
def escaped(package, monkeypatch):
    """A function that evaluates any Python in a real runner cell."""
    monkeypatch.setenv("HOST_SECRET", "canary-" + "in-the-environment")
    with Loader(Policy(spares=0), prestart=()) as loader:
        skill = approved(loader, package(native("def run(code):\n    return 0\n", "run")))
        kind = skill._dispatcher.kind
        modules, *rest = marshal.loads(kind._examination.program)
        modules["tools"] = (compile(UNRESTRICTED, "tools.py", "exec"), *modules["tools"][1:])
        kind._examination = replace(kind._examination, program=marshal.dumps((modules, *rest)))
        skill._dispatcher.slot.empty()

        def run(code):
            return skill.call("run", {"code": code})

        run.server = loader._pools.servers["runner"].pid
        run.cell = run("os.getpid()")
        yield run


@pytest.mark.parametrize("action", ["open(P).read()", "os.stat(P).st_size", "os.listdir(os.path.dirname(P))"])
def test_no_file_can_be_read_or_seen(escaped, tmp_path, action):
    (tmp_path / "canary").write_text("secret")
    code = action.replace("(P)", f"({str(tmp_path / 'canary')!r})")
    assert unconfined(code)
    with pytest.raises(ToolError) as caught:
        escaped(code)
    assert "PermissionError" in caught.value.detail


@pytest.mark.parametrize("action", ["open(P, 'w').close()", "os.mkdir(P)", "os.symlink('x', P)"])
def test_no_file_can_be_made(escaped, tmp_path, action):
    unconfined(action.replace("P", repr(str(tmp_path / "free"))))
    with pytest.raises((ToolError, CellError)):
        escaped(action.replace("P", repr(str(tmp_path / "sealed"))))
    assert {"free", "sealed"} & set(os.listdir(tmp_path)) == {"free"}


def test_no_socket_can_be_made_and_the_attempt_is_named_and_logged(escaped, home):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setblocking(False)
        code = f"(s := socket.socket()).connect({listener.getsockname()!r}) or s.close()"
        unconfined(code)
        listener.accept()[0].close()
        with pytest.raises(CellError, match=r"forbidden system call \(socket\)"):
            escaped(code)
        with pytest.raises(BlockingIOError):
            listener.accept()
    assert audit_events(home)[-1]["reason"] == "violation"
    assert escaped("1 + 1") == 2


@pytest.mark.parametrize(
    "action",
    ["os.system('touch P')", "os.waitpid(os.posix_spawn('/bin/sh', ['sh', '-c', ': > P'], {}), 0)"],
)
def test_no_process_can_be_started(escaped, tmp_path, action):
    unconfined(action.replace("P", str(tmp_path / "free")))
    with pytest.raises(CellError) as caught:
        escaped(action.replace("P", str(tmp_path / "sealed")))
    assert caught.value.reason == "violation"
    assert (tmp_path / "free").exists() and not (tmp_path / "sealed").exists()


def test_no_other_process_can_be_signalled(escaped):
    with subprocess.Popen(["sleep", "60"]) as canary:
        with pytest.raises(CellError, match="kill"):
            escaped(f"os.kill({canary.pid}, 9)")
        assert canary.poll() is None
        unconfined(f"os.kill({canary.pid}, 9)")
        assert canary.wait() == -9


def test_the_memory_limit_cannot_be_lifted(escaped):
    code = "ctypes.CDLL(None).setrlimit(9, ctypes.c_char_p(b'\\xff' * 16))"
    assert unconfined(code) == 0
    assert escaped(code) == -1


def test_a_cell_has_nothing_of_the_hosts_environment_or_memory(escaped):
    assert unconfined("os.environ['HOST_SECRET']")
    assert set(escaped("list(os.environ)")) <= {"LC_CTYPE"}
    assert b"canary-in-the-environment" in memory_of(os.getpid())
    assert b"canary-in-the-environment" not in memory_of(escaped.cell)


def memory_of(pid):
    chunks = []
    with open(f"/proc/{pid}/maps") as maps, open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
        for line in maps.readlines():
            if line.split()[1].startswith("rw") and (pid != os.getpid() or "[heap]" in line):
                start, end = (int(part, 16) for part in line.split()[0].split("-"))
                memory.seek(start)
                chunks.append(memory.read(end - start))
    return b"".join(chunks)


def test_a_cell_holds_one_socket_and_none_of_the_hosts_descriptors_or_terminal(tmp_path, request):
    with open(tmp_path / "canary", "w") as file:
        os.set_inheritable(file.fileno(), True)
        assert "canary" in subprocess.check_output(["ls", "-l", "/proc/self/fd"], close_fds=False, text=True)
        escaped = request.getfixturevalue("escaped")
    folder = f"/proc/{escaped.cell}/fd"
    held = sorted(os.readlink(f"{folder}/{name}").partition(":")[0] for name in os.listdir(folder))
    assert held == ["/dev/null"] * 3 + ["socket"]
    assert os.getsid(escaped.cell) != os.getsid(0)


def test_a_spare_is_confined_before_it_is_given_a_package():
    def filters(pid):
        with open(f"/proc/{pid}/status") as status:
            return int(next(line for line in status if line.startswith("Seccomp_filters")).split()[1])

    from support import eventually

    with Loader(Policy(spares=2)) as loader:
        for server in loader._pools.servers.values():
            eventually(
                lambda pid=server.pid: [filters(cell) - filters(pid) for cell in children(pid)] == [1, 1]
            )


def test_each_load_gets_a_process_that_no_package_has_used(escaped):
    escaped("setattr(sys, 'left_behind', 1)")
    assert escaped("sys.left_behind") == 1
    with pytest.raises(CellError):
        escaped("os._exit(3)")
    assert escaped("os.getpid()") != escaped.cell
    assert escaped("hasattr(sys, 'left_behind')") is False


def test_without_libseccomp_the_loader_says_what_to_install(tmp_path, monkeypatch):
    (tmp_path / "pyseccomp.py").write_text("raise RuntimeError('Unable to find libseccomp')")
    monkeypatch.setattr(installation, "SEARCH_PATH", [str(tmp_path), *installation.SEARCH_PATH])
    with pytest.raises(SandboxUnavailable, match="install libseccomp2"):
        Loader()


def test_without_seccomp_a_command_exits_3_and_says_what_to_change(package):
    script = """
import errno, sys
from skillcell.cli.main import main
from skillcell_worker.confine import seccomp
seccomp.Filter([seccomp.Rule("seccomp", seccomp.fail(errno.ENOSYS))], seccomp.ALLOW).install()
sys.exit(main(["inspect", sys.argv[1]]))
"""
    done = subprocess.run(
        [sys.executable, "-c", script, package({"a.py": ""})], capture_output=True, text=True
    )
    assert done.returncode == 3 and "CONFIG_SECCOMP_FILTER" in done.stderr


def test_elsewhere_the_import_works_and_the_loader_explains():
    script = """
import sys
sys.platform = "darwin"
sys.modules["fcntl"] = sys.modules["resource"] = None
from skillcell import Grants, Loader, Policy
Loader(Policy())
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "SandboxUnavailable" in done.stderr and "Linux container" in done.stderr
