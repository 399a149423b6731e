//! Each operation's shape rule against its planner, on real patterns of other sizes than the example's.

use std::collections::BTreeMap;

use sparsa_base::executor::Context;
use sparsa_base::pattern::{Format, Pattern};
use sparsa_base::structure::{Operand, Structure};
use sparsa_core::ops::transposed_pattern;

use crate::operations::OPERATIONS;
use crate::{Argument, Description, Form, Inferred, SizeSource, find_operation};

/// Each line is `operation | operands | arguments | expectation`.
///
/// An operand is a dense shape, such as `nk`, or `batch(sparse)dense`; `.` has no dimensions. A letter is a
/// symbolic size, and a digit a constant one. Operands with the same sparse part share a
/// pattern, unless one ends in `'`. The expectation lists the letters that a graph is specialised to, or
/// says that the result has a `new` pattern, or that the arguments fit only real patterns (`eager`).
const CASES: &str = r#"
    matmul | (nm) mk | "reduce": "sum" |
    matmul | (nm) m | "reduce": "amax" |
    matmul | n b(nm) | "reduce": "mean" |
    matmul | b1kn c(nm) | "reduce": "sum" |
    matmul | (bnm) bmk | "reduce": "sum" |
    matmul | (nm) (mk) | "reduce": "sum" | new
    sampled_matmul | nk bkm (nm) | |
    sampled_matmul | (nk) (km) (nm) | |
    attention | bcnk cmk md (nm) | "scale": null, "dropout_p": 0, "booleans": [] |
    attention | nk mk md b1m 8 (nm) | "scale": 1, "dropout_p": 0.5, "booleans": [false] |
    attention | b4nk b2mk 2md 41m (nm) | "scale": null, "dropout_p": 0, "booleans": [false], "enable_gqa": true |
    additive_attention | bn m md (nm) | "negative_slope": 0.2, "dropout_p": 0, "booleans": [] |
    additive_attention | nk mk md bk c1(nm) | "negative_slope": 0.2, "dropout_p": 0, "booleans": [], "weighted": true |
    propagate | nbk db 2d m | "combine": "mul", "activation": null, "reduce": "sum", "ignore_index": null |
    scatter | bdk d n | "dim": 1, "reduce": "max", "ignore_index": -1 |
    scatter_softmax | dk d n | "dim": 0, "ignore_index": null |
    gather | nk d | "ignore_index": null |
    edge_dot | nbk mbk 2d | "ignore_index": null |
    edge_sum | nk mk dk 2d | "activation": "relu", "ignore_index": null |
    gather_mm | dk bkc d | |
    lookup | b(nm)k 2d | "batch_dims": 1 |
    whole_blocks | (nm) | |
    einsum | (nm) bmk | "equation": "ij,...jk->k...i" |
    einsum | nk mk (nm) | "equation": "ir,jr,ij->ij" |
    einsum | (nm) 1m | "equation": "ij,ij->ji" |
    einsum | (nn) | "equation": "ii" |
    tensordot | (nm) mkd | "dims": 1 |
    tensordot | (nm) knd | "dims": [[0], [1]] |
    kron | (nm) (kd) | | new
    add | (nm) b(nm) | |
    add | (nm) bn1 | |
    add | (nm) (nm)' | | new
    sub | m (nm) | |
    mul | (nm)k n1k | |
    mul | (n1) nm | | new
    div | (nm) b1m | |
    pair_up | (nm) b(nm) | "is_right": true, "shared": false |
    where | (nm) bnm . | "input_is_zero": null, "other_is_zero": true |
    where | nm (nm) b11 | "input_is_zero": null, "other_is_zero": null |
    sampled_add | n1 b1m (nm) | |
    sparse_mask | nmk (nm) | |
    sparse_mask | b1m (nm) | |
    sparse_mask | (nm) (nm)' | |
    extend | b(nm) (nm) | |
    extend | (nm) (nm)' | | new
    prune | (nm) | "keep": {"mask": {"shape": [1], "items": [1]}} | eager
    filter | (nm) | "keep": {"mask": {"shape": [1], "items": [1]}} | eager
    sum | (nm) | "dim": 1, "keepdim": false |
    sum | b(nm)k | "dim": [0, 3], "keepdim": true |
    sum | (bnm) | "dim": 0, "keepdim": false | new
    mean | b(nm) | "dim": null, "keepdim": true, "stored": true |
    amax | b(nm) | "dim": -1, "keepdim": false, "stored": false |
    amin | (nm)k | "dim": 2, "keepdim": false, "stored": true |
    logsumexp | (nm)k | "dim": 2, "keepdim": true |
    prod | b(nm) | "dim": 0, "keepdim": false, "stored": false |
    var | b(nm) | "dim": 0, "keepdim": false, "correction": 1, "stored": false |
    var | b(nm) | "dim": 0, "keepdim": false, "correction": 2, "stored": false | b
    var | (nm)k | "dim": 2, "keepdim": false, "correction": 4, "stored": false |
    var | (nm) | "dim": 0, "keepdim": true, "correction": 9, "stored": false |
    std | (nm)k (nm)k | "dim": 2, "keepdim": true, "correction": 0, "stored": true |
    norm | b(nm) | "dim": [0, 2], "keepdim": false, "p": 3 |
    normalize | (bnm)k | "dim": 1, "p": 2, "eps": 0 |
    normalize | (bnm)k | "dim": 1, "p": 2, "eps": 0, "stacks": true |
    softmax | b(nm)k | "dim": 2 |
    log_softmax | (nm) | "dim": null |
    argmax | b(nm) | "dim": 1, "keepdim": true, "dtype": "int64" |
    argmin | (nm) | "dim": null, "keepdim": false, "dtype": "int64" |
    topk | (nm)k | "k": 2, "dim": 1, "largest": true |
    keep_topk | b(nm) | "k": 2, "dim": 0, "largest": false |
    index | b(nm) | "key": [-1] |
    index | (nm)k | "key": [0, 1, null, {"slice": [null, null, -1]}] |
    index | b(nm)k | "key": [{"ellipsis": {}}, {"slice": [1, null, null]}] | k
    index | b(nm) | "key": [{"indices": {"shape": [3], "items": [0, 1, 0]}}] |
    index | b(nm) | "key": [{"mask": {"shape": [2], "items": [0, 1]}}] | b
    index | (nm) | "key": [{"slice": [null, 99, null]}] | n
    index | (nm) | "key": [{"slice": [1, null, null]}] | new
    index_select | (nm)k | "dim": -1, "index": {"indices": {"shape": [3], "items": [0, 1, 0]}} |
    sample_neighbors | b(nm)k | "nodes": {"indices": {"shape": [3], "items": [0, 1, 0]}}, "k": 2, "seed": 7 | new
    narrow | b(nm) | "dim": 0, "start": -1, "length": 1 |
    narrow | b(nm) | "dim": 1, "start": 0, "length": 7 | n
    index_put | (nm) . | "accumulate": false, "key": [0, 0] | new
    diagonal | (nm) | "offset": 0, "dim1": 0, "dim2": 1 | new
    diagonal_scatter | (nm) . | "offset": 0, "dim1": 0, "dim2": 1 | new
    trace | (nm) | |
    tril | (nm) | "diagonal": 0 | new
    triu | (nm) | "diagonal": 0 | new
    transpose | b(nm) | "dim0": -1, "dim1": -2 |
    permute | b(nm)k | "dims": [3, 0, 1, 2] |
    reshape | b(nm) | "shape": [1, -1, 7, 8] | mn
    reshape | bc(nm) | "shape": [-1, 7, 8] | bcmn
    flatten | b1(nm)k | "start_dim": 0, "end_dim": 1 |
    flatten | b(nm)kd | "start_dim": 3, "end_dim": 4 | dk
    squeeze | 1b(nm)1 | "dim": null |
    squeeze | 1b(nm)1 | "dim": [1, -1] |
    unsqueeze | b(nm) | "dim": 0 |
    broadcast_to | 1(nm) | "shape": [3, 3, 7, 8] | mn
    cat | b(nm)k c(nm)k | "dim": 0 | bc
    cat | b(nm) | "dim": 0 |
    cat | (nm) (nm) | "dim": 0 | new
    stack | b(nm) b(nm) | "dim": 0 |
    block_diag | (nm) (kd) | | new
    block | (n)bk (n)bd (n)ck (n)cd | "blocks": [[true, true], [true, true]] | bcdk
    block | (nm) (kd) | "blocks": [[true, false], [false, true]] | new
    to_dense | b(nm)k | |
    to_sparse | b(nm) | "sparse_dim": null, "layout": null, "blocksize": null |
    to_sparse | (nm) | "sparse_dim": null, "layout": "csc", "blocksize": null | new
    to_flat_coo | (bnm)k | "hybrid": true |
    assemble | bkd (nm) (kz) | "batch_dims": 1, "blocks": false |
    diags | n | "offsets": [0], "shape": null, "layout": "csr" | new
    conv | (bnm)k ck32 | "stride": [1], "padding": [0], "dilation": [1] | new
    submanifold_conv | (bnm)k ck33 c | "stride": [1], "padding": [0], "dilation": [1] |
    conv_transpose | (bnm)k kc32 | "stride": [1], "padding": [0], "dilation": [1], "output_padding": [0] | new
    masked_conv_transpose | (bnm)k kc11 (bnm)' | "stride": [1], "padding": [0], "dilation": [1], "output_padding": [0] | bcknm
    max_pool | (bnm)k | "kernel_size": [2], "stride": [2], "padding": [0] | new
    solve | (nn) n | |
    solve | b(nn) bn | |
    solve_ex | b(nn) bnk | "method": "cg" |
    factor_fact | b(nn) | "fact": "entries" |
    amg | (nn) nk | |
    solve | b(nn) nk | "adjoint": true |
    solve | (nn) bnk nk (nn)' | "method": "cg", "preconditioner_method": "lu" |
    factorize | b(nn) | |
    solve_triangular | (bnn) c1nk | "upper": true, "unitriangular": true |
    logdet | b(nn) | |
    slogdet | (bnn) | |
    selected_inverse | b(nn) | |
    sample | (nn) nk | |
    lstsq | b(nm) nk | "damp": 0 |
    lstsq | (nm) n . | "damp": null |
    expm_multiply | b(nn) bn | |
    matrix_norm | (bnm) | "ord": 1, "dim": [2, 0], "keepdim": true |
    matrix_norm | b(nm) | "ord": 2, "dim": [-2, -1], "keepdim": false |
    eigsh | (nn) b(nn) | "k": 1, "sigma": null, "maxiter": null, "return_eigenvectors": false |
    eigsh | b(nn) | "k": 1, "sigma": null, "maxiter": null, "return_eigenvectors": true | n
    eigsh | b(nn) nk (nn)' | "k": 1, "sigma": null, "which": "SA", "maxiter": null, "return_eigenvectors": false, "has_start": true, "blocks": ["lu"] |
    eigs | b(nn) | "k": 1, "sigma": null, "which": "LM", "maxiter": null, "is_real": true, "return_eigenvectors": true | n
    svds | b(nm) | "k": 1, "maxiter": null, "return_singular_vectors": false |
    svds | b(nm) | "k": 1, "maxiter": null, "return_singular_vectors": true | mn
    decompress | k (nm) (zk) | |
    probe | . (nm) n | "output_rank": 1, "reverse": false, "precision": "float64" |
    probe | . (nkd) kd | "output_rank": 1, "reverse": true, "precision": "float64" |
    probe | . (nkd) n | "output_rank": 1, "reverse": false, "precision": "float64" | dk
    probe | . (nm) n m n | "output_rank": 1, "reverse": false, "precision": "float64" |
    verdict | . | "reverse": false, "is_given": false |
    underived | nk | "reason": "none" |
    newton | . n n n n | "trial": false, "rtol": null, "maxiter": null |
    displacement | nk | "number": 0 |
    guard | nk . | "order": 1 |
    chord | . n n n | "rtol": null |
    chord_probe | n | "number": 0 |
    marquardt | . (nm) m n | "loss": "huber", "f_scale": 1, "rtol": null, "maxiter": null | mn
    root_fork | n | |
    root_join | 2n | |
    root_step | nk | |
    root | nk | |
