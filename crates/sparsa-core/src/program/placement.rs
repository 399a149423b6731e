//! How the outputs of a program lie in memory that its caller provides.

use super::{Array, Program, View};

/// The way in which an output fills its memory.
#[derive(Debug, Clone)]
pub struct Placement {
    /// The register whose kernel writes that memory, in its own row-major order.
    pub(super) register: usize,
    /// The output's strides in elements, unless it is in row-major order.
    pub strides: Option<Vec<usize>>,
}

impl Program {
    /// For each output, the placement that needs no copy: a transposed output stays as its kernel
    /// writes it.
    pub fn placements(&self) -> Vec<Placement> {
        let mut placements: Vec<Placement> = Vec::with_capacity(self.outputs.len());
        for &output in &self.outputs {
            let row_major = Placement { register: self.origin(output), strides: None };
            let strided = self.as_view(row_major.register).and_then(|_| {
                let (register, outline) = self.traced(output)?;
                let strides = outline.irregular_strides().map(<[usize]>::to_vec);
                let is_free = placements.iter().all(|earlier| earlier.register != register);
                (register >= self.inputs && is_free).then_some(Placement { register, strides })
            });
            placements.push(strided.unwrap_or(row_major));
        }
        placements
    }

    /// The view that fills `register`, and the register that it reads.
    fn as_view(&self, register: usize) -> Option<(View<'_>, usize)> {
        let step = self.steps.iter().rev().find(|step| step.outputs.contains(&register))?;
        Some((step.primitive.view()?, step.inputs[0]))
    }

    /// The register whose elements `register` holds in another shape.
    pub(super) fn origin(&self, register: usize) -> usize {
        match self.as_view(register) {
            Some((View::Reshape, input)) => self.origin(input),
            _ => register,
        }
    }

    /// The register whose memory `register` views, and the strides at which it does. There is none if a
    /// reshape on the way copies.
    fn traced(&self, register: usize) -> Option<(usize, Array<'static>)> {
        let shape = self.types[register].shape();
        let Some((view, input)) = self.as_view(register) else {
            return Some((register, Array::outline(shape)));
        };
        let (origin, outline) = self.traced(input)?;
        match view {
            View::Reshape => Some((origin, outline.viewed_as(shape)?)),
            View::Permute(order) => Some((origin, outline.permuted(order))),
        }
    }
}
