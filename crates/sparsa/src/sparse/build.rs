//! Constructors of sparse tensors.

use std::borrow::Borrow;

use sparsa_base::Context;
use sparsa_base::error::named;
use sparsa_base::pattern::IndexSlice;
use sparsa_base::typing::{Kind, kind};
use sparsa_core::ops;

use crate::planned::run;
use crate::{DType, Integer, Layout, Pattern, Result, Rng, SparseTensor, Tensor, dtype};

/// Indices that are validated and sorted once, for values that arrive again and again in one order,
/// as in the assembly of a finite-element matrix. All its tensors share one pattern.
///
/// ```
/// # use sparsa::{Assembly, Layout, Tensor};
/// let assembly = Assembly::new(&[[1, 0, 1], [1, 0, 1]], Some(&[2, 2]), Layout::Csr)?;
/// let a = assembly.assemble(&Tensor::new([1.0, 2.0, 4.0])?)?;
/// assert_eq!(a.values().to_vec::<f64>()?, [2.0, 5.0]);
/// # Ok::<(), sparsa::Error>(())
/// ```
#[derive(Debug, Clone)]
pub struct Assembly {
    sorted: ops::Assembly,
    /// The shape to which its indices broadcast, if it has several dimensions.
    grid: Option<Vec<usize>>,
}

impl Assembly {
    /// Takes `indices` and `shape` as [`SparseTensor::coo`] does.
    pub fn new<I: Integer>(
        indices: &[impl AsRef<[I]>],
        shape: Option<&[usize]>,
        layout: Layout,
    ) -> Result<Self> {
        named("Assembly::new", || Self::sorted(indices, 0, shape, layout))
    }

    /// Takes a tensor of integers for each sparse dimension. They broadcast to one shape, which values may
    /// then have in place of their axis of entries.
    ///
    /// ```
    /// # use sparsa::{Assembly, DType, Layout, Tensor};
    /// let elements = Tensor::new([[0, 1], [1, 2]])?;
    /// let indices = [elements.unsqueeze(2)?, elements.unsqueeze(1)?];
    /// let assembly = Assembly::broadcast(&indices, None, Layout::Csr)?;
    /// let a = assembly.assemble(&Tensor::ones(&[2, 2, 2], DType::F64)?)?;
    /// assert_eq!(a.values().to_vec::<f64>()?, [1.0, 1.0, 1.0, 2.0, 1.0, 1.0, 1.0]);
    /// # Ok::<(), sparsa::Error>(())
    /// ```
    pub fn broadcast(
        indices: &[impl Borrow<Tensor>],
        shape: Option<&[usize]>,
        layout: Layout,
    ) -> Result<Self> {
        named("Assembly::broadcast", || {
            let grid = indices.iter().try_fold(Vec::new(), |grid, own| {
                sparsa_base::shape::broadcast(&grid, own.borrow().shape())
            })?;
            let coords =
                indices.iter().map(Borrow::borrow).map(|own: &Tensor| match kind(own.dtype()) {
                    Kind::Integer => own.to_dtype(DType::I64)?.expand(&grid)?.to_vec::<i64>(),
                    _ => Err(crate::Error::dtype("indices", own.dtype(), "integers are needed")),
                });
            let flat = Self::sorted(&coords.collect::<Result<Vec<_>>>()?, 1, shape, layout)?;
            Ok(Self { grid: (grid.len() > 1).then_some(grid), ..flat })
        })
    }

    fn flat(sorted: ops::Assembly) -> Self {
        Self { sorted, grid: None }
    }

    /// `fallback` is the number of entries if there is no sparse dimension to tell it.
    fn sorted<I: Integer>(
        indices: &[impl AsRef<[I]>],
        fallback: usize,
        shape: Option<&[usize]>,
        layout: Layout,
    ) -> Result<Self> {
        let coords: Vec<_> = indices.iter().map(|coords| I::slice(coords.as_ref())).collect();
        let len = indices.first().map_or(fallback, |coords| coords.as_ref().len());
        ops::Assembly::coordinates(&Context::default(), &coords, len, shape, layout.into())
            .map(Self::flat)
    }

    /// The pattern of every tensor that this assembles.
    pub fn pattern(&self) -> Pattern {
        Pattern(self.sorted.pattern().clone())
    }

    /// The tensor with `values[k]` added at the `k`-th position.
    pub fn assemble(&self, values: &Tensor) -> Result<SparseTensor> {
        self.assemble_batched(values, 0)
    }

    /// Like [`assemble`](Self::assemble), for values with `batch_dims` leading dimensions.
    pub fn assemble_batched(&self, values: &Tensor, batch_dims: usize) -> Result<SparseTensor> {
        let (batch, rest) = values.shape().split_at(batch_dims.min(values.ndim()));
        let values =
            match self.grid.as_deref().and_then(|grid| Some((grid, rest.strip_prefix(grid)?))) {
                Some((grid, dense)) => {
                    &values.reshaped(&[batch, &[grid.iter().product()], dense].concat())?
                }
                None => values,
            };
        run(
            self.sorted.program(&Context::default(), "assemble", values.shape(), batch_dims)?,
            &[values],
        )?
        .sparse()
    }
}

