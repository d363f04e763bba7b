"""Where the operator's files live. Never in the working folder: a clone must not approve its own skills."""

import os

_NAMES = {"policy": "policy.toml", "lock": "skillcell.lock", "audit": "audit.jsonl", "cache": "cache"}

StrPath = str | os.PathLike[str]


def place(kind: str, chosen: StrPath | None = None) -> str:
    """The absolute path of the "policy", "lock", "audit" or "cache"."""
    if chosen is not None:
        return os.path.abspath(chosen)
    if home := os.environ.get("SKILLCELL_HOME"):
        return os.path.abspath(os.path.join(os.path.expanduser(home), _NAMES[kind]))
    import platformdirs

    folders = {"audit": platformdirs.user_state_dir, "cache": platformdirs.user_cache_dir}
    return os.path.join(folders.get(kind, platformdirs.user_config_dir)("skillcell"), _NAMES[kind])


def anchored(path: StrPath) -> str:
    """Absolute, with every link and `..` still in it."""
    return os.fspath(path) if os.path.isabs(path) else os.path.join(os.getcwd(), path)
