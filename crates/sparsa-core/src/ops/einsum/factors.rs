//! The product of a sparse term with dense factors.

use std::sync::Arc;

use sparsa_base::error::Result;
use sparsa_base::pattern::{Derived, Pattern};
use sparsa_base::remap::Remap;
use sparsa_base::{memory, shape};

use super::arrays::{axes_in, pattern_of, sizes_in, summed};
use super::equation::{ENTRY, Labels, among, places_of, set};
use super::order::width;
use super::term::Term;
use crate::ops::planner::Planner;
use crate::ops::regroup::places;
use crate::primitive::mttkrp::MttkrpPlan;
use crate::primitive::product::{Product, Role};
use crate::primitive::spmm::{SpmmPlan, from_left_pays};
use crate::program::Var;

/// A pattern's projection onto some of its dimensions, and those dimensions.
type Projection<'a> = (&'a Derived<Remap>, &'a [usize]);

impl Planner<'_> {
    /// The product of a sparse term with dense `factors`. With `dense`, the remaining sparse
    /// dimensions become dense.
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
        // A factor with several of the pattern's dimensions is read only at the entries, since it may be expanded.
        if let [factor] = factors
            && features.is_empty()
            && (dims & !kept == 0 || own(factor).len() > 1)
        {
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
            && from_left_pays(&plan, sides[1])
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

/// The matrix whose rows and columns are the positions of two grids. A transpose shares the plain plan.
fn oriented(
    ctx: &sparsa_base::Context,
    pattern: &Pattern,
    [rows, columns]: [&[usize]; 2],
) -> Result<SpmmPlan> {
    match rows < columns {
        true => Ok(SpmmPlan::over(ctx, pattern, columns, rows, true)?.transposed()),
        false => SpmmPlan::over(ctx, pattern, rows, columns, true),
    }
}
