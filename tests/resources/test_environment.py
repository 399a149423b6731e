"""What the process around Sparsa does to it: floating-point modes, Ctrl-C and caps on memory."""

import os
import subprocess
import sys

import pytest

from support.fresh import run_fresh

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's limits and /proc")


def run(script, folder, *arguments):
    environment = {**os.environ, "SPARSA_NUM_THREADS": "2"}
    command = [sys.executable, "-c", script, *arguments]
    subprocess.run(command, cwd=folder, env=environment, check=True, timeout=300)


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


@on_linux
def test_a_child_of_a_busy_parent_may_be_the_first_to_import_us():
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


def test_threads_first_used_under_jax_jit_keep_subnormals(tmp_path):
    run(UNDER_JIT, tmp_path)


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


def test_a_host_that_flushes_subnormals_keeps_its_mode_to_itself(tmp_path):
    run(FLUSHING_HOST, tmp_path)


GRAPH = """
import numpy as np, pytest, sparsa
from sparsa import linalg

def dominant(n, degree, symmetric):
    '''A random graph's matrix, whose factors fill in.'''
    links = np.random.default_rng(0).integers(0, n, (2, degree * n))
    a = sparsa.coo_tensor(links, np.ones(degree * n), (n, n))
    return (a + a.T if symmetric else a) + sparsa.diags([100.0], [0], (n, n))
"""

INTERRUPTED = """
import pathlib, signal, sys, threading, time

def is_factorising():
    try:
        names = [path.read_text() for path in pathlib.Path("/proc/self/task").glob("*/comm")]
    except OSError:
        return is_factorising()
    return "sparsa-job\\n" in names

def interrupt():
    while not is_factorising():
        time.sleep(0.01)
    signal.raise_signal(signal.SIGINT)

# A shell starts its background jobs with the signal ignored.
signal.signal(signal.SIGINT, signal.default_int_handler)
method, n = sys.argv[1], 20_000
a = dominant(n, 5, symmetric=method == "cholesky")
if method == "cholesky":
    # This finds the ordering, and fails at one of the first pivots.
    with pytest.raises(np.linalg.LinAlgError):
        linalg.factorize(a.with_values(np.where(a.values() < 50, 1.0, 0.1)), method)
while is_factorising():
    time.sleep(0.01)
threading.Thread(target=interrupt, daemon=True).start()
with pytest.raises(KeyboardInterrupt):
    linalg.logdet(a) if method == "logdet" else linalg.factorize(a, method)
assert is_factorising(), "the signal had to wait for the end"
small = dominant(50, 3, symmetric=True)
assert np.allclose(linalg.solve(small, small @ np.ones(50)), 1)
assert (a @ np.ones((n, 4))).sum() == 4 * a.sum()
"""


@on_linux
@pytest.mark.parametrize("method", ["cholesky", "lu", "logdet"])
def test_ctrl_c_does_not_wait_for_a_factorisation(method, tmp_path):
    run(GRAPH + INTERRUPTED, tmp_path, method)


CAPPED = """
import resource, sys

method, symmetric, n = sys.argv[1], sys.argv[2] == "True", 500
a = dominant(n, 4, symmetric)
b = a @ np.ones((n, 3))
with open("/proc/self/statm") as file:
    mapped = int(file.read().split()[0]) * resource.getpagesize()
refusals, room = 0, 2**21
while True:
    resource.setrlimit(resource.RLIMIT_AS, (mapped + room, resource.RLIM_INFINITY))
    try:
        x = linalg.solve(a, b, method)
        break
    except MemoryError:
        refusals, room = refusals + 1, room * 5 // 4
resource.setrlimit(resource.RLIMIT_AS, (resource.RLIM_INFINITY,) * 2)
assert refusals > 0 and np.allclose(x, 1)
"""


@on_linux
@pytest.mark.parametrize(("method", "symmetric"), [("cholesky", True), ("lu", True), ("lu", False)])
def test_scratch_memory_under_a_rising_cap_is_refused_until_it_fits(method, symmetric, tmp_path):
    run(GRAPH + CAPPED, tmp_path, method, str(symmetric))


CAPPED_JACOBIAN = """
import resource, torch, sparsa

torch.set_num_threads(1)


def f(u):
    return torch.cat([(u * u.roll(1) * u[0]).cumsum(0)[-1:], u.diff() * u[0]])


sparsa.jacobian(f)(torch.ones(9))
u = torch.ones(50_000)
with open("/proc/self/statm") as file:
    mapped = int(file.read().split()[0]) * resource.getpagesize()
refusals, room = 0, 2**21
while True:
    resource.setrlimit(resource.RLIMIT_AS, (mapped + room, resource.RLIM_INFINITY))
    try:
        J = sparsa.jacobian(f)(u)
        break
    except (MemoryError, RuntimeError) as error:
        # PyTorch's own allocator raises the second.
        assert isinstance(error, MemoryError) or "allocate memory" in str(error)
        refusals, room = refusals + 1, room * 5 // 4
assert refusals > 0 and J.nnz == 4 * len(u) - 4
"""


@on_linux
def test_a_jacobian_under_a_rising_cap_is_refused_until_it_fits(tmp_path):
    run(CAPPED_JACOBIAN, tmp_path)
