"""Every finding that a cell may state, with the words that the host gives it."""

from skillcell_protocol.findings import dependencies, formats, python, servers, text
from skillcell_protocol.findings.template import Severity, Template

__all__ = ["TEMPLATES", "Severity", "Template"]

TEMPLATES: dict[str, Template] = (
    dependencies.TEMPLATES | formats.TEMPLATES | python.TEMPLATES | servers.TEMPLATES | text.TEMPLATES
)
