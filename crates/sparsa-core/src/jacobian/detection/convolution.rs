//! The dependence rule of convolutions and their transposes, and so of pooling.

use sparsa_base::error::{Error, Result};
use sparsa_base::executor::Context;
use sparsa_base::{memory, shape};

use crate::dependence::{Factor, Ids, Sets};

/// How a convolution moves along one axis.
#[derive(Debug, Clone, Copy)]
pub struct Window {
    /// The distance between windows.
    pub stride: usize,
    /// The zeros before the input.
    pub padding: i64,
    /// The distance between the taps of the kernel.
    pub dilation: usize,
    /// The distance between the elements of the input.
    pub input_dilation: usize,
}

/// The form `Σ x · w · y` of an input `[batch, channels, …]`, a kernel `[outputs, channels of a group,
/// …]` and an output `[batch, outputs, …]`.
#[derive(Debug, Clone)]
pub struct Convolution<'a> {
    /// The input, the kernel and the output.
    pub operands: [Factor<'a>; 3],
    /// A window for each spatial axis.
    pub windows: &'a [Window],
}

/// The terms along one axis, each as its offset in the three operands.
type Terms = Vec<[usize; 3]>;

impl Convolution<'_> {
    /// The terms along the batch, the channels and each window.
    fn axes(&self) -> Result<Vec<Terms>> {
        let [x, w, y] = self.operands.map(|operand| operand.shape);
        let rank = self.windows.len() + 2;
        let fits = [x, w, y].iter().all(|shape| shape.len() == rank)
            && x[0] == y[0]
            && w[0] == y[1]
            && self.windows.iter().all(|window| window.input_dilation > 0);
        let groups = fits.then(|| x[1].checked_div(w[1]).unwrap_or(1));
        let Some(groups) = groups.filter(|&groups| groups > 0 && w[0] % groups == 0) else {
            return Err(Error::mismatch(x, w, "they must be an input and its kernel"));
        };
        let [sx, sw, sy] = [x, w, y].map(shape::strides);
        let mut axes =
            vec![memory::collected((0..x[0]).map(|n| [n * sx[0], 0, n * sy[0]]))?, Terms::new()];
        for (output, c) in (0..w[0]).flat_map(|output| (0..w[1]).map(move |c| (output, c))) {
            let channel = output / (w[0] / groups) * w[1] + c;
            memory::push(
                &mut axes[1],
                [channel * sx[1], output * sw[0] + c * sw[1], output * sy[1]],
            )?;
        }
        for (axis, window) in (2..).zip(self.windows) {
            let taps = (0..y[axis]).flat_map(|place| (0..w[axis]).map(move |tap| (place, tap)));
            let terms = taps.filter_map(|(place, tap)| {
                let at = (place * window.stride + tap * window.dilation) as i64 - window.padding;
                let (at, gap) = (usize::try_from(at).ok()?, window.input_dilation);
                (at % gap == 0 && at / gap < x[axis])
                    .then(|| [at / gap * sx[axis], tap * sw[axis], place * sy[axis]])
            });
            axes.push(memory::gathered(terms)?);
        }
        Ok(axes)
    }
}

/// Calls `visit` with every sum of `start` and one term from each of the `axes`.
fn each_term(axes: &[&[[usize; 3]]], start: [usize; 3], visit: &mut impl FnMut([usize; 3])) {
    let Some((first, rest)) = axes.split_first() else { return visit(start) };
    for term in *first {
        each_term(rest, [0, 1, 2].map(|role| start[role] + term[role]), visit);
    }
}

impl Sets {
    /// The operand number `omit` of a convolution, from the other two.
    pub fn convolved(&mut self, ctx: &Context, form: &Convolution, omit: usize) -> Result<Ids> {
        form.operands.iter().try_for_each(Factor::check)?;
        let (mut axes, shape) = (form.axes()?, form.operands[omit].shape);
        axes.iter_mut().for_each(|terms| terms.sort_unstable_by_key(|term| term[omit]));
        let (strides, others) = (shape::strides(shape), [(omit + 1) % 3, (omit + 2) % 3]);
        let work = axes.iter().fold(1usize, |work, terms| work.saturating_mul(terms.len()));
        self.tabulate(ctx, (shape, work), &|place, found| {
            let along = |axis: usize| place / strides[axis].max(1) % shape[axis] * strides[axis];
            let own = axes.iter().enumerate().map(|(axis, terms)| {
                // The kernel has no batch, and both of its first axes are channels.
                let offset = match (omit, axis) {
                    (1, 0) => 0,
                    (1, 1) => along(0) + along(1),
                    _ => along(axis),
                };
                let rest = &terms[terms.partition_point(|term| term[omit] < offset)..];
                &rest[..rest.partition_point(|term| term[omit] == offset)]
            });
            each_term(&own.collect::<Vec<_>>(), [0; 3], &mut |at| {
                for [own, other] in [others, [others[1], others[0]]] {
                    let ids = form.operands[own]
                        .ids
                        .filter(|_| form.operands[other].counts_at(at[other]));
                    found.extend(ids.map(|ids| ids.items[at[own]]));
                }
            });
        })
    }
}
