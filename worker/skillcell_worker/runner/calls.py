"""Binding a package's functions, and calling them."""

import marshal
import re
from collections.abc import Callable, Coroutine
from contextlib import suppress
from functools import partial
from inspect import unwrap
from itertools import islice
from types import CoroutineType, ModuleType, TracebackType
from typing import Any

import jsonschema_rs

from skillcell_worker.failure import Failed
from skillcell_worker.runner import conversions, evident, mounting, results
from skillcell_worker.runner.sealed import standard
from skillcell_worker.runner.sealed.importer import Importer

_MESSAGE_LENGTH = 2000
_READY_TOOLS = 2


Load = Callable[[str], ModuleType]


class _Tool:
    """What a call needs besides the function: the terms of a program's row, from `python.program`."""

    __slots__ = (
        "binary",
        "converter",
        "defaults",
        "evident",
        "function",
        "plans",
        "schema",
        "shape",
        "validate",
    )

    schema: bytes
    evident: evident.Evident | None
    defaults: bytes | None
    shape: tuple[tuple[str, ...], tuple[str, ...], tuple[str, ...] | None]
    """The parameters that go by position, those that are required, and all of them (None: any)."""
    plans: dict[str, conversions.Plan]

    def __init__(self, function: Callable[..., Any], terms: bytes, load: Load) -> None:
        self.function = function
        self.schema, self.evident, self.defaults, self.shape, self.plans, named = marshal.loads(terms)
        self.validate: Callable[[Any], None] | None = None
        self.binary = []
        if self.plans:
            self.binary = [name for name, plan in self.plans.items() if plan == ("bytes",)]
            self.converter = conversions.Converter(named[0], named[1], load)


class Calls:
    _load: Load

    def __init__(self, import_module: Load | None = None) -> None:
        """By default the program's sealed bytecode runs. A jail passes `importlib.import_module`."""
        self._import_module = import_module
        self._importer = None if import_module else Importer({})
        self._bound: dict[tuple[str, str], tuple[Callable[..., Any], bytes]] = {}
        """By name and implementation: the function, and its terms."""
        self._tools: dict[tuple[str, str], _Tool] = {}
        self._files: dict[str, str] = {}
        self._uses_asyncio = True
        self._loop: Any = None

    def bind(self, program: bytes) -> None:
        compiled, self._files, mounted, self._uses_asyncio, rows = marshal.loads(program)
        if self._importer is not None:
            self._importer.compiled = compiled
            self._load = self._importer.load
        else:
            assert self._import_module is not None
            self._load = partial(mounting.load, self._import_module, self._files, mounted)
        bound = {}
        for name, implementation, module, attribute, terms in rows:
            try:
                function = getattr(self._load(module), attribute, None)
            except MemoryError:
                raise
            except BaseException as error:
                raise Failed("raised", self._account(error)) from None
            if not callable(function):
                raise Failed("drift", f"the handler of {name} is not a function once its module has run")
            bound[name, implementation] = function, terms
        self._bound = bound

    def get_ready(self) -> None:
        """Prepare the first tools now, while the host pins them. The others wait for a call."""
        for key in islice(self._bound, _READY_TOOLS):
            tool = self._prepared(key)
            if not (tool.evident and all(tool.evident[1].values())):
                with suppress(Failed):  # A call says what is wrong with the schema.
                    _validator(tool)

    def _prepared(self, key: tuple[str, str]) -> _Tool:
        if key not in self._bound:
            raise Failed("drift", "this cell holds no such tool with that implementation")
        tool = self._tools[key] = _Tool(*self._bound[key], self._load)
        return tool

    def close(self) -> None:
        """Forget a dummy."""
        if self._importer is not None:
            self._importer.close()
        re.purge()

    def call(self, tool: str, implementation: str, arguments: dict[str, Any]) -> Any:
        bound = self._tools.get((tool, implementation)) or self._prepared((tool, implementation))
        if type(arguments) is not dict:
            raise Failed("arguments", "the arguments must be an object")
        if bound.defaults is not None:
            arguments = marshal.loads(bound.defaults) | arguments  # A fresh copy, as a body may change it.
        if not (bound.evident and evident.fits(bound.evident, arguments)):
            _validate(bound, arguments)
        if bound.plans:
            arguments = self._converted(bound, arguments)
        try:
            result = _call_by_position(bound, arguments) if bound.shape[0] else bound.function(**arguments)
            if type(result) in results.SCALARS:
                return result
            if type(result) is CoroutineType:
                result = self._finish(result)
        except MemoryError:
            raise
        except BaseException as error:
            raise _misfit(bound, arguments, error) or Failed("raised", self._account(error)) from None
        try:
            return results.to_data(result)
        except results.TooLarge:
            raise Failed("size") from None
        except MemoryError:
            raise
        except BaseException as error:
            # A generator's body runs only now.
            kind = "raised" if self._place(error.__traceback__) else "result"
            raise Failed(kind, self._account(error)) from None

    def _converted(self, tool: _Tool, arguments: dict[str, Any]) -> dict[str, Any]:
        converted = arguments.copy()
        others = tool.plans.get(conversions.OTHERS)
        for name, value in arguments.items():
            if plan := tool.plans.get(name, others):
                try:
                    converted[name] = tool.converter.convert(plan, value)
                except MemoryError:
                    raise
                except BaseException as error:
                    raise Failed("arguments", f"argument {name}: {self._account(error)}") from None
        return converted

    def _finish(self, coroutine: Coroutine[Any, Any, Any]) -> Any:
        if not self._uses_asyncio:
            # It has nothing to wait for, and need not pay for asyncio's import.
            try:
                while True:
                    coroutine.send(None)
            except StopIteration as stop:
                return stop.value
        if self._loop is None:
            # One loop for all calls, since a module's locks and queues belong to the first that they meet.
            asyncio = __import__("asyncio") if self._importer is None else standard.load("asyncio", None)
            self._loop = asyncio.new_event_loop()
        return self._loop.run_until_complete(coroutine)

    def _account(self, error: BaseException) -> str:
        try:
            message = str(error)[:_MESSAGE_LENGTH]
        except BaseException:
            message = ""
        place = self._place(error.__traceback__)
        return type(error).__name__ + (message and f": {message}") + (place and f" ({place})")

    def _place(self, trace: TracebackType | None) -> str:
        """The innermost line of the package's own."""
        place = ""
        files = set(self._files.values())
        while trace is not None:
            path = trace.tb_frame.f_code.co_filename
            if self._importer is None:
                path = mounting.relative(path)
            if path in files:
                place = f"{path}, line {trace.tb_lineno}"
            trace = trace.tb_next
        return place


