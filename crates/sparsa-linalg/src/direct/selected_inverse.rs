//! The primitive and the planner of `selected_inverse`.

use std::sync::Arc;

use sparsa_base::array::Output;
use sparsa_base::cache::{Scale, Weigh};
use sparsa_base::error::{Result, SolverError};
use sparsa_base::executor::Context;
use sparsa_base::indices::Indices;
use sparsa_base::memory;
use sparsa_base::remap::Remap;
use sparsa_base::structure::Structure;
use sparsa_core::field::Field;
use sparsa_core::ops::Planned;
use sparsa_core::ops::planner::plan;
use sparsa_core::program::{
    Builder, Inputs, Primitive, Residuals, Site, Var, per_input, sum_of_terms,
};

use super::checked::CheckedFactors;
use super::inverse_products::inverse_product;
use crate::matrix::stack::Extent;
use crate::matrix::view::Matrix;
use crate::planning::{square_matrices, transposed_entries, union_of_entries};
use crate::solver::bound::{BoundSolver, MatrixKernel, SolverConfig};
use crate::solver::interface::Prepared;
use crate::solver::options::OnFailure;

/// A subset of a pattern's slots, as a flag for each. `None` is all of them.
type Slots = Option<Arc<Vec<bool>>>;

/// An array on the pattern, with the slots outside which it is only the planner's padding.
type Direction = (Var, Slots);

/// `(A⁻¹ V₁ A⁻¹ ⋯ Vₘ A⁻¹)ᵀ` on the pattern of `A`. The operands are the values of the *directions*
/// `Vᵢ`, of which there may be none.
///
/// The planner may pad the pattern with zeros. The accuracy check needs to know which entries of
/// each result are used, so the rules track the slots that are not padding.
#[derive(Debug, Clone)]
pub struct SelectedInverse {
    solver: Arc<BoundSolver>,
    /// Whether this is a derivative of a logarithm that does not exist for a negative determinant.
    pub(super) requires_logarithm: bool,
    /// The slots of the output that are used.
    wanted: Slots,
    /// The slots that the user's matrix stores.
    stored: Slots,
    /// The slots of each direction.
    directions: Vec<Slots>,
}

impl SelectedInverse {
    /// The primitive for a pattern without padding. `solver` must be a direct method.
    pub fn new(solver: Arc<BoundSolver>) -> Self {
        Self { solver, requires_logarithm: false, wanted: None, stored: None, directions: vec![] }
    }

    fn directions(&self, site: Site) -> Vec<Direction> {
        site.inputs[2..].iter().cloned().zip(self.directions.iter().cloned()).collect()
    }

    /// Adds the sum of the products for each list of directions, with the matrix of `site`.
    fn sum_of_products(
        &self,
        b: &mut Builder,
        site: Site,
        wanted: &Slots,
        lists: impl IntoIterator<Item = Vec<Direction>>,
    ) -> Result<Var> {
        let mut sum = None;
        for list in lists {
            let (operands, directions): (Vec<_>, _) = list.into_iter().unzip();
            let product = Self { wanted: wanted.clone(), directions, ..self.clone() };
            let term = product.step(b, site.inputs, &operands)?;
            b.accumulate(&mut sum, term)?;
        }
        Ok(sum.expect("there is a list"))
    }
}

impl MatrixKernel for SelectedInverse {
    const OPERANDS: Extent = Extent::PerEntry;
    const OUTPUT: Extent = Extent::PerEntry;

    fn solver(&self) -> &Arc<BoundSolver> {
        &self.solver
    }

    fn compute<T: Field>(
        &self,
        ctx: &Context,
        matrix: Matrix<T>,
        prepared: Result<&dyn Prepared<T>>,
        directions: &[&[T]],
        out: &mut [T],
    ) -> Result<()> {
        let factors = CheckedFactors::of(prepared?)?;
        factors.verify(ctx, matrix)?;
        // If the logarithm has become NaN, so must its derivatives.
        let may_fail = self.requires_logarithm
            && self.solver.config.on_failure == OnFailure::Nan
            && !T::DTYPE.is_complex();
        if may_fail && factors.determinant(ctx, matrix, 0.0)?.phase.re < 0.0 {
            return Err(SolverError::NegativeDeterminant { member: matrix.member }.into());
        }
        if !out.is_empty() {
            let wanted = self.wanted.as_ref().map(|flags| &flags[matrix.square.slots.clone()]);
            inverse_product(ctx, matrix, factors, directions, wanted, out)?;
        }
        matrix.check_result(directions, out)
    }
}

