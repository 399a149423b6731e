"""Sphinx's settings for the Python reference."""

project = "Sparsa"
extensions = ["sphinx.ext.autodoc"]
default_role = "code"
autodoc_typehints = "none"
autodoc_default_options = {"members": True, "inherited-members": "Module,tuple"}
