//! Reading and writing sparse tensors.
