//! Solvers and preconditioners defined outside the crate get batching, reuse and derivatives.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use sparsa_base::{Context, ErrorKind, Input, Layout, Operand, Pattern, Result, Structure};
use sparsa_core::field::{Field, largest};
use sparsa_core::ops::Planned;
use sparsa_core::program::{Array, Mode, Transform};
use sparsa_linalg::ops::{Auxiliary, SolveInputs, solve, solve_with};
use sparsa_linalg::{
    ApproximateInverse, ApproximateSolve, Csr, LinearSolver, Matrix, Method, OnFailure,
    Precondition, Prepared, Report, Settings, Setup, SolveTask, SolverConfig, Stopping,
};

/// Richardson's iteration, `x += b − A x`, which converges for a matrix near the identity.
#[derive(Debug, Clone, PartialEq)]
struct Richardson;

static PREPARED: AtomicUsize = AtomicUsize::new(0);

impl<T: Field> LinearSolver<T> for Richardson {
    fn prepare(
        &self,
        _: &Context,
        _: Matrix<T>,
        _: &[Arc<dyn ApproximateSolve<T>>],
    ) -> Result<Box<dyn Prepared<T>>> {
        PREPARED.fetch_add(1, Ordering::Relaxed);
        Ok(Box::new(Self))
    }
}

impl<T: Field> Prepared<T> for Richardson {
    fn solve(&self, ctx: &Context, task: SolveTask<T>, x: &mut [T]) -> Result<Report> {
        let mut residual = x.to_vec();
        x.fill(T::ZERO);
        for _ in 0..200 {
            task.matrix.apply(ctx, task.options.transposed, x, &mut residual)?;
            residual.iter_mut().zip(task.b).for_each(|(product, &b)| *product = b - *product);
            if largest(&residual) <= 8.0 * T::EPSILON * largest(task.b) {
                return Ok(Report::default());
            }
            x.iter_mut().zip(&residual).for_each(|(x, &change)| *x += change);
        }
        Err(task.matrix.singular("Richardson's iteration diverges"))
    }

    fn bytes(&self, _: usize) -> usize {
        0
    }
}

/// The block diagonal of the inverses of a solve's auxiliary matrices, which have equal orders.
#[derive(Debug, PartialEq)]
struct BlockDiagonal;

struct Blocks<T> {
    inverses: Vec<Arc<dyn ApproximateSolve<T>>>,
    is_adjoint: bool,
}

impl<T: Field> Precondition<T> for BlockDiagonal {
    fn set_up(&self, setup: Setup<T>) -> Result<Box<dyn ApproximateInverse<T::Double>>> {
        Ok(Box::new(Blocks { inverses: setup.operands.to_vec(), is_adjoint: false }))
    }
}

impl<T: Field<Double = W>, W: Field> ApproximateInverse<W> for Blocks<T> {
    fn apply(
        &self,
        ctx: &Context,
        _: &Csr<W>,
        _: &mut [Vec<W>],
        b: &[W],
        x: &mut [W],
    ) -> Result<()> {
        let order = b.len() / self.inverses.len();
        let conjugated = |value: T| if self.is_adjoint { value.conjugate() } else { value };
        for ((inverse, b), x) in self.inverses.iter().zip(b.chunks(order)).zip(x.chunks_mut(order))
        {
            let b: Vec<_> = b.iter().map(|b| conjugated(b.cast())).collect();
            let mut found = b.clone();
            inverse.apply(ctx, self.is_adjoint, &b, &mut found)?;
            x.iter_mut().zip(found).for_each(|(x, value)| *x = conjugated(value).cast());
        }
        Ok(())
    }

    fn adjoint(&self, _: &Context) -> Result<Box<dyn ApproximateInverse<W>>> {
        Ok(Box::new(Self { inverses: self.inverses.clone(), is_adjoint: !self.is_adjoint }))
    }

    fn stored_values(&self) -> usize {
        0
    }
}

fn csr(order: usize, mask: &[u8]) -> Structure {
    Pattern::from_mask(&Context::alone(), &[order; 2], mask, Layout::Csr.into()).unwrap().into()
}

