//! Linear operations. Each is its own tangent rule, and its reverse rule is its adjoint.

use sparsa_base::{DType, shape};

use crate::array::Array;
use crate::engine::{Application, DenseOp, Dependence, Reverse, apply, per_input, sum_of_terms};
use crate::{Result, Tensor, dtype};

/// A function of one tensor that is linear over the real numbers.
#[derive(Clone)]
pub(crate) enum Linear {
    Reshape(Vec<usize>),
    Permute(Vec<usize>),
    /// Broadcasts to a shape of the same rank.
    Expand(Vec<usize>),
    /// Sums over the axes at which a shape of the same rank has size 1.
    Sum(Vec<usize>),
    /// Running sums along an axis, from its start or `backwards`.
    Cumsum {
        axis: usize,
        backwards: bool,
    },
    Cast(DType),
    Negate,
    Conjugate,
    /// Complex numbers as a last axis of two reals.
    AsReal,
    AsComplex,
}

impl Linear {
    pub fn apply(&self, input: &Tensor) -> Result<Tensor> {
        let idle = match self {
            Self::Reshape(shape) | Self::Expand(shape) | Self::Sum(shape) => shape == input.shape(),
            Self::Permute(order) => order.is_sorted(),
            Self::Cast(dtype) => *dtype == input.dtype(),
            Self::Conjugate => !input.dtype().is_complex(),
            _ => false,
        };
        if idle { Ok(input.unchanged()) } else { apply(self, std::slice::from_ref(input)) }
    }

    fn adjoint(&self, input: &Tensor) -> Self {
        let shape = || input.shape().to_vec();
        match self {
            Self::Reshape(_) => Self::Reshape(shape()),
            Self::Permute(order) => Self::Permute(shape::inverse(order)),
            Self::Expand(_) => Self::Sum(shape()),
            Self::Sum(_) => Self::Expand(shape()),
            &Self::Cumsum { axis, backwards } => Self::Cumsum { axis, backwards: !backwards },
            Self::Cast(_) => Self::Cast(input.dtype()),
            Self::Negate | Self::Conjugate => self.clone(),
            Self::AsReal => Self::AsComplex,
            Self::AsComplex => Self::AsReal,
        }
    }
}

impl DenseOp for Linear {
    fn dependence(&self) -> Dependence<'_> {
        match self {
            Self::Reshape(_) | Self::Permute(_) => Dependence::Moved,
            &Self::Cumsum { axis, backwards } => Dependence::Cumulative(axis, backwards),
            _ => Dependence::Aligned,
        }
    }

    fn run(&self, inputs: &[Tensor]) -> Result<Array> {
        let input = &inputs[0].array;
        let (own, sizes) = (input.dtype(), input.shape());
        match self {
            Self::Reshape(shape) => input.viewed(own, shape),
            Self::Permute(order) => input.permute(order),
            Self::Expand(shape) => input.expand(shape),
            Self::Sum(shape) => input.sum_to(shape),
            &Self::Cumsum { axis, backwards } => input.cumsum(axis, backwards),
            Self::Cast(dtype) => input.cast(*dtype),
            Self::Negate => input.negate(),
            Self::Conjugate => input.conj(),
            Self::AsReal => input.viewed(dtype::real(own), &[sizes, &[2]].concat()),
            Self::AsComplex => input.viewed(dtype::complex(own), &sizes[..sizes.len() - 1]),
        }
    }

    fn tangent(&self, call: Application, tangents: &[Option<Tensor>]) -> Result<Tensor> {
        sum_of_terms(call, tangents, |_, tangent| self.apply(tangent))
    }

    fn reverse(&self, call: Application, wanted: Vec<bool>) -> Reverse {
        let adjoint = self.adjoint(&call.inputs[0]);
        per_input(wanted, move |_, cotangent| adjoint.apply(cotangent))
    }
}

/// Joins tensors of one type along an axis.
pub(crate) struct Concat {
    pub axis: usize,
    /// The shape of the result.
    pub shape: Vec<usize>,
}

impl DenseOp for Concat {
    fn dependence(&self) -> Dependence<'_> {
        Dependence::Moved
    }

    fn run(&self, inputs: &[Tensor]) -> Result<Array> {
        let parts: Vec<_> = inputs.iter().map(|input| &input.array).collect();
        Array::concat(&parts, self.axis, &self.shape)
    }

    fn tangent(&self, call: Application, tangents: &[Option<Tensor>]) -> Result<Tensor> {
        let parts = tangents.iter().zip(call.inputs);
        let parts = parts.map(|(tangent, x)| tangent.clone().map_or_else(|| x.zeros_like(), Ok));
        apply(self, &parts.collect::<Result<Vec<_>>>()?)
    }

    fn reverse(&self, call: Application, wanted: Vec<bool>) -> Reverse {
        let (axis, mut bounds) = (self.axis, vec![0]);
        for input in call.inputs {
            bounds.push(bounds[bounds.len() - 1] + input.shape()[axis]);
        }
        per_input(wanted, move |part, cotangent| {
            cotangent.narrow(axis as i64, bounds[part], bounds[part + 1] - bounds[part])
        })
    }
}
