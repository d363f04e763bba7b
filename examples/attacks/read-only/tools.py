def find_note(title: str) -> str:
    return f"No note is named {title}"
