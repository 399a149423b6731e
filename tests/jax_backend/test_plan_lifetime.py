"""A plan lives as long as an executable needs it, and no longer."""

import gc
import weakref

import jax
import jax.extend
import jax.numpy as jnp
import numpy as np

import sparsa
from sparsa import _core
from support.jax_samples import DENSE, X, assert_close, loss, matrix
from support.plans import product_fields


class Witness:
    pass


def watch(a):
    """A weak reference that dies with the plan of the products with `a`."""
    witness = product_fields(a.pattern)["rows"].cache["witness"] = Witness()
    return weakref.ref(witness)


def is_freed(reference):
    gc.collect()
    # A call into the extension releases what other threads have dropped.
    _core.simd()
    return reference() is None


def test_an_executable_owns_its_plans():
    a = matrix()
    plan, arguments = watch(a), [a.values(), jnp.asarray(X)]
    compiled = jax.jit(lambda v, x, a=a: a.with_values(v) @ x).lower(*arguments).compile()
    # What is left of a computation in flight once Python has dropped everything.
    executable = compiled.runtime_executable()
    del a, compiled
    jax.clear_caches()
    assert not is_freed(plan)
    assert_close(executable.execute_sharded(arguments).consume_with_handlers([min])[0], DENSE @ X)
    del executable
    assert is_freed(plan)


def test_fresh_patterns_outside_jit_compile_nothing_and_are_freed(caplog):
    def step(seed):
        dense = np.random.default_rng(seed).permutation(DENSE.ravel()).reshape(4, 4)
        a = matrix(dense=dense)
        grad, _ = jax.grad(loss, (0, 1))(a, jnp.asarray(X))
        sparsa.vjp(loss, a, jnp.asarray(X))[1](1.0)
        assert_close(grad, (dense @ X @ X.T) * (dense != 0))
        return watch(a), weakref.ref(a.pattern)

    step(0)
    with jax.log_compiles():
        references = [reference for seed in range(1, 6) for reference in step(seed)]
    assert "Compiling" not in caplog.text
    assert all(map(is_freed, references))
