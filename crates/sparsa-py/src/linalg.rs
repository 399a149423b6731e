//! The primitives of linear algebra, and the choice of a solver.

use pyo3::prelude::*;
use sparsa_core::linalg::{Linalg, Method, Quantity, Stopping};
use sparsa_core::{Error, Result};

use crate::kernel::Kernel;
use crate::plans::{PyProduct, PyRemap};

/// A solve, a determinant or a product of inverses. It holds the factors that it computed last.
#[pyclass(frozen, name = "Linalg", module = "sparsa._core")]
pub struct PyLinalg(pub Linalg);

#[pymethods]
impl PyLinalg {
    #[getter]
    fn quantity(&self) -> &'static str {
        match self.0.quantity() {
            Quantity::Solve => "solve",
            Quantity::LogDet => "logdet",
            Quantity::Sign => "sign",
            Quantity::Inverse => "inverse",
        }
    }

    fn transposed(&self) -> Self {
        Self(self.0.transposed())
    }

    fn inverse(&self) -> Self {
        Self(self.0.inverse())
    }

    fn product(&self) -> PyProduct {
        PyProduct(self.0.product())
    }

    fn owners(&self) -> PyRemap {
        PyRemap(self.0.owners().clone())
    }

    fn kernel(&self) -> Kernel {
        let plan = self.0.clone();
        Kernel::new(1, move |ctx, inputs, [out]| plan.run(ctx, inputs, out))
    }
}

/// The method called `name`. Only an iteration takes `stopping`.
pub fn method(name: &str, stopping: Stopping) -> Result<Method> {
    match name.parse()? {
        Method::Cg(_) => Ok(Method::Cg(stopping)),
        Method::Bicgstab(_) => Ok(Method::Bicgstab(stopping)),
        direct if stopping == Stopping::default() => Ok(direct),
        _ => {
            Err(Error::value("method", format!("{name:?}"), "rtol and maxiter need cg or bicgstab"))
        }
    }
}
