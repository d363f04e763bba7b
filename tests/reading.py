"""Describes packages in the test's own process."""

from skillcell_protocol import wire
from skillcell_protocol.findings import TEMPLATES
from skillcell_protocol.messages.package import Context, Description, Prose
from skillcell_worker.parser.describe import describe
from support import encoded

TOOLS = '''
def count(text: str) -> int:
    """Count words."""
    return len(text.split())


def echo(**arguments):
    return arguments
'''


class Reading:
    """What the host would get for files given as text, bytes or JSON data."""

    def __init__(self, files, **context):
        described = describe(
            {path: encoded(each) for path, each in files.items()}, "digest", Context(**context)
        )
        pack = wire.packer()
        self.description = wire.shaped(wire.unpack(pack(described.description)), Description)
        self.prose = wire.shaped(wire.unpack(pack(described.prose())), Prose)
        self.tools = {tool.name: tool for tool in self.description.tools}
        self.codes = [each.code for each in self.description.observations]
        self.faults = [
            each for each in self.description.observations if TEMPLATES[each.code].severity == "error"
        ]
        self.errors = [(each.code, each.file, each.line) for each in self.faults]
        self.actions = [(each.kind, each.command, each.file, each.line) for each in self.prose.actions]


def native(manifest, suffix="yaml", **context):
    return Reading({f"skill.{suffix}": manifest, "tools.py": TOOLS}, **context)


def skill(front_matter, body="Body\n", **context):
    return Reading({"SKILL.md": b"---\n%b\n---\n%b" % (encoded(front_matter), body.encode())}, **context)
