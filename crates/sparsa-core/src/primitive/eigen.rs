//! Eigenpairs and their derivatives.
//!
//! The rules are those of an invariant subspace, `A V = M V Λ` with `Vᴴ M V = I`, where `Λ` has a block for
//! each cluster of equal eigenvalues. That is smooth to any order. Only the last step, to single values and
//! vectors, may have no derivative, and [`Repeated`] decides that. Arrays are `[…, matrices, rows, k]`.

use std::sync::Arc;

use super::{Inputs, Primitive, Site, filling};
use crate::array::Output;
use crate::cache::{Scale, Weigh};
use crate::dense::Arithmetic::{Add, Div, Mul, Sub};
use crate::error::Result;
use crate::executor::Context;
use crate::linalg::{Eigen, Repeated, gauge, separated};
use crate::plan::Role;
use crate::program::{Builder, Residuals, Type, Var};

type Linear = Option<Var>;

/// Linear expressions, in which `None` is zero.
struct Terms<'a>(&'a mut Builder);

impl Terms<'_> {
    fn times(&mut self, left: Option<&Var>, right: Option<&Var>) -> Result<Linear> {
        left.zip(right).map(|(left, right)| self.0.matmul([left, right], [false; 2])).transpose()
    }

    /// `leftᴴ right`.
    fn inner(&mut self, left: Option<&Var>, right: Option<&Var>) -> Result<Linear> {
        let left = left.map(|left| self.0.conj(left));
        left.as_ref()
            .zip(right)
            .map(|(left, right)| self.0.matmul([left, right], [true, false]))
            .transpose()
    }

    /// `Σ plus − Σ minus`.
    fn sum<const P: usize, const M: usize>(
        &mut self,
        plus: [Linear; P],
        minus: [Linear; M],
    ) -> Result<Linear> {
        let mut sum = None;
        let negated: Vec<_> = minus.iter().flatten().map(|term| self.0.negate(term)).collect();
        plus.into_iter()
            .flatten()
            .chain(negated)
            .try_for_each(|term| self.0.accumulate(&mut sum, term))?;
        Ok(sum)
    }

    /// `Λ C − C Λ`.
    fn commutator(&mut self, values: Option<&Var>, other: Option<&Var>) -> Result<Linear> {
        let (first, second) = (self.times(values, other)?, self.times(other, values)?);
        self.sum([first], [second])
    }

    /// The Hermitian part of the matrix with these `values`, times `x`.
    fn apply(&mut self, eigen: &Eigen, values: Option<&Var>, x: Option<&Var>) -> Result<Linear> {
        let Some((values, x)) = values.zip(x) else { return Ok(None) };
        let (lead, last) = x.shape.split_at(x.shape.len() - 3);
        let (b, flat) = (&mut *self.0, x.reshaped([lead, &[last[0] * last[1], last[2]]].concat()));
        let conjugated = b.conj(values);
        let [own, image] = [(Role::Y, values), (Role::X, &conjugated)].map(|(role, values)| {
            b.product(eigen.product(), role, [values, &flat], flat.shape.clone())
        });
        let twice = b.arithmetic(Add, &own, &image)?;
        Ok(Some(b.scaled(&twice, 0.5)?.reshaped(&x.shape[..])))
    }

    /// `dA X − dM X Λ`, and `dM X`.
    fn moved(
        &mut self,
        eigen: &Eigen,
        tangents: &[Linear],
        x: &Var,
        values: &Var,
    ) -> Result<[Linear; 2]> {
        let [by_a, by_m] = [0, 1].map(|k| self.apply(eigen, tangents[k].as_ref(), Some(x)));
        let (by_a, by_m) = (by_a?, by_m?);
        let weighted = self.times(by_m.as_ref(), Some(values))?;
        Ok([self.sum([by_a], [weighted])?, by_m])
    }

    /// A step whose last input is `rhs`, and whose output is like that.
    fn solved(&mut self, primitive: impl Primitive, others: &[Var], rhs: Linear) -> Linear {
        rhs.map(|rhs| {
            self.0.step(
                primitive,
                &others.iter().chain([&rhs]).collect::<Vec<_>>(),
                rhs.shape.clone(),
            )
        })
    }
}

/// The reverse rule of a Hermitian solve for its last input, and otherwise the transposed forward rule.
fn hermitian_vjp(
    primitive: impl Primitive,
    b: &mut Builder,
    site: Site,
    given: &[Linear],
    wanted: &[bool],
) -> Result<Vec<Linear>> {
    let last = wanted.len() - 1;
    if wanted[..last].contains(&true) {
        return b.transposed_jvp(&primitive, site, given, wanted);
    }
    let conjugated = given[0].as_ref().map(|given| b.conj(given));
    let solved = Terms(b).solved(primitive, &site.inputs[..last], conjugated);
    Ok([vec![None; last], vec![solved.map(|solved| b.conj(&solved))]].concat())
}

