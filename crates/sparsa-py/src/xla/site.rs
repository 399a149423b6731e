//! One custom call of one executable.

use std::sync::{Arc, Mutex, PoisonError};

use pyo3::prelude::*;
use sparsa_base::cache::{Cache, Key};
use sparsa_base::{Context, Error, Input, Output, Result};
use sparsa_call::{Call, Description};
use sparsa_core::program::Array;

use crate::arrays;
use crate::call::PyCall;
use crate::handle::Handle;
use crate::threads::compute;

/// The attributes `call` and `patterns`, and the objects that must stay alive until the executable has been built.
#[pyfunction]
pub fn xla_attributes<'py>(
    py: Python<'py>,
    call: &PyCall,
    in_full: bool,
) -> PyResult<(String, String, Vec<Bound<'py, PyAny>>)> {
    let (call, words, patterns) = compute(py, 0, |ctx| {
        let (description, sizes, patterns) = call.0.describe(ctx)?;
        let words = patterns.iter().map(|pattern| match in_full {
            true => Handle::in_full(pattern),
            false => Ok(Handle::repeatable_reference(pattern).to_vec()),
        });
        let words =
            serde_json::to_string(&words.collect::<Result<Vec<_>>>()?).map_err(Error::custom)?;
        Ok((
            serde_json::to_string(&(description.to_json()?, sizes)).map_err(Error::custom)?,
            words,
            patterns,
        ))
    })?;
    let handles = patterns
        .iter()
        .filter(|_| !in_full)
        .map(|pattern| arrays::owner(py, Handle::of_pattern(pattern)));
    Ok((call, words, handles.collect::<PyResult<_>>()?))
}

/// The state of one custom call, which its executable owns.
pub struct Site {
    call: Call,
    _patterns: Vec<Arc<Handle>>,
    /// The id of the executable's latest run through this call, and the residuals that it left. A loop
    /// whose matrix stays the same reuses its factors from here.
    latest: Mutex<Option<(i64, Arc<Handle>)>>,
    /// XLA's arrays cannot keep a handle alive. So the residuals that one run returns, as in a `scan` for
    /// its backward pass, are kept here until the next run, as far as the cache budget allows.
    handed_out: Cache,
}

impl Site {
    pub fn new(call: &[u8], patterns: &[u8]) -> Result<Self> {
        let ctx = Context::default();
        let (text, sizes): (String, Vec<usize>) =
            serde_json::from_slice(call).map_err(Error::custom)?;
        let words: Vec<Vec<i64>> = serde_json::from_slice(patterns).map_err(Error::custom)?;
        let resolved = words.iter().map(|words| Handle::resolve(&ctx, words));
        let (patterns, handles): (Vec<_>, _) = resolved.collect::<Result<_>>()?;
        let call = Description::from_json(&text)?.call(&ctx, &sizes, Some(&patterns))?;
        Ok(Self {
            call,
            _patterns: handles,
            latest: Mutex::default(),
            handed_out: Cache::default(),
        })
    }

    pub fn run<'a>(
        &self,
        run: i64,
        mut inputs: Vec<Input<'a>>,
        mut outputs: Vec<Output<'a>>,
    ) -> Result<()> {
        let program = self.call.program();
        let given = inputs.split_off(program.inputs().len().min(inputs.len())).pop();
        let reference = outputs.split_off(program.outputs().len().min(outputs.len())).pop();
        let words = given
            .iter()
            .flat_map(|given| given.bytes().as_chunks().0)
            .map(|&word| i64::from_ne_bytes(word));
        let mut given = Handle::residuals_of(&words.collect::<Vec<_>>());
        let latest = || self.latest.lock().unwrap_or_else(PoisonError::into_inner);
        let before = latest().clone();
        if let Some((earlier, handle)) = before {
            given = if given.is_empty() { handle.residuals() } else { given };
            if earlier != run {
                self.handed_out.clear();
            }
        }

        let inputs = inputs.into_iter().map(Array::from).collect();
        let left = program.run_into(&Context::default(), inputs, &given, outputs)?;
        if left.is_empty() && reference.is_none() {
            return Ok(());
        }
        let handle = Handle::of_residuals(left);
        if let Some(reference) = reference {
            let words = handle.reference();
            reference
                .into_bytes()
                .iter_mut()
                .zip(words.iter().flat_map(|word| word.to_ne_bytes()))
                .for_each(|(out, byte)| *out = byte);
            self.handed_out
                .keep(Key { kind: "residuals", words: &[words[1] as usize] }, handle.clone());
        }
        *latest() = Some((run, handle));
        Ok(())
    }
}
