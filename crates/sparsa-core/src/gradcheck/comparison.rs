//! Comparing a computed derivative with finite differences.

use super::settings::Tolerance;

/// The finite differences of all outputs at one step.
pub(super) struct Differences {
    slopes: Vec<f64>,
    /// The magnitude of each output.
    sizes: Vec<f64>,
    /// The largest finite magnitude among the slopes.
    steepest: f64,
    step: f64,
}

impl Differences {
    fn new(slopes: Vec<f64>, sizes: Vec<f64>, step: f64) -> Self {
        let magnitudes = slopes.iter().map(|slope| slope.abs());
        let steepest = magnitudes.filter(|slope| slope.is_finite()).fold(0.0, f64::max);
        Self { slopes, sizes, steepest, step }
    }

    /// Central differences, from the outputs one `step` ahead and one behind.
    pub fn central(ahead: &[f64], behind: &[f64], step: f64) -> Self {
        let each = |(&ahead, &behind): (&f64, &f64)| match ahead == behind && ahead.is_infinite() {
            // An output that stays infinite has not moved.
            true => (0.0, 0.0),
            false => ((ahead - behind) / (2.0 * step), ahead.abs().min(behind.abs())),
        };
        let (slopes, sizes) = ahead.iter().zip(behind).map(each).unzip();
        Self::new(slopes, sizes, step)
    }

    /// Richardson extrapolation with the differences at twice the step, which cancels the error of
    /// second order.
    pub fn extrapolated(self, far: &Self) -> Self {
        let slopes =
            self.slopes.iter().zip(&far.slopes).map(|(near, far)| (4.0 * near - far) / 3.0);
        Self::new(slopes.collect(), self.sizes, self.step)
    }
}

/// The quantity whose slope a mode has computed.
pub(super) enum Claim<'a> {
    /// One number of the outputs, from forward mode.
    Element(usize),
    /// The inner product of the outputs with these weights, from reverse mode.
    Projection(&'a [f64]),
}

impl Claim<'_> {
    /// The slope according to finite differences.
    pub fn slope(&self, differences: &Differences) -> f64 {
        match *self {
            Self::Element(k) => differences.slopes[k],
            Self::Projection(weights) => {
                weights.iter().zip(&differences.slopes).map(|(weight, slope)| weight * slope).sum()
            }
        }
    }

    /// The error of this quantity, from an independent `error` for each output.
    fn combined(&self, error: impl Fn(usize) -> f64) -> f64 {
        match *self {
            Self::Element(k) => error(k),
            Self::Projection(weights) => weights
                .iter()
                .enumerate()
                .map(|(k, weight)| weight * error(k))
                .fold(0.0, f64::hypot),
        }
    }

    /// The error that is allowed: the lesser of a fixed bound and one that follows the outputs' scale.
    fn allowed(&self, differences: &Differences, tolerance: &Tolerance) -> f64 {
        let Differences { slopes, sizes, steepest, .. } = differences;
        let fixed = tolerance.atol + tolerance.rtol * self.slope(differences).abs();
        if !tolerance.follows_scale {
            return fixed;
        }
        // The terms after the first stand for rounding inside the function.
        let scale = |k: usize| slopes[k].abs() + 1e-2 * steepest + 1e-3 * sizes[k] + 1e-4;
        fixed.min(tolerance.rtol * self.combined(scale))
    }

    /// Whether the slope that was `found` is within the tolerance. NaN never is.
    pub fn agrees(&self, found: f64, differences: &Differences, tolerance: &Tolerance) -> bool {
        let expected = self.slope(differences);
        expected.is_finite() && (found - expected).abs() <= self.allowed(differences, tolerance)
    }

    /// Whether the step is long enough that rounding the outputs cannot explain an agreement.
    pub fn is_resolved(&self, differences: &Differences, tolerance: &Tolerance) -> bool {
        let rounding =
            |k: usize| tolerance.epsilon * differences.sizes[k] / (4.0 * differences.step);
        self.combined(rounding) <= self.allowed(differences, tolerance)
    }
}
