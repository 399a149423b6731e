//! Operations on edge lists, which take their indices as data.
//!
//! Each planner gets the shapes of its arrays, and then that of the indices, which are its program's
//! last input.

use std::str::FromStr;

use sparsa_base::error::{Error, Result};
use sparsa_base::executor::Context;
use sparsa_base::pattern::{Format, Layout};
use sparsa_base::shape;
use sparsa_base::structure::Structure;
use sparsa_base::typing::Typing;

use super::planner::{Planner, plan};
use super::regroup::converted;
use super::{Planned, Reduce};
use crate::primitive::edges::{At, Combine, Edges, Filter, MOST_INDICES, Message, Place};
use crate::program::{Type, Var};

/// The function that `propagate` applies to each message.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Activation {
    /// `max(message, 0)`.
    Relu,
}

impl FromStr for Activation {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match name {
            "relu" => Ok(Self::Relu),
            _ => Err(Error::value("activation", format!("'{name}'"), "it must be 'relu' or None")),
        }
    }
}

impl FromStr for Combine {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match name {
            "mul" => Ok(Self::Mul),
            "add" => Ok(Self::Add),
            _ => Err(Error::value("combine", format!("'{name}'"), "it must be 'mul' or 'add'")),
        }
    }
}

/// The indices of an operation.
#[derive(Debug, Clone, Copy)]
pub struct IndexOperand<'a> {
    /// The shape of their array.
    pub shape: &'a [usize],
    /// The index that marks padding.
    pub ignored: Option<i64>,
}

impl IndexOperand<'_> {
    /// The edges of a vector of targets, or with `sources` those of an array of shape `[2, edges]`.
    fn edges(self, sources: Option<usize>, targets: usize, features: &[usize]) -> Result<Edges> {
        let count = match (self.shape, sources) {
            (&[count], None) | (&[2, count], Some(_)) => count,
            (_, None) => return Err(Error::shape("index", self.shape, "a vector is needed")),
            _ => return Err(Error::shape("edge_index", self.shape, "[2, edges] is needed")),
        };
        let most = count.max(targets).max(sources.unwrap_or(0));
        if most > MOST_INDICES {
            let limit = format!("at most {MOST_INDICES} are supported");
            return Err(Error::value("the number of edges or rows", most, limit));
        }
        Ok(Edges { count, sources, targets, ignored: self.ignored, width: shape::count(features)? })
    }

    /// Declares the indices, as the next operand.
    fn declare(self, b: &mut Planner) -> Var {
        b.input(Type::Indices(self.shape.to_vec())).reshaped(shape::padded(self.shape, 2))
    }
}

/// The number of rows of an array, and the shape of a row.
fn rows<'a>(name: &'static str, shape: &'a [usize]) -> Result<(usize, &'a [usize])> {
    let split = shape.split_first().map(|(&rows, features)| (rows, features));
    split.ok_or_else(|| Error::shape(name, shape, "at least one dimension is needed"))
}

/// Declares the next operand, and flattens its rows.
fn matrix(b: &mut Planner, shape: &[usize]) -> Result<Var> {
    Ok(b.dense(shape).reshaped([shape[0], shape::count(&shape[1..])?]))
}

/// The filter and the flag for a mean that stand for `reduce`. It also sets the dtype rules.
fn reduction(b: &mut Planner, reduce: Reduce) -> (Option<Filter>, bool) {
    b.typing = if reduce == Reduce::Mean { Typing::Widening } else { Typing::Product };
    b.real_only = matches!(reduce, Reduce::Amax | Reduce::Amin);
    let filter = if reduce == Reduce::Amax { Filter::Greatest } else { Filter::Least };
    (b.real_only.then_some(filter), reduce == Reduce::Mean)
}

/// Plans `body` on `src` with its dimension `dim` first and the others flattened. Its result gets the
/// dimensions of `src` back.
fn along(
    b: &mut Planner,
    (src, dim): (&[usize], i64),
    (index, dim_size): (IndexOperand, usize),
    body: impl FnOnce(&mut Planner, Edges, Var, &Var) -> Result<Var>,
) -> Result<Var> {
    let dim = shape::dim(dim, src.len())?;
    let order: Vec<_> = [dim].into_iter().chain((0..src.len()).filter(|&k| k != dim)).collect();
    let features = shape::select(src, &order[1..]);
    let edges = index.edges(None, dim_size, &features)?;
    if edges.count != src[dim] {
        return Err(Error::mismatch(src, index.shape, "index needs an item for each slice of src"));
    }
    let (src, index) = (b.dense(src), index.declare(b));
    let src = b.permute(&src, &order).reshaped([edges.count, edges.width]);
    let result = body(b, edges, src, &index)?;
    let result = result.reshaped([&result.shape[..1], &features].concat());
    Ok(b.permute(&result, &shape::inverse(&order)))
}

