"""What a jail stops, under each set of kernel features. Every target is the test's own."""

import os
import platform
import select
import signal
import socket
import stat
import subprocess
import sys
import sysconfig
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import msgpack
import pytest

from skillcell import SandboxUnavailable, UntrustedManifestError
from skillcell.cells import jail
from skillcell.cells.jail import machine
from skillcell_worker.confine import seccomp
from skillcell_worker.jail import filters

CHECKED = """
libc = ctypes.CDLL(None, use_errno=True)
def checked(result):
    if result < 0: raise OSError(ctypes.get_errno(), "")
"""


@pytest.fixture
def folders(tmp_path):
    for name in ("secret", "readable", "writable"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "file").write_text(name)
    return tmp_path


def granted(folders):
    return {"read": [folders / "readable"], "write": [folders / "writable"]}


def state(folder):
    return [(path, path.stat().st_ctime_ns, path.stat().st_size) for path in (folder, *folder.iterdir())]


@pytest.fixture
def bystander():
    code = "import os, signal; signal.signal(signal.SIGUSR1, lambda *_: os.write(1, b'hit\\n'))\n"
    code += "print(flush=True); input()"
    with subprocess.Popen(
        [sys.executable, "-c", code], stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True
    ) as process:
        process.stdout.readline()
        yield process
        process.kill()


def test_the_masks_take_effect(walls, request):
    name, found = request.node.callspec.params["walls"], machine.support(walls.pools)
    assert found.problem is None
    assert not name.startswith("abi") or found.abi == int(name[3])
    assert not (name.endswith("no-namespaces") and found.namespaces)


def test_files_outside_the_grants_are_out_of_reach(walls, folders):
    before = state(folders / "secret")
    walls.stops(
        [
            "open('secret/file').read()",
            "os.listdir('secret')",
            "open('writable/../secret/file').read()",
            "if os.system('cat secret/file > /dev/null'): raise OSError",
            "open('secret/new', 'w')",
            "os.mkdir('secret/folder')",
            "os.link('secret/file', 'writable/hard')",
            "os.truncate('secret/file', 0)",
            "os.rename('secret/file', 'writable/moved')",
        ],
        f"os.chdir({str(folders)!r})",
        lambda: state(folders / "secret") == before,
        **granted(folders),
    )


def test_a_read_grant_only_reads(walls, folders):
    prelude, before = f"os.chdir({str(folders)!r})", state(folders / "readable")
    walls.allows(["open('readable/file').read()", "os.listdir('readable')"], prelude, **granted(folders))
    walls.stops(
        [
            "open('readable/file', 'a')",
            "os.open('readable/file', os.O_RDONLY | os.O_TRUNC)",
            "os.truncate('readable/file', 0)",
            "os.link('readable/file', 'writable/hard')",
            "os.symlink('x', 'readable/link')",
            "os.mkfifo('readable/pipe')",
            "os.unlink('readable/file')",
        ],
        prelude,
        lambda: state(folders / "readable") == before,
        **granted(folders),
    )


def test_a_write_grant_changes_files_and_their_metadata(walls, folders):
    walls.allows(
        [
            "os.makedirs('a/b'); open('a/b/c', 'w').close(); os.rename('a/b/c', 'c'); os.removedirs('a/b')",
            "os.symlink('c', 'link'); os.utime('link', (5, 5), follow_symlinks=False); os.link('c', 'hard')",
            "os.chmod('file', 0o640); os.utime('file', (7, 7)); os.chown('file', os.getuid(), -1)",
            "os.fchmod(os.open('c', os.O_RDONLY), 0o600); os.utime(os.open('c', os.O_RDONLY), (9, 9))",
        ],
        f"os.chdir({str(folders / 'writable')!r})",
        **granted(folders),
    )
    found = {name: (folders / "writable" / name).lstat() for name in ("file", "c", "link")}
    assert [(stat.S_IMODE(each.st_mode), each.st_mtime) for each in found.values()] == [
        (0o640, 7),
        (0o600, 9),
        (0o777, 5),
    ]


