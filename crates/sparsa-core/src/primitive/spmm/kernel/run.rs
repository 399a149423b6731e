//! SpMM and SDDMM on one run of consecutive lanes: checks every length once, so that the inner
//! loops need no bounds checks, and then dispatches to those loops.
#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::ops::Range;
use std::ptr::{null, null_mut};

use sparsa_base::element::Element;
use sparsa_base::indices::{Index, Indices};
use sparsa_base::pattern::{Lanes, Schedule, WINDOW};
use sparsa_base::simd::{Isa, Vectorised};
use sparsa_base::with_indices;

use super::narrow::{self, Narrow};
use super::operands::{Products, Sddmm, Spmm};
use super::rows::Rows;
use super::supernodes::Supernodes;

/// The order in which a run visits its lanes, and how far it prefetches.
#[derive(Clone, Copy)]
pub struct Traversal<'a> {
    /// The lanes for [`Rows`], in order; `None` means all, in their natural order. With a schedule,
    /// a run must consist of whole windows of [`WINDOW`] lanes.
    pub order: Option<&'a Schedule>,
    /// The first lane of each supernode, for [`Supernodes`]; `order` then lists only the lanes
    /// outside them. For SpMM alone.
    pub supernodes: Option<&'a Schedule>,
    /// How many entries ahead to prefetch rows of `x`, or 0 for no prefetching.
    pub ahead: usize,
    /// Whether the result is written past the caches.
    pub streams: bool,
    /// Whether [`Narrow`] pads each lane to whole groups of entries.
    pub pads: bool,
}

/// The operands of one run. All slices but `x` cover just that run, and entries are in lane order.
/// Dense arrays are stored as `X`, which may be narrower than the type `T` of the sums.
pub struct Run<'a, X, T> {
    pub lanes: &'a Lanes,
    pub range: Range<usize>,
    pub width: usize,
    pub traversal: Traversal<'a>,
    pub x: &'a [X],
    pub spmm: Option<Spmm<'a, X, T>>,
    pub sddmm: Option<Sddmm<'a, X, T>>,
}

/// A run whose lengths have been checked. Its pointers are shifted back so that they take the lane
/// and entry numbers of the whole matrix, but they are valid only for the lanes that [`Self::lane`]
/// gives and for their entries. Those of a product that is not computed must not be used.
#[derive(Clone, Copy)]
pub struct Checked<'a, X, T, O, I> {
    pub width: usize,
    pub ahead: usize,
    pub streams: bool,
    pub pads: bool,
    pub indices: &'a [I],
    pub x: *const X,
    pub values: *const T,
    pub spmm_out: *mut X,
    pub y: *const X,
    pub sddmm_out: *mut T,
    /// How many lanes, or supernodes, to visit.
    pub count: usize,
    /// The lanes to visit, unless they are all in their natural order.
    pub order: Option<&'a [u32]>,
    first: usize,
    offsets: *const O,
}

impl<X, T, O: Index, I> Checked<'_, X, T, O, I> {
    /// The `nth` lane to visit, and its entries.
    ///
    /// # Safety
    /// `nth` must be below `count`.
    #[inline(always)]
    pub unsafe fn lane(&self, nth: usize) -> (usize, Range<usize>) {
        // SAFETY: an order has `count` lanes, all in the run, whose start and end are in `offsets`.
        unsafe {
            let lane = self.order.map_or(self.first + nth, |o| *o.get_unchecked(nth) as usize);
            let offset = self.offsets.wrapping_add(lane);
            (lane, (*offset).get()..(*offset.add(1)).get())
        }
    }
}

impl<X: Element<Accumulator = T>, T: Vectorised> Run<'_, X, T> {
    /// Computes the products that `P` names.
    pub fn compute<P: Products<X>>(self, isa: Isa) {
        let (offsets, Range { start, end }) = (self.lanes.offsets(), self.range.clone());
        let (entries, rows) = (offsets.at(start)..offsets.at(end), self.range.len() * self.width);
        // The unchecked accesses of the loops rest on these facts and on the invariants of `Lanes`.
        assert_eq!(self.x.len(), self.lanes.extent() * self.width);
        assert_eq!([self.spmm.is_some(), self.sddmm.is_some()], [P::SPMM, P::SDDMM]);
        if let Some(Spmm { values, out }) = &self.spmm {
            assert!(values.len() == entries.len() && out.len() == rows);
        }
        if let Some(Sddmm { y, out }) = &self.sddmm {
            assert!(out.len() == entries.len() && y.len() == rows);
        }
        let whole = start % WINDOW == 0 && (end % WINDOW == 0 || end == self.lanes.count());
        assert!(self.traversal.order.is_none() || whole);
        assert!(
            self.traversal.supernodes.is_none()
                || (P::SPMM && !P::SDDMM && self.traversal.order.is_some())
        );
        match (offsets, self.lanes.indices()) {
            (Indices::Narrow(offsets), Indices::Narrow(indices)) => {
                self.dispatch::<_, _, P>(isa, &offsets[start..=end], indices);
            }
            (_, indices) => with_indices!(indices, indices => {
                let offsets: Vec<_> = (start..=end).map(|lane| offsets.at(lane) as u64).collect();
                self.dispatch::<_, _, P>(isa, &offsets, indices);
            }),
        }
    }

    fn dispatch<O: Index, I: Index, P: Products<X>>(self, isa: Isa, offsets: &[O], indices: &[I]) {
        let Self { range, width, traversal, .. } = self;
        let (entry, row) = (offsets[0].get(), range.start * width);
        let (values, spmm_out) = self
            .spmm
            .map_or((null(), null_mut()), |own| (own.values.as_ptr(), own.out.as_mut_ptr()));
        let (y, sddmm_out) =
            self.sddmm.map_or((null(), null_mut()), |own| (own.y.as_ptr(), own.out.as_mut_ptr()));
        let all = Checked {
            width,
            ahead: traversal.ahead,
            streams: traversal.streams,
            pads: traversal.pads,
            indices,
            x: self.x.as_ptr(),
            values: values.wrapping_sub(entry),
            spmm_out: spmm_out.wrapping_sub(row),
            y: y.wrapping_sub(row),
            sddmm_out: sddmm_out.wrapping_sub(entry),
            count: range.len(),
            first: range.start,
            order: None,
            offsets: offsets.as_ptr().wrapping_sub(range.start),
        };
        let following = |order| Checked { count: <[u32]>::len(order), order: Some(order), ..all };
        let singles = traversal.order.map_or(all, |order| following(order.within(&range)));
        let supernodes = traversal.supernodes.map(|firsts| following(firsts.within(&range)));
        if const { P::SPMM && !P::SDDMM && T::WIDEST_TILE > 4 && size_of::<O>() == 4 }
            && narrow::applies::<T>(isa, width)
        {
            narrow::dispatch::<X, _>(isa, width, Narrow { singles, supernodes });
        } else {
            isa.dispatch(Rows(singles, PhantomData::<P>));
            if const { P::SPMM && !P::SDDMM }
                && let Some(supernodes) = supernodes
            {
                isa.dispatch(Supernodes(supernodes));
            }
        }
        if traversal.streams {
            sparsa_base::simd::prefetch::finish_streaming();
        }
    }
}
