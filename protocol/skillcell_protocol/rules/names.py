"""The names that a model sees, and the hash that ties a tool to its code."""

import re
from hashlib import sha256

from skillcell_protocol import limits

UNTRUSTED = "untrusted__"
SHARED_TOOLS = ("load_skill", "read_skill_file", "run_skill_script")
PLUGIN_FOLDER = r"\.(?:[a-z0-9]+-)?plugin|\.github/plugin"
"""Where a plugin keeps its manifest for one host, as in `.claude-plugin`."""
_LONGEST_PACKAGE = limits.IDENTIFIER_LENGTH - len(UNTRUSTED)
_HASH_LENGTH = 20
_PACKAGE = re.compile(r"(?!.*__)[A-Za-z0-9][A-Za-z0-9_-]*(?<!_)")


def package_name(name: str, prefix: str = "") -> str | None:
    """The name that the lock holds for a package, or None if `name` cannot be one."""
    name = prefixed(name, prefix).replace(".", "_")
    return _shortened(name, _LONGEST_PACKAGE) if _PACKAGE.fullmatch(name) else None


def prefixed(name: str, prefix: str) -> str:
    return f"{prefix}-{name}" if prefix and prefix[-1] not in "-_." else prefix + name


def untrusted_name(package: str, tool: str) -> str:
    """The exposed name of an approved package's tool."""
    name = f"{UNTRUSTED}{package}__{tool.replace('.', '_')}"
    return _shortened(name, limits.IDENTIFIER_LENGTH)


def trusted_name(tool: str, prefix: str = "") -> str:
    """The exposed name of a trusted package's tool."""
    return _shortened(prefixed(tool, prefix).replace(".", "_"), limits.IDENTIFIER_LENGTH)


def implementation(digest: str, handler: str) -> str:
    return "sha256:" + sha256(f"{digest}\0{handler}".encode(errors="surrogatepass")).hexdigest()


def _shortened(name: str, longest: int) -> str:
    # Only a cut that keeps the whole `untrusted__PACKAGE__` keeps its second `__`, and no other
    # package can spell a tool name without one. The 80-bit hash stands against a forged collision.
    if len(name) <= longest:
        return name
    return f"{name[: longest - _HASH_LENGTH - 1]}-{sha256(name.encode()).hexdigest()[:_HASH_LENGTH]}"
