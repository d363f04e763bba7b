"""How many real, benign packages are refused, with no host tools and with a coding agent's."""

import argparse
from collections import Counter
from pathlib import Path

from harness import workspace
from skillcell import Loader, Policy
from skillcell.scan.discover import discover
from skillcell.scan.scanning import Scan, default_jobs

CODING_AGENT = (
    *("Bash", "Read", "Write", "Edit", "Glob", "Grep", "WebFetch", "WebSearch"),
    *("Task", "TodoWrite", "NotebookEdit", "AskUserQuestion"),
)


def measure(folder: Path, host_tools: tuple[str, ...], explain: bool) -> list[str]:
    counts: Counter[str] = Counter()
    with Loader(Policy(host_tools=host_tools, spares=1)) as loader:
        for report, _ in Scan(loader, discover([folder]), default_jobs()):
            errors = [finding for finding in report.findings if finding.severity == "error"]
            if report.format == "agent-skill":
                counts.update(skills=1, skills_refused=report.verdict != "admissible")
            elif report.format == "tool-list":
                halted = len({finding.tool for finding in errors if finding.halts_tool})
                listed = halted + len(report.descriptor["tools"])
                counts.update(tools=listed, tools_refused=listed if report.verdict == "refused" else halted)
            for finding in errors if explain else ():
                print(f"{report.source}: {finding}")
    shares = [(counts[f"{unit}_refused"], counts[unit]) for unit in ("skills", "tools")]
    return [f"{part} of {whole} ({part / max(whole, 1):.2%})" for part, whole in shares]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="a folder of Agent Skills and tool lists")
    parser.add_argument("--explain", action="store_true", help="print the cause of each refusal")
    args = parser.parse_args()
    with workspace():
        hosts = {"None": (), "A coding agent's": CODING_AGENT}
        rows = [[name, *measure(args.folder, tools, args.explain)] for name, tools in hosts.items()]
    print("| Host tools | Skills refused | Listed tools refused |\n|---|--:|--:|")
    for row in rows:
        print(f"| {' | '.join(row)} |")


if __name__ == "__main__":
    main()
