"""The benchmark for devices: its `torch.sparse` peer, its verdicts, and a dry run of each part."""

import importlib
import re
import subprocess
import sys

import pytest
import torch

from devices.test_portable import Watch
from sparsa._backends.torch import kernel
from support import ROOT
from support.exhaustive import only_exhaustive


@pytest.fixture
def benchmark(monkeypatch):
    """Imports a module of the benchmarks."""
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    monkeypatch.setattr(kernel, "TRITON", False)
    return importlib.import_module


def test_the_library_peer_has_the_dense_gradients_and_forms_no_dense_matrix(benchmark):
    torch.manual_seed(0)
    dense = torch.randn(60, 50).double() * (torch.rand(60, 50) < 0.04)
    dense[-1] = dense[:, -1] = 0
    places, x, cotangent = dense.nonzero().unbind(1), *torch.randn(110, 3).double().split([50, 60])
    peer = benchmark("gpu_peers").CsrProduct(*places, dense.shape)
    operands = dense[places].requires_grad_(), x.clone().requires_grad_()
    with Watch() as watch:
        result = peer(*operands)
        gradients = torch.autograd.grad(result, operands, cotangent)
    expected = dense @ x, (cotangent @ x.T)[places], dense.T @ cotangent
    torch.testing.assert_close((result, *gradients), expected)
    assert watch.largest == result.numel()


def test_a_wrong_gradient_or_an_error_of_ours_fails(benchmark, capsys):
    def giving(gradient):
        return lambda: lambda: [torch.ones(2), torch.tensor(gradient)]

    def passes(ours, peer):
        return benchmark("gpu").report("Step", {"Sparsa": ours, "peer": peer}, "cpu")

    assert passes(giving(1.0), giving(1.0))
    assert not passes(giving(1.1), giving(1.0))
    assert not passes(giving(torch.nan), giving(1.0))
    assert not passes(giving("no number"), giving(1.0))
    assert not passes(giving(1.0), giving("no number"))
    outcomes = re.findall(r"Triton \| ([a-z ]+\b)", capsys.readouterr().out)
    assert outcomes == ["agrees", "disagrees", "disagrees", "failed", "no peer ran"]


def test_the_check_runs_every_part_and_one_without_its_package_is_skipped(benchmark, monkeypatch):
    parts = benchmark("gpu_steps").PARTS
    listed = re.search(r"parts=\(tests (.*)\)", (ROOT / "scripts/check-gpu").read_text())
    assert sorted(listed[1].split()) == sorted(parts)
    for part, package in (("pyg", "torch_geometric"), ("jax", "jax")):
        with monkeypatch.context() as patch:
            patch.setitem(sys.modules, package, None)
            with pytest.raises(benchmark("timing").Unavailable, match=package):
                next(parts[part](12, "cpu"))


@only_exhaustive
def test_a_dry_run_of_every_part():
    pytest.importorskip("triton")
    command = [sys.executable, ROOT / "benchmarks/gpu.py", "--device", "cpu", "--nodes", "12"]
    rows = subprocess.check_output(command, encoding="utf-8").splitlines()[4:]
    assert rows and all(re.search(r"\| (agrees|skipped)", row) for row in rows)
