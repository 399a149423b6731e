"""Sphinx's settings for the Python reference."""

import torch

# PyTorch Geometric 2.8 calls this as it is imported, and PyTorch 2.16 has removed it.
vars(torch.jit).setdefault("script", lambda function: function)

project = "Sparsa"
extensions = ["sphinx.ext.autodoc"]
default_role = "code"
autodoc_typehints = "none"
autodoc_default_options = {"members": True, "inherited-members": "Module,Optimizer,tuple"}
