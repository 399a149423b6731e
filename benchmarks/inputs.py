"""The matrices of the benchmark, as SciPy CSR arrays."""

import functools
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from contenders import Matrix
from scipy.sparse.csgraph import reverse_cuthill_mckee
from scipy.spatial import Delaunay

import sparsa


def with_values(structure: Matrix) -> Matrix:
    """32-bit indices, and random values, so that results are comparable whatever the file held."""
    structure.sum_duplicates()
    values = np.random.default_rng(0).random(structure.nnz, np.float32) + np.float32(0.5)
    arrays = (values, structure.indices.astype(np.int32), structure.indptr.astype(np.int32))
    return Matrix(arrays, shape=structure.shape)


@functools.cache
def delaunay(points: int, dimensions: int) -> Matrix:
    """The pattern of linear finite elements on random points, which are numbered as drawn."""
    cells = Delaunay(np.random.default_rng(0).random((points, dimensions))).simplices
    ends = np.repeat(cells, dimensions + 1, 1).ravel(), np.tile(cells, dimensions + 1).ravel()
    return with_values(Matrix((np.ones(len(ends[0]), bool), ends), shape=(points, points)))


def banded(a: Matrix) -> Matrix:
    order = reverse_cuthill_mckee(a, symmetric_mode=True)
    return with_values(a[order][:, order])


MESHES: dict[str, Callable[[], Matrix]] = {
    "mesh-2d": lambda: banded(delaunay(100_000, 2)),
    "mesh-3d": lambda: banded(delaunay(50_000, 3)),
    "shuffled-2d": lambda: delaunay(100_000, 2),
    "shuffled-3d": lambda: delaunay(50_000, 3),
}


def real_matrices(
    folder: Path, is_wanted: Callable[[str], bool] = bool
) -> Iterator[tuple[str, Path, Matrix]]:
    """The real-valued matrices and the graphs under `folder`, with their names and files."""
    for path in sorted(folder.rglob("*")):
        name, _, extension = path.name.lower().rpartition(".mtx")
        if not name or extension not in ("", ".gz") or name.startswith("features"):
            continue
        if not is_wanted(name := path.parent.name if name == "adjacency" else name):
            continue
        try:
            tensor = sparsa.load(path)
        except ValueError:
            continue
        if tensor.ndim == 2 and tensor.nnz >= 1000 and tensor.dtype.kind != "c":
            yield name, path, with_values(tensor.to_scipy().tocsr())


def matrices(folder: Path | None, is_wanted: Callable[[str], bool]) -> Iterator[tuple[str, Matrix]]:
    """The matrices under `folder`, and then the generated meshes."""
    for name, _, a in real_matrices(folder, is_wanted) if folder else ():
        yield name, a
    yield from ((name, make()) for name, make in MESHES.items() if is_wanted(name))
