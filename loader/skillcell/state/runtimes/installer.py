"""Runs uv or npm in a folder of our own, so that only the operator's settings reach it."""

import os
import signal
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from skillcell.base.errors import InstallError
from skillcell.trust.fence import fence
from skillcell_protocol import limits

# The first that an installer's output holds gives the cause. The output can quote a third party.
_CAUSES = (
    (("hash mismatch", "eintegrity"), "a download differs from its hash in the lock. Check the index"),
    (("eallow",), "a dependency comes from git or a URL. Build it yourself and pass --runtime"),
    (
        ("no usable wheels", "no wheels", "has no usable", "building from source is disabled"),
        "a dependency has no wheel for this machine. Build it yourself and pass --runtime",
    ),
    (
        ("failed to fetch", "failed to download", "econn", "enotfound", "etimedout", "eai_again", "network"),
        "the index cannot be reached. Check the connection and the installer's settings",
    ),
    (("not found in", "e404"), "the index has no package of that name. Check its spelling"),
    (
        ("no solution found", "eresolve", "etarget"),
        "no set of versions fits them and this machine. Name the versions with --with",
    ),
)


def run(command: Sequence[str], folder: Path, environment: Mapping[str, str]) -> None:
    try:
        process = subprocess.Popen(
            command,
            cwd=folder,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
    except OSError as error:
        raise InstallError(f"{command[0]} cannot be started: {error.strerror}. Install it again.") from None
    with process:
        try:
            output = process.communicate(timeout=limits.INSTALL_SECONDS)[0].decode(errors="replace")
        except subprocess.TimeoutExpired:
            raise InstallError(f"Installing took over {limits.INSTALL_SECONDS:g} s. Try again.") from None
        finally:
            if process.returncode is None:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
    if process.returncode != 0:
        name = os.path.basename(command[0])
        said = " ".join(output.lower().split())
        causes = (cause for signs, cause in _CAUSES if any(sign in said for sign in signs))
        cause = next(causes, f"{name} ended with status {process.returncode}")
        detail = fence(output[-limits.DETAIL_LENGTH :], name, "")
        raise InstallError(f"The dependencies cannot be installed: {cause}.", detail)
