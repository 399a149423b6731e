"""The one table of operations. Every generic test runs on every entry."""

import functools
import math
import os
from dataclasses import dataclass

import numpy as np
import torch

import sparsa
from support.operands import LAYOUTS, Dense, M, N, Operand, Sparse


@dataclass(frozen=True)
class Op:
    """`oracle` gets dense PyTorch tensors, each sparse one with the mask `stored` attached.

    Without an oracle, `ours` is spelled so that it runs on those too.
    """

    name: str
    specs: tuple
    ours: object
    oracle: object = None
    real_only: bool = False
    # Whether an operand or the result is dense in a sparse shape, so that it cannot be huge.
    dense: bool = False
    # Whether the pattern depends on the values, which vmap and a full graph cannot follow.
    reads_values: bool = False

    @property
    def builds_pattern(self):
        return self.reads_values or self.name == "diags"

    @property
    def layouts(self):
        """Only a matrix has more than one."""
        matrices = any(isinstance(spec, Sparse) and len(spec.shape) == 2 for spec in self.specs)
        return LAYOUTS if matrices else LAYOUTS[:1]

    def operands(self, layout, **options):
        rng = np.random.default_rng(list(self.name.encode()))
        return [Operand(spec, layout, rng, **options) for spec in self.specs]

    def functions(self, operands):
        """Ours and the oracle, as functions of the operands' values."""
        masks = [None if operand.template is None else operand for operand in operands]

        def ours(*values):
            return self.ours(
                *[operand.ours(v) for operand, v in zip(operands, values, strict=True)]
            )

        def oracle(*values):
            twins = [operand.twin(v) for operand, v in zip(operands, values, strict=True)]
            for twin, operand in zip(twins, masks, strict=True):
                if operand is not None:
                    twin.stored = operand.stored()
            return (self.oracle or self.ours)(*twins)

        return ours, oracle


TABLE = []
EXHAUSTIVE = bool(os.environ.get("SPARSA_EXHAUSTIVE"))


def op(name, specs, ours, oracle=None, **flags):
    TABLE.append(Op(name, specs if isinstance(specs, tuple) else (specs,), ours, oracle, **flags))


A = Sparse((N, M))
POSITIVE = Sparse((N, M), positive=True)
HYBRID = Sparse((N, M), dense=(2,))
HEADS = Sparse((N, M), batch=(2,))
CUBE = Sparse((2, N, M))
VECTOR = Sparse((M,))


def same(x):
    return x


# Conversions and patterns

op("to_dense", A, lambda a: a.to_dense(), same, dense=True)
op("to_dense batch hybrid", Sparse((N, M), (2,), (2,)), lambda a: a.to_dense(), same, dense=True)
for layout in ("coo", "csr", "csc"):
    op(f"to {layout}", HYBRID, lambda a, layout=layout: a.to_sparse(layout=layout), same)
for layout in ("bsr", "bsc"):
    op(f"to {layout}", A, lambda a, to=layout: a.to_sparse(layout=to, blocksize=(3, 2)), same)
op("more sparse dims", HYBRID, lambda a: a.to_sparse(3), same)
op("fewer sparse dims", A, lambda a: a.to_sparse(1), same)
op("to_sparse", Dense((N, M)), sparsa.to_sparse, same, dense=True, reads_values=True)
op("to_sparse hybrid", Dense((N, 3)), lambda x: sparsa.to_sparse(x, 1), same, reads_values=True)
op("prune", A, lambda a: a.prune(0.5), lambda a: a * (a.abs() > 0.5), reads_values=True)
op("extend", (A, A), lambda a, b: a.extend(b), lambda a, b: a)
op("mask dense", (Dense((N, M)), A), sparsa.sparse_mask, lambda x, m: x * m.stored, dense=True)
op("mask broadcast", (Dense((M,)), HEADS), sparsa.sparse_mask, lambda x, m: x * m.stored)
op("mask sparse", (A, A), sparsa.sparse_mask, lambda x, m: x * m.stored)
op("mask across forms", (CUBE, HEADS), sparsa.sparse_mask, lambda x, m: x * m.stored)
op("map_values", A, lambda a: a.map_values(lambda v: v * v + 1), lambda a: (a * a + 1) * a.stored)

INDICES = [[3, 0, 3, 1, 0], [1, 2, 1, 5, 0]]
ASSEMBLY = sparsa.Assembly(INDICES, (4, 6), layout="csc")


