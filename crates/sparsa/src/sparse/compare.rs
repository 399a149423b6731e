//! Comparisons, logic, and choosing between tensors.

use sparsa_base::Context;
use sparsa_base::error::named;
use sparsa_core::ops;
use sparsa_core::ops::Branch;

use crate::operand::sealed::{Operand as Sealed, Outcome, Value};
use crate::planned::plan_and_run;
use crate::{
    AnyTensor, Complex64, DType, DenseOperand, Dims, Error, ErrorKind, Layout, Operand, Result,
    SparseOperand, SparseTensor, Tensor, TensorOperand, dtype,
};

/// Each method applies that of [`Tensor`] with its name.
macro_rules! pairwise {
    ($($(#[$doc:meta])+ $name:ident;)+) => {$(
        $(#[$doc])+
        pub fn $name(&self, other: impl SparseOperand) -> Result<Self> {
            named(stringify!($name), || self.pairwise(&other, |x, y| x.$name(y))?.sparse())
        }
    )+};
}

/// The array of an operand, which keeps a number's part in type promotion.
struct Given {
    array: Tensor,
    number: bool,
}

impl Operand for Given {}
impl DenseOperand for Given {}
impl Sealed for Given {
    fn value(&self) -> Result<Value> {
        Ok(Value { tensor: self.array.clone().into(), number: self.number })
    }
}

fn need_boolean(argument: &'static str, tensor: &AnyTensor) -> Result<()> {
    match tensor.values().dtype() {
        DType::Bool => Ok(()),
        other => Err(Error::dtype(argument, other, "bool is needed")),
    }
}

fn is_zero(number: &Tensor) -> Result<bool> {
    Ok(number.item::<Complex64>()? == Complex64::ZERO)
}

/// Against a number a result has this pattern, and against a sparse tensor the union of both. A
/// result that would not be zero, or false, where nothing is stored is
/// an error of the kind [`ErrorKind::NotSparse`].
///
/// ```
/// # use sparsa::{Layout, Tensor};
/// let a = Tensor::new([[0.0, 2.0], [-3.0, 0.0]])?.to_sparse(Layout::Csr)?;
/// assert_eq!(a.filter(a.gt(0)?)?.nnz(), 1);
/// assert!(a.ge(0).is_err());
/// # Ok::<(), sparsa::Error>(())
/// ```
impl SparseTensor {
    /// Both tensors on the union of their patterns.
    fn paired(&self, other: &Self) -> Result<[Self; 2]> {
        let [left, right] = [(self, other, false), (other, self, true)].map(|(own, mask, side)| {
            let pair = (&own.structure, &mask.structure);
            own.planned(ops::pair_up(&Context::default(), pair, side, false))
        });
        Ok([left?, right?])
    }

    fn pairwise(
        &self,
        other: &dyn Sealed,
        f: impl Fn(&Tensor, Given) -> Result<Tensor>,
    ) -> Result<AnyTensor> {
        let Value { tensor, number } = other.value()?;
        let f = |x: &Tensor, array: Tensor| f(x, Given { array, number });
        let (unstored, like, beside) = match tensor {
            AnyTensor::Dense(other) if number => (other.clone(), self.clone(), other),
            AnyTensor::Dense(other) => return Ok(f(&self.to_dense()?, other)?.into()),
            AnyTensor::Sparse(other) => {
                let [left, right] = self.paired(&other)?;
                (Tensor::zeros(&[], other.dtype())?, left, right.values)
            }
        };
        if !is_zero(&f(&Tensor::zeros(&[], self.dtype())?, unstored)?)? {
            return Err(ErrorKind::NotSparse.into());
        }
        Ok(like.replaced(f(&like.values, beside)?).into())
    }

    pairwise! {
        /// Where `self == other`, as booleans. For whole tensors see [`equal`](Self::equal).
        eq;
        /// Where `self != other`, as booleans.
        ne;
        /// Where `self < other`, as booleans.
        lt;
        /// Where `self <= other`, as booleans.
        le;
        /// Where `self > other`, as booleans.
        gt;
        /// Where `self >= other`, as booleans.
        ge;
        /// The greater of each pair of elements. A tie shares the derivative equally.
        maximum;
        /// The lesser of each pair of elements. A tie shares the derivative equally.
        minimum;
    }

    fn truths(&self, other: &dyn Sealed) -> Result<(Self, AnyTensor)> {
        let other = other.value()?.tensor;
        Ok((self.to_dtype(DType::Bool)?, other.replaced(other.values().to_dtype(DType::Bool)?)))
    }

    /// Where neither is zero, on the pattern that [`mul`](Self::mul) gives.
    pub fn logical_and(&self, other: impl TensorOperand) -> Result<Self> {
        named("logical_and", || self.truths(&other).and_then(|(own, other)| own.mul(other)))
    }

    /// Where either is not zero.
    pub fn logical_or<R: TensorOperand>(&self, other: R) -> Result<R::Owned> {
        named("logical_or", || {
            Outcome::from_any(self.truths(&other).and_then(|(own, other)| own.add(other))?)
        })
    }

    /// Where exactly one is not zero.
    pub fn logical_xor<R: TensorOperand>(&self, other: R) -> Result<R::Owned> {
        named("logical_xor", || {
            Outcome::from_any(
                self.truths(&other)
                    .and_then(|(own, other)| own.pairwise(&other, |x, y| x.ne(y)))?,
            )
        })
    }

    /// Whether `other` has this shape and these elements, whatever its layout and pattern.
    pub fn equal(&self, other: impl TensorOperand) -> Result<bool> {
        named("equal", || {
            let other = other.value()?.tensor;
            Ok(other.shape() == self.shape()
                && is_zero(&self.pairwise(&other, |x, y| x.ne(y))?.values().sum(..)?)?)
        })
    }

    /// Whether `abs(self - other) <= atol + rtol * abs(other)` holds everywhere. An infinity is close to
    /// itself alone, and NaN to nothing.
    pub fn allclose(&self, other: impl TensorOperand, rtol: f64, atol: f64) -> Result<bool> {
        named("allclose", || {
            if !(rtol >= 0.0 && atol >= 0.0) {
                return Err(Error::value("a tolerance", rtol.min(atol), "it must be at least 0"));
            }
            let is_far = |x: &Tensor, Given { array: y, .. }| {
                let wide = dtype::promote(DType::F64, dtype::promote(x.dtype(), y.dtype()));
                let (x, y) = (x.detach().to_dtype(wide)?, y.detach().to_dtype(wide)?);
                let distance = x.sub(&y)?.abs()?;
                let near = distance
                    .le(y.abs()?.mul(rtol)?.add(atol)?)?
                    .mul(distance.lt(f64::INFINITY)?)?;
                near.add(x.eq(y)?)?.logical_not()
            };
            is_zero(&self.pairwise(&other, is_far)?.values().sum(..)?)
        })
    }

    /// How many elements over `dims` are not zero, as `i64`. Stored zeros do not count.
    pub fn count_nonzero<D: Dims>(&self, dims: D) -> Result<D::Reduced> {
        named("count_nonzero", || self.to_dtype(DType::Bool)?.sum(dims))
    }

    /// Whether any element over `dims` is not zero.
    pub fn any<D: Dims>(&self, dims: D) -> Result<D::Reduced> {
        named("any", || truth_of(self.to_dtype(DType::Bool)?.sum(dims)?))
    }

    /// Whether no element over `dims` is zero, and so none is unstored.
    pub fn all<D: Dims>(&self, dims: D) -> Result<D::Reduced> {
        named("all", || truth_of(self.to_dtype(DType::Bool)?.prod(dims)?))
    }

    /// `yes` where this boolean tensor is true and `no` elsewhere, with broadcasting: PyTorch's `where`.
    /// Of the numbers, `no` may only be 0.
    pub fn if_else(&self, yes: impl Operand, no: impl SparseOperand) -> Result<Self> {
        named("if_else", || choose(self.clone().into(), [yes.value()?, no.value()?])?.sparse())
    }

    /// `value`, a number or a tensor with no dimension, where the boolean `mask` is true, and this tensor
    /// elsewhere. Unless `value` is the number 0, the pattern grows by that of a sparse mask, or by the
    /// true positions of a dense one.
    pub fn masked_fill(&self, mask: impl TensorOperand, value: impl DenseOperand) -> Result<Self> {
        named("masked_fill", || {
            let (mask, mut value) = (mask.value()?.tensor, value.value()?);
            need_boolean("the mask", &mask)?;
            if !value.tensor.shape().is_empty() {
                return Err(Error::shape("value", value.tensor.shape(), "one number is needed"));
            }
            value.tensor = self.assigned(&value)?;
            let mask = match mask {
                AnyTensor::Dense(dense) if !(value.number && is_zero(value.tensor.values())?) => {
                    dense.to_sparse(Layout::Coo)?.into()
                }
                mask => mask,
            };
            choose(mask, [value, self.value()?])?.sparse()
        })
    }
}

fn truth_of<T: Outcome>(counts: T) -> Result<T> {
    let counts = counts.into_any();
    T::from_any(counts.replaced(counts.values().to_dtype(DType::Bool)?))
}

fn choose(condition: AnyTensor, sides: [Value; 2]) -> Result<AnyTensor> {
    need_boolean("the condition", &condition)?;
    let common = sides[0].promoted(&sides[1]);
    let branch = |side: &Value| match side.number {
        true => {
            is_zero(side.tensor.values()).map(|is| if is { Branch::Zero } else { Branch::Number })
        }
        false => Ok(Branch::Tensor),
    };
    let branches = [branch(&sides[0])?, branch(&sides[1])?];
    let [yes, no] =
        sides.map(|side| side.tensor.values().to_dtype(common).map(|x| side.tensor.replaced(x)));
    plan_and_run(&[condition, yes?, no?], |x| {
        ops::choose(&Context::default(), [&x[0], &x[1], &x[2]], branches)
    })
}
