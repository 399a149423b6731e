//! The primitives of simple eigenpairs, with their derivative rules.
//!
//! With the left vector `y`, for which `yᵀ v = 1`, and the reduced resolvent `S` of `A − λ I`:
//! `dλ = yᵀ dA v`, `dv = −S dA v` and `dy = −Sᵀ dAᵀ y`. That leaves the scale of `v` to the caller. Values are
//! `[…, matrices, 1, k]`, and vectors `[…, matrices, rows, k]`.

use std::sync::Arc;

use sparsa_base::array::{Input, Output};
use sparsa_base::cache::{Scale, Weigh};
use sparsa_base::element::Complex64 as C;
use sparsa_base::error::{Error, Result, SolverError, named};
use sparsa_base::executor::Context;
use sparsa_base::memory;
use sparsa_core::dense::over_members;
use sparsa_core::field::{Field, all_finite, largest, with_field};
use sparsa_core::primitive::product::{Product, Role};
use sparsa_core::program::{Builder, Inputs, Primitive, Residuals, Site, State, Var, filling};

use super::pairs::Pairs;
use super::plan::EigsOptions;
use crate::eigen::terms::{Linear, Terms};
use crate::matrix::square::SquarePattern;
use crate::matrix::stack::MatrixStack;
use crate::matrix::view::Matrix;

/// The eigenpairs of every matrix in a batch: the state that the derivatives reuse.
struct Spectra {
    key: (u64, EigsOptions),
    values: Vec<C>,
    /// `None` for a matrix that failed and is forgiven.
    pairs: Vec<Option<Pairs>>,
}

impl State for Spectra {}

impl Weigh for Spectra {
    fn weigh(&self, scale: &mut Scale) {
        let vectors: usize =
            self.pairs.iter().flatten().map(|own| own.balance.len() * own.are_simple.len()).sum();
        scale.add((2 * vectors + 16 * self.values.len()) * size_of::<C>());
    }
}

/// From the values of `A`, computes `λ`, `v` and the state.
#[derive(Debug, Clone)]
pub(super) struct RightPairs {
    pub stack: Arc<MatrixStack>,
    pub options: EigsOptions,
}

/// From the values of `A` and the outputs of [`RightPairs`], computes `y`. It has zeros for a repeated value.
#[derive(Debug, Clone)]
struct LeftVectors(RightPairs);

/// From the inputs of [`LeftVectors`], `y` and `g`, computes `S g`, or with the flag `Sᵀ g`.
#[derive(Debug, Clone)]
struct Resolvent(RightPairs, bool);

/// From the inputs of [`LeftVectors`] and `g`, copies `g`. It fails unless the columns of repeated values are
/// zero.
#[derive(Debug, Clone)]
struct OnlySimple(RightPairs);

/// Computes a column of an output from the pairs of a matrix, the number of a pair, and a column of the last input.
type Column<'a> =
    dyn Fn(&Context, &Pairs, &SquarePattern, usize, Vec<C>) -> Result<Vec<C>> + Sync + 'a;

impl RightPairs {
    fn spectra(&self, ctx: &Context, input: Input, given: &Residuals) -> Result<Arc<Spectra>> {
        let (values, precision) = with_field!(input.dtype(), T => {
            Ok((memory::collected(input.as_slice::<T>()?.iter().map(|own| own.to_complex()))?, <T as Field>::EPSILON))
        })?;
        let (key, count) = ((self.stack.pattern, self.options), self.stack.count_in(input)?);
        let serves =
            |own: &Arc<Spectra>| (own.key, own.pairs.len()) == (key, count) && own.values == values;
        if let Some(found) = given.of_type().find(serves) {
            return Ok(found);
        }
        let (outside, inside) = ctx.nest(count, 256 * values.len() / count.max(1));
        let pairs = outside.map(0..count, |number| {
            let matrix: Matrix<C> = self.stack.matrix(&values, number, count);
            match Pairs::new(&inside, matrix, self.options, precision) {
                Err(error) if self.options.on_failure.forgives(&error) => Ok(None),
                found => found.map(Some),
            }
        })?;
        Ok(Arc::new(Spectra { key, values, pairs }))
    }

