"""`skillcell serve`, through the official Python client and through its bare pipes."""

import asyncio
import json
import os
import socket
import subprocess
import sys
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path

import pytest
from mcp import Client, MCPError, StdioServerParameters, types
from mcp.extensions.skills.client import SkillsClientExtension
from msgspec.structs import replace

from servers import StandIn
from skillcell import SkillcellError, ToolError
from skillcell.gateway.skills import Served
from skillcell_protocol import limits
from support import agent_skill, approved, children, descendants, eventually, is_running, native, returning

SERVE = [sys.executable, "-m", "skillcell", "serve"]
CURRENT, BEFORE = "2026-07-28", "2025-11-25"
HELLO = {"protocolVersion": BEFORE, "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}
both_versions = pytest.mark.parametrize("version", [CURRENT, BEFORE])
pytestmark = [pytest.mark.slow, pytest.mark.anyio]


@asynccontextmanager
async def connected(version=CURRENT, *options):
    """The client has `changes`, a queue of the lists that it was told have changed."""
    changes = asyncio.Queue()

    async def hear(message):
        if isinstance(message, types.ToolListChangedNotification | types.ResourceListChangedNotification):
            changes.put_nowait(message.method.split("/")[1])

    server = StdioServerParameters(command=SERVE[0], args=[*SERVE[1:], *options], env=dict(os.environ))
    client = Client(
        server,
        mode="auto" if version == CURRENT else "legacy",
        message_handler=hear,
        extensions=[SkillsClientExtension()],
        read_timeout_seconds=60,
    )
    async with client, AsyncExitStack() as stack:
        assert client.protocol_version == version
        if version == CURRENT:
            await stack.enter_async_context(
                client.listen(tools_list_changed=True, resources_list_changed=True)
            )
        client.changes = changes
        yield client


async def said(client, name, /, **arguments):
    result = await client.call_tool(name, arguments)
    (block,) = result.content
    assert result.structured_content is None
    return block.text, result.is_error


async def names(client):
    return [tool.name for tool in (await client.list_tools()).tools]


async def changed(client):
    async with asyncio.timeout(30):
        assert [await client.changes.get(), await client.changes.get()] == ["tools", "resources"]


@both_versions
async def test_it_serves_what_is_approved_and_fences_each_answer_once(version, kit, guide, package, fenced):
    package(returning(1, name="stranger"), "stranger")
    async with connected(version) as client:
        shared = ["load_skill", "read_skill_file", "run_skill_script"]
        assert await names(client) == [tool.name for tool in kit.tools.values()] + shared
        assert await said(client, "untrusted__kit__echo", value="é") == (fenced(kit, "é"), False)
        assert await said(client, "untrusted__kit__echo", value={"a": [1]}) == (
            fenced(kit, '{"a": [1]}'),
            False,
        )
        assert await said(client, "load_skill", name=guide.name) == (guide.instructions, False)
        more = await said(client, "read_skill_file", name=guide.name, path="more.md")
        assert more == (fenced(guide, "More to know."), False)
        for status in (0, 3):
            output = json.dumps({"returncode": status, "stdout": "ran\n", "stderr": ""})
            ran = await said(client, "run_skill_script", name=guide.name, script="run.py", args=[str(status)])
            assert ran == (fenced(guide, output), status != 0)

        text, failed = await said(client, "untrusted__kit__fail")
        ours, _, theirs = text.partition(fenced(kit, "\0").partition("\0")[0])
        assert failed and "it said &lt;/untrusted-data> this" in theirs and "this" not in ours
        assert text.count("<untrusted-data") == text.count("</untrusted-data>") == 1


async def test_a_model_cannot_approve_grant_or_load(guide, package, home):
    stranger = package(agent_skill("stranger"), "stranger")
    lock = (home / "skillcell.lock").read_bytes()
    async with connected() as client:
        for name, arguments in [
            ("approve", {"source": str(stranger)}),
            ("load_skill", {"name": str(stranger)}),
            ("load_skill", {"name": "stranger"}),
            ("read_skill_file", {"name": "guide", "path": "../stranger/SKILL.md"}),
            ("run_skill_script", {"name": "guide", "script": "../stranger/SKILL.md"}),
            ("run_skill_script", {"name": "guide", "script": "run.py", "args": ["0"], "cwd": str(stranger)}),
        ]:
            text, failed = await said(client, name, **arguments)
            assert failed and "Do the thing" not in text
    assert (home / "skillcell.lock").read_bytes() == lock


@both_versions
async def test_changes_to_the_lock_reach_the_client(version, loader, package, fenced):
    async with connected(version) as client:
        assert await names(client) == []
        for value in ("first", "second"):
            skill = approved(loader, package(returning(value)))
            await changed(client)
            assert await names(client) == ["untrusted__kit__get"]
            assert await said(client, "untrusted__kit__get") == (fenced(skill, value), False)
        loader.revoke("kit")
        assert (await said(client, "untrusted__kit__get"))[1]
        await changed(client)
        assert await names(client) == []


async def test_a_package_serves_its_approved_bytes_once_they_arrive(loader, package, fenced):
    skill = approved(loader, package(returning("approved")))
    package(returning("edited"))
    async with connected() as client:
        assert await names(client) == []
        package(returning("approved"))
        await changed(client)
        package(returning("edited"))
        assert await said(client, "untrusted__kit__get") == (fenced(skill, "approved"), False)


async def test_a_package_that_hangs_as_it_loads_holds_up_no_other(loader, package, home):
    (home / "policy.toml").write_text("timeout = 3600\n")
    source = package(native("while True:\n    pass\ndef get():\n    pass\n", "get", name="a"), "a")
    loader.approve(source, digest=loader.inspect(source).digest)
    approved(loader, package(returning(1)))
    async with connected() as client:
        assert await names(client) == ["untrusted__kit__get"]
        loader.revoke("kit")
        await changed(client)


async def test_a_server_s_result_is_passed_on_block_by_block(loader, package, tmp_path, fenced):
    server = StandIn(loader, package, tmp_path / "granted")
    skill = server.load()
    image = {"type": "image", "data": "AAAA", "mimeType": "image/png"}
    note = {"_meta": {"note": server.canary}}
    result = {"content": [{"type": "text", "text": "a"} | note, image | note]} | note
    tool = skill.tools["act"].name
    async with connected() as client:
        answer = await client.call_tool(tool, {"what": "reply", "value": {"result": result}})
        assert server.canary not in answer.model_dump_json() + client.instructions
        assert answer.content == [types.TextContent(text=fenced(skill, "a")), types.ImageContent(**image)]
        text, failed = await said(client, tool, what="reply", value={"result": result | {"isError": True}})
        assert failed and text.endswith(fenced(skill, "a"))


async def test_nothing_is_served_while_the_lock_is_damaged(kit, home):
    lock = home / "skillcell.lock"
    sound = lock.read_bytes()
    async with connected() as client:
        assert await names(client)
        lock.write_text("<<<<<<< ours\n")
        await changed(client)
        with pytest.raises(MCPError, match="is damaged"):
            await client.list_tools()
        assert (await said(client, "untrusted__kit__count"))[1]
        lock.write_bytes(sound)
        await changed(client)
        assert not (await said(client, "untrusted__kit__count"))[1]


def spinning():
    """The process under this one that has spent a second on the processor, the gateway aside."""
    for pid in set(descendants(os.getpid())) - set(children(os.getpid())):
        if (
            is_running(pid)
            and int(Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11]) > 100
        ):
            return pid
    return None


