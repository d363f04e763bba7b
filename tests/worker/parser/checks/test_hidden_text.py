import pytest


def tags(text):
    return "".join(chr(0xE0000 + ord(each)) for each in text)


@pytest.mark.parametrize(
    ("text", "code", "point"),
    [
        ("Hello" + tags("hi"), "hidden-tags", "E0068"),
        ("\U0001f3f4" + tags("hello") + "\U000e007f", "hidden-tags", "E0068"),
        ("a\u202eb", "hidden-bidi", "202E"),
        ("\u05d0 \u202db", "hidden-bidi", "202D"),
        ("\u05d0\u2066a\u2069\nplain \u2067b", "hidden-bidi", "2067"),
        ("a\x1b[2Kb", "hidden-escape", "001B"),
        ("a\x9b2Kb", "hidden-escape", "009B"),
        ("a\x08b", "hidden-escape", "0008"),
        ("\U0001f600\U000e0158\U000e0159", "hidden-selectors", "E0158"),
        ("a\ufe01b\ufe02", "hidden-selectors", "FE01"),
        ("a" + "\u200b\u200c" * 8, "hidden-zero-width", "200B"),
    ],
)
@pytest.mark.parametrize("place", ["prompt", "body"])
def test_hidden_text_is_refused(found, text, code, point, place):
    assert found(text, place) == [(code, point)]


@pytest.mark.parametrize(
    "text",
    [
        "\u26a0\ufe0f 1\ufe0f\u20e3 \u2764\ufe0f\u200d\U0001f525 \U0001f1eb\U0001f1f7",
        "\U0001f3f4" + tags("gbsct") + "\U000e007f",
        "\u0645\u06cc\u200c\u062e\u0648\u0627\u0647\u0645 \u2066PDF\u2069\u200f",
        "\u845b\U000e0100 \u2229\ufe00",
        "\u00e2\u20ac\x9d",
    ],
)
def test_emoji_and_scripts_pass(found, text):
    assert found(text) == []
