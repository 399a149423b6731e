//! The numerical rank of `B` at the precision of the input, and its null space.
//!
//! A vector counts as null if rounding the entries can explain it, `|B v| ≲ ε |B| |v|`, and if a
//! gap separates it from the other singular values. For each null vector one unknown is pinned to
//! zero, which leaves a matrix of full rank. Projecting the null vectors out of its solution gives
//! the minimum-norm solution.

use sparsa_base::error::Result;
use sparsa_base::executor::Context;
use sparsa_base::memory;
use sparsa_core::field::{Field, largest, norm, scramble, scramble_from};

use super::equilibration::equilibrated;
use super::ldl::{AugmentedLdl, Factorization};
use super::system::{AugmentedSystem, Estimate};
use crate::matrix::scaling::extremes;
use crate::matrix::square::SquarePattern;
use crate::matrix::vectors::{add, combine, copy, orthogonalize, slices};

/// The least ratio of the first singular value that is kept to the last that is dropped.
const GAP: f64 = 16.0;
/// A pinned unknown is at least this fraction of the largest element of its null vector.
const THRESHOLD: f64 = 1.0 / 128.0;
/// Scales that differ by less than this factor cannot make a small singular value look like zero.
const MILD: f64 = 1024.0;

/// Factors of the columns that are independent, and an orthonormal basis of the null space.
pub(super) struct Decomposition<W> {
    factors: Factorization<W>,
    pub nulls: Vec<Vec<W>>,
}

/// The equilibrated matrix `R B C`. Its unknowns are `v = C⁻¹ x`.
struct Equilibrated<'a, W> {
    ctx: &'a Context<'a>,
    system: AugmentedSystem<'a, W>,
    /// The diagonals of `R` and `C`.
    scales: [&'a [f64]; 2],
}

/// How far a vector `v` is from being a null vector.
struct Defect {
    /// `‖B v‖` and `‖|B| |v|‖`.
    norms: [f64; 2],
    /// The largest ratio of `|B v|` to `|B| |v|` in any row.
    worst: f64,
}

impl Defect {
    fn new<W: Field>(system: AugmentedSystem<W>, x: &[W], weight: impl Fn(usize) -> f64) -> Self {
        let (mut squares, mut worst) = ([0.0; 2], 0.0);
        for row in 0..system.rows() {
            let (sum, bound) =
                system.sides[0].row(row).fold((W::ZERO, 0.0), |(sum, bound), (at, value)| {
                    (sum + value * x[at], bound + value.modulus() * x[at].modulus())
                });
            squares[0] += (sum.modulus() * weight(row)).powi(2);
            squares[1] += (bound * weight(row)).powi(2);
            worst = f64::max(worst, sum.modulus() / bound);
        }
        Self { norms: squares.map(f64::sqrt), worst }
    }
}

impl<W: Field> Decomposition<W> {
    /// Factorises without scaling `I`, which delays few pivots. `None` unless refinement converges
    /// with those factors, and the matrix `is_damped` or a few steps of inverse iteration show that
    /// it has full rank.
    pub fn plain(
        ctx: &Context,
        (system, square): (AugmentedSystem<W>, &SquarePattern),
        is_damped: bool,
    ) -> Result<Option<Self>> {
        let Some(factors) = AugmentedLdl::weighted(ctx, (system, square), |_| 1.0, &[])? else {
            return Ok(None);
        };
        let (rows, mut given) = (system.rows(), memory::zeroed::<W>(square.order())?);
        scramble(&mut given[rows..]);
        // A null vector has at least about this share of the starting vector, and grows relative to
        // the others in each step.
        let (share, mut is_full) = (1e-3 / (system.lengths.len() as f64).sqrt(), is_damped);
        for step in 1..=4 {
            if is_full {
                break;
            }
            given[rows..].iter_mut().zip(system.lengths).for_each(|(g, &by)| *g = g.scaled(by));
            let Some(solution) = factors.solve(ctx, &given)? else { break };
            let (x, size) = (&solution[rows..], system.scaled_norm(&solution[rows..]));
            let [image, bound] = Defect::new(system, x, |_| 1.0).norms;
            is_full = image * share.powf(0.5 / f64::from(step)) >= system.rounding() * bound;
            let scaled = x.iter().zip(system.lengths).map(|(x, length)| x.scaled(length / size));
            given[rows..].iter_mut().zip(scaled).for_each(|(g, x)| *g = x);
        }
        Ok(is_full.then_some(Self { factors: Factorization::Ldl(factors), nulls: Vec::new() }))
    }