    /// Fills `out` column by column. The third input is `v`, whose batch is that of the state.
    fn by_columns(
        &self,
        ctx: &Context,
        inputs: Inputs,
        out: Output,
        column: &Column,
    ) -> Result<()> {
        let spectra = inputs.states.of_type::<Spectra>().next().expect("the pairs are an input");
        let (given, k, count) =
            (inputs.arrays[inputs.arrays.len() - 1], self.options.k, self.stack.squares.len());
        let batches =
            [inputs.arrays[2], given].map(|input| &input.shape()[..input.shape().len() - 3]);
        let (batch, len) = (&out.shape()[..out.shape().len() - 3], self.stack.order * k);
        with_field!(out.dtype(), T => {
            let given = given.as_slice::<T>()?;
            over_members(ctx, &batches, batch, 256 * len, out.into_slice::<T>()?, |ctx, numbers, out| {
                for (place, (out, square)) in out.chunks_exact_mut(len).zip(&self.stack.squares).enumerate() {
                    let given = &given[(numbers[1] * count + place) * len..][..len];
                    let (outside, inside) = ctx.nest(k, 256 * square.slots.len());
                    let columns = spectra.pairs[numbers[0] * count + place].as_ref().map(|pairs| outside.map(0..k, |j| {
                        let own = memory::collected(given[j..].iter().step_by(k).map(|own| own.to_complex()))?;
                        column(&inside, pairs, square, j, own)
                    }));
                    match columns {
                        Some(Ok(columns)) => (0..len).for_each(|at| out[at] = columns[at % k][at / k].cast()),
                        Some(Err(error)) if !self.options.on_failure.forgives(&error) => return Err(error),
                        _ => out.fill(<T as Field>::nan()),
                    }
                }
                Ok(())
            })
        })
    }

    fn filled(
        &self,
        ctx: &Context,
        inputs: Inputs,
        outputs: Vec<Output>,
        column: &Column,
    ) -> Result<Residuals> {
        named("eigs", || filling(outputs, |out| self.by_columns(ctx, inputs, out, column)))
    }

    /// The matrix with these `values`, or its transpose, times `x`.
    fn times(&self, b: &mut Builder, values: &Linear, transposed: bool, x: &Var) -> Linear {
        let (lead, last) = x.shape.split_at(x.shape.len() - 3);
        let flat = x.reshaped([lead, &[last[0] * last[1], last[2]]].concat());
        let (product, role) =
            (Product::Spmm(self.stack.whole.clone()), if transposed { Role::X } else { Role::Y });
        Some(
            b.product(product, role, [values.as_ref()?, &flat], flat.shape.clone())
                .reshaped(&x.shape[..]),
        )
    }

    /// `−S g`, or `−Sᵀ g`, where `known` are the first five inputs of a [`Resolvent`].
    fn correction(
        &self,
        t: &mut Terms,
        known: &[Var],
        transposed: bool,
        g: Linear,
    ) -> Result<Linear> {
        let solved = t.solved(Resolvent(self.clone(), transposed), known, g);
        t.sum([], [solved])
    }
}

fn no_derivative() -> Error {
    Error::no_derivative(
        "an eigenvalue is repeated, or nearly so; for a Hermitian matrix eigsh differentiates the sum of such values",
    )
}

