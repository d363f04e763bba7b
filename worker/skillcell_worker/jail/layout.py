"""One jail's files and environment: the shared part while it is a spare, and the rest once it has a job."""

import errno
import os
from contextlib import suppress
from typing import Any

from skillcell_protocol.jail import Job
from skillcell_protocol.paths import links_along
from skillcell_worker.jail import kernel, landlock, namespaces, proxy, system
from skillcell_worker.jail.attempts import Attempts
from skillcell_worker.jail.body import Order
from skillcell_worker.jail.machine import VERSION, Machine

_OWN_FACTS = ("stat", "statm", "status", "maps", "cmdline")
_MOST_ARGUMENTS = 200


class Refused(Exception):
    """A path of the job's cannot be used. The arguments are `Progress.refusal`."""

    args: Any


class Layout:
    def __init__(self, machine: Machine, scratch: str, hide: bool) -> None:
        self._machine = machine
        self.scratch = scratch
        self.attempts = Attempts(scratch)
        self.walls = landlock.Walls(machine.rights)
        self._view = namespaces.View(*machine.identity) if hide else None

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
        for path in job.read:
            self._allow(path, landlock.READ, optional=True)
        for path in job.write:
            self._allow(path, landlock.WRITE)
        self.attempts.readable += [*own, *job.read]
        self.attempts.writable += job.write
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
            hints=None if job.trace else (self.attempts.readable, self.attempts.writable),
        )

    def _allow(self, path: str, rights: int, optional: bool = False) -> None:
        try:
            descriptor = kernel.open_without_links(path)
        except OSError as error:
            absent = error.errno in (errno.ENOENT, errno.ENOTDIR)
            if absent and optional:
                return
            raise Refused(
                "absent" if absent else "link" if error.errno == errno.ELOOP else "unreadable", path
            ) from None
        try:
            self.walls.allow(descriptor, rights)
            if self._view:
                self._view.show(path, descriptor)
        finally:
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
            links = links_along(path, os.readlink) if len(path) < 4096 else []
            if links and self.attempts.allows(os.path.realpath(path)):
                view.link(links)

    def _variables(self, job: Job, cwd: str) -> dict[str, str]:
        environment = self._machine.environment
        folders = [job.runtime and f"{job.runtime}/bin", job.node_modules and f"{job.node_modules}/.bin"]
        return {
            "PATH": ":".join([*filter(None, folders), f"{environment}/bin", system.PATH]),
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
