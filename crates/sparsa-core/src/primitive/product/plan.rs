//! The trilinear primitives.

use std::sync::Arc;

use sparsa_base::array::{Input, Output};
use sparsa_base::cache::{Scale, Weigh};
use sparsa_base::element::{Complex32, Complex64, DType, Element, bf16, f16};
use sparsa_base::error::{Error, Result};
use sparsa_base::executor::{Context, parts};
use sparsa_base::simd::real::Real;
use sparsa_base::simd::{Vectorised, half};
use sparsa_base::{memory, shape, with_element};

use crate::dense::batch::over_members;
use crate::primitive::argmax::kernel::Selectors;
use crate::primitive::spgemm::SpgemmPlan;
use crate::primitive::spmm::kernel::sddmm::sddmm;
use crate::primitive::spmm::{CsrView, SpmmPlan, kernel as spmm};
use crate::program::DeviceForm;
use crate::program::device::NumberArray;

/// An operand of `Σ a · x · y`. In the product `Y = A @ X` they are what their names say.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// The values of the sparse matrix.
    A,
    /// The operand indexed by its columns.
    X,
    /// The operand indexed by its rows.
    Y,
}

impl Role {
    /// The roles in order.
    pub const ALL: [Self; 3] = [Self::A, Self::X, Self::Y];

    /// The other two roles, in order.
    pub fn others(self) -> [Self; 2] {
        match self {
            Self::A => [Self::X, Self::Y],
            Self::X => [Self::A, Self::Y],
            Self::Y => [Self::A, Self::X],
        }
    }
}

/// Which terms win.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Extreme {
    /// The greatest.
    Max,
    /// The least.
    Min,
}

/// An SpMM in which, for each row and feature, only the extreme terms count, in equal
/// shares. Which those are is decided by two constant *selectors*, in the roles `A` and `X`.
#[derive(Debug, Clone)]
pub struct ArgmaxPlan {
    /// Without blocks.
    pub(crate) plan: SpmmPlan,
    pub(crate) extreme: Extreme,
    /// How many unstored zeros compete in each row, if any do.
    pub(crate) zeros: Option<Arc<Vec<f64>>>,
}

impl ArgmaxPlan {
    /// How many unstored zeros compete in each row, for a device form.
    pub(crate) fn device_zeros(&self) -> NumberArray {
        let (memo, own) = (self.plan.memo(Some(self.extreme), self.zeros.as_ref()), self.clone());
        let read = move || memory::collected((0..own.plan.shape()[0]).map(|row| own.zeros(row)));
        NumberArray { memo, read: Box::new(read) }
    }

    /// How many unstored zeros compete in `row`.
    pub fn zeros(&self, row: usize) -> f64 {
        self.zeros.as_ref().map_or(0.0, |zeros| zeros[row])
    }
}

/// A form `Σ a · x · y`, linear in each operand. Leaving one out gives an array shaped like it.
///
/// Operands may have leading batch axes. These broadcast, and are summed where the output has size 1.
#[derive(Debug, Clone)]
pub enum Product {
    /// `a` is `[nnz]`, `x` is `[columns, width]` and `y` is `[rows, width]`.
    Spmm(SpmmPlan),
    /// Each operand is the `[nnz]` values of a sparse matrix.
    Spgemm(Arc<SpgemmPlan>),
    /// Shaped like `Spmm`, and followed by the selectors.
    Argmax(ArgmaxPlan),
}

/// An operand as members of a batch.
struct Members<'a, T> {
    batch: &'a [usize],
    len: usize,
    data: &'a [T],
}

impl<'a, T> Members<'a, T> {
    fn get(&self, member: usize) -> &'a [T] {
        &self.data[member * self.len..][..self.len]
    }
}

impl Product {
    /// The device form that computes the operand `omit`.
    pub(super) fn device_form(&self, omit: Role) -> DeviceForm {
        let omit = omit as usize;
        match self {
            Self::Spmm(plan) => {
                let [rows, columns] = plan.device_coordinates();
                DeviceForm::Spmm { rows, columns, omit }
            }
            Self::Spgemm(plan) => DeviceForm::Spgemm { terms: plan.clone().device_terms(), omit },
            Self::Argmax(argmax) => {
                let ([rows, columns], zeros) =
                    (argmax.plan.device_coordinates(), argmax.device_zeros());
                let reduction = if argmax.extreme == Extreme::Max { "amax" } else { "amin" };
                DeviceForm::Argmax { rows, columns, omit, reduction, zeros }
            }
        }
    }

