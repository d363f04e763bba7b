"""The checks that only a running body can make: attributes chosen by name, or by their owner.

They are an inner wall. The kernel is the boundary.
"""

import sys
from _string import formatter_field_name_split, formatter_parser  # type: ignore[import-not-found]
from types import FunctionType, ModuleType, SimpleNamespace
from typing import Any

from skillcell_worker.runner.sealed.policy import (
    FORMAT_METHODS,
    PRIVATE_GUARD,
    REFUSED_ATTRIBUTES,
    is_private,
)

_HOLDERS = (FunctionType, SimpleNamespace, BaseException)
"""Standard types whose instances hold only what a body puts there."""


def is_own(module: object) -> bool:
    return type(module) is ModuleType and PRIVATE_GUARD in vars(module).get("__builtins__", ())


def _is_own_class(kind: type) -> bool:
    return is_own(sys.modules.get(kind.__module__))


def _refusal(name: str) -> AttributeError:
    return AttributeError(f"the sealed dialect does not reach the attribute {name!r} of this object")


_cleared: set[tuple[type, str]] = set()


def private(owner: Any, name: str) -> Any:
    """`owner`, if its private attribute `name` is the package's own."""
    kind = type(owner)
    if (kind, name) in _cleared:
        return owner
    if kind is ModuleType:
        if is_own(owner) and name != "__dict__":
            return owner
        raise _refusal(name)
    is_instance = kind is not super and not issubclass(kind, type)
    if not is_instance:
        kind = owner.__self_class__ if kind is super else owner
    if not (_is_own_class(kind) or (is_instance and issubclass(kind, _HOLDERS))):
        raise _refusal(name)
    # The first class that defines the name is the one that answers for it.
    definer = next((base for base in kind.__mro__ if name in vars(base)), None)
    if issubclass(kind, ModuleType) or not (definer is None or name == "__dict__" or _is_own_class(definer)):
        raise _refusal(name)
    if is_instance and len(_cleared) < 4096:
        _cleared.add((kind, name))
    return owner


def refused_field(template: str) -> str | None:
    """The first refused attribute that a `str.format` template asks for."""
    if "." not in template:
        return None
    try:
        for _, field, specification, _ in formatter_parser(template):
            for is_attribute, name in formatter_field_name_split(field or "")[1]:
                if is_attribute and (name in REFUSED_ATTRIBUTES or (is_private(name) and name[1] == "_")):
                    return str(name)
            if specification and (inner := refused_field(specification)):
                return inner
    except ValueError:
        pass  # `format` stops at the same place, and says why.
    return None


def _template(text: Any) -> Any:
    if isinstance(text, str) and (name := refused_field(str.__str__(text))):
        raise _refusal(name)
    return text


_UNBOUND = SimpleNamespace(
    format=lambda text, /, *values, **named: str.format(_template(text), *values, **named),
    format_map=lambda text, named, /: str.format_map(_template(text), named),
)


def formatting(owner: Any, name: str) -> Any:
    """`owner`, or a stand-in, whose method `name` reads no refused attribute."""
    if isinstance(owner, type):
        return _UNBOUND if getattr(owner, name, None) is getattr(str, name) else owner
    _template(owner.__self__ if type(owner) is super else owner)  # type: ignore[attr-defined]
    return owner


def _cleared_for(owner: Any, name: Any) -> tuple[Any, str]:
    if not isinstance(name, str):
        raise TypeError(f"attribute name must be string, not {type(name).__name__!r}")
    name = str.__str__(name)  # A subclass could compare as one name and be looked up as another.
    if name in REFUSED_ATTRIBUTES:
        raise _refusal(name)
    return (private(owner, name) if is_private(name) else owner), name


def get_attribute(owner: Any, name: str, /, *default: Any) -> Any:
    try:
        owner, name = _cleared_for(owner, name)
        return getattr(formatting(owner, name) if name in FORMAT_METHODS else owner, name, *default)
    except AttributeError:
        if default:
            return default[0]
        raise


def has_attribute(owner: Any, name: str, /) -> bool:
    return get_attribute(owner, name, _UNBOUND) is not _UNBOUND


def set_attribute(owner: Any, name: str, value: Any, /) -> None:
    setattr(*_cleared_for(owner, name), value)


def delete_attribute(owner: Any, name: str, /) -> None:
    delattr(*_cleared_for(owner, name))


def attributes(owner: Any, /) -> Any:
    found = vars(owner)
    private(owner, "__dict__")
    return found
