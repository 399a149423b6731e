"""Living inside PyTorch: its spellings, its traps, and its threads."""

import multiprocessing
import operator
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import func
from torch.fx.experimental.proxy_tensor import make_fx

import sparsa
from support.operands import assert_close

DENSE = torch.tensor([[0, 0.2, 0], [-0.3, 0, 0.5], [0, 0.7, 0.1]], dtype=torch.float64)
X = torch.arange(9.0, dtype=torch.float64).reshape(3, 3).cos() + 2


def matrix():
    return sparsa.to_sparse(DENSE, layout="csr").requires_grad_()


SPELLINGS = [
    lambda a: [torch.matmul(a, X), torch.matmul(X, a), torch.mm(a, X), torch.mv(a, X[0])],
    lambda a: [X @ a, X.mm(a), X.matmul(a), torch.sparse.mm(a, X), torch.mm(a, a)],
    lambda a: [torch.bmm(a[None], X[None]), torch.addmm(X, a, X, beta=2), F.linear(X, a, X[0])],
    lambda a: [X + a, X - a, X * a, a / X, torch.add(a, a, alpha=2), torch.sub(X, a)],
    lambda a: [torch.mul(2, a), torch.div(a, 2), torch.pow(a, 2), torch.neg(a), torch.abs(a)],
    lambda a: [torch.sin(a), torch.arctan(a), torch.relu(a), F.relu(a), F.leaky_relu(a, 0.1)],
    lambda a: [F.gelu(a), F.elu(a), F.dropout(a, 0.5, False), torch.clamp(a, max=0.3)],
    lambda a: [torch.sum(a), torch.sum(a, dim=0), torch.mean(a, 1, True), torch.amax(a, 0)],
    lambda a: [torch.max(a), torch.norm(a), torch.linalg.norm(a), torch.linalg.vector_norm(a, 1)],
    lambda a: [a.sum(axis=0), a.mean(axis=1, keepdims=True), a.amin(axis=0), a.amax(axis=1)],
    lambda a: [
        torch.sum(a, axis=1),
        torch.cat([a, a], axis=1),
        a.to(torch.half).mean(dtype=X.dtype),
    ],
    lambda a: [torch.t(a), torch.transpose(a, 0, 1), torch.permute(a, (1, 0)), torch.trace(a)],
    lambda a: [torch.reshape(a, (9,)), torch.unsqueeze(a, 0), torch.squeeze(a), torch.clone(a)],
    lambda a: [torch.tril(a), torch.triu(a, 1), torch.diagonal(a), torch.kron(a, a)],
    lambda a: [torch.cat([a, a], dim=1), torch.stack([a, a]), torch.block_diag(a, a)],
    lambda a: [torch.index_select(a, 0, torch.tensor([2, 2])), torch.real(a), X.clone().add_(a)],
]


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_torch_spellings(spelling):
    assert_close(spelling(matrix()), spelling(DENSE))


def test_torch_sparse_spellings():
    a = matrix()
    assert_close([torch.sparse.sum(a), torch.sparse.sum(a, 1)], [DENSE.sum(), DENSE.sum(1)])
    for softmax in (torch.sparse.softmax, torch.softmax, F.softmax):
        assert_close(softmax(a, dim=1), a.softmax(1))
    assert_close(torch.sparse.mm(a, X, "amax"), sparsa.matmul(a, X, "amax"))
    assert_close(torch.sparse.sampled_addmm(a, X, X), DENSE + X @ X * (DENSE != 0))
    assert_close(torch.sparse.spsolve(a, X[0]), torch.linalg.solve(DENSE, X[0]))
    assert_close(X.sparse_mask(a), X * (DENSE != 0))
    assert a.to_sparse(layout=torch.sparse_bsc).layout == "bsc"


@pytest.mark.parametrize(
    "call",
    [
        torch.cumsum,
        torch.linalg.inv,
        torch.exp,
        torch.sigmoid,
        F.softplus,
        np.asarray,
        torch.as_tensor,
    ],
)
def test_nothing_densifies_in_silence(call):
    with pytest.raises((TypeError, ValueError), match="to_dense"):
        call(matrix(), *([0] if call is torch.cumsum else []))


