"""The only place where a pin's prose is made ready for a model: bare, fenced or withheld.

Bare or fenced, its hidden text is spelled out.
"""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any, Literal

from skillcell.base.errors import ToolError, UntrustedManifestError
from skillcell.base.spelling import pieces, spelled
from skillcell.trust.pin import Pin
from skillcell_protocol import limits, wire
from skillcell_protocol.rules.strip import Schema, annotated
from skillcell_protocol.rules.text import decode, inert

Shape = Literal["mcp", "openai", "openai-responses", "anthropic"]
WITHHELD = "The operator has withheld this text."


def shown(pin: Pin, text: str) -> str:
    if pin.admission.approval.withhold_text:
        return WITHHELD
    return spelled(text) if pin.admission.standing == "trusted" else pin.fenced(text)


def definitions(pin: Pin) -> list[dict[str, Any]]:
    """A pin's tools, in MCP's shape."""
    stripped = wire.unpack_trusted(pin.examination.packed_schemas)
    listed = []
    for tool, name in pin.admission.exposed.items():
        prose = pin.prose.tools[tool]
        if pin.admission.approval.withhold_text:
            schema = stripped[tool]
        elif pin.admission.standing == "trusted":
            schema = _spelled_copy(prose.parameters)
        else:
            schema = annotated(prose.parameters, pin.fenced)
        text = "\n\n".join([prose.description, *(f"{key}: {note}" for key, note in prose.notes.items())])
        listed.append(definition(name, shown(pin, text), schema))
    return listed


def _spelled_copy(value: Any) -> Any:
    if isinstance(value, dict):
        return {spelled(key): _spelled_copy(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_spelled_copy, value))
    return spelled(value) if isinstance(value, str) else value


def definition(name: str, description: str, schema: Schema) -> dict[str, Any]:
    return {
        "name": name,
        "description": description,
        "inputSchema": {"type": "object", "properties": {}} | schema,
    }


def reshaped(tool: dict[str, Any], shape: Shape) -> dict[str, Any]:
    if shape == "mcp":
        return tool
    head, schema = {"name": tool["name"], "description": tool["description"]}, tool["inputSchema"]
    if shape == "anthropic":
        return head | {"input_schema": schema}
    if shape == "openai":
        return {"type": "function", "function": head | {"parameters": schema}}
    if shape == "openai-responses":
        return {"type": "function", **head, "parameters": schema, "strict": False}
    raise ValueError("the shape is mcp, openai, openai-responses or anthropic")


def catalog(pins: Iterable[Pin]) -> str:
    return "\n".join(f"- {pin.name}: {shown(pin, pin.prose.description)}" for pin in pins)


def instructions(pin: Pin) -> str | None:
    return None if pin.prose.instructions is None else shown(pin, pin.prose.instructions)


def file(pin: Pin, path: str) -> str:
    if pin.admission.approval.withhold_text:
        raise UntrustedManifestError(
            f"{pin.name} was approved with its text withheld, so its files are not served."
        )
    if path in pin.prose.readable:
        with suppress(UnicodeDecodeError):  # That it is text is only a cell's word.
            text = decode(pin.snapshot.files[path])
            if _grows_too_long(text):
                raise ToolError(f"{pin.name}: {inert(path)} has too much hidden text to spell out.")
            return shown(pin, text)
    cause = "is not text" if path in pin.snapshot.files else "is not one of its files"
    raise ToolError(f"{pin.name}: {inert(path)} {cause}. Give a text file's path from the skill's folder.")


def _grows_too_long(text: str) -> bool:
    most = limits.ANSWER_LENGTH
    if len(text) * len("<U+10FFFF>") <= most:
        return False
    return sum(len(spelled(piece)) - len(piece) for piece in pieces([text])) > most
