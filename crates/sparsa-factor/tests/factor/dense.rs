//! The dense routines that the crate exports.

use num_complex::Complex64 as C;
use sparsa_factor::{Dense, symmetric_eigen};

use crate::oracle::{Scalar, assert_close, for_each_dtype, narrowed, random, widened};

#[test]
fn a_product_reads_strided_and_transposed_operands() {
    fn run<T: Scalar>() {
        let ([rows, inner, columns], stride) = ([19, 7, 18], 21);
        let (a, b) = (random::<T>(rows * stride, 0), random::<T>(columns * stride, 1));
        let (left, right) = (narrowed::<T>(&a), narrowed::<T>(&b));
        let left = Dense { values: &left, shape: [rows, inner], stride, transposed: false };
        let right = Dense { values: &right, shape: [inner, columns], stride, transposed: true };
        let mut found = vec![T::narrow(f64::NAN.into()); rows * columns];
        T::product(left, right, &mut found).unwrap();
        let element =
            |i: usize, j: usize| (0..inner).map(|k| a[i * stride + k] * b[j * stride + k]).sum();
        let expected: Vec<C> =
            (0..found.len()).map(|k| element(k / columns, k % columns)).collect();
        assert_close(&widened(&found), &expected, T::TOLERANCE);
    }
    for_each_dtype!(run);
}

#[test]
fn the_eigenpairs_of_a_path_are_sines() {
    const ORDER: usize = 6;
    // Only the lower triangle is given.
    let mut matrix = [0.0; ORDER * ORDER];
    matrix.iter_mut().skip(1).step_by(ORDER + 1).for_each(|entry| *entry = -1.0);
    let values = symmetric_eigen(ORDER, &mut matrix).unwrap();
    for (k, (value, vector)) in (1..).zip(values.into_iter().zip(matrix.chunks(ORDER))) {
        let angle = f64::from(k) * std::f64::consts::PI / (ORDER + 1) as f64;
        assert!((value + 2.0 * angle.cos()).abs() < 1e-14);
        let overlap: f64 = (1..).zip(vector).map(|(j, x)| (f64::from(j) * angle).sin() * x).sum();
        assert!((overlap.abs() - ((ORDER + 1) as f64 / 2.0).sqrt()).abs() < 1e-13);
    }
}
