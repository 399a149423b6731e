//! The plan of a sparse product as a trilinear form, and the roles of its operands.

use std::sync::Arc;

use sparsa_base::cache::{Scale, Weigh};
use sparsa_base::error::Result;
use sparsa_base::executor::Context;

use crate::primitive::argmax::ArgmaxPlan;
use crate::primitive::spgemm::SpgemmPlan;
use crate::primitive::spmm::SpmmPlan;
use crate::primitive::spmm::kernel::cost;
use crate::program::DeviceForm;

/// An operand of `Σ a · x · y`. The names are those of the product `Y = A @ X`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// The values of the sparse matrix.
    A,
    /// The operand indexed by its columns.
    X,
    /// The operand indexed by its rows.
    Y,
}

impl Role {
    /// The roles in order.
    pub const ALL: [Self; 3] = [Self::A, Self::X, Self::Y];

    /// The other two roles, in order.
    pub fn others(self) -> [Self; 2] {
        match self {
            Self::A => [Self::X, Self::Y],
            Self::X => [Self::A, Self::Y],
            Self::Y => [Self::A, Self::X],
        }
    }
}

/// The operand that a kernel computes, with the two that it reads.
#[derive(Clone, Copy)]
pub(crate) enum Wanted<'a, T> {
    A { x: &'a [T], y: &'a [T] },
    X { a: &'a [T], y: &'a [T] },
    Y { a: &'a [T], x: &'a [T] },
}

impl<'a, T> Wanted<'a, T> {
    /// The operand `role`, from the other two in the order of their roles.
    pub fn new(role: Role, first: &'a [T], second: &'a [T]) -> Self {
        match role {
            Role::A => Self::A { x: first, y: second },
            Role::X => Self::X { a: first, y: second },
            Role::Y => Self::Y { a: first, x: second },
        }
    }

    /// The two operands that are read, in the order of their roles.
    #[cfg(target_arch = "x86_64")]
    pub fn inputs(&self) -> [&'a [T]; 2] {
        match *self {
            Self::A { x: first, y: second }
            | Self::X { a: first, y: second }
            | Self::Y { a: first, x: second } => [first, second],
        }
    }

    /// The role of the operand that is computed.
    pub fn role(&self) -> Role {
        match self {
            Self::A { .. } => Role::A,
            Self::X { .. } => Role::X,
            Self::Y { .. } => Role::Y,
        }
    }
}

/// Whether a reduction takes the maximum or the minimum.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Extreme {
    /// The greatest.
    Max,
    /// The least.
    Min,
}

/// A trilinear form `Σ a · x · y`. Its partial derivative for one operand is a product of the other
/// two, with the shape of that operand.
///
/// Operands may have leading batch axes. These broadcast, and are summed where the output has size
/// 1.
#[derive(Debug, Clone)]
pub enum Product {
    /// `a` is `[nnz]`, `x` is `[columns, width]` and `y` is `[rows, width]`.
    Spmm(SpmmPlan),
    /// Each operand is the `[nnz]` values of a sparse matrix.
    Spgemm(Arc<SpgemmPlan>),
    /// The operands have the shapes of `Spmm`, and the two selectors follow them.
    Argmax(ArgmaxPlan),
}

impl Product {
    /// The device form that computes the operand `omit`.
    pub(super) fn device_form(&self, omit: Role) -> DeviceForm {
        let omit = omit as usize;
        match self {
            Self::Spmm(plan) => {
                let [rows, columns] = plan.device_coordinates();
                DeviceForm::Spmm { rows, columns, omit }
            }
            Self::Spgemm(plan) => DeviceForm::Spgemm { terms: plan.clone().device_terms(), omit },
            Self::Argmax(argmax) => {
                let ([rows, columns], zeros) =
                    (argmax.plan.device_coordinates(), argmax.device_zeros());
                let reduction = if argmax.extreme == Extreme::Max { "amax" } else { "amin" };
                DeviceForm::Argmax { rows, columns, omit, reduction, zeros }
            }
        }
    }

    /// For each operand, the index that each term of the sum reads: a slot of sparse values, or a
    /// row of a dense array.
    pub(crate) fn terms(&self, ctx: &Context) -> Result<[Vec<i64>; 3]> {
        match self {
            Self::Spgemm(plan) => {
                sparsa_base::memory::check(plan.term_count() as f64, 48)?;
                Ok(plan.terms(ctx, 0, usize::MAX)?.0)
            }
            Self::Spmm(plan) | Self::Argmax(ArgmaxPlan { plan, .. }) => {
                let [rows, columns] = plan.coordinates()?;
                Ok([
                    sparsa_base::memory::collected((0..rows.len()).map(|slot| slot as i64))?,
                    columns,
                    rows,
                ])
            }
        }
    }

    /// The shape of one batch member of the operand with this role.
    pub(super) fn member_shape(&self, role: Role, width: usize) -> Vec<usize> {
        match (self, role) {
            (Self::Spgemm(plan), _) => vec![plan.nnz(role)],
            (Self::Spmm(plan) | Self::Argmax(ArgmaxPlan { plan, .. }), Role::A) => vec![plan.nnz()],
            (Self::Spmm(plan) | Self::Argmax(ArgmaxPlan { plan, .. }), _) => {
                vec![plan.shape()[usize::from(role == Role::X)], width]
            }
        }
    }

    /// The cost of one batch member, for [`Context::task_count`].
    pub(super) fn work(&self, width: usize) -> usize {
        match self {
            Self::Spgemm(plan) => plan.term_count(),
            Self::Spmm(plan) | Self::Argmax(ArgmaxPlan { plan, .. }) => {
                (plan.nnz() + plan.shape()[0]).saturating_mul(cost(width))
            }
        }
    }
}

impl Weigh for Product {
    fn weigh(&self, scale: &mut Scale) {
        match self {
            Self::Spmm(plan) => plan.weigh(scale),
            Self::Spgemm(plan) => plan.weigh(scale),
            Self::Argmax(ArgmaxPlan { plan, zeros, .. }) => {
                (plan.clone(), zeros.clone()).weigh(scale)
            }
        }
    }
}
