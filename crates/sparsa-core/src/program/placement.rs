//! The layout of a program's outputs in memory that its caller provides.

use super::{Array, Program, View};

/// The layout of one output in the caller's memory.
#[derive(Debug, Clone)]
pub struct Placement {
    /// The register whose kernel writes that memory, in its own row-major order.
    pub(super) register: usize,
    /// The output's strides in elements, or `None` for row-major order.
    pub strides: Option<Vec<usize>>,
}

impl Program {
    /// For each output, the layout that needs no copy: a transposed output keeps the order in which
    /// its kernel writes it.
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

    /// The register of which `register` is a reshape, or else `register` itself.
    pub(super) fn origin(&self, register: usize) -> usize {
        match self.as_view(register) {
            Some((View::Reshape, input)) => self.origin(input),
            _ => register,
        }
    }

    /// The register whose memory `register` views, with the shape and strides of that view. It is
    /// `None` if a reshape in between has to copy.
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
