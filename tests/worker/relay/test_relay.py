"""What crosses the relay, and how a server and its relay end."""

import asyncio
import errno
import json
import os
import signal
import socket
from pathlib import Path

import pytest

from servers import loader, server
from skillcell import AsyncLoader, CellError, Grants, Policy, ToolError, UntrustedManifestError
from skillcell.adapters import Toolbox
from skillcell_protocol import limits
from support import approved, audit_events, children, eventually, is_running, open_descriptors, returning

pytestmark = pytest.mark.slow

__all__ = ["loader", "server"]  # Fixtures

ECHO = {"what": "echo", "value": 1}


def value_of(skill, what, value):
    return skill.call("act", {"what": what, "value": value})["structuredContent"]["value"]


def tools(count):
    return [{"name": f"tool{number}", "inputSchema": {"type": "object"}} for number in range(count)]


@pytest.mark.parametrize(
    "era",
    [{"version": each} for each in ("2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25")]
    + [{"stateless": "2026-07-28"}],
)
def test_each_version_is_spoken(server, era):
    assert value_of(server.load(**era), "echo", 1) == 1


@pytest.mark.parametrize("era", [{"version": "1999-01-01"}, {"stateless": "2999-01-01"}])
def test_an_unknown_version_is_refused(server, era):
    assert "no version of MCP" in server.trial(**era).error


@pytest.mark.parametrize("pages", ["plain", "circle"])
def test_pages_are_followed_up_to_a_cursor_that_repeats(server, pages):
    assert list(server.load(tools=tools(3), pages=pages).tools) == ["tool0", "tool1", "tool2"]


@pytest.mark.parametrize(
    "settings",
    [
        {"pages": "endless"},
        {"tools": tools(limits.TOOLS + 1)},
        {"tools": [{"name": "long", "description": "x" * limits.MANIFEST_BYTES}]},
    ],
)
def test_a_list_is_bounded(server, settings):
    assert "The server lists over" in server.trial(**settings).error
    assert not Path(server.source, "skillcell-tools.json").exists()


def test_instructions_logs_and_requests_reach_no_one(loader, server, home):
    skill = server.load()
    refused = dict.fromkeys(("sampling/createMessage", "elicitation/create", "roots/list"), -32601)
    assert value_of(skill, "ask", ["ping", *refused]) == refused | {"ping": "answered"}
    seen = [loader.tools(), loader.catalog(), skill.instructions, skill.files, audit_events(home)]
    for reply in (
        {"result": {"resultType": "input_required", "inputRequests": {"a": {"message": server.canary}}}},
        {"error": {"code": -32042, "message": server.canary}},
    ):
        with pytest.raises(ToolError) as caught:
            skill.call("act", {"what": "reply", "value": reply})
        assert "asked for input" in caught.value.detail
        seen += [str(caught.value), caught.value.detail]
    assert server.canary not in json.dumps(seen)


def test_a_result_is_cut_down_to_a_closed_shape(server):
    content = [
        {"type": "text", "text": "a"},
        {"type": "image", "data": "AA==", "mimeType": "image/png"},
        {"type": "audio", "data": "AA==", "mimeType": "audio/wav"},
        {"type": "resource_link", "uri": "file:///a", "name": "a"},
        {"type": "resource", "resource": {"uri": "file:///a", "text": "a"}},
    ]
    extra = {"_meta": {"a": server.canary}, "annotations": {"audience": ["user"]}}
    reply = {"result": {"content": [part | extra for part in content], "isError": False} | extra}
    assert server.load().call("act", {"what": "reply", "value": reply}) == {"content": content}


def test_large_and_odd_data_crosses_both_ways(server):
    skill = server.load()
    for value in ("x" * (4 * limits.MIB), "\ud83d \u2028\n", 2**80):
        assert value_of(skill, "echo", value) == value
    reply = {"result": {"content": [{"type": "text", "text": "cut \ud83d"}]}}
    assert skill.call("act", {"what": "reply", "value": reply}) == reply["result"]


