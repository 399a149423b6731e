"""`SparseTensor` and its operations."""
