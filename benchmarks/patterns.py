"""Operations on a pattern never seen before, beside SciPy's."""

import statistics
import time
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch
from inputs import Matrix, power_law
from timing import BURST, OURS, ROUNDS, Result, contest

import sparsa

Results = dict[str, Result]


class Operands:
    """What the operations take, in one library. The matrices are new each time they are read."""

    def __init__(self, a: Matrix, matrix: Callable[[Any], Any], array: Callable[..., Any]) -> None:
        (self.m, self.n), rng = a.shape, np.random.default_rng(0)
        self.matrix, self.sources = matrix, {"a": a}
        self.sources["b"] = a[np.roll(np.arange(self.m), 1)]
        self.sources["eye"] = sp.eye_array(self.m, self.n, dtype=a.dtype, format="csr")
        self.sources["t"] = a.T.tocsr()
        order, coo = min(a.shape), a.tocoo()
        pairs = rng.integers(a.nnz, size=(2, a.nnz // 20))
        pairs[1, ::2] = pairs[0, ::2]
        self.element = int(coo.row[a.nnz // 2]), int(coo.col[a.nnz // 2])
        self.i, self.j = array(coo.row[pairs[0]].astype(int)), array(coo.col[pairs[1]].astype(int))
        self.rows, self.mask = (
            array(rng.integers(self.m, size=512)),
            array(rng.random(self.m) < 0.5),
        )
        self.columns = array(np.sort(rng.permutation(self.n)[: self.n // 10]))
        self.subset = array(rng.permutation(order)[: order // 6])
        self.p, self.q = (array(rng.permutation(size)) for size in a.shape)
        self.y, self.x = (array(rng.random(size, np.float32)) for size in a.shape)
        self.small = a[:30, :30]

    def renew(self, names: str) -> None:
        for name in names.split():
            if name == "graphs":
                self.graphs = [self.matrix(self.small) for _ in range(max(2, self.m // 300))]
            else:
                setattr(self, name, self.matrix(self.sources[name]))


Operation = Callable[[Any], Any]

# The matrices that each reads, ours, and SciPy's where it is written otherwise.
OPERATIONS: dict[str, tuple[str, Operation] | tuple[str, Operation, Operation]] = {
    "A + B": ("a b", lambda o: o.a + o.b),
    "A * B": ("a b", lambda o: o.a * o.b),
    "A + I": ("a eye", lambda o: o.a + o.eye),
    "A + B.T": ("b t", lambda o: o.b + o.t.T),
    "rows scaled": ("a", lambda o: o.a * o.y[:, None]),
    "512 rows": ("a", lambda o: o.a[o.rows]),
    "row slice": ("a", lambda o: o.a[o.m // 4 : o.m // 2]),
    "rows by mask": ("a", lambda o: o.a[o.mask]),
    "chosen columns": ("a", lambda o: o.a[:, o.columns]),
    "column slice": ("a", lambda o: o.a[:, o.n // 4 : o.n // 2]),
    "A[s][:, s]": ("a", lambda o: o.a[o.subset][:, o.subset]),
    "permutation": ("a", lambda o: o.a[o.p][:, o.q]),
    "one element": ("a", lambda o: o.a[o.element]),
    "pairs": ("a", lambda o: o.a[o.i, o.j]),
    "diagonal": ("a", lambda o: o.a.diagonal()),
    "triu": ("a", lambda o: o.a.triu(), lambda o: sp.triu(o.a, format=o.a.format)),
    "cat rows": ("a b", lambda o: sparsa.cat([o.a, o.b]), lambda o: sp.vstack([o.a, o.b])),
    "cat columns": ("a b", lambda o: sparsa.cat([o.a, o.b], 1), lambda o: sp.hstack([o.a, o.b])),
    "block_diag": (
        "graphs",
        lambda o: sparsa.block_diag(o.graphs),
        lambda o: sp.block_diag(o.graphs, o.graphs[0].format),
    ),
    "A @ x": ("a", lambda o: o.a @ o.x),
    "A.T @ x": ("a", lambda o: o.a.T @ o.y),
    "other compression": (
        "a",
        lambda o: o.a.to_sparse(layout="csr" if o.a.layout == "csc" else "csc"),
        lambda o: o.a.asformat("csr" if o.a.format == "csc" else "csc"),
    ),
    "row sums": ("a", lambda o: o.a.sum(1)),
    "column sums": ("a", lambda o: o.a.sum(0)),
    "row maxima": ("a", lambda o: o.a.amax(1), lambda o: o.a.max(axis=1)),
    "prune": ("a", lambda o: o.a.prune(1), lambda o: _pruned(o.a)),
}


# Comparisons, choices and updates, in the same form.
EVERYDAY: dict[str, tuple[str, Operation] | tuple[str, Operation, Operation]] = {
    "A > 1": ("a", lambda o: o.a > 1),
    "A != B": ("a b", lambda o: o.a != o.b),
    "maximum": ("a b", lambda o: o.a.maximum(o.b)),
    "filter": ("a", lambda o: o.a.filter(o.a > 1), lambda o: o.a * (o.a > 1)),
    "masked_fill": (
        "a b",
        lambda o: o.a.masked_fill(o.b > 1, 0),
        lambda o: o.a - o.a * (o.b > 1),
    ),
    "A[A > 1]": ("a", lambda o: o.a[o.a > 1]),
    "keep_topk": ("a", lambda o: o.a.keep_topk(3), lambda o: _top(o.a, 3)),
    "argmax": ("a", lambda o: o.a.argmax(axis=1)),
    "nonzero": ("a", lambda o: o.a.nonzero(as_tuple=True)[1], lambda o: o.a.nonzero()[1]),
    "count_nonzero": ("a", lambda o: o.a.count_nonzero(axis=1)),
    "var": ("a", lambda o: o.a.var(1, ddof=0), lambda o: (o.a**2).mean(1) - o.a.mean(1) ** 2),
    "normalize": (
        "a",
        lambda o: o.a.normalize(),
        lambda o: o.a / np.sqrt((o.a**2).sum(1)).clip(1e-12)[:, None],
    ),
    "index_put": (
        "a",
        lambda o: o.a.index_put((o.i, o.j), 1, accumulate=True),
        lambda o: o.a + sp.coo_array((np.ones(len(o.i), o.a.dtype), (o.i, o.j)), o.a.shape),
    ),
    "diagonal_scatter": ("a", lambda o: o.a.diagonal_scatter(2), lambda o: _with_diagonal(o.a, 2)),
    "block": (
        "a b",
        lambda o: sparsa.block([[o.a, o.b], [o.b, None]]),
        lambda o: sp.block_array([[o.a, o.b], [o.b, None]], format=o.a.format),
    ),
}


def _top(a: Matrix, k: int) -> Matrix:
    a = a.tocoo()
    order = np.lexsort((-a.data, a.row))
    kept = order[np.arange(a.nnz) - np.searchsorted(a.row, a.row) < k]
    return sp.csr_array((a.data[kept], (a.row[kept], a.col[kept])), a.shape)


def _with_diagonal(a: Matrix, value: float) -> Matrix:
    a = a.copy()
    a.setdiag(value)
    return a


def _pruned(a: Matrix) -> Matrix:
    a = a.copy()
    a.data *= np.abs(a.data) > 1
    a.eliminate_zeros()
    return a


def _digest(result: Any) -> np.ndarray:
    """Sums with unequal weights, which are the same for a matrix or vector in any form."""
    if isinstance(result, sparsa.SparseTensor):
        result = result.to_scipy()
    result = result if sp.issparse(result) else np.atleast_1d(np.asarray(result))
    return np.atleast_1d(result @ (2 + np.cos(np.arange(result.shape[-1]))))


class FirstCalls:
    """One matrix in one layout. SciPy has no indexing of COO to speak of, so there it uses CSR."""

    def __init__(self, a: Matrix, layout: str, array: Callable[..., Any] = torch.from_numpy):
        self.a, self.layout, self.array = a, layout, array

    @cached_property
    def operands(self) -> dict[str, Operands]:
        converted: dict[int, Any] = {}

        def theirs(a: Matrix) -> Any:
            if id(a) not in converted:
                converted[id(a)] = a.asformat("csc" if self.layout == "csc" else "csr")
            return converted[id(a)].copy()

        def ours(a: Matrix) -> sparsa.SparseTensor:
            a = theirs(a)
            if self.layout == "coo":
                return sparsa.coo_tensor(np.stack(a.tocoo().coords), self.array(a.data), a.shape)
            build = sparsa.csc_tensor if self.layout == "csc" else sparsa.csr_tensor
            return build(a.indptr, a.indices, self.array(a.data), a.shape)

        return {
            OURS: Operands(self.a, ours, self.array),
            "SciPy": Operands(self.a, theirs, np.asarray),
        }

    def time(self, name: str) -> Results:
        """As `contest`, but each call has new operands, which are made outside the timer."""
        needs, *forms = (OPERATIONS | EVERYDAY)[name]
        best, digests = dict.fromkeys(self.operands, np.inf), {}
        for _ in range(ROUNDS):
            for (who, operands), form in zip(
                self.operands.items(), [forms[0], forms[-1]], strict=True
            ):
                times, begun = [], time.perf_counter()
                while len(times) < 3 or time.perf_counter() - begun < BURST:
                    result = None
                    operands.renew(needs)
                    start = time.perf_counter()
                    result = form(operands)
                    times.append(time.perf_counter() - start)
                best[who] = min(best[who], statistics.median(times))
                if who not in digests:
                    digests[who] = _digest(result)
        assert np.allclose(*digests.values(), rtol=1e-3), f"SciPy disagrees on {name}"
        return dict(best)


def growth(make: Callable[[int], Matrix], entries: int) -> dict[str, Results]:
    """For each operation, how many times as long it takes on ten times as many entries."""
    small, large = (FirstCalls(make(count), "csr") for count in (entries // 10, entries))
    pairs = {name: (small.time(name), large.time(name)) for name in OPERATIONS}
    return {
        name: {who: float(after[who]) / float(before[who]) for who in before}
        for name, (before, after) in pairs.items()
    }


def subgraph_step(width: int = 64) -> Results:
    """Takes 30,000 of 200,000 nodes, normalises the rows, multiplies and differentiates."""
    a = power_law(4_000_000)
    graph = sparsa.csr_tensor(a.indptr, a.indices, torch.from_numpy(a.data), a.shape)
    x, grad = torch.rand(30_000, width, requires_grad=True), torch.rand(30_000, width)
    samples = [np.random.default_rng(seed).permutation(a.shape[0])[:30_000] for seed in range(8)]

    def ours(nodes: np.ndarray) -> torch.Tensor:
        part = graph[nodes][:, nodes]
        return (part / part.sum(1, keepdim=True)) @ x

    def theirs(nodes: np.ndarray) -> torch.Tensor:
        part = a[nodes][:, nodes].tocoo()
        rows, cols = (torch.from_numpy(index).long() for index in part.coords)
        values = torch.from_numpy(part.data)
        values = values / torch.zeros(len(nodes)).index_add_(0, rows, values)[rows]
        return torch.zeros_like(grad).index_add_(0, rows, values[:, None] * x.index_select(0, cols))

    def stepping(product: Callable[[np.ndarray], torch.Tensor]) -> Callable[[], Any]:
        calls = iter(range(1 << 62))

        def step() -> Any:
            # No list of nodes comes twice, so that no cache can serve it.
            call = next(calls)
            y = product(np.roll(samples[call % len(samples)], call))
            return y, *torch.autograd.grad(y, x, grad)

        return step

    return contest({OURS: lambda: stepping(ours), "SciPy and PyTorch": lambda: stepping(theirs)})
