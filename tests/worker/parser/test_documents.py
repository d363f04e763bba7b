import json
import tomllib

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from skillcell_protocol import limits
from skillcell_worker.failure import Unreadable
from skillcell_worker.parser import documents
from skillcell_worker.parser.documents.nodes import child, plain

data = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=10,
)
TOML = '''
# a = "comment"
title = "a = [b] # c"   # d = e
'quoted = key'."x.y" = 'C:\\path'
numbers = [
  1_000, 0x10,  # a comment ]
  -1.5e3, [true, {a.b = 1, a.c = []}],
]
text = """
one ""two"" = \\
  three""""
[empty]
[[tools]]
name = \'\'\'it's\'\'\'
[tools.parameters]
inline = { }
[[tools]]
name = ""
'''


def parse(suffix, text):
    return documents.parse(text if isinstance(text, bytes) else text.encode(), f"file.{suffix}", [])


@given(data, st.sampled_from([None, 1]), st.booleans())
def test_json_has_the_standard_parser_s_values(value, indent, escaped):
    assert plain(parse("json", json.dumps(value, indent=indent, ensure_ascii=escaped))) == value


@given(data, st.booleans())
def test_yaml_has_the_values_that_were_dumped(value, flow):
    assert plain(parse("yaml", yaml.safe_dump([value], default_flow_style=flow))) == [value]


def test_toml_has_the_standard_parser_s_values_and_true_lines():
    document = parse("toml", TOML)
    assert plain(document) == tomllib.loads(TOML)
    assert [item.line for item in child(document, "numbers").items] == [6, 6, 7, 7]
    assert [child(tool, "name").line for tool in child(document, "tools").items] == [14, 18]
    assert plain(parse("toml", "a = 1979-05-27 07:32:00\nb = inf")) == {
        "a": "1979-05-27 07:32:00",
        "b": "inf",
    }


def test_yaml_aliases_and_merge_keys_are_followed():
    document = parse("yaml", "a: &a {x: 1, y: 2}\nb: *a\nc: {y: 3, <<: *a}")
    assert plain(document) == {"a": {"x": 1, "y": 2}, "b": {"x": 1, "y": 2}, "c": {"x": 1, "y": 3}}


def test_a_lone_surrogate_is_replaced():
    assert plain(parse("json", r'{"\ud800": "a\udc00\ud83d\ude00"}')) == {"\ufffd": "a\ufffd\U0001f600"}


DOUBLING = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))
DEEPENING = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(200))
REFUSALS = {
    "yaml indentation": ("yaml", "a: 1\n  b: 2\n", "yaml-syntax", 2),
    "yaml open quote": ("yaml", 'a: 1\nb: "x\nc: 2\n', "yaml-syntax", 2),
    "yaml tab": ("yaml", "a:\n\tb: 1\n", "yaml-tab", 2),
    "yaml tag": ("yaml", "a: 1\nb: !!python/name:len ''\n", "yaml-feature", 2),
    "yaml documents": ("yaml", "a: 1\n---\na: 2\n", "yaml-feature", 3),
    "yaml cycle": ("yaml", "a: &a [*a]\n", "yaml-feature", 1),
    "yaml escape": ("yaml", "a: |\n  \x1b[2J\n", "control-character", 2),
    "yaml doubling": ("yaml", DOUBLING, "too-many", 18),
    "yaml copies": ("yaml", f"a: &a {'x' * 100_000}\nb: [{'*a,' * 50}]", "manifest-size", 2),
    "yaml deep aliases": ("yaml", DEEPENING, "manifest-depth", 100),
    "yaml deep": ("yaml", "[" * 100_000, "manifest-depth", 1),
    "json comma": ("json", '{\n"a": 1\n"b": 2}', "json-syntax", 3),
    "json nan": ("json", "[\nNaN]", "json-syntax", 2),
    "json deep": ("json", "[" * 100_000, "manifest-depth", 1),
    "json just too deep": ("json", "[" * 101 + "]" * 101, "manifest-depth", 1),
    "toml bare text": ("toml", "a = 1\nb = two words\n", "toml-syntax", 2),
    "toml deep": ("toml", "a = " + "[" * 100_000, "manifest-depth", 1),
    "toml dots": ("toml", "a." * 100_000 + "a = 1", "manifest-depth", 1),
    "toml forged mark": ("toml", 'a = 1\n[b."\\u00009"]', "control-character", 2),
    "fenced": ("json", "```json\n{}\n```", "code-fence", 1),
    "pasted space": ("yaml", "a: 1\nb:\xa02\nc: 3", "no-break-space", 2),
    "pasted space in the first line": ("yaml", "a:\xa0 1\nb: 2", "no-break-space", 1),
    "latin-1": ("yaml", b"a: 1\nb: caf\xe9", "encoding", 2),
    "utf-16": ("json", "{}".encode("utf-16"), "encoding", 1),
    "empty": ("json", " \n", "empty-file", 1),
    "large": ("json", " " * (limits.MANIFEST_BYTES + 1), "manifest-size", 1),
}


@pytest.mark.parametrize("case", REFUSALS)
def test_a_refusal_gives_the_cause_and_the_line(case):
    suffix, text, code, line = REFUSALS[case]
    with pytest.raises(Unreadable) as caught:
        parse(suffix, text)
    found = caught.value.observation
    assert (found.code, found.file, found.line) == (code, f"file.{suffix}", line)
