"""From a server's package to the command that a jail runs."""

import re
from collections.abc import Mapping

import msgspec

from skillcell.base.errors import ManifestError
from skillcell.trust.approvals import RuntimeSpec
from skillcell.trust.recheck import Examination
from skillcell_protocol import wire
from skillcell_protocol.messages.servers import LAUNCH_FILE, VARIABLE, Launch

_REFERENCE = re.compile(rf"\$\{{env:({VARIABLE})\}}")


def reference(variable: str) -> str:
    return f"${{env:{variable}}}"


def referenced(*words: str) -> set[str]:
    return {name for word in words for name in _REFERENCE.findall(word)}


def launch_of(examination: Examination) -> Launch:
    launch: Launch = wire.shaped(wire.unpack_trusted(examination.packed_launch), Launch)
    return launch


def pinned_runtime(launch: Launch | None) -> RuntimeSpec | None:
    if launch is None or launch.runtime is None:
        return None
    try:
        # A jail reads all of a prebuilt runtime, so only the operator may name one.
        if "path" not in launch.runtime:
            return msgspec.convert(launch.runtime, RuntimeSpec)
    except msgspec.ValidationError:
        pass
    raise ManifestError(f"{LAUNCH_FILE}: its runtime is not a list of pins. Add the server again.")


def filled(launch: Launch, granted: Mapping[str, str]) -> tuple[list[str], dict[str, str]]:
    """The command and its variables. A reference to what is not granted becomes empty."""

    def fill(word: str) -> str:
        return _REFERENCE.sub(lambda match: granted.get(match[1], ""), word)

    return [*map(fill, launch.command)], {name: fill(value) for name, value in launch.env.items()}
