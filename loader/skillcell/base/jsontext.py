"""A result as strict, ASCII JSON, for a terminal, a program or a model."""

import json
from base64 import b64encode

from skillcell.base.spelling import encodable


def to_json(value: object, indent: int | None = None, ascii_only: bool = True) -> str:
    """Bytes become base64, and a float that JSON lacks becomes its name, such as "NaN"."""
    try:
        text = _dump(value, indent, ascii_only, allow_nan=False)
    except ValueError:
        named = json.loads(_dump(value, None, True, allow_nan=True), parse_constant=str)
        text = _dump(named, indent, ascii_only, allow_nan=False)
    return encodable(text)


def _dump(value: object, indent: int | None, ascii_only: bool, allow_nan: bool) -> str:
    return json.dumps(
        value,
        indent=indent,
        ensure_ascii=ascii_only,
        allow_nan=allow_nan,
        skipkeys=True,
        default=lambda data: b64encode(data).decode(),
    )
