//! `P A Q = L U`, with partial pivoting.

use std::sync::Arc;

use faer::dyn_stack::MemStack;
use faer::perm::Perm;
use faer::sparse::SparseColMatRef;
use faer::sparse::linalg::LuError;
use faer::sparse::linalg::lu::{LuRef, NumericLu, SymbolicLu, factorize_symbolic_lu, simplicial};
use faer::{Conj, MatMut, Par};

use crate::{
    Columns, Control, Factors, Failure, Number, Result, copied, filled, scratch, workspace,
};

/// Up to this order, faer's products are too small to need a workspace.
const TINY: usize = 16;

impl From<LuError> for Failure {
    fn from(error: LuError) -> Self {
        match error {
            LuError::SymbolicSingular { .. } => Self::Pivot,
            LuError::Generic(error) => error.into(),
        }
    }
}

/// The ordering of the columns, and their grouping into blocks.
#[derive(Debug)]
pub struct LuAnalysis {
    pattern: Columns,
    symbolic: SymbolicLu<usize>,
}

impl LuAnalysis {
    /// Analyses a matrix of at least one row.
    pub fn new(pattern: Columns) -> Result<Self> {
        // COLAMD allocates without checking, while its scratch memory is held. This bounds both.
        workspace::need_headroom(
            size_of::<usize>() * (4 * pattern.rows.len() + 24 * pattern.order()),
        )?;
        let symbolic = factorize_symbolic_lu(pattern.view(), Default::default())?;
        Ok(Self { pattern, symbolic })
    }

    /// Gives the threads of `par` their workspace. faer does not tell whether it uses dense blocks.
    fn prepare(&self, par: Par) -> Result<()> {
        if self.pattern.order() > TINY { workspace::prepare(par) } else { Ok(()) }
    }
}

/// Factors by blocks where that pays. faer keeps their pivots private.
pub(crate) struct Lu<T> {
    analysis: Arc<LuAnalysis>,
    numeric: NumericLu<usize, T>,
}

impl<T: Number> Lu<T> {
    pub fn new(analysis: &Arc<LuAnalysis>, values: &[T], control: Control) -> Result<Self> {
        let par = control.parallelism();
        let (symbolic, mut numeric) = (&analysis.symbolic, NumericLu::new());
        let mut memory =
            scratch(symbolic.factorize_numeric_lu_scratch::<T>(par, Default::default()))?;
        analysis.prepare(par)?;
        control.check()?;
        symbolic.factorize_numeric_lu(
            &mut numeric,
            SparseColMatRef::new(analysis.pattern.view(), values),
            par,
            MemStack::new(&mut memory),
            Default::default(),
        )?;
        Ok(Self { analysis: analysis.clone(), numeric })
    }
}

impl<T: Number> Factors<T> for Lu<T> {
    fn solve(&self, transposed: bool, columns: &mut [T]) -> Result<()> {
        let (symbolic, par) = (&self.analysis.symbolic, Par::Seq);
        let (order, width) = (symbolic.nrows(), columns.len() / symbolic.nrows());
        let (factors, rhs) = (
            LuRef::new_unchecked(symbolic, &self.numeric),
            MatMut::from_column_major_slice_mut(columns, order, width),
        );
        self.analysis.prepare(par)?;
        if transposed {
            let mut memory = scratch(symbolic.solve_transpose_in_place_scratch::<T>(width, par))?;
            let stack = MemStack::new(&mut memory);
            factors.solve_transpose_in_place_with_conj(Conj::No, rhs, par, stack);
        } else {
            let mut memory = scratch(symbolic.solve_in_place_scratch::<T>(width, par))?;
            factors.solve_in_place_with_conj(Conj::No, rhs, par, MemStack::new(&mut memory));
        }
        Ok(())
    }

    fn determinant(&self, _: &mut dyn FnMut(T)) -> bool {
        false
    }
}

/// Factors computed column by column, whose pivots can be read.
pub(crate) struct OpenLu<T> {
    rows: Perm<usize>,
    columns: Perm<usize>,
    /// Whether the two permutations together are odd.
    odd: bool,
    numeric: simplicial::SimplicialLu<usize, T>,
}

impl<T: Number> OpenLu<T> {
    pub fn new(analysis: &LuAnalysis, values: &[T]) -> Result<Self> {
        let (order, columns) = (analysis.pattern.order(), analysis.symbolic.col_perm());
        let (mut forward, mut inverse) = (filled(order, 0)?, filled(order, 0)?);
        let mut numeric = simplicial::SimplicialLu::new();
        let mut memory =
            scratch(simplicial::factorize_simplicial_numeric_lu_scratch::<usize, T>(order, order))?;
        simplicial::factorize_simplicial_numeric_lu(
            &mut forward,
            &mut inverse,
            &mut numeric,
            SparseColMatRef::new(analysis.pattern.view(), values),
            columns,
            MemStack::new(&mut memory),
        )?;
        let odd = is_odd(&forward)? != is_odd(columns.arrays().0)?;
        let rows = Perm::new_checked(forward.into(), inverse.into(), order);
        let (forward, inverse) = columns.arrays();
        let columns = Perm::new_checked(copied(forward)?.into(), copied(inverse)?.into(), order);
        let factors = Self { rows, columns, odd, numeric };
        if factors.pivots().any(|pivot| pivot == T::zero_impl()) {
            return Err(Failure::Pivot);
        }
        Ok(factors)
    }

    fn pivots(&self) -> impl Iterator<Item = T> {
        let upper = self.numeric.u_factor_unsorted();
        (0..upper.ncols()).map(move |column| {
            let mut entries = upper.row_idx_of_col(column).zip(upper.val_of_col(column)).rev();
            entries.find(|entry| entry.0 == column).map_or(T::zero_impl(), |entry| *entry.1)
        })
    }
}

fn is_odd(permutation: &[usize]) -> Result<bool> {
    let (mut order, mut odd) = (copied(permutation)?, false);
    for place in 0..order.len() {
        while order[place] != place {
            let target = order[place];
            order.swap(place, target);
            odd = !odd;
        }
    }
    Ok(odd)
}

impl<T: Number> Factors<T> for OpenLu<T> {
    fn solve(&self, transposed: bool, columns: &mut [T]) -> Result<()> {
        let (order, width) = (self.rows.len(), columns.len() / self.rows.len());
        let rhs = MatMut::from_column_major_slice_mut(columns, order, width);
        let (rows, cols, par) = (self.rows.as_ref(), self.columns.as_ref(), Par::Seq);
        let mut memory = scratch(
            simplicial::solve_in_place_scratch::<usize, T>(order, width, par)
                .or(simplicial::solve_transpose_in_place_scratch::<usize, T>(order, width, par)),
        )?;
        let stack = MemStack::new(&mut memory);
        if transposed {
            self.numeric.solve_transpose_in_place_with_conj(rows, cols, Conj::No, rhs, par, stack);
        } else {
            self.numeric.solve_in_place_with_conj(rows, cols, Conj::No, rhs, par, stack);
        }
        Ok(())
    }

    fn determinant(&self, factor: &mut dyn FnMut(T)) -> bool {
        self.pivots().for_each(&mut *factor);
        if self.odd {
            factor(-T::one_impl());
        }
        true
    }
}
