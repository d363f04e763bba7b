"""An Agent Skill as the Skills extension serves it.

A client would act on a package's own front matter, so SKILL.md is written here, from checked prose.
The digests are those of the fenced text that is served.
"""

import json
import re
from functools import cached_property
from hashlib import sha256

from mcp.extensions.skills.types import MAX_RESOURCES_PER_SKILL, MAX_TOTAL_SIZE, Skill, SkillResource
from mcp.types import Resource, TextResourceContents

from skillcell.base.errors import ToolError
from skillcell.live import presenting
from skillcell.trust.pin import Pin
from skillcell_protocol.rules.text import inert

SCHEME = "skill://"
_MAIN = "SKILL.md"
_DESCRIPTION_LENGTH = 1024
# JSON leaves these as they are, and YAML refuses them or reads them as line breaks.
_NOT_YAML = re.compile(r"[\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]")


class Served:
    def __init__(self, pin: Pin) -> None:
        self.pin = pin
        # The extension's names have no capitals or underscores, so the URI also holds the exposed name.
        self._name = "-".join(re.findall("[a-z0-9]+", pin.name.lower()))
        self._root = f"{SCHEME}{pin.name}/{self._name}/"
        self.uri = self._root + _MAIN

    @cached_property
    def resource(self) -> Resource:
        return Resource(uri=self.uri, name=self._name, description=self._description, mime_type=_type(_MAIN))

    @cached_property
    def entry(self) -> Skill:
        """Files past the extension's limits are left to `read_skill_file`."""
        resources: list[SkillResource] = []
        room = MAX_TOTAL_SIZE
        for uri, path in self._paths.items():
            if (text := self._text(path)) is None:
                continue
            data = text.encode()
            if path == _MAIN or len(data) <= room:
                room -= len(data)
                digest = f"sha256:{sha256(data).hexdigest()}"
                resources.append(SkillResource(uri=uri, digest=digest, size=len(data)))
        return Skill(uri=self.uri, frontmatter=self._front_matter, resources=resources)

    def read(self, uri: str) -> TextResourceContents | None:
        path = self._paths.get(uri)
        if path is None or (text := self._text(path)) is None:
            return None
        return TextResourceContents(uri=uri, mime_type=_type(path), text=text)

    @cached_property
    def _paths(self) -> dict[str, str]:
        """By URI. A URI stands outside any fence, so a path that could be a sentence is hashed in it."""
        paths = {self.uri: _MAIN}
        for path in () if self.pin.admission.approval.withhold_text else self.pin.prose.readable:
            if len(paths) < MAX_RESOURCES_PER_SKILL and "\\" not in path:
                paths.setdefault(self._root + inert(path), path)
        return paths

    @cached_property
    def _description(self) -> str:
        text = self.pin.prose.description[:_DESCRIPTION_LENGTH] or self._name
        # The fence counts towards the limit, and must stay whole. A spelled character takes up to ten.
        while (excess := len(shown := presenting.shown(self.pin, text)) - _DESCRIPTION_LENGTH) > 0:
            text = text[: -(excess // 10 + 1)]
        return shown

    @property
    def _front_matter(self) -> dict[str, str]:
        return {"name": self._name, "description": self._description}

    def _text(self, path: str) -> str | None:
        if path != _MAIN:
            try:
                return presenting.file(self.pin, path)
            except ToolError:  # One file that is no text must not spoil the list of every skill.
                return None
        fields = "".join(f"{key}: {_quoted(value)}\n" for key, value in self._front_matter.items())
        return (
            f"---\n{fields}---\n"
            f"Run this skill's scripts only with the tool run_skill_script, by the name {self.pin.name}.\n\n"
            f"{presenting.instructions(self.pin) or ''}\n"
        )


def _quoted(text: str) -> str:
    return _NOT_YAML.sub(lambda match: f"\\u{ord(match[0]):04x}", json.dumps(text, ensure_ascii=False))


def _type(path: str) -> str:
    return "text/markdown" if path.lower().endswith(".md") else "text/plain"
