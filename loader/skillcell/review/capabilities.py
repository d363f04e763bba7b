"""The grants that a package's capabilities suggest. They are for the operator to judge."""

import re
from collections.abc import Iterable

from skillcell_protocol.messages.package import Capability
from skillcell_protocol.rules.guarded import guards

# A cell chose these values, and they end up in a command that a person may paste.
_ENDPOINT = re.compile(r"[a-z0-9][a-z0-9.-]*(:[0-9]{1,5})?")
_VARIABLE = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_ABSOLUTE = re.compile(r"(/[A-Za-z0-9_][A-Za-z0-9_.-]*)+")
_SET_IN_A_JAIL = {"HOME", "PATH", "TMPDIR", "LANG", "PWD"}
_DOCUMENTS = (".md", ".mdx", ".markdown")


def suggested_flags(capabilities: Iterable[Capability]) -> list[str]:
    """Flags for `skillcell approve`, each with its value, such as `--env API_KEY`.

    Examples in documents other than the skill's own instructions suggest nothing.
    """
    flags = set()
    for each in capabilities:
        file = each.file.lower()
        if file.endswith(_DOCUMENTS) and file != "skill.md":
            continue
        if each.kind == "host" and (endpoint := _ENDPOINT.fullmatch(each.value)):
            flags.add(f"--network {each.value}" if endpoint[1] else f"--network '{each.value}:*'")
        elif each.kind == "env" and _VARIABLE.fullmatch(each.value) and each.value not in _SET_IN_A_JAIL:
            flags.add(f"--env {each.value}")
        elif each.kind == "write" and _ABSOLUTE.fullmatch(each.value) and not guards(each.value):
            flags.add(f"--write {each.value}")
    return sorted(flags)
