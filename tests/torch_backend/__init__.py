"""Sparse tensors under PyTorch's autograd, transforms, compiler and export."""
