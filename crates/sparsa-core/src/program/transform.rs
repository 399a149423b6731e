//! Transforms of programs (`jvp`, `vjp` and `vmap`), and a cache of their results.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use serde::{Deserialize, Serialize};
use sparsa_base::cache::{Scale, Weigh};
use sparsa_base::error::{Error, Result};

use super::Program;

/// Which derivative of a program is wanted. Each list has a flag for every input or output.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Mode {
    /// The tangents of the outputs, from those of the `moving` inputs.
    Jvp {
        /// The inputs that have a tangent.
        moving: Vec<bool>,
    },
    /// The cotangents of the `wanted` inputs, from those of the `given` outputs.
    ///
    /// This is the transposed Jacobian, with nothing conjugated, as in JAX. PyTorch's convention
    /// conjugates what goes in and what comes out.
    Vjp {
        /// The inputs whose cotangent is needed.
        wanted: Vec<bool>,
        /// The outputs that have a cotangent.
        given: Vec<bool>,
    },
}

/// The inputs and outputs of a derivative. It refers to nothing inside a program, so a stored
/// signature stays valid when a planner changes.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Signature {
    /// The primal arrays that precede the tangents or cotangents, as indices into the program's
    /// inputs followed by its outputs.
    pub reads: Vec<usize>,
    /// The outputs whose tangents the derivative returns, or the inputs whose cotangents it
    /// returns. The others are zero.
    pub yields: Vec<usize>,
}

/// A transform, which makes a new program from a program.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Transform {
    /// A derivative. Without a signature, it takes only the arrays that it needs.
    Derivative(Mode, Option<Signature>),
    /// The program for a new leading axis of `size` on the `batched` inputs, and on all outputs.
    Vmap {
        /// The length of the axis.
        size: usize,
        /// A flag for each input.
        batched: Vec<bool>,
    },
}

/// The result of a [`Transform`]. After a vmap the signature is empty.
#[derive(Debug, Clone)]
pub struct Transformed {
    /// The new program.
    pub program: Arc<Program>,
    /// How its inputs and outputs relate to those of the original program.
    pub signature: Arc<Signature>,
}

/// The most recent transforms of a program. A training loop asks for the same few at every step.
#[derive(Debug, Default)]
pub(super) struct Recent(Mutex<Vec<(Transform, Transformed)>>);

impl Recent {
    const MOST: usize = 16;

    fn lock(&self) -> MutexGuard<'_, Vec<(Transform, Transformed)>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Weigh for Recent {
    fn weigh(&self, scale: &mut Scale) {
        self.lock().iter().for_each(|entry| entry.1.program.weigh(scale));
    }
}

impl Program {
    /// Applies a transform.
    pub fn transformed(&self, transform: &Transform) -> Result<Transformed> {
        if let Some(found) = self.transformed.lock().iter().find(|entry| entry.0 == *transform) {
            return Ok(found.1.clone());
        }
        let made = match transform {
            Transform::Derivative(mode, signature) => self.derivative(mode, signature.as_ref()),
            Transform::Vmap { size, batched } => {
                self.batched(*size, batched).map(|program| (program, Signature::default()))
            }
        };
        let (program, signature) = made.map_err(|error| error.or_during(self.name))?;
        let program = Arc::new(program.widening(self.widens));
        let made = Transformed { program, signature: Arc::new(signature) };
        let mut recent = self.transformed.lock();
        if recent.len() == Recent::MOST {
            recent.remove(0);
        }
        recent.push((transform.clone(), made.clone()));
        Ok(made)
    }
}

/// Refuses a list of flags that is not as long as the list that it describes.
pub(super) fn check_flags(flags: &[bool], len: usize) -> Result<()> {
    if flags.len() == len {
        return Ok(());
    }
    Err(Error::value("the number of flags", flags.len(), format!("the plan needs {len}")))
}
