"""Take each wall out of a temporary copy of the source, and see that the test which holds it fails.

    python tests/faults/remove_walls.py [WORD ...]

A word picks the walls whose names hold it. Only the named tests run, and they aim at their own canaries.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parent.parent.parent
SOURCES = ("loader", "worker", "protocol")
HOST, WORKER, JAIL = "loader/skillcell", "worker/skillcell_worker", "worker/skillcell_worker/jail"
SEALING = "tests/worker/confine/test_sealing.py::test_"
WALLS = "tests/worker/jail/test_walls.py::test_"
LIMITS = "tests/worker/jail/test_limits.py::test_each_limit_ends_the_run_and_is_logged[native]"
KILLS = "tests/faults/test_kills.py::test_"
TAKEN = "tests/faults/test_taken_over.py::test_"
BARE = "[abi3-no-namespaces]"


class Wall(NamedTuple):
    name: str
    file: str
    text: str
    without: str
    test: str


TABLE = [
    Wall(
        "runner: seccomp",
        f"{WORKER}/forkserver/warming.py",
        "walls.install()",
        "pass",
        f"{SEALING}no_socket_can_be_made_and_the_attempt_is_named_and_logged",
    ),
    Wall(
        "parser: seccomp",
        f"{WORKER}/forkserver/warming.py",
        "walls.install()",
        "pass",
        f"{SEALING}a_spare_is_confined_before_it_is_given_a_package",
    ),
    Wall(
        "filters: other architectures",
        f"{WORKER}/confine/seccomp.py",
        "_KILL_THREAD if by_thread else KILL",
        "ALLOW",
        "tests/faults/test_filters.py::test_32_bit_x32_and_foreign_entries_kill_the_process",
    ),
    Wall(
        "sealed: memory limit",
        f"{WORKER}/confine/rlimits.py",
        "resource.setrlimit(resource.RLIMIT_AS, (limit, limit))",
        "pass",
        "tests/faults/test_rlimits.py::test_a_body_gets_the_policys_memory_and_no_more",
    ),
    Wall(
        "sealed: no core file",
        f"{WORKER}/confine/rlimits.py",
        "resource.setrlimit(resource.RLIMIT_CORE, (0, 0))",
        "pass",
        "tests/faults/test_rlimits.py::test_a_cell_can_leave_no_core_file",
    ),
    Wall(
        "cell: closing the server's descriptors",
        f"{WORKER}/forkserver/server.py",
        "descriptors.close_all_but(sock.fileno())",
        "pass",
        f"{SEALING}a_cell_holds_one_socket_and_none_of_the_hosts_descriptors_or_terminal",
    ),
    Wall(
        "cell: a session of its own",
        f"{HOST}/cells/forkserver.py",
        "start_new_session=True",
        "start_new_session=False",
        f"{SEALING}a_cell_holds_one_socket_and_none_of_the_hosts_descriptors_or_terminal",
    ),
    Wall(
        "cell: empty environment",
        f"{HOST}/cells/forkserver.py",
        "env={}",
        "env=None",
        f"{SEALING}a_cell_has_nothing_of_the_hosts_environment_or_memory",
    ),
    Wall(
        "cell: ends with its fork server",
        f"{WORKER}/forkserver/server.py",
        "seccomp.signal_on_parent_death(getattr(",
        "(getattr(",
        f"{KILLS}a_busy_cell_ends_with_its_fork_server",
    ),
    Wall(
        "fork server: ends with its host",
        f"{WORKER}/forkserver/server.py",
        "seccomp.signal_on_parent_death(signal.SIGCONT)",
        "pass",
        f"{KILLS}no_cell_outlives_its_host[killed-while-all-are-stopped]",
    ),
    Wall(
        "host: frame limit",
        f"{HOST}/cells/channel.py",
        "if size > limit:\n            raise RemoteProtocolError",
        "if False:\n            raise RemoteProtocolError",
        f"{TAKEN}a_runner_that_breaks_the_protocol_costs_one_cell_error[blocking-large-frame]",
    ),
    Wall(
        "host: sequence numbers",
        "protocol/skillcell_protocol/phases.py",
        "sequence != self.sequence",
        "False",
        f"{TAKEN}a_runner_that_breaks_the_protocol_costs_one_cell_error[blocking-old-sequence]",
    ),
    Wall(
        "host: hashes recomputed",
        f"{HOST}/trust/recheck.py",
        "if tool.implementation != ",
        "if False and tool.implementation != ",
        f"{TAKEN}a_false_description_is_refused[blocking-false-hash]",
    ),
    Wall(
        "host: schemas stripped again",
        f"{HOST}/trust/recheck.py",
        "strip_schema(tool.parameters)",
        "tool.parameters",
        f"{TAKEN}the_host_strips_a_schema_again",
    ),
    Wall(
        "jail: Landlock",
        f"{JAIL}/body.py",
        "walls.enter()",
        "pass",
        f"{WALLS}files_outside_the_grants_are_out_of_reach{BARE}",
    ),
    Wall(
        "jail: seccomp allowlist",
        f"{JAIL}/filters.py",
        "return Filter(allowed, fail(errno.ENOSYS)",
        "return Filter([rule for rule in allowed if rule.action != ALLOW], ALLOW",
        f"{WALLS}tcp_fast_open_is_no_way_round{BARE}",
    ),
    Wall(
        "jail: no capabilities",
        f"{JAIL}/body.py",
        "kernel.drop_capabilities()",
        "pass",
        f"{WALLS}it_holds_nothing_of_the_hosts[native]",
    ),
    Wall(
        "jail: closing the supervisor's descriptors",
        f"{JAIL}/body.py",
        "close_all_but(link.fileno(), walls.descriptor)",
        "pass",
        f"{WALLS}it_holds_nothing_of_the_hosts[native]",
    ),
    Wall(
        "jail: rlimits",
        f"{JAIL}/body.py",
        "resource.setrlimit(kind, (limit, limit))",
        "pass",
        "tests/faults/test_rlimits.py::test_a_jailed_body_cannot_reserve_memory_without_end",
    ),
    Wall(
        "jail: no lingering sockets",
        f"{JAIL}/filters.py",
        'Rule("setsockopt", fail(0),',
        'Rule("setsockopt", ALLOW,',
        "tests/faults/test_descriptors.py::test_a_socket_that_lingers_does_not_hold_the_host_past_the_deadline",
    ),
    Wall(
        "jail: no links in a grant",
        f"{JAIL}/kernel.py",
        "_RESOLVE_NO_SYMLINKS = 0x04",
        "_RESOLVE_NO_SYMLINKS = 0",
        f"{WALLS}a_granted_path_that_became_a_link_is_refused[abi3-no-namespaces-jobs]",
    ),
    Wall(
        "supervisor: metadata",
        f"{JAIL}/metadata.py",
        "if not attempts.allows(path, write=True):",
        "if False:",
        f"{WALLS}metadata_outside_the_write_grants_stays{BARE}",
    ),
    Wall(
        "supervisor: set-user-ID",
        f"{JAIL}/metadata.py",
        "~(stat.S_ISUID | stat.S_ISGID)",
        "-1",
        f"{WALLS}no_file_becomes_set_user_id{BARE}",
    ),
    Wall(
        "supervisor: signals",
        f"{JAIL}/tree.py",
        "elif self.holds(target):",
        "elif target > 0:",
        f"{WALLS}signals_stay_inside{BARE}",
    ),
    Wall(
        "supervisor: addresses",
        f"{JAIL}/proxy.py",
        "self._endpoints.admits(host, port, str(each[4][0]))",
        "True",
        f"{WALLS}tcp_needs_a_grant_for_the_address_and_the_port{BARE}",
    ),
    Wall(
        "supervisor: memory", f"{JAIL}/supervisor.py", "tree.over_memory(", "0 and tree.over_memory(", LIMITS
    ),
    Wall(
        "jail: no rule for a credential",
        f"{JAIL}/layout.py",
        "if path not in self.guards.holders:",
        "if True:",
        "tests/worker/jail/test_guards.py::test_no_folder_or_program_inside_a_credential_gets_a_rule",
    ),
    Wall(
        "supervisor: guarded files",
        f"{JAIL}/guards.py",
        "raise self._refusal(path)\n\n    def require_none",
        "pass\n\n    def require_none",
        "tests/worker/jail/test_guards.py::test_a_credential_in_a_granted_folder_cannot_be_read",
    ),
    Wall(
        "supervisor: links",
        f"{JAIL}/files.py",
        "if stat.S_ISLNK(mode) and not links.allows(",
        "if False and not links.allows(",
        "tests/worker/jail/test_leftovers.py::test_no_link_or_pipe_can_be_made_or_moved_there",
    ),
    Wall(
        "supervisor: one folder at a time",
        f"{JAIL}/locks.py",
        "fcntl.LOCK_EX, 1, _byte(folder)",
        "fcntl.LOCK_SH, 1, _byte(folder)",
        "tests/worker/jail/test_leftovers.py::test_two_jails_cannot_do_it_between_them",
    ),
    Wall(
        "host: revocations",
        f"{HOST}/cells/revocations.py",
        "                end_revoked()",
        "                pass",
        "tests/loader/cells/test_revocation.py::test_a_revocation_ends_idle_sessions_and_their_threads[elsewhere]",
    ),
    Wall("supervisor: processes", f"{JAIL}/supervisor.py", "len(processes) > job.processes", "False", LIMITS),
]


def status(copy, *tests):
    """pytest's exit status: 0 if all passed, 1 if a test failed."""
    kept = {name: os.environ[name] for name in ("PATH", "HOME") if name in os.environ}
    env = kept | {"PYTHONPATH": os.pathsep.join(str(copy / source) for source in SOURCES)}
    command = [sys.executable, "-m", "pytest", "-qx", f"--basetemp={copy.parent / 'tmp'}", *tests]
    done = subprocess.run(command, cwd=copy, env=env, capture_output=True, text=True)
    return done.returncode, done.stdout + done.stderr


