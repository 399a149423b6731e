//! A call as JSON, which graphs store. Every later release must go on reading each version.
//!
//! The text holds no size and no pattern, so that one compiled graph serves them all. Those are passed
//! separately: the sizes are the shapes of the operands, one after another, and then the length of
//! each vmap; the patterns are numbered by their first appearance.

use serde::{Deserialize, Serialize};
use sparsa_base::error::{Error, Result};
use sparsa_base::executor::Context;
use sparsa_base::pattern::{Format, Pattern};
use sparsa_base::structure::{Operand, Structure};
use sparsa_core::program::{Mode, Signature, Transform};

use crate::argument::Argument;
use crate::call::{Call, Node, Source};
use crate::declaration::Operation;
use crate::operations::find_operation;
use crate::request::CallRequest;

const VERSION: u64 = 1;

/// An operand without its sizes and its pattern.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Form {
    /// A dense array of this rank.
    Dense(usize),
    /// A sparse tensor or a mask.
    Sparse {
        /// The number of its pattern.
        pattern: usize,
        /// The name of its layout.
        layout: String,
        /// Its block size.
        blocksize: [usize; 2],
        /// How many batch, sparse and dense dimensions it has.
        ranks: [usize; 3],
    },
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Recorded {
    Derivative(Mode, Signature),
    Vmap(Vec<bool>),
}

/// The part of a [`Call`] that a graph stores as text. The arguments are in their declared order.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Description {
    version: u64,
    operation: String,
    pub(crate) arguments: Vec<Argument>,
    operands: Vec<Form>,
    transforms: Vec<Recorded>,
}

fn damaged(what: impl std::fmt::Display) -> Error {
    Error::custom(format!("the graph's record of an operation is damaged: {what}"))
}

impl Description {
    /// Describes an operation with no transforms. The `arguments` come from its binder.
    pub fn new(operation: &Operation, operands: Vec<Form>, arguments: Vec<Argument>) -> Self {
        Self {
            version: VERSION,
            operation: operation.name.into(),
            arguments,
            operands,
            transforms: Vec::new(),
        }
    }

    /// Writes the description as JSON.
    pub fn to_json(&self) -> Result<String> {
        serde_json::to_string(self).map_err(Error::custom)
    }

