"""Input that is just past each limit, for tests/loader/admission/test_limits.py and benchmarks/limits.py.

A case writes its input under a folder and returns the act that must be refused.
"""

import gzip
import json
import os
import tarfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from skillcell_protocol import limits
from support import agent_skill, approved, native, zipped


class Case(NamedTuple):
    prepare: Callable
    cause: str
    """Words that the refusal must hold."""


def write(folder, files):
    for path, content in files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, int):
            (folder / path).touch()
            os.truncate(folder / path, content)
        else:
            (folder / path).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder


def loading(cause, files, path=""):
    def prepare(loader, folder):
        source = write(folder, files()) / path
        return lambda: loader.load(source)

    return Case(prepare, cause)


def loading_zip(cause, files):
    return loading(cause, lambda: {"a.zip": zipped(files())}, "a.zip")


def manifest(cause, text, name="skill.yaml"):
    return loading(cause, lambda: {name: text()})


def calling(cause, expression, argument=lambda: None):
    def prepare(loader, folder):
        skill = approved(loader, write(folder, native(f"def f(a=None):\n    return {expression}\n", "f")))
        arguments = {"a": argument()}
        return lambda: skill.call("f", arguments)

    return Case(prepare, cause)


def numbered(pattern, limit):
    return [pattern.replace("#", str(number)) for number in range(limit + 1)]


def nested(depth=limits.NESTING + 1):
    return "[" * depth + "]" * depth


def tar_bomb():
    member = tarfile.TarInfo("a")
    member.size = 2**30
    return {"a.tgz": gzip.compress(member.tobuf()) + gzip.compress(bytes(limits.MIB)) * 1024}


def aliases(value):
    levels = [f"a{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * 9)}]" for n in range(9)]
    return "\n".join([f"a0: &a0 {value}", *levels])


def typed_dicts():
    fields = "".join(numbered("    f#: int\n", 500))
    functions = "".join(numbered("def f#(a: A): pass\n", limits.SCHEMA_PARTS // 500))
    return {"a.py": f"from typing import TypedDict\nclass A(TypedDict):\n{fields}{functions}"}


def large_lock(loader, folder):
    path = Path(loader._lock.path)
    write(path.parent, {path.name: limits.LOCK_BYTES + 1})
    return loader.load_all


def long_input(loader, folder):
    skill = approved(loader, write(folder, agent_skill() | {"a.sh": "true"}))
    data = bytes(limits.STDIN_BYTES + 1)
    return lambda: skill.run("a.sh", stdin=data)


def requirements(loader, folder):
    listing = {"requirements.txt": "\n".join(numbered("p#", limits.REQUIREMENTS))}
    digest = loader.inspect(write(folder, agent_skill() | listing)).digest
    return lambda: loader.approve(folder, digest=digest, install=True)


VALUES = limits.CONTAINERS + 1
CASES = {
    "PACKAGE_BYTES": loading("past 64 MiB", lambda: {"a": limits.PACKAGE_BYTES + 1}),
    "PACKAGE_BYTES, zip": loading_zip("more than 64 MiB", lambda: {"a": bytes(limits.PACKAGE_BYTES + 1)}),
    "PACKAGE_BYTES, tar": loading("more than 64 MiB", tar_bomb, "a.tgz"),
    "PACKAGE_FILES": loading("5000 files", lambda: dict.fromkeys(numbered("#", limits.PACKAGE_FILES), 0)),
    "PACKAGE_FILES, zip": loading_zip("5000 files", lambda: dict.fromkeys(numbered("#/a/b/c/d", 1000), "")),
    "PATH_BYTES": loading("1024 characters", lambda: {"/".join(["a" * 205] * 5): 0}),
    "PATH_BYTES, zip": loading_zip("1024 characters", lambda: {"a/" * 30_000 + "b": ""}),
    "PATH_DEPTH": loading("32 levels", lambda: {"a/" * limits.PATH_DEPTH + "b": 0}),
    "FILE_NAME_BYTES": loading_zip("255 bytes", lambda: {"é" * 128: ""}),
    "ARCHIVE_MEMBERS": loading_zip(
        "20000 members", lambda: dict.fromkeys(numbered("#/", limits.ARCHIVE_MEMBERS), "")
    ),
    "SIGNATURE_BYTES": loading("over 4 MiB", lambda: {"skill.oms.sig": limits.SIGNATURE_BYTES + 1}),
    "MANIFEST_BYTES": manifest("over 4 MiB", lambda: "a" * (limits.MANIFEST_BYTES + 1), "SKILL.md"),
    "MANIFEST_BYTES, aliases": manifest("aliases expanded", lambda: aliases("a" * 1000)),
    "CONTAINERS, aliases": manifest("500000 values", lambda: aliases("a")),
    "CONTAINERS, YAML": manifest("500000 values", lambda: f"a: [{'1,' * VALUES}]"),
    "CONTAINERS, JSON": manifest("500000 values", lambda: json.dumps([1] * VALUES), "skill.json"),
    "CONTAINERS, TOML": manifest("500000 values", lambda: f"a = [{'1,' * VALUES}]", "skill.toml"),
    "CONTAINERS, result": calling("500000 lists and mappings", f"[[]] * {VALUES}"),
    "NESTING, YAML": manifest("100 deep", lambda: f"a: {nested(10**6)}"),
    "NESTING, JSON": manifest("100 deep", lambda: nested(10**6), "skill.json"),
    "NESTING, TOML": manifest("100 deep", lambda: f"a = {nested(10**6)}", "skill.toml"),
    "NESTING, arguments": calling("100 deep", "1", lambda: json.loads(nested())),
    "NESTING, result": calling("100 deep", nested(limits.NESTING + 20)),
    "TOOLS": manifest("2000 tools", lambda: f"tools: [{', '.join(numbered('{name: t#}', limits.TOOLS))}]"),
    "TOOLS, Python": manifest(
        "2000 tools", lambda: "".join(numbered("def f#(): pass\n", limits.TOOLS)), "a.py"
    ),
    "TOOLS, declared": manifest("2000 declarations", lambda: f"requires: {numbered('t#', limits.TOOLS)}"),
    "ACTIONS": loading("500 commands", lambda: agent_skill(body=" ".join(numbered("!`a#`", limits.ACTIONS)))),
    "TEXT_FINDINGS": loading(
        "after 200 findings",
        lambda: agent_skill() | dict.fromkeys(numbered("#.md", limits.TEXT_FINDINGS), "a\u202eb"),
    ),
    "TOOL_NAME_LENGTH": manifest("1 to 128", lambda: json.dumps([{"name": "a" * 129}]), "tools.json"),
    "PYTHON_FILE_BYTES": manifest("2097152 bytes", lambda: "#" * (limits.PYTHON_FILE_BYTES + 1), "a.py"),
    "SCHEMA_PARTS": loading("200000 parts", typed_dicts),
    "REQUIREMENTS": Case(requirements, "1000 requirements"),
    "REPLY_BYTES, arguments": calling("16 MiB", "1", lambda: "a" * limits.REPLY_BYTES),
    "REPLY_BYTES, result": calling("16 MiB", f"'a' * {limits.REPLY_BYTES}"),
    "STDIN_BYTES": Case(long_input, "64 MiB"),
    "LOCK_BYTES": Case(large_lock, "64 MiB"),
}
