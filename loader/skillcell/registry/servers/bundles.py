"""An MCP bundle's command, with the operator's configuration filled in."""

import os
import re
from collections.abc import Mapping, Sequence

from skillcell.admission.admitter import Admitter
from skillcell.admission.examiner import Examiner
from skillcell.base.finding import Finding
from skillcell.base.places import StrPath
from skillcell.base.terminal import one_line
from skillcell.cells import launching
from skillcell.registry.servers.plan import Plan, Unaddable, existing_paths, variable_for
from skillcell.trust.report import refusal
from skillcell_protocol.messages.servers import LAUNCH_FILE, TOOLS_FILE, Bundle, Option
from skillcell_protocol.rules.text import inert

_MANIFEST = "manifest.json"
_PLACEHOLDER = re.compile(r"\$\{([^{}]*)\}")
_CONFIG = "user_config."
_PATHS = ("directory", "file")
_FORMS = {"number": (r"-?\d+(\.\d+)?", "a number"), "boolean": ("true|false", "true or false")}


def plan(
    admitter: Admitter, examiner: Examiner, source: StrPath, config: Mapping[str, Sequence[str]]
) -> Plan:
    with admitter.refusals("add", source) as path:
        snapshot = examiner.snapshot(path)
        examiner.signers(snapshot)
        files = {key: data for key, data in snapshot.files.items() if key not in (LAUNCH_FILE, TOOLS_FILE)}
        if _MANIFEST not in files:
            raise Unaddable(
                f"{one_line(path)} has no manifest.json. Name a .mcpb file or a bundle's folder. "
                "Any other package on disk needs no `add`: approve it."
            )
        with examiner.parser(path, "bundle", files) as (_, (bundle, observation)):
            if bundle is None:
                raise refusal(path, [Finding.of(observation)])
    if unknown := sorted(config.keys() - bundle.options.keys()):
        known = ", ".join(list(bundle.options)[:20]) or "none"
        raise Unaddable(f"The bundle has no setting {inert(unknown[0])}. Its settings: {known}.")
    name = bundle.name or snapshot.default_name
    made = Plan(name, [], files=files, requirements=list(bundle.requirements))
    _configure(made, bundle, config)
    return made


def _configure(made: Plan, bundle: Bundle, config: Mapping[str, Sequence[str]]) -> None:
    home = os.path.expanduser("~")
    values = {"__dirname": ["{package}"], "/": ["/"], "pathSeparator": ["/"], "HOME": [home]}
    values |= {name.upper(): [f"{home}/{name}"] for name in ("Desktop", "Documents", "Downloads")}

    def fill(word: str) -> str:
        return _PLACEHOLDER.sub(lambda match: ",".join(values.get(match[1], [match[0]])), word)

    env = dict(bundle.env)
    for key, option in bundle.options.items():
        if not option.sensitive:
            values[_CONFIG + key] = _checked(key, option, config.get(key)) or [*map(fill, option.default)]
            if key in config and option.type in _PATHS:
                made.paths += existing_paths(values[_CONFIG + key])
            if option.required and not any(values[_CONFIG + key]):
                raise Unaddable(
                    f"The bundle needs {key}, a {option.type}. Give it with --config {key}=VALUE."
                )
            continue
        # Not even a cell sees a sensitive value. The variable that the bundle would put it in is granted.
        own = (name for name, value in env.items() if value == f"${{{_CONFIG}{key}}}")
        variable = next(own, None) or variable_for(made.name, key)
        env.pop(variable, None)
        values[_CONFIG + key] = [launching.reference(variable)]
        made.variables.add(variable)
        made.notes.append(f"{key} is sensitive, so the server gets it from the variable {variable}.")
    for word in bundle.command:
        whole = _PLACEHOLDER.fullmatch(word)
        made.command += values[whole[1]] if whole and whole[1] in values else [fill(word)]
    made.env = {name: filled for name, value in env.items() if (filled := fill(value)) or not value}


def _checked(key: str, option: Option, given: Sequence[str] | None) -> list[str]:
    values = list(given or ())
    if len(values) > 1 and not option.multiple:
        raise Unaddable(f"The setting {key} takes one value. Give it once.")
    if option.type in _PATHS:
        return [os.path.abspath(os.path.expanduser(value)) for value in values if value]
    if option.type in _FORMS:
        form, words = _FORMS[option.type]
        values = [value.strip().lower() for value in values]
        if not all(re.fullmatch(form, value) for value in values):
            raise Unaddable(f"The setting {key} must be {words}.")
    return values
