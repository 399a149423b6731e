"""Checks and coercion of what users pass."""
