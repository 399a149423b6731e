//! Matrices whose fronts are all small, factorised column by column without pivoting.
//!
//! Several matrices with one pattern go through the same steps, each in a lane of the vector registers.
//! The factors are then laid out as multifrontal ones. A matrix whose pivots would fail the threshold is
//! left to that method.

use std::array::from_fn;
use std::sync::Arc;

use super::room::buffer;
use super::{Frontal, Label, Part, Shape};
use crate::analysis::{Simplicial, SymmetricAnalysis};
use crate::control::{Control, Result};
use crate::factors::Pivoting;
use crate::memory::{filled, reserved};
use crate::number::Number;

/// The number of matrices that are factorised together.
pub const LANES: usize = 8;

impl Simplicial {
    /// Factorises `N` matrices into the `sides` `L` and `U`, with `D` on the diagonal of `L`. Returns
    /// which of them had stable pivots.
    #[inline(always)]
    fn eliminate<T: Number, const N: usize>(
        &self,
        pivoting: Pivoting,
        values: [&[T]; N],
        [lower, upper]: [&mut [[T; N]]; 2],
    ) -> [bool; N] {
        for (source, &(at, mirrored)) in self.given.iter().enumerate() {
            let (at, side) = (at as usize, usize::from(mirrored));
            if pivoting.is_symmetric() {
                lower[at] = from_fn(|m| {
                    if mirrored { pivoting.image(values[m][source]) } else { values[m][source] }
                });
            } else {
                lower[at] = from_fn(|m| values[m][2 * source + side]);
                upper[at] = from_fn(|m| values[m][2 * source + 1 - side]);
            }
        }
        let (mut targets, mut are_stable) = (vec![0; self.across.len()], [true; N]);
        let most = pivoting.preferred().recip().min(f64::MAX);
        for (column, across) in self.across.iter().enumerate() {
            let own = self.starts[column] as usize..self.starts[column + 1] as usize;
            own.clone().for_each(|at| targets[self.rows[at] as usize] = (at - own.start) as u32);
            for &[earlier, first] in across {
                let (first, bounds) = (first as usize, &self.starts[earlier as usize..][..2]);
                let (pivot, rest) = (lower[bounds[0] as usize], first..bounds[1] as usize);
                let across: [T; N] = from_fn(|m| pivoting.image(lower[first][m]) * pivot[m]);
                let along = if pivoting.is_symmetric() {
                    across
                } else {
                    from_fn(|m| upper[first][m] * pivot[m])
                };
                for (side, factors) in [(&mut *lower, along), (&mut *upper, across)] {
                    let Some((done, later)) = side.split_at_mut_checked(own.start) else {
                        continue;
                    };
                    for (&row, source) in self.rows[rest.clone()].iter().zip(&done[rest.clone()]) {
                        let target = &mut later[targets[row as usize] as usize];
                        *target = from_fn(|m| target[m] - source[m] * factors[m]);
                    }
                }
            }
            let pivot = lower[own.start].map(|pivot| pivoting.diagonal(pivot));
            let (scales, below) =
                (pivot.map(|pivot| T::recip_impl(&pivot)), own.start + 1..own.end);
            lower[own.start] = pivot;
            for m in 0..N {
                let has_sign = pivoting != Pivoting::Cholesky || pivot[m].real_part() > 0.0;
                are_stable[m] &= has_sign & (pivot[m].size() + scales[m].size()).is_finite();
            }
            for entry in &mut lower[below.clone()] {
                *entry = from_fn(|m| entry[m] * scales[m]);
                are_stable = from_fn(|m| are_stable[m] & (entry[m].size() <= most));
            }
            for entry in upper.get_mut(below).unwrap_or_default() {
                *entry = from_fn(|m| entry[m] * scales[m]);
            }
        }
        are_stable
    }
}

impl<T: Number> Frontal<T> {
    /// The factors of each matrix, if it is small and needs no pivoting.
    pub fn if_small(
        analysis: &Arc<SymmetricAnalysis>,
        pivoting: Pivoting,
        values: &[&[T]],
        control: Control,
    ) -> Result<Vec<Option<Self>>> {
        let mut all = reserved(values.len())?;
        if analysis.is_small() {
            for group in values.chunks(LANES) {
                control.check()?;
                match group.len() {
                    1 => Self::in_lanes::<1>(analysis, pivoting, group, &mut all)?,
                    _ => Self::in_lanes::<LANES>(analysis, pivoting, group, &mut all)?,
                }
            }
        }
        all.resize_with(values.len(), || None);
        Ok(all)
    }

    fn in_lanes<const N: usize>(
        analysis: &Arc<SymmetricAnalysis>,
        pivoting: Pivoting,
        group: &[&[T]],
        all: &mut Vec<Option<Self>>,
    ) -> Result<()> {
        let plan = analysis.simplicial.get_or_init(|| Simplicial::new(analysis));
        let (sides, len) = (2 - usize::from(pivoting.is_symmetric()), plan.rows.len());
        let mut lanes = filled(sides * len, [T::zero_impl(); N])?;
        let (lower, upper) = lanes.split_at_mut(len);
        let are_stable = sparsa_base::simd::Isa::best().run(
            #[inline(always)]
            || plan.eliminate(pivoting, from_fn(|m| group[m % group.len()]), [lower, upper]),
        );
        for (m, is_stable) in are_stable.into_iter().enumerate().take(group.len()) {
            let (mut store, order) =
                (buffer::<T>(sides * analysis.factor_len())?, analysis.order.len());
            let (values, mut end) = (store.as_mut_slice::<T>(), 0);
            let (mut shapes, mut labels) = (reserved(analysis.nodes.len())?, reserved(order)?);
            values.fill(T::zero_impl());
            for node in &analysis.nodes {
                let (width, first) = (node.columns.len(), node.columns.start);
                shapes.push(Shape {
                    summed: width,
                    pivots: width,
                    values: end,
                    is_spilled: false,
                    labels: first,
                    inverses: first,
                });
                labels.extend(
                    (0..width as u32)
                        .map(|k| Label { places: [first as u32 + k; 2], origins: [k; 2] }),
                );
                let entries = plan.starts[first] as usize..plan.starts[first + width] as usize;
                for side in lanes.chunks_exact(len) {
                    for (&at, entry) in
                        plan.positions[entries.clone()].iter().zip(&side[entries.clone()])
                    {
                        values[end + at as usize] = entry[m];
                    }
                    end += width * (width + analysis.below(node).len());
                }
            }
            let pivots: Vec<_> =
                plan.starts[..order].iter().map(|&at| lanes[at as usize][m]).collect();
            let inverses =
                pivots.iter().map(|pivot| [T::recip_impl(pivot), T::zero_impl()]).collect();
            let parts = vec![Part { shapes, spilled: Vec::new(), labels, inverses, pivots }];
            all.push(is_stable.then(|| Self {
                analysis: analysis.clone(),
                pivoting,
                parts,
                values: store,
            }));
        }
        Ok(())
    }
}
