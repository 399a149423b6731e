//! Each operation and its gradients against candle's dense operations, and against differences.

use candle_core::{D, DType, Device, Result, Tensor, Var};
use candle_nn::ops::softmax;
use sparsa::linalg::Method;
use sparsa::{Layout, MessagePassing, Pattern, Reduce, Rng};
use sparsa_candle::{self as ours, ForCandle, SparseTensor};

const N: usize = 4;
const STORED: [[f64; N]; N] =
    [[1., 0., 1., 0.], [0., 1., 0., 0.], [1., 1., 1., 0.], [0., 0., 1., 1.]];
const NNZ: usize = 8;
const EDGES: [[u32; 5]; 2] = [[0, 2, 2, 3, 1], [1, 1, 0, 3, 1]];

fn pattern(layout: Layout) -> Pattern {
    sparsa::Tensor::new(STORED).unwrap().to_sparse(layout).unwrap().pattern()
}

/// The rows of the entries, and then their columns.
fn indices(pattern: &Pattern) -> Vec<i64> {
    let ones = sparsa::Tensor::new([1; NNZ]).unwrap();
    sparsa::SparseTensor::new(pattern, &ones).unwrap().indices().unwrap().to_vec().unwrap()
}

/// The dense matrix with `values` on `pattern`, by candle alone.
fn dense(pattern: &Pattern, values: &Tensor) -> Result<Tensor> {
    let indices = indices(pattern);
    let places = (0..NNZ).map(|k| indices[k] * N as i64 + indices[NNZ + k]);
    let places = Tensor::from_iter(places, &Device::Cpu)?;
    let zeros = Tensor::zeros(N * N, values.dtype(), &Device::Cpu)?;
    zeros.index_add(&places, &values.contiguous()?, 0)?.reshape((N, N))
}

fn mask() -> Result<Tensor> {
    Tensor::new(&STORED, &Device::Cpu)
}

fn masked_softmax(scores: &Tensor) -> Result<Tensor> {
    softmax(&scores.broadcast_add(&mask()?.affine(1e3, -1e3)?)?, D::Minus1)
}

fn edges() -> Result<Tensor> {
    Tensor::new(&EDGES, &Device::Cpu)
}

fn at_end(x: &Tensor, end: usize) -> Result<Tensor> {
    x.contiguous()?.index_select(&edges()?.get(end)?, 0)
}

fn summed(rows: &Tensor) -> Result<Tensor> {
    let zeros = Tensor::zeros((N, rows.dim(1)?), rows.dtype(), &Device::Cpu)?;
    zeros.index_add(&edges()?.get(1)?, &rows.contiguous()?, 0)
}

fn settings() -> MessagePassing {
    MessagePassing::new().dim_size(N)
}

/// With a heavy diagonal, on the same pattern.
fn heavy(p: &Pattern, values: &Tensor) -> Result<SparseTensor> {
    let indices = indices(p);
    let shift = (0..NNZ).map(|k| if indices[k] == indices[NNZ + k] { 8.0 } else { 0.0 });
    let shift = Tensor::from_iter(shift, &Device::Cpu)?.to_dtype(values.dtype())?;
    SparseTensor::new(p, &(values + shift)?)
}

