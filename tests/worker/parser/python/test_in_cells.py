"""Reading Python works where no file can be opened, and what it builds runs in either kind of cell."""

import pytest

from skillcell import Grants
from support import approved

TOOL = '''
    import asyncio, dataclasses, datetime

    @dataclasses.dataclass
    class Stay:
        start: datetime.date
        nights: int = 1

    async def leave(stay: Stay):
        """The day of leaving.

        Args:
            stay: A booking.
        """
        día = await asyncio.sleep(0, stay.start + datetime.timedelta(stay.nights))
        return {"day": día, "mark": "\\N{CHECK MARK}\\d", "same": 1 is 1}
'''


@pytest.mark.parametrize("full_python", [False, True])
def test_a_file_gives_the_same_result_sealed_and_jailed(full_python, loader, package):
    skill = approved(
        loader, package({"calendar.py": TOOL}) / "calendar.py", grants=Grants(full_python=full_python)
    )
    assert skill.call("leave", {"stay": {"start": "2024-02-28"}}) == {
        "day": "2024-02-29",
        "mark": "✓\\d",
        "same": True,
    }


@pytest.mark.parametrize(
    ("line", "rule"),
    [("def é(:", "manifest"), ("yield", "manifest"), ("import os", "dialect"), ("open", "dialect")],
)
def test_a_refused_line_is_reported_from_the_cell(line, rule, loader, package):
    report = loader.inspect(package({"kit.py": f"def f(): pass\n{line}\n"}) / "kit.py")
    assert report.verdict == "refused"
    assert [(each.rule, each.file, each.line) for each in report.findings] == [(rule, "kit.py", 2)]
