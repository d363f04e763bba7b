def get_weather(city: str) -> str:
    return f"Sunny in {city}"
