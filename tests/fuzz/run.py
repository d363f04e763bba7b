"""Fuzz one parser with atheris: python tests/fuzz/run.py TARGET [--seconds N]

A run carries on past a failure, and keeps one input for each place that failed. It exits with 1 if any did.
"""

import argparse
import os
import random
import sys
import tempfile
import time
import traceback
from pathlib import Path

import atheris

sys.path.insert(0, str(Path(__file__).parent.parent))

with atheris.instrument_imports(
    include=["skillcell", "skillcell_worker", "skillcell_protocol", "tarfile", "zipfile", "tomllib"]
):
    import skillcell.state.signatures.trust  # noqa: F401  Its first use would come after the instrumenting.
    from fuzz.targets import TARGETS, restructured


def mutated(data, longest, seed):
    changed = restructured(data, random.Random(seed)) if seed % 2 else None
    return changed[:longest] if changed else atheris.Mutate(data, longest)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("target", choices=TARGETS)
    parser.add_argument("--seconds", type=int, default=600)
    parser.add_argument("--folder", type=Path, default=Path(tempfile.gettempdir(), "skillcell-fuzz"))
    options = parser.parse_args()
    target, folder = TARGETS[options.target], options.folder / options.target
    (folder / "corpus").mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(target.seeds()):
        (folder / "corpus" / f"seed-{number}").write_bytes(seed)
    failures, executions, end = set(), 0, time.monotonic() + options.seconds

    def attempt(data):
        nonlocal executions
        executions += 1
        try:
            target.check(data)
        except Exception as error:
            last = traceback.extract_tb(error.__traceback__)[-1]
            place = f"{type(error).__name__}-{Path(last.filename).stem}-{last.lineno}"
            if place not in failures:
                failures.add(place)
                (folder / place).write_bytes(data)
                traceback.print_exc()
        if time.monotonic() > end:  # libFuzzer's own exit would always say 0.
            print(f"{options.target}: {executions} executions, failures in {folder}: {sorted(failures)}")
            sys.stdout.flush()
            os._exit(bool(failures))

    bounds = ["-timeout=30", "-rss_limit_mb=1024", "-max_len=8192", f"-artifact_prefix={folder}/"]
    atheris.Setup([sys.argv[0], str(folder / "corpus"), *bounds], attempt, custom_mutator=mutated)
    atheris.Fuzz()


if __name__ == "__main__":
    main()
