//! A checked copy of an array of indices, with the orders in which kernels visit its edges.
//!
//! The layers of a model and their gradients use the same edges, so the latest lists are cached.
//! One is reused only after all its indices have been compared with the array.

use std::collections::VecDeque;
use std::sync::{Arc, LazyLock, Mutex, OnceLock};

use sparsa_base::array::Input;
use sparsa_base::cache::{self, Cache, Key, Scale, Weigh};
use sparsa_base::element::{DType, Element};
use sparsa_base::error::{Error, Result};
use sparsa_base::executor::{Context, parts};
use sparsa_base::indices::{Grouped, Index, Indices, at_or_identity, group, offsets};
use sparsa_base::memory;
use sparsa_base::pattern::Lanes;

use super::{At, Edges};
use crate::primitive::spmm::SpmmPlan;

/// Stands for the ignored index.
const IGNORED: u32 = u32::MAX;
/// The greatest number of edges, and of the rows that they index.
pub const MOST_INDICES: usize = IGNORED as usize;

/// The values of indices that are known to have 32 bits.
pub(super) fn narrow(indices: &Indices) -> &[u32] {
    match indices {
        Indices::Narrow(values) => values,
        Indices::Wide(_) => unreachable!("the planners limit edge lists to 32 bits"),
    }
}

/// The value of `cell`, which `make` builds on first use. It takes about `bytes`.
fn kept<T>(cell: &OnceLock<T>, bytes: usize, make: impl FnOnce() -> Result<T>) -> Result<&T> {
    if cell.get().is_none() && cell.set(make()?).is_ok() {
        cache::grew(bytes);
    }
    Ok(cell.get().expect("it has just been set"))
}

/// The edges that are not padding, in some order.
pub(super) struct Order {
    /// The number of each edge, or `None` if these are all edges in their own order.
    pub edges: Option<Indices>,
    /// The source and the target of each edge. If edges have no source, both are the target.
    pub ends: [Indices; 2],
}

impl Order {
    pub fn len(&self) -> usize {
        self.ends[0].len()
    }

    /// The row that the edge at `position` uses.
    pub fn row(&self, at: At, position: usize) -> usize {
        match at {
            At::Edge => at_or_identity(self.edges.as_ref(), position),
            _ => self.ends[at as usize].at(position),
        }
    }
}

/// The edges grouped by one of their ends, in their own order within each group.
pub(super) struct Sorted {
    /// Where each group starts, up to the last that has an edge.
    pub offsets: Indices,
    pub order: Order,
    /// The matrices that sum the rows of the other end, and those of the edges.
    matrices: [OnceLock<SpmmPlan>; 2],
}

pub(super) struct EdgeList {
    /// The rows of the array, with [`IGNORED`] for `ignored`.
    given: Vec<Indices>,
    ignored: Option<i64>,
    /// For each end, the greatest index plus one.
    bounds: [usize; 2],
    pub listed: Order,
    sorted: [OnceLock<Sorted>; 2],
    degrees: OnceLock<Vec<u32>>,
}

impl EdgeList {
    /// The list of an array of shape `[ends, edges]`, or an error if an index is out of range.
    pub fn of(ctx: &Context, edges: &Edges, index: Input) -> Result<Arc<Self>> {
        match index.dtype() {
            DType::I32 => Self::of_typed::<i32>(ctx, edges, index.as_slice()?),
            _ => Self::of_typed::<i64>(ctx, edges, index.as_slice()?),
        }
    }

    fn of_typed<I: Element + Into<i64>>(
        ctx: &Context,
        edges: &Edges,
        index: &[I],
    ) -> Result<Arc<Self>> {
        let sizes: Vec<_> = edges.sources.into_iter().chain([edges.targets]).collect();
        let row = |end: usize| &index[end * edges.count..][..edges.count];
        let is_alike = |list: &Self| {
            (list.given.len(), list.given[0].len(), list.ignored)
                == (sizes.len(), edges.count, edges.ignored)
                && list.bounds[0] <= sizes[0]
                && list.bounds[1] <= edges.targets
        };
        let is_equal = |list: &Arc<Self>| {
            let mut rows = list.given.iter().enumerate();
            rows.all(|(end, own)| are_equal(ctx, narrow(own), row(end), edges.ignored))
        };
        if let Some(list) = Recent::candidates(is_alike).into_iter().find(is_equal) {
            return Ok(list);
        }
        let copy = |(end, &size): (usize, &usize)| copied(ctx, row(end), size, edges.ignored);
        let rows = sizes.iter().enumerate().map(copy).collect::<Result<Vec<_>>>()?;
        let list = Arc::new(Self::new(ctx, rows, edges.ignored)?);
        Recent::add(&list);
        Ok(list)
    }

