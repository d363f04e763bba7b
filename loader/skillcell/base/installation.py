"""Where skillcell's own code is, and what it imports."""

import os
import sys
from importlib.util import find_spec


def _folder(package: str) -> str:
    spec = find_spec(package)
    assert spec and spec.origin
    return os.path.dirname(os.path.abspath(spec.origin))


OWN_CODE = [_folder(package) for package in ("skillcell", "skillcell_worker", "skillcell_protocol")]
# Only where packages are installed: the rest of the host's `sys.path` may hold anyone's files.
SEARCH_PATH = list(
    dict.fromkeys(
        [os.path.dirname(folder) for folder in (*OWN_CODE[1:], _folder("msgpack"))]
        + [os.path.abspath(path) for path in sys.path if path.endswith(("/site-packages", "/dist-packages"))]
    )
)
