"""`SparseParameter` and `SparseLinear` in one process."""

import copy
import io
import subprocess
import sys

import pytest
import torch
from torch.nn.utils import prune

import sparsa
from sparsa.torch import SparseLinear, SparseParameter
from support.operands import assert_close, every_layout
from support.training import OPTIMISERS, random


def reloaded(state):
    file = io.BytesIO()
    torch.save(state, file)
    file.seek(0)
    return torch.load(file)


def test_pytorch_is_imported_only_when_asked_for():
    script = """if True:
        import sys, sparsa
        assert "torch" not in sys.modules and not hasattr(sparsa, "tensorflow")
        from torch.utils.data import default_collate
        assert default_collate([sparsa.eye(2)] * 3).shape == (3, 2, 2)
        assert sparsa.torch.SparseLinear.__module__ == "sparsa.torch"
    """
    subprocess.run([sys.executable, "-c", script], check=True)


def test_one_step_of_adam():
    a = sparsa.diags(torch.tensor([1.0, 2.0]))
    parameter = SparseParameter(a)
    optimiser = torch.optim.Adam(parameter.parameters(), lr=0.1)
    (parameter() @ torch.tensor([4.0, -9.0])).sum().backward()
    optimiser.step()
    assert parameter.grad.values().tolist() == [4, -9]
    assert_close(parameter().values(), [0.9, 2.1], 1e-6)
    assert parameter().pattern is parameter.grad.pattern is a.pattern
    assert a.values().tolist() == [1, 2]


@pytest.mark.parametrize("kind", OPTIMISERS, ids=lambda kind: kind.__name__)
def test_every_optimiser_trains_as_it_does_the_values_of_a_dense_twin(kind):
    a, x = random(), torch.rand(12, 3, dtype=torch.float64)
    parameter, values = SparseParameter(a), a.values().clone().requires_grad_()
    twin = lambda: torch.zeros(a.shape, dtype=a.dtype).index_put(tuple(a.indices()), values)  # noqa: E731
    for matrix, trained in ((parameter, parameter.parameters()), (twin, [values])):
        optimiser = kind(trained, lr=0.05)

        def closure(matrix=matrix, optimiser=optimiser):
            optimiser.zero_grad()
            loss = (matrix() @ x - 1).square().sum()
            loss.backward()
            return loss

        for _ in range(3):
            optimiser.step(closure)
    assert_close(parameter.values, values)
    assert not torch.equal(values, a.values())


@every_layout
@pytest.mark.parametrize("options", [{}, {"batch": (2,), "dense": (3,)}, {"shape": (2, 3, 4)}])
def test_a_checkpoint_loads_into_another_pattern_and_training_goes_on(layout, options):
    saved, other = (
        SparseParameter(random(*given, **options)) for given in ((layout, 1), ("csr", 2))
    )
    values, optimiser = other.values, torch.optim.SGD(other.parameters(), lr=1)
    earlier = other().sum()
    earlier.backward()
    other.load_state_dict(reloaded(saved.state_dict()))
    assert other.pattern == saved.pattern and other.values is values and other.grad is None
    other().sum().backward()
    optimiser.step()
    assert_close(other.values, saved.values - 1)


@pytest.mark.parametrize(
    ("pattern", "values", "dense"),
    [
        ([1, 0, 1, 1, 0, 2, 2, 2, 0, 1, 1, 0], [5.0, 7.0], [[0, 5], [7, 0]]),
        ([1, 1, 1, 1, 0, 2, 2, 2, 0, 1, 2, 1, 0], [5.0, 7.0], [[0, 5], [7, 0]]),
        ([1, 2, 1, 1, 0, 2, 2, 2, 0, 1, 2, 1, 0], [5.0, 7.0], [[0, 7], [5, 0]]),
        ([1, 3, 1, 2, 0, 2, 2, 2, 0, 0, 1, 0], [[[5.0, 7.0]]], [[0, 0], [5, 7]]),
        ([1, 4, 2, 1, 0, 2, 2, 2, 0, 0, 1, 0], [[[5.0], [7.0]]], [[0, 5], [0, 7]]),
        ([1, 0, 1, 1, 0, 2, 2, 2], [], [[0, 0], [0, 0]]),
    ],
)
def test_version_1_of_the_format_stays_readable(pattern, values, dense):
    parameter = SparseParameter(sparsa.eye(2))
    parameter.load_state_dict({"pattern": torch.tensor(pattern), "values": torch.tensor(values)})
    assert parameter().to_dense().tolist() == dense
    assert parameter.state_dict()["pattern"].tolist() == pattern


