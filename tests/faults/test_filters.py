"""The compiled filters, for every call number, against what the threat model says.

The expectations share no list or constant with the source, so widening a filter takes an edit here too.
"""

import platform
import subprocess
import sys
from itertools import product

import pyseccomp
import pytest

from faults.bpf import Program
from skillcell_worker.confine import sealing, seccomp
from skillcell_worker.jail import filters

ALLOW, NOTIFY, TRAP, KILL, ERRNO = 0x7FFF0000, 0x7FC00000, 0x30000, 0x80000000, 0x50000
EPERM, EACCES, ENOSYS, ENOTSUP = (ERRNO | number for number in (1, 13, 38, 95))
AUDIT = {"X86_64": 0xC000003E, "AARCH64": 0xC00000B7}
FOREIGN = {"i386": 0x40000003, "arm": 0x40000028, "riscv64": 0xC00000F3, "none": 0}
NUMBERS = range(1024)
X32 = 0x40000000

BITS = [0, *(1 << bit for bit in range(32))]
SMALL = [*range(140), 1 << 31, 2**32 - 1]
PIDS = [0, 1, 2, 77, 2**21, 2**22 - 1, 2**32 - 1, 2**32 - 77, 2**31]
MODES = [0, 0o777, 0o1777, 0o2755, 0o4755]
OPEN_FLAGS = [0, 1, 2, 3, 0o1000, 0o2200000, 0o100, 0o1101, 0o20000000, 0o20200002]
NEW_NAMESPACES = sum(1 << bit for bit in (17, 25, 26, 27, 28, 29, 30))
CLONES = [bit | more for bit in BITS for more in (0, 0x10000)]


def each(action, names):
    return dict.fromkeys(names.split(), action)


def depends(decide, **values):
    """`values` are those to try, by argument: a0, a1 and so on. `decide` is given them in that order."""
    return decide, {int(name[1]): tried for name, tried in values.items()}


def only(allowed, **values):
    return depends(lambda *arguments: ALLOW if allowed(*arguments) else None, **values)


SEALED = {
    **each(ALLOW, "read write close recvfrom sendto brk munmap mremap getrandom getpid gettid futex"),
    **each(ALLOW, "exit exit_group rt_sigprocmask rt_sigreturn restart_syscall sched_yield"),
    **each(ALLOW, "time gettimeofday clock_gettime clock_getres nanosleep clock_nanosleep"),
    **each(ALLOW, "poll ppoll select pselect6"),
    "mmap": only(lambda protection, flags: not protection & 4 and flags & 0x20, a2=range(8), a3=BITS),
    "mprotect": only(lambda protection: not protection & 4, a2=range(8)),
    "madvise": depends({4: ALLOW, 8: ALLOW, 14: EPERM}.get, a2=SMALL),
    **each(EPERM, "access faccessat faccessat2 fstat lstat newfstatat stat statx open openat getcwd"),
    **each(EPERM, "readlink readlinkat getdents64 lseek fcntl ioctl"),
    **each(EPERM, "prctl prlimit64 rt_sigaction sched_getaffinity sysinfo tgkill"),
}

# They name no path and no other process, or only look.
HARMLESS = each(
    ALLOW,
    """
    accept accept4 alarm arch_prctl brk capget chdir clock_getres clock_gettime clock_nanosleep close
    close_range copy_file_range dup dup2 dup3 epoll_create epoll_create1 epoll_ctl epoll_pwait epoll_pwait2
    epoll_wait eventfd eventfd2 exit exit_group fadvise64 fchdir fdatasync flock fstat fstatfs fsync ftruncate
    futex get_mempolicy getcpu getcwd getdents getdents64 getegid geteuid getgid getgroups getitimer
    getpeername getpgrp getpid getppid getpriority getrandom getresgid getresuid getrlimit getrusage
    getsockname getsockopt gettid gettimeofday getuid lseek madvise mbind membarrier mincore mlock mmap
    mprotect mremap msync munlock munmap nanosleep pause pipe pipe2 pkey_alloc pkey_free pkey_mprotect poll
    ppoll pread64 preadv preadv2 pselect6 pwrite64 pwritev pwritev2 read readahead readlink readlinkat readv
    recvfrom recvmmsg recvmsg restart_syscall rseq rt_sigaction rt_sigpending rt_sigprocmask rt_sigreturn
    rt_sigsuspend rt_sigtimedwait sched_get_priority_max sched_get_priority_min sched_getaffinity
    sched_getparam sched_getscheduler sched_yield select sendfile set_mempolicy set_robust_list
    set_tid_address setitimer shutdown sigaltstack signalfd signalfd4 splice statfs sync_file_range sysinfo
    tee time timer_create timer_delete timer_getoverrun timer_gettime timer_settime timerfd_create
    timerfd_gettime timerfd_settime times umask uname wait4 waitid write writev
    """,
)
LOOKS = "access faccessat faccessat2 lstat newfstatat stat statx"
METADATA = "chmod chown fchmod fchmodat fchmodat2 fchown fchownat lchown utimensat"

