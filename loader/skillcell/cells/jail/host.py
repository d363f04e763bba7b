"""Starts the jailed cells of one snapshot."""

import os
import posixpath
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from functools import cached_property, partial
from hashlib import sha256
from time import monotonic
from typing import Any, NamedTuple

from skillcell.base import forking
from skillcell.base.errors import CellError, SandboxUnavailable, ToolError, UntrustedManifestError
from skillcell.base.places import StrPath
from skillcell.base.steps import Steps, T
from skillcell.cells.cell import Undelivered
from skillcell.cells.channel import Channel
from skillcell.cells.jail import reach
from skillcell.cells.jail.copy import Copy
from skillcell.cells.jail.log import Log, over_limit
from skillcell.cells.jail.machine import require
from skillcell.cells.jail.output import decoding
from skillcell.cells.jail.results import Completed
from skillcell.cells.jail.running import ANSWER_SECONDS, RunningJail
from skillcell.cells.tenant import Tenant
from skillcell.cells.terms import Site, Terms, Watch, unwatched
from skillcell.state import runtimes
from skillcell.state.runtimes.layout import Runtime
from skillcell.trust.snapshot import Snapshot
from skillcell_protocol import limits
from skillcell_protocol.messages.jail import SYSTEM_FOLDERS, Attempt, Job, Progress
from skillcell_protocol.rules import names
from skillcell_protocol.rules.paths import overlaps, within
from skillcell_protocol.rules.text import inert


class Streams(NamedTuple):
    """For a caller that takes the output as it comes."""

    stdin: int
    """A pipe that the script reads."""
    write: Callable[[bytes, bytes], None]
    """Takes each piece of stdout and stderr."""


