//! Choosing the next step of a contraction, from the entry counts of the patterns that are known by
//! then.

use std::collections::BTreeMap;
use std::sync::Arc;

use sparsa_base::error::Result;
use sparsa_base::executor::Context;
use sparsa_base::memory;
use sparsa_base::pattern::Entries;

use super::equation::{Equation, Labels, among, listed, places_of, set};
use super::term::Term;

/// The cost of one element of an intermediate, in multiplications.
const ELEMENT: f64 = 16.0;
/// The cost of one entry of a new pattern, in multiplications.
const POSITION: f64 = 128.0;
/// With more terms than this, a step is chosen without looking at the steps that would follow it.
const FORESIGHT: usize = 10;

/// The terms that one step contracts. A sparse one comes first.
#[derive(Debug, Clone)]
pub(super) struct ContractionStep {
    pub terms: Vec<usize>,
    /// Sparse terms that are not consumed, but outside whose entries a product of two sparse terms
    /// is not needed. A product that sums nothing may have several, which share the same dimensions
    /// with the second term.
    pub masks: Vec<usize>,
    /// The labels that the output or another term needs.
    pub kept: Labels,
}

/// The labels and the size of a term, actual or estimated.
#[derive(Clone, Copy)]
struct Outline {
    dims: Labels,
    features: Labels,
    count: f64,
    /// The term's index, if it exists already and is not an estimate.
    real: Option<usize>,
}

impl Outline {
    fn labels(self) -> Labels {
        self.dims | self.features
    }
}

/// The features along which a fused product of dense `factors` runs: those that all have and the sparse term
/// lacks. If some of them are summed it takes those alone, and the flag is set.
pub(super) fn width(
    sparse: Labels,
    factors: impl Iterator<Item = Labels>,
    kept: Labels,
) -> (Labels, bool) {
    let common = factors.fold(!sparse, |common, own| common & own);
    if common & !kept != 0 { (common & !kept, true) } else { (common, false) }
}

struct Search<'a> {
    equation: &'a Equation,
    /// For two real sparse terms, how many pairs of entries agree in the dimensions that they share.
    pairs: BTreeMap<[usize; 2], f64>,
}

fn count_pairs(ctx: &Context, terms: [&Term; 2]) -> Result<Option<f64>> {
    let (Some(left), Some(right)) = (&terms[0].pattern, &terms[1].pattern) else { return Ok(None) };
    let shared = among(&terms[0].dims, set(&terms[1].dims));
    if shared.is_empty() || (left.id() == right.id() && terms[0].dims == terms[1].dims) {
        return Ok(Some(
            left.nnz() as f64 * if shared.is_empty() { right.nnz() as f64 } else { 1.0 },
        ));
    }
    let dims = terms.map(|term| places_of(&shared, &term.dims));
    let count = left.cached("pairs", &dims.concat(), &[right], || {
        let (numbering, keys) = Entries::number_jointly(
            ctx,
            &[left.entries(ctx)?.project(&dims[0]), right.entries(ctx)?.project(&dims[1])],
        )?;
        let mut counts = memory::zeroed::<f64>(numbering.count)?;
        keys[0].iter().for_each(|key| counts[key] += 1.0);
        Ok(Arc::new(vec![keys[1].iter().map(|key| counts[key]).sum::<f64>()]))
    });
    Ok(Some(count?[0]))
}

