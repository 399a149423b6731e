"""What is particular to JAX: tracing, types, conversions, and the life of a plan."""

import gc
import pickle
import subprocess
import sys
import textwrap
import weakref

import jax
import jax.extend
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental import serialize_executable
from jax.experimental.sparse import BCOO, BCSR, COO

import sparsa
from sparsa import _core
from sparsa._backends import portable
from sparsa._backends.jax import execution, primitive
from support.plans import product_fields

DENSE = np.array([[0, 2, 0, 1], [-3, 0, 5, 0], [0, 0, 0, 0], [4, 0, 0, -1]], np.float32)
X = np.arange(8, dtype=np.float32).reshape(4, 2) - 3


def matrix(layout="csr", dense=DENSE):
    return sparsa.to_sparse(dense, layout=layout).to_backend("jax")


def assert_close(found, expected):
    found = found.to_dense() if isinstance(found, sparsa.SparseTensor) else found
    assert isinstance(found, jax.Array)
    assert found.shape == np.shape(expected)
    np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-6)


def loss(a, x):
    return ((a @ x) ** 2).sum() / 2


def python(source):
    done = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(source)], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr


# Tracing


def test_the_values_are_the_only_leaf():
    a = matrix()
    ((_, leaf),), structure = jax.tree.flatten_with_path(a)
    assert leaf is a.values()
    assert structure == jax.tree.structure(matrix()) != jax.tree.structure(matrix("coo"))
    assert "nnz=6" in repr(jax.eval_shape(lambda a: a * 2, a))
    assert_close(pickle.loads(pickle.dumps(a)), DENSE)


def test_jit_traces_once_for_each_pattern():
    traces = []
    f = jax.jit(lambda a: traces.append(repr(a)) or a @ X)
    for dense in (DENSE, 2 * DENSE, DENSE.T, DENSE):
        assert_close(f(matrix(dense=dense)), dense @ X)
    assert len(traces) == 2


def test_a_sparse_carry():
    a = matrix()

    def scanned(a):
        return jax.lax.scan(lambda b, _: (sparsa.sparse_mask(b @ a, a), b.sum()), a, length=2)[0]

    def dense(d):
        return ((d @ d) * (DENSE != 0) @ d) * (DENSE != 0)

    assert_close(scanned(a), dense(DENSE))
    expected = jax.jit(jax.grad(lambda d: dense(d).sum()))(DENSE) * (DENSE != 0)
    assert_close(jax.grad(lambda a: scanned(a).sum())(a), expected)
    assert_close(jax.lax.while_loop(lambda b: b.sum() < 30, lambda b: b + a, a), 4 * DENSE)
    with pytest.raises(TypeError, match="carry"):
        jax.lax.scan(lambda b, _: (b @ a, None), a, length=2)


def test_vmap_over_a_tensor_and_into_one():
    a = matrix()
    batch = jax.vmap(lambda scale: a * scale)(jnp.array([1.0, 2.0]))
    assert_close(jax.vmap(lambda a: a @ X)(batch), [DENSE @ X, 2 * DENSE @ X])
    with pytest.raises(ValueError, match="batch_dims"):
        batch @ X
    assert_close(a.with_values(batch.values(), batch_dims=1), [DENSE, 2 * DENSE])
    assert jax.vmap(lambda x: a @ x)(jnp.zeros((0, 4))).shape == (0, 4)


def test_known_patterns_and_indices_are_planned_inside_jit():
    a, dense, rows = matrix(), jnp.asarray(DENSE), jnp.array([3, 0])

    def f(b):
        rebuilt = sparsa.coo_tensor(b.indices(), b.values(), b.shape)
        converted = sparsa.to_sparse(b.to_jax_sparse())
        return b[rows], rebuilt, converted, sparsa.to_sparse(dense), a.prune(2.5), (b @ b).T

    expected = [DENSE[[3, 0]], DENSE, DENSE, DENSE, DENSE * (abs(DENSE) > 2.5), (DENSE @ DENSE).T]
    for pair in zip(jax.jit(f)(a), expected, strict=True):
        assert_close(*pair)


