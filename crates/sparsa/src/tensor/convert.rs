//! Moving numbers into and out of dense tensors.

use ndarray::{ArrayBase, ArrayD, ArrayViewD, Dimension, ShapeError};
use sparsa_base::error::named;
use sparsa_base::memory;

use crate::array::Array;
use crate::{Element, Error, Result, Tensor};

/// What [`Tensor::new`] copies: a number, an `ndarray` array, or arrays, slices and vectors of
/// these, nested to any depth.
pub trait Data: sealed::Data {}

impl<D: sealed::Data + ?Sized> Data for D {}

mod sealed {
    use crate::{Element, Result};

    pub trait Data {
        #[doc(hidden)]
        type Item: Element;
        /// The least number of dimensions, which is all that an empty list can tell.
        #[doc(hidden)]
        const NDIM: usize;
        #[doc(hidden)]
        fn shape(&self) -> Vec<usize>;
        /// Appends the elements in row-major order, if they have this shape.
        #[doc(hidden)]
        fn append(&self, shape: &[usize], out: &mut Vec<Self::Item>) -> Result<()>;
    }
}

fn ragged(found: &[usize], shape: &[usize]) -> Error {
    Error::shape("an item of the data", found, format!("the first has {shape:?}"))
}

macro_rules! numbers {
    ($($type:ty),+) => {$(
        impl sealed::Data for $type {
            type Item = Self;
            const NDIM: usize = 0;
            fn shape(&self) -> Vec<usize> {
                Vec::new()
            }
            #[inline]
            fn append(&self, _: &[usize], out: &mut Vec<Self>) -> Result<()> {
                out.push(*self);
                Ok(())
            }
        }
    )+};
}

numbers!(bool, u8, i8, i16, i32, i64, f32, f64);
numbers!(crate::f16, crate::bf16, crate::Complex32, crate::Complex64);

impl<D: sealed::Data> sealed::Data for [D] {
    type Item = D::Item;
    const NDIM: usize = D::NDIM + 1;

    fn shape(&self) -> Vec<usize> {
        [vec![self.len()], self.first().map_or_else(|| vec![0; D::NDIM], D::shape)].concat()
    }

    fn append(&self, shape: &[usize], out: &mut Vec<D::Item>) -> Result<()> {
        match shape {
            [len, rest @ ..] if *len == self.len() => {
                self.iter().try_for_each(|item| item.append(rest, out))
            }
            _ => Err(ragged(&self.shape(), shape)),
        }
    }
}

macro_rules! forward {
    ($([$($generics:tt)*] $type:ty => $inner:ty;)+) => {$(
        impl<$($generics)*> sealed::Data for $type {
            type Item = D::Item;
            const NDIM: usize = <$inner>::NDIM;
            fn shape(&self) -> Vec<usize> {
                <$inner>::shape(self)
            }
            fn append(&self, shape: &[usize], out: &mut Vec<D::Item>) -> Result<()> {
                <$inner>::append(self, shape, out)
            }
        }
    )+};
}

forward! {
    [D: sealed::Data + ?Sized] &D => D;
    [D: sealed::Data] Vec<D> => [D];
    [D: sealed::Data, const N: usize] [D; N] => [D];
}

impl<S: ndarray::Data<Elem: Element>, D: Dimension> sealed::Data for ArrayBase<S, D> {
    type Item = S::Elem;
    const NDIM: usize = if let Some(ndim) = D::NDIM { ndim } else { 0 };

    fn shape(&self) -> Vec<usize> {
        self.raw_dim().slice().to_vec()
    }

    fn append(&self, shape: &[usize], out: &mut Vec<S::Elem>) -> Result<()> {
        if self.raw_dim().slice() != shape {
            return Err(ragged(self.raw_dim().slice(), shape));
        }
        match self.as_slice() {
            Some(elements) => out.extend_from_slice(elements),
            None => out.extend(self.iter()),
        }
        Ok(())
    }
}

