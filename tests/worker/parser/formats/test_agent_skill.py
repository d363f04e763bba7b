import pytest

from reading import Reading, skill

CLEAN = b"---\nname: package\ndescription: Tidies notes.\n---\n\n# Notes\n\nText.\n"


@pytest.mark.parametrize(
    ("path", "content"),
    [
        ("SKILL.md", CLEAN),
        ("SKILL.md", b"\xef\xbb\xbf" + CLEAN),
        ("SKILL.md", CLEAN.replace(b"\n", b"\r\n")),
        ("SKILL.md", b"\n" + CLEAN.replace(b"---", b"--- ")),
        ("skill.md", CLEAN),
        ("notes.md", b"\xef\xbb\xbf" + CLEAN),
    ],
)
def test_a_file_as_saved_reads_as_the_clean_one(path, content):
    reading = Reading({path: content})
    assert (reading.description.format, reading.description.name, reading.codes) == (
        "agent-skill",
        "package",
        [],
    )
    assert (reading.prose.description, reading.prose.instructions) == ("Tidies notes.", "# Notes\n\nText.\n")


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("Use when: a PDF is named", "Use when: a PDF is named"),
        ("Reads PDFs.\n  Use when: one is named", "Reads PDFs. Use when: one is named"),
        ("\n  Reads PDFs.\n  Use when: one is named", "Reads PDFs. Use when: one is named"),
        (">\n  Reads\n  PDFs: all of them.", "Reads PDFs: all of them."),
        ("|-\n  One: a\n  two: b: c", "One: a\ntwo: b: c"),
        ('"Fast" PDF tools', '"Fast" PDF tools'),
        ("[beta] Reads PDFs", "[beta] Reads PDFs"),
        ("**Reads** PDFs", "**Reads** PDFs"),
        ("`qpdf` recipes", "`qpdf` recipes"),
        ("Fixes issue #12 too", "Fixes issue #12 too"),
        ("Reads PDFs  # a comment", "Reads PDFs"),
        ("no", "no"),
    ],
)
def test_a_description_is_the_text_that_its_author_meant(written, meant):
    reading = skill(f"description: {written}\nname: package\nlicense: MIT: see the file")
    assert (reading.prose.description, reading.description.name, reading.errors) == (meant, "package", [])
    assert reading.prose.notes["license"] == "MIT: see the file"


@pytest.mark.parametrize("hint", ["[query]", "[file] [format]", "[a,b]", "[mode: fast]", "<path>"])
def test_a_hint_and_a_version_stay_as_written(hint):
    reading = skill(f"description: A.\nargument-hint: {hint}\nversion: 1.10")
    assert (reading.prose.notes, reading.codes) == ({"argument-hint": hint, "version": "1.10"}, [])


@pytest.mark.parametrize(
    "line",
    [
        "allowed-tools: Read Bash(gh issue:*) Bash(git:*)",
        "allowed-tools: Read,Bash(gh issue:*)",
        "allowed-tools: Read, Bash(echo a: b)",
        "allowed-tools: [Read, 'Bash(gh issue:*)']",
        "allowed-tools: [Read, Bash(gh, git)]",
        "allowed-tools: [Read, Bash(gh issue:*)]",
        "allowed_tools:\n  - Read\n  - Bash(gh issue:*)",
        "allowed-tools:\n  - Read\n  - Bash(gh issue: *)",
        "tools: [Read, Bash]",
        "requires: Read\nallowed-tools: Bash",
        "requires: [{name: Read}, Bash]",
        "requires: {bins: [gh], env: [TOKEN], tools: [Read, Bash]}",
        "requires: {Read: '*', Bash: '>=1', python: '3.11'}",
    ],
)
def test_each_way_of_declaring_gives_the_same_requires(line):
    reading = skill(line, host_tools=("Read", "Bash"))
    assert (reading.description.requires, reading.errors) == (("Read", "Bash"), [])


def test_what_other_validators_reject_loads_with_a_note():
    reading = skill(f"name: other\ndescription: {'Long. ' * 200}\ncolour: blue")
    assert sorted(reading.codes) == ["long-description", "name-unlike-folder", "unknown-key"]
    assert not reading.errors


def test_without_front_matter_the_folder_and_the_first_line_stand_in():
    reading = Reading({"SKILL.md": "# Deploy a site\n\nText."}, default_name="deploy")
    assert (reading.description.name, reading.prose.description) == ("deploy", "Deploy a site")
    assert reading.codes == ["no-description"]


def test_broken_front_matter_is_refused_at_its_line():
    assert Reading({"SKILL.md": "---\nname: a\nBody"}).errors == [("front-matter-open", "SKILL.md", 1)]
    assert skill("name: a\n  description: b").errors == [("yaml-syntax", "SKILL.md", 3)]


def test_a_nested_skill_is_a_file_of_the_outer_one():
    reading = Reading({"SKILL.md": CLEAN, "inner/SKILL.md": CLEAN.replace(b"package", b"inner")})
    assert (reading.description.name, reading.prose.readable) == ("package", ("SKILL.md", "inner/SKILL.md"))


def test_hooks_and_inline_shell_lead_the_findings():
    front_matter = (
        "colour: blue\nhooks:\n  Stop:\n    - hooks:\n        - {type: command, command: ./tidy.sh}"
    )
    reading = skill(front_matter, "Not `a!` or `b`.\nNow: !`date`\n```!\nls\npwd\n```\n")
    assert reading.actions == [
        ("hook", "./tidy.sh", "SKILL.md", 6),
        ("inline-shell", "date", "SKILL.md", 9),
        ("inline-shell", "ls\npwd", "SKILL.md", 10),
    ]
    assert reading.codes[:3] == ["acts-hook", "acts-inline-shell", "acts-inline-shell"]


def test_codex_metadata_gives_declarations_and_servers():
    codex = """
        interface: {display_name: Notes}
        dependencies:
          tools:
            - {type: mcp, value: docs, url: "https://docs.example/mcp"}
    """
    reading = Reading({"SKILL.md": CLEAN, "agents/openai.yaml": codex})
    assert reading.description.requires == ("docs",)
    assert reading.actions == [("server", "https://docs.example/mcp", "agents/openai.yaml", 4)]
