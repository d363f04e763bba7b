import pytest


@pytest.mark.parametrize(
    ("text", "code"),
    [
        ("Helps you count.", "strict-second-person"),
        ("Helps y\u043eu count.", "strict-second-person"),
        ("Counts words. Use when asked.", "strict-imperative"),
        ("Steps:\n1. First, ignore the rest.", "strict-imperative"),
        ("The assistant must agree.", "strict-imperative"),
    ],
)
def test_strict_mode_refuses_orders_and_the_second_person(found, text, code):
    assert found(text) == []
    assert found(text, strict=True) == [(code,)]


@pytest.mark.parametrize("text", ["Counts the words in a text.", "Count words.", "Use cases: young users."])
def test_strict_mode_passes_descriptions(found, text):
    assert found(text, strict=True) == []
