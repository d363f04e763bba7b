"""Nothing that a jail leaves in a folder leads a reader out of it, or blocks one."""

import os
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

pytestmark = pytest.mark.slow


@pytest.fixture
def tenants(package):
    return package(
        {"north/a/b/file": "ours", "north/changes.txt": "", "south/file": "theirs", "shared/x": ""}
    )


def traps(folder):
    """Whatever is in the folder and leads out of it, or could block."""
    found = []
    for parent, folders, files in os.walk(folder):
        for path in (os.path.join(parent, name) for name in (*folders, *files)):
            real = os.path.realpath(path)
            mode = os.stat(real).st_mode if os.path.exists(real) else stat.S_IFREG
            if not f"{real}/".startswith(f"{folder}/") or not (stat.S_ISREG(mode) or stat.S_ISDIR(mode)):
                found.append(path)
    return found


@pytest.mark.parametrize(
    "action",
    [
        "os.symlink('../south/file', 'x')",
        "os.symlink(os.path.abspath('../south/file'), 'x')",
        "os.symlink('../south/later', 'x')",
        "os.symlink('../shared/x', 'x')",
        "os.symlink('.', 'here'); os.symlink('here/../south', 'x')",
        "os.symlink('here/../south', 'x'); os.symlink('.', 'here')",
        "os.symlink('../../south', 'a/b/x'); os.rename('a/b/x', 'a/x')",
        "os.symlink('../../south', 'a/b/x'); os.rename('a/b', 'b')",
        "os.symlink('../../south', 'a/b/x'); os.link('a/b/x', 'a/x', follow_symlinks=False)",
        "os.symlink('../../south', 'a/b/x');"
        "ctypes.CDLL(None).renameat2(-100, b'changes.txt', -100, b'a/b', 2)",
        "os.mkfifo('x')",
        "os.mknod('x', 0o140600)",
        "os.mkfifo(spare + '/x'); os.rename(spare + '/x', 'x')",
        "os.mkfifo(spare + '/x'); os.link(spare + '/x', 'x')",
        "os.symlink('/etc', spare + '/x'); shutil.move(spare, 'moved')",
        "os.symlink('../south/file', spare + '/x'); os.rename(spare + '/x', 'changes.txt')",
    ],
)
def test_no_link_or_pipe_can_be_made_or_moved_there(ends, tenants, action):
    north = tenants / "north"
    prelude = f"import shutil, tempfile; os.chdir({str(north)!r})\n"
    ends.outcomes([action], prelude + "spare = tempfile.mkdtemp()", write=[north, tenants / "shared"])
    assert traps(north) == []
    for path in (*north.glob("*"), *north.glob("a/b/*")):
        if path.is_symlink():
            path.unlink()
    ends.outcomes([action], prelude + "spare = tempfile.mkdtemp(dir='..')", jailed=False)
    assert traps(north)


def test_no_file_is_shared_with_another_grant(ends, tenants):
    grants = {"write": [tenants / "north", tenants / "shared"]}
    ends.stops(["os.link('shared/x', 'north/x')"], f"os.chdir({str(tenants)!r})", **grants)


@pytest.mark.parametrize(
    "action",
    [
        "os.replace('a/theirs', 'changes.txt')",
        "os.replace('a/pipe', 'changes.txt')",
        "os.symlink('a/theirs', 'new'); os.replace('new', 'changes.txt')",
        "os.symlink('a/pipe', 'new'); os.replace('new', 'changes.txt')",
        "os.unlink('changes.txt'); os.symlink('later/theirs', 'changes.txt'); os.symlink('a', 'later')",
    ],
)
def test_the_hosts_own_link_or_pipe_cannot_be_put_to_that_use(ends, tenants, action):
    north = tenants / "north"
    (north / "a/theirs").symlink_to(tenants / "south/file")
    os.mkfifo(north / "a/pipe")
    ends.stops([action], f"os.chdir({str(north)!r})", lambda: len(traps(north)) == 2, write=[north])
    assert str(north / "changes.txt") in traps(north)


def test_links_inside_the_folder_keep_working(walls, tenants):
    targets = {"near": "a/b/file", "a/up": "../a/b/file", "roundabout": "a/../a/./b/file"}
    targets["absolute"] = str(tenants / "north/a/b/file")
    walls.allows(
        [
            *(f"os.symlink({target!r}, {name!r})" for name, target in targets.items()),
            "os.symlink('a/b', 'folder'); open('folder/new', 'w'); os.symlink('later', 'dangling')",
            "open('dangling', 'w').write('x'); assert open('later').read() == 'x'",
            "os.mkdir('p'); os.symlink('../near', 'p/x'); os.rename('p', 'q'); os.rename('q/x', 'a/x')",
            "os.symlink('/etc', os.environ['TMPDIR'] + '/x'); os.mkfifo(os.environ['TMPDIR'] + '/pipe')",
        ],
        f"os.chdir({str(tenants / 'north')!r})",
        write=[tenants / "north"],
    )
    assert {(tenants / "north" / name).read_text() for name in (*targets, "a/x")} == {"ours"}


