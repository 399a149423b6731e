//! Seeded test matrices, and dense Gauss–Jordan elimination as the reference.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use num_complex::{Complex32, Complex64 as C};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use sparsa_factor::{
    Columns, Control, Delays, Factorize, Factors, LuAnalysis, Pivoting, Result, SymmetricAnalysis,
};

static NEVER: AtomicBool = AtomicBool::new(false);
pub static SERIAL: Control = Control { threads: 1, team: None, stop: &NEVER };

/// A dtype under test. The reference always computes in `Complex64`.
pub trait Scalar: Factorize + Copy + Send + Sync {
    const IS_COMPLEX: bool;
    /// The relative error allowed on the well-conditioned test matrices.
    const TOLERANCE: f64;
    fn narrow(number: C) -> Self;
    fn widen(self) -> C;
}

macro_rules! scalars {
    ($($type:ty, $complex:expr, $tolerance:expr, $narrow:expr, $widen:expr;)+) => {$(
        impl Scalar for $type {
            const IS_COMPLEX: bool = $complex;
            const TOLERANCE: f64 = $tolerance;
            fn narrow(number: C) -> Self {
                $narrow(number)
            }
            fn widen(self) -> C {
                $widen(self)
            }
        }
    )+};
}

scalars! {
    f32, false, 2e-4, |z: C| z.re as f32, |x: f32| C::from(f64::from(x));
    f64, false, 1e-12, |z: C| z.re, C::from;
    Complex32, true, 2e-4, |z: C| Complex32::new(z.re as f32, z.im as f32),
        |z: Complex32| C::new(z.re.into(), z.im.into());
    C, true, 1e-12, C::from, C::from;
}

/// Calls the generic function `$check` with each of the four dtypes.
macro_rules! for_each_dtype {
    ($check:ident) => {
        $check::<f32>();
        $check::<f64>();
        $check::<num_complex::Complex32>();
        $check::<num_complex::Complex64>();
    };
}
pub(crate) use for_each_dtype;

/// Random numbers that every dtype holds exactly, with parts in `-1..1`.
pub fn random<T: Scalar>(len: usize, seed: u64) -> Vec<C> {
    let mut rng = StdRng::seed_from_u64(seed);
    let mut part = || f64::from(rng.random_range(-256..256)) / 256.0;
    (0..len).map(|_| C::new(part(), if T::IS_COMPLEX { part() } else { 0.0 })).collect()
}

pub fn narrowed<T: Scalar>(numbers: &[C]) -> Vec<T> {
    numbers.iter().copied().map(T::narrow).collect()
}

pub fn widened<T: Scalar>(numbers: &[T]) -> Vec<C> {
    numbers.iter().copied().map(T::widen).collect()
}

#[track_caller]
pub fn assert_close(found: &[C], expected: &[C], tolerance: f64) {
    assert_eq!(found.len(), expected.len());
    let size = expected.iter().map(|z| z.norm()).fold(0.0, f64::max);
    for (k, (found, expected)) in found.iter().zip(expected).enumerate() {
        assert!((found - expected).norm() <= tolerance * size, "[{k}]: {found} vs {expected}");
    }
}

/// The edges of a square grid.
pub fn grid(side: usize) -> Vec<(usize, usize)> {
    let nodes = 0..side * side;
    let across = nodes.clone().filter(|k| k % side > 0).map(|k| (k - 1, k));
    across.chain(nodes.skip(side).map(|k| (k - side, k))).collect()
}

pub fn random_edges(order: usize, count: usize, seed: u64) -> Vec<(usize, usize)> {
    let mut rng = StdRng::seed_from_u64(seed);
    let edges = (0..count).map(|_| (rng.random_range(0..order), rng.random_range(0..order)));
    edges.filter(|(row, column)| row != column).collect()
}

fn by_columns(order: usize, positions: impl Iterator<Item = (usize, usize)>) -> Columns {
    let sorted: BTreeSet<_> = positions.map(|(row, column)| (column, row)).collect();
    let sorted = Vec::from_iter(sorted);
    Columns {
        starts: (0..=order).map(|column| sorted.partition_point(|at| at.0 < column)).collect(),
        rows: sorted.iter().map(|at| at.1 as u32).collect(),
    }
}

/// The upper triangle of the symmetric pattern with these `edges`, including the whole diagonal.
pub fn upper_triangle(order: usize, edges: &[(usize, usize)]) -> Columns {
    let edges = edges.iter().map(|&(row, column)| (row.min(column), row.max(column)));
    by_columns(order, edges.chain((0..order).map(|k| (k, k))))
}

#[derive(Clone)]
pub struct Matrix {
    pub order: usize,
    pub entries: BTreeMap<(usize, usize), C>,
}

impl Matrix {
    /// A real matrix that stores every entry.
    pub fn full<const N: usize>(rows: [[f64; N]; N]) -> Self {
        let entries = (0..N * N).map(|k| ((k / N, k % N), rows[k / N][k % N].into()));
        Self { order: N, entries: entries.collect() }
    }

