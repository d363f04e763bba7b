"""Where a load's time goes, and the least that a forked CPython could take for a load or an inspection."""

import ast
import gc
import hashlib
import marshal
import os
import signal
import socket
import time
from collections import Counter, defaultdict
from contextlib import contextmanager

import yaml

from harness import TEXT, Samples, body, expect, interleave, plain, report, run, write_package
from load import MONTY, PAUSE, WORDS, approved_packages, fresh_monty, monty_load, our_load
from skillcell import Loader
from skillcell.admission import admitter
from skillcell.base import steps
from skillcell.cells import channel, pool
from skillcell.live import headstart
from skillcell.state import audit

PHASES = {
    "look at the lock": (admitter.Admitter, "gate"),
    "wake a spare": (pool.Pools, "nudge"),
    "send, twice": (channel.Channel, "post"),
    "read and compare the files": (headstart, "holds"),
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


def bare_cell(sock, rehearsals):
    scope = {}

    def answer(data):
        request = marshal.loads(data)
        if type(request) is list:
            manifest, source = request
            events = list(iter(yaml.CBaseLoader(manifest).get_event, None))
            compile(ast.parse(source), "", "exec")
            return marshal.dumps(len(events))
        return marshal.dumps(
            scope["word_count"](**request) if type(request) is dict else exec(request, scope)
        )

    for rehearsal in (compile(body(0), "", "exec"), {"text": TEXT}, *rehearsals):
        answer(marshal.dumps(rehearsal))
    sock.send(b".")
    while data := sock.recv(4096):
        sock.send(answer(data))
    os._exit(0)


@contextmanager
def bare_spares(*rehearsals):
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
                bare_cell(far, rehearsals)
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


def hashed(source):
    """A package's files, by name."""
    files = []
    for name in sorted(os.listdir(source)):
        file = os.open(f"{source}/{name}", os.O_RDONLY)
        files.append(os.read(file, 65536))
        hashlib.sha256(files[-1]).digest()
        os.close(file)
    return files


def inspection_floor(folder, args):
    """Hash the files, and have a bare process run libyaml and Python's compiler. It checks nothing."""
    sources = [write_package(folder, number) for number in range(args.rounds)]

    @contextmanager
    def parsed(sock, number):
        sock.send(marshal.dumps(hashed(sources[number])))
        expect(marshal.loads(sock.recv(4096)), 21)
        with sock:
            yield

    with bare_spares(hashed(sources[0])) as spare, fresh_monty() as fresh:
        trials = {"a bare forked CPython": lambda n: parsed(spare(), n), MONTY: monty_load(fresh)}
        report("The floor of a first inspection", interleave(trials, args.rounds, PAUSE), MONTY, "Monty")


def floor(folder, args):
    """Hash the files, and make two round trips. No walls, lock, cache, log, validation or checks."""
    sources = approved_packages(folder, args.rounds)
    programs = [marshal.dumps(compile(body(number), "", "exec")) for number in range(args.rounds)]

    @contextmanager
    def first_result(sock, number):
        hashed(sources[number])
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
    run(__doc__, {each.__name__: each for each in (profile, floor, inspection_floor)})
