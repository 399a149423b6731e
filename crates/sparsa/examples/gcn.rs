//! Trains the two-layer graph convolutional network of Kipf and Welling to classify nodes.
//!
//! `cargo run --release --example gcn -- [FOLDER] [--seeds COUNT] [--learn-edges]`
//!
//! Without a folder it generates a graph. `--learn-edges` also trains a weight for each edge.

pub mod graph;

use graph::{Graph, glorot, report};
use sparsa::optim::Adam;
use sparsa::{KeepDim, Result, Rng, SparseTensor, Tensor, value_and_grad};

const HIDDEN: usize = 16;
const DROPOUT: f64 = 0.5;
const EPOCHS: usize = 200;

/// The weights of the two layers, and the logarithms of those of the edges if they are learnt.
type Model = (Tensor, Tensor, Option<SparseTensor>);

/// Divides each edge by the square roots of the degrees of its ends.
fn normalised(edges: &SparseTensor) -> Result<SparseTensor> {
    let scale = edges.sum(KeepDim(1))?.dense()?.pow(-0.5)?;
    Ok(edges * &scale * scale.t()?)
}

/// Trains a model, and returns its accuracy on the test nodes.
pub fn train(graph: &Graph, seed: u64, learn_edges: bool) -> Result<f64> {
    let (fixed, mut rng) = (normalised(&graph.edges)?, Rng::new(seed));
    let logits = |(first, second, edges): &Model, dropout: f64, rng: &mut Rng| {
        let a = match edges {
            Some(logarithms) => normalised(&logarithms.map_values(Tensor::exp)?)?,
            None => fixed.clone(),
        };
        let hidden = a.matmul(graph.features.dropout(dropout, rng)?.matmul(first)?)?.relu()?;
        a.matmul(hidden.dropout(dropout, rng)?.matmul(second)?)
    };

    let mut model = (
        glorot(&[graph.features.shape()[1], HIDDEN], &mut rng)?,
        glorot(&[HIDDEN, graph.classes], &mut rng)?,
        learn_edges.then(|| &graph.edges * 0.0),
    );
    let mut optimisers = (Adam::new(0.01).weight_decay(5e-4), Adam::new(0.01), Adam::new(0.001));
    for epoch in 1..=EPOCHS {
        let objective = |model: &Model| graph.train.loss(&logits(model, DROPOUT, &mut rng)?);
        let (loss, gradients) = value_and_grad(objective, &model)?;
        optimisers.0.step(&mut model.0, &gradients.0)?;
        optimisers.1.step(&mut model.1, &gradients.1)?;
        optimisers.2.step(&mut model.2, &gradients.2)?;
        report(epoch, &loss, graph, || logits(&model, 0.0, &mut rng))?;
    }
    graph.test.accuracy(&logits(&model, 0.0, &mut rng)?)
}

fn main() -> std::process::ExitCode {
    graph::run(&["--learn-edges"], |graph, seed, flags| train(graph, seed, !flags.is_empty()))
}
