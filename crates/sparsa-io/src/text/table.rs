//! Parsing the entries of a text file, a block of lines to a task.

use std::path::Path;

use sparsa_base::element::{Complex64, DType};
use sparsa_base::error::{Error, Result};
use sparsa_base::executor::Context;
use sparsa_base::indices::{Index, Indices};
use sparsa_base::memory;
use sparsa_base::pattern::{Entries, Layout, Pattern};

use super::cursor::Cursor;
use super::lines::{Block, Lines};
use super::number;
use crate::assemble::{Loaded, assemble};
use crate::fault;

/// The kind of value that ends each line.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Field {
    /// None: every value is one.
    Pattern,
    Integer,
    Real,
    Complex,
}

impl Field {
    /// The field that holds every value of `dtype`.
    pub fn of(dtype: DType) -> Self {
        match dtype {
            _ if dtype.is_complex() => Self::Complex,
            _ if dtype.is_float() => Self::Real,
            _ => Self::Integer,
        }
    }

    /// The name in a header.
    pub fn name(self) -> &'static str {
        ["pattern", "integer", "real", "complex"][self as usize]
    }

    /// How many numbers one value has in the file.
    pub fn numbers(self) -> usize {
        match self {
            Self::Pattern => 0,
            Self::Integer | Self::Real => 1,
            Self::Complex => 2,
        }
    }
}

/// What the lines of a table hold.
pub struct Columns<'a> {
    /// The largest value of each index. Indices count from 1.
    pub sizes: &'a [usize],
    pub field: Field,
    /// How many entries the header promises.
    pub count: Option<usize>,
    /// Whether the file states a version, and so must end with a line ending.
    pub versioned: bool,
    /// The part of the file that set these columns. When a line disagrees, either may be wrong, so
    /// the message names both.
    pub basis: &'a str,
}

impl Columns<'_> {
    fn width(&self) -> usize {
        self.sizes.len() + self.field.numbers()
    }

    /// The most entries that `len` characters hold: a field takes a digit and a blank.
    pub fn most_in(&self, len: u64) -> usize {
        (len / (2 * self.width().max(1) as u64) + 1).try_into().unwrap_or(usize::MAX)
    }

    /// Why `line` is no entry, given the `reason` that its parsing stopped for. A line of numbers
    /// that is too short has its value where an index belongs, and then its length is the cause.
    #[cold]
    fn cause(&self, line: Cursor, reason: String) -> String {
        let numbers = line.fields().all(|field| number::real(field).is_ok());
        if numbers && line.fields().count() < self.width() {
            self.wrong_width(line)
        } else {
            reason
        }
    }

    #[cold]
    fn wrong_width(&self, line: Cursor) -> String {
        let value = ["no value", "a value", "a real and an imaginary part"][self.field.numbers()];
        let parts = match self.sizes.len() {
            0 => value.to_owned(),
            1 => format!("an index and {value}"),
            rank => format!("{rank} indices and {value}"),
        };
        let (needed, found) = (self.width(), line.fields().count());
        format!(
            "according to {}, an entry is {parts}, so the number of fields must be {needed}, not \
             {found}",
            self.basis
        )
    }
}

#[cold]
fn wrong_integer(reason: String) -> String {
    format!("the header declares integer values, but {reason}")
}

#[cold]
fn out_of_range(index: i64, dim: usize, size: usize) -> String {
    match index {
        ..1 => format!("index {index} in field {} is out of range: indices count from 1", dim + 1),
        _ => format!("index {index} in field {} is out of range for size {size}", dim + 1),
    }
}

/// Entries in the order of the file.
pub struct Table<'a, I> {
    path: &'a Path,
    /// The indices along each dimension, counted from 0.
    pub coords: Vec<Vec<I>>,
    /// The values, as the bits of an `i64` or an `f64`. A complex value takes two.
    pub words: Vec<u64>,
    pub len: usize,
    /// Where each run of entries on consecutive lines starts: its first entry, and how many lines
    /// precede that. This gives any entry's line for a message, without storing one for each.
    jumps: Vec<(usize, usize)>,
    /// How many lines have been read, with the header, comments and blank lines.
    lines: usize,
}

