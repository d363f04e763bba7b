"""Loading and calling a function, beside pydantic-monty and other ways to isolate one."""

import argparse
import asyncio
import os
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

from pydantic_monty import Monty

import chart
from harness import TEXT, Samples, approve_all, body, expect, interleave, plain, report, run, write_package
from skillcell import AsyncLoader, Loader

MONTY = "Monty, fresh process"
WORDS = len(TEXT.split())
PAUSE = 0.02

# A body of the kind that people write, with imports, a class and several functions.
LARGER = """
import json
import re
from dataclasses import dataclass

WORD = re.compile(r"[a-z]+")

@dataclass
class Tally:
    word: str
    count: int

def tallies(text: str) -> list[Tally]:
    counts: dict[str, int] = {}
    for word in WORD.findall(text.lower()):
        counts[word] = counts.get(word, 0) + 1
    return [Tally(word, count) for word, count in sorted(counts.items())]

def word_count(text: str) -> int:
    return sum(json.loads(json.dumps([each.count for each in tallies(text)]))) + NUMBER
"""


def larger(number):
    return LARGER.replace("NUMBER", str(number))


def fresh_monty():
    return Monty(max_checkouts_per_worker=1, pre_warm=2, max_processes=4)


def monty_load(pool, code=body):
    @contextmanager
    def trial(number):
        with pool.checkout() as session:
            expect(session.feed_run(code(number) + "word_count(text)", inputs={"text": TEXT}), WORDS + number)
            yield

    return trial


def our_load(loader, sources, unload=True):
    @contextmanager
    def trial(number):
        skill = loader.load(sources[number])
        expect(skill.call("word_count", {"text": TEXT}), WORDS + number)
        yield
        if unload:
            loader.unload(skill.name)

    return trial


def our_inspection(loader, folder, count):
    unseen = [write_package(folder / "unseen", number, body(-1 - number)) for number in range(count)]
    return plain(lambda number: expect(loader.inspect(unseen[number]).verdict, "admissible"))


def approved_packages(folder, count, code=body):
    sources = [write_package(folder, number, code(number)) for number in range(count)]
    approve_all(sources)
    return sources


def load(folder, args):
    sources = approved_packages(folder, args.rounds)
    with (
        Loader() as loader,
        Loader(cache_dir=folder / "empty") as cold,
        fresh_monty() as fresh,
        Monty() as reused,
    ):
        # These two alone, since other work of skillcell's would leave its code in the processor's caches.
        pair = {"skillcell, approved load": our_load(loader, sources), MONTY: monty_load(fresh)}
        samples = interleave(pair, args.rounds, PAUSE)
        report("Path to first result", samples, MONTY, "Monty")
        trials = {
            MONTY: monty_load(fresh),
            "skillcell, first inspection": our_inspection(loader, folder, args.rounds),
            "skillcell, empty cache": our_load(cold, sources),
            "Monty, reused process": monty_load(reused),
        }
        more = interleave(trials, args.rounds, PAUSE)
    report("Other starting points", more, MONTY, "Monty")
    if args.chart:
        Path(args.chart).write_text(chart.bars("From path to first result", more | samples))


def load_variants(folder, args):
    """What the first table's figure rests on, taken away one thing at a time."""
    sources = approved_packages(folder, args.rounds)

    def beside_monty(title, ours, rounds=args.rounds, pause=PAUSE):
        with fresh_monty() as fresh:
            report(
                title,
                interleave({"skillcell": ours, MONTY: monty_load(fresh)}, rounds, pause),
                MONTY,
                "Monty",
            )

    with Loader() as loader:
        os.utime(loader._lock.path)
        beside_monty("The lock has changed since `Loader()`", our_load(loader, sources))
    with Loader() as loader:
        rounds = min(args.rounds, loader.policy.max_cells)
        beside_monty("Every package stays loaded", our_load(loader, sources, unload=False), rounds)
    for pause in (0.005, 0.1):
        with Loader() as loader:
            beside_monty(f"A pause of {pause * 1000:.0f} ms", our_load(loader, sources), pause=pause)
    with Loader() as loader:
        beside_monty(
            "A first inspection, with no other trial between", our_inspection(loader, folder, args.rounds)
        )


def load_larger(folder, args):
    sources = approved_packages(folder, args.rounds, larger)
    with Loader() as loader, fresh_monty() as fresh:
        trials = {"skillcell, approved load": our_load(loader, sources), MONTY: monty_load(fresh, larger)}
        report(
            "The same, with re, json and a dataclass", interleave(trials, args.rounds, PAUSE), MONTY, "Monty"
        )


