//! The dependence rules of elementwise functions and reductions, and the dense fallback.

use sparsa_base::array::Output;
use sparsa_base::element::DType;
use sparsa_base::error::{Error, Result};
use sparsa_base::executor::Context;
use sparsa_base::{memory, shape};

use super::{Ids, Sets};
use crate::dense;

impl Ids {
    /// The array of `shape` whose elements lie at `strides` in this one.
    fn strided(&self, ctx: &Context, shape: &[usize], strides: Vec<usize>) -> Result<Self> {
        let mut items = memory::zeroed::<u32>(shape::count(shape)?)?;
        let out = Output::from_bytes(DType::I32, shape, bytemuck::cast_slice_mut(&mut items))?;
        dense::copy(ctx, bytemuck::cast_slice(&self.items), strides, out)?;
        Ok(Self { shape: shape.to_vec(), items: items.into() })
    }

    /// Broadcasts to `shape`.
    pub fn expanded(&self, ctx: &Context, shape: &[usize]) -> Result<Self> {
        if shape::broadcast(&self.shape, shape)? != shape {
            return Err(Error::mismatch(
                &self.shape,
                shape,
                "the first must broadcast to the second",
            ));
        }
        let own = shape::padded(&self.shape, shape.len());
        if own == shape {
            Ok(self.reshaped(shape))
        } else {
            self.strided(ctx, shape, shape::strides(&own))
        }
    }

    /// Permutes the last axes by `order`.
    pub fn permuted(&self, ctx: &Context, order: &[usize]) -> Result<Self> {
        let lead = self.shape.len() - order.len();
        let order: Vec<_> = (0..lead).chain(order.iter().map(|axis| lead + axis)).collect();
        let shape = shape::select(&self.shape, &order);
        if order.is_sorted() {
            return Ok(self.clone());
        }
        self.strided(ctx, &shape, shape::select(&shape::strides(&self.shape), &order))
    }
}

impl Sets {
    /// An elementwise function of arrays that broadcast to `shape`.
    pub fn union(&mut self, ctx: &Context, inputs: &[&Ids], shape: &[usize]) -> Result<Ids> {
        let expanded = inputs.iter().map(|input| input.expanded(ctx, shape));
        let mut inputs = expanded.collect::<Result<Vec<_>>>()?;
        inputs.dedup();
        if inputs.len() < 2 {
            return inputs.pop().map_or_else(|| Ids::empty(shape), Ok);
        }
        let terms = inputs.len() * inputs[0].items.len();
        self.tabulate(ctx, (shape, terms), &|k, found| {
            found.extend(inputs.iter().map(|input| input.items[k]));
        })
    }

    /// A reduction over the axes at which `shape` has size 1, and then a broadcast to it.
    pub fn reduced(&mut self, ctx: &Context, input: &Ids, shape: &[usize]) -> Result<Ids> {
        let rank = shape.len().max(input.shape.len());
        let (own, padded) = (shape::padded(&input.shape, rank), shape::padded(shape, rank));
        let (summed, kept): (Vec<_>, Vec<_>) =
            (0..rank).partition(|&axis| padded[axis] == 1 && own[axis] != 1);
        let mut result = input.reshaped(&own);
        if !summed.is_empty() {
            let lines = result.permuted(ctx, &[&kept[..], &summed].concat())?.items;
            let (len, mut left) = (shape::count(&shape::select(&own, &summed))?, own);
            summed.iter().for_each(|&axis| left[axis] = 1);
            result = self.tabulate(ctx, (&left, lines.len()), &|k, found| {
                found.extend(lines[k * len..][..len].iter().copied());
            })?;
        }
        Ok(result.expanded(ctx, &padded)?.reshaped(shape))
    }

    /// The fallback: each element reads all of its `inputs`.
    pub fn dense(&mut self, ctx: &Context, inputs: &[&Ids], shape: &[usize]) -> Result<Ids> {
        let all = self.tabulate(ctx, (&[], 0), &|_, found| {
            inputs.iter().for_each(|input| found.extend(input.items.iter().copied()));
        });
        all?.expanded(ctx, shape)
    }

    /// A running sum or the like along `axis`, from its start or `backwards`.
    pub fn cumulative(&mut self, input: &Ids, axis: usize, backwards: bool) -> Result<Ids> {
        let len = input.shape[shape::dim(axis as i64, input.shape.len())?];
        let inner = shape::count(&input.shape[axis + 1..])?;
        let mut items = memory::collected(input.items.iter().copied())?;
        let (mut pair, mut scratch) = (Vec::new(), Vec::new());
        let at = |step: usize| inner * if backwards { len - 1 - step } else { step };
        for block in items.chunks_exact_mut((len * inner).max(1)) {
            for (step, k) in (1..len).flat_map(|step| (0..inner).map(move |k| (step, k))) {
                pair.clear();
                pair.extend([block[at(step - 1) + k], block[at(step) + k]]);
                block[at(step) + k] = self.unite(&mut pair, &mut scratch)?;
            }
        }
        Ok(Ids { shape: input.shape.clone(), items: items.into() })
    }
}
