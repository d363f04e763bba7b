"""`skillcell scan`: find every package under some paths, inspect each in a cell, and write a report."""
