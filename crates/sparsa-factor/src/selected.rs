//! The entries of `Z = (L Uᵀ)⁻¹` on the pattern of the factors, by Takahashi's recurrence.
//!
//! Panels are taken from the last to the first. For one with columns `J` and rows `R` below, and
//! with `Y(L) = L[R,J] L[J,J]⁻¹`:
//!
//! ```text
//! Z[R,J] = −Z[R,R] Y(L)
//! Z[J,J] = U[J,J]⁻ᵀ L[J,J]⁻¹ − Y(U)ᵀ Z[R,J]
//! ```
//!
//! All of `Z[R,R]` lies on the pattern of later panels, so it is known by then. That gives the
//! lower triangle of `Z`; exchanging `L` and `U` gives that of `Zᵀ`. These are the two *sides*. For
//! Cholesky there is one, and the other is its conjugate.

use faer::linalg::matmul::triangular::BlockStructure::{
    self, Rectangular, TriangularLower, TriangularUpper,
};
use faer::linalg::matmul::triangular::matmul_with_conj;
use faer::linalg::triangular_inverse::invert_lower_triangular;
use faer::reborrow::{Reborrow, ReborrowMut};
use faer::{Accum, Conj, MatMut, MatRef, Par};

use crate::panels::{Panel, SymmetricAnalysis};
use crate::{Control, Number, Result, filled};

struct Recurrence<'a, T, const SIDES: usize> {
    analysis: &'a SymmetricAnalysis,
    factors: [&'a [T]; SIDES],
    /// Laid out like the factors.
    inverse: [Vec<T>; SIDES],
    /// Room for one panel of each side.
    work: [Vec<T>; SIDES],
    /// Room for `Z[R,R]`.
    known: Vec<T>,
    places: Vec<usize>,
}

/// `Zᵀ` at each entry of the analysed upper triangle and at its mirror image.
pub(crate) fn inverse<T: Number, const SIDES: usize>(
    analysis: &SymmetricAnalysis,
    factors: [&[T]; SIDES],
    control: Control,
) -> Result<Vec<[T; 2]>> {
    let sides = |len: usize| -> Result<[Vec<T>; SIDES]> {
        let mut sides = [const { Vec::new() }; SIDES];
        for side in &mut sides {
            *side = filled(len, T::zero_impl())?;
        }
        Ok(sides)
    };
    let mut state = Recurrence {
        analysis,
        factors,
        inverse: sides(analysis.factor_len())?,
        work: sides(analysis.panels().map(|panel| panel.block().len()).max().unwrap_or(0))?,
        known: filled(analysis.depth().pow(2), T::zero_impl())?,
        places: analysis.room_for_places()?,
    };
    let par = control.parallelism();
    analysis.prepare(par)?;
    for panel in analysis.panels().rev() {
        control.check()?;
        match panel.width() {
            1 => (0..SIDES).for_each(|side| state.column(&panel, side)),
            _ => state.panel(&panel, panel.parallelism(par)),
        }
    }
    let places = analysis.places()?;
    let mut pairs = filled(places.len(), [T::zero_impl(); 2])?;
    for (pair, &(place, above)) in pairs.iter_mut().zip(places) {
        let (lower, upper) =
            (state.inverse[0][place], other::<T, SIDES>(state.inverse[SIDES - 1][place]));
        *pair = if above { [lower, upper] } else { [upper, lower] };
    }
    Ok(pairs)
}

/// A number of the other side, given what is stored for it.
#[inline(always)]
fn other<T: Number, const SIDES: usize>(stored: T) -> T {
    if SIDES == 1 { T::conj_impl(&stored) } else { stored }
}

impl<T: Number, const SIDES: usize> Recurrence<'_, T, SIDES> {
    /// The step for one side of a panel of one column.
    fn column(&mut self, panel: &Panel, side: usize) {
        let (opposite, other) = (SIDES - 1 - side, other::<T, SIDES>);
        let [l, u] = [side, opposite].map(|side| &self.factors[side][panel.block()]);
        let (lower, upper) = (&self.inverse[side], &self.inverse[opposite]);
        let z = &mut self.work[side][..l.len()];
        z.fill(T::zero_impl());
        self.analysis.visit(panel.below, &mut self.places, |k, start, places| {
            let (l, z) = (&l[k + 1..], &mut z[k + 1..]);
            let mut sum = lower[start + places[0]] * l[0];
            for ((&place, &later), z) in places[1..].iter().zip(&l[1..]).zip(&mut z[1..]) {
                *z += lower[start + place] * l[0];
                sum += other(upper[start + place]) * later;
            }
            z[0] += sum;
        });
        let scale = T::recip_impl(&l[0]);
        let mut diagonal = scale;
        for (z, &u) in z[1..].iter_mut().zip(&u[1..]) {
            *z = -(*z * scale);
            diagonal -= other(u) * *z;
        }
        z[0] = diagonal * T::recip_impl(&other(u[0]));
        self.inverse[side][panel.block()].copy_from_slice(z);
    }

    /// The step for a wider panel.
    fn panel(&mut self, panel: &Panel, par: Par) {
        let (one, width, depth) = (T::one_impl(), panel.width(), panel.below.len());
        let product = |(out, part): (MatMut<T>, BlockStructure),
                       (accum, sign): (Accum, T),
                       (left, left_part, conj): (MatRef<T>, BlockStructure, Conj),
                       (right, right_part): (MatRef<T>, BlockStructure)| {
            let no = Conj::No;
            matmul_with_conj(
                out, part, accum, left, left_part, conj, right, right_part, no, sign, par,
            );
        };
        let (lower, upper) = (&self.inverse[0], &self.inverse[SIDES - 1]);
        self.analysis.visit(panel.below, &mut self.places, |k, start, places| {
            for (row, &place) in (k..).zip(places) {
                self.known[row * depth + k] = other::<T, SIDES>(upper[start + place]);
                self.known[k * depth + row] = lower[start + place];
            }
        });
        let known = MatRef::from_column_major_slice(&self.known[..depth * depth], depth, depth);
        let room = Panel { offset: 0, columns: panel.columns.clone(), ..*panel };
        for (factor, work) in self.factors.iter().zip(&mut self.work) {
            let (top, below) = panel.view(factor).split_at_row(width);
            let (mut undone, y) = room.view_mut(work).split_at_row_mut(width);
            invert_lower_triangular(undone.rb_mut(), top, par);
            product(
                (y, Rectangular),
                (Accum::Replace, one),
                (below, Rectangular, Conj::No),
                (undone.rb(), TriangularLower),
            );
        }
        let conj = if SIDES == 1 { Conj::Yes } else { Conj::No };
        for (side, inverse) in self.inverse.iter_mut().enumerate() {
            let [(undone, y), (other_undone, other_y)] = [side, SIDES - 1 - side]
                .map(|side| room.view(&self.work[side]).split_at_row(width));
            let (mut top, mut below) = panel.view_mut(inverse).split_at_row_mut(width);
            product(
                (below.rb_mut(), Rectangular),
                (Accum::Replace, -one),
                (if side == 0 { known } else { known.transpose() }, Rectangular, Conj::No),
                (y, Rectangular),
            );
            product(
                (top.rb_mut(), TriangularLower),
                (Accum::Replace, one),
                (other_undone.transpose(), TriangularUpper, conj),
                (undone, TriangularLower),
            );
            product(
                (top, TriangularLower),
                (Accum::Add, -one),
                (other_y.transpose(), Rectangular, conj),
                (below.rb(), Rectangular),
            );
        }
    }
}
