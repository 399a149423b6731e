//! Arithmetic on shapes and dimension numbers.

use crate::error::{Error, ErrorKind, Result};

/// The largest size of one dimension: indices are exchanged as `i64`.
pub const LARGEST: usize = isize::MAX as usize;

/// The size of a dimension: a number in a planner, or a symbol in a shape rule for compiled graphs.
/// Comparing a symbol restricts the graph to the sizes that compare the same way.
pub trait Size: Copy + PartialEq + From<usize> {
    /// The number itself, or a symbol's value in the example that is being compiled.
    fn example(self) -> usize;

    /// Whether the size is a symbol.
    fn is_symbolic(self) -> bool {
        false
    }

    /// The [example](Self::example), to which a symbol is then restricted.
    fn constant(self) -> usize {
        let _ = self == self.example().into();
        self.example()
    }

    /// Whether the size is 1. Unlike `==`, the answer "no" does not restrict a symbol.
    fn is_one(self) -> bool {
        self.example() == 1 && self == 1.into()
    }
}

impl Size for usize {
    #[inline]
    fn example(self) -> usize {
        self
    }
}

/// The [example](Size::example) of each size.
pub fn examples<S: Size>(shape: &[S]) -> Vec<usize> {
    shape.iter().map(|size| size.example()).collect()
}

/// Whether `shape` starts with `prefix`. One unequal pair proves that it does not, so only the pair that
/// restricts [symbols](Size) least is compared: two constants, or else a 1 and a symbol.
pub fn starts_with<S: Size>(shape: &[S], prefix: &[S]) -> bool {
    let unequal = shape.iter().zip(prefix).filter(|(own, other)| own.example() != other.example());
    let weakest = unequal.min_by_key(|(own, other)| {
        (own.is_symbolic() || other.is_symbolic(), own.example() != 1 && other.example() != 1)
    });
    shape.len() >= prefix.len()
        && weakest.map_or_else(|| shape.starts_with(prefix), |(own, other)| own == other)
}

/// A shape of these numbers.
pub fn constants<S: Size>(shape: &[usize]) -> Vec<S> {
    shape.iter().map(|&size| size.into()).collect()
}

/// The number of positions, as a float, since it may exceed every integer type.
pub fn volume(shape: &[usize]) -> f64 {
    if shape.contains(&0) { 0.0 } else { shape.iter().map(|&size| size as f64).product() }
}

/// The number of elements of a dense array of this shape, or a memory error.
pub fn count(shape: &[usize]) -> Result<usize> {
    if shape.contains(&0) {
        return Ok(0);
    }
    let count = shape.iter().try_fold(1usize, |count, &size| count.checked_mul(size));
    let count = count.filter(|&count| count <= LARGEST);
    count.ok_or_else(|| ErrorKind::Memory { bytes: volume(shape) }.into())
}

/// Converts the size of one dimension from a wider type, or refuses it if it exceeds [`LARGEST`].
pub fn size(size: u128) -> Result<usize> {
    let fitting = usize::try_from(size).ok().filter(|&size| size <= LARGEST);
    fitting.ok_or_else(|| Error::value("a size", size, format!("the largest is {LARGEST}")))
}

/// Refuses a shape with a size above [`LARGEST`].
pub fn check(shape: &[usize]) -> Result<()> {
    shape.iter().try_for_each(|&each| size(each as u128).map(drop))
}

/// Row-major strides, with 0 for dimensions of size 1 so that they broadcast.
pub fn strides(shape: &[usize]) -> Vec<usize> {
    let mut strides = vec![0; shape.len()];
    let mut step = 1usize;
    for (stride, &size) in strides.iter_mut().zip(shape).rev() {
        *stride = if size == 1 { 0 } else { step };
        step = step.saturating_mul(size);
    }
    strides
}

/// `strides`, or row-major strides by default, with no stride of 0, as writable memory needs.
pub fn distinct_strides(shape: &[usize], strides: Option<&[usize]>) -> Vec<usize> {
    let (mut all, mut step) = (vec![0; shape.len()], 1usize);
    for (axis, stride) in all.iter_mut().enumerate().rev() {
        *stride = strides.map(|given| given[axis]).filter(|&given| given > 0).unwrap_or(step);
        step = step.saturating_mul(shape[axis].max(1)).min(LARGEST);
    }
    all
}