"#;

const LETTERS: &str = "bcdknm";
/// The sizes of those letters in the example, from which results are inferred.
const EXAMPLE: [usize; 6] = [2, 3, 4, 5, 7, 8];
/// The sizes at which the inferred results are tried. The first are all distinct, like the example's.
const TRIALS: [[usize; 6]; 3] = [[3, 4, 2, 9, 10, 6], [4, 4, 4, 4, 4, 4], [7, 2, 8, 7, 7, 8]];

struct Case<'a> {
    operation: &'a str,
    operands: Vec<&'a str>,
    arguments: BTreeMap<String, Argument>,
    expectation: &'a str,
}

fn cases() -> impl Iterator<Item = (&'static str, Case<'static>)> {
    CASES.trim().lines().map(|line| {
        let parts: Vec<_> = line.split('|').map(str::trim).collect();
        let arguments = serde_json::from_str(&format!("{{{}}}", parts[2])).unwrap();
        let operands = parts[1].split(' ').collect();
        (line, Case { operation: parts[0], operands, arguments, expectation: parts[3] })
    })
}

/// A case at particular sizes, as a graph holds it.
struct Instance {
    description: Description,
    sizes: Vec<usize>,
    symbolic: Vec<bool>,
    patterns: Vec<Pattern>,
    operands: Vec<Operand>,
}

