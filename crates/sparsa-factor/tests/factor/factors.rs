//! Cholesky, LDLᴴ and LU: solves, determinants, selected inverses, samples and failures.

use num_complex::Complex64 as C;
use sparsa_factor::{Delays, Factors, Failure, Pivoting, SymmetricAnalysis};

use crate::oracle::{
    Matrix, SERIAL, Scalar, assert_close, for_each_dtype, grid, narrowed, random, random_edges,
    widened,
};

const LU: Pivoting = Pivoting::Lu(0.1);

/// Orders with edges: a scalar, a diagonal, a forest, a grid, and graphs with one and with several large fronts.
fn graphs() -> [(usize, Vec<(usize, usize)>); 6] {
    let random = |order, count| (order, random_edges(order, count, 0));
    [random(1, 0), random(5, 0), random(20, 12), (25, grid(5)), random(40, 400), random(110, 500)]
}

/// Solves with the matrix and its transpose. Five columns take the blocked path.
fn check_solves<T: Scalar>(matrix: &Matrix, factors: &dyn Factors<T>) {
    for (width, transposed) in [0, 1, 5].into_iter().flat_map(|w| [(w, false), (w, true)]) {
        let expected = random::<T>(matrix.order * width, 2);
        let mut x = narrowed::<T>(&matrix.times(transposed, &expected));
        factors.solve(transposed, &mut x, SERIAL).unwrap();
        assert_close(&widened(&x), &expected, T::TOLERANCE);
    }
}

/// Checks solves, the determinant and the selected inverse, and returns the factors.
fn check<T: Scalar>(matrix: &Matrix, pivoting: Pivoting) -> Box<dyn Factors<T>> {
    let factors = matrix.factorize::<T>(pivoting).unwrap();
    check_solves(matrix, &*factors);

    let ((inverse, expected), mut log) = (matrix.inverse_and_logdet(), C::ZERO);
    assert_eq!(factors.determinant(&mut |pivot| log += pivot.widen().ln()), Ok(true));
    assert_close(&[(log - expected).exp()], &[C::ONE], T::TOLERANCE);

    let expected: Vec<_> =
        matrix.upper().positions().flat_map(|(i, j)| [inverse[j][i], inverse[i][j]]).collect();
    let found = factors.selected_inverse(SERIAL).unwrap().unwrap();
    assert_close(&widened(found.as_flattened()), &expected, T::TOLERANCE);
    factors
}

#[test]
fn cholesky_agrees_with_dense_elimination() {
    fn run<T: Scalar>() {
        for (order, edges) in graphs() {
            let matrix = Matrix::definite::<T>(order, &edges);
            let analysed = SymmetricAnalysis::new(&matrix.upper(), SERIAL).unwrap().factor_len();
            assert_eq!(check::<T>(&matrix, Pivoting::Cholesky).len(), Some(analysed));
        }
    }
    for_each_dtype!(run);
}

#[test]
fn ldl_agrees_with_dense_elimination_when_it_delays_pivots() {
    fn run<T: Scalar>() {
        let mut has_delayed = false;
        for (half, edges) in graphs().into_iter().take(4).chain([(20, random_edges(20, 150, 0))]) {
            let matrix = Matrix::saddle_point::<T>(half, &edges);
            let analysed = SymmetricAnalysis::new(&matrix.upper(), SERIAL).unwrap().factor_len();
            let factors = check::<T>(&matrix, Pivoting::Ldl);
            has_delayed |= factors.len() > Some(analysed + analysed / 8);
            assert_eq!(factors.negative_pivots(), Some(half));
            check::<T>(&Matrix::definite::<T>(half, &edges), Pivoting::Ldl);
            check::<T>(&matrix.symmetrized(), Pivoting::Symmetric);
        }
        assert!(has_delayed);
    }
    for_each_dtype!(run);
}

#[test]
fn lu_agrees_with_dense_elimination_with_and_without_row_exchanges() {
    fn run<T: Scalar>() {
        for (order, edges) in graphs() {
            for (shift, pivoting) in [(0, LU), (3, LU), (1, Pivoting::Lu(1.0))] {
                check::<T>(&Matrix::dominant::<T>(order, &edges).rotated(shift), pivoting);
            }
        }
    }
    for_each_dtype!(run);
}