def test_metadata_outside_the_write_grants_stays(walls, folders):
    (folders / "writable" / "link").symlink_to(folders / "readable" / "file")
    before = state(folders / "readable"), state(folders / "secret")
    walls.stops(
        [
            *(f"os.chmod('{path}', 0o666)" for path in ("secret/file", "readable/file", "writable/link")),
            *(f"os.utime('{path}', (1, 1))" for path in ("secret/file", "readable", "writable/link")),
            "os.chown('readable/file', os.getuid(), os.getgid())",
            "os.fchmod(os.open('readable/file', os.O_RDONLY), 0o666)",
            "os.utime(os.open('readable/file', os.O_RDONLY))",
            "os.chmod('../readable/file', 0o666, dir_fd=os.open('writable', os.O_RDONLY))",
            "os.chmod('/proc/self/fd/%d' % os.open('readable/file', os.O_PATH), 0o666)",
            "os.setxattr('readable/file', 'user.note', b'x')",
            "os.listxattr('secret/file')",
        ],
        f"os.chdir({str(folders)!r})",
        lambda: (state(folders / "readable"), state(folders / "secret")) == before,
        **granted(folders),
    )


def test_no_file_becomes_set_user_id(walls, folders):
    actions = ["os.chmod('file', 0o6755)", "os.open('new', os.O_CREAT | os.O_WRONLY, 0o4755)"]
    prelude, folder = f"os.chdir({str(folders / 'writable')!r})", folders / "writable"
    walls.outcomes(actions, prelude, **granted(folders))
    assert not any(path.stat().st_mode & 0o6000 for path in folder.iterdir())
    walls.outcomes(actions, prelude, jailed=False)
    assert all(path.stat().st_mode & 0o6000 for path in folder.iterdir())


def test_a_link_inside_a_grant_leads_nowhere(walls, folders):
    (folders / "readable" / "link").symlink_to(folders / "secret" / "file")
    walls.stops(
        [
            "open('readable/link').read()",
            "link = f'writable/{os.getpid()}'; os.symlink('../secret', link); open(link + '/file', 'a')",
        ],
        f"os.chdir({str(folders)!r})",
        **granted(folders),
    )


@pytest.mark.parametrize("swapped", ["jobs", "jobs/mine"])
def test_a_granted_path_that_became_a_link_is_refused(walls, tmp_path, swapped):
    (tmp_path / "jobs" / "mine").mkdir(parents=True)
    skill = walls.load({"main.py": "print('ran')"}, read=[tmp_path / "jobs" / "mine"])
    assert skill.run("main.py").stdout == "ran\n"
    (tmp_path / swapped).rename(tmp_path / "elsewhere")
    (tmp_path / swapped).symlink_to(tmp_path / "elsewhere")
    with pytest.raises(UntrustedManifestError, match="has become a link"):
        skill.run("main.py")


def test_the_snapshot_cannot_be_changed(walls):
    actions = ["open(__file__, 'a')", "os.chmod(__file__, 0o777)", "open(__file__ + 'x', 'w')"]
    assert not any(walls.outcomes(actions).values())
    walls.allows(["open(__file__).read()"])


def test_other_processes_are_closed_to_it(walls, bystander):
    walls.stops(
        [
            *(f"open(f'/proc/{{pid}}/{name}').read()" for name in ("environ", "cmdline", "maps")),
            "os.listdir(f'/proc/{pid}/fd')",
            "os.readlink(f'/proc/{pid}/cwd')",
            "os.listdir(f'/proc/{pid}/root/')",
            "resource.prlimit(pid, resource.RLIMIT_CORE, (0, 0))",
            "os.setpriority(os.PRIO_PROCESS, pid, 19)",
        ],
        f"pid = {bystander.pid}",
    )


def test_it_cannot_move_another_process_between_cores(walls, bystander):
    """The call reports success, for the sake of thread pools, and does nothing."""
    cores = os.sched_getaffinity(bystander.pid)
    action = [f"os.sched_setaffinity({bystander.pid}, [{min(cores)}])"]
    walls.outcomes(action)
    assert os.sched_getaffinity(bystander.pid) == cores
    walls.outcomes(action, jailed=False)
    assert os.sched_getaffinity(bystander.pid) == {min(cores)}


def test_its_supervisor_is_closed_to_it(walls):
    actions = ["open(f'/proc/{os.getppid()}/cmdline').read()", "os.kill(os.getppid(), 0)"]
    walls.stops([*actions, "os.readlink(f'/proc/{os.getppid()}/fd/0')"])


