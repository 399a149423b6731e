//! Random chains of operations on random shapes, forms and patterns, against the dense oracle.
//! `SPARSA_CHAINS` sets how many are tried.

use sparsa::ndarray::Axis;
use sparsa::{AnyTensor, Complex64 as C, DType, Index, KeepDim, Reduce, Result, SparseTensor};

use crate::support::oracle::{self, Nd, Twin, disagreement, logsumexp, max, mean, sum};
use crate::support::sample::{Domain, Sampler, compare_derivatives, twins};

type Binary<A, B, R> = Box<dyn Fn(&A, &B) -> R>;

/// An operation on the chain's tensor and perhaps on a second operand.
struct Step {
    name: String,
    operand: Option<AnyTensor>,
    run: Binary<SparseTensor, AnyTensor, Result<AnyTensor>>,
    oracle: Binary<Twin, Twin, Nd>,
}

/// `step!([parameters] second operand, |a, b| operation => |t, u| oracle)`.
macro_rules! step {
    ([$($shown:ident),*] $operand:expr, |$a:ident, $b:pat_param| $run:expr => |$t:ident, $u:pat_param| $oracle:expr) => {
        Step {
            name: format!("{} with {:?}", stringify!($run), ($(&$shown,)*)),
            operand: $operand,
            run: { $(let $shown = $shown.to_owned(); let _ = &$shown;)* Box::new(move |$a, $b| $run.map(AnyTensor::from)) },
            oracle: { $(let $shown = $shown.to_owned(); let _ = &$shown;)* Box::new(move |$t, $u| $oracle) },
        }
    };
}

impl Sampler {
    fn size(&mut self) -> usize {
        self.pick(&[0, 1, 1, 1, 2, 2, 2, 2, 2, 3, 3, 3, 3, 4, 4, 4])
    }

    /// A shape that broadcasts with `shape`, and with `grow` may enlarge it.
    fn partner(&mut self, shape: &[usize], grow: bool) -> Vec<usize> {
        let skipped = if self.below(3) == 0 { self.below(shape.len() + 1) } else { 0 };
        let sizes = shape[skipped..].iter().map(|&size| match self.below(4) {
            0 if size == 1 && grow => 2,
            0 => 1,
            _ => size,
        });
        sizes.collect()
    }

    fn any(&mut self, shape: &[usize], sparse: bool) -> Result<Option<AnyTensor>> {
        Ok(Some(if sparse { self.sparse(shape)?.into() } else { self.dense(shape)?.into() }))
    }

    fn items(&mut self, shape: &[usize]) -> Vec<Index> {
        let (mut items, len) = (Vec::new(), self.below(4));
        for &size in shape {
            let kind = if size == 0 { 0 } else { self.below(7) };
            let mut position = || self.below(size) as i64;
            items.push(match kind {
                0 | 1 => Index::from(..),
                2 => Index::At(position() - size as i64 * (position() % 2)),
                3 | 4 => Index::List((0..len).map(|_| position()).collect()),
                _ => {
                    let [start, stop] = [(); 2].map(|()| Some(position()).filter(|at| at % 3 != 2));
                    Index::Slice { start, stop, step: self.pick(&[1, 1, 2, -1, -2]) }
                }
            });
            items.extend((self.below(8) == 0).then_some(Index::NewAxis));
        }
        items
    }

    fn reshaping(&mut self, shape: &[usize]) -> Step {
        let mut order: Vec<_> = (0..shape.len()).collect();
        (1..order.len()).for_each(|last| order.swap(last, self.below(last + 1)));
        let mut new: Vec<_> = order.iter().map(|&dim| shape[dim]).collect();
        match self.below(3) {
            0 if new.len() > 1 => new[0] *= new.pop().unwrap(),
            1 => new.insert(self.below(new.len() + 1), 1),
            _ => {}
        }
        let (items, axis) = (self.items(shape), self.below(shape.len() + 1));
        let signed: Vec<_> = order.iter().map(|&dim| dim as i64).collect();
        match self.below(7) {
            0 | 1 => {
                step!([order, signed] None, |a, _| a.permute(&signed) => |t, _| t.x.clone().permuted_axes(order.clone()))
            }
            2 => step!([new] None, |a, _| a.reshape(&new) => |t, _| oracle::reshape(&t.x, &new)),
            3 => {
                step!([axis] None, |a, _| a.unsqueeze(axis as i64) => |t, _| t.x.clone().insert_axis(Axis(axis)))
            }
            _ => {
                step!([items] None, |a, _| a.index(items.clone()) => |t, _| oracle::index(&t.x, &items))
            }
        }
    }

