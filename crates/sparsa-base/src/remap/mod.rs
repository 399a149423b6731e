//! The remap: a linear map that gathers, copies and sums values along one axis. It is how values
//! move from one pattern to another.

pub mod scatter;
mod zero_signs;

use std::sync::{Arc, OnceLock};

use crate::array::{Input, Output};
use crate::cache::{Memo, Scale, Weigh};
use crate::element::DType;
use crate::error::{Error, Result};
use crate::executor::{Context, parts};
use crate::indices::{Bits, Index, Indices, Positions, at_or_identity};
use crate::memory::Buffer;
use crate::remap::scatter::Scatter;
use crate::remap::zero_signs::restore_zero_signs;
use crate::{cache, memory, shape, with_element, with_width};

/// `out[dst[k]] += in[src[k]]`, into zeros. Its adjoint is [`Remap::transposed`].
#[derive(Debug, Clone)]
pub struct Remap {
    sides: Arc<[Side; 2]>,
    flipped: bool,
    /// Whether a sum whose terms are all −0.0 is −0.0, as a copy would be.
    keeps_zero_signs: bool,
}

#[derive(Debug)]
struct Side {
    size: usize,
    positions: Positions,
    scatter: OnceLock<Scatter>,
    /// The memo of the remap that writes to this side.
    memo: OnceLock<Memo>,
}

impl Side {
    fn is_all(&self) -> bool {
        self.positions.are_all(self.size)
    }

    fn listed(&self, ctx: &Context) -> Result<Option<Indices>> {
        (!self.is_all()).then(|| self.positions.listed(ctx, self.size)).transpose()
    }

    /// The kernel's form of these positions as targets. It is built on the first write, when `size`
    /// is known to fit in memory.
    fn scatter(&self, ctx: &Context) -> Result<&Scatter> {
        if let Some(scatter) = self.scatter.get() {
            return Ok(scatter);
        }
        let scatter = Scatter::new(ctx, &self.positions, self.size)?;
        let is_new = matches!(self.positions, Positions::Runs { .. } | Positions::Listed(_));
        let scatter = self.scatter.get_or_init(|| scatter);
        cache::grew(if is_new { 4 * self.positions.len() } else { 0 });
        Ok(scatter)
    }
}

impl Remap {
    /// `src` indexes `sources` inputs and `dst` indexes `targets` outputs; `None` lists them all.
    pub fn new(sources: usize, src: Option<Indices>, targets: usize, dst: Option<Indices>) -> Self {
        let src = Positions::listed_or_all(src, sources);
        Self::between(sources, src, targets, Positions::listed_or_all(dst, targets))
    }

    /// A remap from `sources` inputs to `targets` outputs, whose pairs are `(src[k], dst[k])`.
    pub fn between(sources: usize, src: Positions, targets: usize, dst: Positions) -> Self {
        debug_assert_eq!(src.len(), dst.len());
        let side = |size, positions| Side {
            size,
            positions,
            scatter: OnceLock::new(),
            memo: OnceLock::new(),
        };
        Self {
            sides: Arc::new([side(sources, src), side(targets, dst)]),
            flipped: false,
            keeps_zero_signs: false,
        }
    }

    /// `out[k] = in[k]`.
    pub fn identity(len: usize) -> Self {
        Self::new(len, None, len, None)
    }

    /// `out[k] = in[src[k]]`.
    pub fn gather(sources: usize, src: impl Into<Positions>) -> Self {
        let src = src.into();
        let len = src.len();
        Self::between(sources, src, len, Positions::Range(0..len))
    }

    /// One remap that does the work of all `parts`, which have equally many targets, and sums
    /// their results. Its input is their inputs joined end to end.
    pub fn joined(ctx: &Context, parts: &[Self]) -> Result<Self> {
        let targets = parts.first().map_or(0, Self::targets);
        if let Some(odd) = parts.iter().find(|part| part.targets() != targets) {
            return Err(Error::mismatch(&[targets], &[odd.targets()], "targets must agree"));
        }
        let (mut src, mut dst, mut sources) = (Vec::new(), Vec::new(), 0);
        for part in parts {
            for (from, to) in part.pairs(ctx)? {
                memory::push(&mut src, sources + from)?;
                memory::push(&mut dst, to)?;
            }
            sources += part.sources();
        }
        let (src, dst) = (Indices::from_slice(&src, sources)?, Indices::from_slice(&dst, targets)?);
        Ok(Self::new(sources, Some(src), targets, Some(dst)))
    }

    /// The composition of the gather `src`, from `sources` inputs, and then this remap.
    pub fn after(&self, ctx: &Context, sources: usize, src: Positions) -> Result<Self> {
        let src = match self.source().listed(ctx)? {
            Some(own) => src.listed(ctx, sources)?.take(ctx, &own)?.into(),
            None => src,
        };
        Ok(Self::between(sources, src, self.targets(), self.target().positions.clone()))
    }

    #[inline]
    fn source(&self) -> &Side {
        &self.sides[usize::from(self.flipped)]
    }

    #[inline]
    fn target(&self) -> &Side {
        &self.sides[usize::from(!self.flipped)]
    }

    /// The length of the input axis.
    #[inline]
    pub fn sources(&self) -> usize {
        self.source().size
    }

    /// The length of the output axis.
    #[inline]
    pub fn targets(&self) -> usize {
        self.target().size
    }

