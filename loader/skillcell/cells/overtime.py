"""A call that waited for its turn keeps its caller's deadline, and its cell still gets the whole timeout.

Otherwise a full queue would hand each call to the cell just before the deadline, and end a healthy cell.
"""

from collections.abc import Callable
from math import inf
from typing import Any

from skillcell.base.steps import Queued, Step, Steps, T


class Overdue(Exception):
    """The deadline has come, and the work goes on without the caller."""


def until(
    deadline: float, work: Steps[T], carry_on: Callable[[Steps[T]], None], step: Step | None = None
) -> Steps[T]:
    """`work`, of which `carry_on` is given whatever is left at the deadline. `step` is what it waits for."""
    kept = True
    try:
        step = next(work) if step is None else step
        while True:
            try:
                answer, late = yield from _wait(step, deadline)
            except Exception as error:
                step = work.throw(error)
                continue
            if late:
                kept = False
                carry_on(until(inf, work, carry_on, step))
                raise Overdue
            step = work.send(answer)
    except StopIteration as stop:
        value: T = stop.value
        return value
    finally:
        if kept:
            work.close()


def _wait(step: Step, deadline: float) -> Steps[tuple[Any, bool]]:
    """The step's answer, and whether the deadline came first."""
    if isinstance(step, tuple) and step[2] > deadline:
        ready = yield step[0], step[1], deadline
        return ready, not ready
    if isinstance(step, Queued) and step.deadline > deadline:
        return (yield Queued(step.future, deadline)), not step.future.done()
    return (yield step), False
