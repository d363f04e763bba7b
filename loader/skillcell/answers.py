"""The only place where a call's result or error is made ready for a model."""

from base64 import b64decode
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

from skillcell.errors import SkillcellError, ToolError
from skillcell.jsontext import to_json
from skillcell.pin import Pin

# A closed list, because a MIME type is text outside any fence. SVG is absent, because it is text too.
_MEDIA = {
    "image": ("png", "jpeg", "gif", "webp"),
    "audio": ("wav", "x-wav", "mpeg", "mp3", "mp4", "aac", "ogg", "flac", "webm"),
}
_LEFT_OUT = "A part of the result was left out: it is not text, nor an image or audio of a common type."


class Media(NamedTuple):
    kind: Literal["image", "audio"]
    mime_type: str
    data: str
    """Base64."""


class Answer(NamedTuple):
    blocks: list[str | Media]
    """Whatever a package said in them is fenced, once."""
    failed: bool = False

    @property
    def text(self) -> str:
        """For a model that takes only text."""
        return "\n".join(
            block if isinstance(block, str) else f"[{block.mime_type} left out]" for block in self.blocks
        )

    @property
    def is_text(self) -> bool:
        return all(isinstance(block, str) for block in self.blocks)


def of_result(pin: Pin, result: Any) -> Answer:
    """A result is fenced even where its package is trusted: it may quote anything that the body read."""
    if pin.examination.format == "mcp-bundle" and isinstance(result, dict):
        return Answer(list(_blocks(pin, result)) or [_fenced(pin, "")], result.get("isError") is True)
    return Answer([_fenced(pin, result)])


def of_error(error: SkillcellError) -> Answer:
    """The message is our own words, and the detail is fenced already."""
    detail = error.detail if isinstance(error, ToolError) else ""
    return Answer([encodable(f"{error}\n{detail}".rstrip("\n"))], failed=True)


def encodable(text: str) -> str:
    """With lone surrogates escaped. No client or provider can carry one."""
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()


def _fenced(pin: Pin, value: Any) -> str:
    return pin.fenced(encodable(value) if isinstance(value, str) else to_json(value, ascii_only=False))


def _blocks(pin: Pin, result: dict[str, Any]) -> Iterator[str | Media]:
    content, said = result.get("content"), False
    for block in content if isinstance(content, list) else ():
        match block:
            case {"type": "text", "text": text} | {"type": "resource", "resource": {"text": text}}:
                said = True
                yield _fenced(pin, text)
            case {"type": "resource_link"}:
                yield _fenced(pin, block)
            case {"type": "image" | "audio" as kind, "mimeType": str(mime_type), "data": str(data)}:
                yield _media(Media(kind, mime_type.lower(), data))
            case _:
                yield _LEFT_OUT
    # Structured content has no place for a fence. A server that also sends text says the same in it.
    if not said and result.get("structuredContent") is not None:
        yield _fenced(pin, result["structuredContent"])


def _media(media: Media) -> str | Media:
    kind, _, subtype = media.mime_type.partition("/")
    try:
        sound = kind == media.kind and subtype in _MEDIA[kind] and b64decode(media.data, validate=True)
    except ValueError:
        return _LEFT_OUT
    return media if sound else _LEFT_OUT