def scattered(values):
    places = torch.nn.functional.one_hot(torch.tensor([19, 2, 19, 11, 0]), 24)
    return (values @ places.to(values.dtype)).reshape(4, 6)


op("Assembly", Dense((5,)), ASSEMBLY, scattered)
op(
    "diags",
    (Dense((3,)), Dense((2,))),
    lambda main, upper: sparsa.diags([main, upper], [0, 1]),
    lambda main, upper: torch.diag(main) + torch.diag(upper, 1),
)

# Indexing. NumPy is the oracle for which elements are taken.


def index(name, spec, key):
    def oracle(a):
        return a.reshape(-1)[torch.tensor(np.arange(a.numel()).reshape(a.shape)[key].copy())]

    op(f"index {name}", spec, lambda a: a[key], oracle)


index("row", A, 1)
index("column", A, np.s_[:, -3])
index("element", A, np.s_[0, 1])
index("slices", A, np.s_[:5, 1:9:2])
index("reversed", A, np.s_[::-1, ::-2])
index("new axes", A, np.s_[None, ..., None])
index("rows with repeats", A, [4, 0, 4, -1])
index("points", A, np.s_[[0, 0, 1, 5], [1, 1, 3, 2]])
index("grid", A, np.s_[[[0], [5], [0]], [1, 7, 1, 2]])
index("mask", Sparse((6, M)), [True, False, True, False, True, True])
index("dense dims", HYBRID, np.s_[:5, :, [1, 0, 1]])
index("arrays apart", HYBRID, np.s_[[0, 1], :, [1, 0]])
index("batch", HEADS, np.s_[1])
index("batch and rows", HEADS, np.s_[[1, 0], [0, 5]])
op("index_select", A, lambda a: a.index_select(1, [1, 1, 4]), lambda a: a[:, [1, 1, 4]])

# Shapes


def padded_blocks(a, b):
    pad = torch.nn.functional.pad
    return pad(a, (0, b.shape[1], 0, b.shape[0])) + pad(b, (a.shape[1], 0, a.shape[0], 0))


op("T", A, lambda a: a.T)
op("transpose", HYBRID, lambda a: a.transpose(1, 2))
op("permute", CUBE, lambda a: a.permute(2, 0, 1))
op("permute heads last", HEADS, lambda a: a.permute(2, 1, 0))
op("reshape", A, lambda a: a.reshape(a.shape[1], -1))
op("reshape flat", HYBRID, lambda a: a.reshape(-1))
op("squeeze", Sparse((N, 1)), lambda a: a.squeeze())
op("unsqueeze", A, lambda a: a.unsqueeze(1))
op("diagonal", A, lambda a: a.diagonal(1))
op("diagonal hybrid", HYBRID, lambda a: a.diagonal(-1, 1, 0))
op("trace", A, lambda a: a.trace(), lambda a: a.diagonal().sum())
op("tril", A, lambda a: a.tril(1))
op("triu", HEADS, lambda a: a.triu())
op("cat", (A, A), lambda a, b: sparsa.cat([a, b], 1), lambda a, b: torch.cat([a, b], 1))
op("cat forms", (HEADS, CUBE), lambda a, b: sparsa.cat([a, b]), lambda a, b: torch.cat([a, b]))
op("stack", (A, A), lambda a, b: sparsa.stack([a, b], 1), lambda a, b: torch.stack([a, b], 1))
op("block_diag", (A, Sparse((2, 3))), sparsa.block_diag, padded_blocks)
op("flatten", CUBE, lambda a: a.flatten(0, 1))
op("narrow", HYBRID, lambda a: a.narrow(1, 1, 7))
op("split", HEADS, lambda a: a.split([1, 1])[1] * a.chunk(2)[0])
op("broadcast_to", Sparse((N, 1)), lambda a: a.broadcast_to((2, a.shape[0], 3)))
op(
    "block",
    (A, Sparse((2, M)), Dense((2, 3))),
    lambda a, b, x: sparsa.block([[a, None], [b, x]]),
    lambda a, b, x: torch.cat([torch.nn.functional.pad(a, (0, 3)), torch.cat([b, x], 1)]),
)
op("kron", (A, Sparse((2, 3))), sparsa.kron, torch.kron)
op("kron dense", (Dense((2, 2)), A), sparsa.kron, torch.kron)

# Updates. NumPy is the oracle for which value ends up where.


