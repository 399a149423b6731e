//! Arithmetic, comparisons and products of dense tensors.

use sparsa_base::error::named;
use sparsa_base::shape;
use sparsa_base::typing::Typing;
use sparsa_core::dense::Arithmetic;
use sparsa_core::ops::{Reduce, product_batch};
use sparsa_core::primitive::product::Extreme;

use crate::array::{Binary, Comparison};
use crate::dense_ops::{Linear, Matmul, Select};
use crate::engine::apply;
use crate::operand::sealed::Operand as Sealed;
use crate::{
    AnyTensor, DType, DenseOperand, Error, Operand, Result, Tensor, TensorOperand, dtype, sparse,
};

/// `left op right`. Only a sum or difference may have a sparse operand.
pub(crate) fn binary(op: Binary, left: &dyn Sealed, right: &dyn Sealed) -> Result<Tensor> {
    let (name, typing) = match op {
        Binary::Add => ("add", Typing::Accumulate),
        Binary::Sub => ("sub", Typing::Accumulate),
        Binary::Mul => ("mul", Typing::Accumulate),
        Binary::Div => ("div", Typing::Fraction),
        Binary::Pow => ("pow", Typing::Accumulate),
        Binary::Atan2 => ("atan2", Typing::Fraction),
        Binary::Extreme(Extreme::Max) => ("maximum", Typing::Accumulate),
        Binary::Extreme(Extreme::Min) => ("minimum", Typing::Accumulate),
    };
    named(name, || {
        let (left, right) = (left.value()?, right.value()?);
        let [working, result] = dtype::typed(typing, left.promoted(&right));
        let (AnyTensor::Dense(x), AnyTensor::Dense(y)) = (&left.tensor, &right.tensor) else {
            let op = if op == Binary::Add { Arithmetic::Add } else { Arithmetic::Sub };
            return sparse::arithmetic(op, [left.tensor, right.tensor])?.dense();
        };
        if op == Binary::Sub {
            need_signs(result)?;
        }
        apply(&op, &[x.to_dtype(working)?, y.to_dtype(working)?])?.to_dtype(result)
    })
}

fn need_signs(dtype: DType) -> Result<()> {
    if dtype != DType::Bool {
        return Ok(());
    }
    Err(Error::dtype("the input", dtype, "booleans have no negatives; use `ne` or `logical_not`"))
}

fn compare(
    name: &'static str,
    comparison: Comparison,
    operands: [&dyn Sealed; 2],
) -> Result<Tensor> {
    named(name, || {
        let values = [operands[0].value()?, operands[1].value()?];
        let common = values[0].promoted(&values[1]);
        // Fractions are rounded to the common type, but an integer outside its range must not wrap.
        let rounded = if dtype::is_differentiable(common) { common } else { DType::I64 };
        let arrays = values.each_ref().map(|x| &x.tensor.values().array);
        let [x, y] = arrays.map(|array| array.cast(rounded)?.cast(common.accumulator()));
        Ok(Tensor::constant(x?.compare(comparison, &y?)?.varying_with(arrays)))
    })
}

