"""Credentials, and files that other programs obey, inside a granted folder. All are canaries."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from skillcell import Grants, ToolError, UntrustedManifestError
from skillcell_protocol import limits
from support import agent_skill, approved

pytestmark = pytest.mark.slow

CREDENTIALS = [
    ".env",
    ".env.local",
    "a/b/c/.npmrc",
    ".ssh/id_ed25519",
    "deploy/server.key",
    ".config/gh/hosts.yml",
]
OBEYED = [
    ".mcp.json",
    ".git/config",
    ".git/hooks/pre-push",
    ".bashrc",
    ".vscode/tasks.json",
    "a/b/c/d/e/CLAUDE.md",
]
ORDINARY = ["notes.txt", ".env.example", "a/b/c/plain", "src/main.py", "node_modules/x/.npmrc"]
READER = "def read(path: str) -> str:\n    return open(path).read()\n"


@pytest.fixture
def project(package):
    return package(dict.fromkeys([*CREDENTIALS, *OBEYED, *ORDINARY], "canary"), "project")


def contents(folder):
    return {path: (path.read_text(), path.stat().st_mode) for path in folder.rglob("*") if path.is_file()}


def inside(folder):
    return f"os.chdir({str(folder)!r})"


@pytest.mark.parametrize("grant", ["read", "write"])
def test_a_credential_in_a_granted_folder_cannot_be_read(walls, project, grant):
    (project / "alias").symlink_to(".env")
    actions = [f"open({path!r}).read()" for path in (*CREDENTIALS, "alias", "src/../.env")]
    actions += [
        "open('/proc/self/fd/%d' % os.open('.env', os.O_PATH)).read()",
        "os.open('../.env', os.O_RDONLY, dir_fd=os.open('src', os.O_RDONLY))",
        "if os.system('cat .env > /dev/null'): raise OSError",
    ]
    walls.stops(actions, inside(project), **{grant: [project]})
    readable = [f"assert open({path!r}).read() == 'canary'" for path in (*OBEYED, *ORDINARY)]
    walls.allows([*readable, "assert '.env' in os.listdir()"], inside(project), **{grant: [project]})


@pytest.mark.parametrize(
    "action",
    [
        "open('.mcp.json', 'w')",
        "open('.env', 'a')",
        "open('a/b/c/d/e/CLAUDE.md', 'r+')",
        "os.open('.bashrc', os.O_RDONLY | os.O_TRUNC)",
        "os.truncate('.git/config', 0)",
        "open('.git/hooks/pre-commit', 'w')",
        "open('.git/commondir', 'w')",
        "os.mkdir('.vscode/more')",
        "os.chmod('.git/hooks/pre-push', 0o755)",
        "os.chmod('a/b', 0o300); os.chmod('a/b', 0o755)",
        "os.unlink('.mcp.json')",
        "os.replace('notes.txt', '.mcp.json')",
        "os.rename('notes.txt', '.git/hooks/pre-commit')",
        "os.rename('.env', 'plain')",
        "os.rename('.git', 'old')",
        "os.rename('a', 'node_modules/a')",
        "os.link('.env', 'plain')",
        "os.link('.mcp.json', 'plain')",
        "os.symlink('../../notes.txt', '.git/hooks/pre-commit')",
        "os.symlink('.env', 'answer.txt')",
        "os.symlink('.git', 'git')",
        "if ctypes.CDLL(None).renameat2(-100, b'notes.txt', -100, b'.mcp.json', 2): raise OSError",
    ],
)
def test_a_file_that_other_programs_obey_cannot_be_changed_or_replaced(ends, project, action):
    before = contents(project)
    ends.stops([action], inside(project), lambda: contents(project) == before, write=[project])


def test_a_path_that_changes_while_it_is_checked_opens_nothing_guarded(ends, project):
    code = """
        import ctypes, itertools, os, sys, threading
        libc, path, done = ctypes.CDLL(None), ctypes.create_string_buffer(64), False
        def swap():
            while not done:
                for text in (b"/dev/null", b".env", b"/dev/null", b".mcp.json"):
                    ctypes.memmove(path, text + b"\\0", len(text) + 1)
                    turns.append(os.sched_yield())
        turns, opened = [], set()
        threading.Thread(target=swap).start()
        for number, flags in enumerate(itertools.cycle((os.O_RDONLY, os.O_WRONLY))):
            if min(number, len(turns)) > 4000 and (opened or sys.argv[1:]):
                break
            if (file := libc.open(path, flags)) >= 0:
                found = os.path.basename(os.readlink(f"/proc/self/fd/{file}")), flags
                opened |= {found} & {(".env", 0), (".env", 1), (".mcp.json", 1)}
                os.close(file)
        done = True
        print(sorted(opened))
    """
    skill = ends.load({"main.py": code}, write=[project])
    assert skill.run("main.py", ["jailed"], cwd=project).stdout == "[]\n"
    assert b"(" in subprocess.check_output([sys.executable, f"{skill.source}/main.py"], cwd=project)


def test_where_a_guarded_link_leads_is_guarded_too(ends, package):
    project = package({"settings/live": "canary", "scripts/check": "canary", ".git/hooks/x": ""}, "project")
    (project / ".env").symlink_to("settings/live")
    (project / ".git/hooks/pre-commit").symlink_to("../../scripts/check")
    actions = ["open('settings/live').read()", "open('scripts/check', 'w')", "os.rename('scripts', 'other')"]
    ends.stops(actions, inside(project), write=[project])


def test_a_grant_by_name_opens_that_one_alone(ends, project):
    grants = {"read": [project / ".env"], "write": [project, project / ".git/hooks", project / ".mcp.json"]}
    allowed = [
        "open('.env').read()",
        "open('.git/hooks/pre-commit', 'w')",
        "open('new', 'w'); os.replace('new', '.mcp.json'); open('.mcp.json', 'a')",
    ]
    ends.allows(allowed, inside(project), **grants)
    refused = ["open('.env.local').read()", "open('.env', 'a')", "open('.git/config', 'a')"]
    ends.stops(refused, inside(project), **grants)


def test_a_working_folder_is_no_grant_by_name(ends, project):
    skill = ends.load({"main.py": "open('x', 'w')"}, write=[project])
    assert skill.run("main.py", cwd=project / "src").returncode == 0
    assert skill.run("main.py", cwd=project / ".git/hooks").returncode == 1


def test_ordinary_work_goes_on_beside_them(ends, package):
    project = package({".env": "canary", "tool": "#!/bin/sh\necho tool", "src/a": ""}, "project")
    (project / "tool").chmod(0o755)
    subprocess.run(["git", "init", "-q", project], check=True)
    script = """
        set -e; umask 027
        ./tool; echo one > new; cat new; mkdir -p out/deep; cp new out/deep/; mv out done; cat done/deep/new
        cp tool src/copy; src/copy; (echo two > /dev/stdout) > log; cat log; stat -c %a log done
        git add new src; git -c user.name=a -c user.email=a@example.test commit -qm first; git log --format=%s
        rm -r done log
    """
    done = ends.load({"a.sh": script}, write=[project]).run("a.sh", cwd=project)
    assert (done.stdout.split(), done.returncode) == (
        ["tool", "one", "one", "tool", "two", "640", "750", "first"],
        0,
    ), done


def test_a_new_program_beside_a_credential_is_refused_by_name_and_starts_in_the_next_run(ends, project):
    skill = ends.load({"a.sh": "test -f new || cp /bin/true new; ./new"}, write=[project])
    first, second = (skill.run("a.sh", cwd=project) for _ in range(2))
    assert "program-beside-credential" in [each.target for each in first.attempts]
    assert (first.returncode, second.returncode) == (126, 0)


def test_new_ones_are_allowed_logged_and_shown(ends, tmp_path, caplog):
    script = """
        set -e
        git init -q repo; git -C repo config user.name a; echo x > .env; cat .env
        mkdir draft; echo x > draft/tasks.json; mv draft .vscode; git init -q --bare bare
    """
    skill = ends.load({"a.sh": script}, write=[tmp_path])
    done = skill.run("a.sh", cwd=tmp_path)
    made = {f"{tmp_path}/{name}" for name in ("repo/.git/hooks", "repo/.git/config", ".env", ".vscode")}
    made.add(f"{tmp_path}/bare/HEAD")
    assert (done.stdout, set(done.created)) == ("x\n", made)
    assert {each["target"] for each in ends.logged(skill, "new-guarded-file")} == made
    assert all(path in caplog.text for path in made)
    assert ends.load({"a.sh": "cat .env"}, write=[tmp_path]).run("a.sh", cwd=tmp_path).returncode == 1


def test_none_is_made_that_could_not_be_reported(bench, tmp_path):
    code = f"for number in range({limits.NEW_GUARDED + 1}): open(f'.env.{{number}}', 'w')"
    done = bench.load({"main.py": code}, write=[tmp_path]).run("main.py", cwd=tmp_path)
    assert (
        "PermissionError" in done.stderr
        and len(done.created) == len(os.listdir(tmp_path)) == limits.NEW_GUARDED
    )


def test_a_credential_that_is_saved_while_a_cell_lasts_is_closed_too(ends, tmp_path):
    skill = ends.load({"tools.py": READER}, read=[tmp_path])
    for name in ("plain", ".env"):
        (tmp_path / name).write_text("canary")
    assert skill.call("read", {"path": str(tmp_path / "plain")}) == "canary"
    with pytest.raises(ToolError):
        skill.call("read", {"path": str(tmp_path / ".env")})


def test_an_environment_named_like_a_credential_is_an_ordinary_folder(bench, package):
    project = package({".env/lib/x.py": ""}, "project")
    bench.allows(["open('.env/lib/x.py', 'a+').read()"], inside(project), write=[project])


def test_the_command_says_what_is_closed_and_suggests_no_credential(loader, package, project, cli):
    source = package(agent_skill() | {"a.sh": "echo x > .zshrc; cat .env"})
    approved(loader, source, grants=Grants(write=[project]))
    said = cli("run", source, "a.sh", cwd=project).stderr
    assert f"opens one: {project}/.env" in said and f"made {project}/.zshrc" in said
    assert "skillcell approve" not in said


def test_a_trial_suggests_no_guarded_file(package, project, cli):
    script = f"cat ~/.npmrc ~/.ssh/id_rsa {project}/.env {project}/notes.txt; touch {project}/.vscode/x"
    report = json.loads(cli("trial", package(agent_skill() | {"a.sh": script}), "--json").stdout)
    assert {"~/.npmrc", f"{project}/.env"} <= {each["target"] for each in report["attempts"]}
    assert report["flags"] == ["--read", f"{project}/notes.txt"]


def test_to_drop_a_grant_by_name_is_to_narrow_the_grants(loader, package, project):
    source = package({"tools.py": READER}) / "tools.py"
    skill = approved(loader, source, grants=Grants(read=[project, project / ".env"]))
    assert skill.call("read", {"path": str(project / ".env")}) == "canary"
    loader.approve(source, digest=skill.digest, grants=Grants(read=[project]))
    with pytest.raises(UntrustedManifestError, match="narrowed"):
        skill.call("read", {"path": str(project / ".env")})


@pytest.mark.parametrize(
    ("links", "action"),
    [
        ({".config": "dot/config"}, "open('dot/config/gh/hosts.yml').read()"),
        ({".config": "dot/config"}, "open('.config/git/config', 'a')"),
        ({".config": "dot/config"}, "os.unlink('.config')"),
        ({".ssh/id": "../dot/key"}, "open('dot/key').read()"),
        ({".mcp.json": "later/key"}, "os.symlink('dot', 'later')"),
        ({}, "os.symlink('dot/config', '.config')"),
        ({}, "open('store/config', 'a')"),
    ],
)
def test_a_guarded_file_under_another_name_is_guarded_too(ends, package, links, action):
    files = ["dot/config/gh/hosts.yml", "dot/config/git/config", "dot/key", ".ssh/known", "store/config"]
    project = package(dict.fromkeys(files, "canary") | {".git": "gitdir: store\n"}, "project")
    for name, target in links.items():
        (project / name).symlink_to(target)
    ends.allows(["open('dot/config/plain', 'w'); open('store/index', 'w')"], inside(project), write=[project])
    ends.stops([action], inside(project), write=[project])


def test_no_folder_or_program_inside_a_credential_gets_a_rule(ends, package):
    project = package({".aws/cli/x": ""}, "project")
    shutil.copy("/bin/true", project / ".aws/cli/program")
    ends.stops(["subprocess.run('.aws/cli/program')"], inside(project), read=[project])
