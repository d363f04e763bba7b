import json
import socket
import subprocess
import sys
import textwrap
import threading
from itertools import count

import pytest

from skillcell import Grants, Loader, Policy
from skillcell.base import installation
from skillcell.cells import pool

MANIFEST = "---\nname: {}\ndescription: A fixture.\n---\nNothing to say.\n"
ROLE = """
from skillcell_worker.jail import role as jail
from skillcell_worker.jail.role import STOP_SIGNAL, finish, fork, reaped, serve

def prepare(folder):
    jail.prepare(folder, {abi}, {hide})
"""
WALLS = {
    "native": (99, True),
    "no-namespaces": (99, False),
    "abi4": (4, True),
    "abi4-no-namespaces": (4, False),
    "abi3": (3, True),
    "abi3-no-namespaces": (3, False),
}


class Bench:
    """A loader whose jails may have fewer of the kernel's features than this machine offers.

    That takes a role module of the tests' own, so no setting can weaken a real jail.
    """

    def __init__(self, folder, abi=99, hide=True, **policy):
        self.folder = folder
        self.audit = folder / "state" / "audit.jsonl"
        self.numbers = count()
        state = folder / "state"
        policy = Policy(**{"spares": 1, **policy})
        self.loader = Loader(
            policy, lock=state / "lock", audit=self.audit, cache_dir=state / "cache", prestart=()
        )
        self.pools = self.loader._pools
        if (abi, hide) != WALLS["native"]:
            (folder / "roles").mkdir()
            (folder / "roles" / "masked_jail.py").write_text(ROLE.format(abi=abi, hide=hide))
            with pytest.MonkeyPatch.context() as patch:
                patch.setitem(pool.ROLES, "jail", "masked_jail")
                patch.setattr(installation, "SEARCH_PATH", [*installation.SEARCH_PATH, str(folder / "roles")])
                self.pools.start("jail")

    def write(self, files):
        name = f"p{next(self.numbers)}"
        source = self.folder / name
        manifest = {} if "tools.py" in files else {"SKILL.md": MANIFEST.format(name)}
        for path, text in (manifest | files).items():
            (source / path).parent.mkdir(parents=True, exist_ok=True)
            (source / path).write_text(textwrap.dedent(text).lstrip("\n"))
        return source

    def load(self, files, runtime=None, **grants):
        source = self.write(files)
        terms = {"grants": Grants(**grants), "runtime": runtime}
        if "tools.py" in files:
            source, terms["name"] = source / "tools.py", source.name
        self.loader.approve(source, digest=self.loader.inspect(source).digest, **terms)
        return self.loader.load(source)

    def run(self, code, *args, **grants):
        return self.load({"main.py": code}, **grants).run("main.py", args)

    def outcomes(self, actions, prelude="", jailed=True, **grants):
        """Whether each Python statement succeeds, in a jail or outside one."""
        code = "import ctypes, fcntl, json, os, resource, signal, socket, subprocess\n"
        code += textwrap.dedent(prelude) + "\nresults = {}\n"
        code += f"for action in {list(actions)!r}:\n"
        code += "    try: exec(action); results[action] = True\n    except OSError: results[action] = False\n"
        code += "print(json.dumps(results))"
        if jailed:
            done = self.run(code, **grants)
        else:
            done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    def stops(self, actions, prelude="", intact=lambda: True, **grants):
        """Each action fails in a jail, which leaves things intact, and then succeeds outside one."""
        assert self.outcomes(actions, prelude, **grants) == dict.fromkeys(actions, False)
        assert intact()
        assert self.outcomes(actions, prelude, jailed=False) == dict.fromkeys(actions, True)

    def allows(self, actions, prelude="", **grants):
        assert self.outcomes(actions, prelude, **grants) == dict.fromkeys(actions, True)

    def logged(self, skill, event):
        entries = map(json.loads, self.audit.read_text().splitlines())
        return [each for each in entries if each["event"] == event and each.get("name") == skill.name]


def _shared(tmp_path_factory, *settings):
    bench = Bench(tmp_path_factory.mktemp("bench"), *settings)
    with bench.loader:
        yield bench


@pytest.fixture(scope="session", params=WALLS)
def walls(request, tmp_path_factory):
    """Each set of kernel features that a jail must hold under."""
    yield from _shared(tmp_path_factory, *WALLS[request.param])


@pytest.fixture(scope="session", params=["native", "abi3-no-namespaces"])
def ends(request, tmp_path_factory):
    """The most and the fewest features."""
    yield from _shared(tmp_path_factory, *WALLS[request.param])


@pytest.fixture(scope="session")
def bench(tmp_path_factory):
    yield from _shared(tmp_path_factory)


@pytest.fixture
def new_bench(tmp_path_factory):
    made = []

    def make(*settings, **policy):
        made.append(Bench(tmp_path_factory.mktemp("bench"), *settings, **policy))
        return made[-1]

    yield make
    for each in made:
        each.loader.close()


@pytest.fixture
def listener():
    """Makes loopback servers that greet each client, and counts the clients."""
    sockets = []

    def listen(family=socket.AF_INET, address=("127.0.0.1", 0)):
        sock = socket.socket(family)
        sock.bind(address)
        sock.listen()
        sockets.append(sock)
        clients = []

        def greet():
            while True:
                try:
                    client = sock.accept()[0]
                    with client:
                        clients.append(1)
                        client.sendall(b"hello")
                except ConnectionError:
                    continue
                except OSError:
                    return

        threading.Thread(target=greet, daemon=True).start()
        return sock.getsockname(), clients

    yield listen
    for sock in sockets:
        sock.shutdown(socket.SHUT_RDWR)
        sock.close()