SUPERVISOR = {
    **HARMLESS,
    **each(ALLOW, f"{LOOKS} {METADATA} open openat openat2 rename renameat renameat2 rmdir unlink unlinkat"),
    **each(ALLOW, "linkat mkdirat symlinkat"),
    **each(ALLOW, "fcntl getpgid ioctl kill prctl prlimit64 tgkill"),
    **each(ALLOW, "bind connect listen sendmmsg sendmsg sendto setsockopt socket socketpair"),
    "clone": only(lambda flags: flags & 0x10000 and not flags & NEW_NAMESPACES, a0=CLONES),
}


def new_socket(family, kind, protocol):
    if kind & 15 == 1 and (family == 1 or (family in (2, 10) and protocol in (0, 6))):
        return ALLOW
    return {2: NOTIFY, 10: EACCES}.get(family) if kind & 15 == 2 else None


def body(abi, watch):
    changing = ALLOW if watch == "nothing" else NOTIFY
    reading = NOTIFY if watch in ("opens", "all") else ALLOW

    def opens(flags, mode):
        return None if flags & 0o20000100 and mode & 0o6000 else changing if flags & 0o20001103 else reading

    def makes(mode):
        return None if mode & 0o6000 else changing

    def own_group(pid):
        return ALLOW if pid == 0 else NOTIFY if pid < 2**31 else None

    kinds = [*range(12), 0o2004001, 0o2004002]
    terminal = [0x5401, 0x540F, 0x5413, 0x541B, 0x5421, 0x5450, 0x5451, 0x802C542A]
    controls = [0, 1, 2, 3, 4, 5, 6, 7, 36, 37, 38, 1030, 1032]
    settings = [1, 2, 3, 15, 16, 21, 23, 38, 39, 0x53564D41]
    return {
        **HARMLESS,
        **each(NOTIFY if watch == "all" else ALLOW, LOOKS),
        **each(reading, "execve execveat"),
        **each(changing, "link linkat mkdir mkdirat rename renameat renameat2"),
        **each(changing, "rmdir symlink symlinkat truncate unlink unlinkat"),
        "open": depends(opens, a1=OPEN_FLAGS, a2=MODES),
        "openat": depends(opens, a2=OPEN_FLAGS, a3=MODES),
        **each(depends(makes, a1=MODES), "creat mknod"),
        "mknodat": depends(makes, a2=MODES),
        **each(
            ALLOW, "fork vfork setrlimit landlock_add_rule landlock_create_ruleset landlock_restrict_self"
        ),
        **each(ALLOW, "setfsgid setfsuid setgid setregid setresgid setresuid setreuid setuid"),
        "clone": only(lambda flags: not flags & NEW_NAMESPACES, a0=CLONES),
        "prlimit64": only(lambda pid: pid == 0, a0=PIDS),
        # For any other process the call is skipped, and reports errno 0.
        "sched_setaffinity": depends(lambda pid: ALLOW if pid == 0 else ERRNO * (pid < 2**31), a0=PIDS),
        "setpriority": only(lambda which, who: which == who == 0, a0=range(3), a1=PIDS),
        **each(depends(own_group, a0=PIDS), "getpgid getsid"),
        "prctl": only(settings.__contains__, a0=[*SMALL, 0x53564D41, 0x59616D61]),
        "fcntl": only(controls.__contains__, a1=[*SMALL, *range(1024, 1040)]),
        "ioctl": only(terminal.__contains__, a1=[*range(0x5400, 0x5460), 0x802C542A, 0x8901, 0x40086602]),
        "socket": depends(new_socket, a0=range(47), a1=kinds, a2=[0, 6, 132, 262]),
        "socketpair": only(lambda family, kind: family == 1 and kind & 15 in (1, 5), a0=range(47), a1=kinds),
        **each(only(lambda flags: not flags & 0x20000000, a3=BITS), "sendto sendmmsg"),
        "sendmsg": only(lambda flags: not flags & 0x20000000, a2=BITS),
        "setsockopt": depends(lambda name: ERRNO if name == 13 else ALLOW if name < 128 else None, a2=SMALL),
        "kill": depends(lambda pid: ALLOW if abi >= 6 and 0 < pid < 2**31 else NOTIFY, a0=PIDS),
        **each(ALLOW if abi >= 6 else NOTIFY, "pidfd_open rt_sigqueueinfo rt_tgsigqueueinfo tgkill tkill"),
        **each(NOTIFY, f"{METADATA} bind connect listen lsetxattr setpgid setsid"),
        **each(ENOTSUP, "fallocate fgetxattr flistxattr fremovexattr fsetxattr getxattr lgetxattr"),
        **each(ENOTSUP, "listxattr llistxattr lremovexattr removexattr setxattr"),
        # The supervisor logs and refuses these.
        **each(
            NOTIFY,
            """
            acct add_key bpf chroot clock_settime delete_module fanotify_init finit_module fsmount fsopen
            init_module kcmp kexec_file_load kexec_load keyctl mount mount_setattr move_mount
            open_by_handle_at open_tree perf_event_open pidfd_getfd pivot_root process_vm_readv
            process_vm_writev ptrace quotactl reboot request_key setdomainname sethostname setns settimeofday
            swapoff swapon syslog umount2 unshare userfaultfd
            """,
        ),
    }


