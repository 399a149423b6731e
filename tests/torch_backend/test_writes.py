"""Every form of in-place write takes effect or raises."""

import operator

import numpy as np
import pytest
import torch
from torch import nn

import sparsa
from sparsa.torch import SparseLinear, SparseParameter, sparsify
from support.operands import LAYOUTS, assert_close

D = torch.tensor([[2.0, 0, -1], [0, 0, 0], [4, 3, 0]])
P = torch.arange(1.0, 10).reshape(3, 3)
ON_DENSE = """
p += a
p -= a
p *= a
p *= a > 0
p *= a[0]
p.mul_(other=a)
p.multiply_(a)
p.add_(a, alpha=2)
p.subtract_(a)
p.addcmul_(a, a, value=2)
p.lerp_(a, 0.5)
p.copy_(a)
p.masked_fill_(a > 0, 0)
p.addmm_(a, P, beta=2, alpha=3)
p[0].addmv_(a, P[0])
p.gt_(a)
p.data *= a
p[1:] *= a[1:]
torch.mul(P, a, out=p)
torch.matmul(a, P, out=p)
torch.sin(a, out=p)
b &= a > 0
b |= a > 0
b ^= a > 0
b.logical_and_(a)
"""


@pytest.mark.parametrize("line", ON_DENSE.strip().splitlines())
def test_a_dense_target_changes_as_with_the_dense_twin(line):
    def written(a):
        p, b = P.clone(), P > 4
        exec(line, globals(), {"p": p, "b": b, "a": a})
        return [p, b]

    a = sparsa.to_sparse(D, layout="csr")
    for given in (a, a.to_backend("numpy"), a.to_sparse_bsc((3, 1)), sparsify(layer(D)).weight):
        assert_close(written(given), written(D), 1e-6)


def layer(weight):
    made = nn.Linear(3, 3, bias=False)
    made.weight.data.copy_(weight)
    return made.requires_grad_(False)


@pytest.mark.parametrize("step", [operator.imul, operator.iadd, operator.isub])
@pytest.mark.parametrize("compiled", [False, True])
def test_an_augmented_assignment_to_a_dense_target_has_its_gradients(step, compiled):
    def f(x, a):
        y = x * 2
        step(y, a)
        return y

    x, a = P.clone().requires_grad_(), sparsa.to_sparse(D).requires_grad_()
    dense = D.clone().requires_grad_()
    ours = torch.compile(f, backend="aot_eager", fullgraph=True) if compiled else f
    found = torch.autograd.grad(ours(x, a).square().sum(), [x, a.values()])
    expected = torch.autograd.grad(f(x, dense).square().sum(), [x, dense])
    assert_close(found, [expected[0], expected[1][D != 0]])


def test_a_target_of_torch_sparse_changes_too():
    target = alias = P.to_sparse()
    target *= sparsa.to_sparse(D)
    target += sparsa.to_sparse(D.T)
    assert_close(alias.to_dense(), P * D + D.T)


def test_a_mask_clears_an_infinity_and_a_refusal_changes_nothing():
    p, a = torch.full((3, 3), torch.inf), sparsa.to_sparse(D)
    p *= a != 0
    assert torch.equal(p, torch.where(D != 0, torch.inf, 0))
    for step, target in [
        (operator.itruediv, P),
        (operator.ifloordiv, P),
        (operator.ipow, P),
        (operator.imod, P),
        (operator.imul, P[0]),
        (operator.imul, P.long()),
        (lambda p, a: torch.matmul(a, P[0], out=p), P),
    ]:
        p = target.clone()
        with pytest.raises((TypeError, ValueError, RuntimeError)):
            step(p, a)
        assert torch.equal(p, target)


@pytest.mark.parametrize(
    "line",
    [
        "p += a",
        "p -= a",
        "p *= a",
        "p *= a > 0",
        "p *= a[0]",
        "np.matmul(a, p.copy(), out=p)",
        "np.maximum(p, 3 * a, out=p)",
        "np.sin(a, out=p)",
        "b &= a > 0",
        "b |= a > 0",
    ],
)
def test_a_numpy_target_changes_too(line):
    def written(a):
        p, b = P.numpy().copy(), P.numpy() > 4
        exec(line, globals(), {"p": p, "b": b, "a": a})
        return [p, b]

    for a in (sparsa.to_sparse(D.numpy()), sparsa.to_sparse(D)):
        assert_close(written(a), written(D.numpy()), 1e-6)


