//! The solve primitive and its derivatives, which are the same for every solver.

use std::sync::Arc;

use sparsa_base::array::Output;
use sparsa_base::cache::{Scale, Weigh};
use sparsa_base::error::{Result, SolverError};
use sparsa_base::executor::Context;
use sparsa_core::dependence::{Ids, Relation, Sets};
use sparsa_core::field::Field;
use sparsa_core::primitive::product::{Product, Role};
use sparsa_core::primitive::spmm::SpmmPlan;
use sparsa_core::program::{
    Builder, DeviceForm, Inputs, Primitive, Residuals, Site, Var, sum_of_terms,
};

use super::attempt::{Attempt, PARTS};
use super::bound::{BoundSolver, MatrixKernel, SolverConfig};
use super::interface::{LinearSolver, OnDevice, Prepared, SolveTask};
use super::options::{BADLY_SCALED, Purpose, SLACK, SolveOptions};
use crate::matrix::stack::Extent;
use crate::matrix::view::Matrix;

/// `x = A⁻¹ b`. The operands are `b` and optionally an initial guess.
#[derive(Debug, Clone)]
pub struct Solve {
    solver: Arc<BoundSolver>,
    options: SolveOptions,
    role: Stage,
}

/// The place of a solve in `solve_ex`. There its last operand flags the columns that have not converged.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Stage {
    Alone,
    /// It returns its guess, which an [`Attempt`] has found, and so gives that its derivatives.
    Adopting,
    /// It belongs to such a derivative, and fails for a flagged column.
    Following,
}

impl Solve {
    pub(crate) fn new(solver: Arc<BoundSolver>) -> Self {
        let SolverConfig { stopping, on_failure, .. } = solver.config;
        Self {
            solver,
            options: SolveOptions { stopping, on_failure, ..SolveOptions::default() },
            role: Stage::Alone,
        }
    }

    /// Adds the steps of `solve_ex`, whose result has the columns of an [`Attempt`]. So have the `operands`.
    pub(super) fn reported(
        &self,
        b: &mut Builder,
        matrix: &[Var],
        operands: &[Var],
    ) -> Result<Var> {
        let found = Attempt { solver: self.solver.clone(), options: self.options }
            .step(b, matrix, operands)?;
        let (mut parts, rhs) =
            (b.split_evenly(&found, PARTS), b.split_evenly(&operands[0], PARTS).remove(0));
        let adopting = Self { role: Stage::Adopting, ..self.clone() };
        parts[0] = adopting.step(b, matrix, &[rhs, parts[0].clone(), parts[1].clone()])?;
        b.concat(&parts, found.shape.len() - 1)
    }

    /// Adds this solve as a step of a derivative at `site`.
    fn derived(mut self, b: &mut Builder, site: Site, of_matrix: bool, rhs: Var) -> Result<Var> {
        self.options.purpose =
            if of_matrix { Purpose::MatrixDerivative } else { Purpose::RhsDerivative };
        let mut operands = vec![rhs];
        if self.role != Stage::Alone {
            self.role = Stage::Following;
            operands.extend(site.inputs.last().cloned());
        }
        self.step(b, site.inputs, &operands)
    }

    /// The solve with the transposed matrix, which uses the same state.
    #[must_use]
    pub fn transposed(&self) -> Self {
        let options = SolveOptions { transposed: !self.options.transposed, ..self.options };
        Self { options, ..self.clone() }
    }

    /// The product plan of the matrix that this solve inverts.
    fn matrix(&self) -> SpmmPlan {
        self.oriented(&self.solver.stack.whole)
    }

    fn oriented(&self, plan: &SpmmPlan) -> SpmmPlan {
        if self.options.transposed { plan.transposed() } else { plan.clone() }
    }
}

impl MatrixKernel for Solve {
    const OPERANDS: Extent = Extent::PerRow;
    const OUTPUT: Extent = Extent::PerRow;

    fn solver(&self) -> &Arc<BoundSolver> {
        &self.solver
    }