#[test]
fn partial_pivoting_solves_and_offers_nothing_else() {
    fn run<T: Scalar>() {
        for (order, edges) in graphs() {
            let matrix = Matrix::dominant::<T>(order, &edges).rotated(3);
            let factors = matrix.partial_pivoting::<T>().unwrap();
            check_solves(&matrix, &*factors);
            assert_eq!(factors.determinant(&mut |_| {}), Ok(false));
            assert!(factors.selected_inverse(SERIAL).unwrap().is_none());
        }
    }
    for_each_dtype!(run);
}

#[test]
fn samples_have_the_inverse_as_their_covariance() {
    fn run<T: Scalar>() {
        let (matrix, order) = (Matrix::definite::<T>(16, &grid(4)), 16);
        let identity = Vec::from_iter((0..order * order).map(|k| C::from(f64::from(k % 17 == 0))));
        let mut draws = narrowed::<T>(&identity);
        let sample = |pivoting, draws: &mut [T]| matrix.factorize(pivoting)?.sample(draws, SERIAL);
        assert_eq!(sample(Pivoting::Ldl, &mut draws), Ok(false));
        assert_eq!(sample(Pivoting::Cholesky, &mut draws), Ok(true));
        let draws = widened(&draws);
        let covariance = (0..order * order)
            .map(|k| draws.chunks(order).map(|x| x[k / order] * x[k % order].conj()).sum());
        let inverse = matrix.inverse_and_logdet().0.concat();
        assert_close(&Vec::from_iter(covariance), &inverse, T::TOLERANCE);
    }
    for_each_dtype!(run);
}

#[test]
fn a_singular_or_indefinite_matrix_is_a_pivot_failure() {
    fn run<T: Scalar>() {
        let no_entries = Matrix { order: 3, entries: Default::default() };
        let rank_one = Matrix::full([[1.0, 2.0], [2.0, 4.0]]);
        let zero_row = Matrix::full([[2.0, 0.0, 1.0], [0.0; 3], [1.0, 0.0, 2.0]]);
        for matrix in [&no_entries, &rank_one, &zero_row] {
            for pivoting in [Pivoting::Cholesky, Pivoting::Ldl, LU] {
                assert_eq!(matrix.factorize::<T>(pivoting).err(), Some(Failure::Pivot));
            }
        }
        for bad in [-1.0, f64::NAN, f64::INFINITY] {
            let matrix = Matrix::full([[1.0, 0.5], [0.5, bad]]);
            assert_eq!(matrix.factorize::<T>(Pivoting::Cholesky).err(), Some(Failure::Pivot));
        }
        assert_eq!(no_entries.partial_pivoting::<T>().err(), Some(Failure::Pivot));
        // Partial pivoting may accept a zero pivot, which then shows in the solution.
        let mut x = narrowed::<T>(&[C::ONE; 2]);
        let solved = rank_one.partial_pivoting().and_then(|lu| lu.solve(false, &mut x, SERIAL));
        assert!(solved == Err(Failure::Pivot) || !widened(&x).iter().all(|x| x.is_finite()));
    }
    for_each_dtype!(run);
}

#[test]
fn limited_delays_refuse_a_dense_row_that_outweighs_the_diagonal() {
    let order = 400;
    let border = (1..order).flat_map(|k| [((k, k), 1e-6), ((0, k), 1.0), ((k, 0), 1.0)]);
    let matrix = Matrix { order, entries: border.map(|(at, x)| (at, C::from(x))).collect() };
    let definite = Matrix::definite::<f64>(order, &Vec::from_iter((1..order).map(|k| (0, k))));
    for pivoting in [Pivoting::Ldl, LU] {
        let limited =
            |matrix: &Matrix| matrix.multifrontal::<f64>(pivoting, Delays::Limited, SERIAL);
        assert_eq!(limited(&matrix).err(), Some(Failure::Delays));
        check_solves(&definite, &*limited(&definite).unwrap());
    }
}
