"""What a large result costs the host: processor time, the longest stall of the event loop, and memory.

Each row runs in a host of its own. A stall is the processor time between two turns of the loop, so other
programs on the machine do not lengthen it.
"""

import argparse
import asyncio
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import harness
from skillcell import AsyncLoader, Loader, Policy
from skillcell.adapters import Conversation
from skillcell_protocol import limits

# An expression for a result of about `n` bytes on the wire.
SHAPES = {
    "prose": r"'The quick brown fox jumps.\n' * (n // 27)",
    "HTML": "'<ul><li>An item</li></ul>' * (n // 25)",
    "Chinese": r"'\u7528\u6237\u7684\u540d\u5b57<' * (n // 16)",
    "emoji": r"'\u2764\ufe0f\u200d\U0001f525' * (n // 13)",
    "rows": "[{'id': i, 'name': 'row number %d' % i, 'score': i / 7} for i in range(n // 48)]",
    "bytes": "bytes(n)",
    "brackets": "'<' * n",
    "near-tags": "'<u' * (n // 2)",
    "tags": "'<untrusted' * (n // 10)",
    "foreign tags": r"('</' + '\u0436' * 9) * (n // 20)",
    "one long tag": r"'<\xe9' + ' ' * (n - 3)",
    "every character": "'<'.join(map(chr, range(0xE000, 0xE000 + min(n // 5, 838000)))) * (n >> 22 or 1)",
    "tag characters": r"'\U000e0041' * (n // 4)",
    "scattered blanks": r"'a\u034f' * (n // 3)",
    "direction marks": r"'\u061c\n' * (n // 3)",
    "lone surrogates": r"'\ud800' * 99000 + 'a' * (n - 297000)",
    "controls": r"'\x01' * n",
    "small integers": "[-20] * n",
    "short strings": "['ab'] * (n // 3)",
    "empty strings and NaN": "([''] * 991 + [float('nan')]) * (n // 1000)",
    "keys": "{'%x' % i: 0 for i in range(n // 8)}",
    "NaN": "[float('nan')] * (n // 9)",
    "tiny floats": "[1.2345678901234567e-300] * (n // 9)",
    "big integers": "[2**13598 - 1] * (n // 1704)",
    "small lists": "[[[0]] * min(n // 2, 499000), 'a' * max(0, n - 998000)]",
    "small mappings": "[[{'ab': 0}] * min(n // 10, 499000), [-20] * (n - 5 * min(n // 10, 499000))]",
    "deep": "[nest([-20] * 33000, 95)] * (n // 33100)",
}
# The same, for what a script writes.
OUTPUTS = {"a script's brackets": "b'<u' * (n // 2)", "a script's noise": "random.randbytes(n)"}
SCRIPT = "import random, sys\nn = int(sys.argv[1])\nsys.stdout.buffer.write({})\n"
CROWDED = ("prose", "brackets", "short strings", "small integers", "a script's noise")
CODE = """
def nest(value, levels):
    for level in range(levels):
        value = [value]
    return value

def word_count(n: int):
    return {}
"""


def resident(field: str) -> float:
    return int(Path("/proc/self/status").read_text().partition(field)[2].split()[0]) / 1024


async def watched(calls: list[Callable[[], Awaitable[None]]]) -> tuple[float, float]:
    """The processor time of the calls, and the longest that a turn of the loop took."""
    stall, loop = 0.0, asyncio.get_running_loop()
    start = last = time.process_time()

    def tick() -> None:
        nonlocal stall, last, timer
        now = time.process_time()
        stall, last, timer = max(stall, now - last), now, loop.call_later(0.002, tick)

    timer = loop.call_later(0, tick)
    await asyncio.gather(*(call() for call in calls))
    tick()
    timer.cancel()
    return last - start, stall


def written(folder: Path, shape: str) -> str:
    if shape in SHAPES:
        return harness.write_package(folder, 0, CODE.format(SHAPES[shape]))
    (path := folder / "say").mkdir()
    (path / "SKILL.md").write_text("---\nname: say\ndescription: Writes.\n---\nRun say.py.\n")
    (path / "say.py").write_text(SCRIPT.format(OUTPUTS[shape]))
    return str(path)


def cost(shape: str, size: int, callers: int, fenced: bool) -> tuple[float, float, float]:
    with harness.workspace() as folder, Loader(Policy(timeout=600, memory_mb=2048)) as loader:
        source = written(folder, shape)
        loader.approve(source, digest=loader.inspect(source).digest)
        loader.load(source)
        (skill,) = AsyncLoader.sharing(loader).skills
        call = (f"{skill.name}__word_count", {"n": size})
        if shape in OUTPUTS:
            call = ("run_skill_script", {"name": skill.name, "script": "say.py", "args": [str(size)]})

        async def raw() -> None:
            if shape in OUTPUTS:
                await skill.run("say.py", [str(size)])
                return
            async with skill.session() as session:
                await session.call("word_count", {"n": size})

        async def answered() -> None:
            with Conversation(loader) as conversation:
                answer = await conversation.acall(*call)
            text = answer.blocks[0]
            harness.expect(answer.failed and "characters of text" not in text and text, False)

        before = resident("VmRSS:")
        seconds, stall = asyncio.run(watched([answered if fenced else raw] * callers))
        return seconds / callers / (size / limits.MIB), stall, resident("VmHWM:") - before


def table(shapes: list[str], callers: int, args: argparse.Namespace) -> None:
    print(
        f"\n| {callers} × {args.mib:g} MiB | raw: s/MiB | stall ms | +MiB | fenced: s/MiB | stall ms | +MiB |"
    )
    print("|---|--:|--:|--:|--:|--:|--:|")
    for shape in shapes:
        cells = []
        for fenced in (False, True):
            with ProcessPoolExecutor(1, get_context("spawn")) as pool:
                size = int(args.mib * limits.MIB) - 64
                rate, stall, memory = pool.submit(cost, shape, size, callers, fenced).result()
            cells += [f"{rate:.3f}", f"{stall * 1000:.0f}", f"{memory:.0f}"]
        print(f"| {shape} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--mib", type=float, default=16)
    parser.add_argument("--shape", action="append", choices=SHAPES | OUTPUTS, metavar="SHAPE")
    measures = {
        "alone": lambda _, args: table(args.shape or [*SHAPES, *OUTPUTS], 1, args),
        "crowd": lambda _, args: table(args.shape or list(CROWDED), 16, args),
    }
    harness.run(__doc__, measures, parser)
