"""A scan as one HTML page that loads nothing else. Its data is JSON, which the page shows only as text."""

from base64 import b64encode
from collections.abc import Iterable, Iterator
from hashlib import sha256
from importlib.resources import files
from string import Template
from typing import Any

from skillcell.base.jsontext import to_json
from skillcell.base.terminal import one_line
from skillcell.scan.scanning import Result, Scan
from skillcell.scan.streaming import json_list


def page(results: Iterable[Result], scan: Scan) -> Iterator[str]:
    markup, style, script = (
        files("skillcell.scan").joinpath(f"page.{suffix}").read_text("utf-8")
        for suffix in ("html", "css", "js")
    )
    head, tail = (
        Template(part).substitute(
            style=style, script=script, style_hash=_hash(style), script_hash=_hash(script)
        )
        for part in markup.split("$data")
    )
    yield head
    # Inside a script element, only `<` can end the data.
    yield from (chunk.replace("<", "\\u003c") for chunk in _data(results, scan))
    yield tail


def _hash(text: str) -> str:
    return "sha256-" + b64encode(sha256(text.encode()).digest()).decode()


def _data(results: Iterable[Result], scan: Scan) -> Iterator[str]:
    yield '{"packages": '
    yield from json_list(map(_package, results))
    rest = {
        "summary": scan.summary(),
        "skipped": [[one_line(path), reason] for path, reason in scan.skipped],
        "collisions": [[name, "\n".join(map(one_line, paths))] for name, paths in scan.collisions.items()],
    }
    yield f", {to_json(rest)[1:]}"


def _package(result: Result) -> dict[str, Any]:
    record = result.to_dict()
    descriptor = record.pop("descriptor")
    return record | {
        "source": one_line(record["source"]),
        "name": descriptor["name"] or "",
        "requires": descriptor["requires"],
        "tools": [tool["name"] for tool in descriptor["tools"]],
    }
