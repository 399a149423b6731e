//! `P A Q = L U`, with partial pivoting.

use std::sync::Arc;

use faer::dyn_stack::MemStack;
use faer::sparse::linalg::LuError;
use faer::sparse::linalg::lu::{LuRef, NumericLu, SymbolicLu, factorize_symbolic_lu};
use faer::sparse::{SparseColMatRef, SymbolicSparseColMat};
use faer::{Conj, MatMut, Par};

use crate::columns::Columns;
use crate::control::{Control, Failure, Result};
use crate::factors::Factors;
use crate::memory::scratch;
use crate::number::Number;
use crate::workspace;

impl From<LuError> for Failure {
    fn from(error: LuError) -> Self {
        match error {
            LuError::SymbolicSingular { .. } => Self::Pivot,
            LuError::Generic(error) => error.into(),
        }
    }
}

/// The column ordering for LU with partial pivoting, and its supernodes.
#[derive(Debug)]
pub struct LuAnalysis {
    pattern: SymbolicSparseColMat<usize>,
    symbolic: SymbolicLu<usize>,
}

impl LuAnalysis {
    /// Analyses a matrix of at least one row.
    pub fn new(pattern: Columns) -> Result<Self> {
        // COLAMD aborts if an allocation fails, and allocates while holding its scratch memory.
        // Check for both first.
        workspace::need_headroom(
            size_of::<usize>() * (5 * pattern.rows.len() + 24 * pattern.order()),
        )?;
        let (order, rows) =
            (pattern.order(), pattern.rows.iter().map(|&row| row as usize).collect());
        let pattern = SymbolicSparseColMat::new_checked(order, order, pattern.starts, None, rows);
        let symbolic = factorize_symbolic_lu(pattern.as_ref(), Default::default())?;
        Ok(Self { pattern, symbolic })
    }
}

/// faer's LU factors, supernodal where that is faster. faer does not expose their pivots.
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
        workspace::prepare_for(analysis.pattern.nrows(), par)?;
        control.check()?;
        symbolic.factorize_numeric_lu(
            &mut numeric,
            SparseColMatRef::new(analysis.pattern.as_ref(), values),
            par,
            MemStack::new(&mut memory),
            Default::default(),
        )?;
        Ok(Self { analysis: analysis.clone(), numeric })
    }
}

impl<T: Number> Factors<T> for Lu<T> {
    fn solve(&self, transposed: bool, columns: &mut [T], _: Control) -> Result<()> {
        let (symbolic, par) = (&self.analysis.symbolic, Par::Seq);
        let (order, width) = (symbolic.nrows(), columns.len() / symbolic.nrows());
        let (factors, rhs) = (
            LuRef::new_unchecked(symbolic, &self.numeric),
            MatMut::from_column_major_slice_mut(columns, order, width),
        );
        workspace::prepare_for(order, par)?;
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
}
