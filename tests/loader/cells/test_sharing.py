"""Threads, tasks, sessions and forked hosts."""

import asyncio
import multiprocessing
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from skillcell import AsyncLoader, CellError, Loader, Policy, ToolError, UntrustedManifestError
from skillcell.cells import linux
from support import agent_skill, approved, children, eventually, is_running, native, returning

pytestmark = pytest.mark.slow

COUNTER = native(
    """
    seen = []

    def note(value):
        seen.append(value)
        return [value, len(seen)]

    def spin():
        while True:
            pass
    """,
    "note",
    "spin",
)


def test_threads_share_one_cell_and_each_gets_its_own_answer(loader, package):
    skill = approved(loader, package(COUNTER))
    with ThreadPoolExecutor(16) as threads:
        answers = list(threads.map(lambda number: skill.call("note", {"value": number}), range(500)))
    assert [value for value, _ in answers] == list(range(500))
    assert sorted(count for _, count in answers) == list(range(1, 501))


def test_a_session_shares_no_state(loader, package):
    skill = approved(loader, package(COUNTER))
    skill.call("note", {"value": 0})
    with skill.session() as mine, skill.session() as theirs:
        assert [mine.call("note", {"value": 0})[1] for _ in range(2)] == [1, 2]
        assert theirs.tools["note"](value=0)[1] == 1
    assert skill.call("note", {"value": 0})[1] == 2
    with pytest.raises(ToolError, match="closed"):
        mine.call("note", {"value": 0})


def test_past_the_cap_the_longest_idle_cell_is_evicted_and_never_a_session(package):
    with Loader(Policy(max_cells=2, spares=0), prestart=()) as loader:
        counter = approved(loader, package(COUNTER))
        with counter.session() as session:
            session.call("note", {"value": 0})
            skills = [approved(loader, package(returning(n, f"p{n}"), f"p{n}")) for n in range(4)]
            assert [skill.call("get") for skill in skills] == [0, 1, 2, 3]
            eventually(lambda: len(children(loader._pools.servers["runner"].pid)) == 2)
            assert session.call("note", {"value": 0})[1] == 2
            with counter.session() as other:
                other.call("note", {"value": 0})
                with pytest.raises(CellError, match="max_cells"):
                    skills[0].session().call("get")
                assert [skill.call("get") for skill in skills] == [0, 1, 2, 3]
                eventually(lambda: len(children(loader._pools.servers["runner"].pid)) == 3)


def test_a_thousand_skills_work_under_1024_descriptors(package, home, tmp_path):
    from skillcell.state import snapshots
    from skillcell.state.lock import Lock
    from skillcell.trust.approvals import Approval, Approvals

    taken = [snapshots.take(str(package(returning(n, f"p{n}"), f"p{n}")), linux, None) for n in range(1000)]
    approvals = [Approval(f"p{n}", each.source, each.digest, each.hashes) for n, each in enumerate(taken)]
    Lock(str(home / "skillcell.lock")).change(lambda _: Approvals(approvals, {}), lambda: None)
    host = """
import resource
resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 1024))
from skillcell import Loader
with Loader() as loader:
    print(sum(skill.call("get") for skill in loader.load_all()))
"""
    assert subprocess.check_output([sys.executable, "-c", host], text=True) == f"{sum(range(1000))}\n"


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_host_gets_cells_of_its_own_and_leaves_its_parents_alone(loader, package):
    skill = approved(loader, package(COUNTER))
    skill.call("note", {"value": 0})
    context = multiprocessing.get_context("fork")
    answers = context.SimpleQueue()

    def work():
        answers.put(skill.call("note", {"value": "child"}))
        loader.close()

    worker = context.Process(target=work, daemon=True)
    worker.start()
    worker.join()
    assert worker.exitcode == 0 and answers.get() == ["child", 1]
    assert skill.call("note", {"value": "parent"}) == ["parent", 2]


def test_cells_outlive_the_thread_that_started_them(package):
    def start():
        loader = Loader()
        skill = approved(loader, package(COUNTER))
        skill.call("note", {"value": 0})
        return loader, skill

    with ThreadPoolExecutor(1) as thread:
        loader, skill = thread.submit(start).result()
    with loader:
        assert skill.call("note", {"value": 0})[1] == 2


def test_a_read_only_lock_serves_with_the_cache_and_audit_log_elsewhere(loader, package, home, tmp_path):
    source = package(returning(1))
    loader.approve(source, digest=loader.inspect(source).digest)
    before = {path: path.stat().st_mtime_ns for path in [home, *home.rglob("*")]}
    with Loader(lock=home / "skillcell.lock", cache_dir=tmp_path / "c", audit=tmp_path / "a.jsonl") as host:
        assert host.load_all()[0].call("get") == 1
    assert {path: path.stat().st_mtime_ns for path in [home, *home.rglob("*")]} == before


def test_the_async_loader_has_every_method_of_the_blocking_one():
    public = {name for name in vars(Loader) if not name.startswith("_")} - {"steps"}
    assert public <= set(vars(AsyncLoader))


def test_the_async_loader_does_the_main_job(package):
    async def main():
        async with AsyncLoader() as loader:
            for source in (package(COUNTER), package(agent_skill(), "guide")):
                await loader.approve(source, digest=(await loader.inspect(source)).digest)
            guide, skill = await loader.load_all()
            answers = await asyncio.gather(
                *(loader.call("untrusted__kit__note", {"value": n}) for n in range(200))
            )
            assert answers == [[n, n + 1] for n in range(200)]
            assert (await skill.tools["note"](value=0))[1] == 201
            async with skill.session() as mine:
                assert (await mine.call("note", {"value": 0}))[1] == 1
            assert "Do the thing." in await guide.read("SKILL.md")
            assert len(await loader.tools()) == 5
            await loader.revoke(skill.name)
            with pytest.raises(UntrustedManifestError):
                await skill.call("note", {"value": 0})

    asyncio.run(main())


def test_cancelling_a_call_ends_its_work_while_the_loop_carries_on(package):
    async def main():
        with Loader(Policy(spares=0)) as blocking:
            slot = approved(blocking, package(COUNTER))._dispatcher.slot
            (cell,) = children(blocking._pools.servers["runner"].pid)
            loader = AsyncLoader.sharing(blocking)
            spinning = asyncio.create_task(loader.call("untrusted__kit__spin"))
            queued = [
                asyncio.create_task(loader.call("untrusted__kit__note", {"value": n})) for n in range(2)
            ]
            await asyncio.sleep(0.1)
            assert slot.turn.taken and is_running(cell)
            queued[0].cancel()
            spinning.cancel()
            assert await queued[1] == [1, 1]
            eventually(lambda: not os.path.exists(f"/proc/{cell}"))

    asyncio.run(main())
