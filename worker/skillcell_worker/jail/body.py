"""The process that runs a package's code. It holds no link to the host but those that a job gives it."""

import importlib
import marshal
import os
import resource
import signal
import socket
import sys
from typing import NoReturn, TypedDict

from skillcell_protocol import limits
from skillcell_worker import serving
from skillcell_worker.confine.descriptors import close_all_but
from skillcell_worker.confine.seccomp import Filter, Unconfinable
from skillcell_worker.jail import kernel, namespaces, script
from skillcell_worker.jail.filters import Watch
from skillcell_worker.jail.landlock import Walls
from skillcell_worker.jail.machine import Machine
from skillcell_worker.runner import calls

# A new listener; and once the supervisor has a notice, only SIGKILL interrupts the call.
_LISTEN = 1 << 3 | 1 << 5
# Thread stacks and arenas count as data before they are touched. The supervisor measures what is.
_UNTOUCHED = 1024 * limits.MIB
_BY_SUFFIX = {".sh": "bash", ".bash": "bash", ".js": "node", ".mjs": "node", ".cjs": "node", ".ts": "node"}
_BY_SUFFIX |= {".mts": "node", ".pl": "perl", ".rb": "ruby"}


class Order(TypedDict):
    kind: str
    argv: list[str]
    cwd: str
    env: dict[str, str]
    package: str
    modules: list[str]
    python: str
    site_packages: str | None
    warm: bool
    """Whether this interpreter can stand in for `python`."""
    memory: int
    file_size: int | None
    watch: Watch
    hints: tuple[list[str], list[str]] | None


class Body:
    """The supervisor's handle on a body that is waiting for its order."""

    def __init__(
        self, interpreter: script.Interpreter, walls: Walls, machine: Machine, hide: bool, warm: bool
    ) -> None:
        self._link, link = socket.socketpair()
        (stdin, self.stdin), (self.stdout, stdout), (self.stderr, stderr) = os.pipe(), os.pipe(), os.pipe()
        self.pid = os.fork()
        if self.pid == 0:
            try:
                for number, descriptor in enumerate((stdin, stdout, stderr)):
                    os.dup2(descriptor, number)
                _confine(link, walls, machine.body_filter, hide)
                interpreter.reset()
                if warm:
                    interpreter.warm_up()
                _obey(link, walls, machine, interpreter)
            except BaseException as error:
                os.write(2, f"skillcell: the jail could not start: {error}\n".encode(errors="replace"))
            finally:
                os._exit(126)
        link.close()
        for descriptor in (stdin, stdout, stderr):
            os.close(descriptor)

    def wait_until_confined(self) -> None:
        if not self._link.recv(1):
            raise Unconfinable("a body could not confine itself")

    def start(self, order: Order, descriptors: list[int]) -> None:
        data = marshal.dumps(order)  # type: ignore[arg-type]
        data = len(data).to_bytes(4) + data
        if rest := data[socket.send_fds(self._link, [data], descriptors) :]:
            self._link.sendall(rest)

    def listener(self) -> int:
        """Where its calls arrive, once it has its order."""
        with self._link:
            for descriptor in socket.recv_fds(self._link, 1, 1)[1]:
                return descriptor
        raise Unconfinable("a body could not confine itself")


def _confine(link: socket.socket, walls: Walls, calls: Filter, hide: bool) -> None:
    signal.set_wakeup_fd(-1)
    for number in (signal.SIGTERM, signal.SIGCHLD):
        signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    close_all_but(link.fileno(), walls.descriptor)
    os.setsid()
    if hide:
        namespaces.View.enter()
    kernel.drop_capabilities()
    calls.install()
    link.send(b"\0")


