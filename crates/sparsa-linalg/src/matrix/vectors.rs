//! Fused, parallel vector operations for iterative methods. The order of each sum depends only on
//! the length, so results do not depend on the threads.

use std::ops::Range;

use sparsa_base::error::Result;
use sparsa_base::executor::{Context, parts};
use sparsa_base::memory;
use sparsa_core::field::{Field, dot};
use sparsa_factor::Dense;

use super::error::out_of_memory;

/// Vectors are processed in blocks of this many elements, so that several passes stay in the L1
/// cache.
pub(crate) const BLOCK: usize = 1024;

type Body<'a, W, const N: usize> = dyn Fn(Range<usize>, [&mut [W]; N], &mut [W]) + Sync + 'a;

/// Runs `body` on each block of `0..len`, with that block of each of `outs` and room for `count`
/// partial sums. Returns the totals of those sums. `cost` is the number of memory reads per
/// element.
pub(crate) fn blocks<W: Field, const N: usize>(
    ctx: &Context,
    [len, count, cost]: [usize; 3],
    mut outs: [&mut [W]; N],
    body: &Body<W, N>,
) -> Result<Vec<W>> {
    let shares = ctx.split(len.div_ceil(BLOCK), len.saturating_mul(cost) / 4);
    let mut sums = vec![W::ZERO; len.div_ceil(BLOCK) * count];
    let tasks = parts(&mut sums, shares, count).map(|(share, sums)| {
        let range = share.start * BLOCK..len.min(share.end * BLOCK);
        (
            outs.each_mut().map(|out| out.split_off_mut(..range.len()).unwrap_or_default()),
            range,
            sums,
        )
    });
    ctx.map(tasks, |(mut outs, range, sums)| {
        for (k, start) in range.clone().step_by(BLOCK).enumerate() {
            let block = start..range.end.min(start + BLOCK);
            let own =
                outs.each_mut().map(|out| out.split_off_mut(..block.len()).unwrap_or_default());
            body(block, own, &mut sums[k * count..][..count]);
        }
        Ok(())
    })?;
    Ok((0..count)
        .map(|k| sums.iter().skip(k).step_by(count).fold(W::ZERO, |sum, &term| sum + term))
        .collect())
}

/// One parallel pass that updates `outs` and returns `K` sums. `body` gets the range of a block and
/// that block of each of `outs`.
#[inline]
pub(crate) fn sweep<W: Field, const N: usize, const K: usize>(
    ctx: &Context,
    len: usize,
    outs: [&mut [W]; N],
    body: impl Fn(Range<usize>, [&mut [W]; N]) -> [W; K] + Sync,
) -> Result<[W; K]> {
    let sums = blocks(ctx, [len, K, 2 * N + 2], outs, &|block, outs, sums| {
        sums.copy_from_slice(&body(block, outs))
    })?;
    Ok(std::array::from_fn(|k| sums[k]))
}

/// `out += factor · vector`.
#[inline(always)]
pub(crate) fn add<W: Field>(out: &mut [W], factor: W, vector: &[W]) {
    out.iter_mut().zip(vector).for_each(|(out, &value)| *out += factor * value);
}

/// Writes `out = kept · out + Σ factor · vector`, and returns the norm of `out`.
pub(crate) fn combine<W: Field>(
    ctx: &Context,
    out: &mut [W],
    kept: W,
    terms: &[(W, &[W])],
) -> Result<f64> {
    let sums = blocks(ctx, [out.len(), 1, terms.len() + 2], [out], &|block, [out], sums| {
        ctx.isa.run(
            #[inline(always)]
            || {
                match kept {
                    _ if kept == W::ZERO => out.fill(W::ZERO),
                    _ if kept == W::one() => {}
                    _ => out.iter_mut().for_each(|out| *out *= kept),
                }
                let (pairs, rest) = terms.as_chunks::<2>();
                for [(a, x), (b, y)] in pairs {
                    let both = x[block.clone()].iter().zip(&y[block.clone()]);
                    out.iter_mut().zip(both).for_each(|(out, (&x, &y))| *out += *a * x + *b * y);
                }
                rest.iter().for_each(|(factor, vector)| add(out, *factor, &vector[block.clone()]));
                sums[0] = dot(out, out);
            },
        )
    })?;
    Ok(sums[0].real().sqrt())
}

/// The inner product of each vector of `basis` with `vector`.
pub(crate) fn coefficients<W: Field>(
    ctx: &Context,
    basis: &[&[W]],
    vector: &[W],
) -> Result<Vec<W>> {
    blocks(ctx, [vector.len(), basis.len(), basis.len() + 1], [], &|block, [], sums| {
        ctx.isa.run(
            #[inline(always)]
            || {
                for (sum, own) in sums.iter_mut().zip(basis) {
                    *sum = dot(&own[block.clone()], &vector[block.clone()]);
                }
            },
        )
    })
}

/// `Σ conj(left) · right`.
pub(crate) fn inner<W: Field>(ctx: &Context, left: &[W], right: &[W]) -> Result<W> {
    Ok(coefficients(ctx, &[left], right)?[0])
}

