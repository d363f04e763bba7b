"""`skillcell add` for a command, a bundle and a client's list, against registries on loopback."""

import json
import shlex
import shutil
from pathlib import Path

import pytest

from local_index import index
from servers import loader, server
from skillcell import ManifestError
from skillcell.registry.adding import move_into_place
from skillcell.registry.servers import clients, commands
from support import approved, zipped

pytestmark = pytest.mark.slow

__all__ = ["index", "loader", "server"]  # Fixtures

SECRET = "s3cret-value-0123"
NODE_SERVER = """#!/usr/bin/env node
require("readline").createInterface({input: process.stdin}).on("line", (line) => {
  const {id, method} = JSON.parse(line);
  const result = {
    "initialize": {protocolVersion: "2025-06-18"},
    "tools/list": {tools: [{name: "say", inputSchema: {type: "object"}}]},
    "tools/call": {content: [{type: "text", text: [require("leaf"), ...process.argv.slice(2)].join(" ")}]},
  }[method];
  if (result) console.log(JSON.stringify({jsonrpc: "2.0", id, result}));
});
"""


@pytest.fixture
def published(index, server, tmp_path):
    for version in ("1.0", "2.0"):
        index.wheel("standin", version, {"standin.py": server.code}, commands="standin = standin:main")
    index.wheel("helper")
    index.node("leaf")
    scripts = {"postinstall": f"touch {tmp_path}/canary"}
    needs = {"leaf": "*"}
    index.node("@a/srv", code=NODE_SERVER, bin={"mcp-srv": "index.js"}, dependencies=needs, scripts=scripts)
    return index


def follow(cli, done):
    """Run the command that ends this output."""
    assert done.returncode == 0, done.stdout + done.stderr
    verb, *words = shlex.split(done.stdout.rpartition("skillcell ")[2])
    return cli(verb, *words, input="y\n")


def facts(cli, name, *variables):
    done = cli("call", name, "act", "--args", json.dumps({"what": "facts", "value": variables}))
    return json.loads(done.stdout)["structuredContent"]["value"]


def saved(home):
    files = (path for path in home.rglob("*") if path.is_file() and "runtimes" not in path.parts)
    return b"".join(path.read_bytes() for path in files)


def test_each_step_gives_the_next_and_another_machine_rebuilds_it(cli, published, tmp_path, monkeypatch):
    project = tmp_path / "project"
    places = ["--to", project / "servers", "--lock", project / "skillcell.lock"]
    added = cli("add", "srv", *places, "--", "npx", "-y", "@a/srv", "--flag")
    assert "quarantine" in added.stdout
    approval = follow(cli, follow(cli, added))
    assert "Tool untrusted__srv__say" in approval.stdout
    assert "Approved srv" in approval.stdout
    (entry,) = json.loads((project / "skillcell.lock").read_text())["packages"]
    assert [each["integrity"][:7] for each in entry["runtime"]["node_packages"]] == ["sha512-"] * 2

    published.node("leaf", "2.0.0")
    moved = shutil.move(project, tmp_path / "moved")
    monkeypatch.setenv("SKILLCELL_HOME", str(tmp_path / "other-home"))
    called = cli("call", "srv", "say", "--lock", moved / "skillcell.lock")
    assert json.loads(called.stdout) == {"content": [{"type": "text", "text": "leaf 1.0.0 --flag"}]}
    assert not (tmp_path / "canary").exists()


def test_an_update_is_explicit_and_goes_back_into_quarantine(cli, published, server, home):
    def add(version, *flags):
        return cli(
            "add", "py", *flags, "--", "uvx", "--with", "helper", f"standin@{version}", server.settings
        )

    follow(cli, follow(cli, add("1.0", "--set", "MODE=calm")))
    assert add("1.0", "--set", "MODE=calm").returncode == 0
    assert "--update" in add("2.0").stderr
    assert facts(cli, "py", "MODE")["env"] == {"MODE": "calm"}
    tried = follow(cli, add("2.0", "--update"))
    assert "quarantine" in cli("call", "py", "act").stderr
    follow(cli, tried)
    (entry,) = json.loads((home / "skillcell.lock").read_text())["packages"]
    assert [each["requirement"] for each in entry["runtime"]["wheels"]] == ["helper==1.0", "standin==2.0"]


def test_with_bounds_what_a_server_would_install(cli, published):
    added = cli("add", "py", "--json", "--with", "standin<2", "--", "uvx", "standin")
    assert "standin==1.0" in Path(json.loads(added.stdout)[0]["source"], "skillcell-server.json").read_text()


