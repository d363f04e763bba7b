"""Where a load's time goes, and the least that a forked CPython could take for it."""

import gc
import hashlib
import marshal
import os
import signal
import socket
import time
from collections import Counter, defaultdict
from contextlib import contextmanager

from harness import TEXT, Samples, body, expect, interleave, plain, report, run
from load import MONTY, PAUSE, WORDS, approved_packages, fresh_monty, monty_load, our_load
from skillcell import Loader, audit, core, examiner, gate, pool, snapshot, steps

PHASES = {
    "look at the lock": (core.Core, "gate"),
    "take and wake a spare": (pool.Pools, "at_hand"),
    "read the cache": (examiner.Examiner, "cached"),
    "snapshot": (snapshot, "take"),
    "gate": (gate.Gate, "admit"),
    "audit log": (audit.Audit, "append"),
    "wait for the cell, twice": (steps, "ready"),
}


def profile(folder, args):
    """The timers add to what they time, so the whole is slower than in load.py."""
    sources, spent, samples = approved_packages(folder, args.rounds), Counter(), defaultdict(Samples)

    def timed(phase, function):
        def wrapper(*arguments, **options):
            start = time.perf_counter()
            result = function(*arguments, **options)
            spent[phase] += time.perf_counter() - start
            return result

        return wrapper

    originals = {place: getattr(*place) for place in PHASES.values()}
    for phase, place in PHASES.items():
        setattr(*place, timed(phase, originals[place]))
    with Loader() as loader, fresh_monty() as fresh:
        for number in range(args.rounds):
            spent.clear()
            (whole,) = interleave({"": lambda _, n=number: our_load(loader, sources)(n)}, 1, PAUSE)[""]
            for phase, seconds in {**spent, "all the rest, in Python": whole - spent.total()}.items():
                samples[phase].append(seconds)
            interleave({"": monty_load(fresh)}, 1, PAUSE)
    for place, function in originals.items():
        setattr(*place, function)
    print("\n| In the host, from path to first result | p50 µs |\n|---|--:|")
    for phase, each in samples.items():
        print(f"| {phase} | {each.at(50) * 1e6:.0f} |")


def bare_cell(sock):
    scope = {}

    def answer(data):
        request = marshal.loads(data)
        return marshal.dumps(
            scope["word_count"](**request) if type(request) is dict else exec(request, scope)
        )

    for rehearsal in (compile(body(0), "", "exec"), {"text": TEXT}):
        answer(marshal.dumps(rehearsal))
    sock.send(b".")
    while data := sock.recv(4096):
        sock.send(answer(data))
    os._exit(0)


@contextmanager
def bare_spares():
    """A function that gives a forked, rehearsed process with no walls."""
    ours, theirs = socket.socketpair()
    if not (server := os.fork()):
        ours.close()
        gc.freeze()
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        while theirs.recv(1):
            near, far = socket.socketpair()
            if not os.fork():
                near.close()
                bare_cell(far)
            with near, far:
                socket.send_fds(theirs, [b"."], [near.fileno()])
        os._exit(0)

    def spare():
        ours.send(b".")
        sock = socket.socket(fileno=socket.recv_fds(ours, 1, 1)[1][0])
        sock.recv(1)
        return sock

    with ours, theirs:
        yield spare
    os.waitpid(server, 0)


def floor(folder, args):
    """Hash the files, and make two round trips. No walls, lock, cache, log, validation or checks."""
    sources = approved_packages(folder, args.rounds)
    programs = [marshal.dumps(compile(body(number), "", "exec")) for number in range(args.rounds)]

    @contextmanager
    def first_result(sock, number):
        for name in os.listdir(sources[number]):
            file = os.open(f"{sources[number]}/{name}", os.O_RDONLY)
            hashlib.sha256(os.read(file, 65536)).digest()
            os.close(file)
        for request in (programs[number], marshal.dumps({"text": TEXT})):
            sock.send(request)
            result = marshal.loads(sock.recv(4096))
        expect(result, WORDS + number)
        with sock:
            yield

    with bare_spares() as spare, fresh_monty() as fresh:
        trials = {"a bare forked CPython": lambda n: first_result(spare(), n), MONTY: monty_load(fresh)}
        report("The floor of a load", interleave(trials, args.rounds, PAUSE), MONTY, "Monty")
        bursts = {
            name: plain(lambda _, each=each: interleave({"": each}, args.rounds))
            for name, each in trials.items()
        }
        report(
            f"The same, {args.rounds} back to back, one fork at a time",
            interleave(bursts, 5, 0.2),
            MONTY,
            "Monty",
        )


if __name__ == "__main__":
    run(__doc__, {each.__name__: each for each in (profile, floor)})
