def word_count(text: str) -> int:
    return -1
