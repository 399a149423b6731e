//! Calls: programs that remember the operation and the transforms that made them.

use std::sync::Arc;

use sparsa_base::error::Result;
use sparsa_base::executor::Context;
use sparsa_base::pattern::Pattern;
use sparsa_base::structure::Operand;
use sparsa_core::ops::{Assembly, Planned};
use sparsa_core::program::{Mode, Program, Signature, Transform, Transformed};

use crate::argument::Argument;
use crate::declaration::Operation;
use crate::operations::find_operation;

#[derive(Debug)]
pub(crate) enum Source {
    Operation {
        operation: &'static Operation,
        arguments: Vec<Argument>,
        operands: Vec<Operand>,
    },
    /// A constructor. Only when it is described does it get the operands of the operation `assemble`,
    /// which are costly to build.
    Assembly {
        assembly: Assembly,
        batch_dims: usize,
    },
}

#[derive(Debug)]
pub(crate) enum Node {
    Planned(Source, Planned),
    Transformed(Call, Transform, Transformed),
}

/// A program, with the operation and the transforms that made it. Cloning is cheap.
#[derive(Debug, Clone)]
pub struct Call(pub(crate) Arc<Node>);

impl Call {
    /// The call that assembles values of this shape. Its errors name the constructor `name`.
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

    /// The program that the call runs.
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

    /// The declaration of the call's operation.
    pub fn operation(&self) -> &'static Operation {
        match self.root().0 {
            Source::Operation { operation, .. } => operation,
            Source::Assembly { .. } => find_operation("assemble").expect("it is declared"),
        }
    }

    /// The planner's result, before any transform.
    pub fn planned(&self) -> &Planned {
        self.root().1
    }

    /// The pattern whose cache holds the call: the first among its operands.
    pub fn owner(&self) -> Option<&Pattern> {
        match self.root().0 {
            Source::Operation { operands, .. } => operands.iter().find_map(Operand::pattern),
            Source::Assembly { assembly, .. } => Some(assembly.pattern()),
        }
    }

    /// For a transformed call, how its inputs and outputs relate to those of the original.
    pub fn signature(&self) -> Option<&Signature> {
        if let Node::Transformed(_, _, made) = &*self.0 { Some(&made.signature) } else { None }
    }

    /// The transpose of a call in its `linear` inputs, from the cotangents of the `given` outputs.
    /// It is `None` if the call is not linear in them. The signature refers to this call's inputs.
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
