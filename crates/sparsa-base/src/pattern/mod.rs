//! The stored positions of a sparse tensor.
//!
//! A *slot* is the place of one stored position in the values array. In a block layout the slots
//! run through each block by rows, block after block. A *lane* is a row of CSR or a column of CSC.

mod bitmap;
mod build;
mod cache;
mod cells;
mod compact;
mod encoding;
mod ends;
mod entries;
mod format;
mod join;
mod kronecker;
mod lanes;
mod lookup;
mod merge;
mod ordered;
mod panels;
mod profile;
mod random;
mod short_indices;
mod sort;
mod window;

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, OnceLock, PoisonError, Weak};

pub use bitmap::Bitmap;
pub use build::IndexSlice;
pub use cache::{Derived, Held};
pub use cells::{BAND, Band, Cell, Cells, Segment};
pub use ends::Ends;
pub use entries::Entries;
pub use format::{Format, Layout};
pub use lanes::{Lanes, Orientations};
pub use ordered::Ordered;
pub use panels::{PANEL, Panels};
pub use profile::{Schedule, Strip, WINDOW};
pub use short_indices::ShortIndices;
pub use window::SlidingWindow;

use crate::cache::{Cache, Scale, Weigh, mix};
use crate::error::{Error, Result};
use crate::executor::Context;
use crate::indices::{Indices, offsets};

/// The stored positions of a sparse tensor: sorted, without duplicates, immutable and shared.
///
/// Cloning is cheap. Patterns are equal when their layout, shape and positions are. Structures
/// derived from a pattern are cached in it and freed with it.
#[derive(Clone)]
pub struct Pattern(Arc<Inner>);

struct Inner {
    shape: Vec<usize>,
    format: Format,
    storage: Storage,
    id: u64,
    fingerprint: OnceLock<u64>,
    /// The pattern of which this is the cached transpose.
    transpose_of: Weak<Inner>,
    /// The length of the chain of caches from a user's pattern to this one.
    depth: AtomicUsize,
    /// See [`Pattern::surrogate`].
    surrogate: AtomicBool,
    cache: Cache,
}

#[derive(Clone)]
enum Storage {
    Coordinates(Entries),
    Compressed(Arc<Compressed>),
}

/// The arrays that a compressed pattern shares with its transpose.
struct Compressed {
    lanes: Lanes,
    /// The plans on these lanes, for as long as a cache or a program holds them.
    orientations: Mutex<Weak<Orientations>>,
}

impl Weigh for Inner {
    fn weigh(&self, scale: &mut Scale) {
        match &self.storage {
            Storage::Coordinates(entries) => entries.weigh(scale),
            Storage::Compressed(compressed) => compressed.lanes.weigh(scale),
        }
    }
}

impl Weigh for Pattern {
    fn weigh(&self, scale: &mut Scale) {
        self.0.weigh(scale);
    }
}

