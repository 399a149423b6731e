"""The portable path that other devices take, forced on the CPU."""

import gc
import inspect
import math
import re
import weakref

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import sparsa
from sparsa import _core
from sparsa._backends import portable
from sparsa._backends.numpy import BACKEND as NUMPY
from sparsa._backends.torch import csr, kernel, plain_products
from support.exhaustive import EXHAUSTIVE
from support.operands import assert_close, densified
from support.plans import product_fields
from support.table import TABLE
from support.torch_modes import BATCHED_MODES, FIRST_ORDER, compare, prepared

every_op = pytest.mark.parametrize("op", TABLE, ids=lambda op: op.name)
NATIVE = kernel.NATIVE
PRODUCTS = [op for op in TABLE if re.search("mat|dot|sampled", op.name)]


def force(monkeypatch, library=False):
    """Sends the CPU down the portable path. `test_simulated` checks what goes to the host."""
    monkeypatch.setattr(kernel, "NATIVE", None)
    monkeypatch.setattr(kernel, "PORTABLE_ON_CPU", True)
    monkeypatch.setattr(csr, "DEVICES", {"cpu"} if library else set())


def check(op, layout, monkeypatch, **options):
    _, dense, oracle, values = prepared(op, layout)
    # Complex numbers meet the same indices, so one layout is enough.
    in_complex = layout == op.layouts[-1] and not op.real_only
    twin = prepared(op, layout, dtype=np.complex128)[1:] if in_complex else None
    with monkeypatch.context() as patch:
        force(patch, **options)
        compare(FIRST_ORDER, dense, oracle, values)
        if not op.reads_values:
            mode = "vmap of grad" if layout in ("coo", "csc", "bsr") else "vmap of each input"
            compare({mode: BATCHED_MODES[mode]}, dense, oracle, values)
        if twin:
            compare({"backward": FIRST_ORDER["backward"]}, *twin)


@every_op
def test_the_table_by_gathers(op, monkeypatch):
    """The default run takes COO and BSC, and `test_simulated` takes CSR and CSC."""
    for layout in op.layouts if EXHAUSTIVE else op.layouts[::4]:
        # Small enough to cut these operands into several chunks.
        monkeypatch.setattr(portable.batches, "CHUNK", 23 if layout in ("csr", "bsc") else 1 << 22)
        check(op, layout, monkeypatch)


@pytest.mark.parametrize("op", PRODUCTS, ids=lambda op: op.name)
def test_the_products_by_the_sparse_library(op, monkeypatch):
    for layout in op.layouts:
        check(op, layout, monkeypatch, library=True)


@every_op
def test_the_portable_path_runs_on_numpy(op, monkeypatch):
    ours, _, oracle, values = prepared(op, "csr")

    def run(call, arrays, residuals=None):
        with np.errstate(all="ignore"):
            return portable.run(NUMPY, call, arrays), np.zeros(3, np.int64)

    monkeypatch.setattr(NUMPY.dispatcher, "run", run)
    assert_close(densified(ours(*[value.numpy() for value in values])), oracle(*values))


INF, NAN = math.inf, math.nan
ROWS = [0, 0, 0, 1, 1, 3, 3, 3, 3, 4, 4, 5, 5, 6, 6]
COLS = [0, 1, 2, 0, 3, 0, 1, 2, 3, 1, 2, 0, 1, 2, 3]
AWKWARD = [0.1, 0.1, 0.1, -4, 0, -1, -1, -2, -3, INF, 1, NAN, 2, -INF, -INF]
EDGES = {
    "amax": lambda a, x: a.amax(1),
    "amin": lambda a, x: a.amin(0),
    "stored amax": lambda a, x: a.amax(1, stored=True),
    "whole amin": lambda a, x: a[:4].amin(),
    "amax product": lambda a, x: a.matmul(x, "amax"),
    "amin product": lambda a, x: a.matmul(x, "amin"),
    "product": lambda a, x: a @ x,
    "sparse product": lambda a, x: (a @ a.T).values(),
    "sum": lambda a, x: a.sum(0),
    "duplicates": lambda a, x: a[[3, 3, 0]].to_dense(),
    "no entries": lambda a, x: a[2:3] @ x + a[2:3].amax() + (a[2:3] @ a.T).sum(),
    "no features": lambda a, x: a @ x[:, :0] + a.matmul(x[:, :0], "amax"),
}
EXPONENTIAL = {
    "softmax": lambda a, x: a.softmax(1).values(),
    "log_softmax": lambda a, x: a.log_softmax(0).values(),
    "logsumexp": lambda a, x: a.logsumexp(1),
}


def evaluated(f, numbers, dtype):
    values = torch.tensor(numbers).to(dtype)
    x = torch.tensor([[1, 0], [1, 2], [1, 2], [2, 0]]).to(dtype)
    inputs = [each.requires_grad_(dtype.is_floating_point) for each in (values, x)]
    result = f(sparsa.coo_tensor([ROWS, COLS], values, (7, 4)), x)
    if not dtype.is_floating_point:
        return [result]
    return [result, *torch.autograd.grad(result.sum(), inputs, materialize_grads=True)]


