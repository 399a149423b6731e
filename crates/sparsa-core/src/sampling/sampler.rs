//! Sampling the subgraph around some seed nodes, hop by hop, against the direction of the edges.

use std::ops::Range;

use sparsa_base::error::{Error, Result};
use sparsa_base::executor::{Context, parts};
use sparsa_base::indices::{Indices, offsets};
use sparsa_base::pattern::IndexSlice;
use sparsa_base::{memory, shape};

use super::draw::{Rule, choose, substream};
use super::incoming::{EdgeType, Incoming};
use super::numbering::Numbering;

/// How a sampler draws edges. All are off by default.
#[derive(Debug, Clone, Copy, Default)]
pub struct Options {
    /// Draws with replacement, so that a node with any edge gets exactly its fanout.
    pub replace: bool,
    /// Gives each seed a subgraph of its own, with its own copies of nodes. Times need this.
    pub disjoint: bool,
    /// Returns all edges among the sampled nodes, instead of those that were drawn.
    pub induced: bool,
    /// Draws only from the latest edges, as many as the fanout, where edges have times.
    pub latest: bool,
}

/// The nodes of one type from which sampling starts.
#[derive(Debug, Clone, Copy, Default)]
pub struct Seeds<'a> {
    /// Their type, as an index into the list of node counts.
    pub node_type: usize,
    /// The nodes, which may repeat.
    pub nodes: &'a [i64],
    /// The time of each. It is needed exactly if some edges have times.
    pub times: Option<&'a [i64]>,
}

/// The nodes of one type in a [`Subgraph`]: first the seeds, then the others as they were reached.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct SampledNodes {
    /// The number of each in the whole graph.
    pub ids: Vec<i64>,
    /// For disjoint subgraphs, the seed of each, counted through all the seeds. Otherwise empty.
    pub seeds: Vec<i64>,
    /// The number of seeds, and then the number of nodes that each hop added.
    pub per_hop: Vec<usize>,
}

/// The edges of one type in a [`Subgraph`], in the order of their targets.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct SampledEdges {
    /// The source of each, as an index into the sampled nodes of its type.
    pub sources: Vec<i64>,
    /// The target of each, as an index into the sampled nodes of its type.
    pub targets: Vec<i64>,
    /// The number of each in the whole graph.
    pub ids: Vec<i64>,
    /// The number of edges that each hop added. It is empty for an induced subgraph.
    pub per_hop: Vec<usize>,
}

/// A sampled subgraph, with its nodes numbered anew.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Subgraph {
    /// The nodes of each type.
    pub nodes: Vec<SampledNodes>,
    /// The edges of each type.
    pub edges: Vec<SampledEdges>,
}

/// One type of edge, ready for sampling.
struct Relation {
    node_types: [usize; 2],
    fanouts: Vec<Option<usize>>,
    drawable: Incoming,
    /// All edges, if some cannot be drawn.
    all: Option<Incoming>,
}

impl Relation {
    fn all(&self) -> &Incoming {
        self.all.as_ref().unwrap_or(&self.drawable)
    }
}

/// A copy of a graph, from which subgraphs are sampled at a cost that follows their size.
pub struct NeighborSampler {
    node_counts: Vec<usize>,
    relations: Vec<Relation>,
    hops: usize,
    options: Options,
}

impl NeighborSampler {
    /// Checks and groups the edges. `node_counts` has the number of nodes of each type.
    pub fn new(
        ctx: &Context,
        node_counts: &[usize],
        edges: &[EdgeType],
        options: Options,
    ) -> Result<Self> {
        let hops = edges.first().map_or(0, |first| first.fanouts.len());
        if let Some(other) = edges.iter().find(|other| other.fanouts.len() != hops) {
            let expected = format!("each edge type needs the same number of hops, here {hops}");
            return Err(Error::shape("fanouts", &[other.fanouts.len()], expected));
        }
        let is_timed = edges.iter().any(|own| own.times.is_some());
        if is_timed && !options.disjoint {
            return Err(Error::value("disjoint", false, "edges with times need it"));
        }
        if options.latest && (!is_timed || edges.iter().any(|own| own.weights.is_some())) {
            let expected = "it needs edges that have times and no weights";
            return Err(Error::value("the choice of the latest edges", true, expected));
        }
        let relation = |own: &EdgeType| {
            let (drawable, all) = Incoming::new(ctx, node_counts, own)?;
            Ok(Relation {
                node_types: own.node_types,
                fanouts: own.fanouts.to_vec(),
                drawable,
                all,
            })
        };
        let relations = edges.iter().map(relation).collect::<Result<_>>()?;
        Ok(Self { node_counts: node_counts.to_vec(), relations, hops, options })
    }

