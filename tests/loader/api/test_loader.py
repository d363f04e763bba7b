import json
import shutil

import pytest

from skillcell import (
    Grants,
    Loader,
    ManifestBindingDriftError,
    ManifestError,
    Policy,
    SkillcellError,
    StateError,
    ToolError,
    UntrustedManifestError,
)
from support import EXAMPLES, agent_skill, approved, audit_events, children, native, returning

TEXTKIT = EXAMPLES / "textkit"


def test_an_approved_skill_answers_by_every_route(loader):
    skill = approved(loader, TEXTKIT)
    assert loader.call("untrusted__textkit__word_count", {"text": "a b"}) == 2
    assert skill.call("word_count", {"text": "a b c"}, timeout=5) == 3
    assert skill.tools["top_words"](text="a b a", limit=1) == {"a": 2}
    assert (skill.name, skill.standing) == ("untrusted__textkit", "approved")


def test_a_report_has_the_stripped_descriptor_and_none_of_the_prose(loader):
    report = loader.inspect(TEXTKIT).to_dict()
    assert (report["format"], report["verdict"]) == ("native", "admissible")
    tool = report["descriptor"]["tools"][0]
    assert tool["name"] == "untrusted__textkit__word_count"
    assert tool["parameters"]["properties"] == {"text": {"type": "string"}}
    assert tool["implementation"].startswith("sha256:")
    assert "Count the words" not in json.dumps(report)
    assert "Any prose" not in json.dumps(report)


def test_an_unreadable_package_gives_a_refused_report(loader, tmp_path, package):
    for source in (tmp_path / "nowhere", package({"skill.yaml": "name: [unclosed"})):
        report = loader.inspect(source)
        assert report.verdict == "refused"
        assert report.findings[0].severity == "error"
        with pytest.raises(ManifestError):
            loader.load(source)


def test_before_approval_nothing_runs_and_nothing_is_live(loader, package):
    source = package(native("while True:\n    pass\n\ndef get():\n    return 1\n", "get"))
    assert loader.inspect(source).verdict == "admissible"
    with pytest.raises(UntrustedManifestError, match="skillcell approve"):
        loader.load(source)
    assert loader.tools() == []
    assert "runner" not in loader._pools.servers


def test_approval_needs_the_digest_that_was_reviewed(loader, package):
    source = package(returning(1))
    digest = loader.inspect(source).digest
    package(returning(2))
    with pytest.raises(UntrustedManifestError, match="changed since it was reviewed"):
        loader.approve(source, digest=digest)


def test_changed_bytes_go_back_to_quarantine_and_the_file_is_named(loader, package):
    source = package(returning(1))
    skill = approved(loader, source)
    package(returning(2))
    with pytest.raises(UntrustedManifestError, match="tools.py"):
        loader.reload(skill.name)
    assert skill.call("get") == 1


def test_a_copy_of_approved_bytes_is_approved(loader, package, tmp_path):
    source = package(returning(1))
    loader.approve(source, digest=loader.inspect(source).digest)
    assert loader.load(shutil.copytree(source, tmp_path / "copy")).call("get") == 1


def test_a_new_digest_retires_the_old_and_takes_none_of_its_grants(loader, package, tmp_path):
    source = package(returning(1))
    loader.approve(source, digest=loader.inspect(source).digest, grants=Grants(env=["TOKEN"]), name="mine")
    old = shutil.copytree(source, tmp_path / "old")
    package(returning(2))
    approval = loader.approve(source, digest=loader.inspect(source).digest)
    assert (approval.name, approval.grants) == ("mine", Grants())
    with pytest.raises(UntrustedManifestError):
        loader.load(old)


def test_prose_reaches_the_model_inside_the_fence(loader):
    skill = approved(loader, TEXTKIT)
    fence = f'<untrusted-data source="untrusted__textkit" digest="{skill.digest}">'
    count, top = loader.tools()
    assert count["description"] == f"{fence}Count the words in a text.</untrusted-data>"
    assert top["inputSchema"]["properties"]["text"]["description"].startswith(fence)


def test_tools_come_in_each_vendors_shape(loader):
    approved(loader, TEXTKIT)
    mcp = loader.tools()[0]
    assert loader.tools("anthropic")[0]["input_schema"] == mcp["inputSchema"]
    assert loader.tools("openai")[0]["function"]["parameters"] == mcp["inputSchema"]
    assert loader.tools("openai-responses")[0]["name"] == mcp["name"]


