//! The operations by name. A new one is a planner and a line here.
//!
//! Exported graphs store these names with their arguments in this order, so a line may gain
//! arguments at its end, which are `None` where they are missing, and never changes otherwise.

use std::str::FromStr;

use sparsa_base::error::{Error, Result};
use sparsa_base::executor::Context;
use sparsa_base::pattern::Format;
use sparsa_base::structure::{Operand, Structure};
use sparsa_core::dense::Arithmetic;
use sparsa_core::jacobian::coloring::{ProbeSettings, Verdict};
use sparsa_core::ops;
use sparsa_core::ops::{Assembly, Over, Planned, Reduction, Scoring, Subscript};
use sparsa_core::primitive::product::Extreme;
use sparsa_linalg::ops::Extras;
use sparsa_linalg::{EigshOptions, Method, Newton, Settings, Stopping, SvdsOptions, Triangular};

use crate::argument::{Argument, Dims, FromArgument};

pub(super) type Planner = fn(&Request) -> Result<Planned>;

#[rustfmt::skip]
const OPERATIONS: &[(&str, Planner)] = &[
    ("matmul", |r| ops::matmul(r.ctx, r.operand(0)?, r.operand(1)?, r.arg::<String>(0, "reduce")?.parse()?)),
    ("sampled_matmul", |r| ops::sampled_matmul(r.ctx, r.operand(0)?, r.operand(1)?, r.sparse(2)?)),
    ("sampled_add", |r| ops::sampled_add(r.ctx, r.operand(0)?, r.operand(1)?, r.sparse(2)?)),
    ("attention", |r| r.attention(Scoring::Product(r.arg(0, "scale")?))),
    ("additive_attention", additive_attention),
    ("whole_blocks", |r| ops::whole_blocks(r.ctx, r.sparse(0)?)),
    ("add", |r| r.arithmetic(Arithmetic::Add)),
    ("sub", |r| r.arithmetic(Arithmetic::Sub)),
    ("mul", |r| r.arithmetic(Arithmetic::Mul)),
    ("div", |r| r.arithmetic(Arithmetic::Div)),
    ("pair_up", |r| ops::pair_up(r.ctx, (r.sparse(0)?, r.sparse(1)?), r.arg(0, "side")?, r.arg(1, "shared")?)),
    ("where", |r| ops::choose(r.ctx, [r.operand(0)?, r.operand(1)?, r.operand(2)?], [r.arg(0, "input")?, r.arg(1, "other")?])),
    ("sum", |r| r.reduce(Reduction::Sum)),
    ("mean", |r| r.reduce(Reduction::Mean { stored: r.arg(2, "stored")? })),
    ("amax", |r| r.reduce(Reduction::Extreme { extreme: Extreme::Max, stored: r.arg(2, "stored")? })),
    ("amin", |r| r.reduce(Reduction::Extreme { extreme: Extreme::Min, stored: r.arg(2, "stored")? })),
    ("logsumexp", |r| r.reduce(Reduction::LogSumExp)),
    ("prod", |r| r.over(|over| ops::prod(r.ctx, r.sparse(0)?, over, r.arg(2, "stored")?))),
    ("var", |r| r.over(|over| ops::var(r.ctx, r.sparse(0)?, r.parts()?, over, r.variance()?))),
    ("std", |r| r.over(|over| ops::std(r.ctx, r.sparse(0)?, r.parts()?, over, r.variance()?))),
    ("norm", |r| r.over(|over| ops::norm(r.ctx, r.sparse(0)?, r.parts()?, r.arg(2, "p")?, over))),
    ("normalize", |r| ops::normalize(r.ctx, r.sparse(0)?, r.parts()?, r.arg(1, "p")?, r.dims(0)?.as_deref(), r.arg(2, "eps")?)),
    ("matrix_norm", |r| sparsa_linalg::matrix_norm(r.ctx, r.sparse(0)?, r.parts()?, r.arg(0, "ord")?, [r.arg(1, "dim")?, r.arg(2, "dim")?], r.arg(3, "keepdim")?)),
    ("argmax", |r| r.arg_extreme(Extreme::Max)),
    ("argmin", |r| r.arg_extreme(Extreme::Min)),
    ("topk", |r| ops::topk(r.ctx, r.sparse(0)?, r.ranks()?, r.arg(3, "indices")?)),
    ("keep_topk", |r| ops::among_topk(r.ctx, r.sparse(0)?, r.ranks()?)),
    ("softmax", |r| ops::softmax(r.ctx, r.sparse(0)?, &r.dims(0)?.unwrap_or_default(), false)),
    ("log_softmax", |r| ops::softmax(r.ctx, r.sparse(0)?, &r.dims(0)?.unwrap_or_default(), true)),
    ("sparse_mask", |r| ops::sparse_mask(r.ctx, r.operand(0)?, r.sparse(1)?)),
    ("extend", |r| ops::extend(r.ctx, r.sparse(0)?, r.sparse(1)?)),
    ("prune", |r| ops::prune(r.ctx, r.sparse(0)?, r.flags(0)?)),
    ("filter", filter),
    ("to_dense", |r| ops::to_dense(r.ctx, r.sparse(0)?)),
    ("to_flat_coo", |r| ops::to_flat_coo(r.ctx, r.sparse(0)?, r.arg(0, "hybrid")?)),
    ("to_sparse", to_sparse),
    ("assemble", assemble),
    ("diags", diags),
    ("index", |r| ops::index(r.ctx, r.operand(0)?, &r.subscripts(0)?)),
    ("index_select", index_select),
    ("narrow", |r| ops::narrow(r.ctx, r.operand(0)?, r.arg(0, "dim")?, r.arg(1, "start")?, r.arg(2, "length")?)),
    ("index_put", |r| ops::index_put(r.ctx, (r.sparse(0)?, r.operand(1)?), &r.subscripts(1)?, r.arg(0, "accumulate")?)),
    ("diagonal_scatter", |r| ops::diagonal_scatter(r.ctx, (r.sparse(0)?, r.operand(1)?), r.arg(0, "offset")?, [r.arg(1, "dim1")?, r.arg(2, "dim2")?])),
    ("broadcast_to", |r| ops::broadcast_to(r.ctx, r.sparse(0)?, &r.arg::<Vec<_>>(0, "shape")?)),
    ("flatten", |r| ops::flatten(r.ctx, r.sparse(0)?, r.arg(0, "start_dim")?, r.arg(1, "end_dim")?)),
    ("permute", |r| ops::permute(r.ctx, r.sparse(0)?, &r.arg::<Vec<_>>(0, "dims")?)),
    ("transpose", |r| ops::transpose(r.ctx, r.sparse(0)?, r.arg(0, "dim0")?, r.arg(1, "dim1")?)),
    ("reshape", |r| ops::reshape(r.ctx, r.sparse(0)?, &r.arg::<Vec<_>>(0, "shape")?)),
    ("squeeze", |r| ops::squeeze(r.ctx, r.sparse(0)?, r.dims(0)?.as_deref())),
    ("unsqueeze", |r| ops::unsqueeze(r.ctx, r.sparse(0)?, r.arg(0, "dim")?)),
    ("diagonal", |r| ops::diagonal(r.ctx, r.sparse(0)?, r.arg(0, "offset")?, [r.arg(1, "dim1")?, r.arg(2, "dim2")?])),
    ("trace", |r| ops::trace(r.ctx, r.sparse(0)?)),
    ("tril", |r| ops::tril(r.ctx, r.sparse(0)?, r.arg(0, "diagonal")?)),
    ("triu", |r| ops::triu(r.ctx, r.sparse(0)?, r.arg(0, "diagonal")?)),
    ("cat", |r| ops::cat(r.ctx, r.operands, r.arg(0, "dim")?)),
    ("stack", |r| ops::stack(r.ctx, r.operands, r.arg(0, "dim")?)),
    ("block_diag", |r| ops::block_diag(r.ctx, r.operands)),
    ("block", |r| ops::block(r.ctx, r.operands, &r.arg::<Vec<_>>(0, "blocks")?)),
    ("kron", |r| ops::kron(r.ctx, r.operand(0)?, r.operand(1)?)),
    ("einsum", |r| ops::einsum(r.ctx, &r.arg::<String>(0, "equation")?, r.operands)),
    ("tensordot", tensordot),
    ("solve", solve),
    ("factorize", |r| sparsa_linalg::ops::factorize(r.ctx, r.sparse(0)?, r.settings()?)),
    ("solve_triangular", |r| sparsa_linalg::ops::solve_triangular(r.ctx, r.sparse(0)?, r.operand(1)?, Triangular { upper: r.arg(0, "upper")?, unit: r.arg(1, "unitriangular")? }, r.named(2, "on_failure")?)),
    ("logdet", |r| sparsa_linalg::ops::logdet(r.ctx, r.sparse(0)?, r.settings()?)),
    ("slogdet", |r| sparsa_linalg::ops::slogdet(r.ctx, r.sparse(0)?, r.settings()?)),
    ("selected_inverse", |r| sparsa_linalg::ops::selected_inverse(r.ctx, r.sparse(0)?, r.settings()?)),
    ("sample", |r| sparsa_linalg::ops::sample(r.ctx, r.sparse(0)?, r.operand(1)?, r.named(0, "on_failure")?)),
    ("lstsq", |r| sparsa_linalg::ops::lstsq(r.ctx, r.sparse(0)?, r.operand(1)?, r.arg(0, "damp")?, r.named(1, "on_failure")?)),
    ("expm_multiply", |r| sparsa_linalg::ops::expm_multiply(r.ctx, r.sparse(0)?, r.operand(1)?)),
    ("eigsh", eigsh),
    ("svds", |r| sparsa_linalg::ops::svds(r.ctx, r.sparse(0)?, SvdsOptions { k: r.arg(0, "k")?, maxiter: r.arg(1, "maxiter")?, vectors: r.arg(2, "return_singular_vectors")?, on_failure: r.named(3, "on_failure")? })),
    ("decompress", decompress),
    ("probe", probe),
    ("verdict", |r| sparsa_core::jacobian::verdict(r.ctx, Verdict { reverse: r.arg(0, "reverse")?, is_given: r.arg(1, "is_given")? })),
    ("underived", |r| sparsa_core::jacobian::underived(r.ctx, &r.operand(0)?.shape(), r.arg(0, "reason")?)),
    ("newton", newton),
    ("root_step", |r| sparsa_linalg::ops::root_step(r.ctx, &r.operand(0)?.shape())),
    ("root", |r| sparsa_linalg::ops::root(r.ctx, &r.operand(0)?.shape())),
];