def test_a_failed_add_leaves_nothing(cli, published, home):
    assert "no package of that name" in cli("add", "a", "--", "uvx", "absent").stderr
    assert "There are: standin." in cli("add", "a", "--", "uvx", "--from", "standin", "other").stderr
    assert not (home / "packages").exists()


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("npx -y @a/b@1.2 -y x", (["npm:@a/b@1.2"], None, ["-y", "x"])),
        ("/usr/bin/npx --yes --package=a -p b -- run x", (["npm:a", "npm:b"], "run", ["x"])),
        ("uvx a@latest --from x", (["a"], "a", ["--from", "x"])),
        ("uvx 'a[b]@1.0'", (["a[b]==1.0"], "a", [])),
        ("uvx 'a>=1'", (["a>=1"], "a", [])),
        ("uvx --from a==1 --with 'b[x,y],c>1,<2' run", (["a==1", "b[x,y]", "c>1,<2"], "run", [])),
    ],
)
def test_a_command_is_read_as_its_launcher_would(command, expected):
    assert commands.parse(shlex.split(command)) == expected


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("docker run x", "npx or uvx"),
        ("npx -y", "no package"),
        ("npx -y github:a/b", "path or an address"),
        ("npx --registry=x a", "--registry"),
        ("uvx --from git+https://example.invalid/a a", "path or an address"),
        ("uvx --from a ../b", "plain name"),
    ],
)
def test_what_cannot_be_pinned_is_refused(command, cause):
    with pytest.raises(ManifestError, match=cause):
        commands.parse(shlex.split(command))


def test_a_variable_set_before_the_command_is_not_quoted():
    with pytest.raises(ManifestError, match="TOKEN") as caught:
        commands.parse(["TOKEN=canary/canary", "npx", "a"])
    assert "canary" not in str(caught.value)


def test_a_clients_list_is_taken_without_its_secrets(cli, published, server, home, tmp_path, monkeypatch):
    args = ["standin", str(server.settings), "--api-key", "another-s3cret", f"--as={SECRET}"]
    listed = {
        "My Server": {"command": "uvx", "args": args, "env": {"TOKEN": SECRET, "PATH": "/nowhere"}},
        "remote": {"url": f"https://example.invalid/?key={SECRET}"},
        "boxed": {"command": "docker", "args": ["run", "-e", f"TOKEN={SECRET}"]},
        "off": {"command": "uvx", "args": ["standin"], "disabled": True},
        "odd": [SECRET],
    }
    (config := tmp_path / "client.json").write_text(json.dumps({"mcpServers": listed}), encoding="utf-8-sig")
    added = cli("add", "--from", config)
    assert added.returncode == 1
    reasons = dict(
        line.removeprefix("skillcell: ").split(" was not taken: ") for line in added.stderr.splitlines()
    )
    assert list(reasons) == ["remote", "boxed", "off", "odd"]
    assert "remote server" in reasons["remote"]
    assert "No value of MY_SERVER_API_KEY, TOKEN was saved" in added.stdout

    monkeypatch.setenv("TOKEN", SECRET)
    monkeypatch.setenv("MY_SERVER_API_KEY", "another-s3cret")
    added.returncode = 0
    approval = follow(cli, tried := follow(cli, added))
    seen = facts(cli, "My-Server", "TOKEN")
    assert (seen["argv"], seen["env"]) == (args[2:], {"TOKEN": SECRET})
    assert "s3cret" not in added.stdout + added.stderr + tried.stdout + approval.stdout
    assert b"s3cret" not in saved(home)


@pytest.mark.parametrize(
    ("given", "kept"),
    [
        (["--access-token=abc"], ["--access-token=${env:S_ACCESS_TOKEN}"]),
        (["--apiKey", "abc"], ["--apiKey", "${env:S_APIKEY}"]),
        (["API_KEY=abc"], ["API_KEY=${env:S_API_KEY}"]),
        (["postgres://me:abc@db/x"], ["${env:S_ARGUMENT_2}"]),
        (["--header", "Authorization: Bearer abc"], ["--header", "${env:S_HEADER}"]),
        (["--header", "Authorization: Basic abc"], ["--header", "${env:S_HEADER}"]),
        (["--header", "X-API-Key:abc"], ["--header", "${env:S_HEADER}"]),
        (["--config", '{"apiKey": "abc"}'], ["--config", "${env:S_CONFIG}"]),
        (["postgres://me:abc@${DB}/x"], ["${env:S_ARGUMENT_2}"]),
        (["postgres://me:${PW}@db/x"], ["postgres://me:${env:PW}@db/x"]),
        (["${DB}", "${env:OTHER}"], ["${env:DB}", "${env:OTHER}"]),
        (["--max-tokens", "5", "--path", "x"], ["--max-tokens", "5", "--path", "x"]),
    ],
)
def test_an_argument_that_looks_like_a_secret_becomes_a_variable(given, kept):
    assert clients.from_command("s", ["uvx", "a", *given], {}).command[2:] == kept


