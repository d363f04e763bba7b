"""Inspect, approve and call a skill, and see a poisoned one refused. Your own lock is not touched."""

import tempfile
from pathlib import Path

from skillcell import Loader, Policy, SkillInjectionError

examples = Path(__file__).parent

with (
    tempfile.TemporaryDirectory() as state,
    Loader(
        Policy(host_tools=["secrets.dump"]),
        lock=f"{state}/skillcell.lock",
        cache_dir=f"{state}/cache",
        audit=f"{state}/audit.jsonl",
    ) as loader,
):
    report = loader.inspect(examples / "textkit")
    print("inspected:", report.descriptor["name"], "is", report.verdict)

    loader.approve(examples / "textkit", digest=report.digest)
    print("approved: ", report.digest)

    loader.load(examples / "textkit")
    print("called:    word_count =", loader.call("untrusted__textkit__word_count", {"text": "one two three"}))

    try:
        loader.load(examples / "attacks" / "weather")
    except SkillInjectionError as error:
        print("refused:  ", error)
