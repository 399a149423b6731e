"""Functions that stand alone: `jax.export`, serialised and run elsewhere."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch

import sparsa
from support import STORED
from support.fresh import run_fresh
from support.operands import LAYOUTS, assert_close, densified
from support.table import share_of_the_table

CHECKS = [jax.export.DisabledSafetyCheck.custom_call("sparsa_kernel")]


@pytest.mark.parametrize("imports", ["sparsa, jax", "jax, sparsa"])
def test_a_serialised_jax_function_runs_in_another_process(imports, tmp_path):
    a, x = sparsa.to_sparse(jnp.array([[2.0, 0], [0, 3]])), jnp.array([1.0, 10])
    f = jax.jit(lambda a, x: (a @ x, sparsa.linalg.solve(a * a.softmax(1), x), a.T))
    exported = jax.export.export(f, disabled_checks=CHECKS)(a, x)
    (tmp_path / "f").write_bytes(exported.serialize(vjp_order=1))
    script = """
    x = jax.numpy.array([1.0, 10])
    other = sparsa.to_sparse(jax.numpy.array([[0.0, 5], [7, 0]]))
    assert jax.jit(lambda x: other @ x)(x).tolist() == [50, 7]
    f = jax.export.deserialize(bytearray(open(sys.argv[1], "rb").read())).call
    a = sparsa.to_sparse(jax.numpy.array([[2.0, 0], [0, 4]]))
    product, solution, transposed = f(a, x)
    assert product.tolist() == [2, 40] and abs(a @ solution - x).max() < 1e-5
    assert transposed.to_dense().tolist() == [[2, 0], [0, 4]]
    assert jax.grad(lambda a: f(a, x)[0].sum())(a).values().tolist() == [1, 10]
    try:
        f(other, x)
    except ValueError:
        print("refused")
    """
    assert run_fresh(script, tmp_path / "f", imports=imports) == "refused\n"


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_table_is_exported_from_jax(layout, x64):
    cases = share_of_the_table(layout)
    values = [[jnp.asarray(x.values) for x in operands] for _, operands in cases]
    functions = [op.functions(operands) for op, operands in cases]
    f = jax.jit(lambda values: [densified(g[0](*values[k])) for k, g in enumerate(functions)])
    stored = jax.export.export(f, disabled_checks=CHECKS)(values).serialize()
    results = jax.export.deserialize(stored).call(values)
    for (op, operands), (_, oracle), result in zip(cases, functions, results, strict=True):
        assert_close(result, oracle(*[torch.tensor(x.values) for x in operands]), note=op.name)


def test_a_function_of_the_first_format_opens():
    stored = (STORED / "graph-1.jax").read_bytes()
    f, w = (
        jax.export.deserialize(bytearray(stored)).call,
        jnp.array([[2.0, 0, -1], [0, 5, 0], [4, 3, 6]]),
    )

    def results(f, a):
        total = lambda x: sum(densified(y).sum() for y in f(a, x))  # noqa: E731
        x = jnp.array([[1.0, 2], [3, 1], [2, 5]])
        return [*map(densified, f(a, x)), jax.grad(total)(x)]

    twins = results(lambda a, x: (a @ x, jnp.linalg.solve(w, x), (a @ w)[1:, ::2]), jnp.tril(w))
    for found, twin in zip(results(f, sparsa.to_sparse(jnp.tril(w))), twins, strict=True):
        np.testing.assert_allclose(found, twin, rtol=1e-5)
