//! The derivative rules of eigenpairs.
//!
//! The rules are those of an invariant subspace, `A V = M V Λ` with `Vᴴ M V = I`, where `Λ` has a
//! block for each cluster of close eigenvalues. That is smooth to any order. Only the last step, to
//! individual values and vectors, may have no derivative, and [`Repeated`] decides that. Arrays are
//! `[…, matrices, rows, k]`. If `M` is indefinite, `Vᴴ M V` has signs on its diagonal, and each `Vᴴ` below
//! takes them too.

use std::sync::Arc;

use sparsa_base::array::Output;
use sparsa_base::cache::{Scale, Weigh};
use sparsa_base::error::Result;
use sparsa_base::executor::Context;
use sparsa_core::dense::Arithmetic::{Add, Div, Mul, Sub};
use sparsa_core::primitive::product::Role;
use sparsa_core::program::{Builder, Inputs, Primitive, Residuals, Site, Type, Var, filling};

use super::problem::phase_weights;
use super::repeated::{Repeated, solve_between_clusters};
use super::subspace::InvariantSubspace;
use super::terms::{Linear, Terms};

impl Terms<'_> {
    /// The Hermitian part of the matrix with these `values`, times `x`.
    fn apply(
        &mut self,
        eigen: &InvariantSubspace,
        values: Option<&Var>,
        x: Option<&Var>,
    ) -> Result<Linear> {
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
        eigen: &InvariantSubspace,
        tangents: &[Linear],
        x: &Var,
        values: &Var,
    ) -> Result<[Linear; 2]> {
        let [by_a, by_m] = [0, 1].map(|k| self.apply(eigen, tangents[k].as_ref(), Some(x)));
        let (by_a, by_m) = (by_a?, by_m?);
        let weighted = self.times(by_m.as_ref(), Some(values))?;
        Ok([self.sum([by_a], [weighted])?, by_m])
    }

    /// `J leftᴴ right`, where the diagonal `J = Vᴴ M V` has these `signs`.
    fn signed(&mut self, signs: &Var, left: Option<&Var>, right: Option<&Var>) -> Result<Linear> {
        let plain = self.inner(left, right)?;
        self.each(Some(signs), plain.as_ref())
    }
}

/// The reverse rule of a Hermitian solve. For the right-hand side alone it is the same solve;
/// otherwise it is the transposed forward rule.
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

