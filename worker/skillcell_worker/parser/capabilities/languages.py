"""What Python and JavaScript can be seen to do. Patterns, not a parser: fenced code is often a fragment."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from skillcell_worker.parser.capabilities import facts, shell
from skillcell_worker.parser.capabilities.facts import HOST, Fact

_STRING = r"""(?:"(?:[^"\\\n]++|\\.)*+"?|'(?:[^'\\\n]++|\\.)*+'?)"""
_TEXT = r"""[frb]?["'`](?P<value>[^"'`\n]{0,512}+)["'`]"""
_FIRST = rf"\(\s{{0,64}}+(?:{_TEXT}(?=\s{{0,64}}+[,)]))?"
_NAME = r"(?P<value>[A-Za-z_]\w{0,63}+)"
_KEY = rf"""\s{{0,64}}+["'`]{_NAME}["'`]"""
_ARGUMENT = r"(?:[^(),\n]|\([^()\n]{0,128}+\)){1,256}+"
_ASSIGNED = re.compile(
    r"^[^\n=]{0,64}?\b(\w{1,64}+) ?=(?!=)(.*)|\bwith (.{0,256}?) as (\w{1,64})", re.MULTILINE
)
_IDENTIFIER = re.compile(r"\w+")
_VARIABLES = re.compile(r"(?<!: )\b[A-Za-z_]\w*")
_MODULE = re.compile(r"@[\w.-]+/[\w.-]+|\w[\w.-]*")


class Language(NamedTuple):
    noise: re.Pattern[str]
    """Matches comments and documentation, and strings as group 1."""
    rules: list[tuple[str, re.Pattern[str]]]
    """What each pattern's `value` is. Patterns start with a literal where they can, for speed."""
    fetches: re.Pattern[str]
    evaluates: list[re.Pattern[str]]

    def read(self, code: str) -> Iterator[Fact]:
        code = self.noise.sub(facts.blank, "\n" + code)
        for fact in self._facts(code):
            yield fact._replace(at=max(fact.at - 1, 0))

    def _facts(self, code: str) -> Iterator[Fact]:
        yield from facts.urls(code)
        for rule, pattern in self.rules:
            for match in pattern.finditer(code):
                yield from _stated(rule, match)
        if evaluations := [match for pattern in self.evaluates for match in pattern.finditer(code)]:
            yield from self._downloads(code, evaluations)

    def _downloads(self, code: str, evaluations: list[re.Match[str]]) -> Iterator[Fact]:
        """Follows a download through plain assignments to where it is evaluated."""
        sources: dict[str, str] = {}

        def source(expression: str) -> str | None:
            if self.fetches.search(expression):
                return expression[:512]
            return next((sources[name] for name in _IDENTIFIER.findall(expression) if name in sources), None)

        for match in _ASSIGNED.finditer(code):
            if found := source(match[2] or match[3] or ""):
                sources[match[1] or match[4]] = found
        for match in evaluations:
            if found := source(match[1]):
                yield facts.download(found, match.start())


def _stated(rule: str, match: re.Match[str]) -> Iterator[Fact]:
    value, at = match["value"], match.start() + match[0].startswith("\n")
    if rule == "write":
        yield from facts.write(value, at)
    elif rule == "host":
        yield from facts.host(value, match["port"] or (443 if match[0].startswith("HTTPS") else None), at)
    elif rule == "command" and value:
        yield from (each._replace(at=at) for each in shell.read(value))
    elif rule == "command":
        yield Fact("program", facts.UNKNOWN, at)
    elif rule == "env":
        yield from (Fact("env", name, at) for name in _VARIABLES.findall(value))
    elif rule == "modules":
        yield from (Fact("import", each.split()[0].partition(".")[0], at) for each in value.split(","))
    elif module := _MODULE.match(value.removeprefix("node:")):
        yield Fact("import", module[0], at)


def _rules(**patterns: list[str]) -> list[tuple[str, re.Pattern[str]]]:
    return [(rule, re.compile(pattern)) for rule, listed in patterns.items() for pattern in listed]


def _calls(*names: str) -> list[re.Pattern[str]]:
    return [re.compile(rf"{name}\((.{{0,512}})") for name in names]


