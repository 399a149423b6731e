"""Every operation of the table on JAX, on both lowerings, against dense PyTorch.

Compiling is the cost, so one program holds all the modes of a case. The rules for JAX see only
calls of the core, not operations or layouts, so the default run takes a sample in rotation. Each
operation gets its value and both first derivatives in every layout, and two of the other modes in
one. On the portable path it gets reverse mode and one other mode. `SPARSA_EXHAUSTIVE=1` runs
everything.
"""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch

import sparsa
from sparsa._backends.jax import execution
from support.exhaustive import EXHAUSTIVE
from support.jax_modes import CONCRETE, JAX, TORCH, TRACED, first_order, pulled, vjp, vmap
from support.operands import HUGE, assert_close
from support.table import TABLE, dealt

QUICKLY = {
    "xla_backend_optimization_level": 0,
    "xla_cpu_parallel_codegen_split_count": 1,
    "xla_llvm_disable_expensive_passes": True,
}

pytestmark = pytest.mark.usefixtures("x64")


def table(chosen):
    return pytest.mark.parametrize("op", list(filter(chosen, TABLE)), ids=lambda op: op.name)


def array_of(result):
    return result.values() if isinstance(result, sparsa.SparseTensor) else result


class Case:
    """An operation in one layout and type, as a function from values to the result's values."""

    def __init__(self, op, layout, **options):
        operands = op.operands(layout, **options)
        self.sparse, self.dense = op.functions(operands)
        self.values = tuple(operand.values for operand in operands)
        self.directions = tuple(
            np.cos(37 * v.ravel().view(float)).view(v.dtype).reshape(v.shape) for v in self.values
        )
        self.result = self.sparse(*self.values)

    def ours(self, *values):
        result = self.sparse(*values)
        assert getattr(result, "pattern", None) == getattr(self.result, "pattern", None)
        return array_of(result)

    def oracle(self, *values):
        dense, result = self.dense(*values), self.result
        if not isinstance(result, sparsa.SparseTensor):
            return dense
        batch = [slice(None)] * (result.ndim - result.sparse_dim() - result.dense_dim())
        return dense[(*batch, *torch.tensor(result.indices()))].reshape(result.values().shape)

    def expected(self, mode):
        return mode(TORCH, self.oracle, *jax.tree.map(torch.tensor, (self.values, self.directions)))

    def found(self, mode, *arguments):
        return mode(JAX, self.ours, *arguments)


def compare(found, expected, note):
    try:
        assert_close(found, expected)
    except AssertionError as error:
        error.add_note(note)
        raise


def check(op, everywhere, others, layouts):
    """Compares the mode `everywhere` in `layouts`, and `others` in those that `dealt` gives."""
    runs = [((layout, np.float64), everywhere) for layout in layouts]
    for number, mode in enumerate(others):
        kind, mode = (np.complex128, everywhere) if mode is complex else (np.float64, mode)
        if kind is np.float64 or not op.real_only:
            runs += [((layout, kind), mode) for layout in dealt(op, number)]
    cases = {key: Case(op, key[0], dtype=key[1]) for key in dict(runs)}

    def everything(*arguments):
        given = dict(zip(cases, arguments, strict=True))
        return [cases[key].found(mode, *given[key]) for key, mode in runs]

    arguments = [(case.values, case.directions) for case in cases.values()]
    with jax.numpy_rank_promotion("raise"):
        lowered = jax.jit(everything).lower(*arguments)
    for (key, mode), found in zip(runs, lowered.compile(QUICKLY)(*arguments), strict=True):
        compare(found, cases[key].expected(mode), f"{mode.__name__}, {key}")
    return lowered.as_text()


@table(lambda op: not op.reads_values)
def test_every_layout_and_mode(op, monkeypatch):
    modes = (complex, *CONCRETE, *TRACED)
    own = modes if EXHAUSTIVE else modes[TABLE.index(op) % 7 :: 7]
    program = check(op, first_order, own, op.layouts)
    assert "callback" not in program
    if "sparsa_kernel" in program:
        monkeypatch.setattr(execution, "PORTABLE_ON_CPU", True)
        turn = modes[TABLE.index(op) % len(modes)]
        everywhere, others = (first_order, modes) if EXHAUSTIVE else (vjp, (turn,))
        assert "sparsa_kernel" not in check(op, everywhere, others, dealt(op, 1))


@table(lambda op: op.reads_values)
def test_a_pattern_that_follows_the_values(op):
    """Outside `jit` each step compiles for each shape, so the modes share one layout."""
    for mode in (first_order, *CONCRETE):
        for layout in dealt(op, 0):
            case = Case(op, layout)
            arguments = jax.tree.map(jnp.asarray, (case.values, case.directions))
            compare(case.found(mode, *arguments), case.expected(mode), f"{mode.__name__}, {layout}")
    for hidden in (lambda: jax.jit(case.ours)(*case.values), lambda: case.found(vmap, *arguments)):
        with pytest.raises(ValueError, match="sparse_mask"):
            hidden()


@table(lambda op: not op.reads_values)
def test_types_without_64_bits(op):
    """Tracing is enough to see that a type stays, and that a wrong one is refused."""
    case = Case(op, dealt(op, 1)[0])

    def traced(f, dtype):
        return jax.eval_shape(f, *[jax.ShapeDtypeStruct(v.shape, dtype) for v in case.values])

    with jax.enable_x64(False):
        for dtype in (jnp.float32, jnp.bfloat16):
            assert traced(case.ours, dtype).dtype == dtype
        if op.real_only:
            with pytest.raises(TypeError):
                traced(case.ours, jnp.complex64)


@table(lambda op: not op.dense and not op.reads_values)
def test_nothing_is_dense_in_a_huge_shape(op):
    for layout in dealt(op, 2):
        operands = op.operands(layout, sizes=HUGE)
        ours, _ = op.functions(operands)
        gradient = pulled(JAX, lambda *values, ours=ours: array_of(ours(*values)))
        program = jax.make_jaxpr(gradient)(*[operand.values for operand in operands])
        sizes = [var.aval.size for step in program.eqns for var in step.outvars]
        assert max(sizes, default=0) <= 16 * max(HUGE.values())
