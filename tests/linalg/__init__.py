"""`sparsa.linalg`: solves, least squares, eigenpairs and exponentials."""
