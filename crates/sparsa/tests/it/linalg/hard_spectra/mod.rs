//! Eigenpairs, singular values, least squares and exponentials of hard matrices are right or are refused, by
//! arithmetic with hundreds of digits.

mod eigenpairs;
mod exponentials;
mod least_squares;
mod precise;

use std::collections::BTreeMap;

use precise::{Rows, table};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use sparsa::{DType, ErrorKind, Result, SparseTensor, Tensor};

/// The random choices of one problem.
struct Draw {
    source: Xoshiro256PlusPlus,
    dtype: DType,
    /// The greatest binary exponent of a scale.
    range: i32,
}

impl Draw {
    /// In single precision the scales leave room for the results and their gradients.
    fn new(seed: u64) -> Self {
        let mut source = Xoshiro256PlusPlus::seed_from_u64(seed);
        let (dtype, ranges) = if source.random() {
            (DType::F64, [0, 10, 30, 60])
        } else {
            (DType::F32, [0, 4, 8, 14])
        };
        Self { range: ranges[source.random_range(0..4)], source, dtype }
    }

    fn is_single(&self) -> bool {
        self.dtype == DType::F32
    }

    fn below(&mut self, end: usize) -> usize {
        self.source.random_range(0..end)
    }

    /// Small integers, of which four in ten are zero.
    fn integers(&mut self, rows: usize, columns: usize) -> Rows {
        table(
            rows,
            columns,
            |_, _| if self.below(10) < 4 { 0.0 } else { self.below(19) as f64 - 9.0 },
        )
    }

    /// Numbers of either sign that single precision holds.
    fn numbers(&mut self, len: usize) -> Vec<f64> {
        (0..len).map(|_| self.source.random_range(-1.0f32..1.0).into()).collect()
    }

    /// Powers of two, with exponents of up to this `part` of the range.
    fn scales(&mut self, len: usize, part: i32) -> Vec<f64> {
        (0..len)
            .map(|_| 2f64.powi(self.source.random_range(-self.range..=self.range) / part))
            .collect()
    }

    /// The largest scale for three in ten, and otherwise 1.
    fn penalties(&mut self, len: usize) -> Vec<f64> {
        (0..len).map(|_| if self.below(10) < 3 { 2f64.powi(self.range) } else { 1.0 }).collect()
    }

    fn rounded(&self, rows: &Rows) -> Rows {
        let round = |number: f64| if self.is_single() { (number as f32).into() } else { number };
        table(rows.len(), rows[0].len(), |i, j| round(rows[i][j]))
    }

    fn vector(&self, numbers: &[f64]) -> Result<Tensor> {
        Tensor::from_slice(numbers, &[numbers.len()])?.to_dtype(self.dtype)
    }

    /// This many `copies` of a matrix, along the diagonal.
    fn matrix(&self, rows: &Rows, copies: usize) -> Result<SparseTensor> {
        let (mut starts, mut columns, mut values, width) =
            (vec![0], Vec::new(), Vec::new(), rows[0].len());
        for (copy, row) in (0..copies).flat_map(|copy| rows.iter().map(move |row| (copy, row))) {
            for (column, &value) in row.iter().enumerate().filter(|entry| *entry.1 != 0.0) {
                columns.push((copy * width + column) as i64);
                values.push(value);
            }
            starts.push(values.len() as i64);
        }
        SparseTensor::csr(
            &starts,
            &columns,
            &self.vector(&values)?,
            Some(&[copies * rows.len(), copies * width]),
        )
    }
}

fn product(left: &Rows, right: &Rows) -> Rows {
    table(left.len(), right[0].len(), |i, j| {
        left[i].iter().zip(right).map(|(own, row)| own * row[j]).sum()
    })
}

fn scaled(rows: &Rows, left: &[f64], right: &[f64]) -> Rows {
    table(left.len(), right.len(), |i, j| left[i] * rows[i][j] * right[j])
}

fn stored(rows: &Rows, values: &Rows) -> Vec<f64> {
    let pairs = rows.iter().flatten().zip(values.iter().flatten());
    pairs.filter(|pair| *pair.0 != 0.0).map(|pair| *pair.1).collect()
}

fn largest<'a>(numbers: impl IntoIterator<Item = &'a f64>) -> f64 {
    numbers.into_iter().fold(0.0, |most, number| number.abs().max(most))
}

/// Whether what was `found` is within what is `allowed` of the `expected` numbers, which may repeat.
fn agrees(found: &Tensor, expected: &[f64], allowed: impl Fn(usize) -> f64) -> Result<bool> {
    let found = found.to_dtype(DType::F64)?.to_vec::<f64>()?;
    let places = (0..expected.len()).cycle();
    Ok(found.iter().zip(places).all(|(found, k)| (found - expected[k]).abs() <= allowed(k)))
}

/// How many results of each kind were right, refused and wrong.
#[derive(Default)]
struct Tally {
    counts: BTreeMap<&'static str, [usize; 3]>,
    faults: Vec<String>,
    problem: String,
}

impl Tally {
    /// Runs `check` on the problems of each of the `families`. None may be wrong, and at most this part of the
    /// results of any kind may be `refused`.
    fn run<F: Copy + std::fmt::Debug>(
        families: &[F],
        [quick, long]: [usize; 2],
        refused: f64,
        check: impl Fn(&mut Self, &mut Draw, F) -> Result<()>,
    ) -> Result<()> {
        let (mut tally, each) = (
            Self::default(),
            if std::env::var_os("SPARSA_EXHAUSTIVE").is_some() { long } else { quick },
        );
        for (seed, &family) in (0..(each * families.len()) as u64).zip(families.iter().cycle()) {
            let mut draw = Draw::new(seed);
            tally.problem = format!("{family:?} {seed} in {} to 2^{}", draw.dtype, draw.range);
            check(&mut tally, &mut draw, family)?;
        }
        println!("right, refused and wrong: {:?}", tally.counts);
        assert!(
            tally.faults.is_empty(),
            "{}",
            tally.faults[..tally.faults.len().min(40)].join("\n")
        );
        assert!(tally.counts.values().all(|own| own[1] as f64 <= 2.0 + refused * own[0] as f64));
        Ok(())
    }

    fn record(&mut self, name: &'static str, is_right: Result<bool>) -> Result<()> {
        let outcome = match is_right {
            Ok(true) => 0,
            Err(error)
                if matches!(
                    error.kind(),
                    ErrorKind::Solver(_) | ErrorKind::NoDerivative { .. }
                ) =>
            {
                1
            }
            is_right => is_right.map(|_| 2)?,
        };
        self.counts.entry(name).or_default()[outcome] += 1;
        self.faults.extend((outcome == 2).then(|| format!("{name} of {}", self.problem)));
        Ok(())
    }
}
