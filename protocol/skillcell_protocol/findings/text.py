"""Findings about a package's text."""

from skillcell_protocol.findings.template import Template

TEMPLATES: dict[str, Template] = {}
