//! A stored `false` is masked out, in every `mask` argument.

use sparsa::{
    Attention, DType, Layout, Result, Rng, SparseTensor, Tensor, attention, grad, sparse_grad,
    window_mask,
};

use crate::{O, assert_near, assert_refused, matrix};

type Operation<'a> = &'a dyn Fn(&Tensor) -> Result<SparseTensor>;

fn in_every_layout(a: &SparseTensor) -> impl Iterator<Item = SparseTensor> {
    let blocksize = |layout: Layout| if layout.is_blocked() { [2, 2] } else { [1, 1] };
    Layout::ALL.iter().map(move |&layout| a.to_sparse_blocks(layout, blocksize(layout)).unwrap())
}

#[test]
fn results_are_zero_where_the_mask_is_false() -> Result<()> {
    let (x, eye) = (Tensor::new([[1.0, -1.0], [7.0, 2.0]])?, Tensor::eye(2, 2, DType::F64)?);
    for a in in_every_layout(&matrix([[1.0, -1.0], [O, 2.0]])?) {
        let mask = a.gt(0)?;
        let operations: [Operation; 5] = [
            &|x| x.sparse_mask(&mask),
            &|x| x.to_sparse(Layout::Csc)?.sparse_mask(&mask),
            &|x| SparseTensor::sampled_matmul(x, &eye, &mask),
            &|x| SparseTensor::sampled_add(x, eye.zeros_like()?, &mask),
            &|x| sparse_grad::sampled_matmul(x, &eye, &mask),
        ];
        for operation in operations {
            let result = operation(&x)?;
            assert!(result.pattern().is_shared_with(&a.pattern()));
            assert_near(&result.to_dense()?, &[1.0, 0.0, 0.0, 2.0]);
            assert_near(&grad(|x| operation(x)?.sum(..), &x)?, &[1.0, 0.0, 0.0, 1.0]);
        }
        let not_finite = Tensor::new([[1.0, f64::NAN], [f64::INFINITY, 2.0]])?;
        assert_near(&not_finite.sparse_mask(&mask)?.to_dense()?, &[1.0, 0.0, 0.0, 2.0]);
        let features = Tensor::ones(&[2, 2, 3], DType::I8)?.sparse_mask(&mask)?;
        assert_eq!((features.dtype(), features.sum(..)?.item::<i64>()?), (DType::I8, 6));
        // The values of a tensor that is filtered are no mask.
        assert_eq!(mask.filter(Tensor::ones(&[2, 2], DType::Bool)?)?.nnz(), mask.nnz());
    }
    Ok(())
}

#[test]
fn attention_never_attends_to_padding_unasked() -> Result<()> {
    let (q, v) = (Tensor::zeros(&[2, 1], DType::F64)?, Tensor::new([[0.0], [10.0]])?);
    for causal in in_every_layout(&matrix([[1.0, O], [1.0, 1.0]])?) {
        assert_near(&attention(&q, &q, &v, &causal.ne(0)?)?, &[0.0, 5.0]);
        if causal.layout().is_blocked() {
            assert_refused!("attention", Value, attention(&q, &q, &v, &causal));
            assert_near(&attention(&q, &q, &v, &causal.pattern())?, &[5.0, 5.0]);
        } else {
            assert_near(&attention(&q, &q, &v, &causal.mul(0)?)?, &[0.0, 5.0]);
        }
    }
    Ok(())
}

#[test]
fn attention_reads_a_grouped_cache_of_16_bit_floats() -> Result<()> {
    let (mut rng, mask) = (Rng::new(0), window_mask(1, 200, 9, 0, 2)?);
    let q = rng.normal(&[2, 4, 1, 20], DType::BF16)?;
    let k = rng.normal(&[2, 2, 200, 20], DType::BF16)?;
    let found = Attention::new().enable_gqa(true).apply(&q, &k, &k, &mask)?;
    assert_eq!(found.dtype(), DType::BF16);
    let q = q.to_dtype(DType::F64)?.reshape(&[2, 2, 2, 20])?;
    let k = k.to_dtype(DType::F64)?;
    let scores = q.matmul(k.transpose(-1, -2)?)?.div(20f64.sqrt())?;
    let weights = mask.to_dense()?.if_else(&scores, f64::NEG_INFINITY)?.softmax(-1)?;
    let [found, expected] = [found.to_dtype(DType::F64)?, weights.matmul(&k)?];
    let mut pairs = found.to_vec::<f64>()?.into_iter().zip(expected.to_vec::<f64>()?);
    assert!(
        pairs.all(|(found, expected)| (found - expected).abs() < 1e-6 + expected.abs() / 256.0)
    );
    Ok(())
}

#[test]
fn a_dense_tensor_takes_a_sparse_mask_as_an_index() -> Result<()> {
    let mask = Tensor::new([1.0, -1.0, 1.0])?.to_sparse(Layout::Coo)?.gt(0)?;
    assert_near(&Tensor::new([10.0, 20.0, 30.0])?.index(&mask)?, &[10.0, 30.0]);
    Ok(())
}
