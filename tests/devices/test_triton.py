"""The Triton kernels: on CUDA if there is a device, and otherwise in Triton's interpreter."""

import itertools
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import func

import sparsa
from devices.test_portable import AWKWARD, EDGES, EXPONENTIAL, Watch, evaluated, implemented_fields
from sparsa import _core
from sparsa._backends.torch import kernel
from support import ROOT
from support.exhaustive import EXHAUSTIVE, sampled
from support.operands import LAYOUTS, assert_close
from support.table import TABLE
from support.torch_modes import BATCHED_MODES, FIRST_ORDER, compare, prepared

pytest.importorskip("triton")
from sparsa._backends.torch import gpu
from sparsa._backends.torch.gpu import launch, schedule

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
# Other operations meet the kernels in a remap alone, of which `sum` and `to_dense` have all kinds.
WITH_KERNELS = (
    "matmul|sampled|attention|softmax|logsumexp|am(ax|in)|mean|^sum|to_dense|Assembly|^einsum i"
    "|^scatter|propagate|edge|gather"
)
HALVES = [torch.float16, torch.bfloat16]


def choose_triton(monkeypatch):
    """With tiles and pieces so short that small operands have several, on several levels.

    The result collects the name of each kernel that runs, with the dtypes of its arrays.
    """
    monkeypatch.setattr(kernel, "TRITON", True)
    monkeypatch.setattr(kernel, "PORTABLE_ON_CPU", True)
    monkeypatch.setattr(schedule, "BITS", 2)
    monkeypatch.setattr(launch, "WIDEST", 16)
    launched, run = {}, launch.launch

    def noted(function, programs, *arguments):
        dtypes = {x.dtype for x in arguments if isinstance(x, torch.Tensor)}
        launched.setdefault(function.__name__, set()).update(dtypes)
        run(function, programs, *arguments)

    monkeypatch.setattr(launch, "launch", noted)
    return launched


def numbers(shapes, dtype=torch.float32):
    generator = torch.Generator().manual_seed(0)
    return [torch.randn(shape, generator=generator).to(dtype) for shape in shapes]


def pulled_back(f, operands):
    """The result and its gradients, for a cotangent that every dtype holds exactly."""
    result, pull = func.vjp(f, *operands)
    (cotangent,) = numbers([result.shape])
    return [result, *pull(((8 * cotangent).round() / 8).to(result))]


def check(ours, oracle, operands, monkeypatch, digits=None):
    """Compares a result and its gradients with the oracle's in float64. See `choose_triton`."""
    expected, dtype = pulled_back(oracle, [x.double() for x in operands]), operands[0].dtype
    # Sums are in at least float32, so 16-bit floats are only rounded.
    digits = digits or dtype
    tolerance = (2 if digits.itemsize == 2 else 8) * torch.finfo(digits).eps
    launched = choose_triton(monkeypatch)
    found = pulled_back(ours, [x.to(DEVICE) for x in operands])
    for own, other in zip(found, expected, strict=True):
        assert own.dtype == dtype
        limit = tolerance * other.abs().max().item()
        torch.testing.assert_close(own.cpu().double(), other, rtol=0, atol=limit)
    assert launched
    return launched


def test_each_declared_form_is_implemented_with_its_fields():
    assert implemented_fields(gpu.FORMS) == _core.DEVICE_FORMS


def on_device(f):
    return lambda *values: f(*[value.to(DEVICE) for value in values]).cpu()


@pytest.mark.parametrize(
    "op", [op for op in TABLE if re.search(WITH_KERNELS, op.name)], ids=lambda op: op.name
)
def test_the_operations_that_have_kernels(op, monkeypatch):
    """A kernel sees no layout, so each operation takes one. `test_cuda` runs them all."""
    number = TABLE.index(op)
    _, dense, oracle, values = prepared(op, LAYOUTS[number % len(LAYOUTS)])
    modes = {**FIRST_ORDER, **BATCHED_MODES}
    other = ["forward_ad", "double backward", "vmap of grad"][number % 3]
    choose_triton(monkeypatch)
    names = ["backward", other] if EXHAUSTIVE or number % 2 else ["backward"]
    compare({name: modes[name] for name in names}, on_device(dense), oracle, values)


@pytest.mark.parametrize("name", EDGES | EXPONENTIAL)
def test_ties_infinities_and_empty_rows_match_the_cpu(name, monkeypatch):
    f = (EDGES | EXPONENTIAL)[name]
    expected = evaluated(f, AWKWARD, torch.float32)
    choose_triton(monkeypatch)
    found = evaluated(lambda a, x: f(a.to(DEVICE), x.to(DEVICE)).cpu(), AWKWARD, torch.float32)
    torch.testing.assert_close(found, expected, equal_nan=True)


def graph():
    """More rows than a tile has lanes, with a hub in a row and in a column, and an empty row."""
    mask = np.random.default_rng(0).random((70, 40)) < 0.03
    mask[0, :14] = mask[:11, 1] = True
    mask[20] = False
    return sparsa.to_sparse(mask, layout="csr")