def test_values_changed_in_place_raise():
    a = matrix()
    total = (a @ X.clone().requires_grad_()).sum()
    with torch.no_grad():
        a.values().mul_(2)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        total.backward()


def test_results_may_be_changed_in_place():
    a = matrix()
    for result in (a @ X, X @ a, a.to_dense(), a.sum(0)):
        result.relu_().sum().backward()
    dense = DENSE.clone().requires_grad_()
    sum(y.relu().sum() for y in (dense @ X, X @ dense, dense, dense.sum(0))).backward()
    assert_close(a.grad, dense.grad * (DENSE != 0))


def test_nested_forward_mode_sees_the_saved_primals():
    def f(t):
        return (sparsa.to_sparse(DENSE) * t**2 @ (X * t)).sum()

    t = torch.tensor(2.0, dtype=torch.float64)
    assert_close(func.jacfwd(func.jacfwd(f))(t), 12 * (DENSE @ X).sum())
    assert_close(func.jacfwd(func.jacfwd(func.jacfwd(f)))(t), 6 * (DENSE @ X).sum())


def test_dense_operands_keep_their_forward_derivative():
    jacobian = func.jacfwd(lambda x: (x + sparsa.to_sparse(DENSE)).sum())(X)
    assert_close(jacobian, torch.ones(3, 3))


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


def test_awkward_gradients_and_strides():
    values = (DENSE + 1j * DENSE.square()).requires_grad_()
    a, x = sparsa.to_sparse(values), X.to(torch.complex128)
    wide = torch.arange(36.0).reshape(6, 6).to(torch.complex128)
    for operand in (x.T, x.conj(), wide[::2, 1::2], x[:1].expand(3, 3), x[:, :0]):
        for grad in (x[0, 0].expand(operand.shape), (operand * 1j).conj(), operand._neg_view()):
            found, expected = (
                torch.autograd.grad(m @ operand, values, grad, retain_graph=True)[0]
                for m in (a, values)
            )
            assert_close(found, expected * (DENSE != 0))
    backwards = X.numpy()[::-1, ::-1]
    assert_close(matrix() @ backwards, DENSE.numpy() @ backwards)


def test_zeros_that_have_no_memory_are_read_as_zeros():
    a, x = matrix(), X.clone().requires_grad_()
    (zeros,) = torch.autograd.grad(x.sgn().sum(), x)
    for product in (lambda: a @ x, lambda: x @ a, lambda: a.sum(0), lambda: a @ zeros):
        y = product()
        # NumPy would hand out this block again.
        np.full(y.shape, 7.0)
        # The second gradient is a view that starts inside the memory which is not there.
        for whole in (y, torch.cat([torch.ones_like(y), y])):
            (grad,) = torch.autograd.grad(whole.sgn().sum(), a.values(), retain_graph=True)
            assert not grad.any()
    np.full(zeros.shape, 7.0)
    assert not (a @ zeros).any() and not (a @ zeros[1]).any()


def test_a_sparse_gradient_from_torch_is_accepted():
    a = matrix()
    F.embedding(torch.tensor([1]), a @ X, sparse=True).sum().backward()
    assert_close(a.grad[1], X.sum(1) * (DENSE[1] != 0))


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


def large():
    generator = torch.Generator().manual_seed(0)
    indices = torch.randint(3000, (2, 100_000), generator=generator)
    values, x = (
        torch.randn(100_000, generator=generator),
        torch.randn(3000, 24, generator=generator),
    )
    return sparsa.coo_tensor(indices, values, (3000, 3000), requires_grad=True), x.requires_grad_()


def step(a, x):
    y = a.softmax(1) @ x
    return [array.numpy(force=True) for array in (y, *torch.autograd.grad(y, (a.values(), x), y))]


@pytest.fixture
def threads():
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)


def test_the_same_bits_on_any_threads(threads):
    a, x = large()
    threads(1)
    expected = step(a, x)
    for count in (2, 3):
        threads(count)
        assert_close(step(a, x), expected, 0)
    fresh, _ = large()
    with ThreadPoolExecutor(4) as pool:
        assert_close(list(pool.map(step, [fresh] * 8, [x] * 8)), [expected] * 8, 0)


