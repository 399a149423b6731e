//! Kernels that move elements without reading them.

use bytemuck::Pod;
use sparsa_core::shape;

use super::Array;
use super::runs::{Axis, CHEAP, Runs, in_pieces};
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

/// The side of a tile that a transposition keeps in cache.
const TILE: usize = 32;

impl Array {
    pub fn permute(&self, order: &[usize]) -> Result<Self> {
        let (shape, strides) = (shape::select(self.shape(), order), shape::strides(self.shape()));
        self.copy(&shape, &Runs::new(&shape, [shape::select(&strides, order)]))
    }

    pub fn expand(&self, shape: &[usize]) -> Result<Self> {
        self.copy(shape, &Runs::broadcast(shape, [self]))
    }

    fn copy(&self, shape: &[usize], runs: &Runs<1>) -> Result<Self> {
        with_word!(self.dtype(), T => {
            Self::build(self.dtype(), shape, |out| copy::<T>(runs, self.slice(), out))
        })
    }

    /// `parts` have one type, and the sizes of `shape` except along `axis`.
    pub fn concat(parts: &[&Self], axis: usize, shape: &[usize]) -> Result<Self> {
        Self::build(parts[0].dtype(), shape, |out: &mut [u8]| {
            if out.is_empty() {
                return Ok(());
            }
            let rows = shape::count(&shape[..axis])?;
            let (width, mut start) = (out.len() / rows, 0);
            for bytes in parts.iter().map(|part| part.slice::<u8>()).filter(|b| !b.is_empty()) {
                let own = bytes.len() / rows;
                for (out, row) in out.chunks_exact_mut(width).zip(bytes.chunks_exact(own)) {
                    out[start..start + own].copy_from_slice(row);
                }
                start += own;
            }
            Ok(())
        })
    }

    /// `yes` where this boolean array is true and `no` elsewhere, with broadcasting.
    pub fn select(&self, yes: &Self, no: &Self) -> Result<Self> {
        let shape = shape::broadcast(&shape::broadcast(self.shape(), yes.shape())?, no.shape())?;
        let runs = Runs::broadcast(&shape, [self, yes, no]);
        with_word!(yes.dtype(), T => Self::build(yes.dtype(), &shape, |out| {
            select::<T>(&runs, self.slice(), [yes.slice(), no.slice()], out)
        }))
    }
}

fn copy<T: Pod + Send + Sync>(runs: &Runs<1>, input: &[T], out: &mut [T]) -> Result<()> {
    if let [Axis { size: width, steps: [step @ (2..)] }, Axis { steps: [1], .. }] = runs.axes[..] {
        return transpose(input, [width, step], out);
    }
    let [step] = runs.steps();
    runs.fill(out, CHEAP, &|[start], out: &mut [T]| match step {
        0 => out.fill(input[start]),
        1 => out.copy_from_slice(&input[start..][..out.len()]),
        _ => out.iter_mut().zip(input[start..].iter().step_by(step)).for_each(|(o, &x)| *o = x),
    })
}

/// Transposes an input of `rows` by `cols`.
fn transpose<T: Pod + Send + Sync>(
    input: &[T],
    [rows, cols]: [usize; 2],
    out: &mut [T],
) -> Result<()> {
    in_pieces(out, rows, 4 * CHEAP, &|first, out| {
        for (col, band) in (first..).step_by(TILE).zip(out.chunks_mut(TILE * rows)) {
            for top in (0..rows).step_by(TILE) {
                for (col, line) in (col..).zip(band.chunks_exact_mut(rows)) {
                    for (row, out) in (top..).zip(line[top..].iter_mut().take(TILE)) {
                        *out = input[row * cols + col];
                    }
                }
            }
        }
    })
}

fn select<T: Pod + Send + Sync>(
    runs: &Runs<3>,
    flags: &[u8],
    [yes, no]: [&[T]; 2],
    out: &mut [T],
) -> Result<()> {
    let steps = runs.steps();
    let pick = |flag: u8, yes: T, no: T| if flag != 0 { yes } else { no };
    runs.fill(out, 2 * CHEAP, &|[i, j, k], out: &mut [T]| {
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
