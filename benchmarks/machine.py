"""What the product asks of the machine: bandwidth, memory, threads and instruction sets.

Memory and instruction sets are measured in a child process, which runs this file.
"""

import os
import platform
import subprocess
import sys
import tempfile
import warnings
from importlib.metadata import version
from pathlib import Path

import scipy.sparse
import torch
from inputs import Matrix
from products import Case
from timing import OURS, Unavailable, burst

import sparsa


def described(*packages: str) -> str:
    """The line that stands above a run's figures."""
    versions = ", ".join(f"{name} {version(name)}" for name in packages)
    return f"{processor()}, {torch.get_num_threads()} threads, {sparsa._core.simd()}; {versions}."


def processor() -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    facts = {
        key.strip(): value.strip() for key, _, value in (line.partition(":") for line in lines)
    }
    if "model name" not in facts:
        return platform.processor()
    return f"{facts['model name']} (family {facts.get('cpu family')}, model {facts.get('model')})"


def bandwidth() -> float:
    """Bytes read and written in a second by `a + b` into an existing array, far out of cache."""
    a, b, out = torch.ones(3, 1 << 26)
    return 12 * len(a) / min(burst(lambda: torch.add(a, b, out=out)) for _ in range(5))


def least_traffic(a: Matrix, width: int) -> int:
    """The bytes that a step in single precision must move, if it touches each array once a pass."""
    rows, cols = a.shape
    forward = 2 * a.nnz + rows + (rows + cols) * width
    backward = 3 * a.nnz + cols + (rows + 2 * cols) * width
    return 4 * (forward + backward)


def least_memory(a: Matrix, width: int) -> int:
    """The bytes of a step's operands, result, gradients and structure in both directions."""
    return 4 * (5 * a.nnz + sum(a.shape) * (2 * width + 1))


def in_child(
    a: Matrix, width: int, contender: str, **environment: str
) -> tuple[float, float] | str:
    """The seconds and the peak bytes of a contender's step, or why there are none."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "matrix.npz")
        scipy.sparse.save_npz(path, a, compressed=False)
        command = [sys.executable, __file__, str(path), str(width), contender]
        printed = subprocess.check_output(command, env={**os.environ, **environment}, text=True)
    words = printed.split()
    return (float(words[0]), float(words[1])) if printed[0].isdigit() else printed.strip()


def identity_memory_in_child() -> int:
    return int(subprocess.check_output([sys.executable, __file__]))


def resident(field: str) -> int:
    status = Path("/proc/self/status")
    lines = status.read_text().splitlines() if status.exists() else []
    return next((1024 * int(line.split()[1]) for line in lines if line.startswith(field)), 0)


def identity_memory() -> int:
    """The bytes that it takes to differentiate the identity of order 200,000 times 8 columns."""
    for order in (8, 200_000):
        before = resident("VmRSS")
        a = sparsa.eye(order, layout="csr", requires_grad=True)
        (a @ torch.ones(order, 8)).sum().backward()
    return resident("VmHWM") - before


def measure(path: str, width: int, contender: str) -> str:
    a = scipy.sparse.load_npz(path)
    try:
        # A tiny step first, so that loading code does not count as the step's memory.
        Case(a[:64, :64], width).training()[contender]()()
        # Peers use the input's own arrays and Sparsa copies them, so only peers are charged them.
        given = 0 if contender == OURS else a.data.nbytes + a.indices.nbytes + a.indptr.nbytes
        before = resident("VmRSS") - given
        run = Case(a, width).training()[contender]()
        seconds = min(burst(run) for _ in range(4))
    except Unavailable as reason:
        return str(reason)
    return f"{seconds} {resident('VmHWM') - before}"


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    print(
        measure(sys.argv[1], int(sys.argv[2]), sys.argv[3]) if sys.argv[1:] else identity_memory()
    )
