//! Elementwise operations and products of sparse tensors.

use sparsa_base::Context;
use sparsa_base::error::named;
use sparsa_core::dense::Arithmetic;
use sparsa_core::ops;
use sparsa_core::ops::Reduce;

use crate::array::Binary;
use crate::operand::sealed::{Operand as Sealed, Outcome};
use crate::planned::plan_and_run;
use crate::tensor::binary;
use crate::{
    AnyTensor, DenseOperand, Error, ErrorKind, Mask, Operand, Result, Rng, SparseTensor, Tensor,
    TensorOperand,
};

/// `left op right`, of which at least one is sparse.
pub(crate) fn arithmetic(op: Arithmetic, operands: [AnyTensor; 2]) -> Result<AnyTensor> {
    plan_and_run(&operands, |operands| {
        ops::arithmetic(&Context::default(), op, &operands[0], &operands[1])
    })
}

/// `left @ right`, of which at least one is sparse.
pub(crate) fn matmul(operands: [AnyTensor; 2], reduce: Reduce) -> Result<AnyTensor> {
    plan_and_run(&operands, |x| {
        ops::matmul(&Context::default(), &x[0], &x[1], reduce, Default::default())
    })
}

/// A number or a tensor with no dimension.
fn one_number(argument: &'static str, operand: &dyn Sealed) -> Result<Tensor> {
    let given = operand.value()?.tensor.dense()?;
    if given.ndim() > 0 {
        return Err(Error::shape(argument, given.shape(), "one number is needed"));
    }
    Ok(given)
}

macro_rules! zero_keeping {
    ($($name:ident)+) => {$(
        #[doc = concat!("[`Tensor::", stringify!($name), "`] of the stored values.")]
        pub fn $name(&self) -> Result<Self> {
            self.map_values(Tensor::$name)
        }
    )+};
}

impl SparseTensor {
    fn with(&self, other: &dyn Sealed) -> Result<[AnyTensor; 2]> {
        Ok([self.clone().into(), other.value()?.tensor])
    }

    /// `self + other`, with broadcasting: dense if `other` is, and otherwise on the union of the
    /// patterns.
    pub fn add<R: TensorOperand>(&self, other: R) -> Result<R::Owned> {
        Outcome::from_any(arithmetic(Arithmetic::Add, self.with(&other)?)?)
    }

    /// `self - other`; see [`add`](Self::add).
    pub fn sub<R: TensorOperand>(&self, other: R) -> Result<R::Owned> {
        Outcome::from_any(arithmetic(Arithmetic::Sub, self.with(&other)?)?)
    }

    /// `self * other`, element by element with broadcasting. Only stored entries are touched, and
    /// with a sparse `other` only those that both store.
    pub fn mul(&self, other: impl Operand) -> Result<Self> {
        self.scaled(Arithmetic::Mul, Binary::Mul, &other)
    }

    /// `self / other`, element by element with broadcasting. Only stored entries are touched.
    pub fn div(&self, other: impl DenseOperand) -> Result<Self> {
        self.scaled(Arithmetic::Div, Binary::Div, &other)
    }

    fn scaled(&self, planned: Arithmetic, direct: Binary, other: &dyn Sealed) -> Result<Self> {
        match other.value()?.number {
            true => self.map_values(|values| binary(direct, values, other)),
            false => arithmetic(planned, self.with(other)?)?.sparse(),
        }
    }

    /// Each element to a power, which must be a positive number or a real tensor with no dimension.
    pub fn pow(&self, exponent: impl DenseOperand) -> Result<Self> {
        named("pow", || {
            if !one_number("the exponent", &exponent)?.gt(0)?.item::<bool>()? {
                return Err(ErrorKind::NotSparse.into());
            }
            self.map_values(|values| values.pow(&exponent))
        })
    }

    /// [`Tensor::clamp`] between two numbers, which must have 0 between them. An infinite one sets
    /// no limit.
    pub fn clamp(&self, low: impl DenseOperand, high: impl DenseOperand) -> Result<Self> {
        named("clamp", || {
            let holds_zero = one_number("low", &low)?.le(0)?.mul(one_number("high", &high)?.ge(0)?);
            if !holds_zero?.item::<bool>()? {
                return Err(ErrorKind::NotSparse.into());
            }
            self.map_values(|values| values.clamp(&low, &high))
        })
    }

