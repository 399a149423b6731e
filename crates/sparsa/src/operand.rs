//! What operations accept: dense tensors, sparse tensors and plain numbers.

use sealed::Value;
use sparsa_base::{Operand as Planned, Structure};

use crate::{Complex32, Complex64, DType, Error, Pattern, Result, SparseTensor, Tensor, dtype};

/// A tensor that is dense or sparse, as only the run-time arguments of an operation could tell.
///
/// ```
/// # use sparsa::{DType, Layout, SparseTensor};
/// let a = SparseTensor::eye(3, 3, DType::F32, Layout::Csr)?;
/// let row = a.index(1)?.sparse()?;
/// let degrees = a.sum(1)?.dense()?;
/// assert_eq!((row.nnz(), degrees.shape()), (1, &[3][..]));
/// # Ok::<(), sparsa::Error>(())
/// ```
#[derive(Debug, Clone)]
pub enum AnyTensor {
    /// A dense tensor.
    Dense(Tensor),
    /// A sparse tensor.
    Sparse(SparseTensor),
}

fn wrong_kind(expected: &'static str) -> Error {
    Error::operand("the tensor", expected).during(expected)
}

impl AnyTensor {
    /// The dense tensor; a sparse one is an error.
    pub fn dense(self) -> Result<Tensor> {
        if let Self::Dense(dense) = self { Ok(dense) } else { Err(wrong_kind("dense")) }
    }

    /// The sparse tensor; a dense one is an error.
    pub fn sparse(self) -> Result<SparseTensor> {
        if let Self::Sparse(sparse) = self { Ok(sparse) } else { Err(wrong_kind("sparse")) }
    }

    /// The tensor, made dense if it is not.
    pub fn to_dense(&self) -> Result<Tensor> {
        match self {
            Self::Dense(dense) => Ok(dense.unchanged()),
            Self::Sparse(sparse) => sparse.to_dense(),
        }
    }

    /// The size of each dimension.
    pub fn shape(&self) -> &[usize] {
        match self {
            Self::Dense(dense) => dense.shape(),
            Self::Sparse(sparse) => sparse.shape(),
        }
    }

    /// The stored values of a sparse tensor, or all of a dense one.
    pub fn values(&self) -> &Tensor {
        match self {
            Self::Dense(dense) => dense,
            Self::Sparse(sparse) => sparse.values(),
        }
    }

    pub(crate) fn structure(&self) -> Option<&Structure> {
        if let Self::Sparse(sparse) = self { Some(&sparse.structure) } else { None }
    }

    /// A tensor with this structure, dense or sparse, and other values of the same shape.
    pub(crate) fn replaced(&self, values: Tensor) -> Self {
        match self {
            Self::Dense(_) => values.into(),
            Self::Sparse(sparse) => sparse.replaced(values).into(),
        }
    }

    /// What a planner needs to know.
    pub(crate) fn planned(&self) -> Planned {
        let dense = || Planned::Dense(self.shape().to_vec());
        self.structure().cloned().map_or_else(dense, Planned::Sparse)
    }
}

impl From<Tensor> for AnyTensor {
    fn from(dense: Tensor) -> Self {
        Self::Dense(dense)
    }
}

impl From<SparseTensor> for AnyTensor {
    fn from(sparse: SparseTensor) -> Self {
        Self::Sparse(sparse)
    }
}

/// A dense tensor, a sparse tensor or a number, by value or by reference.
///
/// A number takes the tensor's element type unless it is of a wider kind: an `f32` tensor times
/// `2.0_f64` is `f32`, and so is an integer tensor times `2.0_f64`.
pub trait Operand: sealed::Operand {}

/// A dense tensor or a number, by value or by reference.
#[diagnostic::on_unimplemented(
    note = "to multiply by a sparse tensor, put it first; to divide by one, use `to_dense`"
)]
pub trait DenseOperand: Operand {}

/// A sparse tensor or a number, by value or by reference.
#[diagnostic::on_unimplemented(
    note = "with a dense tensor the result is dense; use `to_dense` first"
)]
pub trait SparseOperand: Operand {}

