//! Indexing a pattern in general: index arrays of any joint shape, blocks, and huge dimensions.

use std::ops::Range;

use sparsa_base::error::Result;
use sparsa_base::executor::Context;
use sparsa_base::indices::{Grouped, Indices, at_or_identity, group};
use sparsa_base::pattern::{Entries, Layout, Pattern};
use sparsa_base::remap::Remap;
use sparsa_base::{memory, shape};

use super::select::SparseSubscripts;
use super::subscript::{Pick, step_of};
use crate::ops::regroup::rebuilt;

pub(crate) fn search(request: &SparseSubscripts) -> Result<(Pattern, Remap)> {
    let &SparseSubscripts { ctx, pattern, picks, joint, origins, shape, format } = request;
    let (slots, entries) = if shape.contains(&0) {
        (Indices::from_slice(&[], 0)?, Entries::from_fn(ctx, shape, 0, |_, _| 0)?)
    } else {
        Search::new(ctx, pattern, picks, joint)?.run(origins, shape)?
    };
    rebuilt(ctx, pattern, slots.into(), &entries, format)
}

/// Index arrays that vary along the same broadcast axes, as a table from source positions to result
/// positions. Independent arrays get separate tables, so `a[rows[:, None], cols]` never lists the
/// whole grid.
struct Table {
    /// The dimensions that the arrays index, in increasing order.
    dims: Vec<usize>,
    /// The joint shape, with 1 along the axes that these arrays do not vary along.
    grid: Vec<usize>,
    distinct: Entries,
    offsets: Indices,
    places: Option<Indices>,
    /// The offsets by coordinate, for one array that lists much of its dimension.
    direct: Option<Indices>,
}

impl Table {
    fn all(ctx: &Context, picks: &[Pick], sizes: &[usize]) -> Result<Vec<Self>> {
        let mut groups: Vec<(Vec<usize>, Vec<usize>)> = Vec::new();
        for (dim, pick) in picks.iter().enumerate() {
            let Pick::Points { shape, .. } = pick else { continue };
            let (mut dims, mut grid) = (vec![dim], shape.clone());
            let meets = |other: &[usize]| other.iter().zip(shape).any(|(&a, &b)| a > 1 && b > 1);
            for (other_dims, other) in groups.extract_if(.., |group| meets(&group.1)) {
                dims.extend(other_dims);
                grid = shape::broadcast(&grid, &other)?;
            }
            dims.sort_unstable();
            groups.push((dims, grid));
        }
        groups.into_iter().map(|(dims, grid)| Self::new(ctx, picks, sizes, dims, grid)).collect()
    }

    fn new(
        ctx: &Context,
        picks: &[Pick],
        sizes: &[usize],
        dims: Vec<usize>,
        grid: Vec<usize>,
    ) -> Result<Self> {
        let arrays = dims.iter().filter_map(|&dim| match &picks[dim] {
            Pick::Points { shape, points } => Some((shape::strides(shape), points)),
            _ => None,
        });
        let arrays: Vec<_> = arrays.collect();
        let point = |axis: usize, k| arrays[axis].1.at(shape::offset(k, &grid, &arrays[axis].0));
        let wanted =
            Entries::from_fn(ctx, &shape::select(sizes, &dims), shape::count(&grid)?, point)?;
        let (distinct, arrangement) = wanted.distinct(ctx)?;
        let rank = arrangement.remap().target_of_each(ctx)?;
        let Grouped { offsets, order: places, .. } = group(ctx, distinct.len(), &rank, None)?;
        let direct = match *wanted.shape() {
            [size] if Entries::is_crowded(&[size], wanted.len()) => {
                Some(group(ctx, size, &wanted.coords()[0], None)?.offsets)
            }
            _ => None,
        };
        Ok(Self { dims, grid, distinct, offsets, places, direct })
    }

    /// Where in `places` the position of `entry` is listed.
    fn find(&self, entries: &Entries, entry: usize) -> Range<usize> {
        if let Some(offsets) = &self.direct {
            let at = entries.at(self.dims[0], entry);
            return offsets.at(at)..offsets.at(at + 1);
        }
        let mut found = 0..self.distinct.len();
        for (coords, &dim) in self.distinct.coords().iter().zip(&self.dims) {
            found = within(coords, found, entries.at(dim, entry), entries.at(dim, entry));
        }
        self.offsets.at(found.start)..self.offsets.at(found.end)
    }
}

