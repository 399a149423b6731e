//! What a planner returns.

use std::sync::Arc;

use sparsa_base::element::DType;
use sparsa_base::error::{Error, Result, named};
use sparsa_base::structure::Operand;
use sparsa_base::typing::{Conventions, Typing};
use sparsa_base::{memory, shape};

use crate::program::Program;

/// An operation whose symbolic phase is done.
#[derive(Debug, Clone)]
pub struct Planned {
    /// The numeric phase, from the operands' arrays to the result's.
    pub program: Arc<Program>,
    /// The structure of the result.
    pub result: Operand,
    /// The dtype rule.
    pub typing: Typing,
    /// Whether it compares values, and so refuses complex ones.
    pub real_only: bool,
    /// Whether it is a subtraction, and so refuses booleans.
    pub subtracts: bool,
    /// Whether it multiplies matrices, so that a framework's mixed precision may lower its result's type.
    pub is_product: bool,
}

impl Planned {
    /// The type to which operands of the type `common` are converted, and the type of the result.
    /// `None` stands for `common` itself.
    ///
    /// It refuses a dtype on which the program cannot run, before anything is allocated. Unsigned
    /// dtypes wider than 8 bits are passed as the signed dtype of their size, which wraps alike,
    /// with `unsigned` set.
    pub fn types(
        &self,
        common: DType,
        unsigned: bool,
        conventions: Conventions,
    ) -> Result<[Option<DType>; 2]> {
        let (name, typing) = (self.program.name(), self.typing.under(conventions));
        let [working, result] = typing.resolve(common, conventions);
        named(name, || {
            if self.real_only && working.is_complex() {
                return Err(Error::dtype("the input", working, "a real type is needed"));
            }
            if self.real_only && unsigned && working == common {
                let message =
                    format!("extremes of u{common} are not supported; convert with `to` first");
                return Err(
                    sparsa_base::ErrorKind::Argument { message, out_of_range: false }.into()
                );
            }
            if self.subtracts && common == DType::Bool {
                return Err(Error::dtype("the input", common, "booleans cannot be subtracted"));
            }
            // A view of an expanded operand takes no memory.
            let kernels =
                self.program.steps().iter().filter(|step| step.primitive.view().is_none());
            let kernels = kernels.filter(|step| !self.program.is_lazy(step.outputs.start));
            let sizes = kernels.flat_map(|step| &self.program.types()[step.outputs.clone()]);
            let largest = sizes.map(|kind| shape::volume(kind.shape())).fold(0.0, f64::max);
            memory::check(largest, working.size())?;
            let is_kept = |dtype| {
                dtype == common && !(unsigned && matches!(typing, Typing::Count | Typing::Indices))
            };
            let is_working = working == common && !(unsigned && typing != Typing::Same);
            Ok([(!is_working).then_some(working), (!is_kept(result)).then_some(result)])
        })
    }
}