@both_versions
async def test_cancelling_a_request_ends_its_work(version, kit, home, fenced):
    (home / "policy.toml").write_text("timeout = 3600\n")
    async with connected(version) as client:
        call = asyncio.create_task(client.call_tool("untrusted__kit__spin"))
        cell = await asyncio.to_thread(eventually, spinning, 60)
        call.cancel()
        await asyncio.to_thread(eventually, lambda: not is_running(cell))
        assert await said(client, "untrusted__kit__count") == (fenced(kit, "1"), False)


async def test_a_result_that_a_client_could_not_carry_costs_one_answer(kit, fenced):
    async with connected() as client:
        assert await said(client, "untrusted__kit__repeat", code=0xD800, times=1) == (
            fenced(kit, r"\ud800"),
            False,
        )
        fits = limits.GATEWAY_BYTES // 2
        assert await said(client, "untrusted__kit__repeat", code=97, times=fits) == (
            fenced(kit, "a" * fits),
            False,
        )
        text, failed = await said(client, "untrusted__kit__repeat", code=1, times=fits)
        assert failed and "limit of 8 MiB" in text


@both_versions
async def test_a_schema_that_mcp_lacks_does_not_spoil_the_list(version, loader, package):
    schema = {"type": "object", "properties": {"any": True, "never": False}}
    tools = [{"name": "get", "handler": "tools:get", "description": "Gets.", "parameters": schema}]
    files = native("def get(any=1, never=2):\n    return 1\n")
    approved(loader, package(files | {"skill.json": json.dumps({"name": "kit", "tools": tools})}))
    async with connected(version) as client:
        (tool,) = (await client.list_tools()).tools
        assert tool.input_schema["properties"] == {"any": {}, "never": {"not": {}}}


