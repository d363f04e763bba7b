"""What the host and its cells must work out alike. No I/O."""
