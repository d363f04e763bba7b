"""What every other folder may use: errors, waiting, paths and text."""