    fn compute<T: Field>(
        &self,
        ctx: &Context,
        matrix: Matrix<T>,
        prepared: Result<&dyn Prepared<T>>,
        operands: &[&[T]],
        x: &mut [T],
    ) -> Result<()> {
        let (b, guess) =
            (operands[0], operands.get(1).copied().filter(|_| self.role == Stage::Alone));
        if self.role == Stage::Adopting {
            x.copy_from_slice(operands[1]);
            return Ok(());
        }
        if self.role == Stage::Following && operands[1].iter().any(|&flag| flag != T::ZERO) {
            let advice =
                "the iteration has not converged, so x has none; raise maxiter, or detach x";
            return Err(SolverError::Unresolved {
                member: matrix.member,
                subject: "the derivatives",
                advice,
            }
            .into());
        }
        let report =
            prepared?.solve(ctx, SolveTask { matrix, b, guess, options: self.options }, x)?;
        if report.failed_columns > 0 { Ok(()) } else { matrix.check_result(operands, x) }
    }
}

impl Primitive for Solve {
    fn name(&self) -> &'static str {
        "solve"
    }

    fn device_form(&self) -> Option<DeviceForm> {
        let BoundSolver { stack, config, operands, .. } = &*self.solver;
        let role = |config: &SolverConfig| LinearSolver::<f64>::on_device(&*config.solver);
        let (Some(OnDevice::Iteration(method)), [_], Stage::Alone) =
            (role(config), &stack.squares[..], self.role)
        else {
            return None;
        };
        let inverse = match &operands[..] {
            [] => Vec::new(),
            [own] if role(&own.config) == Some(OnDevice::Product) => {
                self.oriented(&own.stack.whole).device_coordinates().into()
            }
            _ => return None,
        };
        let stopping = self.options.stopping;
        Some(DeviceForm::Krylov {
            matrix: self.matrix().device_coordinates().into(),
            inverse,
            method,
            rtol: [f32::EPSILON.into(), f64::EPSILON].map(|own| stopping.rtol_for(own)).into(),
            maxiter: stopping.maxiter_for(stack.order),
            slack: SLACK,
            badly_scaled: BADLY_SCALED,
        })
    }

    fn run(&self, ctx: &Context, inputs: Inputs, outputs: Vec<Output>) -> Result<Residuals> {
        self.run_batch(ctx, inputs, outputs)
    }

    /// `dx = A⁻¹ (db − dA x)`. The solution does not depend on the guess.
    fn jvp(
        &self,
        b: &mut Builder,
        site: Site,
        tangents: &[Option<Var>],
    ) -> Result<Vec<Option<Var>>> {
        let x = &site.outputs[0];
        let rhs = sum_of_terms(b, &tangents[1..3], |b, input, tangent| {
            if input > 0 {
                return Ok(tangent.clone());
            }
            let change =
                b.product(Product::Spmm(self.matrix()), Role::Y, [tangent, x], x.shape.clone());
            Ok(b.negate(&change))
        })?;
        let solved = |rhs| self.clone().derived(b, site, tangents[1].is_some(), rhs);
        Ok(vec![rhs.map(solved).transpose()?])
    }

    /// `db = A⁻ᵀ g`, and `dA = −db xᵀ` on the pattern.
    fn vjp(
        &self,
        b: &mut Builder,
        site: Site,
        given: &[Option<Var>],
        wanted: &[bool],
    ) -> Result<Vec<Option<Var>>> {
        let (a, x, Some(g)) = (&site.inputs[1], &site.outputs[0], &given[0]) else {
            return Ok(Vec::new());
        };
        let db = self.transposed().derived(b, site, wanted[1], g.clone())?;
        let negated = b.negate(&db);
        let da = b.product(Product::Spmm(self.matrix()), Role::A, [x, &negated], a.shape.clone());
        Ok(vec![None, Some(da), Some(db)])
    }

    /// An unknown depends on the right-hand side in all rows of its connected component.
    fn dependence(
        &self,
        ctx: &Context,
        sets: &mut Sets,
        inputs: &[Ids],
        shapes: &[&[usize]],
    ) -> Result<Vec<Ids>> {
        let matrix = self.matrix();
        let [rows, columns] = matrix.coordinates()?;
        let edges =
            rows.into_iter().zip(columns).map(|(row, column)| (row as usize, column as usize));
        let components = Relation::of_components(ctx, matrix.shape()[0], edges)?;
        Ok(vec![sets.mixed(ctx, &components, &inputs[2])?.expanded(ctx, shapes[0])?])
    }

    fn broadcasts(&self) -> bool {
        true
    }

    fn weigh(&self, scale: &mut Scale) {
        self.solver.weigh(scale);
    }
}
