//! Allocation that fails with an error instead of an abort.

use faer::dyn_stack::{MemBuffer, StackReq};

use crate::control::{Failure, Result};

pub(crate) fn scratch(request: StackReq) -> Result<MemBuffer> {
    MemBuffer::try_new(request).map_err(|_| Failure::Memory)
}

pub(crate) fn reserved<T>(capacity: usize) -> Result<Vec<T>> {
    let mut items = Vec::new();
    items.try_reserve_exact(capacity).map_err(|_| Failure::Memory)?;
    Ok(items)
}

/// Makes room for `more` items.
#[inline]
pub(crate) fn reserve<T>(items: &mut Vec<T>, more: usize) -> Result<()> {
    items.try_reserve(more).map_err(|_| Failure::Memory)
}

/// Makes `items` at least `len` long.
#[inline]
pub(crate) fn grow<T: Clone>(items: &mut Vec<T>, len: usize, value: T) -> Result<()> {
    if len > items.len() {
        items.try_reserve_exact(len - items.len()).map_err(|_| Failure::Memory)?;
        items.resize(len, value);
    }
    Ok(())
}

pub(crate) fn filled<T: Clone>(len: usize, value: T) -> Result<Vec<T>> {
    let mut items = Vec::new();
    grow(&mut items, len, value).map(|()| items)
}

pub(crate) fn copied<T: Clone>(items: &[T]) -> Result<Vec<T>> {
    let mut copy = reserved(items.len())?;
    copy.extend_from_slice(items);
    Ok(copy)
}