/// The work of one thread in a round: to read the next round's blocks, or to parse one block.
enum Task<'a, 'p> {
    Read(&'a mut Lines<'p>, &'a mut Result<Vec<Block>>),
    Parse(Block),
}

fn read_blocks(lines: &mut Lines, count: usize) -> Result<Vec<Block>> {
    std::iter::from_fn(|| lines.next_block().transpose()).take(count).collect()
}

impl<'a, I: Index> Table<'a, I> {
    fn with_capacity(path: &'a Path, columns: &Columns, capacity: usize) -> Result<Self> {
        let coords = columns.sizes.iter().map(|_| memory::reserved(capacity));
        let coords = coords.collect::<Result<_>>()?;
        let words = memory::reserved(capacity.saturating_mul(columns.field.numbers()))?;
        Ok(Self { path, coords, words, len: 0, jumps: Vec::new(), lines: 0 })
    }

    /// Reads from the current line to the end of the file. While some blocks are parsed, one
    /// thread reads and decompresses the next.
    pub fn read(ctx: &Context, lines: &mut Lines<'a>, columns: &Columns) -> Result<Self> {
        let path = lines.path();
        // The header's count reserves no more than the file's length makes plausible.
        let plausible = columns.most_in(lines.decoder().stored_len().unwrap_or(0));
        let mut table =
            Self::with_capacity(path, columns, columns.count.unwrap_or(0).min(plausible))?;
        table.lines = lines.passed();
        let round = 4 * ctx.executor.threads().clamp(1, 32);
        let mut blocks = read_blocks(lines, 1)?;
        while !blocks.is_empty() {
            ctx.check_interrupt()?;
            // Rounds start small and grow, so that an early error is found without reading far.
            let (mut next, wanted) = (Ok(Vec::new()), round.min(4 * blocks.len()));
            let small = matches!(&blocks[..], [Block::Lines(text)] if text.len() < ctx.grain);
            let reading = std::iter::once(Task::Read(&mut *lines, &mut next));
            let tasks = reading.chain(blocks.into_iter().map(Task::Parse));
            let parts = if small { ctx.serial() } else { *ctx }.map(tasks, |task| match task {
                Task::Read(lines, next) => {
                    *next = read_blocks(lines, wanted);
                    Ok(None)
                }
                Task::Parse(block) => Self::parse(path, columns, block).map(Some),
            })?;
            for (part, fault) in parts.into_iter().flatten() {
                table.append(part)?;
                if let Some(count) = columns.count.filter(|&count| table.len > count) {
                    let reason = format!("there are more entries than the {count} in the header");
                    return Err(table.fault(count, reason));
                }
                if let Some(reason) = fault {
                    return Err(fault::malformed(path, Some(table.lines + 1), reason));
                }
            }
            blocks = next?;
        }
        if let Some(count) = columns.count.filter(|&count| table.len < count) {
            let reason = format!("the file ends after {} of its {count} entries", table.len);
            return Err(fault::malformed(path, Some(table.lines), reason));
        }
        if columns.versioned && lines.ends_inside_line() {
            let reason =
                "the file is cut short: `save` ends every line, but this one has no ending";
            return Err(fault::malformed(path, Some(table.lines), reason));
        }
        Ok(table)
    }

    /// The entries of `block` up to the first bad line, and what is wrong with that line.
    fn parse(path: &'a Path, columns: &Columns, block: Block) -> Result<(Self, Option<String>)> {
        let text = match block.into_text() {
            Ok(text) => text,
            Err(reason) => return Ok((Self::with_capacity(path, columns, 0)?, Some(reason))),
        };
        let mut part = Self::with_capacity(path, columns, columns.most_in(text.len() as u64))?;
        let (mut cursor, mut jumped) = (Cursor::new(&text), true);
        while cursor.remaining() > 0 {
            if cursor.has_field() {
                if let Err(reason) = part.parse_entry(columns, &mut cursor) {
                    let line = Cursor::new(&text).filled_lines().nth(part.len).unwrap_or(cursor);
                    return Ok((part, Some(columns.cause(line, reason))));
                }
                if std::mem::take(&mut jumped) {
                    memory::push(&mut part.jumps, (part.len, part.lines))?;
                }
                part.len += 1;
            } else {
                jumped = true;
            }
            cursor.next_line();
            part.lines += 1;
        }
        Ok((part, None))
    }

