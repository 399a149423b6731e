//! The dependence rules of scatters, sparse products and solves, from lists of which element reads which.

use sparsa_base::error::{Error, Result};
use sparsa_base::executor::Context;
use sparsa_base::indices::Indices;
use sparsa_base::pattern::Lanes;
use sparsa_base::{memory, shape};

use super::{Ids, Sets};

/// The sources that each target reads.
#[derive(Debug, Clone)]
pub struct Relation(pub(crate) Lanes);

impl Relation {
    /// Builds a relation from `(target, source)` pairs that lie below these `sizes`.
    pub(crate) fn of_pairs(
        ctx: &Context,
        sizes: [usize; 2],
        pairs: impl Iterator<Item = (usize, usize)>,
    ) -> Result<Self> {
        let (mut targets, mut sources) = (Vec::new(), Vec::new());
        for (target, source) in pairs {
            memory::push(&mut targets, target)?;
            memory::push(&mut sources, source)?;
        }
        let (targets, sources) =
            (Indices::from_slice(&targets, sizes[0])?, Indices::from_slice(&sources, sizes[1])?);
        Lanes::group(ctx, sizes[0], &targets, sizes[1], &sources).map(Self)
    }

    /// Builds a relation from the target of each source. A target that is not below `size` is dropped.
    pub fn of_scatter(ctx: &Context, size: usize, targets: &[i64]) -> Result<Self> {
        let pairs = targets.iter().enumerate().map(|(source, &target)| (target as usize, source));
        Self::of_pairs(ctx, [size, targets.len()], pairs.filter(|pair| pair.0 < size))
    }

    /// The elements that `target` reads.
    pub fn sources(&self, target: usize) -> impl Iterator<Item = usize> {
        self.0.range(target).map(|entry| self.0.indices().at(entry))
    }

    pub(crate) fn transposed(&self, ctx: &Context) -> Result<Self> {
        self.0.transposed(ctx).map(Self)
    }

    /// Relates each connected component of a graph with `order` vertices to its vertices.
    pub fn of_components(
        ctx: &Context,
        order: usize,
        edges: impl Iterator<Item = (usize, usize)>,
    ) -> Result<Self> {
        fn root(parents: &mut [usize], mut node: usize) -> usize {
            while parents[node] != node {
                (parents[node], node) = (parents[parents[node]], parents[node]);
            }
            node
        }
        let mut parents = memory::collected(0..order)?;
        for (from, to) in edges {
            let [from, to] = [from, to].map(|node| root(&mut parents, node));
            parents[from.max(to)] = from.min(to);
        }
        Self::of_pairs(ctx, [order; 2], (0..order).map(|node| (root(&mut parents, node), node)))
    }
}

impl Sets {
    /// Gives each target the union over its sources: `[…, sources, inner]` becomes `[…, targets, inner]`.
    pub fn related(&mut self, ctx: &Context, relation: &Relation, input: &Ids) -> Result<Ids> {
        let lanes = &relation.0;
        let (outer, inner) = match input.shape[..] {
            [ref outer @ .., sources, inner] if sources == lanes.extent() => (outer, inner),
            _ => return Err(Error::shape("the sets", &input.shape, "the relation needs another")),
        };
        let shape = [outer, &[lanes.count(), inner]].concat();
        let terms = shape::count(outer)?.saturating_mul(inner).saturating_mul(lanes.len());
        self.tabulate(ctx, (&shape, terms), &|k, found| {
            let (member, target) = (k / inner / lanes.count(), k / inner % lanes.count());
            let own = &input.items[member * lanes.extent() * inner..];
            found.extend(
                lanes.range(target).map(|e| own[lanes.indices().at(e) * inner + k % inner]),
            );
        })
    }

    /// Gives each position the union over its component, as a solve does.
    pub fn mixed(&mut self, ctx: &Context, components: &Relation, input: &Ids) -> Result<Ids> {
        let unions = self.related(ctx, components, input)?;
        self.related(ctx, &components.transposed(ctx)?, &unions)
    }
}
