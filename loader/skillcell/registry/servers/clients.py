"""The servers in the operator's own MCP client configuration, less every value that may be a secret."""

import json
import os
import re
import shlex
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec

from skillcell.base.places import StrPath
from skillcell.base.terminal import one_line
from skillcell.cells import launching
from skillcell.registry.servers.plan import Plan, Unaddable, absolutized, existing_paths, variable_for
from skillcell_protocol import limits
from skillcell_protocol.messages.servers import VARIABLE
from skillcell_protocol.rules.text import decode

_SHORTEST_SECRET = 8
_PLACEHOLDER = re.compile(r"\$\{([^{}]*)\}")
_SECRET_FLAG = re.compile(
    r"-{0,2}((?:[a-z_-]*[_-])?(?:(?:api)?key|(?:access|api|auth)?token|secret|password|pat|credentials?))"
    r"(?:=(.+))?",
    re.IGNORECASE | re.DOTALL,
)
_SECRET_VALUE = re.compile(
    r"://[^/@\s]*:[^/@\s]*@|\bBearer\s|[?&][a-z_-]*(?:key|token|secret)="
    r"""|(?:authorization|api[_-]?key|token|secret|password)["']?\s*:\s*[^\s:/]""",
    re.IGNORECASE,
)
_PLAIN_PASSWORD = re.compile(r"://[^/@\s:$]*:[^/@\s$]+@")


class _Entry(msgspec.Struct):
    command: str = ""
    args: list[str | int | float] | None = None
    env: dict[str, str | int | float | bool | None] | None = None
    disabled: bool = False


def entries(path: StrPath) -> dict[str, Any]:
    shown = one_line(os.fspath(path))
    try:
        with open(os.path.expanduser(path), "rb") as file:
            data = file.read(limits.CLIENT_CONFIG_BYTES + 1)
        if len(data) > limits.CLIENT_CONFIG_BYTES:
            raise Unaddable(
                f"{shown} is over {limits.CLIENT_CONFIG_BYTES // limits.MIB} MiB. Copy the list out."
            )
        config = json.loads(decode(data).rstrip() or "{}")
    except OSError as error:
        raise Unaddable(f"{shown} cannot be read: {error.strerror}. Check its path.") from None
    except UnicodeDecodeError:
        raise Unaddable(f"{shown} is not UTF-8. Save it as UTF-8.") from None
    except (ValueError, RecursionError) as error:
        raise Unaddable(
            f"{shown}:{getattr(error, 'lineno', 1)}: this is not valid JSON. Look there for a comment, a "
            "missing or trailing comma, or a wrong quote."
        ) from None
    match config:
        case {"mcpServers": dict(found)} | {"servers": dict(found)} if found:
            return found
    raise Unaddable(f"{shown} lists no server under mcpServers. Name your MCP client's own configuration.")


def plan(label: str, fields: Any) -> Plan:
    """Raises Unaddable."""
    try:
        entry = msgspec.convert(fields, _Entry)
        whole = not entry.args and not os.path.isabs(entry.command)
        words = shlex.split(entry.command) if whole else [entry.command, *map(str, entry.args or ())]
    except (ValueError, msgspec.ValidationError):
        raise Unaddable("It is not a `command` with a list of `args` and an `env`. Correct it.") from None
    if entry.disabled:
        raise Unaddable("It is disabled. Enable it to have it taken.")
    if not entry.command.strip():
        raise Unaddable("It has no command. A remote server cannot be put in a jail: leave it in the client.")
    env = {key: str(value) for key, value in (entry.env or {}).items() if value is not None}
    made = from_command(re.sub(r"[^A-Za-z0-9]+", "-", label).strip("-"), words, env)
    if unused := [key for key in ("cwd", "envFile") if fields.get(key)]:
        made.notes.append(f"Its {' and '.join(unused)} did not carry over.")
    return made


def from_command(name: str, words: Sequence[str], secrets: Mapping[str, str]) -> Plan:
    """`secrets` are variables with their values. The plan names them, and holds no value."""
    if not all(re.fullmatch(VARIABLE, key) for key in secrets):
        raise Unaddable("A variable's name is letters, digits and _. Correct it.")
    made = Plan(name, [words[0]], variables=set(secrets) - {"PATH", "HOME"})
    if own := sorted(set(secrets) - made.variables):
        made.notes.append(f"Its {' and '.join(own)} did not carry over: a jail has its own.")
    known = {secrets[key]: key for key in made.variables if len(secrets[key]) >= _SHORTEST_SECRET}
    for position, word in enumerate(words[1:], 1):
        word = _PLACEHOLDER.sub(_variable, word)
        for value in sorted(known, key=len, reverse=True):
            word = word.replace(value, launching.reference(known[value]))
        if secret := _secret_in(word, words[position - 1], position):
            kept, label = secret
            variable = variable_for(name, label)
            variable += f"_{position}" * (variable in launching.referenced(*made.command))
            made.notes.append(f"Argument {position} looks like a secret, so {variable} stands in its place.")
            word = kept + launching.reference(variable)
        made.command.append(absolutized(word))
    made.paths = existing_paths(made.command[1:])
    return made


def _variable(match: re.Match[str]) -> str:
    if re.fullmatch(VARIABLE, name := match[1].removeprefix("env:")) and not name.startswith("workspace"):
        return os.path.expanduser("~") if name in ("HOME", "userHome") else launching.reference(name)
    raise Unaddable("An argument holds a ${...} that only the client can fill in. Write its value there.")


def _secret_in(word: str, before: str, position: int) -> tuple[str, str] | None:
    """The part of an argument that may stay, and a label for the rest."""
    if launching.referenced(word) and not _PLAIN_PASSWORD.search(word):
        return None
    if (flag := _SECRET_FLAG.fullmatch(word)) and flag[2]:
        return None if os.path.exists(flag[2]) else (word[: flag.start(2)], flag[1])
    flag = _SECRET_FLAG.fullmatch(before) if before.startswith("-") else None
    if flag and not flag[2] and not word.startswith("--") and not os.path.exists(word):
        return "", flag[1]
    if _SECRET_VALUE.search(word):
        if option := re.match(r"--[\w-]+=", word):
            return option[0], option[0]
        return "", before if re.fullmatch(r"--[\w-]+", before) else f"argument {position}"
    return None