    /// Determines the rank, unless the matrix `is_damped`, and finds factors for it. `None` if the
    /// rank is ambiguous, if the null space is too large to store, or if refinement converges with
    /// no factors.
    pub fn new(
        ctx: &Context,
        (system, square): (AugmentedSystem<W>, &SquarePattern),
        is_damped: bool,
    ) -> Result<Option<Self>> {
        let scales = equilibrated(ctx, system)?;
        let (rows, columns) = scales.split_at(system.rows());
        let matrix = Equilibrated { ctx, system, scales: [rows, columns] };
        let found =
            if is_damped { Some(Vec::new()) } else { matrix.null_vectors(square, &scales)? };
        let Some(pins) = found.map(|vectors| matrix.pins(vectors)).transpose()? else {
            return Ok(None);
        };
        let sizes =
            memory::collected(rows.iter().map(|&by| if by > 0.0 { 1.0 / by } else { 0.0 }))?;
        let Some(factors) = Factorization::searched(ctx, (system, square), &sizes, &pins)? else {
            return Ok(None);
        };
        let mut nulls = memory::reserved(pins.len())?;
        for pin in pins {
            let Some(mut x) = matrix.dependence(square, &factors, pin)? else { return Ok(None) };
            let (whole, basis) = (norm(&x), slices(&nulls));
            let left = orthogonalize(ctx, [&basis, &basis], &mut x, 0.5)?.1;
            if f64::EPSILON * whole > system.target() * left {
                return Ok(None);
            }
            combine(ctx, &mut x, left.recip().cast(), &[])?;
            nulls.push(x);
        }
        Ok(Some(Self { factors, nulls }))
    }

    /// The approximate number of stored values.
    pub fn len(&self) -> usize {
        self.factors.len() + self.nulls.iter().map(Vec::len).sum::<usize>()
    }

    /// The product of the pseudo-inverse of the system with `given`.
    pub fn solve(
        &self,
        ctx: &Context,
        system: AugmentedSystem<W>,
        given: &[W],
    ) -> Result<Option<Estimate<W>>> {
        let (rows, nulls, mut given) = (system.rows(), slices(&self.nulls), copy(given)?);
        let project = |x: &mut [W]| orthogonalize(ctx, [&nulls, &nulls], x, 0.5).map(|done| done.1);
        let shortest = |x: &[W]| copy(x).and_then(|mut x| project(&mut x).map(|_| Some(x)));
        project(&mut given[rows..])?;
        let inverse = |given: &[W]| self.factors.solve(ctx, system, given);
        let Some(first) = inverse(&given)? else { return Ok(None) };
        let shortest = (!nulls.is_empty()).then_some(&shortest as _);
        let Estimate { mut solution, error } =
            system.refined(ctx, (&given, first), &inverse, shortest, 1e-3 * system.target())?;
        let whole = norm(&solution[rows..]);
        let cancelled = whole / project(&mut solution[rows..])?.max(f64::MIN_POSITIVE);
        Ok(Some(Estimate { solution, error: error + f64::EPSILON * cancelled }))
    }
}

