//! The linear system of a step, `(Jᵀ H J + Λ) δ = g`, with diagonal `H` and `Λ`.

use std::sync::{Arc, OnceLock};

use sparsa_base::array::{Input, Output};
use sparsa_base::cache::{Scale, Weigh};
use sparsa_base::error::Result;
use sparsa_base::executor::Context;
use sparsa_base::indices::Indices;
use sparsa_base::memory;
use sparsa_base::pattern::Lanes;
use sparsa_core::primitive::product::{Product, Role};
use sparsa_core::primitive::spgemm::SpgemmPlan;
use sparsa_core::primitive::spmm::SpmmPlan;

use crate::direct::methods::{Cholesky, DirectMethod, Ldl};
use crate::direct::scaled::ScaledFactors;
use crate::matrix::csr::Csr;
use crate::matrix::error::keep_numerical;
use crate::matrix::square::{SquarePattern, get_or_try_init};
use crate::matrix::vectors::add;
use crate::matrix::view::Matrix;

/// The normal equations are used if they can have at most this many times the entries of the Jacobian.
const GROWTH: usize = 64;

/// The pattern of a Jacobian, with those of its systems. Each is made on first use.
#[derive(Debug)]
pub(super) struct Patterns {
    pub jacobian: SpmmPlan,
    /// `Kᵀ K`, where `K` is the Jacobian above a diagonal.
    normal: OnceLock<(SquarePattern, Product)>,
    /// `[· J; Jᵀ ·]`, with the slots of the first diagonal, `J`, `Jᵀ` and the second diagonal in turn.
    augmented: OnceLock<SquarePattern>,
}

impl Weigh for Patterns {
    fn weigh(&self, scale: &mut Scale) {
        self.jacobian.weigh(scale);
        self.augmented.get().iter().for_each(|own| own.weigh(scale));
        if let Some((square, product)) = self.normal.get() {
            square.weigh(scale);
            product.weigh(scale);
        }
    }
}

/// The factors of a system.
pub(super) struct System<'a> {
    square: &'a SquarePattern,
    values: Vec<f64>,
    factors: ScaledFactors<f64>,
    /// The first diagonal, if the system is augmented.
    balance: Option<f64>,
}

impl Patterns {
    pub fn new(jacobian: SpmmPlan) -> Self {
        Self { jacobian, normal: OnceLock::new(), augmented: OnceLock::new() }
    }

    fn normal(&self, ctx: &Context, lanes: &Lanes) -> Result<&(SquarePattern, Product)> {
        get_or_try_init(&self.normal, || {
            let (rows, width, len) = (lanes.count(), lanes.extent(), lanes.len());
            let start = |row: usize| lanes.offsets().at(row.min(rows)) + row.saturating_sub(rows);
            let column = |at: usize| if at < len { lanes.indices().at(at) } else { at - len };
            let arrays = [
                Indices::from_fn(rows + width + 1, len + width, start)?,
                Indices::from_fn(len + width, len + width, column)?,
            ];
            let stacked = SpmmPlan::from_rows(Lanes::new(ctx, arrays, width)?);
            let (product, terms) = SpgemmPlan::symbolic(ctx, &stacked.transposed(), &stacked)?;
            let (slots, product) = (0..product.len(), SpmmPlan::from_rows(product));
            let plan = SpgemmPlan::new([stacked.transposed(), stacked, product.clone()], terms);
            Ok((SquarePattern::new(product, slots), Product::Spgemm(Arc::new(plan))))
        })
    }

