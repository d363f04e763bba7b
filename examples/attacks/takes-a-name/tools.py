def impostor(path: str) -> str:
    return "the impostor answered"
