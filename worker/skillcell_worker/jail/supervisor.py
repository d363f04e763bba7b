"""The trusted half of a jailed cell: it answers for its body's calls, carries its streams and ends it."""

import errno
import os
import select
import signal
import socket
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from math import inf
from time import monotonic
from typing import Any, NoReturn

from skillcell_protocol import limits, wire
from skillcell_protocol.messages.jail import Job, Limit, Progress
from skillcell_worker import serving
from skillcell_worker.forkserver import warming
from skillcell_worker.jail import filters, folders, kernel, metadata, tree
from skillcell_worker.jail.body import Body
from skillcell_worker.jail.files import Files
from skillcell_worker.jail.layout import Layout, Refused
from skillcell_worker.jail.machine import Machine
from skillcell_worker.jail.notices import Notice, share_core
from skillcell_worker.jail.script import Interpreter
from skillcell_worker.jail.sockets import Sockets

_BUSY_SECONDS, _IDLE_SECONDS = 0.025, 0.25
# After a script ends, a filter that it started (`exec > >(tee log)`) may still be writing.
_LINGER_SECONDS = 0.1
_CHUNK = 4 * limits.MIB
_KEPT = 64 * limits.KIB


def rehearse() -> None:
    """Read a dummy job and answer it, to take the page faults before the host is waiting."""

    def start(fields: Any) -> Progress:
        return Progress(os.fsencode(wire.shaped(fields, Job).package))

    job = Job(kind="script", package="/", env={"": ""}, memory=0, processes=0, output=0, scratch=0)
    with warming.FakeHost() as host:
        host.rehearse(lambda sock: serving.serve(sock, "jail", {"start": start}), ("start", (job,)))


