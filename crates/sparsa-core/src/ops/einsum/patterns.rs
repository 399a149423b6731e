//! The product of two sparse terms.

use std::collections::HashSet;

use super::super::builder::{Builder, Value};
use super::super::elementwise::{matches_where, paired};
use super::super::sparse_matmul::{Dims, full, masked};
use super::arrays::{axes_in, pattern_of, sizes_in, summed};
use super::equation::{ENTRY, Labels, among, places_of, set};
use super::term::Term;
use crate::error::Result;
use crate::pattern::{Derived, Entries};
use crate::plan::{Product, Remap, Role};
use crate::shape;

impl Builder<'_> {
    /// The product of two sparse terms, where a `mask` has entries.
    pub(super) fn of_patterns(
        &mut self,
        pair: [&Term; 2],
        mask: Option<&Term>,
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
            let Derived { pattern, plan } = joined(ctx, both, [&k[0], &k[1], &j], mask)?;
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
        let (pattern, plan) = if let Some(mask) = mask {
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

/// The pairs of entries that agree in the shared dimensions of each term, and that a `mask` stores, with the
/// other dimensions of the right term last. The plans take each term's values there.
fn joined(
    ctx: &crate::Context,
    [left, right]: [&Term; 2],
    [own, theirs, rest]: [&[usize]; 3],
    mask: Option<&Term>,
) -> Result<Derived<[Remap; 2]>> {
    let patterns: Vec<_> = [left, right].into_iter().chain(mask).map(pattern_of).collect();
    let labels = [&left.dims[..], &shape::select(&right.dims, rest)].concat();
    let key = [
        own,
        theirs,
        &[usize::MAX],
        &mask.map(|mask| places_of(&mask.dims, &labels)).unwrap_or_default(),
    ]
    .concat();
    patterns[0].derive("natural join", &key, &patterns[1..], || {
        let entries = [patterns[0].entries(ctx)?, patterns[1].entries(ctx)?];
        let stored = mask.map(|mask| {
            // Each term knows some of a position's coordinates.
            let [first, second] = [(left, set(&left.dims), 0), (right, !set(&left.dims), 1)].map(
                |(term, known, side)| {
                    let known = among(&mask.dims, known);
                    let parts = [
                        entries[side].project(&places_of(&known, &term.dims)),
                        pattern_of(mask).entries(ctx)?.project(&places_of(&known, &mask.dims)),
                    ];
                    Result::<_>::Ok(Entries::number_jointly(ctx, &parts)?.1)
                },
            );
            let (first, second) = (first?, second?);
            let positions: HashSet<_> = first[1].iter().zip(second[1].iter()).collect();
            Result::<_>::Ok(move |left: usize, right: usize| {
                positions.contains(&(first[0].at(left), second[0].at(right)))
            })
        });
        let stored = stored.transpose()?;
        let src = matches_where(
            ctx,
            &entries[0].project(own),
            &entries[1].project(theirs),
            stored.as_ref().map(|test| test as _),
        )?;
        let (first, shape) = (
            left.dims.len(),
            [patterns[0].shape(), &shape::select(patterns[1].shape(), rest)].concat(),
        );
        let joint = Entries::from_fn(ctx, &shape, src[0].len(), |dim, pair| {
            match dim.checked_sub(first) {
                None => entries[0].at(dim, src[0].at(pair)),
                Some(dim) => entries[1].at(rest[dim], src[1].at(pair)),
            }
        })?;
        paired(ctx, [patterns[0], patterns[1]], src, &joint)
    })
}
