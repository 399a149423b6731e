//! Groups the eigenvalues that are too close for the usual derivative formulas. The values
//! themselves are not affected.
//!
//! A *tie* is a run of values that the search, in double precision, cannot tell apart. A *cluster*
//! is a run so close that dividing by its gaps would magnify the rounding of the user's dtype too
//! much.

use sparsa_core::field::Field;

use super::problem::Accuracy;

/// The kind of a tie, which decides the derivatives that exist.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Status {
    /// The values of the tie are equal, or it has only one.
    Equal,
    /// The tie includes values beyond the `k` that were asked for.
    Cut,
    /// The values of the tie differ, but their computed vectors are mixed.
    Blurred,
}

impl Status {
    /// The status that [`Clusters::write`] wrote as this number.
    pub fn of<T: Field>(number: T) -> Self {
        [Self::Equal, Self::Cut, Self::Blurred][(number.real() as usize).min(2)]
    }
}

/// The tie and the cluster of each wanted value, in ascending order of the values.
pub(super) struct Clusters {
    /// For each value, the index of the first value in its tie and in its cluster.
    firsts: Vec<[usize; 2]>,
    pub statuses: Vec<Status>,
}

impl Clusters {
    /// Groups the first `k` of the `values`; the rest are unwanted ones that the search met.
    /// `implied` is a further eigenvalue known from the structure of the problem, and `next`
    /// estimates the first unwanted one.
    pub fn new(
        (values, k): (&[f64], usize),
        accuracies: &[Accuracy],
        [implied, next]: [Option<f64>; 2],
        precision: f64,
    ) -> Self {
        // The derivative of a function of a subspace is about `1 / spread`, while the rounding of
        // its cotangent is divided by the gaps inside the subspace.
        let beyond = values.get(k).copied().or(next).filter(|next| next.is_finite());
        let beyond = beyond.unwrap_or(values[0]);
        let spread = values[k - 1].max(beyond) - values[0].min(beyond);
        let closeness = precision.powf(2.0 / 3.0).max(1e3 * precision);
        let is_tie = |a: usize, b: usize| {
            (values[b] - values[a]).abs()
                <= accuracies[a].unresolved().max(accuracies[b].unresolved())
        };
        let (places, mut own) = ((0..k).collect::<Vec<_>>(), Self::apart(0));
        for tie in places.chunk_by(|&a, &b| is_tie(a, b)) {
            let (first, last) = (tie[0], tie[tie.len() - 1]);
            let is_near = first > 0
                && values[first] - values[first - 1] <= closeness * values[first].abs().max(spread);
            let is_cut = tie.iter().any(|&j| {
                (k..values.len()).any(|other| is_tie(j, other))
                    || implied.is_some_and(|other| {
                        (values[j] - other).abs() <= accuracies[j].unresolved()
                    })
            });
            let equal = accuracies[first].rounding().max(accuracies[last].rounding());
            let status = match values[last] - values[first]
                <= equal + precision / 2.0 * values[last].abs()
            {
                _ if is_cut => Status::Cut,
                true => Status::Equal,
                false => Status::Blurred,
            };
            let cluster = if is_near { own.firsts[first - 1][1] } else { first };
            own.firsts.extend(tie.iter().map(|_| [first, cluster]));
            own.statuses.extend(tie.iter().map(|_| status));
        }
        own
    }

    /// The grouping of `k` well-separated values.
    pub fn apart(k: usize) -> Self {
        Self { firsts: (0..k).map(|j| [j; 2]).collect(), statuses: vec![Status::Equal; k] }
    }

    /// Writes three arrays: `same`, `[k, k]`, is 1 for values in one cluster; `statuses` is
    /// `[1, k]`; and `gaps`, `[k, k]`, has the differences of the values, with zeros within a tie.
    pub fn write<T: Field>(
        &self,
        gap: impl Fn(usize, usize) -> f64,
        [same, statuses, gaps]: [&mut [T]; 3],
    ) {
        let k = self.statuses.len();
        for (at, (same, out)) in same.iter_mut().zip(gaps).enumerate() {
            let [is_tie, is_near] =
                [0, 1].map(|level| self.firsts[at / k][level] == self.firsts[at % k][level]);
            *same = f64::from(u8::from(is_near)).cast();
            *out = if is_tie { T::ZERO } else { gap(at / k, at % k).cast() };
        }
        statuses
            .iter_mut()
            .zip(&self.statuses)
            .for_each(|(out, &status)| *out = f64::from(status as u8).cast());
    }
}
