//! `x[source] + y[target] + z` for each edge, and optionally its ReLU, in one pass.

use sparsa_base::array::Output;
use sparsa_base::error::Result;
use sparsa_base::executor::Context;

use super::dispatch::Kernel;
use super::kernel::rows::Step;
use super::kernel::{Number, Operand, Traversal};
use super::list::EdgeList;
use super::{At, Edges, split_inputs};
use crate::program::{Builder, Inputs, Primitive, Residuals, Site, Var, per_input, sum_of_terms};

const PLACES: [At; 3] = [At::Source, At::Target, At::Edge];

/// Its inputs are `x`, `y`, optionally `z`, and the indices.
#[derive(Debug)]
struct EdgeSum {
    edges: Edges,
    relu: bool,
}

impl EdgeSum {
    /// The gather of `array` for each edge, or the scatter that is its transpose.
    fn moved(&self, b: &mut Builder, array: &Var, [from, to]: [At; 2], site: Site) -> Result<Var> {
        let (edges, index) = (self.edges, split_inputs(site.inputs).1);
        if from == to && edges.ignored.is_none() {
            return Ok(array.clone());
        }
        b.edge_product(edges, &[(array, edges.full(from))], edges.full(to), index)
    }

    /// The sum of the gathers of those `arrays` that are given.
    fn sum(&self, b: &mut Builder, arrays: &[Option<Var>], site: Site) -> Result<Option<Var>> {
        sum_of_terms(b, arrays, |b, k, array| self.moved(b, array, [PLACES[k], At::Edge], site))
    }

    /// `array` times the derivative of the ReLU, if there is one.
    fn gated(&self, b: &mut Builder, array: Option<Var>, site: Site) -> Result<Option<Var>> {
        match array {
            Some(array) if self.relu => b.gate(true, &site.outputs[0], &array).map(Some),
            other => Ok(other),
        }
    }
}

impl Primitive for EdgeSum {
    fn name(&self) -> &'static str {
        "edge_sum"
    }

    fn broadcasts(&self) -> bool {
        true
    }

    fn run(&self, ctx: &Context, inputs: Inputs, outputs: Vec<Output>) -> Result<Residuals> {
        self.edges.run(ctx, self, inputs, outputs)
    }

    fn definition(&self, b: &mut Builder, site: Site) -> Result<Option<Vec<Var>>> {
        let arrays: Vec<_> = split_inputs(site.inputs).0.iter().cloned().map(Some).collect();
        let sum = self.sum(b, &arrays, site)?.expect("there are at least two arrays");
        Ok(Some(vec![if self.relu { b.relu(&sum) } else { sum }]))
    }

    fn has_rules(&self) -> bool {
        true
    }

    fn jvp(
        &self,
        b: &mut Builder,
        site: Site,
        tangents: &[Option<Var>],
    ) -> Result<Vec<Option<Var>>> {
        let sum = self.sum(b, split_inputs(tangents).0, site)?;
        Ok(vec![self.gated(b, sum, site)?])
    }

    fn vjp(
        &self,
        b: &mut Builder,
        site: Site,
        given: &[Option<Var>],
        wanted: &[bool],
    ) -> Result<Vec<Option<Var>>> {
        let given = [self.gated(b, given[0].clone(), site)?];
        per_input(&given, wanted, |k, given| self.moved(b, given, [At::Edge, PLACES[k]], site))
    }
}

impl Kernel for EdgeSum {
    fn compute<T: Number>(
        &self,
        ctx: &Context,
        list: &EdgeList,
        arrays: &[&[T]],
        out: &mut [T],
    ) -> Result<()> {
        let (edges, last) = (&self.edges, if self.relu { Step::ReluOfSum } else { Step::Sum });
        Traversal { ctx, list, edges }.map(edges.width, out, &|block, out, _| {
            let rows = |k: usize| block.rows(Operand(arrays[k], edges.full(PLACES[k])));
            if arrays.len() == 2 && self.relu {
                Step::Copy.unary(block.isa, out, rows(0));
                return last.unary(block.isa, out, rows(1));
            }
            Step::Add.binary(block.isa, out, rows(0), rows(1));
            if arrays.len() > 2 {
                last.unary(block.isa, out, rows(2));
            }
        })
    }
}

impl Builder {
    /// For each edge, the sum of its rows of `arrays`: of the sources, of the targets, and optionally
    /// of the edges.
    pub fn edge_sum(
        &mut self,
        edges: Edges,
        relu: bool,
        arrays: &[Var],
        index: &Var,
    ) -> Result<Var> {
        self.on_edges(EdgeSum { edges, relu }, (edges, edges.full(At::Edge)), arrays, index)
    }
}
