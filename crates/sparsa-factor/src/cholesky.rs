//! `P A Pᵀ = L Lᴴ`, for a Hermitian positive definite matrix.

use std::sync::Arc;

use faer::dyn_stack::MemStack;
use faer::sparse::SparseColMatRef;
use faer::sparse::linalg::cholesky::LltRef;
use faer::{Conj, MatMut, Par, Side};

use crate::panels::SymmetricAnalysis;
use crate::{Control, Factors, Failure, Number, Result, filled, scratch, selected};

pub(crate) struct Cholesky<T> {
    analysis: Arc<SymmetricAnalysis>,
    values: Vec<T>,
}

impl<T: Number> Cholesky<T> {
    pub fn new(analysis: &Arc<SymmetricAnalysis>, upper: &[T], control: Control) -> Result<Self> {
        let (symbolic, par) = (&analysis.symbolic, control.parallelism());
        let mut values = filled(symbolic.len_val(), T::zero_impl())?;
        let mut memory =
            scratch(symbolic.factorize_numeric_llt_scratch::<T>(par, Default::default()))?;
        analysis.prepare(par)?;
        control.check()?;
        symbolic
            .factorize_numeric_llt(
                &mut values,
                SparseColMatRef::new(analysis.upper.view(), upper),
                Side::Upper,
                Default::default(),
                par,
                MemStack::new(&mut memory),
                Default::default(),
            )
            .map_err(|_| Failure::Pivot)?;
        Ok(Self { analysis: analysis.clone(), values })
    }
}

impl<T: Number> Factors<T> for Cholesky<T> {
    fn solve(&self, transposed: bool, columns: &mut [T]) -> Result<()> {
        let symbolic = &self.analysis.symbolic;
        let (order, width) = (symbolic.nrows(), columns.len() / symbolic.nrows());
        let mut memory = scratch(symbolic.solve_in_place_scratch::<T>(width, Par::Seq))?;
        self.analysis.prepare(Par::Seq)?;
        LltRef::new(symbolic, &self.values).solve_in_place_with_conj(
            if transposed { Conj::Yes } else { Conj::No },
            MatMut::from_column_major_slice_mut(columns, order, width),
            Par::Seq,
            MemStack::new(&mut memory),
        );
        Ok(())
    }

    fn determinant(&self, factor: &mut dyn FnMut(T)) -> bool {
        self.analysis.diagonal(&self.values).for_each(|root| factor(root * root));
        true
    }

    fn selected_inverse(&self, control: Control) -> Result<Option<Vec<[T; 2]>>> {
        selected::inverse(&self.analysis, [&self.values], control).map(Some)
    }
}
