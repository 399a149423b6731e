//! The reduction of each target's messages, in one pass.

use sparsa_base::array::Output;
use sparsa_base::error::Result;
use sparsa_base::executor::Context;

use super::dispatch::Kernel;
use super::kernel::rows::{Rows, Step};
use super::kernel::{Number, Operand, Traversal};
use super::list::EdgeList;
use super::product::Product;
use super::{At, Combine, Edges, Filter, Message, split_inputs};
use crate::program::{Builder, DeviceForm, Inputs, Primitive, Residuals, Site, Var};

/// Its inputs are the arrays of the message, and the indices.
#[derive(Debug, Clone, Copy)]
struct Aggregate {
    edges: Edges,
    message: Message,
    filter: Option<Filter>,
    mean: bool,
}

impl Aggregate {
    fn is_extreme(&self) -> bool {
        matches!(self.filter, Some(Filter::Greatest | Filter::Least))
    }

    /// The same result as one or two products.
    fn products(&self, b: &mut Builder, arrays: &[Var], index: &Var) -> Result<Var> {
        let &Self { edges, message, filter, mean } = self;
        let (places, mut sum) = (message.places(), None);
        let each = if message.is_sum() { 1 } else { places.len() };
        for (factors, own) in places.chunks(each).zip(arrays.chunks(each)) {
            let inputs = [own, if filter.is_some() { arrays } else { &[] }].concat();
            let (filter, result) = (filter.map(|own| (message, own)), edges.full(At::Target));
            let product = Product { edges, factors: factors.to_vec(), result, filter, mean };
            let term = product.record(b, &inputs, index)?;
            b.accumulate(&mut sum, term)?;
        }
        Ok(sum.expect("a message has an array"))
    }
}

impl Primitive for Aggregate {
    fn name(&self) -> &'static str {
        "aggregate"
    }

    fn device_form(&self) -> Option<DeviceForm> {
        Some(DeviceForm::Aggregate {
            edges: self.edges.form(),
            message: self.message.form(),
            adds: self.message.is_sum(),
            filter: self.filter.map(Filter::name),
            mean: self.mean,
        })
    }

    fn broadcasts(&self) -> bool {
        true
    }

    fn run(&self, ctx: &Context, inputs: Inputs, outputs: Vec<Output>) -> Result<Residuals> {
        self.edges.run(ctx, self, inputs, outputs)
    }

    fn definition(&self, b: &mut Builder, site: Site) -> Result<Option<Vec<Var>>> {
        let (arrays, index) = split_inputs(site.inputs);
        Ok(Some(vec![self.products(b, arrays, index)?]))
    }
}

impl Kernel for Aggregate {
    fn compute<T: Number>(
        &self,
        ctx: &Context,
        list: &EdgeList,
        arrays: &[&[T]],
        out: &mut [T],
    ) -> Result<()> {
        let (on, message) = (Traversal { ctx, list, edges: &self.edges }, &self.message);
        if let Some(filter) = self.filter.filter(|_| self.is_extreme()) {
            on.extremes((message, filter), arrays, out)?;
            return on.for_targets(out, &|degree, row| {
                if degree == 0 {
                    row.fill(T::ZERO);
                }
            });
        }
        let zero = [T::ZERO];
        on.sum(At::Target, out, &|block, out, scratch| {
            if let (Some((Combine::Add, place)), Some(_)) = (message.attribute, self.filter) {
                let [x, attribute] = [(0, message.x), (1, place)]
                    .map(|(array, place)| block.rows(Operand(arrays[array], place)));
                return Step::SumRelu.binary(block.isa, out, x, attribute);
            }
            let [mut room, _] = block.scratch(scratch);
            let messages = block.messages(message, arrays, &mut room);
            let zeros = Rows { stride: 0, ..Rows::consecutive(&zero, 1) };
            match self.filter {
                Some(_) => Step::SumRelu.binary(block.isa, out, messages, zeros),
                None => Step::Sum.unary(block.isa, out, messages),
            }
        })?;
        if self.mean { on.average(out) } else { Ok(()) }
    }
}

impl Builder {
    /// For each target, the sum or the `mean` of the messages that pass `filter`, or their extreme.
    pub fn aggregate(
        &mut self,
        edges: Edges,
        (message, arrays): (Message, &[Var]),
        (filter, mean): (Option<Filter>, bool),
        index: &Var,
    ) -> Result<Var> {
        let aggregate = Aggregate { edges, message, filter, mean };
        if filter.is_none() && !message.is_sum() {
            return aggregate.products(self, arrays, index);
        }
        self.on_edges(aggregate, (edges, edges.full(At::Target)), arrays, index)
    }
}
