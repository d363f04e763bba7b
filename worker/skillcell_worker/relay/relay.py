"""What the host may ask of a relay."""

from collections.abc import Callable
from functools import partial
from typing import Any

import msgspec

from skillcell_protocol import limits, wire
from skillcell_protocol.messages.servers import Result, Text
from skillcell_protocol.rules import names
from skillcell_protocol.rules.strip import Schema
from skillcell_worker.failure import Failed
from skillcell_worker.relay import listing
from skillcell_worker.relay.client import Client
from skillcell_worker.relay.link import Broken, Link, Refusal
from skillcell_worker.runner import conversions
from skillcell_worker.runner.calls import complaint
from skillcell_worker.serving import Handlers

_URL_ELICITATION = -32042
_NEEDS_INPUT = "The server asked for input from the user or the model, which skillcell does not pass on."

Reply = dict[str, Any]
"""The fields of a `Relayed`."""


class Relay:
    def __init__(self, link: Link) -> None:
        self._link = link
        self._client = Client(link)
        self._approved = ""
        self._tools: dict[str, tuple[str, Schema]] = {}
        self._validators: dict[str, Callable[[Any], None]] = {}

    def handlers(self) -> Handlers:
        works: dict[str, Any] = {"list": self._list, "bind": self._bind, "call": self._call}
        return {name: partial(self._answer, work) for name, work in works.items()}

    def _answer(self, work: Callable[..., Reply], *arguments: Any) -> Reply:
        self._link.renew()
        try:
            return work(*arguments)
        except Broken as broken:
            return {"fault": broken.fault, "detail": broken.detail[: limits.DETAIL_LENGTH]}
        except RecursionError:
            return {"fault": "protocol"}

    def _list(self) -> Reply:
        self._client.connect()
        content = listing.as_file(self._client.tools())
        if len(content) > limits.MANIFEST_BYTES:
            raise Broken("list")
        return {"listing": content}

    def _bind(self, program: bytes, digest: str) -> Reply:
        self._approved, rows = wire.unpack_trusted(program)
        self._tools = {
            name: (names.implementation(digest, handler), schema) for name, handler, schema in rows
        }
        self._client.connect()
        self._compare()
        return {}

    def _compare(self) -> None:
        self._link.list_changed = False
        if listing.fingerprint(self._client.tools()) != self._approved:
            raise Failed("drift")

    def _call(self, tool: str, implementation: str, arguments: dict[str, Any]) -> Reply:
        if tool not in self._tools or self._tools[tool][0] != implementation:
            raise Failed("drift")
        try:
            if tool not in self._validators:
                self._validators[tool] = conversions.validator(self._tools[tool][1]).validate
            self._validators[tool](arguments)
        except ValueError as error:
            raise Failed("arguments", complaint(error)) from None
        try:
            self._link.catch_up()
            if self._link.list_changed:
                self._compare()
        except Broken as broken:
            raise Broken("undelivered") if broken.fault == "ended" else broken from None
        try:
            answer: dict[str, Any] | Refusal = self._client.request(
                "tools/call", {"name": tool, "arguments": arguments}
            )
        except (TypeError, ValueError) as error:
            raise Failed("arguments", f"the arguments are not JSON data: {error}") from None
        except Refusal as refusal:
            answer = refusal
        if self._link.list_changed:
            self._compare()
        return {"result": _cut_down(answer)}


def _cut_down(answer: dict[str, Any] | Refusal) -> object:
    if isinstance(answer, Refusal):
        raise Failed("raised", _NEEDS_INPUT if answer.code == _URL_ELICITATION else answer.message)
    if answer.get("resultType") not in (None, "complete"):
        raise Failed("raised", _NEEDS_INPUT)
    try:
        result = msgspec.convert({key: value for key, value in answer.items() if value is not None}, Result)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise Failed("result", str(error)) from None
    if answer.get("isError"):
        raise Failed("raised", "\n".join(part.text for part in result.content if isinstance(part, Text)))
    return msgspec.to_builtins(result)
