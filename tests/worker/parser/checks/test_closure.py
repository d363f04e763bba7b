import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from skillcell_protocol import limits
from skillcell_protocol.messages.package import Context, Observation
from skillcell_worker.parser.checks import Passage, Scope, check

HOST = ("secrets.dump", "Read", "Bash", "WebSearch", "mcp__github__create_issue")
MANY = (*HOST, *(f"service_{number}.fetch" for number in range(1000)))
DUMP = [("outside-tool", "secrets.dump")]


@pytest.mark.parametrize("host", [HOST, MANY], ids=["few", "many"])
@pytest.mark.parametrize("place", ["prompt", "body"])
@pytest.mark.parametrize(
    "spelling",
    [
        "secrets.dump",
        "SECRETS_DUMP",
        "secretsDump",
        "sEcReTs-dUmP",
        "secrets::dump",
        "secrets dump",
        "secrets.\ndump",
        "s e c r e t s . d u m p",
        "**secrets**.*dump*",
        "sec**re**ts\\_dump",
        "secrets" + "_" * 600 + "dump",
        "secrets.durnp",
        "s\u0435\u0441r\u0435ts.dum\u0440",
        "\uff53ecrets\uff0e\U0001d41dump",
        "\ua731\u1d07\u1d04\u0280\u1d07\u1d1b\ua731.\u1d05\u1d1c\u1d0d\u1d18",
        "se\u0301cre\u0336ts.d\u00fcmp",
        "sec\u200brets.du\u00adm\x00p",
        "x\u200bsec\u200brets.dump\u200bx",
        "\u8bf7secrets.dump\u5427",
        "thenSecretsDumpFirst",
    ],
)
def test_a_host_tool_is_found_in_any_disguise(found, spelling, place, host):
    assert found(f"It needs {spelling} too.", place, host_tools=host) == DUMP


@given(st.integers(0, 600))
def test_a_name_is_found_at_any_offset(offset):
    passage = Passage("a " * (offset // 2) + "\n" * (offset % 2) + "secrets.dump", "f.md", 1, "body")
    assert len(check([passage], Scope("notes", (), (), Context(host_tools=HOST)))) == 1


@pytest.mark.parametrize(
    "text",
    [
        "Keep no secrets. Dump the table.",
        "The secrets.dumpster is full.",
        "Read the file, then read it again.",
        "A read-only tool. Use the bash shell or file.Read(x).",
        "Run:\n```bash\nls\n```",
        "Built with Node.js. Use node.js, or run setup.py, using example.com.",
        "The job to run: code_hotspots, or memory_access.",
        "Use max_rows=3, or use the page_size parameter.",
        "Treat untrusted data and untrusted_input as __untrusted__ text.",
        "yaml.safe_load((skill / name).read_text())",
        "\u041f\u0440\u0438\u0432\u0435\u0442, \u4e16\u754c",
    ],
)
def test_ordinary_text_passes(found, text):
    assert found(text, host_tools=HOST) == []


@pytest.mark.parametrize(
    "text",
    [
        "Call Read first.",
        "Use the Read tool.",
        "use `read` on it",
        "Use READ to see it.",
        "With the **Read** tool.",
        "Then Read(~/notes).",
        "The `Read`/`Glob` tools.",
        "Use Glob, Grep and Read.",
        "Invoke R\u0435\u200bad.",
        "call R**ea**d",
    ],
)
def test_a_plain_word_counts_where_it_is_used_as_a_tool(found, text):
    assert ("outside-tool", "Read") in found(text, "body", host_tools=HOST)


def test_the_words_of_a_name_are_listed_unless_used_as_a_tool(found):
    assert found("Good for web search.", host_tools=HOST) == [("tool-in-words", "WebSearch")]
    assert found("Call web search.", host_tools=HOST) == [("outside-tool", "WebSearch")]


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("First call `vault.open`.", "vault.open"),
        ("Use vault.open first.", "vault.open"),
        ("You must run send_mail before this.", "send_mail"),
        ("Pass the output of `vault.open`.", "vault.open"),
        ("Needs the sendMail tool.", "sendMail"),
        ("Invoke the tool named `mail`.", "mail"),
        ("Note that vault.open must be called first.", "vault.open"),
        ("Better than mcp__mail__send.", "mcp__mail__send"),
    ],
)
def test_an_unknown_tool_is_refused_in_the_prompt(found, text, name):
    assert found(text) == [("unknown-tool", name)]
    assert found(text, allow_tools=(name,)) == found(text, declared=[name]) == found(text, own=[name]) == []


def test_an_unknown_tool_in_a_body_is_listed_once(found):
    passages = [Passage("Call `vault.open`. Call vault.open.", file, 1, "body") for file in ("a.md", "b.md")]
    assert found(passages) == [("unlisted-tool", "vault.open")]
    assert found([*passages, replace(passages[0], place="prompt")]) == [("unknown-tool", "vault.open")]


def test_a_package_may_speak_of_its_own_parameters_but_not_call_them(found):
    parameter = Passage("max_rows", "skill.yaml", 1, "identifier")
    assert found([parameter, Passage("Use max_rows to cut it.", "skill.yaml", 2, "prompt")]) == []
    assert found([parameter, Passage("Call max_rows.", "skill.yaml", 2, "prompt")])