impl Pattern {
    fn new(shape: Vec<usize>, format: Format, storage: Storage, transpose_of: Weak<Inner>) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        Self(Arc::new(Inner {
            shape,
            format,
            storage,
            id: NEXT_ID.fetch_add(1, Ordering::Relaxed),
            fingerprint: OnceLock::new(),
            transpose_of,
            depth: AtomicUsize::new(0),
            surrogate: AtomicBool::new(false),
            cache: Cache::default(),
        }))
    }

    /// A pattern that stands for any of its shape and format, to ask a planner what holds for all of
    /// them. It stores nothing, and equals no other pattern, not even one derived from it.
    pub fn surrogate(ctx: &Context, shape: &[usize], format: Format) -> Result<Self> {
        let nothing = Entries::validate(ctx, shape, &vec![IndexSlice::Usize(&[]); shape.len()], 0)?;
        let (pattern, _) = Self::with_slots(ctx, &nothing, format)?;
        pattern.0.surrogate.store(true, Ordering::Relaxed);
        Ok(pattern)
    }

    /// Whether this is a [surrogate](Self::surrogate).
    pub fn is_surrogate(&self) -> bool {
        self.0.surrogate.load(Ordering::Relaxed)
    }

    /// The sizes of the sparse dimensions.
    #[inline]
    pub fn shape(&self) -> &[usize] {
        &self.0.shape
    }

    /// The number of sparse dimensions.
    #[inline]
    pub fn ndim(&self) -> usize {
        self.0.shape.len()
    }

    /// The layout.
    #[inline]
    pub fn layout(&self) -> Layout {
        self.0.format.layout()
    }

    /// The rows and columns of a block; `[1, 1]` outside the block layouts.
    pub fn blocksize(&self) -> [usize; 2] {
        self.0.format.blocksize()
    }

    /// The layout and block size.
    #[inline]
    pub fn format(&self) -> Format {
        self.0.format
    }

    /// The number of stored positions, the padding of blocks included.
    #[inline]
    pub fn nnz(&self) -> usize {
        match &self.0.storage {
            Storage::Coordinates(entries) => entries.len(),
            Storage::Compressed(compressed) => compressed.lanes.len() * self.0.format.block_len(),
        }
    }

    /// The shape of one tensor's values: `[nnz]`, or `[blocks, rows, columns]` for blocks.
    pub fn values_shape(&self) -> Vec<usize> {
        let [rows, cols] = self.blocksize();
        if self.layout().is_blocked() {
            vec![self.nnz() / (rows * cols), rows, cols]
        } else {
            vec![self.nnz()]
        }
    }

    /// An id that only this pattern object and its clones have. It is never reused.
    #[inline]
    pub fn id(&self) -> u64 {
        self.0.id
    }

    /// The coordinates of every stored position, in the order of the values.
    pub fn entries(&self, ctx: &Context) -> Result<Entries> {
        let lanes = match &self.0.storage {
            Storage::Coordinates(entries) => return Ok(entries.clone()),
            Storage::Compressed(compressed) => &compressed.lanes,
        };
        let mut coords = vec![lanes.lane_of_each(ctx)?, lanes.indices().clone()];
        if self.layout().is_by_column() {
            coords.reverse();
        }
        Entries::new(self.0.shape.clone(), coords, lanes.len()).expand_blocks(ctx, self.blocksize())
    }

    /// The offsets and indices of a compressed layout, counted in blocks.
    #[inline]
    pub fn lanes(&self) -> Option<&Lanes> {
        match &self.0.storage {
            Storage::Coordinates(_) => None,
            Storage::Compressed(compressed) => Some(&compressed.lanes),
        }
    }

    /// Like [`Self::lanes`], for a layout compressed by columns or by rows as `by_column` says.
    pub fn compressed(&self, by_column: bool) -> Result<&Lanes> {
        self.lanes().filter(|_| self.layout().is_by_column() == by_column).ok_or_else(|| {
            let needed = if by_column { "csc or bsc" } else { "csr or bsr" };
            Error::value("layout", self.layout(), format!("{needed} is needed; use `to_sparse`"))
        })
    }

    /// The offsets of the major dimension. For COO they must be computed, and the result is `None`
    /// if that dimension is much longer than the number of entries.
    pub fn offsets(&self, ctx: &Context) -> Result<Option<Indices>> {
        match &self.0.storage {
            Storage::Compressed(compressed) => Ok(Some(compressed.lanes.offsets().clone())),
            Storage::Coordinates(entries) => match (entries.coords(), self.shape()) {
                ([major, ..], &[count, ..]) if Entries::is_crowded(&[count], entries.len()) => self
                    .cached("offsets", &[], &[], || offsets::compress(ctx, count, major))
                    .map(Some),
                _ => Ok(None),
            },
        }
    }

    /// The lanes of a compressed layout with their lazily built transpose. A pattern shares them
    /// with its transpose.
    pub fn orientations(&self) -> Result<Option<Arc<Orientations>>> {
        let Storage::Compressed(compressed) = &self.0.storage else { return Ok(None) };
        let shared = || {
            let mut shared = compressed.orientations.lock().unwrap_or_else(PoisonError::into_inner);
            let found = shared
                .upgrade()
                .unwrap_or_else(|| Orientations::new(compressed.lanes.clone()).into());
            *shared = Arc::downgrade(&found);
            Ok(found)
        };
        self.cached("orientations", &[], &[], shared).map(Some)
    }

    /// The transpose of a compressed pattern, which shares its arrays.
    pub fn flipped(&self) -> Result<Self> {
        if let Some(original) = self.0.transpose_of.upgrade() {
            return Ok(Self(original));
        }
        let derived = self.derive("transpose", &[], &[], || {
            let shape = self.shape().iter().rev().copied().collect();
            let (format, storage) = (self.format().transposed(), self.0.storage.clone());
            Ok((Self::new(shape, format, storage, Arc::downgrade(&self.0)), ()))
        })?;
        Ok(derived.pattern)
    }

    /// An equal pattern that shares the index arrays, and no cache.
    fn renewed(&self) -> Self {
        Self::new(self.0.shape.clone(), self.format(), self.0.storage.clone(), Weak::new())
    }

    fn arrays(&self) -> Vec<&Indices> {
        match &self.0.storage {
            Storage::Coordinates(entries) => entries.coords().iter().collect(),
            Storage::Compressed(compressed) => {
                vec![compressed.lanes.offsets(), compressed.lanes.indices()]
            }
        }
    }

    /// A hash of the structure that is the same in every process and on every machine.
    pub fn fingerprint(&self) -> u64 {
        *self.0.fingerprint.get_or_init(|| {
            let header = [self.layout() as usize, self.ndim(), self.nnz()];
            let sizes = header.into_iter().chain(self.blocksize()).chain(self.0.shape.clone());
            self.arrays()
                .iter()
                .fold(sizes.fold(1, mix), |state, array| array.iter().fold(state, mix))
        })
    }
}

impl PartialEq for Pattern {
    fn eq(&self, other: &Self) -> bool {
        self.id() == other.id()
            || (!self.is_surrogate()
                && self.format() == other.format()
                && self.shape() == other.shape()
                && self.nnz() == other.nnz()
                && self.arrays() == other.arrays())
    }
}

impl Eq for Pattern {}

impl Hash for Pattern {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(self.fingerprint());
    }
}

impl fmt::Debug for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Pattern(shape={:?}, nnz={}, layout={})", self.shape(), self.nnz(), self.format())
    }
}
