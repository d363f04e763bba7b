"""Checks fetched packages in a scratch folder, and moves them into place only if all of them hold."""

import os
import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple
from urllib.parse import urlsplit

from msgspec.structs import replace

from skillcell.api.loader import Loader
from skillcell.base.errors import SignatureError, StateError
from skillcell.base.places import StrPath, place
from skillcell.registry import download, sources
from skillcell.registry.download import FetchError
from skillcell.registry.sources import Get, Source
from skillcell.state.snapshots import UnreadablePackage
from skillcell.trust.report import Report
from skillcell.trust.snapshot import Snapshot
from skillcell_protocol import limits
from skillcell_protocol.messages.package import Files
from skillcell_protocol.messages.signatures import SIGNATURE
from skillcell_protocol.rules import names


class Added(NamedTuple):
    report: Report
    """Its `source` is the package's new folder."""
    signed: bool
    signers: tuple[str, ...]
    """The files of the policy's keys that signed it."""


class _Staged(NamedTuple):
    folder: Path
    label: str
    added: Added
    is_new: bool


def add(
    loader: Loader,
    url: str,
    *,
    skills: Sequence[str] = (),
    everything: bool = False,
    digest: str | None = None,
    into: StrPath | None = None,
    update: bool = False,
    timeout: float = limits.FETCH_SECONDS,
    progress: download.Progress = lambda *_: None,
) -> list[Added]:
    """Fetch, and approve nothing. docs/registries.md describes each argument."""
    get = partial(download.get, seconds=timeout, progress=progress)
    try:
        found = sources.find(url, skills, everything, get, loader._examiner)
    except ValueError:
        raise FetchError("The address, or one that its index gives, is malformed.") from None
    host = re.sub(r"[^a-z0-9.-]", "_", urlsplit(url).netloc.lower())
    staged = []
    with quarantine("Packages", into, host) as home, TemporaryDirectory(prefix="skillcell-") as scratch:
        for number, source in enumerate(found):
            folder = Path(scratch, str(number), source.name)
            snapshot = _fetch(loader, source, get, digest, folder.with_name(".download"))
            staged.append(_stage(loader, source, snapshot, folder, home, update))
        for each in staged:
            report = each.added.report
            loader._audit.record("fetch", source=report.source, digest=report.digest, origin=each.label)
        _place([each for each in staged if each.is_new], home)
    return [each.added for each in staged]


@contextmanager
def quarantine(what: str, into: StrPath | None, subfolder: str) -> Iterator[Path]:
    """The folder that `what` is saved in. A failure to save there becomes a StateError."""
    home = Path(into or Path(place("audit")).with_name("packages") / subfolder).absolute()
    try:
        yield home
    except OSError as error:
        raise StateError(
            f"{what} cannot be saved in {home}: {error.strerror}. Choose a folder with --to."
        ) from None


def _stage(
    loader: Loader, source: Source, snapshot: Snapshot, folder: Path, home: Path, update: bool
) -> _Staged:
    signers = tuple(key.key for key in loader._examiner.signers(snapshot))
    write_files(
        folder, snapshot.files | ({} if snapshot.signature is None else {SIGNATURE: snapshot.signature})
    )
    report = loader.inspect(folder)
    if report.format == "unknown":
        raise FetchError(f"{source.label}: it holds no package at its top. Give one package's own address.")
    # An archive's file name, such as main.zip, need not tell it from another package of the same host.
    own_name = None if source.digest else report.descriptor["name"]
    target = home / (own_name.removeprefix(names.UNTRUSTED) if own_name else source.name)
    is_new = not os.path.lexists(target) or _replaces(loader, target, snapshot, report, update)
    added = Added(replace(report, source=str(target)), snapshot.signature is not None, signers)
    return _Staged(folder, source.label, added, is_new)


def _replaces(loader: Loader, target: Path, snapshot: Snapshot, report: Report, update: bool) -> bool:
    """False if `target` holds these very bytes. Raises if it holds something that must stay."""
    old = loader._examiner.snapshot(str(target))
    if (old.digest, old.signature) == (snapshot.digest, snapshot.signature):
        return False
    # The publisher chose the folder's name, which under --to may be that of something else of the operator's.
    if loader.inspect(target).format != report.format or (target / ".git").exists():
        raise FetchError(f"{target} is not an earlier copy of this package. Move it, or choose another --to.")
    if not update:
        raise FetchError(f"{target} holds other content. --update replaces it, which needs a new approval.")
    if old.signature is not None and snapshot.signature is None:
        raise SignatureError(f"{target} is signed and its update is not. Delete that folder to accept this.")
    return True


def _fetch(loader: Loader, source: Source, get: Get, expected: str | None, fetched: Path) -> Snapshot:
    content, digest = sources.content(source, get)
    # A cell tells the kind of an archive from its content, whatever the suffix.
    name = "package.zip" if source.is_archive else "SKILL.md"
    write_files(fetched, {name: content})
    try:
        snapshot = loader._examiner.snapshot(str(fetched / name if source.is_archive else fetched))
    except UnreadablePackage as error:
        raise FetchError(f"{source.label}: {error}") from None
    signature = sources.detached_signature(source, get) if snapshot.signature is None else snapshot.signature
    if expected and "sha256:" + expected.lower().removeprefix("sha256:") not in (digest, snapshot.digest):
        raise FetchError(
            f"{source.label}: the download hashes to {digest} and the package to {snapshot.digest}. "
            "Neither is the one given: check it with its publisher."
        )
    return replace(snapshot, source=source.label, signature=signature)


def write_files(folder: Path, files: Files) -> None:
    for path, data in files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(data)


def _place(staged: list[_Staged], home: Path) -> None:
    """Copy first, since a full disk stops a copy and not a rename."""
    if not staged:
        return
    home.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".", dir=home) as nearby:
        copies = {}
        for number, each in enumerate(staged):
            copies[Path(each.added.report.source)] = shutil.copytree(each.folder, Path(nearby, str(number)))
        move_into_place(copies)


def move_into_place(copies: dict[Path, Path]) -> None:
    """Each copy replaces its target, or none does. What was there ends up beside the copy."""
    done = []
    try:
        for home, copy in copies.items():
            aside = [(home, copy.with_suffix(".old"))] if os.path.lexists(home) else []
            for origin, target in [*aside, (copy, home)]:
                origin.rename(target)
                done.append((origin, target))
    except BaseException:
        for origin, target in reversed(done):
            target.rename(origin)
        raise