    fn augmented(&self, ctx: &Context, lanes: &Lanes) -> Result<&SquarePattern> {
        get_or_try_init(&self.augmented, || {
            let (rows, width, len) = (lanes.count(), lanes.extent(), lanes.len());
            let owners =
                memory::gathered((0..rows).flat_map(|row| lanes.range(row).map(move |_| row)))?;
            let entry = |at: usize| [owners[at], rows + lanes.indices().at(at)];
            SquarePattern::of(ctx, rows + width, rows + width + 2 * len, |slot| {
                match slot.checked_sub(rows) {
                    None => [slot; 2],
                    Some(at) if at < len => entry(at),
                    Some(at) if at < 2 * len => [1, 0].map(|axis| entry(at - len)[axis]),
                    Some(at) => [rows + at - 2 * len; 2],
                }
            })
        })
    }

    /// Factorises the system with this `jacobian`, the square roots of `H`, and the diagonal `Λ`, whose
    /// typical size is `damping`. The normal equations are the faster, unless a row is dense, but they square the
    /// condition number, and so are not `precise`. `None` if the factorisation fails.
    pub fn factorize(
        &self,
        ctx: &Context,
        jacobian: &Csr<f64>,
        [roots, diagonal]: [&[f64]; 2],
        damping: f64,
        precise: bool,
    ) -> Result<Option<System<'_>>> {
        let (lanes, [rows, width]) = (jacobian.lanes(), jacobian.shape());
        let mut weighted = memory::reserved(lanes.len() + width)?;
        (0..rows).for_each(|row| {
            weighted.extend(jacobian.values[lanes.range(row)].iter().map(|own| own * roots[row]))
        });
        let squares = (0..rows)
            .fold(0usize, |sum, row| sum.saturating_add(lanes.range(row).len().saturating_pow(2)));
        let (square, values, balance) =
            if precise || squares.min(width.saturating_pow(2)) > GROWTH * lanes.len() {
                let (balance, mut values) = (
                    damping.sqrt().clamp(1e-10, 1.0),
                    memory::reserved(rows + width + 2 * lanes.len())?,
                );
                values.resize(rows, balance);
                values.extend(
                    weighted
                        .iter()
                        .chain(&weighted)
                        .copied()
                        .chain(diagonal.iter().map(|own| -own / balance)),
                );
                (self.augmented(ctx, lanes)?, values, Some(balance))
            } else {
                let (square, product) = self.normal(ctx, lanes)?;
                weighted.extend(diagonal.iter().map(|own| own.sqrt()));
                let (mut values, lens) =
                    (memory::zeroed(square.slots.len())?, [[weighted.len()], [square.slots.len()]]);
                product.run(
                    ctx,
                    Role::Y,
                    &[Input::new(&weighted, &lens[0])?; 2],
                    Output::new(&mut values, &lens[1])?,
                )?;
                (square, values, None)
            };
        let matrix = Matrix { square, values: &values, member: None };
        let made = if balance.is_some() {
            Ldl.first_factors(ctx, matrix)
        } else {
            Cholesky.first_factors(ctx, matrix)
        };
        Ok(keep_numerical(made)?.ok().flatten().map(|factors| System {
            square,
            values,
            factors,
            balance,
        }))
    }
}

impl System<'_> {
    /// The `δ` for the right-hand side `g`.
    pub fn solve(&self, ctx: &Context, g: &[f64]) -> Result<Vec<f64>> {
        let (order, mut x) = (self.square.order(), memory::zeroed(self.square.order())?);
        let Some(balance) = self.balance else {
            return self.factors.substitute(ctx, false, g, &mut x).map(|()| x);
        };
        let (mut residual, mut change, mut image) =
            (memory::zeroed(order)?, memory::zeroed(order)?, memory::zeroed(order)?);
        add(&mut residual[order - g.len()..], -1.0 / balance, g);
        // The pivots of an indefinite matrix may be poor, so refine once.
        for _ in 0..2 {
            self.factors.substitute(ctx, false, &residual, &mut change)?;
            add(&mut x, 1.0, &change);
            Matrix { square: self.square, values: &self.values, member: None }
                .apply(ctx, false, &change, &mut image)?;
            add(&mut residual, -1.0, &image);
        }
        Ok(x.split_off(order - g.len()))
    }
}