def attention(a, x, y):
    bias = a.map_values(lambda v: torch.where(v > 0.9, -torch.inf, v))
    return sparsa.attention(y, x, x[..., :5], a, bias=bias, dropout_p=0.3, seed=7)


STEPS = {
    "product": lambda a, x, y: a @ x,
    "mean": lambda a, x, y: a.matmul(x, "mean"),
    "amax": lambda a, x, y: a.matmul(x, "amax"),
    "sampled": lambda a, x, y: sparsa.sampled_matmul(y, x.mT, a).values(),
    "softmax": lambda a, x, y: a.softmax(1).values() + a.sum(0).sum(),
    "attention": attention,
}


def operands(dtype, device):
    generator, mask = torch.Generator().manual_seed(0), graph()
    shapes = [(mask.nnz,), (2, 40, 19), (2, 70, 19)]
    values, x, y = (torch.rand(shape, generator=generator).to(device, dtype) for shape in shapes)
    return mask.with_values(values), x, y


def step(f, a, x, y):
    result, pull = func.vjp(lambda values, x, y: f(a.with_values(values), x, y), a.values(), x, y)
    return result, *pull(result.cos())


@sampled(
    ("name", "dtype"),
    list(itertools.product(STEPS, [torch.float32, *HALVES])),
    default=[*itertools.product(STEPS, [torch.float32]), ("sampled", torch.bfloat16)],
)
def test_a_batch_that_crosses_every_edge_of_a_tile(name, dtype, monkeypatch):
    expected = step(STEPS[name], *operands(dtype, "cpu"))
    choose_triton(monkeypatch)
    for ours, theirs in zip(step(STEPS[name], *operands(dtype, DEVICE)), expected, strict=True):
        assert ours.dtype == dtype
        scale = 1 + theirs.abs().max()
        assert_close(
            ours.cpu().double() / scale, theirs.double() / scale, 8 * torch.finfo(dtype).eps
        )


@sampled("name", ["mean", "amax", "softmax", "attention"], default=["amax", "softmax"])
def test_a_step_on_a_known_pattern_repeats_and_leaves_the_host_alone(name, monkeypatch):
    choose_triton(monkeypatch)
    given, watch, run = operands(torch.float32, DEVICE), Watch(), gpu.run
    first = step(STEPS[name], *given)

    def watched(*args):
        with watch:
            return run(*args)

    monkeypatch.setattr(gpu, "run", watched)
    monkeypatch.setattr(type(kernel.ARRAYS), "resident", None)
    assert all(map(torch.equal, first, step(STEPS[name], *given)))
    assert not watch.names & {"index_add_", "scatter_reduce_", "sort", "_local_scalar_dense"}
    assert 0 < watch.largest <= 2 * 70 * 19 * 4


def test_what_no_kernel_covers_takes_the_portable_path(monkeypatch):
    a, x = graph().to_backend("torch").to(torch.float32), torch.rand(70, 300)
    cases = [
        lambda a, x: sparsa.attention(x, x[:40], x[:40, :2], a),
        lambda a, x: (a * 1j) @ x[:40, :2],
        lambda a, x: a.to(torch.int64).sum(0),
        lambda a, x: sparsa.linalg.lstsq(a, x[:, 0], 1.0),
    ]
    expected = [f(a, x) for f in cases]
    choose_triton(monkeypatch)
    monkeypatch.setattr(launch, "WIDEST", 128)
    found = [f(a.to(DEVICE), x.to(DEVICE)).cpu() for f in cases]
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_a_check_among_the_kernels_passes_or_raises(dtype, monkeypatch):
    dense, qkv = torch.ones(4, 4).to(DEVICE, dtype), numbers([(4, 2)] * 3, dtype)

    def attend(*qkv):
        return sparsa.attention(*qkv, sparsa.to_sparse(dense, layout="bsr", blocksize=(2, 2)))

    check(attend, lambda q, k, v: (q @ k.T / 2**0.5).softmax(1) @ v, qkv, monkeypatch)
    dense[0, 1] = 0
    with pytest.raises(ValueError, match="zero"):
        attend(*[x.to(DEVICE) for x in qkv])


@sampled("capability", [80, 90], default=[90])
def test_each_kernel_compiles_ahead_of_time(capability, tmp_path):
    settings = {"TRITON_INTERPRET": "0", "SPARSA_KERNELS": "triton", "CUDA_VISIBLE_DEVICES": ""}
    done = subprocess.run(
        [sys.executable, "-m", "devices.compile_kernels", str(capability)],
        env={**os.environ, **settings, "TRITON_CACHE_DIR": str(tmp_path)},
        cwd=ROOT / "tests",
        stdout=subprocess.PIPE,
        check=True,
    )
    sources = "".join(path.read_text() for path in Path(gpu.__file__).parent.glob("*kernels.py"))
    # Only a kernel that is launched has arguments that are not specialised.
    kernels = re.findall(r"do_not_specialize.*?\ndef (\w+)", sources, re.DOTALL)
    assert done.stdout.decode().split() == sorted(kernels)
