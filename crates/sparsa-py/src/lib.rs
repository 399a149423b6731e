//! The native module of the `sparsa` Python package.
