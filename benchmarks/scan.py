"""Scanning a folder of Agent Skills, at its size and at ten times it, beside Cisco's skill-scanner.

The two make different checks: skill-scanner also matches threat signatures.
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from harness import expect, machine, workspace


class Run(NamedTuple):
    seconds: float
    cpu_seconds: float
    peak_mib: float
    """Of the largest process."""


def timed(command: list[str], count_pattern: str, count: int) -> Run:
    with tempfile.TemporaryFile("w+") as output:
        start = time.perf_counter()
        with subprocess.Popen(command, stdout=output, stderr=output) as process:
            usage = os.wait4(process.pid, 0)[2]
        seconds = time.perf_counter() - start
        output.seek(0)
        expect(re.findall(count_pattern, output.read())[-1:], [str(count)])
    return Run(seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)


def ours(folder: Path, count: int) -> Run:
    command = [sys.executable, "-m", "skillcell", "scan", str(folder), "--json", "--output", os.devnull]
    return timed(command, r"(\d+) packages: ", count)


# Our checks in one bare fork for each skill, on every core. It has no walls, snapshot, messages or report.
BARE_FORKS = """
import os, sys
from glob import glob
from skillcell_protocol.messages.package import Context
from skillcell_worker.parser import capabilities, describe, samples
from skillcell_worker.forkserver import heap

def check(files):
    describe.describe(files, "", Context()), capabilities.read(files)

paths = glob(f"{sys.argv[1]}/**/SKILL.md", recursive=True, include_hidden=True)
cores = os.sched_getaffinity(0)
for _ in range(10):
    check(samples.AGENT_SKILL)
heap.compact()
for share in range(len(cores)):
    if not heap.fork():
        for path in paths[share :: len(cores)]:
            if not heap.fork():
                check({"SKILL.md": os.read(os.open(path, os.O_RDONLY), 2**20)})
                os._exit(0)
            assert not os.wait()[1]
        os._exit(0)
print(len(paths) * all(not os.wait()[1] for _ in cores), "packages: ")
"""


def floor(folder: Path, count: int) -> Run:
    return timed([sys.executable, "-c", BARE_FORKS, str(folder)], r"(\d+) packages: ", count)


def theirs(program: str, folder: Path, count: int) -> Run:
    offline = ["unshare", "--net", *(["--map-root-user"] if os.geteuid() else [])]
    return timed([*offline, program, "scan-all", str(folder), "--recursive"], r"Skills Scanned: (\d+)", count)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="a folder that holds only Agent Skills")
    parser.add_argument(
        "--peer",
        default=shutil.which("skill-scanner"),
        help="the skill-scanner program, from the PyPI package cisco-ai-skill-scanner",
    )
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    count = len(list(args.folder.rglob("SKILL.md")))
    print(machine())
    with workspace() as scratch:
        for copy in range(10):
            shutil.copytree(args.folder, scratch / "tenfold" / str(copy))
        trials = {
            ("skillcell scan", count): lambda: ours(args.folder, count),
            ("skillcell scan", 10 * count): lambda: ours(scratch / "tenfold", 10 * count),
            ("floor: the checks in bare forks", count): lambda: floor(args.folder, count),
        }
        if args.peer:
            trials["skill-scanner scan-all", count] = lambda: theirs(args.peer, args.folder, count)
        rounds = [[trial() for trial in trials.values()] for _ in range(args.rounds)]
    medians = [sorted(runs)[len(runs) // 2] for runs in zip(*rounds, strict=True)]
    print("\n| Scanner | Skills | Seconds | CPU seconds | Peak MiB | Ratio |\n|---|--:|--:|--:|--:|--:|")
    for (name, skills), run in zip(trials, medians, strict=True):
        figures = f"{run.seconds:.2f} | {run.cpu_seconds:.2f} | {run.peak_mib:.0f}"
        ratio = run.seconds / medians[0].seconds
        print(f"| {name} | {skills} | {figures} | {ratio:.1f} |")
    if not args.peer:
        print("skill-scanner is not on PATH and no --peer was given, so it was not measured.")


if __name__ == "__main__":
    main()
