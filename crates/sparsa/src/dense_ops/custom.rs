//! Operations that users define, with rules of their own.

use std::sync::Arc;

use sparsa_base::error::named;

use crate::array::Array;
use crate::engine::{Application, Cotangent, DenseOp, Dependence, Reverse, apply};
use crate::{Error, Result, Tensor};

/// An operation with its own derivative rules. Run it with [`Tensor::custom`], and check it with
/// [`gradcheck`](crate::gradcheck). For a sparse tensor, pass its
/// [`values`](crate::SparseTensor::values).
///
/// A mode for which it has no rule is an error, never a zero. So is differentiating the rules,
/// unless [`has_differentiable_rules`](Self::has_differentiable_rules) allows it. To refuse an
/// input, return [`Error::custom`].
///
/// ```
/// use sparsa::{CustomOp, Result, Tensor, grad};
///
/// struct Cube;
///
/// impl CustomOp for Cube {
///     fn name(&self) -> &'static str {
///         "cube"
///     }
///
///     fn forward(&self, inputs: &[Tensor]) -> Result<Tensor> {
///         Tensor::new(inputs[0].as_ndarray::<f64>()?.mapv(|x| x * x * x))
///     }
///
///     fn vjp(&self, inputs: &[Tensor], _: &Tensor, g: &Tensor) -> Result<Vec<Option<Tensor>>> {
///         Ok(vec![Some(inputs[0].square()? * 3.0 * g)])
///     }
/// }
///
/// let slope = grad(|x| Tensor::custom(Cube, &[x]), &Tensor::new(2.0)?)?;
/// assert_eq!(slope.item::<f64>()?, 12.0);
/// # Ok::<(), sparsa::Error>(())
/// ```
pub trait CustomOp: Send + Sync + 'static {
    /// The name by which errors know the operation.
    fn name(&self) -> &'static str;

    /// The result, from inputs that are not tracked. It may not depend on other tracked tensors.
    fn forward(&self, inputs: &[Tensor]) -> Result<Tensor>;

    /// Reverse mode: a cotangent for each input, with its shape and type, or `None` for zero.
    fn vjp(
        &self,
        inputs: &[Tensor],
        output: &Tensor,
        cotangent: &Tensor,
    ) -> Result<Vec<Option<Tensor>>> {
        let _ = (inputs, output, cotangent);
        Err(Error::no_derivative("it has no `vjp` rule for reverse mode"))
    }

    /// Forward mode: the output's tangent, from one for each input, where `None` is zero.
    fn jvp(
        &self,
        inputs: &[Tensor],
        output: &Tensor,
        tangents: &[Option<Tensor>],
    ) -> Result<Tensor> {
        let _ = (inputs, output, tangents);
        Err(Error::no_derivative("it has no `jvp` rule for forward mode"))
    }

    /// Return `true` to promise that the rules use tensor operations only, and never read numbers
    /// out of their arguments. Higher derivatives then follow from them.
    fn has_differentiable_rules(&self) -> bool {
        false
    }
}

impl Tensor {
    /// Applies an operation of your own.
    pub fn custom(op: impl CustomOp, inputs: &[&Self]) -> Result<Self> {
        let inputs: Vec<_> = inputs.iter().copied().cloned().collect();
        named(op.name(), || apply(&Custom(Arc::new(op)), &inputs))
    }
}

#[derive(Clone)]
struct Custom(Arc<dyn CustomOp>);

impl Custom {
    /// Checks what a rule returned for `like`, having read `read`.
    fn accept(&self, result: Tensor, like: &Tensor, read: &[Tensor]) -> Result<Tensor> {
        let argument = "the result of its rule";
        if result.shape() != like.shape() {
            let expected = format!("{:?} is needed", like.shape());
            return Err(Error::shape(argument, result.shape(), expected));
        }
        if result.dtype() != like.dtype() {
            let expected = format!("{} is needed", like.dtype());
            return Err(Error::dtype(argument, result.dtype(), expected));
        }
        if self.0.has_differentiable_rules() {
            return Ok(result);
        }
        apply(
            &Opaque { name: self.0.name(), result: result.array.clone() },
            &[read, &[result]].concat(),
        )
    }
}

impl DenseOp for Custom {
    fn dependence(&self) -> Dependence<'_> {
        Dependence::Custom(self.0.name(), self.0.has_differentiable_rules())
    }

    fn run(&self, inputs: &[Tensor]) -> Result<Array> {
        let output = self.0.forward(
            &inputs.iter().map(|x| Tensor::constant(x.array.unmarked())).collect::<Vec<_>>(),
        )?;
        if !output.is_constant() || output.array.is_varying() {
            return Err(Error::no_derivative(
                "it uses a tracked tensor that is not among its inputs",
            ));
        }
        Ok(output.array)
    }

    fn tangent(&self, call: Application, tangents: &[Option<Tensor>]) -> Result<Tensor> {
        let read: Vec<_> = call.inputs.iter().chain(tangents.iter().flatten()).cloned().collect();
        self.accept(self.0.jvp(call.inputs, call.output, tangents)?, call.output, &read)
    }

    fn reverse(&self, call: Application, wanted: Vec<bool>) -> Reverse {
        let (this, inputs, output) = (self.clone(), call.inputs.to_vec(), call.output.clone());
        Box::new(move |cotangent| {
            named(this.0.name(), || {
                let terms = this.0.vjp(&inputs, &output, cotangent)?;
                if terms.len() != inputs.len() {
                    let expected = format!("there are {} inputs", inputs.len());
                    return Err(Error::value("the number of cotangents", terms.len(), expected));
                }
                let read = [&inputs[..], std::slice::from_ref(cotangent)].concat();
                let accepted = terms.into_iter().enumerate().map(|(k, term)| {
                    let term = term.filter(|_| wanted[k]);
                    term.map(|t| this.accept(t, &inputs[k], &read).map(Cotangent::Whole))
                        .transpose()
                });
                accepted.collect()
            })
        })
    }
}

/// A result that depends on its inputs in an unknown way, and so refuses to be differentiated.
struct Opaque {
    name: &'static str,
    result: Array,
}

fn refusal(name: &'static str) -> Error {
    Error::no_derivative(
        "its rules are not declared differentiable, so it has first derivatives only",
    )
    .during(name)
}

impl DenseOp for Opaque {
    fn dependence(&self) -> Dependence<'_> {
        Dependence::Custom(self.name, false)
    }

    fn run(&self, _: &[Tensor]) -> Result<Array> {
        Ok(self.result.clone())
    }

    fn tangent(&self, _: Application, _: &[Option<Tensor>]) -> Result<Tensor> {
        Err(refusal(self.name))
    }

    fn reverse(&self, _: Application, _: Vec<bool>) -> Reverse {
        let name = self.name;
        Box::new(move |_| Err(refusal(name)))
    }
}
