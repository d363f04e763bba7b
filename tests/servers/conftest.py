import json
from contextlib import suppress
from pathlib import Path

import pytest

from local_index import index
from skillcell import Grants, Loader, Policy
from skillcell.registry.servers import adding, bundles
from support import children, is_running

__all__ = ["index"]


class StandIn:
    """A bundle that holds stand_in.py, and the folder through which a test steers it."""

    code = Path(__file__).with_name("stand_in.py").read_text()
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

    def add(self, **fields):
        core = self.loader.core
        self.source = adding.add(core, bundles.plan(core, self.bundle(**fields), {})).source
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
        pending = [self.loader.core.pools.servers[role].pid for role in ("relay", "jail")]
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
