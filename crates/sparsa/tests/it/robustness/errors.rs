//! Bad input is a typed error that names the operation.

use sparsa::linalg::{Method, Stopping, solve};
use sparsa::optim::{Adam, Sgd};
use sparsa::{
    AnyTensor, DType, Error, Gradcheck, Index, Layout, Result, Rng, SparseTensor, Tensor, grad,
};

use crate::{O, assert_refused, matrix};

macro_rules! assert_all_refused {
    ($($operation:literal $kind:ident $result:expr;)+) => {
        $(assert_refused!($operation, $kind, $result);)+
    };
}

#[test]
fn dense_operations_refuse_bad_input() -> Result<()> {
    let (x, whole, mut rng) =
        (Tensor::ones(&[2, 3], DType::F64)?, Tensor::new([[0], [3]])?, Rng::new(0));
    assert_all_refused! {
        "new" Shape Tensor::new([vec![1], vec![]]);
        "from_slice" Shape Tensor::from_slice(&[1, 2, 3], &[2, 2]);
        "item" Shape x.item::<f64>();
        "as_ndarray" Type x.as_ndarray::<f32>();
        "as_slice" Type x.as_slice::<i64>();
        "mul" Mismatch x.mul(x.t()?);
        "pow" Value whole.pow(-1);
        "matmul" Mismatch x.matmul(&x);
        "matmul" Mismatch x.matmul(Tensor::new(1.0)?);
        "if_else" Type x.if_else(1, 0);
        "masked_fill" Mismatch x.masked_fill(&Tensor::new([true; 2])?, 0);
        "reshape" Value x.reshape(&[4, -1]);
        "expand" Mismatch x.expand(&[1, 3]);
        "permute" Value x.permute(&[0]);
        "transpose" Dim x.transpose(0, 2);
        "unsqueeze" Dim x.unsqueeze(-4);
        "squeeze" Dim x.squeeze(i64::MIN);
        "cat" Value Tensor::cat(&[] as &[Tensor], 0);
        "cat" Mismatch Tensor::cat(&[&x, &whole], 0);
        "stack" Mismatch Tensor::stack(&[&x, &whole], 2);
        "sum" Value x.sum([0, -2]);
        "amax" Shape x.narrow(1, 0, 0)?.amax(1);
        "argmax" Dim x.argmax(2);
        "norm" Value x.norm(f64::NAN, ..);
        "index" Index x.index((0, -4));
        "index" Index x.index(usize::MAX);
        "index" Type x.index(&x);
        "index" Subscript x.index((0, 0, 0));
        "narrow" Value x.narrow(1, 2, usize::MAX);
        "gather" Index x.gather(1, &whole);
        "index_add" Index x.index_add(0, &[0, 2], &x);
        "index_add" Mismatch x.index_add(1, &[0], &Tensor::new([[1.0]])?);
        "cross_entropy" Index x.cross_entropy(&Tensor::new([0, -1])?);
        "cross_entropy" Mismatch x.cross_entropy(&Tensor::new([0])?);
        "mse_loss" Mismatch x.mse_loss(&whole);
        "dropout" Value x.dropout(1.5, &mut rng);
        "view_as_real" Type x.view_as_real();
        "view_as_complex" Shape x.view_as_complex();
        "uniform" Value rng.uniform(&[1], 0.0..f64::INFINITY, DType::F32);
        "normal" Type rng.normal(&[1], DType::I32);
        "uniform" Value rng.uniform(&[1], 0.0..256.5, DType::U8);
        "uniform" Value rng.uniform(&[1], -0.5..1.0, DType::U8);
        "zeros" Value Tensor::zeros(&[0, usize::MAX], DType::F32);
        "expand" Value whole.narrow(0, 0, 0)?.expand(&[0, usize::MAX]);
        "reshape" Value whole.narrow(0, 0, 0)?.reshape(&[0, usize::MAX]);
        "mt" Dim x.flatten()?.mt();
        "arange" Memory Tensor::arange(usize::MAX, DType::F32);
    }
    Ok(())
}

