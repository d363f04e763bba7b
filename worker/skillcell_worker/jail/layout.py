"""One jail's files and environment: the shared part while it is a spare, and the rest once it has a job."""

import errno
import os
import stat
from contextlib import ExitStack, closing, suppress
from typing import Any

from skillcell_protocol import limits
from skillcell_protocol.messages.jail import Job
from skillcell_protocol.rules.paths import resolve
from skillcell_worker.jail import filters, folders, kernel, landlock, namespaces, proxy, system
from skillcell_worker.jail.attempts import Attempts
from skillcell_worker.jail.body import Order
from skillcell_worker.jail.guards import Guards
from skillcell_worker.jail.locks import Locks
from skillcell_worker.jail.machine import VERSION, Machine

_OWN_FACTS = ("stat", "statm", "status", "maps", "cmdline")
_MOST_ARGUMENTS = 200


class Refused(Exception):
    """A path of the job's cannot be used. The arguments are `Progress.refusal`."""

    args: Any


class Layout:
    guards: Guards
    shallow: bool
    fixed: tuple[str, ...]
    """Folders that hold no link of a body's making, each with its last `/`."""

    def __init__(self, machine: Machine, scratch: str, hide: bool) -> None:
        self._machine = machine
        self.scratch = scratch
        self.attempts = Attempts(scratch)
        self.walls = landlock.Walls(machine.rights)
        self._view = namespaces.View(*machine.identity) if hide else None
        self.locks = Locks(machine.locks)
        self.readable: list[str] = []
        """The granted folders."""
        self.writable: list[str] = []
        """The folders that the supervisor changes for the body."""
        self.runnable: set[str] = set()
        """What got a rule of its own, beside a credential."""

    def furnish(self) -> None:
        machine = self._machine
        os.mkdir(self.scratch, 0o700)
        self.walls.allow_all(machine.rules)
        if view := self._view:
            for path in machine.shown:
                with suppress(FileNotFoundError):
                    view.show(path)
            for path in machine.readable.hidden:
                with suppress(FileNotFoundError):
                    view.cover(path)
            view.link(machine.links)
        self._allow(self.scratch, landlock.WRITE)
        self.attempts.readable += machine.readable.roots
        self.attempts.hidden += machine.readable.hidden

    def show_process(self, pid: int) -> None:
        rights = self._machine.rights.fitted(landlock.READ, 0)
        self.walls.allow_all([(f"/proc/{pid}/{name}".encode(), rights) for name in _OWN_FACTS])

    def grant(self, job: Job) -> Order:
        """Raises Refused."""
        own = [os.path.dirname(job.package), *(os.path.realpath(path) for path in _runtime_folders(job))]
        for path in own:
            self._allow(path, landlock.READ)
        self._allow_grants(job)
        self.shallow = job.shallow
        self.attempts.readable += [*own, *job.read]
        self.attempts.writable += [*job.write, *filter(None, [job.folder])]
        self.fixed = tuple(f"{path}/" for path in (*own, *self._machine.readable.roots))
        if job.python and not self.attempts.allows(os.path.realpath(job.python)):
            self._allow_installation(job.python)
        cwd = job.cwd or self.scratch
        if self._view:
            self._view.folder(cwd)
            self._show_links(self._view, job, cwd)
        same_version = not job.python or f"/{VERSION}/" in (job.site_packages or "")
        if job.kind == "functions" and not same_version:
            raise Refused("version", job.runtime)
        return Order(
            kind=job.kind,
            argv=list(job.argv),
            cwd=cwd,
            env=self._variables(job, cwd),
            package=job.package,
            modules=list(job.modules),
            python=job.python or f"{self._machine.environment}/bin/python",
            site_packages=job.site_packages,
            # An interpreter reads these variables only as it starts.
            warm=same_version
            and not any(name.startswith(("PYTHON", "LC_", "LANG", "LD_")) for name in job.env),
            memory=job.memory,
            file_size=None if job.write else job.scratch + 1,
            watch=self._watch(job),
            hints=None if job.trace else (self.attempts.readable, self.attempts.writable),
        )

    def _watch(self, job: Job) -> filters.Watch:
        if job.trace:
            return "all"
        # A cell that lasts may still be there when someone saves a credential in its folder.
        if self.guards.holders or (self.readable and job.kind in ("server", "functions")):
            return "opens"
        return "changes" if self.writable else "nothing"

    def _allow_grants(self, job: Job) -> None:
        """The body itself can only read in a granted folder. Each change there is the supervisor's work."""
        opened: list[tuple[str, bool, int]] = []
        with ExitStack() as stack:
            for paths, write in ((job.read, False), (job.write, True)):
                for path in paths:
                    if (descriptor := self._open(path, optional=not write)) is not None:
                        stack.callback(os.close, descriptor)
                        if stat.S_ISDIR(os.fstat(descriptor).st_mode):
                            opened.append((path, write, descriptor))
                        else:
                            self.walls.allow(descriptor, landlock.WRITE if write else landlock.READ)
            self.guards = Guards(job.read, job.write, self.attempts)
            for path in dict.fromkeys(path for path, _, _ in opened):
                if not self.guards.search(path, 0 if job.shallow else limits.GUARD_DEPTH):
                    raise Refused("crowded", path)
            for path, write, descriptor in opened:
                self.readable.append(path)
                if not job.shallow:
                    self.writable += [path] * write
                    self._allow_around_credentials(path, descriptor)
        if job.folder:
            self._allow_own_folder(job.folder, job.scratch)

    def _allow_around_credentials(self, path: str, descriptor: int) -> None:
        """Landlock cannot take a file out of a folder's rule, so such a folder gets no rule for its files.

        Its other folders and its programs get their own, and the supervisor opens the rest.
        """
        if path not in self.guards.holders:
            self.walls.allow(descriptor, landlock.READ)
            return
        self.walls.allow(descriptor, landlock.LIST)
        for holder in self.guards.holders:
            if system.within_any(holder, [path]) and not self.guards.is_closed(holder):
                with (
                    suppress(OSError),
                    closing(kernel.Descriptor(kernel.open_without_links(holder))) as folder,
                ):
                    for name in os.listdir(kernel.handle(folder)):
                        self._allow_entry(folder, f"{holder.rstrip('/')}/{name}", name)

    def _allow_entry(self, folder: int, path: str, name: str) -> None:
        if path in self.guards.holders:
            return
        with (
            suppress(OSError),
            closing(kernel.Descriptor(os.open(name, os.O_PATH | os.O_NOFOLLOW, dir_fd=folder))) as entry,
        ):
            mode = os.fstat(entry).st_mode
            if stat.S_ISDIR(mode) or (stat.S_ISREG(mode) and mode & 0o111):
                self.walls.allow(entry, landlock.READ)
                self.runnable.add(path)

    def _allow_own_folder(self, path: str, room: int) -> None:
        try:
            self.locks.use(path)
            os.makedirs(os.path.dirname(path), 0o700, exist_ok=True)
            os.makedirs(path, 0o700, exist_ok=True)
        except OSError:
            raise Refused("unwritable", path) from None
        if folders.exceeds(path, room):
            raise Refused("full", path)
        self._allow(path, landlock.READ)
        self.writable.append(path)

    def _open(self, path: str, optional: bool = False) -> int | None:
        """A descriptor for a path of the job's, which is now shown."""
        try:
            descriptor = kernel.open_without_links(path)
        except OSError as error:
            absent = error.errno in (errno.ENOENT, errno.ENOTDIR)
            if absent and optional:
                return None
            raise Refused(
                "absent" if absent else "link" if error.errno == errno.ELOOP else "unreadable", path
            ) from None
        if self._view:
            self._view.show(path, descriptor)
        return descriptor

    def _allow(self, path: str, rights: int) -> None:
        if (descriptor := self._open(path)) is not None:
            self.walls.allow(descriptor, rights)
            os.close(descriptor)

    def _allow_installation(self, python: str) -> None:
        readable = system.readable(system.installation(python))
        self.walls.allow_all(self._machine.rules_for(readable))
        self.attempts.readable += readable.roots
        if self._view:
            for path in readable.roots:
                self._view.show(path)

    def _show_links(self, view: namespaces.View, job: Job, cwd: str) -> None:
        """A grant is a real path, but a caller may name its files through links."""
        words = [*job.argv[1:_MOST_ARGUMENTS], *job.env.values()] if job.read or job.write else []
        for word in (*words, *_runtime_folders(job), *filter(None, [job.python])):
            path = os.path.join(cwd, word.partition("=")[2] if word.startswith("-") else word)
            real, links = resolve(path, os.readlink) if len(path) < 4096 else (None, [])
            if links and real and self.attempts.allows(real):
                view.link(links)

    def _variables(self, job: Job, cwd: str) -> dict[str, str]:
        environment = self._machine.environment
        programs = [job.runtime and f"{job.runtime}/bin", job.node_modules and f"{job.node_modules}/.bin"]
        return {
            "PATH": ":".join([*filter(None, programs), f"{environment}/bin", system.PATH]),
            **dict.fromkeys(("HOME", "TMPDIR", "SKILLCELL_SCRATCH"), self.scratch),
            **dict.fromkeys(("USER", "LOGNAME"), "skill"),
            **dict.fromkeys(("PYTHONDONTWRITEBYTECODE", "GIT_CONFIG_NOSYSTEM", "GIT_ATTR_NOSYSTEM"), "1"),
            "SKILL_DIR": job.package,
            "PWD": cwd,
            "SHELL": "/bin/sh",
            "LANG": "C.UTF-8",
            "PYTHONPATH": f"{environment}/startup",
            **({"NODE_PATH": job.node_modules} if job.node_modules else {}),
            **proxy.VARIABLES,
            **job.env,
        }


def _runtime_folders(job: Job) -> list[str]:
    return system.outermost(filter(None, (job.runtime, job.site_packages, job.node_modules)))
