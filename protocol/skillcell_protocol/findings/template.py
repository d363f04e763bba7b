"""The shape of one entry in the table of findings."""

from typing import Literal

from msgspec import Struct

Severity = Literal["error", "warning", "note"]


class Template(Struct, frozen=True):
    rule: str
    """The finding's public rule name, which also picks the error that `approve` and `load` raise."""
    severity: Severity
    text: str
    """Our own words: the cause, then the remedy. `{0}`, `{1}` take an observation's names, made inert."""
    halts_tool: bool = False
    """An error that names a tool halts only that tool. Any other error refuses the package."""
    flag: str = ""
    """The `approve` flag that clears it, such as `--allow-tool {0}`."""
