"""The untrusted side: the fork server, confinement, formats, text checks and running bodies."""
