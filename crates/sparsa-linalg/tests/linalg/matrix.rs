//! Test matrices, held in the widest type and run in any.

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use sparsa_base::element::{Complex32, Complex64 as C};
use sparsa_base::pattern::{Entries, IndexSlice};
use sparsa_base::{Context, DType, Element, Input, Layout, Operand, Output, Pattern, Result};
use sparsa_core::ops::Planned;
use sparsa_core::program::{Inputs, Residuals};
use sparsa_linalg::{DeterminantSign, LogDet, MatrixKernel, Method, SelectedInverse, Solve};

pub const TYPES: [DType; 4] = [DType::F32, DType::F64, DType::C64, DType::C128];

/// A bound on relative errors of well conditioned problems.
pub fn tolerance(dtype: DType) -> f64 {
    if matches!(dtype, DType::F32 | DType::C64) { 1e-4 } else { 1e-12 }
}

pub fn random(len: usize, dtype: DType, seed: u64) -> Vec<C> {
    let mut rng = StdRng::seed_from_u64(seed);
    let mut part = || f64::from(rng.random_range(-1.0f32..1.0));
    (0..len).map(|_| C::new(part(), if dtype.is_complex() { part() } else { 0.0 })).collect()
}

pub fn largest(numbers: impl IntoIterator<Item = C>) -> f64 {
    numbers.into_iter().map(C::norm).max_by(f64::total_cmp).unwrap_or(0.0)
}

pub fn assert_close(found: &[C], expected: &[C], tolerance: f64) {
    assert_eq!(found.len(), expected.len());
    let gap = largest(found.iter().zip(expected).map(|(found, expected)| found - expected));
    assert!(gap <= tolerance * largest(expected.iter().copied()), "off by {gap:e}");
}

/// The first step of type `K` in a planned program.
pub fn primitive<K: MatrixKernel>(planned: &Planned) -> K {
    planned.program.steps().iter().find_map(|step| step.as_primitive::<K>().cloned()).unwrap()
}

/// The selected inverse from the factors that `kernel` uses.
pub fn inverse_with(kernel: &impl MatrixKernel) -> SelectedInverse {
    SelectedInverse::new(kernel.solver().clone())
}

/// Prepares the matrices with the values `arrays[0]`, and runs `kernel` on them.
pub fn prepare_and_run(
    ctx: &Context,
    kernel: &impl MatrixKernel,
    arrays: &[Input],
    out: Output,
) -> Result<()> {
    let residuals = &Residuals::default();
    let states = &kernel.solver().prepare(ctx, &arrays[..1], residuals)?;
    kernel.run(ctx, Inputs { arrays, states, residuals }, vec![out]).map(drop)
}

/// Runs `primitive` in `dtype` on inputs that come with their shapes.
pub fn run(
    primitive: &impl MatrixKernel,
    dtype: DType,
    inputs: &[(&[C], &[usize])],
) -> Result<Vec<C>> {
    fn typed<T: Element>(
        primitive: &impl MatrixKernel,
        inputs: &[(&[C], &[usize])],
        narrow: fn(&C) -> T,
        widen: fn(T) -> C,
    ) -> Result<Vec<C>> {
        let data: Vec<Vec<T>> = inputs.iter().map(|x| x.0.iter().map(narrow).collect()).collect();
        let shapes: Vec<_> = inputs.iter().map(|input| input.1).collect();
        let views = data.iter().zip(&shapes).map(|(data, shape)| Input::new(data, shape).unwrap());
        let shape = primitive.output_shape(&shapes)?;
        let mut out = vec![narrow(&C::from(f64::NAN)); shape.iter().product()];
        // A small grain makes even small problems take the threaded paths.
        let ctx = Context { grain: 64, ..Context::default() };
        let views: Vec<_> = views.collect();
        prepare_and_run(&ctx, primitive, &views, Output::new(&mut out, &shape)?)?;
        Ok(out.into_iter().map(widen).collect())
    }
    match dtype {
        DType::F32 => typed(primitive, inputs, |z| z.re as f32, |x| f64::from(x).into()),
        DType::F64 => typed(primitive, inputs, |z| z.re, C::from),
        DType::C64 => typed(
            primitive,
            inputs,
            |z| Complex32::new(z.re as f32, z.im as f32),
            |z| C::new(z.re.into(), z.im.into()),
        ),
        _ => typed(primitive, inputs, |z| *z, C::from),
    }
}

