"""Load third-party agent skills in fresh, kernel-confined processes."""
