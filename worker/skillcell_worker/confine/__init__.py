"""The walls that every cell has, and a sealed cell's allowlist."""