/// The part of the sorted `range` of `coords` whose values lie from `low` to `high`.
fn within(coords: &Indices, range: Range<usize>, low: usize, high: usize) -> Range<usize> {
    let start = coords.lower_bound(range.clone(), low);
    start..coords.lower_bound(start..range.end, high + 1)
}

struct Search<'a> {
    picks: &'a [Pick],
    joint: &'a [usize],
    tables: Vec<Table>,
    /// The pattern's entries, sorted by the dimensions `order`, and their slots.
    entries: Entries,
    order: Vec<usize>,
    slots: Option<Indices>,
}

impl<'a> Search<'a> {
    fn new(
        ctx: &Context,
        pattern: &Pattern,
        picks: &'a [Pick],
        joint: &'a [usize],
    ) -> Result<Self> {
        let by_column = pattern.layout().is_by_column() && picks[0].is_all(pattern.shape()[0]);
        let order: Vec<_> = if by_column { vec![1, 0] } else { (0..pattern.ndim()).collect() };
        let (entries, slots) = pattern.cached("sorted", &order, &[], || {
            if pattern.layout() == Layout::Coo {
                return Ok((pattern.entries(ctx)?, None));
            }
            let (sorted, arrangement) = pattern.entries(ctx)?.project(&order).distinct(ctx)?;
            Ok((sorted.project(&order), arrangement.remap().transposed().destinations(ctx)?))
        })?;
        Ok(Self {
            picks,
            joint,
            tables: Table::all(ctx, picks, pattern.shape())?,
            entries,
            order,
            slots,
        })
    }

    /// Runs of entries that hold every match, found by bisection on the leading dimensions.
    fn candidates(&self) -> Result<Vec<Range<usize>>> {
        let mut range = 0..self.entries.len();
        for (place, &dim) in self.order.iter().enumerate() {
            let coords = &self.entries.coords()[dim];
            match &self.picks[dim] {
                &Pick::One(at) => {
                    range = within(coords, range, at, at);
                }
                Pick::Points { .. } => return self.listed(range, &self.order[place..]),
                &Pick::Range { start, step, len } => {
                    let at = |k: usize| (start as i64 + k as i64 * step) as usize;
                    range = within(coords, range, start.min(at(len - 1)), start.max(at(len - 1)));
                    if step.unsigned_abs() == 1 || len > range.len() {
                        break;
                    }
                    let rising = (0..len).map(|k| at(if step > 0 { k } else { len - 1 - k }));
                    return memory::collected(
                        rising.map(|at| within(coords, range.clone(), at, at)),
                    );
                }
            }
        }
        Ok(vec![range])
    }

    /// The runs of `range`, which is sorted by `dims`, at the positions that the table of `dims[0]`
    /// lists. It bisects on as many dimensions as that table fixes, so `a[i, j]` walks no row.
    fn listed(&self, range: Range<usize>, dims: &[usize]) -> Result<Vec<Range<usize>>> {
        let Some(table) = self.tables.iter().find(|table| table.dims[0] == dims[0]) else {
            return Ok(vec![range]);
        };
        let wanted = |dim: usize, k: usize| match self.picks[dim] {
            Pick::One(at) => Some(at),
            _ => {
                table.dims.iter().position(|&own| own == dim).map(|axis| table.distinct.at(axis, k))
            }
        };
        let dims = &dims[..dims.iter().take_while(|&&dim| wanted(dim, 0).is_some()).count()];
        // The range that is left after each dimension. Positions come in order, so neighbours share
        // the first searches.
        let (mut narrowed, mut runs) = (vec![range; dims.len() + 1], Vec::new());
        for k in 0..table.distinct.len() {
            let is_new = |&dim: &usize| k == 0 || wanted(dim, k) != wanted(dim, k - 1);
            let Some(first) = dims.iter().position(is_new) else { continue };
            for (depth, &dim) in dims.iter().enumerate().skip(first) {
                let (coords, at) = (&self.entries.coords()[dim], wanted(dim, k).unwrap_or(0));
                narrowed[depth + 1] = within(coords, narrowed[depth].clone(), at, at);
            }
            memory::reserve(&mut runs, 1)?;
            runs.extend(narrowed.last().filter(|run| !run.is_empty()).cloned());
        }
        Ok(runs)
    }

