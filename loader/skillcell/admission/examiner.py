"""Has cells read a package for the host."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from hashlib import sha256
from typing import Any

import msgspec
from msgspec.structs import replace

from skillcell.base import steps
from skillcell.base.errors import CellError
from skillcell.base.finding import Finding
from skillcell.cells.channel import Cell, Failure, Undelivered, broke_protocol
from skillcell.cells.pool import Pools
from skillcell.state import snapshots
from skillcell.state.audit import Audit
from skillcell.state.cache import Cache
from skillcell.state.snapshots import Unreadable
from skillcell.trust.policy import TrustedKey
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
    """Check a made-up reply while the cell works, which fetches that code into the processor's caches."""
    recheck(wire.shaped(wire.unpack(_REPLY), Description), "", Context()).descriptor("a", {"a": "a"})


class Reading:
    """One package, described in one cell, which can be asked for more."""

    def __init__(self, cell: Cell, snapshot: Snapshot, context: Context) -> None:
        self.cell = cell
        self.snapshot = snapshot
        cell.post("describe", (snapshot.files, snapshot.digest, context))
        _rehearse()
        self.examination = recheck(cell.wait(), snapshot.digest, context)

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
    def __init__(self, pools: Pools, cache: Cache, audit: Audit, find_real_paths: bool) -> None:
        self._find_real_paths = find_real_paths
        self._pools = pools
        self._cache = cache
        self._audit = audit

    def snapshot(self, source: str) -> Snapshot:
        """Raises Unreadable."""
        return snapshots.take(source, lambda data: self._unpack(source, data), self._find_real_paths)

    @contextmanager
    def parser(self, source: str) -> Iterator[Cell]:
        """A fresh parsing cell. A package that costs us the cell is Unreadable.

        A loss that the package cannot have caused is a CellError.
        """
        with steps.run(self._pools.take("parser")) as cell:
            try:
                yield cell
            except (CellError, RemoteProtocolError, Failure) as error:
                if isinstance(error, Failure):
                    error = CellError("What the cell made of it is over the limit of one reply.", "output")
                elif isinstance(error, RemoteProtocolError):
                    error = broke_protocol(error)
                elif isinstance(error, Undelivered) or error.reason == "resources" or cell.server.gone:
                    raise CellError(f"{error} The package is not at fault.", error.reason) from None
                self._audit.record("violation", source=source, reason=error.reason, message=str(error))
                if error.reason in ("deadline", "memory", "output"):
                    rule, advice = "limit", "Make it smaller or simpler."
                else:
                    rule, advice = "cell", "`skillcell doctor` shows whether this machine is at fault."
                raise Unreadable(f"it could not be read. {error} {advice}", rule=rule) from None

    @contextmanager
    def reading(self, snapshot: Snapshot, context: Context) -> Iterator[Reading]:
        with self.parser(snapshot.source) as cell:
            yield Reading(cell, snapshot, context)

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
        try:
            return self._cache.key(msgspec.msgpack.encode((digest, context)))
        except UnicodeEncodeError:  # A folder's name is any bytes.
            return self._cache.key(wire.packer()((digest, context)))

    def signers(self, snapshot: Snapshot, keys: Sequence[TrustedKey]) -> tuple[TrustedKey, ...]:
        """The policy's keys that signed these files. Raises SignatureError for a bad signature."""
        if (signature := snapshot.signature) is None:
            return ()
        from skillcell_protocol.messages.signatures import Envelope

        from skillcell.state import signatures

        key = self._cache.key(b"envelope", snapshot.digest.encode(), sha256(signature).digest())

        def unwrap() -> Any:
            if (entry := self._cache.get(key)) is not None:
                return wire.shaped(wire.unpack_trusted(entry), Envelope)
            with self.parser(snapshot.source) as cell:
                envelope = cell.ask("unwrap", signature, snapshot.hashes)
            self._cache.put(key, wire.packer()(envelope))
            return envelope

        return signatures.signers(snapshot, keys, unwrap)

    def _unpack(self, source: str, data: bytes) -> Files:
        with self.parser(source) as cell:
            files, observation = cell.ask("unpack", data)
            finding = observation and Finding.of(observation)
        if finding:
            raise Unreadable(finding.message, observation.file, finding.rule)
        unpacked: Files = files
        return unpacked