def test_a_shape_beyond_32_bits_is_saved():
    a = sparsa.coo_tensor([[2**40], [3]], torch.ones(1), (2**41, 2**41))
    parameter = SparseParameter(a.prune(2))
    parameter.load_state_dict(reloaded(SparseParameter(a).state_dict()))
    assert parameter.pattern == a.pattern


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda s: s.pop("pattern"), "both are needed"),
        (lambda s: s.pop("values"), "both are needed"),
        (lambda s: s["pattern"][0].fill_(2), "format version is 2"),
        (lambda s: s["pattern"][1].fill_(9), "damaged"),
        (lambda s: s["pattern"][-1].fill_(99), "99"),
        (lambda s: s["pattern"][7].fill_(13), r"\(6, 13\)"),
        (lambda s: s.update(pattern=s["pattern"][:3]), "damaged"),
        (lambda s: s.update(pattern=s["pattern"].float()), "torch.float32"),
        (lambda s: s.update(values=s["values"][1:]), "values"),
    ],
)
def test_a_bad_checkpoint_is_refused_and_changes_nothing(change, message):
    state, parameter = SparseParameter(random(seed=1)).state_dict(), SparseParameter(random())
    change(state)
    with pytest.raises(RuntimeError, match=f"SparseParameter: cannot load .*{message}"):
        parameter.load_state_dict(state, strict=False)
    assert_close(parameter(), random().to_dense())


def test_missing_and_unexpected_keys_are_reported():
    keys = SparseLinear(2, 2, density=1).load_state_dict({"weight.other": 0}, strict=False)
    assert sorted(keys.missing_keys) == ["bias", "weight.pattern", "weight.values"]
    assert keys.unexpected_keys == ["weight.other"]


def test_a_model_built_on_the_meta_device_takes_a_checkpoint():
    saved, x = SparseLinear(8, 4, density=0.5), torch.rand(3, 8)
    assigned, emptied = (SparseLinear(8, 4, density=0.25, device="meta") for _ in range(2))
    assert assigned(x.to("meta")).shape == (3, 4)
    assigned.load_state_dict(saved.state_dict(), assign=True)
    emptied.to_empty(device="cpu").load_state_dict(saved.state_dict())
    assert torch.equal(assigned(x), saved(x)) and torch.equal(emptied(x), saved(x))


def test_copies_and_conversions():
    layer, x = SparseLinear(8, 4, density=0.5), torch.rand(3, 8)
    twin = copy.deepcopy(layer).to(torch.float64)
    assert twin.weight.pattern is layer.weight.pattern
    twin(x.double()).sum().backward()
    assert twin.weight.grad.dtype == torch.float64 and layer.weight.grad is None
    assert_close(twin(x.double()), layer(x), 1e-6)
    assert "nnz=16" in repr(layer)


def test_a_parameter_takes_numpy_values_and_may_be_frozen():
    parameter = SparseParameter(sparsa.eye(3, dtype="int32"), requires_grad=False)
    assert parameter().dtype == torch.int32 and not parameter().requires_grad


def pruned():
    linear = torch.nn.Linear(12, 6, dtype=torch.float64)
    return prune.l1_unstructured(linear, "weight", 0.8)


@every_layout
@pytest.mark.parametrize("leading", [(), (5,), (2, 3), (0,), (2, 0, 1)])
def test_the_layer_is_its_pruned_dense_twin(layout, leading):
    linear = pruned()
    blocksize = (2, 3) if layout[0] == "b" else None
    layer = SparseLinear.from_linear(linear, layout=layout, blocksize=blocksize)
    x = torch.rand(*leading, 12, dtype=torch.float64, requires_grad=True)
    found, expected = layer(x), linear(x)
    assert_close(found, expected)
    assert found.is_contiguous() and layer.weight().layout == layout
    ours = torch.autograd.grad(found.sin().sum(), [x, layer.bias, layer.weight.values])
    theirs = torch.autograd.grad(expected.sin().sum(), [x, linear.bias, linear.weight])
    assert_close(ours, [*theirs[:2], sparsa.sparse_mask(theirs[2], layer.weight.pattern).values()])


def test_a_mask_keeps_its_zeros_and_the_latest_weights():
    linear = pruned()
    with torch.no_grad():
        linear.weight_orig.zero_()
    weight = SparseLinear.from_linear(linear).weight()
    assert weight.nnz == linear.weight_mask.sum() and not weight.values().any()
    linear = prune.remove(pruned(), "weight")
    assert SparseLinear.from_linear(linear).weight().nnz == linear.weight.count_nonzero()


def test_the_layer_takes_sparse_input():
    layer, x = SparseLinear.from_linear(pruned()), random(shape=(2, 3, 12))
    assert_close(layer(x), layer(x.to_dense()))


@pytest.mark.parametrize("density", [0, 0.01, 0.3, 0.9, 1])
def test_the_density_is_exact_and_spread_evenly(density):
    torch.manual_seed(0)
    weight = SparseLinear(300, 200, density=density).weight()
    assert weight.nnz == round(density * 60_000)
    quarters = (weight.to_dense() != 0).reshape(2, 100, 2, 150).sum((1, 3))
    assert (quarters - weight.nnz / 4).abs().max() <= 2 * weight.nnz**0.5
    torch.manual_seed(0)
    assert SparseLinear(300, 200, density=density).weight.pattern == weight.pattern


