//! The table of operations. Each entry gets every check in `operations`.

mod chains;
mod checks;
mod choices;
mod conv;
mod edges;
mod elementwise;
mod linalg;
mod products;
mod reductions;
mod structure;

use sparsa::{AnyTensor, Result, SparseTensor, Tensor};

use crate::support::oracle::{Nd, Twin};
use crate::support::sample::Domain;

/// Sizes that the test of huge shapes makes huge. Other sizes stay as they are.
pub const M: usize = 4;
/// See [`M`].
pub const N: usize = 6;

/// An operand, by its shape.
#[derive(Clone, Copy)]
pub enum Arg {
    Sparse(&'static [usize]),
    Dense(&'static [usize]),
}

const A: Arg = Arg::Sparse(&[M, N]);
const CUBE: Arg = Arg::Sparse(&[2, M, N]);
const X: Arg = Arg::Dense(&[3, 5]);

pub struct Args<'a>(&'a [AnyTensor]);

impl Args<'_> {
    fn s(&self, number: usize) -> SparseTensor {
        self.0[number].clone().sparse().unwrap()
    }

    fn d(&self, number: usize) -> Tensor {
        self.0[number].clone().dense().unwrap()
    }
}

type Run = Box<dyn Fn(&Vec<AnyTensor>) -> Result<AnyTensor>>;

pub struct Entry {
    pub name: &'static str,
    pub args: Vec<Arg>,
    pub run: Run,
    pub oracle: fn(&[Twin]) -> Nd,
    pub domain: Domain,
    /// Whether it must refuse complex numbers.
    pub real: bool,
    /// Whether it must refuse booleans.
    pub signed: bool,
}

fn entry<R: Into<AnyTensor> + 'static>(
    name: &'static str,
    args: &[Arg],
    run: fn(Args) -> Result<R>,
    oracle: fn(&[Twin]) -> Nd,
) -> Entry {
    let run: Run = Box::new(move |inputs| run(Args(inputs)).map(Into::into));
    Entry {
        name,
        args: args.to_vec(),
        run,
        oracle,
        domain: Domain::Any,
        real: false,
        signed: false,
    }
}

impl Entry {
    fn real(self) -> Self {
        Self { real: true, ..self }
    }

    fn signed(self) -> Self {
        Self { signed: true, ..self }
    }

    fn within(self, domain: Domain) -> Self {
        Self { domain, ..self }
    }
}

/// Entries of the form `[operands] |a| operation => |t| oracle, settings;`, named by their code.
macro_rules! entries {
    ($([$($arg:expr),+] |$a:ident| $run:expr => |$t:ident| $oracle:expr $(, $set:ident($($to:expr)?))*;)+) => {
        vec![$(
            super::entry(stringify!($run), &[$($arg),+], |$a| $run, |$t| $oracle)$(.$set($($to)?))*
        ),+]
    };
}
use entries;

/// Like [`entries`] for an operation on one tensor, which is run on a sparse and on a dense one.
macro_rules! for_both {
    ($($shape:expr, |$a:ident| $run:expr => |$t:ident| $oracle:expr $(, $set:ident($($to:expr)?))*;)+) => {
        super::entries! {$(
            [super::Arg::Sparse($shape)] |a| { let $a = a.s(0); $run } => |t| { let $t = &t[0]; $oracle } $(, $set($($to)?))*;
            [super::Arg::Dense($shape)] |a| { let $a = a.d(0); $run } => |t| { let $t = &t[0]; $oracle } $(, $set($($to)?))*;
        )+}
    };
}
use for_both;

pub fn all() -> Vec<Entry> {
    let groups = [
        elementwise::all(),
        products::all(),
        reductions::all(),
        structure::all(),
        linalg::all(),
        choices::all(),
        edges::all(),
        conv::all(),
    ];
    groups.into_iter().flatten().flatten().collect()
}

/// A mask that masks none of the stored positions of `a` out, whatever its type and padding.
fn ones_on(a: &sparsa::SparseTensor) -> sparsa::Result<sparsa::SparseTensor> {
    a.with_values(&sparsa::Tensor::ones(a.values().shape(), sparsa::DType::F64)?)
}
