//! Loops over elements: threaded, strided and broadcast.

use bytemuck::Pod;
use sparsa_base::element::Element;
use sparsa_base::error::Result;
use sparsa_base::executor::{Context, parts};
use sparsa_base::shape;
use sparsa_base::simd::{Vectorised, half};

/// The cost of an element that takes one vector instruction, in eighths of a unit of [`Context::grain`].
pub const CHEAP: usize = 1;
/// The cost of an element that takes a call into the mathematical library.
pub const COSTLY: usize = 32;

/// Calls `body` on pieces of `out` on all threads. Each piece is whole rows of `width`, and comes
/// with the index of its first row.
pub(super) fn in_pieces<T: Send>(
    ctx: &Context,
    out: &mut [T],
    width: usize,
    cost: usize,
    body: &(dyn Fn(usize, &mut [T]) + Sync),
) -> Result<()> {
    let work = out.len().saturating_mul(cost) / 8;
    if ctx.task_count(work) > 1 {
        let ranges = ctx.split(out.len() / width, work);
        ctx.map(parts(out, ranges, width), |(rows, out)| {
            body(rows.start, out);
            Ok(())
        })?;
    } else if !out.is_empty() {
        body(0, out);
    }
    Ok(())
}

/// An axis of the output, and how far one step along it moves in each input.
#[derive(Clone, Copy)]
pub(super) struct Axis<const N: usize> {
    pub size: usize,
    pub steps: [usize; N],
}

/// A strided iteration over an output and `N` inputs, as runs of elements along which each input
/// has a constant stride.
pub struct Runs<const N: usize> {
    /// The axes, innermost first. There is at least one, and adjacent axes are merged where the
    /// strides allow it.
    pub(super) axes: Vec<Axis<N>>,
}

impl<const N: usize> Runs<N> {
    /// The runs of a row-major output of this `shape`, for inputs with these `strides`.
    pub fn new(shape: &[usize], strides: [Vec<usize>; N]) -> Self {
        let mut axes: Vec<Axis<N>> = Vec::new();
        for (dim, &size) in shape.iter().enumerate().rev().filter(|(_, size)| **size != 1) {
            let steps = std::array::from_fn(|input| strides[input][dim]);
            match axes.last_mut() {
                Some(last) if last.steps.map(|step| step.saturating_mul(last.size)) == steps => {
                    last.size = last.size.saturating_mul(size);
                }
                _ => axes.push(Axis { size, steps }),
            }
        }
        if axes.is_empty() {
            axes.push(Axis { size: 1, steps: [0; N] });
        }
        Self { axes }
    }

    /// The runs for row-major inputs that broadcast to `shape`. Along a run each input has the
    /// stride 0 or 1.
    pub fn broadcast(shape: &[usize], inputs: [&[usize]; N]) -> Self {
        Self::new(shape, inputs.map(|input| shape::strides(&shape::padded(input, shape.len()))))
    }

    /// How far each input advances from one element of a run to the next.
    pub fn steps(&self) -> [usize; N] {
        self.axes[0].steps
    }

    /// Calls `body` on each run of `out`, with the place at which it starts in each input.
    pub fn fill<T: Send>(
        &self,
        ctx: &Context,
        out: &mut [T],
        cost: usize,
        body: &(dyn Fn([usize; N], &mut [T]) + Sync),
    ) -> Result<()> {
        in_pieces(ctx, out, 1, cost, &|first, mut out| {
            let (mut position, mut starts) = (vec![0; self.axes.len()], [0; N]);
            self.advance(&mut position, &mut starts, first);
            while !out.is_empty() {
                let len = out.len().min(self.axes[0].size - position[0]);
                let (run, rest) = out.split_at_mut(len);
                body(starts, run);
                self.advance(&mut position, &mut starts, len);
                out = rest;
            }
        })
    }

    fn advance(&self, position: &mut [usize], starts: &mut [usize; N], mut carry: usize) {
        for (axis, at) in self.axes.iter().zip(position) {
            let (old, sum) = (*at, *at + carry);
            (carry, *at) = match sum {
                _ if sum < axis.size => (0, sum),
                _ if sum == axis.size => (1, 0),
                _ => (sum / axis.size, sum % axis.size),
            };
            for (start, step) in starts.iter_mut().zip(axis.steps) {
                *start = *start + *at * step - old * step;
            }
            if carry == 0 {
                break;
            }
        }
    }
}

/// `out = f(input)`, where an element costs `cost`.
pub fn map<T: Pod + Sync, U: Send>(
    ctx: &Context,
    input: &[T],
    out: &mut [U],
    cost: usize,
    f: impl Fn(T) -> U + Sync,
) -> Result<()> {
    in_pieces(ctx, out, 1, cost, &|first, out| {
        out.iter_mut().zip(&input[first..]).for_each(|(out, &x)| *out = f(x));
    })
}

/// `out = f(left, right)`, where the inputs broadcast as `runs` says.
pub fn zip<T: Pod + Sync, U: Send>(
    ctx: &Context,
    (runs, [left, right]): (&Runs<2>, [&[T]; 2]),
    out: &mut [U],
    cost: usize,
    f: impl Fn(T, T) -> U + Sync,
) -> Result<()> {
    let steps = runs.steps();
    runs.fill(ctx, out, cost, &|[i, j], out: &mut [U]| {
        let (xs, ys, x, y) = (&left[i..], &right[j..], left[i], right[j]);
        match steps {
            [0, _] => out.iter_mut().zip(ys).for_each(|(out, &y)| *out = f(x, y)),
            [_, 0] => out.iter_mut().zip(xs).for_each(|(out, &x)| *out = f(x, y)),
            _ => {
                for ((out, &x), &y) in out.iter_mut().zip(xs).zip(ys) {
                    *out = f(x, y);
                }
            }
        }
    })
}

/// Converts between a type and that of its sums, on all threads. 16-bit floats take [`half::convert`]
/// where the processor has it.
pub fn convert<X, Y, T>(ctx: &Context, input: &[X], out: &mut [Y]) -> Result<()>
where
    X: Element<Accumulator = T>,
    Y: Element<Accumulator = T>,
    T: Vectorised,
{
    let shares = ctx.split(input.len(), input.len() / 8);
    ctx.map(parts(out, shares, 1), |(share, out)| {
        if [X::DTYPE, Y::DTYPE].into_iter().all(|own| own == T::DTYPE || half::is_supported(own)) {
            half::convert(ctx.isa, &input[share], out);
        } else {
            out.iter_mut().zip(&input[share]).for_each(|(out, x)| *out = Y::narrow(x.widen()));
        }
        Ok(())
    })
    .map(drop)
}
