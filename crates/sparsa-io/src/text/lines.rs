//! Reading a text file in blocks of whole lines, so that memory does not grow with its length.

use std::fs::File;
use std::path::Path;

use super::cursor::{Cursor, is_line_end};
use super::decode::Decoder;
use crate::fault;
use sparsa_core::error::{Error, Result};
use sparsa_core::executor::Context;
use sparsa_core::memory;

/// Small enough to stay in cache between reading and parsing.
const BLOCK: usize = 128 << 10;
const LONGEST_LINE: usize = 16 << 20;

/// A piece of a file.
pub enum Block {
    /// Whole lines.
    Lines(Vec<u8>),
    /// The start of a line that is too long to keep. Reading cannot get past it.
    Overlong,
}

impl Block {
    /// The lines, or why there are none.
    pub fn into_text(self) -> Result<Vec<u8>, String> {
        match self {
            Self::Lines(text) => Ok(text),
            Self::Overlong => Err(format!("the line is longer than {} MiB", LONGEST_LINE >> 20)),
        }
    }
}

/// A text file, read by lines for its header and then by blocks.
pub struct Lines<'a> {
    path: &'a Path,
    decoder: Decoder,
    /// Whether the decoder may have more text.
    more: bool,
    /// The unfinished line that was read with the last block, and starts the next.
    carry: Vec<u8>,
    /// The block that is being read by lines, and where the current line starts in it.
    block: Vec<u8>,
    start: usize,
    /// How many lines come before the current one.
    passed: usize,
}

impl<'a> Lines<'a> {
    /// Opens the file at its first line.
    pub fn open(path: &'a Path) -> Result<Self> {
        let file = File::open(path).map_err(|error| fault::system(path, error))?;
        let decoder = Decoder::new(file).map_err(|error| fault::unreadable(path, error))?;
        let (carry, block) = (Vec::new(), Vec::new());
        Ok(Self { path, decoder, more: true, carry, block, start: 0, passed: 0 })
    }

    /// The file.
    pub fn path(&self) -> &'a Path {
        self.path
    }

    /// What is known of the file's length.
    pub fn decoder(&self) -> &Decoder {
        &self.decoder
    }

    /// How many lines come before the current one.
    pub fn passed(&self) -> usize {
        self.passed
    }

    /// An error in the current line.
    pub fn fault(&self, reason: impl Into<String>) -> Error {
        fault::malformed(self.path, Some(self.passed + 1), reason)
    }

    /// The start of the current line, unless the file has ended.
    pub fn current(&mut self, ctx: &Context) -> Result<Option<Cursor<'_>>> {
        if self.start == self.block.len() {
            ctx.check_interrupt()?;
            let Some(block) = self.next_block()? else { return Ok(None) };
            (self.block, self.start) = (block.into_text().map_err(|why| self.fault(why))?, 0);
        }
        Ok(Some(Cursor::new(&self.block[self.start..])))
    }

    /// Passes blank lines and comments, and gives the first other line, unless the file ends.
    pub fn next_filled(&mut self, ctx: &Context) -> Result<Option<Cursor<'_>>> {
        while self.current(ctx)?.is_some_and(|mut line| !line.has_field()) {
            self.advance();
        }
        self.current(ctx)
    }

    /// The text from the current line to the end of the next block, and whether the file ends
    /// there. No line is passed.
    pub fn look_ahead(&mut self) -> Result<(Cursor<'_>, bool)> {
        let mut text = self.block.split_off(self.start);
        if let Some(Block::Lines(next)) = self.next_block()? {
            memory::reserve(&mut text, next.len())?;
            text.extend(next);
        }
        (self.block, self.start) = (text, 0);
        Ok((Cursor::new(&self.block), !self.more))
    }

    /// Passes the line that [`Self::current`] gave.
    pub fn advance(&mut self) {
        let mut cursor = Cursor::new(&self.block[self.start..]);
        cursor.next_line();
        self.start = self.block.len() - cursor.remaining();
        self.passed += 1;
    }

    /// The next block, which has at least one line, or `None` at the end of the file.
    pub fn next_block(&mut self) -> Result<Option<Block>> {
        if self.start < self.block.len() {
            return Ok(Some(Block::Lines(self.block.split_off(self.start))));
        }
        let mut text = std::mem::take(&mut self.carry);
        while self.more {
            let searched = text.len().saturating_sub(1);
            if searched > LONGEST_LINE {
                self.carry = text;
                return Ok(Some(Block::Overlong));
            }
            memory::reserve(&mut text, BLOCK)?;
            let read = self.decoder.append(&mut text, BLOCK);
            self.more = read.map_err(|error| fault::unreadable(self.path, error))?;
            // A carriage return at the very end may be half of a line ending.
            let settled = text.strip_suffix(b"\r").unwrap_or(&text);
            let fresh = settled.get(searched..).filter(|_| self.more).unwrap_or_default();
            if let Some(last) = fresh.iter().rposition(|&byte| is_line_end(byte)) {
                self.carry = text.split_off(searched + last + 1);
                break;
            }
        }
        Ok((!text.is_empty()).then_some(Block::Lines(text)))
    }
}
