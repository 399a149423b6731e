//! The settings of a gradient check, and the steps and tolerances that follow from them and the dtypes.

use sparsa_base::element::DType;
use sparsa_base::error::{Error, Result};

use super::Leaf;

/// Each order costs several times as much as the one before, and takes more stack.
const HIGHEST_ORDER: usize = 8;

/// What a gradient check tests. The step and the tolerances are those for double precision.
#[derive(Debug, Clone, Copy)]
pub struct Settings {
    /// The highest order of derivatives.
    pub order: usize,
    /// Whether forward mode is checked.
    pub forward: bool,
    /// Whether reverse mode is checked.
    pub reverse: bool,
    /// The first step of the finite differences.
    pub step: f64,
    /// The absolute tolerance. At its default, small outputs are held to less.
    pub atol: f64,
    /// The relative tolerance.
    pub rtol: f64,
    /// The seed of the random directions.
    pub seed: u64,
    /// Whether single precision is checked too, with a coarser step and tolerance.
    pub accepts_single_precision: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            order: 2,
            forward: true,
            reverse: true,
            step: 1e-6,
            atol: 1e-6,
            rtol: 1e-5,
            seed: 0,
            accepts_single_precision: true,
        }
    }
}

/// How one check compares numbers.
pub(super) struct Tolerance {
    pub step: f64,
    /// The multiples of the step that are tried after a disagreement. Long steps escape the rounding in
    /// a function, and short ones its curvature.
    pub other_steps: &'static [f64],
    pub atol: f64,
    pub rtol: f64,
    /// Whether the allowed error is also bounded in proportion to the outputs.
    pub follows_scale: bool,
    /// The machine epsilon of the outputs.
    pub epsilon: f64,
    /// The dtype of an output that is narrower than this tolerance assumes.
    narrow_output: Option<DType>,
}

const SINGLE_PRECISION: Tolerance = Tolerance {
    step: 4e-3,
    other_steps: &[1.0 / 4.0, 4.0, 1.0 / 16.0, 16.0],
    atol: f64::INFINITY,
    rtol: 1e-2,
    follows_scale: true,
    epsilon: f32::EPSILON as f64,
    narrow_output: None,
};

fn needs_double(argument: &'static str, dtype: DType) -> Error {
    let expected = "finite differences need float64 or complex128; convert the inputs with \
                    `to_dtype`, and keep that precision in the function";
    Error::dtype(argument, dtype, expected)
}

impl Settings {
    fn validate(&self) -> Result<()> {
        if !(1..=HIGHEST_ORDER).contains(&self.order) {
            let expected = format!("it must be from 1 to {HIGHEST_ORDER}");
            return Err(Error::value("order", self.order, expected));
        }
        if !(self.forward || self.reverse) {
            return Err(Error::value("the check", "empty", "a mode is needed"));
        }
        if !(self.step > 0.0 && self.step.is_finite()) {
            return Err(Error::value("step", self.step, "it must be positive and finite"));
        }
        for (name, value) in [("atol", self.atol), ("rtol", self.rtol)] {
            if !(value >= 0.0 && value.is_finite()) {
                return Err(Error::value(name, value, "it must be finite and at least 0"));
            }
        }
        Ok(())
    }

    pub(super) fn tolerance(&self, inputs: &[Leaf], outputs: &[Leaf]) -> Result<Tolerance> {
        self.validate()?;
        let narrow = |leaves: &[Leaf]| {
            let mut dtypes = leaves.iter().map(|leaf| leaf.dtype);
            dtypes.find(|dtype| !matches!(dtype, DType::F64 | DType::C128))
        };
        if self.accepts_single_precision {
            let mut dtypes = inputs.iter().chain(outputs).map(|leaf| leaf.dtype);
            if let Some(half) = dtypes.find(|dtype| dtype.size() < 4) {
                let expected = "half precision is too coarse for finite differences";
                return Err(Error::dtype("an input or output", half, expected));
            }
            if narrow(inputs).or(narrow(outputs)).is_some() {
                return Ok(SINGLE_PRECISION);
            }
        } else if let Some(dtype) = narrow(inputs) {
            return Err(needs_double("an input", dtype));
        }
        let default = Self::default();
        Ok(Tolerance {
            step: self.step,
            other_steps: &[1e1, 1e2, 1e3, 1e-1, 1e-2],
            atol: self.atol,
            rtol: self.rtol,
            follows_scale: self.atol == default.atol && self.rtol >= default.rtol,
            epsilon: f64::EPSILON,
            narrow_output: narrow(outputs),
        })
    }
}

impl Tolerance {
    /// The error for a derivative that finite differences do not confirm.
    pub fn disagreement(&self, mode: &str, input: usize, found: f64, expected: f64) -> Error {
        if let Some(dtype) = self.narrow_output {
            return needs_double("an output", dtype);
        }
        let advice = match self.epsilon > f64::EPSILON {
            true => "; in single precision rounding can cause this, so check again in float64",
            false => "",
        };
        let message = format!(
            "{mode} mode gives {found:e} for input {input}, but finite differences of the function give \
             {expected:e}{advice}"
        );
        Error::gradcheck(format!("{mode} mode for input {input}"), found, expected, message)
    }
}
