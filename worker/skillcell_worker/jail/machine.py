"""All that is the same for every jail, worked out once in the fork server."""

import os
import sys
from glob import glob
from typing import get_args

import landlockpy

from skillcell_protocol.messages.jail import LEAST_ABI, Support
from skillcell_protocol.rules.paths import links_along
from skillcell_worker.jail import filters, folders, landlock, namespaces, system

VERSION = "python{}.{}".format(*sys.version_info)


class Machine:
    def __init__(self, folder: str, abi: int, hide: bool) -> None:
        self.folder = folder
        self.locks = f"{os.path.dirname(folder)}.lock"
        self.abi = abi
        self.identity = os.geteuid(), os.getegid()
        self.hides = hide and namespaces.available(*self.identity)
        self.environment = f"{folder}/python"
        self._make_environment()
        self.readable = system.shared()
        self.readable.roots.append(self.environment)
        self.rights = landlock.Rights(abi)
        self.rules = self.rules_for(self.readable)
        devices = list(filter(os.path.exists, system.DEVICES))
        self.rules += [self.rights.rule(path, landlock.DEVICE) for path in devices]
        self.body_filter = filters.body(abi)
        self.notice_filters = {watch: filters.notices(abi, watch) for watch in get_args(filters.Watch)}
        self.supervisor_filter = filters.supervisor()
        # Whole folders where that gives nothing away, since each mount slows every jail.
        self.shown = system.outermost(["/usr", "/etc", "/proc", *devices, *self.readable.roots])
        links = [*glob("/*"), *glob("/dev/std*"), "/dev/fd"]
        self.links = [(path, os.readlink(path)) for path in links if os.path.islink(path)]
        self.links += [link for path in system.own_search_path() for link in links_along(path, os.readlink)]

    def rules_for(self, readable: system.Readable) -> list[landlock.PathRule]:
        parts = readable.parts()
        return [self.rights.rule(path, landlock.LIST if listed else landlock.READ) for path, listed in parts]

    def _make_environment(self) -> None:
        """An empty virtual environment, so that `python` in a jail looks for no host's packages."""
        python = system.interpreter()
        os.makedirs(f"{self.environment}/bin")
        for name in ("python", "python3", VERSION):
            os.symlink(python, f"{self.environment}/bin/{name}")
        with open(f"{self.environment}/pyvenv.cfg", "w") as file:
            file.write(f"home = {os.path.dirname(python)}\ninclude-system-site-packages = false\n")
        os.mkdir(f"{self.environment}/startup")
        with (
            open(os.path.join(os.path.dirname(__file__), "startup.py")) as source,
            open(f"{self.environment}/startup/sitecustomize.py", "w") as file,
        ):
            file.write(source.read() + "\ninstall()\n")


def survey(folder: str, highest_abi: int, hide: bool) -> tuple[Support, Machine | None]:
    try:
        abi = min(landlockpy.abi_version(), highest_abi)
    except OSError:
        abi = 0
    if abi < LEAST_ABI:
        found = f"has Landlock ABI {abi}" if abi else "has no Landlock, or a container's profile blocks it"
        remedy = "Use Linux 6.2 or later, with landlock among its security modules (the `lsm=` boot option)"
        return Support(abi, False, f"this kernel {found}, and a jail needs ABI {LEAST_ABI}. {remedy}"), None
    try:
        folders.claim(folder)
        machine = Machine(folder, abi, hide)
    except OSError as error:
        problem = f"{error.filename or folder} cannot be used ({error.strerror}). Jails need a writable cache"
        return Support(abi, False, problem), None
    return Support(abi, machine.hides), machine
