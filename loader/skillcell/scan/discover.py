"""Finds packages by file names alone, since the host never parses one."""

import os
import re
from collections import deque
from collections.abc import Iterable, Iterator
from fnmatch import fnmatch
from typing import NamedTuple

from skillcell.base.places import StrPath
from skillcell.state.snapshots import MANIFESTS
from skillcell.trust.report import Report
from skillcell.trust.snapshot import ARCHIVES
from skillcell_protocol.messages.signatures import LEFT_OUT
from skillcell_protocol.rules.names import PLUGIN_FOLDER
from skillcell_protocol.rules.paths import within

_PLUGIN_FOLDER = re.compile(rf"(?:\A|/)(?:{PLUGIN_FOLDER})\Z")
_BUNDLES = (".skill", ".mcpb", ".dxt")
_LOOSE = (".json", ".yaml", ".yml", *ARCHIVES)
_DEPENDENCIES = {"node_modules", "site-packages", ".venv", ".tox", ".mypy_cache"}
_BEYOND_A_LINK = 2
_OF_A_PACKAGE = {"closure", "hidden-text", "strict", "acts", "signature"}


class Found(NamedTuple):
    path: str
    certain: bool = True
    """False for a file such as any `.json`, where only a cell can tell: see `is_package`."""


class Skipped(NamedTuple):
    path: str
    reason: str


class _Folder(NamedTuple):
    path: str
    in_package: bool = False
    levels: int | None = None
    """How much deeper to look, where a link has led out of the paths."""


def discover(paths: Iterable[StrPath], exclude: Iterable[str] = ()) -> Iterator[Found | Skipped]:
    """Each package once, in a stable order. `exclude` holds glob patterns of names or paths."""
    return _Walk([os.fspath(path) for path in paths], list(exclude)).run()


def is_package(found: Found, report: Report) -> bool:
    """Whether a cell's report on what was found is a report on a package."""
    if found.certain or report.format not in ("unknown", "tool-list"):
        return True
    return bool(report.descriptor["tools"]) or any(
        finding.rule in _OF_A_PACKAGE or (finding.rule == "alias" and finding.tool)
        for finding in report.findings
    )


class _Walk:
    def __init__(self, paths: list[str], exclude: list[str]) -> None:
        self._paths = paths
        self._roots = list(map(os.path.realpath, paths))
        self._exclude = [pattern.rstrip("/") for pattern in exclude]
        self._seen: set[int] = set()
        self._links: deque[_Folder] = deque()

    def run(self) -> Iterator[Found | Skipped]:
        for path in self._paths:
            folder, name = os.path.split(path)
            if os.path.isdir(path):
                yield from self._tree(_Folder(path.rstrip("/") or "/"))
            elif name.lower() in MANIFESTS and os.path.isfile(path):
                yield from self._tree(_Folder(folder or "."))
            elif name.lower().endswith((*_LOOSE, ".py", ".toml")) or not os.path.exists(path):
                yield from self._file(Found(path))
            else:
                yield Skipped(path, "no package has this kind of file name")
        # Links go last, so that a package is known by its own path where that is under the paths too.
        while self._links:
            yield from self._tree(self._links.popleft())

    def _is_new(self, path: str) -> bool:
        status = os.stat(path)
        identity = status.st_dev << 64 | status.st_ino
        new = identity not in self._seen
        self._seen.add(identity)
        return new

    def _file(self, found: Found) -> Iterator[Found | Skipped]:
        try:
            yield found if self._is_new(found.path) else Skipped(found.path, "scanned under another path")
        except OSError:
            yield found  # Its report gives the cause.

    def _tree(self, top: _Folder) -> Iterator[Found | Skipped]:
        pending = [top]
        while pending:
            folder = pending.pop()
            try:
                if not self._is_new(folder.path):
                    yield Skipped(folder.path, "scanned under another path")
                    continue
                with os.scandir(folder.path) as listing:
                    entries = sorted(listing, key=lambda entry: entry.name)
            except OSError as error:
                yield Skipped(folder.path, f"cannot be listed ({error.strerror})")
                continue
            if package := _package(folder.path, {entry.name for entry in entries}):
                yield package
                folder = folder._replace(in_package=folder.in_package or package.certain)
            below: list[_Folder] = []
            for entry in entries:
                if entry.name not in LEFT_OUT and not (package and _PLUGIN_FOLDER.match(entry.name)):
                    yield from self._entry(entry, folder, below)
            pending += reversed(below)

    def _entry(
        self, entry: os.DirEntry[str], folder: _Folder, below: list[_Folder]
    ) -> Iterator[Found | Skipped]:
        path, name, linked = entry.path.removeprefix("./"), entry.name.lower(), entry.is_symlink()
        if any(fnmatch(path, each) or fnmatch(entry.name, each) for each in self._exclude):
            yield Skipped(path, "excluded")
        elif linked and not os.path.exists(path):
            yield Skipped(path, "a link that leads nowhere")
        elif entry.is_dir():
            levels = None if folder.levels is None else folder.levels - 1
            if levels is None and linked and self._leaves(path):
                levels = _BEYOND_A_LINK
            if name in _DEPENDENCIES:
                yield Skipped(path, "installed dependencies; name it to scan it")
            elif levels is not None and levels < 0:
                if not folder.in_package:
                    yield Skipped(path, "too far beyond a link that leaves the paths; name it to scan it")
            else:
                (self._links if linked else below).append(_Folder(path, folder.in_package, levels))
        elif name.endswith(_BUNDLES):
            yield from self._file(Found(path))
        elif name.endswith(_LOOSE) and name != "manifest.json" and not folder.in_package:
            if folder.levels is not None or (linked and self._leaves(path)):
                yield Skipped(path, "beyond a link that leaves the paths; name it to scan it")
            else:
                yield from self._file(Found(path, certain=name.endswith("tools.json")))

    def _leaves(self, path: str) -> bool:
        real = os.path.realpath(path)
        return not any(within(real, root) for root in self._roots)


def _package(path: str, names: set[str]) -> Found | None:
    if "plugin.json" in names and not _PLUGIN_FOLDER.search(path):
        return Found(path)
    folders = (".github/plugin" if name == ".github" else name for name in names if name[0] == ".")
    if not MANIFESTS.isdisjoint(map(str.lower, names)) or any(
        _PLUGIN_FOLDER.match(each) and os.path.isfile(f"{path}/{each}/plugin.json") for each in folders
    ):
        return Found(path)
    return Found(path, certain=False) if "manifest.json" in names else None
