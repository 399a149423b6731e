//! Small random systems that are hard on a solver.

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use sparsa::{DType, Layout, Result, SparseTensor, Tensor};

use super::exact::{Rows, table};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Family {
    /// Small integers anywhere. Many such matrices are singular.
    Integers,
    Symmetric,
    /// A graph's Laplacian, with a penalty on the diagonal of some rows.
    Penalty,
    /// A graph's Laplacian with a tiny shift, or a row that nearly repeats others.
    NearlySingular,
    /// Unsymmetric, but only in entries that are tiny beside the diagonal.
    NearlySymmetric,
    /// A saddle point with one dense border.
    Bordered,
    /// Each entry has a size of its own.
    Graded,
    /// Each diagonal entry is twice the rest of its row.
    Dominant,
    DominantSymmetric,
}

/// Its numbers are exact in its type.
#[derive(Debug)]
pub struct Problem {
    pub a: Rows,
    /// A right-hand side and a cotangent, as columns.
    pub b: Rows,
    pub g: Rows,
    pub dtype: DType,
    layout: Layout,
}

fn unscaled(rng: &mut StdRng, family: Family, order: usize, digits: i32) -> Rows {
    let density = rng.random_range(0.15..0.7);
    let mut a = table(order, order, |_, _| {
        f64::from(rng.random_range(-3..4)) * f64::from(rng.random_bool(density))
    });
    let mirrored = table(order, order, |i, j| a[i.min(j)][i.max(j)]);
    let links = |i: usize, j: usize| {
        mirrored[i][j].abs() * f64::from(i != j) + f64::from(i.abs_diff(j) == 1)
    };
    let laplacian = table(order, order, |i, j| {
        if i == j { (0..order).map(|k| links(i, k)).sum() } else { -links(i, j) }
    });
    let mut power = |most: i32| 2f64.powi(rng.random_range(0..=most));
    match family {
        Family::Integers | Family::Graded => {
            let shift = power(2) as usize;
            (0..order).for_each(|i| a[i][(i + shift) % order] += 1.0);
            if family == Family::Graded {
                a.iter_mut().flatten().for_each(|entry| *entry *= 1.1 * power(digits));
            }
        }
        Family::Symmetric => a = mirrored,
        Family::Penalty => {
            a = laplacian;
            (0..order).step_by(3).for_each(|i| a[i][i] += power(digits + 8));
        }
        Family::NearlySingular if order.is_multiple_of(2) => {
            a = laplacian;
            a[0][0] += power(digits).recip();
        }
        Family::NearlySingular => {
            (0..order).for_each(|i| a[i][i] += 4.0);
            a[0] =
                (0..order).map(|j| a[1][j] + a[order - 1][j] + power(digits + 8).recip()).collect();
        }
        Family::NearlySymmetric => {
            (0..order).for_each(|i| {
                a[i][i] = 16.0 * if i == 1 { 1.0 } else { power(8) * 4f64.powi(digits) }
            });
        }
        Family::Bordered => {
            let scale = power(digits / 2).recip();
            a = table(order, order, |i, j| match (i == 0, j == 0) {
                (true, true) => 0.0,
                (false, false) => scale * laplacian[i][j],
                _ => 1.0,
            });
        }
        Family::Dominant | Family::DominantSymmetric => {
            a = if family == Family::Dominant { a } else { mirrored };
            (0..order).for_each(|i| {
                a[i][i] = 1.0 + 2.0 * a[i].iter().map(|entry| entry.abs()).sum::<f64>()
            });
        }
    }
    a
}

impl Problem {
    /// With `is_symmetric`, rows and columns are scaled alike.
    pub fn new(seed: u64, family: Family, is_symmetric: bool) -> Self {
        let mut rng = StdRng::seed_from_u64(seed);
        let (order, is_single) = (rng.random_range(2..10), rng.random_bool(0.4));
        let base = unscaled(&mut rng, family, order, if is_single { 24 } else { 53 });
        // Single precision has no room for the derivatives of a matrix with wider scales.
        let bits: f64 = [
            0.0,
            4.0,
            12.0,
            if is_single { 15.0 } else { 60.0 },
            if is_single { 7.0 } else { 60.0 },
        ][rng.random_range(0..5)];
        let (is_exact, sides) = (rng.random_bool(0.5), rng.random_range(0..4));
        let [rows, columns] = [0, 1].map(|side| {
            let mut exponent =
                || rng.random_range(-bits..=bits) * f64::from(is_symmetric || sides != side);
            (0..order)
                .map(|_| exponent())
                .map(|e| if is_exact { e.round() } else { e }.exp2())
                .collect::<Vec<_>>()
        });
        let columns = if is_symmetric || sides == 2 { rows.clone() } else { columns };
        let rounded = |x: f64| if is_single { f64::from(x as f32) } else { x };
        let [b, g] = [&rows, &columns].map(|scales| {
            let (is_scaled, density) = (rng.random_bool(0.7), rng.random_range(0.2..1.0));
            table(order, 1, |i, _| {
                let own = f64::from(rng.random_range(-9..10)) * f64::from(rng.random_bool(density));
                rounded(own * if is_scaled { scales[i] } else { 1.0 })
            })
        });
        Self {
            a: table(order, order, |i, j| rounded(base[i][j] * (rows[i] * columns[j]))),
            b,
            g,
            dtype: if is_single { DType::F32 } else { DType::F64 },
            layout: [Layout::Coo, Layout::Csr, Layout::Csc][rng.random_range(0..3)],
        }
    }

    pub fn epsilon(&self) -> f64 {
        if self.dtype == DType::F32 { f32::EPSILON.into() } else { f64::EPSILON }
    }

    pub fn dense(&self, rows: &Rows) -> Result<Tensor> {
        Tensor::from_slice(&rows.concat(), &[rows.len(), rows[0].len()])?.to_dtype(self.dtype)
    }

    pub fn matrix(&self) -> Result<SparseTensor> {
        self.dense(&self.a)?.to_sparse(self.layout)
    }

    /// `rows` where the matrix has an entry, and zero elsewhere.
    pub fn on_pattern(&self, rows: &Rows) -> Rows {
        table(rows.len(), rows.len(), |i, j| if self.a[i][j] == 0.0 { 0.0 } else { rows[i][j] })
    }
}

pub fn rows_of(tensor: &Tensor) -> Result<Rows> {
    let elements = tensor.to_dtype(DType::F64)?.to_vec::<f64>()?;
    Ok(elements.chunks(tensor.shape()[1]).map(<[f64]>::to_vec).collect())
}
