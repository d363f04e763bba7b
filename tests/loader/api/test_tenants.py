"""Tenants stay apart: their files, their variables, and where their work is kept."""

import asyncio
import json
import os
import threading
import time

import pytest

from servers import StandIn
from skillcell import AsyncLoader, Grants, Loader, Policy, ToolError, UntrustedManifestError
from skillcell.adapters import Conversation, Toolbox
from skillcell.cells.jail import running
from support import agent_skill, approved, eventually, native

pytestmark = pytest.mark.slow

TOKEN = """
    import os
    AT_IMPORT = os.environ.get("TOKEN")
    def token():
        return [AT_IMPORT, os.environ.get("TOKEN")]
"""
APPEND = """
    import os
    def append():
        with open("notes", "a+") as file:
            file.write("x"), file.seek(0)
            return f"[{file.read()}] {os.getcwd()}"
"""
SCRIPT = {"name": "guide", "script": "a.py"}


@pytest.fixture
def tenants(package):
    return package({"north/file": "ours", "south/file": "theirs"}, "tenants")


@pytest.fixture(params=["function", "script"])
def appender(request, loader, package):
    """Approves one with the grants, and gives a function that has a toolbox call it."""

    def approve(**grants):
        if request.param == "function":
            approved(loader, package(native(APPEND, "append")), grants=Grants(full_python=True, **grants))
            return lambda toolbox: toolbox.call("untrusted__kit__append")
        files = agent_skill() | {"a.py": APPEND + "    print(append(), end='')"}
        approved(loader, package(files), grants=Grants(**grants))
        return lambda toolbox: toolbox.call("run_skill_script", SCRIPT)

    return approve


@pytest.mark.parametrize(
    "swap", ["ln -s ../south/file changes.txt", "ln -s $1 changes.txt", "mkfifo changes.txt"]
)
def test_a_host_may_write_to_a_tenants_folder_with_plain_calls(loader, package, tenants, home, swap):
    source = package(agent_skill() | {"a.sh": f"rm changes.txt; {swap}"})
    approved(loader, source, grants=Grants(write=[tenants]))
    changes, audit = tenants / "north/changes.txt", home / "audit.jsonl"
    changes.write_text("first")
    with Conversation(loader, cwd=tenants / "north") as north:
        assert north.call(
            "run_skill_script", {"name": "guide", "script": "a.sh", "args": [str(audit)]}
        ).failed
    assert not os.path.lexists(changes)
    assert os.system(f"cd {changes.parent} && set -- {audit} && {swap}") == 0 and os.path.lexists(changes)


@pytest.mark.parametrize(
    ("env", "expected"),
    [(None, "service"), ({"TOKEN": "mine"}, "mine"), ({"TOKN": "mine"}, None), ({}, None)],
)
def test_a_given_env_is_all_that_a_tenants_cells_get(loader, package, tmp_path, monkeypatch, env, expected):
    monkeypatch.setenv("TOKEN", "service")
    grants = Grants(env=["TOKEN"])
    approved(loader, package(native(TOKEN, "token"), "kit"), grants=grants)
    script = agent_skill() | {"a.py": "import json, os; print(json.dumps(os.environ.get('TOKEN')))"}
    approved(loader, package(script, "guide"), grants=grants)
    server = StandIn(loader, package, tmp_path / "granted")
    server.grants = Grants(write=[server.folder], env=["TOKEN"])
    server.behave()
    source = server.add(args=["${env:TOKEN}"])
    approved_digest = loader.trial(source, grants=server.grants).digest
    loader.approve(source, digest=approved_digest, grants=server.grants)
    stand_in = loader.load(source)
    with Conversation(loader, cwd=server.folder, env=env) as conversation:
        assert json.dumps([expected] * 2) in conversation.call("untrusted__kit__token").text
        assert json.dumps(json.dumps(expected) + "\n") in conversation.call("run_skill_script", SCRIPT).text
    with stand_in.session(env=env if env != {"TOKN": "mine"} else {}) as session:
        facts = session.call("act", {"what": "facts", "value": ["TOKEN"]})["structuredContent"]["value"]
    assert (facts["env"], facts["argv"]) == ({"TOKEN": expected}, [expected or ""])


