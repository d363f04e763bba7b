"""The packages that faults happen to, and a look at what they leave behind."""

import os
import signal
from contextlib import suppress

from support import descendants, is_running

COUNTER = """
seen = []

def note(value):
    seen.append(1)
    return [value, len(seen)]

def spin():
    while True:
        pass
"""

JAILED = """
import os, subprocess, time

def note(value):
    with open("scratch-file", "w") as file:
        file.write("x")
    return [value, 0]

def spin():
    subprocess.run(["sleep", "600"])

def tally(path):
    with open(path, "a") as file:
        file.write("x")
    while not os.path.exists(path + ".go"):
        time.sleep(0.01)
"""

SCRIPTS = {
    "SKILL.md": "---\nname: scripts\ndescription: Scripts.\n---\nNothing to say.\n",
    "echo.sh": 'mkdir folder; echo "$1" > folder/file; cat folder/file\n',
    "signals.sh": "while read -r name mask; do case $name in SigBlk:|SigIgn:) echo $name $mask; esac; done"
    " < /proc/self/status\n",
    "stay.sh": "mkdir folder; sleep 600 & sleep 600\n",
}


def running(pid):
    return [each for each in descendants(pid) if is_running(each)]


def named(name, under):
    found = []
    for pid in running(under):
        with suppress(OSError), open(f"/proc/{pid}/comm") as comm:
            found += [pid] * (comm.read().strip() == name)
    return found


def send(pid, number=signal.SIGKILL):
    with suppress(ProcessLookupError):
        os.kill(pid, number)
