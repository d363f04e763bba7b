import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import msgspec
import pytest

from local_index import Index, tarball
from loopback import serving
from skillcell.base.errors import InstallError
from skillcell.state import runtimes
from skillcell.trust.approvals import RuntimeSpec, Wheel
from skillcell_protocol.messages.dependencies import Dependencies

pytestmark = pytest.mark.slow


def output(runtime, code):
    return subprocess.check_output([runtime.python, "-c", code], text=True).strip()


def test_pins_hold_hashes_and_no_address(index):
    leaf = index.wheel("leaf")
    index.wheel("leaf", tag="py3-none-win_amd64")
    index.wheel("windows", tag="py3-none-win_amd64")
    top = index.wheel("top", metadata=["Requires-Dist: leaf", "Requires-Dist: windows; os_name == 'nt'"])
    spec = runtimes.resolve(["top>=1"])
    assert spec == RuntimeSpec(("top>=1",), (Wheel("leaf==1.0", (leaf,)), Wheel("top==1.0", (top,))))


def test_another_machine_rebuilds_the_pinned_version_from_a_mirror(index, tmp_path, monkeypatch):
    index.wheel("leaf", "1.0")
    locked = msgspec.json.encode(runtimes.resolve(["leaf"]))
    index.wheel("leaf", "2.0")
    with serving(Index()) as mirror:
        mirror.pages, index.pages = index.pages, {}
        monkeypatch.setenv("UV_DEFAULT_INDEX", f"{mirror.url}/simple")
        runtime = runtimes.ensure(msgspec.json.decode(locked, type=RuntimeSpec), tmp_path / "other")
    assert output(runtime, "import leaf; print(leaf.VERSION)") == "1.0"
    assert output(runtime, "import importlib.util as u; print(u.find_spec('pytest'))") == "None"
    assert list(Path(runtime.site_packages).glob("__pycache__/leaf.*.pyc"))


def test_pins_cover_the_other_supported_pythons(index):
    index.wheel("newer")
    index.wheel("top", metadata=["Requires-Dist: newer; python_version >= '3.30'"])
    assert runtimes.resolve(["top"]).wheels[0].requirement == "newer==1.0 ; python_full_version >= '3.30'"


def test_a_version_with_no_wheel_for_this_machine_is_passed_over(index):
    index.wheel("leaf", "1.0")
    index.wheel("leaf", "2.0", tag="py3-none-manylinux_2_17_ppc64")
    assert [wheel.requirement for wheel in runtimes.resolve(["leaf"]).wheels] == ["leaf==1.0"]


def test_a_local_folder_of_wheels_serves(index, tmp_path, monkeypatch):
    digest = index.wheel("leaf")
    (tmp_path / "leaf-1.0-py3-none-any.whl").write_bytes(index.pages["/files/leaf-1.0-py3-none-any.whl"])
    index.pages.clear()
    monkeypatch.setenv("UV_FIND_LINKS", str(tmp_path))
    spec = runtimes.resolve(["leaf"])
    assert spec.wheels == (Wheel("leaf==1.0", (digest,)),)
    assert output(runtimes.ensure(spec, tmp_path / "cache"), "import leaf; print(leaf.VERSION)") == "1.0"


def test_a_replaced_wheel_is_refused_and_leaves_no_runtime(index, tmp_path, monkeypatch):
    index.wheel("leaf")
    spec = runtimes.resolve(["leaf"])
    index.wheel("leaf", files={"leaf.py": "replaced = True"})
    monkeypatch.setenv("UV_NO_VERIFY_HASHES", "1")
    with pytest.raises(InstallError, match="differs from its hash"):
        runtimes.ensure(spec, tmp_path / "cache")
    assert not [path for path in (tmp_path / "cache/runtimes").iterdir() if path.is_dir()]


def test_a_source_distribution_is_never_built(index, tmp_path):
    canary = tmp_path / "canary"
    files = {
        "source-1.0/pyproject.toml": '[build-system]\nrequires=[]\nbuild-backend="b"\nbackend-path=["."]',
        "source-1.0/b.py": f"open({str(canary)!r}, 'w')",
    }
    index.publish("source", "source-1.0.tar.gz", tarball(files))
    with pytest.raises(InstallError, match="no wheel for this machine"):
        runtimes.resolve(["source"])
    assert not canary.exists()
    plain = [sys.executable, "-m", "uv", "pip", "compile", "--python", sys.executable, "-"]
    subprocess.run(plain, input=b"source", capture_output=True, cwd=tmp_path)
    assert canary.exists()


