//! The header of one NumPy array.
//!
//! The header is a Python dictionary. Only the flat form that describes an array of plain numbers
//! is understood, so nothing is evaluated or unpickled and no input can nest.

use std::io::{self, Read};

use crate::MOST_DIMS;
use crate::fault::quoted;
use sparsa_core::element::DType;

const MAGIC: &[u8; 6] = b"\x93NUMPY";
const LONGEST_HEADER: u32 = 1 << 16;

/// The element type of an array.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Item {
    /// One of our own types.
    Number(DType),
    /// Unsigned integers of 2, 4 or 8 bytes.
    Unsigned(usize),
    /// Strings of this many bytes, in ASCII or UTF-32.
    Text(usize),
}

/// The letter that precedes the size in NumPy's code for a type.
fn letter(dtype: DType) -> char {
    match dtype {
        DType::Bool => 'b',
        DType::U8 => 'u',
        _ if dtype.is_complex() => 'c',
        _ if dtype.is_float() => 'f',
        _ => 'i',
    }
}

impl Item {
    fn from_code(code: &str) -> Option<Self> {
        use DType::*;
        let (kind, size) = code.split_at_checked(1)?;
        match (kind, usize::from(size.parse::<u8>().ok()?)) {
            ("u", size @ (2 | 4 | 8)) => Some(Self::Unsigned(size)),
            ("S", len) => Some(Self::Text(len)),
            ("U", len) => Some(Self::Text(4 * len)),
            (_, size) => [Bool, U8, I8, I16, I32, I64, F16, F32, F64, C64, C128]
                .into_iter()
                .find(|&dtype| kind.starts_with(letter(dtype)) && dtype.size() == size)
                .map(Self::Number),
        }
    }

    fn code(self) -> String {
        match self {
            Self::Number(dtype) => format!("{}{}", letter(dtype), dtype.size()),
            Self::Unsigned(size) => format!("u{size}"),
            Self::Text(len) => format!("S{len}"),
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
    /// Parses a dictionary. The error is a predicate for the array's name.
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

/// The header of a row-major array in this machine's byte order.
pub fn header_bytes(item: Item, shape: &[usize]) -> Vec<u8> {
    const PREFIX: usize = MAGIC.len() + 4;
    let sizes: String = shape.iter().map(|size| format!("{size},")).collect();
    let code = item.code();
    let dictionary =
        format!("{{'descr': '{NATIVE}{code}', 'fortran_order': False, 'shape': ({sizes}), }}");
    let len = (PREFIX + dictionary.len() + 1).next_multiple_of(64) - PREFIX;
    let padded = format!("{dictionary:width$}\n", width = len - 1);
    [&MAGIC[..], &[1, 0], &(len as u16).to_le_bytes(), padded.as_bytes()].concat()
}
