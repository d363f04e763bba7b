import os
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from skillcell import Loader
from support import encoded

ROOT = Path(__file__).parent.parent
CORPUS = ROOT.parent / "shared" / "corpus"

settings.register_profile(
    "repeatable", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("repeatable")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and os.environ.get("CI") and "corpus" not in item.fixturenames:
        report.outcome = "failed"
        report.longrepr = f"In CI only a test of the corpus may be skipped: {report.longrepr}"
    return report


@pytest.fixture(autouse=True)
def home(tmp_path_factory, monkeypatch):
    """A fresh $SKILLCELL_HOME, outside `tmp_path` so that a test may grant that."""
    path = tmp_path_factory.mktemp("home")
    monkeypatch.setenv("SKILLCELL_HOME", str(path))
    return path


@pytest.fixture
def loader():
    with Loader(prestart=()) as loader:
        yield loader


@pytest.fixture
def package(tmp_path):
    """Writes files, given as {path: text or bytes}, into a folder of `tmp_path`."""

    def write(files, name="package"):
        for path, content in files.items():
            file = tmp_path / name / path
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(encoded(content))
        return tmp_path / name

    return write


@pytest.fixture
def cli():
    """Runs the command in a process of its own."""

    def run(*words, input="", **options):
        command = [sys.executable, "-m", "skillcell", *map(str, words)]
        return subprocess.run(command, input=input, capture_output=True, text=True, timeout=300, **options)

    return run


@pytest.fixture
def corpus():
    if not CORPUS.is_dir():
        pytest.skip("there is no corpus beside the repository")
    return CORPUS