    fn reduction(&mut self, ndim: usize) -> Step {
        let first = self.below(ndim);
        let dims: Vec<_> = (0..ndim).filter(|&dim| dim == first || self.below(4) == 0).collect();
        let over: Vec<_> = dims.iter().map(|&dim| dim as i64).collect();
        match self.below(if self.dtype.is_complex() { 3 } else { 8 }) {
            0 => {
                step!([dims, over] None, |a, _| a.sum(&over[..]) => |t, _| t.reduce(&dims, false, sum))
            }
            1 => {
                step!([dims, over] None, |a, _| a.sum(KeepDim(&over[..])) => |t, _| t.reduce_kept(&dims, false, sum))
            }
            2 => {
                step!([dims, over] None, |a, _| a.mean_stored(&over[..]) => |t, _| t.reduce(&dims, true, mean))
            }
            3 => {
                step!([dims, over] None, |a, _| a.amax(KeepDim(&over[..])) => |t, _| t.reduce_kept(&dims, false, max))
            }
            4 => {
                step!([dims, over] None, |a, _| a.amax_stored(&over[..]) => |t, _| t.reduce(&dims, true, max))
            }
            5 => {
                step!([dims, over] None, |a, _| a.softmax(&over[..]) => |t, _| t.softmax(&dims, false))
            }
            6 => {
                step!([dims, over] None, |a, _| a.log_softmax(&over[..]) => |t, _| t.softmax(&dims, true))
            }
            _ => step!([dims, over] None, |a, _| a.logsumexp(&over[..])?.exp()
                => |t, _| t.reduce(&dims, true, |terms| logsumexp(terms).re.exp().into())),
        }
    }

    fn elementwise(&mut self, shape: &[usize]) -> Result<Step> {
        let (partner, sparse) = (self.partner(shape, true), self.below(3) > 0);
        let mask = |b: &AnyTensor| b.clone().sparse();
        Ok(match self.below(6) {
            0 => step!([] None, |a, _| a.sin() => |t, _| t.map(C::sin)),
            1 => step!([] self.any(&partner, sparse)?, |a, b| a.sub(b) => |t, u| &t.x - &u.x),
            2 | 3 => step!([] self.any(&partner, sparse)?, |a, b| a.mul(b) => |t, u| &t.x * &u.x),
            4 => step!([] self.any(shape, true)?, |a, b| a.extend(&mask(b)?) => |t, _| t.x.clone()),
            _ => {
                step!([] self.any(shape, true)?, |a, b| a.sparse_mask(&mask(b)?) => |t, u| u.sample(&t.x))
            }
        })
    }

    fn joining(&mut self, shape: &[usize]) -> Result<Step> {
        let (dim, sparse, mut other) = (self.below(shape.len()), self.below(4) > 0, shape.to_vec());
        other[dim] = self.size();
        let small: Vec<_> = shape.iter().map(|_| 1 + self.below(2)).collect();
        let pair = |a: &SparseTensor, b: &AnyTensor| [a.clone().into(), b.clone()];
        Ok(match self.below(4) {
            0 => {
                step!([dim] self.any(shape, sparse)?, |a, b| SparseTensor::stack(&pair(a, b), dim as i64)
                => |t, u| oracle::stack(&t.x, &u.x, dim))
            }
            1 => {
                step!([] self.any(&small, sparse)?, |a, b| SparseTensor::kron(a, b) => |t, u| oracle::kron(&t.x, &u.x))
            }
            _ => {
                step!([dim] self.any(&other, sparse)?, |a, b| SparseTensor::cat(&pair(a, b), dim as i64)
                => |t, u| oracle::cat(&[&t.x, &u.x], dim))
            }
        })
    }

