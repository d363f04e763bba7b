import os

import pytest

from skillcell import Folder, FolderError, SkillcellError


@pytest.fixture
def top(package):
    top = package({"mine/a/file": "ours", "theirs/file": "theirs"})
    for name, target in {"near": "a/file", "a/up": "..", "whole": top / "mine/a", "loop": "loop"}.items():
        (top / "mine" / name).symlink_to(target)
    for name, target in {"out": "../theirs/file", "door": top / "theirs", "later": "../theirs/new"}.items():
        (top / "mine" / name).symlink_to(target)
    os.mkfifo(top / "mine/pipe")
    return top


def test_it_reads_writes_lists_and_removes(tmp_path):
    folder = Folder(tmp_path)
    folder.write("a/b/text", "é"), folder.write(tmp_path / "bytes", b"\xff")
    (tmp_path / "bytes").chmod(0o750)
    folder.write("bytes", b"\0")
    assert (folder.read("a/b/text"), folder.read("bytes")) == ("é".encode(), b"\0")
    assert (tmp_path / "bytes").stat().st_mode & 0o777 == 0o750
    assert (folder.list(), folder.list("a"), os.fspath(folder)) == (["a", "bytes"], ["b"], str(tmp_path))
    folder.remove("a"), folder.remove("bytes")
    assert folder.list() == []


@pytest.mark.parametrize("path", ["near", "a/up/near", "whole/file", "a/../a/./file"])
def test_links_that_stay_inside_are_followed(top, path):
    folder = Folder(top / "mine")
    assert folder.read(path) == b"ours"
    folder.write(path, "new")
    assert (top / "mine/a/file").read_text() == "new" and (top / "mine/near").is_symlink()


@pytest.mark.parametrize(
    "path", ["out", "door/file", "later", "../theirs/file", "a/up/../theirs/file", "{}/theirs/file"]
)
def test_it_never_leaves_the_folder(top, path):
    folder, path = Folder(top / "mine"), path.format(top)
    for act in (folder.read, folder.list, lambda path: folder.write(path, "changed")):
        with pytest.raises(FolderError, match="leads out of the folder"):
            act(path)
    assert [each.read_text() for each in (top / "theirs").iterdir()] == ["theirs"]
    (top / "mine" / path).write_text("changed")
    assert "changed" in [each.read_text() for each in (top / "theirs").iterdir()]


def test_it_never_waits_on_a_pipe_and_removes_a_link_itself(top):
    folder = Folder(top / "mine")
    for act in (folder.read, lambda path: folder.write(path, "")):
        with pytest.raises(SkillcellError, match="is a pipe"):
            act("pipe")
    with pytest.raises(FolderError):
        folder.remove("door/file")
    for name in folder.list():
        folder.remove(name)
    assert folder.list() == [] and (top / "theirs/file").exists()


def test_a_write_does_not_pass_through_a_hard_link(top):
    os.link(top / "theirs/file", top / "mine/hard")
    Folder(top / "mine").write("hard", "changed")
    assert (top / "theirs/file").read_text() == "theirs"


@pytest.mark.parametrize(
    ("path", "error"),
    [
        ("no/file", FileNotFoundError),
        ("a", IsADirectoryError),
        ("near/x", NotADirectoryError),
        ("loop", OSError),
    ],
)
def test_other_errors_are_pythons_own_and_name_the_file(top, path, error):
    with pytest.raises(error, match=f"mine/{path}"):
        Folder(top / "mine").read(path)