    /// Reads a description from JSON.
    pub fn from_json(text: &str) -> Result<Self> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u64,
        }
        let read = serde_json::from_str::<Self>(text);
        let version = read.as_ref().map(|read| read.version);
        match version.or_else(|_| serde_json::from_str(text).map(|other: Versioned| other.version))
        {
            Ok(version) if version != VERSION => Err(Error::value(
                "the graph's format version",
                version,
                format!("this Sparsa reads {VERSION}"),
            )),
            _ => read.map_err(damaged),
        }
    }

    /// Rebuilds the operands from `sizes` and `patterns`, or surrogate patterns if there are none.
    /// Also returns the unused sizes.
    pub(crate) fn operands<'a>(
        &self,
        ctx: &Context,
        mut sizes: &'a [usize],
        patterns: Option<&[Pattern]>,
    ) -> Result<(Vec<Operand>, &'a [usize])> {
        let mut take =
            |rank: usize| sizes.split_off(..rank).ok_or_else(|| damaged("sizes are missing"));
        let (mut known, mut operands) = (patterns.unwrap_or_default().to_vec(), Vec::new());
        for form in &self.operands {
            let (number, format, [batch, shape, dense]) = match form {
                Form::Dense(rank) => {
                    operands.push(Operand::Dense(take(*rank)?.to_vec()));
                    continue;
                }
                Form::Sparse { pattern, layout, blocksize, ranks } => {
                    let parts = [take(ranks[0])?, take(ranks[1])?, take(ranks[2])?];
                    (*pattern, Format::new(layout.parse()?, *blocksize)?, parts)
                }
            };
            if patterns.is_none() && number == known.len() {
                known.push(Pattern::surrogate(ctx, shape, format)?);
            }
            let pattern = known.get(number).ok_or_else(|| damaged("a pattern is missing"))?.clone();
            if (pattern.format(), pattern.shape()) != (format, shape) {
                let expected = format!("the graph was made for {format} of shape {shape:?}");
                return Err(Error::value("the pattern", format!("{pattern:?}"), expected));
            }
            operands.push(Operand::Sparse(Structure {
                pattern,
                batch: batch.to_vec(),
                dense: dense.to_vec(),
            }));
        }
        Ok((operands, sizes))
    }

    pub(crate) fn request(&self, operands: Vec<Operand>) -> Result<CallRequest> {
        let operation = find_operation(&self.operation)?;
        if !operation.takes(self.arguments.len()) {
            let count = self.arguments.len();
            let expected = "this Sparsa knows fewer; the graph may be from a later release";
            let error = Error::value("the number of arguments in the graph", count, expected);
            return Err(error.during(operation.name));
        }
        Ok(CallRequest::new(operation, operands, self.arguments.clone()))
    }

    /// Plans the call for these `sizes` and `patterns`. Without patterns it uses
    /// [surrogates](Pattern::surrogate), and can be transformed and described but not run.
    pub fn call(
        &self,
        ctx: &Context,
        sizes: &[usize],
        patterns: Option<&[Pattern]>,
    ) -> Result<Call> {
        let (operands, sizes) = self.operands(ctx, sizes, patterns)?;
        let mut sizes = sizes.iter();
        self.transforms.iter().try_fold(self.request(operands)?.call(ctx)?, |call, recorded| {
            call.transformed(match recorded.clone() {
                Recorded::Derivative(mode, signature) => {
                    Transform::Derivative(mode, Some(signature))
                }
                Recorded::Vmap(batched) => Transform::Vmap {
                    size: *sizes.next().ok_or_else(|| damaged("sizes are missing"))?,
                    batched,
                },
            })
        })
    }

    fn of(
        operation: &Operation,
        operands: &[Operand],
        arguments: Vec<Argument>,
    ) -> (Self, Vec<usize>, Vec<Pattern>) {
        let (mut numbers, mut patterns) = (std::collections::HashMap::new(), Vec::new());
        let forms = operands.iter().map(|operand| match operand {
            Operand::Dense(shape) => Form::Dense(shape.len()),
            Operand::Sparse(Structure { pattern, batch, dense }) => Form::Sparse {
                pattern: *numbers.entry(pattern.id()).or_insert_with(|| {
                    patterns.push(pattern.clone());
                    patterns.len() - 1
                }),
                layout: pattern.layout().name().into(),
                blocksize: pattern.blocksize(),
                ranks: [batch.len(), pattern.ndim(), dense.len()],
            },
        });
        let description = Self::new(operation, forms.collect(), arguments);
        (description, operands.iter().flat_map(Operand::shape).collect(), patterns)
    }
}

impl Call {
    /// The description that a graph stores, with the sizes and patterns that are passed separately.
    pub fn describe(&self, ctx: &Context) -> Result<(Description, Vec<usize>, Vec<Pattern>)> {
        match &*self.0 {
            Node::Planned(Source::Operation { operation, arguments, operands }, _) => {
                Ok(Description::of(operation, operands, arguments.clone()))
            }
            Node::Planned(Source::Assembly { assembly, batch_dims }, planned) => {
                let values = Operand::Dense(planned.program.inputs()[0].shape().to_vec());
                let masks = [assembly.pattern().clone(), assembly.incidence(ctx)?];
                let operands =
                    [&[values][..], &masks.map(|mask| Operand::Sparse(mask.into()))].concat();
                let arguments = self.operation().bind([
                    ("batch_dims", Argument::Int(*batch_dims as i64)),
                    ("blocks", Argument::Bool(assembly.settings().0)),
                ])?;
                Ok(Description::of(self.operation(), &operands, arguments))
            }
            Node::Transformed(call, transform, made) => {
                let (mut description, mut sizes, patterns) = call.describe(ctx)?;
                description.transforms.push(match transform {
                    Transform::Derivative(mode, _) => {
                        Recorded::Derivative(mode.clone(), (*made.signature).clone())
                    }
                    Transform::Vmap { size, batched } => {
                        sizes.push(*size);
                        Recorded::Vmap(batched.clone())
                    }
                });
                Ok((description, sizes, patterns))
            }
        }
    }
}
