//! The checks that every entry of the table gets.

use sparsa::{
    AnyTensor, Complex64 as C, DType, ErrorKind, Layout, Result, Tensor, grad, gradcheck,
};

use crate::support::oracle::{Twin, disagreement, flag};
use crate::support::sample::{Form, Sampler, compare_derivatives, twins, with_values};
use crate::table::{self, Arg, Entry, M, N};

/// What went wrong, if anything did.
type Verdict = Result<Option<String>>;

fn for_each_entry(check: impl Fn(&Entry, u64) -> Verdict) {
    let faults = table::all().into_iter().filter_map(|entry| {
        // By name, so that a new entry does not change the operands of the others.
        let seed = entry.name.bytes().filter(u8::is_ascii_graphic).map(u64::from).sum();
        let fault = check(&entry, seed).unwrap_or_else(|error| Some(error.to_string()))?;
        Some(format!("{}: {fault}", entry.name))
    });
    let faults: Vec<_> = faults.collect();
    assert!(faults.is_empty(), "{} entries fail:\n{}", faults.len(), faults.join("\n\n"));
}

impl Entry {
    /// The forms of each operand; a dense one has none.
    fn forms(&self) -> Vec<Vec<Form>> {
        let forms =
            |arg: &Arg| if let Arg::Sparse(shape) = arg { Form::all(shape) } else { Vec::new() };
        self.args.iter().map(forms).collect()
    }

    /// How many rounds it takes for each operand to have each of its forms.
    fn rounds(&self) -> usize {
        self.forms().iter().map(Vec::len).max().unwrap_or(0).max(1)
    }

    /// Operands whose forms are `shift` apart.
    fn operands(
        &self,
        round: usize,
        shift: usize,
        sampler: &mut Sampler,
    ) -> Result<Vec<AnyTensor>> {
        let operand = |(number, (arg, forms)): (usize, (&Arg, Vec<Form>))| match *arg {
            Arg::Dense(shape) => sampler.dense(shape).map(AnyTensor::from),
            Arg::Sparse(shape) => {
                let form = &forms[(round + number * shift) % forms.len()];
                sampler.sparse_in(shape, shape, form).map(AnyTensor::from)
            }
        };
        self.args.iter().zip(self.forms()).enumerate().map(operand).collect()
    }

    /// Runs `check` on operands of type `dtype` for each of the `rounds`.
    fn in_rounds(
        &self,
        seed: u64,
        dtype: DType,
        rounds: impl IntoIterator<Item = (usize, usize)>,
        check: impl Fn(&Vec<AnyTensor>, &mut Sampler) -> Verdict,
    ) -> Verdict {
        let mut sampler = Sampler::new(seed, dtype, self.domain);
        for (round, shift) in rounds {
            let inputs = self.operands(round, shift, &mut sampler)?;
            let verdict =
                check(&inputs, &mut sampler).unwrap_or_else(|error| Some(error.to_string()));
            if let Some(fault) = verdict {
                return Ok(Some(format!("{fault}\nfor {inputs:?}")));
            }
        }
        Ok(None)
    }

    fn compare_values(&self, inputs: &Vec<AnyTensor>, tolerance: f64) -> Verdict {
        let output = (self.run)(inputs)?;
        let expected = (self.oracle)(&twins(inputs)).mapv(|z| match output.values().dtype() {
            DType::Bool => flag(z != C::ZERO),
            DType::U8 => z.re.round().rem_euclid(256.0).into(),
            _ => z,
        });
        Ok(disagreement(&Twin::of(&output).x, &expected, tolerance))
    }

    fn compare_derivatives(&self, inputs: &Vec<AnyTensor>, sampler: &mut Sampler) -> Verdict {
        gradcheck(&self.run, inputs)?;
        compare_derivatives(&self.run, &self.oracle, inputs, sampler)
    }

    /// The sum of the finite values of the result.
    fn total(&self, inputs: &Vec<AnyTensor>) -> Result<Tensor> {
        let values = (self.run)(inputs)?.values().real()?.to_dtype(DType::F64)?;
        values.masked_fill(&values.isinf()?, 0)?.sum(..)
    }
}

#[test]
fn values_agree_with_the_oracle_in_every_pair_of_layouts() {
    for_each_entry(|entry, seed| {
        let sparse = entry.forms().iter().filter(|forms| !forms.is_empty()).count();
        let shifts = if sparse > 1 { entry.rounds() } else { 1 };
        let pairs =
            (0..entry.rounds()).flat_map(|round| (0..shifts).map(move |shift| (round, shift)));
        entry.in_rounds(seed, DType::F64, pairs, |inputs, _| entry.compare_values(inputs, 1e-12))
    });
}

#[test]
fn derivatives_are_right_in_every_layout_and_mode_to_second_order() {
    for_each_entry(|entry, seed| {
        let rounds = (0..entry.rounds()).map(|round| (round, round % 3));
        entry
            .in_rounds(seed, DType::F64, rounds, |x, sampler| entry.compare_derivatives(x, sampler))
    });
}

#[test]
fn complex_derivatives_are_right_in_every_mode_to_second_order() {
    for_each_entry(|entry, seed| {
        let rounds = (!entry.real).then_some((seed as usize, 1));
        entry.in_rounds(seed, DType::C128, rounds, |x, sampler| {
            entry.compare_derivatives(x, sampler)
        })
    });
}

