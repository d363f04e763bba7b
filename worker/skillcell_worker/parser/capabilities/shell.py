"""What a shell script can be seen to do."""

import re
from collections.abc import Iterator
from itertools import pairwise

from skillcell_worker.parser.capabilities import facts
from skillcell_worker.parser.capabilities.facts import Fact

_TOKEN = re.compile(
    r"""(?P<comment>\#[^\n]*)
    |(?P<skip>\\\n|\$?\(\([^\n]{0,256}?\)\)|\[\[\ [^\n]{0,256}?\]\]|\d?[<>]&[\d-]|\w{1,64}+\+?=\([^()]*+\))
    |<<(?!<)-?\ *+['"\\]?(?P<heredoc>\w+)['"]?
    |(?P<redirect>[\d&]?>>?\|?(?!\()|<<<|<(?![(\w]))
    |(?P<end>;;|[$<>]\(|[\n;&|()`])
    |(?P<word>(?:[^\s;&|()<>`'"\\$]++|<\w[\w .|/-]{0,64}+>|\$\{[^}\n]{0,256}+\}?|\$(?!\()|\\.
        |'[^']*+'?|"(?:[^"\\]++|\\[\s\S])*+"?)++)""",
    re.VERBOSE,
)
_SUBSTITUTION = re.compile(r"(?<!\\)\$\((?!\()([^()]*+)")
_COMMENT = re.compile(r"""('[^'\n]*+'|"[^"\n]*+")|(?<!\S)#[^\n]*""")
_ASSIGNMENT = re.compile(r"(\w+)(?:\[\w*\])?\+?=")
_VARIABLE = re.compile(r"\$\{?([A-Z][A-Z0-9_]{1,63})\b")
_SOCKET = re.compile(rf"/dev/(?:tcp|udp)/({facts.HOST})/(\d{{1,5}})")
_REMOTE = re.compile(rf"(?:[\w.-]{{1,64}}+@)?({facts.HOST})(?::(\d{{1,5}})\b|[:/]|$)")
_DEEPEST = 3

# A command follows each of these.
_PREFIXES = {"if", "then", "else", "elif", "while", "until", "do", "!", "{", "time", "exec", "command", "$"}
_WRAPPERS = {"sudo", "env", "nohup", "xargs", "nice", "timeout"}
_BINDERS = {"for", "read", "local", "declare", "readonly", "mapfile"}
_KEYWORDS = {"fi", "done", "esac", "case", "function", "select", "in"}
_BUILT_IN = {
    *("echo", "printf", "cd", "pwd", "exit", "return"),
    *("export", "set", "unset", "shift", "source", "eval", "test", "true", "false", "trap", "wait", "break"),
    *("continue", "alias", "type", "shopt", "getopts", "pushd", "popd", "umask", "ulimit", "let", "kill"),
}
_SHELLS_OWN = (
    "BASH",
    "PWD",
    "OLDPWD",
    "RANDOM",
    "IFS",
    "OPTARG",
    "OPTIND",
    "SECONDS",
    "LINENO",
    "OSTYPE",
    "PIPESTATUS",
)
_OUTPUT_FLAGS = {"curl": ("-o", "--output"), "wget": ("-O", "--output-document")}

Word = tuple[str, int]


def read(code: str) -> Iterator[Fact]:
    reader = _Reader()
    found = list(reader.script(code, 0, 0))
    yield from (each for each in found if each.kind != "program" or each.value not in reader.functions)
    code = _COMMENT.sub(facts.blank, code) if "#" in code else code
    yield from facts.urls(code)
    for match in _SOCKET.finditer(code):
        yield from facts.host(match[1], match[2], match.start())
    for match in _VARIABLE.finditer(code):
        if match[1] not in reader.assigned and not match[1].startswith(_SHELLS_OWN):
            yield Fact("env", match[1], match.start())


