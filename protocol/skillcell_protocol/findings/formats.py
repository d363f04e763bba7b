"""Findings about reading a manifest or an archive."""

from skillcell_protocol.findings.template import Template

TEMPLATES: dict[str, Template] = {}
