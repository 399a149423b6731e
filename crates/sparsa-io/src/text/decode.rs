//! Decompressing and decoding a text file.
//!
//! Gzip is recognised by the first bytes, since browsers unpack a download and keep its name.

use std::fs::File;
use std::io::{self, BufReader, Read};

use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::bufread::MultiGzDecoder;

use crate::limits::DEFLATE_RATIO;

/// The text of a file: as UTF-8 if a byte order mark names UTF-16, and otherwise as it is.
pub struct Decoder {
    stream: Box<dyn Read + Send>,
    /// The length of the file, unless it is a pipe or a device.
    stored: Option<u64>,
    compressed: bool,
}

impl Decoder {
    /// Reads from `file`, which was opened at its start.
    pub fn new(mut file: File) -> io::Result<Self> {
        let (metadata, mut start) = (file.metadata()?, Vec::new());
        file.by_ref().take(2).read_to_end(&mut start)?;
        let compressed = start == [0x1f, 0x8b];
        let stored = io::Cursor::new(start).chain(file);
        let bytes: Box<dyn Read + Send> = match compressed {
            true => Box::new(MultiGzDecoder::new(BufReader::with_capacity(64 << 10, stored))),
            false => Box::new(stored),
        };
        let stream = Box::new(DecodeReaderBytesBuilder::new().utf8_passthru(true).build(bytes));
        Ok(Self { stream, stored: metadata.is_file().then_some(metadata.len()), compressed })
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

    /// Appends up to `len` bytes to `text`, and says whether the file may have more.
    pub fn append(&mut self, text: &mut Vec<u8>, len: usize) -> io::Result<bool> {
        Ok(self.stream.by_ref().take(len as u64).read_to_end(text)? == len)
    }
}
