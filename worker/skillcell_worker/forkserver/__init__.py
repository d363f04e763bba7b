"""The process that forks the cells of one role.

A role is a module that defines `prepare()`, which runs once in the server, and `serve(sock, warm)`, which
runs in each cell. It may also define `STOP_SIGNAL`, `fork()`, `reaped(pid)` and `finish()`.
"""
