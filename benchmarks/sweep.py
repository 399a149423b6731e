"""Looks for cliffs: times every operation in every mode beside the obvious alternative.

    python benchmarks/sweep.py                       # about two minutes
    python benchmarks/sweep.py matmul --group JAX    # only some operations, or some groups
    python benchmarks/sweep.py --all                 # every operation in the modes that compile
    python benchmarks/sweep.py --rust --write docs/performance.md

It prints the worst ratios first. A ratio is Sparsa's time over the alternative's, so above 1 is
slower. `sweep_table.py` compares each operation of the tests' table with itself in other modes,
layouts and strides, and `sweep_peers.py` compares the common ones with other libraries.
"""

import argparse
import itertools
import re
import statistics
import subprocess
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path

import sweep_peers
import sweep_table
from sweep_cases import ROOT, Row, Selection


def rust_rows(selection: Selection) -> Iterator[Row]:
    command = ["cargo", "bench", "-q", "-p", "sparsa", "--bench", "sweep"]
    output = subprocess.run(command, check=True, cwd=ROOT, stdout=subprocess.PIPE, text=True)
    for line in output.stdout.splitlines():
        _, ours, other, group, operation, variant = (cell.strip() for cell in line.split("|"))
        if selection.takes(group, operation):
            yield Row(group, operation, variant, float(ours) / 1e6, float(other) / 1e6)


def duration(seconds: float) -> str:
    return f"{seconds * 1e3:.1f} ms" if seconds >= 1e-3 else f"{seconds * 1e6:.0f} µs"


def listed(row: Row) -> str:
    times = f"{duration(row.ours):>10} {duration(row.other):>10}"
    return f"{row.ratio:7.2f} {times}  {row.operation}, {row.variant} [{row.group}]"


def summary(rows: list[Row]) -> str:
    """A Markdown table with a line for each group. `rows` are sorted, the worst first."""
    lines = [
        "| Comparison | Cases | Mean ratio | Worst ratio | Worst case |",
        "|---|--:|--:|--:|---|",
    ]
    for group in sorted({row.group for row in rows}):
        own = [row for row in rows if row.group == group]
        mean, worst = statistics.geometric_mean(row.ratio for row in own), own[0]
        case = f"`{worst.operation}`, {worst.variant}: {duration(worst.ours)}"
        lines.append(f"| {group} | {len(own)} | {mean:.2f} | {worst.ratio:.1f} | {case} |")
    return "\n".join(lines)


def write(path: Path, table: str) -> None:
    section = re.compile(r"(?<=<!-- sweep -->).*?(?=<!-- end -->)", re.DOTALL)
    text, count = section.subn(lambda _: f"\n{table}\n", path.read_text())
    if count != 1:
        sys.exit(f"{path} needs one section between <!-- sweep --> and <!-- end -->")
    path.write_text(text)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("operations", nargs="?", default="", help="a regex for operation names")
    parser.add_argument("--group", default="", help="a regex for the names of comparisons")
    parser.add_argument("--all", action="store_true", help="compile every operation, not a sample")
    parser.add_argument("--rust", action="store_true", help="also build and run the Rust bench")
    parser.add_argument("--top", type=int, default=40, help="how many cases to list")
    parser.add_argument("--write", type=Path, help="a page that gets the summary")
    args = parser.parse_args()

    warnings.simplefilter("ignore")
    selection = Selection(args.operations, args.group, args.all or bool(args.operations))
    sources = [sweep_peers.rows, sweep_table.rows, *([rust_rows] if args.rust else [])]
    found = itertools.chain.from_iterable(source(selection) for source in sources)
    rows = sorted(found, key=lambda row: -row.ratio)
    print(f"{'ratio':>7} {'Sparsa':>10} {'other':>10}", *map(listed, rows[: args.top]), sep="\n")
    print(f"\n{summary(rows)}")
    if args.write:
        write(args.write, summary(rows))


if __name__ == "__main__":
    main()