    fn new(ctx: &Context, rows: Vec<Row>, ignored: Option<i64>) -> Result<Self> {
        let both = [&rows[0], &rows[rows.len() - 1]];
        let mut listed = Order { edges: None, ends: both.map(|row| row.indices.clone()) };
        if both.iter().any(|row| row.has_ignored) {
            let [sources, targets] = both.map(|row| narrow(&row.indices));
            let is_real = |&edge: &u32| sources[edge.get()].max(targets[edge.get()]) != IGNORED;
            let real = u32::share(memory::gathered((0..targets.len() as u32).filter(is_real))?);
            let ends = [both[0].indices.take(ctx, &real)?, both[1].indices.take(ctx, &real)?];
            listed = Order { edges: Some(real), ends };
        }
        let (bounds, (sorted, degrees)) = (both.map(|row| row.bound), Default::default());
        let given = rows.into_iter().map(|row| row.indices).collect();
        Ok(Self { given, ignored, bounds, listed, sorted, degrees })
    }

    /// The edges grouped by their source or their target.
    pub fn sorted(&self, ctx: &Context, by: At) -> Result<&Sorted> {
        let (end, Order { edges, ends }) = (by as usize, &self.listed);
        kept(&self.sorted[end], 12 * ends[0].len() + 4 * self.bounds[end], || {
            let other = (self.given.len() == 2).then(|| &ends[1 - end]);
            let Grouped { offsets, order, carried } =
                group(ctx, self.bounds[end].max(1), &ends[end], other)?;
            let own =
                if order.is_some() { offsets::expand(ctx, &offsets)? } else { ends[end].clone() };
            let mut ends = [carried.unwrap_or_else(|| own.clone()), own];
            ends.rotate_left(1 - end);
            let edges = match (edges, order) {
                (Some(edges), Some(order)) => Some(edges.take(ctx, &order)?),
                (edges, order) => order.or_else(|| edges.clone()),
            };
            Ok(Sorted { offsets, order: Order { edges, ends }, matrices: Default::default() })
        })
    }

    /// The matrix whose product with an array at `from` sums its rows for each group of the edges
    /// [`sorted`](Self::sorted) `by` an end. Its entries are in their order.
    pub fn matrix(&self, ctx: &Context, by: At, from: At) -> Result<&SpmmPlan> {
        let Sorted { offsets, order, matrices } = self.sorted(ctx, by)?;
        kept(&matrices[usize::from(from == At::Edge)], 4 * order.len(), || {
            let count = self.given[0].len();
            let (columns, extent) = match (from, &order.edges) {
                (At::Edge, Some(edges)) => (edges.clone(), count),
                (At::Edge, None) => (Indices::tabulate(ctx, count, count, |edge| edge)?, count),
                _ => (order.ends[from as usize].clone(), self.bounds[from as usize]),
            };
            Lanes::new(ctx, [offsets.clone(), columns], extent).map(SpmmPlan::from_rows)
        })
    }

    /// The number of edges of each target, up to the last that has one.
    pub fn degrees(&self) -> Result<&[u32]> {
        let degrees = kept(&self.degrees, 4 * self.bounds[1], || {
            let mut degrees = memory::zeroed::<u32>(self.bounds[1])?;
            narrow(&self.listed.ends[1]).iter().for_each(|target| degrees[target.get()] += 1);
            Ok(degrees)
        });
        degrees.map(Vec::as_slice)
    }
}

/// One row of an array of indices.
struct Row {
    indices: Indices,
    bound: usize,
    has_ignored: bool,
}

