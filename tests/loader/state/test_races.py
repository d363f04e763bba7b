"""Another process changes the disk at the worst moment. Each test makes that moment happen."""

import os
import shutil
import tempfile
from contextlib import suppress

import pytest

from skillcell import Grants, Loader, Policy, ToolError, UntrustedManifestError
from skillcell.cells import linux
from skillcell.state import snapshots
from skillcell.state.snapshots import UnreadablePackage
from support import agent_skill, approved, native, returning

pytestmark = pytest.mark.slow

FILES = {"a.txt": b"ours", "sub/a.txt": b"ours"}
CALLS = ("open", "fstat", "read", "pread", "readlink", "scandir", "listdir", "close")


def at_each_step(work, prepare, change):
    """The outcomes of `work`, with `change` made before its first system call, then its second, and so on."""
    for step in range(1000):
        prepare()
        calls = []

        def counted(function, calls=calls, step=step):
            def call(*arguments, **options):
                calls.append(function)
                if len(calls) == step + 1:
                    change()
                return function(*arguments, **options)

            return call

        with pytest.MonkeyPatch.context() as patch:
            for name in CALLS:
                patch.setattr(os, name, counted(getattr(os, name)))
            try:
                outcome = work()
            except UnreadablePackage as error:
                outcome = error
        if len(calls) <= step:
            return
        yield outcome


def swap(path, make):
    """Put what `make` makes in the place of `path`."""
    path.rename(tempfile.mkdtemp(dir=os.environ["SKILLCELL_HOME"]) + "/old")
    make(path)


@pytest.fixture
def taken_with(package, tmp_path):
    """What a snapshot gives when `change` is made to the package at each of its steps."""

    def prepare():
        shutil.rmtree(tmp_path / "package", ignore_errors=True)
        (package(FILES) / "link").symlink_to("a.txt")

    def outcomes(change):
        folder = tmp_path / "package"
        found = list(
            at_each_step(lambda: snapshots.take(str(folder), linux, None), prepare, lambda: change(folder))
        )
        taken = [each for each in found if not isinstance(each, UnreadablePackage)]
        assert taken
        return taken, [str(each) for each in found if isinstance(each, UnreadablePackage)]

    return outcomes


@pytest.mark.parametrize(("path", "target"), [("a.txt", "a.txt"), ("sub", "."), ("link", "a.txt")])
def test_a_swap_for_a_link_never_reads_outside_the_package(taken_with, package, path, target):
    outside = package({"a.txt": "canary"}, "outside") / target
    taken, refused = taken_with(lambda folder: swap(folder / path, lambda place: place.symlink_to(outside)))
    assert refused and all(set(each.files.values()) == {b"ours"} for each in taken)


@pytest.mark.parametrize("path", ["a.txt", "sub", "link"])
def test_a_swap_for_a_pipe_never_hangs(taken_with, path):
    taken, refused = taken_with(lambda folder: swap(folder / path, os.mkfifo))
    assert refused and all(set(each.files.values()) == {b"ours"} for each in taken)


@pytest.mark.parametrize(("size", "content"), [(2**40, None), (6, b"ours\0\0"), (2, b"ou")])
def test_a_file_that_grows_or_shrinks_is_read_whole_or_refused(taken_with, size, content):
    taken, refused = taken_with(lambda folder: os.truncate(folder / "sub/a.txt", size))
    assert any("changed while" in each for each in refused)
    assert {each.files["sub/a.txt"] for each in taken} == {b"ours", content} - {None}


def test_the_digest_is_of_the_bytes_that_were_read_when_a_file_is_replaced(taken_with, package):
    taken, _ = taken_with(lambda folder: swap(folder / "sub/a.txt", lambda place: place.write_text("new!")))
    assert {each.files["sub/a.txt"] for each in taken} == {b"ours", b"new!"}
    for each in taken:
        assert snapshots.take(str(package(each.files, "copy")), linux, None).digest == each.digest


@pytest.mark.parametrize("cached", [False, True], ids=["hashed", "compared with the cache"])
def test_bytes_swapped_at_any_step_of_a_load_never_run(loader, package, cached):
    source = package(returning("approved"))
    loader.unload(approved(loader, source).name)

    def load():
        try:
            skill = loader.load(source)
        except UntrustedManifestError:
            return "quarantined"
        result = skill.call("get")
        loader.unload(skill.name)
        return result

    def prepare():
        package(returning("approved"))
        if not cached:
            shutil.rmtree(loader._cache.path, ignore_errors=True)

    outcomes = at_each_step(load, prepare, lambda: package(returning("replaced")))
    assert set(outcomes) == {"approved", "quarantined"}


def test_a_link_turned_to_a_trusted_root_lends_no_standing(package, tmp_path):
    outside, inside, link = package(returning(1)), package(returning(2), "root/kit"), tmp_path / "link"

    def point(target):
        link.unlink(missing_ok=True)
        link.symlink_to(target)

    def admit():
        try:
            return host._admitter.admit(str(link)).admission.standing
        except UntrustedManifestError:
            return "quarantined"

    with Loader(Policy(trusted_roots=[tmp_path / "root"]), prestart=()) as host:
        approved(host, outside)
        outcomes = at_each_step(admit, lambda: point(outside), lambda: point(inside))
        assert set(outcomes) == {"approved", "quarantined"}


READER = "def read(path: str):\n    return open(path).read()\n"


@pytest.mark.parametrize("swapped", ["granted/inner", "granted"], ids=["itself", "its parent"])
@pytest.mark.parametrize("kind", ["read", "write"])
def test_a_granted_folder_swapped_for_a_link_opens_nothing(loader, package, tmp_path, swapped, kind):
    folder = package({"a.txt": "ours"}, "granted/inner")
    package({"a.txt": "canary"}, "secret/inner")
    grants, path = Grants(**{kind: [folder]}), str(folder / "a.txt")
    guide = approved(loader, package(agent_skill() | {"cat.sh": 'cat "$1"'}, "guide"), grants=grants)
    kit = approved(loader, package(native(READER, "read")), grants=grants)
    assert guide.run("cat.sh", [path]).stdout == kit.call("read", {"path": path}) == "ours"

    swap(tmp_path / swapped, lambda place: place.symlink_to(tmp_path / swapped.replace("granted", "secret")))
    with open(path) as file:
        assert file.read() == "canary"
    with pytest.raises(UntrustedManifestError, match="link"):
        guide.run("cat.sh", [path])
    with pytest.raises(UntrustedManifestError, match="link"), kit.session() as fresh:
        fresh.call("read", {"path": path})
    with suppress(ToolError):  # The cell that was running still holds the folder that was granted.
        assert kit.call("read", {"path": path}) == "ours"
