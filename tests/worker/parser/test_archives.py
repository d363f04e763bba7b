import gzip
import io
import stat
import tarfile
import zipfile

import pytest
from hypothesis import given
from hypothesis import strategies as st

from skillcell_protocol import limits
from skillcell_worker.parser.archives import unpack
from support import zipped

FILES = {"SKILL.md": b"---\nname: notes\ndescription: Notes.\n---\nBody\n", "references/café.md": b"More\n"}


def tarred(members, compression="", kind=tarfile.REGTYPE):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode=f"w:{compression}") as archive:
        for name, data in members:
            member = tarfile.TarInfo(name)
            member.size, member.type = len(data), kind
            archive.addfile(member, io.BytesIO(data))
    return buffer.getvalue()


def refusal(data):
    files, observation = unpack(data)
    assert files == {}
    return observation.code


PACKERS = {
    "zip": zipped,
    "tar": tarred,
    **{f"tar.{each}": lambda members, each=each: tarred(members, each) for each in ("gz", "bz2", "xz")},
}


@pytest.mark.parametrize("suffix", PACKERS)
@pytest.mark.parametrize("folder", ["", "./", "notes/"])
def test_an_archive_gives_the_folder_that_it_holds(suffix, folder):
    assert unpack(PACKERS[suffix]((folder + path, data) for path, data in FILES.items())) == (FILES, None)


@pytest.mark.parametrize("suffix", PACKERS)
def test_in_a_cell_an_archive_has_the_digest_of_its_folder(suffix, loader, package, tmp_path):
    archive = tmp_path / f"notes.{suffix}"
    archive.write_bytes(PACKERS[suffix](FILES.items()))
    report = loader.inspect(archive)
    assert (report.verdict, report.digest) == ("admissible", loader.inspect(package(FILES)).digest)


def test_what_macos_and_windows_add_is_undone():
    resource_fork = b"\0\x05\x16\x07rest"
    members = [("notes/", b""), ("notes\\SKILL.md", b"a"), ("__MACOSX/notes/._SKILL.md", resource_fork)]
    assert unpack(zipped(members)) == ({"SKILL.md": b"a"}, None)
    assert unpack(tarred([("._notes", resource_fork), ("notes/SKILL.md", b"a")])) == (
        {"SKILL.md": b"a"},
        None,
    )
    unflagged = zipped([("cafXX.md", b"a")]).replace(b"cafXX", "café".encode())
    assert unpack(unflagged) == ({"café.md": b"a"}, None)


def test_a_dot_folder_is_no_wrapper():
    files = {".claude-plugin/plugin.json": b"{}"}
    assert unpack(zipped(files.items())) == (files, None)


@pytest.mark.parametrize("pack", [zipped, tarred])
@pytest.mark.parametrize("path", ["../a", "/a", "a/../../b", "..\\a", "C:/a"])
def test_an_escaping_path_is_refused(pack, path):
    assert refusal(pack([(path, b"a")])) == "archive-path"


@pytest.mark.parametrize("kind", [tarfile.SYMTYPE, tarfile.LNKTYPE, tarfile.CHRTYPE, tarfile.FIFOTYPE])
def test_a_link_or_device_in_a_tar_is_refused(kind):
    assert refusal(tarred([("a", b"")], kind=kind)) == "archive-special"


def test_a_link_in_a_zip_is_refused():
    member = zipfile.ZipInfo("a")
    member.external_attr = (stat.S_IFLNK | 0o777) << 16
    assert refusal(zipped([(member, b"b")])) == "archive-special"


@pytest.mark.parametrize("pack", [zipped, tarred])
def test_two_members_of_one_path_are_refused(pack):
    assert refusal(pack([("a", b"1"), ("./a", b"2")])) == "archive-duplicate"


def test_an_encrypted_or_unboundedly_compressed_member_is_refused():
    data = bytearray(zipped([("a", b"1")]))
    data[data.index(b"PK\x01\x02") + 8] |= 1
    assert refusal(bytes(data)) == "archive-encrypted"
    assert refusal(zipped([("a", b"1")], zipfile.ZIP_BZIP2)) == "archive-method"


def test_bombs_are_refused(monkeypatch):
    for name, value in {"PACKAGE_BYTES": 1000, "BULK_BYTES": 50_000, "ARCHIVE_MEMBERS": 3}.items():
        monkeypatch.setattr(limits, name, value)
    for pack in (zipped, tarred):
        assert unpack(pack([("a", bytes(1000))]))[1] is None
        assert refusal(pack([("a", bytes(1000)), ("b", b"1")])) == "archive-size"
        assert refusal(pack((str(n), b"") for n in range(4))) == "archive-members"
    assert refusal(gzip.compress(bytes(50_001))) == "archive-size"


def test_a_member_that_understates_its_size_is_refused():
    data = zipped([("a", bytes(70_000))]).replace((70_000).to_bytes(4, "little"), (7).to_bytes(4, "little"))
    assert refusal(data) == "archive-damaged"


@pytest.mark.parametrize("data", [b"", b"text", zipped(FILES.items())[:-30], tarred(FILES.items())[:1024]])
def test_a_cut_archive_is_refused_and_not_read_in_part(data):
    assert refusal(data) == "archive-damaged"


@given(st.sampled_from([pack(FILES.items()) for pack in PACKERS.values()]), st.integers(0, 2000), st.binary())
def test_damage_never_raises(data, at, noise):
    at %= len(data)
    files, observation = unpack(data[:at] + noise + data[at + len(noise) :])
    assert not (files and observation)
