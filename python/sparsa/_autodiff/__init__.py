"""Transforms of functions on trees of dense and sparse tensors."""
