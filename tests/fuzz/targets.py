"""What must hold of any bytes, for each of our parsers, and seeds to start from."""

import base64
import copy
import functools
import io
import json
import os
import socket
import tarfile
import tempfile
import zipfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from time import monotonic
from types import SimpleNamespace
from typing import NamedTuple
from unittest import mock

import msgspec
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec

from reading import TOOLS, Reading
from signers import AUTHORITY, Signer
from skillcell import Grants, TrustedKey
from skillcell.base import steps
from skillcell.base.errors import CellError, SignatureError, StateError
from skillcell.base.finding import Finding
from skillcell.cells import linux
from skillcell.cells.channel import Channel, Failure
from skillcell.state import signatures, snapshots
from skillcell.state.lock import Lock
from skillcell.state.signatures import signing
from skillcell.trust.approvals import Approval
from skillcell.trust.recheck import recheck
from skillcell_protocol import limits, phases, wire
from skillcell_protocol.messages import signatures as oms
from skillcell_protocol.messages.package import Context, Description, Observation
from skillcell_protocol.rules import names
from skillcell_protocol.rules.strip import annotated, strip_schema
from skillcell_worker.parser import archives, envelope
from skillcell_worker.parser.describe import describe

DIGEST = "sha256:" + "0" * 64
FILES = {"SKILL.md": b"---\nname: guide\ndescription: A guide.\n---\nBody\n", "scripts/a.py": b"print(1)\n"}
SCHEMA = {
    "type": "object",
    "properties": {
        "text": {"type": ["string", "null"], "description": "Some text.", "maxLength": 9, "default": "a"},
        "mode": {"oneOf": [{"enum": ["a", "b c", 1.5]}, {"$ref": "#/$defs/n"}], "not": {"const": 2}},
        "old": {"$id": "old", "if": {"pattern": "^a"}, "then": {"required": ["a b"]}, "allOf": [{}]},
        "rows": {"type": "array", "prefixItems": [True], "items": {"$ref": "#/properties/mode/oneOf/0"}},
    },
    "required": ["text"],
    "$defs": {"n": {"type": "integer", "minimum": 0, "multipleOf": 2}},
}


class Target(NamedTuple):
    check: Callable[[bytes], None]
    seeds: Callable[[], list[bytes]]


@functools.cache
def _scratch():
    folder = tempfile.TemporaryDirectory(prefix="skillcell-fuzz-")
    return Path(folder.name).resolve(), folder


def _carried(value, shape):
    """`value` as the host would get it from a cell."""
    return wire.shaped(wire.unpack(wire.packer()(value)), shape)


def _is_plain(message):
    return message.isascii() and message.isprintable()


# The host's reply decoder. The first byte picks the request, and whether the frame's length is right.

_REQUESTS = sorted((phase, name) for phase, requests in phases.PHASES.items() for name in requests)


class _IdleServer:
    def __getattr__(self, name):
        return lambda *arguments: None


def reply(data):
    """A reply is a value of the right shape, a stated failure, or one CellError in our own words."""
    choice, body = data[0] if data else 0, data[1:]
    phase, name = _REQUESTS[choice % 128 % len(_REQUESTS)]
    ours, theirs = socket.socketpair()
    with ours, theirs:
        theirs.sendall(body if choice >= 128 else len(body).to_bytes(wire.HEADER) + body)
        theirs.shutdown(socket.SHUT_WR)
        cell = Channel(_IdleServer(), 0, ours, phase)
        try:
            value = steps.run(cell.request(name, (), monotonic() + 60))
        except CellError as error:
            assert cell.closed and _is_plain(str(error))
            return
        except Failure as failure:
            assert failure.kind in phases.FAILURES and len(failure.detail) <= limits.DETAIL_LENGTH
            return
    assert not wire.too_deep(value, limits.NESTING + 8)
    if isinstance(value, Description):
        with suppress(phases.RemoteProtocolError):
            _rechecked(value)


def _rechecked(description):
    examination = recheck(description, DIGEST, Context())
    descriptor = examination.descriptor(examination.name, {tool: tool for tool in examination.tools})
    assert " " not in json.dumps(descriptor, separators=",:", allow_nan=False)
    assert all(_is_plain(str(finding)) for finding in examination.findings)
    assert msgspec.msgpack.decode(msgspec.msgpack.encode(examination), type=type(examination)) == examination


