"""What an address stands for, and the download of each package with its signature."""

import posixpath
from collections.abc import Callable, Sequence
from hashlib import sha256
from typing import NamedTuple
from urllib.parse import unquote, urldefrag, urljoin, urlsplit

from skillcell.admission.examiner import Examiner
from skillcell.base.terminal import one_line
from skillcell.registry.download import Absent, Download, FetchError
from skillcell.trust.snapshot import ARCHIVES
from skillcell_protocol import limits
from skillcell_protocol.messages.registry import Index
from skillcell_protocol.messages.signatures import SIGNATURE
from skillcell_protocol.rules import names

Get = Callable[[str, str, int], Download]
"""From an address, its name in messages and a size limit."""

_WELL_KNOWN = ".well-known/agent-skills"
_LISTED = 50
_FAULTS = {
    "json": "is not a JSON object with a list of `skills`. Check the address",
    "schema": "has a `$schema` other than discovery 0.2.0, the only one known here",
    "legacy": "is of version 0.1, which has no digests to check. Ask its publisher for 0.2.0",
    "size": f"has more than {limits.INDEX_ENTRIES} entries. Give the package's own address",
}


class Source(NamedTuple):
    label: str
    """Fit for a message, as the address from an index is not."""
    name: str
    url: str
    is_archive: bool
    digest: str | None = None
    """Of the download, where an index states it."""


def find(url: str, wanted: Sequence[str], everything: bool, get: Get, examiner: Examiner) -> list[Source]:
    url, fragment = urldefrag(url)
    wanted = [*wanted, fragment] if fragment else wanted
    parts = urlsplit(url)
    # A query or a user name may be a secret, and messages reach logs.
    label = (
        one_line(f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}") if parts.netloc else "URL"
    )
    path = unquote(parts.path).rstrip("/")
    folder, last = posixpath.split(path)
    suffix = next((each for each in ARCHIVES if last.lower().endswith(each)), "")
    if last.lower() == "skill.md":
        return [Source(label, _name(posixpath.basename(folder)), url, False)]
    archive = Source(label, _name(last[: len(last) - len(suffix)]), url, True)
    if suffix:
        return [archive]
    if not last.endswith(".json"):
        base = parts.path.rstrip("/").removesuffix(f"/{_WELL_KNOWN}")
        url = parts._replace(path=f"{base}/{_WELL_KNOWN}/index.json").geturl()
    try:
        listing = get(url, f"The index of {label}", limits.MANIFEST_BYTES)
    except Absent:
        if wanted or everything or not last or last.endswith(".json"):
            raise
        return [archive]
    with examiner.parser(label, "index", listing.content) as (_, reply):
        index: Index = reply
    if index.fault:
        raise FetchError(f"The index of {label} {_FAULTS[index.fault]}.")
    return _chosen(index, listing.url, label, wanted, everything)


def _name(segment: str) -> str:
    return names.package_name(segment) or "package"


def _chosen(index: Index, base: str, label: str, wanted: Sequence[str], everything: bool) -> list[Source]:
    entries = {entry.name: entry for entry in index.entries}
    if (everything or len(entries) == 1) and not wanted:
        if index.skipped:
            raise FetchError(f"The index of {label} is not all usable. {_offer(index)}")
        wanted = list(entries)
    if unknown := [one_line(name) for name in wanted if name not in entries]:
        raise FetchError(f"The index of {label} has no usable entry {', '.join(unknown)}. {_offer(index)}")
    if not wanted:
        raise FetchError(f"{label} is a registry. {_offer(index)}")
    return [
        Source(
            f"{name} of {label}",
            name,
            urljoin(base, entry.url),
            entry.type == "archive",
            entry.digest.lower(),
        )
        for name, entry in entries.items()
        if name in wanted
    ]


def _offer(index: Index) -> str:
    listed = sorted(entry.name for entry in index.entries)
    more = f" and {len(listed) - _LISTED} more" if len(listed) > _LISTED else ""
    offer = (
        f"Choose with --skill from: {', '.join(listed[:_LISTED])}{more}." if listed else "It offers nothing."
    )
    return offer + (
        f" Entries that are malformed or of an unknown type: {index.skipped}." if index.skipped else ""
    )


def content(source: Source, get: Get) -> tuple[bytes, str]:
    """The download and its digest."""
    download = get(source.url, source.label, limits.PACKAGE_BYTES)
    digest = "sha256:" + sha256(download.content).hexdigest()
    if source.digest not in (None, digest):
        raise FetchError(
            f"{source.label}: the download has the digest {digest}, and the index states {source.digest}. "
            "It is damaged or was replaced: tell its publisher."
        )
    if download.is_page and source.digest is None:
        raise FetchError(f"{source.label}: this is a web page. Give the address of the raw file or archive.")
    return download.content, digest


def detached_signature(source: Source, get: Get) -> bytes | None:
    """`skill.oms.sig` beside a SKILL.md, or `.oms.sig` after an archive's name."""
    parts = urlsplit(source.url)
    own = (
        f"{parts.path}.oms.sig"
        if source.is_archive
        else posixpath.join(posixpath.dirname(parts.path), SIGNATURE)
    )
    try:
        found = get(
            parts._replace(path=own).geturl(), f"The signature of {source.label}", limits.SIGNATURE_BYTES
        )
    except Absent:
        return None
    return None if found.is_page else found.content
