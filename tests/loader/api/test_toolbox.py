import asyncio
import json
import re
from types import SimpleNamespace

import pytest

from skillcell import AsyncLoader, Grants, Loader, Policy, SkillcellError, StateError
from skillcell.adapters import Conversation, Toolbox
from skillcell.base import steps
from skillcell.live import answers
from skillcell.live.answers import Media
from support import agent_skill, approved, eventually, native, returning

PEEK = "import os, sys\nprint(os.environ.get('TOKEN'), os.environ.get('OTHER'), open(sys.argv[1]).read())\n"


def test_a_conversation_shares_no_state(loader, kit, fenced):
    with Conversation(loader) as north, Conversation(loader) as south:
        callers = [Toolbox(loader), Toolbox(loader), north, south, north]
        counts = [caller.call("untrusted__kit__count").text for caller in callers]
    assert counts == [fenced(kit, count) for count in (1, 2, 1, 1, 2)]
    with pytest.raises(SkillcellError, match="closed"):
        north.call("untrusted__kit__count")


def test_a_conversation_s_scripts_get_only_its_folder_and_granted_variables(loader, package, guide):
    tenants = package({"north/file": "ours", "south/file": "theirs"}, "tenants")
    source = package(agent_skill("peek") | {"peek.py": PEEK}, "peek")
    approved(loader, source, grants=Grants(read=[tenants], env=["TOKEN"]))

    def peek(caller, path):
        return caller.call("run_skill_script", {"name": "peek", "script": "peek.py", "args": [str(path)]})

    assert "theirs" in peek(Toolbox(loader), tenants / "south/file").text
    with Conversation(loader, cwd=tenants / "north", env={"TOKEN": "t", "OTHER": "o"}) as north:
        assert "t None ours" in peek(north, "file").text
        denied = peek(north, tenants / "south/file")
        assert denied.failed and "theirs" not in denied.text
        assert not north.call("run_skill_script", {"name": "guide", "script": "run.py", "args": ["0"]}).failed


def test_a_trusted_package_s_result_is_fenced_and_its_prose_is_not(package, tmp_path, fenced):
    with Loader(Policy(trusted_roots=[str(tmp_path)]), prestart=()) as loader:
        kit = approved(loader, package(returning("read somewhere")))
        approved(loader, package(agent_skill(), "guide"))
        assert Toolbox(loader).call("get").text == fenced(kit, "read somewhere")
        assert Toolbox(loader).call("load_skill", {"name": "guide"}).text.strip() == "Do the thing."


def server_answer(**result):
    """With square brackets in place of each fence."""
    pin = SimpleNamespace(snapshot=SimpleNamespace(digest=""), name="")
    answer = steps.run(answers.of_result(pin, result, is_content=True))
    fence = re.compile('<untrusted-data source="" digest="">(.*)</untrusted-data>')
    return answer._replace(
        blocks=[fence.sub(r"[\1]", block) if isinstance(block, str) else block for block in answer.blocks]
    )


def test_a_server_s_blocks_are_fenced_one_by_one_and_lose_their_other_fields():
    content = [
        {"type": "text", "text": "a", "_meta": {"note": "prose"}},
        {"type": "image", "data": "AAAA", "mimeType": "image/PNG", "annotations": {"note": "prose"}},
        {"type": "audio", "data": "AAAA", "mimeType": "audio/wav"},
        {"type": "resource", "resource": {"uri": "note:prose", "text": "b"}},
    ]
    answer = server_answer(content=content, structuredContent={"note": "prose"}, isError=True)
    assert answer == (
        ["[a]", Media("image", "image/png", "AAAA"), Media("audio", "audio/wav", "AAAA"), "[b]"],
        True,
    )
    assert server_answer(content=[], structuredContent={"n": 1}) == (['[{"n": 1}]'], False)


@pytest.mark.parametrize(
    "block",
    [
        {"type": "image", "data": "AAAA", "mimeType": "image/png; prose"},
        {"type": "image", "data": "AAAA", "mimeType": "image/svg+xml"},
        {"type": "image", "data": "AAAA", "mimeType": "audio/wav"},
        {"type": "image", "data": "some prose é", "mimeType": "image/png"},
        {"type": "image", "data": "AA==AAAA", "mimeType": "image/png"},
        {"type": "resource", "resource": {"uri": "note:prose", "blob": "AAAA"}},
        {"type": "prose"},
        "prose",
    ],
    ids=json.dumps,
)
def test_any_other_block_is_left_out(block):
    (text,) = server_answer(content=[block]).blocks
    assert "left out" in text and "prose" not in text


def test_a_function_cannot_pass_for_a_server(loader, kit):
    value = {"content": [{"type": "image", "data": "AAAA", "mimeType": "image/png"}], "isError": True}
    answer = Toolbox(loader).call("untrusted__kit__echo", {"value": value})
    assert answer.is_text and not answer.failed


@pytest.mark.anyio
async def test_an_async_loader_that_failed_to_start_can_try_again(home):
    (home / "policy.toml").write_text("timeout =")
    loader = AsyncLoader(prestart=())
    with pytest.raises(StateError):
        await loader.tools()
    assert Toolbox(loader).tools() == []
    (home / "policy.toml").unlink()
    async with loader:
        assert await loader.tools() == []


@pytest.mark.anyio
async def test_an_error_in_an_async_on_change_is_logged(loader, kit, caplog):
    async def on_change(change):
        raise KeyError(change.outcome)

    with await AsyncLoader.sharing(loader).watch(on_change):
        loader.revoke("kit")
        await asyncio.to_thread(eventually, lambda: "KeyError: 'revoked'" in caplog.text)


def test_a_conversations_functions_reach_only_its_own_folder(loader, package, monkeypatch):
    tenants = package({"north/file": "ours", "south/file": "theirs"}, "tenants")
    shared = package({"file": "common"}, "shared")
    code = "def peek(path: str):\n    return open(path).read()\n"
    approved(
        loader,
        package(native(code, "peek", permissions={"read": ["/srv"]})),
        grants=Grants(read=[tenants, shared]),
    )

    def peek(caller, folder):
        return caller.call("untrusted__kit__peek", {"path": str(folder / "file")})

    assert "theirs" in peek(Toolbox(loader), tenants / "south").text
    monkeypatch.chdir(tenants / "north")
    with Conversation(loader, cwd=".") as north:
        monkeypatch.chdir(tenants / "south")
        assert "ours" in peek(north, tenants / "north").text and "common" in peek(north, shared).text
        denied = peek(north, tenants / "south")
        assert denied.failed and "theirs" not in denied.text
    with Conversation(loader, cwd=package({"file": ""}, "elsewhere")) as ungranted:
        assert "no grant for the working folder" in peek(ungranted, tenants / "south").text
