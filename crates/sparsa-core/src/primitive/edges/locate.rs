//! The slots of positions that are given as data.

use std::sync::Arc;

use sparsa_base::array::{Input, Output};
use sparsa_base::cache::{Memos, Scale, Weigh};
use sparsa_base::element::{DType, Element};
use sparsa_base::error::{Error, Result};
use sparsa_base::executor::{Context, parts};
use sparsa_base::indices::offsets;
use sparsa_base::pattern::Ordered;

use crate::program::device::IndexArray;
use crate::program::{Builder, DeviceForm, Inputs, Primitive, Residuals, Type, Var, filling};

/// From coordinates `[…, dimensions, positions]` to slots `[…, 1, positions]`, with −1 for a position
/// that is not stored. A negative coordinate counts from the end.
#[derive(Debug)]
struct Locate(Ordered, Memos);

impl Locate {
    fn find<I: Element + Into<i64>>(
        &self,
        ctx: &Context,
        coords: Input,
        out: Output,
    ) -> Result<()> {
        let (entries, ndim) = (&self.0, self.0.sizes.len());
        let (count, coords) = (coords.shape()[coords.shape().len() - 1], coords.as_slice::<I>()?);
        let out = out.into_slice::<i64>()?;
        let shares = ctx.split(out.len(), out.len().saturating_mul(16));
        let done = ctx.map(parts(out, shares, 1), |(share, out)| {
            let mut position = vec![0; ndim];
            for (k, out) in share.zip(out) {
                for (axis, (at, &size)) in position.iter_mut().zip(&entries.sizes).enumerate() {
                    let dim = entries.dim(axis);
                    let given: i64 = coords[(k / count * ndim + dim) * count + k % count].into();
                    *at = size.wrapping_mul(usize::from(given < 0)).wrapping_add(given as usize);
                    if *at >= size {
                        return Err(Error::index(given, dim, size));
                    }
                }
                *out = entries.find(|axis| position[axis]).map_or(-1, |slot| slot as i64);
            }
            Ok(())
        });
        done.map(drop)
    }
}

impl Primitive for Locate {
    fn name(&self) -> &'static str {
        "locate"
    }

    fn is_constant(&self) -> bool {
        true
    }

    fn weigh(&self, scale: &mut Scale) {
        self.0.weigh(scale);
    }

    fn device_form(&self) -> Option<DeviceForm> {
        let axes = 0..self.0.sizes.len();
        let coordinates = axes.clone().map(|axis| {
            let entries = self.0.clone();
            IndexArray::of(entries.sizes[axis], self.1.get(&[axis], None), move |ctx| match entries
                .offsets()
                .filter(|_| axis == 0)
            {
                Some(starts) => offsets::expand(ctx, starts),
                None => Ok(entries.along(axis).clone()),
            })
        });
        let dims = axes.map(|axis| self.0.dim(axis)).collect();
        Some(DeviceForm::Locate { coordinates: coordinates.collect(), dims })
    }

    fn run(&self, ctx: &Context, inputs: Inputs, outputs: Vec<Output>) -> Result<Residuals> {
        filling(outputs, |out| match inputs.arrays[0].dtype() {
            DType::I32 => self.find::<i32>(ctx, inputs.arrays[0], out),
            _ => self.find::<i64>(ctx, inputs.arrays[0], out),
        })
    }
}

impl Builder {
    /// The slot among `entries` of each column of `coords`, or −1 if it is not stored.
    pub fn locate(&mut self, entries: Ordered, coords: &Var) -> Var {
        let slots = Type::Indices(vec![1, coords.shape[1]]);
        self.call(
            Arc::new(Locate(entries, Memos::default())),
            std::slice::from_ref(coords),
            vec![slots],
        )
        .remove(0)
    }
}