@pytest.mark.parametrize("backend", ["numpy", "torch", "jax"])
def test_no_part_of_a_tensor_can_be_set(backend):
    pytest.importorskip(backend)
    a = sparsa.to_sparse(D, layout="csr").to_backend(backend)
    for name in ("data", "values", "indices", "indptr", "row", "coords", "shape", "dtype", "real"):
        with pytest.raises(AttributeError, match=f"{name} cannot be set.*write `A = "):
            setattr(a, name, a.values())
    for part in (a[0], a[1:], a.T, a.reshape(9), a.diagonal()):
        with pytest.raises(TypeError, match="would not reach"):
            part.copy_(part * 2)
    a.label = "mine"
    assert a.label == "mine"
    assert_close(a, D)


@pytest.mark.parametrize("backend", ["numpy", "torch"])
def test_a_copy_into_an_alias_reaches_the_tensor(backend):
    a = sparsa.to_sparse(D).to_backend(backend)
    a.detach().copy_(sparsa.to_sparse(2 * D.tril(), layout="csc"))
    assert_close(a, 2 * D.tril())
    with pytest.raises(ValueError, match="does not store"):
        a.detach().copy_(sparsa.eye(3))
    module = nn.Module()
    module.register_buffer("a", a.detach().T)
    module.load_state_dict({"a": sparsa.eye(3)})
    assert_close([module.a, a], [np.eye(3), 2 * D.tril()])


def test_a_gradient_is_changed_in_place():
    a = sparsa.to_sparse(D).requires_grad_()
    (a * P).sum().backward()
    grad = a.grad
    grad *= 2
    a.grad.clamp_(max=10)
    assert a.values().grad.tolist() == [2, 6, 10, 10]
    a.grad.zero_()
    assert not a.values().grad.any()


ON_WEIGHTS = """
w.data.copy_(2 * D)
w.data.copy_(sparsa.to_sparse(D.tril()).to_dense() if dense else sparsa.to_sparse(D.tril()))
w.data.zero_()
w.data.mul_(P)
w.data.add_(D, alpha=-0.5)
w.data.clamp_(-0.5, 2.5)
w.data.masked_fill_(P > 5, 0)
w.data *= 3
v = w.data; v /= 2
w.data[:] = 2 * D
w.data[2, 1] = 9
w.data[P > 5] = 0
w.copy_(3 * D)
w.mul_(2).sub_(D)
torch.abs_(w)
nn.init.zeros_(w)
nn.init.zeros_(w.data)
nn.init.constant_(w, 0)
"""


@pytest.mark.parametrize("line", ON_WEIGHTS.strip().splitlines())
@pytest.mark.parametrize("layout", ["csc", "bsr"])
def test_a_write_to_a_parameter_takes_effect(line, layout):
    twin = nn.Parameter(D.clone())
    own = SparseParameter(sparsa.to_sparse(D, layout=layout))
    for w in (twin, own, sparsify(layer(D), layout=layout).weight):
        with torch.no_grad():
            exec(line, globals(), {"w": w, "dense": w is twin})
        assert_close(w.data, twin.data)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_initialisers_draw_the_stored_values(layout):
    dense = torch.empty(300, 100)
    weight = SparseParameter(SparseLinear(100, 300, density=0.3).weight().to_sparse(layout=layout))
    names = "uniform normal kaiming_uniform kaiming_normal xavier_uniform xavier_normal ones"
    for name in names.split():
        init = getattr(nn.init, f"{name}_")
        assert init(weight) is weight
        assert_close(*[x.square().mean().sqrt() for x in (weight.values, init(dense))], 0.05)
        assert 0.95 < weight.values.norm() / dense.norm() / 0.3**0.5 < 1.05


@pytest.mark.parametrize(
    "line",
    [
        "w.data.copy_(P)",
        "w.data.add_(1)",
        "w.data += P",
        "w.data[1, 1] = 5",
        "w.data = P",
        "w.exp_()",
        "w[1, 1] = 5",
        "w[0].zero_()",
        "w.T.mul_(2)",
        "v = w.view(-1); v *= 2",
        "w.detach()[0][0] = 7",
        "w.data[0].zero_()",
        "w.double().zero_()",
        "torch.mul(P, 2, out=w)",
        "nn.init.eye_(w)",
        "nn.init.orthogonal_(w)",
        "nn.init.normal_(w())",
        "nn.init.normal_(w.chunk(3)[0])",
    ],
)
def test_a_write_that_cannot_reach_a_parameter_raises(line):
    w = sparsify(layer(D)).weight
    with pytest.raises((TypeError, ValueError, AttributeError, RuntimeError), match="`"):
        exec(line, globals(), {"w": w})
    assert_close(w(), D)
