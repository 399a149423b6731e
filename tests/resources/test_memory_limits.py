"""Running out of memory under a limit on address space, each in a process of its own."""

import subprocess
import sys

import pytest

from support.fresh import on_linux
from support.scripts import GRAPH, run_on_two_threads

CAP = """
import resource

def cap(spare):
    resource.setrlimit(resource.RLIMIT_AS, (resource.RLIM_INFINITY,) * 2)
    with open("/proc/self/statm") as file:
        mapped = int(file.read().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (mapped + spare, resource.RLIM_INFINITY))
"""


CAPPED = """
import numpy as np, pytest, sparsa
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
cap(2**29)
for number, call in enumerate(calls):
    print("call", number, flush=True)
    with pytest.raises(MemoryError):
        call()
assert (column.T @ column).values() == k
"""


@on_linux
def test_a_result_beyond_the_limit_is_a_memory_error(tmp_path, monkeypatch):
    # Each thread takes address space.
    monkeypatch.setenv("SPARSA_NUM_THREADS", "2")
    subprocess.run([sys.executable, "-c", CAP + CAPPED], cwd=tmp_path, check=True)


LADDER = """
import os, numpy as np, sparsa

n, step = 2**15, 2**16 if os.environ.get("SPARSA_EXHAUSTIVE") else 2**18
rng = np.random.default_rng(0)
x, order = rng.random((n, 4)), rng.permutation(n)
coordinates = [np.r_[order, order[:9], np.zeros(n, int)], np.r_[np.arange(n), 0:9, order]]
values = rng.random(2 * n + 9)
calls = [
    "A.softmax(0)",
    "A.prod(0, stored=True)",
    "A.var(1, stored=True)",
    "A.topk(2, 1)",
    "A.T @ x",
    "A.to('float16') @ x.astype('float16')",
    "A.to_sparse(layout='bsr', blocksize=(2, 2))[::2]",
]
if os.environ.get("SPARSA_EXHAUSTIVE"):
    calls += '''A + A.T; A * A.T; A @ A; A.amax(0); A.keep_topk(2, 0); A.logsumexp(0); A.tril()
        A.to_sparse(layout="coo")[order, order]; A[order][:, order]; A.reshape(n // 2, -1)
        A.index_put((order, order), 1.0); A.diagonal_scatter(x[:, 0]); A.prune(0.5); A.nonzero()
        sparsa.cat([A, A], 1); sparsa.stack([A, A.T]).sum(0); sparsa.kron(A, sparsa.eye(2))
        sparsa.attention(x, x, x, A > 0.5); sparsa.additive_attention(x, x, x, A, weight=x[0])
        sparsa.matmul(A.T, x, "amax"); x.T @ A; sparsa.sampled_matmul(x, x.T, A.T); A.T @ x[:, 0]
        sparsa.sampled_matmul(A, A, A); sparsa.einsum("ij,jk,ki->", A, A, A); A.argmax(0)
        sparsa.einsum("hij,ir,jr->hr", sparsa.stack([A, A]), x, x); sparsa.random((n, n), 2 / n)
        sparsa.save("a.npz", A) or sparsa.load("a.npz"); A.to_sparse(layout="csc").indices()
        sparsa.save("a.mtx.gz", A) or sparsa.load("a.mtx.gz"); A.normalize(1, 0); A[A > 0.5]
        sparsa.Assembly(coordinates, layout="bsc", blocksize=(2, 2))(values); A.maximum(A.T)
        sparsa.save("a.tns", A) or sparsa.load("a.tns"); A.log_softmax(1); A.mean(0, stored=True)
    '''.strip().replace("\\n", ";").split(";")
for call in calls:
    print(call, flush=True)
    for steps in range(1, 10_000):
        cap(2**40)
        sparsa.clear_caches()
        A = sparsa.coo_tensor(coordinates, values).to_sparse(layout="csr") if steps == 1 else A
        cap(steps * step)
        try:
            eval(call.strip())
            break
        except MemoryError:
            pass
    assert steps < 9_999
"""


@on_linux
def test_an_allocation_may_fail_anywhere(tmp_path, monkeypatch):
    """Each operation runs under rising caps until it succeeds, and never aborts."""
    monkeypatch.setenv("SPARSA_NUM_THREADS", "1")
    # Otherwise the allocator keeps freed memory, which the cap does not count.
    monkeypatch.setenv("MALLOC_MMAP_THRESHOLD_", str(2**15))
    subprocess.run([sys.executable, "-c", CAP + LADDER], cwd=tmp_path, check=True)


CAPPED_SOLVE = """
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
def test_a_solve_raises_memory_errors_until_the_limit_is_high_enough(method, symmetric, tmp_path):
    run_on_two_threads(GRAPH + CAPPED_SOLVE, tmp_path, method, str(symmetric))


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
def test_a_jacobian_raises_memory_errors_until_the_limit_is_high_enough(tmp_path):
    run_on_two_threads(CAPPED_JACOBIAN, tmp_path)


THIN = """
import numpy as np, torch, sparsa
from sparsa.linalg import matrix_norm

n, huge = 10**5, 10**9
A = sparsa.eye(n, layout="csr", requires_grad=True)
v, learnt = torch.arange(n) + 1.0, torch.ones(n, 1, requires_grad=True).expand(n, n)
X, wide, is_first = v.expand(n, n), v.double()[:, None].expand(n, n), (v == 1).expand(n, n)
of_numpy, Q = np.broadcast_to(v.numpy(), (n, n)), torch.ones(n, 2, requires_grad=True)
H = sparsa.coo_tensor([[1, 1], [7, huge - 1]], [3.0, 4], (huge, huge), requires_grad=True)
total = n * (n + 1) / 2
cap(2**28)
for result, expected in [
    (A.to_torch_sparse(), n),
    (A.to_sparse(layout="coo").to_torch_sparse(), n),
    (A * X, total),
    (wide * A, total),
    (A * learnt + sparsa.sparse_mask(learnt, A), 2 * n),
    (sparsa.attention(Q, Q, Q, A, bias=learnt), 2 * n),
    (A * of_numpy, total),
    (sparsa.eye(n) * of_numpy, total),
    (sparsa.sparse_mask(X, A > 0), total),
    (sparsa.sampled_add(X, wide, A), 2 * total),
    (sparsa.where(A > 0, X, 0), total),
    (sparsa.einsum("ij,ji->", A, X), total),
    (sparsa.einsum("ij,ij->i", A, wide), total),
    (sparsa.attention(Q, Q, Q, A, bias=X), 2 * n),
    (sparsa.attention(Q, Q, Q, A, bias=is_first), 2),
    (A.masked_fill(is_first, 0), n - 1),
    (A.masked_fill(is_first, 2.0), 3 * n - 1),
    (A.filter(is_first), 1),
    (A[is_first], 1),
    (A.logical_and(X), n),
    (torch.masked.sum(A, 1, mask=is_first), 1),
    (X[A > 0], total),
    (torch.autograd.grad(A * 2, A, X)[0], 2 * total),
    (H.normalize(), 1.4),
    (H.normalize(float("inf"), 0), 2),
    (matrix_norm(H, 1), 4),
    (matrix_norm(H, -1), 0),
]:
    found = result.sum()
    assert np.isclose(found.item(), expected, 1e-4), (found, expected)
    if getattr(found, "requires_grad", False):
        found.backward(retain_graph=True)
"""


@on_linux
def test_expanded_operands_and_huge_shapes_take_no_dense_memory(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    monkeypatch.setenv("SPARSA_NUM_THREADS", "1")
    subprocess.run([sys.executable, "-c", CAP + THIN], check=True)
