"""The Triton kernels of products and attention, against dense matrices."""

import itertools

import numpy as np
import pytest
import torch

import sparsa
from devices.test_triton import DEVICE, HALVES, check, choose_triton, numbers, pulled_back
from sparsa._backends.torch.gpu import tiles
from support.exhaustive import sampled


def masks():
    """A graph with hubs and an empty row, and patterns whose last tiles cross the matrix's edge."""
    rows, columns = np.ogrid[:41, :90]
    graph = np.random.default_rng(0).random((21, 75)) < 0.05
    graph[0], graph[:, 1], graph[7] = True, True, False
    # The first row of blocks has more of them than a piece, and the second has none.
    blocks = np.kron(
        [[1, 1, 1, 1, 1, 1], [0, 0, 0, 0, 0, 0], [0, 1, 0, 0, 0, 1]], np.ones((16, 16))
    )
    band = (columns - rows < 30) & (rows - columns < 3) & (rows != 5)
    return {"graph": graph, "blocks": blocks[:41, :90] > 0, "band": band, "tall": blocks.T > 0}


MASKS = {name: torch.from_numpy(mask) for name, mask in masks().items()}


def steps(mask, width, layout="csr"):
    """Our function, its oracle and the shapes of their operands. Values are in a dense matrix."""
    (n, m), pattern = mask.shape, sparsa.to_sparse(mask, layout=layout)
    places = tuple(pattern.indices())

    def sparse(values):
        return pattern.with_values(values[places])

    def attention(q, k, v, bias):
        scores = torch.where(mask, q @ k.mT / width**0.5 + bias, -torch.inf)
        stores = mask.any(1, keepdim=True)
        return torch.where(stores, torch.where(stores, scores, 0).softmax(-1), 0) @ v

    return {
        "product": (lambda a, x: sparse(a) @ x, lambda a, x: (a * mask) @ x, [(n, m), (m, width)]),
        "sampled": (
            lambda x, y: sparsa.sampled_matmul(y, x.mT, pattern.pattern).values(),
            lambda x, y: (y @ x.mT)[places],
            [(m, width), (n, width)],
        ),
        "attention": (
            lambda q, k, v, bias: sparsa.attention(q, k, v, pattern.pattern, bias=sparse(bias)),
            attention,
            [(2, n, width), (2, m, width), (2, m, width + 2), (n, m)],
        ),
    }


NAMES = ["product", "sampled", "attention"]
ON_TILES = {
    "product": {"multiply_tiles", "sample_tiles"},
    "sampled": {"multiply_tiles", "sample_tiles"},
    "attention": {"attend_tiles", "attend_tiles_back"},
}


@sampled(
    ("name", "width"),
    list(itertools.product(NAMES, [1, 2, 3, 7, 12, 20, 33])),
    default=[("product", 1), ("product", 3), ("product", 20), ("attention", 1)],
)
def test_each_width(name, width, monkeypatch):
    ours, oracle, shapes = steps(MASKS["graph"], width, "csc" if width % 3 else "coo")[name]
    check(ours, oracle, numbers(shapes), monkeypatch)


@sampled(
    ("name", "dtype"),
    list(itertools.product(NAMES, HALVES)),
    default=[("product", torch.float16), ("attention", torch.bfloat16)],
)
def test_kernels_read_16_bit_floats_as_they_are(name, dtype, monkeypatch):
    ours, oracle, shapes = steps(MASKS["graph"], 12)[name]
    launched = check(ours, oracle, numbers(shapes, dtype), monkeypatch)
    assert all(dtype in own for own in launched.values())
    assert not launched.keys() & ON_TILES[name]


@sampled(
    ("name", "mask", "dtype"),
    list(itertools.product(NAMES, ["blocks", "band", "tall"], HALVES)),
    default=[
        ("product", "blocks", torch.bfloat16),
        ("sampled", "tall", torch.float16),
        ("attention", "band", torch.bfloat16),
        ("attention", "blocks", torch.float16),
    ],
)
def test_blocks_and_bands_take_tensor_cores(name, mask, dtype, monkeypatch):
    monkeypatch.setattr(tiles, "LARGEST", 32 if mask == "band" else 16)
    ours, oracle, shapes = steps(MASKS[mask], 20, "csc" if mask == "band" else "csr")[name]
    assert ON_TILES[name] <= check(ours, oracle, numbers(shapes, dtype), monkeypatch).keys()


@pytest.fixture(params=["ieee", "tf32"])
def precision(request):
    settings = torch.backends.cuda.matmul
    before, settings.fp32_precision = settings.fp32_precision, request.param
    yield request.param
    settings.fp32_precision = before


def test_float32_takes_tensor_cores_only_if_pytorch_does(precision, monkeypatch):
    ours, oracle, shapes = steps(MASKS["band"][:30, :45], 16)["product"]
    # TF32 has the digits of float16.
    digits = torch.float16 if precision == "tf32" else torch.float32
    launched = check(ours, oracle, numbers(shapes), monkeypatch, digits)
    assert ("multiply_tiles" in launched) == (precision == "tf32")


@sampled("name", NAMES, default=["product", "attention"])
def test_an_infinity_does_not_reach_the_unstored_positions_of_a_tile(name, monkeypatch):
    mask = torch.ones(16, 16).tril().bool()
    ours, _, shapes = steps(mask, 16)[name]
    operands = numbers(shapes, torch.float16)
    operands[-1 if name != "attention" else 2][..., 9, 3] = torch.inf
    expected = pulled_back(ours, operands)
    launched = choose_triton(monkeypatch)
    found = pulled_back(ours, [x.to(DEVICE) for x in operands])
    assert ON_TILES[name] <= launched.keys()
    for own, other in zip(found, expected, strict=True):
        assert torch.equal(own.isfinite().cpu(), other.isfinite())
    assert 0 < (~found[0].isfinite()).sum() < 16


def test_tiles_drop_the_entries_that_the_cpu_drops(monkeypatch):
    mask = sparsa.to_sparse(MASKS["band"][:30, :45], layout="csc")

    def attend(*qkv):
        return sparsa.attention(*qkv, mask, dropout_p=0.4, seed=3)

    operands = numbers([(2, 30, 16), (2, 45, 16), (2, 45, 16)], torch.float16)
    assert "attend_tiles_back" in check(attend, attend, operands, monkeypatch)