/// The name, as it lives for ever, and the planner of an operation.
pub(super) fn find(name: &str) -> Result<(&'static str, Planner)> {
    let found = OPERATIONS.iter().find(|entry| entry.0 == name).copied();
    found.ok_or_else(|| Error::value("the operation", name, "this Sparsa has none of that name"))
}

/// What a planner is asked. The masks are the last operands.
pub(super) struct Request<'a> {
    pub ctx: &'a Context<'a>,
    pub operands: &'a [Operand],
    pub arguments: &'a [Argument],
}

impl Request<'_> {
    fn arg<T: FromArgument>(&self, position: usize, name: &str) -> Result<T> {
        self.arguments.get(position).unwrap_or(&Argument::None).to(name)
    }

    fn dims(&self, position: usize) -> Result<Option<Vec<i64>>> {
        Ok(self.arg::<Option<Dims>>(position, "dim")?.map(|dims| dims.0))
    }

    fn flags(&self, position: usize) -> Result<&[u8]> {
        match self.arguments.get(position) {
            Some(Argument::Mask { items, .. }) => Ok(items),
            _ => Err(Error::operand("the mask", "an array of booleans")),
        }
    }

    fn operand(&self, position: usize) -> Result<&Operand> {
        self.operands.get(position).ok_or_else(|| Error::operand("every operand", "given"))
    }

    fn sparse(&self, position: usize) -> Result<&Structure> {
        let names = ["operand 1", "operand 2", "operand 3"];
        match self.operand(position)? {
            Operand::Sparse(structure) => Ok(structure),
            Operand::Dense(_) => {
                Err(Error::operand(names.get(position).unwrap_or(&"an operand"), "sparse"))
            }
        }
    }

    fn arithmetic(&self, op: Arithmetic) -> Result<Planned> {
        ops::arithmetic(self.ctx, op, self.operand(0)?, self.operand(1)?)
    }

    /// The arguments from `first` on.
    fn subscripts(&self, first: usize) -> Result<Vec<Subscript>> {
        self.arguments.iter().skip(first).map(|item| item.to("an index")).collect()
    }

    fn over(&self, planner: impl FnOnce(Over) -> Result<Planned>) -> Result<Planned> {
        let stays_sparse = self.arg::<Option<_>>(4, "stays_sparse")? == Some(true);
        planner(Over {
            dims: self.dims(0)?.as_deref(),
            keepdim: self.arg(1, "keepdim")?,
            stays_sparse,
        })
    }

    /// A complex tensor comes as two operands.
    fn parts(&self) -> Result<ops::Parts> {
        match self.operands {
            [_] => Ok(ops::Parts::Real),
            [real, imag] if real == imag => Ok(ops::Parts::Complex),
            _ => Err(Error::operand("the operands", "one tensor or its two parts")),
        }
    }

    fn variance(&self) -> Result<ops::Variance> {
        Ok(ops::Variance { correction: self.arg(2, "correction")?, stored: self.arg(3, "stored")? })
    }

    fn reduce(&self, reduction: Reduction) -> Result<Planned> {
        self.over(|over| ops::reduce(self.ctx, self.sparse(0)?, reduction, over))
    }

    fn ranks(&self) -> Result<(usize, i64, Extreme)> {
        let extreme = if self.arg(2, "largest")? { Extreme::Max } else { Extreme::Min };
        Ok((self.arg(0, "k")?, self.arg(1, "dim")?, extreme))
    }

    fn arg_extreme(&self, extreme: Extreme) -> Result<Planned> {
        let over = (extreme, self.arg(0, "dim")?, self.arg(1, "keepdim")?);
        ops::arg_extreme(self.ctx, self.sparse(0)?, over, self.arg(2, "dtype")?)
    }

    fn attention(&self, scoring: Scoring) -> Result<Planned> {
        let last = self.operands.len().saturating_sub(1);
        let (mask, settings) = (self.sparse(last)?, (scoring, self.arg(1, "dropout_p")?));
        ops::attention(
            self.ctx,
            &self.operands[..last],
            mask,
            settings,
            &self.arg::<Vec<_>>(2, "booleans")?,
        )
    }

    /// One of the choices that have names, or else the default.
    fn named<T: FromStr<Err = Error> + Default>(&self, position: usize, name: &str) -> Result<T> {
        self.arg::<Option<String>>(position, name)?
            .map_or_else(|| Ok(T::default()), |text| text.parse())
    }

    fn settings(&self) -> Result<Settings> {
        let mut stopping = Stopping::new();
        (stopping.rtol, stopping.maxiter) = (self.arg(1, "rtol")?, self.arg(2, "maxiter")?);
        Ok(Settings {
            method: self.named::<Method>(0, "method")?.until(stopping)?,
            preconditioner: self
                .arg::<Option<String>>(3, "preconditioner")?
                .map(|name| name.parse())
                .transpose()?,
            on_failure: self.named(4, "on_failure")?,
        })
    }
}

