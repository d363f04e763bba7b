"""What the benchmarks share: interleaved timing, tables, and packages to load."""

import argparse
import os
import platform
import random
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from skillcell import Loader

Trial = Callable[[int], AbstractContextManager[object]]
"""Given a round's number, entering it does the timed work, and leaving it cleans up."""

TEXT = "the quick brown fox jumps over the lazy dog"


class Samples(list[float]):
    """Seconds."""

    def at(self, percent: float) -> float:
        return sorted(self)[min(len(self) - 1, int(len(self) * percent / 100))]


def interleave(trials: dict[str, Trial], rounds: int, pause: float = 0.0) -> dict[str, Samples]:
    """Each round runs every trial once, in a shuffled order, with a pause in which pools can refill."""
    samples = {name: Samples() for name in trials}
    order, shuffler = list(trials), random.Random(0)
    for number in range(rounds):
        shuffler.shuffle(order)
        for name in order:
            trial = trials[name](number)
            if pause:
                time.sleep(pause)
            start = time.perf_counter()
            with trial:
                samples[name].append(time.perf_counter() - start)
    return samples


def plain(work: Callable[[int], object]) -> Trial:
    """A trial with nothing to clean up."""

    @contextmanager
    def trial(number: int) -> Iterator[None]:
        work(number)
        yield

    return trial


def expect(result: object, expected: object) -> None:
    if result != expected:
        raise AssertionError(f"expected {expected!r:.200}, got {result!r:.200}")


def heading(title: str, peer: str) -> None:
    print(f"\n| {title} | p50 ms | p99 ms | p50 ÷ {peer} | p99 ÷ {peer} |\n|---|--:|--:|--:|--:|")


def report(title: str, samples: dict[str, Samples], peer: str, label: str = "peer") -> None:
    heading(title, label)
    for name, each in samples.items():
        times = [
            f"{each.at(percent) * 1000:.3g}" if each.at(percent) < 1 else f"{each.at(percent) * 1000:.0f}"
            for percent in (50, 99)
        ]
        ratios = [f"{each.at(percent) / samples[peer].at(percent):.2f}" for percent in (50, 99)]
        print("| " + " | ".join([name, *times, *ratios]) + " |", flush=True)


def machine() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    model = next(
        (line.partition(": ")[2] for line in lines if line.startswith("model name")), platform.machine()
    )
    return f"{model}, {os.cpu_count()} cores, Linux {platform.release()}, Python {platform.python_version()}"


@contextmanager
def workspace() -> Iterator[Path]:
    """A folder for packages, and a fresh $SKILLCELL_HOME beside it."""
    with tempfile.TemporaryDirectory() as folder:
        os.environ["SKILLCELL_HOME"] = f"{folder}/home"
        yield Path(folder)


def body(number: int) -> str:
    """Code that differs for each number, and that every peer can run."""
    return f"def word_count(text: str) -> int:\n    return len(text.split()) + {number}\n"


def write_package(folder: Path, number: int, code: str | None = None) -> str:
    path = folder / f"kit{number}"
    path.mkdir(parents=True)
    (path / "tools.py").write_text(code or body(number))
    (path / "skill.yaml").write_text(
        f"name: kit{number}\ndescription: Counts words.\ntools:\n"
        "  - name: word_count\n    description: Count the words in a text.\n    handler: tools:word_count\n"
    )
    return str(path)


def approve_all(sources: list[str], **options: str) -> None:
    """In a loader of its own, so that the one that is timed has seen none of them."""
    with Loader(**options) as operator:
        for source in sources:
            operator.approve(source, digest=operator.inspect(source).digest)


def run(
    description: str,
    measures: dict[str, Callable[[Path, argparse.Namespace], None]],
    parser: argparse.ArgumentParser | None = None,
) -> None:
    parser = parser or argparse.ArgumentParser()
    parser.description = description
    parser.add_argument(
        "measures", nargs="*", metavar="MEASURE", help=f"of {', '.join(measures)}; all by default"
    )
    parser.add_argument("--rounds", type=int, default=300)
    args = parser.parse_args()
    if unknown := set(args.measures) - measures.keys():
        parser.error(f"no such measure: {', '.join(unknown)}")
    print(machine())
    for name in args.measures or measures:
        with workspace() as folder:
            measures[name](folder, args)