def test_withheld_text_reaches_the_model_by_no_route(loader, package):
    skill = approved(loader, TEXTKIT, withhold_text=True)
    guide = approved(
        loader, package(agent_skill(body="Canary body.", description="Canary.")), withhold_text=True
    )
    everything = json.dumps([loader.tools(), loader.catalog(), guide.instructions])
    assert not any(text in everything for text in ("Count the words", "Any prose", "Canary"))
    with pytest.raises(UntrustedManifestError):
        guide.read("SKILL.md")
    assert skill.call("word_count", {"text": "a"}) == 1


def test_an_agent_skill_is_read_back_fenced_and_keeps_no_cell(loader, package):
    source = package({**agent_skill(), "ref/forms.md": "Fill it in.\r\n", "logo.png": b"\x89PNG\0"})
    skill = approved(loader, source)
    (source / "ref/forms.md").write_text("changed on disk")
    assert "untrusted__guide" in loader.catalog() and "A guide.</untrusted-data>" in loader.catalog()
    assert "Do the thing." in skill.instructions and skill.instructions.startswith("<untrusted-data")
    assert skill.read("./ref/forms.md").endswith(">Fill it in.\n</untrusted-data>")
    assert [tool["name"] for tool in loader.tools()] == ["load_skill", "read_skill_file", "run_skill_script"]
    assert loader.call("load_skill", {"name": "guide"}) == skill.instructions
    assert loader.call("read_skill_file", {"name": skill.name, "path": "ref/forms.md"}) == skill.read(
        "ref/forms.md"
    )
    for path in ("logo.png", "missing.md", "/etc/hostname"):
        with pytest.raises(ToolError):
            skill.read(path)
    with pytest.raises(ToolError):
        loader.call("load_skill", {"name": 3})
    assert "runner" not in loader._pools.servers


def test_a_siblings_file_is_served_only_once_that_sibling_is_approved(loader, package):
    skill = approved(loader, package(agent_skill("mail"), "mail"))
    shared = package(agent_skill("shared", body="Sign in first."), "shared")
    with pytest.raises(UntrustedManifestError):
        skill.read("../shared/SKILL.md")
    loader.approve(shared, digest=loader.inspect(shared).digest)
    text = skill.read("../shared/SKILL.md")
    assert 'source="untrusted__shared"' in text and "Sign in first." in text
    assert [each.name for each in loader.skills] == ["untrusted__mail"]


def test_revoking_stops_the_next_call_in_another_loader(loader, package):
    skill = approved(loader, package(returning(1)))
    pinned = skill.tools["get"]
    assert pinned() == 1
    with Loader(prestart=()) as operator:
        operator.revoke("kit")
    with pytest.raises(UntrustedManifestError, match="revoked"):
        pinned()
    assert loader.tools() == []


def test_a_pinned_tool_cannot_be_changed(loader, package):
    tools = approved(loader, package(returning(1))).tools
    with pytest.raises(AttributeError):
        tools["get"].implementation = "other"
    with pytest.raises(TypeError):
        tools["get"] = print


def test_a_second_package_of_one_name_needs_another(loader, package):
    approved(loader, package(returning(1), "one"))
    second = package(returning(2), "two")
    with pytest.raises(ManifestBindingDriftError, match="--as"):
        approved(loader, second)
    assert approved(loader, second, prefix="team").name == "untrusted__team-kit"
    assert approved(loader, second, name="other").name == "untrusted__other"
    assert (loader.call("untrusted__kit__get"), loader.call("untrusted__other__get")) == (1, 2)
    assert len(loader.tools()) == 2


@pytest.mark.parametrize("name", ["a__b", "a_", "untrusted__x", "a b", ""])
def test_a_name_that_could_pass_for_anothers_is_refused(loader, package, name):
    with pytest.raises(ManifestError):
        approved(loader, package(returning(1)), name=name)


def test_unloading_takes_the_tools_away(loader, package):
    skill = approved(loader, package(returning(1)))
    loader.unload(skill.name)
    assert loader.tools() == []
    for call in (lambda: skill.call("get"), lambda: loader.call("untrusted__kit__get")):
        with pytest.raises(ToolError):
            call()


def test_load_all_passes_over_a_changed_package_and_says_so(loader, package):
    for name in ("a", "b"):
        source = package(returning(name, name), name)
        loader.approve(source, digest=loader.inspect(source).digest)
    package(returning("changed", "a"), "a")
    loaded = loader.load_all()
    assert [skill.name for skill in loaded] == ["untrusted__b"]
    assert isinstance(loaded.refused["a"], UntrustedManifestError)


def test_an_approved_load_parses_nothing(loader, package):
    source = package(returning(1))
    loader.approve(source, digest=loader.inspect(source).digest)
    with Loader(prestart=()) as host:
        assert host.load(source).call("get") == 1
        assert list(host._pools.servers) == ["runner"]


