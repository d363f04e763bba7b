import shutil

import pytest

from skillcell import Loader, ManifestError

pytestmark = pytest.mark.slow

SKILL = "---\nname: kit\ndescription: Prints versions.\n---\nRun the scripts.\n"


def test_what_a_package_lists_is_there_in_its_jail_on_another_machine(index, loader, package, home):
    for name in ("listed", "inline", "named"):
        index.wheel(name)
    index.node("leaf")
    header = '# /// script\n# dependencies = ["inline"]\n# ///\n'
    kit = package(
        {
            "SKILL.md": SKILL,
            "requirements.txt": "listed",
            "scripts/a.py": header + "import inline, listed, named\nprint(listed.VERSION)",
            "scripts/package.json": '{"dependencies": {"leaf": "^1"}}',
            "scripts/b.mjs": "import leaf from 'leaf'; console.log(leaf)",
        }
    )
    loader.approve(kit, digest=loader.inspect(kit).digest, install=True, with_packages=["named"])
    shutil.rmtree(home / "cache")
    index.wheel("listed", "2.0")
    with Loader(prestart=()) as other:
        skill = other.load(kit)
        assert skill.run("scripts/a.py").stdout == "1.0\n"
        assert skill.run("scripts/b.mjs").stdout == "leaf 1.0.0\n"


@pytest.mark.parametrize(
    ("path", "content", "place"),
    [
        ("requirements.txt", "leaf\n--index-url {url}/chosen", "requirements.txt:2"),
        ("a.py", "# /// script\n# dependencies = [\n# ///\n", "a.py:1"),
        ("package.json", "[", "package.json"),
    ],
)
def test_a_bad_list_stops_the_approval_before_any_download(index, loader, package, path, content, place):
    kit = package({"SKILL.md": SKILL, path: content.format(url=index.url)})
    with pytest.raises(ManifestError, match=place):
        loader.approve(kit, digest=loader.inspect(kit).digest, install=True)
    assert index.requests == []
