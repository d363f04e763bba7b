"""Reading a package's Python: handlers, schemas and the sealed dialect. Nothing of it executes."""
