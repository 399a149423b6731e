//! A matrix as a graph: sampling neighbours, and partitioning.

use sparsa_base::Context;
use sparsa_core::{ops, partition};

use crate::{Integer, Result, Rng, SparseTensor, dtype};

impl SparseTensor {
    /// The rows `nodes`, each with at most `k` of its stored entries, drawn evenly and without
    /// replacement. A repeated row is drawn anew. The entries keep their columns, values and
    /// derivatives; the result is COO if this matrix is, and otherwise CSR.
    ///
    /// Its cost follows the sample. CSC and block layouts are ordered by rows on the first call.
    pub fn sample_neighbors(
        &self,
        nodes: &[impl Integer],
        k: usize,
        rng: &mut Rng,
    ) -> Result<Self> {
        let (ctx, nodes) = (Context::default(), dtype::signed(nodes));
        self.planned(ops::sample_neighbors(&ctx, &self.structure, &nodes, k, rng.seed()))
    }

    /// The part of each row of a square matrix, from 0 to `parts - 1`. Few stored entries have their
    /// row and column in different parts. The parts' sizes are within 3% of their mean, or are the
    /// mean rounded. Values play no role, and the result is always the same.
    pub fn partition(&self, parts: usize) -> Result<Vec<usize>> {
        partition::partition(&Context::default(), &self.structure.pattern, parts)
    }
}
