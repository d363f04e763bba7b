"""The system calls of a body and of its supervisor, by purpose. Any other fails with ENOSYS.

ENOSYS is what makes a C library fall back from a new call (clone3, openat2, io_uring) to one listed here.
"""

import errno
import fcntl
import os
import socket
import termios
from collections.abc import Iterable
from typing import Literal

from skillcell_worker.confine.seccomp import ALLOW, NOTIFY, Filter, Masked, Rule, equal, fail

SIGNAL_SCOPE_ABI = 6

# Calls that the supervisor answers
METADATA = "chmod fchmod fchmodat fchmodat2 chown lchown fchown fchownat utimensat"
SIGNALS = "tkill tgkill rt_sigqueueinfo rt_tgsigqueueinfo pidfd_open"
GROUPS = "setsid setpgid"
FORBIDDEN = (
    "ptrace process_vm_readv process_vm_writev pidfd_getfd kcmp mount umount2 pivot_root chroot unshare "
    "fsopen fsmount move_mount open_tree mount_setattr open_by_handle_at bpf perf_event_open userfaultfd "
    "keyctl add_key request_key init_module finit_module delete_module kexec_load kexec_file_load reboot "
    "swapon swapoff settimeofday clock_settime sethostname setdomainname syslog acct quotactl "
    "fanotify_init setns"
)
# Under a grant the supervisor makes these calls itself. It lets any other proceed, for Landlock to decide.
OPENS = "open openat creat mknod mknodat"
CHANGES = (
    "mkdir mkdirat rmdir unlink unlinkat rename renameat renameat2 symlink symlinkat link linkat truncate"
)
LOOKS = "stat lstat newfstatat statx access faccessat faccessat2"
PROGRAMS = "execve execveat"

Watch = Literal["nothing", "changes", "opens", "all"]
"""Which uses of a path the supervisor sees. Each holds the one before."""

_NAMESPACES = 0x7E020000
# A Python that was built against an old C library has no names for these.
O_TMPFILE, _MSG_FASTOPEN, _F_OFD_LOCKS = 0o20000000, 0x20000000, (36, 37, 38)
_CREATES = os.O_CREAT | O_TMPFILE
WRITES = os.O_WRONLY | os.O_RDWR | os.O_TRUNC
_SET_ID = 0o6000
_SOCKET_TYPE = 0xF
_TCGETS2 = 0x802C542A
_PID_BITS = 22
_OPTION_BITS = (1, 2, 4, 8, 16, 32, 64)


def _each(calls: str, argument: int, values: Iterable[int], action: int = ALLOW) -> list[Rule]:
    return [Rule(calls, action, (equal(argument, value),)) for value in values]


def _without(argument: int, bits: int) -> tuple[Masked]:
    return (Masked(argument, bits, 0),)


def _socket(calls: str, family: int, kind: int, *more: Masked, action: int = ALLOW) -> Rule:
    return Rule(calls, action, (equal(0, family), Masked(1, _SOCKET_TYPE, kind), *more))


def _some_process(calls: str, action: int) -> list[Rule]:
    """Rules for a first argument above 0."""
    return [Rule(calls, action, (Masked(0, 1 << 31 | 1 << bit, 1 << bit),)) for bit in range(_PID_BITS)]


