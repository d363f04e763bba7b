"""What is kept on disk: the lock, the log, the cache, packages' files and their runtimes."""