def _reply_seeds():
    reading = Reading({"skill.json": _NATIVE, "tools.py": TOOLS})
    tool = {"name": "a.b", "parameters": SCHEMA, "handler": "m:f"}
    tool["implementation"] = names.implementation(DIGEST, "m:f")
    found = Observation("key-repeated", ("a b", 1, 2), "c", "d/e.md", 3)
    values = {
        "describe": {"format": "native", "name": "kit", "tools": [tool], "observations": [found]},
        "prose": reading.prose,
        "index": {"entries": [{"name": "a", "type": "archive", "url": "a.zip", "digest": DIGEST}]},
        "unwrap": oms.Envelope(b"{}", (b"1",), "ab", (b"2",), oms.Fault("files", oms.Some(("a",), 1))),
        "unpack": [FILES, found],
        "build": b"program",
        "dependencies": {"requirements": ["a[b]>=1,<2; os_name == 'posix'", "npm:@a/b@^1"], "imports": ["a"]},
        "capabilities": [{"kind": "host", "value": "a:1", "file": "a.py", "line": 1}],
        "call": {"a": [1, -(2**70), 1.5, None, True, b"b", "\ud800", {"c": [[[]]]}], "long": "x" * 5000},
        "start": {"stdout": b"a", "attempts": [{"kind": "read", "target": "/a"}], "returncode": 0},
        "support": {"abi": 5, "namespaces": True},
    }
    pack = wire.packer()
    seeds = [bytes([at]) + pack([1, phases.OK, values.get(name)]) for at, (_, name) in enumerate(_REQUESTS)]
    seeds += [b"\0" + pack([1, phases.FAILED, [kind, "a"]]) for kind in phases.FAILURES]
    seeds += [b"\0" + pack([1, phases.FATAL, [kind, "a"]]) for kind in phases.FATALITIES]
    return [*seeds, b"\x80\0\0\0\4" + pack([1, phases.OK, None])]


# Front matter and other manifests. For the second, the first byte picks the file's name.

_MANIFESTS = ("skill.yaml", "skill.json", "skill.toml", "tools.json", "plugin.json", "manifest.json")
_NATIVE = {
    "name": "kit",
    "summary": "A kit.",
    "requires": ["web.get"],
    "permissions": {"read": ["/a"], "full_python": False},
    "tools": [
        {"name": "count", "handler": "tools:count", "examples": [{"text": "a"}]},
        {"name": "e.cho", "handler": "tools:echo", "inputSchema": SCHEMA, "default_args": {"text": "b"}},
    ],
}


def _described(files):
    """Any manifest gives a reply that the host accepts, and a descriptor with no free text."""
    described = describe(files, DIGEST, Context(host_tools=("secrets.dump", "Read")))
    description = _carried(described.description, Description)
    _rechecked(description)
    prose = _carried(described.prose(), type(described.prose()))
    assert all(strip_schema(tool.parameters) == tool.parameters for tool in description.tools)
    for tool in prose.tools.values():
        json.dumps(annotated(tool.parameters, str), allow_nan=False)
    if not any(Finding.of(each).severity == "error" for each in description.observations):
        assert "secrets.dump" in description.requires or " secrets.dump " not in prose.description
        described.build()


def front_matter(data):
    _described({"SKILL.md": data})


def manifest(data):
    name = _MANIFESTS[data[0] % len(_MANIFESTS) if data else 0]
    _described({name: data[1:], "tools.py": TOOLS.encode()})


def _front_matter_seeds():
    fronts = [
        "name: guide\ndescription: A guide.\nlicense: MIT\nmetadata: {version: 1.10, a: [no, ~]}",
        "name: My Guide\ndescription: Use when: a [b] #c\n  and more\nallowed-tools: Read Bash(git add:*)",
        "name: 'a'\ndesc: >-\n  One\n  two\nsummary: |\n  3\ntools:\n  - Bash(a: *)\n  - \"\\u00e9\"",
        "a: &x {b: [1, 2.5e3], c: !!str d}\ne: {<<: *x, b: 2}\nrequires: {tools: [a.b], bins: [c]}\na: *x",
        "hooks:\n  Stop:\n    - command: a\n      args: [b]\npermissions: {network: ['a:1'], exec: yes}",
    ]
    body = "# Title\r\nCall `secrets.dump`, and use the Read tool. !`date`\n```!\nls\n```\n"
    return [f"---\n{front}\n---\n{body}".encode() for front in fronts] + [b"\xef\xbb\xbf" + FILES["SKILL.md"]]


