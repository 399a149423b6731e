//! Symbolic sizes, on which shape rules run.
//!
//! Like PyTorch's `SymInt`, a symbolic size has an example value, and comparing it records a guard:
//! the result of the rule holds for all sizes that compare the same way.

use std::cell::RefCell;

use sparsa_base::shape::Size;

/// A size in terms of the operands' sizes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SizeSource {
    /// This number.
    Constant(usize),
    /// The size at this position, among the shapes of all operands one after another.
    Operand(usize),
}

/// The pairs of sizes that a shape rule has compared.
pub(crate) type Guards = RefCell<Vec<[SizeSource; 2]>>;

#[derive(Debug, Clone, Copy)]
pub(crate) enum SymbolicSize<'a> {
    Constant(usize),
    Symbol { position: usize, example: usize, guards: &'a Guards },
}

impl SymbolicSize<'_> {
    pub fn source(self) -> SizeSource {
        match self {
            Self::Constant(size) => SizeSource::Constant(size),
            Self::Symbol { position, .. } => SizeSource::Operand(position),
        }
    }
}

impl From<usize> for SymbolicSize<'_> {
    fn from(size: usize) -> Self {
        Self::Constant(size)
    }
}

impl PartialEq for SymbolicSize<'_> {
    fn eq(&self, other: &Self) -> bool {
        if let (Self::Symbol { guards, .. }, _) | (_, Self::Symbol { guards, .. }) = (self, other) {
            let (pair, mut guards) = ([self.source(), other.source()], guards.borrow_mut());
            if pair[0] != pair[1] && !guards.contains(&pair) {
                guards.push(pair);
            }
        }
        self.example() == other.example()
    }
}

impl Size for SymbolicSize<'_> {
    fn example(self) -> usize {
        let (Self::Constant(example) | Self::Symbol { example, .. }) = self;
        example
    }

    fn is_symbolic(self) -> bool {
        matches!(self, Self::Symbol { .. })
    }
}
