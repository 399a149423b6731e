"""Times Sparsa beside its peers, each library in a process of its own."""

import argparse
import shutil
import sys
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import inputs
import machine
import report
import rows
from rows import Timing
from timing import OURS, Result, Started, Unavailable, interleaved
from workers import Worker
from works import OUR_PRODUCT, WORKS, Work

PACKAGES = "torch", "numpy", "scipy", "mkl", "aoclda", "suitesparse-graphblas"


class Benchmark(ExitStack):
    """Runs the chosen cases. Workers start on first use, and end with the `with` block."""

    def __init__(self, options: argparse.Namespace) -> None:
        super().__init__()
        self.options = options
        self.workers: dict[str, Worker] = {}

    def start(self, contender: str, arguments: tuple[Any, ...], used: set[Worker]) -> Started:
        module, function = contender.split(".")
        if module not in self.workers:
            python = shutil.which(self.options.dgl) if module == "dgl" else sys.executable
            if python is None:
                raise Unavailable("dgl is not installed")
            self.workers[module] = self.enter_context(Worker(module, python))
        used.add(self.workers[module])
        return self.workers[module].start(function, *arguments)

    def contest(self, work: Work, arguments: tuple[Any, ...]) -> dict[str, Result]:
        used: set[Worker] = set()
        contenders = {
            name: partial(self.start, contender, arguments, used)
            for name, contender in work.contenders.items()
            if name == OURS or _matches(self.options.peers, name)
        }
        results = interleaved(contenders, self.options.rounds, work.tolerance, [OUR_PRODUCT])
        for worker in used:
            worker.ask("clear")
        return results

    def cases(self, key: str, name: str, source: Any) -> Iterator[Timing]:
        work = WORKS[key]
        for width in (any(work.widths) and self.options.widths) or work.widths:
            for arguments in work.cases(source, width):
                results = self.contest(work, arguments)
                yield Timing(key, name, width, getattr(source, "nnz", None), results)

    def timings(self) -> Iterator[Timing]:
        is_wanted = partial(_matches, self.options.inputs)
        if on_matrices := [key for key in self.options.only if not WORKS[key].inputs]:
            for name, a in inputs.matrices(self.options.folder, is_wanted):
                for key in on_matrices:
                    yield from self.cases(key, name, a)
        for key in self.options.only:
            for name, source in WORKS[key].inputs.items():
                if is_wanted(name):
                    yield from self.cases(key, name, source)


def _matches(parts: list[str] | None, name: str) -> bool:
    return parts is None or any(part.lower() in name.lower() for part in parts)


def _line(timing: Timing) -> str:
    times = (
        f"{name} {result if isinstance(result, str) else f'{1000 * result:.3g}'}"
        for name, result in timing.results.items()
    )
    speed = f" ({ratio:.2f}×)" if (ratio := timing.ratio()) else ""
    return f"{timing.work}, {timing}{speed}, ms: {'; '.join(times)}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("folder", nargs="?", type=Path, help="Matrix Market files, used beside generated meshes")
    add("--only", nargs="+", choices=WORKS, default=list(WORKS), help="the works to time")
    add("--inputs", nargs="+", metavar="TEXT", help="only inputs with one of these in their name")
    add("--peers", nargs="*", metavar="TEXT", help="only peers with one of these in their name")
    add("--widths", nargs="+", type=int, help="widths or batch sizes, in place of the usual ones")
    add("--rounds", type=int, default=5, help="how many turns each contender gets in a case")
    add("--dgl", default=f"{sys.prefix}/dgl/bin/python", metavar="PYTHON", help="one that has DGL")
    add("--write", type=Path, metavar="PAGE", help="rewrite this page's tables, and its chart")
    options = parser.parse_args()

    timings = []
    with Benchmark(options) as benchmark:
        for timing in benchmark.timings():
            print(_line(timing), flush=True)
            timings.append(timing)
    if not timings:
        parser.error("no case matches the options")
    sections = {"overview": rows.overview(timings), "absences": rows.absences(timings)}
    print("", *sections.values(), sep="\n\n")
    if options.write:
        sections["machine"] = machine.described(*PACKAGES)
        sections["products"] = rows.by_input(timings, "product")
        report.write(options.write, sections)
        rows.chart(timings, options.write.with_suffix(".png"))


if __name__ == "__main__":
    main()
