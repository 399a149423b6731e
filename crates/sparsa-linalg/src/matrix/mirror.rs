//! The symmetrised pattern of a square matrix, which pairs each entry with its mirror image.

use std::ops::Range;
use std::sync::Arc;

use sparsa_base::error::{Error, Result};
use sparsa_base::executor::Context;
use sparsa_base::indices::Index;
use sparsa_base::pattern::Lanes;
use sparsa_base::{memory, with_indices};
use sparsa_factor::Columns;

/// The slot of an entry that is not stored.
pub(crate) const UNSTORED: u32 = u32::MAX;

/// The upper triangle of the pattern of `A + Aᵀ` in CSC form, including the whole diagonal.
#[derive(Debug)]
pub(crate) struct Mirror {
    pub upper: Arc<Columns>,
    /// The slots of `A[i, j]` and of its mirror image `A[j, i]`.
    pub slots: Vec<[u32; 2]>,
}

type Body<'a, U> = dyn Fn(usize, Range<usize>, &mut [U]) -> Result<()> + Sync + 'a;

impl Mirror {
    /// `columns` is called only if the pattern is not symmetric.
    pub fn new<'a>(rows: &Lanes, columns: impl FnOnce() -> Result<&'a Lanes>) -> Result<Self> {
        if rows.len() + rows.count() >= UNSTORED as usize {
            return Err(Error::value("the number of entries", rows.len(), "it must be below 2³²"));
        }
        match with_indices!(rows.indices(), indices => Self::of_symmetric(rows, indices))? {
            Some(mirror) => Ok(mirror),
            None => Self::merged([columns()?, rows]),
        }
    }

    fn with_capacity(order: usize, most: usize) -> Result<(Columns, Vec<[u32; 2]>)> {
        let mut upper =
            Columns { starts: memory::reserved(order + 1)?, rows: memory::reserved(most)? };
        upper.starts.push(0);
        Ok((upper, memory::reserved(most)?))
    }

    /// Going down the rows of a symmetric pattern, each row's images come in their own order.
    fn of_symmetric<I: Index>(rows: &Lanes, indices: &[I]) -> Result<Option<Self>> {
        let most = rows.len() / 2 + rows.count();
        let (mut upper, mut slots) = Self::with_capacity(rows.count(), most)?;
        // For each earlier row, the entries right of the diagonal that have not met their image.
        let mut unmet = memory::reserved::<Range<u32>>(rows.count())?;
        for lane in 0..rows.count() {
            let mut own = rows.range(lane);
            for (entry, row) in
                own.clone().zip(&indices[own.clone()]).take_while(|own| own.1.get() < lane)
            {
                let image = unmet[row.get()].next().map(|image| image as usize);
                let Some(image) = image.filter(|&image| indices[image].get() == lane) else {
                    return Ok(None);
                };
                upper.rows.push(row.get() as u32);
                slots.push([image, entry].map(|entry| rows.slot(entry) as u32));
                own.start += 1;
            }
            let diagonal =
                (!own.is_empty() && indices[own.start].get() == lane).then(|| own.next());
            upper.rows.push(lane as u32);
            slots.push([diagonal.flatten().map_or(UNSTORED, |entry| rows.slot(entry) as u32); 2]);
            upper.starts.push(slots.len());
            unmet.push(own.start as u32..own.end as u32);
        }
        Ok(unmet.iter().all(Range::is_empty).then(|| Self { upper: Arc::new(upper), slots }))
    }

    fn merged(sides: [&Lanes; 2]) -> Result<Self> {
        let (mut upper, mut slots) =
            Self::with_capacity(sides[0].count(), sides[0].len() + sides[0].count())?;
        for lane in 0..sides[0].count() {
            let mut rests = sides.map(|lanes| lanes.range(lane));
            loop {
                let next = [0, 1].map(|k| {
                    if rests[k].is_empty() {
                        usize::MAX
                    } else {
                        sides[k].indices().at(rests[k].start)
                    }
                });
                let row = lane.min(next[0]).min(next[1]);
                upper.rows.push(row as u32);
                slots.push([0, 1].map(|k| match next[k] == row {
                    true => rests[k].next().map_or(UNSTORED, |entry| sides[k].slot(entry) as u32),
                    false => UNSTORED,
                }));
                if row == lane {
                    break;
                }
            }
            upper.starts.push(upper.rows.len());
        }
        upper.rows.shrink_to_fit();
        slots.shrink_to_fit();
        Ok(Self { upper: Arc::new(upper), slots })
    }

    /// The slot of each diagonal entry.
    pub fn diagonal(&self) -> impl ExactSizeIterator<Item = u32> {
        self.upper.starts[1..].iter().map(|end| self.slots[end - 1][0])
    }

    /// Calls `body` in parallel with each column, its entries, and their part of `out`.
    pub fn for_each_column<U: Send>(
        &self,
        ctx: &Context,
        mut out: &mut [U],
        body: &Body<U>,
    ) -> Result<()> {
        let (starts, each) = (&self.upper.starts, out.len() / self.slots.len().max(1));
        let tasks = ctx.split(starts.len() - 1, 2 * self.slots.len()).into_iter().map(|columns| {
            let len = starts[columns.end] - starts[columns.start];
            (out.split_off_mut(..each * len).unwrap_or_default(), columns)
        });
        let done = ctx.map(tasks, |(mut out, mut columns)| {
            columns.try_for_each(|column| {
                let entries = starts[column]..starts[column + 1];
                let own = out.split_off_mut(..each * entries.len()).unwrap_or_default();
                body(column, entries, own)
            })
        });
        done.map(drop)
    }
}