def put(name, spec, key, shape, accumulate=False):
    def oracle(a, x):
        places = np.arange(a.numel()).reshape(a.shape)[key]
        sources = np.broadcast_to(np.arange(x.numel()).reshape(x.shape), places.shape)
        pairs = list(zip(places.ravel(), sources.ravel(), strict=True))
        moves = np.zeros((a.numel(), x.numel()))
        np.add.at(moves, tuple(np.transpose(pairs if accumulate else list(dict(pairs).items()))), 1)
        kept = a * torch.tensor(accumulate | ~moves.any(1)).reshape(a.shape)
        return kept + (torch.tensor(moves, dtype=x.dtype) @ x.reshape(-1)).reshape(a.shape)

    op(
        f"index_put {name}",
        (spec, Dense(shape)),
        lambda a, x: a.index_put(key, x, accumulate),
        oracle,
    )


put("points", A, np.s_[[0, 2, 0, 5], [1, 1, 1, -3]], (4,))
put("accumulate", HYBRID, np.s_[[0, 2, 0, 5], [1, 1, 1, -3]], (4, 1), accumulate=True)
put("slices", HEADS, np.s_[:, [[4], [0]], 1:6:2], (2, 1, 1, 3))
put("one member", HEADS, np.s_[1, 2:4, [0, 7]], (2,))
op(
    "diagonal_scatter",
    (A, Dense((N,))),
    lambda a, x: a.diagonal_scatter(x, 1),
    lambda a, x: a * (1 - torch.eye(6, 12).roll(1, 1)) + x[:, None] * torch.eye(6, 12).roll(1, 1),
)

# Elementwise


def on_stored(f):
    """Keeps the oracle's derivative away from unstored zeros, where it may be infinite."""
    return lambda a: f(torch.where(a.stored, a, 0.5)) * a.stored


for name in [
    "abs",
    "neg",
    "square",
    "sin",
    "sinh",
    "tan",
    "tanh",
    "asin",
    "asinh",
    "atan",
    "atanh",
    "log1p",
    "expm1",
    "conj",
    "sgn",
]:
    op(name, A, lambda a, name=name: getattr(a, name)(), on_stored(getattr(torch, name)))
REAL = [
    "relu",
    "sign",
    "erf",
    "erfinv",
    "ceil",
    "floor",
    "round",
    "trunc",
    "frac",
    "deg2rad",
    "rad2deg",
]
for name in REAL:
    op(name, A, lambda a, name=name: getattr(a, name)(), getattr(torch, name), real_only=True)
op("nan_to_num", A, lambda a: a.nan_to_num(), same)
op("sqrt", POSITIVE, lambda a: a.sqrt(), on_stored(torch.sqrt))
op("pow", POSITIVE, lambda a: a**1.5, on_stored(lambda a: a**1.5))
op("real", A, lambda a: a.real)
op("clamp", A, lambda a: a.clamp(-0.5, 0.4), real_only=True)
op(
    "leaky_relu",
    A,
    lambda a: a.leaky_relu(0.2),
    lambda a: torch.where(a > 0, a, a / 5),
    real_only=True,
)
op("scalars", A, lambda a: 0 - 3 * a / 2)
op("add", (A, A), lambda a, b: a + b)
op("add one pattern", A, lambda a: a + a * a)
op("sub broadcast", (A, Sparse((1, M))), lambda a, b: a - b)
op("add forms", (HEADS, CUBE), lambda a, b: a + b)
op("add dense", (A, Dense((M,))), lambda a, x: a + x, dense=True)
op("dense sub", (A, Dense((N, M))), lambda a, x: x - a, dense=True)
op("mul", (A, A), lambda a, b: a * b)
op("mul broadcast", (A, Sparse((N, 1))), lambda a, b: a * b)
op("mul outer", (Sparse((N, 1)), VECTOR), lambda a, b: a * b)
op("mul dense", (A, Dense((N, 1))), lambda a, x: x * a)
op("mul into batch", (A, Dense((2, 1, M))), lambda a, x: a * x)
op("div dense", (HYBRID, Dense((M, 2))), lambda a, x: a / x)

# Comparisons and choices. Booleans and indices are seen through what they select or scale.


def ordered(name, specs, ours, oracle=None, **flags):
    op(name, specs, ours, oracle, real_only=True, **flags)


def top_stored(k, dim, sign=1):
    def oracle(a):
        keys = torch.where(a.stored, sign * a.detach(), -9)
        return a * (keys >= keys.topk(k, dim).values.amin(dim, keepdim=True))

    return oracle