@pytest.mark.parametrize(
    "f",
    [
        lambda a, i: a[i],
        lambda a, i: a[i[0]],
        lambda a, i: a[i[0] :],
        lambda a, i: a[i > 0, :2],
        lambda a, i: a.index_select(0, i),
        lambda a, i: a.prune(),
        lambda a, i: sparsa.coo_tensor(i[None], a.values()[:2]),
        lambda a, i: sparsa.to_sparse(BCOO((a.values()[:2], i[:, None]), shape=(4,))),
    ],
)
def test_a_traced_pattern_points_to_sparse_mask(f):
    with pytest.raises(ValueError, match="sparse_mask"):
        jax.jit(f)(matrix(), jnp.array([1, 0]))


def test_a_derivative_is_never_dropped_on_the_way_out():
    for leave in (lambda a: a.to_scipy(), lambda a: a.to_backend("numpy")):
        with pytest.raises(ValueError, match="detach"):
            jax.grad(lambda a, leave=leave: leave(a).sum())(matrix())
    grad = jax.grad(lambda a: a.sum() * a.detach().to_scipy().sum())(matrix())
    assert_close(grad, DENSE.sum() * (DENSE != 0))


# Lowering


def test_both_gradients_of_a_product_take_one_kernel_and_no_callback():
    step = jax.jit(jax.grad(loss, (0, 1)))
    text = step.lower(matrix(), X).as_text()
    assert text.count("custom_call") == text.count("@sparsa_kernel") == 2
    grad, x_grad = step(matrix(), X)
    assert_close(grad, (DENSE @ X @ X.T) * (DENSE != 0))
    assert_close(x_grad, DENSE.T @ DENSE @ X)


def test_only_equal_calls_are_merged():
    def f(a, x):
        extremes = [sparsa.matmul(a, x, name) for name in ("amax", "amin")]
        sums = [a.sum(0), a.sum(1), a.amax(1), a.amin(1), a.amin(1, stored=True)]
        shares = [a.softmax(0).values(), a.softmax(1).values(), a.log_softmax(1).values()]
        return [a @ x, a @ x, (x.T @ a).T, a.T @ x, *extremes, *sums, *shares]

    for pair in zip(jax.jit(f)(matrix(), X), f(sparsa.to_sparse(DENSE), X), strict=True):
        assert_close(*pair)
    twice = jax.jit(lambda a: a.sum(0) * a.sum(0)).lower(matrix()).compile()
    assert twice.as_text().count("sparsa_kernel") == 1


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_other_platforms_get_no_kernel(platform):
    step = jax.jit(jax.grad(lambda a, x: loss((a @ a).softmax(1), x), (0, 1)))
    text = step.trace(matrix(), X).lower(lowering_platforms=(platform,)).as_text()
    assert "scatter" in text
    assert "custom_call" not in text


def test_a_long_sparse_product_is_not_written_into_the_program(monkeypatch):
    monkeypatch.setattr(execution, "PORTABLE_ON_CPU", True)
    monkeypatch.setattr(portable.batches, "CHUNK", 2)
    step = jax.jit(jax.grad(lambda a: (a @ a).values().sum()))
    assert "gather" not in step.lower(matrix()).as_text()
    assert_close(step(matrix()), (DENSE.sum(1) + DENSE.sum(0)[:, None]) * (DENSE != 0))


def test_linear_transpose():
    a, x = matrix(), jnp.asarray(X)
    assert_close(jax.linear_transpose(lambda x: a @ x, x)(x)[0], DENSE.T @ X)
    pullback = jax.vjp(lambda a, x: a @ x, a, x)[1]
    assert_close(jax.linear_transpose(pullback, x)((a, x))[0], 2 * DENSE @ X)
    with pytest.raises(TypeError, match="not linear"):
        jax.linear_transpose(lambda a, x: a @ x, a, x)(x)


