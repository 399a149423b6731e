//! Matrices that have no answer get an error that names the cause.

use std::fmt::Debug;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use sparsa_base::element::Complex64 as C;
use sparsa_base::{Context, DType, ErrorKind, Input, Layout, Output, Result};
use sparsa_linalg::{Method, Stopping};

use crate::matrix::{Matrix, TYPES, assert_close, prepare_and_run};

const CG: Method = Method::Cg(Stopping::new());
const BICGSTAB: Method = Method::Bicgstab(Stopping::new());

#[track_caller]
fn assert_fails<T: Debug>(result: Result<T>, cause: &str) {
    let error = result.unwrap_err();
    assert!(matches!(error.kind(), ErrorKind::Solver(_)), "{error}");
    assert!(error.to_string().contains(cause), "{error}");
}

#[test]
fn singularity_that_rounding_hides_is_found() {
    assert_fails(
        Matrix::full([[0.1, 0.2, 0.3], [0.4, 0.5, 0.6], [0.7, 0.8, 0.9]]).solve(Method::Auto),
        "singular",
    );
    for (order, degree) in [(5, 3), (30, 4), (31, 4), (200, 24)] {
        for (dtype, hermitian) in TYPES.into_iter().flat_map(|t| [(t, true), (t, false)]) {
            let laplacian =
                Matrix::dominant(order, degree, hermitian, dtype).map(|(row, col, z)| {
                    let weight = C::from(if row == col { 0.0 } else { z.norm() });
                    [(row, col, -weight), (row, row, weight)]
                });
            for method in [Method::Auto, Method::Lu] {
                assert_fails(laplacian.solve(method), "singular");
            }
            assert_fails(laplacian.logdet(), "singular");
        }
    }
}

#[test]
fn exact_singularity_is_found_in_dense_blocks() {
    let matrix = Matrix::dominant(200, 24, false, DType::F64).map(|(row, col, value)| match row {
        0 => vec![(0, col, value), (1, col, value)],
        1 => vec![],
        _ => vec![(row, col, value)],
    });
    assert_fails(matrix.solve(Method::Lu), "singular");
}

#[test]
fn small_integer_matrices_are_singular_exactly_when_their_determinant_is_zero() {
    let mut rng = StdRng::seed_from_u64(0);
    for _ in 0..1500 {
        let order = rng.random_range(1..8);
        let mut entry = || {
            let [row, col] = [(); 2].map(|()| rng.random_range(0..order));
            (row, col, C::from(f64::from(rng.random_range(-2..4))))
        };
        let entries: Vec<_> = (0..3 * order).map(|_| entry()).collect();
        let matrix = Matrix::new(order, DType::F64, Layout::Csr, &entries);
        let (expected, [sign, log]) = (matrix.eliminate().1.exp(), matrix.slogdet().unwrap());
        if expected.norm() > 0.5 {
            assert_close(&[sign * log.exp()], &[expected], 1e-10);
            assert!(matrix.backward_error(&matrix.solver(Method::Auto).unwrap(), 1) < 1e-14);
        } else {
            assert_eq!([sign, log], [0.0, f64::NEG_INFINITY].map(C::from), "{entries:?}");
            assert_fails(matrix.solve(Method::Auto), "singular");
        }
    }
}

#[test]
fn a_method_refuses_a_matrix_outside_its_class() {
    for method in [Method::Cholesky, CG] {
        assert_fails(Matrix::full([[2.0, 1.0], [1.0 + 1e-12, 2.0]]).solve(method), "not Hermitian");
        assert_fails(Matrix::full([[1.0, 2.0], [2.0, 1.0]]).solve(method), "positive definite");
        assert_fails(Matrix::full([[-1.0]]).solve(method), "positive definite");
        assert!(Matrix::full([[2.0, 0.1 + 0.2], [0.3, 2.0]]).solve(method).is_ok());
        let tilted = Matrix::new(1, DType::C128, Layout::Coo, &[(0, 0, C::new(1.0, 1.0))]);
        assert_fails(tilted.solve(method), "not Hermitian");
    }
    assert_fails(Matrix::full([[1.0, 2.0], [2.0, 1.0]]).logdet(), "negative determinant");
}