def _validate(tool: _Tool, arguments: dict[str, Any]) -> None:
    try:
        (tool.validate or _validator(tool))(_as_json(tool, arguments) if tool.binary else arguments)
    except ValueError as error:
        raise Failed("arguments", complaint(error)) from None


def _as_json(tool: _Tool, arguments: dict[str, Any]) -> dict[str, Any]:
    """A program may pass real bytes for a `bytes` parameter, whose schema says string."""
    return {
        name: value.decode("latin-1") if name in tool.binary and type(value) is bytes else value
        for name, value in arguments.items()
    }


def _validator(tool: _Tool) -> Callable[[Any], None]:
    try:
        validate: Callable[[Any], None] = conversions.validator(marshal.loads(tool.schema)).validate
    except (ValueError, jsonschema_rs.ReferencingError) as error:
        cause = getattr(error, "message", error)
        raise Failed("arguments", f"the tool's schema cannot check any arguments: {cause}") from None
    tool.validate = validate
    return validate


def complaint(error: ValueError) -> str:
    if not isinstance(error, jsonschema_rs.ValidationError):
        return f"the arguments are not JSON data: {error}"
    message = error.message
    if len(message) > _MESSAGE_LENGTH:  # It opens with the value, and ends with the cause.
        message = f"{message[:100]} ... {message[-300:]}"
    path = ".".join(map(str, error.instance_path))
    return f"argument {path}: {message}" if path else message


def _call_by_position(tool: _Tool, arguments: dict[str, Any]) -> Any:
    named = arguments.copy()
    positional = tool.shape[0]
    defaults = _defaults(tool.function)
    first_default = sum(name in tool.shape[1] for name in positional)
    values = []
    for index, name in enumerate(positional):
        if name in named:
            values.append(named.pop(name))
        elif 0 <= index - first_default < len(defaults):
            values.append(defaults[index - first_default])
        elif later := [each for each in positional[index:] if each in named]:
            # By name, it could land in `**kwargs` and leave the parameter its default.
            raise TypeError(f"{later[0]!r} goes by position, after {name!r}; send both")
        else:
            break
    return tool.function(*values, **named)


def _defaults(function: Any) -> tuple[Any, ...]:
    """Those of the function, or else of the one that it decorates."""
    return getattr(function, "__defaults__", None) or getattr(unwrap(function), "__defaults__", None) or ()


def _misfit(tool: _Tool, arguments: dict[str, Any], error: BaseException) -> Failed | None:
    """The failure, if the function refused its arguments before it began."""
    if type(error) is not TypeError:
        return None
    _, required, known = tool.shape
    missing = [name for name in required if name not in arguments]
    unknown = [] if known is None else [name for name in arguments if name not in known]
    # A decorator may supply or take arguments, so only Python's own complaint counts.
    if any(f"'{name}'" in str(error) for name in missing + unknown):
        return Failed("arguments", str(error))
    return None