impl Case<'_> {
    /// The letter `z` is the number of entries of the first pattern.
    fn instance(&self, layout: &str, sizes: [usize; 6]) -> Instance {
        let ctx = Context::default();
        let (mut names, mut patterns, mut forms, mut operands) = (vec![], vec![], vec![], vec![]);
        let mut symbolic = Vec::new();
        for &text in &self.operands {
            let parts: Vec<_> = text.trim_matches(['.', '\'']).split(['(', ')']).collect();
            symbolic.extend(parts.concat().chars().map(|size| size.is_alphabetic()));
            let size = |size: char| match (size.to_digit(10), LETTERS.find(size)) {
                (Some(digit), _) => digit as usize,
                (_, Some(letter)) => sizes[letter],
                _ => Pattern::nnz(&patterns[0]),
            };
            let shapes: Vec<Vec<_>> = parts.iter().map(|p| p.chars().map(size).collect()).collect();
            let [batch, shape, dense] = &shapes[..] else {
                forms.push(Form::Dense(shapes[0].len()));
                operands.push(Operand::Dense(shapes[0].clone()));
                continue;
            };
            let (name, layout) =
                ((parts[1], text.ends_with('\'')), if shape.len() == 2 { layout } else { "coo" });
            let number = names.iter().position(|&known| known == name).unwrap_or(names.len());
            if number == names.len() {
                let random = Pattern::random(&ctx, shape, 0.6, number as u64).unwrap();
                let format = Format::new(layout.parse().unwrap(), [1, 1]).unwrap();
                let entries = random.entries(&ctx).unwrap();
                patterns.push(Pattern::from_entries(&ctx, &entries, format).unwrap().0);
                names.push(name);
            }
            let ranks = [batch, shape, dense].map(Vec::len);
            forms.push(Form::Sparse {
                pattern: number,
                layout: layout.into(),
                blocksize: [1, 1],
                ranks,
            });
            let (pattern, batch, dense) = (patterns[number].clone(), batch.clone(), dense.clone());
            operands.push(Operand::Sparse(Structure { pattern, batch, dense }));
        }
        let operation = find_operation(self.operation).unwrap();
        let named = self.arguments.iter().map(|(name, value)| (name.as_str(), value.clone()));
        let description = Description::new(operation, forms, operation.bind(named).unwrap());
        let sizes = operands.iter().flat_map(Operand::shape).collect();
        Instance { description, sizes, symbolic, patterns, operands }
    }
}