/// The reduction of the slices of `src` along `dim` that have the same index.
pub fn scatter(
    ctx: &Context,
    (src, dim): (&[usize], i64),
    (index, dim_size): (IndexOperand, usize),
    reduce: Reduce,
) -> Result<Planned> {
    plan(ctx, "scatter", |b| {
        along(b, (src, dim), (index, dim_size), |b, edges, src, index| {
            let (message, how) =
                (Message { x: edges.full(At::Edge), attribute: None }, reduction(b, reduce));
            b.aggregate(edges, (message, &[src]), how, index)
        })
    })
}

/// The softmax over the slices of `src` along `dim` that have the same index.
pub fn scatter_softmax(
    ctx: &Context,
    (src, dim): (&[usize], i64),
    (index, dim_size): (IndexOperand, usize),
) -> Result<Planned> {
    plan(ctx, "scatter_softmax", |b| {
        (b.typing, b.real_only) = (Typing::Widening, true);
        along(b, (src, dim), (index, dim_size), |b, edges, src, index| {
            b.edge_softmax(edges, &src, index)
        })
    })
}

/// The rows `index` of `x`.
pub fn gather(ctx: &Context, x: &[usize], index: IndexOperand) -> Result<Planned> {
    plan(ctx, "gather", |b| {
        b.typing = Typing::Product;
        let (targets, features) = rows("x", x)?;
        let edges = index.edges(None, targets, features)?;
        let (x, index) = (matrix(b, x)?, index.declare(b));
        let factors = [(&x, edges.full(At::Target))];
        let result = b.edge_product(edges, &factors, edges.full(At::Edge), &index)?;
        Ok(result.reshaped([&[edges.count], features].concat()))
    })
}

/// What `propagate` does with each edge's source and attribute.
#[derive(Debug, Clone, Copy)]
pub struct Propagation {
    /// How they are combined.
    pub combine: Combine,
    /// The function that is then applied.
    pub activation: Option<Activation>,
    /// How each target's messages are reduced.
    pub reduce: Reduce,
}

/// The place of an attribute whose rows have the first dimensions of `features`, and then only ones.
fn attribute_place(edges: &Edges, attribute: &[usize], features: &[usize]) -> Result<Place> {
    let (count, own) = rows("edge_attr", attribute)?;
    let heads = &own[..own.iter().rposition(|&size| size != 1).map_or(0, |last| last + 1)];
    if count != edges.count || own.len() > features.len() || !features.starts_with(heads) {
        let whole = [&[edges.count], features].concat();
        let expected = format!("{whole:?} is needed, or only its first dimensions");
        return Err(Error::shape("edge_attr", attribute, expected));
    }
    Ok(Place { at: At::Edge, len: shape::count(heads)? })
}

/// For each target, the reduction of the messages of its edges.
pub fn propagate(
    ctx: &Context,
    (x, attribute): (&[usize], Option<&[usize]>),
    (index, dim_size): (IndexOperand, usize),
    Propagation { combine, activation, reduce }: Propagation,
) -> Result<Planned> {
    plan(ctx, "propagate", |b| {
        let (sources, features) = rows("x", x)?;
        let edges = index.edges(Some(sources), dim_size, features)?;
        let place = attribute.map(|own| attribute_place(&edges, own, features)).transpose()?;
        let message =
            Message { x: edges.full(At::Source), attribute: place.map(|own| (combine, own)) };
        let arrays = [x].into_iter().chain(attribute).map(|shape| matrix(b, shape));
        let (arrays, index) = (arrays.collect::<Result<Vec<_>>>()?, index.declare(b));
        let (extreme, mean) = reduction(b, reduce);
        b.real_only |= activation.is_some();
        let filter = extreme.or(activation.map(|_| Filter::Positive));
        let mut result = b.aggregate(edges, (message, &arrays), (filter, mean), &index)?;
        if extreme.is_some() && activation.is_some() {
            // A ReLU keeps the order of numbers, so it can follow the extreme.
            result = b.relu(&result);
        }
        Ok(result.reshaped([&[dim_size], features].concat()))
    })
}

/// The edges between the rows of `x` and `y`, and the shape that those rows share.
fn between<'a>([x, y]: [&'a [usize]; 2], index: IndexOperand) -> Result<(Edges, &'a [usize])> {
    let ((sources, features), (targets, others)) = (rows("x", x)?, rows("y", y)?);
    if features != others {
        return Err(Error::mismatch(x, y, "the rows of x and y need one shape"));
    }
    Ok((index.edges(Some(sources), targets, features)?, features))
}

