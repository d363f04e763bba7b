"""A body's processes: one group that none can leave, measured together and ended together."""

import errno
import fcntl
import os
import resource
import signal
from contextlib import suppress
from typing import NamedTuple

from skillcell_protocol import limits
from skillcell_worker.jail import kernel
from skillcell_worker.jail.attempts import Attempts
from skillcell_worker.jail.notices import Notice

_PAGE = resource.getpagesize()


class Process(NamedTuple):
    parent: int
    threads: int
    resident: int
    ticks: int


class Tree:
    def __init__(self, leader: int) -> None:
        self.leader = leader
        self.returncode: int | None = None
        self.peak = 0
        self._ended = False
        self._pretended: set[int] = set()
        # When one end of this pipe closes, the kernel signals the other's owner. Only the supervisor
        # holds them, so the group is killed however the supervisor dies.
        self._switch = os.pipe()
        for end in self._switch:
            fcntl.fcntl(end, fcntl.F_SETOWN, -leader)
            fcntl.fcntl(end, fcntl.F_SETSIG, signal.SIGKILL)
            fcntl.fcntl(end, fcntl.F_SETFL, os.O_ASYNC)

    def reap(self, options: int = os.WNOHANG) -> None:
        with suppress(ChildProcessError):
            while (ended := os.wait4(-1, options | 0x40000000))[0]:  # __WALL: whatever signal it exits with
                self.peak = max(self.peak, ended[2].ru_maxrss * limits.KIB)
                if ended[0] == self.leader:
                    self.returncode = os.waitstatus_to_exitcode(ended[1])

    def end(self) -> None:
        """Kill every process, and wait until they are gone."""
        if not self._ended:
            self._ended = True
            if self.returncode is None:
                with suppress(ProcessLookupError):
                    os.kill(self.leader, signal.SIGKILL)  # It may not have made its group yet.
            for end in self._switch:
                os.close(end)
        self.reap(0)

    def leaders_peak(self) -> int:
        with suppress(OSError, IndexError):
            kib = int(kernel.read(f"/proc/{self.leader}/status").split(b"\nVmHWM:")[1].split()[0])
            self.peak = max(self.peak, kib * limits.KIB)
        return self.peak

    def holds(self, pid: int) -> bool:
        try:
            return pid > 0 and os.getpgid(pid) == self.leader
        except OSError:
            return False

    def processes(self) -> dict[int, Process]:
        found = {}
        for name in os.listdir("/proc"):
            if name.isdigit() and self.holds(int(name)):
                with suppress(OSError, IndexError):
                    found[int(name)] = _process(name)
        return found

    def signal(self, notice: Notice, attempts: Attempts) -> None:
        target = notice.integer(0)
        if notice.call == "kill" and target <= 0:
            self._signal_group(notice, -target or self._group_of(notice.thread))
        elif self.holds(target):
            notice.proceed()
        elif not os.path.exists(f"/proc/{target}"):  # Such as a child that has just been reaped
            notice.fail(errno.ESRCH)
        else:
            attempts.note("violation", "signal")
            notice.fail(errno.EPERM)

    def regroup(self, notice: Notice) -> None:
        """Pretend: a process that asks for a group of its own becomes the head of its descendants."""
        asked = 0 if notice.call == "setsid" else notice.integer(0)
        pid = asked or notice.thread
        if not self.holds(pid):
            notice.fail(errno.ESRCH)
        elif notice.call.startswith("get"):
            notice.succeed(self._group_of(pid))
        else:
            if notice.call == "setsid" or notice.integer(1) in (0, pid):
                self._pretended.add(pid)
            notice.succeed(pid if notice.call == "setsid" else 0)

    def _group_of(self, pid: int, processes: dict[int, Process] | None = None) -> int:
        if self._pretended and processes is None:
            processes = self.processes()
        for _ in processes or ():
            if pid in self._pretended or not processes or pid not in processes:
                break
            pid = processes[pid].parent
        return pid if pid in self._pretended else self.leader

    def _signal_group(self, notice: Notice, group: int) -> None:
        processes = self.processes()
        members = [pid for pid in processes if self._group_of(pid, processes) == group]
        for pid in members:
            with suppress(ProcessLookupError):
                os.kill(pid, notice.integer(1))
        notice.succeed() if members else notice.fail(errno.ESRCH)


def _process(pid: str) -> Process:
    fields = kernel.read(f"/proc/{pid}/stat").rpartition(b")")[2].split()
    threads, pages = int(fields[17]), int(fields[21])
    if not pages and threads > 1:  # Its first thread has exited, and shows no memory.
        pages = int(kernel.read(f"/proc/{os.listdir(f'/proc/{pid}/task')[-1]}/statm").split()[1])
    return Process(int(fields[1]), threads, pages * _PAGE, sum(map(int, fields[11:15])))


def over_memory(processes: dict[int, Process], limit: int) -> bool:
    if sum(process.resident for process in processes.values()) <= limit:
        return False
    # Dearer, but a page that forked processes share counts once.
    total = 0
    for pid, process in processes.items():
        try:
            total += int(kernel.read(f"/proc/{pid}/smaps_rollup").split(b"Pss:")[1].split()[0]) * limits.KIB
        except (OSError, IndexError):
            total += process.resident if process.threads > 1 else 0
    return total > limit


def unlinked_bytes(processes: dict[int, Process], folder: str) -> int:
    """The size of the files in `folder` that are open and have no name left."""
    sizes = {}
    for pid in processes:
        with suppress(OSError):
            for entry in list(os.scandir(f"/proc/{pid}/fd")):
                with suppress(OSError):
                    if os.readlink(entry.path).startswith(folder) and not (status := entry.stat()).st_nlink:
                        sizes[status.st_ino] = status.st_blocks * 512
    return sum(sizes.values())