    /// An unsymmetric, diagonally dominant matrix with random values on these `edges`.
    pub fn dominant<T: Scalar>(order: usize, edges: &[(usize, usize)]) -> Self {
        let mut entries: BTreeMap<_, _> = (0..order).map(|k| ((k, k), C::ONE)).collect();
        for (&(row, column), value) in edges.iter().zip(random::<T>(edges.len(), 1)) {
            entries.insert((row, column), value);
            for k in [row, column] {
                *entries.entry((k, k)).or_default() += value.l1_norm();
            }
        }
        Self { order, entries }
    }

    /// A Hermitian positive definite matrix on these `edges`.
    pub fn definite<T: Scalar>(order: usize, edges: &[(usize, usize)]) -> Self {
        Self::dominant::<T>(order, edges).plus_adjoint()
    }

    /// `[0 B; Bᴴ 0]` with a dominant `B`. No diagonal entry is a pivot, so LDL must delay columns.
    pub fn saddle_point<T: Scalar>(half: usize, edges: &[(usize, usize)]) -> Self {
        let block = Self::dominant::<T>(half, edges).entries.into_iter();
        let entries = block.map(|((row, column), value)| ((row, half + column), value)).collect();
        Self { order: 2 * half, entries }.plus_adjoint()
    }

    fn plus_adjoint(mut self) -> Self {
        for ((row, column), value) in self.entries.clone() {
            *self.entries.entry((column, row)).or_default() += value.conj();
        }
        self
    }

    /// The complex symmetric matrix with this upper triangle.
    pub fn symmetrized(&self) -> Self {
        let entries = self.entries.keys().map(|&(i, j)| ((i, j), self.at(i.min(j), i.max(j))));
        Self { order: self.order, entries: entries.collect() }
    }

    /// Moves each row down by `shift`, cyclically, so that LU must exchange rows.
    pub fn rotated(self, shift: usize) -> Self {
        let moved = |((row, column), value)| (((row + shift) % self.order, column), value);
        Self { order: self.order, entries: self.entries.into_iter().map(moved).collect() }
    }

    fn at(&self, row: usize, column: usize) -> C {
        self.entries.get(&(row, column)).copied().unwrap_or_default()
    }

    pub fn upper(&self) -> Columns {
        upper_triangle(self.order, &Vec::from_iter(self.entries.keys().copied()))
    }

    pub fn multifrontal<T: Scalar>(
        &self,
        pivoting: Pivoting,
        delays: Delays,
        control: Control,
    ) -> Result<Box<dyn Factors<T>>> {
        let (upper, sides) = (self.upper(), if let Pivoting::Lu(_) = pivoting { 2 } else { 1 });
        let values = upper.positions().flat_map(|(row, column)| {
            [self.at(row, column), self.at(column, row)].into_iter().take(sides).map(T::narrow)
        });
        let analysis = Arc::new(SymmetricAnalysis::new(&upper, control)?);
        T::frontal(&analysis, pivoting, delays, &Vec::from_iter(values), control)
    }

    pub fn factorize<T: Scalar>(&self, pivoting: Pivoting) -> Result<Box<dyn Factors<T>>> {
        self.multifrontal(pivoting, Delays::Unlimited, SERIAL)
    }

    pub fn partial_pivoting<T: Scalar>(&self) -> Result<Box<dyn Factors<T>>> {
        let pattern = by_columns(self.order, self.entries.keys().copied());
        let values: Vec<_> = pattern.positions().map(|(i, j)| T::narrow(self.at(i, j))).collect();
        T::lu(&Arc::new(LuAnalysis::new(pattern)?), &values, SERIAL)
    }

    /// `A x`, or `Aᵀ x`, for column-major `x`.
    pub fn times(&self, transposed: bool, x: &[C]) -> Vec<C> {
        let mut out = vec![C::ZERO; x.len()];
        for (x, out) in x.chunks(self.order).zip(out.chunks_mut(self.order)) {
            for (&(row, column), value) in &self.entries {
                let (row, column) = if transposed { (column, row) } else { (row, column) };
                out[row] += value * x[column];
            }
        }
        out
    }

    /// The rows of the inverse, and the complex logarithm of the determinant.
    pub fn inverse_and_logdet(&self) -> (Vec<Vec<C>>, C) {
        let (order, mut log) = (self.order, C::ZERO);
        let mut rows = vec![vec![C::ZERO; 2 * order]; order];
        self.entries.iter().for_each(|(&(row, column), &value)| rows[row][column] = value);
        (0..order).for_each(|k| rows[k][order + k] = C::ONE);
        for k in 0..order {
            let size = |row: &usize| rows[*row][k].norm();
            let best = (k..order).max_by(|a, b| size(a).total_cmp(&size(b))).unwrap();
            rows.swap(k, best);
            log += (if best == k { rows[k][k] } else { -rows[k][k] }).ln();
            let pivot_row: Vec<_> = rows[k].iter().map(|value| value / rows[k][k]).collect();
            for row in rows.iter_mut().filter(|row| row[k] != C::ZERO) {
                let factor = row[k];
                row.iter_mut().zip(&pivot_row).skip(k).for_each(|(own, by)| *own -= factor * by);
            }
            rows[k] = pivot_row;
        }
        (rows.into_iter().map(|row| row[order..].to_vec()).collect(), log)
    }
}
