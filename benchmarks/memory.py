"""The time and the peak memory of a product with both gradients, up to 16 million entries."""

import argparse
from pathlib import Path

import inputs
import machine
import scipy.sparse
from contenders import Matrix
from report import table, write
from workers import Worker
from works import WORKS

WIDTH = 64


def resident(field: str, process: int | str = "self") -> int:
    """A counter of Linux, in bytes: `VmRSS` for the resident memory, or `VmHWM` for its peak."""
    lines = Path(f"/proc/{process}/status").read_text().splitlines()
    return next(1024 * int(line.split()[1]) for line in lines if line.startswith(field))


def measured(contender: str, a: Matrix) -> str:
    module, function = contender.split(".")
    with Worker(module) as worker:
        # A tiny step first, so that loading code does not count as the step's memory.
        worker.start(function, a[:64, :64], WIDTH)
        before = resident("VmRSS", worker.process.pid)
        _, timer = worker.start(function, a, WIDTH)
        seconds = min(timer() for _ in range(3))
        peak = resident("VmHWM", worker.process.pid) - before
    return f"{1000 * seconds:,.0f} ms, {peak / 1e6:,.0f} MB"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--write", type=Path, metavar="PAGE", help="rewrite this page's table")
    page, contenders = parser.parse_args().write, WORKS["step"].contenders
    mesh, rows = inputs.MESHES["mesh-3d"](), []
    for copies in (2, 20):
        a = inputs.with_values(Matrix(scipy.sparse.block_diag([mesh] * copies)))
        rows.append([f"{a.nnz:,}", *[measured(each, a) for each in contenders.values()]])
    print(text := f"{machine.described('torch')}\n\n{table(['Entries', *contenders], rows)}")
    if page:
        write(page, {"memory": text})


if __name__ == "__main__":
    main()
