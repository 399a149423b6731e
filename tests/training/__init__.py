"""`sparsa.torch` and `sparsa.pyg`: modules, pruning, optimisers and data loading."""