    #[inline(always)]
    fn parse_entry(&mut self, columns: &Columns, cursor: &mut Cursor) -> Result<(), String> {
        let line = *cursor;
        for (dim, (coords, &size)) in self.coords.iter_mut().zip(columns.sizes).enumerate() {
            if !cursor.has_field() {
                return Err(columns.wrong_width(line));
            }
            let index = cursor.integer()?;
            if index < 1 || index as u64 > size as u64 {
                return Err(out_of_range(index, dim, size));
            }
            coords.push(I::new(index as usize - 1));
        }
        for _ in 0..columns.field.numbers() {
            if !cursor.has_field() {
                return Err(columns.wrong_width(line));
            }
            self.words.push(match columns.field {
                Field::Integer => cursor.integer().map_err(wrong_integer)? as u64,
                _ => cursor.real()?.to_bits(),
            });
        }
        if cursor.has_field() { Err(columns.wrong_width(line)) } else { Ok(()) }
    }

    fn append(&mut self, part: Self) -> Result<()> {
        for (all, more) in self.coords.iter_mut().zip(&part.coords) {
            memory::reserve(all, more.len())?;
            all.extend_from_slice(more);
        }
        memory::reserve(&mut self.words, part.words.len())?;
        self.words.extend_from_slice(&part.words);
        memory::reserve(&mut self.jumps, part.jumps.len())?;
        self.jumps.extend(part.jumps.iter().map(|jump| (self.len + jump.0, self.lines + jump.1)));
        self.len += part.len;
        self.lines += part.lines;
        // Sorting takes about three more words for each entry.
        memory::check(self.len as f64, size_of::<I>() * self.coords.len() + 32)
    }

    /// The line, counted from 1, of an entry that was read.
    pub fn line_of(&self, entry: usize) -> usize {
        let (first, before) = self.jumps[self.jumps.partition_point(|jump| jump.0 <= entry) - 1];
        before + (entry - first) + 1
    }

    /// An error in an entry that was read.
    pub fn fault(&self, entry: usize, reason: impl Into<String>) -> Error {
        fault::malformed(self.path, Some(self.line_of(entry)), reason)
    }

    /// The COO tensor of these entries, which lie inside `shape`. For messages, `origin` maps an
    /// entry that was added after reading, such as a mirror image, to the entry that it came from.
    pub fn into_tensor(
        mut self,
        ctx: &Context,
        shape: &[usize],
        field: Field,
        origin: impl Fn(usize) -> usize,
    ) -> Result<Loaded> {
        let share = |(coords, &size): (Vec<I>, &usize)| match I::share(coords) {
            Indices::Wide(wide) => Indices::from_fn(wide.len(), size, |k| wide[k].get()),
            narrow => Ok(narrow),
        };
        let coords = std::mem::take(&mut self.coords).into_iter().zip(shape).map(share);
        let entries = Entries::new(shape.to_vec(), coords.collect::<Result<_>>()?, self.len);
        let placed = Pattern::from_entries(ctx, &entries, Layout::Coo.into())?;
        drop(entries);
        if field == Field::Pattern {
            memory::reserve(&mut self.words, self.len)?;
            self.words.resize(self.len, 1f64.to_bits());
        }
        let (words, overflow) = (&self.words, |entry, reason| self.fault(origin(entry), reason));
        match field {
            Field::Integer => assemble::<i64>(ctx, placed, bytemuck::cast_slice(words), overflow),
            Field::Complex => {
                assemble::<Complex64>(ctx, placed, bytemuck::cast_slice(words), overflow)
            }
            _ => assemble::<f64>(ctx, placed, bytemuck::cast_slice(words), overflow),
        }
    }
}