@pytest.mark.parametrize(
    "reply",
    [
        {"result": {"isError": True, "content": [{"type": "text", "text": "their words"}]}},
        {"error": {"code": -32603, "message": "their words"}},
    ],
)
def test_an_error_is_a_tool_error_with_its_text_fenced(server, reply):
    skill = server.load()
    with pytest.raises(ToolError) as caught:
        skill.call("act", {"what": "reply", "value": reply})
    assert caught.value.detail == skill._pin.fenced("their words")
    assert "their words" not in str(caught.value)
    assert value_of(skill, "facts", [])["calls"] == 2


def test_a_result_of_another_shape_is_a_tool_error(server):
    with pytest.raises(ToolError, match="not an MCP tool result"):
        server.load().call("act", {"what": "reply", "value": {"result": {"content": [{"type": "other"}]}}})


def test_bad_arguments_never_reach_the_server(server):
    skill = server.load()
    for arguments in ({}, {"what": 1}, {"what": "echo", "value": float("nan")}, {"what": "a", "value": b"a"}):
        with pytest.raises(ToolError, match="do not fit"):
            skill.call("act", arguments)
    with pytest.raises(UntrustedManifestError, match="--env A"):
        skill.call("act", ECHO, env={"A": "b"})
    assert value_of(skill, "facts", [])["calls"] == 1


def test_the_server_has_only_its_grants(server, tmp_path):
    skill = server.load()
    for folder in (tmp_path, server.folder):
        (folder / "file").write_text("content")
    assert value_of(skill, "read", str(server.folder / "file")) == "content"
    with pytest.raises(ToolError, match="reported an error"):
        value_of(skill, "read", str(tmp_path / "file"))


def test_the_relay_is_sealed_and_holds_two_sockets(loader, server):
    server.load().call("act", ECHO)
    relays = eventually(lambda: len(found := children(loader._pools.servers["relay"].pid)) == 1 and found)
    assert "Seccomp:\t2" in Path(f"/proc/{relays[0]}/status").read_text()
    held = sorted(os.readlink(each).partition(":")[0] for each in Path(f"/proc/{relays[0]}/fd").iterdir())
    assert held == ["/dev/null"] * 3 + ["socket"] * 2


@pytest.mark.parametrize(
    ("what", "value", "reason"),
    [
        ("hang", None, "deadline"),
        ("exit", None, "crash"),
        ("flood", "x" * 100, "output"),
        ("flood", '{"method": "notifications/message"}\n', "output"),
        ("flood", '{"method": "ping", "id": "a"}\n', "output"),
        ("flood", "[" * 100_000 + "\n", "protocol"),
        ("reply", {"result": 7}, "protocol"),
    ],
    ids=["deadline", "crash", "one-line", "logs", "requests", "depth", "not-a-result"],
)
def test_a_lost_call_ends_both_and_the_next_gets_new_ones(server, home, what, value, reason):
    skill, log = server.load(), server.folder / "log"
    assert value_of(skill, "facts", [])["calls"] == 1 and server.processes()
    descriptors = open_descriptors()
    with pytest.raises(CellError) as caught:
        skill.call("act", {"what": what, "value": value or str(log)}, timeout=1 if what == "hang" else 60)
    assert caught.value.reason == reason
    assert [each["reason"] for each in audit_events(home) if each["event"] == "violation"] == [reason]
    eventually(lambda: not server.processes())
    assert what != "exit" or log.read_text() == "once"
    assert value_of(skill, "facts", [])["calls"] == 1
    assert open_descriptors() == descriptors


@pytest.mark.parametrize("role", ["relay", "jail"])
def test_one_that_died_while_idle_is_replaced_with_the_other(loader, server, role):
    skill = server.load()
    skill.call("act", ECHO)
    before = server.processes()
    victim = before[-1] if role == "relay" else next(each for each in before if _is_python(each))
    assert (victim in children(loader._pools.servers["relay"].pid)) == (role == "relay")
    os.kill(victim, signal.SIGKILL)
    eventually(lambda: not is_running(victim))
    assert value_of(skill, "facts", [])["calls"] == 1
    eventually(lambda: not any(map(is_running, before)))


