//! Algebraic multigrid by smoothed aggregation (Vaněk, Mandel and Brezina): one cycle with Chebyshev
//! smoothing.
//!
//! Unless near-null vectors are given, they are assumed to be constant, which suits scalar elliptic
//! equations.

mod aggregation;
mod cycle;
mod prolongation;
mod setup;

use bytemuck::cast_slice_mut;
use sparsa_base::error::Result;
use sparsa_base::executor::Context;
use sparsa_base::memory;
use sparsa_core::field::{Field, largest, scramble};
use sparsa_factor::Dense;

use self::cycle::Smoother;
pub(crate) use self::prolongation::Modes;
use super::{ApproximateInverse, Precondition, Setup};
use crate::matrix::csr::Csr;
use crate::matrix::error::out_of_memory;
use crate::matrix::scaling::{scale_for, spread};
use crate::matrix::vectors::{combine, sweep};

/// The finest level may be in single precision if its matrix has this many entries, its diagonal spans
/// less than `WIDEST`, and a cycle magnifies a smooth vector by less than `STIFFEST`. Rounding then
/// changes the energy of a correction by less than a part in 10⁴.
const LARGE: usize = 1 << 17;
const WIDEST: f64 = 1e12;
const STIFFEST: f64 = 1e9;

struct Level<W> {
    /// The matrix of this level. `None` on the finest level, whose matrix the iteration holds.
    matrix: Option<Csr<W>>,
    smoother: Smoother<W>,
    /// The dense, row-major inverse, on the coarsest level if that is small.
    inverse: Option<Vec<W>>,
}

type Narrow<S> = (Csr<S>, Smoother<S>);

/// The levels, from the finest to the coarsest.
pub(crate) struct Multigrid<W: Field> {
    /// The finest level with its matrix, if it is in single precision. It is then not in `levels`.
    narrow: Option<Narrow<W::Single>>,
    levels: Vec<Level<W>>,
    /// Whether coarse levels are visited twice, which keeps the steps from growing with the mesh.
    revisits: bool,
}

/// One cycle of smoothed-aggregation multigrid.
#[derive(Debug, PartialEq)]
pub(crate) struct SmoothedAggregation {
    /// The number of unknowns at a node.
    pub blocksize: usize,
}

impl<T: Field> Precondition<T> for SmoothedAggregation {
    fn set_up(&self, setup: Setup<T>) -> Result<Box<dyn ApproximateInverse<T::Double>>> {
        let modes = Modes::new(setup.matrix.shape()[0], self.blocksize, Vec::new())?;
        Ok(Box::new(Multigrid::new(
            setup.ctx,
            setup.matrix,
            modes,
            T::EPSILON,
            setup.is_hermitian,
        )?))
    }

    fn needs_definite(&self, is_hermitian: bool) -> bool {
        is_hermitian
    }

    fn renumbers(&self) -> Option<usize> {
        Some(self.blocksize)
    }
}

/// `out = scale · given`, in another type.
fn convert<A: Field, B: Field>(
    ctx: &Context,
    given: &[A],
    scale: f64,
    out: &mut [B],
) -> Result<()> {
    let [] = sweep(ctx, given.len(), [out], |block, [out]| {
        out.iter_mut()
            .zip(&given[block])
            .for_each(|(out, value)| *out = B::from_complex(value.to_complex() * scale));
        []
    })?;
    Ok(())
}

impl<W: Field> Multigrid<W> {
    /// Builds the hierarchy. `precision` is the machine epsilon of the user's dtype.
    pub fn new(
        ctx: &Context,
        finest: &Csr<W>,
        modes: Option<Modes<W>>,
        precision: f64,
        is_hermitian: bool,
    ) -> Result<Self> {
        let mut made = Self {
            narrow: None,
            levels: setup::levels(ctx, finest, modes, precision)?,
            revisits: is_hermitian,
        };
        if finest.values.len() >= LARGE
            && made.levels.len() > 1
            && made.bears_rounding(ctx, finest)?
        {
            made.narrow = Some((finest.cast(ctx)?, made.levels.remove(0).smoother.cast(ctx)?));
        }
        Ok(made)
    }

    fn bears_rounding(&self, ctx: &Context, finest: &Csr<W>) -> Result<bool> {
        let sizes =
            memory::collected(self.levels[0].smoother.scales.iter().map(|scale| scale.size()))?;
        let (mut b, mut x) = (memory::zeroed::<W>(sizes.len())?, memory::zeroed(sizes.len())?);
        scramble(&mut b);
        b.iter_mut().zip(&sizes).for_each(|(b, size)| *b = (b.size() / size).cast());
        self.apply(ctx, finest, &mut self.workspace()?, &b, &mut x)?;
        Ok(spread(&sizes) < WIDEST && largest(&x) < STIFFEST)
    }

