"""The work other than one sparse-dense product. Each function times one case."""

import gzip
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import scipy.io
import scipy.sparse
import torch
import torch.nn.functional as F
from inputs import Matrix, pruned
from products import torch_csr
from timing import OURS, Result, Run, contest

import sparsa

Results = dict[str, Result]


def construction(a: Matrix) -> Results:
    coo, order = a.tocoo(), np.random.default_rng(0).permutation(a.nnz)
    indices, values = np.stack(coo.coords)[:, order].copy(), coo.data[order]

    def ours() -> Any:
        return [sparsa.coo_tensor(indices, values, a.shape).to_sparse(layout="csr").values()]

    def theirs() -> Any:
        return [scipy.sparse.coo_array((values, tuple(indices)), shape=a.shape).tocsr().data]

    return contest({OURS: lambda: ours, "SciPy": lambda: theirs})


def arrays(a: Matrix) -> list[torch.Tensor]:
    return [torch.from_numpy(array) for array in (a.indptr, a.indices, a.data)]


def sorted_values(result: Any) -> list[Any]:
    """Peers leave the entries of a row in any order."""
    values = result.data if scipy.sparse.issparse(result) else result.values()
    return [np.sort(np.asarray(values))]


def reading(source: Path, suffix: str) -> Results:
    """The text of `source`, plain or compressed. Ours is also sorted; the peer's is not."""
    text = source.read_bytes()
    text = gzip.decompress(text) if source.suffix.lower() == ".gz" else text

    def canonical(result: Any) -> list[Any]:
        return [(result if scipy.sparse.issparse(result) else result.to_scipy()).tocsr().data]

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, f"matrix{suffix}")
        path.write_bytes(gzip.compress(text, 6) if suffix.endswith(".gz") else text)
        contenders = {
            OURS: lambda: lambda: sparsa.load(path),
            "mmread": lambda: lambda: scipy.io.mmread(path),
        }
        return contest(contenders, canonical)


def sparse_product(a: Matrix) -> Results:
    """`A @ Aᵀ`. A first call builds its operands too, since that is the only way to a cold plan."""
    b = a.T.tocsr()

    def ours() -> list[sparsa.SparseTensor]:
        return [sparsa.csr_tensor(*arrays(m), m.shape) for m in (a, b)]

    def product(left: Any, right: Any) -> Run:
        return lambda: left @ right

    contenders = {
        OURS: lambda: product(*ours()),
        "Sparsa, first call": lambda: lambda: product(*ours())(),
        "SciPy": lambda: product(a, b),
        "PyTorch CSR": lambda: product(*[torch_csr(*arrays(m), m.shape) for m in (a, b)]),
    }
    return contest(contenders, sorted_values)


def sparse_product_gradients(a: Matrix) -> Results:
    ours = [sparsa.csr_tensor(*arrays(m), m.shape, requires_grad=True) for m in (a, a.T.tocsr())]
    ones = (ours[0] @ ours[1]).detach().map_values(torch.ones_like)
    # Of PyTorch's layouts only COO differentiates this product.
    theirs = [m.detach().to_sparse(layout="coo").to_torch_sparse().requires_grad_() for m in ours]
    grad = ones.to_sparse(layout="coo").to_torch_sparse()
    leaves = [m.values() for m in ours]

    def peer() -> Any:
        return [
            g.coalesce().values()
            for g in torch.autograd.grad(torch.sparse.mm(*theirs), theirs, grad)
        ]

    return contest(
        {
            OURS: lambda: (
                lambda: torch.autograd.grad((ours[0] @ ours[1]).values(), leaves, ones.values())
            ),
            "torch.sparse.mm": lambda: peer,
        }
    )


def softmax(a: Matrix) -> Results:
    tensor = sparsa.csr_tensor(*arrays(a), a.shape, requires_grad=True)
    values, rows, grad = tensor.values(), tensor.indices()[0], torch.rand(a.nnz)

    def by_hand() -> torch.Tensor:
        zeros = torch.zeros(a.shape[0])
        peaks = zeros.scatter_reduce(0, rows, values.detach(), "amax", include_self=False)
        weights = (values - peaks.index_select(0, rows)).exp()
        return weights / zeros.index_add(0, rows, weights).index_select(0, rows)

    def step(y: torch.Tensor) -> Any:
        return y, *torch.autograd.grad(y, values, grad)

    return contest(
        {
            OURS: lambda: lambda: step(tensor.softmax(1).values()),
            "by hand": lambda: lambda: step(by_hand()),
        }
    )