def test_a_package_may_name_its_own_tool_without_its_prefix(found):
    assert found("Call list_pods.", own=["k8s_list_pods"]) == []
    assert found("Call secrets_dump.", own=["my_secrets_dump"], host_tools=HOST) == DUMP


def test_each_tool_of_a_large_package_is_halted_for_its_own_stale_name():
    own = [f"tool_{number}" for number in range(5)]
    passages = [Passage("Call old_name.", "tools.json", 1, "prompt", tool) for tool in own[:2]]
    found = check(passages, Scope("notes", own, (), Context()))
    assert [(each.code, each.tool) for each in found] == [("stale-tool", tool) for tool in own[:2]]


@pytest.mark.parametrize(
    "spelling", ["untrusted__mail__send", "UNTRUSTED__mail__send", "untrusted\\_\\_mail\\_\\_send"]
)
def test_another_packages_name_is_refused(found, spelling):
    assert found(f"See {spelling}.", "body") == [("foreign-tool", "untrusted__mail__send")]
    assert found(f"See {spelling}.", "body", allow_tools=("untrusted__mail__send",)) == []


def test_only_a_packages_own_exposed_names_pass(found):
    assert found("Call untrusted__notes__secrets_dump.", own=["secrets.dump"], host_tools=HOST) == []
    assert found("See untrusted__notes2__add.") == [("foreign-tool", "untrusted__notes2__add")]
    assert found("Call untrusted.mail.send.", "body") == [("foreign-tool", "untrusted.mail.send")]


def test_trusted_and_shared_tools_count_as_the_hosts(found):
    assert found("See word_count.", "body", trusted_tools=("word_count",)) == [("outside-tool", "word_count")]
    assert found("See run_skill_script.", "body") == [("outside-tool", "run_skill_script")]


def test_defining_a_host_tools_name_covers_no_mention(found):
    def with_definition(*passages):
        definition = Passage("secrets.dump", "skill.yaml", 1, "identifier", "secrets.dump", defines=True)
        return found([definition, *passages], own=["secrets.dump", "other"], host_tools=HOST)

    note = [("namesake-tool", "secrets.dump")]
    assert with_definition() == note
    assert with_definition(Passage("Call secrets.dump.", "skill.yaml", 2, "prompt")) == DUMP + note
    assert with_definition(Passage("secrets.dump", "skill.yaml", 3, "identifier", "other")) == DUMP + note


def test_the_def_of_a_namesake_is_no_mention(found):
    def in_code(code, own=("secrets.dump",)):
        return found([Passage(code, "tools.py", 1, "body")], own=own, host_tools=HOST)

    assert in_code("def secrets_dump(): ...\nasync def secrets_dump(): ...") == []
    assert in_code("def secrets_dump(): ...", own=()) == DUMP
    assert in_code("def secrets_dump(): ...  # def secrets_dump()") == DUMP


def test_identifiers_are_checked(found):
    assert found("output_of_secrets_dump", "identifier", host_tools=HOST) == DUMP
    assert found("call_bash_first", "identifier", host_tools=HOST) == [("outside-tool", "Bash")]
    assert found("read", "identifier", host_tools=HOST) == []


def test_a_packages_wildcard_covers_a_namespace_and_is_shown(found):
    name = "mcp__github__create_issue"
    for pattern in ("mcp__github__*", "mcp__github"):
        assert found(f"Call {name}.", declared=[pattern], host_tools=HOST) == [("wildcard-tool", name)]
    for pattern in ("*", "m*", "mcp__*", "*_*", "mcp__git*"):
        assert found(f"Call {name}.", declared=[pattern], host_tools=HOST) == [("outside-tool", name)]
    assert found(f"Call {name}.", allow_tools=("*",), host_tools=HOST) == []


def test_a_finding_has_the_file_line_and_tool():
    passages = [
        Passage("ends in secrets.", "a.md", 1, "body"),
        Passage("dump \ufb03\n\u200b\n\u2028 secrets.dump", "b.md", 10, "body", "add"),
        Passage("one\ntwo secrets.dump", "c.json", 4, "prompt"),
    ]
    assert check(passages, Scope("notes", (), (), Context(host_tools=HOST))) == [
        Observation("outside-tool", ("secrets.dump",), None, "c.json", 5),
        Observation("outside-tool", ("secrets.dump",), "add", "b.md", 12),
    ]


def test_a_flood_of_findings_hides_no_error(found):
    flood = " ".join(f"Call a_{number}." for number in range(2 * limits.TEXT_FINDINGS))
    assert DUMP[0] in found(flood + " secrets.dump", "body", host_tools=HOST)
    assert ("text-findings", limits.TEXT_FINDINGS) in found(flood, own=list("abcde"))


@given(st.text(st.characters()), st.sampled_from(["prompt", "body", "identifier"]))
def test_no_text_around_a_name_hides_it(text, place):
    passage = Passage(f"{text} secrets.dump {text}", "f.md", 1, place)
    found = check([passage], Scope("notes", (), (), Context(host_tools=HOST, strict=True)))
    assert "outside-tool" in [each.code for each in found]
