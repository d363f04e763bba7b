"""From a path to a decision."""