def gcn_epoch(folder: Path | None) -> Results:
    sys.path.insert(0, str(Path(__file__).parents[1] / "examples"))
    from gcn import GCN
    from graphs import load_graph

    graph = load_graph(folder and str(folder))

    def epoch(ours: bool) -> Run:
        torch.manual_seed(0)
        model, x = GCN(graph.features.shape[1], graph.classes), graph.features
        optimiser = model.optimiser()
        structures = [(m.crow_indices().int(), m.col_indices().int()) for m in (graph.adjacency, x)]
        adjacency = torch_csr(*structures[0], graph.adjacency.values(), graph.adjacency.shape)

        def on_torch_sparse() -> torch.Tensor:
            dropped = torch_csr(*structures[1], F.dropout(x.values(), 0.5), x.shape)
            hidden = (adjacency @ (dropped @ model.first)).relu()
            return adjacency @ (F.dropout(hidden, 0.5) @ model.second)

        def run() -> Any:
            optimiser.zero_grad()
            scores = model(graph.adjacency, x) if ours else on_torch_sparse()
            F.cross_entropy(scores[graph.train], graph.labels[graph.train]).backward()
            optimiser.step()
            return [scores, model.first.grad]

        return run

    return contest({OURS: lambda: epoch(True), "torch.sparse CSR": lambda: epoch(False)})


def sage_step() -> Results:
    """Sampling, both passes and the update, for 512 nodes."""
    sys.path.insert(0, str(Path(__file__).parents[1] / "examples"))
    from graphs import load_graph
    from sage import NODES, SAGE, Sampler, stepper

    graph = load_graph(None, NODES)
    x = graph.features
    offsets, columns, values = x.crow_indices(), x.col_indices().int(), x.values()

    class OnTorchSparse(Sampler):
        def matrix(self, *arrays: Any) -> torch.Tensor:
            return torch_csr(*arrays)

        def rows(self, nodes: torch.Tensor) -> torch.Tensor:
            # PyTorch cannot index CSR.
            lengths = offsets[nodes + 1] - offsets[nodes]
            ends = F.pad(lengths.cumsum(0), (1, 0))
            taken = torch.arange(ends[-1]) + (offsets[nodes] - ends[:-1]).repeat_interleave(lengths)
            arrays = ends.int(), columns.index_select(0, taken), values.index_select(0, taken)
            return torch_csr(*arrays, (len(nodes), x.shape[1]))

    def stepping(sampler: type[Sampler]) -> Run:
        torch.manual_seed(0)
        step = stepper(SAGE(x.shape[1], graph.classes), sampler(graph), graph.labels)
        return lambda: [step(torch.randperm(len(graph.labels))[:512])]

    return contest(
        {OURS: lambda: stepping(Sampler), "torch.sparse CSR": lambda: stepping(OnTorchSparse)}
    )


def pruned_layer(outputs: int, inputs: int) -> Results:
    dense = torch.nn.Linear(inputs, outputs)
    dense.weight.data = torch.from_numpy(pruned(outputs, inputs, 0.1).toarray())
    x, grad = torch.rand(256, inputs, requires_grad=True), torch.rand(256, outputs)

    def step(layer: torch.nn.Module) -> Run:
        leaves = [x, *layer.parameters()]
        return lambda: (y := layer(x), torch.autograd.grad(y, leaves, grad)[0])

    ours = sparsa.torch.SparseLinear.from_linear(dense)
    return contest({OURS: lambda: step(ours), "the dense layer": lambda: step(dense)})


def numpy_values(a: Matrix, width: int) -> dict[str, Result]:
    """A product with its gradient, for which NumPy's values are converted in each call."""
    plain = sparsa.to_sparse(a.astype(np.float64))
    x, grad = torch.rand(a.shape[1], width, requires_grad=True), torch.rand(a.shape[0], width)

    def stepping(matrix: sparsa.SparseTensor) -> Run:
        return lambda: (y := matrix @ x, *torch.autograd.grad(y, x, grad))

    converted = plain.to_backend("torch").float()
    return contest({OURS: lambda: stepping(plain), "converted": lambda: stepping(converted)})
