import os

import pytest

from skillcell.cells import linux
from skillcell.state import snapshots
from skillcell.state.snapshots import UnreadablePackage
from skillcell_protocol import limits


def take(path, unpack=None):
    return snapshots.take(snapshots.locate(path), linux, unpack)


def test_the_digest_follows_paths_and_bytes_and_not_the_place(package):
    digest = take(package({"a": "1", "b/c": "2"}, "one")).digest
    assert take(package({"b/c": "2", "a": "1"}, "two")).digest == digest
    assert take(package({"a": "1", "b/d": "2"}, "renamed")).digest != digest
    assert take(package({"a": "12", "b/c": ""}, "shifted")).digest != digest


def test_what_the_digest_leaves_out_is_not_in_the_files(package):
    plain = take(package({"a": "1"}, "plain"))
    extras = {".git/config": "x", "sub/__pycache__/a.pyc": "x", "skill.oms.sig": "sig"}
    cluttered = take(package({"a": "1", **extras}))
    assert (cluttered.digest, cluttered.files, cluttered.signature) == (plain.digest, {"a": b"1"}, b"sig")


def test_a_manifest_stands_for_its_folder(package):
    folder = package({"SKILL.md": "x", "other.txt": "y", "skill.py": "z"})
    assert take(folder / "SKILL.md").digest == take(folder).digest
    assert list(take(folder / "skill.py").files) == ["skill.py"]


def test_a_link_to_the_package_or_within_it_is_followed(package, tmp_path):
    folder = package({"docs/a.md": "text"})
    (folder / "b.md").symlink_to("docs/a.md")
    (folder / "more").symlink_to("docs")
    (tmp_path / "link").symlink_to(folder)
    taken = take(tmp_path / "link")
    assert taken.files == {"b.md": b"text", "docs/a.md": b"text", "more/a.md": b"text"}
    assert taken.real_path == str(folder)


@pytest.mark.parametrize("target", ["../package-secret", "../", ".git/config", ".", "nowhere"])
def test_a_link_that_leaves_the_package_or_loops_is_refused(package, tmp_path, target):
    folder = package({"a": "1", ".git/config": "token"})
    (tmp_path / "package-secret").write_text("canary")
    (folder / "link").symlink_to(target)
    with pytest.raises(UnreadablePackage) as caught:
        take(folder)
    assert caught.value.file == "link"


def test_a_pipe_is_refused_without_a_hang(package):
    folder = package({"a": "1"})
    os.mkfifo(folder / "pipe")
    for source in (folder, folder / "pipe"):
        with pytest.raises(UnreadablePackage, match="neither a file nor a folder"):
            take(source)


def test_a_name_that_is_not_utf8_is_refused(package):
    folder = package({"a": "1"})
    (folder / os.fsdecode(b"caf\xe9")).write_text("x")
    with pytest.raises(UnreadablePackage, match="Rename"):
        take(folder)


def test_a_package_over_the_size_limit_is_refused_unread(package):
    folder = package({"big": ""})
    os.truncate(folder / "big", 100 * limits.PACKAGE_BYTES)
    with pytest.raises(UnreadablePackage, match="64 MiB"):
        take(folder)


def test_too_many_files_or_levels_are_refused(package, monkeypatch):
    with pytest.raises(UnreadablePackage, match="levels"):
        take(package({"a/" * 40 + "b": ""}, "deep"))
    monkeypatch.setattr(limits, "PACKAGE_FILES", 3)
    with pytest.raises(UnreadablePackage, match="more than 3"):
        take(package(dict.fromkeys("abcd", "")))


@pytest.mark.parametrize(
    "files", [{"../x": b""}, {"/x": b""}, {"a/./b": b""}, {"a\0": b""}, {"a": b"", "a/b": b""}]
)
def test_the_paths_that_a_cell_unpacked_are_checked_again(package, files):
    archive = package({"a.zip": "x"}) / "a.zip"
    assert take(archive, lambda _: {"fine": b""}).files == {"fine": b""}
    with pytest.raises(UnreadablePackage):
        take(archive, lambda _: files)
