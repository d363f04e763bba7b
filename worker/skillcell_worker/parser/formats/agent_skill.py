"""An Agent Skill: SKILL.md and its files, with Codex's agents/openai.yaml."""

from skillcell_worker.parser.documents.nodes import Mapping, as_text, child, listed, string
from skillcell_worker.parser.formats.common import actions, header, markdown
from skillcell_worker.parser.package import Package

RANK = 30

_LONG_DESCRIPTION = 1024
_KNOWN = (
    *("argument-hint", "parameters", "disable-model-invocation", "user-invocable", "disallowed-tools"),
    *("model", "effort", "context", "agent", "paths", "shell", "tools"),
)


def read(package: Package) -> None:
    path = package.find("skill.md") or _lone_skill(package)
    if path is None:
        return
    package.claim("agent-skill", path)
    record, package.front_matter[path], body = markdown.split(package, path)
    package.instructions = body
    description = record.fields.get("description")
    if description is not None and package.description is not None:
        # A catalog entry should say when to load these instructions, so this one wins.
        package.note("description", package.description)
        package.description = None
        package.sources.pop("description", None)
    header.read(package, record, _KNOWN)
    actions.inline_shell(package, body)
    if not as_text(package.description):
        package.observe("no-description", record)
        opening = body.text[:_LONG_DESCRIPTION].partition("\n")[0]
        package.description = string(opening.lstrip("# "), path, body.line)
    elif description is not None and len(as_text(description)) > _LONG_DESCRIPTION:
        package.observe("long-description", description, _LONG_DESCRIPTION)
    if codex := package.find("agents/openai.yaml", "agents/openai.yml"):
        _read_codex(package, codex)


def _lone_skill(package: Package) -> str | None:
    """A SKILL.md that was saved under another name is known by its front matter."""
    path = package.lone(".md")
    return path if path and "/" not in path and b"---" in package.files[path][:6] else None


def _read_codex(package: Package, path: str) -> None:
    document = package.parse(path)
    package.merger.repeats(document, None)
    package.note(path, document)
    for tool in listed(child(document, "dependencies", "tools")):
        header.declare(package, child(tool, "value") or tool, "dependencies")
        if isinstance(tool, Mapping) and ("url" in tool.fields or "command" in tool.fields):
            actions.commands(package, tool, "server")
