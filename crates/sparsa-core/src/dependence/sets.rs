//! The sets of one detection, and their unions.
//!
//! Number 0 is the empty set, and `1 + k` holds input `k` alone. Every other set is a sorted list of
//! the numbers of inputs and of *large* sets, which are referred to and not copied. So a sum that is
//! broadcast, or a running sum, takes linear memory until a result really is dense.

use std::sync::Arc;

use sparsa_base::error::{Error, Result};
use sparsa_base::executor::{Context, parts};
use sparsa_base::{memory, shape};

/// A list that is longer than this is a large set.
const SMALL: usize = 32;
/// Marks a number that counts within one task's new sets. Frameworks hold numbers in 32 signed bits.
const LOCAL: u32 = 1 << 31;

/// The number of a set for each element of an array, in row-major order. Cloning shares them.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Ids {
    pub(crate) shape: Vec<usize>,
    pub(crate) items: Arc<Vec<u32>>,
}

impl Ids {
    /// The ids of an array that depends on nothing.
    pub fn empty(shape: &[usize]) -> Result<Self> {
        Ok(Self { shape: shape.to_vec(), items: memory::zeroed(shape::count(shape)?)?.into() })
    }

    /// The shape of the array.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The number of each element's set.
    pub fn items(&self) -> &[u32] {
        &self.items
    }

    /// These ids in another shape of the same size.
    #[must_use]
    pub fn reshaped(&self, shape: &[usize]) -> Self {
        debug_assert_eq!(shape::count(shape), Ok(self.items.len()));
        Self { shape: shape.to_vec(), items: self.items.clone() }
    }
}

/// Lists of numbers, stored end to end.
#[derive(Debug, Default)]
struct Lists {
    ends: Vec<usize>,
    items: Vec<u32>,
}

impl Lists {
    fn push(&mut self, list: &[u32]) -> Result<()> {
        memory::reserve(&mut self.items, list.len())?;
        self.items.extend_from_slice(list);
        memory::push(&mut self.ends, self.items.len())
    }
}

/// The sets that are to be united. A rule lists them, and need not handle a lack of memory.
#[derive(Debug, Default)]
pub(crate) struct Members {
    items: Vec<u32>,
    failure: Option<Error>,
}

impl Members {
    #[inline]
    pub fn extend(&mut self, ids: impl IntoIterator<Item = u32, IntoIter: ExactSizeIterator>) {
        let ids = ids.into_iter();
        match memory::reserve(&mut self.items, ids.len()) {
            Ok(()) => self.items.extend(ids),
            Err(error) => self.failure = Some(error),
        }
    }
}

/// Sets of the inputs of a function.
#[derive(Debug)]
pub struct Sets {
    inputs: u32,
    lists: Lists,
}

fn numbered(count: usize) -> Result<u32> {
    u32::try_from(count).ok().filter(|&count| count < LOCAL).ok_or_else(|| {
        Error::value("the number of sets", count, "detection holds fewer than 2³¹; pass a pattern")
    })
}

impl Sets {
    /// Starts a detection for an input of this shape. Also returns the ids of that input.
    pub fn of_input(shape: &[usize]) -> Result<(Self, Ids)> {
        let inputs = numbered(shape::count(shape)?)?;
        let items = memory::collected(1..inputs + 1)?.into();
        Ok((Self { inputs, lists: Lists::default() }, Ids { shape: shape.to_vec(), items }))
    }

    /// The number of inputs.
    pub(crate) fn inputs(&self) -> usize {
        self.inputs as usize
    }

    /// The greatest number of a set.
    pub(crate) fn last(&self) -> usize {
        self.inputs() + self.lists.ends.len()
    }

    /// Checks and copies numbers that a front end has moved.
    pub fn ids(&self, shape: &[usize], items: &[u32]) -> Result<Ids> {
        let items = memory::collected(items.iter().copied())?;
        let most = items.iter().copied().max().unwrap_or(0);
        if shape::count(shape)? != items.len() || most as usize > self.last() {
            return Err(Error::value("a set", most, "it belongs to another detection"));
        }
        Ok(Ids { shape: shape.to_vec(), items: items.into() })
    }

