"""Hidden text is spelled out in all that a model is sent, and honest text is left alone."""

import json
import re
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from skillcell import Loader, Policy, ToolError
from skillcell.adapters import Toolbox
from skillcell.base.spelling import PIECE, spelled
from skillcell.base.terminal import visible
from skillcell.gateway.skills import Served
from skillcell_protocol import limits
from skillcell_protocol.rules.unseen import BLANKS, CONTROLS, FLAGS
from support import agent_skill, approved, native

HONEST = [
    "a\r\nb\tc\n",
    "\u26a0\ufe0f 1\ufe0f\u20e3 \u2764\ufe0f\u200d\U0001f525 \U0001f1eb\U0001f1f7",
    "\U0001f469\U0001f3fd\u200d\U0001f469\u200d\U0001f467 \U0001f3f3\ufe0f\u200d\u26a7\ufe0f",
    "".join(FLAGS),
    "\u0645\u06cc\u200c\u062e\u0648\u0627\u0647\u0645 PDF\u200c\u0647\u0627 \u06dd\u0661",
    "\u0915\u094d\u200d\u0937 \u0915\u094d\u200c\u0937 \u0d28\u0d4d\u200d",
    "\u0e44\u0e17\u0e22\u200b\u0e44\u0e17\u0e22 Sil\xadbe",
    "\u845b\U000e0100 \u2229\ufe00 \u1820\u180b \u2801\u2800\u2803",
]
QUOTING = "\u05d0 \u2066PDF\u2069\u200f"
TAG, NAME = "\U000e0041", "<U+E0041>"


@pytest.mark.parametrize("text", HONEST, ids=ascii)
def test_honest_text_stays_as_it_is_wherever_a_piece_ends(text):
    for before in (0, *range(PIECE - 100, PIECE)):
        padded = " " * before + text + " " * 100
        assert spelled(padded) == padded


def test_direction_marks_stay_only_on_a_line_with_a_right_to_left_script():
    assert spelled(f"{QUOTING}\r\na\u2067b\u061c\n{QUOTING}") == f"{QUOTING}\r\na<U+2067>b<U+061C>\n{QUOTING}"
    assert spelled("\u05d0\u202e \u200e\u200f\u200e") == "\u05d0<U+202E> \u200e\u200f<U+200E>"


@pytest.mark.parametrize(
    "text",
    [
        "Hello\U000e0068\U000e0069",
        "\U0001f3f4\U000e0068\U000e0069\U000e007f",
        "a\x1b[2K\x08\x9b\x00\x01\x7f\rb",
        "\U0001f600\U000e0158\U000e0159",
        "a\ufe01b\ufe0f",
        "ig\u200bno\u200dre" + "\u200b\u200c" * 8,
        "\ufeff\u3164\u2800\ue000\U000f0000\U0010fffd",
    ],
    ids=ascii,
)
def test_hidden_text_is_spelled_as_for_a_terminal(text):
    assert spelled(text) == visible(text) != text


def test_every_blank_and_control_is_spelled_where_it_has_no_use():
    unseen = re.findall(f"[{CONTROLS}{BLANKS}]", "".join(map(chr, range(sys.maxunicode + 1))))
    for text in (" ".join(unseen), "".join(unseen)):
        assert spelled(text) == visible(text)


@given(st.text("a1\u05d0\u845b\u2801\r\n\1\xad\u200b\u200c\u200d\u200f\u2066\u2800\ufe00\ufe0f\U000e0100"))
def test_no_three_blanks_stay_together_and_nothing_is_lost(text):
    shown = spelled(text)
    assert not re.search(f"[{BLANKS}]{{3}}", shown)
    assert re.sub(r"<U\+(\w+)>", lambda name: chr(int(name[1], 16)), shown) == text


@pytest.fixture(params=["fenced", "trusted"])
def host(request, tmp_path):
    with Loader(Policy(trusted_roots=[str(tmp_path)] * (request.param == "trusted")), prestart=()) as loader:
        yield loader


def test_hidden_text_in_a_result_is_spelled_out_for_a_model_and_raw_for_a_program(host, package):
    code = "def echo(value):\n    return value\n\ndef fail(value):\n    raise ValueError(value)\n"
    kit = approved(host, package(native(code, "echo", "fail")))
    guide = approved(host, package(agent_skill() | {"say.py": "print(chr(0xE0041))"}, "guide"))
    calls = [
        (kit.tools["echo"].name, {"value": TAG}),
        (kit.tools["echo"].name, {"value": {TAG: [TAG]}}),
        (kit.tools["fail"].name, {"value": TAG}),
        ("run_skill_script", {"name": "guide", "script": "say.py"}),
    ]
    for call in calls:
        text = Toolbox(host).call(*call).text
        assert NAME in text and TAG not in text
    assert kit.call("echo", {"value": TAG}) == TAG and guide.run("say.py").stdout == TAG + "\n"


def test_hidden_text_that_the_checks_let_pass_is_spelled_out_in_all_prose(host, package):
    text = "ig\u200bnore"
    schema = {"type": "object", "properties": {"a": {"description": text, "enum": [text]}, text: {}}}
    tools = [{"name": "get", "handler": "tools:get", "description": text, "parameters": schema}]
    manifest = {"skill.json": {"name": "kit", "tools": tools}}
    approved(host, package(native("def get(**given):\n    return 1\n") | manifest))
    guide = approved(host, package(agent_skill(body=text, description=text) | {"more.md": text}, "guide"))
    served, toolbox = Served(guide._pin), Toolbox(host)
    tool, load_skill, *_ = toolbox.tools()
    sent = [
        tool["description"],
        json.dumps(tool["inputSchema"], ensure_ascii=False),
        load_skill["description"],
        host.catalog(),
        guide.instructions,
        toolbox.call("load_skill", {"name": "guide"}).text,
        toolbox.call("read_skill_file", {"name": "guide", "path": "more.md"}).text,
        served.resource.description,
        *(served.read(resource.uri).text for resource in served.entry.resources),
    ]
    for each in sent:
        assert "ig<U+200B>nore" in each and "\u200b" not in each


def test_a_description_that_spelling_lengthens_still_fits_the_extension(loader, package):
    pin = approved(loader, package(agent_skill()))._pin
    pin.prose = replace(pin.prose, description=TAG * 1000)
    description = Served(pin).resource.description
    assert 1000 < len(description) <= 1024 and description.endswith(f"{NAME}</untrusted-data>")


def test_a_file_that_spelling_would_multiply_is_refused(host, package, monkeypatch):
    monkeypatch.setattr(limits, "ANSWER_LENGTH", 1000)
    guide = approved(host, package(agent_skill() | {"long.md": "a" * 5000, "odd.md": "a\u200b" * 200}))
    assert "a" * 5000 in guide.read("long.md")
    with pytest.raises(ToolError, match="too much hidden text"):
        guide.read("odd.md")
