//! Forward and backward substitution.

use sparsa_base::error::Result;
use sparsa_base::executor::Context;
use sparsa_core::field::Field;

use crate::matrix::Matrix;
use crate::square::entries;

/// Which triangle a matrix fills. It stores nothing in the other.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Triangle {
    pub upper: bool,
    /// Whether the diagonal is ones, and not stored.
    pub unit: bool,
}

/// Solves for the columns of the row-major `b`, with the matrix or its transpose.
pub(super) fn solve<T: Field>(
    ctx: &Context,
    (matrix, triangle): (Matrix<T>, Triangle),
    transposed: bool,
    b: &[T],
    x: &mut [T],
) -> Result<()> {
    let (rows, order) = (matrix.square.rows(transposed)?, matrix.square.order());
    let (width, backward) = (b.len() / order, triangle.upper != transposed);
    x.copy_from_slice(b);
    for step in 0..order {
        if step % (1 << 16) == 0 {
            ctx.check_interrupt()?;
        }
        let row = if backward { order - 1 - step } else { step };
        let (before, rest) = x.split_at_mut(row * width);
        let (own, after) = rest.split_at_mut(width);
        let (solved, first) = if backward { (&*after, row + 1) } else { (&*before, 0) };
        let mut pivot = if triangle.unit { T::one() } else { T::ZERO };
        for (column, slot) in entries(rows, row) {
            let value = matrix.values[slot];
            if column == row {
                pivot = value;
            } else {
                let solved = &solved[(column - first) * width..][..width];
                own.iter_mut().zip(solved).for_each(|(own, &solved)| *own -= value * solved);
            }
        }
        if pivot == T::ZERO {
            return Err(matrix.singular(format!("its diagonal is zero in row {row}")));
        }
        own.iter_mut().for_each(|own| *own = own.over(pivot));
    }
    Ok(())
}