impl Instance {
    fn size(&self, source: SizeSource) -> usize {
        match source {
            SizeSource::Constant(size) => size,
            SizeSource::Operand(position) => self.sizes[position],
        }
    }

    fn comparisons(&self, inferred: &Inferred) -> Vec<bool> {
        inferred.guards.iter().map(|&[left, right]| self.size(left) == self.size(right)).collect()
    }

    fn check(&self, inferred: &Inferred, line: &str) {
        let ctx = Context::default();
        let [batch, dense] = [&inferred.batch, &inferred.dense]
            .map(|sizes| sizes.iter().map(|&size| self.size(size)).collect::<Vec<_>>());
        let expected = match inferred.pattern {
            None => Operand::Dense(batch),
            Some(source) => {
                let mut pattern = self.operands[source.operand].pattern().unwrap().clone();
                if source.is_transposed {
                    pattern = transposed_pattern(&ctx, &pattern).unwrap();
                }
                Operand::Sparse(Structure { pattern, batch, dense })
            }
        };
        let call = self.description.call(&ctx, &self.sizes, Some(&self.patterns));
        let call = call.unwrap_or_else(|error| panic!("{line} at {:?}: {error}", self.sizes));
        assert_eq!(call.planned().result, expected, "{line} at {:?}", self.sizes);
    }
}

