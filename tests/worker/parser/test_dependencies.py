import pytest

from skillcell_protocol import limits
from skillcell_protocol.findings import TEMPLATES
from skillcell_protocol.messages.package import Capability
from skillcell_worker.parser import dependencies


def read(files):
    found = dependencies.read({p: c if isinstance(c, bytes) else c.encode() for p, c in files.items()})
    assert all(each.code in TEMPLATES for each in found.observations)
    return found.requirements, [(each.code, each.file, each.line) for each in found.observations]


def header(*lines):
    return "\n".join(["#!/usr/bin/env python3", "# /// script", *(f"# {x}" for x in lines), "# ///", "pass"])


@pytest.mark.parametrize("save", [str.encode, lambda text: text.replace("\n", " \r\n").encode("utf-8-sig")])
def test_headers_and_lists_are_read_however_they_were_saved(save):
    files = {
        "requirements.txt": "# pinned\n\nnumpy==2.0 \\\n\t--hash=sha256:00  # why\n-r more/base.txt\nrich",
        "more/base.txt": "pillow\t>=10\n--requirement=../requirements.txt\n",
        "scripts/a.py": header("dependencies = [", '  "rich",', '  "httpx<1",', "]"),
        "assets/requirements.txt": "flask",
    }
    found = read({path: save(text) for path, text in files.items()})
    assert found == (("numpy==2.0", "rich", "pillow >=10", "httpx<1"), [])


@pytest.mark.parametrize(
    ("content", "code", "line"),
    [
        ("\n--extra-index-url file:///index", "requirement-option", 2),
        ("-e .", "requirement-option", 1),
        ("a @ file:///a.whl", "requirement-form", 1),
        ("-r ../outside.txt", "requirement-include", 1),
        ("a".encode("utf-16"), "requirement-encoding", None),
    ],
)
def test_a_list_cannot_steer_the_installer(content, code, line):
    assert read({"requirements.txt": content}) == ((), [(code, "requirements.txt", line)])


@pytest.mark.parametrize(
    ("content", "code"),
    [
        (header('dependencies = ["a"]', "[[tool.uv.index]]", 'url = "file:///x"'), "requirement-option"),
        (header('dependencies = ["a"]', "[tool.uv.sources]", 'a = {path = "x"}'), "requirement-option"),
        (header('dependencies = "a"'), "script-header"),
        (header("dependencies = " + "[" * 5000), "script-header"),
        (header("dependencies = []").replace("# ///\n", ""), "script-header"),
        (header("dependencies = []") + "\n" + header("dependencies = []"), "script-header"),
    ],
    ids=["index", "source", "string", "deep", "unclosed", "repeated"],
)
def test_a_bad_header_is_named(content, code):
    assert read({"a.py": content}) == ((), [(code, "a.py", 2)])


def test_a_node_manifest_gives_registry_packages_only():
    manifest = '{"dependencies": {"@a/b": "^1.2", "c": "file:../c"}, "devDependencies": {"d": "1"}}'
    faults = [("requirement-form", "scripts/package.json", None)]
    assert read({"scripts/package.json": manifest}) == (("npm:@a/b@^1.2",), faults)
    assert read({"package.json": manifest, "node_modules/c/package.json": manifest}) == ((), [])
    assert read({"package.json": "[]"}) == ((), [("node-manifest", "package.json", None)])


def test_too_many_requirements_are_refused():
    listed = "\n".join(f"p{n}" for n in range(limits.REQUIREMENTS + 5))
    assert read({"requirements.txt": listed})[1] == [("requirement-count", "requirements.txt", None)]


def test_imports_and_programs_leave_out_what_the_package_and_python_bring():
    files = {"scripts/a.py": b"", "scripts/helper.py": b"", "scripts/own.sh": b""}
    used = [Capability("import", name, "scripts/a.py", 1) for name in ("PIL.Image", "json", "helper")]
    used += [Capability("program", name, "scripts/a.py", 1) for name in ("/usr/bin/git", "./own.sh")]
    found = dependencies.read(files, used)
    assert (found.imports, found.programs) == (("PIL",), ("git",))