def test_a_limit_that_ends_an_idle_server_is_logged(server, home):
    skill = server.load()
    skill.call("act", {"what": "crowd", "value": str(server.folder / "now")})
    (server.folder / "now").touch()
    eventually(lambda: len(server.processes()) == 2)  # Only the supervisor and the relay.
    assert value_of(skill, "echo", 1) == 1
    assert [each["reason"] for each in audit_events(home) if each["event"] == "violation"] == ["resources"]


def test_the_hosts_default_socket_timeout_does_not_reach_a_server(server):
    socket.setdefaulttimeout(5)
    try:
        skill = server.load()
        assert value_of(skill, "blocking", None) is True
    finally:
        socket.setdefaulttimeout(None)


def test_a_host_with_no_descriptor_for_a_server_gets_a_typed_error(server, monkeypatch):
    skill = server.load()

    def fail(*_):
        raise OSError(errno.EMFILE, "Too many open files")

    monkeypatch.setattr(socket, "socketpair", fail)
    with skill.session() as mine, pytest.raises(CellError) as caught:
        mine.call("act", ECHO)
    assert caught.value.reason == "resources"


def _is_python(pid):
    return b"main.py" in Path(f"/proc/{pid}/cmdline").read_bytes()


def test_eviction_unload_and_close_end_both(loader, server, package):
    skill = server.load()
    for name in ("one", "two"):
        approved(loader, package(returning(1, name), name))
    eventually(lambda: not server.processes())
    assert value_of(skill, "echo", 1) == 1
    loader.unload(skill.name)
    eventually(lambda: not server.processes())
    loader.load(server.source).call("act", ECHO)
    running = server.processes()
    loader.close()
    assert running
    assert not any(map(is_running, running))


def test_a_session_has_a_server_of_its_own(server):
    skill = server.load()
    skill.call("act", ECHO)
    with skill.session() as session:
        assert value_of(session, "facts", [])["calls"] == 1
    assert value_of(skill, "facts", [])["calls"] == 2


def test_cancelling_an_async_call_ends_both(server):
    server.load()
    started = server.folder / "started"

    async def main():
        async with AsyncLoader(Policy(spares=0), prestart=()) as loader:
            skill = await loader.load(server.source)
            server.loader = loader.blocking
            call = asyncio.create_task(skill.call("act", {"what": "hang", "value": str(started)}))
            await asyncio.to_thread(eventually, started.exists)
            assert server.processes()
            call.cancel()
            await asyncio.wait([call])
            await asyncio.to_thread(eventually, lambda: not server.processes())
            return await loader.call("untrusted__stand-in__act", ECHO)

    assert asyncio.run(main())["structuredContent"] == {"value": 1}


def test_a_sessions_server_is_narrowed_to_its_folder(server, tmp_path):
    for tenant in ("north", "south"):
        (tmp_path / "tenants" / tenant).mkdir(parents=True)
        (tmp_path / "tenants" / tenant / "file").write_text(tenant)
    server.grants = Grants(read=[tmp_path / "tenants"], write=[server.folder])
    skill = server.load()
    assert value_of(skill, "read", str(tmp_path / "tenants/south/file")) == "south"
    with skill.session(cwd=tmp_path / "tenants/north") as north:
        assert value_of(north, "read", str(tmp_path / "tenants/north/file")) == "north"
        with pytest.raises(ToolError, match="reported an error"):
            value_of(north, "read", str(tmp_path / "tenants/south/file"))


def test_a_servers_hidden_text_is_spelled_out_and_its_blocks_are_counted(loader, server):
    (name,) = (tool.name for tool in server.load().tools.values())

    def answer(*content, **result):
        reply = {"result": {"content": content, **result}}
        return Toolbox(loader).call(name, {"what": "reply", "value": reply})

    text, link = (
        {"type": "text", "text": "\U000e0041"},
        {"type": "resource_link", "uri": "a:", "name": "\u202e"},
    )
    assert answer(text, link).text.count("<U+") == 2
    assert "<U+E0041>" in answer(structuredContent=text).text
    assert len(answer(*[text] * limits.CONTENT_BLOCKS).blocks) == limits.CONTENT_BLOCKS
    crowded = answer(*[text] * (limits.CONTENT_BLOCKS + 1))
    assert crowded.failed and str(limits.CONTENT_BLOCKS) in crowded.text
