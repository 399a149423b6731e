//! The routes of a product, grouped by their matrices.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use sparsa_base::cache::{self, Memos, Scale, Weigh};
use sparsa_base::error::{Error, Result};
use sparsa_base::executor::Context;
use sparsa_base::indices::{Indices, at_or_identity, group};
use sparsa_base::memory;
use sparsa_base::remap::Remap;

use super::Role;
use crate::program::DeviceForm;
use crate::program::device::IndexArray;

/// Routes in the order in which a kernel reads them.
#[derive(Debug, Default)]
pub(crate) struct RouteList {
    /// Where the routes of each matrix start, and where the last end.
    pub starts: Vec<usize>,
    /// The row of `x` and the row of `y` of each route.
    pub rows: [Vec<u32>; 2],
    /// The index of each route's scale, if routes have scales.
    pub slots: Option<Vec<u32>>,
}

impl RouteList {
    /// Each matrix with its routes.
    pub fn groups(&self) -> impl Iterator<Item = (usize, Range<usize>)> {
        self.starts.windows(2).map(|ends| ends[0]..ends[1]).enumerate()
    }

    pub fn len(&self) -> usize {
        self.rows[0].len()
    }

    /// Whether consecutive rows of one `side` are in the `relation`, within each matrix.
    fn all(&self, side: usize, relation: impl Fn(&u32, &u32) -> bool) -> bool {
        self.groups().all(|(_, own)| self.rows[side][own].is_sorted_by(&relation))
    }

    /// This list with the routes of each matrix sorted by the rows of one `side`.
    fn sorted(&self, side: usize) -> Result<Self> {
        let mut order = memory::collected(0..self.len() as u32)?;
        self.groups().for_each(|(_, own)| {
            order[own].sort_unstable_by_key(|&at| (self.rows[side][at as usize], at))
        });
        let taken = |all: &Vec<u32>| memory::collected(order.iter().map(|&at| all[at as usize]));
        let (rows, slots) = (
            [taken(&self.rows[0])?, taken(&self.rows[1])?],
            self.slots.as_ref().map(taken).transpose()?,
        );
        Ok(Self { starts: self.starts.clone(), rows, slots })
    }
}

/// The plan of a routed product.
#[derive(Debug)]
pub(crate) struct Routes {
    /// The numbers of rows of `x`, `W` and `y`.
    pub sizes: [usize; 3],
    list: RouteList,
    /// The list in the order of the rows of `x`, and of `y`, unless it is in that order already.
    sorted: [OnceLock<Option<RouteList>>; 2],
    /// Whether no matrix has two routes with a row in common.
    are_distinct: OnceLock<bool>,
    memos: Memos,
}

impl Routes {
    /// Fails if one of these numbers of rows or routes is too large.
    pub fn check(sizes: &[usize]) -> Result<()> {
        match sizes.iter().find(|&&size| u32::try_from(size).is_err()) {
            Some(size) => Err(Error::value(
                "the size of an operand",
                size,
                "this product takes at most 2³² − 1 entries or rows",
            )),
            None => Ok(()),
        }
    }

    /// The plan of a `list` between arrays of these `sizes`.
    pub fn new(sizes: [usize; 3], list: RouteList) -> Arc<Self> {
        let (sorted, are_distinct, memos) = Default::default();
        Arc::new(Self { sizes, list, sorted, are_distinct, memos })
    }

    /// The routes that have these rows of `x`, `W` and `y`, each with a scale.
    pub fn scaled(
        ctx: &Context,
        sizes: [usize; 3],
        [sources, matrices, targets]: [&Indices; 3],
    ) -> Result<Arc<Self>> {
        Self::check(&[&sizes[..], &[sources.len()]].concat())?;
        let grouped = group(ctx, sizes[1], matrices, None)?;
        let slots = memory::collected(
            (0..sources.len()).map(|at| at_or_identity(grouped.order.as_ref(), at) as u32),
        )?;
        let taken = |all: &Indices| {
            memory::collected(slots.iter().map(|&slot| all.at(slot as usize) as u32))
        };
        let (starts, rows) =
            (memory::collected(grouped.offsets.iter())?, [taken(sources)?, taken(targets)?]);
        Ok(Self::new(sizes, RouteList { starts, rows, slots: Some(slots) }))
    }

    pub fn list(&self) -> &RouteList {
        &self.list
    }

    pub fn are_scaled(&self) -> bool {
        self.list.slots.is_some()
    }

    /// The list from which the array `omit` is computed.
    pub fn sorted_for(&self, omit: Role) -> Result<&RouteList> {
        let side = match omit {
            Role::X => 0,
            Role::Y => 1,
            Role::Weights | Role::Scales => return Ok(&self.list),
        };
        if self.sorted[side].get().is_none() {
            let sorted =
                (!self.list.all(side, u32::le)).then(|| self.list.sorted(side)).transpose()?;
            cache::grew(sorted.as_ref().map_or(0, |own| 12 * own.len()));
            let _ = self.sorted[side].set(sorted);
        }
        Ok(self.sorted[side].get().and_then(Option::as_ref).unwrap_or(&self.list))
    }

    /// Each route's row in the array with this `role`, and the number of those rows.
    fn indices(&self, role: Role) -> Result<(Indices, usize)> {
        let (list, size) =
            (&self.list, self.sizes.get(role as usize).copied().unwrap_or(self.list.len()));
        let row = |at: usize| match role {
            Role::X => list.rows[0][at] as usize,
            Role::Weights => list.starts.partition_point(|&start| start <= at) - 1,
            Role::Y => list.rows[1][at] as usize,
            Role::Scales => list.slots.as_ref().map_or(at, |slots| slots[at] as usize),
        };
        Ok((Indices::from_fn(list.len(), size, row)?, size))
    }

    /// The remap that takes each route's row of the array with this `role`.
    pub fn gather(&self, role: Role) -> Result<Remap> {
        self.indices(role).map(|(indices, size)| Remap::gather(size, indices))
    }

    pub fn device_form(self: &Arc<Self>, shape: [usize; 2], omit: Role) -> DeviceForm {
        let roles =
            [Role::X, Role::Y, Role::Scales].into_iter().take(2 + usize::from(self.are_scaled()));
        let rows = roles.map(|role| {
            let (own, size) =
                (self.clone(), self.sizes.get(role as usize).copied().unwrap_or(self.list.len()));
            IndexArray::of(size, self.memos.get(&[role as usize], None), move |_| {
                Ok(own.indices(role)?.0)
            })
        });
        let distinct =
            *self.are_distinct.get_or_init(|| (0..2).all(|side| self.list.all(side, u32::lt)));
        let (starts, matrix) = (self.list.starts.clone(), shape.to_vec());
        DeviceForm::Routed { rows: rows.collect(), starts, matrix, distinct, omit: omit as usize }
    }
}

impl Weigh for Routes {
    fn weigh(&self, scale: &mut Scale) {
        let lists = std::iter::once(&self.list)
            .chain(self.sorted.iter().filter_map(|own| own.get()?.as_ref()));
        let each = 4 * (2 + usize::from(self.are_scaled()));
        scale.add(lists.map(|own| each * own.len() + size_of_val(&own.starts[..])).sum());
    }
}
