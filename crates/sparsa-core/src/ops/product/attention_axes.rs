//! Mapping the operands of attention to the axes of its kernel.

use sparsa_base::error::{Error, Result};
use sparsa_base::executor::Context;
use sparsa_base::pattern::Pattern;
use sparsa_base::remap::Remap;
use sparsa_base::shape;
use sparsa_base::structure::Structure;

use crate::ops::planner::{Planner, Value};
use crate::ops::regroup::absorbed;
use crate::ops::shape::reshape::regridded;
use crate::primitive::attention::MaskPlan;
use crate::primitive::spmm::SpmmPlan;
use crate::program::Var;

/// The keys are gathered first if the mask can touch at most one in this many.
const FEW_KEYS: usize = 4;

/// How the leading dimensions map to the kernel's axes. Those along which the mask's pattern
/// changes join the rows of a block-diagonal matrix. The last of the others is the heads, and the
/// rest are the batch members.
pub(super) struct Axes {
    lead: Vec<usize>,
    members: Vec<usize>,
    heads: Option<usize>,
    blocks: Vec<usize>,
    /// The dimensions `blocks`, the rows and the columns.
    pattern: Pattern,
    /// `pattern` without the columns that [`Self::keep_used_keys`] has dropped. It has the same slots.
    compacted: Pattern,
}

impl Axes {
    /// With `grouped_heads`, the keys and values will be repeated up to that many heads.
    pub fn new(
        ctx: &Context,
        dense: &[Var; 3],
        terms: &[Value],
        mask: &Structure,
        grouped_heads: Option<usize>,
    ) -> Result<Self> {
        let split = |shape: &[usize]| {
            shape::padded(shape, 2)
                .split_last_chunk::<2>()
                .map(|(lead, last)| (lead.to_vec(), *last))
        };
        let rows = |array: &Var| array.shape[array.shape.len() - 2];
        let (matrix, mut lead) = ([rows(&dense[0]), rows(&dense[1])], Vec::new());
        if !mask.shape().ends_with(&matrix) {
            return Err(Error::shape(
                "the mask",
                &mask.shape(),
                format!("it must end with {matrix:?}, for the queries and keys"),
            ));
        }
        for term in terms {
            if split(&term.shape())
                .is_none_or(|(_, last)| (0..2).any(|k| ![1, matrix[k]].contains(&last[k])))
            {
                return Err(Error::shape(
                    "the bias",
                    &term.shape(),
                    format!("it must broadcast to {matrix:?}"),
                ));
            }
        }
        let shapes = dense.iter().map(|array| {
            let mut shape = array.shape.clone();
            grouped_heads.into_iter().for_each(|heads| shape[array.shape.len() - 3] = heads);
            shape
        });
        let shapes = shapes.chain(terms.iter().map(Value::shape));
        for (own, _) in shapes.chain([mask.shape()]).filter_map(|shape| split(&shape)) {
            lead = shape::broadcast(&lead, &own)
                .map_err(|_| Error::mismatch(&lead, &own, "the batch dimensions must broadcast"))?;
        }
        let ndim = lead.len() + 2;
        let mask = absorbed(ctx, &mask.padded(ndim), lead.len()..ndim)?.0;
        let (sizes, start) = (mask.shape(), mask.batch.len());
        let (blocks, mut members): (Vec<_>, Vec<_>) =
            (0..lead.len()).partition(|&dim| dim >= start && sizes[dim] != 1);
        let pattern =
            regridded(ctx, &mask.pattern, &[&shape::select(&lead, &blocks)[..], &matrix].concat())?
                .pattern;
        let (heads, compacted) = (members.pop(), pattern.clone());
        Ok(Self { lead, members, heads, blocks, pattern, compacted })
    }

