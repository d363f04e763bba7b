"""Has cells read a package for the host."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from hashlib import sha256
from time import monotonic
from typing import Any

import msgspec
from msgspec.structs import replace

from skillcell.base import steps
from skillcell.base.errors import Busy, CellError
from skillcell.base.finding import Finding
from skillcell.base.steps import Steps
from skillcell.cells import linux
from skillcell.cells.cell import Failure, Undelivered
from skillcell.cells.channel import Channel, broke_protocol
from skillcell.cells.pool import Pools
from skillcell.state import snapshots
from skillcell.state.audit import Audit
from skillcell.state.cache import Cache
from skillcell.state.snapshots import UnreadablePackage
from skillcell.trust.policy import Policy, TrustedKey
from skillcell.trust.recheck import Examination, recheck, recheck_prose
from skillcell.trust.snapshot import Snapshot
from skillcell_protocol import limits, wire
from skillcell_protocol.messages.package import Capability, Context, Description, Files, Tool
from skillcell_protocol.phases import RemoteProtocolError

_SMALL_PACKAGE = 64 * limits.KIB


class Entry(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """What the cache holds for one digest and context."""

    examination: Examination
    files: Files
    """Of a small package with functions, so that a load can compare bytes in place of hashing them."""


_decode = msgspec.msgpack.Decoder(Entry).decode

_SCHEMA = {"type": "object", "properties": {"a": {"type": "string"}}, "required": ["a"]}
_REPLY = wire.packer()(Description("native", "a", (), (Tool("a", _SCHEMA),)))


def _rehearse() -> None:
    """Check a made-up reply while the cell works, which fetches that code: 5% of an inspection."""
    recheck(wire.shaped(wire.unpack(_REPLY), Description), "", Context()).descriptor("a", {"a": "a"})


class Reading:
    """One package, described in one cell, which can be asked for more."""

    def __init__(self, cell: Channel, snapshot: Snapshot, context: Context, description: Description) -> None:
        self.cell = cell
        self.snapshot = snapshot
        self.context = context
        self.examination = recheck(description, snapshot.digest, context)

    def with_prose(self) -> Examination:
        packed = recheck_prose(self.cell.ask("prose"), self.examination, self.snapshot.files)
        return replace(self.examination, packed_prose=packed)

    def whole(self) -> Examination:
        """With all that a load needs."""
        if self.examination.verdict == "refused":
            return self.examination
        if self.examination.format == "mcp-bundle":
            launch, program = self.cell.ask("server")
            packed = wire.packer()(launch) if launch else b""
            return replace(self.with_prose(), program=program, packed_launch=packed)
        has_functions = any(self.examination.tools.values())
        return replace(self.with_prose(), program=self.cell.ask("build") if has_functions else b"")

    def capabilities(self) -> tuple[Capability, ...]:
        found: tuple[Capability, ...] = self.cell.ask("capabilities")
        return found


class Examiner:
    def __init__(self, pools: Pools, cache: Cache, audit: Audit, policy: Policy) -> None:
        self._policy = policy
        self._pools = pools
        self._cache = cache
        self._audit = audit

    def nudge(self) -> None:
        """Wake a parser, for a reading that is about to come."""
        self._pools.nudge("parser")

    def snapshot(self, source: str) -> Snapshot:
        """Raises UnreadablePackage."""
        return snapshots.take(
            source, linux, lambda data: self._unpack(source, data), bool(self._policy.trusted_roots)
        )

    @contextmanager
    def parser(self, source: str, request: str, *arguments: object) -> Iterator[tuple[Channel, Any]]:
        """A fresh parsing cell, and its first reply. A package that costs us the cell is UnreadablePackage.

        A loss that the package cannot have caused is a CellError.
        """
        asked: list[Channel] = []

        def first(cell: Channel) -> "Steps[Any]":
            asked.append(cell)
            cell.post(request, arguments)
            _rehearse()
            return (yield from cell.reply(monotonic() + limits.PARSE_SECONDS, True))

        try:
            reply = steps.run(self._pools.take("parser", first))
            with asked[-1]:
                yield asked[-1], reply
        except (CellError, RemoteProtocolError, Failure) as error:
            if isinstance(error, Failure):
                error = CellError("What the cell made of it is over the limit of one reply.", "output")
            elif isinstance(error, RemoteProtocolError):
                error = broke_protocol(error)
            elif isinstance(error, Undelivered | Busy) or not asked or asked[-1].server.gone:
                raise CellError(f"{error} The package is not at fault.", error.reason) from None
            self._audit.record("violation", source=source, reason=error.reason, message=str(error))
            if error.reason in ("deadline", "memory", "output"):
                rule, advice = "limit", "Make it smaller or simpler."
            else:
                rule, advice = "cell", "`skillcell doctor` shows whether this machine is at fault."
            raise UnreadablePackage(f"it could not be read. {error} {advice}", rule=rule) from None

    @contextmanager
    def reading(self, snapshot: Snapshot, context: Context) -> Iterator[Reading]:
        with self.parser(snapshot.source, "describe", snapshot.files, snapshot.digest, context) as (
            cell,
            reply,
        ):
            yield Reading(cell, snapshot, context, reply)

    def cached(self, digest: str, context: Context) -> Entry | None:
        entry = self._cache.get(self._key(digest, context))
        try:
            return None if entry is None else _decode(entry)
        except msgspec.DecodeError:
            return None

    def prepared(self, snapshot: Snapshot, context: Context) -> Examination:
        """The whole examination of an approved or signed digest, from the cache if it is there."""
        if entry := self.cached(snapshot.digest, context):
            return entry.examination
        with self.reading(snapshot, context) as reading:
            examination = reading.whole()
        keep = examination.program and sum(map(len, snapshot.files.values())) <= _SMALL_PACKAGE
        entry = Entry(examination, snapshot.files if keep else {})
        self._cache.put(self._key(snapshot.digest, context), msgspec.msgpack.encode(entry))
        return examination

    def _key(self, digest: str, context: Context) -> str:
        return self._cache.key(wire.packer()((digest, context)))

    def signers(self, snapshot: Snapshot, keys: Sequence[TrustedKey] | None = None) -> tuple[TrustedKey, ...]:
        """The policy's keys that signed these files. Raises SignatureError for a bad signature."""
        if (signature := snapshot.signature) is None:
            return ()
        from skillcell.state import signatures
        from skillcell_protocol.messages.signatures import Envelope

        key = self._cache.key(b"envelope", snapshot.digest.encode(), sha256(signature).digest())

        def unwrap() -> Any:
            if (entry := self._cache.get(key)) is not None:
                return wire.shaped(wire.unpack_trusted(entry), Envelope)
            with self.parser(snapshot.source, "unwrap", signature, snapshot.hashes) as (_, envelope):
                self._cache.put(key, wire.packer()(envelope))
            return envelope

        return signatures.signers(snapshot, self._policy.keys if keys is None else keys, unwrap)

    def _unpack(self, source: str, data: bytes) -> Files:
        with self.parser(source, "unpack", data) as (_, (files, observation)):
            finding = observation and Finding.of(observation)
        if finding:
            raise UnreadablePackage(finding.message, observation.file, finding.rule)
        unpacked: Files = files
        return unpacked
