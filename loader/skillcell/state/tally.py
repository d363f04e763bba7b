"""How much a package may put in the audit log. Whatever is left out is counted. No I/O."""

from time import monotonic

from skillcell_protocol import limits

Entry = tuple[tuple[str, object], ...]
"""An entry's fields, with `event` among them."""


class _Window:
    def __init__(self) -> None:
        self.ends = monotonic() + limits.AUDIT_WINDOW_SECONDS
        self.room = limits.AUDIT_PACKAGE_BYTES
        self.repeats: dict[Entry, int] = {}
        self.omitted = 0


class Tally:
    def __init__(self) -> None:
        self._windows: dict[tuple[str, str], _Window] = {}
        """By package and event, so that a flood of one event buries no other. Oldest first."""

    def admits(self, package: str, event: str, entry: Entry, size: int) -> bool:
        """Whether to write an entry now."""
        window = self._windows.get((package, event)) or self._windows.setdefault((package, event), _Window())
        if entry in window.repeats:
            window.repeats[entry] += 1
        elif size > window.room:
            window.omitted += 1
        else:
            window.room -= size
            window.repeats[entry] = 0
            return True
        return False

    def due(self, everything: bool = False) -> list[dict[str, object]]:
        """The entries that sum up each window that has ended."""
        entries: list[dict[str, object]] = []
        now = monotonic()
        while self._windows:
            (package, event), window = next(iter(self._windows.items()))
            if window.ends > now and not everything:
                break
            del self._windows[package, event]
            entries += [dict(entry, repeats=count) for entry, count in window.repeats.items() if count]
            if window.omitted:
                entries.append({"event": event, "name": package, "omitted": window.omitted})
        return entries