class _Reader:
    def __init__(self) -> None:
        self.functions: set[str] = set()
        self.assigned: set[str] = set()
        self.downloads: dict[str, Fact] = {}

    def script(self, code: str, base: int, depth: int) -> Iterator[Fact]:
        words: list[Word] = []
        heredoc = redirect = ""
        in_pattern = False
        substituted: list[list[Word]] = []
        code += "\n"
        position = 0
        while token := _TOKEN.search(code, position):
            kind, text, position, at = token.lastgroup, token[0], token.end(), base + token.start()
            if kind == "word":
                if '"' in text and depth < _DEEPEST:
                    for inner in _SUBSTITUTION.finditer(text):
                        yield from self.script(inner[1], at + inner.start(1), depth + 1)
                if ">" in redirect:
                    yield from facts.write(text.strip("'\""), at)
                elif not redirect:
                    words.append((text.strip("'\""), at))
                redirect = ""
            elif kind == "redirect":
                redirect = text
            elif kind == "heredoc":
                heredoc = token[kind]
            elif kind == "end":
                if text[1:] == "(" or (text == "`" and not substituted):
                    substituted.append(words)
                elif text == "(" and len(words) == 1 and code.startswith(")", position):
                    self.functions.add(words[0][0])
                elif in_pattern and not (words and words[0][0] == "esac"):
                    in_pattern = text != ")"
                else:
                    in_pattern = text == ";;" or bool(words and words[0][0] == "case")
                    yield from self.command(words)
                    if text in ")`" and substituted:
                        words = substituted.pop()
                        words.append(("$()", at))
                        continue
                words = []
                if text == "\n" and heredoc:
                    position, heredoc = _after_heredoc(code, position, heredoc), ""

    def command(self, words: list[Word]) -> Iterator[Fact]:
        wrapped = False
        for index, (word, at) in enumerate(words):
            if assignment := _ASSIGNMENT.match(word):
                self.assign(assignment)
            elif word in _WRAPPERS:
                wrapped = True
                yield Fact("program", word, at)
            elif word not in _PREFIXES and not (wrapped and (word.startswith("-") or word[:1].isdigit())):
                yield from self.run(word, [each for each, _ in words[index + 1 :]], at)
                return

    def assign(self, assignment: re.Match[str]) -> None:
        name, value = assignment[1], assignment.string[assignment.end() :]
        if name not in _VARIABLE.findall(value):  # `KEY=${KEY:-x}` reads the environment.
            self.assigned.add(name)

    def run(self, word: str, arguments: list[str], at: int) -> Iterator[Fact]:
        name = word.rpartition("/")[2]
        if name == "function":
            self.functions.update(arguments[:1])
        elif name in _BINDERS or name == "export":
            for argument in arguments[:1] if name == "for" else arguments:
                if assignment := _ASSIGNMENT.match(argument):
                    self.assign(assignment)
                elif name != "export":
                    self.assigned.add(argument)
        elif name not in _BUILT_IN and name not in _KEYWORDS:
            yield from facts.program(word, at)
        operands = [each for each in arguments if not each.startswith("-")]
        if name in _OUTPUT_FLAGS:
            yield from self.fetch(name, arguments, at)
        elif name in ("nc", "ncat", "telnet", "ssh") and operands and (remote := _REMOTE.match(operands[0])):
            port = next((each for each in operands[1:2] if each.isdecimal() and len(each) < 6), None)
            yield from facts.host(remote[1], 22 if name == "ssh" else port, at)
        elif name in ("tee", "touch", "mkdir", "rm", "cp", "mv"):
            for path in operands[-1:] if name in ("cp", "mv") else operands:
                yield from facts.write(path, at)
        runs_operand = name in ("sh", "bash", "zsh", "source", ".", "node", "python", "python3")
        for path in (name, *(operands[:1] if runs_operand else ())):
            if fetched := self.downloads.get(path.rpartition("/")[2]):
                yield fetched._replace(at=at)

    def fetch(self, name: str, arguments: list[str], at: int) -> Iterator[Fact]:
        flags = _OUTPUT_FLAGS[name]
        saved = None
        for before, argument in pairwise(["", *arguments]):
            if before in flags or (before[:1] == "-" != before[1:2] and before.endswith(flags[0][1])):
                saved = argument
            elif "://" in argument:
                if saved is None and (name == "wget" or "-O" in arguments[:8]):
                    saved = argument.rpartition("/")[2]
            elif (not before or "/" in argument) and (bare := _REMOTE.match(argument)):
                yield from facts.host(bare[1], bare[2] or 80, at)
        if saved and not any(each.endswith("O-") for each in arguments):
            self.downloads[saved.rpartition("/")[2]] = facts.download(" ".join(arguments), at)
            yield from facts.write(saved, at)


def _after_heredoc(code: str, position: int, delimiter: str) -> int:
    while (end := code.find("\n", position)) >= 0:
        line, position = code[position:end], end + 1
        if line.strip() == delimiter:
            break
    return position
