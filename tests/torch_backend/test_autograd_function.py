"""Sparse tensors in an `autograd.Function`: the derivative is right, or there is an error."""

import pytest
import torch
from torch import nn
from torch.autograd import Function, forward_ad
from torch.utils.checkpoint import checkpoint

import sparsa
from sparsa.torch import SparseLinear, SparseParameter, sparsify
from support.operands import assert_close

pytestmark = pytest.mark.filterwarnings("ignore:None of the inputs")
X = torch.tensor([3.0, 7.0])


def leaf():
    return torch.tensor([2.0, 5.0], requires_grad=True)


def reentrant(f, *args):
    return checkpoint(f, *args, use_reentrant=True)


class Calling(Function):
    """Calls `f` on the other arguments, and passes no gradient back."""

    @staticmethod
    def forward(ctx, f, *args):
        ctx.count = 1 + len(args)
        return f(*args)

    @staticmethod
    def backward(ctx, *grads):
        return (None,) * ctx.count


READS = {
    "arithmetic": lambda a: a * 2,
    "product": lambda a: a @ X,
    "reflected": lambda a: X @ a,
    "values": lambda a: a.values() * 2,
    "detached": lambda a: torch.from_numpy(a.detach().to_scipy() @ X.numpy()),
    "cast": lambda a: a.double(),
    "clone": lambda a: a.clone(),
    "solve": lambda a: sparsa.linalg.solve(a, X),
    "torch": lambda a: torch.sparse.mm(a, X[:, None]),
}


@pytest.mark.parametrize("read", READS)
@pytest.mark.parametrize("apply", [Calling.apply, reentrant])
def test_a_sparse_argument_that_needs_a_gradient_is_refused(apply, read):
    for a in (sparsa.diags(leaf()), sparsa.diags(X).requires_grad_()):
        with pytest.raises(TypeError, match=r"cannot track.*pass `A.values\(\)`"):
            apply(READS[read], a)
        assert apply(READS[read], a.detach()) is not None
        with torch.inference_mode():
            assert apply(READS[read], a) is not None


def test_a_sparse_argument_is_refused_with_dense_inputs_and_inside_containers():
    a, parameter = sparsa.diags(leaf()), SparseParameter(sparsa.diags(X))
    weight = sparsify(nn.Linear(2, 2)).weight
    for f, given in [
        (lambda a, x: a @ x, a),
        (lambda items, x: items["a"][0] @ x, {"a": [a]}),
        (lambda factors, x: factors.solve(x), sparsa.linalg.factorize(a)),
        (lambda p, x: p() @ x, parameter),
        (lambda w, x: x @ w, weight),
        (lambda w, x: x @ w, weight.T),
    ]:
        with pytest.raises(TypeError, match=r"argument of the autograd\.Function Calling"):
            Calling.apply(f, given, leaf())
        with torch.no_grad():
            assert Calling.apply(f, given, leaf()).shape == (2,)


class Doubling(Function):
    """Without a `ctx`, as `torch.func` needs."""

    generate_vmap_rule = True

    @staticmethod
    def forward(a):
        return a * 2

    @staticmethod
    def setup_context(ctx, inputs, output):
        pass

    @staticmethod
    def backward(ctx, grad):
        return grad * 2

    @staticmethod
    def jvp(ctx, tangent):
        return tangent * 2


def test_a_sparse_argument_is_refused_in_every_mode():
    a, total = sparsa.diags(X), lambda a: Doubling.apply(a).sum()
    batch = a.with_values(torch.ones(3, 2), batch_dims=1)
    for call in [
        lambda: total(sparsa.diags(leaf())),
        lambda: torch.func.grad(total)(a),
        lambda: torch.func.jvp(total, (a,), (a,)),
        lambda: torch.func.vmap(torch.func.grad(total))(batch),
        lambda: torch.compile(total, backend="aot_eager")(sparsa.diags(leaf())),
    ]:
        with pytest.raises(TypeError, match="cannot track"):
            call()
    with forward_ad.dual_level(), pytest.raises(TypeError, match="cannot track"):
        total(a.with_values(forward_ad.make_dual(X, X)))


USES = [
    lambda a: a.sum(),
    lambda a: a @ X,
    lambda a: a.values(),
    lambda a: a.double(),
    lambda a: sparsa.eye(2, dtype=torch.float32) + a,
    lambda a: reentrant(lambda a, x: a @ x, a, leaf()),
    lambda a: reentrant(lambda x: a @ x, leaf()).sum().backward(),
]


