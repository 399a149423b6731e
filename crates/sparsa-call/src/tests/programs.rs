//! Programs and their transforms, on planned calls and on a primitive made for the test.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use sparsa_base::array::{Input, Output};
use sparsa_base::cache::{Scale, Weigh};
use sparsa_base::element::DType;
use sparsa_base::error::Result;
use sparsa_base::executor::Context;
use sparsa_base::pattern::{Layout, Pattern};
use sparsa_base::structure::{Operand, Structure};
use sparsa_core::dense::Arithmetic::Mul;
use sparsa_core::program::{Inputs, Site, *};

use crate::{Argument, Call, CallRequest, Description, find_operation};

/// From `a, b, c, d` and integers `k` it gives `a·b + k`, `c·d`, and a state. So it has more inputs
/// and outputs, and of more types, than any primitive of ours.
#[derive(Debug, Default)]
struct Wide {
    states_made: Arc<AtomicUsize>,
}

struct Mark;

impl State for Mark {}

impl Weigh for Mark {
    fn weigh(&self, _: &mut Scale) {}
}

impl Primitive for Wide {
    fn name(&self) -> &'static str {
        "wide"
    }

    fn run(&self, _: &Context, inputs: Inputs, outputs: Vec<Output>) -> Result<Residuals> {
        let x: Vec<&[f64]> =
            inputs.arrays[..4].iter().map(|x| bytemuck::cast_slice(x.bytes())).collect();
        let k: &[i64] = bytemuck::cast_slice(inputs.arrays[4].bytes());
        for (place, output) in outputs.into_iter().enumerate() {
            let values: &mut [f64] = bytemuck::cast_slice_mut(output.into_bytes());
            for (i, y) in values.iter_mut().enumerate() {
                *y = [x[0][i] * x[1][i] + k[i] as f64, x[2][i] * x[3][i]][place];
            }
        }
        let state = inputs.residuals.of_type::<Mark>().next().unwrap_or_else(|| {
            self.states_made.fetch_add(1, Relaxed);
            Arc::new(Mark)
        });
        Ok([state as Arc<dyn State>].into_iter().collect())
    }

    fn jvp(&self, b: &mut Builder, site: Site, t: &[Option<Var>]) -> Result<Vec<Option<Var>>> {
        let mut sums = vec![None; 3];
        for (input, tangent) in t.iter().enumerate() {
            if let Some(tangent) = tangent {
                let term = b.arithmetic(Mul, tangent, &site.inputs[input ^ 1])?;
                b.accumulate(&mut sums[input / 2], term)?;
            }
        }
        Ok(sums)
    }

    fn vjp(
        &self,
        b: &mut Builder,
        site: Site,
        given: &[Option<Var>],
        _: &[bool],
    ) -> Result<Vec<Option<Var>>> {
        let each = |input: usize| {
            let g = given[input / 2].as_ref();
            g.map(|g| b.arithmetic(Mul, g, &site.inputs[input ^ 1])).transpose()
        };
        (0..4).map(each).collect()
    }
}

fn wide(primitive: Wide) -> Program {
    let (mut b, values) = (Builder::default(), Type::Values(vec![2]));
    let mut inputs: Vec<_> = (0..4).map(|_| b.input(values.clone())).collect();
    inputs.push(b.input(Type::Fixed(DType::I64, vec![2])));
    let outputs = b.call(Arc::new(primitive), &inputs, vec![values.clone(), values, Type::State]);
    b.finish("wide", &outputs[..2])
}

/// Runs on numbers that are converted to the type of each input.
fn run(program: &Program, inputs: &[&[f64]], given: &Residuals) -> (Vec<Vec<f64>>, Residuals) {
    let (ctx, types) = (Context::default(), program.inputs());
    let words: Vec<Vec<u64>> = types
        .iter()
        .zip(inputs)
        .map(|(kind, input)| {
            let is_exact = matches!(kind, Type::Fixed(..));
            input.iter().map(|&x| if is_exact { x as u64 } else { x.to_bits() }).collect()
        })
        .collect();
    let arrays = types.iter().zip(&words).map(|(kind, words)| {
        let bytes = bytemuck::cast_slice(words);
        Input::from_bytes(kind.dtype(DType::F64), kind.shape(), bytes).unwrap().into()
    });
    let (outputs, left) = program.run(&ctx, arrays.collect(), given).unwrap();
    let read =
        |x: Array| bytemuck::cast_slice(x.into_shared(&ctx).unwrap().as_slice::<u8>()).to_vec();
    (outputs.into_iter().map(read).collect(), left)
}

const INPUTS: [&[f64]; 5] = [&[1., 2.], &[3., 4.], &[5., 6.], &[7., 8.], &[10., 20.]];

fn flags(text: &str) -> Vec<bool> {
    text.bytes().map(|byte| byte == b'1').collect()
}

fn derivative(program: &Program, mode: Mode, seeds: &[&[f64]]) -> (Vec<usize>, Vec<Vec<f64>>) {
    let made = program.transformed(&Transform::Derivative(mode, None)).unwrap();
    let read = made.signature.reads.iter().map(|&place| INPUTS[place]);
    let inputs: Vec<_> = read.chain(seeds.iter().copied()).collect();
    (made.signature.yields.clone(), run(&made.program, &inputs, &Residuals::default()).0)
}