/// `Σ |scale · weight · value|²`, in lanes so that the loop is vectorised.
#[inline(always)]
pub(crate) fn weighted_square<W: Field>(values: &[W], weights: &[f64], scale: f64) -> f64 {
    let mut sums = [0.0; 8];
    let mut add = |values: &[W], weights: &[f64]| {
        for ((sum, value), &weight) in sums.iter_mut().zip(values).zip(weights) {
            let scaled = value.scaled(weight * scale);
            *sum += (scaled.conjugate() * scaled).real();
        }
    };
    let ((values, rest), (weights, others)) = (values.as_chunks::<8>(), weights.as_chunks::<8>());
    values.iter().zip(weights).for_each(|(values, weights)| add(values, weights));
    add(rest, others);
    sums.iter().sum()
}

/// The Euclidean norm.
pub(crate) fn length<W: Field>(ctx: &Context, vector: &[W]) -> Result<f64> {
    Ok(inner(ctx, vector, vector)?.real().sqrt())
}

/// Orthogonalises `vector` against `basis` by classical Gram–Schmidt. The coefficients are its
/// inner products with the `duals`. It reorthogonalises, at most twice, while less than the
/// fraction `enough` of the norm remains. Returns the coefficients and the remaining norm.
pub(crate) fn orthogonalize<W: Field>(
    ctx: &Context,
    [basis, duals]: [&[&[W]]; 2],
    vector: &mut [W],
    enough: f64,
) -> Result<(Vec<W>, f64)> {
    let (mut total, mut left) = (vec![W::ZERO; basis.len()], 0.0);
    for _ in 0..3 {
        let mut found = coefficients(ctx, &[duals, &[&*vector]].concat(), vector)?;
        let before = found.pop().map_or(0.0, |square| square.real().sqrt());
        let terms: Vec<_> = found.iter().zip(basis).map(|(&part, &own)| (-part, own)).collect();
        left = combine(ctx, vector, W::one(), &terms)?;
        total.iter_mut().zip(found).for_each(|(total, part)| *total += part);
        if left >= enough * before {
            break;
        }
    }
    Ok((total, left))
}

/// Overwrites the first vectors of `basis` with the linear combinations of all of them whose coefficients
/// are the columns of the column-major `columns`.
pub(crate) fn recombine<W: Field>(
    ctx: &Context,
    basis: &mut [Vec<W>],
    columns: &[impl Field],
) -> Result<()> {
    let (len, count, kept) = (basis[0].len(), basis.len(), columns.len() / basis.len());
    let factors = memory::collected(columns.iter().map(|factor| factor.cast::<W>()))?;
    let mut rests: Vec<_> = basis.iter_mut().map(Vec::as_mut_slice).collect();
    let tasks =
        ctx.split(len.div_ceil(BLOCK), len.saturating_mul(count)).into_iter().map(|share| {
            let rows = len.min(share.end * BLOCK) - share.start * BLOCK;
            Vec::from_iter(
                rests.iter_mut().map(|rest| rest.split_off_mut(..rows).unwrap_or_default()),
            )
        });
    let done = ctx.map(tasks, |mut own| {
        let most = BLOCK.min(own[0].len());
        let (mut given, mut made) = (memory::reserved(count * most)?, memory::zeroed(kept * most)?);
        for start in (0..own[0].len()).step_by(BLOCK) {
            let rows = start..own[0].len().min(start + BLOCK);
            given.clear();
            own.iter().for_each(|vector| given.extend_from_slice(&vector[rows.clone()]));
            let dense = |values, shape: [usize; 2]| Dense {
                values,
                shape,
                stride: shape[1],
                transposed: false,
            };
            let (left, right) =
                (dense(&factors, [kept, count]), dense(&given, [count, rows.len()]));
            let made = &mut made[..kept * rows.len()];
            W::product(left, right, made).map_err(out_of_memory(len))?;
            own.iter_mut()
                .zip(made.chunks_exact(rows.len()))
                .for_each(|(vector, made)| vector[rows.clone()].copy_from_slice(made));
        }
        Ok(())
    });
    done.map(drop)
}

/// The inner product of each of `left` with each of `right`, by rows.
pub(crate) fn gram<W: Field>(ctx: &Context, left: &[&[W]], right: &[&[W]]) -> Result<Vec<W>> {
    let sizes = [left[0].len(), left.len() * right.len(), left.len() + right.len()];
    blocks(ctx, sizes, [], &|block, [], sums| {
        ctx.isa.run(
            #[inline(always)]
            || {
                for (own, sums) in left.iter().zip(sums.chunks_exact_mut(right.len())) {
                    for (other, sum) in right.iter().zip(sums) {
                        *sum = dot(&own[block.clone()], &other[block.clone()]);
                    }
                }
            },
        )
    })
}

pub(crate) fn slices<W>(vectors: &[Vec<W>]) -> Vec<&[W]> {
    vectors.iter().map(Vec::as_slice).collect()
}

pub(crate) fn copy<W: Copy>(vector: &[W]) -> Result<Vec<W>> {
    memory::collected(vector.iter().copied())
}