def product_with(a):
    return _core.plan(
        "matmul", [(a.pattern._native, (), ()), (None, (), X.shape)], {"reduce": "sum"}, 0
    )


def test_a_failure_in_a_kernel_is_an_exception():
    product = product_with(matrix())

    def misfit(values):
        return primitive.bind(product, [values, X])[0][0]

    with pytest.raises(ValueError, match="the plan needs"):
        misfit(jnp.ones(3))
    with pytest.raises((ValueError, jax.errors.JaxRuntimeError), match="the plan needs"):
        jax.jit(misfit)(jnp.ones(3)).block_until_ready()


def test_a_singular_matrix_is_an_exception(lowering):
    def f(a):
        return sparsa.linalg.solve(a, jnp.ones(4))

    with pytest.raises(np.linalg.LinAlgError, match="singular"):
        f(matrix())
    compiled = jax.jit(f)
    with pytest.raises((ValueError, jax.errors.JaxRuntimeError), match=r"solve: .* singular"):
        compiled(matrix()).block_until_ready()


@pytest.mark.parametrize("dtype", [np.float64, np.complex128])
def test_a_solve_through_the_host_keeps_its_precision(dtype, monkeypatch):
    monkeypatch.setattr(execution, "PORTABLE_ON_CPU", True)
    with jax.enable_x64(True):
        a = matrix(dense=np.diag([3, 7]).astype(dtype))
        compiled = jax.jit(lambda a: sparsa.linalg.solve(a, np.ones(2))).lower(a).compile()
    # It runs without 64-bit types, as it does on XLA's own threads.
    np.testing.assert_allclose(np.asarray(compiled(a)), [1 / 3, 1 / 7], rtol=1e-14)


def test_a_compiled_solve_follows_the_values():
    a = matrix(dense=DENSE + 9 * np.eye(4, dtype=np.float32))
    scanned = jax.jit(lambda scales: jax.lax.map(lambda s: sparsa.linalg.solve(s * a, X), scales))
    expected = np.linalg.solve(a.to_dense(), X)
    assert_close(scanned(jnp.array([1.0, 2.0, 1.0])), [expected, expected / 2, expected])


def test_an_executable_is_never_loaded_without_its_plans():
    compiled = jax.jit(loss).lower(matrix(), X).compile()
    with pytest.raises(TypeError, match="Handle"):
        serialize_executable.serialize(compiled)
    text, expired = _core.xla_attributes(product_with(matrix()), False)[:2]
    call = jax.ffi.ffi_call("sparsa_kernel", jax.typeof(X))
    with pytest.raises(jax.errors.JaxRuntimeError, match="expired"):
        call(jnp.ones(6), X, call=text, patterns=expired)


# The life of a plan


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


# Types


@pytest.mark.parametrize("dtype", ["int32", "int8", "uint16", "bool", "float16", "bfloat16"])
def test_other_types(dtype, lowering):
    dense, x = abs(DENSE).astype(dtype), abs(X).astype(dtype)
    found = jax.jit(lambda a, x: (a @ x, (a @ a).to_dense(), a.amax(1), a.T.to_dense(), a.sum(0)))(
        matrix(dense=abs(DENSE)).to(dtype), x
    )
    for ours, theirs in zip(found, (dense @ x, dense @ dense, dense.max(1), dense.T), strict=False):
        assert ours.dtype == dtype
        np.testing.assert_array_equal(ours, theirs)
    np.testing.assert_array_equal(found[-1], dense.sum(0))