#[test]
fn a_primitive_has_any_number_of_typed_inputs_and_outputs() {
    let (program, none) = (wide(Wide::default()), Residuals::default());
    assert_eq!(run(&program, &INPUTS, &none).0, [[13., 28.], [35., 48.]]);

    let forward = derivative(&program, Mode::Jvp { moving: flags("00010") }, &[&[1., -1.]]);
    assert_eq!(forward, (vec![1], vec![vec![5., -6.]]));
    let mode = Mode::Vjp { wanted: flags("11100"), given: flags("10") };
    let reverse = derivative(&program, mode, &[&[1., -1.]]);
    assert_eq!(reverse, (vec![0, 1], vec![vec![3., -4.], vec![1., -2.]]));

    let vmap = Transform::Vmap { size: 2, batched: flags("10000") };
    let inputs = [&[&[1., 2., 0., 1.][..]], &INPUTS[1..]].concat();
    let batched = run(&program.transformed(&vmap).unwrap().program, &inputs, &none).0;
    assert_eq!(batched, [[13., 28., 10., 24.], [35., 48., 35., 48.]]);
}

#[test]
fn the_residuals_of_one_run_spare_the_next() {
    let primitive = Wide::default();
    let (made, program) = (primitive.states_made.clone(), wide(primitive));
    let (first, left) = run(&program, &INPUTS, &Residuals::default());
    assert_eq!((run(&program, &INPUTS, &left).0, made.load(Relaxed)), (first, 1));
}

fn planned(name: &str, operands: Vec<Operand>, (argument, text): (&str, &str)) -> Call {
    let operation = find_operation(name).unwrap();
    let arguments = operation.bind([(argument, Argument::Text(text.into()))]).unwrap();
    CallRequest::new(operation, operands, arguments).call(&Context::default()).unwrap()
}

fn call(name: &str, rhs: &[usize], argument: (&str, &str)) -> Call {
    let ctx = Context::default();
    let pattern = Pattern::surrogate(&ctx, &[3, 3], Layout::Csr.into()).unwrap();
    let matrix = Operand::Sparse(Structure { pattern, batch: Vec::new(), dense: Vec::new() });
    let operands = vec![matrix, Operand::Dense(rhs.to_vec())];
    planned(name, operands, argument)
}

fn both_gradients(call: &Call) -> Call {
    let mode = Mode::Vjp { wanted: flags("11"), given: flags("1") };
    call.transformed(Transform::Derivative(mode, None)).unwrap()
}

fn kernels(call: &Call) -> Vec<&'static str> {
    let steps = call.program().steps().iter().filter(|step| !step.primitive.is_dense());
    steps.map(|step| step.primitive.name()).collect()
}

#[test]
fn the_gradients_of_a_product_are_one_fused_kernel() {
    for rhs in [&[3][..], &[3, 4]] {
        let vjp = both_gradients(&call("matmul", rhs, ("reduce", "sum")));
        assert_eq!(kernels(&vjp).len(), 1, "{:?}", kernels(&vjp));
    }
}

#[test]
fn a_sampled_product_is_computed_again_in_the_pass_of_a_gradient() {
    let product = call("matmul", &[3], ("reduce", "sum"));
    let matrix = Operand::Sparse(Structure {
        pattern: product.owner().unwrap().clone(),
        batch: Vec::new(),
        dense: Vec::new(),
    });
    let operands = vec![Operand::Dense(vec![3, 4]), Operand::Dense(vec![3, 4]), matrix];
    let call = planned("einsum", operands, ("equation", "ir,jr,ij->ij"));
    let mode = Mode::Vjp { wanted: flags("111"), given: flags("1") };
    let vjp = call.transformed(Transform::Derivative(mode, None)).unwrap();
    let mut found = kernels(&vjp);
    found.retain(|&name| name != "remap");
    found.sort_unstable();
    assert_eq!(found, ["spmm", "spmm_sddmm"]);
}

#[test]
fn every_order_of_a_solve_has_one_factorisation() {
    let mut call = both_gradients(&call("solve", &[3], ("method", "auto")));
    for _ in 0..3 {
        assert_eq!(kernels(&call).iter().filter(|&&name| name == "factorize").count(), 1);
        let moving = vec![true; call.program().inputs().len()];
        call = call.transformed(Transform::Derivative(Mode::Jvp { moving }, None)).unwrap();
    }
}

#[test]
fn a_description_gives_its_call_back() {
    let ctx = Context::default();
    let vjp = both_gradients(&call("matmul", &[3, 2], ("reduce", "amax")));
    let batched = vec![true; vjp.program().inputs().len()];
    let call = vjp.transformed(Transform::Vmap { size: 5, batched }).unwrap();
    let (description, sizes, patterns) = call.describe(&ctx).unwrap();
    let read = Description::from_json(&description.to_json().unwrap()).unwrap();
    let restored = read.call(&ctx, &sizes, Some(&patterns)).unwrap();
    assert_eq!(restored.program().types(), call.program().types());
    assert_eq!(kernels(&restored), kernels(&call));
}
