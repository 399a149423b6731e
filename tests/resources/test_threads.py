"""Threads: reproducible results, `fork`, and the floating-point mode."""

import multiprocessing
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import sparsa
from sparsa.linalg import solve
from support.fresh import on_linux, run_fresh
from support.operands import assert_close
from support.scripts import run_on_two_threads
from support.torch_samples import chain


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


def test_results_are_bitwise_equal_for_any_number_of_threads(threads):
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
def test_imports_are_lazy_and_kernels_use_pytorchs_threads():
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


@on_linux
def test_a_forked_child_may_import_sparsa_after_its_parent_used_openmp():
    script = """
    torch.set_num_threads(2)
    torch.rand(2000, 2000).sin().sum()
    x, values = torch.ones(20_000, 32), torch.ones(20_000)
    if os.fork() == 0:
        signal.alarm(60)
        import sparsa

        os._exit(int((sparsa.diags(values, layout="csr") @ x).numpy().sum() != 640_000))
    assert os.wait()[1] == 0
    """
    run_fresh(script, imports="os, signal, torch")


UNDER_JIT = """
import jax, numpy as np, sparsa

n = 400_000
eye, tiny = sparsa.eye(n, layout="csr"), np.full(n, 1e-40, np.float32)
product = jax.jit(lambda values, x: eye.with_values(values) @ x)
assert np.asarray(product(tiny, np.ones(n, np.float32))).tobytes() == tiny.tobytes()
sparsa.save("tiny.mtx", eye.with_values(tiny))
assert sparsa.load("tiny.mtx").values().astype(np.float32).tobytes() == tiny.tobytes()

logits = np.random.default_rng(0).normal(0, 20, n).astype(np.float32)
rows = sparsa.csr_tensor(np.arange(0, n + 1, 100), np.arange(n) % 100, logits)
softmax = jax.jit(lambda values: rows.with_values(values).softmax(1).values())
expected = rows.softmax(1).values()
assert ((0 < expected) & (expected < np.finfo(np.float32).tiny)).any()
assert {np.asarray(softmax(logits)).tobytes() for _ in range(5)} == {expected.tobytes()}
"""


def test_threads_first_used_under_jax_jit_keep_subnormals(tmp_path):
    run_on_two_threads(UNDER_JIT, tmp_path)


FLUSHING_HOST = """
import numpy as np, torch, sparsa

n = 100_000
tiny = np.full(n, 1e-40, np.float32)
torch.set_num_threads(2)
flushes = torch.set_flush_denormal(True)
ones = torch.ones(n, 8) + 0
a = sparsa.eye(n, layout="csr").with_values(torch.from_numpy(tiny))
assert (a @ ones).numpy().tobytes() == tiny.repeat(8).tobytes()
assert not flushes or (tiny * 2).tobytes() == bytes(4 * n), "the caller's mode was not restored"
"""


def test_the_callers_flush_to_zero_mode_is_ignored_and_restored(tmp_path):
    run_on_two_threads(FLUSHING_HOST, tmp_path)


def solve_a_batch():
    a = sparsa.stack([chain(2000).to_backend("numpy")] * 8)
    assert_close((a @ solve(a, np.ones((2000, 1))))[..., 0], np.ones((8, 2000)))


@pytest.mark.filterwarnings("ignore:.*fork")
def test_threads_start_again_after_a_fork():
    solve_a_batch()
    child = multiprocessing.get_context("fork").Process(target=solve_a_batch, daemon=True)
    child.start()
    child.join(120)
    assert child.exitcode == 0
