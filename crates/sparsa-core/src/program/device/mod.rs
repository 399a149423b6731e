//! Device forms: how the steps of a program run on a device that has none of our kernels.
//!
//! A primitive returns its [`DeviceForm`] from [`Primitive::device_form`], and a front end implements
//! each form with its framework's own operations. A primitive without a form is replaced by its
//! [definition](Primitive::definition). If it has none either, that step runs on the host. So does a step
//! whose form *declines*, as some may when they meet an error or a rare case.
//!
//! To add a form, list it below, return it from the primitive, and implement it in Python's
//! `_backends/portable` with its fields as keyword arguments. The bindings need no change.

mod fields;
mod lowering;

pub use fields::{
    EdgeSizes, FormField, HostFunction, IndexArray, NumberArray, RowPlace, TermChunk, TermList,
};
pub use lowering::{DeviceProgram, DeviceStep};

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
    /// `sqrt(x)`.
    Sqrt = "sqrt",
    /// The complex conjugate.
    Conj = "conj",
    /// An array of one number. It declines if a check has failed: its last input, if there is a `limit`,
    /// must start with a number that does not exceed that.
    Filled = "filled" {
        /// The number.
        value: f64,
        /// The greatest first number that passes.
        limit: Option<f64>,
    },
    /// An array of trues. It declines unless all of its input is true.
    AllTrue = "all_true",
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
    /// The factors of dropout for the last three axes, from the bytes of a seed. It may decline.
    Dropout = "dropout" {
        /// The probability of a zero.
        probability: f64,
    },
    /// The first `k` of each line of `[…, entries, inner]`. The *candidates* of a line are its entries and
    /// any unstored zeros that could be chosen, in the order of their indices. Ties go to the first.
    TopK = "topk" {
        /// The line of each candidate. They do not fall.
        lines: IndexArray,
        /// The entry of each candidate, or the number of entries for an unstored zero.
        entries: IndexArray,
        /// The index of each candidate in its line.
        indices: IndexArray,
        /// Where the chosen candidates lie once each line is sorted.
        ranks: IndexArray,
        /// Whether the greatest come first.
        descending: bool,
        /// Whether NaN comes first.
        nan_first: bool,
        /// `"flags"` of the chosen entries; their indices, as `"int32"` or `"int64"`; a `"gather"` of the
        /// second input; or its transpose, a `"scatter"`.
        gives: &'static str,
    },
    /// One operand of `Σ a[e] · Π factorₖ[rowsₖ[e], r]` from the others, with batch axes as in [`Self::Spmm`].
    Mttkrp = "mttkrp" {
        /// For each factor, the row that each entry reads.
        rows: Vec<IndexArray>,
        /// The operand that is computed: 0 for `a`, and `k + 1` for the factor `k`.
        omit: usize,
    },
    /// One array of `Σ a[p] · x[rows₀[p]] · W[matrix of p] · y[rows₁[p]]` from the others, which come in the order
    /// `x`, `W`, `y`, `a`. Batch axes are as in [`Self::Spmm`].
    Routed = "routed" {
        /// For each route, its row of `x`, of `y`, and of `a` if there is one.
        rows: Vec<IndexArray>,
        /// Where the routes of each matrix start, and where the last end.
        starts: Vec<usize>,
        /// The shape of a matrix, which is flattened in `W`.
        matrix: Vec<usize>,
        /// Whether the routes of each matrix are known to have distinct rows.
        distinct: bool,
        /// The place in that order of the array that is computed.
        omit: usize,
    },
    /// The slot of each column of coordinates, or −1. A negative coordinate counts from the end.
    Locate = "locate" {
        /// The coordinates of the entries, which are sorted by the first of these arrays, then by the next.
        coordinates: Vec<IndexArray>,
        /// The row of the input that belongs to each array.
        dims: Vec<usize>,
    },
    /// A Krylov iteration on `A x = b`. The inputs are the values of `A`, `b`, perhaps a guess, the values
    /// again, and those of any approximate inverse. It declines unless the true residual passes, and for
    /// matrices that need the host's treatment of null spaces or of badly scaled columns.
    Krylov = "krylov" {
        /// The row and the column of each value of `A`.
        matrix: Vec<IndexArray>,
        /// The same for an approximate inverse, or nothing for the inverse of the diagonal.
        inverse: Vec<IndexArray>,
        /// `"cg"`, `"minres"`, `"bicgstab"` or `"gmres"`.
        method: &'static str,
        /// The tolerance for inputs in single precision, and in double.
        rtol: Vec<f64>,
        /// The most iterations.
        maxiter: usize,
        /// The factor by which the residual may exceed the tolerance once the rows are equilibrated.
        slack: f64,
        /// Magnitudes that differ by more than this factor count as bad scaling.
        badly_scaled: f64,
    },
    /// A step of the check of a Jacobian, with the inputs of its primitive. The device forms seeds and
    /// summarises their images, and the host decides. It declines once a row is under suspicion.
    Probe = "probe" {
        /// The row and the column of each value.
        matrix: Vec<IndexArray>,
        /// The plain direction, the one that takes the weights of the columns, and the seed of the sample.
        seeds: Vec<NumberArray>,
        /// A row whose gap exceeds this fraction of its norm is a suspect.
        tolerance: f64,
        /// The greatest exponent of a column's weight.
        reach: usize,
        /// From the state, the number of the task and its row; see `jacobian/check/device.rs`.
        request: HostFunction,
        /// From the state and the summary, the next state.
        decide: HostFunction,
    },
    /// The direction in which a point moves, from its last axes of as many elements as `factors` has. It
    /// declines complex points.
    Displacement = "displacement" {
        /// The multiple of each element's size.
        factors: NumberArray,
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

impl DeviceForm {
    /// Whether a front end may leave the step to the host after all.
    fn may_decline(&self) -> bool {
        use DeviceForm::*;
        matches!(
            self,
            Filled { .. }
                | AllTrue
                | Dropout { .. }
                | Krylov { .. }
                | Probe { .. }
                | Displacement { .. }
        )
    }
}
