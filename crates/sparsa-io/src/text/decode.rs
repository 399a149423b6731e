//! Undoing the compression and the wide encodings of a text file.
//!
//! Both are recognised by the first bytes, since browsers unpack a download and keep its name.
//! `encoding_rs` cannot stand in for this: it has no UTF-32, and needs a mark to recognise UTF-16.

use std::fs::File;
use std::io::{self, BufReader, Read};

use flate2::bufread::MultiGzDecoder;

use crate::DEFLATE_RATIO;

type Stream = Box<dyn Read + Send>;

/// The text of a file, in an encoding that extends ASCII.
pub struct Decoder {
    stream: Stream,
    /// The bytes in one code unit.
    width: usize,
    big_endian: bool,
    /// The length of the file, unless it is a pipe or a device.
    stored: Option<u64>,
    compressed: bool,
}

/// The first four bytes of `stream`, and a stream that still has them.
fn peek(mut stream: Stream) -> io::Result<(Vec<u8>, Stream)> {
    let mut start = Vec::new();
    stream.by_ref().take(4).read_to_end(&mut start)?;
    Ok((start.clone(), Box::new(io::Cursor::new(start).chain(stream))))
}

impl Decoder {
    /// Reads from `file`, which was opened at its start.
    pub fn new(file: File) -> io::Result<Self> {
        let metadata = file.metadata()?;
        let (mut start, mut stream) = peek(Box::new(file))?;
        let compressed = start.starts_with(&[0x1f, 0x8b]);
        if compressed {
            let packed = BufReader::with_capacity(64 << 10, stream);
            (start, stream) = peek(Box::new(MultiGzDecoder::new(packed)))?;
        }
        // The byte order mark gives the encoding. Without one, the first character is ASCII, so the
        // places of its zero bytes do.
        let (width, big_endian) = match start[..] {
            [0xff, 0xfe, 0, 0] | [1..=0x7f, 0, 0, 0] => (4, false),
            [0, 0, 0xfe, 0xff] | [0, 0, 0, 1..=0x7f] => (4, true),
            [0xff, 0xfe, ..] | [1..=0x7f, 0, ..] => (2, false),
            [0xfe, 0xff, ..] | [0, 1..=0x7f, ..] => (2, true),
            _ => (1, false),
        };
        let stored = metadata.is_file().then_some(metadata.len());
        Ok(Self { stream, width, big_endian, stored, compressed })
    }

    /// The length of the file, if it has one.
    pub fn stored_len(&self) -> Option<u64> {
        self.stored
    }

    /// The most characters that the file can hold.
    pub fn longest(&self) -> u64 {
        let ratio = if self.compressed { DEFLATE_RATIO } else { 1 };
        self.stored.map_or(u64::MAX, |stored| stored.saturating_mul(ratio))
    }

    /// Appends about `len` bytes to `text`, and says whether the file may have more.
    pub fn append(&mut self, text: &mut Vec<u8>, len: usize) -> io::Result<bool> {
        let len = len.next_multiple_of(self.width);
        let mut part = self.stream.by_ref().take(len as u64);
        if self.width == 1 {
            return Ok(part.read_to_end(text)? == len);
        }
        let mut units = Vec::new();
        if part.read_to_end(&mut units)? % self.width != 0 {
            return Err(io::Error::other("it ends inside a character"));
        }
        let shift_in = |code: u32, byte: &u8| code << 8 | u32::from(*byte);
        for unit in units.chunks_exact(self.width) {
            let code = match self.big_endian {
                true => unit.iter().fold(0, shift_in),
                false => unit.iter().rev().fold(0, shift_in),
            };
            // Surrogate pairs are left unjoined: they can only be part of a comment.
            let character = char::from_u32(code).unwrap_or(char::REPLACEMENT_CHARACTER);
            text.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes());
        }
        Ok(units.len() == len)
    }
}