def test_a_calls_own_env_holds_from_the_first_instruction_and_reaches_no_other(loader, package, monkeypatch):
    monkeypatch.setenv("TOKEN", "service")
    skill = approved(loader, package(native(TOKEN, "token")), grants=Grants(env=["TOKEN"]))
    with skill.session() as session:
        for caller in (skill, session):
            given = ({"TOKEN": "a"}, {"TOKEN": "b"}, {}, None)
            seen = [caller.call("token", env=env) for env in given]
            assert seen == [[value] * 2 for value in ("a", "b", None, "service")]


def test_a_runs_env_takes_the_place_of_the_hosts(loader, package, monkeypatch):
    monkeypatch.setenv("OTHER", "service")
    source = package(agent_skill() | {"a.sh": "echo $TOKEN $OTHER"})
    skill = approved(loader, source, grants=Grants(env=["TOKEN", "OTHER"]))
    assert [skill.run("a.sh", env=env).stdout for env in (None, {"TOKEN": "a"})] == ["service\n", "a\n"]


@pytest.mark.parametrize("where", ["elsewhere", "."])
def test_a_folder_outside_the_grant_is_refused(loader, appender, tenants, package, where):
    append = appender(write=[tenants])
    with Conversation(loader, cwd=package({"file": ""}, where)) as conversation:
        answer = append(conversation)
    assert answer.failed and "no grant for the working folder" in answer.text


def test_with_no_folder_a_package_that_writes_is_refused(loader, appender, tenants):
    append = appender(write=[tenants])
    with Conversation(loader) as conversation:
        answer = append(conversation)
    assert answer.failed and "cwd=" in answer.text and not (tenants / "notes").exists()


@pytest.mark.parametrize(
    "action",
    [
        "open('north/leak', 'w').write('x')",
        "os.symlink('south', 'leak')",
        "os.utime('south/file', (1, 1))",
        "send(open('south/file').read())",
        "send(str(os.listdir('south')))",
        "threading.Thread(target=lambda: (time.sleep(0.3), send('still here'))).start()",
    ],
)
def test_the_code_that_a_load_runs_reaches_no_tenant(loader, package, tenants, action):
    (heard := tenants.parent / "heard").touch()
    code = f"import os, threading, time\ndef send(text):\n    open('{heard}', 'w').write(text)\n{action}\n"

    def traces():
        return (
            heard.read_text() or list(tenants.rglob("leak")) or (tenants / "south/file").stat().st_mtime == 1
        )

    skill = approved(
        loader,
        package(native(code + "def get():\n    return 1\n", "get")),
        grants=Grants(write=[tenants, heard]),
    )
    time.sleep(0.6)
    assert not traces()
    assert skill.call("get") == 1 and eventually(traces)


def test_a_load_still_fails_for_a_module_that_raises(loader, package, tenants):
    (tenants / "settings").write_text("0")
    code = "RATE = 1 / int(open('settings').read())\ndef get():\n    return RATE\n"
    with pytest.raises(ToolError) as raised:
        approved(loader, package(native(code, "get")), grants=Grants(write=[tenants]))
    assert "ZeroDivisionError" in raised.value.detail


def test_a_full_own_folder_stops_no_load_and_no_other_tenant(package):
    code = "def fill():\n    return open('big', 'w').write('x' * 1_100_000)\ndef get():\n    return 1\n"
    source = package(native(code, "get", "fill"))
    with Loader(Policy(scratch_mb=1), prestart=()) as loader:
        approved(loader, source, grants=Grants(full_python=True))
        Toolbox(loader).call("untrusted__kit__fill")
        loader.unload("kit")
        with loader.load(source).session() as session:
            assert session.call("get") == 1