impl<W: Field> Equilibrated<'_, W> {
    /// `C v`.
    fn unscaled(&self, v: &[W]) -> Result<Vec<W>> {
        memory::collected(v.iter().zip(self.scales[1]).map(|(v, &scale)| v.scaled(scale)))
    }

    /// `x / C`.
    fn scaled<'b>(&'b self, x: &'b [W]) -> impl ExactSizeIterator<Item = W> + 'b {
        let pairs = x.iter().zip(self.scales[1]);
        pairs.map(|(x, &scale)| if scale > 0.0 { x.scaled(1.0 / scale) } else { W::ZERO })
    }

    fn defect(&self, x: &[W]) -> Defect {
        Defect::new(self.system, x, |row| self.scales[0][row])
    }

    /// An approximate orthonormal basis of the null space, by inverse iteration with a damped
    /// system. It finds singular vectors from the smallest upwards, until one is clearly not null.
    fn null_vectors(&self, square: &SquarePattern, scales: &[f64]) -> Result<Option<Vec<Vec<W>>>> {
        let (ctx, system, columns) = (self.ctx, self.system, self.scales[1].len());
        let factorized = |damp: f64| {
            let diagonal = |row: usize, _| if row < system.rows() { damp } else { -damp };
            let made = AugmentedLdl::new(ctx, (system, square), copy(scales)?, diagonal)?;
            Result::<_>::Ok(made.map(|made| (made.0, damp)))
        };
        // Dense columns are eliminated as in the normal equations, whose rounding may swallow the
        // smallest damping.
        let made = match factorized((system.precision / 1024.0).max(64.0 * f64::EPSILON))? {
            None => factorized((f64::EPSILON * system.rows() as f64).sqrt())?,
            made => made,
        };
        let Some((factors, damp)) = made else { return Ok(None) };
        // The basis may hold 2²⁴ numbers, and take 2³² multiplications to orthogonalise.
        let most = ((1 << 24) / columns.max(1)).min((1 << 16) / columns.max(1).isqrt()).max(32);
        let (mut found, mut rank_deficit, mut last) = (Vec::new(), 0, 0.0);
        loop {
            let (v, [value, bound]) = self.least(square, &factors, &found)?;
            let value_seen = value.hypot(damp);
            if value_seen >= GAP * last {
                rank_deficit = found.len();
            }
            if value.is_nan() || found.len() > most {
                return Ok(None);
            }
            if value > system.rounding() * bound {
                found.truncate(rank_deficit);
                return Ok(Some(found));
            }
            last = value_seen.max(last);
            found.push(v);
        }
    }

    /// The smallest singular vector orthogonal to those `found`, with the norms of its [`Defect`].
    fn least(
        &self,
        square: &SquarePattern,
        factors: &AugmentedLdl<W>,
        found: &[Vec<W>],
    ) -> Result<(Vec<W>, [f64; 2])> {
        let (ctx, rows, found) = (self.ctx, self.system.rows(), slices(found));
        let (mut v, mut given) =
            (memory::zeroed::<W>(self.scales[1].len())?, memory::zeroed(square.order())?);
        scramble_from(1 + found.len(), &mut v);
        // Vary the magnitudes, so that the elements cannot cancel by chance.
        for (v, &scale) in v.iter_mut().zip(self.scales[1]) {
            *v = v.scaled(if scale > 0.0 { v.size() - 1.0 } else { 0.0 });
        }
        let mut norms = [f64::INFINITY, 0.0];
        for step in 0..30 {
            ctx.check_interrupt()?;
            let left = orthogonalize(ctx, [&found, &found], &mut v, 0.5)?.1;
            // So little is left only if all remaining singular values are far above the damping.
            if left <= 1e-13 {
                return Ok((v, [1.0, 0.0]));
            }
            combine(ctx, &mut v, left.recip().cast(), &[])?;
            let x = self.unscaled(&v)?;
            let before = std::mem::replace(&mut norms, self.defect(&x).norms);
            if (step >= 3 && norms[0] > 0.9 * before[0])
                || norms[0] <= f64::EPSILON * norms[1]
                || step == 29
            {
                break;
            }
            self.system.sides[0].apply(ctx, &x, &mut given[..rows])?;
            let Some(solution) = factors.solve(ctx, &given)? else {
                return Ok((v, [f64::NAN; 2]));
            };
            v.iter_mut().zip(self.scaled(&solution[rows..])).for_each(|(v, seen)| *v -= seen);
        }
        Ok((v, norms))
    }

    /// Chooses the unknown to pin for each null vector, by Gaussian elimination. It takes the
    /// largest in the user's units, which keeps the pinned solution near the minimum-norm one.
    fn pins(&self, mut vectors: Vec<Vec<W>>) -> Result<Vec<usize>> {
        let mut pins = memory::reserved(vectors.len())?;
        while let Some(v) = vectors.pop() {
            self.ctx.check_interrupt()?;
            let (least, size) =
                (THRESHOLD * largest(&v), |k: &usize| v[*k].size() * self.scales[1][*k]);
            let eligible = (0..v.len()).filter(|&k| v[k].size() >= least);
            let pin = eligible.max_by(|a, b| size(a).total_cmp(&size(b))).unwrap_or(0);
            for other in &mut vectors {
                let factor = -other[pin].over(v[pin]);
                add(other, factor, &v);
                other[pin] = W::ZERO;
            }
            pins.push(pin);
        }
        Ok(pins)
    }

    /// The null vector, in the user's units, that expresses the column `pin` through the columns
    /// that are not pinned. `None` if its residual is too large, or if the rounding of the input
    /// leaves it uncertain.
    fn dependence(
        &self,
        square: &SquarePattern,
        factors: &Factorization<W>,
        pin: usize,
    ) -> Result<Option<Vec<W>>> {
        let (ctx, rows) = (self.ctx, self.system.rows());
        let (zeros, mut given) =
            (memory::zeroed(self.scales[1].len())?, memory::zeroed(square.order())?);
        let system = AugmentedSystem { damping: &zeros, ..self.system };
        system.sides[1].row(pin).for_each(|(row, value)| given[row] = -value);
        let inverse = |given: &[W]| factors.solve(ctx, system, given);
        let Some(first) = inverse(&given)? else { return Ok(None) };
        let Estimate { mut solution, error } =
            system.refined(ctx, (&given, first), &inverse, None, 1e-20)?;
        let (residual, x) = solution.split_at_mut(rows);
        x[pin] = W::one();
        let [image, bound] = self.defect(x).norms;
        if error > system.target() || image > 16.0 * system.rounding() * bound {
            return Ok(None);
        }
        // Columns that take no part in the dependence get rounding noise, which their scales could
        // magnify. Try to clear it.
        let v = memory::collected(self.scaled(x))?;
        let (size, lenient) = (largest(&v), 8.0 * system.precision.sqrt());
        let mut tried = usize::MAX;
        for threshold in (1..=14).map(|k| size * THRESHOLD.powi(k)).chain([0.0]) {
            let is_noise = |k: usize| v[k].size() <= threshold && k != pin;
            let count = (0..v.len()).filter(|&k| is_noise(k)).count();
            if std::mem::replace(&mut tried, count) == count && threshold > 0.0 {
                continue;
            }
            let cleaned =
                memory::collected((0..v.len()).map(|k| if is_noise(k) { W::ZERO } else { x[k] }))?;
            let Defect { norms, worst } = self.defect(&cleaned);
            if norms[0] <= 2.0 * image + f64::EPSILON * bound
                && (worst <= lenient || (threshold == 0.0 && self.is_mild()))
            {
                let noise = residual.iter().zip(self.scales[0]).map(|(r, scale)| r.size() * scale);
                let used = cleaned.iter().zip(self.scales[1]).filter(|pair| *pair.0 != W::ZERO);
                let doubt = extremes(noise)[1] * extremes(used.map(|pair| *pair.1))[1];
                return Ok((doubt <= lenient * largest(&cleaned)).then_some(cleaned));
            }
        }
        Ok(None)
    }

    fn is_mild(&self) -> bool {
        let ranges = self.scales.map(|scales| extremes(scales.iter().copied()));
        ranges.iter().all(|[least, most]| *most <= MILD * least)
    }
}