/// From `a` and `m`: `Λ`, `V`, the flags of equal and of cut values, and the state.
impl Primitive for Eigen {
    fn name(&self) -> &'static str {
        "eigsh"
    }

    fn run(&self, ctx: &Context, inputs: Inputs, outputs: Vec<Output>) -> Result<Residuals> {
        Self::run(self, ctx, inputs.arrays, inputs.residuals, outputs)
    }

    /// With `G = dA V − dM V Λ`, the tangent of `V` is `V C` less what [`Beside`] makes of `G`. Between
    /// clusters `C Λ − Λ C = Vᴴ G`, and within one `C = −Vᴴ dM V / 2`.
    fn jvp(&self, b: &mut Builder, site: Site, tangents: &[Linear]) -> Result<Vec<Linear>> {
        let (t, [values, vectors, same, _, state]) = (&mut Terms(b), site.outputs) else {
            unreachable!("it has five outputs")
        };
        let [moved, by_m] = t.moved(self, tangents, vectors, values)?;
        let (projected, stretch) =
            (t.inner(Some(vectors), moved.as_ref())?, t.inner(Some(vectors), by_m.as_ref())?);
        let mut blocks = |matrix: &Linear| {
            matrix.as_ref().map(|matrix| t.0.gate(true, same, matrix)).transpose()
        };
        let (rates, stretch) = (blocks(&projected)?, blocks(&stretch)?);
        let within = stretch.map(|stretch| t.0.scaled(&stretch, -0.5)).transpose()?;
        let (turn, between) = (
            t.commutator(Some(values), within.as_ref())?,
            t.solved(Between, &[values.clone(), same.clone()], projected),
        );
        let mixing = t.sum([within, between], [])?;
        let inside = t.times(Some(vectors), mixing.as_ref())?;
        let outside = t.solved(
            Beside(self.clone()),
            &[site.inputs, &[values.clone(), vectors.clone(), state.clone()]].concat(),
            moved,
        );
        Ok(vec![t.sum([rates, turn], [])?, t.sum([inside], [outside])?])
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
        self.solver.weigh(scale);
    }
}

/// From `Λ`, the flags and `H`: the `C` with `C Λ − Λ C = H` between the clusters.
#[derive(Debug, Clone, Copy)]
struct Between;

impl Primitive for Between {
    fn name(&self) -> &'static str {
        "between_clusters"
    }

    fn run(&self, ctx: &Context, inputs: Inputs, outputs: Vec<Output>) -> Result<Residuals> {
        filling(outputs, |out| separated(ctx, &[2, 0, 1].map(|k| inputs.arrays[k]), out))
    }

    fn jvp(&self, b: &mut Builder, site: Site, tangents: &[Linear]) -> Result<Vec<Linear>> {
        let t = &mut Terms(b);
        let turn = t.commutator(tangents[0].as_ref(), Some(&site.outputs[0]))?;
        let rhs = t.sum([tangents[2].clone(), turn], [])?;
        Ok(vec![t.solved(Self, &site.inputs[..2], rhs)])
    }

    fn vjp(
        &self,
        b: &mut Builder,
        site: Site,
        given: &[Linear],
        wanted: &[bool],
    ) -> Result<Vec<Linear>> {
        hermitian_vjp(Self, b, site, given, wanted)
    }

    fn broadcasts(&self) -> bool {
        true
    }
}

/// From `a`, `m`, `Λ`, `V`, the state and `G`: the `Y` with `Vᴴ M Y = 0` and `A Y − M Y Λ = G − M V Vᴴ G`.
#[derive(Debug, Clone)]
struct Beside(Eigen);

impl Primitive for Beside {
    fn name(&self) -> &'static str {
        "beside_vectors"
    }

    fn run(&self, ctx: &Context, inputs: Inputs, outputs: Vec<Output>) -> Result<Residuals> {
        filling(outputs, |out| {
            self.0.solve_beside(ctx, inputs.states, [inputs.arrays[3], inputs.arrays[4]], out)
        })
    }

    fn jvp(&self, b: &mut Builder, site: Site, tangents: &[Linear]) -> Result<Vec<Linear>> {
        let (t, y, [_, m, values, vectors, _, rhs]) =
            (&mut Terms(b), &site.outputs[0], site.inputs)
        else {
            unreachable!("it has six inputs")
        };
        let [dm, dvalues, dvectors] = [1, 2, 3].map(|k| tangents[k].as_ref());
        let ([moved, dm_y], m_y) =
            (t.moved(&self.0, tangents, y, values)?, t.apply(&self.0, Some(m), Some(y))?);
        let duals = [t.apply(&self.0, dm, Some(vectors))?, t.apply(&self.0, Some(m), dvectors)?];
        let (duals, parts) = (t.sum(duals, [])?, t.inner(Some(vectors), Some(rhs))?);
        let (shifted, projected) =
            (t.times(m_y.as_ref(), dvalues)?, t.times(duals.as_ref(), parts.as_ref())?);
        let rhs = t.sum([tangents[5].clone(), shifted], [moved, projected])?;
        let outside = t.solved(self.clone(), &site.inputs[..5], rhs);
        let overlaps = [t.inner(dvectors, m_y.as_ref())?, t.inner(Some(vectors), dm_y.as_ref())?];
        let overlap = t.sum(overlaps, [])?;
        let inside = t.times(Some(vectors), overlap.as_ref())?;
        Ok(vec![t.sum([outside], [inside])?])
    }

    fn vjp(
        &self,
        b: &mut Builder,
        site: Site,
        given: &[Linear],
        wanted: &[bool],
    ) -> Result<Vec<Linear>> {
        hermitian_vjp(self.clone(), b, site, given, wanted)
    }

    fn broadcasts(&self) -> bool {
        true
    }
}

