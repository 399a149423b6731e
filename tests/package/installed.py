"""What `scripts/check-install` runs in an environment with nothing but Sparsa and NumPy."""

import importlib.metadata
import sys
import tempfile
from pathlib import Path

import numpy as np

import sparsa

assert Path(sparsa.__file__).is_relative_to(sys.prefix)
assert sparsa.__version__ == importlib.metadata.version("sparsa")
shipped = {file.name for file in importlib.metadata.files("sparsa")}
assert shipped >= {"py.typed", "_core.pyi", "LICENSE-APACHE", "LICENSE-MIT"}, shipped

with tempfile.TemporaryDirectory() as folder:
    path = Path(folder, "chain.mtx.gz")
    sparsa.save(path, sparsa.diags([-1.0, 4.0, -2.0], [-1, 0, 1], (1000, 1000)))
    A = sparsa.load(path)
x = np.linspace(0, 1, 1000)
np.testing.assert_allclose((A @ A.T) @ x, A.to_dense() @ A.to_dense().T @ x, atol=1e-12)
np.testing.assert_allclose(sparsa.linalg.solve(A, A @ x), x, atol=1e-12)
print(
    f"Sparsa {sparsa.__version__} works on Python {sys.version.split()[0]}, NumPy {np.__version__}"
)
