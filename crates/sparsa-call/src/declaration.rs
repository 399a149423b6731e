//! What an operation declares about itself, and the macro that declares it.

use sparsa_base::error::{Error, Result};
use sparsa_base::executor::Context;
use sparsa_base::structure::{Operand, Structure};
use sparsa_core::ops::Planned;

use crate::argument::Argument;
use crate::parameter::{ArgumentBinder, Parameter, ParameterKind};
use crate::symbolic::SymbolicSize;

type Planner = fn(&Context, &[Operand], &[Argument]) -> Result<Planned>;

/// From the operands' shapes to the result's, or `None` if the operation declares no rule.
type ShapeRule = for<'a> fn(
    &Context,
    &[Vec<SymbolicSize<'a>>],
    &[Argument],
) -> Result<Option<Vec<SymbolicSize<'a>>>>;

/// An operation that front ends call, and graphs store, by name.
#[derive(Debug)]
pub struct Operation {
    /// Its name.
    pub name: &'static str,
    /// Its parameters, in the order in which graphs store their arguments.
    pub parameters: Vec<Parameter>,
    /// How it differs from an ordinary operation.
    pub properties: Properties,
    pub(crate) plan: Planner,
    pub(crate) shape: ShapeRule,
}

/// The ways in which an operation may differ from an ordinary one, which has none of them.
#[derive(Debug, Clone, Copy, Default)]
pub struct Properties {
    /// The result may share memory with an operand. Other operations copy, even if nothing moves.
    pub may_alias: bool,
    /// The caller keeps the residuals of a run, such as factors, and passes them to later calls.
    pub keeps_state: bool,
    /// While tracing, a framework should record its own operations for it, which it can fuse.
    pub inlined_when_traced: bool,
    /// It is a step of other operations, so its errors keep the name that its planner gives them.
    pub keeps_error_name: bool,
    /// A call whose result is one number is not cached: planning it is as quick as a lookup.
    pub skips_cache_for_scalars: bool,
    /// Its last array holds indices of 32 or 64 bits, which take no part in dtype promotion.
    pub takes_indices: bool,
}

impl Operation {
    /// Starts to collect named arguments for it.
    pub fn binder(&'static self) -> ArgumentBinder {
        ArgumentBinder::new(self.name, &self.parameters)
    }

    /// Puts named arguments into the order of its parameters.
    pub fn bind<'a>(
        &'static self,
        named: impl IntoIterator<Item = (&'a str, Argument)>,
    ) -> Result<Vec<Argument>> {
        let mut binder = self.binder();
        for (name, argument) in named {
            binder.bind(binder.find(name)?.0, argument);
        }
        binder.finish()
    }

    /// Whether it has a parameter for each of `count` stored arguments.
    pub(crate) fn takes(&self, count: usize) -> bool {
        count <= self.parameters.len()
            || self.parameters.last().is_some_and(|last| last.kind == ParameterKind::Subscripts)
    }
}

/// The structure of an operand that must be sparse.
pub(crate) fn sparse<'a>(operand: &'a Operand, name: &'static str) -> Result<&'a Structure> {
    match operand {
        Operand::Sparse(structure) => Ok(structure),
        Operand::Dense(_) => Err(Error::operand(name, "sparse")),
    }
}

/// The shape of an operand that must be dense.
pub(crate) fn dense<'a>(operand: &'a Operand, name: &'static str) -> Result<&'a [usize]> {
    match operand {
        Operand::Dense(shape) => Ok(shape),
        Operand::Sparse(_) => Err(Error::operand(name, "dense")),
    }
}

/// Defines `operations()`, which lists the operations that are declared in the macro's body.
///
/// ```text
/// "name" [operands] (arguments) {
///     plan: expression,
///     shape: expression,
///     properties: [may_alias],
/// }
/// ```
///
/// - The operands are a slice pattern, such as `[input: sparse, others @ ..]`. Masks come last.
/// - Each argument is `name: Type` or `name: Type = default`. Graphs store arguments in this order, so
///   the list may only gain arguments with defaults, at its end.
/// - `plan` calls the planner. An operand is an `&Operand`, with `: sparse` a `&Structure`, and with
///   `: dense` its shape.
/// - `shape` is the result's shape, where each operand is a `Vec` of symbolic sizes; see
///   [`shape_rules`](crate::shape_rules). Without it a compiled graph is specialised to its sizes. An
///   operation that always makes a new pattern needs none.
/// - `properties` names the fields of [`Properties`] that are true.
macro_rules! operations {
    (|$ctx:ident| $(
        $name:literal [$($operand:ident $(@ $rest:tt)? $(: $check:ident)?),*] ($($arguments:tt)*) {
            plan: $plan:expr,
            $(shape: $shape:expr,)?
            $(properties: [$($property:ident),*],)?
        }
    )*) => {
        #[allow(unused_variables, non_snake_case, clippy::redundant_at_rest_pattern)]
        pub(super) fn operations() -> Vec<$crate::declaration::Operation> {
            vec![$($crate::declaration::Operation {
                name: $name,
                parameters: $crate::parameter::parameters!($($arguments)*),
                properties: $crate::declaration::Properties {
                    $($($property: true,)*)?
                    ..Default::default()
                },
                plan: |$ctx, operands, arguments| {
                    $crate::declaration::operations!(@operands operands, $($operand $(@ $rest)?),*);
                    $($(let $operand = $crate::declaration::$check($operand, stringify!($operand))?;)?)*
                    let unread = &mut &arguments[..];
                    $crate::parameter::read_arguments!(unread; $($arguments)*);
                    $plan
                },
                shape: |$ctx, operands, arguments| {
                    $crate::declaration::operations!(@operands operands, $($operand $(@ $rest)?),*);
                    let unread = &mut &arguments[..];
                    $crate::parameter::read_arguments!(unread; $($arguments)*);
                    let shape = None;
                    $(let shape = shape.or(Some($shape));)?
                    Ok(shape)
                },
            }),*]
        }
    };
    (@operands $operands:ident, $($pattern:tt)*) => {
        #[allow(irrefutable_let_patterns)]
        let [$($pattern)*] = $operands else {
            let expected = concat!("it takes [", stringify!($($pattern)*), "]");
            return Err(sparsa_base::Error::value("the number of operands", $operands.len(), expected));
        };
    };
}

pub(crate) use operations;
