//! The patterns that a window reaches, and the *kernel map*: for each element of the kernel, the pairs of a fine
//! and a coarse entry that it joins. Patterns here are COO, with a batch and then the dimensions of space.

use std::ops::Range;
use std::sync::Arc;

use sparsa_base::error::Result;
use sparsa_base::executor::Context;
use sparsa_base::indices::Indices;
use sparsa_base::pattern::{Entries, Layout, Pattern};
use sparsa_base::{memory, shape};

use super::window::{Axis, key_of};
use crate::primitive::routed::{RouteList, Routes};

/// A position, with zeros before it up to four dimensions.
type Point = [usize; 4];

/// The pattern of this `shape` that `source` reaches. It is the fine one if `to_fine`.
pub(super) fn reached(
    ctx: &Context,
    source: &Pattern,
    axes: &[Axis],
    shape: &[usize],
    to_fine: bool,
) -> Result<Pattern> {
    let key = [&key_of(axes)[..], shape, &[usize::from(to_fine)]].concat();
    // One dimension at a time, so that a position that many reach is listed only a few times.
    let make = || {
        let (mut entries, mut pattern) = (source.entries(ctx)?, source.clone());
        for (dim, axis) in (1..).zip(axes) {
            let (mut origins, mut places) =
                (memory::reserved(entries.len())?, memory::reserved(entries.len())?);
            for (entry, from) in entries.coords()[dim].iter().enumerate() {
                for place in axis.reached(from, to_fine, shape[dim]) {
                    memory::push(&mut origins, entry)?;
                    memory::push(&mut places, place)?;
                }
            }
            let sizes = [&shape[..=dim], &source.shape()[dim + 1..]].concat();
            entries = Entries::from_fn(ctx, &sizes, places.len(), |own, k| {
                if own == dim { places[k] } else { entries.at(own, origins[k]) }
            })?;
            if dim == axes.len() || entries.len() > pattern.nnz() {
                pattern = Pattern::with_slots(ctx, &entries, Layout::Coo.into())?.0;
                entries = pattern.entries(ctx)?;
            }
        }
        Ok((pattern, ()))
    };
    Ok(source.derive("window", &key, &[], make)?.pattern)
}

/// The kernel map, whose rows of `x` are the `fine` entries. It is cached with them.
pub(super) fn kernel_map(
    ctx: &Context,
    fine: &Pattern,
    coarse: &Pattern,
    axes: &[Axis],
) -> Result<Arc<Routes>> {
    fine.cached("kernel map", &key_of(axes), &[coarse], || {
        let sizes = [
            fine.nnz(),
            shape::count(&Vec::from_iter(axes.iter().map(|own| own.kernel)))?,
            coarse.nnz(),
        ];
        Routes::check(&sizes)?;
        let (entries, grid) =
            ([&fine.entries(ctx)?, &coarse.entries(ctx)?], shape::padded(fine.shape(), 4));
        let list = match grid.iter().try_fold(1u64, |volume, &size| volume.checked_mul(size as u64))
        {
            Some(_) => pairs(ctx, entries, axes, |point| {
                point
                    .iter()
                    .zip(&grid)
                    .fold(0u64, |key, (&own, &size)| key * size as u64 + own as u64)
            }),
            None => pairs(ctx, entries, axes, |point| point.map(|own| own as u64)),
        }?;
        Routes::check(&[list.len()])?;
        Ok(Routes::new(sizes, list))
    })
}

fn point_of(entries: &Entries, entry: usize) -> Point {
    let mut point = [0; 4];
    point
        .iter_mut()
        .rev()
        .zip(entries.coords().iter().rev())
        .for_each(|(own, all)| *own = all.at(entry));
    point
}

/// Merges the coarse entries with the fine ones, once for each line of the kernel along the last dimension. `key`
/// must keep the order of the fine positions.
fn pairs<K: Ord + bytemuck::Pod + Send + Sync>(
    ctx: &Context,
    [fine, coarse]: [&Entries; 2],
    axes: &[Axis],
    key: impl Fn(Point) -> K + Sync,
) -> Result<RouteList> {
    let keys =
        memory::filled(ctx, ctx.split(fine.len(), 4 * fine.len()), &|_, share, out: &mut [K]| {
            out.iter_mut().zip(share).for_each(|(out, entry)| *out = key(point_of(fine, entry)));
        })?;
    let (&last, leading) = axes.split_last().expect("there is a dimension of space");
    let (lines, first_dim) =
        (leading.iter().map(|own| own.kernel).product::<usize>(), 4 - axes.len());
    let (sizes, along): (_, &Indices) = (&fine.shape()[1..], &fine.coords()[axes.len()]);
    let shares = ctx.split(coarse.len(), coarse.len().saturating_mul(8 * lines));
    memory::check((lines * last.kernel) as f64 * (shares.len() + 1) as f64, size_of::<Vec<u32>>())?;
    // For each element of the kernel, the pairs of one share of the coarse entries.
    let merge = |share: Range<usize>| {
        let (points, mut found) = (
            memory::collected(share.clone().map(|entry| point_of(coarse, entry)))?,
            vec![Vec::<[u32; 2]>::new(); lines * last.kernel],
        );
        for (line, found) in found.chunks_exact_mut(last.kernel).enumerate() {
            ctx.check_interrupt()?;
            let (mut offsets, mut rest, mut next) = ([0; 2], line, None);
            for (offset, axis) in offsets.iter_mut().zip(leading).rev() {
                (*offset, rest) = ((rest % axis.kernel * axis.dilation) as i64, rest / axis.kernel);
            }
            for (entry, &own) in share.clone().zip(&points) {
                let (mut low, mut is_inside, start) = (own, true, last.first(own[3]));
                for (d, axis) in leading.iter().enumerate() {
                    low[first_dim + d] = (axis.first(own[first_dim + d]) + offsets[d]) as usize;
                    is_inside &= low[first_dim + d] < sizes[d];
                }
                let end = (start + last.reach() as i64).min(sizes[leading.len()] as i64 - 1);
                if !is_inside || end < start.max(0) {
                    continue;
                }
                let [low, high] =
                    [start.max(0), end].map(|place| key([low[0], low[1], low[2], place as usize]));
                let next = next.get_or_insert_with(|| keys.partition_point(|own| *own < low));
                *next += keys[*next..].iter().take_while(|&own| *own < low).count();
                for at in (*next..keys.len()).take_while(|&at| keys[at] <= high) {
                    let distance = (along.at(at) as i64 - start) as usize;
                    let element =
                        if last.dilation == 1 { distance } else { distance / last.dilation };
                    if element * last.dilation == distance {
                        memory::push(&mut found[element], [at as u32, entry as u32])?;
                    }
                }
            }
        }
        Ok(found)
    };
    let found = ctx.map(shares, merge)?;
    let (len, mut list) = (found.iter().flatten().map(Vec::len).sum(), RouteList::default());
    (list.starts, list.rows) = (vec![0], [memory::reserved(len)?, memory::reserved(len)?]);
    for element in 0..lines * last.kernel {
        for own in &found {
            list.rows
                .iter_mut()
                .enumerate()
                .for_each(|(side, rows)| rows.extend(own[element].iter().map(|pair| pair[side])));
        }
        list.starts.push(list.len());
    }
    Ok(list)
}
