"""Tensor operations: their values, patterns, dtypes and errors."""
