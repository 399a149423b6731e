//! The user's choice of a solver, and the one place that maps each setting to its type.

use std::str::FromStr;
use std::sync::Arc;

use sparsa_base::error::{Error, Result};

use crate::direct::checked::direct_method_needed;
use crate::direct::methods::{Auto, Cholesky, Ldl, Lu};
use crate::krylov::method::bicgstab::Bicgstab;
use crate::krylov::method::cg::Cg;
use crate::krylov::method::gmres::Gmres;
use crate::krylov::method::minres::Minres;
use crate::krylov::preconditioner::AnyPreconditioner;
use crate::krylov::preconditioner::incomplete::{IncompleteCholesky, IncompleteLu};
use crate::krylov::preconditioner::jacobi::Jacobi;
use crate::krylov::preconditioner::multigrid::SmoothedAggregation;
use crate::krylov::solver::Iterative;
use crate::solver::bound::SolverConfig;
use crate::solver::interface::AnySolver;
use crate::solver::options::{OnFailure, Stopping, check_rtol};

/// How a linear system is solved.
#[derive(Debug, Clone, Copy, PartialEq, Default)]
#[non_exhaustive]
pub enum Method {
    /// Cholesky if the matrix is positive definite, LDLᴴ if it is Hermitian or complex symmetric, and otherwise LU.
    #[default]
    Auto,
    /// Cholesky factorisation, for a Hermitian positive definite matrix.
    Cholesky,
    /// LU factorisation with pivoting.
    Lu,
    /// Conjugate gradients, for a Hermitian positive definite matrix.
    Cg(Stopping),
    /// BiCGSTAB, for any matrix.
    Bicgstab(Stopping),
    /// LDLᴴ factorisation with 1×1 and 2×2 pivots, for a Hermitian matrix; LDLᵀ for a complex symmetric one.
    Ldl,
    /// MINRES, for a Hermitian matrix.
    Minres(Stopping),
    /// Restarted GMRES, for any matrix.
    Gmres(Stopping),
}

/// The preconditioner of an iterative method.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
#[non_exhaustive]
pub enum Preconditioner {
    /// The inverse of the diagonal.
    #[default]
    Jacobi,
    /// Incomplete Cholesky without fill, for a Hermitian positive definite matrix.
    Ic,
    /// Incomplete LU.
    Ilu,
    /// A cycle of smoothed-aggregation multigrid, for elliptic equations.
    Amg,
}

/// The settings of a solve or a factorisation.
#[derive(Debug, Clone, Copy, PartialEq, Default)]
pub struct Settings {
    /// The method, with its stopping criteria if it is iterative.
    pub method: Method,
    /// The preconditioner of an iterative method. `None` means the default.
    pub preconditioner: Option<Preconditioner>,
    /// What happens if the method fails on a matrix.
    pub on_failure: OnFailure,
}

impl From<Method> for Settings {
    fn from(method: Method) -> Self {
        Self { method, ..Self::default() }
    }
}

impl FromStr for Method {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match name {
            "auto" => Ok(Self::Auto),
            "cholesky" => Ok(Self::Cholesky),
            "ldl" => Ok(Self::Ldl),
            "lu" => Ok(Self::Lu),
            "minres" => Ok(Self::Minres(Stopping::default())),
            "gmres" => Ok(Self::Gmres(Stopping::default())),
            "cg" => Ok(Self::Cg(Stopping::default())),
            "bicgstab" => Ok(Self::Bicgstab(Stopping::default())),
            _ => {
                let expected = "it must be auto, cholesky, ldl, lu, cg, minres, bicgstab or gmres";
                Err(Error::value("method", format!("{name:?}"), expected).during("solve"))
            }
        }
    }
}

impl FromStr for Preconditioner {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match name {
            "jacobi" => Ok(Self::Jacobi),
            "ic" => Ok(Self::Ic),
            "ilu" => Ok(Self::Ilu),
            "amg" => Ok(Self::Amg),
            _ => Err(Error::value(
                "preconditioner",
                format!("{name:?}"),
                "it must be jacobi, ic, ilu or amg",
            )),
        }
    }
}

impl Preconditioner {
    fn implementation(self, blocksize: usize) -> Arc<dyn AnyPreconditioner> {
        match self {
            Self::Jacobi => Arc::new(Jacobi),
            Self::Ic => Arc::new(IncompleteCholesky),
            Self::Ilu => Arc::new(IncompleteLu),
            Self::Amg => Arc::new(SmoothedAggregation { blocksize }),
        }
    }
}

impl Method {
    fn implementation(
        self,
        preconditioner: Arc<dyn AnyPreconditioner>,
        needs_pivots: bool,
    ) -> Arc<dyn AnySolver> {
        match self {
            Self::Auto => Arc::new(Auto { needs_pivots }),
            Self::Cholesky => Arc::new(Cholesky),
            Self::Ldl => Arc::new(Ldl),
            Self::Lu => Arc::new(Lu { needs_pivots }),
            Self::Cg(_) => Arc::new(Iterative { method: Cg, preconditioner }),
            Self::Minres(_) => Arc::new(Iterative { method: Minres, preconditioner }),
            Self::Bicgstab(_) => Arc::new(Iterative { method: Bicgstab, preconditioner }),
            Self::Gmres(_) => Arc::new(Iterative { method: Gmres, preconditioner }),
        }
    }

