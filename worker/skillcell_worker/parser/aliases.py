"""Keys that mean the same field. One table drives both the merge and the check."""

from collections.abc import Collection, Iterable

from skillcell_protocol.messages.package import Observation
from skillcell_worker.parser.documents.nodes import Mapping, Node, Scalar, Sequence, as_text, is_null, plain

ALIASES = {
    "description": ("desc", "summary", "tool_description"),
    "parameters": ("params", "input_schema", "inputSchema", "arguments"),
    "output_schema": ("outputSchema",),
    "handler": ("entrypoint", "entry_point"),
    "default_args": ("default-args", "defaultArgs"),
    "error_hints": ("error-hints", "errorHints"),
    "when_to_use": ("when-to-use", "whenToUse"),
    "allowed-tools": ("allowed_tools", "allowedTools"),
    "tools": ("functions", "function_declarations", "functionDeclarations"),
    "mcpServers": ("mcp_servers", "mcp-servers"),
    "full_python": ("full-python",),
}
_FIELD = {key: field for field, keys in ALIASES.items() for key in keys}


class Record(Mapping):
    """A mapping by field names, which holds one value for each and none that lost."""

    sources: dict[str, str] = {}
    """The key that each field came from."""


class Merger:
    __slots__ = ("conflicts", "dropped", "merged", "observations", "preferred")

    def __init__(self, preferred: Collection[str]) -> None:
        self.preferred = preferred
        self.observations: list[Observation] = []
        self.conflicts = 0
        self.merged = False
        self.dropped: set[str] = set()
        """The files that hold a value which lost."""

    def merge(self, mapping: Mapping, tool: str | None = None) -> Record:
        """Merge one level, and look for repeated keys at every depth but inside a list of tools."""
        self.repeats(mapping, tool, deep=False)
        sources = {key: key for key, value in mapping.fields.items() if not is_null(value)}
        if not _FIELD.keys().isdisjoint(sources):
            sources = self.winners(mapping, sources, tool)
        fields, lines = {}, {}
        for field, key in sources.items():
            value = fields[field] = mapping.fields[key]
            lines[field] = mapping.lines[key]
            if type(value) is not Scalar and (tool or field != "tools"):
                self.repeats(value, tool)
        return Record(mapping.file, mapping.line, fields, lines, [], sources)

    def winners(self, mapping: Mapping, keys: Iterable[str], tool: str | None) -> dict[str, str]:
        """The key that each field takes its value from."""
        self.merged = True
        rivals: dict[str, list[str]] = {}
        for key in keys:
            rivals.setdefault(_FIELD.get(key, key), []).append(key)
        return {field: self.choose(mapping, field, each, tool) for field, each in rivals.items()}

    def choose(self, mapping: Mapping, field: str, keys: list[str], tool: str | None) -> str:
        winner = next(key for key in (*self.preferred, field, *keys) if key in keys)
        for key in keys:
            if key != winner and not _same(mapping.fields[key], mapping.fields[winner]):
                self.differ("alias-diverged", (winner, key), key, tool, mapping.file, mapping.lines[key])
        return winner

    def repeats(self, node: Node, tool: str | None, deep: bool = True) -> None:
        if isinstance(node, Mapping):
            # Each value is compared with the next of its key, which keeps the work linear.
            later: dict[str, tuple[int, Node]] = {}
            for key, line, value in reversed(node.earlier):
                self.merged = True
                next_line, next_value = later.get(key) or (node.lines[key], node.fields[key])
                if not _same(value, next_value):
                    self.differ("key-repeated", (key, line, next_line), key, tool, node.file, next_line)
                later[key] = line, value
            for value in node.fields.values() if deep else ():
                if not isinstance(value, Scalar):
                    self.repeats(value, tool)
        elif isinstance(node, Sequence):
            for item in node.items:
                self.repeats(item, tool)

    def differ(
        self, code: str, names: tuple[str | int, ...], loser: str, tool: str | None, file: str, line: int
    ) -> None:
        self.dropped.add(file)
        if names[0] in self.preferred:
            code, names = "alias-preferred", (names[0], loser)
        else:
            self.conflicts += 1
        self.observations.append(Observation(code, names, tool, file, line))


def _same(one: Node, other: Node) -> bool:
    if isinstance(one, Scalar) and isinstance(other, Scalar):
        return as_text(one) == as_text(other)
    return bool(plain(one) == plain(other))
