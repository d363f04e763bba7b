"""Findings about a package's text."""

from skillcell_protocol.findings.template import Template

TEMPLATES: dict[str, Template] = {
    "outside-tool": Template("closure", "error", "The text names the outside tool {0}.", flag="--allow-tool {0}"),
}
