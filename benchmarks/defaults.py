"""The default settings under stress: overload, idle sessions, revocation, the log, and work in a grant."""

import asyncio
import os
import random
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

from harness import Samples, approve_all, interleave, plain, report, run, write_package
from skillcell import AsyncLoader, CellError, Grants, Loader
from skillcell.adapters import Conversation

NAP = "import time\ndef word_count(seconds: float) -> int:\n    time.sleep(seconds)\n    return 1\n"
SECONDS = 10


def overload(folder, args):
    """Calls arrive at random for ten seconds. Capacity is what one caller gets, calling back to back."""
    approve_all([source := write_package(folder, 0, NAP)])
    print("\n| Call, timeout | Offered | Answered, of capacity | Refused after, p50 / p99 ms | Cells lost |")
    print("|---|--:|--:|--:|--:|")
    for lengths, timeout in (([0.02], 1), ([0.002], 0.2), ([0.0125] * 4 + [0.2], 1), ([0.1], 0.3)):
        for load in (1.5, 3):
            with Loader() as loader:
                loader.load(source)
                row = asyncio.run(_offer(AsyncLoader.sharing(loader).skills[0], lengths, timeout, load))
            lost = Path(os.environ["SKILLCELL_HOME"], "audit.jsonl").read_text().count('"violation"')
            shown = "/".join(f"{each * 1000:g}" for each in lengths)
            print(f"| {shown} ms, {timeout} s | {load} | {row} | {lost} |", flush=True)


async def _offer(skill, lengths, timeout, load):
    await asyncio.sleep(0.2)  # The loader has just started.
    chance, began = random.Random(0), time.monotonic()
    for seconds in lengths * 10:
        await skill.call("word_count", {"seconds": seconds})
    mean = (time.monotonic() - began) / 10 / len(lengths)
    overhead, served, refusals = mean - sum(lengths) / len(lengths), [], Samples()

    async def call(seconds):
        start = time.monotonic()
        try:
            await skill.call("word_count", {"seconds": seconds}, timeout=timeout)
            served.append(seconds + overhead)
        except CellError:
            refusals.append(time.monotonic() - start)

    began = due = time.monotonic()
    async with asyncio.TaskGroup() as calls:
        while (due := due + chance.expovariate(load / mean)) < began + SECONDS:
            await asyncio.sleep(due - time.monotonic())
            calls.create_task(call(chance.choice(lengths)))
    share = sum(served) / (time.monotonic() - began)
    waits = " / ".join(f"{refusals.at(percent) * 1000:.2f}" for percent in (50, 99)) if refusals else "none"
    return f"{share:.2f} | {waits}"


def sessions(folder, args):
    approve_all(sources := [write_package(folder, number) for number in range(2)])
    with Loader() as loader, ExitStack() as stack:
        loader.load(sources[0])
        conversations = [stack.enter_context(Conversation(loader)) for _ in range(257)]
        answers = [each.call("untrusted__kit0__word_count", {"text": ""}) for each in conversations]
        assert [answer.failed for answer in answers] == [False] * 256 + [True]
        trials = {
            "one more is refused": plain(lambda _: conversations[-1].call("untrusted__kit0__word_count")),
            "a load and an unload": plain(lambda _: loader.unload(loader.load(sources[1]).name)),
        }
        report("With 256 idle conversations", interleave(trials, 50, 0.02), "a load and an unload", "load")


def revocation(folder, args):
    source = write_package(folder, 0, NAP)
    print("\n| From `revoke` in another loader to the last process's end | ms, the longest of 5 |\n|---|--:|")
    for jailed, count in ((False, 1), (True, 1), (False, 250), (True, 250)):
        times = []
        for _ in range(5):
            with Loader() as operator, Loader() as host, ThreadPoolExecutor() as threads:
                operator.approve(
                    source, digest=operator.inspect(source).digest, grants=Grants(full_python=jailed)
                )
                skill = host.load(source)
                held = [skill.session() for _ in range(count)]
                for session in held:
                    session.call("word_count", {"seconds": 0})
                threads.submit(skill.call, "word_count", {"seconds": 20})
                time.sleep(0.3)
                server = host._pools.servers["jail" if jailed else "runner"].pid
                start = time.monotonic()
                operator.revoke(source)
                while (
                    len(Path(f"/proc/{server}/task/{server}/children").read_text().split())
                    > host.policy.spares
                ):
                    time.sleep(0.002)
                times.append(time.monotonic() - start)
        kind = "jailed" if jailed else "sealed"
        print(f"| A busy cell and {count} idle, {kind} | {max(times) * 1000:.0f} |", flush=True)


def _skill(loader, folder, files, **grants):
    folder.mkdir()
    (folder / "SKILL.md").write_text(f"---\nname: {folder.name}\ndescription: Works.\n---\nWork.\n")
    for name, text in files.items():
        (folder / name).write_text(text)
    loader.approve(folder, digest=loader.inspect(folder).digest, grants=Grants(**grants))
    return loader.load(folder)


def log(folder, args):
    code = "import os\nfor _ in range(40):\n  try: open('/' + '/'.join([os.urandom(120).hex()] * 4), 'w')\n"
    with Loader() as loader:
        skill, began = (
            _skill(loader, folder / "loud", {"a.py": code + "  except OSError: pass"}),
            time.monotonic(),
        )
        while time.monotonic() < began + 3:
            skill.run("a.py")
    size = Path(os.environ["SKILLCELL_HOME"], "audit.jsonl").stat().st_size
    print(f"\nA script that is refused new paths for 3 s writes {size / 1024:.0f} KiB of audit log.")


WORK = {
    "Write one file": "open('out', 'w').write('x')",
    "Make 1,000 files, rename and remove them": (
        "import os\nfor n in range(1000): open(f'f{n}', 'w').close(); os.rename(f'f{n}', 'g'); os.unlink('g')"
    ),
    "Read a file 1,000 times": "for n in range(1000): open('in').close()",
}


def grants(folder, args):
    places = {"an empty folder": folder / "empty", "a project with a .env": folder / "project"}
    shutil.copytree(Path(__file__).parent.parent, folder / "project", symlinks=True)
    (folder / "empty").mkdir(), (folder / "project" / ".env").touch()
    with Loader() as loader:
        for number, (name, code) in enumerate(WORK.items()):
            command = [sys.executable, "-S", "-c", code]
            trials = {
                "no sandbox": plain(lambda _, command=command: subprocess.run(command, cwd=folder / "empty"))
            }
            for label, place in places.items():
                (place / "in").touch()
                alone = _skill(loader, folder / f"work{number}-{place.name}", {"a.py": code}, write=[place])
                trials[f"in {label}"] = plain(
                    lambda _, skill=alone, place=place: skill.run("a.py", cwd=place)
                )
            report(name, interleave(trials, max(5, args.rounds // 10), 0.03), "no sandbox", "plain")


if __name__ == "__main__":
    run(__doc__, {each.__name__: each for each in (overload, sessions, revocation, log, grants)})
