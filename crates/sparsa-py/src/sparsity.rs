//! Detecting the pattern of a Jacobian. Each element of an array has a set of the inputs that it depends
//! on, and Python holds the ids of those sets as an `int32` array.

use numpy::{PyArray1, PyArrayMethods, PyReadonlyArray1};
use pyo3::prelude::*;
use sparsa_base::{Context, Result, memory};
use sparsa_core::dependence::{Factor, Ids, Relation, Sets};
use sparsa_core::jacobian::detection::{Convolution, Window};

use crate::arrays::Array;
use crate::call::PyCall;
use crate::errors::Raise;
use crate::pattern::PyPattern;
use crate::threads::compute;

/// The dependence sets of one detection. Its methods are the core's propagation rules.
#[pyclass(name = "Sets", module = "sparsa._core")]
pub struct PySets {
    sets: Sets,
    threads: usize,
}

/// Which inputs each output of a function reads.
#[pyclass(frozen, name = "Relation", module = "sparsa._core")]
pub struct PyRelation(Relation);

type Exported<'py> = PyResult<Bound<'py, PyAny>>;
/// An operand of a product: its shape, its set ids, and for a constant the flags of its nonzeros.
type Given<'py> = (Vec<usize>, Option<Array<'py>>, Option<Array<'py>>);
type Owned<'a> = (&'a [usize], Option<Ids>, Option<&'a [u8]>);

fn exported<'py>(py: Python<'py>, ids: &Ids) -> Exported<'py> {
    // NumPy's own allocation would fail with a panic.
    let mut items = memory::reserved::<i32>(ids.items().len()).raise()?;
    items.extend_from_slice(bytemuck::cast_slice(ids.items()));
    Ok(PyArray1::from_vec(py, items).reshape(ids.shape())?.into_any())
}

fn factor<'a>((shape, ids, nonzero): &'a Owned) -> Factor<'a> {
    Factor { shape, ids: ids.as_ref(), nonzero: *nonzero }
}

impl PySets {
    fn ids(&self, array: &Array) -> PyResult<Ids> {
        let items = array.input()?.as_slice::<i32>().raise()?;
        self.sets.ids(array.shape(), bytemuck::cast_slice(items)).raise()
    }

    fn all(&self, arrays: &[Array]) -> PyResult<Vec<Ids>> {
        arrays.iter().map(|array| self.ids(array)).collect()
    }

    fn owned<'a>(&self, (shape, ids, flags): &'a Given) -> PyResult<Owned<'a>> {
        let ids = ids.as_ref().map(|ids| self.ids(ids)).transpose()?;
        Ok((shape, ids, flags.as_ref().map(Array::bytes)))
    }

    fn rule<'py>(
        &mut self,
        py: Python<'py>,
        rule: impl FnOnce(&mut Sets, &Context) -> Result<Ids> + Send,
    ) -> Exported<'py> {
        let sets = &mut self.sets;
        exported(py, &compute(py, self.threads, |ctx| rule(sets, ctx))?)
    }
}

#[pymethods]
impl PySets {
    /// Starts a detection for an input of this shape. Also returns the input's set ids.
    #[staticmethod]
    fn of_input(
        py: Python<'_>,
        shape: Vec<usize>,
        threads: usize,
    ) -> PyResult<(Self, Bound<'_, PyAny>)> {
        let (sets, ids) = Sets::of_input(&shape).raise()?;
        Ok((Self { sets, threads }, exported(py, &ids)?))
    }