    /// The place of each term in each operand: a slot, or a row of a dense one.
    pub(crate) fn terms(&self, ctx: &Context) -> Result<[Vec<i64>; 3]> {
        match self {
            Self::Spgemm(plan) => {
                sparsa_base::memory::check(plan.term_count() as f64, 48)?;
                Ok(plan.terms(ctx, 0, usize::MAX)?.0)
            }
            Self::Spmm(plan) | Self::Argmax(ArgmaxPlan { plan, .. }) => {
                let [rows, columns] = plan.coordinates()?;
                Ok([
                    sparsa_base::memory::collected((0..rows.len()).map(|slot| slot as i64))?,
                    columns,
                    rows,
                ])
            }
        }
    }

    fn member_shape(&self, role: Role, width: usize) -> Vec<usize> {
        match (self, role) {
            (Self::Spgemm(plan), _) => vec![plan.nnz(role)],
            (Self::Spmm(plan) | Self::Argmax(ArgmaxPlan { plan, .. }), Role::A) => vec![plan.nnz()],
            (Self::Spmm(plan) | Self::Argmax(ArgmaxPlan { plan, .. }), _) => {
                vec![plan.shape()[usize::from(role == Role::X)], width]
            }
        }
    }

    fn batch_of<'a>(&self, role: Role, width: usize, found: &'a [usize]) -> Result<&'a [usize]> {
        let member = self.member_shape(role, width);
        let refused =
            || Error::shape("an operand", found, format!("the plan needs {member:?} last"));
        found.strip_suffix(&member[..]).ok_or_else(refused)
    }

    fn members<'a, T: Element>(
        &self,
        role: Role,
        width: usize,
        input: &Input<'a>,
    ) -> Result<Members<'a, T>> {
        let batch = self.batch_of(role, width, input.shape())?;
        Ok(Members {
            batch,
            len: shape::count(&input.shape()[batch.len()..])?,
            data: input.as_slice()?,
        })
    }

    fn work(&self, width: usize) -> usize {
        match self {
            Self::Spgemm(plan) => plan.term_count(),
            Self::Spmm(plan) | Self::Argmax(ArgmaxPlan { plan, .. }) => {
                (plan.nnz() + plan.shape()[0]).saturating_mul(spmm::cost(width))
            }
        }
    }

    /// Computes the operand `omit`. `inputs` are the other two in the order of their roles, and
    /// then the selectors of [`Product::Argmax`]. All are of one accumulator type.
    pub fn run(&self, ctx: &Context, omit: Role, inputs: &[Input], out: Output) -> Result<()> {
        let needed = if matches!(self, Self::Argmax(_)) { 4 } else { 2 };
        if inputs.len() != needed {
            return Err(Error::value(
                "the number of operands",
                inputs.len(),
                format!("{needed} are needed"),
            ));
        }
        let (dtype, width) = (out.dtype(), inputs[1].shape().last().copied().unwrap_or(0));
        let refused =
            || Err(Error::dtype("an operand", dtype, "this product has no kernel for it"));
        match self {
            Self::Argmax(plan) if dtype == DType::I64 && omit == Role::Y => {
                // Integers have no derivatives, so the operands are the selectors.
                self.over_batch(
                    ctx,
                    (omit, width),
                    inputs,
                    out,
                    |ctx, [values, x], out: &mut [i64]| {
                        Selectors { plan, width, values, x }.extremes_one_by_one(ctx, out)
                    },
                )
            }
            Self::Argmax(plan) => {
                with_element!(dtype, T => self.argmax::<T>(ctx, plan, omit, width, inputs, out),
                [F32: f32, F64: f64], else refused())
            }
            Self::Spmm(plan) if half::is_supported(dtype) => {
                with_element!(dtype, X => self.half::<X>(ctx, plan, (omit, width), inputs, out),
                [F16: f16, BF16: bf16], else refused())
            }
            _ => with_element!(dtype, T => self.plain::<T>(ctx, omit, width, inputs, out),
                [F32: f32, F64: f64, C64: Complex32, C128: Complex64, I64: i64], else refused()),
        }
    }

    fn over_batch<T: Element, const N: usize>(
        &self,
        ctx: &Context,
        (omit, width): (Role, usize),
        inputs: &[Input],
        out: Output,
        body: impl Fn(&Context, [&[T]; N], &mut [T]) -> Result<()> + Sync,
    ) -> Result<()> {
        let roles = omit.others().into_iter().chain([Role::A, Role::X]);
        let operands = roles.zip(inputs).map(|(role, input)| self.members::<T>(role, width, input));
        let operands = operands.collect::<Result<Vec<_>>>()?;
        let batches: Vec<_> = operands.iter().map(|operand| operand.batch).collect();
        let batch = self.batch_of(omit, width, out.shape())?;
        // Empty operands take no memory, so their batch may be too long to walk.
        if operands.iter().any(|operand| operand.data.is_empty()) {
            return out.into_slice().map(|out| out.fill(T::zeroed()));
        }
        over_members(
            ctx,
            &batches,
            batch,
            self.work(width),
            out.into_slice()?,
            |ctx, numbers, out| {
                body(ctx, std::array::from_fn(|k| operands[k].get(numbers[k])), out)
            },
        )
    }

    fn plain<T: Vectorised>(
        &self,
        ctx: &Context,
        omit: Role,
        width: usize,
        inputs: &[Input],
        out: Output,
    ) -> Result<()> {
        self.over_batch(ctx, (omit, width), inputs, out, |ctx, [first, second], out: &mut [T]| {
            let plan = match self {
                Self::Spgemm(plan) => return plan.run(ctx, omit, [first, second], out),
                Self::Spmm(plan) | Self::Argmax(ArgmaxPlan { plan, .. }) => plan,
            };
            match (omit, plan.native()) {
                (Role::Y, (across, false)) | (Role::X, (across, true))
                    if spmm::transposed::serves(across, width) =>
                {
                    spmm::transposed::spmv(ctx, across.lanes, first, second, out)
                }
                (Role::Y, _) => spmm::spmm(ctx, plan.by_row(ctx)?, width, first, second, out),
                (Role::X, _) => spmm::spmm(ctx, plan.by_column(ctx)?, width, first, second, out),
                (Role::A, (rows, true)) => sddmm(ctx, rows, width, second, first, out),
                (Role::A, (cols, false)) => sddmm(ctx, cols, width, first, second, out),
            }
        })
    }

    /// Whether it has a kernel for 16-bit floats, for operands of these shapes. That rounds once, so it
    /// must add no partial results.
    pub(crate) fn takes_halves(
        &self,
        ctx: &Context,
        omit: Role,
        inputs: &[Input],
        out: &[usize],
    ) -> Result<bool> {
        let (Self::Spmm(plan), width) = (self, inputs[1].shape().last().copied().unwrap_or(0))
        else {
            return Ok(false);
        };
        let batch = |role: Role, shape| self.batch_of(role, width, shape);
        let [first, second] =
            [0, 1].map(|input| batch(omit.others()[input], inputs[input].shape()));
        let is_summed =
            shape::count(&shape::broadcast(first?, second?)?)? > shape::count(batch(omit, out)?)?;
        Ok(width > 1
            && !is_summed
            && plan.native().0.block.len() == 1
            && plan.reading(ctx, omit)?.lanes.pieces()?.is_none())
    }

    fn half<X: Element<Accumulator = f32>>(
        &self,
        ctx: &Context,
        plan: &SpmmPlan,
        (omit, width): (Role, usize),
        inputs: &[Input],
        out: Output,
    ) -> Result<()> {
        let CsrView { lanes, block } = plan.reading(ctx, omit)?;
        if block.len() > 1 {
            return Err(Error::dtype("an operand", X::DTYPE, "blocks have no kernel for it"));
        }
        self.over_batch(ctx, (omit, width), inputs, out, |ctx, [first, second], out: &mut [X]| {
            let [x, y] = if plan.native().1 { [first, second] } else { [second, first] };
            match omit {
                Role::A => {
                    spmm::drive::<X, f32, false, true>(ctx, lanes, width, [&[], x, y], &mut [], out)
                }
                _ => spmm::drive::<X, f32, true, false>(
                    ctx,
                    lanes,
                    width,
                    [first, second, &[]],
                    out,
                    &mut [],
                ),
            }
        })
    }

    fn argmax<T: Real>(
        &self,
        ctx: &Context,
        plan: &ArgmaxPlan,
        omit: Role,
        width: usize,
        inputs: &[Input],
        out: Output,
    ) -> Result<()> {
        self.over_batch(
            ctx,
            (omit, width),
            inputs,
            out,
            |ctx, [first, second, values, x], out: &mut [T]| {
                let selectors = Selectors { plan, width, values, x };
                match omit {
                    Role::Y => selectors.product(ctx, [first, second], out),
                    Role::A => selectors.gradients(ctx, [&[], first, second], [out, &mut []]),
                    Role::X => selectors.gradients(ctx, [first, &[], second], [&mut [], out]),
                }
            },
        )
    }

    /// Both gradients of `y = a @ x`: `[da, dx]` from `[a, x, dy]`.
    /// A large SpMM that broadcasts nothing takes one pass over the entries, and an argmax finds its
    /// winners once.
    pub fn gradients(
        &self,
        ctx: &Context,
        [a, x, dy]: [Input; 3],
        [da, dx]: [Output; 2],
    ) -> Result<()> {
        let width = x.shape().last().copied().unwrap_or(0);
        let shapes = [a.shape(), x.shape(), dy.shape(), da.shape(), dx.shape()];
        let roles = [Role::A, Role::X, Role::Y, Role::A, Role::X];
        let batches =
            roles.into_iter().zip(shapes).map(|(role, shape)| self.batch_of(role, width, shape));
        let batches = batches.collect::<Result<Vec<_>>>()?;
        let is_plain = batches.iter().all(|batch| *batch == batches[0])
            && [a, x, dy].iter().all(|operand| !operand.shape().contains(&0));
        let pays = |plan: &SpmmPlan| -> Result<bool> {
            Ok(width > 1
                && spmm::fusing_pays(ctx.isa, plan.by_column(ctx)?, width * a.dtype().size()))
        };
        if is_plain
            && matches!(a.dtype(), DType::F32 | DType::F64)
            && if let Self::Spmm(plan) = self {
                pays(plan)?
            } else {
                matches!(self, Self::Argmax(_))
            }
        {
            let (sizes, inputs) = ([shape::count(batches[0])?, width], [a, x, dy]);
            return match a.dtype() {
                DType::F32 => self.fused::<f32>(ctx, sizes, inputs, [da, dx]),
                _ => self.fused::<f64>(ctx, sizes, inputs, [da, dx]),
            };
        }
        let selectors: &[Input] = if matches!(self, Self::Argmax(_)) { &[a, x] } else { &[] };
        self.run(ctx, Role::A, &[&[x, dy], selectors].concat(), da)?;
        self.run(ctx, Role::X, &[&[a, dy], selectors].concat(), dx)
    }

    fn fused<T: Real>(
        &self,
        ctx: &Context,
        [members, width]: [usize; 2],
        inputs: [Input; 3],
        [da, dx]: [Output; 2],
    ) -> Result<()> {
        let operand = |role: Role| self.members::<T>(role, width, &inputs[role as usize]);
        let (a, x, dy) = (operand(Role::A)?, operand(Role::X)?, operand(Role::Y)?);
        let many = members >= 4 * ctx.executor.threads();
        let ranges =
            ctx.split(members, if many { members.saturating_mul(self.work(width)) } else { 0 });
        let inside = if ranges.len() > 1 { ctx.serial() } else { *ctx };
        let tasks = parts(da.into_slice::<T>()?, ranges.clone(), a.len).zip(parts(
            dx.into_slice::<T>()?,
            ranges,
            x.len,
        ));
        ctx.map(tasks, |((range, da), (_, dx))| {
            range.enumerate().try_for_each(|(k, member)| {
                let (da, dx) = (&mut da[k * a.len..][..a.len], &mut dx[k * x.len..][..x.len]);
                let (a, x, dy) = (a.get(member), x.get(member), dy.get(member));
                match self {
                    Self::Spmm(plan) => spmm::spmm_sddmm(
                        &inside,
                        plan.by_column(&inside)?,
                        width,
                        [a, dy, x],
                        dx,
                        da,
                    ),
                    Self::Argmax(plan) => Selectors { plan, width, values: a, x }.gradients(
                        &inside,
                        [a, x, dy],
                        [da, dx],
                    ),
                    Self::Spgemm(_) => unreachable!("its gradients are not fused"),
                }
            })
        })
        .map(drop)
    }
}

impl Weigh for Product {
    fn weigh(&self, scale: &mut Scale) {
        match self {
            Self::Spmm(plan) => plan.weigh(scale),
            Self::Spgemm(plan) => plan.weigh(scale),
            Self::Argmax(ArgmaxPlan { plan, zeros, .. }) => {
                (plan.clone(), zeros.clone()).weigh(scale)
            }
        }
    }
}