def _obey(link: socket.socket, walls: Walls, machine: Machine, interpreter: script.Interpreter) -> None:
    with link:
        data, descriptors, _, _ = socket.recv_fds(link, 16 * limits.KIB, 1)
        if not data:
            return
        if missing := int.from_bytes(data[:4]) + 4 - len(data):
            data += link.recv(missing, socket.MSG_WAITALL)
        order: Order = marshal.loads(data[4:])
        listener = machine.notice_filters[order["watch"]].install(_LISTEN)
        socket.send_fds(link, [b"\0"], [listener])
        os.close(listener)
    walls.enter()
    _lower(resource.RLIMIT_DATA, order["memory"] + _UNTOUCHED)
    _lower(resource.RLIMIT_NOFILE, limits.DESCRIPTORS)
    if order["file_size"]:
        _lower(resource.RLIMIT_FSIZE, order["file_size"])
    os.chdir(order["cwd"])
    if order["kind"] == "functions":
        _serve_functions(order, interpreter, descriptors[0])
    for descriptor in descriptors:
        for number in (0, 1) if order["kind"] == "server" else (0,):
            os.dup2(descriptor, number)
        os.close(descriptor)
    argv = order["argv"]
    if order["kind"] == "script":
        if (command := _interpreter_of(argv[0])) is not None:
            argv = [*command, *argv]
        elif order["warm"] and not interpreter.shadows(order["modules"]):
            _adopt(order, interpreter)
            sys.path.append(order["package"])  # Last, so that `import scripts.x` works and shadows nothing.
            interpreter.run(argv, order["package"])
        else:
            argv = [order["python"], *argv]
    _execute(argv, order["env"])


def _lower(kind: int, limit: int) -> None:
    hard = resource.getrlimit(kind)[1]
    limit = limit if hard == resource.RLIM_INFINITY else min(limit, hard)
    resource.setrlimit(kind, (limit, limit))


def _adopt(order: Order, interpreter: script.Interpreter) -> None:
    interpreter.adopt(order["env"], order["python"], order["site_packages"])
    if order["hints"]:
        script.give_hints(*order["hints"])


def _interpreter_of(path: str) -> list[str] | None:
    """The command that runs a script, or None for Python."""
    suffix = os.path.splitext(path)[1].lower()
    if suffix == ".py":
        return None
    with open(path, "rb") as file:
        first = file.readline(256).removeprefix(b"\xef\xbb\xbf")
    if first.startswith(b"\x7fELF"):
        return []
    words = os.fsdecode(first[2:]).split() if first.startswith(b"#!") else []
    if not words:
        return [_BY_SUFFIX.get(suffix, "sh")]
    if any(os.path.basename(word).startswith(("python", "uv")) for word in words[:3]):
        return None
    # By name, since the author's machine may keep it in another folder.
    return [os.path.basename(words[0]), *words[1:]]


def _execute(argv: list[str], env: dict[str, str]) -> NoReturn:
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores them, and a program would inherit that.
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvpe(argv[0], argv, env)
    except OSError as error:
        missing = isinstance(error, FileNotFoundError)
        cause = (
            "not found. Install it on the system or in the package's runtime" if missing else error.strerror
        )
        os.write(2, os.fsencode(f"{argv[0]}: {cause}\n"))
        os._exit(127 if missing else 126)


def _serve_functions(order: Order, interpreter: script.Interpreter, descriptor: int) -> NoReturn:
    os.set_inheritable(descriptor, False)
    for name in interpreter.shadows(order["modules"]):
        if os.path.exists(f"{order['package']}/{name}.py") or os.path.isdir(f"{order['package']}/{name}"):
            del sys.modules[name]
    _adopt(order, interpreter)
    sys.path.insert(0, order["package"])
    tools = calls.Calls(importlib.import_module)
    sock = socket.socket(fileno=descriptor)
    try:
        serving.serve(sock, "runner", {"bind": tools.bind, "call": tools.call})
    except MemoryError:
        pass  # Reported below, once the traceback has let go of the memory.
    else:
        os._exit(0)
    serving.abort("memory")
