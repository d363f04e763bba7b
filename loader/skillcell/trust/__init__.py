"""Every decision of trust, and the types that it is made on. No I/O."""
