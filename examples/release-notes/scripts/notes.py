import sys
from pathlib import Path

source, target = map(Path, sys.argv[1:])
changes = [line.strip() for line in source.read_text().splitlines() if line.strip()]
target.write_text("".join(f"- {change[0].upper()}{change[1:]}\n" for change in changes))
print(f"{len(changes)} changes")