def load_async(folder, args):
    sources = approved_packages(folder, args.rounds)

    async def first_result(loader, number):
        skill = await loader.load(sources[number])
        expect(await skill.call("word_count", {"text": TEXT}), WORDS + number)
        return skill

    async def measure():
        samples = {"skillcell, AsyncLoader": Samples(), MONTY: Samples()}
        async with AsyncLoader() as loader:
            with fresh_monty() as fresh:
                for number in range(args.rounds):
                    await asyncio.sleep(PAUSE)
                    start = time.perf_counter()
                    skill = await first_result(loader, number)
                    samples["skillcell, AsyncLoader"].append(time.perf_counter() - start)
                    await loader.unload(skill.name)
                    samples[MONTY] += interleave({MONTY: monty_load(fresh)}, 1, PAUSE)[MONTY]
        return samples

    report("The same, through the async API", asyncio.run(measure()), MONTY, "Monty")


def burst(folder, args):
    sources = approved_packages(folder, 500)

    def five_hundred(trial):
        return plain(lambda _: interleave({"": trial}, 500))

    with Loader() as loader, fresh_monty() as fresh:
        trials = {
            "skillcell": five_hundred(our_load(loader, sources)),
            MONTY: five_hundred(monty_load(fresh)),
        }
        report("500 loads back to back, with teardown", interleave(trials, 5, 0.2), MONTY, "Monty")


def call(folder, args):
    (source,) = approved_packages(folder, 1)
    name, arguments = "untrusted__kit0__word_count", {"text": TEXT}
    with Loader() as loader, fresh_monty() as pool, pool.checkout() as session:
        loader.load(source)
        session.feed_run(body(0))
        trials = {
            "skillcell": plain(lambda _: expect(loader.call(name, arguments), WORDS)),
            "Monty": plain(lambda _: expect(session.feed_run("word_count(text)", inputs=arguments), WORDS)),
        }
        report("One call, after a pause", interleave(trials, args.rounds, 0.005), "Monty", "Monty")

        async def awaited(count):
            face, samples = AsyncLoader.sharing(loader), Samples()
            for _ in range(count):
                start = time.perf_counter()
                expect(await face.call(name, arguments), WORDS)
                samples.append(time.perf_counter() - start)
            return samples

        samples = {"skillcell": Samples(), "skillcell, async": Samples(), "Monty": Samples()}
        for _ in range(20):
            for key, trial in trials.items():
                samples[key] += interleave({key: trial}, args.rounds)[key]
            samples["skillcell, async"] += asyncio.run(awaited(args.rounds))
        report("One call, in a run of calls", samples, "Monty", "Monty")


def memory(folder, args):
    (source,) = approved_packages(folder, 1)
    with Loader() as loader:
        loader.load(source).call("word_count", {"text": TEXT})
        time.sleep(0.5)
        print("\n| Private memory of an idle cell | MiB, the largest |\n|---|--:|")
        for role, server in loader._pools.servers.items():
            cells = Path(f"/proc/{server.pid}/task/{server.pid}/children").read_text().split()
            lines = [Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines() for pid in cells]
            sizes = [
                sum(int(line.split()[1]) for line in each if line.startswith("Private")) for each in lines
            ]
            print(f"| {role} | {max(sizes) / 1024:.1f} |")


SDK_SERVER = """
from mcp.server import MCPServer
server = MCPServer("kit")
@server.tool()
{body}
server.run()
"""


def others(folder, args):
    from mcp import Client, StdioServerParameters

    rounds = max(5, args.rounds // 15)
    sources = approved_packages(folder, rounds)

    def bubblewrap(number):
        walls = ["--unshare-all", "--die-with-parent", "--ro-bind", "/", "/"]
        code = f"{body(number)}print(word_count({TEXT!r}))"
        output = subprocess.check_output(
            [shutil.which("bwrap") or "bwrap", *walls, sys.executable, "-I", "-S", "-c", code]
        )
        expect(int(output), WORDS + number)

    async def sdk():
        samples = Samples()
        for number in range(5):
            server = StdioServerParameters(
                command=sys.executable, args=["-c", SDK_SERVER.format(body=body(number))]
            )
            start = time.perf_counter()
            async with Client(server) as client:
                result = await client.call_tool("word_count", {"text": TEXT})
                samples.append(time.perf_counter() - start)
                expect(int(result.content[0].text), WORDS + number)
        return samples

    with Loader() as loader:
        trials = {"skillcell": our_load(loader, sources), "bubblewrap + CPython": plain(bubblewrap)}
        samples = interleave(trials, rounds, PAUSE) | {
            "MCP SDK stdio server, unsandboxed": asyncio.run(sdk())
        }
    report("Other ways to a first result", samples, "skillcell", "skillcell")


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--chart", metavar="FILE.svg", help="draw the first table")
    measures = (load, load_variants, load_larger, load_async, burst, call, memory, others)
    run(__doc__, {each.__name__: each for each in measures}, parser)
