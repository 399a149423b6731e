"""The benchmark's comparison of results, and its measurement of memory."""

import subprocess
import sys

import numpy as np
import pytest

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


@pytest.mark.skipif(sys.platform != "linux", reason="it reads Linux's counters")
def test_memory_is_in_proportion_and_stays_flat_on_changing_patterns():
    # A pattern that leaks takes at least 4 kB, so even the shorter run would exceed the bound.
    script = f"""if True:
        import torch, sparsa
        from machine import identity_memory, resident
        assert identity_memory() < 50e6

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
