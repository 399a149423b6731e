"""Sparse tensors under JAX's transforms and export."""