    /// Each hop draws edges into the nodes that the hop before added, and adds their sources. The
    /// result depends on `random_seed`, and not on the threads.
    pub fn sample(&self, ctx: &Context, seeds: &[Seeds], random_seed: u64) -> Result<Subgraph> {
        let mut walk = Walk::new(ctx, self, seeds)?;
        let mut edges = vec![SampledEdges::default(); self.relations.len()];
        let mut frontiers = vec![0..0; self.node_counts.len()];
        walk.advance(&mut frontiers);
        for hop in 0..self.hops {
            for (kind, (relation, out)) in self.relations.iter().zip(&mut edges).enumerate() {
                ctx.check_interrupt()?;
                let stream = substream(random_seed, hop * self.relations.len() + kind);
                let frontier = frontiers[relation.node_types[1]].clone();
                walk.draw(relation, relation.fanouts[hop], frontier, stream, out)?;
            }
            walk.advance(&mut frontiers);
        }
        if self.options.induced {
            edges = ctx.map(&self.relations, |relation| walk.induced(relation))?;
        }
        Ok(Subgraph { nodes: walk.reached.into_iter().map(|own| own.nodes).collect(), edges })
    }
}

/// The nodes of one type that have been reached.
struct Reached {
    nodes: SampledNodes,
    /// The number of nodes of this type in the whole graph.
    count: usize,
    /// The key of a node is `seed * count + id`, where all seeds are 0 unless they are disjoint.
    numbering: Numbering,
}

impl Reached {
    /// The seed whose subgraph holds the node with this number.
    #[inline]
    fn seed_of(&self, node: usize) -> usize {
        self.nodes.seeds.get(node).map_or(0, |&seed| seed as usize)
    }
}

/// A subgraph while it is sampled.
struct Walk<'a> {
    ctx: &'a Context<'a>,
    options: Options,
    reached: Vec<Reached>,
    /// The time of each seed, if edges have times.
    times: Vec<i64>,
}

impl<'a> Walk<'a> {
    fn new(ctx: &'a Context<'a>, sampler: &NeighborSampler, seeds: &[Seeds]) -> Result<Self> {
        let options = sampler.options;
        let is_timed = sampler.relations.iter().any(|relation| relation.drawable.is_timed());
        let total: usize = seeds.iter().map(|own| own.nodes.len()).sum();
        let reached = sampler.node_counts.iter().map(|&count| {
            let keys = shape::count(&[if options.disjoint { total } else { 1 }, count])?;
            Ok(Reached { nodes: SampledNodes::default(), count, numbering: Numbering::new(keys) })
        });
        let (mut reached, mut times) = (reached.collect::<Result<Vec<_>>>()?, Vec::new());
        let mut numbers = 0..;
        for own in seeds {
            let Some(Reached { nodes, count, numbering }) = reached.get_mut(own.node_type) else {
                return Err(Error::value("a node type", own.node_type, "the graph has none such"));
            };
            if own.times.map(<[_]>::len) != is_timed.then_some(own.nodes.len()) {
                let expected = "each seed needs one if edges have times, and otherwise none";
                let found = own.times.map_or(0, <[_]>::len);
                return Err(Error::value("the number of seed times", found, expected));
            }
            times.extend(own.times.into_iter().flatten());
            numbering.reserve(nodes.ids.len(), own.nodes.len())?;
            let ids = IndexSlice::I64(own.nodes).validated(ctx, 0, *count)?;
            for (id, number) in ids.iter().zip(&mut numbers) {
                let seed = if options.disjoint { number } else { 0 };
                // A repeated seed is a node of its own, and edges leave from its first copy.
                numbering.get_or(seed * *count + id, nodes.ids.len());
                memory::push(&mut nodes.ids, id as i64)?;
                if options.disjoint {
                    memory::push(&mut nodes.seeds, seed as i64)?;
                }
            }
        }
        Ok(Self { ctx, options, reached, times })
    }

    /// Ends a hop: the nodes that it added become the frontiers.
    fn advance(&mut self, frontiers: &mut [Range<usize>]) {
        for (Reached { nodes, .. }, frontier) in self.reached.iter_mut().zip(frontiers) {
            *frontier = frontier.end..nodes.ids.len();
            nodes.per_hop.push(frontier.len());
        }
    }

