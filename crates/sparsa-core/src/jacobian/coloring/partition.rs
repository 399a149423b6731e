//! Sharing the entries of a matrix between forward and reverse mode, for bicolouring.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use sparsa_base::error::Result;
use sparsa_base::executor::Context;
use sparsa_base::memory;
use sparsa_base::pattern::Lanes;

/// Returns which stored entries forward mode reads, and two lower bounds on the colours: the most entries
/// that a row gives to forward mode, and that a column gives to reverse mode.
///
/// The row or column with the fewest entries left gives them all to forward or reverse mode, whichever
/// raises the sum of those bounds less (Coleman and Verma's minimum nonzero count ordering).
pub(super) fn partition(ctx: &Context, sides: [&Lanes; 2]) -> Result<(Vec<bool>, [usize; 2])> {
    let lengths =
        |lanes: &Lanes| memory::collected((0..lanes.count()).map(|lane| lanes.range(lane).len()));
    let mut left = [lengths(sides[0])?, lengths(sides[1])?];
    // A lane that has no more entries than its side's bound costs nothing, in any order. The others
    // wait by their count, and are queued again when that has fallen.
    let queued = |left: &[usize]| {
        let lanes = left.iter().enumerate().map(|(lane, &count)| Reverse((count, lane)));
        memory::collected(lanes).map(BinaryHeap::from)
    };
    let mut waiting = [queued(&left[0])?, queued(&left[1])?];
    let flags = |len: usize| memory::collected(std::iter::repeat_n(false, len));
    let (mut forward, mut bounds) = (flags(sides[0].len())?, [0, 0]);
    let (mut free, mut side) = ([Vec::new(), Vec::new()], 0);
    let mut taken = [flags(sides[0].count())?, flags(sides[1].count())?];
    let mut unassigned = sides[0].len();
    for step in 0usize.. {
        if unassigned == 0 {
            break;
        }
        if step % (1 << 14) == 0 {
            ctx.check_interrupt()?;
        }
        let lane = free[side].pop().unwrap_or_else(|| {
            let least = [0, 1].map(|side| match free[side].last() {
                Some(&lane) => (0, lane),
                None => {
                    while waiting[side].peek().is_some_and(|next| taken[side][next.0.1]) {
                        waiting[side].pop();
                    }
                    waiting[side].peek().expect("an entry has a row and a column").0
                }
            });
            // Switch sides as seldom as possible: a long lane that is read needs a colour of its own.
            let rise = [0, 1].map(|side| least[side].0.saturating_sub(bounds[side]));
            side = if rise[1 - side] < rise[side] { 1 - side } else { side };
            bounds[side] += rise[side];
            least[side].1
        });
        if std::mem::replace(&mut taken[side][lane], true) {
            continue;
        }
        let (lanes, other) = (sides[side], 1 - side);
        for entry in lanes.range(lane) {
            let across = lanes.indices().at(entry);
            if taken[other][across] {
                continue;
            }
            (forward[lanes.slot(entry)], unassigned) = (side == 0, unassigned - 1);
            left[other][across] -= 1;
            match left[other][across] {
                count if count == bounds[other] => memory::push(&mut free[other], across)?,
                count if count > bounds[other] => {
                    let bytes = (2 * size_of::<[usize; 2]>() * waiting[other].len()) as f64;
                    waiting[other].try_reserve(1).map_err(|_| memory::exhausted(bytes))?;
                    waiting[other].push(Reverse((count, across)));
                }
                _ => {}
            }
        }
    }
    Ok((forward, bounds))
}
