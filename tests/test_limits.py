"""Work that is too large or too long, each in a process of its own."""

import gzip
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
import scipy.sparse

import sparsa

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's limits and signals")

CAPPED = """
import resource, numpy as np, pytest, sparsa
from sparsa import linalg

n, k = 2**28, 2**15
tall = sparsa.coo_tensor([[0], [0]], [1.0], (n, 2))
square = sparsa.coo_tensor([[0], [0]], [1.0], (n, n))
column = sparsa.coo_tensor([np.arange(k), np.zeros(k, int)], np.ones(k))
many = np.broadcast_to(0, n)
with open("header.mtx", "w") as file:
    file.write(f"%%MatrixMarket matrix array real general\\n{k} {k}\\n")
    file.truncate(2**32)
calls = [
    tall.to_dense,
    lambda: tall.sum(1),
    lambda: tall.amax(1),
    lambda: tall.logsumexp(1),
    lambda: tall @ np.ones(2),
    lambda: tall + np.ones(2),
    lambda: tall.to_sparse(layout="csr"),
    lambda: square.to_sparse(layout="bsr", blocksize=(k, k)),
    lambda: square.to_sparse(1),
    lambda: tall[many],
    lambda: tall.index_select(0, many),
    lambda: column @ column.T,
    lambda: column * column.T,
    lambda: column + column.T,
    lambda: column[:, np.zeros(k, int)],
    lambda: sparsa.kron(column, column),
    lambda: sparsa.cat([tall, np.broadcast_to(1.0, (n, 2))]),
    lambda: sparsa.eye(n),
    lambda: sparsa.coo_tensor(many, many),
    lambda: linalg.logdet(square),
    lambda: linalg.solve(square, np.broadcast_to(1.0, n)),
    lambda: sparsa.load("header.mtx"),
]
with open("/proc/self/statm") as file:
    mapped = int(file.read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (mapped + 2**29, resource.RLIM_INFINITY))
for number, call in enumerate(calls):
    print("call", number, flush=True)
    with pytest.raises(MemoryError):
        call()
assert (column.T @ column).values() == k
"""


def test_what_outgrows_a_cap_on_memory_is_a_memory_error(tmp_path, monkeypatch):
    # Each thread takes address space.
    monkeypatch.setenv("SPARSA_NUM_THREADS", "2")
    subprocess.run([sys.executable, "-c", CAPPED], cwd=tmp_path, check=True)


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


@pytest.mark.parametrize("width", [16, 25, 160])
@pytest.mark.parametrize("unknowns", [1, 3], ids=["rows", "supernodes"])
def test_results_too_large_for_the_caches(width, unknowns):
    rng, nodes = np.random.default_rng(0), 5_000_000 // (width * unknowns)
    line = scipy.sparse.diags_array([1.0, 2.0, 3.0], offsets=[-1, 0, 2], shape=(nodes, nodes))
    a = scipy.sparse.kron(line, np.ones((unknowns, unknowns)), "csr").astype("float32")
    x = rng.integers(-9, 9, (a.shape[1], width)).astype("float32")
    assert np.array_equal(sparsa.to_sparse(a) @ x, a @ x)