def test_a_weak_type_yields():
    half = matrix().to(jnp.float16)
    assert (half * jnp.asarray(2.0)).dtype == (half @ jnp.full(4, 2.0)).dtype == jnp.float16
    assert (half @ jnp.ones(4, jnp.float32)).dtype == jnp.float32
    weak = half.with_values(jnp.full(6, 2.0))
    assert_close(jax.grad(loss)(weak, jnp.ones(4)), 4 * (DENSE != 0))


def test_a_numpy_tensor_is_a_constant():
    a = sparsa.to_sparse(DENSE.astype(np.float64))
    output, pullback = jax.vjp(lambda x: x.T @ a, jnp.asarray(X))
    a.values()[:] = 0
    assert output.dtype == jnp.float32
    assert_close(pullback(output)[0], DENSE @ DENSE.T @ X)


def test_bad_types_and_devices():
    a = matrix()
    with pytest.raises(TypeError, match="float8"):
        a.with_values(a.values().astype(jnp.float8_e4m3fn)).sum()
    with pytest.raises(ValueError, match="no device"):
        a.to("cpu:99")
    assert a.to("cpu").device == a.device == jax.devices("cpu")[0]
    huge = sparsa.coo_tensor([[2**40]], jnp.ones(1))
    assert_close(huge.sum(), 1)
    for convert in (huge.indices, huge.to_jax_sparse):
        with pytest.raises(ValueError, match="jax_enable_x64"):
            convert()


# JAX's own sparse arrays

CUBE = np.stack([DENSE, DENSE.T * (DENSE.T > 1)])
FOREIGN = {
    "padded": lambda: BCOO.fromdense(DENSE, nse=9),
    "duplicates": lambda: BCOO(
        (jnp.arange(1.0, 6.0), jnp.array([[1, 2], [0, 0], [1, 2], [-1, -1], [0, 4]])), shape=(3, 4)
    ),
    "empty": lambda: BCOO.fromdense(0 * DENSE, nse=0),
    "batch and dense": lambda: BCOO.fromdense(CUBE, nse=3, n_batch=1, n_dense=1),
    "shared indices": lambda: BCOO((jnp.ones((2, 2)), jnp.array([[[2], [0]]])), shape=(2, 3)),
    "only batch": lambda: BCOO.fromdense(DENSE, nse=1, n_batch=2),
    "rows padded": lambda: BCSR.fromdense(DENSE, nse=9),
    "rows duplicates": lambda: BCSR(
        (jnp.arange(1.0, 6.0), jnp.array([2, 0, 2, 3, 0]), jnp.array([0, 3, 4])), shape=(2, 3)
    ),
    "rows batch": lambda: BCSR.fromdense(CUBE, nse=6, n_batch=1),
    "rows dense": lambda: BCSR.fromdense(CUBE, nse=7, n_dense=1),
}


@pytest.mark.parametrize("name", FOREIGN)
def test_from_jax_sparse(name):
    foreign = jax.jit(FOREIGN[name])()
    data, *indices = jax.tree.leaves(foreign)
    assert sparsa.to_sparse(foreign).layout == (
        "csr" if isinstance(foreign, BCSR) and not foreign.n_batch else "coo"
    )

    def rebuilt(data):
        with jax.ensure_compile_time_eval():
            return type(foreign)((data, *indices), shape=foreign.shape)

    def value_and_pullback(f):
        output, pullback = jax.vjp(f, data)
        return output, pullback(output + 1)[0]

    ours = jax.jit(lambda: value_and_pullback(lambda v: sparsa.to_sparse(rebuilt(v)).to_dense()))
    theirs = jax.jit(lambda: value_and_pullback(lambda v: rebuilt(v).todense()))
    for pair in zip(ours(), theirs(), strict=True):
        assert_close(*pair)


def test_padding_is_not_stored_but_zeros_are():
    foreign = BCOO((jnp.array([0.0, jnp.nan]), jnp.array([[1], [3]])), shape=(3,))
    a = sparsa.to_sparse(foreign)
    assert (a.indices().tolist(), a.values().tolist()) == ([[1]], [0])


