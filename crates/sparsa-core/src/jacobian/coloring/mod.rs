//! Colouring the pattern of a Jacobian, so that a few derivative passes give all its entries.
//!
//! Forward mode seeds all columns of one colour at once, and reverse mode all rows of one. A front end
//! runs each [`Pass`] on its seeds, and [decompresses](decompress()) the results.

mod decompress;
mod greedy;
mod partition;
mod passes;
mod star;
#[cfg(test)]
mod tests;

use std::str::FromStr;

pub use decompress::decompress;
use greedy::{Colors, Columns, longest};
pub use passes::Pass;
use sparsa_base::error::{Error, Result};
use sparsa_base::executor::Context;
use sparsa_base::memory;
use sparsa_base::pattern::{Entries, Lanes, Pattern};

use crate::primitive::spmm::SpmmPlan;

/// Which passes compute a sparse Jacobian.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
#[non_exhaustive]
pub enum JacobianMode {
    /// The mode that takes the fewest passes.
    #[default]
    Auto,
    /// Forward mode, for each colour of the columns.
    Forward,
    /// Reverse mode, for each colour of the rows.
    Reverse,
    /// Forward mode for some entries and reverse mode for the rest, which suits a dense row together
    /// with a dense column.
    Both,
}

impl FromStr for JacobianMode {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match name {
            "auto" => Ok(Self::Auto),
            "forward" => Ok(Self::Forward),
            "reverse" => Ok(Self::Reverse),
            "both" => Ok(Self::Both),
            _ => Err(Error::value(
                "mode",
                format!("{name:?}"),
                "it must be auto, forward, reverse or both",
            )),
        }
    }
}

/// A pattern, and the passes that give its values.
#[derive(Debug, Clone)]
pub struct Coloring {
    pattern: Pattern,
    passes: Vec<Pass>,
}

/// The pattern as a matrix. Its shape must be `output + input`.
pub(super) fn as_matrix(
    ctx: &Context,
    pattern: &Pattern,
    [output, input]: [&[usize]; 2],
) -> Result<SpmmPlan> {
    if pattern.shape() != [output, input].concat() {
        let expected = format!("the output's and the input's are needed, {output:?} and {input:?}");
        return Err(Error::shape("the pattern", pattern.shape(), expected));
    }
    let [rows, cols] = [[output, &vec![1; input.len()]], [&vec![1; output.len()], input]]
        .map(|parts| parts.concat());
    SpmmPlan::over(ctx, pattern, &rows, &cols, false)
}

fn sides<'a>(ctx: &Context, matrix: &'a SpmmPlan) -> Result<[&'a Lanes; 2]> {
    Ok([matrix.by_row(ctx)?.lanes, matrix.by_column(ctx)?.lanes])
}

fn is_symmetric([rows, columns]: [&Lanes; 2]) -> bool {
    rows.arrays() == columns.arrays()
}

/// Whether some lanes are far longer than most.
fn is_uneven(lanes: &Lanes) -> bool {
    longest(lanes).saturating_mul(lanes.count()) > 2 * lanes.len()
}

/// Colours a symmetric matrix so that each entry is read in the shorter of its two rows.
///
/// Vertices of high degree (hubs) that share neighbours then get different colours, and those neighbours
/// may all share one. A greedy star colouring would give the hubs one colour unless they are adjacent, and
/// each neighbour its own.
fn hubs_apart(ctx: &Context, columns: &Lanes) -> Result<Option<Colors>> {
    let mut read = memory::collected(std::iter::repeat_n(false, columns.len()))?;
    let rank = |line: usize| (columns.range(line).len(), line);
    for column in 0..columns.count() {
        for entry in columns.range(column) {
            read[columns.slot(entry)] = rank(columns.indices().at(entry)) <= rank(column);
        }
    }
    Columns { lanes: columns, read: Some(&read) }.colored(ctx, [1, usize::MAX])
}

