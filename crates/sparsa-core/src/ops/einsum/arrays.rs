//! The product of the value arrays of two terms. Products that involve patterns end with this step
//! too.

use sparsa_base::error::Result;
use sparsa_base::pattern::Pattern;

use super::equation::{ENTRY, Label, Labels, among, set};
use super::term::Term;
use crate::dense::Arithmetic;
use crate::ops::planner::Planner;

pub(super) fn pattern_of(term: &Term) -> &Pattern {
    term.pattern.as_ref().expect("the step has put a sparse term here")
}

/// The size of each label in whichever term has it.
pub(super) fn sizes_in(terms: &[&Term], labels: &[Label]) -> Vec<usize> {
    let size = |label: &Label| {
        terms
            .iter()
            .find(|term| term.axes.contains(label))
            .map_or(1, |term| term.sizes(&[*label])[0])
    };
    labels.iter().map(size).collect()
}

/// The axes of `terms` that are in `wanted`, each once, in the order in which they come.
pub(super) fn axes_in(terms: &[&Term], wanted: Labels) -> Vec<Label> {
    let all: Vec<_> = terms.iter().flat_map(|term| among(&term.axes, wanted)).collect();
    (0..all.len()).filter(|&k| !all[..k].contains(&all[k])).map(|k| all[k]).collect()
}

/// The sizes of `members` with 1 for those that are summed, as a kernel's output has them.
pub(super) fn summed(terms: &[&Term], members: &[Label], kept: Labels) -> Vec<usize> {
    sizes_in(terms, members)
        .into_iter()
        .zip(members)
        .map(|(size, label)| if kept >> label & 1 == 1 { size } else { 1 })
        .collect()
}

impl Planner<'_> {
    /// The product of the arrays of two terms.
    pub(super) fn of_arrays(&mut self, [left, right]: [&Term; 2], kept: Labels) -> Result<Term> {
        let (both, own) = ([left, right], [set(&left.axes), set(&right.axes)]);
        let inner = among(&left.axes, own[1] & !kept);
        let [rows, columns] = [among(&left.axes, !own[1]), among(&right.axes, !own[0])];
        if inner.is_empty() || (rows.is_empty() && columns.is_empty()) {
            let axes = axes_in(
                &if own[0] & !own[1] == 0 && own[0] != own[1] { [right, left] } else { both },
                !0,
            );
            let (left, right) =
                (self.arranged(left, &axes, &[])?, self.arranged(right, &axes, &[])?);
            return Ok(Term::dense(self.arithmetic(Arithmetic::Mul, &left, &right)?, axes));
        }
        let batch = among(&left.axes, own[1] & kept);
        // The kernel reads a transposed operand without a copy.
        let flipped = [left.axes.last() != inner.last(), right.axes.last() == inner.last()];
        let mut matrix = |term: &Term, mut groups: [&[Label]; 2], flipped: bool| {
            groups.rotate_left(usize::from(flipped));
            self.arranged(term, &batch, &groups)
        };
        let pair = [
            matrix(left, [&rows, &inner], flipped[0])?,
            matrix(right, [&inner, &columns], flipped[1])?,
        ];
        let axes = [batch, rows, columns].concat();
        Ok(Term::dense(
            self.matmul([&pair[0], &pair[1]], flipped)?.reshaped(sizes_in(&both, &axes)),
            axes,
        ))
    }

    /// The product of two terms whose entries correspond one to one, on `pattern`.
    pub(super) fn of_entries(
        &mut self,
        pair: [&Term; 2],
        kept: Labels,
        (pattern, dims): (&Pattern, &[Label]),
    ) -> Result<Term> {
        Ok(self.of_arrays(pair, kept | 1 << ENTRY)?.on(pattern, dims))
    }
}
