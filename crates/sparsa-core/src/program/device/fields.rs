//! The fields of device forms, among them the arrays of a plan, which are listed only on demand.

use std::sync::Arc;

use sparsa_base::cache::Memo;
use sparsa_base::error::Result;
use sparsa_base::executor::Context;
use sparsa_base::indices::{Grouped, Indices, group};

/// The numbers of sources and of targets, the ignored index, and the number of features.
pub type EdgeSizes = (Option<usize>, usize, Option<isize>, usize);

/// Where the rows of an array lie, `"source"`, `"target"` or `"edge"`, and their length.
pub type RowPlace = (&'static str, usize);

type Reader<T> = Arc<dyn Fn(&Context) -> Result<T> + Send + Sync>;

/// Indices of a plan. They are listed only when a front end first copies them to a device.
pub struct IndexArray {
    /// The length of the axis that they index.
    pub bound: usize,
    /// Where the front end caches its copies. Arrays with the same memo have the same elements.
    pub memo: Memo,
    /// Lists the indices.
    pub read: Reader<Indices>,
    /// Groups the places of equal indices.
    pub grouped: Reader<Grouped>,
}

impl IndexArray {
    /// The array of the indices that `list` gives.
    pub fn of(
        bound: usize,
        memo: Memo,
        list: impl Fn(&Context) -> Result<Indices> + Send + Sync + 'static,
    ) -> Self {
        let read: Reader<Indices> = Arc::new(list);
        let list = read.clone();
        let grouped = Arc::new(move |ctx: &Context| group(ctx, bound, &list(ctx)?, None));
        Self { bound, memo, read, grouped }
    }
}

/// Real numbers of a plan, which are listed on demand like an [`IndexArray`].
pub struct NumberArray {
    /// Where the front end caches its copies.
    pub memo: Memo,
    /// Lists the numbers.
    pub read: Box<dyn Fn() -> Result<Vec<f64>> + Send + Sync>,
}

/// A decision of the core on a few numbers from the device. `None` leaves the whole step to the host.
pub struct HostFunction(pub Box<Decision>);

type Decision = dyn Fn(&[f64]) -> Result<Option<Vec<f64>>> + Send + Sync;

/// The terms of a product of sparse matrices. They may not fit in memory, so they are read in chunks.
pub struct TermList {
    /// Where the front end caches its copies.
    pub memo: Memo,
    /// `read(start, budget)` lists about `budget` terms. The first chunk has the `start` 0.
    pub read: Box<dyn Fn(usize, usize) -> Result<TermChunk> + Send + Sync>,
}

/// A part of a [`TermList`].
pub struct TermChunk {
    /// For each of the three operands, the index of the value that each term reads.
    pub slots: [Vec<i64>; 3],
    /// The `start` of the next chunk, unless this is the last.
    pub next: Option<usize>,
}

/// The value of a field of a [`DeviceForm`](super::DeviceForm), in the few types that bindings have to convert.
#[expect(missing_docs, reason = "each variant is named after its type")]
pub enum FormField {
    None,
    Bool(bool),
    Signed(isize),
    Unsigned(usize),
    Float(f64),
    Text(&'static str),
    List(Vec<Self>),
    Indices(IndexArray),
    Numbers(NumberArray),
    Terms(TermList),
    Function(HostFunction),
}

macro_rules! field_from {
    ($($variant:ident($type:ty)),+) => {$(
        impl From<$type> for FormField {
            fn from(value: $type) -> Self {
                Self::$variant(value)
            }
        }
    )+};
}

field_from!(Bool(bool), Signed(isize), Unsigned(usize), Float(f64), Text(&'static str));
field_from!(Indices(IndexArray), Numbers(NumberArray), Terms(TermList), Function(HostFunction));

impl From<EdgeSizes> for FormField {
    fn from((sources, targets, ignored, width): EdgeSizes) -> Self {
        Self::List(vec![sources.into(), targets.into(), ignored.into(), width.into()])
    }
}

impl From<RowPlace> for FormField {
    fn from((at, len): RowPlace) -> Self {
        Self::List(vec![at.into(), len.into()])
    }
}

impl<T: Into<Self>> From<Option<T>> for FormField {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::None, Into::into)
    }
}

impl<T: Into<Self>> From<Vec<T>> for FormField {
    fn from(values: Vec<T>) -> Self {
        Self::List(values.into_iter().map(Into::into).collect())
    }
}
