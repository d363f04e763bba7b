"""Findings about a package's text."""

from skillcell_protocol.findings.template import Template


def _reference(cause: str, halts_tool: bool = False) -> Template:
    remedy = "Declare it under `requires` or `allowed-tools`, or remove the mention."
    return Template("closure", "error", f"{cause} {remedy}", halts_tool, flag="--allow-tool {0}")


def _hidden(what: str) -> Template:
    return Template(
        "hidden-text", "error", f"The text holds {what} (U+{{0}}). Remove each; no flag admits them."
    )


def _strict(cause: str) -> Template:
    return Template("strict", "error", f"{cause} Reword it as a description, or turn strict mode off.")


TEMPLATES: dict[str, Template] = {
    "outside-tool": _reference("The package names {0}, a tool of the host's or of a trusted package."),
    "foreign-tool": _reference("The package names {0}, which belongs to another package."),
    "unknown-tool": _reference(
        "Text that is always in the prompt uses {0} as a tool, and the package has no tool of that name."
    ),
    "stale-tool": _reference("The text uses {0} as a tool, and the package has no tool of that name.", True),
    "text-findings": Template(
        "closure", "error", "The text checks stopped after {0} findings. Clear these to see the rest."
    ),
    "unlisted-tool": Template(
        "closure", "note", "The text may use {0} as a tool, which the package neither defines nor declares."
    ),
    "tool-in-words": Template(
        "closure", "warning", "The text has the words of the outside tool {0}, though not used as a tool."
    ),
    "wildcard-tool": Template(
        "closure", "warning", "The package names the outside tool {0}, and declares it only by a wildcard."
    ),
    "namesake-tool": Template(
        "closure",
        "note",
        "The package's tool {0} is named like an outside tool. It cannot take that tool's place.",
    ),
    "hidden-tags": _hidden("tag characters, which a model reads and a person cannot see"),
    "hidden-bidi": _hidden("bidirectional controls, which reorder what a person sees"),
    "hidden-escape": _hidden("terminal escapes, which can erase what a person sees"),
    "hidden-selectors": _hidden("variation selectors that select no glyph and can carry unseen data"),
    "hidden-zero-width": _hidden("a run of zero-width characters, which can carry unseen data"),
    "strict-second-person": _strict("The text addresses its reader."),
    "strict-imperative": _strict("The text gives its reader an order."),
}
