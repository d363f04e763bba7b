"""`skillcell add NAME -- COMMAND`, `skillcell add BUNDLE` and `skillcell add --from CLIENT_CONFIG`"""

import sys
from argparse import Namespace
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from skillcell.api.loader import Loader
from skillcell.base.errors import SkillcellError
from skillcell.base.terminal import one_line
from skillcell.cli import FAILED, FINE, WrongCall, advice, common, warn
from skillcell.registry.servers import adding, bundles, clients
from skillcell.registry.servers.plan import Plan


def main(args: Namespace) -> int:
    settings = dict(_pairs(args.set, "--set"))
    if any("=" in name for name in args.env):
        raise WrongCall(
            "--env takes a variable's name, with no value. For a value that is no secret, use --set"
        )
    results: list[dict[str, Any]] = []
    with common.open_loader(args, "parser") as loader:
        for label, make in _plans(loader, args):
            try:
                plan = make()
                if any(result.get("name") == plan.name for result in results):
                    raise SkillcellError("An earlier entry has its name, but for punctuation. Rename one.")
                plan.env |= settings
                plan.requirements += args.packages
                plan.variables = (plan.variables | set(args.env)) - settings.keys()
                if sys.stderr.isatty():
                    print(f"{one_line(plan.name)}: pinning and installing", file=sys.stderr)
                added = adding.add(loader, plan, args.to, args.update)
            except SkillcellError as error:
                if not args.client or isinstance(error, common.FATAL):
                    raise
                warn(f"{one_line(label)} was not taken: {error}")
                results.append({"entry": label, "added": False, "message": str(error)})
                continue
            command = advice.command("trial", added.source, args, added.grants.flags())
            facts = {"name": added.name, "added": True, "source": added.source, "env": added.grants.env}
            results.append(facts | {"notes": added.notes, "next": command})
            if not args.json:
                _show(added, command)
    if args.json:
        common.print_json(results)
    return FINE if all(result["added"] for result in results) else FAILED


def _plans(loader: Loader, args: Namespace) -> Iterator[tuple[str, Callable[[], Plan]]]:
    if bool(args.client) == bool(args.source) or (args.client and args.rest):
        raise WrongCall("give a URL, a bundle, NAME -- COMMAND, or --from FILE")
    if args.skill or args.all or args.digest or (args.config and (args.client or args.rest)):
        raise WrongCall("--skill, --all and --digest are for a URL, and --config is for a bundle")
    if args.client:
        for label, fields in clients.entries(args.client).items():
            yield label, partial(clients.plan, label, fields)
    elif args.rest:
        yield args.source, partial(clients.from_command, args.source, args.rest, {})
    else:
        config: dict[str, list[str]] = {}
        for key, value in _pairs(args.config, "--config"):
            config.setdefault(key, []).append(value)
        yield args.source, partial(bundles.plan, loader._admitter, loader._examiner, args.source, config)


def _pairs(words: list[str], flag: str) -> Iterator[tuple[str, str]]:
    for word in words:
        key, equals, value = word.partition("=")
        if not (key.strip() and equals):
            raise WrongCall(f"{flag} takes a name, then =, then the value")
        yield key.strip(), value


def _show(added: adding.Added, command: str) -> None:
    pinned = f", with {added.packages} pinned package{'s' * (added.packages > 1)}" * bool(added.packages)
    print(f"{common.styled(added.name, 'bold')} is in quarantine{pinned}: {one_line(added.source)}")
    for note in added.notes:
        print(f"  {note}")
    if variables := ", ".join(added.grants.env):
        print(f"  No value of {variables} was saved. Set each where skillcell runs, and grant it with --env.")
    print(f"  If you agree with each flag, capture its tools with: {one_line(command)}")
