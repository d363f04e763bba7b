"""Python packages, by uv: wheels only, since building from source runs the package's code."""

import os
import re
import shutil
import sys
import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from skillcell.base.errors import InstallError
from skillcell.state.runtimes import installer
from skillcell.state.runtimes.layout import BASE_PYTHON, SITE_PACKAGES
from skillcell.trust.approvals import Wheel
from skillcell_protocol.messages.dependencies import project
from skillcell_protocol.rules.text import inert

_OLDEST_PYTHON = "3.11"
_SUPPORTED = f"python_full_version >= '{_OLDEST_PYTHON}'"
# uv's other variables can lift the hash check, allow builds or point back at the working folder.
_SETTINGS = re.compile(r"INDEX|FIND_LINKS|HTTP_|TLS|CERT|CACHE|OFFLINE|CONFIG|KEYRING|INSECURE|EXCLUDE_NEWER")
_FOR_LINUX = re.compile(r"-(?:any|[^-]*linux[^-]*)\.whl\Z")
_SHEBANG = re.compile(rb"\A#!(?:/bin/sh\n'''exec' .*\n' '''|/.*python.*)\n")


def pin(requirements: Sequence[str], folder: Path) -> tuple[Wheel, ...]:
    """Pins for every supported Python if there are such, else for this one."""
    _check(requirements)
    try:
        wheels = _compile(requirements, folder, "--universal", "--python-version", _OLDEST_PYTHON)
        # That resolution does not see whether a version has a wheel for this very machine.
        _compile([wheel.requirement for wheel in wheels], folder)
    except InstallError:
        return _compile(requirements, folder)
    return wheels


def install(wheels: Sequence[Wheel], root: Path, folder: Path) -> None:
    """Make `root` a virtual environment. Its interpreter is linked in last, and never run here."""
    _check([wheel.requirement for wheel in wheels])
    if not all(re.fullmatch("sha256:[0-9a-f]{64}", each) for wheel in wheels for each in wheel.hashes):
        raise InstallError("The lock holds a malformed hash. Approve the package again.")
    lines = [" --hash=".join((wheel.requirement, *wheel.hashes)) for wheel in wheels]
    _uv(folder, lines, "install", "--require-hashes", "--link-mode", "copy", "--prefix", str(root), "-r")
    # A jail cannot write bytecode, so without this each run would compile all that it imports.
    compile_all = (
        "import compileall, sys; compileall.compile_dir(sys.argv[1], quiet=2, force=True, workers=0)"
    )
    (root / SITE_PACKAGES).mkdir(parents=True, exist_ok=True)
    installer.run([BASE_PYTHON, "-I", "-S", "-c", compile_all, str(root / SITE_PACKAGES)], folder, {})
    scripts = root / "bin"
    scripts.mkdir(exist_ok=True)
    for script in scripts.iterdir():
        if script.is_file() and not script.is_symlink():
            script.write_bytes(_SHEBANG.sub(b"#!/usr/bin/env python3\n", script.read_bytes()))
    for name in ("python", "python3", f"python3.{sys.version_info.minor}"):
        (scripts / name).unlink(missing_ok=True)
        (scripts / name).symlink_to(BASE_PYTHON)
    settings = f"home = {os.path.dirname(BASE_PYTHON)}\ninclude-system-site-packages = false\n"
    (root / "pyvenv.cfg").write_text(settings, encoding="utf-8")


def _check(requirements: Sequence[str]) -> None:
    for requirement in requirements:
        if project(requirement) is None:
            raise InstallError(
                f"{inert(requirement)} is not a requirement such as `numpy` or `pillow>=10`. "
                "For a URL or a path, build the environment yourself and pass --runtime."
            )


def _compile(requirements: Sequence[str], folder: Path, *options: str) -> tuple[Wheel, ...]:
    result = folder / "pylock.toml"
    result.unlink(missing_ok=True)  # uv would prefer the versions in it.
    _uv(
        folder,
        requirements,
        "compile",
        "--quiet",
        "--generate-hashes",
        "--output-file",
        result.name,
        *options,
    )
    with result.open("rb") as file:
        wheels = map(_wheel, tomllib.load(file).get("packages", ()))
    return tuple(wheel for wheel in wheels if wheel is not None)


def _wheel(package: dict[str, Any]) -> Wheel | None:
    name = package["name"]
    files = [
        file
        for file in package.get("wheels", ())
        if _FOR_LINUX.search(file.get("name") or file.get("path") or file["url"].partition("?")[0])
    ]
    if not files:
        return None
    hashes = {f"sha256:{file['hashes']['sha256']}" for file in files if "sha256" in file.get("hashes", ())}
    if not hashes:
        raise InstallError(f"The index gives no SHA-256 for {inert(name)}. Use an index that does.")
    marker = package.get("marker", _SUPPORTED).removeprefix(f"{_SUPPORTED} and ")
    condition = "" if marker == _SUPPORTED else f" ; {marker}"
    return Wheel(f"{name}=={package['version']}{condition}", tuple(sorted(hashes)))


def _uv(folder: Path, lines: Sequence[str], verb: str, *options: str) -> None:
    # uv looks upwards for a project's settings and stops at the first file. The user's own still apply.
    (folder / "uv.toml").touch()
    (folder / "requirements.in").write_text("\n".join(lines), encoding="ascii")
    environment = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("UV_") or _SETTINGS.search(name)
    }
    walls = ["--only-binary", ":all:", "--no-sources", "--no-python-downloads", "--python", BASE_PYTHON]
    command = [_program(), "--color", "never", "pip", verb, *walls, *options, "requirements.in"]
    installer.run(command, folder, environment)


def _program() -> str:
    try:
        from uv import find_uv_bin

        return find_uv_bin()
    except (ImportError, FileNotFoundError):
        if found := shutil.which("uv"):
            return os.path.abspath(found)
    raise InstallError("Installing dependencies needs uv: pip install 'skillcell[install]'")
