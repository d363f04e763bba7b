"""What a package can put in the audit log."""

import pytest

from skillcell import Loader, UntrustedManifestError
from skillcell_protocol import limits
from support import agent_skill, approved, audit_events, eventually, returning


def logged(home, event):
    return [entry for entry in audit_events(home) if entry["event"] == event]


def test_repeats_are_counted(package, home):
    with Loader(prestart=()) as loader:
        skill = approved(
            loader, package(agent_skill() | {"a.py": "import ctypes; ctypes.CDLL(None).unshare(0)"})
        )
        for _ in range(5):
            skill.run("a.py")
        assert len(logged(home, "violation")) == 1
    first, rest = logged(home, "violation")
    assert (rest["message"], rest["repeats"]) == (first["message"], 4)


def test_a_flood_is_bounded_and_counted_and_buries_nothing_else(package, home, tmp_path):
    code = f"""
        import contextlib, os
        for _ in range(30):
            with contextlib.suppress(OSError):
                open("{tmp_path}/" + "/".join(os.urandom(100).hex() for _ in range(4)), "w")
    """
    files = {"a.py": code, "b.py": "import ctypes; ctypes.CDLL(None).unshare(0)"}
    with Loader(prestart=()) as loader:
        loud, other = (
            approved(loader, package(agent_skill(name) | files, name)) for name in ("loud", "other")
        )
        noted = sum(len(loud.run("a.py").attempts) for _ in range(10))
        assert noted == 300 and (home / "audit.jsonl").stat().st_size < 1.1 * limits.AUDIT_PACKAGE_BYTES
        loud.run("b.py"), other.run("a.py")
    assert len(logged(home, "violation")) == 1
    names = [entry["name"] for entry in logged(home, "missing-grant") for _ in range(entry.get("omitted", 1))]
    assert (names.count(loud.name), names.count(other.name)) == (300, 30)


def test_the_counts_are_written_when_their_window_ends(loader, package, home, monkeypatch):
    monkeypatch.setattr(limits, "AUDIT_WINDOW_SECONDS", 1)
    skill = approved(loader, package(returning(1)))
    loader.revoke("kit")
    for _ in range(50):
        with pytest.raises(UntrustedManifestError):
            skill.call("get")
    eventually(lambda: sum(entry.get("repeats", 1) for entry in logged(home, "refusal")) == 50)
    assert len(logged(home, "refusal")) < 50
