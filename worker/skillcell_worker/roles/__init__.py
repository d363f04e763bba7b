"""One module for each fork server.

A role defines `prepare()`, which runs once in the server, and `serve(sock, warm)`, which runs in each
cell. It may also define `STOP_SIGNAL`, `reaped(pid)` and `finish()`.
"""
