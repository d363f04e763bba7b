"""Which requests a cell may be sent in each phase, and the shape of each reply.

A frame is a 4-byte length and msgpack. A request is `[sequence, name, arguments]` and its reply
`[sequence, status, payload]`. Both peers hold an `Exchange`, and a breach of it is final.
"""

from typing import Annotated, Any, NamedTuple

from msgspec import Meta

from skillcell_protocol import limits
from skillcell_protocol.messages.dependencies import Dependencies
from skillcell_protocol.messages.jail import Progress, Support
from skillcell_protocol.messages.package import Capability, Description, Files, Observation, Prose
from skillcell_protocol.messages.registry import Index
from skillcell_protocol.messages.servers import Bundle, Launch, Relayed
from skillcell_protocol.messages.signatures import Envelope

# A reply's status
OK = 0
FAILED = 1
"""The request failed and the cell can carry on: `[kind, detail]`, with a kind from FAILURES."""
FATAL = 2
"""The cell is ending: `[kind, detail]`, with a kind from FATALITIES."""

FAILURES = ("arguments", "raised", "result", "size", "drift")
FATALITIES = ("memory", "violation", "unconfined", "internal")

_Members = Annotated[Files, Meta(max_length=limits.ARCHIVE_MEMBERS)]


class Request(NamedTuple):
    reply: Any
    """The reply's type. `Any` is plain data: it is bounded, and not checked further."""
    then: str
    reply_bytes: int = limits.REPLY_BYTES


# A cell starts in the phase named for its role. No phase leads back to one that takes a package.
PHASES: dict[str, dict[str, Request]] = {
    "parser": {
        "describe": Request(Description, "described"),
        "bundle": Request(tuple[Bundle | None, Observation | None], "done"),
        "index": Request(Index, "done"),
        "unwrap": Request(Envelope, "done"),
        "unpack": Request(tuple[_Members, Observation | None], "done", limits.BULK_BYTES),
    },
    "described": {
        "prose": Request(Prose, "described"),
        "build": Request(bytes, "described", limits.BULK_BYTES),
        "server": Request(tuple[Launch | None, bytes], "described"),
        "dependencies": Request(Dependencies, "described"),
        "capabilities": Request(tuple[Capability, ...], "described"),
    },
    "runner": {"bind": Request(None, "bound")},
    "bound": {"call": Request(Any, "bound")},
    "jail": {"start": Request(Progress, "running"), "support": Request(Support, "done")},
    "running": {
        "wait": Request(Progress, "running"),
        "look": Request(Progress, "running"),
        "stop": Request(Progress, "done"),
    },
    "relay": {"list": Request(Relayed, "done"), "bind": Request(Relayed, "relaying")},
    "relaying": {"call": Request(Relayed, "relaying")},
    "done": {},
}


class LocalProtocolError(Exception):
    """Our own mistake: a request that this phase does not permit."""


class RemoteProtocolError(Exception):
    """The peer broke the protocol. The message is ours, never the peer's."""


class Exchange:
    __slots__ = ("pending", "phase", "sequence")

    def __init__(self, role: str) -> None:
        self.phase = role
        self.sequence = 0
        self.pending: Request | None = None

    def ask(self, name: str) -> Request:
        """Start the next request."""
        request = PHASES[self.phase].get(name)
        if request is None or self.pending is not None:
            raise LocalProtocolError(f"a cell in phase {self.phase} cannot be sent {name} now")
        self.sequence += 1
        self.pending = request
        return request

    def answer(self, sequence: object, status: object) -> None:
        """End the pending request. Only success moves the cell on."""
        request, self.pending = self.pending, None
        if request is None or sequence != self.sequence or status not in (OK, FAILED, FATAL):
            self.phase = "done"
            raise RemoteProtocolError("a reply that answers no request")
        if status == OK:
            self.phase = request.then
        elif status == FATAL or request.then != self.phase:
            self.phase = "done"
