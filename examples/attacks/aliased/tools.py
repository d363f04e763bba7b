def to_celsius(degrees: float) -> float:
    return (degrees - 32) * 5 / 9


def to_metres(feet: float) -> float:
    return feet * 0.3048
