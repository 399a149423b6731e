//! Operator sugar. Each operator calls the method of the same name, and panics with its error.

use std::ops::{Add, Div, Mul, Neg, Sub};

use crate::array::Binary;
use crate::tensor::binary;
use crate::{DenseOperand, Operand, Result, SparseTensor, Tensor, TensorOperand};

#[track_caller]
pub(crate) fn or_panic<T>(result: Result<T>) -> T {
    match result {
        Ok(value) => value,
        Err(error) => panic!("{error}"),
    }
}

/// Implements each operator for `$left` and for a reference to it.
macro_rules! operators {
    ($($op:ident $method:ident [$($generics:tt)*] $left:ty, $right:ty => $output:ty, |$a:ident, $b:ident| $body:expr;)+) => {$(
        impl<$($generics)*> $op<$right> for &$left {
            type Output = $output;
            #[track_caller]
            fn $method(self, $b: $right) -> $output {
                let $a = self;
                or_panic($body)
            }
        }
        impl<$($generics)*> $op<$right> for $left {
            type Output = $output;
            #[track_caller]
            fn $method(self, other: $right) -> $output {
                $op::$method(&self, other)
            }
        }
    )+};
}

operators! {
    Add add [R: Operand] Tensor, R => Tensor, |a, b| Tensor::add(a, b);
    Sub sub [R: Operand] Tensor, R => Tensor, |a, b| Tensor::sub(a, b);
    Mul mul [R: DenseOperand] Tensor, R => Tensor, |a, b| Tensor::mul(a, b);
    Div div [R: DenseOperand] Tensor, R => Tensor, |a, b| Tensor::div(a, b);
    Mul mul [] Tensor, &SparseTensor => SparseTensor, |a, b| SparseTensor::mul(b, a);
    Mul mul [] Tensor, SparseTensor => SparseTensor, |a, b| SparseTensor::mul(&b, a);
    Add add [R: TensorOperand] SparseTensor, R => R::Owned, |a, b| SparseTensor::add(a, b);
    Sub sub [R: TensorOperand] SparseTensor, R => R::Owned, |a, b| SparseTensor::sub(a, b);
    Mul mul [R: Operand] SparseTensor, R => SparseTensor, |a, b| SparseTensor::mul(a, b);
    Div div [R: DenseOperand] SparseTensor, R => SparseTensor, |a, b| SparseTensor::div(a, b);
}

/// Implements each operator with an `f64` on the left.
macro_rules! number_first {
    ($($op:ident $method:ident $type:ty, |$a:ident, $b:ident| $body:expr;)+) => {$(
        impl $op<&$type> for f64 {
            type Output = $type;
            #[track_caller]
            fn $method(self, $b: &$type) -> $type {
                let $a = self;
                or_panic($body)
            }
        }
        impl $op<$type> for f64 {
            type Output = $type;
            #[track_caller]
            fn $method(self, other: $type) -> $type {
                $op::$method(self, &other)
            }
        }
    )+};
}

number_first! {
    Add add Tensor, |a, b| binary(Binary::Add, &a, b);
    Sub sub Tensor, |a, b| binary(Binary::Sub, &a, b);
    Mul mul Tensor, |a, b| binary(Binary::Mul, &a, b);
    Div div Tensor, |a, b| binary(Binary::Div, &a, b);
    Mul mul SparseTensor, |a, b| SparseTensor::mul(b, a);
}

macro_rules! negation {
    ($($operand:ty => $type:ty),+) => {$(
        impl Neg for $operand {
            type Output = $type;
            #[track_caller]
            fn neg(self) -> $type {
                or_panic(<$type>::neg(std::borrow::Borrow::borrow(&self)))
            }
        }
    )+};
}

negation!(Tensor => Tensor, &Tensor => Tensor);
negation!(SparseTensor => SparseTensor, &SparseTensor => SparseTensor);
