//! Printing tensors. Long dimensions are abbreviated.

use std::fmt::{self, Debug, Display, Formatter};

use sparsa_base::with_element;

use crate::{Complex32, Complex64, Element, SparseTensor, Tensor};

fn elements<T: Element>(tensor: &Tensor, f: &mut Formatter<'_>) -> fmt::Result {
    match Tensor::constant(tensor.array.unmarked())
        .to_dtype(T::DTYPE)
        .as_ref()
        .map(Tensor::as_ndarray::<T>)
    {
        Ok(Ok(view)) => Display::fmt(&view, f),
        _ => f.write_str("[...]"),
    }
}

/// The elements, with the formatter's precision.
impl Display for Tensor {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        if self.dtype() == crate::DType::Bool {
            return elements::<bool>(self, f);
        }
        with_element!(self.dtype().accumulator(), T => elements::<T>(self, f),
            [F32: f32, F64: f64, C64: Complex32, C128: Complex64], else elements::<i64>(self, f))
    }
}

fn tracked(tensor: &Tensor) -> &'static str {
    if tensor.is_tracked() { ", tracked" } else { "" }
}

impl Debug for Tensor {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let gap = if self.ndim() > 1 { "\n" } else { " " };
        write!(
            f,
            "Tensor(shape={:?}, dtype={}{}){gap}",
            self.shape(),
            self.dtype(),
            tracked(self)
        )?;
        Display::fmt(self, f)
    }
}

/// A summary, the coordinates and the values.
impl Display for SparseTensor {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let (shape, nnz, dtype) = (self.shape(), self.nnz(), self.dtype());
        let (layout, tracked) = (self.structure.pattern.format(), tracked(self.values()));
        writeln!(
            f,
            "SparseTensor(shape={shape:?}, nnz={nnz}, layout={layout}, dtype={dtype}{tracked})"
        )?;
        if let Ok(indices) = self.indices() {
            writeln!(f, "indices:\n{indices}")?;
        }
        f.write_str("values:\n")?;
        Display::fmt(self.values(), f)
    }
}

impl Debug for SparseTensor {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        Display::fmt(self, f)
    }
}
