"""The benchmark's comparison of results, its worker processes, and its measurement of memory."""

import os
import re
import subprocess
import sys

import numpy as np
import pytest
import scipy.io
import scipy.sparse

from support import ROOT
from support.exhaustive import EXHAUSTIVE

BENCHMARKS = ROOT / "benchmarks"


def test_contenders_must_agree(monkeypatch):
    monkeypatch.syspath_prepend(BENCHMARKS)
    from timing import Unavailable, contest

    def absent():
        raise Unavailable("not installed")

    right, wrong = (lambda value=value: lambda: [np.full(3, value)] for value in (1.0, 1.1))
    assert contest({"a": right, "b": right, "c": absent})["c"] == "not installed"
    with pytest.raises(AssertionError, match="wrong"):
        contest({"a": right, "wrong": wrong})
    assert "differs" in contest({"a": right, "b": right, "wrong": wrong})["wrong"]
    ordered, swapped = (lambda k=k: lambda: [np.array([k, 9999 - k])] for k in (4999, 5000))
    with pytest.raises(AssertionError, match="swapped"):
        contest({"ordered": ordered, "swapped": swapped})


@pytest.mark.skipif(sys.platform != "linux", reason="it waits for a child to stop")
def test_a_worker_is_stopped_while_it_is_idle(monkeypatch):
    monkeypatch.syspath_prepend(BENCHMARKS)
    from workers import Worker

    a = scipy.sparse.csr_array(np.float32([[0, 1], [2, 3]]))
    with Worker("scipy") as worker:
        found, timer = worker.start("transpose", a)
        assert [array.tolist() for array in found] == [[0, 1, 3], [1, 0, 1], [2, 1, 3]]
        assert timer() > 0
        assert os.WIFSTOPPED(os.waitpid(worker.process.pid, os.WUNTRACED)[1])


@pytest.mark.skipif(sys.platform == "win32", reason="workers are stopped by signals")
def test_chosen_rows_are_reported_and_a_missing_peer_is_absent(tmp_path):
    scipy.io.mmwrite(tmp_path / "band.mtx", scipy.sparse.eye_array(1200, k=1))
    options = "--inputs band --only add gat --widths 8 --peers scipy dgl --rounds 1 --dgl none"
    command = [sys.executable, BENCHMARKS / "compare.py", tmp_path, *options.split()]
    printed = subprocess.check_output(command, encoding="utf-8")
    assert re.search(r"\| `A \+ B` \| the best peer \| \*\*[\d.]+×\*\* \| [01] of 1 \|", printed)
    assert "DGL is absent" in printed and "GAT layer" not in printed


@pytest.mark.skipif(sys.platform != "linux", reason="it reads Linux's counters")
def test_memory_is_in_proportion_and_stays_flat_on_changing_patterns():
    # A pattern that leaks takes at least 4 kB, so even the shorter run would exceed the bound.
    script = f"""if True:
        import torch, sparsa
        from memory import resident

        # The first pass loads the code, and the second differentiates a large identity.
        for order in (8, 200_000):
            before = resident("VmRSS")
            a = sparsa.eye(order, layout="csr", requires_grad=True)
            (a @ torch.ones(order, 8)).sum().backward()
        assert resident("VmHWM") - before < 50e6

        fixed, x = sparsa.eye(300, layout="csr"), torch.ones(300, 4, requires_grad=True)
        def train(steps):
            for _ in range(steps):
                a = sparsa.coo_tensor(torch.randint(300, (2, 500)), torch.ones(500), (300, 300))
                ((fixed + a.requires_grad_()).T.softmax(1) @ x).sum().backward()
            return resident("VmRSS")
        before = train(500)
        assert train({10_000 if EXHAUSTIVE else 2000}) - before < 5e6
    """
    subprocess.run([sys.executable, "-c", script], check=True, cwd=BENCHMARKS)
