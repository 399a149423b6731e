//! One array of `Σ x · w · y` over the edges and features, from the others. Gathers, scatters,
//! weighted sums of neighbours and dot products of an edge's ends are all such products.

mod kernel;

use sparsa_base::array::{Input, Output};
use sparsa_base::error::Result;
use sparsa_base::executor::Context;

use super::list::EdgeList;
use super::{At, Edges, Filter, Message, Place, dispatch, split_inputs};
use crate::dependence::{Ids, Relation, Sets};
use crate::program::{
    Builder, DeviceForm, Inputs, Primitive, Residuals, Site, Var, per_input, sum_of_terms,
};

/// Its inputs are the factors, the arrays of the filter's message, and the indices. Of the factors and
/// the result, at most one has a number for each head, and it lies at the edges.
#[derive(Debug, Clone)]
pub(super) struct Product {
    pub edges: Edges,
    /// One or two factors.
    pub factors: Vec<Place>,
    pub result: Place,
    /// Only the terms whose message passes count. Those that tie for an extreme count in equal shares.
    pub filter: Option<(Message, Filter)>,
    /// Whether each term is divided by the number of its target's edges.
    pub mean: bool,
}

impl Product {
    /// Adds this product as a step.
    pub fn record(self, b: &mut Builder, arrays: &[Var], index: &Var) -> Result<Var> {
        let result = (self.edges, self.result);
        b.on_edges(self, result, arrays, index)
    }

    /// This product on the inputs of `site`, with `array` in the place of one factor.
    fn replacing(self, b: &mut Builder, site: Site, factor: usize, array: &Var) -> Result<Var> {
        let (arrays, index) = split_inputs(site.inputs);
        let mut arrays = arrays.to_vec();
        arrays[factor] = array.clone();
        self.record(b, &arrays, index)
    }
}

impl Primitive for Product {
    fn name(&self) -> &'static str {
        "edge_product"
    }

    fn device_form(&self) -> Option<DeviceForm> {
        Some(DeviceForm::EdgeProduct {
            edges: self.edges.form(),
            factors: self.factors.iter().map(Place::form).collect(),
            result: self.result.form(),
            message: self.filter.map(|own| own.0.form()).unwrap_or_default(),
            adds: self.filter.is_some_and(|own| own.0.is_sum()),
            filter: self.filter.map(|own| own.1.name()),
            mean: self.mean,
        })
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
        let tangents = &tangents[..self.factors.len()];
        Ok(vec![sum_of_terms(b, tangents, |b, k, t| self.clone().replacing(b, site, k, t))?])
    }

    fn vjp(
        &self,
        b: &mut Builder,
        site: Site,
        given: &[Option<Var>],
        wanted: &[bool],
    ) -> Result<Vec<Option<Var>>> {
        per_input(given, &wanted[..self.factors.len()], |factor, cotangent| {
            let mut transposed = self.clone();
            std::mem::swap(&mut transposed.factors[factor], &mut transposed.result);
            transposed.replacing(b, site, factor, cotangent)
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
        let heads = self.factors.iter().fold(self.result.len, |least, own| least.min(own.len));
        let split = |ids: &Ids| {
            let (outer, len) = split_inputs(ids.shape());
            ids.reshaped(&[outer, &[heads, len.checked_div(heads).unwrap_or(0)]].concat())
        };
        let factors = self.factors.iter().zip(inputs);
        let terms = factors.map(|(own, ids)| Ok(split(&relations.gather(ctx, sets, own.at, ids)?)));
        let (terms, lead) = (terms.collect::<Result<Vec<_>>>()?, dispatch::lead(shape));
        let each = self.result.len.checked_div(heads).unwrap_or(0);
        let wanted = [lead, &[relations.0.listed.len(), heads, each]].concat();
        let terms = terms.iter().map(|term| sets.reduced(ctx, term, &wanted));
        let terms = terms.collect::<Result<Vec<_>>>()?;
        let union = sets.union(ctx, &terms.iter().collect::<Vec<_>>(), &wanted)?;
        let union = union.reshaped(&[lead, &[relations.0.listed.len(), self.result.len]].concat());
        relations.scatter(ctx, sets, self.result.at, &union).map(Some)
    }
}

/// The dependence rules of gathering rows for the edges that are not padding, and of the reverse.
pub(super) struct Relations<'a>(std::sync::Arc<EdgeList>, &'a Edges);

impl<'a> Relations<'a> {
    /// The rules for `index`, unless it differs among the members of a batch.
    pub fn of(ctx: &Context, edges: &'a Edges, index: Input) -> Result<Option<Self>> {
        let is_shared = dispatch::lead(index.shape()).iter().all(|&size| size == 1);
        let list = is_shared.then(|| EdgeList::of(ctx, edges, dispatch::member(&index, 0)?));
        Ok(list.transpose()?.map(|list| Self(list, edges)))
    }

    fn relation(&self, ctx: &Context, at: At) -> Result<Relation> {
        let order = &self.0.listed;
        let pairs = (0..order.len()).map(|edge| (edge, order.row(at, edge)));
        Relation::of_pairs(ctx, [order.len(), self.1.rows(at)], pairs)
    }

    pub fn gather(&self, ctx: &Context, sets: &mut Sets, at: At, ids: &Ids) -> Result<Ids> {
        sets.related(ctx, &self.relation(ctx, at)?, ids)
    }

    pub fn scatter(&self, ctx: &Context, sets: &mut Sets, at: At, ids: &Ids) -> Result<Ids> {
        sets.related(ctx, &self.relation(ctx, at)?.transposed(ctx)?, ids)
    }
}

impl Builder {
    /// The sum of the products of one or two `factors`, over the edges that use each row of `result`,
    /// and over the features of each head if it has only those.
    pub fn edge_product(
        &mut self,
        edges: Edges,
        factors: &[(&Var, Place)],
        result: Place,
        index: &Var,
    ) -> Result<Var> {
        let (arrays, factors): (Vec<_>, _) = factors.iter().map(|&(x, at)| (x.clone(), at)).unzip();
        Product { edges, factors, result, filter: None, mean: false }.record(self, &arrays, index)
    }
}