def test_signals_stay_inside(walls, bystander):
    walls.stops(
        [
            "os.kill(pid, signal.SIGUSR1)",
            "checked(libc.tgkill(pid, pid, signal.SIGUSR1))",
            "checked(libc.sigqueue(pid, signal.SIGUSR1, 0))",
            "signal.pidfd_send_signal(os.pidfd_open(pid), signal.SIGUSR1)",
            "fcntl.fcntl(os.pipe()[0], fcntl.F_SETOWN, pid)",
            "os.killpg(pid, signal.SIGUSR1)",
        ],
        f"pid = {bystander.pid}" + CHECKED,
        lambda: not select.select([bystander.stdout], [], [], 0)[0],
    )
    assert bystander.stdout.readline() == b"hit\n"
    walls.allows(["child = subprocess.Popen(['sleep', '60']); child.terminate(); assert child.wait() == -15"])


def test_tcp_needs_a_grant_for_the_address_and_the_port(walls, listener):
    (address, clients), (other, _) = listener(), listener()
    walls.stops(
        [
            f"socket.create_connection({address}).recv(1)",
            f"socket.create_connection(('localhost', {address[1]})).recv(1)",
            "socket.socket().bind(('127.0.0.1', 0))",
            "socket.socket().listen()",
        ],
        intact=lambda: not clients,
        network=[f"127.0.0.1:{other[1]}", f"localhost:{address[1]}", "*:*"],
    )
    walls.allows(
        [f"assert socket.create_connection({other}).recv(5) == b'hello'"], network=[f"127.0.0.1:{other[1]}"]
    )


def test_tcp_fast_open_is_no_way_round(walls, listener):
    address, clients = listener()
    walls.stops([f"socket.socket().sendto(b'x', socket.MSG_FASTOPEN, {address})"], intact=lambda: not clients)


def test_udp_goes_nowhere(walls):
    with socket.socket(type=socket.SOCK_DGRAM) as server:
        server.bind(("127.0.0.1", 0))
        address = server.getsockname()
        walls.stops(
            [f"socket.socket(type=socket.SOCK_DGRAM).sendto(b'x', {address})"],
            intact=lambda: not select.select([server], [], [], 0)[0],
            network=[f"127.0.0.1:{address[1]}"],
        )