macro_rules! compressed {
    ($($(#[$doc:meta])+ $name:ident($offsets:ident, $indices:ident) = $layout:ident;)+) => {$(
        $(#[$doc])+
        pub fn $name<I: Integer>(
            $offsets: &[I],
            $indices: &[I],
            values: &Tensor,
            shape: Option<&[usize]>,
        ) -> Result<Self> {
            Self::compressed(Layout::$layout, [$offsets, $indices].map(I::slice), values, shape)
        }
    )+};
}

/// Constructors take entries in any order and sum duplicates, each of which gets the full gradient
/// of its position. Dimensions of `values` after those of the entries are dense. Without a `shape`
/// the tensor is the smallest that holds its indices.
impl SparseTensor {
    /// A COO tensor from one list of coordinates for each sparse dimension.
    ///
    /// ```
    /// # use sparsa::{SparseTensor, Tensor};
    /// let (rows, cols) = ([1, 0], [0, 2]);
    /// let a = SparseTensor::coo(&[rows, cols], &Tensor::new([3, 4])?, None)?;
    /// assert_eq!(a.to_dense()?.to_vec::<i32>()?, [0, 0, 4, 3, 0, 0]);
    /// # Ok::<(), sparsa::Error>(())
    /// ```
    pub fn coo<I: Integer>(
        indices: &[impl AsRef<[I]>],
        values: &Tensor,
        shape: Option<&[usize]>,
    ) -> Result<Self> {
        let len = values.shape().first().copied().unwrap_or(0);
        named("coo", || Assembly::sorted(indices, len, shape, Layout::Coo)?.assemble(values))
    }

    compressed! {
        /// A CSR matrix: row `i` holds the entries from `crow_indices[i]` up to the next offset.
        csr(crow_indices, col_indices) = Csr;
        /// A CSC matrix: column `j` holds the entries from `ccol_indices[j]` up to the next offset.
        csc(ccol_indices, row_indices) = Csc;
        /// Like [`csr`](Self::csr), for `values` of shape `[blocks, rows, columns]`.
        bsr(crow_indices, col_indices) = Bsr;
        /// Like [`csc`](Self::csc), for `values` of shape `[blocks, rows, columns]`.
        bsc(ccol_indices, row_indices) = Bsc;
    }

    fn compressed(
        layout: Layout,
        arrays: [IndexSlice; 2],
        values: &Tensor,
        shape: Option<&[usize]>,
    ) -> Result<Self> {
        named(layout.name(), || {
            Assembly::flat(ops::Assembly::compressed(
                &Context::default(),
                layout,
                arrays,
                shape,
                values.shape(),
            )?)
            .assemble(values)
        })
    }

    /// A tensor that stores nothing.
    pub fn zeros(shape: &[usize], dtype: DType, layout: Layout) -> Result<Self> {
        named("zeros", || Self::random(shape, 0.0, dtype, layout, &mut Rng::new(0)))
    }

    /// A tensor that stores the share `density` of its positions, all such sets being equally likely. The
    /// values are uniform between 0 and 1, or 1 for integers and booleans. Time and memory grow with the
    /// entries alone.
    pub fn random(
        shape: &[usize],
        density: f64,
        dtype: DType,
        layout: Layout,
        rng: &mut Rng,
    ) -> Result<Self> {
        named("random", || {
            let pattern =
                sparsa_base::Pattern::random(&Context::default(), shape, density, rng.seed())?;
            let values = match dtype::is_differentiable(dtype) {
                true => rng.draw(&[pattern.nnz()], dtype, |rng| 1.0 - rng.fraction())?,
                false => Tensor::ones(&[pattern.nnz()], dtype)?,
            };
            Self::new(&Pattern(pattern), &values)?.to_sparse(layout)
        })
    }

    /// A matrix with ones on its main diagonal.
    pub fn eye(rows: usize, cols: usize, dtype: DType, layout: Layout) -> Result<Self> {
        named("eye", || Self::diags(&[Tensor::ones(&[], dtype)?], &[0], Some([rows, cols]), layout))
    }

    /// A matrix from its diagonals, each a vector of the right length or one number. Positive
    /// `offsets` lie above the main diagonal. Without a `shape` it is square.
    pub fn diags(
        diagonals: &[impl Borrow<Tensor>],
        offsets: &[i64],
        shape: Option<[usize; 2]>,
        layout: Layout,
    ) -> Result<Self> {
        let diagonals: Vec<&Tensor> = diagonals.iter().map(Borrow::borrow).collect();
        let shapes: Vec<_> = diagonals.iter().map(|diagonal| diagonal.shape().to_vec()).collect();
        run(ops::diags(&Context::default(), &shapes, offsets, shape, layout.into())?, &diagonals)?
            .sparse()
    }
}
