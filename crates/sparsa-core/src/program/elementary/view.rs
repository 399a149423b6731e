//! Reshapes and permutations, which move no element.

use sparsa_base::array::Output;
use sparsa_base::error::Result;
use sparsa_base::executor::Context;
use sparsa_base::shape;

use crate::program::{Builder, DeviceForm, Inputs, Primitive, Residuals, Site, Var, unary};

/// A view of an array, which moves no element.
#[derive(Debug, Clone, Copy)]
pub enum View<'a> {
    /// The same elements in row-major order.
    Reshape,
    /// The last axes in this order.
    Permute(&'a [usize]),
}

impl View<'_> {
    fn device_form(self) -> DeviceForm {
        match self {
            Self::Reshape => DeviceForm::Reshape,
            Self::Permute(order) => DeviceForm::Permute { order: order.to_vec() },
        }
    }

    fn apply(self, b: &mut Builder, input: &Var, shape: &[usize]) -> Var {
        match self {
            Self::Reshape => input.reshaped(shape),
            Self::Permute(order) => b.permute(input, order),
        }
    }

    /// Inverts the view: the array of shape `shape` of which `output` is this view.
    pub(crate) fn undo(self, b: &mut Builder, output: &Var, shape: &[usize]) -> Var {
        match self {
            Self::Reshape => output.reshaped(shape),
            Self::Permute(order) => b.permute(output, &shape::inverse(order)),
        }
    }
}

/// Gives its input the shape of its output.
#[derive(Debug)]
pub struct Reshape;

/// Reorders the last axes.
#[derive(Debug)]
struct Permute(Vec<usize>);

macro_rules! views {
    ($($type:ty, $name:literal, |$this:pat_param| $view:expr;)+) => {$(
        impl Primitive for $type {
            fn name(&self) -> &'static str {
                $name
            }

            fn run(&self, _: &Context, _: Inputs, _: Vec<Output>) -> Result<Residuals> {
                unreachable!("a view has no kernel")
            }

            fn device_form(&self) -> Option<DeviceForm> {
                let $this = self;
                Some($view.device_form())
            }

            fn view(&self) -> Option<View<'_>> {
                let $this = self;
                Some($view)
            }

            fn jvp(&self, b: &mut Builder, site: Site, tangents: &[Option<Var>]) -> Result<Vec<Option<Var>>> {
                let $this = self;
                unary(tangents, |tangent| Ok($view.apply(b, tangent, &site.outputs[0].shape)))
            }

            fn vjp(&self, b: &mut Builder, site: Site, given: &[Option<Var>], _: &[bool]) -> Result<Vec<Option<Var>>> {
                let $this = self;
                unary(given, |given| Ok($view.undo(b, given, &site.inputs[0].shape)))
            }
        }
    )+};
}

views! {
    Reshape, "reshape", |_| View::Reshape;
    Permute, "permute", |this| View::Permute(&this.0);
}

impl Builder {
    /// Puts the last axes in the order `order`.
    pub fn permute(&mut self, input: &Var, order: &[usize]) -> Var {
        let (lead, last) = input.shape.split_at(input.shape.len() - order.len());
        let shape = [lead, &shape::select(last, order)].concat();
        if order.iter().filter(|&&axis| last[axis] != 1).is_sorted() {
            return input.reshaped(shape);
        }
        self.step_keeping_dtype(Permute(order.to_vec()), input, shape)
    }
}