impl Search<'_> {
    /// The step on these terms, its result and its cost.
    fn judged(&self, all: &[Outline], terms: Vec<usize>) -> (ContractionStep, Outline, f64) {
        let others = || (0..all.len()).filter(|place| !terms.contains(place));
        let kept =
            others().fold(set(&self.equation.output), |kept, place| kept | all[place].labels());
        let (volume, [first, second]) =
            (|labels| self.equation.volume(labels), [all[terms[0]], all[terms[1]]]);
        let labels = terms.iter().fold(0, |labels, &place| labels | all[place].labels());
        let (dims, mut mask) = (first.dims | second.dims, None);
        let (mut visits, mut extra) = (first.count, 0.0);
        if second.dims != 0 {
            let counts = [first, second].map(|own| own.count * volume(own.features & dims));
            let shared = first.labels() & second.labels() & dims;
            let known = first
                .real
                .zip(second.real)
                .filter(|_| shared == first.dims & second.dims)
                .and_then(|(a, b)| self.pairs.get(&[a, b]));
            visits = known.copied().unwrap_or(
                counts[0] * counts[1] / volume(shared).min(counts[0].max(counts[1])).max(1.0),
            );
            // A product that sums is computed only at a mask's positions. One that does not sum is
            // filtered by them.
            let suits = |own: Labels| match dims & !kept {
                0 => own & !dims == 0 && own & !first.labels() != 0 && own & !second.labels() != 0,
                _ => dims & kept != 0 && dims & kept & !own == 0,
            };
            let masks = others().filter(|&place| suits(all[place].dims));
            mask = masks
                .min_by(|&a, &b| all[a].count.total_cmp(&all[b].count))
                .filter(|&place| all[place].count <= visits);
        }
        let count = match mask.map(|place| all[place]) {
            Some(mask) if dims & !kept == 0 => visits * mask.count / volume(mask.dims).max(1.0),
            mask => mask.map_or(visits, |mask| mask.count),
        };
        let count = count.min(volume(dims & kept));
        if second.dims != 0 && (mask.is_none() || dims & !kept == 0) {
            extra = POSITION * count;
        } else if let (2.., (summed, true)) = (
            terms.len() - 1,
            width(first.labels(), terms[1..].iter().map(|&place| all[place].features), kept),
        ) {
            extra = ELEMENT * visits * volume(labels & !dims & !summed);
        }
        let count = if dims & kept == 0 { 1.0 } else { count };
        let result =
            Outline { dims: dims & kept, features: labels & kept & !dims, count, real: None };
        let cost = visits * volume(labels & !dims) * (terms.len() - 1) as f64
            + ELEMENT * count * volume(result.features)
            + extra;
        let (mut terms, mut masks) = (terms.clone(), Vec::from_iter(mask));
        if let (Some(mask), 0) = (mask, dims & !kept) {
            // The fewer dimensions the second adds, the more masks have them all.
            let mut pair = [first, second];
            if second.dims.count_ones() > first.dims.count_ones() {
                pair.reverse();
                terms.reverse();
            }
            let added = |place: usize| all[place].dims & !pair[0].dims;
            let is_like =
                |&place: &usize| all[place].dims & !dims == 0 && added(place) == added(mask);
            masks = others().filter(is_like).collect();
        }
        (ContractionStep { terms, masks, kept }, result, cost)
    }

    /// The candidate steps: every pair, and each sparse term with all the dense ones that share
    /// some feature.
    fn steps(&self, all: &[Outline]) -> Vec<(ContractionStep, Outline, f64)> {
        let mut groups: Vec<_> = (0..all.len())
            .flat_map(|a| {
                (a + 1..all.len()).map(move |b| {
                    if all[a].dims == 0 && all[b].dims != 0 { vec![b, a] } else { vec![a, b] }
                })
            })
            .collect();
        let dense = || (0..all.len()).filter(|&place| all[place].dims == 0);
        for hub in (0..all.len()).filter(|&place| all[place].dims != 0) {
            for label in listed(
                dense().fold(0, |labels, place| labels | all[place].features) & !all[hub].labels(),
            ) {
                let group: Vec<_> = std::iter::once(hub)
                    .chain(dense().filter(|&place| all[place].features >> label & 1 == 1))
                    .collect();
                groups.extend((group.len() > 2).then_some(group));
            }
        }
        groups.into_iter().map(|terms| self.judged(all, terms)).collect()
    }

    /// The cost of a greedy completion after `step`, which always takes the step that leaves the
    /// fewest elements.
    fn rest(&self, all: &[Outline], step: &ContractionStep, result: Outline) -> f64 {
        let mut all: Vec<_> = (0..all.len())
            .filter(|place| !step.terms.contains(place))
            .map(|place| all[place])
            .collect();
        all.insert(step.terms.iter().copied().min().unwrap_or(0), result);
        self.greedy(&all, self.steps(&all))
            .map_or(0.0, |(step, result, cost)| cost + self.rest(&all, &step, result))
    }

    fn greedy(
        &self,
        all: &[Outline],
        steps: Vec<(ContractionStep, Outline, f64)>,
    ) -> Option<(ContractionStep, Outline, f64)> {
        let size = |own: &Outline| own.count * self.equation.volume(own.features);
        let key = |(step, _, cost): &(ContractionStep, Outline, f64)| {
            cost - ELEMENT * step.terms.iter().map(|&place| size(&all[place])).sum::<f64>()
        };
        steps.into_iter().min_by(|a, b| key(a).total_cmp(&key(b)))
    }
}

/// The best step on two or more terms.
pub(super) fn next(ctx: &Context, equation: &Equation, terms: &[Term]) -> Result<ContractionStep> {
    let outline = |(place, term): (usize, &Term)| {
        let count = term.pattern.as_ref().map_or(1.0, |pattern| pattern.nnz() as f64);
        Outline { dims: set(&term.dims), features: term.features(), count, real: Some(place) }
    };
    let (all, mut search): (Vec<_>, _) = (
        terms.iter().enumerate().map(outline).collect(),
        Search { equation, pairs: BTreeMap::new() },
    );
    for (a, b) in (0..terms.len())
        .flat_map(|a| (a + 1..terms.len()).map(move |b| (a, b)))
        .filter(|_| terms.len() > 2)
    {
        ctx.check_interrupt()?;
        search.pairs.extend(count_pairs(ctx, [&terms[a], &terms[b]])?.map(|count| ([a, b], count)));
    }
    let steps = search.steps(&all);
    let best = match terms.len() {
        ..=FORESIGHT => {
            let totals = steps
                .into_iter()
                .map(|(step, result, cost)| (cost + search.rest(&all, &step, result), step));
            totals.min_by(|a, b| a.0.total_cmp(&b.0)).map(|best| best.1)
        }
        _ => search.greedy(&all, steps).map(|best| best.0),
    };
    Ok(best.expect("two terms make a pair"))
}
