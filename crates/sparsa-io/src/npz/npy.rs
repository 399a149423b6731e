//! The header of one NumPy array.
//!
//! The header is a Python dictionary, such as
//!
//! ```text
//! {'descr': '<f8', 'fortran_order': False, 'shape': (3,), }
//! ```
//!
//! `npyz` writes it and interprets the type code, but its reader is not safe on untrusted files: it
//! allocates whatever length the header claims, takes exponential time on nested brackets, and
//! overflows on large shapes. It also refuses the `3L` of Python 2. So the three values are picked
//! out of the text here, and nothing is evaluated or unpickled.

use std::io::{self, Read, Write};

use npyz::{TypeChar, TypeStr, WriteOptions, WriterBuilder};
use sparsa_base::element::DType;

use crate::fault::quoted;
use crate::limits::MOST_DIMS;

const MAGIC: &[u8; 6] = b"\x93NUMPY";
const LONGEST_HEADER: u32 = 1 << 16;

/// The element type of an array.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Item {
    /// A type that tensors can have.
    Number(DType),
    /// Unsigned integers of 2, 4 or 8 bytes.
    Unsigned(usize),
    /// Strings of this many bytes, in ASCII or UTF-32.
    Text(usize),
}

/// NumPy's class for a type. With the size, it makes the code: `f8` is a float of 8 bytes.
fn class(dtype: DType) -> TypeChar {
    match dtype {
        DType::Bool => TypeChar::Bool,
        DType::U8 => TypeChar::Uint,
        _ if dtype.is_complex() => TypeChar::Complex,
        _ if dtype.is_float() => TypeChar::Float,
        _ => TypeChar::Int,
    }
}

impl Item {
    /// The type of a `code` that has no byte order.
    fn from_code(code: &str) -> Option<Self> {
        use DType::*;
        let code: TypeStr = format!("{NATIVE}{code}").parse().ok()?;
        match (code.type_char(), code.num_bytes()?) {
            (TypeChar::Uint, size @ 2..) => Some(Self::Unsigned(size)),
            (TypeChar::ByteStr | TypeChar::UnicodeStr, size @ ..1024) => Some(Self::Text(size)),
            found => [Bool, U8, I8, I16, I32, I64, F16, F32, F64, C64, C128]
                .into_iter()
                .find(|&dtype| found == (class(dtype), dtype.size()))
                .map(Self::Number),
        }
    }

    /// The size of one element in bytes.
    pub fn size(self) -> usize {
        match self {
            Self::Number(dtype) => dtype.size(),
            Self::Unsigned(size) | Self::Text(size) => size,
        }
    }
}

/// What precedes the elements of an array.
#[derive(Debug, Clone)]
pub struct Header {
    pub item: Item,
    pub shape: Vec<usize>,
    /// Whether the byte order is not this machine's.
    pub swapped: bool,
    pub column_major: bool,
}

const NATIVE: char = if cfg!(target_endian = "big") { '>' } else { '<' };

/// Reads up to the elements, and returns the dictionary, unless this is no NumPy array.
pub fn read_dictionary(source: &mut impl Read) -> io::Result<Option<Vec<u8>>> {
    let (mut start, mut len) = ([0; 8], [0; 4]);
    source.read_exact(&mut start)?;
    match start.strip_prefix(MAGIC) {
        Some([1, _]) => source.read_exact(&mut len[..2])?,
        Some([2 | 3, _]) => source.read_exact(&mut len)?,
        _ => return Ok(None),
    }
    let len = u32::from_le_bytes(len);
    if len > LONGEST_HEADER {
        return Ok(None);
    }
    let mut dictionary = vec![0; len as usize];
    source.read_exact(&mut dictionary)?;
    Ok(Some(dictionary))
}

impl Header {
    /// Parses a dictionary. The error completes a sentence that starts "the array `name` ".
    pub fn parse(dictionary: &[u8]) -> Result<Self, String> {
        let text =
            String::from_utf8_lossy(dictionary).replace(char::is_whitespace, "").replace('"', "'");
        let value = |key: &str, end: &[char]| Some(text.split_once(key)?.1.split_once(end)?.0);
        let damaged = || format!("is not a plain array: its header is {}", quoted(dictionary));
        let descr = value("'descr':'", &['\'']).ok_or_else(damaged)?;
        let column_major = match value("'fortran_order':", &[',', '}']) {
            Some("True") => true,
            Some("False") => false,
            _ => return Err(damaged()),
        };
        // Python 2 ends long integers with a letter.
        let sizes = value("'shape':(", &[')']).ok_or_else(damaged)?.split_terminator(',');
        let shape: Option<Vec<_>> =
            sizes.map(|size| size.trim_end_matches('L').parse().ok()).collect();
        let shape = shape.filter(|shape| shape.len() <= MOST_DIMS).ok_or_else(damaged)?;
        let item =
            Item::from_code(descr.trim_start_matches(['<', '>', '|', '='])).ok_or_else(|| {
                format!(
                    "has the NumPy type {}; only booleans, and numbers whose parts have at most 64 \
                 bits, can be read",
                    quoted(descr.as_bytes())
                )
            })?;
        let swapped = descr.starts_with(['<', '>']) && !descr.starts_with(NATIVE);
        Ok(Self { item, shape, swapped, column_major })
    }
}

/// Writes the header of a row-major array in this machine's byte order.
pub fn write_header(sink: impl Write, item: Item, shape: &[usize]) -> io::Result<()> {
    let class = match item {
        Item::Number(dtype) => class(dtype),
        Item::Unsigned(_) => TypeChar::Uint,
        Item::Text(_) => TypeChar::ByteStr,
    };
    let code = format!("{NATIVE}{class}{}", item.size()).parse().map_err(io::Error::other)?;
    let shape: Vec<_> = shape.iter().map(|&size| size as u64).collect();
    let options = WriteOptions::new_header_only().dtype(npyz::DType::Plain(code)).shape(&shape);
    options.writer(sink).write_header_only().map(drop)
}