/// Each type, with a few units in the last place of its results.
const TYPES: [(DType, f64); 11] = [
    (DType::Bool, 1e-6),
    (DType::U8, 1e-6),
    (DType::I8, 1e-6),
    (DType::I16, 1e-6),
    (DType::I32, 1e-6),
    (DType::I64, 1e-6),
    (DType::F16, 1e-3),
    (DType::BF16, 8e-3),
    (DType::F32, 1e-6),
    (DType::C64, 2e-6),
    (DType::C128, 1e-12),
];

#[test]
fn every_element_type_works_or_is_refused_by_name() {
    for_each_entry(|entry, seed| {
        let check = |(round, (dtype, tolerance)): (usize, (DType, f64))| {
            entry.in_rounds(seed, dtype, [(round + seed as usize, 1)], |inputs, _| {
                if entry.real && dtype.is_complex() || entry.signed && dtype == DType::Bool {
                    let error = (entry.run)(inputs).err();
                    let refused =
                        error.is_some_and(|error| matches!(error.kind(), ErrorKind::Type { .. }));
                    return Ok((!refused).then(|| format!("{dtype} is not refused")));
                }
                entry.compare_values(inputs, tolerance)
            })
        };
        TYPES.into_iter().enumerate().find_map(|each| check(each).transpose()).transpose()
    });
}

#[test]
fn gradients_in_lower_precision_are_those_of_double_precision() {
    for_each_entry(|entry, seed| {
        let (dtype, tolerance) = TYPES[6 + seed as usize % 3];
        entry.in_rounds(seed, dtype, [(seed as usize, 1)], |inputs, _| {
            let widen = |x: &AnyTensor| with_values(x, x.values().to_dtype(DType::F64)?);
            let wide = inputs.iter().map(widen).collect::<Result<Vec<_>>>()?;
            let (found, expected) =
                (grad(|x| entry.total(x), inputs)?, grad(|x| entry.total(x), &wide)?);
            assert!(
                found.iter().all(|gradient| gradient.values().dtype() == dtype),
                "{}",
                entry.name
            );
            let mut pairs = twins(&found).into_iter().zip(twins(&expected));
            Ok(pairs
                .find_map(|(found, expected)| disagreement(&found.x, &expected.x, 2.0 * tolerance)))
        })
    });
}

/// Grown by this factor, a matrix of `M` by `N` has 48 GB of positions.
const GROWTH: usize = 1 << 14;

#[test]
fn huge_shapes_stay_sparse_and_have_right_gradients() {
    let grown = |shape: &[usize]| -> Vec<usize> {
        shape
            .iter()
            .map(|&size| if size == M || size == N { size * GROWTH } else { size })
            .collect()
    };
    // A thread's first dense product allocates faer's workspace, which belongs to no operation.
    let ones = Tensor::ones(&[24, 24], DType::F64).unwrap();
    ones.matmul(&ones).unwrap();
    for_each_entry(|entry, seed| {
        let mut sampler = Sampler::new(seed, DType::F64, entry.domain);
        let has_sparse = entry.args.iter().any(|arg| matches!(arg, Arg::Sparse(_)));
        let operand = |arg: &Arg| match *arg {
            Arg::Dense(shape) if has_sparse => sampler.dense(&grown(shape)).map(AnyTensor::from),
            Arg::Dense(shape) => sampler.dense(shape).map(AnyTensor::from),
            Arg::Sparse(shape) => {
                let mut forms = Form::all(shape);
                forms.retain(|form| form.dims.len() == shape.len());
                let form = if shape.len() == 2 {
                    &forms[seed as usize % Layout::ALL.len()]
                } else {
                    &forms[0]
                };
                sampler.sparse_in(&grown(shape), shape, form).map(AnyTensor::from)
            }
        };
        let inputs = entry.args.iter().map(operand).collect::<Result<Vec<_>>>()?;
        let mut gradients = Ok(Vec::new());
        let peak =
            allocation_counter::measure(|| gradients = grad(|x| entry.total(x), &inputs)).bytes_max;
        if peak > 64 << 20 {
            return Ok(Some(format!("{peak} bytes were held at once")));
        }
        // Along the gradient of the first sparse operand, the slope is that gradient's squared norm.
        let first = inputs.iter().position(|x| matches!(x, AnyTensor::Sparse(_))).unwrap_or(0);
        let gradient = gradients?[first].values().clone();
        let moved = |step: f64| {
            let mut moved = inputs.clone();
            moved[first] = with_values(&inputs[first], inputs[first].values() + &gradient * step)?;
            entry.total(&moved)?.item::<f64>()
        };
        let (found, expected) =
            (gradient.square()?.sum(..)?.item::<f64>()?, (moved(1e-6)? - moved(-1e-6)?) / 2e-6);
        let agree = (found - expected).abs() <= 1e-5 * (1.0 + expected.abs());
        Ok((!agree).then(|| format!("the slope is {found}, but differences give {expected}")))
    });
}

#[test]
fn a_detected_pattern_holds_the_whole_jacobian() {
    for_each_entry(|entry, seed| {
        let round = seed as usize;
        entry.in_rounds(seed, DType::F64, [(round, 1), (round + 3, 2)], |inputs, _| {
            let mut values = inputs.iter().map(AnyTensor::values).enumerate().cycle();
            let Some((place, x)) = values.nth(round % 3) else { return Ok(None) };
            let f = |x: &Tensor| {
                let mut inputs = inputs.clone();
                inputs[place] = with_values(&inputs[place], x.clone())?;
                (entry.run)(&inputs)?.values().real()?.to_dtype(DType::F64)
            };
            // Its own probe refuses a pattern that lacks an entry.
            match sparsa::sparse_jacobian(f).at(x) {
                Err(error) if error.to_string().contains("reads numbers") => Ok(None),
                found => found.map(|_| None),
            }
        })
    });
}
