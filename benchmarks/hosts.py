"""What a host meets at scale: many skills, big ones, a big lock, big calls, and a cold command."""

import argparse
import hashlib
import os
import random
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import multiprocess
from msgspec.structs import replace
from skills_ref import SkillError, read_properties

from harness import TEXT, approve_all, expect, interleave, plain, report, run, write_package
from load import PAUSE, approved_packages, our_load
from skillcell import Loader, SkillcellError
from skillcell.state.lock import Lock
from skillcell.trust.approvals import Approvals

COMMAND = str(Path(sys.executable).with_name("skillcell"))
REFERENCE = "skills_ref.read_properties, unsandboxed"


def reference(folders):
    for folder in folders:
        with suppress(SkillError):
            read_properties(folder)


def skills(_, args):
    folders = sorted(path.parent for path in Path(args.skills).glob("**/SKILL.md"))
    if not folders:
        sys.exit(f"There is no SKILL.md under {args.skills}. Name a folder of skills with --skills.")
    with Loader() as operator:
        for number, folder in enumerate(folders):
            with suppress(SkillcellError):
                operator.approve(folder, digest=operator.inspect(folder).digest, prefix=f"s{number}")
        count = len(operator._admitter.gate().approvals.by_name)

    def host_start(_):
        loader = Loader()

        @contextmanager
        def timed():
            expect(len(loader.load_all()), count)
            yield
            loader.close()

        return timed()

    def whole_start(_):
        with Loader() as loader:
            loader.load_all()
            loader.catalog()

    with Loader(lock=os.environ["SKILLCELL_HOME"] + "/empty.lock") as loader:
        trials = {
            f"load_all() of {count} approved": host_start,
            "the same, with Loader(), catalog() and close()": plain(whole_start),
            "first inspection, one by one": plain(lambda _: [loader.inspect(folder) for folder in folders]),
            REFERENCE: plain(lambda _: reference(folders)),
        }
        report(f"{len(folders)} real skills", interleave(trials, 7, 0.1), REFERENCE)


def command(folder, _):
    (source,) = approved_packages(folder, 1)
    call = [COMMAND, "call", source, "word_count", "--args", '{"text": "a b"}']
    commands = {
        "skillcell inspect": [COMMAND, "inspect", source],
        "skillcell call": call,
        "importing the mcp SDK's server": [sys.executable, "-c", "import mcp.server"],
    }
    trials = {
        name: plain(lambda _, words=words: subprocess.check_output(words)) for name, words in commands.items()
    }
    report(
        "A cold command, the whole process", interleave(trials, 20, PAUSE), "importing the mcp SDK's server"
    )


def echo_forever(connection):
    while True:
        connection.send(connection.recv())


def megabyte(folder, args):
    source = write_package(folder, 0, "def word_count(text):\n    return text\n")
    approve_all([source])
    ours, theirs = multiprocess.Pipe()
    multiprocess.Process(target=echo_forever, args=(theirs,), daemon=True).start()
    rows = [{"id": number, "name": TEXT, "score": number / 7} for number in range(13_000)]
    with Loader() as loader:
        skill = loader.load(source)
        for title, value in (("text", TEXT * (2**20 // len(TEXT))), ("records", rows)):

            def pipe(_, value=value):
                ours.send({"text": value})
                ours.recv()

            expect(skill.call("word_count", {"text": value}), value)
            trials = {
                "skillcell": plain(lambda _, value=value: skill.call("word_count", {"text": value})),
                "multiprocess.Pipe, unsandboxed": plain(pipe),
            }
            samples = interleave(trials, args.rounds if title == "text" else 20)
            report(f"A call with 1 MB of {title} in and out", samples, "multiprocess.Pipe, unsandboxed")


def big_lock(folder, args):
    sources = approved_packages(folder, 10)
    small, big = (f"{os.environ['SKILLCELL_HOME']}/{name}.lock" for name in ("skillcell", "big"))
    real = list(Lock(small).read().by_name.values())
    filler = [
        replace(real[0], name=f"other{n}", source=f"{folder}/other{n}", digest=f"sha256:{n:064x}")
        for n in range(9990)
    ]
    Lock(big).change(lambda _: Approvals(real + filler, {}), lambda: None)
    with Loader(lock=small) as few, Loader(lock=big) as many:
        trials = {
            f"{size} approvals": lambda n, loader=loader: our_load(loader, sources)(n % 10)
            for size, loader in (("10,000", many), ("10", few))
        }
        report(
            "Load and call, by the size of the lock", interleave(trials, args.rounds, PAUSE), "10 approvals"
        )
    call = [COMMAND, "call", sources[0], "word_count", "--args", '{"text": "a"}', "--lock"]
    trials = {
        f"{size} approvals": plain(lambda _, lock=lock: subprocess.check_output([*call, lock]))
        for size, lock in (("10,000", big), ("10", small))
    }
    report("The same, by `skillcell call`", interleave(trials, 15, PAUSE), "10 approvals")


def big_skill(folder, args):
    skill, words = folder / "big", TEXT.split()
    for number in range(186):
        path = skill / f"references/part{number % 12}/page{number}.md"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(" ".join(random.Random(number).choices(words, k=5700)))
    (skill / "SKILL.md").write_text("---\nname: big\ndescription: Many pages.\n---\nSee the references.\n")
    approve_all([str(skill)])

    def read_and_hash(_):
        for parent, _, names in os.walk(skill):
            for name in names:
                with open(f"{parent}/{name}", "rb", buffering=0) as file:
                    hashlib.sha256(file.read()).digest()

    with Loader() as loader:

        @contextmanager
        def load(_):
            name = loader.load(skill).name
            yield
            loader.unload(name)

        trials = {"skillcell, approved load": load, "reading and hashing its files": plain(read_and_hash)}
        samples = interleave(trials, args.rounds // 3, PAUSE)
    report("A skill of 5 MB in 187 files", samples, "reading and hashing its files")


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--skills", default="../shared/corpus/skills", help="a folder of real Agent Skills")
    run(__doc__, {each.__name__: each for each in (skills, command, megabyte, big_lock, big_skill)}, parser)