def test_bad_jax_sparse():
    with pytest.raises(ValueError, match="indptr"):
        sparsa.to_sparse(BCSR((jnp.ones(2), jnp.arange(2), jnp.array([0, 2, 1])), shape=(2, 2)))
    with pytest.raises(TypeError, match="BCOO or BCSR"):
        sparsa.to_sparse(COO((jnp.ones(1), jnp.arange(1), jnp.arange(1)), shape=(1, 1)))
    with pytest.raises(TypeError, match="to_sparse"):
        matrix().with_values(FOREIGN["duplicates"]())


@pytest.mark.parametrize("layout", ["coo", "csr", "csc", "bsr", "bsc"])
def test_to_jax_sparse(layout):
    a = matrix(layout)
    assert isinstance(a.to_jax_sparse(), BCSR if layout == "csr" else BCOO)

    @jax.jit
    def f(a):
        batch = a.with_values(jnp.stack([a.values()] * 2), batch_dims=1)
        return batch.to_jax_sparse().todense(), jax.grad(lambda a: loss(a.to_jax_sparse(), X))(a)

    dense, grad = f(a)
    assert_close(dense, [DENSE, DENSE])
    assert_close(grad, (DENSE @ X @ X.T) * (DENSE != 0))


# Whole processes


def test_jax_may_be_imported_last_and_needs_no_pytorch():
    python("""
        import importlib.util, sys
        sys.modules["torch"] = None
        import sparsa
        a = sparsa.eye(2)
        assert importlib.util.find_spec("jax") and "jax" not in sys.modules
        import jax
        assert jax.jit(jax.grad(lambda a: (a @ a).sum()))(a).values().tolist() == [2, 2]
    """)


def test_several_devices():
    python("""
        import jax, numpy as np, sparsa
        from jax.sharding import AxisType
        jax.config.update("jax_num_cpu_devices", 2)
        a, x = sparsa.eye(2).to_backend("jax"), np.float32([[2, 6], [4, 0]])
        assert (a.to("cpu:1") @ jax.numpy.asarray(x)).device == jax.devices("cpu")[1]

        def loss(a, x):
            return (a @ x).sum()

        for kind in (AxisType.Auto, AxisType.Explicit):
            mesh = jax.make_mesh((2,), ("data",), (kind,), devices=jax.devices("cpu"))
            split = jax.device_put(x, jax.NamedSharding(mesh, jax.P(None, "data")))
            mapped = jax.shard_map(
                lambda a, x: jax.lax.psum(loss(a, x), "data"),
                mesh=mesh, in_specs=(jax.P(), jax.P(None, "data")), out_specs=jax.P(),
            )
            with jax.set_mesh(mesh):
                for f in (loss, jax.jit(loss), jax.jit(mapped)):
                    grad, x_grad = jax.grad(f, (0, 1))(a, split)
                    assert grad.values().tolist() == [8, 4], grad
                    assert x_grad.tolist() == [[1, 1], [1, 1]], x_grad
    """)


def test_the_solves_of_a_scan_are_handed_the_factors():
    a = sparsa.diags([-1.0, 4, -1], [-1, 0, 1], (5, 5)).to_backend("jax")

    def steps(a):
        factors = sparsa.linalg.factorize(a)
        return jax.lax.scan(lambda u, _: (factors.solve(u), None), jnp.ones(5), length=3)[0].sum()

    def calls(jaxpr):
        for equation in jaxpr.eqns:
            yield from [equation.params["bound"]] if "bound" in equation.params else []
            for inner in jax.extend.core.jaxprs_in_params(equation.params):
                yield from calls(inner)

    found = [x for x in calls(jax.make_jaxpr(jax.grad(steps))(a).jaxpr) if x.call.has_residuals]
    assert len(found) > 2
    assert [x.call.name for x in found if not x.takes_residuals] == ["factorize"]
