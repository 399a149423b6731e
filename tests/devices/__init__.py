"""The paths for accelerators: framework operations and Triton kernels."""
