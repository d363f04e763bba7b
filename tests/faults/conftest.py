import ctypes
import gc
import os
import shutil
from contextlib import suppress
from types import SimpleNamespace

import pytest

from faults import kits
from skillcell import Grants, Loader, Policy
from support import children, descendants, eventually, is_running

_PR_SET_CHILD_SUBREAPER = 36


@pytest.fixture(scope="session")
def _approved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("kits")
    (folder / "out").mkdir()
    (folder / "scripts").mkdir()
    files = {"sealed.py": kits.COUNTER, "other.py": kits.COUNTER, "jailed.py": kits.JAILED}
    for name, text in (files | {f"scripts/{name}": text for name, text in kits.SCRIPTS.items()}).items():
        (folder / name).write_text(text)
    sources = {name.removesuffix(".py"): str(folder / name) for name in (*files, "scripts")}
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SKILLCELL_HOME", str(folder / "home"))
        with Loader(Policy(spares=0), prestart=()) as loader:
            for name, source in sources.items():
                grants = Grants(write=[folder / "out"]) if name == "jailed" else None
                loader.approve(source, digest=loader.inspect(source).digest, grants=grants)
                loader.load(source)
    return SimpleNamespace(**sources, out=folder / "out", home=folder / "home")


@pytest.fixture
def kit(_approved, home):
    """The paths of approved packages. After the test no process, descriptor or scratch folder may be left."""
    shutil.copytree(_approved.home, home, dirs_exist_ok=True)
    gc.collect()
    processes, descriptors = set(children(os.getpid())), _descriptors()
    # An orphan then becomes this process's child, where it can be found.
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)

    def strays():
        return set(children(os.getpid())) - processes

    try:
        yield SimpleNamespace(**vars(_approved), strays=lambda: list(filter(is_running, strays())))
        eventually(lambda: not any(map(is_running, strays())))
        assert list(home.glob("cache/jails/*")) == []
        assert _descriptors() - descriptors == set()
    finally:
        for pid in strays():
            for each in (*descendants(pid), pid):
                kits.send(each)
        for pid in strays():
            with suppress(ChildProcessError):
                os.waitpid(pid, 0)
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 0, 0, 0, 0)


def _descriptors():
    held = set()
    for name in os.listdir("/proc/self/fd"):
        with suppress(FileNotFoundError):
            held.add(os.readlink(f"/proc/self/fd/{name}"))
    return held