def _manifest_seeds():
    import yaml

    toml = (
        'name = "kit" # a\ndescription = """A\nkit."""\nwhen = 2020-01-01 10:00:00\n'
        "[[tools]]\nname = 'count'\n"
        'handler = "tools:count"\nparams = {type = "object", properties.text = {enum = [1, 1.10, "a"]}}\n'
        "[tools.default_args]\ntext = '''b'''\n"
    )
    listing = {"result": {"tools": [{"type": "function", "function": {"name": "a", "parameters": SCHEMA}}]}}
    server = {"command": "node", "args": ["a.js"], "env": {"A": "b"}}
    plugin = {"name": "p", "hooks": {"Stop": [{"command": "a"}]}, "mcpServers": {"s": server}}
    bundle = {"manifest_version": "0.3", "name": "b", "tools": [{"name": "a", "description": "b"}]}
    bundle["server"] = {"type": "python", "entry_point": "tools.py", "mcp_config": server}
    texts = [yaml.safe_dump(_NATIVE), json.dumps(_NATIVE), toml, *map(json.dumps, (listing, plugin, bundle))]
    short = b"\0name: one\nhandler: tools:echo\nparams:\n  a: string\n  b: {type: int, required: true}\n"
    return [bytes([at]) + text.encode() for at, text in enumerate(texts)] + [short]


# Archives


def archive(data):
    """An archive gives a finding, or bounded files that all stay inside the package."""
    files, observation = _carried(archives.unpack(data), phases.PHASES["parser"]["unpack"].reply)
    if observation:
        assert not files and _is_plain(str(Finding.of(observation)))
    assert sum(map(len, files.values())) <= limits.PACKAGE_BYTES
    for path in files:
        assert os.path.normpath(f"/root/{path}") == f"/root/{path}" and "\0" not in path


def _archive_seeds():
    files = {f"guide/{path}": data for path, data in FILES.items()} | {"guide/" + "é" * 60: b""}
    seeds = []
    for method in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        with zipfile.ZipFile(buffer := io.BytesIO(), "w", method) as packed:
            for path, data in {"guide/": b"", **files}.items():
                member = zipfile.ZipInfo(path)
                member.compress_type = method
                with packed.open(member, "w", force_zip64=not data) as stream:
                    stream.write(data)
        seeds.append(buffer.getvalue())
    for mode, form in (("", tarfile.GNU_FORMAT), *((m, tarfile.PAX_FORMAT) for m in ("", "gz", "bz2", "xz"))):
        with tarfile.open(fileobj=(buffer := io.BytesIO()), mode=f"w:{mode}", format=form) as packed:
            for path, data in files.items():
                member = tarfile.TarInfo(path)
                member.size = len(data)
                packed.addfile(member, io.BytesIO(data))
        seeds.append(buffer.getvalue()[: 9 * tarfile.BLOCKSIZE])
    return seeds


# Signatures. The first byte says whether the rest is a bundle, a statement to sign, or a certificate.


@functools.cache
def _signed():
    folder = _scratch()[0]
    root = Signer(folder, "root", extensions=AUTHORITY)
    leaf, plain = Signer(folder, "leaf", root), Signer(folder, "plain")
    (folder / "SKILL.md").write_bytes(FILES["SKILL.md"])
    taken = snapshots.take(str(folder / "SKILL.md"), linux, None)
    bundles = [
        signing.bundle(folder, taken.hashes, signer.private, chain, str)
        for signer, chain in ((plain, []), (leaf, [leaf.certificate]))
    ]
    keys = (TrustedKey(plain.public), TrustedKey(root.certificate))
    return SimpleNamespace(snapshot=taken, bundles=bundles, keys=keys, key=plain.key)


