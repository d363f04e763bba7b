"""Starts the jailed cells of one snapshot."""

import os
import posixpath
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from functools import cached_property, partial
from time import monotonic
from typing import Any, NamedTuple

from skillcell.base import forking
from skillcell.base.errors import CellError, SandboxUnavailable, ToolError, UntrustedManifestError
from skillcell.base.places import StrPath
from skillcell.base.steps import Steps
from skillcell.cells.channel import Cell
from skillcell.cells.jail import reach
from skillcell.cells.jail.copy import Copy
from skillcell.cells.jail.log import Log, over_limit
from skillcell.cells.jail.machine import greet, require
from skillcell.cells.jail.output import decoding
from skillcell.cells.jail.results import Completed
from skillcell.cells.jail.running import ANSWER_SECONDS, Functions, Lasting, Supervised, socket_pair
from skillcell.cells.pool import Pools
from skillcell.cells.tenant import Tenant
from skillcell.state.audit import Audit
from skillcell.state.runtimes.layout import Runtime
from skillcell.trust.grants import Grants
from skillcell.trust.policy import Policy
from skillcell.trust.snapshot import Snapshot
from skillcell_protocol import limits
from skillcell_protocol.messages.jail import SYSTEM_FOLDERS, Attempt, Job, Progress
from skillcell_protocol.rules.paths import within
from skillcell_protocol.rules.text import inert

_NO_ONE = Tenant()


class Streams(NamedTuple):
    """For a caller that takes the output as it comes."""

    stdin: int
    """A pipe that the script reads."""
    write: Callable[[bytes, bytes], None]
    """Takes each piece of stdout and stderr."""


