"""The fork server's warm interpreter, made to behave as a new one would for `python script.py`."""

import atexit
import builtins
import gc
import io
import os
import signal
import site
import sys
import threading
import time
from collections import namedtuple
from contextlib import suppress
from importlib.machinery import SourceFileLoader
from types import ModuleType
from typing import Any, NoReturn

from skillcell_worker.confine.seccomp import libc
from skillcell_worker.jail import startup, system
from skillcell_worker.jail.attempts import HINT, WRITES

# What most scripts import, besides all that the fork server needs itself.
PRELOADED = (
    "argparse",
    "csv",
    "datetime",
    "json",
    "locale",
    "pathlib",
    "subprocess",
    "textwrap",
    "traceback",
)

_EVENTS = {
    **dict.fromkeys(("open", "os.listdir", "os.scandir"), False),
    **dict.fromkeys(("os.mkdir", "os.remove", "os.rename", "os.rmdir"), True),
}
_flush_c_streams = libc.fflush


class Interpreter:
    """Built in the fork server, once all its imports are done."""

    def __init__(self) -> None:
        for name in PRELOADED:
            __import__(name)
        site.setquit()
        site.setcopyright()
        site.sethelper()
        self._search_path = system.own_search_path()
        names = [name for name in dir(sys.flags) if isinstance(getattr(sys.flags, name), int)]
        flags = {name: getattr(sys.flags, name) for name in (*sys.flags.__match_args__, *names)}
        flags |= {"isolated": 0, "no_site": 0, "ignore_environment": 0, "safe_path": False}
        flags["utf8_mode"] = int(sys.version_info >= (3, 15))
        self._flags: Any = namedtuple("flags", flags)(**flags)
        standard = sys.stdlib_module_names
        self._standard = {
            name: each for name, each in sys.modules.items() if name.partition(".")[0] in standard
        }
        self._foreign = {name: each for name, each in sys.modules.items() if name not in self._standard}
        self._shadowable = self._standard.keys() - set(sys.builtin_module_names)

    def reset(self) -> None:
        """Forget the fork server. Only this object holds its modules now, so none can be imported."""
        for name in self._foreign:
            del sys.modules[name]
        os.environ.clear()  # Python set LC_CTYPE.
        sys.path[:] = self._search_path
        sys.flags = self._flags
        sys._xoptions.clear()
        sys.dont_write_bytecode = True
        atexit._clear()
        startup.install()
        signal.signal(signal.SIGINT, signal.default_int_handler)
        self._main = sys.modules["__main__"] = ModuleType("__main__")
        vars(self._main).update(__builtins__=builtins)
        if sys.version_info < (3, 14):
            vars(self._main).update(__annotations__={})
        if sys.version_info < (3, 15):
            vars(self._main).update(__cached__=None)
        # The old streams took their buffering from /dev/null, and must not close the descriptors.
        self._streams = sys.stdin, sys.stdout, sys.stderr
        sys.stdin = sys.__stdin__ = _stream(0, "<stdin>", "surrogateescape")  # type: ignore[misc]
        sys.stdout = sys.__stdout__ = _stream(1, "<stdout>", "surrogateescape")  # type: ignore[misc]
        sys.stderr = sys.__stderr__ = _stream(2, "<stderr>", "backslashreplace")  # type: ignore[misc]

    def warm_up(self) -> None:
        """Take the page faults of a first compile before the host is waiting."""
        exec(compile(_REHEARSAL, "<rehearsal>", "exec"), {})
        os.environ["LANG"] = "C.UTF-8"
        os.environ.clear()
        gc.collect()
        gc.freeze()  # What is left is not the script's, and its exit need not look at it.

    def shadows(self, modules: list[str]) -> set[str]:
        """The modules already imported that a package has files of its own for."""
        return self._shadowable.intersection(modules)

    def adopt(self, env: dict[str, str], python: str, site_packages: str | None) -> None:
        os.environ.update(env)
        if "TZ" in env:
            time.tzset()
        sys.executable = python
        sys.prefix = sys.exec_prefix = os.path.dirname(os.path.dirname(python))
        site.PREFIXES, site.ENABLE_USER_SITE = [sys.prefix], False
        if site_packages:
            site.addsitedir(site_packages)

    def run(self, argv: list[str], package: str) -> NoReturn:
        path, self._package = argv[0], package
        sys.argv, sys.orig_argv = argv, [sys.executable, *argv]
        sys.path.insert(0, os.path.dirname(path))
        names = vars(self._main)
        names.update(__file__=path, __loader__=SourceFileLoader("__main__", path))
        status = 0
        try:
            with open(path, "rb") as file:
                source = file.read()
            exec(compile(source, path, "exec", dont_inherit=True), names)
        except BaseException as error:
            status = _report(error)
        self._finish(status)

    def _finish(self, status: int) -> NoReturn:
        """What Python does as it exits, for the script's objects only. The rest would take milliseconds."""
        with suppress(BaseException):
            threading._shutdown()  # type: ignore[attr-defined]
        atexit._run_exitfuncs()
        flushed = _flush()
        if threading.active_count() == 1:
            self._release_modules()
        else:  # Daemon threads run on until the exit, and still use their globals.
            threading.excepthook = lambda _: None
        _close_files()
        flushed &= _flush()
        _flush_c_streams(None)
        if status == -signal.SIGINT:
            signal.signal(signal.SIGINT, signal.SIG_DFL)
            signal.raise_signal(signal.SIGINT)
        os._exit(status if flushed else 120)

    def _release_modules(self) -> None:
        _release(vars(self._main))
        for name in sys.modules.keys() - self._standard.keys():
            with suppress(Exception):
                names = object.__getattribute__(sys.modules[name], "__dict__")  # It may load lazily.
                if names["__file__"].startswith(self._package):
                    _release(names)
        gc.collect()


