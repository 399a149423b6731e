//! Greedy distance-2 colouring of the columns of a matrix.
//!
//! Each row keeps the colours of its entries in a bit set. Colouring a column then takes time in
//! proportion to its entries, and not to the lengths of their rows.

use sparsa_base::error::Result;
use sparsa_base::executor::Context;
use sparsa_base::indices::Index;
use sparsa_base::pattern::Lanes;
use sparsa_base::{memory, with_indices};

/// The colour of a row or column that is never seeded.
pub(super) const NONE: u32 = u32::MAX;
/// How many entries may be visited in all to improve a colouring, and in how many rounds at most.
const EFFORT: usize = 1 << 23;
const ROUNDS: usize = 24;

/// A colour for each column, or for each row.
#[derive(Debug, Clone, Default)]
pub(super) struct Colors {
    pub of: Vec<u32>,
    pub count: usize,
}

impl Colors {
    pub fn none(len: usize) -> Result<Self> {
        Ok(Self { of: memory::collected(std::iter::repeat_n(NONE, len))?, count: 0 })
    }

    pub fn set(&mut self, line: usize, color: usize) {
        (self.of[line], self.count) = (color as u32, self.count.max(color + 1));
    }
}

/// `N` bit sets of colours for each row or vertex, stored in layers of 64 colours.
pub(super) struct Palettes<const N: usize> {
    lines: usize,
    pub layers: Vec<Vec<[u64; N]>>,
}

impl<const N: usize> Palettes<N>
where
    [u64; N]: bytemuck::Pod,
{
    pub fn new(lines: usize) -> Self {
        Self { lines, layers: Vec::new() }
    }

    /// The least colour that is not `forbidden` by its layer.
    #[inline]
    pub fn least(&mut self, forbidden: impl Fn(&[[u64; N]]) -> u64) -> Result<usize> {
        for (number, layer) in self.layers.iter().enumerate() {
            let free = !forbidden(layer);
            if free != 0 {
                return Ok(64 * number + free.trailing_zeros() as usize);
            }
        }
        self.layers.push(memory::zeroed(self.lines)?);
        Ok(64 * (self.layers.len() - 1))
    }
}

pub(super) fn longest(lanes: &Lanes) -> usize {
    (0..lanes.count()).map(|lane| lanes.range(lane).len()).max().unwrap_or(0)
}

/// The numbers of the lanes, longest first.
pub(super) fn largest_first(lanes: &Lanes) -> Result<Vec<usize>> {
    let mut order = memory::collected(0..lanes.count())?;
    order.sort_unstable_by_key(|&lane| (std::cmp::Reverse(lanes.range(lane).len()), lane));
    Ok(order)
}

/// The columns of a matrix. Each entry that is read needs a colour that no other in its row has.
#[derive(Clone, Copy)]
pub(super) struct Columns<'a> {
    pub lanes: &'a Lanes,
    /// Which stored entries are read from these colours; `None` for all.
    pub read: Option<&'a [bool]>,
}

impl Columns<'_> {
    fn is_read(&self, entry: usize) -> bool {
        self.read.is_none_or(|read| read[self.lanes.slot(entry)])
    }

    /// Gives each column in `order` its least free colour. Returns `None` on reaching `limit` colours.
    fn greedy(&self, ctx: &Context, order: &[usize], limit: usize) -> Result<Option<Colors>> {
        // For each row, the colours of its entries that are read, and those of all its entries.
        let mut palettes = Palettes::<2>::new(self.lanes.extent());
        let mut colors = Colors::none(self.lanes.count())?;
        with_indices!(self.lanes.indices(), rows => for (step, &column) in order.iter().enumerate() {
            if step % (1 << 14) == 0 {
                ctx.check_interrupt()?;
            }
            let range = self.lanes.range(column);
            let entries = || range.clone().map(|entry| (rows[entry].get(), self.is_read(entry)));
            if !entries().any(|entry| entry.1) {
                continue;
            }
            let color = palettes.least(|layer| {
                entries().fold(0, |all, (row, is_read)| all | layer[row][usize::from(is_read)])
            })?;
            if color + 1 >= limit {
                return Ok(None);
            }
            colors.set(column, color);
            let (layer, bit) = (&mut palettes.layers[color / 64], 1 << (color % 64));
            for (row, is_read) in entries() {
                layer[row][0] |= if is_read { bit } else { 0 };
                layer[row][1] |= bit;
            }
        });
        Ok(Some(colors))
    }

    /// A colouring with fewer colours than `limit`, if one is found. `least` is a known lower bound.
    ///
    /// It starts from the better of the natural order and largest first. Taking the columns colour by
    /// colour never needs more, and often fewer (Culberson's iterated greedy).
    pub fn colored(&self, ctx: &Context, [least, limit]: [usize; 2]) -> Result<Option<Colors>> {
        if least >= limit {
            return Ok(None);
        }
        let mut order = memory::collected(0..self.lanes.count())?;
        let mut best = self.greedy(ctx, &order, limit)?;
        let to_beat = best.as_ref().map_or(limit, |best| best.count);
        if to_beat > least {
            best = self.greedy(ctx, &largest_first(self.lanes)?, to_beat)?.or(best);
        }
        let Some(mut best) = best else { return Ok(None) };
        let work = self.lanes.len() * best.count.div_ceil(256) + order.len();
        for round in 0..ROUNDS.min(EFFORT / work.max(1) / 2) {
            if best.count <= least {
                break;
            }
            let rank = |color: u32| match round % 3 {
                2 => color.wrapping_add(round as u32).wrapping_mul(0x9e37_79b9),
                _ => !color,
            };
            // A stable sort would allocate, with no way to fail.
            let keys = order
                .iter()
                .zip(0u32..)
                .map(|(&column, place)| (rank(best.of[column]), place, column));
            let mut keys = memory::gathered(keys)?;
            keys.sort_unstable();
            order.iter_mut().zip(keys).for_each(|(column, key)| *column = key.2);
            best = self.greedy(ctx, &order, best.count + 1)?.unwrap_or(best);
        }
        Ok(Some(best))
    }
}