@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize("apply", [Calling.apply, reentrant])
def test_a_sparse_result_that_needs_a_gradient_is_refused(apply, use):
    pattern = sparsa.eye(2).pattern
    for make in (lambda w: sparsa.diags(w * w), lambda w: sparsa.SparseTensor(pattern, w * w)):
        a = apply(make, leaf())
        with pytest.raises(TypeError, match="cannot track"):
            use(a)
        assert a.detach().values().tolist() == [4, 25] and "25" in repr(a) and a.shape == (2, 2)
        use(apply(make, X))
        with torch.no_grad():
            a = apply(make, leaf())
        use(a)


def test_a_sparse_result_is_refused_in_a_compiled_function():
    class Squaring(Function):
        @staticmethod
        def forward(ctx, w):
            return a.with_values(w * w)

        @staticmethod
        def backward(ctx, grad):
            return grad

    a = sparsa.diags(X)
    with pytest.raises(TypeError, match="made inside the autograd"):
        torch.compile(lambda w: Squaring.apply(w).sum() + w.sum(), backend="aot_eager")(leaf())
    with pytest.raises(TypeError, match="made inside the autograd"):
        torch.compile(lambda w: Squaring.apply(w), backend="aot_eager")(leaf()).sum()


def test_a_sparse_result_is_refused_with_a_dense_one_in_forward_mode_and_in_a_checkpoint():
    with pytest.raises(TypeError, match="made inside a reentrant checkpoint"):
        reentrant(lambda w: (w + 1, sparsa.diags(w)), leaf())[1].sum()
    y = reentrant(lambda w: Calling.apply(sparsa.diags, w).sum() + w, leaf())
    with pytest.raises(TypeError, match="made inside the autograd"):
        y.sum().backward()


class Product(Function):
    """Takes the values beside the tensor or its pattern, and keeps a tensor for the way back."""

    @staticmethod
    def forward(ctx, values, a, x):
        values = values.detach()
        ctx.a = sparsa.SparseTensor(a, values) if isinstance(a, sparsa.Pattern) else a * 1
        ctx.save_for_backward(x)
        return ctx.a @ x

    @staticmethod
    def backward(ctx, grad):
        (x,) = ctx.saved_tensors
        return sparsa.sampled_matmul(grad[:, None], x[None], ctx.a).values(), None, ctx.a.T @ grad


@pytest.mark.parametrize("create_graph", [False, True])
def test_a_function_that_takes_the_values_has_its_gradient(create_graph):
    w, x = leaf(), X.clone().requires_grad_()
    a = sparsa.diags(w)
    for given in (a, a.pattern):
        y = Product.apply(a.values(), given, x)
        assert_close(torch.autograd.grad(y.sum(), [w, x], None, True, create_graph), [X, w])


def test_a_compiled_function_that_takes_the_values_needs_no_break():
    class Squaring(Function):
        @staticmethod
        def forward(ctx, values, pattern):
            ctx.save_for_backward(values)
            return sparsa.SparseTensor(pattern, values).square().values()

        @staticmethod
        def backward(ctx, grad):
            return 2 * ctx.saved_tensors[0] * grad, None

    w = leaf()
    f = torch.compile(
        lambda a: Squaring.apply(a.values(), a.pattern), backend="aot_eager", fullgraph=True
    )
    f(sparsa.diags(w)).sum().backward()
    assert w.grad.tolist() == [4, 10]


def test_a_reentrant_checkpoint_trains_what_it_can_track():
    layer, a, cache = SparseLinear(2, 2, density=1), sparsa.diags(X).requires_grad_(), {}

    def cached(x):
        return cache.setdefault("a", sparsa.diags(X * 2)) @ x

    def both(x):
        b = sparsa.diags(x * x)
        return b.values(), b

    def loss(run, x):
        y = run(cached, run(cached, run(lambda x: a @ x, run(lambda a, x: a @ x, a, x))))
        return run(layer, y).sum() + run(both, x)[1].sum()

    found = []
    for run in (reentrant, reentrant, lambda f, *args: f(*args)):
        x, a.grad, layer.weight.grad = leaf(), None, None
        loss(run, x).backward()
        found.append([x.grad, a.grad, layer.weight.grad])
    assert_close(found[:2], found[1:], 1e-6)


D = torch.tensor([[2.0, 0, -1], [0, 0, 0], [4, 3, 0]])


def test_checkpointing_tracks_a_sparse_output_unless_it_is_reentrant():
    a = sparsa.to_sparse(D)
    w = a.values().clone().requires_grad_()
    checkpoint(lambda w: a.with_values(w * w), w, use_reentrant=False).sum().backward()
    values = checkpoint(lambda w: (a.with_values(w) * 2).values(), w, use_reentrant=True)
    a.with_values(values).sum().backward()
    torch.testing.assert_close(w.grad, 2 * a.values() + 2)
