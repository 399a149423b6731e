//! The softmax over the edges of each target.

use sparsa_base::array::Output;
use sparsa_base::error::Result;
use sparsa_base::executor::Context;
use sparsa_base::memory::Buffer;

use super::dispatch::Kernel;
use super::kernel::rows::Step;
use super::kernel::{Number, Operand, Traversal};
use super::list::EdgeList;
use super::product::Product;
use super::{At, Edges, Filter, Message};
use crate::dense::Arithmetic;
use crate::program::{Builder, DeviceForm, Inputs, Primitive, Residuals, Site, Var, unary};

/// Its inputs are the scores and the indices.
#[derive(Debug)]
struct EdgeSoftmax(Edges);

impl Primitive for EdgeSoftmax {
    fn name(&self) -> &'static str {
        "edge_softmax"
    }

    fn device_form(&self) -> Option<DeviceForm> {
        Some(DeviceForm::EdgeSoftmax { edges: self.0.form() })
    }

    fn broadcasts(&self) -> bool {
        true
    }

    fn run(&self, ctx: &Context, inputs: Inputs, outputs: Vec<Output>) -> Result<Residuals> {
        self.0.run(ctx, self, inputs, outputs)
    }

    /// The Jacobian of the softmax `p` sends `t` to `p · t − p · Σ p · t`.
    fn jvp(
        &self,
        b: &mut Builder,
        site: Site,
        tangents: &[Option<Var>],
    ) -> Result<Vec<Option<Var>>> {
        let (edges, p, index) = (self.0, &site.outputs[0], &site.inputs[1]);
        let [edge, target] = [At::Edge, At::Target].map(|at| edges.full(at));
        unary(tangents, |t| {
            let weighted = b.edge_product(edges, &[(p, edge), (t, edge)], edge, index)?;
            let means = b.edge_product(edges, &[(&weighted, edge)], target, index)?;
            let shares = b.edge_product(edges, &[(p, edge), (&means, target)], edge, index)?;
            b.arithmetic(Arithmetic::Sub, &weighted, &shares)
        })
    }

    fn vjp(
        &self,
        b: &mut Builder,
        site: Site,
        given: &[Option<Var>],
        _: &[bool],
    ) -> Result<Vec<Option<Var>>> {
        self.jvp(b, site, given)
    }
}

impl Kernel for EdgeSoftmax {
    fn compute<T: Number>(
        &self,
        ctx: &Context,
        list: &EdgeList,
        arrays: &[&[T]],
        out: &mut [T],
    ) -> Result<()> {
        let (edges, on) = (self.0, Traversal { ctx, list, edges: &self.0 });
        let [edge, target] = [At::Edge, At::Target].map(|at| edges.full(at));
        let mut totals = Buffer::new(edges.targets, edges.width * size_of::<T>())?;
        let scores = Message { x: edge, attribute: None };
        on.extremes((&scores, Filter::Greatest), arrays, totals.as_mut_slice())?;
        on.map(edges.width, out, &|block, out, scratch| {
            let [mut powers, _] = block.scratch(scratch);
            let peaks = block.rows(Operand(totals.as_slice(), target));
            Step::Sub.binary(block.isa, &mut powers, block.rows(Operand(arrays[0], edge)), peaks);
            T::exponentiate(block.isa, &mut powers.data[..powers.numbers.len() * edges.width]);
            Step::Copy.unary(block.isa, out, powers.written());
        })?;
        let sum = Product { edges, factors: vec![edge], result: target, filter: None, mean: false };
        sum.compute::<T>(ctx, list, &[out], totals.as_mut_slice())?;
        on.update(edges.width, out, &|block, out, _| {
            Step::Divide.unary(block.isa, out, block.rows(Operand(totals.as_slice(), target)));
        })
    }
}

impl Builder {
    /// The softmax of `scores` over the edges of each target, for each feature.
    pub fn edge_softmax(&mut self, edges: Edges, scores: &Var, index: &Var) -> Result<Var> {
        let scores = std::slice::from_ref(scores);
        self.on_edges(EdgeSoftmax(edges), (edges, edges.full(At::Edge)), scores, index)
    }
}