impl Tensor {
    /// Copies `data`, whose Rust type decides the element type.
    ///
    /// ```
    /// # use sparsa::{DType, Tensor};
    /// assert_eq!(Tensor::new(2.5_f32)?.dtype(), DType::F32);
    /// assert_eq!(Tensor::new([[1, 2, 3], [4, 5, 6]])?.shape(), [2, 3]);
    /// assert_eq!(Tensor::new(sparsa::ndarray::Array2::<f64>::eye(4))?.shape(), [4, 4]);
    /// assert!(Tensor::new([vec![1.0], vec![2.0, 3.0]]).is_err());
    /// # Ok::<(), sparsa::Error>(())
    /// ```
    pub fn new(data: impl Data) -> Result<Self> {
        named("new", || {
            let shape = data.shape();
            let mut elements = memory::reserved(sparsa_base::shape::count(&shape)?)?;
            data.append(&shape, &mut elements)?;
            Self::from_slice(&elements, &shape)
        })
    }

    /// Copies `elements`, which are in row-major order.
    pub fn from_slice<T: Element>(elements: &[T], shape: &[usize]) -> Result<Self> {
        named("from_slice", || Array::from_slice(elements, shape).map(Self::constant))
    }

    /// The elements in row-major order, without a copy. They must be of type `T`.
    pub fn as_slice<T: Element>(&self) -> Result<&[T]> {
        let elements = bytemuck::checked::try_cast_slice(self.array.readable()?.slice::<u8>()).ok();
        elements.filter(|_| self.dtype() == T::DTYPE).ok_or_else(|| {
            let expected = format!("{} was asked for; use `to_dtype`", T::DTYPE);
            Error::dtype("the tensor", self.dtype(), expected).during("as_slice")
        })
    }

    /// An `ndarray` view of the elements, which must be of type `T`.
    pub fn as_ndarray<T: Element>(&self) -> Result<ArrayViewD<'_, T>> {
        named("as_ndarray", || {
            self.for_ndarray(ArrayViewD::from_shape(self.shape(), self.as_slice()?))
        })
    }

    /// A copy of the elements in row-major order, converted to `T`.
    pub fn to_vec<T: Element>(&self) -> Result<Vec<T>> {
        named("to_vec", || {
            let mut elements = memory::reserved(self.numel())?;
            elements.extend_from_slice(self.detach().to_dtype(T::DTYPE)?.as_slice()?);
            Ok(elements)
        })
    }

    /// A copy as an `ndarray` array, converted to `T`.
    pub fn to_ndarray<T: Element>(&self) -> Result<ArrayD<T>> {
        named("to_ndarray", || {
            self.for_ndarray(ArrayD::from_shape_vec(self.shape(), self.to_vec()?))
        })
    }

    /// The only element, converted to `T`.
    pub fn item<T: Element>(&self) -> Result<T> {
        named("item", || {
            self.need_one_element("the tensor")?;
            Ok(self.to_vec()?[0])
        })
    }

    pub(crate) fn need_one_element(&self, argument: &'static str) -> Result<()> {
        if self.numel() == 1 {
            return Ok(());
        }
        Err(Error::shape(argument, self.shape(), "exactly one element is needed"))
    }

    /// `ndarray` refuses an empty array whose other sizes overflow.
    fn for_ndarray<A>(&self, array: std::result::Result<A, ShapeError>) -> Result<A> {
        array.map_err(|_| Error::shape("the tensor", self.shape(), "ndarray cannot describe it"))
    }
}

/// Copies the array, as [`Tensor::new`] does.
///
/// # Panics
/// If the copy does not fit in memory.
impl<S: ndarray::Data<Elem: Element>, D: Dimension> From<&ArrayBase<S, D>> for Tensor {
    #[track_caller]
    fn from(array: &ArrayBase<S, D>) -> Self {
        crate::operators::or_panic(Self::new(array))
    }
}

/// See the conversion of a reference.
impl<S: ndarray::Data<Elem: Element>, D: Dimension> From<ArrayBase<S, D>> for Tensor {
    #[track_caller]
    fn from(array: ArrayBase<S, D>) -> Self {
        Self::from(&array)
    }
}

/// [`Tensor::to_ndarray`], for any number of dimensions that is the tensor's.
impl<T: Element, D: Dimension> TryFrom<&Tensor> for ndarray::Array<T, D> {
    type Error = Error;

    fn try_from(tensor: &Tensor) -> Result<Self> {
        named("try_from", || tensor.for_ndarray(tensor.to_ndarray()?.into_dimensionality()))
    }
}
