"""A review laid out for a person, in a terminal or in Markdown."""

import difflib
import re
import shlex
from collections.abc import Iterator
from hashlib import sha256
from typing import NamedTuple

from skillcell.base.jsontext import to_json
from skillcell.base.terminal import one_line, visible
from skillcell.cli.advice import terms_of
from skillcell.cli.common import styled
from skillcell.review.inspecting import Review
from skillcell_protocol.messages.package import Files
from skillcell_protocol.rules.text import decode

# difflib can take time that grows with the square of the lines.
_DIFF_LINES = 5000


class Section(NamedTuple):
    title: str
    body: str
    quoted: bool = False
    """The body is the package's own text, whole."""
    language: str = "text"


class OldCopy(NamedTuple):
    label: str
    hashes: dict[str, str]
    files: Files | None


def sections(review: Review, old_copy: OldCopy | None) -> Iterator[Section]:
    report, prose = review.report, review.prose
    facts = {
        "source": report.source,
        "name": report.descriptor["name"],
        "format": report.format,
        "digest": report.digest,
        "verdict": report.verdict,
        "standing": review.standing,
        "signed by": ", ".join(review.signers),
        "approved with": review.previous and shlex.join(terms_of(review.previous)),
    }
    yield Section("Package", _lines(f"{key}: {value}" for key, value in facts.items() if value))
    snapshot = review.snapshot if report.format != "unknown" else None
    if snapshot:
        yield Section("It asks for", _lines(_requests(review)) or "No outside tool and no permission.")
    if snapshot and review.capabilities:
        yield Section("Its code can be seen to use (this list is incomplete)", _lines(_capabilities(review)))
    findings = _lines(f"{finding.severity}: {finding}" for finding in report.findings)
    yield Section("Findings", findings or "None. That does not make it safe: read the text.")
    if snapshot is None:
        return
    if old_copy:
        yield from _changes(snapshot.files, snapshot.hashes, old_copy)
    for key, text in {"description": prose.description, **prose.notes}.items():
        if text:
            yield Section(f"Its {key}{_origin(prose.sources, key)}", text, True)
    for name, tool in prose.tools.items():
        notes = "".join(f"\n{key}: {note}" for key, note in tool.notes.items())
        text = f"{tool.description}{notes}\nparameters: {to_json(tool.parameters, ascii_only=False)}"
        yield Section(
            f"Tool {review.exposed.get(name, name)}{_origin(tool.sources, 'description')}", text, True
        )
    # A model is served none of a server's files, and they may be thousands.
    if report.format == "mcp-bundle":
        yield Section("Its files, which are not shown here", _lines(_sizes(snapshot.files)))
        return
    for path, data in snapshot.files.items():
        content = _text(data)
        yield Section(f"File {path}", content or f"{len(data)} bytes, not text" * bool(data), bool(content))


def as_text(parts: Iterator[Section]) -> str:
    # The margin shows where the package's text ends, so that it cannot pass for ours.
    return "\n".join(
        f"{styled(one_line(part.title), 'bold')}\n"
        + "".join(f"  {'| ' * part.quoted}{line}\n" for line in visible(part.body).rstrip("\n").split("\n"))
        for part in parts
    )


def as_markdown(parts: Iterator[Section]) -> str:
    blocks = []
    for part in parts:
        kind, _, name = part.title.partition(" ")
        title = (
            f"{kind} {_code(one_line(name))}" if part.quoted or kind in ("File", "Changed") else part.title
        )
        body = visible(part.body).rstrip("\n")
        ticks = "`" * max(3, _longest_run(body) + 1)
        blocks.append(f"### {title}\n\n{ticks}{part.language}\n{body}\n{ticks}\n")
    return "\n".join(blocks)


def line_ends_only(data: bytes, old_hash: str) -> bool:
    """Whether a file would have its approved hash with other line ends."""
    unix = data.replace(b"\r\n", b"\n")
    return old_hash in (sha256(unix).hexdigest(), sha256(unix.replace(b"\n", b"\r\n")).hexdigest())


def differences(files: Files, hashes: dict[str, str], old: dict[str, str]) -> dict[str, str]:
    """How each path that differs does so."""
    found = {}
    for path in sorted(hashes.keys() | old.keys()):
        if path not in old or path not in hashes:
            found[path] = "added" if path in hashes else "removed"
        elif hashes[path] != old[path]:
            found[path] = "only line ends differ" if line_ends_only(files[path], old[path]) else "changed"
    return found


def _requests(review: Review) -> Iterator[str]:
    for action in review.prose.actions:
        place = f"{action.kind}, {action.file}:{action.line or 1}"
        yield f"another host would run this by itself ({place}): {action.command}"
    if tools := review.report.descriptor["requires"]:
        yield f"outside tools: {', '.join(tools)}"
    asks = review.prose.permissions
    for field in asks.__struct_fields__:
        if value := getattr(asks, field):
            yield f"{field}: {'yes' if value is True else ', '.join(value)}"


def _capabilities(review: Review) -> Iterator[str]:
    from skillcell.review.capabilities import suggested_flags

    for each in review.capabilities:
        yield f"{each.kind}: {each.value} ({each.file}:{each.line})"
    if flags := suggested_flags(review.capabilities):
        yield f"grants that this suggests: {' '.join(flags)}"


def _changes(files: Files, hashes: dict[str, str], old_copy: OldCopy) -> Iterator[Section]:
    changed = differences(files, hashes, old_copy.hashes)
    summary = _lines(f"{path}: {how}" for path, how in changed.items())
    if changed and old_copy.files is None:
        summary += "\nThe earlier text is not on this machine. For a diff, add --against OLD."
    yield Section(f"Changes since {old_copy.label}", summary or "None.")
    for path in changed if old_copy.files is not None else ():
        old, new = ((_text(side.get(path, b"")) or "").split("\n") for side in (old_copy.files or {}, files))
        if max(len(old), len(new)) > _DIFF_LINES:
            yield Section(
                f"Changed {path}", f"Over {_DIFF_LINES} lines, so there is no diff. It is shown whole below."
            )
        elif old != new:
            diff = difflib.unified_diff(old, new, "before", "after", lineterm="")
            yield Section(f"Changed {path}", "\n".join(diff), True, "diff")


def _sizes(files: Files) -> Iterator[str]:
    """A line for each file or folder at the top."""
    tops: dict[str, list[int]] = {}
    for path, data in files.items():
        tops.setdefault("".join(path.partition("/")[:2]), []).append(len(data))
    for top, sizes in tops.items():
        yield f"{top}: {sum(sizes)} bytes" + f" in {len(sizes)} files" * top.endswith("/")


def _text(data: bytes) -> str | None:
    try:
        # A shell starts no line at a lone carriage return, so `#` after one starts no comment.
        return "\r\n".join(map(decode, re.split(rb"\r(?!\n)", data)))
    except UnicodeDecodeError:
        return None


def _origin(sources: dict[str, str], field: str) -> str:
    return f" (from the key {sources[field]})" if sources.get(field, field) != field else ""


def _lines(lines: Iterator[str]) -> str:
    return "\n".join(map(one_line, lines))


def _longest_run(text: str) -> int:
    return max(map(len, re.findall("`+", text)), default=0)


def _code(text: str) -> str:
    ticks = "`" * (_longest_run(text) + 1)
    return f"{ticks} {text} {ticks}" if "`" in text else f"`{text}`"
