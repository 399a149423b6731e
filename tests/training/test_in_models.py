"""Sparse weights and buffers inside PyTorch's own modules and optimisers."""

import copy
import io

import numpy as np
import pytest
import torch
from torch import nn

import sparsa
from sparsa.torch import SparseLinear
from support.known_answers import diagonal, tensor
from support.operands import assert_close, every_layout


def test_a_weight_has_the_attributes_of_a_dense_one():
    dense, x = nn.Linear(4, 3, dtype=torch.float64), torch.rand(2, 4, dtype=torch.float64)
    layer = SparseLinear.from_linear(dense)
    for name in ("shape", "dtype", "device", "ndim", "requires_grad"):
        assert getattr(layer.weight, name) == getattr(dense.weight, name)
    assert (layer.weight.size(), layer.weight.size(-1)) == ((3, 4), 4)
    torch.testing.assert_close(nn.functional.linear(x, layer.weight, layer.bias), dense(x))


def test_a_weight_can_be_frozen_and_set():
    layer, x = SparseLinear(3, 3, bias=False, density=0.5), torch.ones(3, requires_grad=True)
    layer(x).sum().backward()
    layer.weight.grad = None
    layer.weight.requires_grad = False
    layer(x).sum().backward()
    assert layer.weight.grad is None and not layer.weight.values.requires_grad

    values, before = layer.weight.values, layer(x)
    layer.weight.data = layer.weight.data * 2
    layer.weight.data *= 2
    assert layer.weight.values is values
    torch.testing.assert_close(layer(x), 4 * before)
    for data, error in [(torch.eye(3), TypeError), (sparsa.eye(3), ValueError)]:
        with pytest.raises(error, match="SparseParameter: data"):
            layer.weight.data = data
    torch.testing.assert_close(layer(x), 4 * before)


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")
@pytest.mark.parametrize("first", [0, 1], ids=["every layer", "all but the first"])
@pytest.mark.parametrize("training", [False, True])
def test_a_transformer_with_sparse_layers_gives_the_dense_result(first, training):
    torch.manual_seed(0)
    dense = nn.Transformer(8, 2, 2, 1, 16, dropout=0.0, batch_first=True).train(training)
    sparse = copy.deepcopy(dense)
    for layer in [*sparse.encoder.layers[first:], *sparse.decoder.layers]:
        layer.linear1, layer.linear2 = map(SparseLinear.from_linear, (layer.linear1, layer.linear2))
    x, padding = torch.rand(2, 5, 8), torch.arange(5) >= torch.tensor([[5], [3]])
    masks = {"src_key_padding_mask": padding, "memory_key_padding_mask": padding}
    for options in ({}, masks):
        with torch.set_grad_enabled(training):
            torch.testing.assert_close(sparse(x, x, **options), dense(x, x, **options))


D = torch.tensor([[2.0, 0, -1], [0, 0, 0], [4, 3, 0]])


class Propagation(nn.Module):
    def __init__(self, a):
        super().__init__()
        self.register_buffer("a", a)

    def forward(self, x):
        return self.a @ x


@pytest.mark.parametrize("backend", ["torch", "numpy"])
def test_a_buffer_follows_its_module(backend):
    a = sparsa.to_sparse(D, layout="csr").to_backend(backend)
    module, x = Propagation(a), torch.tensor([1.0, 2, 3])
    for convert, dtype in [("double", "float64"), ("half", "float16"), ("float", "float32")]:
        assert str(getattr(module, convert)().cpu().a.dtype).endswith(dtype)
    assert str(module.to("cpu", torch.float64).a.dtype).endswith("float64")

    file = io.BytesIO()
    torch.save(Propagation(sparsa.to_sparse(D.T)).state_dict(), file)
    module.load_state_dict(torch.load(io.BytesIO(file.getvalue())))
    assert module(x.double()).tolist() == [14, 9, -1] and (a @ x).tolist() == [-1, 0, 10]
    for bad in (sparsa.eye(2), D):
        with pytest.raises(RuntimeError, match=r"size mismatch|not a SparseTensor"):
            module.load_state_dict({"a": bad})
    assert copy.deepcopy(module)(x.double()).tolist() == [14, 9, -1]


@every_layout
def test_adam_trains_the_values_of_a_tensor(layout):
    a = diagonal([1, 2], layout)
    optimiser = torch.optim.Adam([a.values()], lr=0.1)
    (a @ tensor([4, -9])).sum().backward()
    optimiser.step()
    assert_close(a, np.diag([0.9, 2.1]), 1e-7)