@pytest.mark.parametrize("name", EDGES | EXPONENTIAL)
@pytest.mark.parametrize("library", [False, True])
@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16], ids=str)
def test_ties_infinities_and_empty_rows_match_the_kernels(name, library, dtype, monkeypatch):
    f = (EDGES | EXPONENTIAL)[name]
    expected = evaluated(f, AWKWARD, dtype)
    force(monkeypatch, library)
    found = evaluated(f, AWKWARD, dtype)
    torch.testing.assert_close(found, expected, equal_nan=True)
    if "am" in name:
        torch.testing.assert_close(found[0], expected[0], rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("name", EDGES)
@pytest.mark.parametrize("dtype", [torch.bool, torch.int8, torch.int64], ids=str)
def test_integers_match_the_kernels(name, dtype, monkeypatch):
    numbers = [3, 3, 3, -4, 0, -1, -1, -2, -3, 127, 1, -128, 2, -5, -5]
    expected = evaluated(EDGES[name], numbers, dtype)
    force(monkeypatch, library=True)
    torch.testing.assert_close(evaluated(EDGES[name], numbers, dtype), expected)


def test_attention_computes_16_bit_floats_in_float32(monkeypatch):
    qkv, mask = 3 * torch.randn(3, 2, 9, 8).bfloat16(), sparsa.window_mask(9, 9, 4)
    expected = sparsa.attention(*qkv.float(), mask).bfloat16()
    force(monkeypatch)
    torch.testing.assert_close(sparsa.attention(*qkv, mask), expected)


class Watch(TorchDispatchMode):
    """Notes the operators that run, and the largest dense array that they make."""

    def __init__(self):
        super().__init__()
        self.names, self.largest = set(), 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        self.names.add(func.__name__.split(".")[0])
        if isinstance(result, torch.Tensor) and result.layout == torch.strided:
            self.largest = max(self.largest, result.numel())
        return result


def watched(monkeypatch):
    watch, run = Watch(), portable.run

    def run_watched(*args):
        with watch:
            return run(*args)

    monkeypatch.setattr(portable, "run", run_watched)
    monkeypatch.setattr(plain_products, "run", lambda call, tensors: None)
    return watch


def full(n):
    return sparsa.to_sparse(torch.rand(n, n) + 1, layout="csr").requires_grad_()


@pytest.mark.parametrize("name", ["product", "amax product", "sparse product"])
def test_no_array_holds_every_multiplication(name, monkeypatch):
    a, x = full(40), torch.rand(40, 40, requires_grad=True)
    force(monkeypatch)
    monkeypatch.setattr(portable.batches, "CHUNK", 2000)
    watch = watched(monkeypatch)
    EDGES[name](a, x).sum().backward()
    assert 0 < watch.largest < 2100


def test_the_library_takes_the_product_and_both_gradients(monkeypatch):
    a, x = full(5), torch.rand(5, 3, requires_grad=True)
    force(monkeypatch, library=True)
    watch = watched(monkeypatch)
    with torch.autocast("cpu"):
        y = a @ x
    y.sum().backward()
    assert y.dtype == torch.bfloat16
    assert {"mm", "sparse_sampled_addmm"} <= watch.names
    assert "index_add_" not in watch.names


@pytest.mark.skipif(NATIVE is None, reason="this PyTorch has no fast path")
@pytest.mark.parametrize("library", [False, True])
@pytest.mark.parametrize("shape", [(40,), (40, 1), (40, 40)])
def test_the_fast_path_for_plain_products(library, shape, monkeypatch):
    a, x = full(40).double(), torch.rand(shape, dtype=torch.float64, requires_grad=True)

    def step():
        y = (a @ x).mul_(2)
        return y, torch.autograd.grad(y.square().sum(), [a.values(), x])

    a = a.detach().requires_grad_()
    expected = step()
    force(monkeypatch, library)
    monkeypatch.setattr(portable.batches, "CHUNK", 2000)
    monkeypatch.setattr(kernel, "run", None)
    monkeypatch.setattr(kernel, "NATIVE", NATIVE)
    assert_close(step(), expected)


def test_a_result_may_be_changed_in_place(monkeypatch):
    a = full(3)
    force(monkeypatch)
    a.to_dense().mul_(2).sum().backward()
    assert a.grad.values().tolist() == [2] * 9


def test_indices_move_once_and_die_with_the_pattern(monkeypatch):
    a, moved = full(5), []
    force(monkeypatch)

    def resident(array, like):
        tensor = torch.from_numpy(array)
        moved.append(weakref.ref(tensor))
        return tensor

    def step():
        x = torch.ones(5, 2)
        sum((a.softmax(0) @ x + (a @ a).amax(1)[:, None] + a[1:].sum()).flatten()).backward()

    monkeypatch.setattr(kernel.ARRAYS, "resident", resident)
    step()
    count = len(moved)
    step()
    assert len(moved) == count
    assert any(tensor() is not None for tensor in moved)
    a = None
    gc.collect()
    assert all(tensor() is None for tensor in moved)


def test_plans_share_a_cache_when_they_hold_the_same_indices():
    a, b = full(3), full(3)
    own, again, transposed, other = (product_fields(x.pattern) for x in (a, a, a.T, b))
    assert own["rows"].cache is again["rows"].cache is transposed["columns"].cache
    arrays = [own["rows"], again["rows"], own["columns"], other["rows"]]
    assert len({id(array.cache) for array in arrays}) == 3


def implemented_fields(forms):
    """The keyword-only parameters of each form."""

    def listed(f):
        own = [*inspect.signature(f, follow_wrapped=False).parameters.values()]
        return own + (listed(f.__wrapped__) if hasattr(f, "__wrapped__") else [])

    parameters = {name: listed(f) for name, f in forms.items()}
    return {
        name: [p.name for p in own if p.kind == p.KEYWORD_ONLY] for name, own in parameters.items()
    }


def test_each_declared_form_is_implemented_with_its_fields():
    # Without Triton, attention runs as its definition.
    declared = {name: own for name, own in _core.DEVICE_FORMS.items() if name != "attention"}
    assert implemented_fields(portable.FORMS) == declared
