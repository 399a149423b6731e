"""Our tensors and modules inside PyTorch's own: transformers, buffers, FSDP2, checkpointing."""

import copy
import dataclasses
import io
import json
import pickle
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

import sparsa
from sparsa.torch import SparseLinear, _collective, _replicas
from support.operands import LAYOUTS, assert_close
from support.ranks import check_on_ranks

D = torch.tensor([[2.0, 0, -1], [0, 0, 0], [4, 3, 0]])


def test_a_weight_answers_as_that_of_a_dense_layer():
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


def test_no_operand_loses_the_power_to_resize_its_storage():
    x, index, a = torch.rand(3, 3), torch.tensor([2, 0]), sparsa.to_sparse(D).clone()
    results = [x @ a, a.double() @ x, a[index], sparsa.to_sparse(x), a.prune(1), repr(a)]
    results += [a.to_scipy(), a.to_backend("numpy"), sparsa.coo_tensor(index, x[0, :2])]
    assert all(tensor.untyped_storage().resizable() for tensor in (x, index, a.values()))


def shard_and_train(rank, size):
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard

    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(3, 6), nn.Tanh(), SparseLinear(6, 5, density=0.5))
    twin, mesh, a = copy.deepcopy(model), init_device_mesh("cpu", (size,)), sparsa.to_sparse(D)
    for module in (model[0], model[2], model):
        fully_shard(module, mesh=mesh)
    optimisers = [torch.optim.SGD(each.parameters(), lr=0.1) for each in (model, twin)]
    for _ in range(3):
        model(a * (rank + 1)).square().sum().backward()
        (sum(twin(a * (k + 1)).square().sum() for k in range(size)) / size).backward()
        for optimiser in optimisers:
            optimiser.step()
            optimiser.zero_grad()
    model.load_state_dict(model.state_dict())
    torch.testing.assert_close(model(a), twin(a))


def test_fsdp_trains_sparse_weights_and_dense_ones_on_sparse_inputs():
    check_on_ranks(2, shard_and_train)


class Reweighted(nn.Module):
    def __init__(self):
        super().__init__()
        self.weights = nn.Linear(4, 4)

    def forward(self, a):
        return a.with_values(self.weights(a.values()).tanh())


def return_sparse_tensors(rank, size):
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard

    torch.manual_seed(0)
    twin, a = nn.Sequential(Reweighted(), Reweighted()), sparsa.to_sparse(D)
    sharded, mesh = copy.deepcopy(twin), init_device_mesh("cpu", (size,))
    for module in (*sharded, sharded):
        fully_shard(module, mesh=mesh)
    copied = nn.parallel.DistributedDataParallel(copy.deepcopy(twin), find_unused_parameters=True)
    for _ in range(2):
        (sum(twin(a * (k + 1)).sum() for k in range(size)) / size).backward()
        for model in (sharded, copied):
            model(a * (rank + 1)).sum().backward()
    expected = [x.grad for x in twin.parameters()]
    torch.testing.assert_close([x.grad.full_tensor() for x in sharded.parameters()], expected)
    torch.testing.assert_close([x.grad for x in copied.parameters()], expected)


def test_a_distributed_module_that_returns_only_a_sparse_tensor_gets_its_gradients():
    check_on_ranks(2, return_sparse_tensors)
    assert not dataclasses.is_dataclass(sparsa.to_sparse(D))


def test_checkpointing_tracks_a_sparse_output_unless_it_is_reentrant():
    a = sparsa.to_sparse(D)
    w = a.values().clone().requires_grad_()
    checkpoint(lambda w: a.with_values(w * w), w, use_reentrant=False).sum().backward()
    values = checkpoint(lambda w: (a.with_values(w) * 2).values(), w, use_reentrant=True)
    a.with_values(values).sum().backward()
    torch.testing.assert_close(w.grad, 2 * a.values() + 2)


