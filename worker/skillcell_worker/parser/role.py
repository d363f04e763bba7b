"""Sealed cells that read a package. Nothing of it executes."""

import ast
import socket
import warnings
from typing import Any

from skillcell_protocol import wire
from skillcell_protocol.messages.dependencies import project
from skillcell_protocol.messages.package import Context, Description, Files
from skillcell_worker import serving
from skillcell_worker.confine import sealing, seccomp
from skillcell_worker.forkserver import proving, warming
from skillcell_worker.parser import (
    archives,
    bundles,
    capabilities,
    checks,
    dependencies,
    describe,
    documents,
    envelope,
    index,
    samples,
)
from skillcell_worker.parser.formats import mcp_server

_walls: seccomp.Filter
_WARM_UPS = (
    lambda: documents.parse(b"a:\n- b", "a.yaml", []),
    lambda: ast.parse("def f(a: b): return a.c(1)"),
    lambda: checks.check([checks.Passage("Use a.", "a", 1, "prompt")], checks.Scope("a", (), (), Context())),
)


class _Reading:
    files: Files
    described: describe.Described

    def describe(self, files: Files, digest: str, context: dict[str, Any]) -> Description:
        self.files = files
        self.described = describe.describe(files, digest, wire.shaped(context, Context))
        return self.described.description

    def handlers(self) -> serving.Handlers:
        return {
            "describe": self.describe,
            "prose": lambda: self.described.prose(),
            "build": lambda: self.described.build(),
            "dependencies": lambda: dependencies.read(self.files, capabilities.read(self.files)),
            "capabilities": lambda: capabilities.read(self.files),
            "server": lambda: mcp_server.prepared(
                self.files, self.described.description, self.described.prose()
            ),
            "bundle": bundles.read,
            "unpack": archives.unpack,
            "unwrap": envelope.unwrap,
            "index": index.read,
        }


def prepare() -> None:
    global _walls
    warnings.simplefilter("ignore")  # Those of the compiler, about a package's code.
    project("a[b]>=1; os_name == 'c'")  # Its imports, which a sealed cell could not make.
    _walls = sealing.prepare()
    # In a spare, capabilities would take too much private memory.
    warming.warm_up_server(lambda host: _rehearse(host, ("capabilities", ())))
    proving.prove(_walls, _rehearse)


def serve(sock: socket.socket, warm: bool) -> None:
    _serve(sock, warming.seal_and_warm(sock, warm, _walls, _rehearse))


def _serve(sock: socket.socket, warmed: bool = True) -> None:
    prefetch = warming.prefetching(sock, *_WARM_UPS) if warmed else None
    serving.serve(sock, "parser", _Reading().handlers(), prefetch=prefetch)


def _rehearse(host: warming.FakeHost, *more: tuple[str, tuple[()]]) -> None:
    for warm_up in _WARM_UPS:
        warm_up()
    host.rehearse(_serve, ("describe", (samples.AGENT_SKILL, "", Context())), *more)
    host.rehearse(_serve, ("describe", (samples.NATIVE, "", Context())))