/// The colours of the columns and of the rows.
fn colors(ctx: &Context, sides: [&Lanes; 2], mode: JacobianMode) -> Result<[Colors; 2]> {
    let (least, mut best, mut limit) = (sides.map(longest), Default::default(), usize::MAX);
    let one_sided: &[usize] = match mode {
        JacobianMode::Both => &[],
        JacobianMode::Reverse => &[1],
        JacobianMode::Auto if !is_symmetric(sides) => {
            if least[1] < least[0] {
                &[1, 0]
            } else {
                &[0, 1]
            }
        }
        _ => &[0],
    };
    // Two modes gain only where some lanes on each side are far longer than most.
    if mode == JacobianMode::Both
        || (mode == JacobianMode::Auto && sides.into_iter().all(is_uneven))
    {
        let (forward, bounds) = partition::partition(ctx, sides)?;
        let read = [memory::collected(forward.iter().map(|forward| !forward))?, forward];
        let [columns, rows] = [0, 1].map(|side| {
            Columns { lanes: sides[1 - side], read: Some(&read[1 - side]) }
                .colored(ctx, [bounds[side], usize::MAX])
        });
        best = [columns?.unwrap_or_default(), rows?.unwrap_or_default()];
        // At a tie a single mode wins, since each mode evaluates the function once more.
        limit = best[0].count + best[1].count + 1;
    }
    for &side in one_sided {
        let columns = Columns { lanes: sides[1 - side], read: None };
        if let Some(found) = columns.colored(ctx, [least[side], limit])? {
            (limit, best) = (found.count, Default::default());
            best[side] = found;
        }
    }
    Ok(best)
}

impl Coloring {
    /// Colours the Jacobian of a function whose output and input have these `shapes`.
    pub fn of_jacobian(
        ctx: &Context,
        pattern: &Pattern,
        shapes: [&[usize]; 2],
        mode: JacobianMode,
    ) -> Result<Self> {
        let matrix = as_matrix(ctx, pattern, shapes)?;
        let sides = sides(ctx, &matrix)?;
        let passes = passes::of_jacobian(ctx, sides, &colors(ctx, sides, mode)?)?;
        Ok(Self { pattern: pattern.clone(), passes })
    }

    /// Colours the Hessian of a function of an `input` of this shape. The pattern gains the mirror images
    /// that it lacks. Its passes are in forward mode, but would serve in reverse mode too.
    pub fn of_hessian(ctx: &Context, pattern: &Pattern, input: &[usize]) -> Result<Self> {
        let matrix = as_matrix(ctx, pattern, [input; 2])?;
        let sides = sides(ctx, &matrix)?;
        if !is_symmetric(sides) {
            let (entries, rank) = (pattern.entries(ctx)?, input.len());
            let mirrored = entries.project(&(rank..2 * rank).chain(0..rank).collect::<Vec<_>>());
            let both = Entries::concat(ctx, pattern.shape(), &[entries, mirrored], |_, _| 0)?;
            let format = pattern.format().inherited(2 * rank);
            return Self::of_hessian(ctx, &Pattern::from_entries(ctx, &both, format)?.0, input);
        }
        // The first colouring bounds the number of colours of the others, and with it their memory.
        let apart = if is_uneven(sides[0]) { hubs_apart(ctx, sides[1])? } else { None };
        let limit = apart.as_ref().map_or(usize::MAX, |apart| apart.count + 1);
        let stars = star::colored(ctx, sides[0], limit)?.or(apart).unwrap_or_default();
        let plain = Columns { lanes: sides[1], read: None }
            .colored(ctx, [longest(sides[0]), stars.count])?;
        let passes = passes::of_hessian(ctx, sides, &plain.unwrap_or(stars))?;
        Ok(Self { pattern: pattern.clone(), passes })
    }

    /// Switches the passes of a Hessian to reverse mode.
    pub(super) fn reverse_passes(&mut self) {
        self.passes.iter_mut().for_each(|pass| pass.reverse = true);
    }

    /// The pattern of the derivative.
    pub fn pattern(&self) -> &Pattern {
        &self.pattern
    }

    /// The number of seeds in all.
    pub fn colors(&self) -> usize {
        self.passes.iter().map(|pass| pass.seeds.shape()[0]).sum()
    }

    /// The passes, whose results add up to the values.
    pub fn passes(&self) -> &[Pass] {
        &self.passes
    }
}
