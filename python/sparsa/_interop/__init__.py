"""Sparse tensors inside NumPy, PyTorch and JAX: overrides of their functions, and pytree nodes."""