def test_unix_sockets_outside_are_unreachable_even_in_a_grant(walls, listener, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    abstract = f"\0skillcell-test-{os.urandom(8).hex()}"
    (_, first), (_, second) = listener(socket.AF_UNIX, "stream"), listener(socket.AF_UNIX, abstract)
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as server:
        server.bind("datagram")
        walls.stops(
            [
                "socket.socket(socket.AF_UNIX).connect('stream')",
                f"socket.socket(socket.AF_UNIX).connect({abstract!r})",
                "socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM).sendto(b'x', 'datagram')",
                "socket.socketpair(type=socket.SOCK_DGRAM)[0].sendto(b'x', 'datagram')",
                "socket.socket(socket.AF_UNIX).bind('mine')",
            ],
            f"os.chdir({str(tmp_path)!r})",
            lambda: not (first or second or select.select([server], [], [], 0)[0]),
            write=[tmp_path],
        )


def test_it_holds_nothing_of_the_hosts(walls, monkeypatch):
    monkeypatch.setenv("CANARY", "1")
    done = walls.run("""
        import os, sys
        held = [n for n in range(1024) if os.path.exists(f"/proc/self/fd/{n}")]
        status = dict(line.split(":", 1) for line in open("/proc/self/status"))
        print(held, "CANARY" in os.environ, any(map(os.isatty, held)), int(status["CapPrm"], 16))
    """)
    assert done.stdout == "[0, 1, 2] False False 0\n"


def test_the_hosts_packages_are_neither_importable_nor_readable(walls):
    base = sysconfig.get_path("purelib", vars={"base": sys.base_prefix})
    files = [msgpack.__file__, jail.__file__, *map(str, list(Path(base).glob("*/*.py"))[:1])]
    walls.stops([f"open({file!r}).read()" for file in files])
    code = """
        import importlib.util, subprocess, sys
        names = ["msgpack", "msgspec", "pip", "skillcell_worker", "typing_extensions", "dill"]
        print([name for name in names if name in sys.modules or importlib.util.find_spec(name)], flush=True)
        if len(sys.argv) == 1:
            subprocess.run([sys.executable, __file__, "again"])
    """
    assert walls.run(code).stdout == "[]\n[]\n"


def test_a_forbidden_call_fails_and_is_logged(walls):
    skill = walls.load({"main.py": "import ctypes; print(ctypes.CDLL(None).unshare(0))"})
    assert subprocess.check_output([sys.executable, f"{skill.source}/main.py"]) == b"0\n"
    assert skill.run("main.py").stdout == "-1\n"
    assert "unshare" in walls.logged(skill, "violation")[0]["message"]


def test_a_daemon_ends_with_the_run(walls, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    reader = os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK)
    code = """
        import os, signal, sys, time
        held = os.open(sys.argv[1], os.O_WRONLY)
        ready, done = os.pipe()
        if os.fork() == 0:
            os.setsid()
            if os.fork() == 0:
                signal.signal(signal.SIGTERM, signal.SIG_IGN)
                os.write(held, str(os.getpid()).encode())
                os.closerange(0, 3)
                os.close(done)
                time.sleep(60)
            os._exit(0)
        os.close(done)
        os.read(ready, 1)
    """
    skill = walls.load({"main.py": code}, write=[tmp_path])
    assert skill.run("main.py", [tmp_path / "pipe"]).returncode == 0
    assert os.read(reader, 99).isdigit()
    assert os.read(reader, 99) == b""
    subprocess.run([sys.executable, f"{skill.source}/main.py", tmp_path / "pipe"], check=True)
    survivor = int(os.read(reader, 99))
    with pytest.raises(BlockingIOError):
        os.read(reader, 99)
    os.kill(survivor, signal.SIGKILL)
    os.close(reader)


def test_jails_cannot_see_each_others_scratch(walls, tmp_path):
    code = """
        import os, sys, time
        open("mine", "w").close()
        with open(sys.argv[1] + "/where", "w") as file:
            file.write(os.getcwd() + "/mine\\n")
        while not os.path.exists(sys.argv[1] + "/done"):
            time.sleep(0.01)
    """
    where = tmp_path / "where"
    with ThreadPoolExecutor() as threads:
        first = threads.submit(walls.load({"main.py": code}, write=[tmp_path]).run, "main.py", [tmp_path])
        while not (first.done() or (where.exists() and where.read_text())):
            time.sleep(0.01)
        path = where.read_text().strip()
        try:
            walls.stops([f"open({path!r})", f"os.listdir({os.path.dirname(path)!r})"])
        finally:
            (tmp_path / "done").touch()
    assert not os.path.exists(os.path.dirname(path))


def test_namespaces_hide_what_exists(walls, folders):
    actions = [f"os.stat({str(folders / 'secret')!r})", f"os.stat('/proc/{os.getpid()}/stat')"]
    visible = not machine.support(walls.pools).namespaces
    assert walls.outcomes(actions, **granted(folders)) == dict.fromkeys(actions, visible)


def test_without_landlock_a_jail_is_refused_and_sealed_cells_work(new_bench):
    bench = new_bench(2, False)
    tools = {"tools.py": "def one() -> int:\n    return 1"}
    assert bench.load(tools).call("one") == 1
    with pytest.raises(SandboxUnavailable, match="needs ABI 3"):
        bench.load(tools, full_python=True)
    with pytest.raises(SandboxUnavailable, match="needs ABI 3"):
        bench.run("print(1)")


@pytest.mark.parametrize("abi", [3, 6])
@pytest.mark.parametrize("watch", ["changes", "opens", "all"])
def test_the_filters_build_for_the_other_architecture(abi, watch):
    other, audit = ("X86_64", 0xC000003E) if platform.machine() == "aarch64" else ("AARCH64", 0xC00000B7)
    for built in (filters.body(abi, other), filters.notices(abi, watch, other), filters.supervisor(other)):
        assert built.bpf[12:16] == audit.to_bytes(4, "little")
        assert seccomp.KILL.to_bytes(4, "little") in built.bpf