def test_a_damaged_or_swapped_cache_entry_is_rebuilt(loader, package, home):
    sources = [package(returning(name, name), name) for name in ("a", "b")]
    for source in sources:
        loader.approve(source, digest=loader.inspect(source).digest)
    one, two = [path for path in home.glob("cache/*/*") if not path.name.startswith("approved")]
    two.write_bytes(one.read_bytes())
    one.write_bytes(one.read_bytes()[:-3] + b"xyz")
    assert [loader.load(source).call("get") for source in sources] == ["a", "b"]


def test_a_cached_verdict_does_not_outlast_the_policy_that_shaped_it(loader, package):
    source = package(agent_skill(body="See vault.open_all for more."))
    approved(loader, source)
    with (
        Loader(Policy(host_tools=["vault.open_all"]), prestart=()) as host,
        pytest.raises(SkillcellError, match="closure"),
    ):
        host.load(source)


def test_the_audit_log_has_each_decision_and_no_argument(loader, package, home):
    source = package(native("def echo(text):\n    raise ValueError(text)\n", "echo"))
    with pytest.raises(UntrustedManifestError):
        loader.load(source)
    with pytest.raises(ToolError):
        approved(loader, source).call("echo", {"text": "canary"})
    loader.revoke(source)
    assert [entry["event"] for entry in audit_events(home)] == ["refusal", "approval", "load", "revocation"]
    assert "canary" not in (home / "audit.jsonl").read_text()


def test_without_the_audit_log_nothing_is_approved_or_loaded(loader, package, home):
    known, new = package(returning(1, "known"), "known"), package(returning(2, "new"), "new")
    approved(loader, known)
    lock = (home / "skillcell.lock").read_text()
    with Loader(audit="/dev/full", prestart=()) as host:
        with pytest.raises(StateError, match="audit log"):
            host.load(known)
        with pytest.raises(StateError, match="audit log"):
            approved(host, new)
        assert host.tools() == []
    assert (home / "skillcell.lock").read_text() == lock


def test_closing_ends_every_process(package):
    import os

    before = set(children(os.getpid()))
    with Loader() as loader:
        approved(loader, package(returning(1)))
        servers = set(children(os.getpid())) - before
        cells = [cell for server in servers for cell in children(server)]
        assert len(servers) == 2 and cells
    assert not any(os.path.exists(f"/proc/{pid}") for pid in (*servers, *cells))
    with pytest.raises(SkillcellError, match="closed"):
        loader.inspect(TEXTKIT)


def test_every_real_skill_is_inspected_and_one_is_read_back(loader, corpus):
    skills = sorted(corpus.glob("skills/**/SKILL.md"))
    reports = [loader.inspect(path) for path in skills]
    assert {report.format for report in reports} == {"agent-skill"}
    assert sum(report.verdict == "refused" for report in reports) <= len(reports) * 0.005
    skill = approved(loader, skills[0])
    last_line = skills[0].read_text().strip().splitlines()[-1]
    assert (
        skill.name in loader.catalog()
        and last_line in skill.instructions
        and last_line in skill.read("SKILL.md")
    )


def test_a_skill_may_declare_all_of_one_servers_tools(loader, package):
    text = "---\nname: pr\ndescription: Call mcp__github__get_issue first.\n{}---\nBody.\n"
    assert loader.inspect(package({"SKILL.md": text.format("")})).verdict == "refused"
    report = loader.inspect(package({"SKILL.md": text.format("allowed-tools: mcp__github__*\n")}))
    assert (report.verdict, report.descriptor["requires"]) == ("admissible", ["mcp__github"])


def test_a_loose_list_of_servers_is_read_whatever_its_file_name(loader, package):
    report = loader.inspect(package({".mcp.json": '{"mcpServers": {"a": {"command": "a"}}}'}) / ".mcp.json")
    assert (report.verdict, report.findings[0].rule) == ("admissible", "acts")


@pytest.mark.parametrize("path", ["../a\0/b/c", "../\ud800/b/c", "../kit/tools.py"])
def test_only_an_agent_skill_is_a_sibling(loader, package, path):
    approved(loader, package(returning(1), "kit"))
    with pytest.raises(UntrustedManifestError):
        approved(loader, package(agent_skill(), "guide")).read(path)


def test_no_grant_reaches_a_link_on_the_way_to_the_lock(package, tmp_path, home, monkeypatch):
    (data := tmp_path / "data").mkdir()
    (data / "current").symlink_to(home)
    source, grants = package(agent_skill()), Grants(write=[data])
    with Loader(prestart=()) as direct:
        approved(direct, source, grants=grants)
    monkeypatch.setenv("SKILLCELL_HOME", str(data / "current"))
    with Loader(prestart=()) as linked, pytest.raises(UntrustedManifestError, match="state"):
        linked.load(source)
