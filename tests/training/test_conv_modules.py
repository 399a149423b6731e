"""The convolution modules inside a U-Net, and pruned 1 × 1 convolutions."""

import copy
import gc
import io
import runpy
import weakref

import pytest
import torch
from torch.nn.utils import prune

import sparsa
from sparsa.torch import (
    SparseConv2d,
    SparseInverseConv2d,
    SparseMaxPool2d,
    SubMConv2d,
    densify,
    sparsify,
)
from support import ROOT, STORED


class Small(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.first = SubMConv2d(2, 3, 3, padding=1, indice_key="same")
        self.down = SparseConv2d(3, 4, 3, 2, 1, indice_key="half")
        self.pool = SparseMaxPool2d(2, indice_key="quarter")
        self.middle = SparseInverseConv2d(4, 4, 2, "quarter")
        self.up = SparseInverseConv2d(4, 3, 3, "half")

    def forward(self, x):
        skip = self.first(x).map_values(torch.tanh)
        return (skip + self.up(self.middle(self.pool(self.down(skip))))).values()


def image(seed=0):
    generator = torch.Generator().manual_seed(seed)
    kept = torch.rand(2, 12, 11, 1, generator=generator) < 0.3
    return sparsa.to_sparse(torch.randn(2, 12, 11, 2, generator=generator) * kept, sparse_dim=3)


def test_keys_find_the_way_back_and_keep_nothing_alive():
    model, x = Small(), image()
    half = model.down(skip := model.first(x).map_values(torch.tanh))
    up = sparsa.conv_transpose(
        model.middle(model.pool(half)), model.up.weight, model.up.bias, 2, 1, mask=x
    )
    assert up.pattern is x.pattern and torch.equal(model(x), (skip + up).values())
    with pytest.raises(ValueError, match="no layer with indice_key='quarter'"):
        model.middle(half)
    assert SparseInverseConv2d(4, 1, 2)(model.pool(half), half).pattern is half.pattern
    watched = weakref.ref(x.pattern)
    del x, half, skip, up
    gc.collect()
    assert watched() is None


def test_compiled_exported_and_saved():
    model = Small()
    compiled = torch.compile(model, backend="aot_eager", fullgraph=True)
    for x in image(), image(1):
        found, expected = (
            torch.autograd.grad(f(x).square().sum(), model.first.weight) for f in (compiled, model)
        )
        torch.testing.assert_close(found, expected)
    torch.export.save(torch.export.export(model, (x,)), file := io.BytesIO())
    torch.testing.assert_close(torch.export.load(file).module()(x), model(x))
    torch.testing.assert_close(copy.deepcopy(model)(x), model(x))


def test_the_example_learns_to_segment():
    example = runpy.run_path(str(ROOT / "examples/segment.py"))
    assert example["accuracy"](example["trained"](60, 2500), 2500) > 0.85


def network():
    torch.manual_seed(0)
    layers = [
        torch.nn.Conv2d(3, 16, 3),
        torch.nn.Conv2d(16, 12, 1, (2, 1)),
        torch.nn.Conv2d(12, 4, 1, padding=1),
    ]
    return torch.nn.Sequential(*layers)


@pytest.mark.parametrize("options", [{}, {"layout": "bsr", "blocksize": (2, 2)}])
def test_a_pruned_pointwise_convolution_computes_and_trains_the_same(options):
    dense, x = network(), torch.randn(2, 3, 7, 6)
    mask = (torch.rand(6, 8) < 0.2).repeat_interleave(2, 0).repeat_interleave(2, 1)
    model = network()
    optimizers = [torch.optim.Adam(own.parameters(), 0.01) for own in (dense, model)]
    for own in dense, model:
        prune.custom_from_mask(own[1], "weight", mask[..., None, None])
    for step, images in enumerate([x, x, x.contiguous(memory_format=torch.channels_last), x[0]]):
        if step == 1:
            sparsify(model, **options)
        for own, optimizer in zip((dense, model), optimizers, strict=True):
            optimizer.zero_grad()
            own(images).square().sum().backward()
            optimizer.step()
        torch.testing.assert_close(model(images), dense(images))
    assert [type(own).__name__ for own in model] == ["Conv2d", "PointwiseConv2d", "Conv2d"]
    assert model[1].weight.shape == (12, 16, 1, 1) and model[1].weight.values.numel() == mask.sum()
    torch.testing.assert_close(
        torch.compile(model, backend="aot_eager", fullgraph=True)(x), dense(x)
    )
    for checkpoint in model.state_dict(), dense.state_dict():
        (other := sparsify(network(), 0.9, **options)).load_state_dict(checkpoint)
        torch.testing.assert_close(other(x), dense(x))
    assert type(densify(model)[1]) is torch.nn.Conv2d
    torch.testing.assert_close(model(x), dense(x))


def test_a_convolution_that_would_be_slower_stays_dense():
    assert type(sparsify(network(), 0.5)[1]) is torch.nn.Conv2d
    assert sparsify(sparsify(network(), 0.75), 0.875)[1].weight.values.numel() == 24


def test_stored_modules_load():
    stored = torch.load(STORED / "convolutions-1.pt", weights_only=False)
    torch.testing.assert_close(stored["layers"](stored["x"]).values(), stored["y"])
    torch.testing.assert_close(stored["pointwise"](stored["images"]), stored["features"])
