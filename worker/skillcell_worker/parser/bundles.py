"""Reads how an MCP bundle starts its server, for `skillcell add`."""

import msgspec

from skillcell_protocol.messages.dependencies import NPM, is_requirement
from skillcell_protocol.messages.package import Context, Files, Observation
from skillcell_protocol.messages.servers import Bundle
from skillcell_worker.failure import Unreadable
from skillcell_worker.parser import dependencies, describe, documents
from skillcell_worker.parser.documents.nodes import Mapping, Node, as_text, child, flag, listed, mapping

_MANIFEST = "manifest.json"
_PROJECT = "pyproject.toml"
_HERE = "${__dirname}"
_TYPED = ("number", "boolean", "directory", "file")


def read(files: Files) -> tuple[Bundle | None, Observation | None]:
    try:
        return _read(files), None
    except Unreadable as error:
        return None, error.observation


def _read(files: Files) -> Bundle:
    manifest = documents.parse(files[_MANIFEST], _MANIFEST, [])
    platforms = child(manifest, "compatibility", "platforms")
    if platforms and listed(platforms) and "linux" not in _texts(platforms):
        raise platforms.error("bundle-platform")
    server = child(manifest, "server") or manifest
    config = child(server, "mcp_config")
    linux = child(config, "platform_overrides", "linux")
    command = [
        word for key in ("command", "args") for word in _texts(child(linux, key) or child(config, key))
    ]
    env = {key: as_text(value) for each in (config, linux) for key, value in _fields(each, "env").items()}
    entry = as_text(child(server, "entry_point"))
    if entry and (command[:1] == ["uv"] or (not command and as_text(child(server, "type")) == "uv")):
        # uv would install as it starts. The dependencies are pinned instead, and Python runs the entry.
        place = next((number for number, word in enumerate(command) if word.endswith(entry)), len(command))
        command = ["python", f"{_HERE}/{entry}", *command[place + 1 :]]
        env.setdefault("PYTHONPATH", f"{_HERE}:{_HERE}/src")
    if not command:
        raise server.error("bundle-command")
    options = {key: _option(value) for key, value in _fields(manifest, "user_config").items()}
    name = describe.describe({_MANIFEST: files[_MANIFEST]}, "", Context()).description.name
    fields = {"name": name, "command": command, "env": env, "options": options}
    try:
        return msgspec.convert(fields | {"requirements": _requirements(files, command[0])}, Bundle)
    except msgspec.ValidationError as error:
        field = "user_config" if "$.options" in str(error) else "mcp_config"
        raise server.error("bundle-setting", field) from None


def _texts(node: Node | None) -> list[str]:
    return [as_text(each) for each in listed(node)]


def _fields(node: Node | None, key: str) -> dict[str, Node]:
    found = child(node, key)
    return found.fields if isinstance(found, Mapping) else {}


def _option(node: Node) -> dict[str, object]:
    fields = mapping(node, "user_config").fields
    kind = as_text(fields.get("type"))
    flags = {key: key in fields and flag(fields[key], key) for key in ("required", "multiple", "sensitive")}
    return {"type": kind if kind in _TYPED else "string", "default": _texts(fields.get("default")), **flags}


def _requirements(files: Files, program: str) -> list[str]:
    if program == "node":
        wanted = {path: data for path, data in files.items() if path.endswith("package.json")}
    elif program.startswith("python") and not any(".dist-info/" in path for path in files):
        if _PROJECT in files and "requirements.txt" not in files:
            return _project(files)
        wanted = files
    else:
        return []
    declared = dependencies.read(wanted)
    if declared.observations:
        first = declared.observations[0]
        raise Unreadable(first.code, *first.names, file=first.file, line=first.line)
    return [each for each in declared.requirements if each.startswith(NPM) == (program == "node")]


def _project(files: Files) -> list[str]:
    project = documents.parse(files[_PROJECT], _PROJECT, [])
    asked = _texts(child(project, "project", "dependencies"))
    # A name that is meant for another source must not be looked up in the operator's index.
    elsewhere = any("index" in key or key == "sources" for key in _fields(child(project, "tool"), "uv"))
    if elsewhere or not all(map(is_requirement, asked)):
        raise project.error("bundle-project")
    return asked