def test_outputs_start_as_large_as_those_of_a_dense_layer():
    x = torch.randn(200, 500)
    ratio = SparseLinear(500, 400, density=0.05)(x).std() / torch.nn.Linear(500, 400)(x).std()
    assert 0.9 < ratio < 1.1


def test_autocast():
    layer, x = SparseLinear(32, 8, density=0.5), torch.rand(4, 32)
    with torch.autocast("cpu"):
        y = layer(x)
    y.sum().backward()
    assert y.dtype == torch.bfloat16 and layer.weight.grad.dtype == torch.float32
    assert_close(y.float(), layer(x), 2 * torch.finfo(torch.bfloat16).eps)
    expected = sparsa.sparse_mask(x.sum(0), layer.weight.pattern)
    assert_close(layer.weight.grad.values(), expected.values(), 1e-6)


def test_gradients_for_each_sample():
    layer, x = SparseLinear.from_linear(pruned()), torch.rand(3, 12, dtype=torch.float64)

    def loss(parameters, x):
        return torch.func.functional_call(layer, parameters, x).square().sum()

    each = torch.func.vmap(torch.func.grad(loss), (None, 0))(dict(layer.named_parameters()), x)
    layer(x[1]).square().sum().backward()
    assert_close(each["weight.values"][1], layer.weight.values.grad)


def test_a_compiled_layer_follows_a_new_pattern():
    layer, x = SparseLinear(8, 4, density=0.5), torch.rand(2, 3, 8)
    compiled = torch.compile(layer, backend="aot_eager", fullgraph=True)
    for _ in range(2):
        assert_close(compiled(x), layer(x), 1e-6)
        layer.weight.propose(20)
        compiled(x).sum().backward()
        assert layer.weight.rewire(2, None) == 2


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: SparseParameter(torch.eye(2)), TypeError, "SparseParameter: tensor is a Tensor"),
        (lambda: SparseParameter(sparsa.eye(2, dtype="int8")), TypeError, "int8"),
        (lambda: SparseLinear(-1, 2, density=1), ValueError, "in_features is -1"),
        (lambda: SparseLinear(2, 2.5, density=1), TypeError, "out_features is 2.5"),
        (lambda: SparseLinear(2, 2, density=10), ValueError, "density is 10"),
        (lambda: SparseLinear(2, 2, density="low"), TypeError, "density is 'low'"),
        (lambda: SparseLinear(2, 2, density=1)(torch.ones(2, 3)), ValueError, r"\(2, 3\)"),
        (lambda: SparseLinear(2, 2, density=1)([1, 2]), TypeError, "input is a list"),
        (lambda: SparseLinear.from_linear(torch.nn.ReLU()), TypeError, "linear is a ReLU"),
    ],
)
def test_bad_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call()


def ensemble(members):
    base = copy.deepcopy(members[0]).to("meta")
    call = lambda state, x: torch.func.functional_call(base, state, x)  # noqa: E731
    return torch.vmap(call, (0, None)), torch.func.stack_module_state(members)


@pytest.mark.parametrize("backend", [None, "aot_eager", "inductor"])
def test_an_ensemble_needs_equal_patterns(backend):
    torch.manual_seed(0)
    torch.compiler.reset()
    first, other, x = (
        SparseLinear(4, 3, density=0.5),
        SparseLinear(4, 3, density=0.5),
        torch.rand(4),
    )
    twin = copy.deepcopy(first)
    twin.reset_parameters()
    run, state = ensemble([first, twin])
    run = run if backend is None else torch.compile(run, backend=backend, fullgraph=True)
    torch.testing.assert_close(run(state, x), torch.stack([first(x), twin(x)]))
    with pytest.raises(ValueError, match="another pattern"):
        run(ensemble([first, other])[1], x)


def test_functional_call_takes_a_state_dict_with_its_pattern():
    torch.manual_seed(0)
    layer, other, x = (
        SparseLinear(4, 3, density=0.5),
        SparseLinear(4, 3, density=0.8),
        torch.rand(4),
    )
    expected, call = layer(x), torch.func.functional_call
    for source in (layer, other):
        torch.testing.assert_close(call(layer, source.state_dict(), x), source(x))
    torch.testing.assert_close(layer(x), expected)

    members = [layer, SparseLinear(4, 3, density=0.5)]
    with pytest.raises(ValueError, match="another pattern"):
        call(layer, (dict(members[1].named_parameters()), dict(members[1].named_buffers())), x)

    def stacked(members):
        states = [member.state_dict() for member in members]
        state = {key: torch.stack([each[key] for each in states]) for key in states[0]}
        return torch.vmap(lambda state: call(layer, state, x))(state)

    torch.testing.assert_close(stacked([other, other]), other(x).expand(2, 3))
    with pytest.raises(ValueError, match="different patterns"):
        stacked(members)
