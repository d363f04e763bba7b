from skillcell.review.capabilities import suggested_flags
from skillcell_protocol.messages.package import Capability


def flags(*pairs, file="run.py"):
    return suggested_flags([Capability(kind, value, file, 1) for kind, value in pairs])


def test_hosts_variables_and_absolute_writes_suggest_grants():
    assert flags(("host", "a.test:443"), ("host", "b.test"), ("env", "KEY"), ("write", "/tmp/out")) == [
        "--env KEY",
        "--network 'b.test:*'",
        "--network a.test:443",
        "--write /tmp/out",
    ]


def test_what_needs_no_grant_or_is_only_an_example_suggests_none():
    assert flags(("env", "HOME"), ("write", "out.txt"), ("program", "git")) == []
    assert flags(("env", "KEY"), file="references/api.md") == []


def test_no_value_can_add_to_the_command():
    assert (
        flags(("host", "a.test; ls"), ("host", "*:*"), ("env", "A --exec"), ("write", "/tmp/../$(ls)")) == []
    )