impl Primitive for RightPairs {
    fn name(&self) -> &'static str {
        "eigs"
    }

    fn run(&self, ctx: &Context, inputs: Inputs, outputs: Vec<Output>) -> Result<Residuals> {
        let (k, Ok([values, vectors])) = (self.options.k, <[Output; 2]>::try_from(outputs)) else {
            unreachable!("it has two arrays")
        };
        named("eigs", || {
            if !values.dtype().is_complex() {
                return Err(Error::dtype(
                    "A",
                    values.dtype(),
                    "it must be converted to a complex type",
                ));
            }
            let spectra = self.spectra(ctx, inputs.arrays[0], inputs.residuals)?;
            with_field!(values.dtype(), T => {
                let (values, vectors) = (values.into_slice::<T>()?, vectors.into_slice::<T>()?);
                let outputs = values.chunks_exact_mut(k).zip(vectors.chunks_exact_mut(self.stack.order * k));
                for ((values, vectors), pairs) in outputs.zip(&spectra.pairs) {
                    if let Some(own) = pairs {
                        values.iter_mut().enumerate().for_each(|(j, out)| *out = (own.value(j) / own.scale).cast());
                        for (row, out) in vectors.chunks_exact_mut(k).enumerate() {
                            let each = out.iter_mut().zip(&own.found.vectors);
                            each.for_each(|(out, vector)| *out = (vector[row] * own.balance[row]).cast());
                        }
                        let overflow = SolverError::Overflow { member: own.member }.into();
                        match all_finite(values) {
                            true => continue,
                            false if !self.options.on_failure.forgives(&overflow) => return Err(overflow),
                            false => {}
                        }
                    }
                    values.iter_mut().chain(vectors).for_each(|out| *out = <T as Field>::nan());
                }
                Ok([spectra as Arc<dyn State>].into_iter().collect())
            })
        })
    }

    fn jvp(&self, b: &mut Builder, site: Site, tangents: &[Linear]) -> Result<Vec<Linear>> {
        let (mut known, right) = ([site.inputs, site.outputs].concat(), &site.outputs[1]);
        let left = b.step(LeftVectors(self.clone()), &Vec::from_iter(&known), right.shape.clone());
        let (moved, t) = (self.times(b, &tangents[0], false, right), &mut Terms(b));
        let terms = t.each(Some(&left), moved.as_ref())?;
        // The check must see `dA v` in forward mode, and the cotangent of `λ` in reverse mode.
        let [moved, terms] =
            [moved, terms].map(|own| t.solved(OnlySimple(self.clone()), &known, own));
        let unseen = t.sum([moved.clone()], [moved.clone()])?;
        let terms = t.sum([terms, unseen], [])?;
        known.push(left);
        Ok(vec![t.column_sums(terms), self.correction(t, &known, false, moved)?])
    }

    fn vjp(
        &self,
        b: &mut Builder,
        site: Site,
        given: &[Linear],
        wanted: &[bool],
    ) -> Result<Vec<Linear>> {
        b.transposed_jvp(self, site, &given[..2], wanted)
    }

    fn weigh(&self, scale: &mut Scale) {
        self.stack.weigh(scale);
    }
}

impl Primitive for LeftVectors {
    fn name(&self) -> &'static str {
        "left_vectors"
    }

    fn run(&self, ctx: &Context, inputs: Inputs, outputs: Vec<Output>) -> Result<Residuals> {
        // One column would search while the others do the same, so search first.
        let spectra = inputs.states.of_type::<Spectra>().next().expect("the pairs are an input");
        let each = spectra.pairs.iter().zip(self.0.stack.squares.iter().cycle());
        let (outside, inside) = ctx.nest(spectra.pairs.len(), 256 * self.0.stack.whole.nnz());
        outside.map(each, |(pairs, square)| {
            Ok(pairs.as_ref().map(|own| own.left(&inside, square).is_ok()))
        })?;
        self.0.filled(ctx, inputs, outputs, &|ctx, pairs, square, j, _| {
            memory::collected(
                pairs.left(ctx, square)?[j]
                    .iter()
                    .zip(&pairs.balance)
                    .map(|(own, scale)| own / scale),
            )
        })
    }

    fn jvp(&self, b: &mut Builder, site: Site, tangents: &[Linear]) -> Result<Vec<Linear>> {
        let moved = self.0.times(b, &tangents[0], true, &site.outputs[0]);
        Ok(vec![self.0.correction(
            &mut Terms(b),
            &[site.inputs, site.outputs].concat(),
            true,
            moved,
        )?])
    }

    fn vjp(
        &self,
        b: &mut Builder,
        site: Site,
        given: &[Linear],
        wanted: &[bool],
    ) -> Result<Vec<Linear>> {
        b.transposed_jvp(self, site, given, wanted)
    }

    fn broadcasts(&self) -> bool {
        true
    }
}