@pytest.mark.parametrize(
    ("config", "given", "chosen"),
    [
        ("cuda:nccl", "cpu", "cuda"),
        ("cuda:nccl", "cuda:1", "cuda:1"),
        ("cpu:gloo,cuda:nccl", "cuda:1", "cpu"),
    ],
)
def test_ranks_talk_on_a_device_that_their_group_can_send_from(config, given, chosen, monkeypatch):
    monkeypatch.setattr(torch.distributed, "get_backend_config", lambda group: config)
    assert _collective._device_for_messages(None, torch.device(given)) == torch.device(chosen)


def test_on_an_accelerator_only_the_first_check_of_a_pattern_waits(monkeypatch):
    done = []
    event = SimpleNamespace(record=done.clear, query=lambda: bool(done))
    monkeypatch.setattr(_replicas, "_event", lambda device: event)
    assert _replicas._differs(torch.ones(8), torch.zeros(8))

    own, answers = torch.zeros(8), []
    for buffer, has_caught_up in [(0, True), (1, True), (1, False), (1, True)]:
        done[:] = [True] * has_caught_up
        answers.append(_replicas._differs(torch.full((8,), buffer), own))
    assert answers == [False, False, False, True]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_layout_equals_its_name_and_pytorchs_constant(layout):
    a = sparsa.to_sparse(D, layout=layout)
    for found in (a.layout, a.pattern.layout):
        for other in LAYOUTS:
            for spelling in (other, getattr(torch, f"sparse_{other}")):
                answers = [found == spelling, spelling == found, found in [spelling]]
                assert [*answers, not found != spelling] == [other == layout] * 4  # noqa: SIM202
        assert found != torch.strided and {layout: 1}[found] == 1
    assert a.to_sparse(layout=a.layout) is a and json.dumps(a.layout) == f'"{layout}"'
    assert type(pickle.loads(pickle.dumps(a.layout))) is type(copy.deepcopy(a.layout)) is str
    file = io.BytesIO()
    torch.save(a.layout, file)
    assert torch.load(io.BytesIO(file.getvalue())) == layout

    def f(a):
        return (
            a.values() * (a.layout == "csr") + (a.layout == torch.sparse_coo) + (a.layout != "bsr")
        )

    assert_close(torch.compile(f, backend="eager", fullgraph=True)(a), f(a))


@pytest.mark.parametrize("f", [lambda a, x: a @ x, lambda a, x: (a * x).sum(), lambda a, x: a[0]])
def test_a_single_number_keeps_its_type_in_forward_over_reverse(f):
    dense, x = torch.tensor([3.0, 0, 4]), torch.tensor([1.0, 2, 3])
    a = sparsa.to_sparse(dense)

    def second(make):
        grad = torch.func.grad(lambda v: (f(make(v), x) * 0.5) ** 2)
        return torch.func.jvp(grad, (a.values(),), (torch.ones(2),))

    twin = second(lambda v: torch.stack([v[0], v[0] * 0, v[1]]))
    # PyTorch may widen the twin's tangent.
    torch.testing.assert_close(second(a.with_values), twin, check_dtype=False)


def test_advice_names_a_call_that_works():
    a = sparsa.to_sparse(torch.eye(9) * torch.arange(1.0, 10))
    for f in (torch.matrix_exp, torch.lobpcg, torch.linalg.inv, lambda a: torch.cumsum(a, 0)):
        with pytest.raises(TypeError, match="give it `to_dense") as caught:
            f(a)
        assert "map_values" not in str(caught.value)
        assert f(a.to_dense()) is not None
    for f in (torch.erfc, torch.special.i0, torch.nn.functional.softplus):
        with pytest.raises(TypeError, match="map_values"):
            f(a)
        assert_close(a.map_values(f).values(), f(a.values()))
    with pytest.raises(TypeError, match=r"`to_scipy`.*scikit-learn"):
        np.asarray(a)
