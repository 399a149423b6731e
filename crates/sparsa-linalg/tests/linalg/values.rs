//! Results on matrices that have them.

use sparsa_base::element::Complex64 as C;
use sparsa_base::pattern::{Entries, IndexSlice};
use sparsa_base::{Context, DType, Layout, Operand, Pattern};
use sparsa_linalg::{DeterminantSign, LogDet, Method, Solve, Stopping, Triangular};

use crate::matrix::{Matrix, TYPES, assert_close, inverse_with, primitive, random, run, tolerance};

/// Orders and degrees. The last fills in enough to be factorised by dense blocks.
const SIZES: [(usize, usize); 5] = [(1, 1), (2, 1), (9, 2), (70, 1), (190, 24)];

fn cases() -> impl Iterator<Item = (usize, usize, DType)> {
    SIZES.into_iter().flat_map(|(order, degree)| TYPES.map(|dtype| (order, degree, dtype)))
}

/// Hermitian positive definite; Hermitian with a positive diagonal but indefinite; unsymmetric with
/// rows that need exchanging; and two of a nearly symmetric pattern, of which only the first has
/// stable pivots on its diagonal.
fn kinds(order: usize, degree: usize, dtype: DType) -> [Matrix; 5] {
    let definite = Matrix::dominant(order, degree, true, dtype);
    let mut link = (order > 1).then(|| [(0, 1, C::from(100.0)), (1, 0, C::from(100.0))]);
    let indefinite = definite.map(|entry| link.take().into_iter().flatten().chain([entry]));
    let general = Matrix::dominant(order, degree, false, dtype);
    let shifted = general.map(|(row, col, value)| [((row + 1) % order, col, value)]);
    let weak = tilted(&general).map(|(row, col, value)| {
        [(row, col, if row == col && row % 8 == 2 { value * 1e-6 } else { value })]
    });
    [definite, indefinite, shifted, tilted(&general), weak]
}

/// Gives most entries a mirror image of another value.
fn tilted(matrix: &Matrix) -> Matrix {
    matrix.map(|(row, col, value)| {
        [(row, col, value)].into_iter().chain((row % 8 > 0).then_some((col, row, value * -0.5)))
    })
}

#[test]
fn direct_solves_have_small_residuals() {
    for (order, degree, dtype) in cases() {
        for (kind, matrix) in kinds(order, degree, dtype).iter().enumerate() {
            let methods = [Method::Auto, Method::Lu, Method::Cholesky, Method::Ldl];
            for &method in &methods[..if kind == 0 { 3 } else { 2 }] {
                let solver = matrix.solver(method).unwrap();
                for width in [1, if order < 100 { 35 } else { 2 }] {
                    let error = matrix.backward_error(&solver, width);
                    assert!(error < tolerance(dtype) / 100.0, "{order} {dtype} {kind}: {error}");
                }
            }
        }
    }
}

#[test]
fn iterations_reach_their_tolerance() {
    for (order, degree, dtype) in cases() {
        let stopping = Stopping::new().rtol(tolerance(dtype) / 10.0);
        for (method, hermitian) in
            [(Method::Cg(stopping), true), (Method::Bicgstab(stopping), false)]
        {
            let matrix = Matrix::dominant(order, degree, hermitian, dtype);
            let error = matrix.backward_error(&matrix.solver(method).unwrap(), 3);
            assert!(error < tolerance(dtype), "{order} {dtype} {method:?}: {error}");
        }
    }
}

#[test]
fn substitution_has_small_residuals() {
    for ((order, degree, dtype), upper) in cases().zip([true, false, false].into_iter().cycle()) {
        let matrix = Matrix::dominant(order, degree, false, dtype)
            .map(|entry| (entry.0 == entry.1 || (entry.0 < entry.1) == upper).then_some(entry));
        let (a, b) = (matrix.pattern.clone().into(), Operand::Dense(vec![order]));
        let solver: Solve = primitive(
            &sparsa_linalg::ops::solve_triangular(
                &Context::default(),
                &a,
                &b,
                Triangular { upper, unit: false },
                Default::default(),
            )
            .unwrap(),
        );
        assert!(matrix.backward_error(&solver, 3) < tolerance(dtype) / 100.0);
    }
}

#[test]
fn determinants_and_inverses_match_dense_elimination() {
    for (order, degree, dtype) in cases().filter(|case| case.0 < 100 || case.2.size() == 16) {
        for matrix in kinds(order, degree, dtype) {
            let ((inverse, expected), [sign, log]) =
                (matrix.eliminate(), matrix.slogdet().unwrap());
            assert_close(&[sign * (log - expected).exp()], &[C::ONE], 10.0 * tolerance(dtype));
            let logdet: LogDet = primitive(
                &sparsa_linalg::ops::logdet(
                    &Context::default(),
                    &matrix.pattern.clone().into(),
                    Default::default(),
                )
                .unwrap(),
            );
            let found =
                run(&inverse_with(&logdet), dtype, &[(&matrix.values, &[matrix.values.len()])]);
            let sampled: Vec<_> = matrix.entries().iter().map(|e| inverse[e.1][e.0]).collect();
            assert_close(&found.unwrap(), &sampled, tolerance(dtype));
        }
    }
}

