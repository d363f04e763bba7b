"""What import-linter cannot hold of the layout."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
HOST, WORKER = ROOT / "loader/skillcell", ROOT / "worker/skillcell_worker"
PACKAGES = (HOST, WORKER, ROOT / "protocol/skillcell_protocol")
LINUX = re.compile(
    r"/proc\b|\b(O_PATH|O_TMPFILE|F_SETPIPE_SZ|MADV_\w+|prctl|sched_getaffinity|memfd_create)\b"
)


@pytest.mark.parametrize("package", PACKAGES, ids=lambda package: package.name)
def test_the_top_of_a_package_holds_at_most_six_modules(package):
    assert 0 < len(list(package.glob("*.py"))) <= 6


def test_what_is_particular_to_linux_stays_in_three_folders():
    folders = {
        package / file.relative_to(package).parts[0]
        for package in PACKAGES
        for file in package.rglob("*.py")
        if LINUX.search(file.read_text())
    }
    assert folders == {HOST / "cells", WORKER / "confine", WORKER / "jail"}


def test_every_file_that_the_architecture_page_names_exists():
    page = (ROOT / "docs/architecture.md").read_text()
    named = set(re.findall(r"`([\w/]+(?:\.py|/))`", page))
    assert named and [name for name in named if not any(found(name.rstrip("/")))] == []


def found(name):
    yield from ROOT.glob(name)
    for package in PACKAGES:
        yield from package.rglob(name)
