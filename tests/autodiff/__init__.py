"""`vjp`, `gradcheck`, sparse Jacobians and `root`."""
