//! Reading a text file in blocks of whole lines, so that memory does not grow with its length.

use std::fs::File;
use std::path::Path;

use sparsa_base::error::{Error, ErrorKind, Result};
use sparsa_base::executor::Context;
use sparsa_base::memory;

use super::cursor::{Cursor, is_line_end};
use super::decode::Decoder;
use crate::fault;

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
    /// Whether the first block has zero bytes, as UTF-32 and unmarked UTF-16 do.
    has_zero_bytes: Option<bool>,
    /// Whether the file ends inside a line that is not blank.
    ends_inside_line: bool,
}

impl<'a> Lines<'a> {
    /// Opens the file at its first line for `parse`. An error that the encoding may have caused says so.
    pub fn parse<T>(path: &'a Path, parse: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let mut lines = Self::open(path)?;
        parse(&mut lines).map_err(|error| match error.kind() {
            ErrorKind::Parse { line, reason, .. }
                if lines.has_zero_bytes == Some(true)
                    || reason.contains(char::REPLACEMENT_CHARACTER) =>
            {
                let advice = "the encoding is the likely cause: save the file as UTF-8, or as UTF-16 \
                              with a byte order mark";
                fault::malformed(path, *line, format!("{reason}; {advice}"))
            }
            _ => error,
        })
    }

    fn open(path: &'a Path) -> Result<Self> {
        let file = File::open(path).map_err(|error| fault::system(path, error))?;
        crate::limits::check_room_for_deflate()?;
        let decoder = Decoder::new(file).map_err(|error| fault::unreadable(path, error))?;
        Ok(Self {
            path,
            decoder,
            more: true,
            carry: Vec::new(),
            block: Vec::new(),
            start: 0,
            passed: 0,
            has_zero_bytes: None,
            ends_inside_line: false,
        })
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

    /// Whether the last line lacks its line ending. It is known once the last block has been read.
    pub fn ends_inside_line(&self) -> bool {
        self.ends_inside_line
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
        let mut text = self.rest_of_block();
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

    /// Takes the lines of the present block that have not been passed.
    fn rest_of_block(&mut self) -> Vec<u8> {
        self.block.drain(..std::mem::take(&mut self.start));
        std::mem::take(&mut self.block)
    }

    /// The next block, which has at least one line, or `None` at the end of the file.
    pub fn next_block(&mut self) -> Result<Option<Block>> {
        if self.start < self.block.len() {
            return Ok(Some(Block::Lines(self.rest_of_block())));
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
            self.has_zero_bytes.get_or_insert_with(|| text.contains(&0));
            if !self.more {
                let last = text.rsplit(|&byte| is_line_end(byte)).next().unwrap_or_default();
                let mut last = Cursor::new(last);
                self.ends_inside_line = last.has_field() || last.remaining() > 0;
            }
            // A carriage return at the very end may be half of a line ending.
            let settled = text.strip_suffix(b"\r").unwrap_or(&text);
            let fresh = settled.get(searched..).filter(|_| self.more).unwrap_or_default();
            if let Some(last) = fresh.iter().rposition(|&byte| is_line_end(byte)) {
                let unfinished = text.drain(searched + last + 1..);
                self.carry = memory::reserved(unfinished.len() + BLOCK)?;
                self.carry.extend(unfinished);
                break;
            }
        }
        Ok((!text.is_empty()).then_some(Block::Lines(text)))
    }
}