/// `dims` is a count, or the dimensions of each operand.
fn tensordot(r: &Request) -> Result<Planned> {
    let dims = match r.arg::<Vec<Dims>>(0, "dims").map(<[Dims; 2]>::try_from) {
        Ok(Ok(both)) => both.map(|dims| dims.0),
        Ok(Err(other)) => {
            return Err(Error::value("the length of dims", other.len(), "it must be 2"));
        }
        Err(_) => ops::adjacent_dims(r.arg(0, "dims")?)?,
    };
    ops::tensordot(r.ctx, [r.operand(0)?, r.operand(1)?], [&dims[0], &dims[1]])
}

/// A guess may follow `A` and `b`. The last operand is a preconditioner if its method is given.
fn solve(r: &Request) -> Result<Planned> {
    let older = r
        .arg::<Option<String>>(6, "preconditioner")?
        .map(|method| Result::<_>::Ok((r.sparse(r.operands.len().max(3) - 1)?, method.parse()?)));
    let guess = r.operands.get(2).filter(|_| r.operands.len() > 2 + usize::from(older.is_some()));
    let extras = Extras {
        adjoint: r.arg::<Option<_>>(5, "adjoint")? == Some(true),
        guess,
        preconditioner: older.transpose()?,
    };
    sparsa_linalg::ops::solve(r.ctx, r.sparse(0)?, r.operand(1)?, r.settings()?, extras)
}

