"""Operations on edge lists. The oracles use one-hot matrices in the place of indices."""

import numpy as np
import torch

import sparsa
from sparsa._tensor.edges import edge_sum, gather
from support.operands import Dense

from .common import Entries

OPS = Entries()

SOURCES, TARGETS, COUNT = 5, 4, 8
# An edge repeats, and no edge has the target 2.
EDGES = [[4, 0, 1, 4, 2, 0, 3, 1], [3, 0, 3, 3, 1, 1, 0, 3]]
PADDED = [[4, 0, -1, 4, 2, 0, -1, 1], [3, 0, -1, 3, -1, 1, 0, 3]]


def op(name, shapes, ours, oracle, edges=EDGES, **flags):
    """`ours` and `oracle` get the indices first."""

    def run(*arrays):
        if not isinstance(arrays[0], torch.Tensor):
            return ours(np.array(edges), *arrays)
        return ours(torch.tensor(edges, device=arrays[0].device), *arrays)

    specs = tuple(Dense(shape) for shape in shapes)
    OPS.add(name, specs, run, lambda *arrays: oracle(edges, *arrays), dense=True, **flags)


def one_hot(edges, end, like):
    """A row for each edge, which is zero for padding."""
    rows = torch.tensor(edges)
    flags = (rows[end, :, None] == torch.arange((SOURCES, TARGETS)[end])) & (rows >= 0).all(0)[
        :, None
    ]
    return flags.to(like.dtype)


def gathered(edges, end, x):
    return torch.tensordot(one_hot(edges, end, x), x, 1)


def reduced(edges, messages, reduce="sum"):
    belongs = one_hot(edges, 1, messages).T.reshape(TARGETS, COUNT, *[1] * (messages.ndim - 1))
    degrees = belongs.sum(1).real
    if reduce in ("sum", "mean"):
        return (belongs * messages).sum(1) / (degrees.clamp(min=1) if reduce == "mean" else 1)
    filled = torch.where(belongs != 0, messages, -9.0 if reduce == "max" else 9.0)
    return getattr(filled, f"a{reduce}")(1) * (degrees > 0)


def scatter(reduce, shape, dim, edges):
    def ours(index, src):
        return sparsa.scatter(src, index[1], dim, TARGETS, reduce, ignore_index=-1)

    def oracle(edges, src):
        return reduced([edges[1]] * 2, src.movedim(dim, 0), reduce).movedim(0, dim)

    op(f"scatter {reduce}", [shape], ours, oracle, edges, real_only=reduce in ("max", "min"))


scatter("sum", (COUNT,), 0, EDGES)
scatter("mean", (2, COUNT, 2), 1, PADDED)
scatter("max", (COUNT, 3), 0, PADDED)


def softmax(edges, src):
    edges = [edges[1]] * 2
    sums = gathered(edges, 1, reduced(edges, src.exp()))
    return src.exp() * (sums != 0) / (sums + (sums == 0))


op(
    "scatter_softmax",
    [(COUNT, 2)],
    lambda index, src: sparsa.scatter_softmax(src, index[1], 0, TARGETS, ignore_index=-1),
    softmax,
    PADDED,
    real_only=True,
)


def propagate(name, attribute, edges=EDGES, **options):
    def ours(index, *arrays):
        return sparsa.propagate(index, *arrays, dim_size=TARGETS, ignore_index=-1, **options)

    def oracle(edges, x, edge_attr=None):
        messages = gathered(edges, 0, x)
        if edge_attr is not None:
            edge_attr = edge_attr.reshape(*edge_attr.shape, *[1] * (3 - edge_attr.ndim))
            messages = messages + edge_attr if "combine" in options else messages * edge_attr
        messages = messages.relu() if "activation" in options else messages
        return reduced(edges, messages, options.get("reduce", "sum"))

    shapes = [(SOURCES, 2, 2), *([attribute] if attribute else [])]
    is_real = "activation" in options or options.get("reduce") in ("max", "min")
    op(f"propagate {name}", shapes, ours, oracle, edges, real_only=is_real)


propagate("mean", None, reduce="mean")
propagate("heads", (COUNT, 2), PADDED)
propagate("relu", (COUNT, 2, 2), PADDED, combine="add", activation="relu")
propagate("min", (COUNT,), reduce="min")
propagate("max of relu", (COUNT, 2), combine="add", activation="relu", reduce="max")
op(
    "edge_dot",
    [(SOURCES, 2, 3), (TARGETS, 2, 3)],
    lambda index, x, y: sparsa.edge_dot(index, x, y, ignore_index=-1),
    lambda edges, x, y: (gathered(edges, 0, x) * gathered(edges, 1, y)).sum(-1),
    PADDED,
)
op(
    "edge_sum",
    [(SOURCES, 2), (TARGETS, 2), (COUNT, 2)],
    lambda index, x, y, z: edge_sum(index, x, y, z, "relu") + gather(y, index[1]),
    lambda edges, x, y, z: (
        (gathered(edges, 0, x) + gathered(edges, 1, y) + z).relu() + gathered(edges, 1, y)
    ),
    real_only=True,
)
op(
    "gather_mm",
    [(COUNT, 2), (TARGETS, 2, 3)],
    lambda index, x, weight: sparsa.gather_mm(x, weight, index[1]),
    lambda edges, x, weight: (x[:, None] @ gathered(edges, 1, weight))[:, 0],
)