def signature(data):
    """A bundle is refused, or unknown, or a trusted key really signed a list of exactly these files."""
    signed, kind, rest = _signed(), data[0] % 3 if data else 0, data[1:]
    bundle = json.loads(signed.bundles[kind == 2])
    if kind == 1:
        made = signed.key.sign(oms.signed_bytes(rest), ec.ECDSA(hashes.SHA256()))
        bundle["dsseEnvelope"] |= {"payload": rest, "signatures": [{"sig": made}]}
    elif kind == 2:
        bundle["verificationMaterial"]["x509CertificateChain"]["certificates"] = [{"rawBytes": rest}]
    unwrapped = envelope.unwrap(msgspec.json.encode(bundle) if kind else rest, signed.snapshot.hashes)
    try:
        found = signatures.signers(signed.snapshot, signed.keys, lambda: _carried(unwrapped, oms.Envelope))
    except SignatureError as error:
        assert _is_plain(str(error))
        return
    assert unwrapped.fault is None
    if found and kind != 1:
        assert unwrapped.payload == base64.b64decode(bundle["dsseEnvelope"]["payload"])
    listed = json.loads(unwrapped.payload.decode(errors="replace"))["predicate"]["resources"]
    assert {each["name"]: each["digest"].lower() for each in listed}.items() >= signed.snapshot.hashes.items()


def _signature_seeds():
    bundles = _signed().bundles
    unwrapped = envelope.unwrap(bundles[1], {})
    return [
        b"\0" + bundles[0],
        b"\0" + bundles[1],
        b"\1" + unwrapped.payload,
        b"\2" + unwrapped.certificates[0],
    ]


# The lock


def lock(data):
    """A lock is refused and left as it is, or is read, and reads the same once it has been written again."""
    path = _scratch()[0] / "skillcell.lock"
    path.unlink(missing_ok=True)
    path.write_bytes(data)
    opened, before = Lock(str(path)), []
    try:
        with mock.patch("os.fsync"):
            opened.change(lambda approvals: before.append(approvals) or approvals, lambda: None)
    except StateError as error:
        assert not before and _is_plain(str(error)) and path.read_bytes() == data
    else:
        assert (opened.read().by_name, opened.read().revoked) == (before[0].by_name, before[0].revoked)
    finally:
        opened.close()


def _lock_seeds():
    path = _scratch()[0] / "seed.lock"
    grants = Grants(read=["/a"], write=[path.parent / "b"], network=["*.a.b:443"], env=["A"], exec=True)
    full = Approval("b", "/b", DIGEST, {"a": "1"}, ("t",), ("u",), ("env A",), grants, None, "b", "p", ("v",))
    opened = Lock(str(path))
    for approval in (Approval("a", str(path.parent / "a"), DIGEST[:-1] + "1", {}), full):
        opened.change(
            lambda old, new=approval: old.adding(new).revoking("c", [DIGEST[:-1] + "2"]), lambda: None
        )
    opened.close()
    compact = json.loads(path.read_text())
    compact["packages"][0] |= {"runtime": {"path": "r"}, "retired": [DIGEST], "withhold_text": True}
    return [path.read_bytes(), json.dumps(compact).encode(), b'{"version": 2}']


_VALUES = (
    None,
    True,
    0,
    -1,
    1.5,
    2**70,
    "",
    "#",
    "a b",
    "object",
    "\u202e",
    "\ud800",
    "a" * 65,
    [],
    {},
    [[]],
)


def restructured(data, random):
    """Moves a key or value of a JSON or msgpack input to another place, as changes of bytes seldom do."""
    for start, load, dump in (
        (0, json.loads, lambda value: json.dumps(value).encode()),
        (1, json.loads, lambda value: json.dumps(value).encode()),
        (1, wire.unpack, wire.packer()),
    ):
        with suppress(ValueError, TypeError, RecursionError, phases.RemoteProtocolError):
            root = [load(data[start:])]
            places = list(_places(root))
            (holder, key), (donor, other) = random.choice(places), random.choice(places)
            if isinstance(holder, dict) and isinstance(other, str) and random.random() < 0.5:
                key = other
            holder[key] = copy.deepcopy(donor[other] if random.random() < 0.5 else random.choice(_VALUES))
            return data[:start] + dump(root[0])
    return None


def _places(holder):
    for key in holder if isinstance(holder, dict) else range(len(holder)):
        yield holder, key
        if isinstance(holder[key], dict | list):
            yield from _places(holder[key])


TARGETS = {
    "reply": Target(reply, _reply_seeds),
    "front-matter": Target(front_matter, _front_matter_seeds),
    "manifest": Target(manifest, _manifest_seeds),
    "archive": Target(archive, _archive_seeds),
    "signature": Target(signature, _signature_seeds),
    "lock": Target(lock, _lock_seeds),
}
