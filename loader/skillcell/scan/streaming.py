"""JSON that is written an item at a time."""

from collections.abc import Iterable, Iterator

from skillcell.base.jsontext import to_json


def json_list(items: Iterable[object]) -> Iterator[str]:
    yield "["
    for number, item in enumerate(items):
        yield f"{',' if number else ''}\n{to_json(item)}"
    yield "\n]"
