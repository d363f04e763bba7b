"""The standard modules as a sealed body sees them: public names only, and no module within."""

import sys
from collections.abc import Sequence
from functools import partial
from importlib import import_module
from types import ModuleType

from skillcell_worker.confine.sealing import LAZY
from skillcell_worker.runner.sealed import adapters, policy, shelf

_COMMON = """__future__ abc base64 bisect collections collections.abc contextlib copy csv dataclasses datetime
    decimal enum functools hashlib heapq io itertools json math operator re string textwrap time typing"""
# A cell cannot map a library. Python builds differ in which of these they have.
_EXTENSIONS = """_contextvars _random _sha512 _sha2 _statistics _struct array binascii cmath pyexpat
    unicodedata zlib _multibytecodec _codecs_cn _codecs_hk _codecs_iso2022 _codecs_jp _codecs_kr _codecs_tw"""
_WHOLE = "asyncio email encodings html json logging tomllib xml.etree zoneinfo"
_BARE = "concurrent concurrent.futures http urllib xml xml.parsers"
_HELPERS = """_compression _markupbase _pylong _strptime _weakrefset _colorize concurrent.futures._base
    linecache locale platform selectors signal stringprep threading token tokenize xml.parsers.expat
    _ast_unparse _opcode_metadata annotationlib codeop dis inspect ntpath opcode pathlib xml.utils"""


_views: dict[str, ModuleType] = {}


def prepare() -> None:
    for name in _COMMON.split():
        load(name, None)
    for name in _EXTENSIONS.split():
        try:
            import_module(name)
        except ImportError:
            continue
    kept = shelf.Shelf()
    for name in _BARE.split():
        kept.add_bare(name)
    packages = {*_WHOLE.split(), *_BARE.split()}
    singles = {name for name in policy.MODULES if name.partition(".")[0] not in packages} - {"collections"}
    for name in {*_WHOLE.split(), *_HELPERS.split(), "urllib.parse", *singles} - {"re"}:
        kept.add(name)
    sys.meta_path.insert(0, kept)
    adapters.seal(shelf.time_zones())


def load(name: str, members: Sequence[str] | None) -> ModuleType:
    """What `import name`, or `from name import members`, gives a body."""
    view = _view(name)
    if not members:
        return _views[name.partition(".")[0]]
    for member in members:
        if f"{name}.{member}" in policy.MODULES:
            _view(f"{name}.{member}")
    return view


def _late_member(real: ModuleType, offer: policy.Offer, key: str) -> object:
    """One that the module makes or imports on first use, as `typing` does `Pattern` from Python 3.13."""
    if offer.holds(key) and not isinstance(value := getattr(real, key), ModuleType):
        return value
    raise AttributeError(f"module {real.__name__!r} has no attribute {key!r} in a sealed cell")


def _view(name: str) -> ModuleType:
    if name in _views:
        return _views[name]
    package, _, last = name.rpartition(".")
    parent = _view(package) if package else None
    real, replacements = adapters.adapted(name)
    offer = policy.MODULES[name]
    # With no `__name__` of a real module, `from view import x` cannot fall back on sys.modules.
    view = _views[name] = ModuleType(f"{name} (sealed)")
    content = {
        key: value
        for key, value in (vars(real) | replacements).items()
        if offer.holds(key) and not isinstance(value, ModuleType) and type(value) is not LAZY
    }
    late = {key for key, value in vars(real).items() if type(value) is LAZY}
    if "__getattr__" in vars(real):
        late |= set(getattr(real, "__all__", ())) - vars(real).keys()
    if late or "__getattr__" in vars(real):
        vars(view)["__getattr__"] = partial(_late_member, real, offer)
    offered = content.keys() | filter(offer.holds, late)
    vars(view).update(content, __all__=[key for key in getattr(real, "__all__", content) if key in offered])
    if parent is not None:
        setattr(parent, last, view)
    for key, value in list(vars(real).items()):
        if isinstance(value, ModuleType) and f"{name}.{key}" in policy.MODULES:
            _view(f"{name}.{key}")
    adapters.VIEWS[real] = view
    return view
