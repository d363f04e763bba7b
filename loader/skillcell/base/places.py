"""Where the operator's files live. Never in the working folder: a clone must not approve its own skills."""

import os

_NAMES = {
    "policy": "policy.toml",
    "lock": "skillcell.lock",
    "audit": "audit.jsonl",
    "cache": "cache",
    "folders": "folders",
}

StrPath = str | os.PathLike[str]


def place(kind: str, chosen: StrPath | None = None) -> str:
    """The absolute path of the "policy", "lock", "audit", "cache" or the packages' own "folders"."""
    if chosen is not None:
        return os.path.abspath(chosen)
    if home := os.environ.get("SKILLCELL_HOME"):
        return os.path.abspath(os.path.join(os.path.expanduser(home), _NAMES[kind]))
    import platformdirs

    state = platformdirs.user_state_dir
    folders = {"audit": state, "folders": state, "cache": platformdirs.user_cache_dir}
    return os.path.join(folders.get(kind, platformdirs.user_config_dir)("skillcell"), _NAMES[kind])


def anchored(path: StrPath) -> str:
    """Absolute, with every link and `..` still in it."""
    return os.fspath(path) if os.path.isabs(path) else os.path.join(os.getcwd(), path)


def real_path(path: str, base: str = ".") -> str:
    """A grant is stored so, and a link that is made later cannot widen it."""
    return os.path.realpath(os.path.join(base, os.path.expanduser(path)))