class Jail:
    def __init__(self, site: Site, snapshot: Snapshot, terms: Terms, trace: bool) -> None:
        self._site = site
        self._pools = site.pools
        self._snapshot = snapshot
        self._terms = terms
        self._grants = terms.grants
        self._name = terms.name
        self._trace = trace
        self.log = Log(site.audit, terms.name, snapshot.digest, trace)
        self._runtime: Runtime | None = None
        self._prepared = self._closed = False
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
            self.log.record("missing-grant", kind="exec")
            raise UntrustedManifestError(f"{self._name} may not run commands. Approve it with --exec.")
        return (yield from self._complete("command", self._command(argv), **options))

    def spawn(
        self, descriptor: int, tenant: Tenant, argv: Sequence[str] = (), env: Mapping[str, str] | None = None
    ) -> Steps[RunningJail]:
        """A server, whose stdin and stdout are `descriptor`. With no `argv`, functions to call over it.

        `env` needs no grant.
        """
        kind, argv = ("server", self._command(argv)) if argv else ("functions", ())
        place = reach.lasting(self._grants, tenant.cwd, None if argv else self.own_folder(tenant), self._name)
        granted, env = self.variables(tenant.env), env or {}
        reach.words((*env, *env.values()))

        def start(cell: Channel) -> Steps[RunningJail]:
            with ExitStack() as undo:
                copy = yield from self._copy_for(cell, undo)
                expanded = {key: self._expand(value, copy) for key, value in env.items()}
                # A server's command may name its own files from there.
                start = place._replace(start=copy.path) if argv else place
                job = self._job(kind, argv, copy, start, granted | expanded, shallow=tenant.shallow)
                yield from self._start(cell, job, descriptor, monotonic())
                return RunningJail(cell, self.log, job.env, undo.pop_all().close)

        return (yield from self._take(start))

    def own_folder(self, tenant: Tenant) -> str | None:
        """Where its cells start if they were granted no folder. A later namesake gets another."""
        if tenant.key is None:
            return None
        key = os.path.realpath(tenant.key) if tenant.key.startswith("/") else tenant.key
        mark = sha256(os.fsencode(f"{self._terms.source}\0{key}")).hexdigest()[:16]
        name = self._name.removeprefix(names.UNTRUSTED) + ("" if key else "-shared")
        return f"{os.path.realpath(self._site.folders)}/{name}-{mark}"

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
        watch: Watch = unwatched,
    ) -> Steps[Completed]:
        """`start` is a real folder to start in, which unlike `cwd` narrows nothing and needs no grant.

        A model's script has a `tenant` in place of those and of `env`, and starts in a folder that lasts.
        """
        env = self.variables(tenant.env if tenant else env)
        if tenant:
            place = reach.lasting(self._grants, tenant.cwd, self.own_folder(tenant), self._name)
        elif cwd is None:
            place = reach.Start(self._grants, start)
        else:
            place = reach.narrowed(self._grants, cwd, self._name)
        data = stdin.encode(errors="surrogateescape") if isinstance(stdin, str) else bytes(stdin or b"")
        if len(data) > limits.STDIN_BYTES:
            raise ToolError(
                f"stdin is over the limit of {limits.STDIN_BYTES // limits.MIB} MiB. Pass a file."
            )
        seconds = self._site.policy.timeout if timeout is None else timeout
        options = {"stdin": data, "seconds": float(seconds), "stream": bool(streams)}

        def run(cell: Channel) -> Steps[Completed]:
            with ExitStack() as stack:
                job = self._job(kind, argv, (yield from self._copy_for(cell, stack)), place, env, **options)
                watch(stack.enter_context(cell))
                # The supervisor keeps the deadline, so that every process is gone when it answers.
                deadline = monotonic() + seconds
                progress = yield from self._start(cell, job, streams and streams.stdin, deadline)
                return (yield from self._follow(cell, progress, (argv[1:], env), streams, deadline))

        return (yield from self._take(run))

    def _follow(
        self, cell: Channel, progress: Progress, given: object, streams: Streams | None, deadline: float
    ) -> Steps[Completed]:
        stdout, stderr, attempts, created = bytearray(), bytearray(), list[Attempt](), list[str]()
        while True:
            attempts += progress.attempts
            created += progress.created
            self.log.progress(progress, given)
            if streams:
                yield partial(streams.write, progress.stdout, progress.stderr)
            else:
                stdout += progress.stdout
                stderr += progress.stderr
            if progress.returncode is not None:
                break
            try:
                progress = yield from cell.request("wait", (), max(deadline, monotonic()) + ANSWER_SECONDS)
            except Undelivered as error:  # The script has begun, and must not be run again.
                raise CellError(str(error)) from None
        if limit := over_limit(progress):
            raise limit
        texts = (yield from decoding(stdout)), (yield from decoding(stderr))
        return Completed(progress.returncode, *texts, tuple(attempts), tuple(created))

    def _take(self, first: Callable[[Channel], Steps[T]]) -> Steps[T]:
        if not self._prepared:
            yield self._prepare
        return (yield from self._pools.take("jail", first))

    def _copy_for(self, cell: Channel, stack: ExitStack) -> Steps[Copy]:
        """The package's files, in the folder of this cell's fork server, until `stack` is closed."""
        if not os.path.isdir(cell.server.settings):
            yield cell.server.close
            yield self._prepare
            raise Undelivered("Someone has cleared the cache.")
        stack.callback(self._release, copy := self._hold(cell.server.settings))
        return copy

    def _prepare(self) -> None:
        require(self._pools)
        jails = os.path.dirname(self._pools.ready("jail").settings)
        state = (jails, *self._site.protected)
        for path in (*self._grants.read, *self._grants.write):
            if any(overlaps(path, each) for each in state):
                raise self.log.refused("state", path)
        if exposed := [each for each in state if any(within(each, folder) for folder in SYSTEM_FOLDERS)]:
            raise SandboxUnavailable(
                f"Every jail could read {exposed[0]}. Move it out of the system's folders."
            )
        runtime = runtimes.ensure(self._terms.runtime, self._site.cache) if self._terms.runtime else None
        if runtime and any(within(each, os.path.realpath(runtime.root)) for each in state):
            raise self.log.refused("state", runtime.root)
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
        place: reach.Start,
        env: dict[str, str],
        **options: Any,
    ) -> Job:
        policy, grants = self._site.policy, place.grants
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

    def _start(self, cell: Channel, job: Job, descriptor: int | None, deadline: float) -> Steps[Progress]:
        cell.send_descriptor(descriptor)
        progress: Progress = yield from cell.request("start", (job,), deadline + ANSWER_SECONDS)
        if progress.refusal:
            raise self.log.refused(*progress.refusal)
        return progress
