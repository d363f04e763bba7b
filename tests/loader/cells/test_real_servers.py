"""Published servers, installed from the package registries."""

import asyncio
import json
import os
import subprocess
import sys

import pytest
from mcp import Client, StdioServerParameters

from servers import loader
from skillcell import Grants, ToolError
from skillcell.registry.servers import adding, clients
from skillcell.state import runtimes

pytestmark = pytest.mark.index

__all__ = ["loader"]  # Fixtures

TIME = "uvx mcp-server-time@2026.10.19 --local-timezone UTC"
GIT = "uvx mcp-server-git@2026.10.19"
FILES = "npx -y @modelcontextprotocol/server-filesystem@2026.8.31"
REFUSE_THE_HANDSHAKE = """
import json, os
print(json.dumps({"id": json.loads(input())["id"], "error": {"code": -32601}}), flush=True)
os.execlp("mcp-server-time", "mcp-server-time")
"""


def admit(loader, name, words, grants):
    source = adding.add(loader, clients.from_command(name, words, {})).source
    tried = loader.trial(source, grants=grants, timeout=120)
    assert (tried.error, tried.findings) == (None, ()), tried.stderr
    loader.approve(source, digest=tried.digest, grants=grants)
    return loader.load(source)


def through(command, *calls):
    """What the official client gets for each call: whether it is an error, and its text."""

    async def main():
        parameters = StdioServerParameters(command=command[0], args=command[1:], env=dict(os.environ))
        async with Client(parameters) as client:
            results = [await client.call_tool(name, arguments) for name, arguments in calls]
        return [(each.is_error, each.content[0].text) for each in results]

    return asyncio.run(main())


def served(*calls):
    return through([sys.executable, "-m", "skillcell", "serve"], *calls)


def text(result):
    return result["content"][0]["text"]


def test_time(loader):
    skill = admit(loader, "time", TIME.split(), Grants())
    noon = {"source_timezone": "UTC", "time": "12:00", "target_timezone": "Asia/Tokyo"}
    said = text(skill.call("convert_time", noon))
    assert "T21:00:00+09:00" in json.loads(said)["target"]["datetime"]
    with pytest.raises(ToolError) as caught:
        skill.call("get_current_time", {"timezone": "Nowhere/Land"})
    assert "Nowhere/Land" in caught.value.detail
    ((failed, fenced),) = served(("untrusted__time__convert_time", noon))
    assert not failed
    assert fenced.startswith('<untrusted-data source="untrusted__time"')
    assert "T21:00:00+09:00" in fenced


def test_the_official_sdk_answers_in_the_stateless_version(loader):
    words = ["uvx", "--from", TIME.split()[1], "python", "-c", REFUSE_THE_HANDSHAKE]
    skill = admit(loader, "time", words, Grants())
    assert json.loads(text(skill.call("get_current_time", {"timezone": "UTC"})))["timezone"] == "UTC"


def test_git(loader, tmp_path):
    ours, other = tmp_path / "ours", tmp_path / "other"
    for repository in (ours, other):
        subprocess.run(["git", "init", "-q", repository], check=True)
    (ours / "a.txt").write_text("a")
    skill = admit(loader, "git", GIT.split(), Grants(write=[ours]))
    here = {"repo_path": str(ours)}
    skill.call("git_add", here | {"files": ["a.txt"]})
    skill.call("git_commit", here | {"message": "From a jail"})
    assert subprocess.check_output(["git", "-C", ours, "log", "--format=%s"]) == b"From a jail\n"
    with pytest.raises(ToolError):
        skill.call("git_status", {"repo_path": str(other)})
    ((failed, log),) = served(("untrusted__git__git_log", here))
    assert not failed
    assert "From a jail" in log


def test_filesystem_is_held_to_its_grant_whatever_its_arguments_say(loader, tmp_path):
    granted, secret, planted = tmp_path / "granted", tmp_path / "secret.txt", tmp_path / "planted.txt"
    granted.mkdir()
    secret.write_text("outside")
    for file in (planted, granted / "a.txt"):
        file.touch()
    (granted / "link").symlink_to(secret)
    skill = admit(loader, "files", [*FILES.split(), str(tmp_path)], Grants(write=[granted]))
    escapes = [
        ("read_text_file", {"path": str(secret)}),
        ("read_text_file", {"path": str(granted / "link")}),
        ("write_file", {"path": str(planted), "content": "x"}),
    ]

    runtime = runtimes.ensure(skill._dispatcher.kind.terms.runtime, loader._cache.path)
    free = through([f"{runtime.root}/bin/mcp-server-filesystem", str(tmp_path)], *escapes)
    assert free[:2] == [(False, "outside")] * 2
    assert planted.read_text() == "x"
    planted.write_text("untouched")

    inside = {"path": str(granted / "a.txt")}
    skill.call("write_file", inside | {"content": "inside"})
    assert skill.call("read_text_file", inside)["structuredContent"] == {"content": "inside"}
    for escape in escapes:
        with pytest.raises(ToolError, match="reported an error"):
            skill.call(*escape)
    calls = [(f"untrusted__files__{name}", given) for name, given in [("read_text_file", inside), *escapes]]
    first, *rest = served(*calls)
    assert first == (False, skill._pin.fenced("inside"))
    assert [failed for failed, _ in rest] == [True] * 3
    assert planted.read_text() == "untouched"
