"""Sparse tensors under `torch.func`, `make_fx` and autocast."""

import pytest
import torch
from torch import func
from torch.fx.experimental.proxy_tensor import make_fx

import sparsa
from support.operands import assert_close
from support.torch_samples import DENSE, X, matrix


def test_nested_forward_mode_sees_the_saved_primals():
    def f(t):
        return (sparsa.to_sparse(DENSE) * t**2 @ (X * t)).sum()

    t = torch.tensor(2.0, dtype=torch.float64)
    assert_close(func.jacfwd(func.jacfwd(f))(t), 12 * (DENSE @ X).sum())
    assert_close(func.jacfwd(func.jacfwd(func.jacfwd(f)))(t), 6 * (DENSE @ X).sum())


def test_dense_operands_keep_their_forward_derivative():
    jacobian = func.jacfwd(lambda x: (x + sparsa.to_sparse(DENSE)).sum())(X)
    assert_close(jacobian, torch.ones(3, 3))


@pytest.mark.parametrize("f", [lambda a, x: a @ x, lambda a, x: (a * x).sum(), lambda a, x: a[0]])
def test_a_scalar_result_keeps_its_dtype_in_forward_over_reverse(f):
    dense, x = torch.tensor([3.0, 0, 4]), torch.tensor([1.0, 2, 3])
    a = sparsa.to_sparse(dense)

    def second(make):
        grad = torch.func.grad(lambda v: (f(make(v), x) * 0.5) ** 2)
        return torch.func.jvp(grad, (a.values(),), (torch.ones(2),))

    twin = second(lambda v: torch.stack([v[0], v[0] * 0, v[1]]))
    # PyTorch may widen the twin's tangent.
    torch.testing.assert_close(second(a.with_values), twin, check_dtype=False)


def test_transforms_keep_the_class_and_may_add_axes():
    a = matrix().detach()
    assert func.grad(lambda a: a.sum())(a).pattern is a.pattern
    # As many rows as stored values, so the new axis cannot be told from the old.
    jacobian = func.jacrev(lambda a: (a * a).values())(a)
    assert jacobian.pattern is a.pattern
    assert_close(jacobian.values(), torch.diag(2 * a.values()))
    assert "transformed" in repr(jacobian)
    for use in (lambda j: j.to_dense(), lambda j: j @ X, lambda j: j.shape, lambda j: j.sin()):
        with pytest.raises(ValueError, match="batch_dims"):
            use(jacobian)
    assert jacobian.with_values(jacobian.values(), batch_dims=1).shape == (5, 3, 3)
    scaled = func.vmap(lambda t: a * t)(X[0])
    assert_close(func.vmap(lambda a: a @ X)(scaled), X[0, :, None, None] * DENSE @ X)


def test_index_tensors_are_read_under_transforms():
    def f(values, rows):
        return (sparsa.coo_tensor(torch.stack([rows + 0, rows]), values)[rows * 1] ** 2).sum()

    rows = torch.tensor([1, 0, 2])
    assert_close(func.grad(f)(X[0], rows), 2 * X[0])
    assert_close(func.vmap(f, (0, None))(X, rows), (X**2).sum(1))
    with pytest.raises(ValueError, match="sparse_mask"):
        func.vmap(f)(X, rows.expand(3, 3))


def test_vmap_reaches_the_kernel_once(monkeypatch):
    from sparsa._backends.torch import kernel

    calls, compute = [], kernel.run
    a = matrix()
    monkeypatch.setattr(kernel, "run", lambda *args: calls.append(1) or compute(*args))
    assert_close(
        func.vmap(func.vmap(lambda x: a @ x))(X.expand(7, 3, 3)), X.expand(7, 3, 3) @ DENSE.T
    )
    assert len(calls) == 1


def derivative_by(mode, f, x):
    return func.grad(f)(x) if mode == "reverse" else func.jvp(f, (x,), (torch.ones_like(x),))[1]


@pytest.mark.parametrize("inner", ["reverse", "forward"])
@pytest.mark.parametrize("outer", ["reverse", "forward"])
def test_leaving_pytorch_refuses_to_drop_an_outer_derivative(outer, inner):
    def nested(prepare):
        def f(a):
            def g(w):
                b = prepare(sparsa.to_sparse(DENSE) * a)
                return w * a * float(b.to_backend("numpy").sum())

            return derivative_by(inner, g, X[0, 0])

        return derivative_by(outer, f, X[0, 1])

    with pytest.raises(ValueError, match="derivative that would be lost"):
        nested(lambda b: b)
    assert_close(nested(lambda b: b.detach()), DENSE.sum() * X[0, 1])


def test_traced_graphs_hold_the_operator_and_not_its_result():
    a = matrix().detach()
    graph = make_fx(lambda x: (a.T + a) @ x)(X)
    assert_close(graph(2 * X), 2 * (DENSE.T + DENSE) @ X)
    assert_close(func.linearize(lambda x: a @ x, X)[1](X.T), DENSE @ X.T)


def test_autocast():
    a, x = matrix().to(torch.float32), X.float()
    with torch.autocast("cpu", torch.bfloat16):
        results = [a @ x, x @ a, a @ a, sparsa.sampled_matmul(x, x.bfloat16(), a)]
        assert (matrix() @ X).dtype == torch.float64
    assert [result.dtype for result in results] == [torch.bfloat16] * 4
    assert_close(results[0].double(), DENSE @ X, 1e-2)