    zero_keeping! {
        neg abs sign square sqrt expm1 log1p sin tan asin atan sinh tanh asinh atanh erf erfinv
        frac sgn signbit isposinf isneginf
        floor ceil round trunc relu elu silu gelu deg2rad rad2deg conj real imag angle isnan isinf
    }

    /// [`Tensor::leaky_relu`] of the stored values.
    pub fn leaky_relu(&self, slope: f64) -> Result<Self> {
        self.map_values(|values| values.leaky_relu(slope))
    }

    /// [`Tensor::nan_to_num`] of the stored values.
    pub fn nan_to_num(&self, nan: f64, posinf: Option<f64>, neginf: Option<f64>) -> Result<Self> {
        self.map_values(|values| values.nan_to_num(nan, posinf, neginf))
    }

    /// [`Tensor::dropout`] of the stored values. The pattern stays as it is.
    pub fn dropout(&self, p: f64, rng: &mut Rng) -> Result<Self> {
        self.map_values(|values| values.dropout(p, rng))
    }

    /// The matrix product, with NumPy's rules for vectors and batches. It is dense if `other` is,
    /// and otherwise sparse; two sparse vectors give a tensor with no dimension. Unstored positions
    /// are skipped, so they never meet an infinity.
    pub fn matmul<R: TensorOperand>(&self, other: R) -> Result<R::Owned> {
        Outcome::from_any(matmul(self.with(&other)?, Reduce::Sum)?)
    }

    /// Like [`matmul`](Self::matmul), with the terms of each row's stored entries combined by
    /// `reduce`. A row with none gives zeros.
    pub fn matmul_reduce(&self, other: &Tensor, reduce: Reduce) -> Result<Tensor> {
        matmul(self.with(other)?, reduce)?.dense()
    }

    /// `left @ right` at the stored positions of `mask`, on its pattern. The rest of the product is
    /// never computed. Leading dimensions of the operands make a batch on that one pattern. The result is
    /// zero where a boolean mask stores `false`.
    ///
    /// ```
    /// # use sparsa::{DType, Layout, Rng, SparseTensor};
    /// let (heads, nodes, width, mut rng) = (4, 10, 8, Rng::new(0));
    /// let graph = SparseTensor::eye(nodes, nodes, DType::F32, Layout::Csr)?;
    /// let [q, k, v] = [(); 3].map(|()| rng.normal(&[heads, nodes, width], DType::F32));
    /// let scores = SparseTensor::sampled_matmul(q?, k?.transpose(1, 2)?, &graph)?;
    /// let attended = scores.softmax(-1)?.matmul(v?)?;
    /// assert_eq!(attended.shape(), [heads, nodes, width]);
    /// # Ok::<(), sparsa::Error>(())
    /// ```
    pub fn sampled_matmul(
        left: impl TensorOperand,
        right: impl TensorOperand,
        mask: &impl Mask,
    ) -> Result<Self> {
        let (operands, stored) = ([left.value()?.tensor, right.value()?.tensor], mask.structure());
        plan_and_run(&operands, |x| {
            ops::sampled_matmul(&Context::default(), &x[0], &x[1], &stored, Default::default())
        })?
        .sparse()?
        .masked_out(mask)
    }

    /// `left + right`, broadcast, at the stored positions of `mask`, on its pattern. Dimensions that the
    /// mask lacks make a batch. The result is zero where a boolean mask stores `false`.
    pub fn sampled_add(
        left: impl TensorOperand,
        right: impl TensorOperand,
        mask: &impl Mask,
    ) -> Result<Self> {
        let (operands, stored) = ([left.value()?.tensor, right.value()?.tensor], mask.structure());
        plan_and_run(&operands, |x| ops::sampled_add(&Context::default(), &x[0], &x[1], &stored))?
            .sparse()?
            .masked_out(mask)
    }
}