impl Primitive for OnlySimple {
    fn name(&self) -> &'static str {
        "only_simple"
    }

    fn run(&self, ctx: &Context, inputs: Inputs, outputs: Vec<Output>) -> Result<Residuals> {
        self.0.filled(ctx, inputs, outputs, &|_, pairs, _, j, given| match pairs.are_simple[j]
            || largest(&given) == 0.0
        {
            true => Ok(given),
            false => Err(no_derivative()),
        })
    }

    fn jvp(&self, b: &mut Builder, site: Site, tangents: &[Linear]) -> Result<Vec<Linear>> {
        Ok(vec![Terms(b).solved(self.clone(), &site.inputs[..4], tangents[4].clone())])
    }

    fn vjp(
        &self,
        b: &mut Builder,
        site: Site,
        given: &[Linear],
        _: &[bool],
    ) -> Result<Vec<Linear>> {
        Ok(vec![
            None,
            None,
            None,
            None,
            Terms(b).solved(self.clone(), &site.inputs[..4], given[0].clone()),
        ])
    }

    fn broadcasts(&self) -> bool {
        true
    }
}

impl Primitive for Resolvent {
    fn name(&self) -> &'static str {
        "resolvent"
    }

    fn run(&self, ctx: &Context, inputs: Inputs, outputs: Vec<Output>) -> Result<Residuals> {
        self.0.filled(ctx, inputs, outputs, &|ctx, pairs, square, j, mut g| {
            let size = largest(&g);
            let weights =
                || pairs.balance.iter().map(|&scale| if self.1 { scale } else { scale.recip() });
            if !all_finite(&g) {
                g.fill(<C as Field>::nan());
            } else if size > 0.0 && !pairs.are_simple[j] {
                return Err(no_derivative());
            } else if size > 0.0 {
                g.iter_mut().zip(weights()).for_each(|(own, weight)| *own = *own / size * weight);
                g = pairs.resolvent(ctx, square, (j, self.1), g)?;
                g.iter_mut()
                    .zip(weights())
                    .for_each(|(own, weight)| *own *= size * pairs.scale / weight);
            }
            Ok(g)
        })
    }

    /// With `x = S g`, the tangent is `S (dg − dA x + dλ x − dv yᵀ g) − v dyᵀ x`.
    fn jvp(&self, b: &mut Builder, site: Site, tangents: &[Linear]) -> Result<Vec<Linear>> {
        let ([right, left], x) = (if self.1 { [4, 2] } else { [2, 4] }, &site.outputs[0]);
        let (moved, t) = (self.0.times(b, &tangents[0], self.1, x), &mut Terms(b));
        let mut along = |across: Option<&Var>, own: &Var, direction: Option<&Var>| {
            let terms = t.each(across, Some(own))?;
            let parts = t.column_sums(terms);
            t.each(direction, parts.as_ref())
        };
        let turned = along(Some(&site.inputs[left]), &site.inputs[5], tangents[right].as_ref())?;
        let inside = along(tangents[left].as_ref(), x, Some(&site.inputs[right]))?;
        let shifted = t.each(Some(x), tangents[1].as_ref())?;
        let rhs = t.sum([tangents[5].clone(), shifted], [moved, turned])?;
        let outside = t.solved(self.clone(), &site.inputs[..5], rhs);
        Ok(vec![t.sum([outside], [inside])?])
    }

    fn vjp(
        &self,
        b: &mut Builder,
        site: Site,
        given: &[Linear],
        wanted: &[bool],
    ) -> Result<Vec<Linear>> {
        if wanted[..5].contains(&true) {
            return b.transposed_jvp(self, site, given, wanted);
        }
        let solved =
            Terms(b).solved(Self(self.0.clone(), !self.1), &site.inputs[..5], given[0].clone());
        Ok([vec![None; 5], vec![solved]].concat())
    }

    fn broadcasts(&self) -> bool {
        true
    }
}