    fn product(&mut self, shape: &[usize]) -> Result<Step> {
        let (batch, [rows, cols]) =
            shape.split_last_chunk().map(|(batch, last)| (batch, *last)).unwrap();
        let (batch, free, offset) =
            (self.partner(batch, true), self.size(), self.below(5) as i64 - 2);
        let (right, left) =
            ([&batch[..], &[cols, free]].concat(), [&batch[..], &[free, rows]].concat());
        let square = [self.partner(&shape[..shape.len() - 2], false), vec![cols, cols]].concat();
        let sparse = self.below(2) == 0;
        Ok(match self.below(if self.dtype.is_complex() { 9 } else { 10 }) {
            0 => {
                step!([offset] None, |a, _| a.tril(offset) => |t, _| oracle::band(&t.x, |at| at <= offset))
            }
            1 => {
                step!([offset] None, |a, _| a.diagonal(offset, -2, -1) => |t, _| oracle::diagonal(&t.x, offset))
            }
            2 => {
                step!([] self.any(&left, false)?, |a, b| b.values().matmul(a) => |t, u| u.product(t, sum))
            }
            3 => {
                step!([] self.any(&[cols], sparse)?, |a, b| a.matmul(b) => |t, u| t.product(u, sum))
            }
            4 => step!([] self.any(&square, sparse)?, |a, b| SparseTensor::sampled_matmul(a, b, a)
                => |t, u| t.sample(&t.product(u, sum))),
            5 => {
                step!([] self.any(&right, false)?, |a, b| a.matmul_reduce(b.values(), Reduce::Mean)
                => |t, u| t.product(u, mean))
            }
            9 => {
                step!([] self.any(&right, false)?, |a, b| a.matmul_reduce(b.values(), Reduce::Amax)
                => |t, u| t.product(u, max))
            }
            _ => {
                step!([] self.any(&right, sparse)?, |a, b| a.matmul(b) => |t, u| t.product(u, sum))
            }
        })
    }

    fn step(&mut self, tensor: &AnyTensor) -> Result<Step> {
        let shape = tensor.shape();
        match self.below(6) {
            0 if !shape.is_empty() => Ok(self.reduction(shape.len())),
            1 if !shape.is_empty() && shape.len() < 4 => self.joining(shape),
            2 | 3 if shape.len() > 1 => self.product(shape),
            4 => self.elementwise(shape),
            _ => Ok(self.reshaping(shape)),
        }
    }
}

/// Runs one chain. It ends early where it becomes dense.
fn chain(seed: u64, story: &mut String) -> Result<Option<String>> {
    let dtype = if seed.is_multiple_of(4) { DType::C128 } else { DType::F64 };
    let mut sampler = Sampler::new(seed, dtype, Domain::Small);
    let shape: Vec<_> = (0..sampler.pick(&[1, 2, 2, 2, 3, 3, 4])).map(|_| sampler.size()).collect();
    let mut inputs = vec![AnyTensor::from(sampler.sparse(&shape)?)];
    // Each step, the number of its second operand, and the stored positions of its result.
    let (mut steps, mut current) = (Vec::new(), inputs[0].clone());
    while let AnyTensor::Sparse(a) = current.clone()
        && steps.len() < 4
        && a.shape().iter().product::<usize>() < 200
    {
        let step = sampler.step(&current)?;
        inputs.extend(step.operand.clone());
        let operand = &inputs[inputs.len() - 1];
        *story =
            format!("{}\non {a} ({} batch dimensions)\nand {operand:?}", step.name, a.batch_dim());
        let expected = (step.oracle)(&Twin::of(&current), &Twin::of(operand));
        current = (step.run)(&a, operand)?;
        let found = Twin::of(&current);
        if let Some(fault) = disagreement(&found.x, &expected, 1e-12) {
            return Ok(Some(fault));
        }
        steps.push((step, inputs.len() - 1, found.stored));
    }
    *story = steps.iter().map(|(step, ..)| format!("{}\n", step.name)).collect();
    let run = |x: &Vec<AnyTensor>| {
        steps
            .iter()
            .try_fold(x[0].clone(), |a, (step, operand, _)| (step.run)(&a.sparse()?, &x[*operand]))
    };
    let oracle = |t: &[Twin]| {
        let next = |twin, (step, operand, stored): &(Step, usize, _)| Twin {
            x: (step.oracle)(&twin, &t[*operand]),
            stored: Clone::clone(stored),
        };
        steps.iter().fold(t[0].clone(), next).x
    };
    // The second run finds its plans in the caches.
    if let Some(fault) = disagreement(&Twin::of(&run(&inputs)?).x, &oracle(&twins(&inputs)), 1e-12)
    {
        return Ok(Some(fault));
    }
    compare_derivatives(&run, &oracle, &inputs, &mut sampler)
}

#[test]
fn random_chains_agree_with_the_oracle_in_value_and_derivative() {
    let count = std::env::var("SPARSA_CHAINS").map_or(1500, |count| count.parse().unwrap());
    let faults = (0..count).filter_map(|seed| {
        let mut story = String::new();
        let outcome =
            std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| chain(seed, &mut story)));
        let fault = outcome.unwrap_or_else(|_| Ok(Some("a panic".into())));
        let fault = fault.unwrap_or_else(|error| Some(error.to_string()))?;
        Some(format!("seed {seed}: {fault}\nin {story}"))
    });
    let faults: Vec<_> = faults.take(8).collect();
    assert!(faults.is_empty(), "{}", faults.join("\n\n"));
}
