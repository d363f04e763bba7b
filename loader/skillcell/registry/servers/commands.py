"""What an `npx` or `uvx` command would install and run. Neither program is ever started."""

import os
import re
from collections.abc import Sequence
from typing import NamedTuple

from skillcell.registry.servers.plan import Unaddable
from skillcell.trust.approvals import RuntimeSpec
from skillcell_protocol.messages.dependencies import NPM, npm_request, project
from skillcell_protocol.rules.text import inert, is_identifier

LAUNCHERS = ("npx", "uvx")
_IGNORED = {
    "npx": ("-y", "--yes", "-q", "--quiet", "--silent", "--prefer-online", "--ignore-scripts"),
    "uvx": ("-q", "--quiet", "--isolated", "-n", "--no-cache", "--refresh", "--no-progress"),
}
_VALUED = {"npx": ("-p", "--package"), "uvx": ("--from", "--with", "-w")}
_NOT_A_NAME = "A package is given as a path or an address. Give its name in the registry."


class Request(NamedTuple):
    requirements: list[str]
    """In the grammar of `runtimes.resolve`. The server's own comes first."""
    program: str | None
    """None where the npm package says which."""
    arguments: list[str]


def parse(words: Sequence[str]) -> Request:
    launcher, rest = os.path.basename(words[0]), list(words[1:])
    if launcher not in LAUNCHERS:
        shown = os.path.basename(words[0].partition("=")[0])  # It may set a variable, as in a shell.
        raise Unaddable(
            f"Its command is {inert(shown)}, and only what npx or uvx would install can be pinned. "
            "Give such a command, or pack the server as an MCP bundle."
        )
    options: list[tuple[str, str]] = []
    while rest and rest[0].startswith("-") and (word := rest.pop(0)) != "--":
        flag, equals, value = word.partition("=")
        if flag in _VALUED[launcher]:
            options.append((flag, value if equals or not rest else rest.pop(0)))
        elif flag not in _IGNORED[launcher]:
            known = ", ".join(each for each in _VALUED[launcher] if each.startswith("--"))
            raise Unaddable(f"The option {inert(flag)} of {launcher} cannot be kept. Use only {known}.")
    if not rest:
        raise Unaddable(f"{launcher} is given no package. Name one after it.")
    request = (_npx if launcher == "npx" else _uvx)(options, rest[0], rest[1:])
    if request.program is not None and not is_identifier(request.program):
        raise Unaddable("The server's command is not a plain name. Give one that its package installs.")
    return request


def _npx(options: list[tuple[str, str]], target: str, arguments: list[str]) -> Request:
    packages = [value for _, value in options] or [target]
    if not all(map(npm_request, packages)):
        raise Unaddable(_NOT_A_NAME)
    return Request([NPM + each for each in packages], target if options else None, arguments)


def _uvx(options: list[tuple[str, str]], target: str, arguments: list[str]) -> Request:
    source = next((value for flag, value in options if flag == "--from"), target)
    # A comma separates packages, but not extras or the bounds of one version.
    others = [
        each
        for flag, value in options
        if flag != "--from"
        for each in re.split(r",\s*(?=[A-Za-z0-9])(?![^\[]*\])", value)
    ]
    requirements = [each.removesuffix("@latest").replace("@", "==") for each in (source, *others)]
    if not all(map(project, requirements)):
        raise Unaddable(_NOT_A_NAME)
    return Request(requirements, re.split(r"[\[@<>=!~ ]", target)[0], arguments)


def command(request: Request, spec: RuntimeSpec, root: str) -> list[str]:
    """What the jail runs, once the runtime at `root` is built."""
    own, program, folder = request.requirements[0], request.program, "bin"
    if own.startswith(NPM):
        name, _ = npm_request(own.removeprefix(NPM)) or ("", "")
        bins = next((each.bin for each in spec.node_packages if each.path == f"node_modules/{name}"), {})
        offered, folder = sorted(bins), "node_modules/.bin"
        program = program or (offered[0] if len(set(bins.values())) == 1 else name.rpartition("/")[2])
        remedy = "npx --package PACKAGE COMMAND"
    else:
        offered = sorted(each for each in os.listdir(f"{root}/bin") if not each.startswith("python"))
        remedy = "uvx --from PACKAGE COMMAND"
    if not (program and is_identifier(program) and os.path.isfile(f"{root}/{folder}/{program}")):
        raise Unaddable(
            f"The package has no command {inert(program or '')}. Choose one with `{remedy}`. "
            f"There are: {', '.join(map(inert, offered[:20])) or 'none'}."
        )
    return [f"{{runtime}}/{folder}/{program}", *request.arguments]
