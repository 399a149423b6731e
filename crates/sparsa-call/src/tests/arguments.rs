//! Binding arguments by name, and their order in stored graphs.

use sparsa_base::error::ErrorKind;
use sparsa_base::executor::Context;

use crate::operations::OPERATIONS;
use crate::{Argument, Description, find_operation};

/// Version 1 of descriptions lists each operation's arguments in this order. A line may only grow at
/// its end.
const VERSION_1: &str = "
    matmul: reduce storage
    sampled_matmul: storage
    attention: scale dropout_p booleans enable_gqa
    additive_attention: negative_slope dropout_p booleans weighted
    whole_blocks:
    einsum: equation storage
    tensordot: dims storage
    kron:
    propagate: combine activation reduce ignore_index
    scatter: dim reduce ignore_index
    scatter_softmax: dim ignore_index
    gather: ignore_index
    edge_dot: ignore_index
    edge_sum: activation ignore_index
    gather_mm:
    lookup: batch_dims
    add:
    sub:
    mul:
    div:
    pair_up: is_right shared
    where: input_is_zero other_is_zero
    sampled_add:
    sparse_mask:
    extend:
    prune: keep
    filter: keep
    sum: dim keepdim _ _ stays_sparse
    mean: dim keepdim stored
    amax: dim keepdim stored _ stays_sparse
    amin: dim keepdim stored
    logsumexp: dim keepdim
    prod: dim keepdim stored
    var: dim keepdim correction stored
    std: dim keepdim correction stored
    norm: dim keepdim p
    normalize: dim p eps stacks
    softmax: dim
    log_softmax: dim
    argmax: dim keepdim dtype
    argmin: dim keepdim dtype
    topk: k dim largest index_dtype
    keep_topk: k dim largest
    index: key
    index_select: dim index
    sample_neighbors: nodes k seed
    narrow: dim start length
    index_put: accumulate key
    diagonal: offset dim1 dim2
    diagonal_scatter: offset dim1 dim2
    trace:
    tril: diagonal
    triu: diagonal
    transpose: dim0 dim1
    permute: dims
    reshape: shape
    flatten: start_dim end_dim
    squeeze: dim
    unsqueeze: dim
    broadcast_to: shape
    cat: dim
    stack: dim
    block_diag:
    block: blocks
    to_dense:
    to_sparse: sparse_dim layout blocksize nonzero
    to_flat_coo: hybrid
    assemble: batch_dims blocks dense
    diags: offsets shape layout blocksize
    conv: stride padding dilation
    submanifold_conv: stride padding dilation
    conv_transpose: stride padding dilation output_padding
    masked_conv_transpose: stride padding dilation output_padding
    max_pool: kernel_size stride padding
    solve: method rtol maxiter preconditioner on_failure adjoint preconditioner_method blocks
    solve_ex: method rtol maxiter preconditioner on_failure blocks
    factor_fact: method rtol maxiter preconditioner on_failure fact
    factorize: method rtol maxiter preconditioner on_failure
    amg: blocksize
    solve_triangular: upper unitriangular on_failure
    logdet: method rtol maxiter preconditioner on_failure
    slogdet: method rtol maxiter preconditioner on_failure
    selected_inverse: method rtol maxiter preconditioner on_failure
    sample: on_failure
    lstsq: damp on_failure
    expm_multiply:
    matrix_norm: ord dim keepdim
    eigsh: k sigma which maxiter return_eigenvectors on_failure tol has_start preconditioner blocks
    eigs: k sigma which maxiter is_real return_eigenvectors on_failure
    svds: k maxiter return_singular_vectors on_failure which
    decompress:
    probe: output_rank reverse precision finds_small_entries
    verdict: reverse is_given
    underived: reason
    newton: trial rtol maxiter on_failure
    displacement: number
    guard: order reverse is_given
    chord: rtol
    chord_probe: number
    marquardt: loss f_scale rtol maxiter on_failure
    root_fork:
    root_join:
    root_step: on_failure is_minimum
    root:";

#[test]
fn arguments_keep_the_order_in_which_graphs_store_them() {
    let declared = OPERATIONS.iter().map(|operation| {
        let names = operation.parameters.iter().map(|parameter| format!(" {}", parameter.name));
        format!("{}:{}", operation.name, names.collect::<String>())
    });
    let mut declared: Vec<_> = declared.collect();
    let mut pinned: Vec<_> = VERSION_1.trim().lines().map(str::trim).collect();
    declared.sort_unstable();
    pinned.sort_unstable();
    assert_eq!(declared, pinned);
}

#[test]
fn no_two_operations_have_one_name() {
    for operation in OPERATIONS.iter() {
        assert!(std::ptr::eq(operation, find_operation(operation.name).unwrap()));
    }
}

#[test]
fn arguments_are_bound_by_name_in_any_order() {
    let (one, yes) = (Argument::Int(1), Argument::Bool(true));
    let named = [("largest", yes.clone()), ("k", one.clone()), ("dim", Argument::Int(0))];
    let bound = find_operation("topk").unwrap().bind(named).unwrap();
    assert_eq!(bound, [one.clone(), Argument::Int(0), yes.clone(), Argument::None]);

    let key = Argument::List(vec![one.clone(), Argument::None]);
    let named = [("key", key), ("accumulate", yes.clone())];
    let bound = find_operation("index_put").unwrap().bind(named).unwrap();
    assert_eq!(bound, [yes, one, Argument::None]);
}

#[test]
fn a_wrong_or_missing_name_is_an_error() {
    for (operation, names, message) in [
        ("topk", &["k", "dim"][..], "topk: the argument 'largest' is missing"),
        ("sum", &["axis"], "sum: there is no argument 'axis'; it takes dim, keepdim, stays_sparse"),
        ("sum", &["_"], "sum: there is no argument '_'; it takes dim, keepdim, stays_sparse"),
        ("trace", &["dim"], "trace: there is no argument 'dim'; it takes none"),
        ("index", &["key"], "index: key must be a sequence of indices"),
    ] {
        let named = names.iter().map(|&name| (name, Argument::Int(0)));
        let error = find_operation(operation).unwrap().bind(named).unwrap_err();
        assert!(matches!(error.kind(), ErrorKind::Argument { .. }));
        assert_eq!(error.to_string(), message);
    }
}

#[test]
fn a_stored_call_with_unknown_arguments_or_operands_is_refused() {
    for (arguments, operands, fault) in [
        ("[1]", r#"[{"dense":0}]"#, "the number of arguments"),
        ("[]", r#"[{"dense":0},{"dense":0}]"#, "the number of operands"),
    ] {
        let text = format!(
            r#"{{"version":1,"operation":"root","arguments":{arguments},"operands":{operands},"transforms":[]}}"#
        );
        let error = Description::from_json(&text).unwrap().call(&Context::default(), &[], None);
        assert!(error.unwrap_err().to_string().contains(fault));
    }
}
