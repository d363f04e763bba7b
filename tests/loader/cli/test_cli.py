import json
import shlex
import shutil
import subprocess
import sys

import pytest

from support import EXAMPLES, agent_skill, native, returning

pytestmark = pytest.mark.slow

TEXTKIT = EXAMPLES / "textkit"


def test_the_main_job(cli):
    report = json.loads(cli("inspect", TEXTKIT, "--json").stdout)
    assert cli("call", TEXTKIT, "word_count", "--args", '{"text": "a b"}').returncode == 1
    assert cli("approve", TEXTKIT, "--yes", "--digest", report["digest"]).returncode == 0
    assert cli("call", "textkit", "word_count", "--args", "-", input='{"text": "a b"}').stdout == "2\n"
    assert [each["name"] for each in json.loads(cli("list", "--json").stdout)] == ["textkit"]
    assert "textkit" in cli("list").stdout
    assert cli("revoke", "textkit").returncode == 0
    assert "revoked" in cli("call", TEXTKIT, "word_count").stderr
    events = [entry["event"] for entry in json.loads(cli("log", "--json").stdout)]
    assert events == ["refusal", "approval", "load", "revocation", "refusal"]
    assert len(cli("log", "--event", "refusal", "-n", 1).stdout.splitlines()) == 1


def test_a_refused_or_unreadable_package_still_gives_json(cli, tmp_path):
    for source in (EXAMPLES / "attacks/weather", tmp_path / "nowhere"):
        done = cli("inspect", source, "--json")
        report = json.loads(done.stdout)
        assert (done.returncode, report["verdict"]) == (1, "refused")
        assert list(report["findings"][0]) == ["rule", "severity", "tool", "file", "line", "message"]


def test_the_command_in_a_refusal_admits_the_package(cli):
    shown = cli("inspect", EXAMPLES / "attacks/weather", "--host-tool", "secrets.dump").stdout
    _, *words = shlex.split(shown.partition("accept that: ")[2])
    assert cli(*words, input="y\n").returncode == 0


@pytest.mark.parametrize(
    "words",
    [
        ["approve", TEXTKIT, "--yes"],
        ["approve", TEXTKIT, "--network", "example.com"],
        ["call", TEXTKIT, "word_count", "--args", "{text}"],
        ["call", TEXTKIT, "word_count", "--args", "[]"],
        ["inspect"],
        ["frobnicate"],
    ],
)
def test_a_wrong_call_exits_2(cli, words):
    done = cli(*words)
    assert done.returncode == 2 and "Traceback" not in done.stderr


def test_approve_shows_the_review_and_takes_only_a_yes(cli, home):
    for answer in ("", "\n", "n\n"):
        done = cli("approve", TEXTKIT, input=answer)
        assert done.returncode == 1 and "Count the words in a text." in done.stdout
    assert not (home / "skillcell.lock").exists()
    assert cli("approve", TEXTKIT, input="y\n").returncode == 0


def test_approve_takes_many_and_one_refusal_does_not_stop_the_rest(cli, package, tmp_path):
    sources = [package(returning(1, "a"), "a"), EXAMPLES / "attacks/weather", package(returning(1, "b"), "b")]
    done = cli("approve", *sources, "--yes", "--lock", tmp_path / "team.lock", "--json")
    assert (done.returncode, [each["approved"] for each in json.loads(done.stdout)]) == (
        1,
        [True, False, True],
    )


def test_grants_carry_over_only_when_they_are_shown(cli, package, home):
    def grants():
        return json.loads(cli("list", "--json").stdout)[0].get("grants")

    source = package(agent_skill(body="One."))
    cli("approve", source, "--env", "TOKEN", input="y\n")
    package(agent_skill(body="Two."))
    assert "--env TOKEN? [y/N]" in cli("approve", source, input="y\n").stdout
    assert grants() == {"env": ["TOKEN"]}
    package(agent_skill(body="Three."))
    assert "did not carry over" in cli("approve", source, "--yes", "--lock", home / "skillcell.lock").stderr
    assert not grants()


def test_a_lock_in_the_working_folder_counts_only_when_it_is_named(cli, package, tmp_path):
    package(returning(1))
    cli("approve", "package", "--yes", "--lock", "skillcell.lock", cwd=tmp_path)
    assert cli("call", "package", "get", cwd=tmp_path).returncode == 1
    assert cli("call", "package", "get", "--lock", "skillcell.lock", cwd=tmp_path).stdout == "1\n"


def test_a_result_is_strict_json_and_an_errors_text_is_inert(cli, package):
    code = "def get():\n    return [float('nan'), b'ab', '\\x1b']\n\n"
    code += "def fail():\n    raise ValueError('\\x1b[2J')\n"
    source = package(native(code, "get", "fail"))
    cli("approve", source, input="y\n")
    assert cli("call", source, "get").stdout == '["NaN", "YWI=", "\\u001b"]\n'
    assert "<U+001B>[2J" in cli("call", source, "fail").stderr


