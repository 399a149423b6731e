//! Functions of each element of a dense tensor.

use std::f64::consts::{FRAC_1_SQRT_2, PI};

use sparsa_base::error::named;
use sparsa_base::typing::Typing;

use crate::array::{Function, Rounding};
use crate::dense_ops::{Abs, Linear};
use crate::engine::apply;
use crate::{DType, Error, Index, Result, Tensor, dtype};

macro_rules! functions {
    ($($name:ident $function:ident $doc:literal;)+) => {$(
        #[doc = $doc]
        pub fn $name(&self) -> Result<Self> {
            self.function(stringify!($name), Function::$function)
        }
    )+};
}

macro_rules! roundings {
    ($($name:ident $rounding:ident $doc:literal;)+) => {$(
        #[doc = concat!("Rounds ", $doc, ". The result is a constant.")]
        pub fn $name(&self) -> Result<Self> {
            self.rounded(stringify!($name), Rounding::$rounding)
        }
    )+};
}

/// Where a function needs fractions, integers and booleans become `f32`.
impl Tensor {
    fn function(&self, name: &'static str, function: Function) -> Result<Self> {
        self.typed(name, Typing::Fraction, |x| apply(&function, &[x]))
    }

    fn rounded(&self, name: &'static str, rounding: Rounding) -> Result<Self> {
        self.typed(name, Typing::Accumulate, |x| Ok(x.derived(x.array.round(rounding)?)))
    }

    functions! {
        exp Exp "The exponential.";
        expm1 Expm1 "`exp(x) - 1`, accurate near zero.";
        log Log "The natural logarithm.";
        log1p Log1p "`log(1 + x)`, accurate near zero.";
        sqrt Sqrt "The square root.";
        sin Sin "The sine.";
        cos Cos "The cosine.";
        tan Tan "The tangent.";
        asin Asin "The inverse sine.";
        acos Acos "The inverse cosine.";
        atan Atan "The inverse tangent.";
        sinh Sinh "The hyperbolic sine.";
        cosh Cosh "The hyperbolic cosine.";
        tanh Tanh "The hyperbolic tangent.";
        asinh Asinh "The inverse hyperbolic sine.";
        acosh Acosh "The inverse hyperbolic cosine.";
        atanh Atanh "The inverse hyperbolic tangent.";
        sigmoid Sigmoid "`1 / (1 + exp(-x))`.";
        softplus Softplus "`log(1 + exp(x))` of real numbers, without overflow.";
        erf Erf "The error function of real numbers.";
        erfinv Erfinv "The inverse error function of real numbers.";
        lgamma Lgamma "The logarithm of the gamma function's magnitude, of real numbers.";
    }

    roundings! {
        floor Floor "down";
        ceil Ceil "up";
        round Round "to the nearest integer, and halves to the even one";
        trunc Trunc "towards zero";
    }

    /// `x * x`.
    pub fn square(&self) -> Result<Self> {
        named("square", || self.mul(self))
    }

    /// `1 / x`.
    pub fn reciprocal(&self) -> Result<Self> {
        self.typed("reciprocal", Typing::Fraction, |x| Self::ones(&[], x.dtype())?.div(x))
    }

    /// The magnitude, which is real. Its derivative at zero is zero.
    pub fn abs(&self) -> Result<Self> {
        named("abs", || {
            let wide = self.to_dtype(self.dtype().accumulator())?;
            apply(&Abs, &[wide])?.to_dtype(dtype::real(self.dtype()))
        })
    }

    /// `x / abs(x)`, and zero at zero. For real numbers the result is a constant.
    pub fn sign(&self) -> Result<Self> {
        if !self.dtype().is_complex() {
            return self.rounded("sign", Rounding::Sign);
        }
        named("sign", || {
            let zero = self.eq(0)?;
            zero.if_else(0, self.div(zero.if_else(1, self.abs()?)?)?)
        })
    }

    /// PyTorch's name for [`sign`](Self::sign) where the numbers may be complex.
    pub fn sgn(&self) -> Result<Self> {
        named("sgn", || self.sign())
    }

    /// `x - trunc(x)`.
    pub fn frac(&self) -> Result<Self> {
        self.typed("frac", Typing::Accumulate, |x| x.sub(x.trunc()?))
    }

    /// Where real elements have the sign bit, as negative zero does.
    pub fn signbit(&self) -> Result<Self> {
        named("signbit", || {
            Ok(self.derived(self.array.cast(self.dtype().accumulator())?.signbit()?))
        })
    }

    /// Where real elements are positive infinity.
    pub fn isposinf(&self) -> Result<Self> {
        named("isposinf", || self.ge(f64::INFINITY))
    }

    /// Where real elements are negative infinity.
    pub fn isneginf(&self) -> Result<Self> {
        named("isneginf", || self.le(f64::NEG_INFINITY))
    }

