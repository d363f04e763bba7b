"""OpenSSF Model Signing v1.0: what a cell makes of a bundle, and how a signed file list is read."""

from collections.abc import Mapping
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct, field

from skillcell_protocol import limits
from skillcell_protocol.messages.package import Shape

SIGNATURE = "skill.oms.sig"
MEDIA_TYPE = "application/vnd.dev.sigstore.bundle.v0.3+json"
PAYLOAD_TYPE = "application/vnd.in-toto+json"
STATEMENT_TYPE = "https://in-toto.io/Statement/v1"
PREDICATE_TYPE = "https://model_signing/signature/v1.0"
LEFT_OUT = frozenset({".git", "__pycache__"})
NAMED_FILES = 5
"""How many files of each kind a refusal names. It counts the rest."""

Blobs = Annotated[
    tuple[Annotated[bytes, Meta(min_length=1, max_length=limits.CERTIFICATE_BYTES)], ...],
    Meta(max_length=limits.CERTIFICATES),
]


class Some(Shape, frozen=True):
    first: Annotated[tuple[str, ...], Meta(max_length=NAMED_FILES)] = ()
    count: int = 0


class Fault(Shape, frozen=True):
    """Why a bundle cannot stand for these files, whoever signed it."""

    code: Literal["bundle", "statement", "version", "serialization", "files"]
    added: Some = Some()
    changed: Some = Some()
    missing: Some = Some()


class Envelope(Shape, frozen=True):
    """The reply to `unwrap`. Nothing in it is believed until a trusted key has verified `payload`."""

    payload: bytes = b""
    signatures: Blobs = ()
    hint: Annotated[str, Meta(max_length=256)] | None = None
    """The SHA-256 of the signer's PEM public key, where the bundle names a key."""
    certificates: Blobs = ()
    """DER, the signer's first."""
    fault: Fault | None = None
    """The cell's reading of the file list. It can only ever refuse."""


class Resource(Struct):
    name: str
    digest: str
    algorithm: str


class Serialization(Struct):
    method: str
    hash_type: str
    allow_symlinks: bool
    ignore_paths: tuple[str, ...] = ()
    """For other verifiers. Here it excuses no file."""


class Predicate(Struct):
    resources: Annotated[tuple[Resource, ...], Meta(min_length=1)]
    serialization: Serialization


class Subject(Struct):
    name: str
    digest: dict[str, str]


class _Header(Struct):
    type: str = field(name="_type")
    predicate_type: str = field(name="predicateType")


class Statement(_Header):
    subject: tuple[Subject, ...]
    predicate: Predicate


# Built now, because building one imports modules and a sealed cell cannot.
_HEADER = msgspec.json.Decoder(_Header)
_STATEMENT = msgspec.json.Decoder(Statement)


def signed_bytes(payload: bytes) -> bytes:
    """DSSE's pre-authentication encoding, which is what a key signs."""
    return b"DSSEv1 %d %b %d %b" % (len(PAYLOAD_TYPE), PAYLOAD_TYPE.encode(), len(payload), payload)


def compare(payload: bytes, hashes: Mapping[str, str]) -> Fault | None:
    """None if the statement in `payload` lists exactly the files in `hashes`."""
    try:
        if _HEADER.decode(payload) != _Header(STATEMENT_TYPE, PREDICATE_TYPE):
            return Fault("version")
        predicate = _STATEMENT.decode(payload).predicate
    except (ValueError, RecursionError):
        return Fault("statement")
    algorithms = {predicate.serialization.hash_type, *(each.algorithm for each in predicate.resources)}
    if predicate.serialization.method != "files" or algorithms != {"sha256"}:
        return Fault("serialization")
    signed = {each.name: each.digest.lower() for each in predicate.resources}
    if len(signed) != len(predicate.resources):
        return Fault("statement")
    added = [path for path in hashes if path not in signed]
    changed = [path for path, digest in hashes.items() if signed.get(path, digest) != digest]
    # Other signers list what a snapshot leaves out. No body can see those files, or miss them.
    missing = [path for path in signed if path not in hashes and LEFT_OUT.isdisjoint(path.split("/"))]
    if added or changed or missing:
        return Fault("files", _some(added), _some(changed), _some(missing))
    return None


def _some(paths: list[str]) -> Some:
    return Some(tuple(path[: limits.PATH_BYTES] for path in sorted(paths)[:NAMED_FILES]), len(paths))