#[derive(Clone)]
pub struct Matrix {
    pub pattern: Pattern,
    pub values: Vec<C>,
    pub dtype: DType,
}

impl Matrix {
    /// Duplicates are summed.
    pub fn new(order: usize, dtype: DType, layout: Layout, entries: &[(usize, usize, C)]) -> Self {
        let (rows, cols): (Vec<_>, Vec<_>) = entries.iter().map(|e| (e.0, e.1)).unzip();
        let coords = [IndexSlice::Usize(&rows), IndexSlice::Usize(&cols)];
        let positions =
            Entries::validate(&Context::alone(), &[order; 2], &coords, entries.len()).unwrap();
        let (pattern, slots) =
            Pattern::from_entries(&Context::default(), &positions, layout.into()).unwrap();
        let mut values = vec![C::ZERO; pattern.nnz()];
        slots
            .pairs(&Context::alone())
            .unwrap()
            .for_each(|(entry, slot)| values[slot] += entries[entry].2);
        Self { pattern, values, dtype }
    }

    /// Stores every entry, in double precision.
    pub fn full<const N: usize>(rows: [[f64; N]; N]) -> Self {
        let entries: Vec<_> =
            (0..N * N).map(|k| (k / N, k % N, rows[k / N][k % N].into())).collect();
        Self::new(N, DType::F64, Layout::Csr, &entries)
    }

    /// A diagonally dominant matrix with about `degree` more entries in a row.
    pub fn dominant(order: usize, degree: usize, hermitian: bool, dtype: DType) -> Self {
        let (mut rng, mut entries) = (StdRng::seed_from_u64(order as u64), Vec::new());
        for value in random(order * degree, dtype, 1) {
            let [row, col] = [(); 2].map(|()| rng.random_range(0..order));
            let weight = C::from(value.norm());
            entries.extend([(row, col, value), (row, row, weight), (col, col, weight)]);
            entries.extend(hermitian.then_some((col, row, value.conj())));
        }
        entries.extend((0..order).map(|k| (k, k, C::ONE)));
        Self::new(order, dtype, [Layout::Csr, Layout::Csc, Layout::Coo][order % 3], &entries)
    }

    /// This matrix with each entry replaced by those that `change` gives.
    pub fn map<I>(&self, change: impl FnMut((usize, usize, C)) -> I) -> Self
    where
        I: IntoIterator<Item = (usize, usize, C)>,
    {
        let entries: Vec<_> = self.entries().into_iter().flat_map(change).collect();
        Self::new(self.order(), self.dtype, self.pattern.layout(), &entries)
    }

    pub fn order(&self) -> usize {
        self.pattern.shape()[0]
    }

    pub fn entries(&self) -> Vec<(usize, usize, C)> {
        let at = self.pattern.entries(&Context::alone()).unwrap();
        self.values
            .iter()
            .enumerate()
            .map(|(k, &value)| (at.at(0, k), at.at(1, k), value))
            .collect()
    }

    pub fn solver(&self, method: Method) -> Result<Solve> {
        let rhs = Operand::Dense(vec![self.order()]);
        Ok(primitive(&sparsa_linalg::ops::solve(
            &Context::default(),
            &self.pattern.clone().into(),
            &rhs,
            method.into(),
            Default::default(),
        )?))
    }