def test_relative_paths_keep_their_meaning(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    plan = clients.from_command("s", ["uvx", "a", ".", "--root=./absent", "stdio"], {})
    assert plan.command[2:] == [str(tmp_path), f"--root={tmp_path}/absent", "stdio"]
    assert plan.paths == [str(tmp_path)]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b'{\n// a\n"mcpServers": {}}', ":2: this is not valid JSON"),
        (b"[]", "no server"),
        (b"\n", "no server"),
        (b"\xff\xfe{", "UTF-8"),
    ],
)
def test_an_unreadable_list_names_the_file_and_the_cause(tmp_path, content, cause):
    (config := tmp_path / "client.json").write_bytes(content)
    with pytest.raises(ManifestError, match=f"client.json.*{cause}"):
        clients.entries(config)


SETTINGS = {
    "folders": {"type": "directory", "multiple": True, "required": True},
    "key": {"type": "string", "sensitive": True, "required": True},
    "loud": {"type": "boolean", "default": False},
    "unset": {"type": "string"},
}


def test_a_packed_bundle_takes_its_settings(cli, server, home, tmp_path, monkeypatch):
    env = {
        "API_KEY": "${user_config.key}",
        "AUTH": "Bearer ${user_config.key}",
        "UNSET": "${user_config.unset}",
    }
    args = ["${user_config.folders}", "--loud=${user_config.loud}", "${user_config.unset}"]
    folder = server.bundle(args, env, {"notes/SKILL.md": "\x1b[2J"}, user_config=SETTINGS)
    files = {str(path.relative_to(folder)): path.read_text() for path in folder.rglob("*.*")}
    (packed := tmp_path / "a.mcpb").write_bytes(zipped(files))
    settings = [f"folders={server.folder}", "folders=/absent", f"key={SECRET}"]
    added = cli("add", packed, *(word for each in settings for word in ("--config", each)))
    assert "No value of API_KEY was saved" in added.stdout
    monkeypatch.setenv("API_KEY", SECRET)
    follow(cli, follow(cli, added))
    seen = facts(cli, "stand-in", *env)
    assert seen["argv"] == [str(server.folder), "/absent", "--loud=false"]
    assert seen["env"] == {"API_KEY": SECRET, "AUTH": f"Bearer {SECRET}", "UNSET": None}
    assert SECRET.encode() not in saved(home)


@pytest.mark.parametrize(
    ("fields", "config", "cause"),
    [
        ({"user_config": SETTINGS}, {}, "--config folders=VALUE"),
        ({"user_config": SETTINGS}, {"folder": ["a"]}, "Its settings: folders, key"),
        ({"user_config": SETTINGS}, {"folders": ["a"], "loud": ["maybe"]}, "true or false"),
        ({"compatibility": {"platforms": ["darwin"]}}, {}, "does not run on Linux"),
        ({"server": {"type": "node"}}, {}, "no command"),
        ({"env": {"not a name": "a"}}, {}, "mcp_config"),
    ],
)
def test_a_bundle_that_cannot_start_says_why(loader, server, fields, config, cause):
    with pytest.raises(ManifestError, match=cause):
        server.plan(server.bundle(**fields), config)


def test_a_bundles_declared_dependencies_are_pinned(loader, server, published):
    entry = f"import sys, standin\nsys.argv.append({str(server.settings)!r})\nstandin.main()\n"
    files = {"pyproject.toml": '[project]\ndependencies = ["standin<2"]\n', "src/start.py": entry}
    source = server.add(files=files, server={"type": "uv", "entry_point": "src/start.py"})
    assert "standin==1.0" in Path(source, "skillcell-server.json").read_text()
    loader.trial(source, grants=server.grants)
    assert approved(loader, source, grants=server.grants).call("act", {"what": "echo"})["content"]
    with pytest.raises(ManifestError, match="pinned already"):
        approved(loader, source, with_packages=["helper"])


def test_a_servers_folder_is_one_package_to_scan_and_check(cli, server):
    server.load()
    folder = Path(server.source).parent
    assert [each["source"] for each in json.loads(cli("scan", folder, "--json").stdout)] == [server.source]
    assert cli("check", folder).returncode == 0


def test_a_failed_update_leaves_the_old_folder_in_place(tmp_path):
    (old := tmp_path / "server").mkdir()
    (old / "file").write_text("old")
    with pytest.raises(FileNotFoundError):
        move_into_place({old: tmp_path / "absent"})
    assert (old / "file").read_text() == "old"