def _stream(descriptor: int, name: str, errors: str) -> Any:
    raw = io.FileIO(descriptor, "w" if descriptor else "r", closefd=False)
    raw.name = name
    buffer: Any = io.BufferedWriter(raw) if descriptor else io.BufferedReader(raw)
    stream = io.TextIOWrapper(buffer, "utf-8", errors, "\n", line_buffering=descriptor == 2)
    stream.mode = "w" if descriptor else "r"  # type: ignore[misc]
    return stream


def _report(error: BaseException) -> int:
    """Print what Python prints for an exception that nothing caught, and give the exit status."""
    if isinstance(error, SystemExit):
        if error.code is None or isinstance(error.code, int):
            return (error.code or 0) & 0xFF
        with suppress(Exception):
            print(error.code, file=sys.stderr)
        return 1
    trace = error.__traceback__ and error.__traceback__.tb_next
    error = error.with_traceback(trace)
    sys.last_type, sys.last_value, sys.last_traceback = type(error), error, trace
    _flush()
    try:
        sys.excepthook(type(error), error, trace)
    except SystemExit as leaving:
        return _report(leaving)
    except BaseException:
        sys.__excepthook__(type(error), error, trace)
    finally:
        sys.last_value = sys.last_traceback = None
    return -signal.SIGINT if isinstance(error, KeyboardInterrupt) else 1


def _release(names: dict[str, Any]) -> None:
    """Drop a module's data, newest first, so that files are flushed and `__del__` still finds its code."""
    for name, value in reversed(list(names.items())):
        if not (name.startswith("__") or isinstance(value, ModuleType | type(_release))):
            del value
            names[name] = None


def _close_files() -> None:
    """Close the files that are still open for writing, each wrapper before the file under it."""
    base = io.IOBase.__base__ or io.IOBase
    layers: dict[type, int] = {io.TextIOWrapper: 0, io.BufferedWriter: 2, io.BufferedRandom: 2, io.FileIO: 3}
    files = [each for each in gc.get_objects() if issubclass(type(each), base)]
    for each in sorted(files, key=lambda each: layers.get(type(each), 1)):
        with suppress(Exception):
            if each.writable() and each.fileno() > 2:
                each.close()


def _flush() -> bool:
    fine = True
    for stream in (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__):
        try:
            if stream is not None and not getattr(stream, "closed", False):
                stream.flush()
        except Exception:
            fine = False
    return fine


def give_hints(readable: list[str], writable: list[str]) -> None:
    """Tell the supervisor of each path outside the grants that Python code uses. Landlock tells nobody."""
    allowed = {True: tuple(f"{path}/" for path in writable)}
    allowed[False] = allowed[True] + tuple(f"{path}/" for path in readable)

    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        # A change's last argument is the descriptor that its path starts from, or -1.
        if event in _EVENTS and not (_EVENTS[event] and arguments[-1] != -1):
            with suppress(Exception):
                write = _EVENTS[event] or (event == "open" and bool(arguments[2] & WRITES))
                path = os.path.abspath(os.fsdecode(arguments[0]))
                if not f"{path}/".startswith(allowed[write]) and not (
                    event == "os.mkdir" and os.path.isdir(path)
                ):
                    os.setxattr(path, HINT + ("write" if write else "read"), b"", follow_symlinks=False)

    sys.addaudithook(hook)


_REHEARSAL = '''
"""A script."""
import argparse, json, os, re, sys
from pathlib import Path

def main(values: list[str]) -> dict:
    parser = argparse.ArgumentParser(prog="x", description="x")
    parser.add_argument("words", nargs="*")
    words = parser.parse_args(values).words
    for word in sorted(words):
        if not re.match("[a-z]+", word):
            raise ValueError(f"{word!r}")
    return json.loads(json.dumps({Path(word).name: len(word) for word in words}, indent=2))

main(["a", "b"])
'''