impl Primitive for SelectedInverse {
    fn name(&self) -> &'static str {
        "selected_inverse"
    }

    fn run(&self, ctx: &Context, inputs: Inputs, outputs: Vec<Output>) -> Result<Residuals> {
        self.run_batch(ctx, inputs, outputs)
    }

    /// The product is linear in each `V`, and each `A⁻¹` changes by `−A⁻¹ dA A⁻¹`.
    fn jvp(
        &self,
        b: &mut Builder,
        site: Site,
        tangents: &[Option<Var>],
    ) -> Result<Vec<Option<Var>>> {
        let own = self.directions(site);
        let sum = sum_of_terms(b, &tangents[1..], |b, input, tangent| {
            if let Some(k) = input.checked_sub(1) {
                let mut list = own.clone();
                list[k].0 = tangent.clone();
                return self.sum_of_products(b, site, &self.wanted, [list]);
            }
            let change = [(tangent.clone(), self.stored.clone())];
            let inserted = (0..=own.len()).map(|k| [&own[..k], &change, &own[k..]].concat());
            let sum = self.sum_of_products(b, site, &self.wanted, inserted)?;
            Ok(b.negate(&sum))
        });
        Ok(vec![sum?])
    }

    /// The inner product with a cotangent `G` is `tr(A⁻¹ G A⁻¹ V₁ ⋯ A⁻¹ Vₘ)`, which is invariant
    /// under cyclic rotations of `G` and the `Vᵢ`.
    fn vjp(
        &self,
        b: &mut Builder,
        site: Site,
        given: &[Option<Var>],
        wanted: &[bool],
    ) -> Result<Vec<Option<Var>>> {
        per_input(given, wanted, |input, given| {
            let cycle =
                [vec![(given.clone(), self.wanted.clone())], self.directions(site)].concat();
            let rotation = |k: usize| [&cycle[k..], &cycle[..k]].concat();
            if input > 1 {
                let mut list = rotation(input - 1);
                let (_, slots) = list.remove(0);
                return self.sum_of_products(b, site, &slots, [list]);
            }
            let sum =
                self.sum_of_products(b, site, &self.stored, (0..cycle.len()).map(rotation))?;
            Ok(b.negate(&sum))
        })
    }

    fn broadcasts(&self) -> bool {
        true
    }

    fn weigh(&self, scale: &mut Scale) {
        self.solver.weigh(scale);
        [&self.wanted, &self.stored].into_iter().flatten().for_each(|flags| scale.add(flags.len()));
    }
}

/// Plans [`ops::selected_inverse`](crate::ops::selected_inverse) with a direct solver.
///
/// The factors give the *transposed* inverse on their pattern, so an unsymmetric pattern is first
/// padded with its transpose.
pub(crate) fn selected_inverse(
    ctx: &Context,
    a: &Structure,
    config: SolverConfig,
) -> Result<Planned> {
    const NAME: &str = "selected_inverse";
    plan(ctx, NAME, |b| {
        let sparse = b.sparse(a);
        let sparse = square_matrices(b, sparse)?;
        let (own, nnz) = (sparse.pattern(), sparse.pattern().nnz());
        let joint = union_of_entries(b, ("with mirror image", &[]), &[own], || {
            own.entries(ctx).map(|entries| vec![entries.clone(), transposed_entries(&entries)])
        })?;
        let (places, len) = (joint.plan.target_of_each(ctx)?, joint.pattern.nnz());
        // The slots of the entries of `a` in the padded pattern, and those of their transposes.
        let [own, transposed] = [0, nnz].map(|start| {
            let slots = Indices::from_fn(nnz, len, |k| places.at(start + k))?;
            let mut flags = None;
            if len > nnz {
                let flags = flags.insert(memory::collected(std::iter::repeat_n(false, len))?);
                slots.iter().for_each(|slot| flags[slot] = true);
            }
            Result::<_>::Ok((Remap::gather(len, slots), flags.map(Arc::new)))
        });
        let ((own, stored), (transposed, wanted)) = (own?, transposed?);
        let padded = sparse.with(joint.pattern, b.remap_values(&sparse, &own.transposed())?);
        let solver = Arc::new(BoundSolver::new(ctx, NAME, padded.pattern(), config)?);
        let kernel = SelectedInverse { wanted, stored, ..SelectedInverse::new(solver) };
        let inverse = kernel.prepared_step(b, padded.flat(), &[])?;
        let values =
            b.remap_values(&padded.with(padded.pattern().clone(), inverse), &transposed)?;
        b.release(&values, a, a.ndim() - 2..a.ndim())
    })
}
