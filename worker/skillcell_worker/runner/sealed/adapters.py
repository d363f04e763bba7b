"""What some standard modules need in order to work in a sealed cell, or to keep to its guards."""

import functools
import io
import os
import string
import sys
import time
from collections.abc import Callable
from importlib import import_module
from types import ModuleType, SimpleNamespace
from typing import Any

from skillcell_worker.runner.sealed.guards import get_attribute

Replacements = dict[str, Any]

VIEWS: dict[ModuleType, ModuleType] = {}
"""What a body sees in place of each real module."""
_zones: dict[str, bytes] = {}
"""Empty, except in a sealed cell and its fork server."""

# A module imports these, and uses them only for what a sealed cell lacks.
_STAND_INS: dict[str, dict[str, Any]] = {
    "asyncio": {"ssl": None, "subprocess": SimpleNamespace(PIPE=-1, STDOUT=-2, DEVNULL=-3)},
    "zoneinfo": {"sysconfig": SimpleNamespace(get_config_var=lambda _: "")},
}


def seal(zones: dict[str, bytes]) -> None:
    """From now on, adapt modules to a process that has no files or sockets."""
    _zones.update(zones)
    # The C library would forget the machine's zone on finding that it cannot read it again.
    os.putenv("TZ", "UTC0")
    time.tzset()
    # For `Formatter`, and in place, since a subclass's bases lead to the original.
    vars(string)["getattr"] = get_attribute


def adapted(name: str) -> tuple[ModuleType, Replacements]:
    """The real module, and the members that a body gets in place of its own."""
    if _zones:
        sys.modules.update(_STAND_INS.get(name, {}))
    module = import_module(name)
    adapter = _ADAPTERS.get(name)
    return module, (adapter and adapter(module)) or {}


def _random(_: Any) -> None:
    # Had the fork server imported it, every cell would start from the same state.
    random = import_module("random")
    if not any(module is random for module in VIEWS):
        random.seed()


def _follow(owner: Any, path: str) -> Any:
    return functools.reduce(get_attribute, str.split(path, "."), owner)


def _operator(_: Any) -> Replacements:
    def attrgetter(first: str, /, *more: str) -> Callable[[Any], Any]:
        if more:
            return lambda owner: tuple(_follow(owner, path) for path in (first, *more))
        return lambda owner: _follow(owner, first)

    def methodcaller(name: str, /, *values: Any, **named: Any) -> Callable[[Any], Any]:
        return lambda owner: get_attribute(owner, name)(*values, **named)

    return {"attrgetter": attrgetter, "methodcaller": methodcaller}


def _functools(_: Any) -> Replacements:
    usual = {*functools.WRAPPER_ASSIGNMENTS, *functools.WRAPPER_UPDATES}

    def update_wrapper(
        wrapper: Any,
        wrapped: Any,
        assigned: Any = functools.WRAPPER_ASSIGNMENTS,
        updated: Any = functools.WRAPPER_UPDATES,
    ) -> Any:
        assigned, updated = tuple(assigned), tuple(updated)
        for name in {*assigned, *updated} - usual:
            get_attribute(wrapped, name)
        if not callable(wrapped) or isinstance(wrapped, type):
            updated = ()  # The `__dict__` of a module or a class is not for a body to copy.
        return functools.update_wrapper(wrapper, wrapped, assigned, updated)

    def wraps(wrapped: Any, *values: Any, **named: Any) -> Callable[[Any], Any]:
        return lambda wrapper: update_wrapper(wrapper, wrapped, *values, **named)

    return {"update_wrapper": update_wrapper, "wraps": wraps}


def _dataclasses(dataclasses: Any) -> None:
    # It knows the string annotation "typing.ClassVar" by the identity of the module `typing`.
    # From Python 3.15 it follows the names instead, which needs no help.
    if (is_type := getattr(dataclasses, "_is_type", None)) is None:
        return

    def is_type_in_view(text: str, cls: type, module: ModuleType, kind: Any, test: Any) -> Any:
        return is_type(text, cls, module, kind, test) or is_type(
            text, cls, VIEWS.get(module, module), kind, lambda found, _: test(found, module)
        )

    dataclasses._is_type = is_type_in_view


def _zoneinfo(zoneinfo: Any) -> Replacements | None:
    if not _zones:
        return None

    def load(key: str) -> io.BytesIO:
        if key not in _zones:
            raise zoneinfo.ZoneInfoNotFoundError(f"No time zone found with key {key}")
        return io.BytesIO(_zones[key])

    zoneinfo._common.load_tzdata = load
    return {"available_timezones": lambda: set(_zones)}


def _asyncio(asyncio: Any) -> None:
    if not _zones:
        return

    def select(timeout: float | None) -> None:
        if timeout is None:
            raise RuntimeError("every task is waiting, and nothing in a sealed cell can wake one")
        if timeout:
            time.sleep(timeout)

    class Loop(asyncio.BaseEventLoop):  # type: ignore[misc]
        """Timers and tasks, with no descriptor to wait on."""

        _selector = SimpleNamespace(select=select)
        _process_events = _write_to_self = lambda *_: None

    asyncio.events.new_event_loop = asyncio.new_event_loop = Loop
    # The one name that it has both before and after Python 3.14
    asyncio.unix_events._UnixDefaultEventLoopPolicy._loop_factory = Loop
    # `run` would set a handler for SIGINT.
    asyncio.runners.signal = SimpleNamespace(SIGINT=2, getsignal=lambda _: None, default_int_handler=object())


_ADAPTERS: dict[str, Callable[[Any], Replacements | None]] = {
    "asyncio": _asyncio,
    "dataclasses": _dataclasses,
    "functools": _functools,
    "operator": _operator,
    "random": _random,
    "statistics": _random,
    "zoneinfo": _zoneinfo,
}