#[test]
fn a_value_that_is_not_finite_is_refused_in_the_matrix_and_passes_in_the_right_hand_side() {
    for method in [Method::Auto, Method::Cholesky, Method::Lu, CG, BICGSTAB] {
        for bad in [f64::NAN, f64::INFINITY] {
            assert_fails(Matrix::full([[1.0, 0.0], [bad, 1.0]]).solve(method), "value at (1, 0)");
            let matrix = Matrix::full([[2.0]]);
            let x =
                matrix.apply(&matrix.solver(method).unwrap(), &[bad, 4.0].map(C::from)).unwrap();
            assert!(!x[0].is_finite());
            assert_close(&x[1..], &[C::from(2.0)], 1e-15);
        }
        let tiny = Matrix::full([[1e-300]]);
        assert_fails(tiny.apply(&tiny.solver(method).unwrap(), &[C::from(1e300)]), "overflows");
    }
}

#[test]
fn growth_in_elimination_gives_an_error_or_a_right_answer() {
    let entries = (0..100).flat_map(|row| {
        let left =
            (0..=row).map(move |col| (row, col, C::from(if col == row { 1.0 } else { -0.99 })));
        left.chain((row..100).map(move |col| (row, col, C::from(f64::from(col == 99)))))
    });
    let matrix = Matrix::new(100, DType::F64, Layout::Csr, &entries.collect::<Vec<_>>());
    match matrix.solve(Method::Lu) {
        Ok(_) => assert!(matrix.backward_error(&matrix.solver(Method::Lu).unwrap(), 1) < 1e-12),
        failed => assert_fails(failed, "unstable"),
    }
}

#[test]
fn an_iteration_that_stops_short_fails_in_both_directions() {
    let matrix = Matrix::dominant(50, 3, true, DType::F64);
    let limited = Stopping::new().maxiter(2);
    let unreachable = Stopping::new().rtol(1e-30).maxiter(usize::MAX);
    for method in
        [limited, unreachable].into_iter().flat_map(|s| [Method::Cg(s), Method::Bicgstab(s)])
    {
        assert_fails(matrix.solve(method), "did not converge");
        let transposed = matrix.solver(method).unwrap().transposed();
        assert_fails(matrix.apply(&transposed, &[C::ONE; 50]), "in a gradient");
    }
    assert_fails(Matrix::full([[1.0, 1.0], [1.0, 1.0]]).solve(BICGSTAB), "did not converge");
}

#[test]
fn more_iterations_are_advised_only_where_they_can_help() {
    let matrix = Matrix::dominant(50, 3, true, DType::F64);
    for method in [Method::Cg, Method::Bicgstab] {
        assert_fails(matrix.solve(method(Stopping::new().maxiter(2))), "raise maxiter");
        assert_fails(matrix.solve(method(Stopping::new().rtol(1e-30).maxiter(9999))), "stalled");
    }
    let convection = (0..200).flat_map(|row| {
        let entry = |shift: usize, value: f64| (row, (row + shift) % 200, C::from(value));
        [entry(0, 0.1), entry(1, 1.0), entry(197, -0.7)]
    });
    let matrix = Matrix::new(200, DType::F64, Layout::Csr, &convection.collect::<Vec<_>>());
    let message = matrix.solve(BICGSTAB).unwrap_err().to_string();
    assert!(message.contains("diverged") && !message.contains("maxiter"), "{message}");
}

#[test]
fn a_solve_can_be_interrupted() {
    let ctx = Context { interrupted: Some(&|| true), ..Context::default() };
    for method in [Method::Auto, CG] {
        let (solver, mut x) = (Matrix::full([[1.0]]).solver(method).unwrap(), [0.0]);
        let inputs = [Input::new(&[1.0], &[1]).unwrap(), Input::new(&[1.0], &[1, 1]).unwrap()];
        let out = Output::new(&mut x, &[1, 1]).unwrap();
        let error = prepare_and_run(&ctx, &solver, &inputs, out).unwrap_err();
        assert_eq!(error.kind(), &ErrorKind::Interrupted);
    }
}
