"""Which outside tools a package may name: those that it declares and those that the operator allows."""

import re
from collections.abc import Iterable

from skillcell_protocol import limits
from skillcell_worker.parser.checks.folding import key

_SEPARATORS = re.compile(r"[^a-z0-9]+")
_TOO_WIDE = ("mcp_", "untrusted_")


class Cover:
    def __init__(self, declared: Iterable[str], allowed: Iterable[str]) -> None:
        self.keys: set[bytes] = set()
        """Those covered by name."""
        self._allowed = self._read(allowed)
        self._declared = set(filter(_is_namespace, self._read(declared)))

    def _read(self, names: Iterable[str]) -> set[str]:
        stems = set()
        for name in names:
            if name.endswith("*"):
                stems.add(_normal(name[:-1]))
            elif "*" not in name:
                self.keys.add(key(name))
                if name.startswith("mcp__") and name.count("__") == 1:  # A server stands for its tools.
                    stems.add(_normal(name + "_"))
        return stems

    def allows(self, name: str) -> bool:
        """Whether the operator knows of `name` already: it is declared in full, or allowed."""
        return key(name) in self.keys or _begins(name, self._allowed)

    def declares_by_wildcard(self, name: str) -> bool:
        """A package's own wildcard counts only if it stands for a namespace."""
        return _begins(name, self._declared)


def _is_namespace(stem: str) -> bool:
    return len(stem) > 1 and stem[-1] == "_" and stem not in _TOO_WIDE


def _normal(name: str) -> str:
    return _SEPARATORS.sub("_", name.lower())


def _begins(name: str, stems: set[str]) -> bool:
    if not stems:
        return False
    name = _normal(name[: 2 * limits.IDENTIFIER_LENGTH])
    return any(name[:length] in stems for length in range(len(name) + 1))