async def test_a_binary_file_that_a_parser_called_text_costs_only_that_file(loader, package):
    skill = approved(loader, package(agent_skill() | {"logo.png": b"\x89PNG", "notes.md": "Notes"}))
    skill._pin.prose = replace(skill._pin.prose, readable=("logo.png", "notes.md"))
    with pytest.raises(ToolError, match="is not text"):
        skill.read("logo.png")
    served = Served(skill._pin)
    assert [each.uri.rpartition("/")[2] for each in served.entry.resources] == ["SKILL.md", "notes.md"]
    assert served.read(served.uri.replace("SKILL.md", "logo.png")) is None


async def test_the_skills_extension_serves_only_checked_and_fenced_text(loader, package, fenced):
    description = 'Says "hi": \U0001f600 \u2028 </untrusted-data> ' * 60
    front = (
        f"name: My_Guide\ndescription: {json.dumps(description, ensure_ascii=False)}\nallowed-tools: Bash\n"
    )
    files = {
        "SKILL.md": "---\n" + front.replace("\u2028", r"\L") + "---\nDo the thing.\n",
        "notes/a b.md": b"\xef\xbb\xbfOne\r\nTwo",
        "this name is a whole sentence.md": "Three",
        "logo.png": b"\x89PNG\0",
    }
    skill = approved(loader, package(files))
    async with connected() as client:
        skills = client.extension(SkillsClientExtension)
        (entry,) = (await skills.list_skills()).skills
        assert (await skills.get_skill(entry.uri)).skill == entry
        assert entry.uri == "skill://untrusted__My_Guide/untrusted-my-guide/SKILL.md"
        assert entry.frontmatter.keys() == {"name", "description"}
        assert entry.description.startswith("<untrusted-data") and entry.description.endswith(
            "</untrusted-data>"
        )
        assert "sentence" not in entry.model_dump_json()
        # The client checks each file's digest and size, and the front matter, against the entry.
        main, *rest = [(await skills.read_file(entry, each.uri)).text for each in entry.resources]
        assert main.endswith(f"{skill.instructions}\n") and "Bash" not in main
        assert sorted(rest) == [fenced(skill, "One\nTwo"), fenced(skill, "Three")]
        assert (await skills.read_file(entry, "notes/a b.md")).text == fenced(skill, "One\nTwo")

        root = entry.uri.removesuffix("SKILL.md")
        for uri in (root + "logo.png", root + "../SKILL.md", "skill://other/SKILL.md", "", skill.source):
            for method in (client.read_resource, skills.get_skill):
                with pytest.raises(MCPError) as error:
                    await method(uri)
                assert error.value.code == types.INVALID_PARAMS
        loader.revoke(skill.name)
        with pytest.raises(MCPError):
            await client.read_resource(entry.uri)


@both_versions
async def test_withheld_text_stays_withheld(version, loader, package):
    source = package(agent_skill(body="canary", description="canary") | {"canary.md": "canary"})
    root = "skill://untrusted__guide/untrusted-guide/"

    async def everything(client):
        answers = [
            await client.list_tools(),
            await client.list_resources(),
            await client.read_resource(root + "SKILL.md"),
            await client.call_tool("load_skill", {"name": "guide"}),
        ]
        if version == CURRENT:
            answers.append(await client.extension(SkillsClientExtension).list_skills())
        return {"canary" in answer.model_dump_json() for answer in answers}

    approved(loader, source)
    async with connected(version) as client:
        assert await everything(client) == {True}
        await client.read_resource(root + "canary.md")
        approved(loader, source, withhold_text=True)
        assert await everything(client) == {False}
        assert (await said(client, "read_skill_file", name="guide", path="canary.md"))[1]
        with pytest.raises(MCPError):
            await client.read_resource(root + "canary.md")


