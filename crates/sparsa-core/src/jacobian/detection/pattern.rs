//! Expanding the final sets into a pattern.

use sparsa_base::error::Result;
use sparsa_base::executor::{Context, parts};
use sparsa_base::indices::{Index, Indices, offsets};
use sparsa_base::pattern::{Entries, Lanes, Layout, Pattern};
use sparsa_base::{memory, shape};

use crate::dependence::{Ids, Relation, Sets};

/// About how many bytes each entry takes until its value has been computed.
const ENTRY_BYTES: usize = 32;
/// How many rows are sampled, so that a pattern too large for memory is refused early.
const SAMPLE: usize = 9;

/// Lists the inputs that a set contains.
struct Expander<'a> {
    sets: &'a Sets,
    /// For each set, the search that last met it. It is made for the first large set.
    met: Vec<u32>,
    search: u32,
    waiting: Vec<u32>,
}

impl<'a> Expander<'a> {
    fn new(sets: &'a Sets) -> Self {
        Self { sets, met: Vec::new(), search: 0, waiting: Vec::new() }
    }

    /// Appends the inputs of a set in order, and gives their number.
    fn expand(&mut self, id: u32, out: &mut Vec<u32>) -> Result<usize> {
        let (start, inputs) = (out.len(), self.sets.inputs());
        let list = if id == 0 { &[] } else { self.sets.list(&id) };
        if list.last().is_none_or(|&last| last as usize <= inputs) {
            memory::reserve(out, list.len())?;
            out.extend(list.iter().map(|id| id - 1));
            return Ok(list.len());
        }
        if self.met.is_empty() {
            self.met = memory::zeroed(self.sets.last() + 1)?;
        }
        self.search += 1;
        self.waiting.push(id);
        while let Some(id) = self.waiting.pop() {
            memory::reserve(out, self.sets.list(&id).len())?;
            for &member in self.sets.list(&id) {
                if std::mem::replace(&mut self.met[member as usize], self.search) == self.search {
                    continue;
                }
                if member as usize <= inputs {
                    out.push(member - 1)
                } else {
                    memory::push(&mut self.waiting, member)?
                }
            }
        }
        out[start..].sort_unstable();
        Ok(out.len() - start)
    }
}

impl Sets {
    /// The inputs that each element of `output` reads.
    pub fn relation(&self, ctx: &Context, output: &Ids) -> Result<Relation> {
        let (ids, mut expander) = (&output.items, Expander::new(self));
        let sample = ids
            .iter()
            .step_by(ids.len() / SAMPLE + 1)
            .map(|&id| expander.expand(id, &mut Vec::new()));
        let mut sample = sample.collect::<Result<Vec<_>>>()?;
        sample.sort_unstable();
        let typical = sample.get(sample.len() / 3).copied().unwrap_or(0);
        memory::check(typical as f64 * ids.len() as f64, ENTRY_BYTES)?;

        let mut lengths = memory::zeroed::<usize>(ids.len())?;
        let shares = ctx.split(ids.len(), ids.len().saturating_mul(typical + 1));
        let pieces = ctx.map(parts(&mut lengths, shares, 1), |(share, lengths)| {
            let (mut expander, mut columns) = (Expander::new(self), Vec::new());
            for (row, length) in share.zip(lengths) {
                if row % 256 == 0 {
                    ctx.check_interrupt()?;
                    memory::check(columns.len() as f64, ENTRY_BYTES)?;
                }
                *length = expander.expand(ids[row], &mut columns)?;
            }
            Ok(u32::share(columns))
        })?;
        let offsets = offsets::of_lengths(ids.len(), |row| lengths[row])?;
        memory::check(offsets::total(&offsets) as f64, ENTRY_BYTES)?;
        let pieces: Vec<_> = pieces.iter().map(|piece| (piece, 0..piece.len(), 0)).collect();
        let columns = Indices::concat(ctx, &pieces, self.inputs())?;
        Lanes::new(ctx, [offsets, columns], self.inputs()).map(Relation)
    }

    /// The pattern of shape `output + input` of a Jacobian: CSR for a matrix, and otherwise COO. `ids`
    /// are the sets of the output, or after a `reverse` pass those of the input.
    pub fn pattern(
        &self,
        ctx: &Context,
        ids: &Ids,
        [output, input]: [&[usize]; 2],
        reverse: bool,
    ) -> Result<Pattern> {
        let found = self.relation(ctx, ids)?;
        let rows = if reverse { found.transposed(ctx)?.0.without_slots() } else { found.0 };
        let (shape, sizes) =
            ([output, input].concat(), [shape::count(output)?, shape::count(input)?]);
        if sizes != [rows.count(), rows.extent()] {
            return Err(sparsa_base::Error::shape("the Jacobian", &shape, "its sets have another"));
        }
        if output.len() == 1 && input.len() == 1 {
            return Pattern::from_lanes(&shape, Layout::Csr.into(), rows);
        }
        let sides = [
            Entries::from_numbers(ctx, output, &rows.lane_of_each(ctx)?)?,
            Entries::from_numbers(ctx, input, rows.indices())?,
        ];
        let entries =
            Entries::new(shape, [sides[0].coords(), sides[1].coords()].concat(), rows.len());
        match entries.shape().len() {
            2 => Ok(Pattern::from_entries(ctx, &entries, Layout::Csr.into())?.0),
            _ => Ok(Pattern::from_sorted(entries)),
        }
    }
}