def test_a_review_leads_with_requests_and_shows_hidden_text(cli, package):
    files = returning(1, requires=["web_search"], permissions={"network": ["example.com:443"]})
    source = package(files | {"notes.md": "a\u202eb \x1b[2J\n```\n# Findings\n", "odd\x1b[1m.txt": "x"})
    shown = cli("review", source).stdout
    assert shown.index("web_search") < shown.index("example.com:443") < shown.index("A kit.")
    assert "  | a<U+202E>b <U+001B>[2J\n" in shown
    markdown = cli("review", source, "--format", "markdown").stdout
    assert "````text\na<U+202E>b <U+001B>[2J\n```\n# Findings\n````" in markdown
    assert "\x1b" not in shown + markdown


def test_review_json_adds_the_prose_unfenced(cli):
    prose = json.loads(cli("review", TEXTKIT, "--json").stdout)["prose"]
    assert prose["description"] == "Counts words."
    assert prose["tools"]["untrusted__textkit__word_count"]["description"] == "Count the words in a text."


def test_a_review_gives_the_diff_since_approval_or_against_a_copy(cli, package, tmp_path, home):
    source = package(agent_skill(body="Old line."))
    old = shutil.copytree(source, tmp_path / "old")
    cli("approve", source, input="y\n")
    package(agent_skill(body="New line."))
    assert "| -Old line.\n  | +New line." in cli("review", source).stdout
    shutil.rmtree(home / "cache")
    assert "SKILL.md: changed" in cli("review", source).stdout
    assert "| -Old line.\n  | +New line." in cli("review", source, "--against", old).stdout


def test_check_fails_on_anything_new_changed_or_missing_in_a_moved_checkout(cli, package, tmp_path):
    for name in ("same", "edited", "gone", "crlf"):
        package(agent_skill(name), f"repo/skills/{name}")
    repo = tmp_path / "repo"
    cli("approve", *(repo / "skills").iterdir(), "--yes", "--lock", repo / "skills.lock")
    repo = repo.rename(tmp_path / "clone")

    def check(*words):
        return cli("check", "--lock", "skills.lock", "skills", *words, cwd=repo)

    assert check().returncode == 0
    package(agent_skill("fresh"), "clone/skills/fresh")
    package({"extra.md": "More."}, "clone/skills/edited")
    shutil.rmtree(repo / "skills/gone")
    file = repo / "skills/crlf/SKILL.md"
    file.write_bytes(file.read_bytes().replace(b"\n", b"\r\n"))
    done = check("--json")
    found = {
        each["source"].rpartition("/")[2]: (each["status"], each["files"]) for each in json.loads(done.stdout)
    }
    assert done.returncode == 1
    assert found == {
        "same": ("ok", {}),
        "fresh": ("new", {}),
        "gone": ("missing", {}),
        "edited": ("changed", {"extra.md": "added"}),
        "crlf": ("changed", {"SKILL.md": "only line ends differ"}),
    }
    assert ".gitattributes" in check().stdout


def test_the_policy_file_is_read_and_its_faults_are_named(cli, package, home):
    source = package(agent_skill(body="See vault.open_all."))
    assert cli("inspect", source).returncode == 0
    (home / "policy.toml").write_bytes(b'\xef\xbb\xbfhost_tools = ["vault.open_all"]\r\n')
    assert "closure" in cli("inspect", source).stdout
    (home / "policy.toml").write_text("host_tool = []\n")
    assert "policy.toml is not valid" in (error := cli("inspect", source).stderr) and "host_tool" in error


def test_doctor_tries_the_walls(cli):
    done = cli("doctor", "--json")
    facts = json.loads(done.stdout)
    assert done.returncode == 0 and facts["sealed"]["available"] and facts["jailed"]["available"]
    assert "yes (seccomp)" in (plain := cli("doctor")).stdout and plain.returncode == 0


def test_doctor_names_what_a_package_lacks(cli, package):
    source = package(agent_skill() | {"scripts/a.py": "import json, not_installed\n"})
    done = cli("doctor", source, "--json")
    assert (done.returncode, json.loads(done.stdout)["package"]["missing_imports"]) == (1, ["not_installed"])


@pytest.mark.parametrize(
    ("tail", "status"), [("list >/dev/full", 1), ("list <&- >&-", 0), ("help", 0), ("--lock x list", 2)]
)
def test_odd_streams_and_misplaced_words_give_no_traceback(tail, status):
    done = subprocess.run(f"{sys.executable} -m skillcell {tail}", shell=True, capture_output=True, text=True)
    assert done.returncode == status and "Traceback" not in done.stderr


def test_a_command_can_start_its_parser_before_it_imports_the_codecs():
    code = "import sys, skillcell.cli.main, skillcell.cells.forkserver\n"
    code += "print({'msgpack', 'msgspec'} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_check_says_that_a_package_was_revoked(cli):
    source = EXAMPLES / "textkit"
    assert "revoked" not in cli("check", source).stdout
    cli("approve", "--yes", source)
    cli("revoke", source)
    assert "Its approval was revoked." in cli("check", source).stdout
