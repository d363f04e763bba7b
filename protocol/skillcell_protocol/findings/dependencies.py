"""Findings about what a package asks to have installed. They stop `--install`, and nothing else."""

from skillcell_protocol.findings.template import Template

_INSTEAD = "Change it, or leave out --install and name each dependency with --with."


def _error(cause: str) -> Template:
    return Template("dependencies", "error", f"{cause} {_INSTEAD}")


TEMPLATES: dict[str, Template] = {
    "requirement-form": _error(
        "This is not a name with optional extras, versions and marker. A URL or a path cannot be installed."
    ),
    "requirement-option": _error("A package cannot choose the index, a source or an installer option."),
    "requirement-include": _error("This line includes a file that is not in the package."),
    "requirement-encoding": _error("This file is not UTF-8 text."),
    "requirement-count": _error("The package lists more than {0} requirements."),
    "node-manifest": _error("This is not a JSON object whose `dependencies` give a version for each name."),
    "script-header": _error(
        "This `# /// script` block is unclosed, repeated, or not TOML with a list of `dependencies`."
    ),
}
