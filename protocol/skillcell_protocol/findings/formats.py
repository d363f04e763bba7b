"""Findings about reading a manifest or an archive."""

from skillcell_protocol.findings.template import Template


def _acts(what: str) -> Template:
    return Template(
        "acts", "warning", f"{what} skillcell does not act on it. Read it with `skillcell review`."
    )


def _error(text: str, rule: str = "manifest") -> Template:
    return Template(rule, "error", text)


def _halt(text: str, rule: str = "manifest", flag: str = "") -> Template:
    return Template(rule, "error", text, halts_tool=True, flag=flag)


def _note(text: str, rule: str = "manifest") -> Template:
    return Template(rule, "note", text)


TEMPLATES: dict[str, Template] = {
    # What acts by itself in another host
    "acts-hook": _acts("Another host would run this hook by itself."),
    "acts-inline-shell": _acts("Another host would run this inline shell command when it loads the text."),
    "acts-server": _acts("Another host would start or connect to this server when the package is installed."),
    # Finding the manifest
    "no-manifest": _error(
        "No manifest was found. Looked for skill.yaml, skill.yml, skill.json, skill.toml, SKILL.md, an MCP "
        "bundle's manifest.json, plugin.json, marketplace.json, .mcp.json, tools.json, and a lone Python "
        "file or tool list. Name one package's own folder. For a folder of packages, use `skillcell scan "
        "FOLDER` or `skillcell approve FOLDER/*`."
    ),
    "rival-manifests": _error("{0} and {1} both claim to be the manifest. Remove one."),
    # Syntax
    "encoding": _error("This file is not UTF-8 text. Save it as UTF-8."),
    "empty-file": _error("This file is empty. Write the manifest in it."),
    "control-character": _error("This line holds a control character. Remove it.", "hidden-text"),
    "yaml-syntax": _error(
        "This is not valid YAML. Check the indentation, quotes and brackets up to this line."
    ),
    "yaml-tab": _error("This line is indented with a tab, which YAML forbids. Indent with spaces."),
    "yaml-feature": _error(
        "A manifest is one YAML document of plain data. Remove the tag, compound key, unknown alias or "
        "second document here, or put the value in quotes."
    ),
    "json-syntax": _error(
        "This is not valid JSON. Look here for a missing or trailing comma, a comment, or a wrong quote."
    ),
    "toml-syntax": _error("This is not valid TOML. Look here for an unquoted text or a repeated table."),
    "code-fence": _error("The manifest is inside a Markdown code fence. Remove the lines of backticks."),
    "no-break-space": _error("This line cannot be parsed, and holds a no-break space. Type a plain space."),
    "front-matter-open": _error("The front matter that starts here never ends. Close it with a line of ---."),
    "read-as-text": _note("YAML would misread this unquoted value, so it was read whole, as text. Quote it."),
    # Limits
    "manifest-size": _error(
        "This manifest is over {0} MiB, with any YAML aliases expanded. Split it.", "limit"
    ),
    "manifest-depth": _error("This manifest is nested more than {0} deep. Flatten it.", "limit"),
    "too-many": _error("The package has more than {0} {1}. Split it.", "limit"),
    # Fields
    "not-mapping": _halt("{0} must be a mapping of keys to values."),
    "not-list": _halt("{0} must be a list."),
    "not-text": _halt("{0} must be text."),
    "not-flag": _halt("{0} must be true or false."),
    "no-tools": _error("This file defines no tools. List them under `tools`."),
    "no-functions": _error("This file has no public function. Define one whose name does not start with _."),
    "unknown-permission": _error(
        "{0} is not a permission. Use read, write, network, env, full_python or exec under `permissions`."
    ),
    "permission-unbounded": _error("{0} cannot be asked for as a whole. List the paths, hosts or names."),
    "unknown-key": _note(
        "The key {0} is not one that skillcell knows. Its text was checked, and has no effect."
    ),
    "odd-declaration": _note("An entry of {0} is not one tool's name, so it declares nothing."),
    "no-description": _note("There is no description. Add one, so that a model can tell when to use this."),
    "long-description": _note("The description is over {0} characters, which other hosts may refuse."),
    "unread-component": Template(
        "manifest",
        "warning",
        "This front matter cannot be read, so any hooks in it are not listed. Repair it.",
    ),
    "more-pages": Template(
        "manifest", "warning", "This is one page of a longer list, so tools are missing. Join the pages."
    ),
    # Names
    "package-name": Template(
        "name",
        "error",
        "A package's name is ASCII letters, digits, - and _, holds no __ and does not end in _. Choose one.",
        flag="--as NAME",
    ),
    "name-slugged": _note("The name has spaces or punctuation, so the package is called {0}."),
    "name-unlike-folder": _note("The name {0} is unlike its folder's, which other hosts may refuse."),
    "tool-name": _halt("A tool needs a name of 1 to 128 ASCII letters, digits, dots, - and _. Rename it."),
    "tool-name-reserved": _halt("The prefix untrusted__ is reserved. Rename the tool.", "name"),
    "tool-name-taken": _halt(
        "Two tools would have the same exposed name, where . counts as _. Rename one.", "name"
    ),
    "no-handler": _halt("This tool has no handler. Add `handler: module:function`.", "binding"),
    # Aliases
    "alias-diverged": _halt(
        "{0} and {1} are one field, and their values differ. Remove one, or choose the key to use.",
        "alias",
        "--prefer-key {0}",
    ),
    "key-repeated": _halt(
        "{0} is given on line {1} and again on line {2}, with another value. Remove one, or choose the last.",
        "alias",
        "--prefer-key {0}",
    ),
    "alias-preferred": _note(
        "As the operator chose, {0} is used, and the differing {1} is dropped.", "alias"
    ),
    # Schemas
    "schema-depth": _halt("The types of the parameters nest more than {0} deep. Flatten them.", "limit"),
    "schema-malformed": _halt(
        "The parameters are not valid JSON Schema at {0}. Correct the schema.", "schema"
    ),
    "schema-not-object": _halt("The parameters must be a JSON Schema with `type: object`.", "schema"),
    "schema-reference": _halt(
        "A $ref leads nowhere or to another document, which is never fetched. Put its target in $defs.",
        "schema",
    ),
    "schema-dialect": Template(
        "schema", "warning", "This $schema is not supported, so draft 2020-12 is used. Name that draft."
    ),
    "schema-shorthand": _note(
        "The parameters have no `type: object`, so each key was read as one.", "schema"
    ),
    # Archives
    "archive-damaged": _error(
        "This is not a whole zip or tar archive. Download or pack it again.", "archive"
    ),
    "archive-path": _error("This member's path leaves the archive. Pack it with relative paths.", "archive"),
    "archive-special": _error(
        "This member is a link or a device. Pack a plain file in its place.", "archive"
    ),
    "archive-duplicate": _error("Two members have this path. Pack the archive again.", "archive"),
    "archive-encrypted": _error("This member is encrypted. Pack it without a password.", "archive"),
    "archive-method": _error("This member's compression is not supported. Pack it with deflate.", "archive"),
    "archive-size": _error("The archive unpacks to more than {0} MiB. Move large files out.", "archive"),
    "archive-members": _error("The archive has more than {0} members. Pack one package alone.", "archive"),
}
