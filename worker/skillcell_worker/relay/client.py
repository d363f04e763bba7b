"""An MCP client that offers a server nothing, and asks only for its tools."""

from typing import Any

from skillcell_protocol import limits
from skillcell_worker.relay import listing
from skillcell_worker.relay.link import Broken, Link, Refusal

_WITH_HANDSHAKE = ("2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25")
_STATELESS = "2026-07-28"
_CLIENT = {"name": "skillcell", "version": "1"}
_ENVELOPE = {
    "io.modelcontextprotocol/protocolVersion": _STATELESS,
    "io.modelcontextprotocol/clientInfo": _CLIENT,
    "io.modelcontextprotocol/clientCapabilities": {},
}


class Client:
    def __init__(self, link: Link) -> None:
        self._link = link
        self._envelope: dict[str, Any] = {}

    def connect(self) -> None:
        # The handshake goes first: a stateless server refuses it, while an old one may die of a probe.
        offer = {"protocolVersion": _WITH_HANDSHAKE[-1], "capabilities": {}, "clientInfo": _CLIENT}
        try:
            answer = self.request("initialize", offer)
        except Refusal as refusal:
            self._discover(refusal)
            return
        if answer.get("protocolVersion") not in _WITH_HANDSHAKE:
            raise Broken("version")
        self._link.send(method="notifications/initialized")

    def _discover(self, first: Refusal) -> None:
        self._envelope = {"_meta": _ENVELOPE}
        try:
            versions = self.request("server/discover", {}).get("supportedVersions")
        except Refusal:
            raise Broken("refused", first.message) from None
        if not isinstance(versions, list) or _STATELESS not in versions:
            raise Broken("version")
        # This version tells only those who listen. The request stays open, and a refusal costs nothing.
        wanted = {"notifications": {"toolsListChanged": True}}
        self._link.send(id="listen", method="subscriptions/listen", params=wanted | self._envelope)

    def request(self, method: str, params: dict[str, Any]) -> dict[str, Any]:
        return self._link.request(method, params | self._envelope)

    def tools(self) -> list[Any]:
        """Every page, up to the last or to a cursor that repeats."""
        found: dict[str, Any] = {}
        cursors: set[str] = set()
        params: dict[str, Any] = {}
        while len(cursors) < limits.TOOLS:
            try:
                page = self.request("tools/list", params)
            except Refusal as refusal:
                raise Broken("refused", refusal.message) from None
            tools, cursor = page.get("tools"), page.get("nextCursor")
            if not isinstance(tools, list):
                raise Broken("protocol")
            found |= {listing.canonical(tool): tool for tool in tools[: limits.TOOLS + 1]}
            if max(len(found), len(tools)) > limits.TOOLS:
                break
            if not isinstance(cursor, str) or not cursor or cursor in cursors:
                return list(found.values())
            cursors.add(cursor)
            params = {"cursor": cursor}
        raise Broken("list")
