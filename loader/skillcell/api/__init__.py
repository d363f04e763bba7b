"""What a host program uses."""
