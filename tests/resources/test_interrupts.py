"""Ctrl-C and other signals during a long computation."""

import gzip
import signal
import subprocess
import sys
import time

import pytest
import torch

import sparsa
from support.fresh import on_linux
from support.scripts import GRAPH, run_on_two_threads
from support.torch_samples import chain

INTERRUPTED = """
import signal, numpy as np, sparsa

# A shell starts its background jobs with the signal ignored.
signal.signal(signal.SIGINT, signal.default_int_handler)
n = 10**6
chain = sparsa.diags([-1.0, 2.0, -1.0], [-1, 0, 1], (n, n), layout="csr")
sparsa.linalg.solve(chain, np.zeros(n), "cg")
try:
    print("started", flush=True)
    {}
except KeyboardInterrupt:
    print("stopped", (chain @ np.ones(n)).sum())
"""


@pytest.mark.parametrize(
    "call",
    [
        "sparsa.linalg.solve(chain, np.ones(n), 'cg')",
        "sparsa.linalg.solve(chain, np.ones(n), 'bicgstab')",
        "sparsa.load('long.mtx.gz')",
    ],
)
@on_linux
def test_ctrl_c_stops_what_would_take_many_minutes(call, tmp_path):
    if "load" in call:
        header = gzip.compress(b"%%MatrixMarket matrix coordinate real general\n1 1 1\n")
        (tmp_path / "long.mtx.gz").write_bytes(header + gzip.compress(b"%\n" * 2**23) * 4000)
    command = [sys.executable, "-c", INTERRUPTED.format(call)]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as child:
        try:
            assert child.stdout.readline() == "started\n"
            time.sleep(0.5)
            child.send_signal(signal.SIGINT)
            assert child.communicate(timeout=60)[0] == "stopped 2.0\n"
        finally:
            child.kill()
            (tmp_path / "long.mtx.gz").unlink(missing_ok=True)


INTERRUPTED_FACTORISATION = """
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
    run_on_two_threads(GRAPH + INTERRUPTED_FACTORISATION, tmp_path, method)


def test_a_signal_stops_a_long_computation():
    def stop(*_):
        raise TimeoutError

    # This takes millions of products.
    a, b = chain(200_000) * -1e6, torch.ones(200_000, dtype=torch.float64)
    previous = signal.signal(signal.SIGALRM, stop)
    signal.setitimer(signal.ITIMER_REAL, 0.5)
    try:
        with pytest.raises(TimeoutError):
            sparsa.linalg.expm_multiply(a, b)
    finally:
        signal.signal(signal.SIGALRM, previous)