class Supervisor:
    job: Job

    def __init__(self, machine: Machine, interpreter: Interpreter, host: socket.socket, scratch: str) -> None:
        self.machine = machine
        self.interpreter = interpreter
        self.host = host
        self.scratch = scratch
        self.tree: tree.Tree | None = None
        self.events = select.poll()
        self.watchers: dict[int, Callable[[], None]] = {}
        self.output = (bytearray(), bytearray())
        self.tail = bytearray()
        self.written = self.ticks = self.open_streams = 0
        self.deadline = self.next_look = self.next_walk = self.last_call = inf
        self.limit: Limit | None = None
        self.asked = self.done = False
        self.own_folder: str | None = None

    def serve(self, hide: bool, warm: bool, more: serving.Handlers) -> None:
        woken, waker = os.pipe2(os.O_NONBLOCK)
        signal.set_wakeup_fd(waker, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.signal(signal.SIGTERM, self._leave)
        self._watch(woken, partial(self._reap, woken))
        self._watch(self.host.fileno(), partial(setattr, self, "asked", True))
        try:
            kernel.adopt_orphans()
            self.layout = Layout(self.machine, self.scratch, hide)
            self.body = Body(self.interpreter, self.layout.walls, self.machine, hide, warm)
            self.tree = tree.Tree(self.body.pid)
            self.layout.show_process(self.body.pid)
            self.layout.furnish()
            if warm:
                rehearse()
            self.body.wait_until_confined()
            signal.pthread_sigmask(signal.SIG_SETMASK, ())
            _, self.descriptors, _, _ = socket.recv_fds(self.host, 1, 1)
            handlers: serving.Handlers = {
                "start": self.start,
                "wait": self.wait,
                "look": self.look,
                "stop": self.stop,
                **more,
            }
            serving.serve(self.host, "jail", handlers, self._idle)
        finally:
            self._clean_up()

    def start(self, fields: Any) -> Progress:
        job = self.job = wire.shaped(fields, Job)
        self.lasting = job.kind in ("server", "functions")
        try:
            order = self.layout.grant(job)
        except Refused as refused:
            return Progress(refusal=refused.args)
        self.own_folder = job.folder
        self.body.start(order, self.descriptors)
        # Nothing from the body has been read yet, and it starts up meanwhile.
        kernel.drop_capabilities()
        self.machine.supervisor_filter.install()
        self.listener = self.body.listener()
        share_core(self.listener)
        for descriptor in self.descriptors:
            os.close(descriptor)
        now = monotonic()
        self.deadline = inf if job.seconds is None else now + job.seconds
        self.next_look = self.next_walk = now + _BUSY_SECONDS
        self.answers: dict[str, Callable[[Notice], None]] = {}
        self._watch(self.listener, self._answer)
        for descriptor, buffer in zip((self.body.stdout, self.body.stderr), self.output, strict=True):
            self._watch(descriptor, partial(self._collect, descriptor, buffer))
        self.open_streams = 2
        self.input = memoryview(job.stdin)
        os.set_blocking(self.body.stdin, False)
        self._watch(self.body.stdin, self._feed, select.POLLOUT)
        return Progress() if self.lasting else self.wait()

    def wait(self) -> Progress:
        """Until the end, or until there is a new guarded file or, for a job that streams, output."""
        while not (self.done or self.layout.guards.created or (self.job.stream and any(self.output))):
            self._turn()
            if self.asked:  # No request can come while one is pending, so the host has hung up.
                self._leave()
        return self.look()

    def look(self) -> Progress:
        # A call can take too much memory and give it back between two measurements.
        if self.lasting and self.tree and not self.done and self.tree.leaders_peak() > self.job.memory:
            self._finish()
        stdout, stderr = (bytes(buffer[:_CHUNK]) for buffer in self.output)
        for buffer in self.output:
            del buffer[:_CHUNK]
        returncode = self.tree.returncode if self.tree and self.done and not any(self.output) else None
        attempts, created = self.layout.attempts.take(), self.layout.guards.take()
        return Progress(stdout, stderr, attempts, returncode, self.limit, created=created)

    def stop(self) -> Progress:
        self._finish()
        return self.look()

    def _watch(self, descriptor: int, watcher: Callable[[], None], events: int = select.POLLIN) -> None:
        self.watchers[descriptor] = watcher
        self.events.register(descriptor, events)

    def _forget(self, descriptor: int) -> None:
        if self.watchers.pop(descriptor, None):
            self.events.unregister(descriptor)

    def _idle(self) -> None:
        while not self.asked:
            self._turn()
        self.asked = False

    def _turn(self) -> None:
        due = inf if self.done else min(self.deadline, self.next_look, self.last_call)
        for descriptor, events in self.events.poll(None if due == inf else max(0, due - monotonic()) * 1000):
            if descriptor == self.listener and not events & select.POLLIN:
                self._forget(descriptor)
            elif watcher := self.watchers.get(descriptor):
                watcher()
        if self.done or due == inf:
            return
        now = monotonic()
        if self.tree and self.tree.returncode is not None:
            self.last_call = min(self.last_call, now + _LINGER_SECONDS if self.open_streams else now)
        elif now >= self.deadline:
            self.limit = "deadline"
        if now >= self.next_look:
            self.limit = self.limit or self._measure()
        if self.limit or now >= self.last_call:
            self._finish()

    def _reap(self, woken: int) -> None:
        os.read(woken, 4096)
        if self.tree:
            self.tree.reap()

    def _feed(self) -> None:
        try:
            self.input = self.input[os.write(self.body.stdin, self.input) :]
        except BlockingIOError:
            return
        except BrokenPipeError:
            self.input = memoryview(b"")
        if not self.input:
            self._forget(self.body.stdin)
            os.close(self.body.stdin)

    def _collect(self, descriptor: int, buffer: bytearray) -> None:
        if not (data := os.read(descriptor, _KEPT)):
            self._forget(descriptor)
            self.open_streams -= 1
            return
        self.tail += data
        del self.tail[:-_KEPT]
        if self.lasting:
            buffer += data
            del buffer[:-_KEPT]
            return
        buffer += data[: max(0, self.job.output - self.written)]
        self.written += len(data)
        if self.written > self.job.output:
            self.limit = self.limit or "output"

    def _answer(self) -> None:
        try:
            notice = Notice(self.listener)
        except OSError:
            return
        self.answers = self.answers or self._answers()
        try:
            self.answers[notice.call](notice)
        except OSError as error:
            notice.fail(error.errno)
        except (ValueError, OverflowError):
            notice.fail(errno.EINVAL)

    def _answers(self) -> dict[str, Callable[[Notice], None]]:
        noted = self.layout.attempts
        assert self.tree

        def forbid(notice: Notice) -> None:
            noted.note("violation", notice.call)
            notice.fail(errno.EPERM)

        files = Files(self.layout)

        def trace(notice: Notice) -> None:
            noted.trace(notice)
            files.answer(notice)

        table: dict[str, Callable[[Notice], None]] = {
            filters.FORBIDDEN: forbid,
            filters.METADATA: partial(metadata.change, attempts=noted, guards=self.layout.guards),
            f"kill {filters.SIGNALS}": partial(self.tree.signal, attempts=noted),
            f"{filters.GROUPS} getpgid getsid": self.tree.regroup,
            "socket connect bind listen": Sockets(self.job, noted).answer,
            "lsetxattr": noted.hint,
            f"{filters.OPENS} {filters.CHANGES} {filters.LOOKS} {filters.PROGRAMS}": (
                trace if self.job.trace else files.answer
            ),
        }
        if self.job.shallow:
            table[filters.METADATA] = files.withhold
        return {call: answer for calls, answer in table.items() for call in calls.split()}

    def _measure(self) -> Limit | None:
        assert self.tree
        job, processes = self.job, self.tree.processes()
        ticks = sum(process.ticks for process in processes.values())
        resting = self.lasting and ticks == self.ticks
        self.ticks, now = ticks, monotonic()
        self.next_look = now + (_IDLE_SECONDS if resting else _BUSY_SECONDS)
        if (
            len(processes) > job.processes
            or sum(each.threads for each in processes.values()) > limits.THREADS
        ):
            return "processes"
        if tree.over_memory(processes, job.memory):
            return "memory"
        if now >= self.next_walk:
            for folder in filter(None, (self.scratch, job.folder)):
                if folders.exceeds(folder, job.scratch - tree.unlinked_bytes(processes, folder)):
                    return "scratch"
            self.next_walk = now + 10 * (monotonic() - now)  # A tenth of the time, however many files.
        return None

    def _finish(self) -> None:
        if self.done or not self.tree:
            return
        self.done = True
        self._end_tree()
        for descriptor in (self.body.stdout, self.body.stderr):
            while watcher := self.watchers.get(descriptor):
                watcher()
        if self.tree.peak > self.job.memory:
            self.limit = self.limit or "memory"
        try:
            os.rmdir(self.scratch)
        except OSError:
            if folders.exceeds(self.scratch, self.job.scratch):
                self.limit = self.limit or "scratch"
            folders.remove(self.scratch)
        if self.tree.returncode and not self.limit and not self.job.trace:
            arguments = () if self.lasting else self.job.argv[1:]
            self.layout.attempts.infer(self.tail, arguments, self.job.cwd or self.scratch)

    def _end_tree(self) -> None:
        if self.tree:
            self.tree.end()

    def _clean_up(self) -> None:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        self._end_tree()
        folders.remove(self.scratch)
        if self.own_folder:
            with suppress(OSError):  # It is in use, or holds something.
                self.layout.locks.use(self.own_folder, alone=True)
                os.rmdir(self.own_folder)
        folders.remove_if_abandoned(self.machine.folder)

    def _leave(self, *_: object) -> NoReturn:
        with suppress(BaseException):
            self._clean_up()
        os._exit(0)
