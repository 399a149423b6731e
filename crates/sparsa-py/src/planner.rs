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
        let arithmetic = |op| call!(a = self.operand(0), b = self.operand(1); |ctx| ops::arithmetic(ctx, op, a, b));
        let reduce = |reduction| {
            call!(a = self.sparse(0), dims = self.dims(0), keepdim = self.arg(1, "keepdim");
                |ctx| ops::reduce(ctx, a, reduction, dims.as_deref(), keepdim))
        };
        let softmax = |log| call!(a = self.sparse(0), dims = self.dims(0); |ctx| ops::softmax(ctx, a, &dims.unwrap_or_default(), log));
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
                call!(x = self.operand(0), mask = self.sparse(1); |ctx| ops::sparse_mask(ctx, x, mask))
            }
            "extend" => {
                call!(a = self.sparse(0), other = self.sparse(1); |ctx| ops::extend(ctx, a, other))
            }
            "prune" => {
                let (a, keep) = (self.sparse(0)?, self.args.get_item(0)?.extract::<Array>()?);
                let keep = keep.bytes();
                self.run(|ctx| ops::prune(ctx, a, keep))
            }
            "to_dense" => call!(a = self.sparse(0); |ctx| ops::to_dense(ctx, a)),
            "to_flat_coo" => {
                call!(a = self.sparse(0), hybrid = self.arg(0, "hybrid"); |ctx| ops::to_flat_coo(ctx, a, hybrid))
            }
            "to_sparse" => {
                let (count, layout, block) =
                    (self.arg(0, "sparse_dim")?, self.layout(1)?, self.arg(2, "blocksize")?);
                let Operand::Dense(shape) = self.operand(0)? else {
                    return call!(a = self.sparse(0); |ctx| ops::to_format(ctx, a, count, layout, block));
                };
                let nonzero = self.args.get_item(3)?.extract::<Array>()?;
                let nonzero = nonzero.bytes();
                self.run(|ctx| ops::to_sparse(ctx, shape, nonzero, count, layout, block))
            }
            "diags" => {
                let shapes: Vec<_> = all.iter().map(Operand::shape).collect();
                call!(offsets = self.arg::<Vec<i64>>(0, "offsets"), shape = self.arg(1, "shape"),
                    format = format(&self.arg::<String>(2, "layout")?, self.arg(3, "blocksize")?).raise_in("diags");
                    |ctx| ops::diags(ctx, &shapes, &offsets, shape, format))
            }
            "index" => {
                call!(a = self.operand(0), items = self.args.iter().map(|item| subscript(&item)).collect::<PyResult<Vec<_>>>();
                |ctx| ops::index(ctx, a, &items))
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
                call!(a = self.operand(0), dim = self.arg(0, "dim"); |ctx| ops::index_select(ctx, a, dim, indices))
            }
            "permute" => {
                call!(a = self.sparse(0), dims = self.arg::<Vec<i64>>(0, "dims"); |ctx| ops::permute(ctx, a, &dims))
            }
            "transpose" => {
                call!(a = self.sparse(0), first = self.arg(0, "dim0"), second = self.arg(1, "dim1");
                |ctx| ops::transpose(ctx, a, first, second))
            }
            "reshape" => {
                call!(a = self.sparse(0), shape = self.arg::<Vec<i64>>(0, "shape"); |ctx| ops::reshape(ctx, a, &shape))
            }
            "squeeze" => {
                call!(a = self.sparse(0), dims = self.dims(0); |ctx| ops::squeeze(ctx, a, dims.as_deref()))
            }
            "unsqueeze" => {
                call!(a = self.sparse(0), dim = self.arg(0, "dim"); |ctx| ops::unsqueeze(ctx, a, dim))
            }
            "diagonal" => {
                call!(a = self.sparse(0), offset = self.arg(0, "offset"), first = self.arg(1, "dim1"), second = self.arg(2, "dim2");
                |ctx| ops::diagonal(ctx, a, offset, [first, second]))
            }
            "trace" => call!(a = self.sparse(0); |ctx| ops::trace(ctx, a)),
            "tril" => {
                call!(a = self.sparse(0), offset = self.arg(0, "diagonal"); |ctx| ops::tril(ctx, a, offset))
            }
            "triu" => {
                call!(a = self.sparse(0), offset = self.arg(0, "diagonal"); |ctx| ops::triu(ctx, a, offset))
            }
            "cat" => call!(dim = self.arg(0, "dim"); |ctx| ops::cat(ctx, all, dim)),
            "stack" => call!(dim = self.arg(0, "dim"); |ctx| ops::stack(ctx, all, dim)),
            "block_diag" => self.run(|ctx| ops::block_diag(ctx, all)),
            "kron" => call!(a = self.operand(0), b = self.operand(1); |ctx| ops::kron(ctx, a, b)),
            "solve" => {
                call!(a = self.sparse(0), b = self.operand(1), method = self.method("solve");
                |ctx| ops::solve(ctx, a, b, method))
            }
            "factorize" => call!(a = self.sparse(0), method = self.method("factorize");
                |ctx| ops::factorize(ctx, a, method)),
            "solve_triangular" => call!(a = self.sparse(0), b = self.operand(1),
                upper = self.arg(0, "upper"), unit = self.arg(1, "unitriangular");
                |ctx| ops::solve_triangular(ctx, a, b, upper, unit)),
            "logdet" => call!(a = self.sparse(0); |ctx| ops::logdet(ctx, a)),
            "slogdet" => call!(a = self.sparse(0); |ctx| ops::slogdet(ctx, a)),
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
