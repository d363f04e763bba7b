"""A small standard-library script: in a jail, with no sandbox, and under bubblewrap and sandlock."""

import argparse
import json
import shutil
import subprocess
import sys
import venv
from collections.abc import Callable
from pathlib import Path

from harness import TEXT, approve_all, expect, interleave, plain, report, run
from skillcell import Loader

SCRIPTS = {
    "argparse, json and re": """\
import argparse, json, re

parser = argparse.ArgumentParser()
parser.add_argument("text")
print(json.dumps({"words": len(re.findall(r"\\w+", parser.parse_args().text))}))
""",
    "no imports": """\
import sys

print('{"words": %d}' % len(sys.argv[1].split()))
""",
}
PEER = "python script.py, no sandbox"


def runners(folder: Path, loader: Loader, code: str) -> dict[str, Callable[[], str | bytes]]:
    folder.mkdir()
    (folder / "SKILL.md").write_text(f"---\nname: {folder.name}\ndescription: Counts words.\n---\nCount.\n")
    (folder / "count.py").write_text(code)
    approve_all([str(folder)])
    skill = loader.load(folder)
    # An empty environment, since installed packages' start-up files would slow the peers.
    environment = f"{folder}-python"
    venv.create(environment, symlinks=True)
    command = [f"{environment}/bin/python", str(folder / "count.py"), TEXT]
    readable = [
        *(path for path in ("/usr", "/lib", "/lib64") if Path(path).exists()),
        *(sys.base_prefix, str(folder), environment),
    ]
    found: dict[str, Callable[[], str | bytes]] = {
        "skillcell": lambda: skill.run("count.py", [TEXT]).stdout,
        PEER: lambda: subprocess.check_output(command),
    }
    binds = [word for path in readable for word in ("--ro-bind", path, path)]
    bubblewrap = ["bwrap", "--unshare-all", "--die-with-parent", "--proc", "/proc", "--dev", "/dev", *binds]
    if shutil.which("bwrap") and subprocess.run([*bubblewrap, *command], capture_output=True).returncode == 0:
        found["bubblewrap"] = lambda: subprocess.check_output([*bubblewrap, *command])
    else:
        print("bubblewrap is left out: it is not installed, or may not make namespaces here.")
    try:
        from sandlock import Sandbox
    except ImportError:
        print("sandlock is left out: install the `bench` extra.")
    else:
        found["sandlock"] = lambda: Sandbox(fs_readable=readable).run(command).stdout
    return found


def measure(pause: float, how: str) -> Callable[[Path, argparse.Namespace], None]:
    def measured(folder: Path, args: argparse.Namespace) -> None:
        with Loader() as loader:
            for number, (name, code) in enumerate(SCRIPTS.items()):
                found = runners(folder / f"counter{number}", loader, code)
                for runner in found.values():
                    expect(json.loads(runner()), {"words": len(TEXT.split())})
                trials = {label: plain(lambda _, runner=runner: runner()) for label, runner in found.items()}
                # Back to back, each goes alone: a peer's turn would give the pool time to refill.
                groups = [trials] if pause else [{label: trial} for label, trial in trials.items()]
                samples = {}
                for group in groups:
                    samples |= interleave(group, args.rounds, pause)
                report(f"A script with {name}, {how}", samples, PEER, "plain")

    return measured


if __name__ == "__main__":
    run(__doc__, {"run": measure(0.03, "now and then"), "burst": measure(0.0, "back to back")})
