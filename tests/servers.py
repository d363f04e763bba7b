"""A stand-in MCP server, and the fixtures of the tests that use one."""

import json
from contextlib import suppress
from pathlib import Path

import pytest

from skillcell import Grants, Loader, Policy
from skillcell.registry.servers import adding, bundles
from support import children, is_running


class StandIn:
    """A bundle that holds stand_in_server.py, and the folder through which a test steers it."""

    code = Path(__file__).with_name("stand_in_server.py").read_text()
    canary = "words-that-no-model-may-see"
    act = {
        "name": "act",
        "description": "Does one thing.",
        "inputSchema": {"type": "object", "properties": {"what": {"type": "string"}}, "required": ["what"]},
    }

    def __init__(self, loader, package, folder):
        self.loader, self.package, self.folder = loader, package, folder
        self.settings = folder / "settings.json"
        self.grants = Grants(write=[folder])
        folder.mkdir()
        self.behave()

    def behave(self, **settings):
        self.settings.write_text(json.dumps({"tools": [self.act]} | settings))

    def bundle(self, args=(), env=None, files=None, **fields):
        config = {
            "command": "python",
            "args": ["${__dirname}/main.py", str(self.settings), *args],
            "env": env,
        }
        server = {"type": "python", "entry_point": "main.py", "mcp_config": config}
        manifest = {"manifest_version": "0.3", "name": "stand-in", "server": server} | fields
        return self.package({"manifest.json": json.dumps(manifest), "main.py": self.code} | (files or {}))

    def plan(self, source, config):
        return bundles.plan(self.loader._admitter, self.loader._examiner, source, config)

    def add(self, **fields):
        self.source = adding.add(self.loader, self.plan(self.bundle(**fields), {})).source
        return self.source

    def trial(self, **settings):
        self.behave(**settings)
        return self.loader.trial(self.add(), grants=self.grants)

    def load(self, **settings):
        digest = self.trial(**settings).digest
        self.loader.approve(self.source, digest=digest, grants=self.grants)
        return self.loader.load(self.source)

    def processes(self):
        """The relays, and all that runs in a jail, with its supervisor. The loader must keep no spares."""
        found = []
        pending = [self.loader._pools.servers[role].pid for role in ("relay", "jail")]
        while pending:
            with suppress(OSError):
                below = children(pending.pop())
                found += below
                pending += below
        return list(filter(is_running, found))


@pytest.fixture
def loader():
    with Loader(Policy(host_tools=["secrets.dump"], spares=0, max_cells=2), prestart=()) as loader:
        yield loader


@pytest.fixture
def server(loader, package, tmp_path):
    return StandIn(loader, package, tmp_path / "granted")