/// `(x[source] * y[target]).sum(-1)`.
pub fn edge_dot(ctx: &Context, [x, y]: [&[usize]; 2], index: IndexOperand) -> Result<Planned> {
    plan(ctx, "edge_dot", |b| {
        b.typing = Typing::Product;
        let (edges, features) = between([x, y], index)?;
        let Some((_, heads)) = features.split_last() else {
            return Err(Error::shape("x", x, "at least two dimensions are needed"));
        };
        let (x, y, index) = (matrix(b, x)?, matrix(b, y)?, index.declare(b));
        let factors = [(&x, edges.full(At::Source)), (&y, edges.full(At::Target))];
        let result = Place { at: At::Edge, len: shape::count(heads)? };
        Ok(b.edge_product(edges, &factors, result, &index)?
            .reshaped([&[edges.count], heads].concat()))
    })
}

/// `activation(x[source] + y[target] + attribute)`.
pub fn edge_sum(
    ctx: &Context,
    ([x, y], attribute): ([&[usize]; 2], Option<&[usize]>),
    index: IndexOperand,
    activation: Option<Activation>,
) -> Result<Planned> {
    plan(ctx, "edge_sum", |b| {
        (b.typing, b.real_only) = (Typing::Product, activation.is_some());
        let (edges, features) = between([x, y], index)?;
        let whole = [&[edges.count], features].concat();
        if let Some(other) = attribute.filter(|own| *own != whole) {
            return Err(Error::shape("edge_attr", other, format!("{whole:?} is needed")));
        }
        let arrays = [x, y].into_iter().chain(attribute).map(|shape| matrix(b, shape));
        let (arrays, index) = (arrays.collect::<Result<Vec<_>>>()?, index.declare(b));
        Ok(b.edge_sum(edges, activation.is_some(), &arrays, &index)?.reshaped(whole))
    })
}

/// `x[k] @ weight[index[k]]` for each row `k`.
pub fn gather_mm(ctx: &Context, [x, weight]: [&[usize]; 2], index: &[usize]) -> Result<Planned> {
    plan(ctx, "gather_mm", |b| {
        (b.typing, b.is_product) = (Typing::Product, true);
        let rule = "x must be [rows, in] and weight [matrices, in, out]";
        let (&[count, inner], &[matrices, rows, columns]) = (x, weight) else {
            return Err(Error::mismatch(x, weight, rule));
        };
        let operand = IndexOperand { shape: index, ignored: None };
        let edges = operand.edges(None, matrices, &weight[1..])?;
        if inner != rows {
            return Err(Error::mismatch(x, weight, rule));
        }
        if count != edges.count {
            return Err(Error::mismatch(x, index, "index needs an item for each row of x"));
        }
        let (arrays, index) = ([matrix(b, x)?, matrix(b, weight)?], operand.declare(b));
        b.gather_mm((edges, [rows, columns]), arrays, &index)
    })
}

/// The values of `input` at the columns of `coords`, which has a row for each sparse dimension. The
/// result is `[batch…, positions, dense…]`, with zeros for positions that are not stored.
pub fn lookup(ctx: &Context, input: &Structure, coords: &[usize]) -> Result<Planned> {
    plan(ctx, "index", |b| {
        let (&[ndim, count], Structure { pattern, batch, dense }) = (coords, input) else {
            return Err(Error::shape("the coordinates", coords, "a matrix is needed"));
        };
        if ndim != pattern.ndim() || ndim == 0 {
            let rule = "each sparse dimension needs a row of coordinates";
            return Err(Error::mismatch(pattern.shape(), coords, rule));
        }
        let (mut sparse, coords) = (b.sparse(input), b.input(Type::Indices(coords.to_vec())));
        if pattern.layout().is_blocked() {
            let unblocked = converted(ctx, pattern, Format::new(Layout::Csr, [1, 1])?)?;
            sparse = b.moved(&sparse, unblocked)?;
        }
        let entries = sparse.pattern().ordered().expect("it has dimensions and no blocks");
        let slots = b.locate(entries.for_lanes(ctx, sparse.pattern(), count)?, &coords);
        b.typing = Typing::Product;
        let index = IndexOperand { shape: &[count], ignored: Some(-1) };
        let edges = index.edges(None, sparse.pattern().nnz(), dense)?;
        let values = sparse.flat().reshaped([&batch[..], &[edges.targets, edges.width]].concat());
        let slots = slots.reshaped(shape::padded(&slots.shape, batch.len() + 2));
        let factors = [(&values, edges.full(At::Target))];
        let found = b.edge_product(edges, &factors, edges.full(At::Edge), &slots)?;
        Ok(found.reshaped([batch, &[count][..], dense].concat()))
    })
}
