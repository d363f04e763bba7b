import asyncio
import queue
import shutil
import threading

import pytest

from skillcell import AsyncLoader, Loader, ManifestBindingDriftError, Policy, UntrustedManifestError
from support import approved, children, eventually, native, returning


def approve(loader, source):
    loader.approve(source, digest=loader.inspect(source).digest)


def test_a_reload_swaps_to_newly_approved_bytes(loader, package):
    source = package(returning(1))
    skill = approved(loader, source)
    pinned = skill.tools["get"]
    approve(loader, package(returning(2)))
    assert skill.call("get") == 1
    assert loader.reload(skill.name) is skill
    assert (skill.call("get"), loader.call("untrusted__kit__get")) == (2, 2)
    with pytest.raises(ManifestBindingDriftError):
        pinned()


def test_a_reload_drops_the_tools_that_are_gone(loader, package):
    code = "def a():\n    return 1\n\ndef b():\n    return 2\n"
    skill = approved(loader, package(native(code, "a")))
    approve(loader, package(native(code, "b")))
    loader.reload(skill.name)
    assert [tool["name"] for tool in loader.tools()] == ["untrusted__kit__b"]
    assert list(loader._table.tools) == ["untrusted__kit__b"]


def test_calls_in_flight_see_the_old_bytes_or_the_new_and_no_error(package):
    with Loader(Policy(spares=0), prestart=()) as loader:
        skill = approved(loader, package(returning(0)))
        seen, done = [[] for _ in range(4)], threading.Event()

        def hammer(answers):
            while not done.is_set():
                try:
                    answers.append(loader.call("untrusted__kit__get"))
                except Exception as error:
                    answers.append(error)

        threads = [threading.Thread(target=hammer, args=(answers,)) for answers in seen]
        for thread in threads:
            thread.start()
        try:
            for version in range(1, 6):
                approve(loader, package(returning(version)))
                loader.reload(skill.name)
            eventually(lambda: all(answers[-1:] == [5] for answers in seen))
        finally:
            done.set()
            for thread in threads:
                thread.join()
        assert all(answers == sorted(answers) for answers in seen)
        eventually(lambda: len(children(loader._pools.servers["runner"].pid)) == 1)


def test_the_watch_tells_of_quarantine_then_approval_then_revocation(loader, package):
    source = package(returning(1))
    skill = approved(loader, source)
    changes = queue.Queue()
    with loader.watch(changes.put):
        (source / "tools.py").write_text("def get():\n    return 2\n")
        change = changes.get(timeout=30)
        assert (change.name, change.outcome) == (skill.name, "quarantined")
        assert isinstance(change.error, UntrustedManifestError)
        assert skill.call("get") == 1
        approve(loader, source)
        assert changes.get(timeout=30).outcome == "reloaded"
        assert skill.call("get") == 2
        loader.revoke(skill.name)
        assert changes.get(timeout=30).outcome == "revoked"


def test_the_watch_follows_a_later_load_and_a_folder_swapped_whole(loader, package):
    changes = queue.Queue()
    with loader.watch(changes.put):
        source = package(returning(1))
        skill = approved(loader, source)
        other = package(returning(2), "other")
        shutil.rmtree(source)
        other.rename(source)
        assert changes.get(timeout=30).outcome == "quarantined"
        assert skill.call("get") == 1


def test_an_async_host_is_told_in_its_own_loop(loader, package):
    async def main():
        approved(loader, package(returning(1)))
        changes = asyncio.Queue()
        with await AsyncLoader.sharing(loader).watch(changes.put):
            package(returning(2))
            assert (await asyncio.wait_for(changes.get(), 30)).outcome == "quarantined"

    asyncio.run(main())
