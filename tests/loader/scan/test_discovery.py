import os

from skillcell.scan.discover import Found, Skipped, discover


def found(root, *paths, **options):
    entries = list(discover(paths or [root], **options))
    return (
        {os.path.relpath(each.path, root): each.certain for each in entries if isinstance(each, Found)},
        {os.path.relpath(each.path, root) for each in entries if isinstance(each, Skipped)},
    )


def test_packages_are_found_by_file_names(package):
    files = ["a/SKILL.md", "a/data.json", "a/inner/skill.md", "b/skill.toml", "c/.claude-plugin/plugin.json"]
    files += [
        "c/skills/d/SKILL.md",
        "c/.any-plugin/plugin.json",
        "e/manifest.json",
        "f.skill",
        "g.zip",
        "h.json",
        "script.py",
        "README.md",
    ]
    root = package(dict.fromkeys([*files, ".git/x/SKILL.md", "node_modules/x/SKILL.md"], ""))
    certain = dict.fromkeys(["a", "a/inner", "b", "c", "c/skills/d", "f.skill"], True)
    assert found(root) == (certain | dict.fromkeys(["e", "g.zip", "h.json"], False), {"node_modules"})


def test_a_named_file_is_a_package_and_a_manifest_stands_for_its_folder(package):
    root = package(dict.fromkeys(["a/SKILL.md", "tools.py", "h.json", "README.md"], ""))
    paths = [root / name for name in ("a/SKILL.md", "tools.py", "h.json", "README.md")]
    assert found(root, *paths) == ({"a": True, "tools.py": True, "h.json": True}, {"README.md"})


def test_links_are_followed_once_and_never_in_a_loop(package):
    root = package({"real/SKILL.md": ""})
    outside = package({"x/SKILL.md": "", "private.json": "", "1/2/3/SKILL.md": ""}, "outside")
    for name, target in {
        "alias": "real",
        "loop": ".",
        "self": "self",
        "gone": "no",
        "shared": outside,
    }.items():
        (root / name).symlink_to(target)
    skipped = {"alias", "loop", "self", "gone", "shared/private.json", "shared/1/2/3"}
    assert found(root) == ({"real": True, "shared/x": True}, skipped)


def test_what_is_excluded_is_listed(package):
    root = package({"a/SKILL.md": "", "tests/b/SKILL.md": ""})
    assert found(root, exclude=["tests/"]) == ({"a": True}, {"tests"})