ordered("compare", (A, HEADS), lambda a, b: (a + b) * ((a < b) ^ (a > 0.5)))
ordered("compare dense", (A, Dense((M,))), lambda a, x: (a >= x) * x[None], dense=True)
ordered("logic", (A, A, Dense((M,))), lambda a, b, x: a * ((a > 0) & (x < 0) | (b <= -0.3)))
op("unequal", (A, Sparse((1, M))), lambda a, b: a * (a * (b != 0) != b), dense=True)
ordered("maximum", (A, A), lambda a, b: a.maximum(b))
ordered("minimum dense", (A, Dense((M,))), lambda a, x: a.minimum(x), dense=True)
ordered("where", (A, A, HEADS), lambda c, a, b: a.where(c > 0, b))
ordered(
    "where dense",
    (A, Dense((2, 1, M)), A),
    lambda c, x, a: sparsa.where(c > 0, x, 0) + sparsa.where(x > 0, 0, a),
    lambda c, x, a: torch.where(c > 0, x, 0) + torch.where(x > 0, 0, a),
)
ordered("where fills", (A, Dense((N, 1))), lambda a, x: a.where(a > 0, x), dense=True)
ordered("masked_fill", (A, A), lambda a, b: a.masked_fill(b > 0, 0.25))
ordered("filter", HEADS, lambda a: a.filter(a > 0.3), lambda a: a * (a > 0.3), reads_values=True)
ordered("sparse index", (A, A), lambda a, b: a[b > 0], reads_values=True)
ordered("keep_topk", A, lambda a: a.keep_topk(2), top_stored(2, 1), reads_values=True)
ordered(
    "keep_topk hybrid",
    HYBRID,
    lambda a: a.keep_topk(1, 0, largest=False),
    top_stored(1, 0, -1),
    reads_values=True,
)


def sorted_first(k, dim, largest):
    return lambda a: a.sort(dim=dim, descending=largest, stable=True).values.narrow(dim, 0, k)


ordered("topk", A, lambda a: a.topk(3).values, sorted_first(3, 1, True))
ordered("topk heads", HEADS, lambda a: a.topk(2, 1, False).values, sorted_first(2, 1, False))
ordered("argmax", HYBRID, lambda a: (a * (a.argmax(0) % 3 == 1)).sum(0))

# Reductions


def stored_mean(dim):
    return lambda a: a.sum(dim) / a.stored.sum(dim).clamp(min=1)


def stored_extreme(name, dim):
    def oracle(a):
        filled = torch.where(a.stored, a, -9.0 if name == "amax" else 9.0)
        return getattr(filled, name)(dim) * a.stored.any(dim)

    return oracle


def stored_softmax(dim, log=False):
    def oracle(a):
        weights = a.exp() * a.stored
        total = weights.sum(dim, keepdim=True) + ~a.stored.any(dim, keepdim=True)
        return (a - total.log()) * a.stored if log else weights / total

    return oracle


def squares(z):
    return (z * z.conj()).real


def safe_norm(p, dim):
    def oracle(a):
        total = on_stored(lambda a: a.abs() ** p)(a).sum(dim)
        return (total + (total == 0)) ** (1 / p) * (total != 0)

    return oracle