/// A dense or sparse tensor, by value or by reference.
#[diagnostic::on_unimplemented(
    note = "adding a number would fill a sparse tensor; use `map_values` to change the stored \
            values only, or `to_dense` first"
)]
pub trait TensorOperand: Operand {
    /// The type itself, without the reference.
    type Owned: sealed::Outcome;
}

/// Something with stored positions: a [`SparseTensor`] or a [`Pattern`]. As the `mask` of an operation, a
/// boolean tensor also masks out the positions at which it stores `false`.
pub trait Mask: sealed::Mask {}

pub(crate) mod sealed {
    use super::{AnyTensor, Result, Structure};

    pub struct Value {
        pub tensor: AnyTensor,
        /// Whether it was a plain number.
        pub number: bool,
    }

    pub trait Operand {
        #[doc(hidden)]
        fn value(&self) -> Result<Value>;
    }

    pub trait Outcome: Sized {
        #[doc(hidden)]
        fn from_any(tensor: AnyTensor) -> Result<Self>;

        #[doc(hidden)]
        fn into_any(self) -> AnyTensor;
    }

    pub trait Mask {
        #[doc(hidden)]
        fn structure(&self) -> Structure;

        #[doc(hidden)]
        fn tensor(&self) -> Option<AnyTensor> {
            None
        }
    }
}

impl Value {
    /// The type of a result from both.
    pub(crate) fn promoted(&self, other: &Self) -> DType {
        let [own, others] = [self, other].map(|value| value.tensor.values().dtype());
        match (self.number, other.number) {
            (false, false) => dtype::promote(own, others),
            (false, true) => dtype::promote_number(own, others),
            (true, false) => dtype::promote_number(others, own),
            (true, true) => dtype::promote_number(DType::Bool, dtype::promote(own, others)),
        }
    }
}

pub(crate) fn any_tensors(operands: &[impl Operand]) -> Result<Vec<AnyTensor>> {
    operands.iter().map(|operand| Ok(operand.value()?.tensor)).collect()
}

impl<T: Operand> Operand for &T {}
impl<T: DenseOperand> DenseOperand for &T {}
impl<T: SparseOperand> SparseOperand for &T {}
impl<T: TensorOperand> TensorOperand for &T {
    type Owned = T::Owned;
}
impl<T: Operand> sealed::Operand for &T {
    fn value(&self) -> Result<Value> {
        (**self).value()
    }
}

macro_rules! numbers {
    ($($type:ty),+) => {$(
        impl Operand for $type {}
        impl DenseOperand for $type {}
        impl SparseOperand for $type {}
        impl sealed::Operand for $type {
            fn value(&self) -> Result<Value> {
                Ok(Value { tensor: Tensor::from_slice(&[*self], &[])?.into(), number: true })
            }
        }
    )+};
}

numbers!(bool, i32, i64, f32, f64, Complex32, Complex64);

macro_rules! tensors {
    ($($type:ty: $from_any:expr;)+) => {$(
        impl Operand for $type {}
        impl TensorOperand for $type {
            type Owned = Self;
        }
        impl sealed::Operand for $type {
            fn value(&self) -> Result<Value> {
                Ok(Value { tensor: self.clone().into(), number: false })
            }
        }
        impl sealed::Outcome for $type {
            fn from_any(tensor: AnyTensor) -> Result<Self> {
                $from_any(tensor)
            }

            fn into_any(self) -> AnyTensor {
                self.into()
            }
        }
    )+};
}

tensors! {
    Tensor: AnyTensor::dense;
    SparseTensor: SparseTensor::storing_all;
    AnyTensor: Ok;
}

impl DenseOperand for Tensor {}
impl SparseOperand for SparseTensor {}

impl Mask for SparseTensor {}
impl sealed::Mask for SparseTensor {
    fn structure(&self) -> Structure {
        self.structure.clone()
    }

    fn tensor(&self) -> Option<AnyTensor> {
        Some(self.clone().into())
    }
}

impl Mask for Pattern {}
impl sealed::Mask for Pattern {
    fn structure(&self) -> Structure {
        self.0.clone().into()
    }
}
