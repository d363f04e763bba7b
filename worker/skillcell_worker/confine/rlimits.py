"""The limits that every cell inherits from its fork server."""

import resource


def install(memory: int) -> None:
    """`memory` is what a cell may take beyond what the server has, or 0 for any."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if memory:
        with open("/proc/self/statm", "rb") as sizes:
            limit = int(sizes.read().split()[0]) * resource.getpagesize() + memory
        hard = resource.getrlimit(resource.RLIMIT_AS)[1]
        limit = limit if hard == resource.RLIM_INFINITY else min(limit, hard)
        resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
