//! One array of `Σ x[k] · W[index[k]] · y[k]` from the other two: each row `k` has a matrix of its own
//! choice.

use sparsa_base::array::{Input, Output};
use sparsa_base::error::Result;
use sparsa_base::executor::Context;
use sparsa_base::memory;

use super::dispatch::{Kernel, lead};
use super::list::EdgeList;
use super::product::Relations;
use super::{At, Edges, Place};
use crate::dependence::{Ids, Sets};
use crate::primitive::number::Number;
use crate::primitive::routed::{Role, RouteList, Routing};
use crate::program::{
    Builder, DeviceForm, Inputs, Primitive, Residuals, Site, Var, per_input, sum_of_terms,
};

/// The rows are the edges, and the matrices lie at the targets. The `width` of `edges` is the size
/// of a matrix.
#[derive(Debug, Clone, Copy)]
struct Matrices {
    edges: Edges,
    /// The lengths of the rows of `x` and `y`.
    shape: [usize; 2],
    /// The array that is computed, from the other two in the order of their roles.
    role: Role,
}

impl Matrices {
    fn operands(&self) -> [Role; 2] {
        match self.role {
            Role::X => [Role::Weights, Role::Y],
            Role::Weights => [Role::X, Role::Y],
            _ => [Role::X, Role::Weights],
        }
    }

    fn place(&self, role: Role) -> Place {
        match role {
            Role::X => Place { at: At::Edge, len: self.shape[0] },
            Role::Weights => self.edges.full(At::Target),
            _ => Place { at: At::Edge, len: self.shape[1] },
        }
    }

    fn record(self, b: &mut Builder, arrays: &[Var], index: &Var) -> Result<Var> {
        b.on_edges(self, (self.edges, self.place(self.role)), arrays, index)
    }
}

impl Primitive for Matrices {
    fn name(&self) -> &'static str {
        "gather_mm"
    }

    fn device_form(&self) -> Option<DeviceForm> {
        let (edges, matrix, omit) = (self.edges.form(), self.shape.to_vec(), self.role as usize);
        Some(DeviceForm::GatherMm { edges, matrix, omit })
    }

    fn broadcasts(&self) -> bool {
        true
    }

    fn run(&self, ctx: &Context, inputs: Inputs, outputs: Vec<Output>) -> Result<Residuals> {
        self.edges.run(ctx, self, inputs, outputs)
    }

    fn jvp(
        &self,
        b: &mut Builder,
        site: Site,
        tangents: &[Option<Var>],
    ) -> Result<Vec<Option<Var>>> {
        let tangent = sum_of_terms(b, &tangents[..2], |b, input, tangent| {
            let mut arrays = site.inputs[..2].to_vec();
            arrays[input] = tangent.clone();
            self.record(b, &arrays, &site.inputs[2])
        });
        Ok(vec![tangent?])
    }

    fn vjp(
        &self,
        b: &mut Builder,
        site: Site,
        given: &[Option<Var>],
        wanted: &[bool],
    ) -> Result<Vec<Option<Var>>> {
        per_input(given, &wanted[..2], |input, cotangent| {
            let transposed = Self { role: self.operands()[input], ..*self };
            let array = |role| if role == self.role { cotangent } else { &site.inputs[1 - input] };
            transposed.record(b, &transposed.operands().map(array).map(Var::clone), &site.inputs[2])
        })
    }

    fn dependence_at(
        &self,
        ctx: &Context,
        sets: &mut Sets,
        (inputs, index): (&[Ids], Input),
        shape: &[usize],
    ) -> Result<Option<Ids>> {
        let Some(relations) = Relations::of(ctx, &self.edges, index)? else { return Ok(None) };
        // A row of each array is a matrix, which has size 1 along the axis that the array lacks.
        let [rows, columns] = self.shape;
        let matrix = |role: Role| [[rows, 1], [rows, columns], [1, columns]][role as usize];
        let shaped =
            |ids: &Ids, last: &[usize]| [&ids.shape()[..lead(shape).len() + 1], last].concat();
        let (result, mut terms) = (matrix(self.role), Vec::new());
        for (role, ids) in self.operands().into_iter().zip(inputs) {
            let common = [0, 1].map(|axis| matrix(role)[axis].min(result[axis]));
            let ids = sets.reduced(
                ctx,
                &ids.reshaped(&shaped(ids, &matrix(role))),
                &shaped(ids, &common),
            )?;
            let ids = ids.reshaped(&shaped(&ids, &[common[0] * common[1]]));
            let ids = relations.gather(ctx, sets, self.place(role).at, &ids)?;
            let ids = relations.scatter(ctx, sets, self.place(self.role).at, &ids)?;
            terms.push(ids.reshaped(&shaped(&ids, &common)));
        }
        let whole = [&shape[..shape.len() - 1], &result].concat();
        Ok(Some(sets.union(ctx, &[&terms[0], &terms[1]], &whole)?.reshaped(shape)))
    }
}

/// Each row is a route to itself.
impl Kernel for Matrices {
    fn compute<T: Number>(
        &self,
        ctx: &Context,
        list: &EdgeList,
        arrays: &[&[T]],
        out: &mut [T],
    ) -> Result<()> {
        let sorted = list.sorted(ctx, At::Target)?;
        let rows = || {
            memory::collected(
                (0..sorted.order.len()).map(|at| sorted.order.row(At::Edge, at) as u32),
            )
        };
        let mut starts = memory::collected(sorted.offsets.iter())?;
        memory::resize(&mut starts, self.edges.targets + 1, sorted.order.len())?;
        let (list, mut all) =
            (&RouteList { starts, rows: [rows()?, rows()?], slots: None }, [&[][..]; 4]);
        self.operands()
            .into_iter()
            .zip(arrays)
            .for_each(|(role, array)| all[role as usize] = array);
        Routing { list, shape: self.shape }.compute(ctx, self.role, all, out)
    }
}

impl Builder {
    /// `x[k] · weights[index[k]]` for each row `k`. Each matrix has this `shape`, and is flattened.
    pub fn gather_mm(
        &mut self,
        (edges, shape): (Edges, [usize; 2]),
        [x, weights]: [Var; 2],
        index: &Var,
    ) -> Result<Var> {
        Matrices { edges, shape, role: Role::Y }.record(self, &[x, weights], index)
    }
}
