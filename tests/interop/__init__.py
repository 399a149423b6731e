"""Conversion to and from other libraries and files, and their spellings of operations."""
