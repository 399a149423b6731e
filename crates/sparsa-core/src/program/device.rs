//! Device forms: how the steps of a program run on a device that has none of our kernels.
//!
//! A primitive returns its [`DeviceForm`] from [`Primitive::device_form`], and a front end implements
//! each form with its framework's own operations. A primitive without a form is replaced by its
//! [definition](Primitive::definition). If it has none either, the program must run on the host.
//!
//! To add a form, list it below, return it from the primitive, and implement it in Python's
//! `_backends/portable` with its fields as keyword arguments. The bindings need no change.

use std::ops::Range;

use sparsa_base::cache::Memo;
use sparsa_base::error::Result;
use sparsa_base::executor::Context;
use sparsa_base::indices::Indices;
use sparsa_base::memory;

use super::{Primitive, Program, Type, Unfused};

macro_rules! device_forms {
    ($(
        $(#[$doc:meta])+
        $variant:ident = $name:literal $({ $($(#[$field_doc:meta])+ $field:ident: $type:ty,)+ })?,
    )+) => {
        /// The operation that stands in for a primitive on a device. Negative axes count from the
        /// last, and the shapes of the outputs are given beside the form.
        pub enum DeviceForm {$(
            $(#[$doc])+
            $variant $({ $($(#[$field_doc])+ $field: $type,)+ })?,
        )+}

        impl DeviceForm {
            /// The name of every form, with the names of its fields.
            pub const DECLARED: &[(&str, &[&str])] = &[$(($name, &[$($(stringify!($field)),+)?])),+];

            /// The name under which front ends implement this form.
            pub fn name(&self) -> &'static str {
                match self {
                    $(Self::$variant { .. } => $name,)+
                }
            }

            /// The name and the value of each field.
            pub fn into_fields(self) -> Vec<(&'static str, FormField)> {
                match self {
                    $(Self::$variant $({ $($field),+ })? => {
                        vec![$($((stringify!($field), $field.into())),+)?]
                    })+
                }
            }
        }
    };
}

device_forms! {
    /// The input in the shape of the output.
    Reshape = "reshape",
    /// The input with its last axes reordered.
    Permute = "permute" {
        /// The new order of the last `order.len()` axes.
        order: Vec<usize>,
    },
    /// The input broadcast to the shape of the output.
    Expand = "expand",
    /// The input summed over the axes at which the output has size 1.
    Sum = "sum",
    /// The inputs joined along an axis.
    Concat = "concat" {
        /// The axis.
        axis: isize,
    },
    /// The input cut into the outputs along an axis.
    Split = "split" {
        /// The axis.
        axis: isize,
    },
    /// A constant array. The step has no input.
    Constant = "constant" {
        /// The elements in row-major order.
        numbers: NumberArray,
    },
    /// `x + y`, with broadcasting.
    Add = "add",
    /// `x - y`, with broadcasting.
    Sub = "sub",
    /// `x * y`, with broadcasting.
    Mul = "mul",
    /// `x / y`, with broadcasting.
    Div = "div",
    /// `-x`.
    Neg = "neg",
    /// `exp(x)`.
    Exp = "exp",
    /// `abs(x)` of one real input, or `hypot(x, y)` of two.
    Magnitude = "magnitude",
    /// `where(x == 0, 0, x ** exponent)`.
    Power = "power" {
        /// The exponent.
        exponent: f64,
    },
    /// `where(x > 0, positive, otherwise)`.
    BySign = "by_sign" {
        /// The result where `x` is above zero.
        positive: f64,
        /// The result elsewhere.
        otherwise: f64,
    },
    /// `max(x, 0)`.
    Relu = "relu",
    /// `where((flags != 0) == truth, values, 0)`, from `flags` and `values`.
    Gate = "gate" {
        /// Whether the values pass where the flags are nonzero, or where they are zero.
        truth: bool,
    },
    /// The dense matrix product over the last two axes.
    Matmul = "matmul" {
        /// Whether each operand is transposed first.
        transposed: Vec<bool>,
    },
    /// `out[..., targets[k], :] += x[..., sources[k], :]`, starting from zeros.
    Remap = "remap" {
        /// The rows that are read. `None` is all of them, in order.
        sources: Option<IndexArray>,
        /// The rows that are added to. `None` is all of them, in order.
        targets: Option<IndexArray>,
    },
    /// A softmax over segments of the last axis but one.
    Softmax = "softmax" {
        /// `"softmax"`, `"log_softmax"`, `"logsumexp"`, or `"masked_softmax"`, which gives zeros for a
        /// segment that holds only −∞.
        kind: &'static str,
        /// The segment of each entry.
        segments: IndexArray,
    },
    /// One operand of `Σ a[k] · x[columns[k], f] · y[rows[k], f]` from the other two: an SpMM, its
    /// transpose, or an SDDMM. Batch axes broadcast, and are summed where the output has size 1.
    Spmm = "spmm" {
        /// The row of each stored value.
        rows: IndexArray,
        /// The column of each stored value.
        columns: IndexArray,
        /// The operand that is computed: 0 for `a`, 1 for `x`, 2 for `y`.
        omit: usize,
    },
    /// [`Self::Spmm`] over only those terms whose `a · x` is the extreme of its row and feature. Ties
    /// count in equal shares. The third and fourth inputs are the `a` and `x` that select the terms.
    Argmax = "argmax" {
        /// The row of each stored value.
        rows: IndexArray,
        /// The column of each stored value.
        columns: IndexArray,
        /// The operand that is computed: 0 for `a`, 1 for `x`, 2 for `y`.
        omit: usize,
        /// `"amax"` or `"amin"`.
        reduction: &'static str,
        /// For each row, the number of unstored zeros that compete for the extreme.
        zeros: NumberArray,
    },
    /// The values of one matrix in `Σ a(i, k) · x(k, j) · y(i, j)` from those of the other two.
    Spgemm = "spgemm" {
        /// The terms of that sum.
        terms: TermList,
        /// The operand that is computed: 0 for `a`, 1 for `x`, 2 for `y`.
        omit: usize,
    },
    /// Fused attention, with the inputs that `AttentionPlan` describes. A front end that lacks this
    /// form gets the primitive's definition instead.
    Attention = "attention" {
        /// The row of each entry of the mask.
        rows: IndexArray,
        /// The column of each entry of the mask.
        columns: IndexArray,
        /// Whether a raw score is the sum of a query and a key, and not their dot product.
        additive: bool,
        /// The factor of a raw score that is above zero, and that of any other.
        slopes: Vec<f64>,
        /// Whether the fourth input is a bias.
        has_bias: bool,
        /// The probability of dropout, if the inputs end with a seed.
        dropout: Option<f64>,
        /// Whether the cotangent of the result follows the inputs, and the outputs are the gradients.
        backward: bool,
    },
    /// The sum of the products of one or two arrays over an edge list. The inputs are those factors, the
    /// arrays of `message`, and the indices.
    EdgeProduct = "edge_product" {
        /// The sizes of the edge list.
        edges: EdgeSizes,
        /// For each factor, where its rows lie and how long they are.
        factors: Vec<RowPlace>,
        /// The same for the output.
        result: RowPlace,
        /// The same for each array of the message that `filter` tests.
        message: Vec<RowPlace>,
        /// Whether the message is the sum of its arrays, and not their product.
        adds: bool,
        /// `"relu"`, `"amax"` or `"amin"`, if only the terms whose message passes that count.
        filter: Option<&'static str>,
        /// Whether each term is divided by the number of its target's edges.
        mean: bool,
    },
    /// The reduction of each target's messages, with the fields of [`Self::EdgeProduct`].
    Aggregate = "aggregate" {
        /// The sizes of the edge list.
        edges: EdgeSizes,
        /// The arrays of the message.
        message: Vec<RowPlace>,
        /// Whether the message is their sum.
        adds: bool,
        /// The activation or the extreme.
        filter: Option<&'static str>,
        /// Whether the reduction is a mean.
        mean: bool,
    },
    /// The softmax over the edges of each target, from the scores and the indices.
    EdgeSoftmax = "edge_softmax" {
        /// The sizes of the edge list.
        edges: EdgeSizes,
    },
    /// One array of `Σ x[k] · W[index[k]] · y[k]`, from the other two and the indices.
    GatherMm = "gather_mm" {
        /// The sizes of the index, whose targets are the matrices.
        edges: EdgeSizes,
        /// The shape of a matrix, which is flattened in `W`.
        matrix: Vec<usize>,
        /// The array that is computed: 0 for `x`, 1 for `W`, 2 for `y`.
        omit: usize,
    },
}

/// The numbers of sources and of targets, the ignored index, and the number of features.
pub type EdgeSizes = (Option<usize>, usize, Option<isize>, usize);

/// Where the rows of an array lie, `"source"`, `"target"` or `"edge"`, and their length.
pub type RowPlace = (&'static str, usize);

/// Indices of a plan. They are listed only when a front end first copies them to a device.
pub struct IndexArray {
    /// The length of the axis that they index.
    pub bound: usize,
    /// Where the front end caches its copies. Arrays with the same memo have the same elements.
    pub memo: Memo,
    /// Lists the indices.
    pub read: Reader<i64>,
}

impl IndexArray {
    /// The array of the indices that `list` gives.
    pub fn of(
        bound: usize,
        memo: Memo,
        list: impl Fn(&Context) -> Result<Indices> + Send + Sync + 'static,
    ) -> Self {
        let read = move || memory::collected(list(&Context::alone())?.iter().map(|at| at as i64));
        Self { bound, memo, read: Box::new(read) }
    }
}

/// Real numbers of a plan, which are listed on demand like an [`IndexArray`].
pub struct NumberArray {
    /// Where the front end caches its copies.
    pub memo: Memo,
    /// Lists the numbers.
    pub read: Reader<f64>,
}

/// A function that lists the elements of an array.
pub type Reader<T> = Box<dyn Fn() -> Result<Vec<T>> + Send + Sync>;

/// The terms of a product of sparse matrices. They may not fit in memory, so they are read in chunks.
pub struct TermList {
    /// Where the front end caches its copies.
    pub memo: Memo,
    /// `read(start, budget)` lists about `budget` terms. The first chunk has the `start` 0.
    pub read: Box<dyn Fn(usize, usize) -> Result<TermChunk> + Send + Sync>,
}

/// A part of a [`TermList`].
pub struct TermChunk {
    /// For each of the three operands, the index of the value that each term reads.
    pub slots: [Vec<i64>; 3],
    /// The `start` of the next chunk, unless this is the last.
    pub next: Option<usize>,
}

/// The value of a field of a [`DeviceForm`], in the few types that bindings have to convert.
#[expect(missing_docs, reason = "each variant is named after its type")]
pub enum FormField {
    None,
    Bool(bool),
    Signed(isize),
    Unsigned(usize),
    Float(f64),
    Text(&'static str),
    List(Vec<Self>),
    Indices(IndexArray),
    Numbers(NumberArray),
    Terms(TermList),
}

macro_rules! field_from {
    ($($variant:ident($type:ty)),+) => {$(
        impl From<$type> for FormField {
            fn from(value: $type) -> Self {
                Self::$variant(value)
            }
        }
    )+};
}

field_from!(Bool(bool), Signed(isize), Unsigned(usize), Float(f64), Text(&'static str));
field_from!(Indices(IndexArray), Numbers(NumberArray), Terms(TermList));

impl From<EdgeSizes> for FormField {
    fn from((sources, targets, ignored, width): EdgeSizes) -> Self {
        Self::List(vec![sources.into(), targets.into(), ignored.into(), width.into()])
    }
}

impl From<RowPlace> for FormField {
    fn from((at, len): RowPlace) -> Self {
        Self::List(vec![at.into(), len.into()])
    }
}

impl<T: Into<Self>> From<Option<T>> for FormField {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::None, Into::into)
    }
}

impl<T: Into<Self>> From<Vec<T>> for FormField {
    fn from(values: Vec<T>) -> Self {
        Self::List(values.into_iter().map(Into::into).collect())
    }
}

/// A program whose steps are all device forms. Its inputs fill the first registers.
pub struct DeviceProgram {
    /// The type of each register.
    pub types: Vec<Type>,
    /// The steps in order.
    pub steps: Vec<DeviceStep>,
    /// The register of each output.
    pub outputs: Vec<usize>,
    /// See [`Program::widens`].
    pub widens: bool,
}

/// One step of a [`DeviceProgram`].
pub struct DeviceStep {
    /// What the step computes.
    pub form: DeviceForm,
    /// The registers that the step reads.
    pub inputs: Vec<usize>,
    /// The registers that the step fills.
    pub outputs: Range<usize>,
    /// The inputs that are not needed after this step.
    pub freed: Vec<usize>,
}

impl Program {
    /// This program for a front end that `implements` the forms of some names, or `None` if a step
    /// needs the host.
    pub fn lowered(&self, implements: impl Fn(&str) -> bool) -> Result<Option<DeviceProgram>> {
        let form = |primitive: &dyn Primitive| {
            primitive.device_form().filter(|form| implements(form.name()))
        };
        let Unfused { types, steps, outputs } =
            self.with_definitions(&|primitive| form(primitive).is_none())?;
        let mut is_needed = vec![false; types.len()];
        outputs.iter().for_each(|&register| is_needed[register] = true);
        let backwards = steps.into_iter().rev().map(|step| {
            let mut freed = step.inputs.clone();
            freed.retain(|&register| !std::mem::replace(&mut is_needed[register], true));
            let form = form(&*step.primitive)?;
            Some(DeviceStep { form, inputs: step.inputs, outputs: step.outputs, freed })
        });
        Ok(backwards.collect::<Option<Vec<_>>>().map(|mut steps| {
            steps.reverse();
            DeviceProgram { types, steps, outputs, widens: self.widens }
        }))
    }
}
