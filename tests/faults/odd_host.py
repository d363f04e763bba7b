"""A host in an odd state, or short of something: `odd_host.py STATE SEALED JAILED SCRIPTS`."""

import os
import resource
import select
import shutil
import signal
import socket
import sys
from contextlib import suppress
from glob import glob

from skillcell import CellError, Loader, Policy, SkillcellError, StateError

state, sealed, jailed, scripts = sys.argv[1:]
HOME = os.environ["SKILLCELL_HOME"]


def jobs(loader):
    def function(source):
        with loader.load(source).session() as session:
            assert session.call("note", {"value": 1})[0] == 1

    def script():
        assert loader.load(scripts).run("echo.sh", ["1"]).stdout == "1\n"

    return [lambda: function(sealed), lambda: function(jailed), script]


def work(loader):
    for job in jobs(loader):
        job()


def errors(loader):
    """Each job gives the right answer, or a typed error."""
    found = []
    for job in jobs(loader):
        try:
            job()
        except SkillcellError as error:
            found.append(error)
    return found


def work_and_lose_the_server():
    with Loader(Policy(spares=1), prestart=()) as loader:
        work(loader)
        pid = loader._pools.servers["runner"].pid
        ended = os.pidfd_open(pid)
        os.kill(pid, signal.SIGKILL)
        select.select([ended], [], [])
        with suppress(CellError):
            loader.load(sealed).call("note", {"value": 1})
        work(loader)


def ignored_sigchld():
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    work_and_lose_the_server()


def default_sigpipe():
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    work_and_lose_the_server()


def ignored_and_blocked_signals():
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    signal.signal(signal.SIGUSR1, signal.SIG_IGN)
    signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    with Loader(Policy(spares=0), prestart=()) as loader:
        status = loader.load(scripts).run("signals.sh").stdout
        assert [
            int(word, 16) & (1 << signal.SIGHUP | 1 << signal.SIGUSR1) >> 1 for word in status.split()[1::2]
        ] == [0, 0], status


def socket_timeout():
    socket.setdefaulttimeout(0.001)
    with Loader(Policy(spares=1), prestart=()) as loader:
        work(loader)


def closed_streams():
    sys.stderr = open(os.dup(2), "w")  # noqa: SIM115
    os.closerange(0, 3)
    with Loader(Policy(spares=0), prestart=()) as loader:
        work(loader)
        for number in (1, 2):
            with suppress(OSError):
                os.write(number, b"canary")
        assert loader.load(sealed).call("note", {"value": 1}) == [1, 1]
    with open(f"{HOME}/audit.jsonl") as log:
        assert "canary" not in log.read()


def no_descriptors():
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
    with Loader(Policy(spares=1), prestart=()) as loader:
        work(loader)
        failed = []
        for free in range(8):
            if free % 4 == 3:
                loader._pools.servers["runner"].close()
            hoard = []
            with suppress(OSError):
                while True:
                    hoard.append(os.dup(0))
            for _ in range(free):
                os.close(hoard.pop())
            failed.append(len(errors(loader)))
            with suppress(SkillcellError):
                loader.load(jailed).session().call("note", {"value": 1})
            for descriptor in hoard:
                os.close(descriptor)
            work(loader)
        assert failed[0] == 3, failed


def full_disk():
    with Loader(Policy(spares=0), prestart=()) as loader:
        skill = loader.load(sealed)
        # No file of this process, or of a server that it starts from now on, can grow.
        resource.setrlimit(resource.RLIMIT_FSIZE, (0, resource.RLIM_INFINITY))
        found = errors(loader)
        assert len(found) == 3 and isinstance(found[0], StateError), found
        assert skill.call("note", {"value": 1}) == [1, 1]
        resource.setrlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
        work(loader)


def full_cache():
    with Loader(Policy(spares=0), prestart=(), audit=os.devnull) as loader:
        for role in ("runner", "parser", "jail"):
            loader._pools.ready(role)
        shutil.rmtree(glob(f"{HOME}/cache/entries-*")[0])
        resource.setrlimit(resource.RLIMIT_FSIZE, (0, resource.RLIM_INFINITY))
        assert [type(error) for error in errors(loader)] == [StateError] * 2
        resource.setrlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
        work(loader)
    assert not [name for _, _, names in os.walk(f"{HOME}/cache") for name in names if name.startswith(".")]


globals()[state]()