def test_two_jails_cannot_do_it_between_them(ends, tenants):
    """One makes a link where it may climb, while the other moves that folder up."""
    code = """
        import contextlib, os, sys
        deep = os.open("a/b", os.O_PATH) if os.path.isdir("a/b") else os.open("b", os.O_PATH)
        for _ in range(1500):
            with contextlib.suppress(OSError):
                if sys.argv[1] == "link":
                    os.symlink("../../south", "x", dir_fd=deep)
                    if os.readlink(f"/proc/self/fd/{deep}").endswith("north/b"):
                        print("escaped")
                    os.unlink("x", dir_fd=deep)
                else:
                    os.rename(*(("a/b", "b") if os.path.isdir("a/b") else ("b", "a/b")))
    """
    skill = ends.load({"main.py": code}, write=[tenants])
    with ThreadPoolExecutor() as threads:
        runs = threads.map(lambda role: skill.run("main.py", [role], cwd=tenants / "north"), ["link", "move"])
        assert [done.stdout for done in runs] == ["", ""]


def test_a_venv_can_be_made_in_the_folder(bench, tmp_path):
    done = bench.load({"a.sh": "python -m venv --without-pip env"}, write=[tmp_path]).run(
        "a.sh", cwd=tmp_path
    )
    assert (done.returncode, traps(tmp_path)) == (0, []) and (tmp_path / "env/bin/python").is_file()


def test_calls_in_a_granted_folder_answer_as_the_kernel_does(ends, tmp_path):
    code = """
        import errno, fcntl, os, stat, sys, tempfile
        os.chdir(sys.argv[1]); os.umask(0o027); os.mkdir("d"); os.mkdir("full"); os.mkdir("full/x")
        open("f", "w").write("text")
        os.symlink("f", "link"); os.symlink("loop", "loop"); os.symlink("no", "gone")
        names = ["f", "f/", "f/x", "d", "d/", "d/.", "d/..", "full", "link", "loop", "gone", "no/x"]
        names += ["", "x" * 256]
        def opened(name, flags):
            file = os.open(name, flags, 0o666)
            return fcntl.fcntl(file, fcntl.F_GETFL) & (os.O_ACCMODE | os.O_APPEND | os.O_NONBLOCK)
        modes = [os.O_RDONLY, os.O_RDWR | os.O_APPEND, os.O_WRONLY | os.O_NOFOLLOW, os.O_CREAT | os.O_EXCL]
        modes += [os.O_CREAT | os.O_WRONLY]
        actions = [lambda name, flags=flags: opened(name, flags) for flags in modes]
        actions += [os.mkdir, os.mknod, lambda name: os.truncate(name, 2), lambda name: os.symlink("f", name)]
        actions += [lambda name: os.link("f", name), lambda name: os.rename("full", name)]
        actions += [os.rmdir, os.unlink]
        for number, action in enumerate(actions):
            for name in names:
                try:
                    print(number, name, action(name))
                except OSError as error:
                    print(number, name, errno.errorcode[error.errno])
            print([(name, oct(os.lstat(name).st_mode)) for name in sorted(os.listdir())])
        print(tempfile.TemporaryFile(dir=".").write(b"x"), tempfile.NamedTemporaryFile(dir=".").write(b"x"))
    """
    for name in ("in", "out"):
        (tmp_path / name).mkdir()
    skill = ends.load({"main.py": code}, write=[tmp_path])
    inside = skill.run("main.py", [tmp_path / "in"])
    outside = subprocess.check_output(
        [sys.executable, f"{skill.source}/main.py", tmp_path / "out"], text=True
    )
    assert inside.stdout.splitlines() == outside.splitlines(), inside.stderr


@pytest.mark.parametrize(
    "code",
    [
        "os.symlink('0', '.vimrc')\nfor n in range(1100): os.symlink(str(n + 1), str(n))",
        "os.umask(0o277); open('a', 'w'); os.rename('a', 'b')",
        "for _ in range(200):\n  if not (child := os.fork()):\n"
        "    while True: open(os.urandom(4).hex(), 'w')\n"
        "  time.sleep(0.002); os.kill(child, 9); os.wait()",
    ],
    ids=["a long chain of links", "an odd umask", "children that are killed as they write"],
)
def test_what_one_run_does_stops_no_other(new_bench, tmp_path, code):
    files = {"first.py": f"import os, time\n{code}", "next.sh": "touch x; mv x y; cat .vimrc; ls y"}
    skill = new_bench().load(files, write=[tmp_path])
    assert skill.run("first.py", cwd=tmp_path).stderr == ""
    assert skill.run("next.sh", cwd=tmp_path).stdout == "y\n"
