//! The linear primitive that moves, copies and sums values.

use std::sync::{Arc, OnceLock};

use super::Memo;
use crate::array::{Input, Output};
use crate::cache::{Scale, Weigh};
use crate::error::{Error, Result};
use crate::executor::Context;
use crate::indices::{Indices, at_or_identity};
use crate::kernel::remap::{self, Move, Spread};
use crate::{memory, shape, with_element};

/// `out[dst[k]] += in[src[k]]`, into zeros. Its adjoint is [`Remap::transposed`].
#[derive(Debug, Clone)]
pub struct Remap {
    sides: Arc<[Side; 2]>,
    flipped: bool,
    len: usize,
}

#[derive(Debug)]
struct Side {
    size: usize,
    indices: Option<Indices>,
    spread: OnceLock<Spread>,
    /// Of the plan that writes to this side.
    memo: OnceLock<Memo>,
}

impl Side {
    /// Worked out when the side is first written to, at which point `size` is known to be small.
    fn spread(&self) -> Result<Spread> {
        if let Some(spread) = self.spread.get() {
            return Ok(*spread);
        }
        let Some(indices) = &self.indices else { return Ok(Spread::Distinct) };
        let mut seen = memory::zeroed::<u64>(self.size.div_ceil(64))?;
        let distinct = indices.iter().all(|index| {
            let (word, bit) = (&mut seen[index / 64], 1 << (index % 64));
            std::mem::replace(word, *word | bit) & bit == 0
        });
        Ok(*self.spread.get_or_init(|| match distinct {
            true => Spread::Distinct,
            false if indices.is_sorted() => Spread::Runs,
            false => Spread::Any,
        }))
    }
}

impl Remap {
    /// `src` indexes `sources` inputs and `dst` indexes `targets` outputs; `None` lists them all.
    pub fn new(sources: usize, src: Option<Indices>, targets: usize, dst: Option<Indices>) -> Self {
        let len = src.as_ref().map_or(sources, Indices::len);
        debug_assert_eq!(len, dst.as_ref().map_or(targets, Indices::len));
        let side =
            |size, indices| Side { size, indices, spread: OnceLock::new(), memo: OnceLock::new() };
        Self { sides: Arc::new([side(sources, src), side(targets, dst)]), flipped: false, len }
    }

    /// `out[dst[k]] += in[k]`, where `dst` is known to reach every one of `targets` outputs.
    pub(crate) fn onto(sources: usize, targets: usize, dst: Option<Indices>) -> Self {
        let remap = Self::new(sources, None, targets, dst);
        if sources == targets {
            remap.target().spread.get_or_init(|| Spread::Distinct);
        }
        remap
    }

    /// `out[k] = in[src[k]]`.
    pub(crate) fn gather(sources: usize, src: Indices) -> Self {
        let len = src.len();
        Self::new(sources, Some(src), len, None)
    }

    /// One remap that does the work of all `parts`, which have equally many targets, and sums
    /// their results. Its input is their inputs joined end to end.
    pub fn joined(parts: &[Self]) -> Result<Self> {
        let targets = parts.first().map_or(0, Self::targets);
        if let Some(odd) = parts.iter().find(|part| part.targets() != targets) {
            return Err(Error::mismatch(&[targets], &[odd.targets()], "targets must agree"));
        }
        let (mut src, mut dst, mut sources) = (Vec::new(), Vec::new(), 0);
        for part in parts {
            src.extend(part.pairs().map(|pair| sources + pair.0));
            dst.extend(part.pairs().map(|pair| pair.1));
            sources += part.sources();
        }
        let (src, dst) = (Indices::from_slice(&src, sources)?, Indices::from_slice(&dst, targets)?);
        Ok(Self::new(sources, Some(src), targets, Some(dst)))
    }

    fn source(&self) -> &Side {
        &self.sides[usize::from(self.flipped)]
    }

    fn target(&self) -> &Side {
        &self.sides[usize::from(!self.flipped)]
    }

    /// The length of the input axis.
    pub fn sources(&self) -> usize {
        self.source().size
    }

    /// The length of the output axis.
    pub fn targets(&self) -> usize {
        self.target().size
    }

    /// `dst[k]`.
    pub(crate) fn target_of(&self, k: usize) -> usize {
        at_or_identity(self.target().indices.as_ref(), k)
    }

    /// Every `(src[k], dst[k])`, for back ends that cannot run our kernels.
    pub fn pairs(&self) -> impl ExactSizeIterator<Item = (usize, usize)> + '_ {
        let [src, dst] = [self.source(), self.target()].map(|side| side.indices.as_ref());
        (0..self.len).map(move |k| (at_or_identity(src, k), at_or_identity(dst, k)))
    }

    /// `dst`, unless it lists all targets in order.
    pub fn destinations(&self) -> Option<&Indices> {
        self.target().indices.as_ref()
    }

    /// What a front end keeps with this plan.
    pub fn memo(&self) -> Memo {
        self.target().memo.get_or_init(Memo::default).clone()
    }

    /// Whether it only copies its input.
    pub fn is_identity(&self) -> bool {
        self.sides.iter().all(|side| side.indices.is_none())
    }

    /// The same plan with its sides swapped.
    #[must_use]
    pub fn transposed(&self) -> Self {
        Self { flipped: !self.flipped, ..self.clone() }
    }

    /// Remaps `input`, read as `[outer, sources, inner]`, into `[outer, targets, inner]`.
    pub fn run(
        &self,
        ctx: &Context,
        [outer, inner]: [usize; 2],
        input: Input,
        out: Output,
    ) -> Result<()> {
        for (name, found, size) in
            [("input", input.shape(), self.sources()), ("output", out.shape(), self.targets())]
        {
            if shape::count(found)? != shape::count(&[outer, size, inner])? {
                let expected = format!("the plan needs {outer} × {size} × {inner} elements");
                return Err(Error::shape(name, found, expected));
            }
        }
        if out.shape().contains(&0) {
            return Ok(());
        }
        let plan = Move {
            src: self.source().indices.as_ref(),
            dst: self.target().indices.as_ref(),
            spread: self.target().spread()?,
            len: self.len,
            inner,
        };
        with_element!(input.dtype(), T => remap::run::<T>(ctx, plan, outer, input.as_slice()?, out.into_slice()?))
    }
}

impl Weigh for Side {
    fn weigh(&self, scale: &mut Scale) {
        self.indices.weigh(scale);
        self.memo.weigh(scale);
    }
}

impl Weigh for Remap {
    fn weigh(&self, scale: &mut Scale) {
        self.sides.weigh(scale);
    }
}
