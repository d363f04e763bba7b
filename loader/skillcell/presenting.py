"""The only place where a pin's prose is made ready for a model: as written, fenced or withheld."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any, Literal

from skillcell.errors import ToolError, UntrustedManifestError
from skillcell.pin import Pin
from skillcell_protocol import wire
from skillcell_protocol.messages import Schema
from skillcell_protocol.strip import annotated
from skillcell_protocol.text import decode, inert

Shape = Literal["mcp", "openai", "openai-responses", "anthropic"]
WITHHELD = "The operator has withheld this text."


def shown(pin: Pin, text: str) -> str:
    if pin.admission.approval.withhold_text:
        return WITHHELD
    return text if pin.admission.standing == "trusted" else pin.fenced(text)


def definitions(pin: Pin) -> list[dict[str, Any]]:
    """A pin's tools, in MCP's shape."""
    stripped = wire.unpack_trusted(pin.examination.packed_schemas)
    listed = []
    for tool, name in pin.admission.exposed.items():
        prose = pin.prose.tools[tool]
        if pin.admission.approval.withhold_text:
            schema = stripped[tool]
        elif pin.admission.standing == "trusted":
            schema = wire.unpack_trusted(wire.packer()(prose.parameters))  # A copy, for the caller to keep.
        else:
            schema = annotated(prose.parameters, pin.fenced)
        text = "\n\n".join([prose.description, *(f"{key}: {note}" for key, note in prose.notes.items())])
        listed.append(definition(name, shown(pin, text), schema))
    return listed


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
            return shown(pin, decode(pin.snapshot.files[path]))
    cause = "is not text" if path in pin.snapshot.files else "is not one of its files"
    raise ToolError(f"{pin.name}: {inert(path)} {cause}. Give a text file's path from the skill's folder.")
