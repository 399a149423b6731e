//! Running a program on the CPU.

use std::sync::Arc;

use sparsa_base::array::Output;
use sparsa_base::element::DType;
use sparsa_base::error::{Error, Result};
use sparsa_base::executor::Context;
use sparsa_base::float_mode::DefaultFloatMode;
use sparsa_base::memory::Buffer;
use sparsa_base::remap::Remap;
use sparsa_base::shape;

use super::{Array, Inputs, LazyArray, Placement, Program, Residuals, State, Step, Type, View};

enum Register<'a> {
    Array(Array<'a>),
    Lazy(LazyArray<'a>),
    State(Option<Arc<dyn State>>),
    /// The register has been freed after its last use.
    Freed,
}

/// The state of one run of a program.
struct Machine<'a, 'p> {
    program: &'p Program,
    ctx: &'p Context<'p>,
    /// The dtype of the inputs and outputs.
    stored: DType,
    /// The dtype of the steps, which is wider if the program [widens](Program::widens).
    working: DType,
    registers: Vec<Register<'a>>,
    /// The caller's memory for the registers that end up as outputs, by register.
    destinations: Vec<(usize, Option<&'a mut [u8]>)>,
    /// The residuals of an earlier run.
    given: &'p Residuals,
    /// The residuals that this run has produced.
    left: Residuals,
}

impl Program {
    /// Runs the program, and returns its outputs and residuals. The given `residuals` are those of
    /// an earlier run of this program, or of the program that this one is a derivative of.
    pub fn run<'a>(
        &self,
        ctx: &Context,
        inputs: Vec<Array<'a>>,
        residuals: &Residuals,
    ) -> Result<(Vec<Array<'a>>, Residuals)> {
        let _mode = DefaultFloatMode::enter();
        let run = || {
            let mut machine = Machine::new(self, ctx, inputs, residuals)?;
            machine.run()?;
            let outputs = self.outputs.iter().map(|&register| machine.output(register));
            Ok((outputs.collect::<Result<_>>()?, machine.left))
        };
        run().map_err(|error: Error| error.or_during(self.name))
    }

    /// [`Self::run`] into row-major memory that the caller provides. Where possible, the last
    /// kernel writes there directly.
    pub fn run_into<'a>(
        &self,
        ctx: &Context,
        inputs: Vec<Array<'a>>,
        residuals: &Residuals,
        outputs: Vec<Output<'a>>,
    ) -> Result<Residuals> {
        let working = self.working_type(&inputs)?;
        let types = self.outputs.iter().map(|&register| &self.types[register]);
        let expected = types.map(|kind| (kind.dtype(working), kind.shape()));
        if !expected.eq(outputs.iter().map(|out| (out.dtype(), out.shape()))) {
            let error = Error::value("the outputs", "of other types", "the plan needs its own");
            return Err(error.or_during(self.name));
        }
        let places = self.outputs.iter().zip(outputs).map(|(&register, out)| {
            (Placement { register: self.origin(register), strides: None }, out.into_bytes())
        });
        self.run_placed(ctx, inputs, residuals, places.collect())
    }

    /// [`Self::run`] into memory that the caller provides, laid out as [`Self::placements`] says.
    pub fn run_placed<'a>(
        &self,
        ctx: &Context,
        inputs: Vec<Array<'a>>,
        residuals: &Residuals,
        outputs: Vec<(Placement, &'a mut [u8])>,
    ) -> Result<Residuals> {
        let _mode = DefaultFloatMode::enter();
        let run = || {
            if let Some(step) = self.sole_kernel(&inputs, &outputs) {
                return self.run_sole_kernel(ctx, step, &inputs, residuals, outputs);
            }
            let mut machine = Machine::new(self, ctx, inputs, residuals)?;
            machine.destinations =
                outputs.into_iter().map(|(place, bytes)| (place.register, Some(bytes))).collect();
            machine.run()?;
            for (&register, (_, bytes)) in
                self.outputs.iter().zip(std::mem::take(&mut machine.destinations))
            {
                let Some(bytes) = bytes else { continue };
                let array = machine.output(register)?;
                array.copy_to(ctx, Output::from_bytes(array.dtype(), array.shape(), bytes)?)?;
            }
            Ok(machine.left)
        };
        run().map_err(|error: Error| error.or_during(self.name))
    }

    /// The working type of a run on `inputs`, or an error if their number, shapes or dtypes do not
    /// fit.
    pub fn working_type(&self, inputs: &[Array]) -> Result<DType> {
        let (types, refuse) = (self.inputs(), |error: Error| Err(error.or_during(self.name)));
        let mut values = types.iter().zip(inputs).filter(|pair| matches!(pair.0, Type::Values(_)));
        let (Some((_, first)), true) = (values.next(), inputs.len() == types.len()) else {
            let expected = format!("the plan needs {}", types.len());
            return refuse(Error::value("the number of operands", inputs.len(), expected));
        };
        let working = first.dtype();
        for (kind, input) in types.iter().zip(inputs) {
            if input.shape() != kind.shape() {
                let expected = format!("the plan needs {:?}", kind.shape());
                return refuse(Error::shape("an operand", input.shape(), expected));
            }
            if !kind.admits(input.dtype(), working) {
                let expected = format!("the plan needs {}", kind.dtype(working));
                return refuse(Error::dtype("an operand", input.dtype(), expected));
            }
        }
        Ok(working)
    }
}