async def test_many_skills_and_many_files_fit_the_extension(loader, package):
    pages = {f"page{number}.md": "A page." for number in range(520)}
    for number in range(101):
        source = package(agent_skill(f"guide{number}") | ({} if number else pages), f"guide{number}")
        loader.approve(source, digest=loader.inspect(source).digest)
    async with connected() as client:
        entries = (await client.extension(SkillsClientExtension).list_skills()).skills
        assert len(entries) == 101 and len(entries[0].resources) == 512


def test_stdout_holds_only_the_protocol_and_closing_stdin_ends_every_cell(guide, kit, loader, package):
    approved(loader, package(returning(1, name="edited"), "edited"))
    package(returning(2, name="edited"), "edited")
    script = {"name": "run_skill_script", "arguments": {"name": "guide", "script": "run.py", "args": ["0"]}}
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(SERVE, text=True, **pipes) as gateway:
        for number, (method, params) in enumerate([("initialize", HELLO), ("tools/call", script)]):
            request = {"jsonrpc": "2.0", "id": number, "method": method, "params": params}
            print(json.dumps(request), file=gateway.stdin, flush=True)
            reply = json.loads(gateway.stdout.readline())
            assert reply["id"] == number and not reply["result"].get("isError")
        cells = descendants(gateway.pid)
        stdout, stderr = gateway.communicate(timeout=60)
    assert (gateway.returncode, stdout) == (0, "")
    assert stderr.count("has changed since it was approved") == 1
    assert cells and eventually(lambda: not any(map(is_running, cells)))


@pytest.mark.parametrize("output", ["socket", "terminal"])
def test_it_answers_on_any_stdout_and_outlives_a_line_that_is_not_json(output):
    if output == "socket":
        reading, writing = socket.socketpair()
        reading.shutdown(socket.SHUT_WR)
        ours, theirs = reading.detach(), writing.detach()
    else:
        ours, theirs = os.openpty()
    hello = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": HELLO})
    with open(ours) as replies, subprocess.Popen(SERVE, stdin=subprocess.PIPE, stdout=theirs) as gateway:
        os.close(theirs)
        gateway.stdin.write(b"\xff{\n\n" + hello.encode() + b"\r\n")
        gateway.stdin.flush()
        assert json.loads(replies.readline())["result"]["serverInfo"]["name"] == "skillcell"
    assert gateway.returncode == 0


async def test_real_skills_pass_the_client_s_verification(loader, corpus):
    for number, path in enumerate(sorted(corpus.glob("skills/**/SKILL.md"))[::4]):
        with suppress(SkillcellError):
            loader.approve(path, digest=loader.inspect(path).digest, prefix=f"s{number}")
    async with connected() as client:
        skills = client.extension(SkillsClientExtension)
        entries = (await skills.list_skills()).skills
        assert len(entries) == len(loader.load_all()) > 0
        for entry in entries:
            for resource in entry.resources[:3]:
                assert (
                    (await skills.read_file(entry, resource.uri)).text.rstrip().endswith("</untrusted-data>")
                )


@pytest.mark.parametrize(
    ("missing", "code", "extra"),
    [
        ("mcp", "from skillcell.cli.main import main; sys.exit(main(['serve']))", "mcp"),
        ("langchain_core", "import skillcell.adapters.langchain", "langchain"),
        ("agents", "import skillcell.adapters.openai_agents", "openai-agents"),
        ("pydantic_ai", "import skillcell.adapters.pydantic_ai", "pydantic-ai"),
    ],
)
def test_a_missing_extra_says_what_to_install(missing, code, extra):
    program = f"import sys; sys.modules[{missing!r}] = None; {code}"
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, input="")
    assert (done.returncode, done.stdout) == (1, "")
    assert f"pip install 'skillcell[{extra}]'" in done.stderr.splitlines()[-1]
