"""The Triton kernels of edge lists, against products with dense incidence matrices."""

import itertools

import pytest
import torch

import sparsa
from devices.test_portable import Watch
from devices.test_triton import DEVICE, HALVES, check, choose_triton, gpu, numbers, pulled_back
from support.exhaustive import sampled

SOURCES, TARGETS, COUNT, PADDING = 9, 7, 45, -1


def edges(is_padded=False):
    """Unsorted and repeated edges, with a hub at each end, and target 3 without an edge."""
    generator = torch.Generator().manual_seed(1)
    index = torch.stack([torch.randint(n, (COUNT,), generator=generator) for n in (SOURCES, 3)])
    index[1, ::2], index[1, 1::11], index[0, ::3] = 5, TARGETS - 1, 2
    if is_padded:
        index[0, 4], index[1, 7], index[:, -3:] = PADDING, PADDING, PADDING
    return index


def incidence(index):
    """For the sources and then the targets, whether each real edge ends at each node."""
    is_real = (index != PADDING).all(0)
    sizes = (SOURCES, TARGETS)[-len(index) :]
    return [
        (torch.arange(n)[:, None] == own) & is_real for own, n in zip(index, sizes, strict=True)
    ]


def gathered(ends, x):
    return torch.tensordot(ends.T.to(x.dtype), x, 1)


def spread(ends, terms, fill):
    """`[nodes, edges, ...]`, with `fill` where the edge does not end at the node."""
    return torch.where(ends.reshape(*ends.shape, *[1] * (terms.ndim - 1)), terms, fill)


def reduced(ends, terms, reduce):
    degrees = spread(ends, torch.ones_like(terms), 0).sum(1)
    if reduce in ("sum", "mean"):
        return spread(ends, terms, 0).sum(1) / (degrees.clamp(min=1) if reduce == "mean" else 1)
    sign = 1 if reduce == "max" else -1
    return torch.where(degrees > 0, sign * spread(ends, sign * terms, -torch.inf).amax(1), 0)


ATTRIBUTES = {"none": None, "number": (), "heads": (2,), "vector": (2, 5)}
MESSAGES = list(
    itertools.product(ATTRIBUTES, ["mul", "add"], [None, "relu"], ["sum", "mean", "max", "min"])
)


@sampled(
    ("attribute", "combine", "activation", "reduce"),
    MESSAGES,
    default=[
        ("none", "mul", None, "min"),
        ("number", "mul", None, "mean"),
        ("heads", "mul", None, "sum"),
        ("heads", "add", "relu", "max"),
        ("vector", "add", "relu", "mean"),
    ],
)
def test_propagate(attribute, combine, activation, reduce, monkeypatch):
    index, shape = edges(is_padded=True), ATTRIBUTES[attribute]
    sources, targets = incidence(index)
    options = {"combine": combine, "activation": activation, "reduce": reduce}

    def ours(*arrays):
        given = index.to(DEVICE), *arrays
        return sparsa.propagate(*given, dim_size=TARGETS, ignore_index=PADDING, **options)

    def oracle(x, attr=None):
        sent = gathered(sources, x)
        if attr is not None:
            attr = attr.reshape(*attr.shape, *[1] * (3 - attr.ndim))
            sent = sent * attr if combine == "mul" else sent + attr
        return reduced(targets, sent.relu() if activation else sent, reduce)

    shapes = [(SOURCES, 2, 5)] + ([] if shape is None else [(COUNT, *shape)])
    # Multiples of a half make exact ties.
    check(ours, oracle, [(2 * x).round() / 2 for x in numbers(shapes)], monkeypatch)


def steps(index, width):
    """Our function, its oracle and the shapes of their operands, for each other operation."""
    (sources, targets), own = incidence(index), index.to(DEVICE)
    (groups,), options = incidence(index[1:]), {"dim_size": TARGETS, "ignore_index": PADDING}
    types = index[1].clamp(min=0)

    def softmax(x):
        present = groups[groups.any(1)]
        return spread(present, x, -torch.inf).softmax(1).sum(0)

    return {
        **{
            f"scatter {reduce}": (
                lambda x, reduce=reduce: sparsa.scatter(x, own[1], reduce=reduce, **options),
                lambda x, reduce=reduce: reduced(groups, x, reduce),
                [(COUNT, width)],
            )
            for reduce in ("sum", "mean", "max")
        },
        "softmax": (
            lambda x: sparsa.scatter_softmax(x, own[1], **options),
            softmax,
            [(COUNT, width)],
        ),
        "propagate": (
            lambda x, weights: sparsa.propagate(own, x, weights, **options),
            lambda x, weights: reduced(targets, gathered(sources, x) * weights[:, None], "sum"),
            [(SOURCES, width), (COUNT,)],
        ),
        "edge_dot": (
            lambda x, y: sparsa.edge_dot(own, x, y, ignore_index=PADDING),
            lambda x, y: (gathered(sources, x) * gathered(targets, y)).sum(-1),
            [(SOURCES, 3, width), (TARGETS, 3, width)],
        ),
        "gather_mm": (
            lambda x, weight: sparsa.gather_mm(x, weight, own[1].clamp(min=0)),
            lambda x, weight: torch.einsum("ki,kio->ko", x, weight[types]),
            [(COUNT, width), (TARGETS, width, 35)],
        ),
    }