    /// The entries of `incoming` that the node with this number among `targets` may use.
    #[inline]
    fn entries(&self, incoming: &Incoming, targets: &Reached, node: usize) -> Range<usize> {
        let time = self.times.get(targets.seed_of(node)).copied().unwrap_or(i64::MAX);
        incoming.until(targets.nodes.ids[node] as usize, time)
    }

    /// Draws edges into the nodes `frontier`, adds their sources, and appends the edges to `out`.
    fn draw(
        &mut self,
        relation: &Relation,
        count: Option<usize>,
        frontier: Range<usize>,
        stream: u64,
        out: &mut SampledEdges,
    ) -> Result<()> {
        let [from, to] = relation.node_types;
        let incoming = if count.is_some() { &relation.drawable } else { relation.all() };
        let recent = count.filter(|_| self.options.latest && incoming.is_timed());
        let rows = memory::collected(frontier.clone().map(|node| {
            let Range { start, end } = self.entries(incoming, &self.reached[to], node);
            recent.map_or(start, |count| start.max(end.saturating_sub(count)))..end
        }))?;
        let rule =
            Rule { count, replace: self.options.replace, weights: incoming.weights.as_ref() };
        let (offsets, chosen) = choose(self.ctx, &rows, rule, stream)?;
        let (start, len) = (out.ids.len(), chosen.len());
        out.per_hop.push(len);
        append_at(self.ctx, &mut out.ids, incoming.ids(), &chosen)?;
        append_at(self.ctx, &mut out.sources, incoming.sources(), &chosen)?;
        memory::reserve(&mut out.targets, len)?;
        for (row, node) in frontier.enumerate() {
            out.targets.resize(start + offsets::span(&offsets, &(row..row + 1)).end, node as i64);
        }
        let seeds = match self.options.disjoint {
            true => {
                let of_targets = &self.reached[to].nodes.seeds;
                memory::collected(out.targets[start..].iter().map(|&at| of_targets[at as usize]))?
            }
            false => Vec::new(),
        };
        self.reached[from].renumber(&mut out.sources[start..], &seeds)
    }

    /// All edges among the nodes that have been reached.
    fn induced(&self, relation: &Relation) -> Result<SampledEdges> {
        let [sources, targets] = relation.node_types.map(|kind| &self.reached[kind]);
        let (incoming, mut out) = (relation.all(), SampledEdges::default());
        for target in 0..targets.nodes.ids.len() {
            let first_key = targets.seed_of(target) * sources.count;
            for entry in self.entries(incoming, targets, target) {
                if let Some(source) =
                    sources.numbering.get(first_key + incoming.sources().at(entry))
                {
                    memory::push(&mut out.sources, source as i64)?;
                    memory::push(&mut out.targets, target as i64)?;
                    memory::push(&mut out.ids, incoming.ids().at(entry) as i64)?;
                }
            }
        }
        Ok(out)
    }
}

impl Reached {
    /// Replaces the `ids` of nodes by their numbers, and adds those that are new. `seeds` has the
    /// seed of each if subgraphs are disjoint, and is otherwise empty.
    fn renumber(&mut self, ids: &mut [i64], seeds: &[i64]) -> Result<()> {
        let Self { nodes, count, numbering } = self;
        let mut used = nodes.ids.len();
        numbering.reserve(used, ids.len())?;
        // Each node is written after the last one, and stays if it is new. That needs no branch.
        memory::resize(&mut nodes.ids, used + ids.len(), 0)?;
        if !seeds.is_empty() {
            memory::resize(&mut nodes.seeds, used + ids.len(), 0)?;
        }
        for (nth, id) in ids.iter_mut().enumerate() {
            let mut key = *id as usize;
            if let Some(&seed) = seeds.get(nth) {
                (nodes.seeds[used], key) = (seed, key + seed as usize * *count);
            }
            let number = numbering.get_or(key, used);
            (nodes.ids[used], *id) = (*id, number as i64);
            used += usize::from(number == used);
        }
        nodes.ids.truncate(used);
        nodes.seeds.truncate(used);
        Ok(())
    }
}

/// Appends the `values` at `positions` to `out`.
fn append_at(
    ctx: &Context,
    out: &mut Vec<i64>,
    values: &Indices,
    positions: &[usize],
) -> Result<()> {
    let (start, len) = (out.len(), positions.len());
    memory::resize(out, start + len, 0)?;
    let shares = parts(&mut out[start..], ctx.split(len, 2 * len), 1);
    ctx.map(shares, |(share, out)| {
        out.iter_mut().zip(&positions[share]).for_each(|(out, &at)| *out = values.at(at) as i64);
        Ok(())
    })
    .map(drop)
}