/// The outputs are `Λ`, `V`, the three arrays that describe the clusters, the signs, and the state.
impl Primitive for InvariantSubspace {
    fn name(&self) -> &'static str {
        "eigsh"
    }

    fn run(&self, ctx: &Context, inputs: Inputs, outputs: Vec<Output>) -> Result<Residuals> {
        Self::run(self, ctx, inputs, outputs)
    }

    /// With `G = dA V − dM V Λ`, the tangent of `V` is `V C − Y`, where `Y` is the
    /// [`ComplementSolve`] of `G`. Between clusters `C Λ − Λ C = Vᴴ G`, and within a cluster
    /// `C = −Vᴴ dM V / 2`.
    fn jvp(&self, b: &mut Builder, site: Site, tangents: &[Linear]) -> Result<Vec<Linear>> {
        let (t, [values, vectors, same, _, gaps, signs, state]) = (&mut Terms(b), site.outputs)
        else {
            unreachable!("it has seven outputs")
        };
        let [moved, by_m] = t.moved(self, tangents, vectors, values)?;
        let (projected, stretch) = (
            t.signed(signs, Some(vectors), moved.as_ref())?,
            t.signed(signs, Some(vectors), by_m.as_ref())?,
        );
        let mut blocks = |matrix: &Linear| {
            matrix.as_ref().map(|matrix| t.0.gate(true, same, matrix)).transpose()
        };
        let (rates, stretch) = (blocks(&projected)?, blocks(&stretch)?);
        let within = stretch.map(|stretch| t.0.scaled(&stretch, -0.5)).transpose()?;
        let gaps = t.0.gate(false, same, gaps)?;
        let (turn, between) = (
            t.commutator(Some(values), within.as_ref())?,
            t.solved(BetweenClusters, &[values.clone(), gaps], projected),
        );
        let mixing = t.sum([within, between], [])?;
        let inside = t.times(Some(vectors), mixing.as_ref())?;
        let outside = t.solved(
            ComplementSolve(self.clone()),
            &[&site.inputs[..2], &[values, vectors, state, signs].map(Var::clone)].concat(),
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

    fn broadcasts(&self) -> bool {
        true
    }

    fn weigh(&self, scale: &mut Scale) {
        self.stack.weigh(scale);
    }
}

/// Solves the Sylvester equation `C Λ − Λ C = H` in the blocks between clusters. The inputs are
/// `Λ`, its gaps and `H`. The gaps keep the digits that are lost when the eigenvalues are rounded
/// to the working dtype.
#[derive(Debug, Clone, Copy)]
struct BetweenClusters;

impl Primitive for BetweenClusters {
    fn name(&self) -> &'static str {
        "between_clusters"
    }

    fn run(&self, ctx: &Context, inputs: Inputs, outputs: Vec<Output>) -> Result<Residuals> {
        filling(outputs, |out| solve_between_clusters(ctx, &[2, 1].map(|k| inputs.arrays[k]), out))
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

/// Solves `A Y − M Y Λ = G − M V Vᴴ G` for the `Y` with `Vᴴ M Y = 0`. The inputs are the values of
/// `A` and `M`, `Λ`, `V`, the state, the signs and `G`.
#[derive(Debug, Clone)]
struct ComplementSolve(InvariantSubspace);

impl Primitive for ComplementSolve {
    fn name(&self) -> &'static str {
        "complement_solve"
    }

    fn run(&self, ctx: &Context, inputs: Inputs, outputs: Vec<Output>) -> Result<Residuals> {
        filling(outputs, |out| {
            self.0.solve_in_complement(
                ctx,
                inputs.states,
                [inputs.arrays[3], inputs.arrays[5]],
                out,
            )
        })
    }

    fn jvp(&self, b: &mut Builder, site: Site, tangents: &[Linear]) -> Result<Vec<Linear>> {
        let (t, y, [_, m, values, vectors, _, signs, rhs]) =
            (&mut Terms(b), &site.outputs[0], site.inputs)
        else {
            unreachable!("it has seven inputs")
        };
        let [dm, dvalues, dvectors] = [1, 2, 3].map(|k| tangents[k].as_ref());
        let ([moved, dm_y], m_y) =
            (t.moved(&self.0, tangents, y, values)?, t.apply(&self.0, Some(m), Some(y))?);
        let duals = [t.apply(&self.0, dm, Some(vectors))?, t.apply(&self.0, Some(m), dvectors)?];
        let (duals, parts) = (t.sum(duals, [])?, t.signed(signs, Some(vectors), Some(rhs))?);
        let (shifted, projected) =
            (t.times(m_y.as_ref(), dvalues)?, t.times(duals.as_ref(), parts.as_ref())?);
        let rhs = t.sum([tangents[6].clone(), shifted], [moved, projected])?;
        let outside = t.solved(self.clone(), &site.inputs[..6], rhs);
        let overlaps = [
            t.signed(signs, dvectors, m_y.as_ref())?,
            t.signed(signs, Some(vectors), dm_y.as_ref())?,
        ];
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

/// Extracts the individual eigenvalues and vectors from `Λ`, the arrays of the clusters and `V`. It
/// is a single step because the cotangents of close vectors and of their values are checked
/// together.
#[derive(Debug, Clone, Copy)]
struct SinglePairs;

impl Primitive for SinglePairs {
    fn name(&self) -> &'static str {
        "single_pairs"
    }

    fn run(&self, ctx: &Context, inputs: Inputs, outputs: Vec<Output>) -> Result<Residuals> {
        let [values, same, statuses, gaps, vectors] = *inputs.arrays else {
            unreachable!("it has five inputs")
        };
        let steps = [(Repeated::Values, values), (Repeated::Vectors, vectors)];
        for ((step, array), out) in steps.into_iter().zip(outputs) {
            step.run(ctx, &[array, same, statuses, gaps], out)?;
        }
        Ok(Residuals::default())
    }

    fn jvp(&self, b: &mut Builder, site: Site, tangents: &[Linear]) -> Result<Vec<Linear>> {
        let [rates, rotation] = [Repeated::Rates, Repeated::Rotation]
            .map(|step| tangents[0].as_ref().map(|tangent| step.on(b, site, tangent, &[])));
        let t = &mut Terms(b);
        let turn = t.times(Some(&site.inputs[4]), rotation.as_ref())?;
        Ok(vec![rates, t.sum([tangents[4].clone(), turn], [])?])
    }

    fn vjp(
        &self,
        b: &mut Builder,
        site: Site,
        given: &[Linear],
        _: &[bool],
    ) -> Result<Vec<Linear>> {
        let weights =
            given[0].as_ref().map(|own| Repeated::Weights.on(b, site, own, &[&site.inputs[0]]));
        let others: Vec<_> = std::iter::once(&site.inputs[4]).chain(&given[0]).collect();
        let twist = given[1].as_ref().map(|own| Repeated::Twist.on(b, site, own, &others));
        Ok(vec![Terms(b).sum([weights, twist], [])?, None, None, None, given[1].clone()])
    }

    fn broadcasts(&self) -> bool {
        true
    }
}

impl Repeated {
    /// Adds this step on `array` and the extra inputs `others`, with the clusters of `site`.
    fn on(self, b: &mut Builder, site: Site, array: &Var, others: &[&Var]) -> Var {
        let (mut shape, rows) = (array.shape.clone(), array.shape.len() - 2);
        shape[rows] = match self {
            Self::Values | Self::Rates | Self::EqualRates => 1,
            Self::Even | Self::Unsplit | Self::Unused => 1,
            Self::Weights | Self::EqualWeights | Self::Twist => shape[rows + 1],
            Self::Vectors | Self::Turns | Self::Rotation | Self::UnknownRotation => shape[rows],
        };
        let inputs = std::iter::once(array).chain(&site.inputs[1..4]).chain(others.iter().copied());
        b.step(self, &inputs.collect::<Vec<_>>(), shape)
    }

    /// Adds this check of `array`, and expands its zeros to the shape of `like`.
    fn zeros(self, b: &mut Builder, site: Site, array: &Var, like: &Var) -> Linear {
        let row = self.on(b, site, array, &[]);
        Some(b.expand(&row, &like.shape))
    }
}

/// These rules omit the terms that divide by a gap inside a cluster. So each adds a check that
/// those terms vanish, whose result is zero.
impl Primitive for Repeated {
    fn name(&self) -> &'static str {
        "repeated"
    }

    fn run(&self, ctx: &Context, inputs: Inputs, outputs: Vec<Output>) -> Result<Residuals> {
        filling(outputs, |out| Self::run(*self, ctx, inputs.arrays, out))
    }

    fn is_constant(&self) -> bool {
        matches!(self, Self::Even | Self::Unsplit | Self::Unused)
    }

    fn jvp(&self, b: &mut Builder, site: Site, tangents: &[Linear]) -> Result<Vec<Linear>> {
        let (x, out, tangent) = (&site.inputs[0], &site.outputs[0], tangents[0].as_ref());
        let of_tangent =
            |b: &mut Builder, step: Self| tangent.map(|own| step.on(b, site, own, &[]));
        let terms = match self {
            Self::Rates => {
                let first = Self::EqualRates.on(b, site, x, &[]);
                [of_tangent(b, Self::EqualRates), Some(b.arithmetic(Sub, &first, &first)?)]
            }
            Self::EqualRates | Self::EqualWeights => [of_tangent(b, *self), None],
            Self::Weights => [of_tangent(b, Self::EqualWeights), Self::Even.zeros(b, site, x, out)],
            Self::Vectors | Self::Turns => {
                let earlier = Some(&site.inputs[4]).filter(|_| *self == Self::Turns);
                let turned =
                    |tangent: Var, rates: &Var| Self::Turns.on(b, site, &tangent, &[rates]);
                let rates = earlier.into_iter().chain(&tangents[4]);
                [tangent.cloned().map(|tangent| rates.fold(tangent, turned)), None]
            }
            Self::Rotation | Self::UnknownRotation => [of_tangent(b, Self::UnknownRotation), None],
            Self::Twist => [Some(x), tangent].map(|own| Self::Unused.zeros(b, site, own?, out)),
            Self::Values | Self::Even | Self::Unsplit | Self::Unused => [None, None],
        };
        Ok(vec![Terms(b).sum(terms, [])?])
    }

    fn vjp(
        &self,
        b: &mut Builder,
        site: Site,
        given: &[Linear],
        _: &[bool],
    ) -> Result<Vec<Linear>> {
        let (x, Some(given)) = (&site.inputs[0], &given[0]) else { return Ok(Vec::new()) };
        // The terms of the cotangent of the main input, and the check that becomes the cotangent of
        // the extra input.
        let (terms, check) = match self {
            Self::Rates => (
                [
                    Some(Self::EqualWeights.on(b, site, given, &[])),
                    Self::Unsplit.zeros(b, site, x, x),
                ],
                None,
            ),
            Self::EqualRates => ([Some(Self::EqualWeights.on(b, site, given, &[])), None], None),
            Self::Weights | Self::EqualWeights => {
                let check =
                    site.inputs.get(4).and_then(|values| Self::Even.zeros(b, site, x, values));
                ([Some(Self::EqualRates.on(b, site, given, &[])), None], check)
            }
            Self::Vectors => ([Some(given.clone()), None], None),
            Self::Turns => {
                let spoilt = self.on(b, site, given, &[&site.inputs[4]]);
                ([Some(b.gate(true, given, &spoilt)?), None], None)
            }
            Self::Rotation | Self::UnknownRotation => {
                ([Self::Unused.zeros(b, site, given, x), None], None)
            }
            Self::Twist => {
                let rotation = Self::Rotation.on(b, site, given, &[]);
                let turn = Terms(b).times(Some(&site.inputs[4]), Some(&rotation))?;
                ([turn, None], Self::Unused.zeros(b, site, x, &site.inputs[4]))
            }
            Self::Values | Self::Even | Self::Unsplit | Self::Unused => ([None, None], None),
        };
        let own = Terms(b).sum(terms, [])?;
        Ok(if check.is_some() { vec![own, None, None, None, check] } else { vec![own] })
    }

    fn broadcasts(&self) -> bool {
        true
    }
}

/// The `[…, matrices, 1, k]` eigenvalues and the `[…, matrices, rows, k]` vectors, from the inputs
/// of an [`InvariantSubspace`].
pub(super) fn eigenpairs(
    b: &mut Builder,
    eigen: InvariantSubspace,
    pencil: &[Var],
) -> Result<[Var; 2]> {
    let (lead, [count, order], k) =
        (&pencil[0].shape[..pencil[0].shape.len() - 1], eigen.sizes(), eigen.problem.k);
    let types = [[k, k], [order, k], [k, k], [1, k], [k, k], [k, 1]]
        .map(|own| Type::Values([lead, &[count], &own].concat()));
    let made = b.call(Arc::new(eigen), pencil, [&types[..], &[Type::State]].concat());
    let inputs = [0, 2, 3, 4, 1].map(|place| made[place].clone());
    let single = b.call(Arc::new(SinglePairs), &inputs, vec![types[3].clone(), types[1].clone()]);
    let vectors = with_fixed_phase(b, &single[1])?;
    let site = Site { inputs: &inputs, outputs: &single };
    Ok([single[0].clone(), Repeated::Vectors.on(b, site, &vectors, &[&made[0]])])
}

/// Multiplies `vectors` by the phases that make their weighted sums positive. Those are already 1, but their
/// derivatives keep the sums positive.
pub(super) fn with_fixed_phase(b: &mut Builder, vectors: &Var) -> Result<Var> {
    let (ndim, order) = (vectors.shape.len(), vectors.shape[vectors.shape.len() - 2]);
    let weights =
        b.constant(Arc::new(phase_weights(order)?), [&vec![1; ndim - 1][..], &[order]].concat());
    let sums = b.matmul([&weights, vectors], [false; 2])?;
    let conjugated = b.conj(&sums);
    let square = b.arithmetic(Div, &conjugated, &sums)?;
    let phase = b.sqrt(&square);
    b.arithmetic(Mul, vectors, &phase)
}