_EVERY_PROCESS = (
    # Memory
    Rule("brk mmap munmap mremap mprotect madvise msync mincore membarrier mlock munlock"),
    Rule("get_mempolicy set_mempolicy mbind pkey_alloc pkey_free pkey_mprotect"),
    # Open descriptors
    Rule("read write readv writev pread64 pwrite64 preadv pwritev preadv2 pwritev2 lseek close close_range"),
    Rule("dup dup2 dup3 pipe pipe2 sendfile splice tee copy_file_range ftruncate fsync fdatasync flock"),
    Rule("fstat fstatfs getdents getdents64 fadvise64 readahead sync_file_range"),
    # Waiting, and the time
    Rule(
        "poll ppoll select pselect6 epoll_create epoll_create1 epoll_ctl epoll_wait epoll_pwait epoll_pwait2"
    ),
    Rule("eventfd eventfd2 timerfd_create timerfd_settime timerfd_gettime futex sched_yield pause"),
    Rule("clock_gettime clock_getres gettimeofday time times nanosleep clock_nanosleep restart_syscall"),
    Rule("alarm getitimer setitimer timer_create timer_settime timer_gettime timer_getoverrun timer_delete"),
    # Its own signals, threads and children
    Rule("rt_sigaction rt_sigprocmask rt_sigreturn rt_sigpending rt_sigsuspend rt_sigtimedwait sigaltstack"),
    Rule("signalfd signalfd4 set_tid_address set_robust_list rseq arch_prctl wait4 waitid exit exit_group"),
    # Facts about itself and the machine
    Rule("getpid getppid gettid getpgrp getuid geteuid getgid getegid getresuid getresgid getgroups capget"),
    Rule("getrlimit getrusage getpriority uname sysinfo getcpu getrandom getcwd umask"),
    Rule("sched_getaffinity sched_getparam sched_getscheduler sched_get_priority_max sched_get_priority_min"),
    # Sockets that it already has
    Rule("recvfrom recvmsg recvmmsg shutdown getsockname getpeername getsockopt accept accept4"),
    Rule("readlink readlinkat statfs chdir fchdir"),
)

_BODY = (
    # Children. None gets a namespace, which would give it capabilities.
    Rule("fork vfork"),
    Rule("clone", when=_without(0, _NAMESPACES)),
    # Limits and scheduling: only its own
    Rule("setrlimit"),
    *_each("prlimit64 sched_setaffinity getpgid getsid", 0, [0]),
    *_some_process("sched_setaffinity", fail(0)),  # Only a hint, and thread pools complain of an error.
    Rule("setpriority", when=(equal(0, os.PRIO_PROCESS), equal(1, 0))),
    # Without capabilities these can only keep the identity that it has. Make and posix_spawn do so.
    Rule("setuid setgid setreuid setregid setresuid setresgid setfsuid setfsgid"),
    # PDEATHSIG, names, no_new_privs and reading settings. Not DUMPABLE, which would blind the supervisor.
    *_each("prctl", 0, (1, 2, 3, 15, 16, 21, 23, 38, 39, 0x53564D41)),
    # Walls of its own, and the last of ours
    Rule("landlock_create_ruleset landlock_add_rule landlock_restrict_self"),
    # Not F_SETOWN, F_SETSIG, leases or F_NOTIFY, which signal or stall other processes.
    *_each("fcntl", 1, (fcntl.F_DUPFD, fcntl.F_DUPFD_CLOEXEC, fcntl.F_GETFD, fcntl.F_SETFD, fcntl.F_GETFL)),
    *_each("fcntl", 1, (fcntl.F_SETFL, fcntl.F_GETLK, fcntl.F_SETLK, fcntl.F_SETLKW, fcntl.F_GETPIPE_SZ)),
    *_each("fcntl", 1, _F_OFD_LOCKS),
    *_each("ioctl", 1, (termios.FIONREAD, termios.FIONBIO, termios.FIOCLEX, termios.FIONCLEX)),
    *_each("ioctl", 1, (termios.TCGETS, _TCGETS2, termios.TIOCGWINSZ, termios.TIOCGPGRP)),
    # Stream sockets, which go nowhere until the supervisor connects them. A datagram needs no connection.
    *(
        _socket("socket", family, socket.SOCK_STREAM, equal(2, protocol))
        for family in (socket.AF_INET, socket.AF_INET6)
        for protocol in (0, socket.IPPROTO_TCP)
    ),
    _socket("socket socketpair", socket.AF_UNIX, socket.SOCK_STREAM),
    _socket("socketpair", socket.AF_UNIX, socket.SOCK_SEQPACKET),
    _socket("socket", socket.AF_INET, socket.SOCK_DGRAM, action=NOTIFY),
    _socket("socket", socket.AF_INET6, socket.SOCK_DGRAM, action=fail(errno.EACCES)),
    # SO_LINGER is ignored. Such a socket, passed to the host, would stall the thread that had to close it.
    *(
        Rule("setsockopt", when=(Masked(2, 0xFFFFFF80 | bit, ~socket.SO_LINGER & bit),))
        for bit in _OPTION_BITS
    ),
    Rule("setsockopt", fail(0), (equal(2, socket.SO_LINGER),)),
    Rule("sendto sendmmsg", when=_without(3, _MSG_FASTOPEN)),
    Rule("sendmsg", when=_without(2, _MSG_FASTOPEN)),
    Rule("connect bind listen", NOTIFY),
    # Landlock covers neither metadata nor extended attributes. `lsetxattr` carries hints: see script.py.
    Rule(f"{METADATA} lsetxattr", NOTIFY),
    Rule("getxattr lgetxattr fgetxattr listxattr llistxattr flistxattr", fail(errno.ENOTSUP)),
    Rule("setxattr fsetxattr removexattr lremovexattr fremovexattr", fail(errno.ENOTSUP)),
    # It would fill a disk faster than the supervisor looks.
    Rule("fallocate", fail(errno.ENOTSUP)),
    # No process leaves the group, so that one signal ends them all.
    Rule(GROUPS, NOTIFY),
    *_some_process("getpgid getsid", NOTIFY),
    Rule(FORBIDDEN, NOTIFY),
)

