"""What the host and a cell agree on: messages, limits and the phases of a cell. No I/O."""