    fn stopping_mut(&mut self) -> Option<&mut Stopping> {
        match self {
            Self::Cg(own) | Self::Bicgstab(own) | Self::Minres(own) | Self::Gmres(own) => Some(own),
            _ => None,
        }
    }

    /// Whether the method is iterative, and so has no factors.
    pub fn is_iterative(mut self) -> bool {
        self.stopping_mut().is_some()
    }

    /// Fails for a direct method, saying that these `options` need an iterative one.
    pub(crate) fn check_iterative(self, options: &str) -> Result<()> {
        if self.is_iterative() {
            return Ok(());
        }
        let name = format!("\"{self:?}\"").to_lowercase();
        Err(Error::value("method", name, format!("{options} need cg, minres, bicgstab or gmres")))
    }

    /// This method with other stopping criteria. A direct method accepts only the defaults.
    #[doc(hidden)]
    pub fn until(mut self, stopping: Stopping) -> Result<Self> {
        match self.stopping_mut() {
            Some(own) => *own = stopping,
            None if stopping == Stopping::default() => {}
            None => self.check_iterative("rtol and maxiter")?,
        }
        Ok(self)
    }
}

impl Settings {
    /// The solver that these settings describe.
    pub fn solver(self) -> Result<SolverConfig> {
        self.solver_for(1)
    }

    /// [`Self::solver`] for a matrix with `blocksize` unknowns at a node.
    pub(crate) fn solver_for(self, blocksize: usize) -> Result<SolverConfig> {
        match self.preconditioner {
            Some(preconditioner) => self.solver_with(preconditioner.implementation(blocksize)),
            None => self.config(Preconditioner::default().implementation(1), false),
        }
    }

    /// The iterative solver of these settings, with `preconditioner` in place of the named one.
    pub fn solver_with(self, preconditioner: Arc<dyn AnyPreconditioner>) -> Result<SolverConfig> {
        self.method.check_iterative("preconditioners")?;
        self.config(preconditioner, false)
    }

    /// A direct solver whose factors expose their pivots, for a determinant or a selected inverse.
    pub(crate) fn pivoting_solver(self) -> Result<SolverConfig> {
        if self.method.is_iterative() {
            return Err(direct_method_needed());
        }
        self.config(Preconditioner::default().implementation(1), true)
    }

    fn config(
        mut self,
        preconditioner: Arc<dyn AnyPreconditioner>,
        needs_pivots: bool,
    ) -> Result<SolverConfig> {
        let stopping = self.method.stopping_mut().copied().unwrap_or_default();
        check_rtol(stopping.rtol)?;
        let solver = self.method.implementation(preconditioner, needs_pivots);
        Ok(SolverConfig { solver, stopping, on_failure: self.on_failure })
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use sparsa_base::{Context, Input, Layout, Pattern, Result};
    use sparsa_core::program::Residuals;

    use crate::solver::batch::PreparedBatch;
    use crate::{BoundSolver, Method, Settings};

    #[test]
    fn factors_are_shared_while_they_are_held_and_freed_afterwards() {
        let ctx = Context::default();
        let pattern = Pattern::from_mask(&ctx, &[2, 2], &[1; 4], Layout::Csr.into()).unwrap();
        let factors = |config: Result<_>, values: [f64; 4], given: &Residuals| {
            let solver =
                BoundSolver::new(&Context::alone(), "test", &pattern, config.unwrap()).unwrap();
            solver.prepare(&ctx, &[Input::new(&values, &[4]).unwrap()], given).unwrap()
        };
        let watch = |held: &Residuals| {
            Arc::downgrade(&held.of_type::<PreparedBatch<f64>>().next().unwrap())
        };
        let (auto, values, none) =
            (Settings::from(Method::Auto), [2.0, 1.0, 1.0, 2.0], Residuals::default());
        let holder = factors(auto.solver(), values, &none);
        let first = watch(&holder);
        assert!(first.ptr_eq(&watch(&factors(auto.solver(), values, &none))));
        assert!(first.ptr_eq(&watch(&factors(auto.pivoting_solver(), values, &none))));
        assert!(!first.ptr_eq(&watch(&factors(
            Settings::from(Method::Lu).solver(),
            values,
            &holder
        ))));
        assert!(!first.ptr_eq(&watch(&factors(auto.solver(), [2.0, 1.0, 1.0, 3.0], &holder))));
        // Residuals work without the registry, which is dropped with the pattern's cache.
        pattern.cache().clear();
        assert!(first.ptr_eq(&watch(&factors(auto.solver(), values, &holder))));
        assert_eq!(first.strong_count(), 1);
        drop(holder);
        assert_eq!(first.strong_count(), 0);
    }
}
