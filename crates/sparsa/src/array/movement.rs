//! Kernels that move elements without reading them.

use bytemuck::Pod;
use sparsa_base::{Context, shape};
use sparsa_core::dense;
use sparsa_core::dense::{CHEAP, Runs};

use super::Array;
use crate::Result;

/// Evaluates `$body` with `$T` naming an integer as large as an element of `$dtype`.
macro_rules! with_word {
    ($dtype:expr, $T:ident => $body:expr) => {
        with_word!($dtype, $T => $body, 1: u8, 2: u16, 4: u32, 8: u64, _: u128)
    };
    ($dtype:expr, $T:ident => $body:expr, $($size:tt: $type:ty),+) => {
        match $dtype.size() {
            $($size => {
                type $T = $type;
                $body
            })+
        }
    };
}

impl Array {
    pub fn permute(&self, order: &[usize]) -> Result<Self> {
        self.copy(
            &shape::select(self.shape(), order),
            shape::select(&shape::strides(self.shape()), order),
        )
    }

    pub fn expand(&self, shape: &[usize]) -> Result<Self> {
        self.copy(shape, shape::strides(&shape::padded(self.shape(), shape.len())))
    }

    fn copy(&self, shape: &[usize], strides: Vec<usize>) -> Result<Self> {
        Self::compute(self.dtype(), shape, |out| {
            dense::copy(&Context::default(), self.slice(), strides, out)
        })
    }

    /// `parts` have one type, and the sizes of `shape` except along `axis`.
    pub fn concat(parts: &[&Self], axis: usize, shape: &[usize]) -> Result<Self> {
        let inputs = parts.iter().map(|part| part.input()).collect::<Result<Vec<_>>>()?;
        Self::compute(parts[0].dtype(), shape, |out| {
            dense::concat(&sparsa_base::Context::default(), &inputs, axis, out)
        })
    }

    /// `yes` where this boolean array is true and `no` elsewhere, with broadcasting.
    pub fn select(&self, yes: &Self, no: &Self) -> Result<Self> {
        let shape = shape::broadcast(&shape::broadcast(self.shape(), yes.shape())?, no.shape())?;
        let runs = Runs::broadcast(&shape, [self, yes, no].map(Self::shape));
        with_word!(yes.dtype(), T => Self::build(yes.dtype(), &shape, |out| {
            select::<T>(&runs, self.slice(), [yes.slice(), no.slice()], out)
        }))
    }
}

fn select<T: Pod + Send + Sync>(
    runs: &Runs<3>,
    flags: &[u8],
    [yes, no]: [&[T]; 2],
    out: &mut [T],
) -> Result<()> {
    let steps = runs.steps();
    let pick = |flag: u8, yes: T, no: T| if flag != 0 { yes } else { no };
    runs.fill(&Context::default(), out, 2 * CHEAP, &|[i, j, k], out: &mut [T]| {
        let (flags, yes, no) = (&flags[i..], &yes[j..], &no[k..]);
        let (first_yes, first_no, each) = (yes[0], no[0], out.iter_mut());
        match steps {
            [1, 1, 0] => {
                each.zip(flags).zip(yes).for_each(|((o, &f), &x)| *o = pick(f, x, first_no));
            }
            [1, 0, 1] => {
                each.zip(flags).zip(no).for_each(|((o, &f), &x)| *o = pick(f, first_yes, x));
            }
            [f, y, n] => each
                .enumerate()
                .for_each(|(at, out)| *out = pick(flags[at * f], yes[at * y], no[at * n])),
        }
    })
}
