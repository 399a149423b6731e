//! Conversions between dtypes, through their accumulator types.

use sparsa_base::element::Flag;
use sparsa_base::{DType, Element, with_element};
use sparsa_core::dense::CHEAP;

use super::{Array, with_accumulator};
use crate::{Complex32, Complex64, Result};

/// An accumulator type as a complex number in double precision.
trait Convert: Element {
    fn parts(self) -> [f64; 2];
    fn from_parts(parts: [f64; 2]) -> Self;
}

macro_rules! convert {
    ($($type:ty: |$x:ident| $parts:expr, |$from:pat_param| $value:expr;)+) => {$(
        impl Convert for $type {
            #[inline(always)]
            fn parts(self) -> [f64; 2] {
                let $x = self;
                $parts
            }
            #[inline(always)]
            fn from_parts($from: [f64; 2]) -> Self {
                $value
            }
        }
    )+};
}

convert! {
    i64: |x| [x as f64, 0.0], |[re, _]| re as i64;
    f32: |x| [x.into(), 0.0], |[re, _]| re as f32;
    f64: |x| [x, 0.0], |[re, _]| re;
    Complex32: |z| [z.re.into(), z.im.into()], |[re, im]| Self::new(re as f32, im as f32);
    Complex64: |z| [z.re, z.im], |[re, im]| Self::new(re, im);
}

impl Array {
    /// Complex numbers lose their imaginary part, fractions are truncated, and integers wrap.
    pub fn cast(&self, dtype: DType) -> Result<Self> {
        let (own, wide) = (self.dtype(), dtype.accumulator());
        if own == dtype {
            Ok(self.clone())
        } else if own != own.accumulator() {
            with_element!(own, T => self.map(CHEAP, <T as Element>::widen))?.cast(dtype)
        } else if dtype == DType::Bool {
            with_accumulator!(own, T => self.map(CHEAP, |x: T| Flag(u8::from(x.parts() != [0.0; 2]))))
        } else if own == wide {
            with_element!(dtype, T => self.map(CHEAP, <T as Element>::narrow))
        } else {
            with_accumulator!(own, T => self.convert::<T>(wide))?.cast(dtype)
        }
    }

    fn convert<T: Convert>(&self, dtype: DType) -> Result<Self> {
        with_accumulator!(dtype, U => self.map(CHEAP, |x: T| U::from_parts(x.parts())))
    }
}
