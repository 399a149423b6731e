//! The product of two sparse terms.

use sparsa_base::error::Result;
use sparsa_base::pattern::Derived;

use super::arrays::{axes_in, pattern_of, sizes_in, summed};
use super::equation::{ENTRY, Labels, among, places_of, set};
use super::join::joined;
use super::term::Term;
use crate::ops::planner::{Planner, Value};
use crate::ops::product::sparse_matmul::{Dims, full, masked};
use crate::primitive::product::{Product, Role};

impl Planner<'_> {
    /// The product of two sparse terms, at the positions that the `masks` store. A product that
    /// sums uses only the first mask.
    pub(super) fn of_patterns(
        &mut self,
        pair: [&Term; 2],
        masks: &[&Term],
        kept: Labels,
    ) -> Result<Term> {
        let (ctx, dims) = (self.ctx, set(&pair[0].dims) | set(&pair[1].dims));
        let [mut left, mut right] =
            pair.map(|term| [&term.dims[..], &among(&term.axes, dims)].concat());
        let (shared, inner) = (set(&left) & set(&right), dims & !kept);
        if set(&left) == set(&right) {
            right.clone_from(&left);
        } else if left.len() == 2 && right.len() == 2 {
            left.sort_by_key(|label| inner >> label & 1);
            right.sort_by_key(|label| !inner >> label & 1);
        }
        let (left, right) = (self.with_dims(pair[0], &left)?, self.with_dims(pair[1], &right)?);
        let (patterns, both) = ([pattern_of(&left), pattern_of(&right)], [&left, &right]);
        if left.dims == right.dims {
            let plain = both.map(|term| self.with_entries_last(term));
            let [(Value::Sparse(a), first), (Value::Sparse(x), second)] =
                plain.each_ref().map(Term::value)
            else {
                unreachable!("both have patterns")
            };
            let ndim = first.len().max(second.len());
            let joint = self.on_joint([a, x], true)?;
            let [left, right] = [0, 1].map(|side| Term {
                values: joint[side]
                    .flat()
                    .reshaped(&joint[side].flat().shape[ndim - [&first, &second][side].len()..]),
                ..plain[side].clone()
            });
            return self.of_entries([&left, &right], kept, (joint[0].pattern(), &left.dims));
        }
        let (only_right, shared) = (among(&right.dims, !shared), among(&left.dims, shared));
        let (k, j) =
            (both.map(|term| places_of(&shared, &term.dims)), places_of(&only_right, &right.dims));
        if inner == 0 {
            let Derived { pattern, plan } = joined(ctx, both, [&k[0], &k[1], &j], masks)?;
            let pair = [self.carried(&left, &plan[0])?, self.carried(&right, &plan[1])?];
            return self.of_entries(
                [&pair[0], &pair[1]],
                kept,
                (&pattern, &[left.dims.clone(), only_right].concat()),
            );
        }
        let rows = among(&left.dims, kept);
        let (own, mut labels) =
            (Dims { i: places_of(&rows, &left.dims), k, j }, [&rows[..], &only_right].concat());
        let key = [&own.i[..], &[usize::MAX], &own.k.concat()].concat();
        let (pattern, plan) = if let Some(mask) = masks.first() {
            // Within a row, its entries must come in the order of those of the right term.
            if among(&mask.dims, set(&only_right)) == only_right {
                labels = among(&mask.dims, set(&labels));
            }
            let pattern =
                self.projection(pattern_of(mask), &places_of(&labels, &mask.dims))?.pattern;
            let sides = [&rows, &only_right].map(|side| places_of(side, &labels));
            let make = || {
                masked(
                    ctx,
                    [patterns[0], patterns[1], &pattern],
                    &own,
                    sides.each_ref().map(Vec::as_slice),
                )
            };
            let plan = patterns[0].cached(
                "masked contraction",
                &[key, sides.concat()].concat(),
                &[patterns[1], &pattern],
                make,
            )?;
            (pattern, plan)
        } else {
            let order: Vec<_> = (0..labels.len()).collect();
            let derived = patterns[0].derive("contraction", &key, &patterns[1..], || {
                full(ctx, patterns, &own, &order)
            })?;
            (derived.pattern, derived.plan)
        };
        let members = axes_in(&both, left.features() | right.features());
        let [a, x] = both.map(|term| self.arranged(term, &members, &[&[ENTRY]]));
        let shape = [summed(&both, &members, kept), vec![pattern.nnz()]].concat();
        let (values, axes) = (
            self.product(Product::Spgemm(plan), Role::Y, [&a?, &x?], shape),
            among(&members, kept),
        );
        let values = values.reshaped([sizes_in(&both, &axes), vec![pattern.nnz()]].concat());
        Ok(Term::dense(values, [axes, vec![ENTRY]].concat()).on(&pattern, &labels))
    }

    fn with_entries_last(&mut self, term: &Term) -> Term {
        let axes = [among(&term.axes, term.features()), vec![ENTRY]].concat();
        Term {
            values: self.permute(&term.values, &places_of(&axes, &term.axes)),
            axes,
            ..term.clone()
        }
    }
}
