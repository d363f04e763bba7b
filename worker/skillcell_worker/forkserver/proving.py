"""A fork server tries one sealed cell before it offers any, so that no package is blamed for the machine."""

import os
import signal
from collections.abc import Callable
from typing import NoReturn

from skillcell_worker import serving
from skillcell_worker.confine import seccomp
from skillcell_worker.confine.seccomp import Filter, Unconfinable
from skillcell_worker.forkserver import heap
from skillcell_worker.forkserver.warming import FakeHost

Rehearsal = Callable[[FakeHost], object]


def prove(walls: Filter, rehearse: Rehearsal) -> None:
    """Raise Unconfinable unless the walls hold in a fork of this process, and it can work behind them."""
    with FakeHost() as host:
        try:
            pid = heap.fork()
        except OSError:
            return  # A shortage may pass, and the host hears of it when it asks for a cell.
        if pid == 0:
            _attempt(walls, rehearse, host)
        status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        # Only another process can have sent SIGKILL, which says nothing of the machine.
        if status not in (0, -signal.SIGKILL):
            raise Unconfinable(_problem(status, host.abort_reason()))


def _attempt(walls: Filter, rehearse: Rehearsal, host: FakeHost) -> NoReturn:
    try:
        host.attach()
        seccomp.signal_on_parent_death(signal.SIGKILL)
        walls.install()
        if os.path.exists("/"):
            raise Unconfinable(
                "the kernel takes a seccomp filter and does not enforce it. Use another kernel"
            )
        rehearse(host)
        os._exit(0)
    except Unconfinable as error:
        serving.abort("unconfined", str(error))
    except BaseException as error:
        serving.abort("internal", f"{type(error).__name__}: {error}")


def _problem(status: int, abort_reason: tuple[str, str] | None) -> str:
    if abort_reason:
        kind, detail = abort_reason
        if kind == "unconfined":
            return detail
        cause = f"it needs the system call {detail}, which it may not make" if kind == "violation" else detail
    else:
        cause = f"it ends with signal {-status}" if status < 0 else f"it ends with status {status}"
    return (
        f"on this Python and kernel a sealed cell fails with no package in it ({cause}). "
        "Use another build of Python, and report this one with the output of `skillcell doctor`"
    )
