import subprocess

import msgspec
import pytest

from skillcell.base.errors import InstallError
from skillcell.state import runtimes

pytestmark = pytest.mark.slow


def test_the_pinned_tree_is_rebuilt_with_its_commands(index, tmp_path):
    index.node("leaf", "1.0.0")
    index.node("leaf", "2.0.0")
    index.node("foreign", os=["darwin"])
    code = "#!/usr/bin/env node\nconsole.log(require('leaf'), require('other'))"
    needs = {"leaf": "^1", "other": "npm:leaf@^2"}
    optional = {"foreign": "*"}
    index.node(
        "@a/top", code=code, bin={"top": "index.js"}, dependencies=needs, optionalDependencies=optional
    )
    spec = runtimes.resolve(["npm:leaf@2", "npm:@a/top"])
    assert b"127.0.0.1" not in msgspec.json.encode(spec)
    index.node("leaf", "1.5.0")
    runtime = runtimes.ensure(spec, tmp_path / "cache")
    assert subprocess.check_output([f"{runtime.root}/bin/top"]) == b"leaf 1.0.0 leaf 2.0.0\n"
    assert runtime.node_modules == f"{runtime.root}/node_modules"


def test_install_scripts_stay_off(index, tmp_path, monkeypatch):
    canary = tmp_path / "canary"
    index.node("eager", scripts={"postinstall": f"touch {canary}"})
    monkeypatch.setenv("NPM_CONFIG_IGNORE_SCRIPTS", "false")
    runtimes.ensure(runtimes.resolve(["npm:eager"]), tmp_path / "cache")
    assert not canary.exists()
    subprocess.run(
        ["npm", "install", "--prefix", tmp_path / "plain", "eager"], check=True, capture_output=True
    )
    assert canary.exists()


def test_a_replaced_package_is_refused(index, tmp_path):
    index.node("leaf")
    spec = runtimes.resolve(["npm:leaf"])
    index.node("leaf", code="replaced")
    with pytest.raises(InstallError, match="differs from its hash"):
        runtimes.ensure(spec, tmp_path / "cache")


def test_a_package_cannot_depend_on_an_address(index):
    index.node("top", dependencies={"hidden": index.node("hidden")})
    with pytest.raises(InstallError, match="--runtime"):
        runtimes.resolve(["npm:top"])


@pytest.mark.parametrize("text", ["--global", "../up", "user/repo", "a@file:..", "a@..", "a.tgz", "a@b.tgz"])
def test_only_registry_names_are_taken(index, text):
    with pytest.raises(InstallError, match="is not an npm package"):
        runtimes.resolve([f"npm:{text}"])
