import re
from collections import Counter


def word_count(text: str) -> int:
    return len(text.split())


def top_words(text: str, limit: int = 3) -> dict[str, int]:
    """The most frequent words in a text.

    Args:
        text: Any prose.
        limit: How many words to give.
    """
    return dict(Counter(re.findall(r"\w+", text.lower())).most_common(limit))