def in_child(a, x, expected):
    for convert in (lambda array: array, lambda array: array.numpy()):
        assert_close(a.with_values(convert(a.values())) @ convert(x), expected, 0)


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_kernels_work_after_fork(threads):
    threads(2)
    a, x = (item.detach() for item in large())
    expected = (a @ x).numpy()
    in_child(a, x, expected)
    child = multiprocessing.get_context("fork").Process(target=in_child, args=(a, x, expected))
    child.start()
    child.join(60)
    child.kill()
    assert child.exitcode == 0


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_imports_are_lazy_and_pytorch_lends_its_threads():
    script = """if True:
        import pathlib, sys, sparsa
        assert (sparsa.eye(2) @ [1, 2]).tolist() == [1, 2]
        assert not {"torch", "jax", "scipy", "matplotlib"} & set(sys.modules)
        import torch
        names = lambda: [p.read_text() for p in pathlib.Path("/proc/self/task").glob("*/comm")]
        a, x = sparsa.eye(100_000, dtype=torch.float32), torch.empty(100_000, 16)
        torch.set_num_threads(1)
        before = len(names())
        a @ x
        assert len(names()) == before
        torch.set_num_threads(3)
        before = len(names())
        a @ x
        assert len(names()) == before + 2 and not any("sparsa" in name for name in names())
    """
    subprocess.run([sys.executable, "-c", script], check=True)


def test_changing_a_numpy_constant_does_not_change_the_gradient():
    a, buffer = matrix(), np.ones(3)
    y = a @ buffer
    buffer[:] = 5
    y.sum().backward()
    assert a.grad.values().tolist() == [1] * a.nnz

    constant, x = sparsa.to_sparse(DENSE.numpy()), X[0].clone().requires_grad_()
    y = constant @ x
    constant.values()[:] = 0
    y.sum().backward()
    assert_close(x.grad, DENSE.sum(0))


def test_a_constructor_that_requires_grad_keeps_the_tangent():
    with torch.autograd.forward_ad.dual_level():
        dual = torch.autograd.forward_ad.make_dual(X[0], X[1])
        a = sparsa.coo_tensor([[0, 1, 2]], dual, requires_grad=True)
        assert a.requires_grad
        assert_close(torch.autograd.forward_ad.unpack_dual(a.values()).tangent, X[1])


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


def test_settings_that_have_no_derivative_refuse_tensors():
    one = torch.ones((), requires_grad=True)
    for call in (lambda a: a.add(a, alpha=one), lambda a: a.sub(a, alpha=one)):
        with pytest.raises(TypeError, match="alpha is a Tensor"):
            call(matrix())
    with pytest.raises(TypeError, match="p is a Tensor"):
        matrix().norm(2 * one)


@pytest.mark.parametrize("step", [operator.iadd, operator.isub, operator.imul, operator.itruediv])
def test_an_augmented_assignment_never_pretends_to_update_a_leaf(step):
    a = matrix()
    with torch.no_grad(), pytest.raises(TypeError, match=r"values\(\)"):
        step(a, X)
    assert_close(step(a, X), step(DENSE.clone(), X))
    assert_close(step(a.detach(), X), step(DENSE.clone(), X))
    assert_close(a, DENSE)


@pytest.mark.skipif(torch.__version__ < "2.16", reason="an older PyTorch does not pass it on to us")
def test_backward_takes_sparse_outputs_and_inputs():
    a, x = matrix(), X.clone().requires_grad_()
    with pytest.raises(TypeError, match="leaves in a list"):
        (a @ x).sum().backward(inputs=a)
    (a @ x).sum().backward(inputs=[a])
    assert x.grad is None
    assert_close(a.grad, X.sum(1) * (DENSE != 0))
    a.grad = None
    torch.autograd.backward(a * a, X)
    assert_close(a.grad, 2 * DENSE * X)


def test_grad_takes_sparse_inputs_and_cotangents():
    a, x = matrix(), X.clone().requires_grad_()
    assert_close(torch.autograd.grad(a @ x, [a, x], a.detach())[1], DENSE.T @ DENSE)


def test_to_takes_other_tensors_and_non_blocking():
    assert matrix().to("cpu", torch.float32, non_blocking=True).dtype == torch.float32
    assert matrix().to(np.dtype("float32")).dtype == torch.float32
    assert matrix().to(sparsa.eye(2, dtype="float32")).dtype == torch.float32
