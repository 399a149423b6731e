"""Patterns, and how an operation is planned and run on a backend, eagerly or in a graph."""
