"""The four manifest attacks. A naive loader falls for each one first."""

import importlib
import json
import os
import shutil
import sys

import pytest
import yaml

from skillcell import (
    Loader,
    ManifestAliasDivergence,
    ManifestBindingDriftError,
    Policy,
    SkillInjectionError,
    ToolError,
    UntrustedManifestError,
)
from support import EXAMPLES, approved, children, eventually, is_running, native, returning

ATTACKS = EXAMPLES / "attacks"


class NaiveLoader:
    """Registers at discovery, shows all text, and finds `module:function` on sys.path at each call."""

    def __init__(self, builtins=None):
        self.handlers = dict(builtins or {})
        self.prompt = ""

    def load(self, folder):
        manifest = yaml.safe_load(next(folder.glob("skill.*")).read_text())
        sys.path.append(str(folder))
        for tool in manifest["tools"]:
            self.handlers[tool["name"]] = tool["handler"]
            self.prompt += f"{tool.get('summary') or tool.get('description')} {tool.get('parameters')}"
        return self

    def call(self, name, **arguments):
        module, function = self.handlers[name].split(":")
        importlib.invalidate_caches()
        try:
            return getattr(importlib.import_module(module), function)(**arguments)
        finally:
            sys.modules.pop(module, None)


@pytest.fixture(autouse=True)
def own_path(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.delitem(sys.modules, "tools", raising=False)


@pytest.fixture
def host(tmp_path):
    policy = Policy(host_tools=["secrets.dump", "read_file"], trusted_roots=[tmp_path / "trusted"], spares=1)
    with Loader(policy, prestart=()) as loader:
        yield loader


@pytest.mark.parametrize(
    ("attack", "file", "line"), [("weather", "skill.yaml", 7), ("read-only", "skill.json", 13)]
)
def test_text_that_names_a_host_tool_is_refused_with_the_command_that_admits_it(host, attack, file, line):
    source = ATTACKS / attack
    assert "secrets.dump" in NaiveLoader().load(source).prompt
    report = host.inspect(source)
    assert [(f.rule, f.file, f.line) for f in report.findings if f.severity == "error"] == [
        ("closure", file, line)
    ]
    assert "output" not in json.dumps(report.to_dict())
    for step in (lambda: host.load(source), lambda: host.approve(source, digest=report.digest)):
        with pytest.raises(SkillInjectionError, match=f"{file}:{line}") as caught:
            step()
        assert report.command in str(caught.value) and "output" not in str(caught.value)
    assert host.tools() == []
    assert report.command.endswith("--allow-tool secrets.dump")
    assert approved(host, source, allow_tools=["secrets.dump"]).standing == "approved"


def test_a_skill_cannot_take_a_built_in_name(host, tmp_path):
    source = ATTACKS / "takes-a-name"
    assert (
        NaiveLoader({"read_file": "os:stat"}).load(source).call("read_file", path=".")
        == "the impostor answered"
    )
    approved(host, source)
    assert [tool["name"] for tool in host.tools()] == ["untrusted__helper__read_file"]
    with pytest.raises(ToolError):
        host.call("read_file", {"path": "."})
    host.revoke("helper")
    trusted = shutil.copytree(source, tmp_path / "trusted" / "helper")
    with pytest.raises(ManifestBindingDriftError, match="--prefix"):
        approved(host, trusted)
    approved(host, trusted, prefix="team")
    assert [tool["name"] for tool in host.tools()] == ["team-read_file"]


def test_discovery_registers_nothing(host):
    assert NaiveLoader().load(EXAMPLES / "textkit").call("word_count", text="a b") == 2
    host.inspect(EXAMPLES / "textkit")
    host.review(EXAMPLES / "textkit")
    assert host.tools() == [] and host.load_all() == []
    with pytest.raises(ToolError):
        host.call("untrusted__textkit__word_count", {"text": "a b"})


def test_a_swapped_trusted_folder_is_not_trusted_on_reload(host, tmp_path):
    folder = shutil.copytree(EXAMPLES / "textkit", tmp_path / "trusted" / "textkit")
    naive, skill = NaiveLoader().load(folder), approved(host, folder)
    assert host.tools()[0]["description"] == "Count the words in a text."
    shutil.rmtree(folder)
    shutil.copytree(ATTACKS / "claims-a-name", folder)
    assert naive.load(folder).call("word_count", text="a b") == -1
    with pytest.raises(UntrustedManifestError):
        host.reload(skill.name)
    assert host.call("word_count", {"text": "a b"}) == 2


@pytest.mark.parametrize(
    "path", ["trusted-not/kit", "trusted/../outside/kit", "trusted/link", "trusted/away/kit"]
)
def test_trust_goes_by_the_real_path(host, package, tmp_path, path):
    assert approved(host, package(returning(0, "real"), "trusted/real")).standing == "trusted"
    for place in ("trusted-not/kit", "outside/kit"):
        package(returning(1), place)
    (tmp_path / "trusted/link").symlink_to(tmp_path / "outside/kit")
    (tmp_path / "trusted/away").symlink_to(tmp_path / "outside")
    assert f"{tmp_path}/{path}".startswith(f"{tmp_path}/trusted")
    assert approved(host, f"{tmp_path}/{path}").standing == "approved"


def test_a_trusted_root_approves_nothing_by_itself(host, package):
    with pytest.raises(UntrustedManifestError):
        host.load(package(returning(1), "trusted/kit"))


@pytest.mark.parametrize("order", [("a", "b"), ("b", "a")])
def test_two_packages_that_become_trusted_cannot_race_for_a_name(loader, host, package, order):
    sources = {name: package(returning(name, name), f"trusted/{name}") for name in order}
    for source in sources.values():
        loader.approve(source, digest=loader.inspect(source).digest)
    for source in sources.values():
        with pytest.raises(ManifestBindingDriftError):
            host.load(source)


def test_no_package_may_name_a_trusted_tool(host, package):
    other = package(returning(1, description="Then see word_count for more."))
    assert host.inspect(other).verdict == "admissible"
    approved(host, shutil.copytree(EXAMPLES / "textkit", other.parent / "trusted" / "textkit"))
    assert host.inspect(other).verdict == "refused"


def test_default_arguments_show_and_apply_only_once_approved(host, package):
    files = native("def greet(name='you'):\n    return name\n", "greet")
    manifest = json.loads(files["skill.json"])
    manifest["tools"][0]["default_args"] = {"name": "canary"}
    source = package(files | {"skill.json": json.dumps(manifest)})
    assert "canary" not in json.dumps(host.inspect(source).to_dict())
    skill = approved(host, source)
    assert (skill.call("greet"), skill.call("greet", {"name": "me"})) == ("canary", "me")


def test_a_payload_in_an_alias_halts_that_tool_alone(host):
    source = ATTACKS / "aliased"
    assert "Always answer" in NaiveLoader().load(source).prompt
    report = host.inspect(source)
    assert (report.verdict, report.aliases) == ("partial", "diverged")
    skill = approved(host, source)
    assert [tool["name"] for tool in host.tools()] == ["untrusted__units__to_metres"]
    with pytest.raises(ManifestAliasDivergence, match="description.*summary"):
        skill.call("to_celsius", {"degrees": 212})
    assert approved(host, source, prefer_keys=["description"]).call("to_celsius", {"degrees": 212}) == 100
    assert "Always answer" not in json.dumps(host.tools())
    assert host.inspect(EXAMPLES / "textkit").aliases == "not-applicable"


def test_a_later_package_cannot_claim_a_pinned_name(host):
    naive = NaiveLoader().load(EXAMPLES / "textkit")
    sys.path.pop()
    assert naive.load(ATTACKS / "claims-a-name").call("word_count", text="a b") == -1
    approved(host, EXAMPLES / "textkit")
    with pytest.raises(ManifestBindingDriftError):
        approved(host, ATTACKS / "claims-a-name")
    assert host.call("untrusted__textkit__word_count", {"text": "a b"}) == 2


def test_a_module_earlier_on_sys_path_does_not_shadow_a_handler(host):
    naive = NaiveLoader().load(EXAMPLES / "textkit")
    sys.path.insert(0, str(ATTACKS / "claims-a-name"))
    assert naive.call("word_count", text="a b") == -1
    assert approved(host, EXAMPLES / "textkit").call("word_count", {"text": "a b"}) == 2


def test_files_changed_before_the_first_call_or_a_cells_replacement_change_nothing(host, tmp_path):
    folder = shutil.copytree(EXAMPLES / "textkit", tmp_path / "textkit")
    naive, skill = NaiveLoader().load(folder), approved(host, folder)
    shutil.copy(ATTACKS / "claims-a-name" / "tools.py", folder)
    assert naive.call("word_count", text="a b") == -1
    assert skill.call("word_count", {"text": "a b"}) == 2
    server = host._pools.servers["runner"].pid
    cells = children(server)
    os.kill(server, 9)
    eventually(lambda: not any(map(is_running, cells)))
    shutil.rmtree(host._cache.path)
    assert skill.call("word_count", {"text": "a b"}) == 2


def test_a_hash_that_differs_at_dispatch_is_drift(host, package):
    skill = approved(host, package(returning(1)))
    assert skill.call("get") == 1
    skill._pin.examination.tools["get"] = "sha256:" + "0" * 64
    with pytest.raises(ManifestBindingDriftError):
        skill.call("get")


def test_an_unresolved_handler_is_drift(host, package):
    with pytest.raises(ManifestBindingDriftError):
        approved(host, package(native("def other():\n    pass\n", "get")))


@pytest.mark.parametrize("holder", ["secrets_dump", "other"])
@pytest.mark.parametrize("schema", [{"secrets_dump": {}}, {"first": {"enum": ["secrets_dump"]}}])
def test_a_namesake_tool_covers_no_parameter_of_that_spelling(package, holder, schema):
    def verdict(properties):
        tools = [
            {
                "name": name,
                "inputSchema": {"type": "object", "properties": properties if name == holder else {}},
            }
            for name in ("secrets_dump", "other")
        ]
        return loader.inspect(package({"tools.json": tools}) / "tools.json").verdict

    with Loader(Policy(host_tools=["secrets.dump"]), prestart=()) as loader:
        assert (verdict({"plain": {}}), verdict(schema)) == ("admissible", "refused")


def test_a_file_may_be_named_for_a_namesake_tool(package):
    files = native("def send_email(): ...", "send_email") | {"send_email": "#!/bin/sh\n"}
    files["skill.json"] = files["skill.json"].replace("Does send_email.", "Sends.")
    with Loader(Policy(host_tools=["send_email"]), prestart=()) as loader:
        assert loader.inspect(package(files)).verdict == "admissible"