op("sum", A, lambda a: a.sum())
op("sum rows", A, lambda a: a.sum(1))
op("sum columns", HYBRID, lambda a: a.sum((0, 2), keepdim=True))
op("sum heads", HEADS, lambda a: a.sum(0))
op("sum stays sparse", CUBE, lambda a: a.sum(0, keepdim=True))
op("mean", A, lambda a: a.mean(0))
op("mean stored", HYBRID, lambda a: a.mean((1, 2), stored=True), stored_mean((1, 2)))
op("amax", A, lambda a: a.amax(1), real_only=True)
op("amin", CUBE, lambda a: a.amin(0), real_only=True)
op("amax of all", HYBRID, lambda a: a.amax(), real_only=True)
op(
    "amax stored",
    HEADS,
    lambda a: a.amax(1, stored=True),
    stored_extreme("amax", 1),
    real_only=True,
)
op(
    "amin stored",
    HYBRID,
    lambda a: a.amin(2, stored=True),
    stored_extreme("amin", 2),
    real_only=True,
)
op("prod", Sparse((N, 2)), lambda a: a.prod(1), lambda a: a[:, 0] * a[:, 1])
op(
    "prod stored",
    HYBRID,
    lambda a: a.prod((1, 2), stored=True),
    lambda a: math.prod(torch.where(a.stored, a, 1).flatten(1).unbind(1)),
)
op(
    "var",
    HEADS,
    lambda a: a.var((0, 2)),
    lambda a: squares(a - a.mean((0, 2), True)).sum((0, 2)) / 23,
)
op("var stays sparse", CUBE, lambda a: a.var(0), lambda a: squares(a[0] - a[1]) / 2)
op(
    "std stored",
    A,
    lambda a: a.std(stored=True, correction=0),
    lambda a: (
        stored_mean((0, 1))(a).mul(-1).add(a).mul(a.stored).norm()
        / a.stored.sum().double().sqrt().item()
    ),
)
op("count_nonzero", HYBRID, lambda a: (a * (a.count_nonzero(0) > 2) * (a.any(0) ^ a.all(0))).sum(0))
op(
    "normalize",
    A,
    lambda a: a.normalize(),
    lambda a: a / (safe_norm(2, 1)(a) + ~a.stored.any(1))[:, None],
)
op(
    "matrix_norm",
    HEADS,
    lambda a: sparsa.linalg.matrix_norm(a, 1),
    lambda a: on_stored(torch.abs)(a).sum(1).amax(1),
)
op("softmax", A, lambda a: a.softmax(1), stored_softmax(1), real_only=True)
op("softmax columns", HYBRID, lambda a: a.softmax(0), stored_softmax(0), real_only=True)
op("softmax heads", HEADS, lambda a: a.softmax((0, 2)), stored_softmax((0, 2)), real_only=True)
op("log_softmax", HEADS, lambda a: a.log_softmax(-1), stored_softmax(-1, True), real_only=True)
op(
    "logsumexp",
    HEADS,
    lambda a: a.logsumexp((1, 2)),
    lambda a: (a.exp() * a.stored).sum((1, 2)).log(),
    real_only=True,
)
op("norm", A, lambda a: a.norm(), safe_norm(2, (0, 1)))
op("norm rows", A, lambda a: a.norm(3, 1), safe_norm(3, 1))
op("norm inf", A, lambda a: a.norm(math.inf), lambda a: on_stored(torch.abs)(a).amax())

# Products


def product(a, b):
    return a @ b


def reduced(name):
    def oracle(a, x):
        terms = a[..., None] * x
        terms.stored = a.stored[..., None].expand(terms.shape)
        return (stored_mean(-2) if name == "mean" else stored_extreme(name, -2))(terms)

    return oracle


def sampled(x, y, mask):
    return (x @ y) * mask.stored


def attention(q, k, v, mask):
    scores = q @ k
    scores.stored = mask.stored.expand(scores.shape)
    return stored_softmax(-1)(scores) @ v


op("matmul", (A, Dense((M, 3))), product)
op("matvec", (A, Dense((M,))), product)
op("dense matmul", (Dense((3, N)), A), product)
op("vecmat", (Dense((N,)), A), product)
op("matmul dense batch", (A, Dense((2, M, 2))), product)
op("dense batch matmul", (Dense((2, 2, N)), A), product)
op("matmul heads", (HEADS, Dense((2, M, 2))), product)
op("matmul heads broadcast", (HEADS, Dense((2, 1, M, 2))), product)
op("matmul members", (CUBE, Dense((2, M, 2))), product)
op("dense matmul members", (Dense((2, N)), CUBE), product)
op("matmul hybrid", (Sparse((N,), dense=(3,)), Dense((3, 2))), product)
op("sparse dot", (VECTOR, Dense((M,))), product)
op("sparse matmul", (A, Sparse((M, N))), product)
op("sparse matvec", (A, VECTOR), product)
op("sparse matmul heads", (HEADS, Sparse((M, N))), product)
op("sparse matmul members", (Sparse((M, N)), CUBE), product)
for name in ("mean", "amax", "amin"):
    op(
        f"matmul {name}",
        (HEADS if name == "amin" else A, Dense((M, 2))),
        lambda a, x, name=name: sparsa.matmul(a, x, name),
        reduced(name),
        real_only=name != "mean",
    )
op("sampled", (Dense((N, 2)), Dense((2, M)), A), sparsa.sampled_matmul, sampled)
FULL = sparsa.to_sparse(np.ones((12, 12))).pattern
op("by panels", (Dense((2, 12)), Sparse((12, 12))), lambda x, a: x @ a.extend(FULL), torch.matmul)
op("sampled heads", (Dense((2, N, 2)), Dense((2, M)), A), sparsa.sampled_matmul, sampled)
op("sampled members", (Dense((N, 2)), Dense((2, 2, M)), CUBE), sparsa.sampled_matmul, sampled)
op("sampled sparse", (Sparse((N, N)), A, A), sparsa.sampled_matmul, sampled)
op("sampled mixed", (Dense((N, 2)), Sparse((2, M)), A), sparsa.sampled_matmul, sampled)
op(
    "attention",
    (Dense((2, N, 2)), Dense((2, 2, M)), Dense((2, M, 1)), A),
    lambda q, k, v, mask: sparsa.sampled_matmul(q, k, mask).softmax(-1) @ v,
    attention,
    real_only=True,
)

