"""Findings about an MCP server's package, and about the bundle that one is made from."""

from skillcell_protocol.findings.template import Template

TEMPLATES: dict[str, Template] = {
    "server-starts": Template(
        "acts",
        "warning",
        "Once approved, a load starts this command in a jail. Read it with `skillcell review`.",
    ),
    "server-untried": Template(
        "manifest", "warning", "The server's tools are not known yet. Capture them with `skillcell trial`."
    ),
    "server-launch": Template(
        "manifest", "error", "This is not as `skillcell add` writes it. Add the server again, with --update."
    ),
    "bundle-command": Template(
        "manifest", "error", "The bundle gives no command that starts its server. Ask its publisher for one."
    ),
    "bundle-platform": Template(
        "manifest", "error", "The bundle says that it does not run on Linux. Look for one that does."
    ),
    "bundle-setting": Template(
        "manifest", "error", "{0} holds a name or a value that no command can be given. Correct or remove it."
    ),
    "bundle-project": Template(
        "manifest", "error", "The project's dependencies cannot be read. List them as plain requirements."
    ),
}