NAMES = list(steps(edges(), 1))


@sampled(
    ("name", "width"),
    list(itertools.product(NAMES, [1, 3, 20, 37])),
    default=[*itertools.product(NAMES, [1]), ("edge_dot", 20), ("gather_mm", 37), ("softmax", 3)],
)
def test_each_width(name, width, monkeypatch):
    ours, oracle, shapes = steps(edges(is_padded=True), width)[name]
    launched = check(ours, oracle, numbers(shapes), monkeypatch)
    assert "check_edges" in launched
    assert ({"multiply_rows", "sum_outer_products"} <= launched.keys()) == (name == "gather_mm")


@sampled(
    ("name", "dtype"),
    list(itertools.product(NAMES, [*HALVES, torch.float64])),
    default=[("propagate", torch.bfloat16), ("gather_mm", torch.float16)],
)
def test_each_dtype(name, dtype, monkeypatch):
    ours, oracle, shapes = steps(edges(is_padded=True), 6)[name]
    operands = numbers(shapes, dtype)
    launched = check(ours, oracle, operands, monkeypatch)
    assert any(dtype in own for own in launched.values())


@sampled("name", NAMES, default=["gather_mm"])
def test_the_host_never_waits_and_results_repeat(name, monkeypatch):
    ours, _, shapes = steps(edges(is_padded=True), 4)[name]
    operands, watch = [x.to(DEVICE) for x in numbers(shapes)], Watch()
    choose_triton(monkeypatch)
    first, run = pulled_back(ours, operands), gpu.run

    def watched(*arguments):
        with watch:
            return run(*arguments)

    monkeypatch.setattr(gpu, "run", watched)
    assert all(map(torch.equal, first, pulled_back(ours, operands)))
    assert "sort" in watch.names
    assert not watch.names & {"_local_scalar_dense", "nonzero", "bincount", "equal", "index_add_"}


def test_each_member_of_a_batch_has_its_own_edges(monkeypatch):
    lists = torch.stack([edges(), edges(is_padded=True).flip(1)])

    def member(index, x):
        return sparsa.propagate(index, x, reduce="mean", dim_size=TARGETS, ignore_index=PADDING)

    def oracle(x):
        ends = zip(map(incidence, lists), x, strict=True)
        return torch.stack([reduced(to, gathered(of, own), "mean") for (of, to), own in ends])

    operands = numbers([(2, SOURCES, 3)])
    check(lambda x: torch.vmap(member)(lists.to(DEVICE), x), oracle, operands, monkeypatch)


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64], ids=str)
def test_strided_indices_that_change_in_place(dtype, monkeypatch):
    index, (x,) = edges().T.to(DEVICE, dtype).contiguous().T, numbers([(SOURCES, 2)])
    choose_triton(monkeypatch)
    for _ in range(2):
        sources, targets = incidence(index.cpu())
        found = sparsa.propagate(index, x.to(DEVICE), dim_size=TARGETS)
        torch.testing.assert_close(found.cpu(), reduced(targets, gathered(sources, x), "sum"))
        index[1] = TARGETS - 1 - index[1]


def test_no_edges(monkeypatch):
    index = edges()[:, :0].to(DEVICE)
    choose_triton(monkeypatch)
    x, weight = (own.to(DEVICE) for own in numbers([(SOURCES, 2), (3, 2, 4)]))
    results = pulled_back(lambda x: sparsa.propagate(index, x, reduce="max"), [x])
    results += pulled_back(lambda weight: sparsa.gather_mm(x[:0], weight, index[1]), [weight])
    assert [own.shape for own in results] == [x.shape, x.shape, (0, 4), weight.shape]
    assert not any(own.any() for own in results)


@pytest.mark.skipif(DEVICE == "cuda", reason="a failed assertion leaves the device unusable")
@pytest.mark.parametrize(("end", "value"), [(0, SOURCES), (1, TARGETS), (0, -2), (1, 2**32 + 1)])
def test_an_index_out_of_range_raises(end, value, monkeypatch):
    index = edges(is_padded=True)
    index[end, 20] = value
    choose_triton(monkeypatch)
    with pytest.raises(IndexError, match=str(value)):
        sparsa.propagate(index, torch.ones(SOURCES, 2), dim_size=TARGETS, ignore_index=PADDING)