op(
    "sampled_add",
    (Dense((2, N, 1)), Dense((M,)), A),
    sparsa.sampled_add,
    lambda x, y, m: (x + y) * m.stored,
)
op(
    "sampled_add sparse",
    (A, Dense((M,)), CUBE),
    sparsa.sampled_add,
    lambda x, y, m: (x + y) * m.stored,
)


def whole(mask):
    """A mask that attends to the padding of blocks too."""
    return mask.pattern if mask.shape == mask.pattern.shape else mask.map_values(lambda v: v == v)


def attended(scores, v, stored):
    scores, stored = torch.broadcast_tensors(scores, stored)
    scores.stored = stored
    return stored_softmax(-1)(scores) @ v


op(
    "fused attention",
    (Dense((2, N, 2)), Dense((M, 2)), Dense((2, M, 3)), A),
    lambda q, k, v, mask: sparsa.attention(q, k, v, whole(mask)),
    lambda q, k, v, mask: attended(q @ k.mT / 2**0.5, v, mask.stored),
    real_only=True,
)
op(
    "attention members",
    (Dense((2, N, 2)), Dense((2, M, 2)), Dense((M, 1)), CUBE, A),
    lambda q, k, v, mask, bias: sparsa.attention(q, k, v, whole(mask), scale=1.5, bias=bias),
    lambda q, k, v, mask, bias: attended(1.5 * q @ k.mT + bias, v, mask.stored),
    real_only=True,
)
op(
    "additive attention",
    (Dense((2, N)), Dense((M,)), Dense((M, 2)), A, Dense((M,))),
    lambda own, other, v, mask, bias: sparsa.additive_attention(
        own, other, v, whole(mask), bias=bias
    ),
    lambda own, other, v, mask, bias: attended(
        torch.maximum(own[..., None] + other, (own[..., None] + other) / 5) + bias, v, mask.stored
    ),
    real_only=True,
)


def rectified(own, other, weight):
    sums = own[..., None, :] + other[..., None, :, :]
    return (torch.nn.functional.leaky_relu(sums, 0.2) * weight[..., None, None, :]).sum(-1)


op(
    "weighted attention",
    (Dense((2, N, 3)), Dense((M, 3)), Dense((M, 2)), A, Dense((2, 3))),
    lambda own, other, v, mask, weight: sparsa.additive_attention(
        own, other, v, whole(mask), weight=weight
    ),
    lambda own, other, v, mask, weight: attended(rectified(own, other, weight), v, mask.stored),
    real_only=True,
)

# Contractions. `test_einsum` has random equations.


def einsum(equation, *specs, **flags):
    ours, oracle = (functools.partial(f, equation) for f in (sparsa.einsum, torch.einsum))
    op(f"einsum {equation}", specs, ours, oracle, **flags)


RANK = 3
einsum("ir,jr,ij,js->is", Dense((N, RANK)), Dense((M, RANK)), A, Dense((M, 2)))
einsum("ij,jk,ki->", A, Sparse((M, N)), Sparse((N, N)))
einsum("ijk,jr,kr->ir", CUBE, Dense((N, RANK)), Dense((M, RANK)))
einsum("ir,jr,kr,ijk->ijk", Dense((2, RANK)), Dense((N, RANK)), Dense((M, RANK)), CUBE)
einsum("rij,jd,rde->ie", CUBE, Dense((M, RANK)), Dense((2, RANK, 2)))
einsum("hij,jk,ii->khi", HEADS, Sparse((M, N)), Sparse((N, N)))
op(
    "tensordot",
    (HYBRID, Dense((2, M, RANK))),
    lambda a, x: sparsa.tensordot(a, x, ([1, 2], [1, 0])),
    lambda a, x: torch.tensordot(a, x, ([1, 2], [1, 0])),
)

# Linear algebra

SQUARE = Sparse((N, N))
SHIFT = sparsa.eye(6) * 5
MIX = np.diag([-1.0, 1, 1, 1, 1, 1])[[0, 2, 3, 1, 4, 5]]
SPARSE_MIX = sparsa.to_sparse(MIX)


