//! The memory of factors and updates. Large blocks come from the pool of freed results, so a
//! factorisation that is repeated takes no page faults.

use sparsa_base::memory::Buffer;

use crate::control::{Failure, Result};
use crate::memory::filled;
use crate::number::Number;

/// An update has room for a power of two of elements. Up to `2^KEPT`, a thread keeps a few of each size.
const KEPT: usize = 17;

/// Room for `len` elements, with arbitrary contents.
pub(super) fn buffer<T>(len: usize) -> Result<Buffer> {
    Buffer::new(len, size_of::<T>()).map_err(|_| Failure::Memory)
}

/// Room for an update, with arbitrary contents.
pub(super) enum Room<T> {
    Small(Vec<T>),
    Large(Buffer),
}

impl<T: Number> Room<T> {
    #[inline(always)]
    pub fn values(&self) -> &[T] {
        match self {
            Self::Small(values) => values,
            Self::Large(buffer) => buffer.as_slice(),
        }
    }

    #[inline(always)]
    pub fn values_mut(&mut self) -> &mut [T] {
        match self {
            Self::Small(values) => values,
            Self::Large(buffer) => buffer.as_mut_slice(),
        }
    }
}

/// The small rooms that a thread has freed, by their size.
pub(super) struct Spare<T>([Vec<Vec<T>>; KEPT + 1]);

impl<T: Number> Spare<T> {
    pub fn new() -> Self {
        Self(Default::default())
    }

    #[inline]
    pub fn take(&mut self, len: usize) -> Result<Room<T>> {
        let rounded = len.checked_next_power_of_two().ok_or(Failure::Memory)?;
        match self.0.get_mut(rounded.ilog2() as usize) {
            Some(kept) => {
                kept.pop().map_or_else(|| filled(rounded, T::zero_impl()), Ok).map(Room::Small)
            }
            None => buffer::<T>(rounded).or_else(|_| buffer::<T>(len)).map(Room::Large),
        }
    }

    #[inline]
    pub fn give(&mut self, room: Room<T>) {
        if let Room::Small(values) = room {
            let kept = &mut self.0[values.len().ilog2() as usize];
            kept.extend((kept.len() < 16).then_some(values));
        }
    }
}