    fn union<'py>(
        &mut self,
        py: Python<'py>,
        inputs: Vec<Array>,
        shape: Vec<usize>,
    ) -> Exported<'py> {
        let inputs = self.all(&inputs)?;
        self.rule(py, |sets, ctx| sets.union(ctx, &inputs.iter().collect::<Vec<_>>(), &shape))
    }

    fn dense<'py>(
        &mut self,
        py: Python<'py>,
        inputs: Vec<Array>,
        shape: Vec<usize>,
    ) -> Exported<'py> {
        let inputs = self.all(&inputs)?;
        self.rule(py, |sets, ctx| sets.dense(ctx, &inputs.iter().collect::<Vec<_>>(), &shape))
    }

    /// The union of the sets along `axes`, which stay with size 1.
    fn reduced<'py>(&mut self, py: Python<'py>, input: Array, axes: Vec<i64>) -> Exported<'py> {
        let (input, mut shape) = (self.ids(&input)?, input.shape().to_vec());
        sparsa_base::shape::dims(&axes, shape.len())
            .raise()?
            .into_iter()
            .for_each(|axis| shape[axis] = 1);
        self.rule(py, |sets, ctx| sets.reduced(ctx, &input, &shape))
    }

    fn cumulative<'py>(
        &mut self,
        py: Python<'py>,
        input: Array,
        axis: usize,
        backwards: bool,
    ) -> Exported<'py> {
        let input = self.ids(&input)?;
        self.rule(py, |sets, _| sets.cumulative(&input, axis, backwards))
    }

    /// Scatters sets from `[sources, inner]` to `[size, inner]`, given the target of each source.
    fn scattered<'py>(
        &mut self,
        py: Python<'py>,
        input: Array,
        targets: PyReadonlyArray1<i64>,
        size: usize,
    ) -> Exported<'py> {
        let (input, targets) = (self.ids(&input)?, targets.as_slice()?);
        self.rule(py, |sets, ctx| {
            sets.related(ctx, &Relation::of_scatter(ctx, size, targets)?, &input)
        })
    }

    fn product<'py>(&mut self, py: Python<'py>, left: Given, right: Given) -> Exported<'py> {
        let factors = [self.owned(&left)?, self.owned(&right)?];
        self.rule(py, |sets, ctx| sets.product(ctx, factors.each_ref().map(factor)))
    }

    fn matmul<'py>(&mut self, py: Python<'py>, left: Given, right: Given) -> Exported<'py> {
        let factors = [self.owned(&left)?, self.owned(&right)?];
        self.rule(py, |sets, ctx| sets.matmul(ctx, factors.each_ref().map(factor)))
    }

    /// The sets of a convolution. Each window is a stride, padding, dilation and the input's dilation.
    fn convolved<'py>(
        &mut self,
        py: Python<'py>,
        operands: [Given; 3],
        windows: Vec<(usize, i64, usize, usize)>,
        omit: usize,
    ) -> Exported<'py> {
        let operands =
            [self.owned(&operands[0])?, self.owned(&operands[1])?, self.owned(&operands[2])?];
        let windows = windows.into_iter().map(|(stride, padding, dilation, input_dilation)| {
            Window { stride, padding, dilation, input_dilation }
        });
        let form = Convolution {
            operands: operands.each_ref().map(factor),
            windows: &windows.collect::<Vec<_>>(),
        };
        self.rule(py, |sets, ctx| sets.convolved(ctx, &form, omit % 3))
    }

    fn scanned<'py>(
        &mut self,
        py: Python<'py>,
        step: &PyRelation,
        arrays: [Array; 3],
    ) -> PyResult<Vec<Bound<'py, PyAny>>> {
        let (ids, sets) = (self.all(&arrays)?, &mut self.sets);
        let found = compute(py, self.threads, |ctx| {
            sets.scanned(ctx, &step.0, [&ids[0], &ids[1], &ids[2]])
        })?;
        found.iter().map(|ids| exported(py, ids)).collect()
    }

    fn repeated<'py>(
        &mut self,
        py: Python<'py>,
        step: &PyRelation,
        arrays: [Array; 2],
    ) -> Exported<'py> {
        let ids = self.all(&arrays)?;
        self.rule(py, |sets, ctx| sets.repeated(ctx, &step.0, [&ids[0], &ids[1]]))
    }

    fn through<'py>(
        &mut self,
        py: Python<'py>,
        call: &PyCall,
        inputs: Vec<Option<Array>>,
        index: Option<Array>,
    ) -> PyResult<Vec<Option<Bound<'py, PyAny>>>> {
        let index = index.as_ref().map(Array::input).transpose()?;
        let inputs = inputs.iter().map(|ids| ids.as_ref().map(|ids| self.ids(ids)).transpose());
        let (inputs, sets) = (inputs.collect::<PyResult<_>>()?, &mut self.sets);
        let found =
            compute(py, self.threads, |ctx| call.0.program().dependence(ctx, sets, inputs, index))?;
        found.iter().map(|ids| ids.as_ref().map(|ids| exported(py, ids)).transpose()).collect()
    }

    fn relation(&self, py: Python, output: Array) -> PyResult<PyRelation> {
        let output = self.ids(&output)?;
        compute(py, self.threads, |ctx| self.sets.relation(ctx, &output)).map(PyRelation)
    }

    fn pattern(
        &self,
        py: Python,
        ids: Array,
        shapes: [Vec<usize>; 2],
        reverse: bool,
    ) -> PyResult<PyPattern> {
        let (ids, shapes) = (self.ids(&ids)?, shapes.each_ref().map(Vec::as_slice));
        compute(py, self.threads, |ctx| self.sets.pattern(ctx, &ids, shapes, reverse))
            .map(PyPattern::from)
    }
}
