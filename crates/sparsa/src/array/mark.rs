//! The mark that an array carries while the pattern of a Jacobian is being detected.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, PoisonError, Weak};

use sparsa_core::dependence::{Ids, Sets};

use super::Array;
use crate::{Error, Result};

/// One run of pattern detection. Its marks are ignored once it is dropped.
pub(crate) struct Detection {
    /// The order of creation, so a detection that runs inside another has a greater age.
    age: u64,
    sets: Mutex<Sets>,
    /// The operations that had no rule.
    pub dense: Mutex<BTreeSet<&'static str>>,
}

/// The mark of an array that depends on the inputs of a detection.
#[derive(Clone)]
pub(super) struct Mark {
    detection: Weak<Detection>,
    /// The input sets of the elements, or `None` if the array has no derivative, like a comparison.
    ids: Option<Ids>,
}

impl Detection {
    pub fn new(sets: Sets) -> Arc<Self> {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        let age = NEXT.fetch_add(1, Ordering::Relaxed);
        Arc::new(Self { age, sets: Mutex::new(sets), dense: Mutex::default() })
    }

    /// The innermost detection that has marked any of the arrays.
    pub fn of<'a>(arrays: impl IntoIterator<Item = &'a Array>) -> Option<Arc<Self>> {
        let marks = arrays.into_iter().filter_map(|array| array.mark.as_ref());
        marks.filter_map(|mark| mark.detection.upgrade()).max_by_key(|detection| detection.age)
    }

    pub fn with_sets<T>(&self, body: impl FnOnce(&mut Sets) -> T) -> T {
        body(&mut self.sets.lock().unwrap_or_else(PoisonError::into_inner))
    }

    /// The sets of an array, unless all are empty.
    pub fn ids<'a>(&self, array: &'a Array) -> Option<&'a Ids> {
        let mark = array.mark.as_ref()?;
        mark.ids.as_ref().filter(|_| std::ptr::eq(mark.detection.as_ptr(), self))
    }

    pub fn marked(self: &Arc<Self>, array: &Array, ids: Option<Ids>) -> Array {
        Array {
            mark: Some(Arc::new(Mark { detection: Arc::downgrade(self), ids })),
            ..array.clone()
        }
    }
}

impl Array {
    /// Whether a running detection has marked it.
    pub fn is_varying(&self) -> bool {
        Detection::of([self]).is_some()
    }

    /// Marks this array as a result of `sources` that has no derivative.
    #[must_use]
    pub fn varying_with<'a>(self, sources: impl IntoIterator<Item = &'a Self>) -> Self {
        match Detection::of(sources) {
            Some(detection) => detection.marked(&self, None),
            None => self,
        }
    }

    /// This array without its mark, so that its numbers may be read.
    #[must_use]
    pub fn unmarked(&self) -> Self {
        Self { mark: None, ..self.clone() }
    }

    /// This array, for code that branches on its numbers. It is an error while a detection has
    /// marked it.
    pub fn readable(&self) -> Result<&Self> {
        if !self.is_varying() {
            return Ok(self);
        }
        Err(Error::no_derivative(
            "the function reads numbers that depend on its input, so no pattern holds for every \
             input; choose with `if_else`, or give one to `with_pattern`",
        ))
    }
}