/// A checked copy of `row`, which indexes `size` rows.
fn copied<I: Element + Into<i64>>(
    ctx: &Context,
    row: &[I],
    size: usize,
    ignored: Option<i64>,
) -> Result<Row> {
    let mut copy = memory::cleared::<u32>(ctx, row.len())?;
    let shares = parts(&mut copy, ctx.split(row.len(), row.len() / 4), 1);
    let found = ctx.map(shares, |(share, out)| {
        let (row, mut is_valid, mut bound, mut top) = (&row[share], true, 0, 0);
        let (has_padding, padding) = (ignored.is_some(), ignored.unwrap_or(0));
        ctx.isa.run(
            #[inline(always)]
            || {
                for (out, &index) in out.iter_mut().zip(row) {
                    let index: i64 = index.into();
                    let is_padding = has_padding & (index == padding);
                    is_valid &= is_padding | ((index as u64) < size as u64);
                    *out = if is_padding { IGNORED } else { index as u32 };
                    (bound, top) = (out.wrapping_add(1).max(bound), top.max(*out));
                }
            },
        );
        if is_valid {
            return Ok((bound.get(), top == IGNORED));
        }
        let is_wrong = |&index: &i64| Some(index) != ignored && index as u64 >= size as u64;
        let wrong = row.iter().map(|&index| index.into()).find(is_wrong);
        Err(Error::index(wrong.unwrap_or(i64::MIN), 0, size))
    })?;
    let bound = found.iter().map(|share| share.0).max().unwrap_or(0);
    Ok(Row { indices: u32::share(copy), bound, has_ignored: found.iter().any(|share| share.1) })
}

/// Whether `own` is what [`copied`] makes of `row`.
fn are_equal<I: Element + Into<i64>>(
    ctx: &Context,
    own: &[u32],
    row: &[I],
    ignored: Option<i64>,
) -> bool {
    let padding = ignored.unwrap_or(0);
    ctx.all(own.len(), own.len() / 8, &|piece| {
        ctx.isa.run(
            #[inline(always)]
            || {
                let pairs = own[piece.clone()].iter().zip(&row[piece]);
                let expected = |own: u32| if own == IGNORED { padding } else { i64::from(own) };
                pairs.fold(0, |bits, (&own, &index)| bits | (expected(own) ^ index.into())) == 0
            },
        )
    })
}

impl Weigh for Order {
    fn weigh(&self, scale: &mut Scale) {
        self.edges.weigh(scale);
        self.ends.weigh(scale);
    }
}

impl Weigh for Sorted {
    fn weigh(&self, scale: &mut Scale) {
        self.offsets.weigh(scale);
        self.order.weigh(scale);
        self.matrices.weigh(scale);
    }
}

impl Weigh for EdgeList {
    fn weigh(&self, scale: &mut Scale) {
        self.given.weigh(scale);
        self.listed.weigh(scale);
        self.sorted.weigh(scale);
        scale.add(self.degrees.get().map_or(0, |degrees| 4 * degrees.len()));
    }
}

/// The latest lists, the newest first. Only `try_lock` is used, since the lock's holder may not
/// exist in a child of `fork`.
#[derive(Default)]
struct Recent(Mutex<VecDeque<Arc<EdgeList>>>);

/// Its one entry is the [`Recent`] lists, which so share the budget of all caches.
static CACHE: LazyLock<Cache> = LazyLock::new(Cache::default);
const KEY: Key = Key { kind: "edge lists", words: &[] };

impl Recent {
    /// Enough for the relations of a heterogeneous graph.
    const MOST: usize = 64;
    /// Lists are dropped beyond this many edges, or beyond four times the longest. So a stream of
    /// batches holds a few of them, however large the budget is.
    const EDGES: usize = 1 << 21;

    fn candidates(is_alike: impl Fn(&EdgeList) -> bool) -> Vec<Arc<EdgeList>> {
        let Some(recent) = CACHE.find::<Arc<Self>>(KEY) else { return Vec::new() };
        let Ok(lists) = recent.0.try_lock() else { return Vec::new() };
        lists.iter().filter(|list| is_alike(list)).cloned().collect()
    }

    fn add(list: &Arc<EdgeList>) {
        let recent = CACHE.find::<Arc<Self>>(KEY).unwrap_or_else(|| {
            let recent = Arc::<Self>::default();
            CACHE.keep(KEY, recent.clone());
            recent
        });
        let size = |list: &Arc<EdgeList>| list.given[0].len() + list.bounds[0].max(list.bounds[1]);
        if let Ok(mut lists) = recent.0.try_lock() {
            lists.push_front(list.clone());
            let room = Self::EDGES.max(4 * lists.iter().map(size).max().unwrap_or(0));
            while lists.len() > Self::MOST || lists.iter().map(size).sum::<usize>() > room {
                lists.pop_back();
            }
        }
        cache::grew(4 * list.given.len() * list.given[0].len());
    }
}

impl Weigh for Recent {
    fn weigh(&self, scale: &mut Scale) {
        let lists = self.0.try_lock();
        lists.iter().flat_map(|lists| lists.iter()).for_each(|list| list.weigh(scale));
    }
}
