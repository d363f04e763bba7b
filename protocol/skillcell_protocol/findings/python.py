"""Findings about a package's Python."""

from skillcell_protocol.findings.template import Template

TEMPLATES: dict[str, Template] = {}
