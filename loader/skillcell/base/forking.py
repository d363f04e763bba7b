"""A host may fork, as gunicorn and Celery do. The child must share no cell, lock or link with its parent."""

import os
from typing import Protocol
from weakref import WeakSet


class Forkable(Protocol):
    def after_fork(self) -> None: ...


_watched: WeakSet[Forkable] = WeakSet()
watch = _watched.add


def _in_child() -> None:
    for each in list(_watched):
        each.after_fork()


os.register_at_fork(after_in_child=_in_child)
