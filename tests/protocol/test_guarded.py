import pytest

from skillcell_protocol.rules.guarded import Guard, guards, is_on_the_way, reaches


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("/p/.env", [Guard("/p/.env", True)]),
        ("/İ/.ENV.Local", [Guard("/İ/.ENV.Local", True)]),
        ("/p/line\nbreak/prod.env", [Guard("/p/line\nbreak/prod.env", True)]),
        ("/p/.ssh/", [Guard("/p/.ssh", True)]),
        ("/p/.git", [Guard("/p/.git", False)]),
        ("/p/.git/hooks/x", [Guard("/p/.git/hooks", False, True)]),
        ("/p/.git/modules/a/b/config", [Guard("/p/.git/modules/a/b/config", False, True)]),
        ("/p/.codex/auth.json", [Guard("/p/.codex/auth.json", True, True), Guard("/p/.codex", False)]),
    ],
)
def test_a_guard_is_found_by_its_name(path, expected):
    assert guards(path) == expected


@pytest.mark.parametrize(
    "path",
    [
        "/p/a",
        "/p/a.json",
        "/p/.env.example",
        "/p/.env/",
        "/p/.env/bin/x",
        "/p/.git/",
        "/p/.git/refs/heads/config",
    ],
)
def test_an_ordinary_path_has_none(path):
    assert guards(path) == []


def test_a_grant_reaches_a_guarded_path_only_by_naming_it():
    assert reaches("/p", "/p/a", True) and reaches("/p", "/p/.mcp.json", False)
    assert reaches("/p/.ssh", "/p/.ssh/config", True) and reaches("/p/.env", "/p/.env", False)
    assert not (reaches("/p", "/p/.env", False) or reaches("/p/.git", "/p/.git/config", True))
    assert not reaches("/p", "/q", False)


def test_a_folder_is_on_the_way_if_it_would_hold_a_guard():
    ways = ["/p/.config", "/p/.local/share", "/p/.git", "/p/.git/modules", "/p/.github", "/p/.cargo"]
    assert all(map(is_on_the_way, ways))
    assert not any(map(is_on_the_way, ["/p/share", "/p/.ssh", "/p/.config/gh", "/p/x.git"]))
    assert guards("/p/public_key.pem") == guards("/p/monkey.pem") == [] != guards("/p/api_key.pem")