    /// If the mask touches few keys, as in a step of decoding, gathers those rows of `keys_and_values`.
    /// The kernel reads them in place even so. But its derivatives, a conversion and other devices then do
    /// not read the whole arrays either.
    pub fn keep_used_keys(&mut self, b: &mut Planner, keys_and_values: &mut [Var]) -> Result<()> {
        let dim = self.blocks.len() + 1;
        let (keys, blocks) = (self.pattern.shape()[dim], self.count(&self.blocks)?);
        if self.pattern.is_surrogate() || self.pattern.nnz() / blocks.max(1) > keys / FEW_KEYS {
            return Ok(());
        }
        let (used, compacted) = self.pattern.compacted(b.ctx, dim)?;
        if used.len() > keys / FEW_KEYS {
            return Ok(());
        }
        let gather = Remap::gather(keys, used);
        for array in keys_and_values {
            let (outer, last) = array.shape.split_at(array.shape.len() - 2);
            *array = b.remap(array, &gather, [outer, &last[1..]])?;
        }
        self.compacted = compacted;
        Ok(())
    }

    /// The mask as the matrix that the kernel reads.
    pub fn plan(&self, ctx: &Context) -> Result<MaskPlan> {
        let pattern = &self.compacted;
        pattern.cached("attention", &[], &[], || {
            let (blocks, matrix) = pattern.shape().split_at(self.blocks.len());
            let rows = [blocks, &[matrix[0], 1]].concat();
            let cols = [blocks, &[1, matrix[1]]].concat();
            SpmmPlan::over(ctx, pattern, &rows, &cols, false).map(MaskPlan::new)
        })
    }

    /// The dimensions of a dense operand in the order in which the kernel reads them.
    fn order(&self) -> Vec<usize> {
        let rows = self.lead.len();
        [&self.members, &self.blocks, &[rows][..], self.heads.as_slice(), &[rows + 1]].concat()
    }

    fn count(&self, dims: &[usize]) -> Result<usize> {
        shape::count(&shape::select(&self.lead, dims))
    }

    /// An operand as `[members, rows, heads, width]`.
    pub fn gathered(&self, b: &mut Planner, array: &Var) -> Result<Var> {
        let lead = &self.lead;
        let last = &array.shape[array.shape.len() - 2..];
        let array = b.permute(
            &array.reshaped(shape::padded(&array.shape, self.lead.len() + 2)),
            &self.order(),
        );
        let array = b.expand(&array, &shape::select(&[lead, last].concat(), &self.order()));
        let rows = shape::count(&[&shape::select(lead, &self.blocks), &last[..1]].concat())?;
        Ok(array.reshaped([
            self.count(&self.members)?,
            rows,
            self.count(self.heads.as_slice())?,
            last[1],
        ]))
    }

    /// Undoes [`Self::gathered`], for the result.
    pub fn scattered(&self, b: &mut Planner, result: &Var) -> Var {
        let shape =
            [&self.lead[..], &[self.pattern.shape()[self.blocks.len()], result.shape[3]]].concat();
        b.permute(
            &result.reshaped(shape::select(&shape, &self.order())),
            &shape::inverse(&self.order()),
        )
    }

    /// A term at the stored positions: its own sizes along the members and the heads, and then the slots.
    pub fn on_mask(&self, b: &mut Planner, term: Value) -> Result<Var> {
        let (others, ndim) = ([&self.members, self.heads.as_slice()].concat(), self.lead.len() + 2);
        let (order, own) = (
            [&others, &self.blocks, &[ndim - 2, ndim - 1][..]].concat(),
            shape::padded(&term.shape(), ndim),
        );
        let term = match term {
            Value::Dense(array) => b.permute(&array.reshaped(&own[..]), &order).into(),
            Value::Sparse(sparse) => b.reorder(&sparse.padded(ndim), &order)?.into(),
        };
        let batch = shape::select(&own, &others);
        Ok(b.masked(term, &Structure { pattern: self.pattern.clone(), batch, dense: Vec::new() })?
            .flat())
    }

    /// `[members or 1, heads or 1, slots]`, from the sum of such terms.
    pub fn by_member_and_head(&self, b: &mut Planner, bias: &Var) -> Result<Var> {
        let (own, rest) = bias.shape.split_at(self.members.len());
        let last = shape::padded(rest, 2);
        if own.iter().all(|&size| size == 1) {
            return Ok(bias.reshaped([&[1], &last[..]].concat()));
        }
        let bias = b.expand(bias, &[&shape::select(&self.lead, &self.members), rest].concat());
        Ok(bias.reshaped([&[self.count(&self.members)?], &last[..]].concat()))
    }
}
