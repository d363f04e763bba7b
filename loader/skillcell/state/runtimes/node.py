"""Node packages, by npm: from the operator's registry only, with install scripts off."""

import os
import re
import shutil
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from skillcell.base.errors import InstallError
from skillcell.state.runtimes import installer
from skillcell.trust.approvals import NodePackage
from skillcell_protocol.messages.dependencies import NPM_NAME, npm_request
from skillcell_protocol.rules.text import inert

_PIN = re.compile(
    rf"node_modules/{NPM_NAME}(?:/node_modules/{NPM_NAME})* {NPM_NAME} \d+\.\d+\.\d+[\w.+-]* "
    r"sha(?:256|384|512)-[\w+/=]+",
    re.ASCII,
)
_SETTINGS = {
    "ignore_scripts": "true",
    "omit_lockfile_registry_resolved": "true",  # So that `resolved` marks what came from elsewhere.
    "allow_git": "none",
    "allow_remote": "none",
    "git": "false",  # An older npm knows neither of those two, and would run a repository's `prepare`.
    "lockfile_version": "3",
    "package_lock": "true",
    "install_strategy": "hoisted",
    "global": "false",
    "audit": "false",
    "fund": "false",
    "update_notifier": "false",
}


def pin(requests: Sequence[str], folder: Path) -> tuple[NodePackage, ...]:
    wanted: dict[str, str] = {}
    for request in requests:
        if (asked := npm_request(request)) is None:
            raise InstallError(f"{inert(request)} is not an npm package such as `zod` or `@scope/name@1.2`.")
        name, versions = asked
        if wanted.setdefault(name, versions) != versions:
            raise InstallError(f"{inert(name)} is asked for in two versions. Name one with --with alone.")
    (folder / "package.json").write_bytes(msgspec.json.encode({"dependencies": wanted}))
    _npm(folder, "install", "--package-lock-only")
    locked = msgspec.json.decode((folder / "package-lock.json").read_bytes())["packages"]
    # A bundled package arrives inside its parent, under the parent's hash.
    return tuple(
        _package(path, entry) for path, entry in locked.items() if path and not entry.get("inBundle")
    )


def install(packages: Sequence[NodePackage], root: Path, folder: Path) -> None:
    # npm removes what nothing depends on, so each package is made a dependency of the one that holds it.
    tree: dict[str, dict[str, Any]] = {"": {}}
    for package in sorted(map(_checked, packages), key=lambda each: each.path):
        holder, _, alias = f"/{package.path}".rpartition("/node_modules/")
        tree[package.path] = {
            key: value for key, value in msgspec.to_builtins(package).items() if key != "path"
        }
        edges = tree.setdefault(holder[1:], {}).setdefault(
            "optionalDependencies" if package.optional else "dependencies", {}
        )
        edges[alias] = package.version if alias == package.name else f"npm:{package.name}@{package.version}"
    (folder / "package.json").write_bytes(msgspec.json.encode(tree[""]))
    (folder / "package-lock.json").write_bytes(msgspec.json.encode({"lockfileVersion": 3, "packages": tree}))
    _npm(folder, "ci")
    (folder / "node_modules").mkdir(exist_ok=True)
    (folder / "node_modules").rename(root / "node_modules")
    (root / "bin").mkdir(exist_ok=True)
    for command in root.glob("node_modules/.bin/*"):
        if not os.path.lexists(link := root / "bin" / command.name):
            link.symlink_to(".." / command.relative_to(root))


def _package(path: str, entry: dict[str, Any]) -> NodePackage:
    fields = {key: value for key, value in entry.items() if key in NodePackage.__struct_fields__}
    fields |= {key: [fields[key]] for key in ("os", "cpu", "libc") if isinstance(fields.get(key), str)}
    fields = {"name": path.rpartition("node_modules/")[2], **fields, "path": path}
    if "resolved" not in entry:
        with suppress(msgspec.ValidationError):
            return _checked(msgspec.convert(fields, NodePackage))
    raise _unpinned(path)


def _checked(package: NodePackage) -> NodePackage:
    if not _PIN.fullmatch(f"{package.path} {package.name} {package.version} {package.integrity}"):
        raise _unpinned(package.path)
    return package


def _unpinned(path: str) -> InstallError:
    return InstallError(
        f"{inert(path)} does not come from the registry with a version and a SHA-2 hash. "
        "Install it yourself and pass --runtime."
    )


def _npm(folder: Path, *arguments: str) -> None:
    program = shutil.which("npm")
    if program is None:
        raise InstallError("Installing Node packages needs npm on the PATH. Install Node.js.")
    ours = {f"npm_config_{name}": value for name, value in _SETTINGS.items()}
    theirs = {name: value for name, value in os.environ.items() if name.lower().replace("-", "_") not in ours}
    command = [os.path.abspath(program), *arguments, "--ignore-scripts", "--prefix", str(folder)]
    installer.run(command, folder, theirs | ours)
