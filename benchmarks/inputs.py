"""The matrices of the benchmark, as SciPy CSR arrays."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import scipy.sparse

import sparsa

Matrix = scipy.sparse.csr_array


def with_values(structure: Matrix) -> Matrix:
    """32-bit indices, and random values, so that results are comparable whatever the file held."""
    structure.sum_duplicates()
    values = np.random.default_rng(0).random(structure.nnz, np.float32) + np.float32(0.5)
    arrays = (values, structure.indices.astype(np.int32), structure.indptr.astype(np.int32))
    return Matrix(arrays, shape=structure.shape)


def mesh(entries: int) -> Matrix:
    """A 27-point stencil on a cube, with at least this many entries."""
    side = int(np.ceil((entries ** (1 / 3) + 2) / 3))
    line = scipy.sparse.diags_array([1, 1, 1], offsets=[-1, 0, 1], shape=(side, side), dtype="i1")
    return with_values(scipy.sparse.kron(scipy.sparse.kron(line, line, "csr"), line, "csr"))


def power_law(entries: int) -> Matrix:
    """A directed graph of mean degree 20 whose degrees follow a power law, in random order."""
    rng, nodes = np.random.default_rng(0), entries // 20
    names = rng.permutation(nodes).astype(np.int32)
    ends = [
        names[(rng.random(entries * 21 // 20) ** 2.5 * nodes).astype(np.int32)] for _ in range(2)
    ]
    return with_values(Matrix((np.ones(len(ends[0]), bool), ends), shape=(nodes, nodes)))


def pruned(rows: int, cols: int, density: float) -> Matrix:
    return with_values(Matrix(np.random.default_rng(0).random((rows, cols)) < density))


def generate(folder: Path) -> None:
    """Writes three matrices, for a run that is given none."""
    made = {"mesh": mesh(300_000), "graph": power_law(300_000), "pruned": pruned(1024, 2048, 0.1)}
    for name, a in made.items():
        sparsa.save(folder / f"{name}.mtx.gz", sparsa.to_sparse(a))


def real_matrices(folder: Path) -> Iterator[tuple[str, Path, Matrix]]:
    """The real-valued matrices and the graphs under `folder`, with their names and files."""
    for path in sorted(folder.rglob("*")):
        name, _, extension = path.name.lower().rpartition(".mtx")
        if not name or extension not in ("", ".gz") or name.startswith("features"):
            continue
        try:
            tensor = sparsa.load(path)
        except ValueError:
            continue
        if tensor.ndim == 2 and tensor.nnz >= 1000 and tensor.dtype.kind != "c":
            yield (
                path.parent.name if name == "adjacency" else name,
                path,
                with_values(tensor.to_scipy().tocsr()),
            )