fn eigsh(r: &Request) -> Result<Planned> {
    let (k, sigma, which, maxiter) =
        (r.arg(0, "k")?, r.arg(1, "sigma")?, r.named(2, "which")?, r.arg(3, "maxiter")?);
    let (vectors, on_failure) = (r.arg(4, "return_eigenvectors")?, r.named(5, "on_failure")?);
    let m = r.operands.get(1).map(|_| r.sparse(1)).transpose()?;
    sparsa_linalg::ops::eigsh(
        r.ctx,
        r.sparse(0)?,
        m,
        EigshOptions { k, which, sigma, maxiter, vectors, on_failure },
    )
}

fn additive_attention(r: &Request) -> Result<Planned> {
    let (slope, weighted) = (r.arg(0, "negative_slope")?, r.arg::<Option<_>>(3, "weighted")?);
    r.attention(if weighted == Some(true) { Scoring::Weighted(slope) } else { Scoring::Sum(slope) })
}

fn to_sparse(r: &Request) -> Result<Planned> {
    let (count, layout, block) =
        (r.arg(0, "sparse_dim")?, r.arg(1, "layout")?, r.arg(2, "blocksize")?);
    match r.operand(0)? {
        Operand::Dense(shape) => ops::to_sparse(r.ctx, shape, r.flags(3)?, count, layout, block),
        Operand::Sparse(a) => ops::to_format(r.ctx, a, count, layout, block),
    }
}

