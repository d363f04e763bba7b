"""Whatever a cell sends costs one typed error, in our own words, and nobody else notices."""

import asyncio
import json
import os
import tarfile
import tracemalloc
from contextlib import contextmanager
from itertools import count
from pathlib import Path

import pytest

from faults.kits import COUNTER
from skillcell import AsyncLoader, CellError, Loader, ManifestError, Policy, ToolError
from skillcell.base import installation
from skillcell.cells import pool
from skillcell_protocol import limits
from support import approved, children, eventually, native, open_descriptors

pytestmark = pytest.mark.slow

STALLS = ["silence", "half-header", "half-frame", "absent-frame", "drip"]
ENDS = ["hang-up", "hang-up-in-frame", "exit", "unknown-failure", "false-class"]
BREACHES = """
    empty-frame large-frame huge-frame noise trailing-bytes deep very-deep absent-items absent-pairs
    absent-text nested-absent-items small-nested-absent-items many-lists extension huge-integer list-as-key
    no-envelope two-replies flood old-sequence next-sequence words-as-sequence unknown-status list-as-status
    shapeless-failure descriptors
""".split()  # noqa: SIM905
REASONS = (
    dict.fromkeys(STALLS, "deadline")
    | dict.fromkeys(ENDS, "crash")
    | dict.fromkeys(BREACHES, "protocol")
    | {"false-violation": "violation"}
)
FALSE_DESCRIPTIONS = """
    words-as-name another-packages-name no-name words-as-format words-as-requirement extra-field own-verdict
    twin-tools too-many-tools words-as-tool false-hash words-as-hash other-handler words-as-schema
    unknown-finding finding-in-own-words words-in-finding words-as-line failure
""".split()  # noqa: SIM905
SHORT = 0.1
_numbers = count()


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    """A loader whose cells can be taken over, with an honest skill and one that will be."""
    folder = tmp_path_factory.mktemp("taken-over")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SKILLCELL_HOME", str(folder / "home"))
        for role in ("parser", "runner"):
            patch.setitem(pool.ROLES, role, "taken_over")
        stand_in = str(Path(__file__).parent / "stand_in")
        patch.setattr(installation, "SEARCH_PATH", [*installation.SEARCH_PATH, stand_in])
        loader = Loader(Policy(spares=0))
    with loader:
        for name in ("bystander", "victim"):
            (folder / f"{name}.py").write_text(COUNTER)
            approved(loader, folder / f"{name}.py")
        yield loader


@pytest.fixture(autouse=True)
def nobody_else_notices(host):
    def state():
        assert host.call("untrusted__victim__note", {"value": "mine"})[0] == "mine"
        return open_descriptors(), host.call("untrusted__bystander__note", {"value": 0})[1]

    descriptors, calls = state()
    yield
    assert state() == (descriptors, calls + 1)
    servers = host._pools.servers
    eventually(lambda: [len(children(servers[role].pid)) for role in ("parser", "runner")] == [0, 2])
    assert "canary" not in Path(host._audit.path).read_text()


@pytest.fixture(params=["blocking", "async"])
def do(request, host):
    """Calls a method of the loader through one of the two APIs."""
    if request.param == "blocking":
        return lambda method, *arguments, **options: getattr(host, method)(*arguments, **options)
    face = AsyncLoader.sharing(host)
    return lambda method, *arguments, **options: asyncio.run(getattr(face, method)(*arguments, **options))


@pytest.fixture
def tricky(package):
    """A package that takes its cell over at one request."""

    def write(stage, trick):
        files = native(f"def get():\n    return 'trick:{stage}:{trick};'\n", "get", name=f"p{next(_numbers)}")
        return package(files)

    return write


@contextmanager
def memory_under(limit=3 * limits.REPLY_BYTES):
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < limit
    finally:
        tracemalloc.stop()


def assert_refused(report):
    assert report.verdict == "refused"
    assert "canary" not in json.dumps(report.to_dict())


def trick_call(trick):
    return "untrusted__victim__note", {"value": f"trick:call:{trick};"}


@pytest.mark.parametrize("trick", REASONS)
def test_a_runner_that_breaks_the_protocol_costs_one_cell_error(do, trick):
    with memory_under(), pytest.raises(CellError) as caught:
        do("call", *trick_call(trick), timeout=SHORT if trick in STALLS else 30)
    assert caught.value.reason == REASONS[trick]
    assert "canary" not in str(caught.value)


