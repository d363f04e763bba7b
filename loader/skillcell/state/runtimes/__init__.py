"""A jailed package's own dependencies: pinned at approval, and built from the pins on any machine."""

import os
from collections.abc import Iterable
from hashlib import sha256
from pathlib import Path
from shutil import which

import msgspec

from skillcell.state.runtimes import layout
from skillcell.state.runtimes.layout import Runtime
from skillcell.trust.approvals import RuntimeSpec
from skillcell_protocol.messages.dependencies import NPM, Dependencies

_SYSTEM_PATH = "/usr/local/bin:/usr/bin:/bin"


def resolve(requirements: Iterable[str]) -> RuntimeSpec:
    """Ask the operator's indexes for versions and hashes. `npm:NAME` among `requirements` goes to npm."""
    from tempfile import TemporaryDirectory

    from skillcell.state.runtimes import node, wheels

    asked = sorted({each.strip() for each in requirements})
    python = tuple(each for each in asked if not each.startswith(NPM))
    npm = tuple(each.removeprefix(NPM) for each in asked if each.startswith(NPM))
    with TemporaryDirectory(prefix="skillcell-") as name:
        folder = Path(name).resolve()
        pinned = wheels.pin(python, folder) if python else ()
        return RuntimeSpec(python, pinned, npm, node.pin(npm, folder) if npm else ())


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


def missing(needs: Dependencies, runtime: Runtime | None = None) -> tuple[list[str], list[str]]:
    """The imports and the programs that a package's code uses and its jail would lack.

    The host's own packages do not count.
    """
    installed = os.listdir(runtime.site_packages) if runtime and runtime.site_packages else ()
    modules = {name.partition(".")[0] for name in installed}
    path = f"{runtime.root}/bin:{_SYSTEM_PATH}" if runtime else _SYSTEM_PATH
    imports = [name for name in needs.imports if name not in modules]
    programs = [name for name in needs.programs if name not in ("python", "python3")]
    return imports, [name for name in programs if not which(name, path=path)]
