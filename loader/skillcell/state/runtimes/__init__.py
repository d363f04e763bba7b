"""A jailed package's own dependencies: pinned at approval, and built from the pins on any machine."""

import os
from collections.abc import Iterable
from hashlib import sha256
from pathlib import Path
from shutil import which
from typing import NamedTuple

import msgspec

from skillcell.state.runtimes import layout
from skillcell.state.runtimes.layout import Runtime
from skillcell.trust.approvals import RuntimeSpec
from skillcell_protocol.messages.dependencies import NPM, Dependencies

_SYSTEM_PATH = "/usr/local/bin:/usr/bin:/bin"


class Missing(NamedTuple):
    imports: tuple[str, ...]
    programs: tuple[str, ...]


def resolve(requirements: Iterable[str], npm: Iterable[str] = ()) -> RuntimeSpec:
    """Ask the operator's indexes for versions and hashes. `npm:NAME` among `requirements` goes to npm."""

    from skillcell.state.runtimes import building

    asked = {each.strip() for each in requirements}
    for_node = {each for each in asked if each.startswith(NPM)}
    node = {*npm, *(each.removeprefix(NPM) for each in for_node)}
    return building.pin(tuple(sorted(asked - for_node)), tuple(sorted(node)))


def prebuilt(path: str | os.PathLike[str]) -> RuntimeSpec:
    return RuntimeSpec(path=layout.find(os.path.realpath(os.path.expanduser(path))).root)


def ensure(spec: RuntimeSpec, cache_dir: str | os.PathLike[str]) -> Runtime:
    """The runtime of `spec`, built first if the cache lacks it. Packages with equal pins share one."""
    if spec.path is not None:
        return layout.find(spec.path)
    pins = (spec.wheels, spec.node_packages, layout.BASE_PYTHON, layout.SITE_PACKAGES, os.uname().machine)
    key = sha256(msgspec.json.encode(pins)).hexdigest()[:32]
    root = os.path.join(os.path.realpath(cache_dir), "runtimes", key)
    if not os.path.isdir(root):
        from skillcell.state.runtimes import building

        building.build(spec, Path(root))
    return layout.find(root)


def missing(needs: Dependencies, runtime: Runtime | None = None) -> Missing:
    """What a package's code uses and its jail would lack. The host's own packages do not count."""
    installed = os.listdir(runtime.site_packages) if runtime and runtime.site_packages else ()
    modules = {name.partition(".")[0] for name in installed}
    path = f"{runtime.root}/bin:{_SYSTEM_PATH}" if runtime else _SYSTEM_PATH
    return Missing(
        tuple(name for name in needs.imports if name not in modules),
        tuple(
            name
            for name in needs.programs
            if name not in ("python", "python3") and not which(name, path=path)
        ),
    )
