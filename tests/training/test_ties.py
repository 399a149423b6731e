"""Values are never paired with another pattern: that raises, or they are matched by position."""

import copy

import numpy as np
import pytest
import torch
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

import sparsa
from sparsa.torch import SparseLinear, SparseParameter, sparsify
from support.operands import assert_close

X = torch.randn(3, 8, generator=torch.Generator().manual_seed(0))


def layer(seed=0):
    torch.manual_seed(seed)
    return SparseLinear(8, 6, density=0.4)


def rewire(model, optimiser=None):
    model.weight.propose(100)
    model(X).square().sum().backward()
    assert model.weight.rewire(5, optimiser) == 5


CHANGES = [
    rewire,
    lambda model: model.load_state_dict(layer(1).state_dict()),
    lambda model: sparsify(model, layout="csc"),
    lambda model: sparsify(model, 0.9),
]


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("is_flat", [False, True])
def test_an_earlier_state_dict_keeps_its_matrix(change, is_flat):
    model = layer()
    if is_flat:
        flat = torch.nn.utils.parameters_to_vector(model.parameters()).detach()
        torch.nn.utils.vector_to_parameters(flat, model.parameters())
    state, before = model.state_dict(), model.weight().to_dense().detach()
    change(model)
    model.load_state_dict(state)
    assert_close(model.weight(), before)


@pytest.mark.parametrize("change", CHANGES)
def test_an_earlier_tensor_raises_or_keeps_its_matrix(change):
    model = layer()
    tensor, before = model.weight(), model.weight().to_dense().detach()
    derived = [tensor.T, tensor.reshape(6, 8), tensor.to_sparse(), copy.copy(tensor)]
    detached, loss = [tensor.detach(), model.weight.data], model(X).sum()
    change(model)
    assert_close(detached, [before] * 2)
    for each in (tensor, *derived):
        with pytest.raises(ValueError, match="call it again"):
            each.sum()
    with pytest.raises(RuntimeError, match="changed its pattern"):
        loss.backward()


def test_the_state_of_an_optimiser_follows_a_load_unless_it_has_loaded_too():
    def momentum():
        return model.weight().with_values(optimiser.state[model.weight.values]["exp_avg"])

    model = layer()
    optimiser = torch.optim.Adam(model.parameters())
    model(X).sum().backward()
    optimiser.step()
    saved, before = copy.deepcopy([model.state_dict(), optimiser.state_dict()]), momentum().clone()
    rewire(model, optimiser)
    rewired = momentum().clone()
    model.load_state_dict(saved[0])
    assert_close(momentum(), sparsa.sparse_mask(rewired, before))
    rewire(model, optimiser)
    optimiser.load_state_dict(saved[1])
    model.load_state_dict(saved[0])
    assert_close(momentum(), before)


@pytest.mark.parametrize(("use_buffers", "dtype"), [(False, torch.float32), (True, torch.bfloat16)])
def test_an_average_across_a_rewiring_raises(use_buffers, dtype):
    model = layer()
    options = {"multi_avg_fn": get_ema_multi_avg_fn(0.9999), "use_buffers": use_buffers}
    average = AveragedModel(model, **options)
    compiled = torch.compile(average, backend="aot_eager", fullgraph=True)
    for _ in range(3):
        average.update_parameters(model)
    assert_close([average(X), compiled(X)], [model(X)] * 2, 1e-5)
    rewire(model)
    average.update_parameters(model)
    with pytest.raises(RuntimeError, match="another pattern"):
        compiled(X)
    average.to(dtype)
    for use in (lambda: average(X), average.state_dict, lambda: copy.deepcopy(average)):
        with pytest.raises(ValueError, match="another pattern"):
            use()
    average.float().module.load_state_dict(model.state_dict())
    assert_close(average(X), model(X))


def test_an_average_of_a_sparse_buffer_follows_it():
    model = torch.nn.Linear(1, 1)
    model.register_buffer("a", sparsa.eye(2, dtype=torch.float32))
    average = AveragedModel(model)
    model.a = model.a * 3
    average.update_parameters(model)
    assert average.module.a.values().tolist() == [3, 3]
    model.a = sparsa.to_sparse(torch.ones(2, 2).triu(1))
    with pytest.raises(ValueError, match="does not store"):
        average.update_parameters(model)


@pytest.mark.parametrize("strict", [False, True])
def test_an_exported_module_takes_the_values_of_its_own_pattern_only(strict):
    def exported(model):
        return torch.export.export(model, (X,), strict=strict).module()

    module, twin = exported(layer()), layer()
    twin.reset_parameters()
    module.load_state_dict(exported(twin).state_dict())
    assert_close(module(X), twin(X))
    with pytest.raises(RuntimeError, match=r"size mismatch for weight\.pattern"):
        module.load_state_dict(layer(1).state_dict(), strict=False)
    module.load_state_dict(exported(layer(1)).state_dict())
    with pytest.raises(RuntimeError, match="another pattern"):
        module(X)


def test_no_hook_is_set_for_every_module():
    assert SparseParameter and not torch.nn.modules.module._global_module_registration_hooks


def mapping(framework):
    """`vmap(f, in_axes, out_axes)`, and a batch of two matrices that each store two entries."""
    backend = framework.split()[0]
    module = pytest.importorskip(backend)
    a = sparsa.eye(2, dtype="float32")
    batch = a.with_values(np.float32([[1, 2], [3, 4]]), batch_dims=1).to_backend(backend)
    wrap = {
        "torch compiled": lambda f: torch.compile(f, backend="eager"),
        "jax jit": getattr(module, "jit", None),
    }
    return lambda *args: wrap.get(framework, lambda f: f)(module.vmap(*args)), batch


@pytest.mark.parametrize("framework", ["torch", "torch compiled", "jax", "jax jit"])
def test_a_vmap_over_the_axis_of_the_entries_raises(framework):
    vmap, batch = mapping(framework)
    assert vmap(lambda a: a.sum(), 0)(batch).tolist() == [3, 7]
    assert vmap(lambda a: a.values().sum(), 1)(batch).tolist() == [4, 6]
    assert vmap(lambda a: a * 2, 0)(batch).values().tolist() == [[2, 4], [6, 8]]
    for axis in (1, -1):
        with pytest.raises(ValueError, match="not known which axes"):
            vmap(lambda a: a.sum(), axis)(batch)
    with pytest.raises(ValueError, match="not known which axes"):
        vmap(lambda a: a * 2, 0, 1)(batch).to_dense()


@pytest.mark.parametrize("framework", ["torch", "jax"])
def test_nested_transforms_know_their_own_axes(framework):
    vmap, batch = mapping(framework)
    grad = torch.func.grad if framework == "torch" else pytest.importorskip("jax").grad
    with pytest.raises(ValueError, match="not known which axes"):
        vmap(grad(lambda a: a.sum()), 1)(batch)
    assert vmap(lambda a: a * 2, 0)(batch).sum() == 20
    both = batch.with_values(batch.values()[:, None] * batch.values()[None, :, :1], batch_dims=2)
    assert_close(vmap(vmap(lambda a: a.sum(), 0), 1)(both), both.values().sum(2).T)
    assert_close(
        vmap(lambda b: vmap(lambda a: a * 2, 0)(b).sum((1, 2)), 0, 1)(both),
        2 * both.values().sum(2).T,
    )
    with pytest.raises(ValueError, match="not known which axes"):
        vmap(vmap(lambda a: a.sum(), 1), 0)(both)
