"""The array frameworks: NumPy, PyTorch and JAX. Nothing here imports `SparseTensor`.

A *call* (`_core.Call`) is a planned operation: it maps dense arrays to dense arrays, and can give
its own derivatives as further calls. Its *residuals* are state, such as a factorisation, that one
run leaves for later runs to reuse. `arrays.py` and `interfaces.py` define what a backend provides.
"""