#[test]
fn every_operation_has_a_case() {
    let has_case = |name: &str| cases().any(|(_, case)| case.operation == name);
    let missing: Vec<_> =
        OPERATIONS.iter().map(|op| op.name).filter(|name| !has_case(name)).collect();
    assert!(missing.is_empty(), "add a line to CASES for {missing:?}");
}

#[test]
fn shape_rules_agree_with_the_planners() {
    let ctx = Context::default();
    for ((line, case), layout) in cases().zip(["csr", "coo"].into_iter().cycle()) {
        let example = case.instance(layout, EXAMPLE);
        let inferred = example.description.infer(&ctx, &example.sizes, &example.symbolic);
        if case.expectation == "eager" {
            assert!(inferred.is_err(), "{line}");
            continue;
        }
        let inferred = inferred.unwrap_or_else(|error| panic!("{line}: {error}"));
        assert_eq!(inferred.is_none(), case.expectation == "new", "{line}");
        let Some(inferred) = inferred else { continue };
        example.check(&inferred, line);

        let passes_guards =
            |trial: &Instance| trial.comparisons(&inferred) == example.comparisons(&inferred);
        let is_fixed = |letter: usize| case.expectation.contains(&LETTERS[letter..=letter]);
        for (number, sizes) in TRIALS.into_iter().enumerate() {
            let sizes = std::array::from_fn(|k| if is_fixed(k) { EXAMPLE[k] } else { sizes[k] });
            let trial = case.instance(layout, sizes);
            assert!(number > 0 || passes_guards(&trial), "{line} needs a new graph at {sizes:?}");
            if passes_guards(&trial) {
                trial.check(&inferred, line);
            }
        }
        for letter in (0..LETTERS.len()).filter(|&letter| is_fixed(letter)) {
            let mut sizes = EXAMPLE;
            sizes[letter] += 10;
            assert!(
                !passes_guards(&case.instance(layout, sizes)),
                "{line} has no guard at {sizes:?}"
            );
        }
    }
}
