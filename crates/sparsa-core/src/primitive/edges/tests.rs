//! The kernels on edges give the same bits on any threads, and agree among instruction sets.

use sparsa_base::{Context, Input};

use super::Combine;
use crate::ops::edges::{self, Activation, IndexOperand, Propagation};
use crate::ops::{Planned, Reduce};
use crate::program::{Array, Mode, Program, Residuals, Transform, Type};
use crate::testing::everywhere;

const NODES: usize = 40;
/// More than fit one piece of a sum, with most of them at one target.
const COUNT: usize = 5200;

/// The outputs of a program on pseudo-random numbers.
fn outputs(ctx: &Context, program: &Program, index: &[i64]) -> Vec<f32> {
    let numbers = |(input, kind): (usize, &Type)| {
        let len = kind.shape().iter().product();
        (0..len).map(|k| ((k * 37 + input * 11) % 101) as f32 / 50.0 - 1.0).collect()
    };
    let arrays: Vec<Vec<f32>> = program.inputs().iter().enumerate().map(numbers).collect();
    let inputs = program.inputs().iter().zip(&arrays).map(|(kind, array)| match kind {
        Type::Indices(shape) => Input::new(&index[index.len() - array.len()..], shape),
        _ => Input::new(array, kind.shape()),
    });
    let inputs = inputs.map(|input| Array::from(input.unwrap())).collect();
    let (outputs, _) = program.run(ctx, inputs, &Residuals::default()).unwrap();
    outputs.iter().flat_map(|out| out.contiguous().unwrap().as_slice().unwrap().to_vec()).collect()
}

fn check(planned: Planned, index: &[i64]) {
    let wanted = planned.program.inputs().iter().map(|kind| matches!(kind, Type::Values(_)));
    let mode = Mode::Vjp { wanted: wanted.collect(), given: vec![true] };
    let vjp = planned.program.transformed(&Transform::Derivative(mode, None)).unwrap().program;
    for program in [&planned.program, &vjp] {
        let results = everywhere(|ctx| outputs(ctx, program, index));
        let scale = results[0].iter().fold(0.0, |most: f32, x| most.max(x.abs()));
        assert!(scale > 0.0, "{}", program.name());
        for other in &results[1..] {
            let is_near = |(a, b): (&f32, &f32)| (a - b).abs() <= 1e-4 * scale;
            assert!(other.iter().zip(&results[0]).all(is_near), "{}", program.name());
        }
    }
}

#[test]
fn results_and_gradients_do_not_depend_on_the_threads() {
    let node = |k: usize| if k >= COUNT && !k.is_multiple_of(9) { 7 } else { k * k % (NODES - 3) };
    let plain: Vec<_> = (0..2 * COUNT).map(|k| node(k) as i64).collect();
    let padded: Vec<_> = plain.iter().map(|&node| if node == 1 { -1 } else { node }).collect();
    let (ctx, x) = (&Context::alone(), &[NODES, 2, 11][..]);
    let [pairs, targets] =
        [&[2, COUNT][..], &[COUNT]].map(|shape| IndexOperand { shape, ignored: Some(-1) });
    for (attribute, combine, activation, reduce) in [
        (&[COUNT][..], Combine::Mul, None, Reduce::Mean),
        (&[COUNT, 2, 11], Combine::Add, Some(Activation::Relu), Reduce::Sum),
        (&[COUNT, 2], Combine::Mul, None, Reduce::Amax),
    ] {
        let how = Propagation { combine, activation, reduce };
        check(edges::propagate(ctx, (x, Some(attribute)), (pairs, NODES), how).unwrap(), &padded);
    }
    check(edges::scatter_softmax(ctx, (&[COUNT, 3], 0), (targets, NODES)).unwrap(), &padded);
    check(edges::gather_mm(ctx, [&[COUNT, 2], &[NODES, 2, 3]], &[COUNT]).unwrap(), &plain);
}
