//! A sparse term that chooses a row and a matrix for each of its entries, as in a relational layer or a mixture of
//! experts. In one step, it needs no array of entries × features.

use sparsa_base::error::Result;
use sparsa_base::shape;

use super::equation::{ENTRY, Labels, among, set};
use super::term::Term;
use crate::ops::planner::Planner;
use crate::primitive::routed::Routes;

impl Planner<'_> {
    /// The dense product of three `terms`, if they have that form and it saves multiplications.
    pub(super) fn by_routes(&mut self, terms: &[Term], output: Labels) -> Result<Option<Term>> {
        let (hubs, mut factors): (Vec<_>, Vec<_>) =
            terms.iter().partition(|term| term.pattern.is_some());
        let ([hub @ Term { pattern: Some(pattern), .. }], 2) = (&hubs[..], factors.len()) else {
            return Ok(None);
        };
        let dims = set(&hub.dims);
        factors.sort_by_key(|term| (term.features() & !dims).count_ones());
        let (x, weights) = (factors[0], factors[1]);
        let [inner, outer] = [among(&x.axes, !dims), among(&weights.axes, output & !dims)];
        let sides = [x.features(), weights.features(), output];
        let is_routed = hub.axes == [ENTRY]
            && (inner.len(), outer.len()) == (1, 1)
            && weights.features() & !dims == set(&inner) | set(&outer)
            && output & !dims == set(&outer)
            && set(&inner) & output == 0
            && sides.iter().all(|labels| labels & dims != 0);
        let grids = sides.map(|labels| hub.grid(labels));
        let (true, [Ok(sources), Ok(matrices), Ok(targets)]) =
            (is_routed, grids.each_ref().map(|grid| shape::count(grid)))
        else {
            return Ok(None);
        };
        // With more entries than this, it is cheaper to multiply each row by each matrix.
        let sizes = [sources, matrices, targets];
        if pattern.nnz() > matrices.saturating_mul(sources.min(targets))
            || Routes::check(&sizes).is_err()
        {
            return Ok(None);
        }
        let ctx = self.ctx;
        let routes = pattern.cached("routes", &grids.concat(), &[], || {
            let entries = pattern.entries(ctx)?;
            let [a, b, c] = grids.each_ref().map(|grid| entries.offsets_in(ctx, grid));
            Routes::scaled(ctx, sizes, [&a?, &b?, &c?])
        })?;
        let ([own, chosen, rows], features) =
            (sides.map(|labels| among(&hub.dims, labels)), [inner[0], outer[0]]);
        let shape = weights.sizes(&features);
        let inputs = [
            self.arranged(x, &[], &[&own, &inner])?,
            self.arranged(weights, &[], &[&chosen, &features])?,
            hub.values.reshaped([pattern.nnz(), 1]),
        ];
        let heights =
            hub.dims.iter().zip(pattern.shape()).filter(|(label, _)| rows.contains(label));
        let whole = Vec::from_iter(heights.map(|own| *own.1).chain([shape[1]]));
        let values = self.routed(routes, [shape[0], shape[1]], false, &inputs);
        Ok(Some(Term::dense(values.reshaped(whole), [rows, outer].concat())))
    }
}
