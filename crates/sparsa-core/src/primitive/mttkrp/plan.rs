//! The plan of the form `Σ a(e) · Π factorₖ(rowₖ(e), r)`, over entries `e` and features `r`.
//!
//! Computing one factor from the rest is MTTKRP, and computing `a` is the sampled product. With two
//! factors these would be SpMM and SDDMM.

use std::sync::OnceLock;

use sparsa_base::array::{Input, Output};
use sparsa_base::cache::{Memos, Scale, Weigh};
use sparsa_base::element::{Complex32, Complex64};
use sparsa_base::error::{Error, Result};
use sparsa_base::executor::Context;
use sparsa_base::indices::{Grouped, Indices, at_or_identity, group};
use sparsa_base::remap::Remap;
use sparsa_base::{cache, memory, with_element};

use super::kernel::{DenseFactors, mttkrp, sampled};
use crate::dense::over_members;
use crate::program::device::IndexArray;

/// The entries in the order in which a kernel reads them.
#[derive(Debug)]
struct Fibres {
    /// Where the entries of each row of the result start. The sampled product has no such rows.
    offsets: Option<Indices>,
    /// For each entry, its row in each factor that is read, and then its slot if the values are read.
    records: Vec<u32>,
}

/// The indices of a sparse tensor's entries into each dense factor.
#[derive(Debug)]
pub(crate) struct MttkrpPlan {
    /// For each factor, the row that each slot reads, and the factor's number of rows.
    rows: Vec<(Indices, usize)>,
    /// For each factor, the entries sorted by its rows, and last the entries in slot order. Each is
    /// built on first use.
    orders: Vec<OnceLock<Fibres>>,
    memos: Memos,
}

impl MttkrpPlan {
    pub fn new(rows: Vec<(Indices, usize)>) -> Result<Self> {
        match rows
            .iter()
            .map(|(rows, height)| rows.len().max(*height))
            .find(|&size| u32::try_from(size).is_err())
        {
            Some(size) => Err(Error::value(
                "the size of an operand",
                size,
                "a fused product takes at most 2³² − 1 entries or rows",
            )),
            None => Ok(Self {
                orders: (0..=rows.len()).map(|_| OnceLock::new()).collect(),
                rows,
                memos: Memos::default(),
            }),
        }
    }

    /// For each factor, the remap that takes the row of each slot.
    pub fn gathers(&self) -> impl Iterator<Item = Remap> {
        self.rows.iter().map(|(rows, height)| Remap::gather(*height, rows.clone()))
    }

    /// For each factor, the row of each slot, for a device form.
    pub fn device_rows(&self) -> Vec<IndexArray> {
        let each = self.rows.iter().cloned().enumerate().map(|(nth, (rows, height))| {
            IndexArray::of(height, self.memos.get(&[nth], None), move |_| Ok(rows.clone()))
        });
        each.collect()
    }

    fn fibres(&self, ctx: &Context, omit: Option<usize>) -> Result<&Fibres> {
        let cell = &self.orders[omit.unwrap_or(self.rows.len())];
        if let Some(fibres) = cell.get() {
            return Ok(fibres);
        }
        let (len, each) = (self.rows[0].0.len(), self.rows.len());
        let grouped =
            omit.map(|omit| group(ctx, self.rows[omit].1, &self.rows[omit].0, None)).transpose()?;
        let (offsets, order) =
            grouped.map_or((None, None), |Grouped { offsets, order, .. }| (Some(offsets), order));
        let mut records = memory::zeroed::<u32>(len * each)?;
        ctx.map(
            sparsa_base::executor::parts(&mut records, ctx.split(len, len * each), each),
            |(share, records)| {
                for (entry, record) in share.zip(records.chunks_exact_mut(each)) {
                    let slot = at_or_identity(order.as_ref(), entry);
                    let others = self
                        .rows
                        .iter()
                        .enumerate()
                        .filter(|own| Some(own.0) != omit)
                        .map(|own| own.1.0.at(slot));
                    record
                        .iter_mut()
                        .zip(others.chain([slot]))
                        .for_each(|(out, number)| *out = number as u32);
                }
                Ok(())
            },
        )?;
        cache::grew(size_of_val(&records[..]));
        Ok(cell.get_or_init(|| Fibres { offsets, records }))
    }

    /// Computes the factor `omit` from `a` and the other factors, or else `a` from all of them. Leading axes
    /// broadcast, and are summed where the output lacks them.
    pub fn run(
        &self,
        ctx: &Context,
        omit: Option<usize>,
        inputs: &[Input],
        out: Output,
    ) -> Result<()> {
        let (fibres, rank) =
            (self.fibres(ctx, omit)?, |is_values: bool| 2 - usize::from(is_values));
        let split = inputs.iter().enumerate().map(|(k, input)| {
            input.shape().split_at(input.shape().len() - rank(k == 0 && omit.is_some()))
        });
        let ((batches, members), batch): ((Vec<_>, Vec<_>), _) =
            (split.unzip(), &out.shape()[..out.shape().len() - rank(omit.is_none())]);
        let width = members[members.len() - 1][1];
        with_element!(out.dtype(), T => {
            let arrays = inputs.iter().map(Input::as_slice::<T>).collect::<Result<Vec<_>>>()?;
            over_members(ctx, &batches, batch, fibres.records.len() * width.div_ceil(16), out.into_slice::<T>()?, |ctx, numbers, out| {
                let lens = members.iter().map(|shape| shape.iter().product::<usize>());
                let own: Vec<_> = arrays.iter().zip(numbers).zip(lens).map(|((array, number), len)| &array[number * len..][..len]).collect();
                match &fibres.offsets {
                    Some(starts) => {
                        let factors = DenseFactors { factors: &own[1..], width };
                        mttkrp(ctx, starts, &fibres.records, own[0], factors, out)
                    }
                    None => sampled(ctx, &fibres.records, DenseFactors { factors: &own, width }, out),
                }
            })
        }, [F32: f32, F64: f64, C64: Complex32, C128: Complex64, I32: i32, I64: i64],
        else Err(Error::dtype("an operand", out.dtype(), "a fused product has no kernel for it")))
    }
}

impl Weigh for MttkrpPlan {
    fn weigh(&self, scale: &mut Scale) {
        self.rows.iter().for_each(|own| own.0.weigh(scale));
        for fibres in self.orders.iter().filter_map(OnceLock::get) {
            fibres.offsets.weigh(scale);
            scale.add(size_of_val(&fibres.records[..]));
        }
    }
}
