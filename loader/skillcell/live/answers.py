"""The only place where a call's result or error is made ready for a model."""

from base64 import b64decode
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

from skillcell.base.errors import SkillcellError, ToolError
from skillcell.base.jsonparts import json_parts
from skillcell.base.spelling import PIECE, spelled
from skillcell.base.steps import PAUSE, Steps
from skillcell.trust.fence import TooLong, fencing
from skillcell.trust.pin import Pin
from skillcell_protocol import limits

# A closed list, because a MIME type is text outside any fence. SVG is absent, because it is text too.
_MEDIA = {
    "image": ("png", "jpeg", "gif", "webp"),
    "audio": ("wav", "x-wav", "mpeg", "mp3", "mp4", "aac", "ogg", "flac", "webm"),
}
_LEFT_OUT = "A part of the result was left out: it is not text, nor an image or audio of a common type."
_TOO_LONG = (
    f"The result is over the limit of {limits.ANSWER_LENGTH:,} characters of text. "
    "The call was made. Ask for less."
)
_BASE64_PIECE = 256 * limits.KIB


class Media(NamedTuple):
    kind: Literal["image", "audio"]
    mime_type: str
    data: str
    """Base64."""

    def decoding(self) -> Steps[bytes]:
        """Raises ValueError."""
        data, parts = self.data, list[bytes]()
        if data.find("=", 0, -2) >= 0:  # Each piece could end in padding of its own.
            raise ValueError
        for start in range(0, len(data), _BASE64_PIECE):
            if start:
                yield PAUSE
            parts.append(b64decode(data[start : start + _BASE64_PIECE], validate=True))
        return b"".join(parts)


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


def of_result(pin: Pin, result: Any, is_content: bool = False) -> Steps[Answer]:
    """A result is fenced even where its package is trusted: it may quote anything that the body read."""
    if type(result) is str and len(result) <= PIECE:  # Most are, and need no pieces.
        return Answer([pin.fenced(result)])
    try:
        if not is_content:
            return Answer([(yield from _fenced(pin, result, limits.ANSWER_LENGTH))])
        blocks: list[str | Media] = []
        room = limits.ANSWER_LENGTH
        for value in list(_contents(result)) or [""]:
            if blocks:
                yield PAUSE
            if isinstance(value, Media):
                blocks.append((yield from _media(value)))
            else:
                blocks.append(text := _LEFT_OUT if value is ... else (yield from _fenced(pin, value, room)))
                room -= len(text)
        return Answer(blocks, result.get("isError") is True)
    except TooLong:
        return Answer([_TOO_LONG], failed=True)


def of_error(error: SkillcellError) -> Answer:
    """The message is our own words, which may quote a path. The detail is fenced already."""
    detail = error.detail if isinstance(error, ToolError) else ""
    return Answer([f"{spelled(str(error))}\n{detail}".rstrip("\n")], failed=True)


def _fenced(pin: Pin, value: Any, room: int) -> Steps[str]:
    parts = [value] if isinstance(value, str) else json_parts(value)
    return fencing(parts, pin.name, pin.snapshot.digest, room)


def _contents(result: dict[str, Any]) -> Iterator[Any]:
    """For each block: media, data to fence, or `...` for one that is left out."""
    content, said = result.get("content"), False
    for block in content if isinstance(content, list) else ():
        match block:
            case {"type": "text", "text": text} | {"type": "resource", "resource": {"text": text}}:
                said = True
                yield text
            case {"type": "resource_link"}:
                yield block
            case {"type": "image" | "audio" as kind, "mimeType": str(mime_type), "data": str(data)}:
                yield Media(kind, mime_type[: limits.IDENTIFIER_LENGTH].lower(), data)
            case _:
                yield ...
    # Structured content has no place for a fence. A server that also sends text says the same in it.
    if not said and result.get("structuredContent") is not None:
        yield result["structuredContent"]


def _media(media: Media) -> Steps[str | Media]:
    kind, _, subtype = media.mime_type.partition("/")
    try:
        sound = kind == media.kind and subtype in _MEDIA[kind] and (yield from media.decoding())
    except ValueError:
        return _LEFT_OUT
    return media if sound else _LEFT_OUT
