"""The methods of `SparseTensor`, as plain functions in one module for each subject.

The class body in `tensor.py` binds them by name. A function that is bound there has the name of its
method, and calls its first parameter `self`. The modules here know only `TensorBase`, so they call
each other's functions and not the methods.
"""
