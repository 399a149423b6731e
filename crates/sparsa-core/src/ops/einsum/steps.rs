//! The products that make several terms one. Each sums at least what it can without an array for it, and
//! leaves the rest to a reduction.

use std::collections::HashSet;
use std::sync::Arc;

use super::super::builder::{Builder, Value};
use super::super::elementwise::{matches_where, paired};
use super::super::regroup::places;
use super::super::sparse_matmul::{Dims, full, masked};
use super::equation::{ENTRY, Label, Labels, among, places_of, set};
use super::order::width;
use super::term::Term;
use crate::dense::Arithmetic;
use crate::error::Result;
use crate::pattern::{Derived, Entries, Pattern};
use crate::plan::{MttkrpPlan, Product, Remap, Role, SpmmPlan};
use crate::primitive::panels_pay;
use crate::program::Var;
use crate::{memory, shape};

/// The entries of a pattern in some of its dimensions, and which those are.
type Projection<'a> = (&'a Derived<Remap>, &'a [usize]);

fn pattern_of(term: &Term) -> &Pattern {
    term.pattern.as_ref().expect("the step has put a sparse term here")
}

/// The size of each label in whichever term has it.
fn sizes_in(terms: &[&Term], labels: &[Label]) -> Vec<usize> {
    let size = |label: &Label| {
        terms
            .iter()
            .find(|term| term.axes.contains(label))
            .map_or(1, |term| term.sizes(&[*label])[0])
    };
    labels.iter().map(size).collect()
}

/// The axes of `terms` that are in `wanted`, each once, in the order in which they come.
fn axes_in(terms: &[&Term], wanted: Labels) -> Vec<Label> {
    let all: Vec<_> = terms.iter().flat_map(|term| among(&term.axes, wanted)).collect();
    (0..all.len()).filter(|&k| !all[..k].contains(&all[k])).map(|k| all[k]).collect()
}

/// The sizes of `members` with 1 for those that are summed, as a kernel's output has them.
fn summed(terms: &[&Term], members: &[Label], kept: Labels) -> Vec<usize> {
    sizes_in(terms, members)
        .into_iter()
        .zip(members)
        .map(|(size, label)| if kept >> label & 1 == 1 { size } else { 1 })
        .collect()
}

