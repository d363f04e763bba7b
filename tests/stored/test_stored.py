"""What users stored opens, whole, in every later release. A format version's folder never changes."""

import json
import shutil
from pathlib import Path

import pytest

from skillcell import Grants, Loader, Policy, TrustedKey, UntrustedManifestError
from skillcell.state.lock import Lock
from support import approved, returning


@pytest.fixture
def project(tmp_path):
    return shutil.copytree(Path(__file__).with_name("1"), tmp_path / "project")


def test_lock_1_still_approves_and_revokes(project):
    with Loader(lock=project / "skillcell.lock") as loader:
        assert loader.load(project / "skills/kit.py").call("double", {"number": 4}) == 8
        with pytest.raises(UntrustedManifestError, match="revoked"):
            loader.load(project / "skills/gone")


def test_lock_1_keeps_every_term_when_it_is_written_again(project, package):
    with Loader(lock=project / "skillcell.lock") as loader:
        approved(loader, package(returning(1, "later")))
    approvals = Lock(str(project / "skillcell.lock")).read()
    guide = approvals.by_name["team-manual"]
    paths = {"read": ["/srv/data"], "write": [project / "out"]}
    assert guide.grants == Grants(
        **paths, network=["example.com:443"], env=["TOKEN"], full_python=True, exec=True
    )
    assert (guide.source, guide.alias, guide.prefix) == (str(project / "skills/guide"), "manual", "team")
    assert (guide.allow_tools, guide.prefer_keys, guide.withhold_text) == (
        ("web_search",),
        ("description",),
        True,
    )
    assert [(wheel.requirement, wheel.hashes[0][:15]) for wheel in guide.runtime.wheels] == [
        ("six==1.16.0", "sha256:8abb2f1d")
    ]
    assert (list(guide.files), guide.capabilities) == (["SKILL.md", "a.py"], ("import six",))
    assert approvals.by_name["kit"].retired[0].startswith("sha256:e76d11fa")
    assert list(approvals.revoked.values()) == ["gone"]


def test_audit_log_1_is_read_whole_and_added_to(project, cli):
    log = project / "audit.jsonl"
    stored = [json.loads(line) for line in log.read_text().splitlines()]
    with Loader(lock=project / "skillcell.lock", audit=log) as loader:
        loader.load(project / "skills/kit.py")
    *old, new = json.loads(cli("log", "--audit", log, "--json").stdout)
    assert old == stored and new["event"] == "load"
    assert {entry["event"] for entry in old} == {"refusal", "approval", "revocation", "load", "violation"}


def test_signature_1_still_stands_for_an_approval(project):
    with Loader(Policy(keys=[TrustedKey(project / "public.pem", packages=["signed"])])) as loader:
        assert "Signed text." in loader.load(project / "skills/signed").instructions