/// The operands are the values, and as masks the pattern and the incidence.
fn assemble(r: &Request) -> Result<Planned> {
    let (pattern, incidence) = (&r.sparse(1)?.pattern, &r.sparse(2)?.pattern);
    let assembly =
        Assembly::restored(r.ctx, pattern, incidence, r.arg(1, "blocks")?, r.arg(2, "dense")?)?;
    assembly.program(r.ctx, "Assembly", &r.operand(0)?.shape(), r.arg(0, "batch_dims")?)
}

fn diags(r: &Request) -> Result<Planned> {
    let (offsets, shape) = (r.arg::<Vec<_>>(0, "offsets")?, r.arg(1, "shape")?);
    let format =
        Format::new(r.arg(2, "layout")?, r.arg::<Option<_>>(3, "blocksize")?.unwrap_or([1, 1]))?;
    ops::diags(
        r.ctx,
        &r.operands.iter().map(Operand::shape).collect::<Vec<_>>(),
        &offsets,
        shape,
        format,
    )
}

/// The operands are the results, and as masks the pattern and the sources.
fn decompress(r: &Request) -> Result<Planned> {
    let count = r.operands.len().saturating_sub(2);
    let (pattern, sources) = (&r.sparse(count)?.pattern, &r.sparse(count + 1)?.pattern);
    sparsa_core::jacobian::decompress(r.ctx, &r.operands[..count], pattern, sources)
}

/// The operands are the state, the Jacobian and the reference, and for a judgement the seed and its image.
fn probe(r: &Request) -> Result<Planned> {
    let name = r.arg::<String>(2, "precision")?;
    let precision = sparsa_base::DType::from_name(&name)
        .ok_or_else(|| Error::value("the precision", name, "a type is needed"))?;
    let (output_rank, reverse) = (r.arg(0, "output_rank")?, r.arg(1, "reverse")?);
    let settings = ProbeSettings { output_rank, reverse, precision };
    sparsa_core::jacobian::probe(r.ctx, r.sparse(1)?, settings, r.operands.len() > 3)
}

fn newton(r: &Request) -> Result<Planned> {
    let (trial, rtol, maxiter) = (r.arg(0, "trial")?, r.arg(1, "rtol")?, r.arg(2, "maxiter")?);
    sparsa_linalg::ops::newton(
        r.ctx,
        sparsa_base::shape::count(&r.operand(1)?.shape())?,
        Newton { trial, rtol, maxiter },
    )
}

fn filter(r: &Request) -> Result<Planned> {
    match r.arguments.first() {
        Some(Argument::Mask { shape, items }) => ops::filter(r.ctx, r.sparse(0)?, shape, items),
        _ => Err(Error::operand("keep", "an array of booleans")),
    }
}

fn index_select(r: &Request) -> Result<Planned> {
    let indices = match r.arg(1, "index")? {
        Subscript::At(index) => vec![index].into(),
        Subscript::Array { shape, indices } if shape.len() < 2 => indices,
        _ => return Err(Error::custom("index must be a vector of integers")),
    };
    ops::index_select(r.ctx, r.operand(0)?, r.arg(0, "dim")?, indices)
}