    /// One cycle from the level with this `number` down, starting from `x = 0`.
    fn cycle(
        &self,
        ctx: &Context,
        (number, finest): (usize, &Csr<W>),
        workspace: &mut [[Vec<W>; 5]],
        b: &[W],
        x: &mut [W],
    ) -> Result<()> {
        let (level, len) = (&self.levels[number], b.len());
        if let Some(inverse) = &level.inverse {
            let dense = |values, shape: [usize; 2]| Dense {
                values,
                shape,
                stride: shape[1],
                transposed: false,
            };
            return W::product(dense(inverse, [len; 2]), dense(b, [len, 1]), x)
                .map_err(out_of_memory(len));
        }
        let Some(([product, coarse_b, coarse_x, residual, change], deeper)) =
            workspace.split_first_mut()
        else {
            return Ok(());
        };
        let (matrix, next) = (level.matrix.as_ref().unwrap_or(finest), (number + 1, finest));
        level.smoother.cycle(ctx, matrix, [product, coarse_b, coarse_x], (b, x), &mut |b, x| {
            self.cycle(ctx, next, deeper, b, x)?;
            let Level { matrix: Some(coarse), inverse: None, .. } = &self.levels[next.0] else {
                return Ok(());
            };
            if self.revisits
                && level.matrix.is_some()
                && 3 * coarse.values.len() < matrix.values.len()
            {
                coarse.apply(ctx, x, residual)?;
                combine(ctx, residual, -W::one(), &[(W::one(), b)])?;
                self.cycle(ctx, next, deeper, residual, change)?;
                combine(ctx, x, W::one(), &[(W::one(), change)])?;
            }
            Ok(())
        })
    }
}

impl<W: Field> ApproximateInverse<W> for Multigrid<W> {
    fn adjoint(&self, ctx: &Context) -> Result<Box<dyn ApproximateInverse<W>>> {
        let levels = self.levels.iter().map(|level| {
            let order = level.smoother.scales.len();
            Ok(Level {
                matrix: level.matrix.as_ref().map(|matrix| matrix.adjoint(ctx)).transpose()?,
                smoother: level.smoother.adjoint(ctx)?,
                inverse: level.inverse.as_ref().map(|own| {
                    (0..own.len()).map(|k| own[k % order * order + k / order].conjugate()).collect()
                }),
            })
        });
        let narrow = self
            .narrow
            .as_ref()
            .map(|own| Result::<_>::Ok((own.0.adjoint(ctx)?, own.1.adjoint(ctx)?)));
        Ok(Box::new(Self {
            narrow: narrow.transpose()?,
            levels: levels.collect::<Result<_>>()?,
            ..*self
        }))
    }

    fn stored_values(&self) -> usize {
        let own = |level: &Level<W>| {
            level.smoother.stored_values() + level.matrix.as_ref().map_or(0, Csr::stored_values)
        };
        let narrow =
            self.narrow.iter().map(|own| (own.0.stored_values() + own.1.stored_values()) / 2);
        self.levels.iter().map(own).chain(narrow).sum()
    }

    /// Five vectors for each level. Those of a narrow one hold two of its own each.
    fn workspace(&self) -> Result<Vec<Vec<W>>> {
        let narrow = self
            .narrow
            .iter()
            .map(|own| own.1.orders())
            .map(|[own, next]| [own, own, next, next, next]);
        let levels = self
            .levels
            .iter()
            .map(|own| own.smoother.orders())
            .map(|[own, next]| [own, next, next, next, next]);
        narrow.chain(levels).flatten().map(memory::zeroed).collect()
    }

    fn apply(
        &self,
        ctx: &Context,
        finest: &Csr<W>,
        workspace: &mut [Vec<W>],
        b: &[W],
        x: &mut [W],
    ) -> Result<()> {
        let workspace = workspace.as_chunks_mut().0;
        let Some((matrix, smoother)) = &self.narrow else {
            return self.cycle(ctx, (0, finest), workspace, b, x);
        };
        let Some(([ends, product, coarse, wide_b, wide_x], deeper)) = workspace.split_first_mut()
        else {
            return Ok(());
        };
        let [(own_b, own_x), (product, _), (coarse_b, coarse_x)] =
            [ends, product, coarse].map(|both| {
                let len = both.len();
                cast_slice_mut::<W, W::Single>(both).split_at_mut(len)
            });
        let scale = scale_for(largest(b));
        convert(ctx, b, scale, own_b)?;
        smoother.cycle(
            ctx,
            matrix,
            [product, coarse_b, coarse_x],
            (own_b, own_x),
            &mut |b, x| {
                convert(ctx, b, 1.0, wide_b)?;
                self.cycle(ctx, (0, finest), deeper, wide_b, wide_x)?;
                convert(ctx, wide_x, 1.0, x)
            },
        )?;
        convert(ctx, own_x, scale.recip(), x)
    }
}
