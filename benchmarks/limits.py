"""Past a limit, the refusal comes within a second. Below it, time and memory are linear.

Each row runs in a host of its own, under a cap on memory. The exit status is 1 if a row fails.
"""

import argparse
import json
import multiprocessing
import resource
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

import harness
from skillcell import Loader, SkillcellError
from skillcell_protocol.limits import MIB

sys.path.append(str(Path(__file__).parent.parent / "tests"))
from oversize import CASES, numbered, write
from support import agent_skill, approved, native

CAP = 512 * MIB
"""Of address space, for the host. A cell has the limit that the product gives it."""
SLACK = 2
"""How much dearer a unit may be at ten times the size, for noise and for caches."""
NOISE_MIB = 2
Act = Callable[[], object]
failures: list[str] = []


class Cost(NamedTuple):
    seconds: float
    host_mib: float
    """How far the act raised the host's resident memory."""
    cell_mib: float
    """The peak of the largest cell or fork server."""
    refusal: str


def inspecting(files: Callable[[int], dict[str, str]]) -> Callable[[Loader, Path, int], Act]:
    def prepare(loader: Loader, folder: Path, size: int) -> Act:
        write(folder, files(size))
        return lambda: harness.expect(loader.inspect(folder).verdict, "admissible")

    return prepare


def files(count: int) -> dict[str, str]:
    return agent_skill() | dict.fromkeys(numbered("docs/#.md", count), f"{harness.TEXT}.\n" * 20)


def text(kib: int) -> dict[str, str]:
    return agent_skill(body="".join(numbered(f"Step #: see `notes_#.md`, {harness.TEXT}.\n", kib * 13)))


def tools(count: int) -> dict[str, str]:
    return native(
        "".join(numbered("def t#(a: str, b: int = 1):\n    return a\n", count)), *numbered("t#", count)
    )


def schema(count: int) -> dict[str, str]:
    properties = dict.fromkeys(numbered("p#", count), {"type": "string", "description": harness.TEXT})
    return {
        "tools.json": json.dumps([{"name": "t", "inputSchema": {"type": "object", "properties": properties}}])
    }


def lock(loader: Loader, folder: Path, count: int) -> Act:
    digest = approved(loader, write(folder, files(10))).digest
    path = Path(loader._lock.path)
    content = json.loads(path.read_text())
    content["packages"] += [
        content["packages"][0] | {"name": f"p{n}", "source": f"p{n}", "digest": f"sha256:{n:064}"}
        for n in range(count)
    ]
    path.write_text(json.dumps(content))
    return lambda: (loader.approve(folder, digest=digest), loader.load(folder))


def results(loader: Loader, folder: Path, count: int) -> Act:
    code = "def rows(count: int):\n    return [{'id': n, 'text': str(n) * 9} for n in range(count)]\n"
    skill = approved(loader, write(folder, native(code, "rows")))
    return lambda: harness.expect(len(skill.call("rows", {"count": count})), count)


SIZES = {
    "files": (inspecting(files), 40),
    "KiB of text": (inspecting(text), 30),
    "tools": (inspecting(tools), 19),
    "properties of a schema": (inspecting(schema), 100),
    "packages in the lock": (lock, 100),
    "rows in a result": (results, 1000),
}


def resident(field: str) -> float:
    return int(Path("/proc/self/status").read_text().partition(field)[2].split()[0]) / 1024


def cost(name: str, *size: int) -> Cost:
    """The quickest of three tries."""
    with harness.workspace() as folder, Loader() as loader:
        act = (SIZES if size else CASES)[name][0](loader, folder / "package", *size)
        resource.setrlimit(resource.RLIMIT_AS, (CAP, resource.getrlimit(resource.RLIMIT_AS)[1]))
        Path("/proc/self/clear_refs").write_text("5")  # Forgets the peak so far.
        before, times, refusal = resident("VmRSS:"), [], ""
        for _ in range(3):
            start = time.perf_counter()
            try:
                act()
            except SkillcellError as error:
                refusal = str(error)
            times.append(time.perf_counter() - start)
        grown = resident("VmHWM:") - before
    return Cost(min(times), grown, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024, refusal)


def apart(name: str, *size: int) -> Cost:
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        return pool.submit(cost, name, *size).result()


def row(name: str, each: Cost, holds: bool) -> None:
    figures = f"{each.seconds * 1000:.1f} | {each.host_mib:.0f} | {each.cell_mib:.0f}"
    print(f"| {name} | {figures} | {'yes' if holds else 'NO'} |", flush=True)
    if not holds:
        failures.append(name)


def heading(title: str, claim: str) -> None:
    print(f"\n| {title} | ms | host +MiB | cell MiB | {claim} |\n|---|--:|--:|--:|---|")


def refusals(_folder: Path, _args: argparse.Namespace) -> None:
    heading("Past", "cause named within 1 s")
    for name, case in CASES.items():
        each = apart(name)
        row(name, each, case.cause in each.refusal and each.seconds < 1)


def growth(_folder: Path, _args: argparse.Namespace) -> None:
    heading("Size", "linear")
    for name, (_, usual) in SIZES.items():
        last = None
        for size in (usual, 10 * usual, 100 * usual):
            each = apart(name, size)
            floors = (0, NOISE_MIB, 0)
            linear = last is None or all(each[n] <= 10 * SLACK * max(last[n], floors[n]) for n in range(3))
            row(f"{size} {name}", each, linear and not each.refusal)
            last = each


if __name__ == "__main__":
    harness.run(__doc__, {"refusals": refusals, "growth": growth})
    sys.exit(bool(failures))
