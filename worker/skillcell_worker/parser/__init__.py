"""The cells that read a package. Nothing of it executes here."""
