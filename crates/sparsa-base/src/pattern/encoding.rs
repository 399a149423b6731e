//! A pattern as one vector of integers: the form that checkpoints and exported graphs store.
//!
//! Version 1 is `[1, layout, block rows, block columns, batch_dims, sparse_dim, *shape, *indices]`.
//! The indices are the coordinates of COO, dimension by dimension, or else the offsets and then the
//! indices. Every later release must go on reading it.

use super::{Entries, Format, IndexSlice, Layout, Pattern};
use crate::error::{Error, Result};
use crate::executor::Context;
use crate::memory;

const VERSION: i64 = 1;
const HEADER: usize = 6;

impl Pattern {
    /// The vector for a tensor on this pattern with `batch_dims` leading axes.
    pub fn encoded(&self, batch_dims: usize) -> Result<Vec<i64>> {
        let ([rows, cols], arrays) = (self.blocksize(), self.arrays());
        let header =
            [VERSION as usize, self.layout() as usize, rows, cols, batch_dims, self.ndim()];
        let len: usize = arrays.iter().map(|array| array.len()).sum();
        let mut words = memory::reserved(HEADER + self.ndim() + len)?;
        words.extend(header.iter().chain(self.shape()).map(|&word| word as i64));
        arrays.iter().for_each(|array| words.extend(array.iter().map(|index| index as i64)));
        Ok(words)
    }

    /// Undoes [`Self::encoded`], given the shape of the tensor's values.
    pub fn decoded(ctx: &Context, words: &[i64], values: &[usize]) -> Result<(Self, usize)> {
        if let Some(version) = words.first().filter(|&&version| version != VERSION) {
            return Err(Error::value(
                "the format version",
                version,
                format!("this Sparsa reads {VERSION}"),
            ));
        }
        let sizes = |words: &[i64]| -> Option<Vec<usize>> {
            words.iter().map(|&word| word.try_into().ok()).collect()
        };
        let parts = words.split_at_checked(HEADER).and_then(|(header, rest)| {
            let [_, layout, rows, cols, batch_dims, ndim] = sizes(header)?[..] else { return None };
            let (shape, indices) = rest.split_at_checked(ndim)?;
            let format = Format::new(*Layout::ALL.get(layout)?, [rows, cols]).ok()?;
            Some((format, batch_dims, sizes(shape)?, indices))
        });
        let Some((format, batch_dims, shape, indices)) = parts else {
            let header = &words[..words.len().min(HEADER)];
            return Err(Error::value(
                "the pattern's header",
                format!("{header:?}"),
                "that is damaged",
            ));
        };
        let count = values.get(batch_dims).copied().unwrap_or(0);
        let arrays = if format.layout() != Layout::Coo {
            let (offsets, indices) =
                indices.split_at(indices.len().min(format.grid(&shape)?[0] + 1));
            vec![offsets, indices]
        } else if shape.len().checked_mul(count) == Some(indices.len()) {
            (0..shape.len()).map(|dim| &indices[dim * count..][..count]).collect()
        } else {
            return Err(Error::value(
                "the number of coordinates",
                indices.len(),
                format!("there are {count} values"),
            ));
        };
        let arrays: Vec<_> = arrays.into_iter().map(IndexSlice::I64).collect();
        Ok((Self::restored(ctx, &shape, format, &arrays, count)?, batch_dims))
    }

    /// The pattern with these stored arrays: `count` coordinates for each dimension of COO, or else
    /// offsets and indices. They must be sorted and distinct, since stored values follow their order.
    pub fn restored(
        ctx: &Context,
        shape: &[usize],
        format: Format,
        arrays: &[IndexSlice],
        count: usize,
    ) -> Result<Self> {
        let (pattern, moves) = match (format.layout(), arrays) {
            (Layout::Coo, _) => {
                Self::from_entries(ctx, &Entries::validate(ctx, shape, arrays, count)?, format)?
            }
            (_, &[offsets, indices]) => {
                Self::from_compressed(ctx, shape, format, offsets, indices)?
            }
            _ => {
                return Err(Error::value(
                    "the number of index arrays",
                    arrays.len(),
                    format!("{format} has two"),
                ));
            }
        };
        if !moves.is_identity() {
            return Err(Error::value(
                "the order of the stored indices",
                "wrong",
                "they must be sorted and distinct",
            ));
        }
        Ok(pattern)
    }
}
