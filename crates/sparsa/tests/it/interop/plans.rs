//! Plans give what the tensors' operations give, on borrowed memory.

use sparsa::linalg::{Method, solve};
use sparsa::plan::{Derivative, Form, Plan, Residuals, View};
use sparsa::{
    Attention, DType, Layout, MessagePassing, Pattern, Reduce, Result, Rng, SparseTensor, Tensor,
    jvp, vjp,
};

use crate::{O, assert_near, assert_refused, matrix};

fn run(plan: &Plan, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
    let views = inputs.iter().map(|x| match x.dtype() {
        DType::I64 => View::new(x.as_slice::<i64>()?, x.shape()),
        _ => View::new(x.as_slice::<f64>()?, x.shape()),
    });
    let shapes: Vec<_> = plan.results().iter().map(Form::values_shape).collect();
    let mut outputs: Vec<_> =
        shapes.iter().map(|own| vec![f64::NAN; own.iter().product()]).collect();
    let views = views.collect::<Result<Vec<_>>>()?;
    plan.run(&views, &Residuals::default(), outputs.iter_mut().map(Vec::as_mut_slice))?;
    outputs.iter().zip(shapes).map(|(out, shape)| Tensor::from_slice(out, &shape)).collect()
}

fn derived(derivative: &Derivative, ends: &[Tensor], seeds: &[Tensor]) -> Result<Vec<Tensor>> {
    let read = derivative.reads.iter().map(|&place| &ends[place]);
    run(&derivative.plan, &read.chain(seeds).cloned().collect::<Vec<_>>())
}

/// Compares the result and both modes with those of `f`, which gives the result's values.
fn compare(
    plan: Result<Plan>,
    shapes: &[&[usize]],
    index: Option<&Tensor>,
    f: impl Fn(&Vec<Tensor>) -> Result<Tensor>,
) -> Result<()> {
    let (plan, mut rng) = (plan?, Rng::new(0));
    let values = shapes.iter().map(|shape| rng.normal(shape, DType::F64));
    let values = values.collect::<Result<Vec<_>>>()?;
    let mut ends: Vec<_> = values.iter().chain(index).cloned().collect();
    let flags: Vec<_> = (0..ends.len()).map(|place| place < values.len()).collect();
    let output = run(&plan, &ends)?;
    ends.extend(output.clone());

    let (expected, pullback) = vjp(&f, &values)?;
    let (reverse, forward) = (plan.vjp(&flags)?, plan.jvp(&flags)?);
    let found = [derived(&reverse, &ends, &output)?, derived(&forward, &ends, &values)?, output];
    let expected = [pullback.apply(&expected)?, vec![jvp(&f, &values, &values)?.1, expected]];
    assert_eq!(found.concat().len(), expected.concat().len(), "{}", plan.name());
    for (found, expected) in found.concat().iter().zip(expected.concat()) {
        assert_near(found, &expected.to_vec::<f64>()?);
    }
    Ok(())
}

fn pattern() -> Result<Pattern> {
    Ok(matrix([[1.0, O, 1.0], [1.0, 1.0, O], [O, O, 1.0]])?.to_sparse(Layout::Csc)?.pattern())
}

#[test]
fn plans_on_patterns_agree_with_the_tensors() -> Result<()> {
    let (p, x): (_, &[usize]) = (pattern()?, &[3, 3]);
    let (a, dense, own) =
        (Form::sparse(&p, &[5], 0)?, Form::dense(x), |v: &_| SparseTensor::new(&p, v));
    let values = |a: SparseTensor| a.values().clone();
    compare(Plan::matmul(&a, &dense, Reduce::Sum), &[&[5], x], None, |v| {
        own(&v[0])?.matmul(&v[1])
    })?;
    compare(Plan::sampled_matmul(&dense, &dense, &p), &[x, x], None, |v| {
        SparseTensor::sampled_matmul(&v[0], &v[1], &p).map(values)
    })?;
    compare(Plan::softmax(&a, 1), &[&[5]], None, |v| own(&v[0])?.softmax(1).map(values))?;
    compare(Plan::transpose(&a, 0, 1), &[&[5]], None, |v| own(&v[0])?.t().map(values))?;
    compare(Plan::to_dense(&a), &[&[5]], None, |v| own(&v[0])?.to_dense())?;
    compare(Plan::attention([x; 3], &p, Some(2.0), false), &[x; 3], None, |v| {
        Attention::new().scale(2.0).apply(&v[0], &v[1], &v[2], &p)
    })?;
    compare(Plan::additive_attention([&[3], &[3], x], &p, 0.1), &[&[3], &[3], x], None, |v| {
        Attention::new().additive([&v[0], &v[1]], 0.1, &v[2], &p)
    })?;
    compare(Plan::solve(&a, &dense, Method::Lu), &[&[5], x], None, |v| {
        solve(&own(&v[0])?, &v[1], Method::Lu)
    })
}

#[test]
fn plans_on_edge_lists_agree_with_the_tensors() -> Result<()> {
    let (edges, x): (_, &[usize]) = (Tensor::new([[0i64, 2, 2], [1, 1, 0]])?, &[3, 2]);
    let (index, mean) = (edges.index(1)?, MessagePassing::new().reduce(Reduce::Mean).dim_size(3));
    compare(Plan::scatter(x, &[3], 0, &mean), &[x], Some(&index), |v| {
        mean.scatter(&v[0], &index, 0)
    })?;
    compare(Plan::scatter_softmax(x, &[3], 0, &mean), &[x], Some(&index), |v| {
        mean.scatter_softmax(&v[0], &index, 0)
    })?;
    compare(Plan::propagate(x, Some(x), &[2, 3], &mean), &[x, x], Some(&edges), |v| {
        mean.propagate(&edges, &v[0], Some(&v[1]))
    })?;
    compare(Plan::edge_dot([x, x], &[2, 3], &mean), &[x, x], Some(&edges), |v| {
        mean.edge_dot(&edges, &v[0], &v[1])
    })?;
    compare(Plan::gather_mm([x, &[2; 3]], &[3]), &[x, &[2; 3]], Some(&index), |v| {
        sparsa::gather_mm(&v[0], &v[1], &index)
    })
}

#[test]
fn memory_that_does_not_fit_is_refused() -> Result<()> {
    let plan = Plan::softmax(&Form::sparse(&pattern()?, &[5], 0)?, 0)?;
    let (one, none) = ([View::strided(&[1.0], &[5], &[0])?], Residuals::default());
    let mut out = [0.0; 5];
    plan.run(&one, &none, [&mut out[..]])?;
    assert_eq!(out, [0.5, 0.5, 1.0, 0.5, 0.5]);
    assert!(plan.run(&one, &none, [&mut out[1..]]).is_err());
    assert!(plan.run(&one, &none, [&mut [0f32; 5][..]]).is_err());
    assert!(plan.run(&[], &none, [&mut out[..]]).is_err());
    assert!(plan.run::<f64>(&one, &none, []).is_err());
    assert!(plan.vjp(&[]).is_err() && Plan::softmax(&Form::dense(&[5]), 0).is_err());
    assert_refused!("View::new", Shape, View::new(&out, &[6]));
    assert_refused!("View::strided", Shape, View::strided(&out, &[3, 3], &[usize::MAX, 1]));
    assert_refused!("View::strided", Shape, View::strided(&out, &[3], &[]));
    Ok(())
}