    pub fn apply(&self, solver: &Solve, b: &[C]) -> Result<Vec<C>> {
        let (nnz, shape) = ([self.values.len()], [self.order(), b.len() / self.order()]);
        run(solver, self.dtype, &[(&self.values, &nnz), (b, &shape)])
    }

    pub fn solve(&self, method: Method) -> Result<Vec<C>> {
        self.apply(&self.solver(method)?, &random(self.order(), self.dtype, 2))
    }

    pub fn slogdet(&self) -> Result<[C; 2]> {
        let planned = &sparsa_linalg::ops::slogdet(
            &Context::default(),
            &self.pattern.clone().into(),
            Default::default(),
        )?;
        Ok([
            self.scalar(&primitive::<DeterminantSign>(planned))?,
            self.scalar(&primitive::<LogDet>(planned))?,
        ])
    }

    pub fn logdet(&self) -> Result<C> {
        self.scalar(&primitive::<LogDet>(&sparsa_linalg::ops::logdet(
            &Context::default(),
            &self.pattern.clone().into(),
            Default::default(),
        )?))
    }

    fn scalar(&self, primitive: &impl MatrixKernel) -> Result<C> {
        Ok(run(primitive, self.dtype, &[(&self.values, &[self.values.len()])])?[0])
    }

    /// The larger of `‖b − A x‖ / (‖A‖ ‖x‖ + ‖b‖)` for this matrix and for its transpose.
    pub fn backward_error(&self, solver: &Solve, width: usize) -> f64 {
        let (b, entries) = (random(self.order() * width, self.dtype, 3), self.entries());
        let errors = [false, true].map(|transposed| {
            let solver = if transposed { solver.transposed() } else { solver.clone() };
            let x = self.apply(&solver, &b).unwrap();
            let (mut residual, mut sums) = (b.clone(), vec![C::ZERO; self.order()]);
            for &(row, col, value) in &entries {
                let (row, col) = if transposed { (col, row) } else { (row, col) };
                sums[row] += value.norm();
                (0..width).for_each(|k| residual[row * width + k] -= value * x[col * width + k]);
            }
            largest(residual) / (largest(sums) * largest(x) + largest(b.clone()))
        });
        largest(errors.map(C::from))
    }

    /// The diagonal of `A A⁻¹`, which reads the inverse on the transposed pattern only.
    pub fn identity_diagonal(&self, solver: &Solve) -> Vec<C> {
        let inverse =
            run(&inverse_with(solver), self.dtype, &[(&self.values, &[self.values.len()])]);
        let mut diagonal = vec![C::ZERO; self.order()];
        self.entries().iter().zip(inverse.unwrap()).for_each(|(e, z)| diagonal[e.0] += e.2 * z);
        diagonal
    }

    /// The rows of the inverse and the logarithm of the determinant, by dense elimination.
    pub fn eliminate(&self) -> (Vec<Vec<C>>, C) {
        let (order, mut log) = (self.order(), C::ZERO);
        let mut rows = vec![vec![C::ZERO; 2 * order]; order];
        self.entries().into_iter().for_each(|(row, col, value)| rows[row][col] = value);
        (0..order).for_each(|k| rows[k][order + k] = C::ONE);
        for k in 0..order {
            let size = |row: &usize| rows[*row][k].norm();
            let best = (k..order).max_by(|a, b| size(a).total_cmp(&size(b))).unwrap();
            rows.swap(k, best);
            log += (if best == k { rows[k][k] } else { -rows[k][k] }).ln();
            let pivot: Vec<_> = rows[k].iter().map(|value| value / rows[k][k]).collect();
            for row in rows.iter_mut().filter(|row| row[k] != C::ZERO) {
                let factor = row[k];
                row.iter_mut().zip(&pivot).skip(k).for_each(|(own, by)| *own -= factor * by);
            }
            rows[k] = pivot;
        }
        (rows.into_iter().map(|row| row[order..].to_vec()).collect(), log)
    }
}
