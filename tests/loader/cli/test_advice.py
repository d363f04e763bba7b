"""Each suggested command works when it is pasted, and each usual mistake is named."""

import json
import re
import shlex
from functools import partial

import pytest

from support import agent_skill, native, returning

pytestmark = pytest.mark.slow

LOCK = ("--lock", "our team.lock")
READER = "def get(path: str):\n    return open(path).read()\n"


@pytest.fixture
def cli(cli, tmp_path):
    (tmp_path / "job").mkdir()
    (tmp_path / "job/in.txt").write_text("data")
    return partial(cli, cwd=tmp_path)


def suggested(done, verb="approve"):
    return shlex.split(re.findall(rf"skillcell ({verb} .*)", done.stdout + done.stderr)[-1])


@pytest.mark.parametrize("first", [("call", "package", "get"), ("check", "package"), ("review", "package")])
def test_a_suggested_approval_goes_to_the_same_lock(cli, package, first):
    package(returning(1))
    assert cli(*suggested(cli(*first, *LOCK)), input="y\n").returncode == 0
    assert cli("call", "kit", "get", *LOCK).stdout == "1\n"


@pytest.mark.parametrize("first", [("scan",), ("trial", "package", "get"), ("approve", "package")])
def test_a_suggested_approval_has_the_flag_that_the_dialect_needs(cli, package, first):
    package(native("import os\ndef get():\n    return os.sep\n", "get"))
    assert cli(*suggested(cli(*first, *LOCK)), input="y\n").returncode == 0
    assert cli("call", "kit", "get", *LOCK).stdout == '"/"\n'


def test_a_refusal_repeats_the_terms_that_were_given(cli, package):
    package(agent_skill(description="First call `vault.open`."))
    refused = cli("approve", "package", "--env", "TOKEN", "--as", "mine")
    assert cli(*suggested(refused), input="y\n").returncode == 0
    (approval,) = json.loads(cli("list", "--json").stdout)
    assert (approval["name"], approval["grants"]) == ("mine", {"env": ["TOKEN"]})


def test_what_a_package_asks_for_leads_to_its_flags(cli, package, tmp_path):
    package(native(READER, "get", permissions={"read": [str(tmp_path / "job")]}))
    refused = cli("approve", "package")
    assert "it asks for --read" in refused.stderr
    assert cli(*suggested(cli(*suggested(refused, "review"))), input="y\n").returncode == 0
    arguments = json.dumps({"path": str(tmp_path / "job/in.txt")})
    assert cli("call", "kit", "get", "--args", arguments).stdout == '"data"\n'


def test_a_function_that_a_wall_stopped_leads_to_the_log(cli, package, tmp_path):
    package(native(READER, "get"))
    cli("approve", "package", "--full-python", input="y\n")
    failed = cli("call", "kit", "get", "--args", json.dumps({"path": str(tmp_path / "job/in.txt")}))
    assert "kind=read" in cli(*suggested(failed, "log")).stdout


def test_a_missing_grant_is_added_to_the_earlier_ones(cli, package):
    package(agent_skill() | {"a.py": "print(open('job/in.txt').read())"})
    cli("approve", "package", "--env", "TOKEN", "--yes", *LOCK)
    assert cli(*suggested(cli("run", "guide", "a.py", *LOCK)), input="y\n").returncode == 0
    assert cli("run", "guide", "a.py", *LOCK).stdout == "data\n"
    assert "--env TOKEN" in cli("list", *LOCK).stdout


def test_a_failed_script_names_line_ends_or_a_dependency(cli, package):
    package(agent_skill() | {"a.sh": b"if true; then\r\n  echo a\r\nfi\r\n", "b.py": "import not_installed"})
    cli("approve", "package", "--env", "TOKEN", "--yes", *LOCK)
    assert "Windows line ends" in cli("run", "guide", "a.sh", *LOCK).stderr
    doctor = cli(*suggested(cli("run", "guide", "b.py", *LOCK), "doctor"))
    assert suggested(doctor) == ["approve", "package", "--env", "TOKEN", "--with", "PACKAGE", *LOCK]


@pytest.mark.parametrize(
    "words, status, said",
    [
        ("check --lock mistyped.lock", 1, "does not exist"),
        ("call kit get", 1, "neither a path nor a name"),
        ("call package get --timeout nan", 2, "above 0"),
        ("approve package --yes --digest sha256:4912164ffc98", 2, "whole digest"),
        ("approve package --read jbo", 1, "does not exist here"),
        ("approve .", 1, "FOLDER/*"),
        ("add example.com", 2, "https://"),
    ],
)
def test_a_usual_mistake_is_named(cli, package, words, status, said):
    package(returning(1))
    done = cli(*words.split())
    assert done.returncode == status and said in done.stderr


def test_a_function_that_lacks_a_dependency_leads_to_the_doctor(cli, package):
    package(native("import not_installed\ndef get(): ...", "get"))
    cli("approve", "package", "--full-python", input="y\n")
    assert "not_installed" in cli(*suggested(cli("call", "kit", "get"), "doctor")).stdout


def test_a_plugin_cannot_be_approved_and_its_skills_can_pass_a_check(cli, package):
    package({"plugin.json": '{"name": "kit"}', "skills/guide/SKILL.md": agent_skill()["SKILL.md"]})
    done = cli("approve", "package", "package/skills/guide", input="y\n")
    assert "can only be inspected" in done.stderr and done.stdout.count("[y/N]") == 1
    failed = cli("check", "package")
    assert failed.returncode == 1 and "--loadable" in failed.stdout
    assert cli("check", "package", "--loadable").returncode == 0


def test_a_mistyped_name_does_not_stop_the_other_revocations(cli, package):
    cli("approve", package(returning(1)), input="y\n")
    done = cli("revoke", "mistyped", "kit", "--json")
    assert (done.returncode, json.loads(done.stdout)) == (1, {"revoked": ["kit"]})


def test_no_one_is_asked_about_a_grant_that_cannot_be_given(cli, package):
    done = cli("approve", package(returning(1)), "--read", "/", input="y\n")
    assert "narrower" in done.stderr and "[y/N]" not in done.stdout


def test_a_scan_takes_its_format_from_the_outputs_name(cli, package, tmp_path):
    cli("scan", package(returning(1)), "-o", "out.sarif")
    assert json.loads((tmp_path / "out.sarif").read_text())["version"] == "2.1.0"