#[test]
fn sparse_operations_refuse_bad_input() -> Result<()> {
    let (a, values) = (matrix([[1.0, O, O], [O, O, 2.0]])?, Tensor::new([1.0, 2.0])?);
    assert_all_refused! {
        "coo" Index SparseTensor::coo(&[[0, 2]], &values, Some(&[2]));
        "coo" Index SparseTensor::coo(&[[0, -1]], &values, None);
        "coo" Value SparseTensor::coo(&[&[0, 1][..], &[0]], &values, None);
        "coo" Shape SparseTensor::coo(&[[0, 1, 2]], &values, None);
        "csr" Value SparseTensor::csr(&[0, 2, 1], &[0, 1], &values, None);
        "csc" Shape SparseTensor::csc(&[0, 2], &[0, 1], &values, Some(&[2, 2]));
        "bsr" Shape SparseTensor::bsr(&[0, 2], &[0, 1], &values, None);
        "diags" Value SparseTensor::diags(&[&values], &[0, 1], None, Layout::Coo);
        "eye" Memory SparseTensor::eye(1 << 50, 1 << 50, DType::F32, Layout::Coo);
        "SparseTensor::new" Shape SparseTensor::new(&a.pattern(), &Tensor::new([1.0])?);
        "map_values" Shape a.map_values(|values| values.sum(..));
        "to_sparse" Shape a.to_sparse_blocks(Layout::Bsr, [2, 2]);
        "to_sparse" Shape values.to_sparse(Layout::Csr);
        "to_sparse" Value a.to_sparse_dim(3);
        "crow_indices" Value a.crow_indices();
        "sparse_mask" Mismatch values.sparse_mask(&a);
        "extend" Mismatch a.extend(&a.t()?);
        "prune" Value a.prune(f64::NAN);
        "prune" Value a.prune(-1.0);
        "reshape" Value a.index(..0)?.sparse()?.reshape(&[0, usize::MAX]);
        "clamp" NotSparse a.clamp(1, 2);
        "clamp" NotSparse a.clamp(-1, f64::NAN);
        "clamp" Shape a.clamp(0, &values);
        "add" Mismatch a.add(a.t()?);
        "pow" NotSparse a.pow(0);
        "pow" NotSparse a.pow(f64::NAN);
        "pow" Shape a.pow(&values);
        "matmul" Mismatch a.matmul(&a);
        "sampled_matmul" Mismatch SparseTensor::sampled_matmul(&a, a.t()?, &a);
        "kron" Operand SparseTensor::kron(&values, &values);
        "cat" Value SparseTensor::cat(&[] as &[AnyTensor], 0);
        "index" Value a.index(Index::step(0));
        "index_select" Index a.index_select(1, &[3]);
        "softmax" Dim a.softmax(2);
        "norm" Dim a.norm(2.0, -3);
        "norm" Value a.norm(-1.0, ..);
        "norm" Value a.norm(f64::NEG_INFINITY, 1);
        "trace" Shape a.unsqueeze(0)?.trace();
        "dense" Operand a.index(0)?.dense();
        "sparse" Operand a.sum(0)?.sparse();
    }
    Ok(())
}

#[test]
fn settings_must_be_numbers_in_range() -> Result<()> {
    let (a, x) = (matrix([[1.0]])?, Tensor::new([1.0])?);
    let check = |change: &dyn Fn(&mut Gradcheck)| {
        let mut settings = Gradcheck::default();
        change(&mut settings);
        settings.run(Tensor::square, &x)
    };
    for bad in [f64::NAN, f64::INFINITY, -1.0] {
        assert_all_refused! {
            "Sgd::step" Value Sgd::new(bad).step(&mut x.clone(), &x);
            "Sgd::step" Value Sgd::new(0.1).momentum(bad).step(&mut x.clone(), &x);
            "Adam::step" Value Adam::new(0.1).weight_decay(bad).step(&mut x.clone(), &x);
            "Adam::step" Value Adam::new(0.1).betas(0.9, bad).step(&mut x.clone(), &x);
            "Adam::step" Value Adam::new(0.1).eps(bad).step(&mut x.clone(), &x);
            "dropout" Value a.dropout(bad, &mut Rng::new(0));
            "solve" Value solve(&a, &x, Method::Bicgstab(Stopping::new().rtol(bad)));
            "gradcheck" Value check(&|settings| settings.step = bad);
            "gradcheck" Value check(&|settings| settings.atol = bad);
            "gradcheck" Value check(&|settings| settings.rtol = bad);
        }
    }
    assert_refused!("gradcheck", Value, check(&|settings| settings.order = usize::MAX));
    assert!(x.clamp(f64::NAN, 2)?.item::<f64>()?.is_nan());
    assert!(x.clamp(0, f64::NAN)?.item::<f64>()?.is_nan());
    Ok(())
}

#[test]
fn an_error_of_the_caller_passes_through_a_transform() -> Result<()> {
    let error = grad(|_| Err(Error::custom("no data").during("loader")), &Tensor::new(1.0)?);
    assert_eq!(error.unwrap_err().to_string(), "loader: no data");
    Ok(())
}