/// The offset, under `strides`, of the element whose row-major index in `shape` is `flat`.
#[inline]
pub fn offset(mut flat: usize, shape: &[usize], strides: &[usize]) -> usize {
    let mut offset = 0;
    for (&size, &stride) in shape.iter().zip(strides).rev() {
        offset += flat % size * stride;
        flat /= size;
    }
    offset
}

/// `shape` with leading ones, up to `ndim` dimensions.
pub fn padded<S: Size>(shape: &[S], ndim: usize) -> Vec<S> {
    [&vec![1.into(); ndim.saturating_sub(shape.len())], shape].concat()
}

/// The shape to which two shapes broadcast.
pub fn broadcast<S: Size>(left: &[S], right: &[S]) -> Result<Vec<S>> {
    let ndim = left.len().max(right.len());
    let size = |sizes: (S, S)| match sizes {
        (one, size) | (size, one) if one.is_one() => Ok(size),
        (size, other) if size == other => Ok(size),
        _ => Err(Error::mismatch(
            &examples(left),
            &examples(right),
            "sizes must be equal or 1 to broadcast",
        )),
    };
    padded(left, ndim).into_iter().zip(padded(right, ndim)).map(size).collect()
}

/// The sizes of the dimensions `dims`.
pub fn select<S: Size>(shape: &[S], dims: &[usize]) -> Vec<S> {
    dims.iter().map(|&dim| shape[dim]).collect()
}

/// The permutation that undoes `order`.
pub fn inverse(order: &[usize]) -> Vec<usize> {
    let mut inverse = vec![0; order.len()];
    for (position, &dim) in order.iter().enumerate() {
        inverse[dim] = position;
    }
    inverse
}

/// Checks a dimension number, counting negative ones from the end.
pub fn dim(dim: i64, ndim: usize) -> Result<usize> {
    let counted = if dim < 0 { dim + ndim as i64 } else { dim };
    let valid = usize::try_from(counted).ok().filter(|&counted| counted < ndim);
    valid.ok_or_else(|| ErrorKind::Dim { dim, ndim }.into())
}

/// Checks several dimension numbers, none of which may repeat.
pub fn dims(dims: &[i64], ndim: usize) -> Result<Vec<usize>> {
    let checked = dims.iter().map(|&each| dim(each, ndim)).collect::<Result<Vec<_>>>()?;
    if (1..checked.len()).any(|later| checked[..later].contains(&checked[later])) {
        return Err(Error::value("dim", format!("{dims:?}"), "no dimension may appear twice"));
    }
    Ok(checked)
}

/// Checks an order of all `ndim` dimensions.
pub fn permutation(order: &[i64], ndim: usize) -> Result<Vec<usize>> {
    let checked = dims(order, ndim)?;
    if checked.len() != ndim {
        let expected = format!("all {ndim} dimensions are needed");
        return Err(Error::value("dims", format!("{order:?}"), expected));
    }
    Ok(checked)
}

/// The permutation of `ndim` dimensions that swaps `first` and `second`.
pub fn swap(first: i64, second: i64, ndim: usize) -> Result<Vec<usize>> {
    let mut order: Vec<_> = (0..ndim).collect();
    order.swap(dim(first, ndim)?, dim(second, ndim)?);
    Ok(order)
}

/// The shape of one or more tensors that are concatenated along all of `dims` at once.
pub fn joined(shapes: &[Vec<usize>], dims: &[usize]) -> Result<Vec<usize>> {
    let mut shape = shapes[0].clone();
    let fits = |other: &[usize]| {
        other.len() == shape.len()
            && (0..shape.len()).all(|d| dims.contains(&d) || other[d] == shape[d])
    };
    if let Some(odd) = shapes.iter().find(|other| !fits(other)) {
        return Err(Error::mismatch(&shape, odd, "they may differ only where they are joined"));
    }
    for &dim in dims {
        shape[dim] = size(shapes.iter().map(|shape| shape[dim] as u128).sum())?;
    }
    Ok(shape)
}
