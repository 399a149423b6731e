//! From colours to passes: their seeds, and where each entry is read.

use sparsa_base::error::Result;
use sparsa_base::executor::Context;
use sparsa_base::indices::{Index, Indices};
use sparsa_base::pattern::{Entries, Lanes, Pattern};
use sparsa_base::{memory, with_width};

use super::greedy::{Colors, NONE};

/// How many elements the seeds or results of a pass may have, unless the entries are more.
const BATCH: usize = 1 << 24;

/// A group of colours of one mode, whose seeds are evaluated as a batch.
#[derive(Debug, Clone)]
pub struct Pass {
    /// Whether the seeds are cotangents, and not tangents.
    pub reverse: bool,
    /// The positions of the ones in the seeds, which have the shape `[colours, elements]`.
    pub seeds: Pattern,
    /// Where the values come from: an entry `(k, j)` says that stored value `k` is element `j` of the
    /// flattened results.
    pub sources: Pattern,
}

/// For each stored value, the seed and the element of its image at which it is read. The seeds of forward
/// mode are numbered first.
struct Sources(Vec<[u32; 2]>);

impl Sources {
    fn new(len: usize) -> Result<Self> {
        memory::collected(std::iter::repeat_n([NONE; 2], len)).map(Self)
    }

    /// Assigns a source to each entry that has none yet and is the only one of its colour in its lane. The
    /// source is stored at the entry's slot in each of `targets`.
    fn read(
        &mut self,
        lanes: &Lanes,
        (colors, first): (&Colors, usize),
        targets: &[&Lanes],
    ) -> Result<()> {
        let mut seen = memory::collected(std::iter::repeat_n((usize::MAX, false), colors.count))?;
        for lane in (0..lanes.count()).take_while(|_| colors.count > 0) {
            let entries =
                lanes.range(lane).map(|entry| (entry, colors.of[lanes.indices().at(entry)]));
            let entries = entries.filter(|entry| entry.1 != NONE);
            for (_, color) in entries.clone() {
                seen[color as usize] = (lane, seen[color as usize].0 != lane);
            }
            for (entry, color) in entries.filter(|entry| seen[entry.1 as usize].1) {
                if self.0[lanes.slot(entry)][0] == NONE {
                    targets.iter().for_each(|side| {
                        self.0[side.slot(entry)] = [first as u32 + color, lane as u32]
                    });
                }
            }
        }
        Ok(())
    }

    /// Builds the passes, without the colours at which nothing is read.
    fn passes(&self, ctx: &Context, sides: [&Lanes; 2], colors: [&Colors; 2]) -> Result<Vec<Pass>> {
        let mut counts = memory::zeroed::<usize>(colors[0].count + colors[1].count)?;
        self.0.iter().for_each(|source| counts[source[0] as usize] += 1);
        let longest = sides[0].count().max(sides[1].count()).max(1);
        let (most, mut passes) = ((BATCH.max(2 * self.0.len()) / longest).max(1), Vec::new());
        for side in 0..2 {
            let (first, height) = (side * colors[0].count, sides[side].count());
            let used = memory::gathered(
                (first..first + colors[side].count).filter(|&seed| counts[seed] > 0),
            )?;
            for batch in used.chunks(most) {
                ctx.check_interrupt()?;
                let mut places = memory::collected(std::iter::repeat_n(NONE, counts.len()))?;
                batch.iter().zip(0..).for_each(|(&seed, place)| places[seed] = place);
                let place = |seed: usize| {
                    Some(places[seed] as usize).filter(|&place| place != NONE as usize)
                };
                let of = &colors[side].of;
                let seeds = listed([of.len(), batch.len()], |line| {
                    place(first + Some(of[line]).filter(|&c| c != NONE)? as usize)
                })?;
                let sources = listed([self.0.len(), batch.len() * height], |slot| {
                    Some(place(self.0[slot][0] as usize)? * height + self.0[slot][1] as usize)
                })?;
                passes.push(Pass {
                    reverse: side == 1,
                    seeds: Pattern::from_entries(
                        ctx,
                        &seeds.project(&[1, 0]),
                        sparsa_base::Layout::Coo.into(),
                    )?
                    .0,
                    sources: Pattern::from_sorted(sources),
                });
            }
        }
        Ok(passes)
    }
}

/// The entries of a matrix that has at most one in each row.
fn listed(shape: [usize; 2], column: impl Fn(usize) -> Option<usize>) -> Result<Entries> {
    let coords: [Indices; 2] = with_width!(shape[0].max(shape[1]), I => {
        let mut coords = [memory::reserved(shape[0])?, memory::reserved(shape[0])?];
        for (row, column) in (0..shape[0]).filter_map(|row| Some((row, column(row)?))) {
            coords[0].push(I::new(row));
            coords[1].push(I::new(column));
        }
        coords.iter_mut().for_each(Vec::shrink_to_fit);
        coords.map(I::share)
    });
    let len = coords[0].len();
    Ok(Entries::new(shape.to_vec(), coords.into(), len))
}

/// The passes of a Jacobian, from its rows and columns, and the colours of its columns and rows.
pub(super) fn of_jacobian(
    ctx: &Context,
    sides: [&Lanes; 2],
    colors: &[Colors; 2],
) -> Result<Vec<Pass>> {
    let mut sources = Sources::new(sides[0].len())?;
    sources.read(sides[0], (&colors[0], 0), &sides[..1])?;
    sources.read(sides[1], (&colors[1], colors[0].count), &sides[1..])?;
    sources.passes(ctx, sides, colors.each_ref())
}

/// The passes of a Hessian. An entry and its mirror image share a source, so the values are exactly
/// symmetric.
pub(super) fn of_hessian(ctx: &Context, sides: [&Lanes; 2], colors: &Colors) -> Result<Vec<Pass>> {
    let mut sources = Sources::new(sides[0].len())?;
    sources.read(sides[0], (colors, 0), &sides)?;
    sources.passes(ctx, sides, [colors, &Colors::default()])
}
