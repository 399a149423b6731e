//! Calls: programs that know where they came from.
//!
//! A call is an operation by name, with its arguments and the structures of its operands, and then
//! any transforms. That much is stable from release to release, where the steps of a program are
//! not. So it is what a compiled or exported graph holds, as a [`Description`].

mod argument;
mod description;
mod inference;
mod registry;
#[cfg(test)]
mod tests;

use std::sync::Arc;

pub use argument::{Argument, Dims, Fault, FromArgument};
pub use description::{Description, Form};
pub use inference::{Inferred, Origin, Size};
use sparsa_base::cache::{Scale, Weigh};
use sparsa_base::error::{Result, named};
use sparsa_base::executor::Context;
use sparsa_base::pattern::{Held, Pattern};
use sparsa_base::structure::{Operand, Structure};
use sparsa_core::ops::{Assembly, Planned};
use sparsa_core::program::{Mode, Program, Signature, Transform, Transformed};

#[derive(Debug)]
enum Source {
    Operation {
        name: &'static str,
        arguments: Vec<Argument>,
        operands: Vec<Operand>,
    },
    /// It becomes the operation `assemble` only if it must be described.
    Assembly {
        assembly: Assembly,
        batch_dims: usize,
    },
}

#[derive(Debug)]
enum Node {
    Planned(Source, Planned),
    Transformed(Call, Transform, Transformed),
}

/// A program, with the operation and the transforms that made it. Cloning is cheap.
#[derive(Debug, Clone)]
pub struct Call(Arc<Node>);

/// A [`Planned`] as the cache of its first pattern holds it.
#[derive(Clone)]
struct Cached {
    /// With a dense result, which for a sparse one holds the batch shape.
    planned: Planned,
    /// The pattern and the dense shape of a sparse result.
    sparse: Option<(Held, Vec<usize>)>,
}

impl Cached {
    fn new(mut planned: Planned, patterns: &[&Pattern]) -> Self {
        let Operand::Sparse(Structure { pattern, batch, dense }) = planned.result else {
            return Self { planned, sparse: None };
        };
        planned.result = Operand::Dense(batch);
        Self { planned, sparse: Some((Held::new(&pattern, patterns), dense)) }
    }

    fn planned(self) -> Option<Planned> {
        let Some((held, dense)) = self.sparse else { return Some(self.planned) };
        let structure =
            Structure { pattern: held.get()?, batch: self.planned.result.shape(), dense };
        Some(Planned { result: Operand::Sparse(structure), ..self.planned })
    }
}

impl Weigh for Cached {
    fn weigh(&self, scale: &mut Scale) {
        self.planned.program.weigh(scale);
        self.sparse.iter().for_each(|sparse| sparse.0.weigh(scale));
    }
}

/// A request for an operation. Finding its call in the cache is quick; planning it may not be.
#[derive(Debug)]
pub struct Request {
    name: &'static str,
    planner: registry::Planner,
    arguments: Vec<Argument>,
    operands: Vec<Operand>,
    /// All but the patterns as a cache key, unless the call is not worth caching.
    key: Option<Vec<usize>>,
}

impl Request {
    /// The operation `name`. The masks are the last operands.
    pub fn new(name: &str, operands: Vec<Operand>, arguments: Vec<Argument>) -> Result<Self> {
        let ((name, planner), mut key) = (registry::find(name)?, Vec::with_capacity(24));
        // The mark keeps it apart from the keys that planners use under the same name.
        key.extend([usize::MAX, operands.len()]);
        for operand in &operands {
            let (batch, dense) = match operand {
                Operand::Dense(shape) => (None, shape),
                Operand::Sparse(structure) => (Some(&structure.batch), &structure.dense),
            };
            key.extend([batch.map_or(usize::MAX, Vec::len), dense.len()]);
            key.extend(batch.into_iter().flatten().chain(dense));
        }
        let key = arguments.iter().try_for_each(|argument| argument.key(&mut key)).map(|()| key);
        Ok(Self { name, planner, arguments, operands, key })
    }

    fn patterns(&self) -> Vec<&Pattern> {
        self.operands.iter().filter_map(Operand::pattern).collect()
    }

    fn into_call(self, planned: Planned) -> Call {
        let Self { name, arguments, operands, .. } = self;
        Call(Arc::new(Node::Planned(Source::Operation { name, arguments, operands }, planned)))
    }

    /// The call if it is cached, and otherwise the request again.
    pub fn cached(self) -> Result<Call, Box<Self>> {
        let find = || {
            let patterns = self.patterns();
            let (owner, others) = patterns.split_first()?;
            owner.find::<Cached>(self.name, self.key.as_ref()?, others)?.planned()
        };
        match find() {
            Some(planned) => Ok(self.into_call(planned)),
            None => Err(Box::new(self)),
        }
    }