    fn passes(&self, entry: usize) -> bool {
        self.picks.iter().enumerate().all(|(dim, pick)| match *pick {
            Pick::One(at) => self.entries.at(dim, entry) == at,
            Pick::Range { start, step, len } => {
                step_of(self.entries.at(dim, entry), start, step, len).is_some()
            }
            Pick::Points { .. } => true,
        })
    }

    /// The source slot and the position of each entry of the result. `origins` name a dimension
    /// for each range, and none for the joint dimensions.
    fn run(&self, origins: &[Option<usize>], shape: &[usize]) -> Result<(Indices, Entries)> {
        let (mut matched, mut found, mut total) = (Vec::new(), Vec::new(), 0.0);
        for entry in self.candidates()?.into_iter().flatten().filter(|&entry| self.passes(entry)) {
            memory::reserve(&mut found, self.tables.len())?;
            found.extend(self.tables.iter().map(|table| table.find(&self.entries, entry)));
            let start = found.len() - self.tables.len();
            match found[start..].iter().map(|places| places.len() as f64).product() {
                0.0 => found.truncate(start),
                copies => {
                    memory::push(&mut matched, entry)?;
                    total += copies;
                }
            }
        }
        memory::check(total, 8 * (2 + shape.len()))?;
        let mut sources = memory::reserved(total as usize)?;
        let places = self.tables.iter().map(|_| memory::reserved(total as usize));
        let mut places = places.collect::<Result<Vec<_>>>()?;
        for (k, &entry) in matched.iter().enumerate() {
            let found = &found[k * self.tables.len()..][..self.tables.len()];
            for mut copy in 0..found.iter().map(Range::len).product() {
                sources.push(entry);
                for ((table, range), places) in self.tables.iter().zip(found).zip(&mut places) {
                    places.push(at_or_identity(
                        table.places.as_ref(),
                        range.start + copy % range.len(),
                    ));
                    copy /= range.len();
                }
            }
        }

        let len = sources.len();
        let mut coords = Vec::new();
        for &origin in origins {
            if let Some((dim, &Pick::Range { start, step, len: size })) =
                origin.map(|dim| (dim, &self.picks[dim]))
            {
                let steps = |k: usize| {
                    step_of(self.entries.at(dim, sources[k]), start, step, size).unwrap_or(0)
                };
                coords.push(Indices::from_fn(len, size, steps)?);
                continue;
            }
            for (axis, &size) in self.joint.iter().enumerate() {
                let owner = self.tables.iter().zip(&places).find(|(table, _)| table.grid[axis] > 1);
                let owner =
                    owner.map(|(table, places)| (shape::strides(&table.grid)[axis], places));
                coords.push(Indices::from_fn(len, size, |k| {
                    owner.map_or(0, |(stride, places)| places[k] / stride % size)
                })?);
            }
        }
        let slots = Indices::from_fn(len, self.entries.len(), |k| {
            at_or_identity(self.slots.as_ref(), sources[k])
        })?;
        Ok((slots, Entries::new(shape.to_vec(), coords, len)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn listed_positions_are_found_without_walking_their_rows() {
        let ctx = Context::default();
        let list = |points: [usize; 4]| Pick::Points {
            shape: vec![4],
            points: Indices::from_slice(&points, 100).unwrap(),
        };
        let looked_at = |shape: &[usize], layout: Layout, picks: &[Pick]| {
            let flags = vec![1; shape.iter().product()];
            let pattern = Pattern::from_mask(&ctx, shape, &flags, layout.into()).unwrap();
            let runs = Search::new(&ctx, &pattern, picks, &[4]).unwrap().candidates().unwrap();
            runs.into_iter().flatten().collect::<Vec<_>>()
        };
        let (i, j) = (list([2, 0, 2, 2]), list([99, 5, 7, 99]));
        for layout in [Layout::Coo, Layout::Csr, Layout::Csc] {
            assert_eq!(looked_at(&[3, 100], layout, &[i.clone(), j.clone()]), [5, 207, 299]);
        }
        assert_eq!(looked_at(&[3, 2, 100], Layout::Coo, &[i, Pick::One(1), j]), [105, 507, 599]);
    }
}