    /// Replaces NaN, and the infinities, by default with the type's most extreme numbers. The parts of
    /// complex numbers are replaced one by one.
    pub fn nan_to_num(&self, nan: f64, posinf: Option<f64>, neginf: Option<f64>) -> Result<Self> {
        named("nan_to_num", || {
            let most = match self.dtype() {
                DType::F16 => crate::f16::MAX.into(),
                DType::BF16 => crate::bf16::MAX.into(),
                DType::F32 => f32::MAX.into(),
                DType::F64 => f64::MAX,
                DType::C64 | DType::C128 => {
                    return self.view_as_real()?.nan_to_num(nan, posinf, neginf)?.view_as_complex();
                }
                _ => return Ok(self.unchanged()),
            };
            let finite = self.isposinf()?.if_else(posinf.unwrap_or(most), self)?;
            self.isnan()?.if_else(nan, self.isneginf()?.if_else(neginf.unwrap_or(-most), finite)?)
        })
    }

    /// Where the elements are NaN, as booleans.
    pub fn isnan(&self) -> Result<Self> {
        named("isnan", || self.ne(self))
    }

    /// Where the elements are infinite, as booleans.
    pub fn isinf(&self) -> Result<Self> {
        named("isinf", || {
            let infinite = |part: Self| part.abs()?.eq(f64::INFINITY);
            infinite(self.detach().real()?)?.add(infinite(self.detach().imag()?)?)
        })
    }

    /// `max(x, 0)`. Its derivative at zero is zero.
    pub fn relu(&self) -> Result<Self> {
        named("relu", || self.le(false)?.if_else(false, self))
    }

    /// `x` where it is positive, and `slope * x` elsewhere.
    pub fn leaky_relu(&self, slope: f64) -> Result<Self> {
        self.typed("leaky_relu", Typing::Fraction, |x| x.gt(0)?.if_else(&x, x.mul(slope)?))
    }

    /// `x` where it is positive, and `exp(x) - 1` elsewhere.
    pub fn elu(&self) -> Result<Self> {
        self.typed("elu", Typing::Fraction, |x| {
            let positive = x.gt(0)?;
            positive.if_else(&x, positive.if_else(0, &x)?.expm1()?)
        })
    }

    /// `x * sigmoid(x)`.
    pub fn silu(&self) -> Result<Self> {
        self.typed("silu", Typing::Fraction, |x| x.mul(x.sigmoid()?))
    }

    /// `x` times the normal distribution function at `x`.
    pub fn gelu(&self) -> Result<Self> {
        self.typed("gelu", Typing::Fraction, |x| {
            x.mul(FRAC_1_SQRT_2)?.erf()?.add(1)?.mul(0.5)?.mul(x)
        })
    }

    /// Real angles in degrees as radians.
    pub fn deg2rad(&self) -> Result<Self> {
        self.rescaled("deg2rad", PI / 180.0)
    }

    /// Real angles in radians as degrees.
    pub fn rad2deg(&self) -> Result<Self> {
        self.rescaled("rad2deg", 180.0 / PI)
    }

    fn rescaled(&self, name: &'static str, factor: f64) -> Result<Self> {
        self.typed(name, Typing::Fraction, |x| {
            dtype::need_real(x.dtype())?;
            x.mul(factor)
        })
    }

    /// The complex argument, from −π to π. At zero it is zero, and so is its derivative.
    pub fn angle(&self) -> Result<Self> {
        named("angle", || {
            let [working, result] = dtype::typed(Typing::Fraction, self.dtype());
            let z = self.to_dtype(dtype::complex(working))?;
            let angle = z.eq(0)?.if_else(1, z)?.log()?.imag()?;
            angle.to_dtype(dtype::real(result))
        })
    }

    /// The complex conjugate.
    pub fn conj(&self) -> Result<Self> {
        named("conj", || Linear::Conjugate.apply(self))
    }

    /// The real part.
    pub fn real(&self) -> Result<Self> {
        named("real", || self.to_dtype(dtype::real(self.dtype())))
    }

    /// The imaginary part, which for a real tensor is zero.
    pub fn imag(&self) -> Result<Self> {
        named("imag", || match self.dtype().is_complex() {
            true => self.view_as_real()?.index((Index::Ellipsis, 1)),
            false => self.zeros_like(),
        })
    }

    /// A complex tensor as a real one, with both parts along a new last dimension.
    pub fn view_as_real(&self) -> Result<Self> {
        named("view_as_real", || match self.dtype() {
            dtype if dtype.is_complex() => Linear::AsReal.apply(self),
            dtype => Err(Error::dtype("the input", dtype, "a complex type is needed")),
        })
    }

    /// The inverse of [`view_as_real`](Self::view_as_real).
    pub fn view_as_complex(&self) -> Result<Self> {
        named("view_as_complex", || match (self.dtype(), self.shape()) {
            (DType::F32 | DType::F64, [.., 2]) => Linear::AsComplex.apply(self),
            (DType::F32 | DType::F64, shape) => {
                Err(Error::shape("the input", shape, "the last size must be 2"))
            }
            (dtype, _) => Err(Error::dtype("the input", dtype, "float32 or float64 is needed")),
        })
    }
}
