"""The closed lists of the sealed dialect. The compiler and the guards both read them."""

from collections.abc import Container
from typing import NamedTuple


def words(text: str) -> frozenset[str]:
    return frozenset(text.split())


def _dunders(text: str) -> frozenset[str]:
    return frozenset(f"__{word}__" for word in text.split())


# The compiler calls the guards by names that no source text can spell, and so none can shadow.
PRIVATE_GUARD = "<private>"
FORMAT_GUARD = "<format>"
FORMAT_METHODS = words("format format_map")

REFUSED_BUILTINS = words(
    "open input eval exec compile globals locals breakpoint help copyright credits license"
) | _dunders("import lazy_import builtins build_class loader spec file")

REFUSED_ATTRIBUTES = words(
    """tb_frame tb_next f_back f_builtins f_code f_generator f_globals f_locals f_trace co_code
    gi_frame gi_code gi_yieldfrom cr_await cr_frame cr_code cr_origin ag_await ag_frame ag_code"""
) | _dunders(
    """globals builtins code closure self subclasses getattribute reduce reduce_ex getstate loader spec
    import objclass"""
)

_OPERATORS = "add sub mul matmul truediv floordiv mod divmod pow lshift rshift and or xor"
ORDINARY_ATTRIBUTES = (
    words("_ _asdict _replace _fields _field_defaults _make _name_ _value_ _missing_")
    | words("_member_names_ _member_map_ _value2member_map_")
    | _dunders(" ".join(side + name for name in _OPERATORS.split() for side in ("", "r", "i")))
    | _dunders(
        """name qualname module doc class mro bases annotations slots members wrapped func defaults
        kwdefaults origin args metadata value type_params required_keys optional_keys total
        dataclass_fields match_args cause context suppress_context traceback notes
        new init post_init init_subclass class_getitem set_name call repr str bytes format hash bool
        eq ne lt le gt ge neg pos abs invert int float complex index round trunc floor ceil
        len iter next reversed contains getitem setitem delitem missing setattr delattr get set delete
        enter exit aenter aexit aiter anext await copy deepcopy instancecheck subclasscheck sizeof"""
    )
)


def is_private(attribute: str) -> bool:
    """Whether only the package's own objects may be asked for this attribute."""
    return attribute.startswith("_") and attribute not in ORDINARY_ATTRIBUTES


class Offer(NamedTuple):
    """What a body sees of a standard module. It never sees a private name, or a module within."""

    only: frozenset[str] | None = None
    without: frozenset[str] = frozenset()

    def holds(self, name: str) -> bool:
        if name.startswith("_") or name in _IMPORTED_BY_OTHERS or name in self.without:
            return False
        return self.only is None or name in self.only


_IMPORTED_BY_OTHERS = words("os sys builtins bltns inspect socket subprocess")

MODULES: dict[str, Offer] = dict.fromkeys(
    words(
        """__future__ abc array base64 binascii bisect calendar cmath collections collections.abc colorsys
        configparser contextvars copy csv dataclasses datetime decimal difflib email email.charset
        email.encoders email.errors email.header email.headerregistry email.message email.mime
        email.mime.application email.mime.base email.mime.multipart email.mime.text email.parser
        email.policy email.utils enum errno fnmatch fractions functools graphlib hashlib heapq hmac html
        html.entities html.parser ipaddress itertools json json.decoder json.encoder keyword math
        numbers operator pprint quopri random re reprlib secrets shlex statistics string struct textwrap
        tomllib unicodedata urllib.parse weakref xml.etree.ElementTree zlib"""
    ),
    Offer(),
) | {
    "ast": Offer(without=words("main")),
    "asyncio": Offer(
        only=words(
            """run sleep gather wait wait_for shield timeout timeout_at as_completed create_task
            ensure_future current_task all_tasks get_event_loop get_running_loop new_event_loop
            set_event_loop iscoroutine iscoroutinefunction isfuture Task TaskGroup Future Runner
            AbstractEventLoop Lock Event Condition Semaphore BoundedSemaphore Barrier Queue LifoQueue
            PriorityQueue QueueEmpty QueueFull CancelledError TimeoutError InvalidStateError
            FIRST_COMPLETED FIRST_EXCEPTION ALL_COMPLETED"""
        )
    ),
    "codecs": Offer(without=words("open")),
    "contextlib": Offer(without=words("chdir redirect_stdout redirect_stderr")),
    "gzip": Offer(only=words("compress decompress GzipFile BadGzipFile")),
    "http": Offer(only=words("HTTPStatus HTTPMethod")),
    "io": Offer(without=words("open open_code FileIO")),
    "logging": Offer(
        only=words(
            """getLogger basicConfig disable getLevelName addLevelName log debug info warning warn error
            exception critical fatal Logger LoggerAdapter LogRecord Handler StreamHandler NullHandler
            Formatter Filter NOTSET DEBUG INFO WARNING WARN ERROR CRITICAL FATAL"""
        )
    ),
    "posixpath": Offer(
        only=words("join split splitext basename dirname normpath isabs commonpath commonprefix sep")
    ),
    "time": Offer(without=words("tzset clock_settime clock_settime_ns pthread_getcpuclockid")),
    "traceback": Offer(only=words("format_exc format_exception format_exception_only print_exc")),
    "types": Offer(
        only=words(
            """SimpleNamespace MappingProxyType NoneType EllipsisType NotImplementedType UnionType
            GenericAlias GeneratorType CoroutineType FunctionType MethodType TracebackType"""
        )
    ),
    # These hand strings to `eval`.
    "typing": Offer(without=words("get_type_hints evaluate_forward_ref")),
    "urllib": Offer(only=words("parse")),
    # These look for the machine's network address.
    "uuid": Offer(without=words("uuid1 uuid6 getnode main")),
    "warnings": Offer(only=words("warn simplefilter filterwarnings resetwarnings catch_warnings")),
    "xml": Offer(only=words("etree")),
    "xml.etree": Offer(only=words("ElementTree")),
    "zoneinfo": Offer(only=words("ZoneInfo ZoneInfoNotFoundError available_timezones")),
}


def locate(name: str, level: int, importer: str, folder: str, own: Container[str]) -> str | None:
    """The package's own module that an import statement means, or None if it means no such module.

    Names are dotted paths from the package's root, which is "". `folder` holds the module `importer`.
    """
    if level:
        parts = folder.split(".") if folder else []
        if level > len(parts) + 1:
            return None
        found = ".".join(filter(None, [*parts[: len(parts) + 1 - level], name]))
        return found if found in own else None
    top = name.partition(".")[0]
    if top in own and not (top == importer and top in MODULES):
        # In `statistics.py`, `import statistics` can only mean the standard one.
        return name if name in own else None
    # A script finds the files beside it. They do not hide a standard module from a subpackage.
    beside = f"{folder}.{name}"
    return beside if top not in MODULES and beside in own else None