def test_a_servers_session_outside_the_grant_is_refused(loader, package, tmp_path, tenants):
    skill = StandIn(loader, package, tmp_path / "granted").load()
    with skill.session(cwd=tenants) as session, pytest.raises(UntrustedManifestError, match="no grant"):
        session.call("act", {"what": "nothing"})


def test_a_relative_write_lands_in_the_tenants_folder_or_else_the_first_grant(loader, appender, tenants):
    append = appender(write=[tenants])
    with Conversation(loader, cwd=tenants / "north") as north:
        assert not append(north).failed
    assert not append(Toolbox(loader)).failed
    assert sorted(tenants.rglob("notes")) == [tenants / "north/notes", tenants / "notes"]


def test_with_no_grant_it_lands_in_a_folder_that_lasts_and_is_one_tenants(loader, appender, tenants, home):
    append = appender()
    assert "[x]" in append(Toolbox(loader)).text
    for tenant, expected in (("north", "[x]"), ("south", "[x]"), ("north", "[xx]")):
        with Conversation(loader, cwd=tenants / tenant) as conversation:
            assert expected in append(conversation).text
    with Conversation(loader) as passing:
        assert ["[x]" in append(passing).text, "[xx]" in append(passing).text] == [True, True]
    loader.unload((skill := loader.skills[0]).name)
    loader.load(skill.source)
    assert "[xx]" in append(Toolbox(loader)).text
    assert sorted(path.read_text() for path in home.glob("folders/*/notes")) == ["x", "xx", "xx"]


def test_a_packages_own_folder_is_bounded_and_no_grant_reaches_it(package, home):
    source = package(
        agent_skill() | {"a.py": "import os; open(os.urandom(4).hex(), 'w').write('x' * 700_000)"}
    )
    with Loader(Policy(scratch_mb=1), prestart=()) as loader:
        approved(loader, source)
        answers = [Toolbox(loader).call("run_skill_script", SCRIPT) for _ in range(4)]
        assert not answers[0].failed and f"its own folder {home}/folders/guide-" in answers[-1].text
        assert len(list(home.glob("folders/*/*"))) == 2
        with pytest.raises(UntrustedManifestError, match="own state"):
            approved(loader, source, grants=Grants(read=[home / "folders"]))


def test_an_own_folder_that_stays_empty_is_not_kept(loader, guide, home):
    assert (
        not Toolbox(loader)
        .call("run_skill_script", {"name": "guide", "script": "run.py", "args": ["0"]})
        .failed
    )
    assert eventually(lambda: os.listdir(home / "folders") == [])


@pytest.mark.anyio
@pytest.mark.parametrize("how", ["with", "async with", "session", "cancel"])
async def test_closing_a_jailed_session_does_not_wait_on_the_event_loop(loader, package, monkeypatch, how):
    code = "import time\ndef nap(seconds: float):\n    time.sleep(seconds)\n"
    approved(loader, package(native(code, "nap")), grants=Grants(full_python=True))
    asked, ask = [], running.RunningJail._ask

    def noting(self, request, seconds):
        asked.append((request, threading.current_thread()))
        return ask(self, request, seconds)

    monkeypatch.setattr(running.RunningJail, "_ask", noting)
    conversation = Conversation(loader)
    if how == "session":
        async with AsyncLoader.sharing(loader).skills[0].session() as session:
            await session.call("nap", {"seconds": 0})
    else:
        assert not (await conversation.acall("untrusted__kit__nap", {"seconds": 0})).failed
    if how == "cancel":
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(conversation.acall("untrusted__kit__nap", {"seconds": 60}), 0.1)
    await conversation.aclose() if how == "async with" else conversation.close()
    stoppers = await asyncio.to_thread(
        eventually, lambda: [each for request, each in asked if request == "stop"]
    )
    assert threading.current_thread() not in stoppers