def invertible(a):
    """With a heavy diagonal, in its own layout."""
    if isinstance(a, torch.Tensor):
        return a + 5 * torch.eye(6)
    options = {"blocksize": a.pattern.blocksize} if a.layout[0] == "b" else {}
    return (a + SHIFT).to_sparse(layout=a.layout, **options)


def definite(a):
    return invertible((a + a.transpose(-1, -2).conj()) / 2)


def shuffled(a):
    """Invertible, with a negative determinant and zeros on the diagonal."""
    left = torch.tensor(MIX, dtype=a.dtype) if isinstance(a, torch.Tensor) else SPARSE_MIX
    return left @ invertible(a)


def linalg(name, specs, ours, oracle, make=invertible):
    """The shift has a fixed size; `test_linalg` has the large cases."""
    op(
        name,
        specs,
        lambda a, *rest: ours(make(a), *rest),
        lambda a, *rest: oracle(make(a), *rest),
        dense=True,
    )


def solver(*args, **options):
    return lambda a, b: sparsa.linalg.solve(a, b, *args, **options)


def twice(a, b):
    factors = sparsa.linalg.factorize(a)
    return factors.solve(factors.solve(b))


def weighted(parts):
    return parts.sign * 3 + parts.logabsdet


def solved(a, b):
    """`torch.linalg.solve` mistakes the axes that vmap adds for a batch of vectors."""
    return torch.linalg.inv(a) @ b


RHS = Dense((N, 2))
linalg("solve vector", (SQUARE, Dense((N,))), solver(), solved)
linalg("solve lu", (SQUARE, RHS), solver("lu"), solved, shuffled)
linalg("solve cholesky", (SQUARE, RHS), solver("cholesky"), solved, definite)
linalg("solve cg", (SQUARE, RHS), solver("cg", rtol=1e-14), solved, definite)
linalg("solve bicgstab", (SQUARE, RHS), solver("bicgstab", rtol=1e-14), solved)
linalg("solve heads", (Sparse((N, N), batch=(2,)), Dense((2, 1, N, 1))), solver(), solved)
linalg("solve members", (Sparse((2, N, N)), Dense((N,))), solver(), solved)
linalg("factorize", (SQUARE, RHS), twice, lambda a, b: solved(a, solved(a, b)))
linalg(
    "solve_triangular",
    (SQUARE, RHS),
    lambda a, b: sparsa.linalg.solve_triangular(a, b, upper=True),
    lambda a, b: solved(a.triu(), b),
)
linalg(
    "solve_triangular unit",
    (SQUARE, RHS),
    lambda a, b: sparsa.linalg.solve_triangular(a, b, upper=False, unitriangular=True),
    lambda a, b: solved(a.tril(-1) + torch.eye(6), b),
)


def determinant(a):
    """By elimination in plain arithmetic, whose derivatives are right in every mode."""
    product = 1
    while a.shape[-1]:
        product = product * a[..., 0, 0]
        a = a[..., 1:, 1:] - a[..., 1:, :1] * a[..., :1, 1:] / a[..., :1, :1]
    return product


def log_determinant(a):
    return determinant(a).log()


linalg("logdet", SQUARE, sparsa.linalg.logdet, log_determinant)
linalg("logdet definite", Sparse((N, N), (2,)), sparsa.linalg.logdet, log_determinant, definite)
linalg("logdet members", Sparse((2, N, N)), sparsa.linalg.logdet, log_determinant)
op(
    "slogdet",
    SQUARE,
    lambda a: weighted(sparsa.linalg.slogdet(shuffled(a))),
    lambda a: -determinant(invertible(a)).sgn() * 3 + log_determinant(invertible(a)).real,
    dense=True,
)


def indefinite(a):
    """Hermitian, with eigenvalues of both signs that lie apart."""
    shift = torch.tensor(GRADES) if isinstance(a, torch.Tensor) else SPARSE_GRADES
    return definite(a) + shift


def adjoint(x):
    return x.swapaxes(-1, -2).conj()


def through_samples(a, b):
    """`S Sᴴ b` for the `S` that a sample applies, which is the same in any order of elimination."""
    factors = sparsa.linalg.factorize(a)
    return factors.sample(adjoint(factors.sample(SHIFT / 5)) @ b)


def preconditioned(a, b):
    older = sparsa.linalg.factorize(a + SHIFT)
    return sparsa.linalg.solve(a, b, "gmres", rtol=1e-14, x0=b, preconditioner=older)


def rebuilt(left, values, right):
    """It tells the pairs apart, and does not depend on the phase of a vector."""
    return (left * values[..., None, :] ** 2 / 16) @ right


