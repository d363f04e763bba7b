"""Findings about a package's Python."""

from skillcell_protocol.findings.template import Template


def _binding(text: str) -> Template:
    return Template("binding", "error", text, halts_tool=True)


def _dialect(text: str) -> Template:
    return Template("dialect", "error", text, flag="--full-python")


TEMPLATES: dict[str, Template] = {
    "handler-form": _binding("The handler is not of the form module:function. Write it as, say, tools:run."),
    "handler-module": _binding(
        "The handler names the module {0}, and the package has no such .py file. "
        "Give the file's path from the manifest's folder, as in tools:run or scripts/tools.py:run."
    ),
    "handler-function": _binding(
        "The handler names {0}, which is not a function that the package defines at the top level of this "
        "file or imports there from its own modules. Define it, or correct the handler."
    ),
    "python-encoding": Template("manifest", "error", "This Python file is not UTF-8 text. Save it as UTF-8."),
    "python-syntax": Template(
        "manifest",
        "error",
        "This is not valid Python {0}, near column {1}. Run `python -m py_compile` on it for details.",
    ),
    "python-character": Template(
        "manifest",
        "error",
        "Python does not allow the character U+{0} at column {1}. It may be a curly quote or a no-break "
        "space from pasted text: retype it.",
    ),
    "python-indentation": Template(
        "manifest", "error", "This line's indentation does not fit its block. Indent with spaces throughout."
    ),
    "python-size": Template(
        "limit", "error", "This Python file is larger than {0} bytes. Split it into several modules."
    ),
    "python-depth": Template(
        "limit", "error", "This code or type is nested too deeply to compile. Break it into named parts."
    ),
    "python-schemas": Template(
        "limit",
        "error",
        "The annotations give schemas of more than {0} parts. Offer fewer tools or simpler types.",
    ),
    "dialect-import": _dialect(
        "A sealed cell cannot import {0}: it offers the package's own modules and pure standard ones. "
        "Do without it, or run the package as full Python in a jail."
    ),
    "dialect-relative-import": Template(
        "dialect",
        "error",
        "This relative import names no module of the package. Add the file, or correct it.",
    ),
    "dialect-member": _dialect(
        "A sealed cell offers the module {0} without {1}. Do without it, or run the package as full Python "
        "in a jail."
    ),
    "dialect-files": _dialect(
        "A sealed cell has no files or streams, so {0} is not available. Take the content as an argument, "
        "or run the package as full Python in a jail and grant it the path."
    ),
    "dialect-builtin": _dialect(
        "A sealed cell does not offer {0}. Use json.loads or ast.literal_eval for data and a dict to look "
        "things up by name, or run the package as full Python in a jail."
    ),
    "dialect-attribute": _dialect(
        "The attribute {0} leads to the interpreter's internals, which a sealed cell withholds. "
        "Do without it, or run the package as full Python in a jail."
    ),
    "dialect-syntax": _dialect(
        "The sealed dialect has no {0} syntax. Rewrite it, or run the package as full Python in a jail."
    ),
}
