"""The two ways in which a cell's work ends short of a result."""

from skillcell_protocol.messages.package import Observation


class Unreadable(Exception):
    """A package, or one part of it, cannot be read. It becomes a finding."""

    def __init__(self, code: str, *names: str | int, file: str | None = None, line: int | None = None):
        self.observation = Observation(code, names, file=file, line=line)


class Failed(Exception):
    """A request failed and the cell can carry on. `kind` is one of `phases.FAILURES`."""

    def __init__(self, kind: str, detail: str = "") -> None:
        self.kind = kind
        self.detail = detail