    /// The list of a set that is not empty.
    #[inline]
    pub(crate) fn list<'a>(&'a self, id: &'a u32) -> &'a [u32] {
        let Some(stored) = (*id as usize).checked_sub(self.inputs() + 1) else {
            return std::slice::from_ref(id);
        };
        let Lists { ends, items } = &self.lists;
        &items[stored.checked_sub(1).map_or(0, |before| ends[before])..ends[stored]]
    }

    /// Returns the member that already is the union of `members`, or else writes the union to `union`.
    #[inline]
    fn united(&self, members: &mut Vec<u32>, union: &mut Vec<u32>) -> Result<Option<u32>> {
        members.retain(|&id| id != 0);
        members.dedup();
        if members.len() < 2 {
            return Ok(Some(members.first().copied().unwrap_or(0)));
        }
        union.clear();
        let mut longest = (0, 0);
        for id in &*members {
            let list = self.list(id);
            let list = if list.len() > SMALL { std::slice::from_ref(id) } else { list };
            longest = longest.max((list.len(), *id));
            memory::reserve(union, list.len())?;
            union.extend(list.iter().copied());
        }
        union.sort_unstable();
        union.dedup();
        Ok((union.len() == longest.0).then_some(longest.1))
    }

    /// The union of `members`. `scratch` saves an allocation.
    pub(crate) fn unite(&mut self, members: &mut Vec<u32>, scratch: &mut Vec<u32>) -> Result<u32> {
        match self.united(members, scratch)? {
            Some(id) => Ok(id),
            None => self.lists.push(scratch).and_then(|()| numbered(self.last())),
        }
    }

    /// An array whose `k`-th set is the union of those that `members(k, _)` lists. `terms`
    /// estimates how many members that makes in all.
    pub(crate) fn tabulate(
        &mut self,
        ctx: &Context,
        (shape, terms): (&[usize], usize),
        members: &(dyn Fn(usize, &mut Members) + Sync),
    ) -> Result<Ids> {
        let mut items = memory::zeroed::<u32>(shape::count(shape)?)?;
        let shares = ctx.split(items.len(), terms.saturating_add(items.len()).saturating_mul(4));
        let made = ctx.map(parts(&mut items, shares.clone(), 1), |(share, out)| {
            let (mut made, mut found, mut union) =
                (Lists::default(), Members::default(), Vec::new());
            let mut latest = 0;
            for (k, out) in share.zip(out) {
                if k % 4096 == 0 {
                    ctx.check_interrupt()?;
                }
                found.items.clear();
                members(k, &mut found);
                found.failure.take().map_or(Ok(()), Err)?;
                *out = match self.united(&mut found.items, &mut union)? {
                    Some(id) => id,
                    None => {
                        if made.items[latest..] != union {
                            latest = made.items.len();
                            made.push(&union)?;
                        }
                        LOCAL | numbered(made.ends.len())?
                    }
                };
            }
            Ok(made)
        })?;
        memory::reserve(&mut self.lists.items, made.iter().map(|made| made.items.len()).sum())?;
        memory::reserve(&mut self.lists.ends, made.iter().map(|made| made.ends.len()).sum())?;
        for ((_, out), made) in parts(&mut items, shares, 1).zip(made) {
            let (last, start) = (numbered(self.last())?, self.lists.items.len());
            numbered(self.last() + made.ends.len())?;
            out.iter_mut().for_each(|id| *id = if *id < LOCAL { *id } else { *id - LOCAL + last });
            self.lists.items.extend(made.items);
            self.lists.ends.extend(made.ends.iter().map(|end| start + end));
        }
        Ok(Ids { shape: shape.to_vec(), items: items.into() })
    }
}