    /// Plans the call, and caches it.
    pub fn plan(self, ctx: &Context) -> Result<Call> {
        let request =
            registry::Request { ctx, operands: &self.operands, arguments: &self.arguments };
        let planned = match self.name {
            // These serve other operations, whose names their planners give.
            "to_flat_coo" | "assemble" | "whole_blocks" => (self.planner)(&request)?,
            name => named(name, || (self.planner)(&request))?,
        };
        let patterns = self.patterns();
        // One element is found as quickly as its call would be.
        let is_element = self.name == "index" && planned.result == Operand::Dense(Vec::new());
        let key = self.key.as_ref().filter(|_| !is_element);
        if let Some((key, (owner, others))) = key.zip(patterns.split_first()) {
            owner.insert(self.name, key, others, Cached::new(planned.clone(), &patterns));
        }
        Ok(self.into_call(planned))
    }

    /// The call, from the cache if it is there.
    pub fn call(self, ctx: &Context) -> Result<Call> {
        self.cached().or_else(|request| request.plan(ctx))
    }
}

impl Call {
    /// The call of an assembly on values of this shape, which errors know as `name`.
    pub fn assembly(
        ctx: &Context,
        assembly: &Assembly,
        name: &'static str,
        values: &[usize],
        batch_dims: usize,
    ) -> Result<Self> {
        let planned = assembly.program(ctx, name, values, batch_dims)?;
        let source = Source::Assembly { assembly: assembly.clone(), batch_dims };
        Ok(Self(Arc::new(Node::Planned(source, planned))))
    }

    /// What it runs.
    pub fn program(&self) -> &Arc<Program> {
        match &*self.0 {
            Node::Planned(_, planned) => &planned.program,
            Node::Transformed(_, _, transformed) => &transformed.program,
        }
    }

    fn root(&self) -> (&Source, &Planned) {
        match &*self.0 {
            Node::Planned(source, planned) => (source, planned),
            Node::Transformed(call, ..) => call.root(),
        }
    }

    /// The operation before any transform.
    pub fn planned(&self) -> &Planned {
        self.root().1
    }

    /// The first pattern among its operands, in whose cache it is.
    pub fn owner(&self) -> Option<&Pattern> {
        match self.root().0 {
            Source::Operation { operands, .. } => operands.iter().find_map(Operand::pattern),
            Source::Assembly { assembly, .. } => Some(assembly.pattern()),
        }
    }

    /// How it relates to the call of which it is a derivative.
    pub fn signature(&self) -> Option<&Signature> {
        if let Node::Transformed(_, _, made) = &*self.0 { Some(&made.signature) } else { None }
    }

    /// The transpose of a call in its `linear` inputs, from the cotangents of the `given` outputs.
    /// There is none if it is not linear in them. The signature names this call's inputs.
    pub fn transposed(&self, linear: &[bool], given: &[bool]) -> Result<Option<(Self, Signature)>> {
        if let Some(found) = self.transposed_jvp(linear, given)? {
            return Ok(Some(found));
        }
        let mode = Mode::Vjp { wanted: linear.to_vec(), given: given.to_vec() };
        let vjp = self.transformed(Transform::Derivative(mode, None))?;
        let signature = vjp.signature().cloned().unwrap_or_default();
        Ok(signature
            .reads
            .iter()
            .all(|&place| linear.get(place) == Some(&false))
            .then_some((vjp, signature)))
    }

    /// The transpose of a jvp in its tangents is the vjp, whose rules have the fused kernels.
    fn transposed_jvp(&self, linear: &[bool], given: &[bool]) -> Result<Option<(Self, Signature)>> {
        let Node::Transformed(primal, Transform::Derivative(Mode::Jvp { moving }, _), jvp) =
            &*self.0
        else {
            return Ok(None);
        };
        let Signature { reads, yields } = &*jvp.signature;
        if !linear
            .iter()
            .copied()
            .eq((0..jvp.program.inputs().len()).map(|input| input >= reads.len()))
        {
            return Ok(None);
        }
        let mut seeded = vec![false; primal.program().outputs().len()];
        yields.iter().zip(given).for_each(|(&output, &given)| seeded[output] = given);
        let vjp = primal.transformed(Transform::Derivative(
            Mode::Vjp { wanted: moving.clone(), given: seeded },
            None,
        ))?;
        let own = vjp.signature().cloned().unwrap_or_default();
        let tangent =
            |&input: &usize| reads.len() + moving[..input].iter().filter(|&&moves| moves).count();
        let found = own
            .reads
            .iter()
            .map(|place| reads.iter().position(|read| read == place))
            .collect::<Option<_>>();
        Ok(found.map(|reads| {
            (vjp, Signature { reads, yields: own.yields.iter().map(tangent).collect() })
        }))
    }

    /// Applies a transform.
    pub fn transformed(&self, transform: Transform) -> Result<Self> {
        let transformed = self.program().transformed(&transform)?;
        Ok(Self(Arc::new(Node::Transformed(self.clone(), transform, transformed))))
    }
}
