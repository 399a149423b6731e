//! Results do not depend on the threads, and a raised stop flag ends the work.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use num_complex::Complex64 as C;
use sparsa_factor::{Control, Delays, Failure, Pivoting};

use crate::oracle::{Matrix, SERIAL, Scalar, assert_close, grid, narrowed, random, widened};

/// The solution of a known system, followed by the pivots and the selected inverse.
fn results<T: Scalar>(matrix: &Matrix, pivoting: Pivoting, control: Control) -> Vec<C> {
    let factors = matrix.multifrontal::<T>(pivoting, Delays::Unlimited, control).unwrap();
    let expected = random::<T>(matrix.order, 2);
    let mut all = narrowed::<T>(&matrix.times(false, &expected));
    factors.solve(false, &mut all, control).unwrap();
    assert_close(&widened(&all), &expected, T::TOLERANCE);
    factors.determinant(&mut |pivot| all.push(pivot)).unwrap();
    all.extend(factors.selected_inverse(control).unwrap().unwrap().as_flattened());
    widened(&all)
}

fn check_on_any_threads<T: Scalar>(matrix: &Matrix, pivoting: Pivoting) {
    let expected = results::<T>(matrix, pivoting, SERIAL);
    let team_calls = AtomicUsize::new(0);
    let team = |workers: usize, work: &(dyn Fn(usize) + Sync)| {
        team_calls.fetch_add(1, Ordering::Relaxed);
        std::thread::scope(|scope| (0..workers).for_each(|k| drop(scope.spawn(move || work(k)))));
    };
    let on_team = Control { threads: 3, team: Some(&team), ..SERIAL };
    assert!(results::<T>(matrix, pivoting, on_team) == expected);
    assert!(team_calls.into_inner() > 0, "the matrix is too small to be split into tasks");

    let pool = rayon::ThreadPoolBuilder::new().num_threads(2).build().unwrap();
    let on_pool = Control { threads: 2, ..SERIAL };
    assert!(pool.install(|| results::<T>(matrix, pivoting, on_pool)) == expected);
}

#[test]
fn results_are_identical_on_any_threads() {
    let (order, edges) = (48 * 48, grid(48));
    check_on_any_threads::<f64>(&Matrix::definite::<f64>(order, &edges), Pivoting::Cholesky);
    check_on_any_threads::<f32>(&Matrix::saddle_point::<f32>(order, &edges), Pivoting::Ldl);
    check_on_any_threads::<C>(&Matrix::dominant::<C>(order, &edges), Pivoting::Lu(0.1));
}

#[test]
fn a_raised_stop_flag_ends_the_work() {
    let stopped = Control { stop: &AtomicBool::new(true), ..SERIAL };
    let matrix = Matrix::definite::<f64>(9, &grid(3));
    let factorize = |control| matrix.multifrontal::<f64>(Pivoting::Ldl, Delays::Unlimited, control);
    assert_eq!(factorize(stopped).err(), Some(Failure::Stopped));
    assert_eq!(factorize(SERIAL).unwrap().selected_inverse(stopped), Err(Failure::Stopped));
}
