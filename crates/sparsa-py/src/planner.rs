//! The core's planners by name. One entry point lets a compiler treat every call alike.

use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::PyTuple;
use sparsa_core::linalg::{Method, Stopping};
use sparsa_core::ops::{self, Reduction, Subscript};
use sparsa_core::plan::Extreme;
use sparsa_core::program::{Arithmetic, Program};
use sparsa_core::{Context, Layout, Operand, Result, Structure};

use crate::arrays::Array;
use crate::errors::{Raise, argument};
use crate::pattern::{PyPattern, format};
use crate::program::PyProgram;
use crate::subscript::subscript;
use crate::threads::compute;

/// An operand as a pattern, a batch shape and a dense shape; with no pattern, a dense array.
type Described<'py> = (Option<Bound<'py, PyPattern>>, Vec<usize>, Vec<usize>);

struct Call<'a, 'py> {
    name: &'a str,
    operands: Vec<Operand>,
    args: &'a Bound<'py, PyTuple>,
    threads: usize,
}

/// One dimension or several.
#[derive(FromPyObject)]
enum Dims {
    Many(Vec<i64>),
    One(i64),
}

impl<'py> Call<'_, 'py> {
    fn arg<T: FromPyObjectOwned<'py>>(&self, position: usize, name: &str) -> PyResult<T> {
        argument(self.name, name, &self.args.get_item(position)?)
    }

    fn dims(&self, position: usize) -> PyResult<Option<Vec<i64>>> {
        let dims = self
            .arg::<Option<Dims>>(position, "dim")
            .or_else(|_| self.arg(position, "dim").map(Dims::One).map(Some))?;
        Ok(dims.map(|dims| match dims {
            Dims::Many(dims) => dims,
            Dims::One(dim) => vec![dim],
        }))
    }

    fn layout(&self, position: usize) -> PyResult<Option<Layout>> {
        self.arg::<Option<String>>(position, "layout")?
            .map(|name| name.parse())
            .transpose()
            .raise_in("to_sparse")
    }

    fn method(&self, operation: &'static str) -> PyResult<Method> {
        let mut stopping = Stopping::new();
        (stopping.rtol, stopping.maxiter) = (self.arg(1, "rtol")?, self.arg(2, "maxiter")?);
        crate::linalg::method(&self.arg::<String>(0, "method")?, stopping).raise_in(operation)
    }

    fn operand(&self, position: usize) -> PyResult<&Operand> {
        self.operands
            .get(position)
            .ok_or_else(|| PyTypeError::new_err(format!("{}: an operand is missing", self.name)))
    }

    fn sparse(&self, position: usize) -> PyResult<&Structure> {
        match self.operand(position)? {
            Operand::Sparse(structure) => Ok(structure),
            Operand::Dense(_) => Err(PyTypeError::new_err(format!(
                "{}: operand {} must be sparse",
                self.name,
                position + 1
            ))),
        }
    }

    fn run(&self, planner: impl FnOnce(&Context) -> Result<Program> + Send) -> PyResult<Program> {
        compute(self.args.py(), self.threads, planner)
    }

    fn plan(&self) -> PyResult<Program> {
        // Binds each name to its argument, and then calls the planner without the GIL.
        macro_rules! call {
            ($($name:ident = $value:expr),*; |$ctx:pat_param| $planner:expr) => {{
                $(let $name = $value?;)*
                self.run(|$ctx| $planner)
            }};
        }
        let all = &self.operands[..];
        let arithmetic =
            |op| call!(a = self.operand(0), b = self.operand(1); |_| ops::arithmetic(op, a, b));
        let reduce = |reduction| {
            call!(a = self.sparse(0), dims = self.dims(0), keepdim = self.arg(1, "keepdim");
                |_| ops::reduce(a, reduction, dims.as_deref(), keepdim))
        };
        let softmax = |log| call!(a = self.sparse(0), dims = self.dims(0); |_| ops::softmax(a, &dims.unwrap_or_default(), log));
        let stored = || self.arg(2, "stored");
        match self.name {
            "add" => arithmetic(Arithmetic::Add),
            "sub" => arithmetic(Arithmetic::Sub),
            "mul" => arithmetic(Arithmetic::Mul),
            "div" => arithmetic(Arithmetic::Div),
            "sum" => reduce(Reduction::Sum),
            "mean" => reduce(Reduction::Mean { stored: stored()? }),
            "amax" => reduce(Reduction::Extreme { extreme: Extreme::Max, stored: stored()? }),
            "amin" => reduce(Reduction::Extreme { extreme: Extreme::Min, stored: stored()? }),
            "logsumexp" => reduce(Reduction::LogSumExp),
            "softmax" => softmax(false),
            "log_softmax" => softmax(true),
            "matmul" => {
                call!(a = self.operand(0), b = self.operand(1), reduce = self.arg::<String>(0, "reduce");
                |ctx| ops::matmul(ctx, a, b, reduce.parse()?))
            }
            "sampled_matmul" => {
                call!(a = self.operand(0), b = self.operand(1), mask = self.sparse(2);
                |ctx| ops::sampled_matmul(ctx, a, b, mask))
            }
            "sparse_mask" => {
                call!(x = self.operand(0), mask = self.sparse(1); |_| ops::sparse_mask(x, mask))
            }
            "extend" => {
                call!(a = self.sparse(0), other = self.sparse(1); |_| ops::extend(a, other))
            }
            "prune" => {
                let (a, keep) = (self.sparse(0)?, self.args.get_item(0)?.extract::<Array>()?);
                let keep = keep.bytes();
                self.run(|_| ops::prune(a, keep))
            }
            "to_dense" => call!(a = self.sparse(0); |_| ops::to_dense(a)),
            "to_flat_coo" => {
                call!(a = self.sparse(0), hybrid = self.arg(0, "hybrid"); |_| ops::to_flat_coo(a, hybrid))
            }
            "to_sparse" => {
                let (count, layout, block) =
                    (self.arg(0, "sparse_dim")?, self.layout(1)?, self.arg(2, "blocksize")?);
                let Operand::Dense(shape) = self.operand(0)? else {
                    return call!(a = self.sparse(0); |_| ops::to_format(a, count, layout, block));
                };
                let nonzero = self.args.get_item(3)?.extract::<Array>()?;
                let nonzero = nonzero.bytes();
                self.run(|_| ops::to_sparse(shape, nonzero, count, layout, block))
            }
            "diags" => {
                let shapes: Vec<_> = all.iter().map(Operand::shape).collect();
                call!(offsets = self.arg::<Vec<i64>>(0, "offsets"), shape = self.arg(1, "shape"),
                    format = format(&self.arg::<String>(2, "layout")?, self.arg(3, "blocksize")?).raise_in("diags");
                    |_| ops::diags(&shapes, &offsets, shape, format))
            }
            "index" => {
                call!(a = self.operand(0), items = self.args.iter().map(|item| subscript(&item)).collect::<PyResult<Vec<_>>>();
                |_| ops::index(a, &items))
            }
            "index_select" => {
                let indices = match subscript(&self.args.get_item(1)?)? {
                    Subscript::At(index) => vec![index],
                    Subscript::Array { shape, indices } if shape.len() < 2 => indices,
                    _ => {
                        return Err(PyValueError::new_err(
                            "index_select: index must be a vector of integers",
                        ));
                    }
                };
                call!(a = self.operand(0), dim = self.arg(0, "dim"); |_| ops::index_select(a, dim, indices))
            }
            "permute" => {
                call!(a = self.sparse(0), dims = self.arg::<Vec<i64>>(0, "dims"); |_| ops::permute(a, &dims))
            }
            "transpose" => {
                call!(a = self.sparse(0), first = self.arg(0, "dim0"), second = self.arg(1, "dim1");
                |_| ops::transpose(a, first, second))
            }
            "reshape" => {
                call!(a = self.sparse(0), shape = self.arg::<Vec<i64>>(0, "shape"); |_| ops::reshape(a, &shape))
            }
            "squeeze" => {
                call!(a = self.sparse(0), dims = self.dims(0); |_| ops::squeeze(a, dims.as_deref()))
            }
            "unsqueeze" => {
                call!(a = self.sparse(0), dim = self.arg(0, "dim"); |_| ops::unsqueeze(a, dim))
            }
            "diagonal" => {
                call!(a = self.sparse(0), offset = self.arg(0, "offset"), first = self.arg(1, "dim1"), second = self.arg(2, "dim2");
                |_| ops::diagonal(a, offset, [first, second]))
            }
            "trace" => call!(a = self.sparse(0); |_| ops::trace(a)),
            "tril" => {
                call!(a = self.sparse(0), offset = self.arg(0, "diagonal"); |_| ops::tril(a, offset))
            }
            "triu" => {
                call!(a = self.sparse(0), offset = self.arg(0, "diagonal"); |_| ops::triu(a, offset))
            }
            "cat" => call!(dim = self.arg(0, "dim"); |_| ops::cat(all, dim)),
            "stack" => call!(dim = self.arg(0, "dim"); |_| ops::stack(all, dim)),
            "block_diag" => self.run(|_| ops::block_diag(all)),
            "kron" => call!(a = self.operand(0), b = self.operand(1); |_| ops::kron(a, b)),
            "solve" => {
                call!(a = self.sparse(0), b = self.operand(1), method = self.method("solve");
                |_| ops::solve(a, b, method))
            }
            "factorize" => call!(a = self.sparse(0), method = self.method("factorize");
                |_| ops::factorize(a, method)),
            "solve_triangular" => call!(a = self.sparse(0), b = self.operand(1),
                upper = self.arg(0, "upper"), unit = self.arg(1, "unitriangular");
                |_| ops::solve_triangular(a, b, upper, unit)),
            "logdet" => call!(a = self.sparse(0); |_| ops::logdet(a)),
            "slogdet" => call!(a = self.sparse(0); |_| ops::slogdet(a)),
            other => Err(PyValueError::new_err(format!("there is no operation {other:?}"))),
        }
    }
}

/// Plans the operation `name`.
#[pyfunction]
pub fn plan(
    name: &str,
    operands: Vec<Described>,
    args: &Bound<PyTuple>,
    threads: usize,
) -> PyResult<PyProgram> {
    let operands = operands.into_iter().map(|(pattern, batch, dense)| match pattern {
        Some(pattern) => {
            Operand::Sparse(Structure { pattern: pattern.get().pattern.clone(), batch, dense })
        }
        None => Operand::Dense(dense),
    });
    Call { name, operands: operands.collect(), args, threads }.plan().map(PyProgram)
}
