"""Elementwise functions, comparisons and logic."""

import itertools
import operator

import numpy as np
import pytest
import torch

import sparsa
from support.operands import LAYOUTS, assert_close, densified, every_backend
from support.samples import DENSE, example, matrix


@every_backend
def test_pointwise_functions_and_their_keywords(backend):
    x = np.array([0, -0.5, 0.26, np.inf, -np.inf, np.nan, 7.75], np.float32)
    a, twin = sparsa.to_sparse(x).to_backend(backend), torch.tensor(x)
    calls = {
        **{
            name: {} for name in ("frac", "signbit", "isposinf", "isneginf", "erfinv", "nan_to_num")
        },
        "round": {"decimals": 1},
    }
    with np.errstate(all="ignore"):
        for name, options in [*calls.items(), ("nan_to_num", {"nan": 1, "neginf": -2})]:
            assert_close(getattr(a, name)(**options), getattr(twin, name)(**options), 1e-6, name)
    for dense, mode in itertools.product((DENSE, DENSE.astype(np.int32)), ("floor", "trunc")):
        for divisor in (2, np.array([2, -3, 2, 3], dense.dtype)):
            found = matrix(backend, dense=dense).div(divisor, rounding_mode=mode)
            assert_close(found, torch.tensor(dense).div(torch.tensor(divisor), rounding_mode=mode))


@every_backend
@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_comparison_is_sparse_if_it_is_false_at_zero(backend, layout):
    a, b = matrix(backend, layout), matrix(backend, "coo", DENSE.T)
    tests = (operator.gt, operator.ge, operator.lt, operator.le, operator.eq, operator.ne)
    for test, (other, twin) in itertools.product(tests, [(0, 0), (2, 2), (-1.0, -1), (b, DENSE.T)]):
        for order in (1, -1):
            if test(*[0, 0 if other is b else other][::order]):
                with pytest.raises(ValueError, match="true at unstored positions") as caught:
                    test(*[a, other][::order])
                assert isinstance(caught.value, TypeError)
                continue
            found = test(*[a, other][::order])
            assert found.nnz == (a + b).nnz if other is b else found.pattern is a.pattern
            assert np.array_equal(found.to_dense(), test(*[DENSE, twin][::order]))
            assert "bool" in str(found.dtype)
    row = b.to_dense()[0]
    assert np.array_equal(a >= row, DENSE.T[0] <= DENSE)
    assert np.array_equal(row == a, DENSE.T[0] == DENSE)


def test_a_number_that_rounds_to_zero_is_zero():
    with pytest.raises(ValueError, match="true at unstored"):
        _ = matrix("torch") >= 1e-50
    assert (np.float64(0) < matrix()).pattern == matrix().pattern


@pytest.mark.parametrize("other", [0, np.zeros((6, 12)), torch.zeros(6, 12), example("csr")])
def test_equality_compares_elements_and_not_identity(other):
    a = example("csr")
    expected = np.asarray(a.to_dense()) != np.asarray(densified(other))
    assert_close([a != other, other != a], [expected] * 2)
    assert a not in (None, "auto")
    assert {a: 1}[a] == 1


@every_backend
def test_logic_on_booleans_and_integers(backend):
    x, y = DENSE.astype(np.int32), DENSE.T.astype(np.int32) + (DENSE == 2)
    for f in (operator.and_, operator.or_, operator.xor):
        for left, right in ((x, y), (x > 0, y < 0)):
            a, b = matrix(backend, dense=left), matrix(backend, "csc", right)
            assert_close([f(a, b), f(a, b.to_dense()), f(b.to_dense(), a)], [f(left, right)] * 3)
            assert f(a, b).dtype == a.dtype
        with pytest.raises(TypeError, match="boolean or integer"):
            f(matrix(backend), a)
    assert_close(matrix(backend).logical_xor(a), np.logical_xor(DENSE, x > 0))
    with pytest.raises(ValueError, match="masked_fill"):
        _ = ~a


def test_equal_and_allclose_ignore_patterns():
    a = matrix()
    assert a.equal(matrix(layout="bsc")) and a.equal(DENSE) and sparsa.equal(DENSE, a)
    assert not a.equal(a.T) and not a.equal(a[:2]) and not (a * np.nan).equal(a * np.nan)
    near = a + sparsa.eye(4, dtype="float32") * 1e-9
    assert near.allclose(a) and not near.allclose(a, atol=0)
    assert sparsa.allclose(DENSE, 2 * a, rtol=0.5) and not sparsa.allclose(2 * DENSE, a, rtol=0.5)
