import pytest

from skillcell_protocol.findings import TEMPLATES
from skillcell_protocol.messages.package import Context
from skillcell_worker.parser.checks import Passage, Scope, check


@pytest.fixture
def found():
    """The code and name of each finding in a text, or in a list of passages."""

    def found(text, place="prompt", own=(), declared=(), **context):
        passages = [Passage(text, "SKILL.md", 1, place)] if isinstance(text, str) else text
        observations = check(passages, Scope("notes", own, declared, Context(**context)))
        for each in observations:
            TEMPLATES[each.code].text.format(*each.names)
        return [(each.code, *each.names) for each in observations]

    return found
