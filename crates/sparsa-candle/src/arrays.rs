//! Runs plans on candle's memory.

use bytemuck::Pod;
use candle_core::{CpuStorage, DType, Layout, Result, Shape, Storage, Tensor, WithDType, bail};
use sparsa::Element;
use sparsa::plan::{Plan, Residuals, View};

use crate::ForCandle;

/// The floating-point types of both libraries.
const FLOATS: [(DType, sparsa::DType); 4] = [
    (DType::F16, sparsa::DType::F16),
    (DType::BF16, sparsa::DType::BF16),
    (DType::F32, sparsa::DType::F32),
    (DType::F64, sparsa::DType::F64),
];

/// Evaluates `$body` with `$T` naming a floating-point type of candle's.
macro_rules! with_float {
    ($dtype:expr, $T:ident => $body:expr) => {
        with_float!($dtype, $T => $body, F16: sparsa::f16, BF16: sparsa::bf16, F32: f32, F64: f64)
    };
    ($dtype:expr, $T:ident => $body:expr, $($name:ident: $type:ty),+) => {
        match $dtype {
            $(candle_core::DType::$name => {
                type $T = $type;
                $body
            })+
            other => Err(crate::arrays::not_float(other)),
        }
    };
}
pub(crate) use with_float;

pub fn not_float(dtype: impl std::fmt::Debug) -> candle_core::Error {
    candle_core::Error::msg(format!("the values are {dtype:?}, but floating-point ones are needed"))
}

pub fn candle_type(dtype: sparsa::DType) -> Result<DType> {
    FLOATS.iter().find(|pair| pair.1 == dtype).map(|pair| pair.0).ok_or_else(|| not_float(dtype))
}

/// The type in which `plan` runs on values of type `dtype`.
pub fn working_type(plan: &Plan, dtype: DType) -> Result<DType> {
    candle_type(
        plan.working_type(with_float!(dtype, T => Ok(<T as Element>::DTYPE))?).for_candle()?,
    )
}

/// The outputs of `plan` for values of type `dtype`. Inputs are read in place.
pub fn run(
    plan: &Plan,
    dtype: DType,
    inputs: &[&Tensor],
    given: &Residuals,
) -> Result<(Vec<(CpuStorage, Shape)>, Residuals)> {
    let locked: Vec<_> = inputs.iter().map(|input| input.storage_and_layout()).collect();
    let views = locked.iter().map(|(storage, layout)| view(plan, storage, layout));
    let views = views.collect::<Result<Vec<_>>>()?;
    with_float!(dtype, T => run_as::<T>(plan, &views, given))
}

fn run_as<T: Element + Pod + WithDType>(
    plan: &Plan,
    inputs: &[View],
    given: &Residuals,
) -> Result<(Vec<(CpuStorage, Shape)>, Residuals)> {
    let shapes: Vec<Shape> = plan.results().iter().map(|form| form.values_shape().into()).collect();
    let zeros = |shape: &Shape| match bytemuck::try_zeroed_vec::<T>(shape.elem_count()) {
        Ok(zeros) => Ok(zeros),
        Err(()) => bail!("{}: there is no memory for a result of shape {shape:?}", plan.name()),
    };
    let mut outputs = shapes.iter().map(zeros).collect::<Result<Vec<_>>>()?;
    let left = plan.run(inputs, given, outputs.iter_mut().map(Vec::as_mut_slice)).for_candle()?;
    Ok((outputs.into_iter().map(T::to_cpu_storage_owned).zip(shapes).collect(), left))
}

fn view<'a>(plan: &Plan, storage: &'a Storage, layout: &Layout) -> Result<View<'a>> {
    fn of<'a, T: Element>(elements: &'a [T], layout: &Layout) -> Result<View<'a>> {
        let elements = elements.get(layout.start_offset()..).unwrap_or_default();
        View::strided(elements, layout.dims(), layout.stride()).for_candle()
    }
    match storage {
        Storage::Cpu(CpuStorage::F16(elements)) => of(elements, layout),
        Storage::Cpu(CpuStorage::BF16(elements)) => of(elements, layout),
        Storage::Cpu(CpuStorage::F32(elements)) => of(elements, layout),
        Storage::Cpu(CpuStorage::F64(elements)) => of(elements, layout),
        Storage::Cpu(CpuStorage::I32(elements)) => of(elements, layout),
        Storage::Cpu(CpuStorage::I64(elements)) => of(elements, layout),
        // So `u32::MAX`, which is padding in candle, is −1.
        Storage::Cpu(CpuStorage::U32(elements)) => {
            of::<i32>(bytemuck::cast_slice(elements), layout)
        }
        Storage::Cpu(_) => bail!("{}: indices must be u32, i32 or i64", plan.name()),
        _ => bail!("{}: sparsa-candle needs tensors on the CPU", plan.name()),
    }
}