type Function = fn(&Pattern, &[Tensor]) -> Result<Tensor>;
type Entry = (&'static str, &'static [&'static [usize]], Function, Function);

#[rustfmt::skip]
const TABLE: &[Entry] = &[
    ("matmul", &[&[NNZ], &[N, 3]],
        |p, x| SparseTensor::new(p, &x[0])?.matmul(&x[1]),
        |p, x| dense(p, &x[0])?.matmul(&x[1])),
    ("matmul_reduce", &[&[NNZ], &[N, 3]],
        |p, x| SparseTensor::new(p, &x[0])?.matmul_reduce(&x[1], Reduce::Mean),
        |p, x| dense(p, &x[0])?.matmul(&x[1])?.broadcast_div(&mask()?.sum_keepdim(1)?)),
    ("rmatmul", &[&[NNZ], &[3, N]],
        |p, x| SparseTensor::new(p, &x[0])?.t()?.rmatmul(&x[1]),
        |p, x| x[1].matmul(&dense(p, &x[0])?.t()?)),
    ("matmul_sparse", &[&[NNZ]],
        |p, x| SparseTensor::new(p, &x[0]).and_then(|a| a.matmul_sparse(&a))?.to_dense(),
        |p, x| dense(p, &x[0]).and_then(|a| a.matmul(&a))),
    ("sampled_matmul", &[&[2, N, 3], &[2, 3, N]],
        |p, x| SparseTensor::sampled_matmul(&x[0], &x[1], p)?.softmax(-1)?.to_dense(),
        |_, x| masked_softmax(&x[0].matmul(&x[1])?)),
    ("attention", &[&[4, N, 3], &[2, N, 3], &[2, N, 2]],
        |p, x| ours::attention(&x[0], &x[1], &x[2], p, Some(0.5)),
        |_, x| {
            let heads = Tensor::new(&[0u32, 0, 1, 1], &Device::Cpu)?;
            let (k, v) = (x[1].index_select(&heads, 0)?, x[2].index_select(&heads, 0)?);
            masked_softmax(&(x[0].matmul(&k.t()?)? * 0.5)?)?.matmul(&v)
        }),
    ("self-attention", &[&[N, 4]],
        |p, x| ours::attention(&x[0], &x[0], &x[0], p, None),
        |_, x| masked_softmax(&(x[0].matmul(&x[0].t()?)? * 0.5)?)?.matmul(&x[0])),
    ("additive_attention", &[&[N], &[N], &[N, 3]],
        |p, x| ours::additive_attention([&x[0], &x[1]], 0.2, &x[2], p),
        |_, x| {
            let sums = x[0].unsqueeze(1)?.broadcast_add(&x[1])?;
            masked_softmax(&sums.maximum(&(&sums * 0.2)?)?)?.matmul(&x[2])
        }),
    ("scatter", &[&[5, 3]],
        |_, x| ours::scatter(&x[0], &edges()?.get(1)?, 0, &settings()),
        |_, x| summed(&x[0])),
    ("scatter_softmax", &[&[5, 3]],
        |_, x| ours::scatter_softmax(&x[0], &edges()?.get(1)?.to_dtype(DType::I64)?, 0, &settings()),
        |_, x| x[0].exp()? / at_end(&summed(&x[0].exp()?)?, 1)?),
    ("propagate", &[&[N, 3], &[5]],
        |_, x| ours::propagate(&edges()?.t()?.contiguous()?.t()?, &x[0], Some(&x[1]), &settings()),
        |_, x| summed(&at_end(&x[0], 0)?.broadcast_mul(&x[1].unsqueeze(1)?)?)),
    ("edge_dot", &[&[N, 3], &[N, 3]],
        |_, x| ours::edge_dot(&edges()?, &x[0], &x[1], &settings()),
        |_, x| (at_end(&x[0], 0)? * at_end(&x[1], 1)?)?.sum(1)),
    ("gather_mm", &[&[5, 3], &[N, 3, 2]],
        |_, x| ours::gather_mm(&x[0], &x[1], &edges()?.get(0)?),
        |_, x| x[0].unsqueeze(1)?.matmul(&at_end(&x[1], 0)?)?.squeeze(1)),
    ("solve", &[&[NNZ], &[N, 2]],
        |p, x| heavy(p, &x[0])?.solve(&x[1], Method::Auto),
        |p, x| {
            let a = dense(p, heavy(p, &x[0])?.values())?;
            (0..80).try_fold(x[1].zeros_like()?, |y, _| &y + ((&x[1] - a.matmul(&y)?)? / 8.0)?)
        }),
];

fn random(shape: &[usize], rng: &mut Rng) -> Result<Tensor> {
    let numbers = rng.uniform(shape, -1.0..1.0, sparsa::DType::F64).and_then(|x| x.to_vec::<f64>());
    Tensor::from_vec(numbers.for_candle()?, shape, &Device::Cpu)
}

/// The same numbers, at an offset and with other strides.
fn strided(x: &Tensor) -> Result<Tensor> {
    let order: Vec<_> = (0..x.rank()).rev().collect();
    let reversed = x.permute(&order[..])?;
    let pairs = Tensor::stack(&[&reversed.zeros_like()?, &reversed], D::Minus1)?.contiguous()?;
    pairs.get_on_dim(D::Minus1, 1)?.permute(order)
}

fn total(y: &Tensor) -> Result<Tensor> {
    y.to_dtype(DType::F64)?.sin()?.sum_all()
}

/// The result, and the gradient for each of `variables`.
fn evaluated(y: Tensor, variables: &[Var]) -> Result<Vec<Tensor>> {
    let gradients = total(&y)?.backward()?;
    Ok([y].into_iter().chain(variables.iter().map(|x| gradients.get(x).unwrap().clone())).collect())
}

fn distance(x: &Tensor, y: &Tensor) -> Result<f64> {
    (x.to_dtype(DType::F64)? - y)?.abs()?.max_all()?.to_scalar()
}

#[test]
fn values_and_gradients_are_those_of_dense_operations() -> Result<()> {
    let mut rng = Rng::new(0);
    let types = [(DType::F64, 1e-12), (DType::F32, 1e-5), (DType::F16, 2e-2), (DType::BF16, 1e-1)];
    for (name, shapes, function, oracle) in TABLE {
        let variables = shapes.iter().map(|shape| Var::from_tensor(&random(shape, &mut rng)?));
        let variables = variables.collect::<Result<Vec<_>>>()?;
        let inputs: Vec<_> = variables.iter().map(|x| x.as_tensor().clone()).collect();
        for p in [Layout::Coo, Layout::Csr, Layout::Csc].map(pattern) {
            let expected = evaluated(oracle(&p, &inputs)?, &variables)?;
            for ((dtype, tolerance), is_strided) in
                types.iter().flat_map(|&t| [(t, false), (t, true)])
            {
                let own = inputs.iter().map(|x| match is_strided {
                    true => strided(&x.to_dtype(dtype)?),
                    false => x.to_dtype(dtype),
                });
                let result = function(&p, &own.collect::<Result<Vec<_>>>()?)?;
                assert_eq!(result.dtype(), dtype, "{name}");
                for (found, expected) in evaluated(result, &variables)?.iter().zip(&expected) {
                    let distance = distance(found, expected)?;
                    assert!(distance < tolerance, "{name} in {dtype:?} is off by {distance}");
                }
            }
        }
    }
    Ok(())
}

#[test]
fn the_gradient_of_one_operand_agrees_with_differences() -> Result<()> {
    let (mut rng, p) = (Rng::new(1), pattern(Layout::Csr));
    for (name, shapes, function, _) in TABLE {
        let inputs =
            shapes.iter().map(|shape| random(shape, &mut rng)).collect::<Result<Vec<_>>>()?;
        for (place, x) in inputs.iter().enumerate() {
            let at = |x: &Tensor| {
                let mut inputs = inputs.clone();
                inputs[place] = x.clone();
                total(&function(&p, &inputs)?)
            };
            let (variable, step) = (Var::from_tensor(x)?, (random(x.dims(), &mut rng)? * 1e-6)?);
            let slope = (at(&variable)?.backward()?.get(&variable).unwrap() * &step)?.sum_all()?;
            let change = ((at(&(x + &step)?)? - at(&(x - &step)?)?)? / 2.0)?;
            assert!(distance(&slope, &change)? < 1e-13, "{name}, operand {place}");
        }
    }
    Ok(())
}

#[test]
fn what_cannot_be_done_is_an_error() -> Result<()> {
    let x = Var::ones((N, 2), DType::F64, &Device::Cpu)?;
    let a =
        SparseTensor::new(&pattern(Layout::Csr), &Tensor::ones(NNZ, DType::F64, &Device::Cpu)?)?;
    let gradient = total(&a.matmul(&x)?)?.backward()?.remove(&x).unwrap();
    let (far, integers) = ((edges()? + 9.0)?, x.to_dtype(DType::I64)?);
    let failures = [
        (gradient.sum_all()?.backward().map(drop), "the gradient of a Sparsa operation"),
        (a.matmul(&x.t()?).map(drop), "matmul"),
        (a.matmul(&x.to_dtype(DType::F32)?).map(drop), "must agree"),
        (a.with_values(&x).map(drop), "the pattern needs"),
        (ours::propagate(&far, &x, None, &settings()).map(drop), "propagate"),
        (ours::propagate(&edges()?, &integers, None, &settings()).map(drop), "floating-point"),
        (ours::scatter(&x, &far.get(0)?, 0, &MessagePassing::new()).map(drop), "dim_size"),
        (a.with_values(&a.values().zeros_like()?)?.solve(&x, Method::Lu).map(drop), "singular"),
    ];
    for (result, cause) in failures {
        let message = result.unwrap_err().to_string();
        assert!(message.contains(cause), "{message}");
    }
    Ok(())
}

#[test]
fn a_tensor_comes_back_from_candle_on_its_pattern() -> Result<()> {
    let blocks = sparsa::Tensor::new(STORED).and_then(|x| x.to_sparse_blocks(Layout::Bsr, [2, 2]));
    let (blocks, eye) = (blocks.for_candle()?, Tensor::eye(N, DType::F64, &Device::Cpu)?);
    let a = SparseTensor::from_sparsa(&blocks)?;
    assert_eq!(a.matmul(&eye)?.to_vec2::<f64>()?, STORED);
    let back = a.to_sparsa()?;
    assert!(back.pattern().is_shared_with(&blocks.pattern()));
    assert_eq!(back.values().to_vec::<f64>(), blocks.values().to_vec::<f64>());
    Ok(())
}