impl Repeated {
    /// This step on `array`, with the flags of `site`.
    fn on(self, b: &mut Builder, flags: &[Var], array: &Var, other: Option<&Var>) -> Var {
        let (mut shape, rows) = (array.shape.clone(), array.shape.len() - 2);
        shape[rows] = match self {
            Self::Values | Self::Rates | Self::EqualRates => 1,
            Self::Weights => shape[rows + 1],
            Self::Vectors | Self::Turns | Self::Invariant => shape[rows],
        };
        b.step(self, &std::iter::once(array).chain(flags).chain(other).collect::<Vec<_>>(), shape)
    }
}

impl Primitive for Repeated {
    fn name(&self) -> &'static str {
        "repeated"
    }

    fn run(&self, ctx: &Context, inputs: Inputs, outputs: Vec<Output>) -> Result<Residuals> {
        filling(outputs, |out| Self::run(*self, ctx, inputs.arrays, out))
    }

    fn jvp(&self, b: &mut Builder, site: Site, tangents: &[Linear]) -> Result<Vec<Linear>> {
        let (flags, Some(tangent)) = (&site.inputs[1..3], &tangents[0]) else {
            return Ok(vec![None]);
        };
        Ok(vec![Some(match self {
            Self::Values => Self::Rates.on(b, flags, tangent, None),
            // Rates that differ have no derivative, so this adds a zero that refuses them.
            Self::Rates => {
                let [first, second] = [&site.inputs[0], tangent]
                    .map(|array| Self::EqualRates.on(b, flags, array, None));
                let zero = b.arithmetic(Sub, &first, &first)?;
                b.arithmetic(Add, &second, &zero)?
            }
            Self::EqualRates | Self::Weights => self.on(b, flags, tangent, None),
            Self::Vectors | Self::Turns => {
                let earlier = Some(&site.inputs[3]).filter(|_| *self == Self::Turns);
                earlier.into_iter().chain(&tangents[3]).fold(tangent.clone(), |tangent, rates| {
                    Self::Turns.on(b, flags, &tangent, Some(rates))
                })
            }
            Self::Invariant => tangent.clone(),
        })])
    }

    fn vjp(
        &self,
        b: &mut Builder,
        site: Site,
        given: &[Linear],
        _: &[bool],
    ) -> Result<Vec<Linear>> {
        let (flags, Some(given)) = (&site.inputs[1..3], &given[0]) else { return Ok(Vec::new()) };
        Ok(vec![Some(match self {
            Self::Values | Self::Rates | Self::EqualRates => {
                Self::Weights.on(b, flags, given, None)
            }
            Self::Weights => Self::EqualRates.on(b, flags, given, None),
            Self::Vectors => Self::Invariant.on(b, flags, given, Some(&site.inputs[0])),
            Self::Turns => {
                let spoilt = self.on(b, flags, given, Some(&site.inputs[3]));
                b.gate(true, given, &spoilt)?
            }
            Self::Invariant => given.clone(),
        })])
    }

    fn broadcasts(&self) -> bool {
        true
    }
}

impl Builder {
    /// The `[…, matrices, 1, k]` eigenvalues and the `[…, matrices, rows, k]` vectors, from the values of `A`
    /// and `M`.
    pub(crate) fn eigenpairs(&mut self, eigen: Eigen, pencil: &[Var; 2]) -> Result<[Var; 2]> {
        let (lead, [count, order], k) =
            (&pencil[0].shape[..pencil[0].shape.len() - 1], eigen.sizes(), eigen.request.k);
        let types = [k, order, k, 1].map(|rows| Type::Values([lead, &[count, rows, k]].concat()));
        let made = self.call(Arc::new(eigen), pencil, [&types[..], &[Type::State]].concat());
        // The weighted sum of each vector is positive. This factor is 1, and keeps that so under a change.
        let weights = self
            .constant(Arc::new(gauge(order)?), [&vec![1; lead.len() + 2][..], &[order]].concat());
        let sums = self.matmul([&weights, &made[1]], [false; 2])?;
        let conjugated = self.conj(&sums);
        let square = self.arithmetic(Div, &conjugated, &sums)?;
        let phase = self.sqrt(&square);
        let (flags, vectors) = (&made[2..4], self.arithmetic(Mul, &made[1], &phase)?);
        Ok([
            Repeated::Values.on(self, flags, &made[0], None),
            Repeated::Vectors.on(self, flags, &vectors, Some(&made[0])),
        ])
    }
}