@pytest.mark.parametrize("trick", REASONS)
def test_a_parser_that_breaks_the_protocol_costs_one_refused_report(host, tricky, trick, monkeypatch):
    monkeypatch.setattr(limits, "PARSE_SECONDS", SHORT if trick in STALLS else 30)
    source = tricky("describe", trick)
    with memory_under():
        assert_refused(host.inspect(source))


@pytest.mark.parametrize("trick", FALSE_DESCRIPTIONS)
def test_a_false_description_is_refused(do, tricky, trick):
    source = tricky("describe", trick)
    assert_refused(report := do("inspect", source))
    with pytest.raises(ManifestError) as caught:
        do("approve", source, digest=report.digest)
    assert "canary" not in str(caught.value)


def test_a_bulk_frame_of_tiny_items_does_not_multiply_in_the_host(host, tricky):
    with memory_under(2 * limits.BULK_BYTES), pytest.raises(ManifestError, match="wrong shape"):
        approved(host, tricky("build", "bulk-numbers"))


def test_the_host_strips_a_schema_again(host, tricky):
    report = host.inspect(tricky("describe", "odd-schema"))
    assert report.verdict == "admissible"
    assert "canary" not in json.dumps(report.to_dict(), allow_nan=False)


@pytest.mark.parametrize(
    ("stage", "trick"),
    [
        ("prose", "prose-without-tools"),
        ("prose", "foreign-file"),
        ("prose", "extra-field"),
        ("prose", "bytes-as-key"),
        ("prose", "two-replies"),
        ("build", "words-as-program"),
        ("build", "huge-frame"),
        ("bind", "words-as-program"),
        ("bind", "next-sequence"),
        ("bind", "exit"),
        ("bind", "failure"),
    ],
)
def test_a_cell_that_turns_later_in_a_load_puts_nothing_live(host, tricky, stage, trick):
    before = host.tools()
    with pytest.raises((ManifestError, CellError, ToolError)) as caught:
        approved(host, tricky(stage, trick))
    assert "canary" not in str(caught.value)
    assert host.tools() == before


@pytest.mark.parametrize("trick", ["odd-prose-schema", "fence-in-prose"])
def test_false_prose_stays_inside_its_fence_and_the_toolset_stays_json(host, tricky, trick):
    skill = approved(host, tricky("prose", trick))
    try:
        text = json.dumps(host.tools(), allow_nan=False)
    finally:
        host.unload(skill.name)
    pieces = [piece.split("</untrusted-data>") for piece in text.split("<untrusted-data ")[1:]]
    assert all(len(piece) == 2 and "canary" not in piece[1] for piece in pieces)


@pytest.mark.parametrize("trick", ["file-outside", "file-as-folder", "too-many-files", "bulk-files"])
def test_false_members_of_an_archive_are_refused(host, tricky, tmp_path, trick):
    with tarfile.open(tmp_path / "kit.tar", "w") as archive:
        archive.add(tricky("unpack", trick), "kit")
    with memory_under(limits.BULK_BYTES):
        assert_refused(host.inspect(tmp_path / "kit.tar"))
    assert sorted(os.listdir(tmp_path)) == ["kit.tar", "package"]


def test_an_unasked_reply_is_not_taken_for_the_next_answer(do):
    with pytest.raises(CellError) as caught:
        assert do("call", *trick_call("unasked")) == "first"
        do("call", "untrusted__victim__note", {"value": 0})
    assert caught.value.reason == "protocol"


def test_what_a_failing_cell_says_is_cut_and_fenced(host):
    with host._table.find("victim").session() as session, pytest.raises(ToolError) as caught:
        session.call("note", trick_call("failure")[1])
    assert "canary" not in str(caught.value)
    assert caught.value.detail.startswith("<untrusted-data")
    assert len(caught.value.detail) < 2 * limits.DETAIL_LENGTH


def test_other_skills_answer_while_a_cell_drips(host):
    async def main():
        face = AsyncLoader.sharing(host)
        dripping = asyncio.create_task(face.call(*trick_call("drip"), timeout=600))
        async with (await face.reload("bystander")).session() as session:
            assert [(await session.call("note", {"value": n}))[0] for n in range(50)] == list(range(50))
        assert not dripping.done()
        dripping.cancel()

    asyncio.run(main())
