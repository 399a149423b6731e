"""`sparsa.vjp` and `sparsa.gradcheck`."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import func

import sparsa
from support.known_answers import F64, diagonal
from support.operands import assert_close, every_layout

SPECIES = torch.tensor([1, 6, 1, 8, 6, 1, 1, 8, 6, 1])
POINTS = torch.linspace(0.1, 2, 30, dtype=torch.float64).reshape(10, 3)
ONES = torch.ones(5, dtype=torch.float64)


def by_species(x, species=SPECIES):
    scales = torch.arange(1, 6)
    return {
        kind: (x[species == kind].norm(dim=1, keepdim=True) * scales).sin().sum(0)
        for kind in map(int, species.unique())
    }


def hybrid(x, species):
    features = by_species(x, species)
    return sparsa.coo_tensor([list(features)], torch.stack(list(features.values())))


def part(*kinds):
    return func.grad(lambda x: sum(by_species(x)[kind].sum() for kind in kinds))(POINTS)


def test_a_hybrid_output_takes_dense_and_sparse_cotangents():
    output, pullback = sparsa.vjp(hybrid, POINTS, SPECIES)
    assert (output.shape, output.sparse_dim(), output.dense_dim()) == ((9, 5), 1, 1)
    grad, none = pullback(torch.ones(9, 5, dtype=torch.float64))
    assert none is None
    assert_close(grad, part(1, 6, 8))
    assert_close(pullback(sparsa.coo_tensor([[0, 6]], np.ones((2, 5)), (9, 5)))[0], part(6))


def test_missing_cotangents():
    strict, lenient = (sparsa.vjp(by_species, POINTS, strict=flag)[1] for flag in (True, False))
    zeros = torch.zeros_like(POINTS)
    assert_close([strict(None), strict(dict.fromkeys([1, 6, 8]))], [(zeros,)] * 2)
    for cotangent, expected in [({}, zeros), ({9: ONES}, zeros), ({6: ONES}, part(6))]:
        assert_close(lenient(cotangent), (expected,))
        with pytest.raises(ValueError, match=r"cotangent\[1\] is missing"):
            strict(cotangent)
    assert_close(lenient({8: 1.0}), (part(8),))


def test_mismatches_name_their_path():
    strict, lenient = (
        sparsa.vjp(lambda x: {"a": [x, 2 * x]}, ONES, strict=flag)[1] for flag in (True, False)
    )
    for cotangent, message in [
        ({"a": [ONES, ONES[:1]]}, r"cotangent\['a'\]\[1\] has shape \(1,\)"),
        ({"a": [ONES]}, r"cotangent\['a'\] has 1 items"),
        ({"a": None, "b": ONES}, r"cotangent\['b'\] has no output"),
        ({"a": ONES}, r"cotangent\['a'\] is a Tensor"),
    ]:
        with pytest.raises(ValueError, match=message):
            strict(cotangent)
    assert_close(lenient({"a": [ONES]}), (ONES,))
    with pytest.raises(ValueError, match="has shape"):
        lenient({"a": [ONES[:2]]})


def test_a_branch_without_a_cotangent_is_not_computed():
    _, pullback = sparsa.vjp(lambda x: (x.sqrt(), 3 * x, x.argmax()), 0 * ONES)
    assert_close(pullback((None, ONES, None)), (3 * ONES,))


def test_vjp_nests_in_transforms_and_in_backward():
    a = sparsa.diags(torch.tensor([2.0, 3.0], dtype=torch.float64))

    def gradient(x):
        return sparsa.vjp(lambda a: (a @ x) ** 3, a)[1](x)[0].values()

    def expected(x):
        return 3 * a.values() ** 2 * x**4

    x = ONES[:2] * 2
    for transform in (func.jacfwd, func.jacrev, func.vmap):
        given = torch.stack([x, -x]) if transform is func.vmap else x
        assert_close(transform(gradient)(given), transform(expected)(given))
    assert_close(*[torch.autograd.functional.jacobian(f, x) for f in (gradient, expected)])


def test_numpy_has_no_derivatives():
    with pytest.raises(TypeError, match="to_backend"):
        sparsa.vjp(lambda a: a.sum(), sparsa.eye(2))


class Square(torch.autograd.Function):
    """x², with one rule that may be wrong."""

    @staticmethod
    def forward(x, fault):
        return x * x

    @staticmethod
    def setup_context(ctx, inputs, output):
        ctx.fault = inputs[1]
        ctx.save_for_backward(inputs[0])
        ctx.save_for_forward(inputs[0])

    @staticmethod
    def backward(ctx, grad):
        (x,) = ctx.saved_tensors
        x = x.detach() if ctx.fault == "second" else x
        return grad * x * (2.01 if ctx.fault == "reverse" else 2), None

    @staticmethod
    def jvp(ctx, tangent, _):
        return tangent * ctx.saved_tensors[0] * (2.01 if ctx.fault == "forward" else 2)


@pytest.mark.parametrize(
    ("fault", "order", "message"),
    [
        ("forward", 1, "forward mode gives"),
        ("reverse", 1, "reverse mode gives"),
        ("second", 2, "of"),
    ],
)
def test_gradcheck_rejects_a_wrong_rule(fault, order, message):
    a = sparsa.to_sparse(POINTS)
    assert sparsa.gradcheck(lambda a: a.map_values(lambda v: Square.apply(v, "second")), a, order=1)
    with pytest.raises(AssertionError, match=message):
        sparsa.gradcheck(lambda a: a.map_values(lambda v: Square.apply(v, fault)), a, order=order)


def test_gradcheck_finds_a_detached_factor_in_any_precision():
    for dtype in (torch.float32, torch.float64, torch.complex128):
        a = sparsa.to_sparse(POINTS).to(dtype)
        assert sparsa.gradcheck(lambda a: (a * a).sin(), a)
        with pytest.raises(AssertionError):
            sparsa.gradcheck(lambda a: a * a.detach(), a)


def test_gradcheck_refuses_a_pattern_that_moves():
    with pytest.raises(ValueError, match="pattern changes"):
        sparsa.gradcheck(sparsa.to_sparse, 0 * ONES)


def test_a_cotangent_for_an_output_that_is_no_tree_is_an_error():
    _, pullback = sparsa.vjp(lambda x: (SimpleNamespace(y=x * x), 2 * x, 3), ONES)
    with pytest.raises(TypeError, match=r"cotangent\[0\] belongs to a SimpleNamespace"):
        pullback((SimpleNamespace(y=ONES), ONES, 1))
    assert_close(pullback((None, ONES, 1))[0], 2 * ONES)


def beam(order, dtype):
    """The squared error of a one-dimensional finite-element solve, from its stiffnesses."""
    load = torch.ones(order, dtype=dtype)

    def loss(k):
        bands = [-k[1:-1], k[:-1] + k[1:], -k[1:-1]]
        return sparsa.linalg.solve(sparsa.diags(bands, [-1, 0, 1]), load).square().sum()

    return loss, torch.linspace(1, 2, order + 1, dtype=dtype)


def test_gradcheck_tries_other_steps_and_still_finds_a_wrong_derivative():
    loss, stiffness = beam(50, torch.float64)
    assert sparsa.gradcheck(loss, stiffness)
    with pytest.raises(AssertionError, match="gradcheck: forward mode"):
        sparsa.gradcheck(lambda k: loss(0.99 * k + 0.01 * k.detach()), stiffness)
    assert sparsa.gradcheck(lambda x: (x * 100).sin(), torch.tensor([0.01, 0.02]), order=1)


def test_gradcheck_says_what_to_do_in_single_precision_and_for_cholesky():
    with pytest.raises(AssertionError, match="check again in float64"):
        sparsa.gradcheck(lambda x: (x + 1e6) - 1e6, torch.rand(5, generator=torch.manual_seed(0)))
    a, b = sparsa.to_sparse(torch.tensor([[2.0, 1], [1, 3]]).double()), torch.ones(2).double()
    with pytest.raises(ValueError, match=r"gradcheck: .*\(A \+ A.mT.conj\(\)\) / 2"):
        sparsa.gradcheck(lambda a: sparsa.linalg.solve(a, b, "cholesky"), a)
    assert sparsa.gradcheck(lambda a: sparsa.linalg.solve((a + a.mT.conj()) / 2, b, "cholesky"), a)


@every_layout
def test_vjp_of_a_dense_sum(layout):
    a, cotangent = diagonal([2, 5], layout), torch.tensor([[1, 2], [3, 4]], dtype=F64)
    output, pullback = sparsa.vjp(lambda a: torch.ones(2, 2, dtype=F64) + a, a)
    (grad,) = pullback(cotangent)
    assert grad.pattern is a.pattern
    assert_close((output, grad), (np.array([[3, 1], [1, 6]]), np.diag([1, 4])))