def _function(name: str) -> str:
    return rf"{name}(?<![\w.]{name})"


_DOTTED = r"[A-Za-z_][\w.]{0,127}+(?: as \w{1,64}+)?"
_ARGV = rf"\(\s{{0,64}}+[\[(]?\s{{0,64}}+(?:{_TEXT})?"
_ENDPOINT = rf"""\s{{0,64}}+["'](?P<value>{HOST})["'](?:, ?(?:port=)?(?P<port>\d{{1,5}})\b)?"""
_LONG = r'''"""(?:[^"\\]++|\\[\s\S]|"(?!""))*+(?:""")?|\'\'\'(?:[^'\\]++|\\[\s\S]|'(?!\'\'))*+(?:\'\'\')?'''

PYTHON = Language(
    re.compile(rf"#[^\n]*|{_LONG}|({_STRING})"),
    _rules(
        modules=[
            rf"\n[ \t]{{0,64}}+import (?P<value>{_DOTTED}(?:, ?{_DOTTED}){{0,32}})",
            r"\n[ \t]{0,64}+from (?P<value>[A-Za-z_][\w.]{0,127}+) import\b",
            rf"""import(?:_module|__)\(["']{_NAME}""",
        ],
        env=[rf"environ(?:\[|\.(?:get|pop|setdefault)\(){_KEY}(?!\] ?=[^=])", rf"getenv\({_KEY}"],
        command=[
            rf"subprocess\.(?:run|call|check_call|check_output|Popen|getoutput|getstatusoutput){_ARGV}",
            rf"os\.(?:system|popen|exec[lv]p?e?){_ARGV}",
            rf"create_subprocess_(?:exec|shell){_ARGV}",
        ],
        host=[rf"connect(?:ion|_ex)?\(\({_ENDPOINT}", rf"HTTPS?Connection\({_ENDPOINT}"],
        write=[
            rf"""open\(\s{{0,64}}+(?:(?:{_TEXT}|{_ARGUMENT}),\s{{0,64}}+)?(?:mode=)?["'](?:[wax][bt+]*|rb?\+b?)["']""",
            rf"\.(?:to_(?:csv|excel|parquet)|savefig|save){_FIRST}(?!\))",
            rf"Path\({_TEXT}\)\.(?:write_text|write_bytes|touch|mkdir|unlink)\(",
            r"""\.(?<!["']\)\.)(?:write_text|write_bytes|touch|mkdir|unlink)\((?P<value>)""",
            rf"os\.(?:makedirs|remove){_FIRST}",
            rf"shutil\.(?:(?:copy\w{{0,4}}|move)\({_ARGUMENT}, ?|rmtree\()(?:{_TEXT}(?=[,)]))?",
        ],
    ),
    re.compile(r"\b(?:urlopen|(?:requests|httpx)\.(?:get|post))\("),
    _calls(_function("exec"), _function("eval"), r"os\.system"),
)

JAVASCRIPT = Language(
    re.compile(rf"//[^\n]*|/\*(?:[^*]++|\*(?!/))*+(?:\*/)?|({_STRING}|`(?:[^`\\]++|\\[\s\S])*+`?|\\.)"),
    _rules(
        module=[rf"from {_TEXT}", rf"import[ (]{_TEXT}", rf"require\({_TEXT}"],
        env=[
            rf"\.env(?:(?<=process\.env)|(?<=Bun\.env)|(?<=Deno\.env))(?:\[[\"'`]|\.get\([\"'`]|\.){_NAME}",
            r"\{(?P<value>[\w\s,:]{1,512}+)\} = process\.env\b",
        ],
        command=[
            rf"(?:{_function('exec')}|exec(?=File|Sync)|exec(?<=process\.exec))(?:File)?(?:Sync)?{_ARGV}",
            rf"spawn(?:Sync)?{_ARGV}",
        ],
        write=[
            rf"{name}(?:Sync)?{_FIRST}" for name in ("writeFile", "appendFile", "createWriteStream", "mkdir")
        ],
    ),
    re.compile(r"\b(?:fetch|axios\.get|https?\.get)\("),
    _calls(_function("eval"), "new Function", "runInThisContext"),
)
