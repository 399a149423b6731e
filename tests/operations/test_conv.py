"""Convolutions with random geometry, on huge grids, and from points."""

import numpy as np
import pytest
import torch

import sparsa
from support.exhaustive import EXHAUSTIVE
from support.operands import every_backend
from support.table.convolutions import dense


def cloud(rng, shape, channels, density=0.3):
    """A sparse tensor, its dense twin, and its stored positions with a channel of size 1."""
    kept = torch.tensor(rng.random((*shape, 1)) < density)
    twin = torch.tensor(rng.integers(1, 5, (*shape, channels))).double() * kept
    return sparsa.to_sparse(twin, sparse_dim=len(shape)), twin, kept.double()


def assert_same(found, expected, reached):
    assert torch.equal(found.to_dense(), expected * (reached > 0))
    assert torch.equal(found.indices().T, reached[..., 0].nonzero())


def test_random_windows_agree_with_pytorch():
    for seed in range(3000 if EXHAUSTIVE else 90):
        rng = np.random.default_rng(seed)
        dims, (inner, outer) = 1 + seed % 3, rng.integers(1, 20, 2)
        kernel, stride, dilation = rng.integers(1, 4, (3, dims)).tolist()
        reach = (np.array(kernel) - 1) * dilation
        padding, space = rng.integers(0, reach // 2 + 1).tolist(), reach + rng.integers(1, 9, dims)
        x, twin, kept = cloud(rng, (2, *space), inner, rng.choice([0.02, 0.3, 1]))
        weight = torch.tensor(rng.integers(-3, 4, (outer, inner, *kernel))).double()
        bias, ones = torch.arange(outer).double(), torch.ones(1, 1, *kernel).double()
        window = {"stride": stride, "padding": padding, "dilation": dilation}
        y, reached = sparsa.conv(x, weight, bias, **window), dense("conv", kept, ones, **window)
        assert_same(y, dense("conv", twin, weight, bias, **window), reached)
        window["output_padding"] = ((space + 2 * np.array(padding) - reach - 1) % stride).tolist()
        back = dense("conv_transpose", y.to_dense(), weight, **window)
        assert_same(
            sparsa.conv_transpose(y, weight, **window),
            back,
            dense("conv_transpose", reached, ones, **window),
        )
        onto = sparsa.conv_transpose(y, weight, None, stride, padding, dilation, mask=x.pattern)
        assert_same(onto, back, kept)
        assert onto.pattern is x.pattern
        window = {"kernel_size": kernel, "stride": stride, "padding": [k // 2 for k in kernel]}
        reached = dense("max_pool", kept, **window)
        assert_same(
            sparsa.max_pool(-x, **window), dense("max_pool", 9 * kept - twin, **window) - 9, reached
        )


@pytest.mark.parametrize("widths", [(16, 16), (3, 37), (70, 9), (200, 190)])
def test_gradients_of_each_kernel(widths):
    rng = np.random.default_rng(0)
    x, twin, kept = cloud(rng, (1, 9, 10, 11), widths[0])
    weight = torch.tensor(rng.integers(-2, 3, (*widths[::-1], 3, 1, 3))).float().requires_grad_()
    x, twin = x.float().requires_grad_(), twin.float().requires_grad_()
    given = torch.tensor(rng.integers(-2, 3, (1, 9, 10, 11, widths[1]))) * kept.float()
    found = torch.autograd.grad(
        sparsa.conv(x, weight, submanifold=True).to_dense(), [x.values(), weight], given
    )
    expected = torch.autograd.grad(
        dense("conv", twin, weight, padding="same"), [twin, weight], given
    )
    assert torch.equal(found[0], expected[0][kept[..., 0] > 0]) and torch.equal(
        found[1], expected[1]
    )


def test_a_grid_of_any_size():
    rng, size = np.random.default_rng(0), 2**50
    small = cloud(rng, (2, 6, 6, 6), 2)[0]
    shift = torch.tensor([[0], *[[size - 6]] * 3])
    large = sparsa.coo_tensor(small.indices() + shift, small.values(), (2, size, size, size, 2))
    weight = torch.tensor(rng.normal(size=(2, 2, 3, 3, 3)))
    for f in (
        lambda x: sparsa.conv(x, weight, submanifold=True),
        lambda x: sparsa.conv_transpose(sparsa.conv(x, weight[..., :2, :2, :2], stride=2), weight),
        lambda x: sparsa.max_pool(x, 2),
    ):
        assert torch.equal(f(large).values(), f(small).values())


def test_a_batch_on_one_pattern_and_a_boolean_mask():
    x, weight = cloud(np.random.default_rng(0), (1, 5, 5), 2)[0][0], torch.ones(2, 2, 3, 3).double()
    batch = x.with_values(torch.stack([x.values(), 2 * x.values()]), batch_dims=1)
    found = sparsa.conv(batch, weight, submanifold=True)
    assert found.pattern is x.pattern and torch.equal(found.values()[1], 2 * found.values()[0])
    flags = x[None].with_values(torch.arange(x.pattern.nnz) % 2 == 0)
    masked = sparsa.conv_transpose(x[None], weight, padding=1, mask=flags).values()
    assert torch.equal(masked, found.values()[0] * flags.values()[:, None])


@every_backend
def test_voxels(backend):
    def array(numbers):
        return sparsa.to_sparse(np.array(numbers, np.float32)).to_backend(backend).to_dense()

    points, features = (
        array([[0.1, -0.1], [2.5, 0.1], [0.4, -0.2], [0.4, -0.2]]),
        array([[1], [2], [5], [7]]),
    )
    x, entries = sparsa.voxelize(points, features, 0.5, np.array([0, 0, 0, 1]))
    assert x.shape == (2, 6, 2, 1) and type(entries).__module__ == type(features).__module__
    assert np.asarray(x.indices()).T.tolist() == [[0, 0, 0], [0, 5, 1], [1, 0, 0]]
    assert np.asarray(x.values()[entries]).tolist() == [[3], [2], [3], [7]]
    x, _ = sparsa.voxelize(points, features, (4, 1), reduce="max", shape=(8, 8))
    assert x.shape == (1, 8, 8, 1) and np.asarray(x.values()).tolist() == [[7], [2]]


def test_bad_arguments():
    x, twin, _ = cloud(np.random.default_rng(0), (1, 5, 5), 2)
    weight, points = torch.ones(2, 2, 3, 3).double(), np.ones((2, 2))
    for message, f in {
        "conv: .*dense channels": lambda: sparsa.conv(sparsa.to_sparse(twin), weight),
        "conv: .*out, in": lambda: sparsa.conv(x, weight[:, :1]),
        "conv: .*bias needs": lambda: sparsa.conv(x, weight, weight[0, 0, 0]),
        "conv: stride is": lambda: sparsa.conv(x, weight, stride=0),
        "conv: padding is": lambda: sparsa.conv(x, weight, padding=(1, 1, 1)),
        "conv: .*hold the kernel": lambda: sparsa.conv(x, weight, dilation=3),
        "^conv: .*centred": lambda: sparsa.conv(x, weight[..., :2], submanifold=True),
        "^conv_transpose: .*the mask": lambda: sparsa.conv_transpose(x, weight, mask=x),
        "conv_transpose: output_padding": lambda: sparsa.conv_transpose(
            x, weight, output_padding=1
        ),
        "voxelize: points.*finite": lambda: sparsa.voxelize(points * np.nan, points, 1),
        "voxelize: voxel_size": lambda: sparsa.voxelize(points, points, 0),
        "voxelize: .*each point": lambda: sparsa.voxelize(points, points, 1, [0]),
    }.items():
        with pytest.raises(ValueError, match=message):
            f()