FILTERS = {
    "sealed": (sealing.walls, SEALED, TRAP),
    "supervisor": (filters.supervisor, SUPERVISOR, ENOSYS),
    **{
        f"body-abi{abi}-{watch}": (
            lambda machine, abi=abi, watch=watch: [
                filters.body(abi, machine),
                filters.notices(abi, watch, machine),
            ],
            body(abi, watch),
            ENOSYS,
        )
        for abi, watch in product((5, 6), ("nothing", "changes", "opens", "all"))
    },
}


class Stack:
    """Filters on top of each other. The kernel takes the action with the lowest signed value."""

    def __init__(self, built):
        self.programs = [Program(each.bpf) for each in (built if isinstance(built, list) else [built])]

    def run(self, *call):
        actions, seen = zip(*(program.run(*call) for program in reversed(self.programs)), strict=True)
        return min(actions, key=lambda action: (action ^ KILL) >> 16), set().union(*seen)


def name_of(machine, number):
    try:
        return pyseccomp.resolve_syscall(getattr(pyseccomp.Arch, machine), number).decode()
    except ValueError:
        return None


@pytest.mark.parametrize("machine", AUDIT)
@pytest.mark.parametrize("kind", FILTERS)
def test_every_call_number_gets_the_expected_action(kind, machine):
    build, expected, otherwise = FILTERS[kind]
    program, wrong = Stack(build(machine)), []
    for number in [*NUMBERS, X32 - 1]:
        rule = expected.get(name := name_of(machine, number))
        decide, values = rule if isinstance(rule, tuple) else (lambda rule=rule: rule, {})
        # The kernel ignores the upper half of each argument that is tested here, and so must the filter.
        for chosen, upper in product(product(*values.values()), (0, 0xA5 << 32) if values else (0,)):
            given = dict(zip(values, chosen, strict=True))
            action, seen = program.run(AUDIT[machine], number, [given.get(n, 0) | upper for n in range(6)])
            if action != (decide(*chosen) or otherwise) or not seen <= values.keys():
                wrong.append((name or number, given, hex(action)))
    assert wrong == []


@pytest.mark.parametrize("machine", AUDIT)
@pytest.mark.parametrize("kind", FILTERS)
def test_32_bit_x32_and_foreign_entries_kill_the_process(kind, machine):
    program = Stack(FILTERS[kind][0](machine))
    others = {*FOREIGN.values(), *AUDIT.values()} - {AUDIT[machine]}
    entries = list(product(others, NUMBERS))
    if machine == "X86_64":
        entries += [(AUDIT[machine], high | number) for high in (X32, 2**31) for number in NUMBERS]
    assert {program.run(*entry)[0] for entry in entries} == {KILL}


@pytest.mark.parametrize(
    ("machine", "numbers"),
    [("X86_64", (0, 41, 56, 59, 257, 425)), ("AARCH64", (63, 198, 220, 221, 56, 425))],
)
def test_the_names_of_the_calls_are_the_kernels(machine, numbers):
    names = ["read", "socket", "clone", "execve", "openat", "io_uring_setup"]
    assert [name_of(machine, number) for number in numbers] == names


def test_the_kernel_agrees_with_the_interpreter():
    """With the filter's own program, on calls that do nothing. Only x86-64 has the x32 entry."""
    machine = platform.machine().upper()
    script = """
import ctypes, sys
from skillcell_worker.confine import seccomp
from skillcell_worker.jail import filters
if sys.argv[1] == "confined":
    filters.supervisor().install()
sys.exit(ctypes.get_errno() if seccomp.libc.syscall(int(sys.argv[2]), 0, 0) < 0 else 0)
"""

    def status(how, number):
        return subprocess.run([sys.executable, "-c", script, how, str(number)]).returncode

    program = Program(filters.supervisor().bpf)
    for number in (seccomp.number("getpid"), seccomp.number("getsid"), X32 | 39):
        action = program.run(AUDIT[machine], number)[0]
        assert status("free", number) in ((0, 38) if number & X32 else (0,))
        assert status("confined", number) == {ALLOW: 0, ENOSYS: 38, KILL: -31}[action]
