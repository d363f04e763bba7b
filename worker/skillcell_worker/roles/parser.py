"""Sealed cells that read a package. Nothing of it executes."""

import socket
from typing import Any

from msgspec.structs import replace

from skillcell_protocol import names, wire
from skillcell_protocol.messages import Context, Description, Files
from skillcell_worker import (
    archives,
    bundles,
    capabilities,
    dependencies,
    describe,
    envelope,
    index,
    sealing,
    seccomp,
    serving,
    warming,
)
from skillcell_worker.formats import mcp_server

_walls: seccomp.Filter


class _Reading:
    files: Files
    digest: str
    described: describe.Described

    def describe(self, files: Files, digest: str, context: dict[str, Any]) -> Description:
        self.files, self.digest = files, digest
        self.described = describe.describe(files, wire.shaped(context, Context))
        description = self.described.description
        tools = tuple(
            replace(tool, implementation=tool.handler and names.implementation(digest, tool.handler))
            for tool in description.tools
        )
        return replace(description, tools=tools)

    def handlers(self) -> serving.Handlers:
        return {
            "describe": self.describe,
            "prose": lambda: self.described.prose(),
            "build": lambda: self.described.build(self.digest),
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
    _walls = sealing.prepare()
    warming.practise(_rehearse)


def serve(sock: socket.socket, warm: bool) -> None:
    warming.seal_and_warm(sock, warm, _walls, _rehearse)
    _serve(sock)


def _serve(sock: socket.socket) -> None:
    serving.serve(sock, "parser", _Reading().handlers())


def _rehearse(stage: warming.Stage) -> None:
    for files in describe.DUMMIES:
        stage.rehearse(_serve, ("describe", (files, "", Context())))
