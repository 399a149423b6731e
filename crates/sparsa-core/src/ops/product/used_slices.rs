//! Reading only the slices of a dense operand that a product uses.
//!
//! The kernels need a row of features for each index, so an operand in any other order is copied.
//! For a wide matrix that touches few of those rows, such as a batch of sparse features, that copy
//! would cost far more than the product.

use std::str::FromStr;

use sparsa_base::error::{Error, Result};
use sparsa_base::pattern::Pattern;
use sparsa_base::remap::Remap;
use sparsa_base::shape;

use crate::ops::planner::Planner;
use crate::program::Var;

/// An operand with fewer elements is copied whole, which is quicker than finding its used slices.
const SMALLEST: f64 = 16384.0;

/// How the elements of a dense operand lie in memory. It only chooses the cheapest plan: every plan
/// accepts any strides.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Storage {
    /// In row-major order.
    #[default]
    Rows,
    /// As the transpose of a row-major matrix.
    Columns,
    /// At any other strides, as after slicing or expanding.
    Strided,
}

impl Storage {
    /// The storage of an array of this shape. Its `strides` are `None` for row-major order.
    pub fn of(shape: &[usize], strides: Option<&[usize]>) -> Self {
        match (shape, strides) {
            (_, None) => Self::Rows,
            ([.., rows, _], Some([.., 1, step])) if step == rows => Self::Columns,
            _ => Self::Strided,
        }
    }

    /// The name that [`str::parse`] reads.
    pub fn name(self) -> &'static str {
        ["rows", "columns", "strided"][self as usize]
    }

    /// The axes of an array from the slowest in memory to the fastest, if that is known.
    fn order(self, ndim: usize) -> Option<Vec<usize>> {
        let mut order: Vec<_> = (0..ndim).collect();
        if self == Self::Columns && ndim > 1 {
            order.swap(ndim - 2, ndim - 1);
        }
        (self != Self::Strided).then_some(order)
    }
}

impl FromStr for Storage {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let found =
            [Self::Rows, Self::Columns, Self::Strided].into_iter().find(|s| s.name() == name);
        let expected = "it must be rows, columns or strided";
        found.ok_or_else(|| Error::value("storage", format!("{name:?}"), expected))
    }
}

/// A dense operand of a product.
pub(in crate::ops) struct DenseOperand<'a> {
    pub array: &'a Var,
    pub storage: Storage,
    /// The order in which the kernel needs its axes.
    pub order: &'a [usize],
    /// The axis that the sparse matrix indexes.
    pub axis: usize,
}

impl Planner<'_> {
    /// `pattern` without its empty slices along `dim`, on the same slots, and the matching slices of
    /// the operand. Both are unchanged unless that saves copying much of the operand.
    ///
    /// The slices are gathered in the operand's own order, so its gradient gets its layout.
    pub(in crate::ops) fn used_slices(
        &mut self,
        pattern: &Pattern,
        dim: usize,
        DenseOperand { array, storage, order, axis }: DenseOperand,
    ) -> Result<(Pattern, Var)> {
        let stored = storage.order(order.len()).unwrap_or_else(|| order.to_vec());
        let size = array.shape[axis];
        let is_long = |axis: &&usize| array.shape[**axis] > 1;
        let is_copied = storage == Storage::Strided
            || !stored.iter().filter(is_long).eq(order.iter().filter(is_long));
        let unchanged = || Ok((pattern.clone(), array.clone()));
        // With more entries than slices, the product itself costs about as much as the copy.
        let is_wide = pattern.nnz() <= size && shape::volume(&array.shape) >= SMALLEST;
        if !is_copied || !is_wide || pattern.is_surrogate() {
            return unchanged();
        }
        let (used, compacted) = pattern.compacted(self.ctx, dim)?;
        let gather = Remap::gather(size, used);
        let pays = match storage {
            Storage::Strided => gather.picks_few(),
            _ => gather.targets() <= size / 2,
        };
        if !pays {
            return unchanged();
        }
        let (array, back) = (self.permute(array, &stored), shape::inverse(&stored));
        let (outer, rest) = array.shape.split_at(back[axis]);
        let slices = self.remap(&array, &gather, [outer, &rest[1..]])?;
        Ok((compacted, self.permute(&slices, &back)))
    }
}