def test_building_runs_nothing_that_it_installs(index, tmp_path):
    canary = tmp_path / "canary"
    code = f"import os; open({str(canary)!r}, 'w').close()\n"
    index.wheel("eager", files={"eager.pth": code, "sitecustomize.py": code, "compileall.py": code})
    spec = runtimes.resolve(["eager"])
    runtimes.ensure(spec, tmp_path / "cache")
    runtime = runtimes.ensure(spec, tmp_path / "cache")
    runtimes.missing(Dependencies(imports=("eager",)), runtime)
    runtimes.ensure(runtimes.prebuilt(runtime.root), tmp_path / "cache")
    assert not canary.exists()
    output(runtime, "")
    assert canary.exists()


def test_a_wheel_cannot_depend_on_an_address(index):
    index.wheel("hidden")
    index.wheel("top", metadata=[f"Requires-Dist: hidden @ {index.url}/files/hidden-1.0-py3-none-any.whl"])
    with pytest.raises(InstallError):
        runtimes.resolve(["top"])
    assert not [path for path in index.requests if "hidden" in path]


def test_settings_in_the_working_folder_are_ignored(index, tmp_path, monkeypatch):
    index.wheel("leaf")
    (tmp_path / "uv.toml").write_text(f'[[index]]\nurl = "{index.url}/chosen"\n')
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    runtimes.ensure(runtimes.resolve(["leaf"]), tmp_path / "cache")
    assert "/chosen/leaf/" not in index.requests
    subprocess.run([sys.executable, "-m", "uv", "pip", "compile", "-"], input=b"leaf", capture_output=True)
    assert "/chosen/leaf/" in index.requests


def test_the_operators_own_settings_choose_the_index(index, tmp_path, monkeypatch):
    index.wheel("leaf")
    monkeypatch.setenv("UV_DEFAULT_INDEX", f"{index.url}/empty")
    (tmp_path / "config/uv").mkdir(parents=True)
    (tmp_path / "config/uv/uv.toml").write_text(f'[[index]]\nurl = "{index.url}/simple"\n')
    assert runtimes.resolve(["leaf"]).wheels


@pytest.mark.parametrize(
    "text", ["--no-index", "leaf\n--no-index", "./leaf", "leaf.whl", "leaf @ file:///leaf"]
)
def test_the_host_rechecks_requirements_and_pins(index, tmp_path, text):
    with pytest.raises(InstallError, match="is not a requirement"):
        runtimes.resolve([text])
    with pytest.raises(InstallError, match="is not a requirement"):
        runtimes.ensure(RuntimeSpec(wheels=(Wheel(text, ("sha256:" + "0" * 64,)),)), tmp_path)
    with pytest.raises(InstallError, match="malformed hash"):
        runtimes.ensure(RuntimeSpec(wheels=(Wheel("leaf==1.0", (text,)),)), tmp_path)
    assert index.requests == []


@pytest.mark.parametrize(
    ("asked", "cause"),
    [(["absent"], "no package of that name"), (["leaf<1", "leaf>=1"], "no set of versions")],
)
def test_a_failure_names_its_cause_and_fences_the_installers_words(index, asked, cause):
    index.wheel("leaf")
    with pytest.raises(InstallError, match=cause) as caught:
        runtimes.resolve(asked)
    assert caught.value.detail.startswith("<untrusted-data")


def test_many_callers_share_one_build(index, tmp_path):
    index.wheel("leaf")
    spec = runtimes.resolve(["leaf"])
    index.requests.clear()
    with ThreadPoolExecutor(4) as pool:
        built = set(pool.map(lambda _: runtimes.ensure(spec, tmp_path / "cache"), range(4)))
    assert len(built) == 1
    assert index.requests.count("/simple/leaf/") == 1


def test_a_wheels_command_uses_the_runtime(index, tmp_path):
    index.wheel("tool", files={"tool.py": "def main(): print('ran')"}, commands="tool = tool:main")
    runtime = runtimes.ensure(runtimes.resolve(["tool"]), tmp_path / "a cache")
    assert subprocess.check_output(["tool"], env={"PATH": f"{runtime.root}/bin:{os.defpath}"}) == b"ran\n"
    needs = Dependencies(imports=("tool", "pytest"), programs=("tool", "sh", "no-such-program"))
    assert runtimes.missing(needs, runtime) == (["pytest"], ["no-such-program"])
    assert runtimes.missing(needs) == (["tool", "pytest"], ["tool", "no-such-program"])


def test_a_prebuilt_runtime_must_be_an_environment(tmp_path):
    with pytest.raises(InstallError, match="neither a virtual environment"):
        runtimes.prebuilt(tmp_path)
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path], check=True)
    runtime = runtimes.ensure(runtimes.prebuilt(tmp_path), tmp_path / "unused")
    assert runtime.site_packages == output(runtime, "import site; print(site.getsitepackages()[0])")