def main(words):
    walls = [wall for wall in TABLE if not words or any(word in wall.name for word in words)]
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder) / "copy"
        for name in (*SOURCES, "tests"):
            shutil.copytree(ROOT / name, copy / name, ignore=shutil.ignore_patterns("__pycache__"))
        shutil.copy(ROOT / "pyproject.toml", copy)
        code, output = status(copy, *sorted({wall.test for wall in walls}))
        if code:
            sys.exit(f"{output}\nThe tests fail with every wall in place.")
        unheld = 0
        for wall in walls:
            whole = (copy / wall.file).read_text()
            if whole.count(wall.text) != 1:
                sys.exit(f"{wall.file} does not hold {wall.text!r} once. Bring the table up to date.")
            (copy / wall.file).write_text(whole.replace(wall.text, wall.without))
            code, output = status(copy, wall.test)
            (copy / wall.file).write_text(whole)
            # A cell that cannot start at all would fail any test.
            held = code == 1 and "failed to start" not in output
            unheld += not held
            reason = next((line[1:].strip() for line in output.splitlines() if line.startswith("E ")), "")
            print(f"{'held' if held else 'NOT HELD':8} {wall.name:44} {wall.test.partition('::')[2]}")
            print(f"{'':8} {reason:.150}", flush=True)
    print(f"{len(walls) - unheld} of {len(walls)} walls are held by a test.")
    return bool(unheld)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