class Jail:
    def __init__(
        self,
        pools: Pools,
        snapshot: Snapshot,
        grants: Grants,
        *,
        name: str,
        policy: Policy,
        audit: Audit,
        runtime: Callable[[], Runtime | None],
        protected: Sequence[str],
        trace: bool = False,
    ) -> None:
        self._pools = pools
        self._snapshot = snapshot
        self._grants = grants
        self._name = name
        self._policy = policy
        self._log = Log(audit, name, snapshot.digest)
        self._find_runtime = runtime
        self._protected = protected
        self._trace = trace
        self._runtime: Runtime | None = None
        self._prepared = self._closed = False
        self.attempts: list[Attempt] = []
        """In a trial, all that its cells have tried."""
        self.has_withheld = False
        """A shallow cell has tried something that its grants allow."""
        self.after_fork()
        forking.watch(self)

    def after_fork(self) -> None:
        self._mutex = threading.RLock()
        self._copy: Copy | None = None

    def run(self, script: StrPath, args: Sequence[StrPath] = (), **options: Any) -> Steps[Completed]:
        """The options are those of `_complete`."""
        path = posixpath.normpath(script)
        if path not in self._snapshot.files:
            raise ToolError(f"{self._name} has no script {inert(path)}. Give its path inside the package.")
        return (yield from self._complete("script", (path, *reach.words(args)), **options))

    def exec(self, argv: Sequence[StrPath], **options: Any) -> Steps[Completed]:
        if not self._grants.exec:
            self._log.record("missing-grant", kind="exec")
            raise UntrustedManifestError(f"{self._name} may not run commands. Approve it with --exec.")
        return (yield from self._complete("command", self._command(argv), **options))

    def functions(self, tenant: Tenant = _NO_ONE, own_folder: str | None = None) -> Steps[Functions]:
        """A cell in the phase "runner"."""
        place = reach.lasting(self._grants, tenant.cwd, own_folder, self._name)
        ours, theirs = socket_pair()
        with ExitStack() as undo, theirs:
            undo.callback(ours.close)
            ours.setblocking(False)
            cell = Functions(
                (yield from self._last("functions", (), theirs.fileno(), {}, place, tenant)), ours
            )
            undo.pop_all()
        return cell

    def spawn(
        self,
        argv: Sequence[str],
        stdio_fd: int,
        env: Mapping[str, str] | None = None,
        tenant: Tenant = _NO_ONE,
    ) -> Steps[Lasting]:
        """A process whose stdin and stdout are a copy of `stdio_fd`. `env` needs no grant."""
        place = reach.lasting(self._grants, tenant.cwd, None, self._name)
        return Lasting(
            (yield from self._last("server", self._command(argv), stdio_fd, env or {}, place, tenant))
        )

    def variables(self, env: Mapping[str, str] | None) -> dict[str, str]:
        return reach.variables(self._grants, env, self._name)

    def close(self) -> None:
        """Cells that are still running keep their files until they end."""
        with self._mutex:
            self._closed = True
            if self._copy:
                self._copy.users += 1
                self._release(self._copy)

    def _command(self, argv: Sequence[StrPath]) -> tuple[str, ...]:
        if not (words := reach.words(argv)) or not words[0]:
            raise ToolError("A command needs the name of a program.")
        return words

    def _complete(
        self,
        kind: str,
        argv: tuple[str, ...],
        *,
        cwd: StrPath | None = None,
        stdin: str | bytes | None = None,
        env: Mapping[str, str] | None = None,
        timeout: float | None = None,
        start: str | None = None,
        streams: Streams | None = None,
        tenant: Tenant | None = None,
        own_folder: str | None = None,
        underway: Callable[[Cell], AbstractContextManager[object]] = nullcontext,
    ) -> Steps[Completed]:
        """`start` is a real folder to start in, which unlike `cwd` narrows nothing and needs no grant.

        A model's script has a `tenant` in place of those and of `env`, and starts in a folder that lasts.
        """
        env = self.variables(tenant.env if tenant else env)
        if tenant:
            place = reach.lasting(self._grants, tenant.cwd, own_folder, self._name)
        else:
            place = (
                reach.Place(self._grants, start)
                if cwd is None
                else reach.narrowed(self._grants, cwd, self._name)
            )
        data = stdin.encode(errors="surrogateescape") if isinstance(stdin, str) else bytes(stdin or b"")
        if len(data) > limits.STDIN_BYTES:
            raise ToolError(
                f"stdin is over the limit of {limits.STDIN_BYTES // limits.MIB} MiB. Pass a file."
            )
        seconds = self._policy.timeout if timeout is None else timeout
        stdout, stderr, attempts = bytearray(), bytearray(), list[Attempt]()
        created = list[str]()
        try:
            with ExitStack() as stack:
                cell, copy = yield from self._take()
                stack.callback(self._release, copy)
                stack.enter_context(cell)
                stack.enter_context(underway(cell))
                # The supervisor keeps the deadline, so that every process is gone when it answers.
                deadline = monotonic() + seconds
                options = {"stdin": data, "seconds": float(seconds), "stream": bool(streams)}
                job = self._job(kind, argv, copy, place, env, **options)
                progress = yield from self._start(cell, job, streams and streams.stdin, deadline)
                while True:
                    attempts += progress.attempts
                    created += progress.created
                    self._note(progress, (argv[1:], env))
                    if streams:
                        yield partial(streams.write, progress.stdout, progress.stderr)
                    else:
                        stdout += progress.stdout
                        stderr += progress.stderr
                    if progress.returncode is not None:
                        break
                    progress = yield from cell.request(
                        "wait", (), max(deadline, monotonic()) + ANSWER_SECONDS
                    )
                if error := over_limit(progress):
                    raise error
        except CellError as error:
            raise error if self._pools.closed else self._log.lost(error) from None
        texts = (yield from decoding(stdout)), (yield from decoding(stderr))
        return Completed(progress.returncode, *texts, tuple(attempts), tuple(created))

    def _last(
        self,
        kind: str,
        argv: tuple[str, ...],
        descriptor: int,
        env: Mapping[str, str],
        place: reach.Place,
        tenant: Tenant,
    ) -> Steps[Supervised]:
        reach.words((*env, *env.values()))
        granted = self.variables(tenant.env)
        with ExitStack() as undo:
            cell, copy = yield from self._take()
            undo.callback(self._release, copy)
            undo.enter_context(cell)
            expanded = {key: self._expand(value, copy) for key, value in env.items()}
            if kind == "server":  # Its command may name its own files from there.
                place = place._replace(start=copy.path)
            job = self._job(kind, argv, copy, place, granted | expanded, shallow=tenant.shallow)
            yield from self._start(cell, job, descriptor, monotonic())
            undo.pop_all()

        def review(progress: Progress, values: object) -> CellError | None:
            self._note(progress, (values, job.env))
            return over_limit(progress)

        return Supervised(cell, review, self._log, partial(self._release, copy))

    def _take(self) -> Steps[tuple[Cell, Copy]]:
        if not self._prepared:
            yield self._prepare
        cell = yield from self._pools.take("jail")
        if not os.path.isdir(cell.server.settings):  # Someone has cleared the cache.
            yield cell.server.close
            cell.close()
            yield self._prepare
            cell = yield from self._pools.take("jail")
        try:
            return cell, self._hold(cell.server.settings)
        except BaseException:
            cell.close()
            raise

    def _prepare(self) -> None:
        require(self._pools)
        jails = os.path.dirname(self._pools.ready("jail").settings)
        state = (jails, *self._protected)
        for path in (*self._grants.read, *self._grants.write):
            if any(within(path, each) or within(each, path) for each in state):
                raise self._log.refused("state", path)
        if exposed := [each for each in state if any(within(each, folder) for folder in SYSTEM_FOLDERS)]:
            raise SandboxUnavailable(
                f"Every jail could read {exposed[0]}. Move it out of the system's folders."
            )
        runtime = self._find_runtime()
        if runtime and any(within(each, os.path.realpath(runtime.root)) for each in state):
            raise self._log.refused("state", runtime.root)
        self._runtime = runtime
        self._prepared = True

    def _hold(self, folder: str) -> Copy:
        with self._mutex:
            copy = self._copy
            if copy is None or copy.folder != folder or not copy.intact():
                if copy and not copy.users:
                    copy.remove()
                self._copy = None
                copy = self._copy = Copy(self._snapshot, folder, self._runtime and self._runtime.node_modules)
            copy.users += 1
            return copy

    def _release(self, copy: Copy) -> None:
        with self._mutex:
            copy.users -= 1
            if not copy.users and (self._closed or copy is not self._copy):
                copy.remove()

    @cached_property
    def _modules(self) -> tuple[str, ...]:
        files = (path for path in self._snapshot.files if path.endswith(".py"))
        return tuple({posixpath.basename(path[:-3].removesuffix("/__init__")) for path in files})

    def _expand(self, word: str, copy: Copy) -> str:
        word = word.replace("{package}", copy.path)
        return word.replace("{runtime}", self._runtime.root) if self._runtime else word

    def _job(
        self,
        kind: Any,
        argv: tuple[str, ...],
        copy: Copy,
        place: reach.Place,
        env: dict[str, str],
        **options: Any,
    ) -> Job:
        policy, grants = self._policy, place.grants
        if kind == "script":
            argv = (f"{copy.path}/{argv[0]}", *argv[1:])
        else:
            argv = tuple(self._expand(word, copy) for word in argv)
        if runtime := self._runtime:
            options |= {"runtime": runtime.root, "python": runtime.python}
            options |= {"site_packages": runtime.site_packages, "node_modules": runtime.node_modules}
        return Job(
            kind=kind,
            argv=argv,
            package=copy.path,
            modules=self._modules,
            cwd=place.start,
            folder=place.own_folder,
            env=env,
            read=tuple(grants.read),
            write=tuple(grants.write),
            network=tuple(grants.network),
            memory=policy.memory_mb * limits.MIB,
            processes=policy.processes,
            output=policy.output_mb * limits.MIB,
            scratch=policy.scratch_mb * limits.MIB,
            trace=self._trace,
            **options,
        )

    def _start(self, cell: Cell, job: Job, descriptor: int | None, deadline: float) -> Steps[Progress]:
        greet(cell, descriptor)
        progress: Progress = yield from cell.request("start", (job,), deadline + ANSWER_SECONDS)
        if progress.refusal:
            raise self._log.refused(*progress.refusal)
        return progress

    def _note(self, progress: Progress, given: object) -> None:
        if self._trace:
            self.attempts += progress.attempts
        self.has_withheld |= any(attempt.kind == "withheld" for attempt in progress.attempts)
        self._log.progress(progress, given)
