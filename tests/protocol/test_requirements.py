"""The closed grammar of a requirement."""

import pytest

from skillcell_protocol import wire
from skillcell_protocol.messages.dependencies import Dependencies, project
from skillcell_protocol.phases import RemoteProtocolError


@pytest.mark.parametrize(
    "text",
    [
        "a.b",
        "A_b[x, y] >= 1.0, !=2.*,",
        "a-b (==1!2.0+local)",
        "a--b~=1.4; python_version < '3.12' and (os_name != \"nt\" or 'arm' not in platform_machine)",
    ],
)
def test_the_grammar_takes_ordinary_requirements(text):
    assert project(text) == "a-b"


@pytest.mark.parametrize(
    "text",
    [
        "",
        "a b",
        "a<2.*",
        "-e a",
        "a --no-binary a",
        "a @ file:///a",
        "git+file:///a",
        ".",
        "a.TAR.GZ",
        "a==${V}",
        "a\n",
        "é",
    ],
)
def test_the_grammar_and_the_reply_take_nothing_else(text):
    assert project(text) is None
    with pytest.raises(RemoteProtocolError):
        wire.shaped({"requirements": [text]}, Dependencies)
