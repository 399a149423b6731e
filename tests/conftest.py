import gc
import os
from pathlib import Path

import pytest
import torch

# Otherwise each process that compiles first builds and runs a probe of every instruction set.
os.environ.setdefault("TORCHINDUCTOR_VEC_ISA_OK", "1")
# Triton reads this as it is imported.
os.environ.setdefault("TRITON_INTERPRET", "0" if torch.cuda.is_available() else "1")
# PyTorch Geometric 2.8 calls this as it is imported, and PyTorch 2.16 has removed it.
vars(torch.jit).setdefault("script", lambda function: function)


def pytest_ignore_collect(collection_path):
    if collection_path.name == "test_cuda.py":
        return not torch.cuda.is_available() or None
    # That device changes PyTorch for the whole process, so its tests run only when they are named.
    return collection_path.name.startswith("test_simulated") or None


def pytest_collection_finish():
    """Keeps the garbage collector from scanning the frameworks and the tables repeatedly."""
    gc.freeze()
    gc.set_threshold(50_000)


@pytest.fixture
def data():
    """The folder of real inputs."""
    if not os.environ.get("SPARSA_DATA"):
        pytest.skip("SPARSA_DATA is not set")
    return Path(os.environ["SPARSA_DATA"])


@pytest.fixture
def x64():
    """Enables JAX's 64-bit dtypes."""
    jax = pytest.importorskip("jax")
    with jax.enable_x64(True):
        yield


@pytest.fixture(params=["kernels", "portable"])
def lowering(request, monkeypatch):
    """Runs a test of JAX on the CPU's kernels, and again on the path of other devices."""
    monkeypatch.setattr(
        "sparsa._backends.jax.execution.PORTABLE_ON_CPU", request.param == "portable"
    )
    return request.param
