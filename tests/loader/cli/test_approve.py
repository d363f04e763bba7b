"""What a person is shown before an approval is what gets approved."""

import io

from skillcell.cli import FAILED
from skillcell.cli.main import main
from skillcell.review import approving
from support import agent_skill


def test_a_package_that_turns_admissible_after_its_review_is_not_approved_unasked(package, home, monkeypatch):
    # A signature refuses the package, and is no part of its digest.
    source = package(agent_skill() | {"skill.oms.sig": "{}"})
    approve = approving.Approver.approve

    def without_the_signature(*arguments):
        (source / "skill.oms.sig").unlink()
        return approve(*arguments)

    monkeypatch.setattr(approving.Approver, "approve", without_the_signature)
    monkeypatch.setattr("sys.stdin", io.StringIO("n\n"))
    assert main(["approve", str(source)]) == FAILED
    assert not (home / "skillcell.lock").exists()


def test_a_carriage_return_cannot_make_a_command_look_like_a_comment(package, cli):
    source = package(agent_skill() | {"run.sh": b"echo one\r# ; echo canary\r\n"})
    assert "  | echo one<U+000D>\n  | # ; echo canary\n" in cli("review", source).stdout