def lowest(a, m=None, **options):
    values, vectors = sparsa.linalg.eigsh(a, 2, m, **options)
    return rebuilt(vectors, values, adjoint(vectors))


def eigh(a):
    """PyTorch's pairs, with derivatives from a fixed point that gains an order in each round."""
    centres, basis = torch.linalg.eigh(a.detach())
    eye = torch.eye(6, dtype=a.dtype)
    change, mixing = basis.mH @ a @ basis - centres[..., None] * eye, eye
    for _ in range(3):
        image = change @ mixing
        values = centres + image.diagonal(0, -2, -1).real
        mixing = eye + (1 - eye) * image / (values[..., None, :] - centres[..., None] + eye)
    return values, basis @ mixing / (mixing * mixing.conj()).real.sum(-2, True).sqrt()


def dense_lowest(a, m=None):
    root = torch.eye(6, dtype=a.dtype) if m is None else torch.linalg.inv(torch.linalg.cholesky(m))
    values, vectors = eigh(root @ a @ root.mH)
    vectors = root.mH @ vectors[..., :2]
    return rebuilt(vectors, values[..., :2], vectors.mH)


def dense_greatest(a):
    values, vectors = eigh(a @ a.mH)
    left, values = vectors[..., -2:], values[..., -2:].sqrt()
    return rebuilt(left, values, left.mH @ a / values[..., None])


def widened(a):
    """Of full rank, with singular values that lie apart."""
    return a + (torch.tensor(WIDE) if isinstance(a, torch.Tensor) else SPARSE_WIDE)


def exponential(a, b):
    term = total = b
    for order in range(1, 24):
        term = a @ term / order
        total = total + term
    return total


GRADES = np.diag([-14, 2, -10, 0, -2, 4]).astype(np.int8)
WIDE = (np.eye(6, 12) * np.array([[3], [8], [3], [3], [6], [3]])).astype(np.int8)
SPARSE_GRADES, SPARSE_WIDE = sparsa.to_sparse(GRADES), sparsa.to_sparse(WIDE)
linalg("solve ldl", (SQUARE, RHS), solver("ldl"), solved, indefinite)
linalg("solve minres", (SQUARE, RHS), solver("minres", rtol=1e-14), solved, indefinite)
linalg("solve gmres from older factors", (SQUARE, RHS), preconditioned, solved)
linalg(
    "solve adjoint",
    (SQUARE, RHS),
    lambda a, b: sparsa.linalg.factorize(a, "gmres", rtol=1e-14, preconditioner="ilu").solve(
        b, True
    ),
    lambda a, b: solved(a.mH, b),
)
linalg("sample", (SQUARE, RHS), through_samples, solved, definite)
op(
    "selected_inverse",
    (Sparse((2, N, N)),),
    lambda a: sparsa.sparse_mask(sparsa.linalg.selected_inverse(invertible(a)), a),
    lambda a: torch.linalg.inv(invertible(a)) * a.stored,
    dense=True,
)
op("expm_multiply", (SQUARE, RHS), sparsa.linalg.expm_multiply, exponential, dense=True)
linalg("eigsh", Sparse((N, N), (2,)), lambda a: lowest(a, which="SA"), dense_lowest, indefinite)
op(
    "eigsh generalised",
    (SQUARE, SQUARE),
    lambda a, m: lowest(indefinite(a), definite(m) / 4, sigma=-20),
    lambda a, m: dense_lowest(indefinite(a), definite(m) / 4),
    dense=True,
)
linalg("svds", A, lambda a: rebuilt(*sparsa.linalg.svds(a, 2)), dense_greatest, widened)
linalg(
    "lstsq wide",
    (A, RHS),
    sparsa.linalg.lstsq,
    lambda a, b: a.mH @ solved(a @ a.mH, b),
    widened,
)
op(
    "lstsq damped",
    (Sparse((M, N)), Dense((M,)), Dense((), positive=True)),
    lambda a, b, damp: sparsa.linalg.lstsq(a, b, damp.real),
    lambda a, b, damp: solved(a.mH @ a + damp.real**2 * torch.eye(6, dtype=a.dtype), a.mH @ b),
    dense=True,
)


def share_of_the_table(layout):
    """A fifth of it in each layout: a graph treats all layouts alike."""
    ops = [op for op in TABLE if not op.builds_pattern][LAYOUTS.index(layout) :: len(LAYOUTS)]
    return [(op, op.operands(layout)) for op in ops]