/// The solution for these inputs, followed by the gradients of `‖x‖² / 2` in the first two.
fn solution_and_gradients(planned: &Planned, inputs: &[&[f64]]) -> Result<Vec<f64>> {
    let (ctx, program) = (Context::alone(), &planned.program);
    let arrays = inputs.iter().zip(program.inputs());
    let mut arrays: Vec<Array> =
        arrays.map(|(own, kind)| Input::new(own, kind.shape()).unwrap().into()).collect();
    let (outputs, residuals) = program.run(&ctx, arrays.clone(), &Default::default())?;
    let mode = Mode::Vjp { wanted: (0..inputs.len()).map(|k| k < 2).collect(), given: vec![true] };
    let reverse = program.transformed(&Transform::Derivative(mode, None))?;
    arrays.extend(outputs.clone());
    let read = reverse.signature.reads.iter().map(|&k| arrays[k].clone()).chain(outputs.clone());
    let gradients = reverse.program.run(&ctx, read.collect(), &residuals)?.0;
    let elements = |array: &Array| array.contiguous().unwrap().as_slice::<f64>().unwrap().to_vec();
    Ok(outputs.iter().chain(&gradients).flat_map(elements).collect())
}

#[track_caller]
fn assert_agrees_with_lu(planned: &Planned, a: &Structure, rhs: &Operand, inputs: &[&[f64]]) {
    let direct = solve(&Context::alone(), a, rhs, Method::Lu.into(), Default::default()).unwrap();
    let expected = solution_and_gradients(&direct, &inputs[..2]).unwrap();
    let found = solution_and_gradients(planned, inputs).unwrap();
    assert_eq!(found.len(), inputs[0].len() + 2 * inputs[1].len());
    assert!(found.iter().zip(&expected).all(|(found, expected)| (found - expected).abs() < 1e-12));
}

#[test]
fn a_new_solver_is_one_type() {
    let a = Structure { batch: vec![2], ..csr(2, &[1; 4]) };
    let (rhs, b) = (Operand::Dense(vec![2, 2]), [1.0, 2.0, 3.0, 4.0]);
    let plan = |on_failure| {
        let config = SolverConfig::new(Richardson, on_failure);
        solve_with(&Context::alone(), &a, &rhs, config, SolveInputs::default()).unwrap()
    };
    let mut values = [1.0, 0.25, -0.125, 0.75, 1.25, 0.0, 0.5, 1.0];
    assert_agrees_with_lu(&plan(OnFailure::Raise), &a, &rhs, &[&values, &b]);
    assert_eq!(PREPARED.load(Ordering::Relaxed), 2, "the gradient reuses both prepared matrices");

    values[7] = 3.0;
    let error = solution_and_gradients(&plan(OnFailure::Raise), &[&values, &b]).unwrap_err();
    assert!(error.to_string().starts_with("solve: matrix 1 of the batch is singular"), "{error}");
    let found = solution_and_gradients(&plan(OnFailure::Nan), &[&values, &b]).unwrap();
    assert_eq!([found[1].is_nan(), found[2].is_nan()], [false, true]);
}

#[test]
fn a_new_preconditioner_is_one_type() {
    let (a, block) = (csr(4, &[1, 1, 0, 0, 1, 1, 0, 0, 0, 0, 1, 1, 0, 0, 1, 1]), csr(2, &[1; 4]));
    let (values, b) = ([2.0, 1.0, -1.0, 3.0, 1.0, 2.0, 0.5, -2.0], [1.0, 2.0, 3.0, 4.0]);
    // One step suffices, forwards and backwards, only if the preconditioner is the exact inverse.
    let settings = Settings::from(Method::Gmres(Stopping::new().maxiter(1)));
    let (ctx, rhs) = (Context::alone(), Operand::Dense(vec![4]));

    let operands = &[(); 2].map(|()| Auxiliary {
        matrix: &block,
        config: Settings::default().solver().unwrap(),
        vectors: None,
    });
    let config = settings.solver_with(Arc::new(BlockDiagonal)).unwrap();
    let planned =
        solve_with(&ctx, &a, &rhs, config, SolveInputs { operands, ..Default::default() });
    assert_agrees_with_lu(&planned.unwrap(), &a, &rhs, &[&values, &b, &values[..4], &values[4..]]);

    let jacobi = solve(&ctx, &a, &rhs, settings, Default::default()).unwrap();
    let error = solution_and_gradients(&jacobi, &[&values, &b]).unwrap_err();
    assert!(matches!(error.kind(), ErrorKind::Solver(_)), "{error}");
}
