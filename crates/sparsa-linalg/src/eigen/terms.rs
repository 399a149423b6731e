//! The terms of derivative rules.

use sparsa_base::error::Result;
use sparsa_core::dense::Arithmetic::Mul;
use sparsa_core::program::{Builder, Primitive, Var};

pub(super) type Linear = Option<Var>;

/// Builds linear expressions in which `None` stands for zero.
pub(super) struct Terms<'a>(pub &'a mut Builder);

impl Terms<'_> {
    pub fn times(&mut self, left: Option<&Var>, right: Option<&Var>) -> Result<Linear> {
        left.zip(right).map(|(left, right)| self.0.matmul([left, right], [false; 2])).transpose()
    }

    /// `leftᴴ right`.
    pub fn inner(&mut self, left: Option<&Var>, right: Option<&Var>) -> Result<Linear> {
        let left = left.map(|left| self.0.conj(left));
        left.as_ref()
            .zip(right)
            .map(|(left, right)| self.0.matmul([left, right], [true, false]))
            .transpose()
    }

    /// `Σ plus − Σ minus`.
    pub fn sum<const P: usize, const M: usize>(
        &mut self,
        plus: [Linear; P],
        minus: [Linear; M],
    ) -> Result<Linear> {
        let mut sum = None;
        let negated: Vec<_> = minus.iter().flatten().map(|term| self.0.negate(term)).collect();
        plus.into_iter()
            .flatten()
            .chain(negated)
            .try_for_each(|term| self.0.accumulate(&mut sum, term))?;
        Ok(sum)
    }

    /// `Λ C − C Λ`.
    pub fn commutator(&mut self, values: Option<&Var>, other: Option<&Var>) -> Result<Linear> {
        let (first, second) = (self.times(values, other)?, self.times(other, values)?);
        self.sum([first], [second])
    }

    /// The elementwise product.
    pub fn each(&mut self, left: Option<&Var>, right: Option<&Var>) -> Result<Linear> {
        left.zip(right).map(|(left, right)| self.0.arithmetic(Mul, left, right)).transpose()
    }

    /// The sum of each column, as a row.
    pub fn column_sums(&mut self, array: Linear) -> Linear {
        array.map(|array| {
            let (mut shape, rows) = (array.shape.clone(), array.shape.len() - 2);
            shape[rows] = 1;
            self.0.sum_to(&array, &shape)
        })
    }

    /// Adds a step whose last input is `rhs` and whose output has the same shape. A zero `rhs`
    /// gives zero.
    pub fn solved(&mut self, primitive: impl Primitive, others: &[Var], rhs: Linear) -> Linear {
        rhs.map(|rhs| {
            self.0.step(
                primitive,
                &others.iter().chain([&rhs]).collect::<Vec<_>>(),
                rhs.shape.clone(),
            )
        })
    }
}