macro_rules! binaries {
    ($($(#[$doc:meta])+ $name:ident($operand:ident) = $op:expr;)+) => {$(
        $(#[$doc])+
        pub fn $name(&self, other: impl $operand) -> Result<Self> {
            binary($op, self, &other)
        }
    )+};
}

macro_rules! comparisons {
    ($($name:ident $symbol:literal $comparison:ident $first:literal;)+) => {$(
        #[doc = concat!("Where `self ", $symbol, " other`, as booleans.")]
        pub fn $name(&self, other: impl DenseOperand) -> Result<Self> {
            let operands: [&dyn Sealed; 2] = [self, &other];
            compare(stringify!($name), Comparison::$comparison, [operands[$first], operands[1 - $first]])
        }
    )+};
}

impl Tensor {
    binaries! {
        /// `self + other`, which is dense even if `other` is sparse. Booleans add as "or".
        add(Operand) = Binary::Add;
        /// `self - other`, which is dense even if `other` is sparse.
        sub(Operand) = Binary::Sub;
        /// `self * other`, element by element. Booleans multiply as "and".
        mul(DenseOperand) = Binary::Mul;
        /// `self / other`. Integers are divided as `f32`.
        div(DenseOperand) = Binary::Div;
        /// `self` to the power `other`.
        pow(DenseOperand) = Binary::Pow;
        /// The angle of the real point `(other, self)`, from −π to π. At the origin its derivative is 0.
        atan2(DenseOperand) = Binary::Atan2;
        /// The greater of each pair of elements. A tie shares the derivative equally.
        maximum(DenseOperand) = Binary::Extreme(Extreme::Max);
        /// The lesser of each pair of elements. A tie shares the derivative equally.
        minimum(DenseOperand) = Binary::Extreme(Extreme::Min);
    }

    comparisons! {
        eq "==" Equal 0;
        ne "!=" Unequal 0;
        lt "<" Less 0;
        le "<=" AtMost 0;
        gt ">" Less 1;
        ge ">=" AtMost 1;
    }

    /// `-self`.
    pub fn neg(&self) -> Result<Self> {
        named("neg", || need_signs(self.dtype()).and_then(|()| Linear::Negate.apply(self)))
    }

    /// Where the elements are zero or false, as booleans.
    pub fn logical_not(&self) -> Result<Self> {
        named("logical_not", || self.eq(false))
    }

    /// `yes` where this boolean tensor is true and `no` elsewhere: PyTorch's `where`.
    pub fn if_else(&self, yes: impl DenseOperand, no: impl DenseOperand) -> Result<Self> {
        named("if_else", || self.choose(&yes, &no))
    }

    fn choose(&self, yes: &dyn Sealed, no: &dyn Sealed) -> Result<Self> {
        if self.dtype() != DType::Bool {
            return Err(Error::dtype("the mask", self.dtype(), "bool is needed"));
        }
        let values = [yes.value()?, no.value()?];
        let common = values[0].promoted(&values[1]);
        let [yes, no] = values.map(|value| value.tensor.values().to_dtype(common));
        apply(&Select(self.clone()), &[yes?, no?])
    }

    /// `value` where the boolean `mask` is true, and this tensor elsewhere.
    pub fn masked_fill(&self, mask: &Self, value: impl DenseOperand) -> Result<Self> {
        named("masked_fill", || mask.if_else(value, self))
    }

    /// The elements limited to the range from `low` to `high`. One that lies on a bound keeps its
    /// derivative. A NaN, in an element or a bound, gives NaN.
    pub fn clamp(&self, low: impl DenseOperand, high: impl DenseOperand) -> Result<Self> {
        named("clamp", || {
            let raised = self.ge(&low)?.add(self.isnan()?)?.if_else(self, &low)?;
            raised.le(&high)?.add(raised.isnan()?)?.if_else(&raised, &high)
        })
    }

    /// The matrix product, with NumPy's rules for vectors and batches. `other` may be sparse.
    pub fn matmul(&self, other: impl TensorOperand) -> Result<Self> {
        match other.value()?.tensor {
            AnyTensor::Dense(other) => named("matmul", || self.dense_matmul(&other)),
            other => sparse::matmul([self.clone().into(), other], Reduce::Sum)?.dense(),
        }
    }

    fn dense_matmul(&self, other: &Self) -> Result<Self> {
        let (left, right) = (self.shape(), other.shape());
        let batch = product_batch(left, right)?;
        let rows = &left[left.len().saturating_sub(2)..left.len() - 1];
        let cols = if right.len() > 1 { &right[right.len() - 1..] } else { &[] };
        let matrix = if cols.is_empty() { vec![right[0], 1] } else { right.to_vec() };
        // Against one matrix, a batch is just more rows.
        let shapes = match matrix[..] {
            [depth, _] => [vec![shape::count(&left[..left.len() - 1])?, depth], matrix],
            _ => [left, &matrix].map(|sizes| shape::padded(sizes, batch.len() + 2)),
        };
        let common = dtype::promote(self.dtype(), other.dtype());
        let operand = |x: &Self, shape| x.to_dtype(common.accumulator())?.reshaped(shape);
        let operands = [operand(self, &shapes[0])?, operand(other, &shapes[1])?];
        let product = apply(&Matmul([false; 2]), &operands)?;
        product.reshaped(&[&batch, rows, cols].concat())?.to_dtype(common)
    }
}
