"""The files that a body may reach. The supervisor adds the rules, and the body takes them on."""

import os
import stat
import struct

from landlockpy import AccessFS, Ruleset, fs_for_abi, net_for_abi, scope_for_abi

from skillcell_worker.confine.seccomp import libc
from skillcell_worker.jail import kernel

LIST = int(AccessFS.READ_DIR)
READ = int(AccessFS.READ_FILE | AccessFS.READ_DIR | AccessFS.EXECUTE)
DEVICE = int(AccessFS.READ_FILE | AccessFS.WRITE_FILE | AccessFS.TRUNCATE | AccessFS.IOCTL_DEV)
WRITE = READ | int(
    AccessFS.WRITE_FILE
    | AccessFS.TRUNCATE
    | AccessFS.MAKE_REG
    | AccessFS.MAKE_DIR
    | AccessFS.MAKE_SYM
    | AccessFS.MAKE_FIFO
    | AccessFS.REMOVE_FILE
    | AccessFS.REMOVE_DIR
    | AccessFS.REFER
)
_OF_A_FILE = DEVICE | int(AccessFS.EXECUTE)
_PATH_BENEATH = 1
_pack = struct.Struct("=Qi").pack

PathRule = tuple[bytes, int]


class Rights:
    """All that one version of Landlock can withhold."""

    def __init__(self, abi: int) -> None:
        self.files, self.network, self.scopes = fs_for_abi(abi), net_for_abi(abi), scope_for_abi(abi)
        self._handled = int(self.files)

    def fitted(self, rights: int, mode: int) -> int:
        return rights & self._handled & (-1 if stat.S_ISDIR(mode) else _OF_A_FILE)

    def rule(self, path: str, rights: int) -> PathRule:
        return os.fsencode(path), self.fitted(rights, os.stat(path).st_mode)


class Walls:
    def __init__(self, rights: Rights) -> None:
        self._rights = rights
        self._ruleset = Ruleset(
            handled_fs=rights.files, handled_net=rights.network, scoped=rights.scopes, best_effort=False
        )
        self.descriptor = self._ruleset.fileno()

    def allow(self, descriptor: int, rights: int) -> None:
        rule = _pack(self._rights.fitted(rights, os.fstat(descriptor).st_mode), descriptor)
        kernel.call("landlock_add_rule", self.descriptor, _PATH_BENEATH, rule, 0)

    def allow_all(self, rules: list[PathRule]) -> None:
        """Hundreds for each cell, hence the bare calls. A path that has gone is simply not allowed."""
        add, ruleset = kernel.number("landlock_add_rule"), self.descriptor
        for path, rights in rules:
            try:
                descriptor = os.open(path, os.O_PATH | os.O_NOFOLLOW)
            except OSError:
                continue
            libc.syscall(add, ruleset, _PATH_BENEATH, _pack(rights, descriptor), 0)
            os.close(descriptor)

    def enter(self) -> None:
        """Confine this process, which already has no_new_privs."""
        kernel.call("landlock_restrict_self", self.descriptor, 0)
        self._ruleset.close()
