//! Sparse tensors whose derivatives are right, stay sparse, and are fast on a CPU.