#[test]
fn selected_inversion_gives_the_diagonal_of_the_identity_across_many_panels() {
    for dtype in TYPES {
        let general = tilted(&Matrix::dominant(500, 5, false, dtype));
        for matrix in [Matrix::dominant(500, 5, true, dtype), general] {
            let solver = matrix.solver(Method::Auto).unwrap();
            assert!(matrix.backward_error(&solver, 3) < tolerance(dtype) / 100.0);
            assert_close(&matrix.identity_diagonal(&solver), &[C::ONE; 500], tolerance(dtype));
        }
    }
}

#[test]
fn products_of_inverses_keep_the_order_of_their_factors() {
    for matrix in kinds(40, 2, DType::C128) {
        let (entries, (inverse, _), nnz) =
            (matrix.entries(), matrix.eliminate(), [matrix.values.len()]);
        let [first, second] = [4, 5].map(|seed| random(nnz[0], matrix.dtype, seed));
        let mut product = inverse.clone();
        for direction in [&first, &second] {
            for row in &mut product {
                let old = std::mem::replace(row, vec![C::ZERO; matrix.order()]);
                for (&(i, j, _), value) in entries.iter().zip(direction) {
                    row.iter_mut().zip(&inverse[j]).for_each(|(sum, z)| *sum += old[i] * value * z);
                }
            }
        }
        let inputs = [(&matrix.values[..], &nnz[..]), (&first, &nnz), (&second, &nnz)];
        let found =
            run(&inverse_with(&matrix.solver(Method::Auto).unwrap()), matrix.dtype, &inputs);
        let expected: Vec<_> = entries.iter().map(|e| product[e.1][e.0]).collect();
        assert_close(&found.unwrap(), &expected, 1e-12);
    }
}

#[test]
fn scale_is_not_mistaken_for_singularity() {
    let matrix = Matrix::dominant(20, 2, true, DType::F64);
    let scale = |k: usize| 10f64.powi(14 * k as i32 - 140);
    let scaled = matrix.map(|(row, col, value)| [(row, col, value * scale(row) * scale(col))]);
    let b = random(20, DType::F64, 6);
    let expected = matrix.apply(&matrix.solver(Method::Auto).unwrap(), &b).unwrap();
    let b: Vec<_> = b.iter().enumerate().map(|(k, b)| b * scale(k)).collect();
    let x = scaled.apply(&scaled.solver(Method::Auto).unwrap(), &b).unwrap();
    let x: Vec<_> = x.iter().enumerate().map(|(k, x)| x * scale(k)).collect();
    assert_close(&x, &expected, 1e-12);

    let growing: Vec<_> =
        (0..200usize).map(|k| (k / 2, k.div_ceil(2) % 100, C::from([1.0, -2.0][k % 2]))).collect();
    let growing = Matrix::new(100, DType::F64, Layout::Csr, &growing[..199]);
    assert!(growing.backward_error(&growing.solver(Method::Auto).unwrap(), 1) < 1e-15);
}

#[test]
fn kept_factors_are_not_used_for_other_values() {
    let mut matrix = Matrix::full([[2.0, 1.0], [1.0, 3.0]]);
    let solver = matrix.solver(Method::Auto).unwrap();
    for (slot, dtype) in [(0, DType::F64), (3, DType::F64), (1, DType::F64), (1, DType::C64)] {
        (matrix.values[slot], matrix.dtype) = (matrix.values[slot] + 1.0, dtype);
        assert!(matrix.backward_error(&solver, 1) < tolerance(dtype) / 100.0);
    }
}

#[test]
fn batches_broadcast_over_matrices_of_different_patterns() {
    // diag(a, b) and [[·, c], [d, ·]].
    let coords = [[0, 0, 1, 1], [0, 1, 0, 1], [0, 1, 1, 0]];
    let entries = Entries::validate(
        &Context::alone(),
        &[2; 3],
        &coords.each_ref().map(|c| IndexSlice::Usize(c)),
        4,
    );
    let a = Pattern::from_entries(&Context::default(), &entries.unwrap(), Layout::Coo.into())
        .unwrap()
        .0
        .into();
    let values = [1.0, 2.0, 4.0, 8.0, 2.0, 4.0, 0.0, 1.0].map(C::from);
    let sign = sparsa_linalg::ops::slogdet(&Context::default(), &a, Default::default()).unwrap();
    let signs = run(&primitive::<DeterminantSign>(&sign), DType::F64, &[(&values, &[2, 4])]);
    assert_eq!(signs.unwrap(), [1.0, -1.0, 1.0, 0.0].map(C::from));

    let solver: Solve = primitive(
        &sparsa_linalg::ops::solve(
            &Context::default(),
            &a,
            &Operand::Dense(vec![2, 2]),
            Default::default(),
            Default::default(),
        )
        .unwrap(),
    );
    let b = [8.0, 8.0, 8.0, 8.0, 1.0, 2.0, 4.0, 16.0].map(C::from);
    let x = run(&solver, DType::F64, &[(&values[..4], &[1, 4]), (&b, &[2, 4, 1])]);
    assert_close(&x.unwrap(), &[8.0, 4.0, 1.0, 2.0, 1.0, 1.0, 2.0, 1.0].map(C::from), 1e-15);
    let error = run(&solver, DType::F64, &[(&values, &[2, 4]), (&b[..4], &[4, 1])]).unwrap_err();
    assert_eq!(error.to_string(), "solve: matrix 3 of the batch is singular: row 0 is zero");
}