impl Builder<'_> {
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
        // The kernel reads a transpose as it lies.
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

    /// The same for terms whose entries correspond, on this pattern.
    fn of_entries(
        &mut self,
        pair: [&Term; 2],
        kept: Labels,
        (pattern, dims): (&Pattern, &[Label]),
    ) -> Result<Term> {
        Ok(self.of_arrays(pair, kept | 1 << ENTRY)?.on(pattern, dims))
    }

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

    /// The product of a sparse term with dense `factors`. What is left of its pattern may become `dense`.
    pub(super) fn around(
        &mut self,
        hub: &Term,
        factors: &[&Term],
        kept: Labels,
        dense: bool,
    ) -> Result<Term> {
        let (ctx, pattern, dims, all) =
            (self.ctx, pattern_of(hub), set(&hub.dims), [&[hub], factors].concat());
        let (features, is_sampled) =
            width(hub.labels(), factors.iter().map(|factor| factor.features()), kept);
        let (features, members) =
            (among(&factors[0].axes, features), axes_in(&all, !(dims | features | 1 << ENTRY)));
        let own = |factor: &Term| among(&hub.dims, factor.features());
        if let ([factor], true, true) = (factors, features.is_empty(), dims & !kept == 0) {
            let (first, plan) =
                (among(&factor.axes, !dims), places(ctx, pattern, &hub.grid(factor.features()))?);
            let mut gathered = Term::dense(
                self.arranged(factor, &first, &[&own(factor)])?,
                [first, vec![ENTRY]].concat(),
            );
            if dims & factor.features() != 0 {
                gathered = self.carried(&gathered, &plan)?;
            }
            return self.of_entries(
                [hub, if dims & factor.features() == 0 { factor } else { &gathered }],
                kept,
                (pattern, &hub.dims),
            );
        }
        let mut grids: Vec<_> =
            factors.iter().map(|factor| Some(hub.grid(factor.features()))).collect();
        let mut arrays = factors
            .iter()
            .map(|factor| self.arranged(factor, &members, &[&own(factor), &features]))
            .collect::<Result<Vec<_>>>()?;
        if is_sampled {
            let kept_here = kept | hub.features();
            let axes = [among(&members, kept_here), vec![ENTRY]].concat();
            let present = sizes_in(factors, &members)
                .into_iter()
                .zip(summed(&all, &members, kept_here))
                .map(|(own, size)| if size == 1 { 1 } else { own });
            let shape: Vec<_> = present.chain([pattern.nnz()]).collect();
            let dots = self.fused(pattern, (&grids, None), None, &arrays, shape)?;
            let axes = among(
                &axes,
                factors.iter().fold(1 << ENTRY, |labels, factor| labels | factor.features()),
            );
            let dots = Term::dense(
                dots.reshaped(
                    [sizes_in(factors, &axes[..axes.len() - 1]), vec![pattern.nnz()]].concat(),
                ),
                axes,
            );
            return self.of_entries([hub, &dots], kept, (pattern, &hub.dims));
        }

        let (rows, axes) = (among(&hub.dims, kept), among(&members, kept));
        let (own, is_dense) = (places_of(&rows, &hub.dims), dense || rows.is_empty());
        let occupied = (!is_dense).then(|| self.projection(pattern, &own)).transpose()?;
        let heights = occupied.as_ref().map_or_else(
            || shape::select(pattern.shape(), &own),
            |derived| vec![derived.pattern.nnz()],
        );
        let whole = [sizes_in(&all, &axes), heights.clone(), sizes_in(&all, &features)].concat();
        memory::check(shape::volume(&whole), 1)?;
        let sides = [shape::count(&heights)?, shape::count(&sizes_in(&all, &features))?];
        grids.push(is_dense.then(|| hub.grid(kept)));
        let values = self.arranged(hub, &members, &[&[ENTRY]])?;
        // A matrix that is multiplied from the left has a kernel that transposes nothing.
        if let ([factor], [Some(columns), Some(grid)], []) = (factors, &grids[..], &members[..])
            && !features.is_empty()
            && factor.axes == [&features[..], &among(&hub.dims, factor.features())].concat()
            && let plan = oriented(ctx, pattern, [grid, columns])?
            && panels_pay(&plan, sides[1])
        {
            let x = factor.values.reshaped([sides[1], plan.shape()[1]]);
            let y = self.spmm_from_left(plan, [&values, &x], vec![sides[1], sides[0]]);
            return Ok(Term::dense(
                y.reshaped([sizes_in(&all, &features), heights].concat()),
                [features, rows].concat(),
            ));
        }
        arrays.insert(0, values);
        let shape = [&summed(&all, &members, kept)[..], &sides].concat();
        let values = self
            .fused(
                pattern,
                (&grids, occupied.as_ref().map(|derived| (derived, &own[..]))),
                Some(factors.len()),
                &arrays,
                shape,
            )?
            .reshaped(whole);
        Ok(match occupied {
            Some(derived) => Term::dense(values, [axes, vec![ENTRY], features].concat())
                .on(&derived.pattern, &rows),
            None => Term::dense(values, [axes, rows, features].concat()),
        })
    }

    /// One operand of `Σ a(e) · Π factor(row(e), r)`: the factor `omit`, or else `a`. A factor's rows are the
    /// positions of its grid, or without one the entries of a projection on some dimensions.
    fn fused(
        &mut self,
        pattern: &Pattern,
        (grids, projection): (&[Option<Vec<usize>>], Option<Projection>),
        omit: Option<usize>,
        inputs: &[Var],
        shape: Vec<usize>,
    ) -> Result<Var> {
        let ctx = self.ctx;
        let key: Vec<_> = grids
            .iter()
            .flatten()
            .flatten()
            .chain(&[usize::MAX])
            .chain(projection.iter().flat_map(|own| own.1))
            .copied()
            .collect();
        let rows = |grid: &Option<Vec<usize>>| match (grid, projection) {
            (Some(grid), _) => {
                Ok((pattern.entries(ctx)?.offsets_in(ctx, grid)?, shape::count(grid)?))
            }
            (None, own) => own.map(|own| &own.0.plan).map_or_else(
                || unreachable!("a factor has rows"),
                |plan| Result::<_>::Ok((plan.target_of_each(ctx)?, plan.targets())),
            ),
        };
        let plan = match grids {
            [Some(columns), Some(grid)] => oriented(ctx, pattern, [grid, columns])?,
            [columns, grid] => pattern.cached("projected product", &key, &[], || {
                let (rows, columns) = (rows(grid)?, rows(columns)?);
                SpmmPlan::from_coordinates(ctx, [rows.1, columns.1], &rows.0, &columns.0)
            })?,
            _ => {
                let make = || {
                    MttkrpPlan::new(grids.iter().map(rows).collect::<Result<_>>()?).map(Arc::new)
                };
                return Ok(self.mttkrp(
                    pattern.cached("mttkrp", &key, &[], make)?,
                    omit,
                    inputs,
                    shape,
                ));
            }
        };
        Ok(self.product(
            Product::Spmm(plan),
            if omit.is_some() { Role::Y } else { Role::A },
            [&inputs[0], &inputs[1]],
            shape,
        ))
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

/// The matrix whose rows and columns are the positions of two grids. A transpose shares the plain plan.
fn oriented(
    ctx: &crate::Context,
    pattern: &Pattern,
    [rows, columns]: [&[usize]; 2],
) -> Result<SpmmPlan> {
    match rows < columns {
        true => Ok(SpmmPlan::over(ctx, pattern, columns, rows, true)?.transposed()),
        false => SpmmPlan::over(ctx, pattern, rows, columns, true),
    }
}
