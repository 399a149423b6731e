//! Layouts and block sizes.

use std::fmt::{self, Display};
use std::str::FromStr;

use crate::error::{Error, Result};
use crate::shape;

/// How stored positions are ordered and indexed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Layout {
    /// Coordinates in row-major order, for any number of sparse dimensions.
    Coo,
    /// Compressed rows.
    Csr,
    /// Compressed columns.
    Csc,
    /// Compressed rows of dense blocks.
    Bsr,
    /// Compressed columns of dense blocks.
    Bsc,
}

impl Layout {
    /// Every layout.
    pub const ALL: &[Self] = &[Self::Coo, Self::Csr, Self::Csc, Self::Bsr, Self::Bsc];

    /// The name in lower case, such as `"csr"`.
    pub fn name(self) -> &'static str {
        ["coo", "csr", "csc", "bsr", "bsc"][self as usize]
    }

    /// Whether values are stored in blocks.
    #[inline]
    pub fn is_blocked(self) -> bool {
        matches!(self, Self::Bsr | Self::Bsc)
    }

    /// Whether it is compressed by columns.
    #[inline]
    pub fn is_by_column(self) -> bool {
        matches!(self, Self::Csc | Self::Bsc)
    }

    /// The dimension by which entries are ordered first.
    #[inline]
    pub fn major(self) -> usize {
        self.is_by_column().into()
    }
}

impl Display for Layout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl FromStr for Layout {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        Self::ALL.iter().copied().find(|layout| layout.name() == name).ok_or_else(|| {
            Error::value("layout", format!("{name:?}"), "it must be coo, csr, csc, bsr or bsc")
        })
    }
}

/// A layout with its block size. A [`Layout`] converts to the format with blocks of 1 × 1.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Format {
    layout: Layout,
    blocksize: [usize; 2],
}

impl Format {
    /// Only the block layouts take a block size other than `[1, 1]`.
    pub fn new(layout: Layout, blocksize: [usize; 2]) -> Result<Self> {
        let refuse = |why: String| Err(Error::value("blocksize", format!("{blocksize:?}"), why));
        if !matches!(shape::count(&blocksize), Ok(1..)) {
            return refuse("a block needs at least one row and column, and must fit memory".into());
        }
        if !layout.is_blocked() && blocksize != [1, 1] {
            return refuse(format!("the layout {layout} has no blocks"));
        }
        Ok(Self { layout, blocksize })
    }

    /// The layout.
    #[inline]
    pub fn layout(self) -> Layout {
        self.layout
    }

    /// The rows and columns of a block.
    pub fn blocksize(self) -> [usize; 2] {
        self.blocksize
    }

    /// The number of elements in one block.
    #[inline]
    pub fn block_len(self) -> usize {
        self.blocksize[0] * self.blocksize[1]
    }

    /// The format of the transpose that shares this one's index arrays.
    pub fn transposed(self) -> Self {
        let layout = match self.layout {
            Layout::Coo => Layout::Coo,
            Layout::Csr => Layout::Csc,
            Layout::Csc => Layout::Csr,
            Layout::Bsr => Layout::Bsc,
            Layout::Bsc => Layout::Bsr,
        };
        Self { layout, blocksize: [self.blocksize[1], self.blocksize[0]] }
    }

    /// The format of a result with `ndim` sparse dimensions whose first operand had this one: CSR
    /// and CSC stay for a matrix, and all else becomes COO.
    pub fn inherited(self, ndim: usize) -> Self {
        match self.layout {
            Layout::Csr | Layout::Csc if ndim == 2 => self,
            _ => Layout::Coo.into(),
        }
    }

    /// The number of lanes and their length, in blocks, of a compressed pattern of this shape.
    pub fn grid(self, shape: &[usize]) -> Result<[usize; 2]> {
        let &[rows, cols] = shape else {
            let expected = format!("the layout {} needs two sparse dimensions", self.layout);
            return Err(Error::shape("the sparse part", shape, expected));
        };
        let [height, width] = self.blocksize;
        if rows % height != 0 || cols % width != 0 {
            let expected = format!("it must be a multiple of the blocksize {:?}", self.blocksize);
            return Err(Error::shape("the sparse part", shape, expected));
        }
        let [rows, cols] = [rows / height, cols / width];
        Ok(if self.layout.is_by_column() { [cols, rows] } else { [rows, cols] })
    }

    /// A cache key.
    pub fn key(self) -> [usize; 3] {
        [self.layout as usize, self.blocksize[0], self.blocksize[1]]
    }
}

impl From<Layout> for Format {
    fn from(layout: Layout) -> Self {
        Self { layout, blocksize: [1, 1] }
    }
}

impl Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [rows, cols] = self.blocksize;
        if self.layout.is_blocked() {
            write!(f, "{} {rows}x{cols}", self.layout)
        } else {
            self.layout.fmt(f)
        }
    }
}