    /// Every `(src[k], dst[k])`.
    pub fn pairs(&self, ctx: &Context) -> Result<impl Iterator<Item = (usize, usize)> + use<>> {
        let (src, dst) = (self.source().listed(ctx)?, self.target().listed(ctx)?);
        let pair = move |k| (at_or_identity(src.as_ref(), k), at_or_identity(dst.as_ref(), k));
        Ok((0..self.source().positions.len()).map(pair))
    }

    /// `dst`, unless it lists all targets in order.
    pub fn destinations(&self, ctx: &Context) -> Result<Option<Indices>> {
        self.target().listed(ctx)
    }

    /// The target of each source, for a plan that reads every source once.
    pub fn target_of_each(&self, ctx: &Context) -> Result<Indices> {
        if self.source().is_all() {
            return self.target().positions.listed(ctx, self.targets());
        }
        with_width!(self.targets(), I => {
            let mut targets = memory::zeroed::<I>(self.sources())?;
            self.pairs(ctx)?.for_each(|(from, to)| targets[from] = I::new(to));
            Ok(I::share(targets))
        })
    }

    /// The offsets of the segments, if this remap is known to sum consecutive segments of its
    /// input.
    pub fn segment_offsets(&self) -> Option<&Indices> {
        match &self.target().positions {
            Positions::Repeats(offsets) if self.source().is_all() => Some(offsets),
            _ => None,
        }
    }

    /// The flags of the targets, if this remap copies all sources in order to flagged targets.
    pub fn target_flags(&self) -> Option<&Bits> {
        match &self.target().positions {
            Positions::Flagged(flags) if self.source().is_all() => Some(flags),
            _ => None,
        }
    }

    /// The slot for data that a front end attaches to this remap.
    pub fn memo(&self) -> Memo {
        self.target().memo.get_or_init(Memo::default).clone()
    }

    /// Whether `dst` lists all targets in order, so that nothing is summed.
    pub fn is_gather(&self) -> bool {
        self.target().is_all()
    }

    /// Whether it only copies its input.
    pub fn is_identity(&self) -> bool {
        self.sides.iter().all(Side::is_all)
    }

    /// The adjoint: this remap with sources and targets swapped.
    #[must_use]
    pub fn transposed(&self) -> Self {
        Self { flipped: !self.flipped, ..self.clone() }
    }

    /// This remap for a constructor, which must keep the sign of a −0.0 that it adds to no other
    /// value.
    pub fn keeping_zero_signs(&self) -> Self {
        Self { keeps_zero_signs: true, ..self.clone() }
    }

    /// Whether this is a gather of so few sources that reading them at any strides is quicker than
    /// first making the input contiguous.
    pub fn picks_few(&self) -> bool {
        self.targets() < self.sources() / 16 && self.is_gather()
    }

    /// `src`, as a list.
    pub fn origins(&self, ctx: &Context) -> Result<Indices> {
        self.source().positions.listed(ctx, self.sources())
    }

    /// Remaps `input`, read as `[outer, sources, inner]`, into `[outer, targets, inner]`.
    pub fn run(
        &self,
        ctx: &Context,
        outer: usize,
        inner: usize,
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
        if input.dtype() != out.dtype() {
            return Err(Error::dtype(
                "the input",
                input.dtype(),
                format!("{} is needed", out.dtype()),
            ));
        }
        if out.shape().contains(&0) {
            return Ok(());
        }
        let scatter = (!self.target().is_all()).then(|| self.target().scatter(ctx)).transpose()?;
        let (dtype, input, out) = (out.dtype(), input.bytes(), out.into_bytes());
        let (each_in, each_out) = (input.len() / outer, out.len() / outer);
        let work = self.source().positions.len() * inner.div_ceil(8) / 2 + each_out / 128 + 1;
        let (across, inside) = ctx.nest(outer, work);
        let members = across.split(outer, outer.saturating_mul(work));
        across
            .map(parts(out, members, each_out), |(members, out)| {
                members.zip(out.chunks_exact_mut(each_out)).try_for_each(|(member, out)| {
                    let input = &input[member * each_in..][..each_in];
                    self.member(&inside, scatter, dtype, inner, input, out)
                })
            })
            .map(drop)
    }

    fn member(
        &self,
        ctx: &Context,
        scatter: Option<&Scatter>,
        dtype: DType,
        inner: usize,
        input: &[u8],
        out: &mut [u8],
    ) -> Result<()> {
        let (src, item, mut gathered) = (&self.source().positions, inner * dtype.size(), None);
        let Some(scatter) = scatter else { return src.gather(ctx, input, item, out) };
        if !self.source().is_all() {
            let buffer = gathered.insert(Buffer::new(src.len(), item)?);
            src.gather(ctx, input, item, buffer.as_mut_slice())?;
        }
        let input = gathered.as_ref().map_or(input, Buffer::as_slice);
        with_element!(dtype, T => {
            // An empty slice of bytes need not be aligned.
            let input = bytemuck::try_cast_slice(input).unwrap_or_default();
            scatter.run::<T>(ctx, inner, input, bytemuck::cast_slice_mut(out))
        })?;
        if self.keeps_zero_signs && matches!(scatter, Scatter::Segments(_) | Scatter::Any(_)) {
            let targets = || self.target().positions.listed(ctx, self.targets());
            restore_zero_signs(dtype, targets, input, item, out)?;
        }
        Ok(())
    }
}

impl Weigh for Side {
    fn weigh(&self, scale: &mut Scale) {
        self.positions.weigh(scale);
        self.scatter.weigh(scale);
    }
}

impl Weigh for Remap {
    fn weigh(&self, scale: &mut Scale) {
        self.sides.weigh(scale);
    }
}
