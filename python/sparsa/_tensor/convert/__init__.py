"""Conversion from dense arrays, and to and from the sparse arrays of other libraries.

`SparseTensor` calls these modules, so they cannot import it. A function that creates a tensor takes
the class as its first argument.
"""
