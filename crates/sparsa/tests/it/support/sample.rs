//! Random tensors in every form, and the comparison of their derivatives with the oracle's.

use std::ops::Range;

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use sparsa::{
    AnyTensor, Complex64 as C, DType, Layout, Result, Rng, SparseTensor, Tensor, jvp, vjp,
};

use crate::support::oracle::{Nd, Twin, disagreement, zip};

/// Which dimensions of a tensor are sparse, and how they are stored.
#[derive(Debug, Clone)]
pub struct Form {
    pub dims: Range<usize>,
    pub layout: Layout,
    pub blocksize: [usize; 2],
}

impl Form {
    /// Every run of sparse dimensions, in every layout that it can have.
    pub fn all(shape: &[usize]) -> Vec<Self> {
        let runs = (0..shape.len())
            .flat_map(|start| (start + 1..=shape.len()).rev().map(move |end| start..end));
        let mut forms = Vec::new();
        for dims in runs.chain(shape.is_empty().then_some(0..0)) {
            for &layout in if dims.len() == 2 { Layout::ALL } else { &[Layout::Coo] } {
                let side = |axis: usize| {
                    let sides = if layout == Layout::Bsr { [2, 3] } else { [3, 2] };
                    sides.into_iter().find(|side| shape[dims.start + axis].is_multiple_of(*side))
                };
                let blocksize = [0, 1]
                    .map(|axis| layout.is_blocked().then(|| side(axis)).flatten().unwrap_or(1));
                forms.push(Self { dims: dims.clone(), layout, blocksize });
            }
        }
        forms
    }
}

/// Where the numbers of a tensor lie.
#[derive(Clone, Copy, PartialEq)]
pub enum Domain {
    Any,
    Positive,
    /// Inside the unit circle.
    Small,
    AboveOne,
}

pub struct Sampler {
    choices: Xoshiro256PlusPlus,
    numbers: Rng,
    pub dtype: DType,
    pub domain: Domain,
}

impl Sampler {
    pub fn new(seed: u64, dtype: DType, domain: Domain) -> Self {
        Self {
            choices: Xoshiro256PlusPlus::seed_from_u64(seed),
            numbers: Rng::new(!seed),
            dtype,
            domain,
        }
    }

    pub fn below(&mut self, bound: usize) -> usize {
        self.choices.random_range(0..bound)
    }

    pub fn pick<T: Clone>(&mut self, items: &[T]) -> T {
        items[self.below(items.len())].clone()
    }

    pub fn dense(&mut self, shape: &[usize]) -> Result<Tensor> {
        let whole = !self.dtype.is_float() && !self.dtype.is_complex();
        let range = match self.domain {
            Domain::Any if matches!(self.dtype, DType::Bool | DType::U8) => 0.0..3.0,
            Domain::Any => -2.0..2.0,
            Domain::Small if whole => 0.0..1.0,
            Domain::Small => -0.6..0.6,
            Domain::Positive if !whole => 0.5..2.0,
            Domain::Positive | Domain::AboveOne => 1.2..3.0,
        };
        let drawn = if whole { DType::I64 } else { self.dtype };
        self.numbers.uniform(shape, range, drawn)?.to_dtype(self.dtype)
    }

    /// A tensor that stores about half of the positions of its first corner, of shape `corner`.
    pub fn sparse_in(
        &mut self,
        shape: &[usize],
        corner: &[usize],
        form: &Form,
    ) -> Result<SparseTensor> {
        let Form { dims, layout, blocksize } = form.clone();
        let sides = if layout.is_blocked() { blocksize.to_vec() } else { vec![1; dims.len()] };
        let grid: Vec<_> =
            corner[dims.clone()].iter().zip(&sides).map(|(size, side)| size / side).collect();
        let cells: Vec<_> =
            sparsa::ndarray::indices(&grid[..]).into_iter().filter(|_| self.below(5) < 3).collect();
        let coords: Vec<Vec<usize>> = (0..dims.len())
            .map(|dim| cells.iter().map(|cell| cell[dim] * sides[dim]).collect())
            .collect();
        let marks = SparseTensor::coo(
            &coords,
            &Tensor::ones(&[cells.len()], DType::F32)?,
            Some(&shape[dims.clone()]),
        )?;
        let marks = marks.to_sparse_blocks(layout, blocksize)?;
        let values = self
            .dense(&[&shape[..dims.start], marks.values().shape(), &shape[dims.end..]].concat())?;
        SparseTensor::batched(&marks.pattern(), &values, dims.start)
    }

    pub fn sparse(&mut self, shape: &[usize]) -> Result<SparseTensor> {
        let form = self.pick(&Form::all(shape));
        self.sparse_in(shape, shape, &form)
    }

    /// Other numbers of the tensor's type, on its pattern.
    pub fn like(&mut self, tensor: &AnyTensor) -> Result<AnyTensor> {
        let values = self.numbers.normal(tensor.values().shape(), tensor.values().dtype())?;
        with_values(tensor, values)
    }
}

pub fn with_values(tensor: &AnyTensor, values: Tensor) -> Result<AnyTensor> {
    Ok(match tensor {
        AnyTensor::Sparse(sparse) => sparse.with_values(&values)?.into(),
        AnyTensor::Dense(_) => values.into(),
    })
}

pub fn twins(tensors: &[AnyTensor]) -> Vec<Twin> {
    tensors.iter().map(Twin::of).collect()
}

fn inner_product(left: &Nd, right: &Nd) -> f64 {
    left.iter().zip(right).map(|(x, y)| (x.conj() * y).re).sum()
}

/// Compares both modes of `f` with central differences of `oracle`, along a random direction.
pub fn compare_derivatives(
    f: &dyn Fn(&Vec<AnyTensor>) -> Result<AnyTensor>,
    oracle: &dyn Fn(&[Twin]) -> Nd,
    inputs: &Vec<AnyTensor>,
    sampler: &mut Sampler,
) -> Result<Option<String>> {
    const STEP: f64 = 1e-6;
    let directions = inputs.iter().map(|input| sampler.like(input)).collect::<Result<Vec<_>>>()?;
    let (start, along) = (twins(inputs), twins(&directions));
    let moved = |step: f64| {
        let shift =
            |(x, v): (&Twin, &Twin)| Twin { x: &x.x + &v.x * step, stored: x.stored.clone() };
        oracle(&start.iter().zip(&along).map(shift).collect::<Vec<_>>())
    };
    let slope =
        zip(
            &moved(STEP),
            &moved(-STEP),
            |a, b| if a == b { C::ZERO } else { (a - b) / (2.0 * STEP) },
        );
    let (output, tangent) = jvp(f, inputs, &directions)?;
    if let Some(fault) = disagreement(&Twin::of(&tangent).x, &slope, 1e-6) {
        return Ok(Some(format!("forward mode: {fault}")));
    }
    let dtype = output.values().dtype();
    if !dtype.is_float() && !dtype.is_complex() {
        return Ok(None);
    }
    let cotangent = sampler.like(&output)?;
    let gradients = vjp(f, inputs)?.1.apply(&cotangent)?;
    let found: f64 =
        twins(&gradients).iter().zip(&along).map(|(g, v)| inner_product(&g.x, &v.x)).sum();
    let expected = inner_product(&Twin::of(&cotangent).x, &slope);
    let agree = (found - expected).abs() <= 1e-6 * (1.0 + expected.abs());
    Ok((!agree).then(|| format!("reverse mode: found {found}, expected {expected}")))
}