impl<'a, 'p> Machine<'a, 'p> {
    fn new(
        program: &'p Program,
        ctx: &'p Context<'p>,
        inputs: Vec<Array<'a>>,
        given: &'p Residuals,
    ) -> Result<Self> {
        let stored = program.working_type(&inputs)?;
        let working = if program.widens { stored.accumulator() } else { stored };
        let mut registers = Vec::with_capacity(program.types.len());
        for (register, input) in inputs.into_iter().enumerate() {
            let (kind, is_lazy) = (&program.types[register], program.is_lazy(register));
            let (dtype, is_ready) =
                (kind.dtype(working), is_lazy || kind.admits(input.dtype(), working));
            registers.push(Register::Array(if is_ready {
                input
            } else {
                input.converted(ctx, dtype)?
            }));
        }
        let (destinations, left) = Default::default();
        Ok(Self { program, ctx, stored, working, registers, destinations, given, left })
    }

    /// The array in a register, in the dtype that the caller gets.
    fn output(&self, register: usize) -> Result<Array<'a>> {
        let (array, dtype) =
            (self.array(register), self.program.types[register].dtype(self.stored));
        if array.dtype() == dtype { Ok(array.clone()) } else { array.converted(self.ctx, dtype) }
    }

    fn lazy(&self, register: usize) -> LazyArray<'a> {
        match &self.registers[register] {
            Register::Lazy(array) => array.clone(),
            _ => self.array(register).clone().into(),
        }
    }

    fn array(&self, register: usize) -> &Array<'a> {
        match &self.registers[register] {
            Register::Array(array) => array,
            _ => unreachable!("the builder checks that this register holds an array"),
        }
    }

    fn run(&mut self) -> Result<()> {
        let Program { types, steps, outputs, .. } = self.program;
        let mut readers = vec![0usize; types.len()];
        steps.iter().flat_map(|step| &step.inputs).chain(outputs).for_each(|&r| readers[r] += 1);
        for step in steps {
            match step.primitive.view() {
                _ if self.program.is_lazy(step.outputs.start) => {
                    self.defer(step, readers[step.inputs[0]])?
                }
                Some(view) => {
                    let (input, shape) =
                        (self.array(step.inputs[0]), types[step.outputs.start].shape());
                    self.registers.push(Register::Array(match view {
                        View::Reshape if self.is_only_picked_from(input, step) => input.clone(),
                        View::Reshape => input.reshaped(self.ctx, shape)?,
                        View::Permute(order) => input.permuted(order),
                    }));
                }
                None => self.compute(step)?,
            }
            for &register in &step.inputs {
                readers[register] -= 1;
                if readers[register] == 0 {
                    self.registers[register] = Register::Freed;
                }
            }
        }
        Ok(())
    }

    /// Fills a lazy register. The step's input has so many `readers` left, this one included.
    fn defer(&mut self, step: &Step, readers: usize) -> Result<()> {
        let (from, shape) = (step.inputs[0], self.program.types[step.outputs.start].shape());
        let input = match std::mem::replace(&mut self.registers[from], Register::Freed) {
            Register::Lazy(input) if readers == 1 => input,
            shared => {
                self.registers[from] = shared;
                self.lazy(from)
            }
        };
        self.registers.push(Register::Lazy(input.after(self.ctx, &*step.primitive, shape)?));
        Ok(())
    }

    /// Whether `input` is strided, and its `reshape` is read only by gathers of a few elements.
    /// Those accept any shape and strides, so the reshape is skipped and a broadcast operand is
    /// never copied in full.
    fn is_only_picked_from(&self, input: &Array, reshape: &Step) -> bool {
        let (Program { steps, outputs, .. }, register) = (self.program, reshape.outputs.start);
        let mut readers = steps.iter().filter(|step| step.inputs.contains(&register));
        input.irregular_strides().is_some()
            && !outputs.contains(&register)
            && readers.all(|step| {
                !self.program.is_lazy(step.outputs.start)
                    && step.primitive.as_remap().is_some_and(Remap::picks_few)
            })
    }

    fn compute(&mut self, step: &Step) -> Result<()> {
        enum Place<'a> {
            Fresh(Buffer),
            Given(&'a mut [u8]),
            None,
        }
        let (types, working) = (&self.program.types[step.outputs.clone()], self.working);
        let picking = step.primitive.as_remap().filter(|remap| {
            remap.picks_few() && self.array(step.inputs[0]).irregular_strides().is_some()
        });
        let lazy = step.primitive.as_lazy_kernel();
        let stays =
            |input: usize| picking.is_some() || lazy.is_some_and(|lazy| lazy.is_lazy(input));
        let contiguous = step.inputs.iter().enumerate().filter(|input| !stays(input.0));
        let contiguous = contiguous.map(|input| input.1);
        for &register in contiguous.clone() {
            if let Register::Array(array) = &mut self.registers[register] {
                array.make_row_major(self.ctx)?;
            }
        }
        let (mut arrays, mut states) =
            (Vec::with_capacity(step.inputs.len()), Residuals::default());
        for &register in contiguous {
            match &self.registers[register] {
                Register::State(state) => states.0.extend(state.clone()),
                Register::Array(array) => arrays.push(array.input()?),
                Register::Lazy(_) => unreachable!("only lazy kernels read lazy registers"),
                Register::Freed => unreachable!("a register is freed after its last reader"),
            }
        }
        // The caller's memory for 16-bit outputs is filled after the kernel.
        let (mut places, mut narrower) = (Vec::with_capacity(types.len()), Vec::new());
        for (register, kind) in step.outputs.clone().zip(types) {
            let destination = self.destinations.iter_mut().find(|entry| entry.0 == register);
            let mut destination = destination.and_then(|entry| entry.1.take());
            if kind.dtype(working) != kind.dtype(self.stored) {
                narrower.extend(destination.take().map(|bytes| (register, kind.shape(), bytes)));
            }
            places.push(match destination {
                _ if *kind == Type::State => Place::None,
                Some(bytes) => Place::Given(bytes),
                None => Place::Fresh(Buffer::new(
                    shape::count(kind.shape())?,
                    kind.dtype(working).size(),
                )?),
            });
        }
        let outputs = places.iter_mut().zip(types).filter_map(|(place, kind)| {
            let bytes = match place {
                Place::Fresh(buffer) => buffer.as_mut_slice(),
                Place::Given(bytes) => &mut **bytes,
                Place::None => return None,
            };
            Some(Output::from_bytes(kind.dtype(working), kind.shape(), bytes))
        });
        let inputs = Inputs { arrays: &arrays, states: &states, residuals: self.given };
        let mut outputs = outputs.collect::<Result<Vec<_>>>()?;
        let made = match (picking, lazy) {
            (_, Some(kernel)) => {
                let inputs = step.inputs.iter().map(|&register| self.lazy(register));
                kernel.run(self.ctx, inputs.collect(), outputs).map(|()| Residuals::default())?
            }
            (None, None) => step.primitive.run(self.ctx, inputs, outputs)?,
            (Some(remap), None) => {
                let (picks, out) = (remap.origins(self.ctx)?, outputs.remove(0));
                self.array(step.inputs[0]).pick_to(self.ctx, &picks, remap.sources(), out)?;
                Residuals::default()
            }
        };
        self.left.0.extend(made.0.iter().cloned());
        let mut made = made.0.into_iter();
        for (place, kind) in places.into_iter().zip(types) {
            let (dtype, shape) = (kind.dtype(working), kind.shape());
            self.registers.push(match place {
                Place::Fresh(buffer) => Register::Array(Array::shared(dtype, shape, buffer.into())),
                Place::Given(bytes) => Register::Array(Array::strided(
                    dtype,
                    shape.to_vec(),
                    shape::strides(shape),
                    bytes,
                )),
                Place::None => Register::State(made.next()),
            });
        }
        for (register, shape, bytes) in narrower {
            let out = Output::from_bytes(self.stored, shape, bytes)?;
            self.lazy(register).copy_to(self.ctx, out)?;
        }
        Ok(())
    }
}
