"""Helpers that tests share."""

import io
import json
import os
import textwrap
import time
import warnings
import zipfile
from pathlib import Path

EXAMPLES = Path(__file__).parent.parent / "examples"


def approved(loader, source, **terms):
    """Approve what is at `source` now, and load it."""
    loader.approve(source, digest=loader.inspect(source).digest, **terms)
    return loader.load(source)


def native(code, *tools, name="kit", **fields):
    """The files of a native package whose tools are these functions of `code`."""
    listed = [{"name": tool, "description": f"Does {tool}.", "handler": f"tools:{tool}"} for tool in tools]
    manifest = {"name": name, "description": "A kit.", "tools": listed, **fields}
    return {"skill.json": json.dumps(manifest, indent=1), "tools.py": code}


def returning(value, name="kit", **fields):
    """A package whose tool `get` returns `value`."""
    return native(f"def get():\n    return {value!r}\n", "get", name=name, **fields)


def agent_skill(name="guide", body="Do the thing.", description="A guide."):
    return {"SKILL.md": f"---\nname: {name}\ndescription: {description}\n---\n{body}\n"}


def encoded(content):
    """A file's bytes, from bytes, indented text or JSON data."""
    if isinstance(content, bytes):
        return content
    if isinstance(content, str):
        return textwrap.dedent(content).lstrip("\n").encode()
    return json.dumps(content, indent=1).encode()


def zipped(members, method=zipfile.ZIP_DEFLATED):
    """`members` is {path: content}, or pairs, which may repeat a path."""
    buffer = io.BytesIO()
    with (
        zipfile.ZipFile(buffer, "w", method, compresslevel=1) as archive,
        warnings.catch_warnings(action="ignore"),
    ):
        for path, content in members.items() if isinstance(members, dict) else members:
            archive.writestr(path, content)
    return buffer.getvalue()


def audit_events(home):
    return [json.loads(line) for line in (home / "audit.jsonl").read_text().splitlines()]


def eventually(condition, seconds=20):
    """Wait for another process or thread. The bound only keeps a failure from hanging."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)
    return result


def children(pid):
    return [
        int(child)
        for task in Path(f"/proc/{pid}/task").iterdir()
        for child in (task / "children").read_text().split()
    ]


def descendants(pid):
    try:
        return [each for child in children(pid) for each in (child, *descendants(child))]
    except (FileNotFoundError, ProcessLookupError):
        return []


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def open_descriptors():
    return len(os.listdir("/proc/self/fd"))