_SUPERVISOR = (
    Rule(f"open openat openat2 {LOOKS} {METADATA} fcntl ioctl prlimit64 prctl"),
    # Changing what is under a grant, and removing the scratch folder
    Rule("mkdirat symlinkat linkat rmdir unlink unlinkat rename renameat renameat2"),
    # The proxy, with its threads and the resolver
    Rule("socket socketpair connect bind listen setsockopt sendto sendmsg sendmmsg"),
    Rule("clone", when=(Masked(0, 0x10000 | _NAMESPACES, 0x10000),)),
    Rule("kill tgkill getpgid"),
)


def _files(watch: Watch) -> list[Rule]:
    """No file is made set-user-ID, since it may outlast the jail."""
    changing = ALLOW if watch == "nothing" else NOTIFY
    reading = NOTIFY if watch in ("opens", "all") else ALLOW
    rules = [
        Rule(CHANGES, changing),
        Rule(PROGRAMS, reading),
        Rule(LOOKS, NOTIFY if watch == "all" else ALLOW),
        Rule("creat mknod", changing, _without(1, _SET_ID)),
        Rule("mknodat", changing, _without(2, _SET_ID)),
    ]
    for call, flags in (("open", 1), ("openat", 2)):
        rules.append(Rule(call, reading, _without(flags, _CREATES | WRITES)))
        rules += [Rule(call, changing, (Masked(flags, _CREATES | bit, bit),)) for bit in _bits(WRITES)]
        rules += [
            Rule(call, changing, (Masked(flags, bit, bit), *_without(flags + 1, _SET_ID)))
            for bit in _bits(_CREATES)
        ]
    return rules


def _bits(flags: int) -> list[int]:
    return [1 << bit for bit in range(32) if flags >> bit & 1]


def _signals(abi: int) -> list[Rule]:
    if abi < SIGNAL_SCOPE_ABI:
        return [Rule(f"kill {SIGNALS}", NOTIFY)]
    to_group = [Rule("kill", NOTIFY, (equal(0, 0),)), Rule("kill", NOTIFY, (Masked(0, 1 << 31, 1 << 31),))]
    return [Rule(SIGNALS), *_some_process("kill", ALLOW), *to_group]


def body(abi: int, architecture: str | None = None) -> Filter:
    """The allowlist, which a spare takes on. It leaves to `notices` all that the supervisor must see."""
    rules = (*_EVERY_PROCESS, *_BODY, *_files("nothing"), *_signals(abi), Rule("seccomp"))
    allowed = (rule._replace(action=ALLOW) if rule.action == NOTIFY else rule for rule in rules)
    return Filter(allowed, fail(errno.ENOSYS), architecture)


def notices(abi: int, watch: Watch, architecture: str | None = None) -> Filter:
    """The second filter, which depends on the job. It is short, since a run waits while it is installed."""
    rules = [rule for rule in (*_BODY, *_files(watch), *_signals(abi)) if rule.action == NOTIFY]
    return Filter([*rules, Rule("seccomp", fail(errno.ENOSYS))], ALLOW, architecture)


def supervisor(architecture: str | None = None) -> Filter:
    return Filter((*_EVERY_PROCESS, *_SUPERVISOR), fail(errno.ENOSYS), architecture)
