"""The one way from a package's record to its prose: whatever comes out has been noted for the checks."""

from msgspec.structs import replace

from skillcell_protocol.messages.package import Observation
from skillcell_protocol.rules.text import is_identifier
from skillcell_worker.parser import checks
from skillcell_worker.parser.checks import Passage, Place, Scope
from skillcell_worker.parser.documents.nodes import Mapping, Node, Scalar, as_text, listed

_NAMING = frozenset({"type", "required", "enum", "const"})
_SPAN = 2**32


class Passages:
    __slots__ = ("loose", "names", "placed", "tool")

    def __init__(self) -> None:
        self.placed: list[Passage] = []
        self.loose: list[Passage] = []
        """Text whose line breaks are not the file's, so a finding in it is given its first line."""
        self.names: set[str] = set()
        self.tool: str | None = None

    def name(self, name: str, file: str, line: int, otherwise: Place = "prompt") -> str:
        if name in self.names:
            return name
        if is_identifier(name):
            self.names.add(name)
            self.placed.append(Passage(name, file, line, "identifier", self.tool))
        else:
            passage = Passage(name, file, line, otherwise, self.tool)
            (self.loose if "\n" in name else self.placed).append(passage)
        return name

    def definition(self, name: str, file: str, line: int) -> str:
        """The name of the package, a tool or its file. Any other use of the word is checked by itself."""
        if not is_identifier(name):
            return self.name(name, file, line)
        self.placed.append(Passage(name, file, line, "identifier", self.tool, True))
        return name

    def text(self, node: Node | None, place: Place) -> str:
        text = as_text(node)
        if isinstance(node, Scalar):
            blank = node.text.count("\n", 0, node.text.find(text)) if node.verbatim else 0
            self.scalar(text, node, place, blank)
        elif node is not None:
            self.tree(node, place)
            self.joined(text, node, place)
        return text

    def joined(self, text: str, node: Node, place: Place) -> str:
        """Text made from the values in `node`, which may say together what none says alone."""
        self.loose.append(Passage(text, node.file, node.line, place, self.tool))
        return text

    def scalar(self, text: str, node: Scalar, place: Place, skipped: int = 0) -> str:
        if text:
            passage = Passage(text, node.file, node.line + skipped, place, self.tool)
            (self.placed if node.verbatim or "\n" not in text else self.loose).append(passage)
        return text

    def tree(self, node: Node, place: Place, naming: bool = False) -> None:
        """Every key and value, at every depth."""
        if type(node) is Scalar:
            if naming:
                self.name(node.text, node.file, node.line, place)
            else:
                self.scalar(node.text, node, place)
        elif isinstance(node, Mapping):
            for key, value in node.fields.items():
                self.name(key, node.file, node.lines[key], place)
                self.tree(value, place, key in _NAMING)
        else:
            for item in listed(node):
                self.tree(item, place, naming)

    def check(self, scope: Scope) -> list[Observation]:
        # Each loose passage gets a range of lines past any file's, which tells whose a finding is.
        loose = (replace(each, line=number * _SPAN) for number, each in enumerate(self.loose, 1))
        found = checks.check([*self.placed, *loose], scope)
        placed = [each for each in found if (each.line or 0) < _SPAN]
        known = {(each.code, each.names, each.tool, each.file) for each in placed}
        return placed + [
            replace(each, line=self.loose[each.line // _SPAN - 1].line)
            for each in found
            if each.line and each.line >= _SPAN and (each.code, each.names, each.tool, each.file) not in known
        ]
