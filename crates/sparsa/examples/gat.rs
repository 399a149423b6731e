//! Trains the graph attention network of Veličković et al. to classify nodes. The heads of a layer
//! are a batch on one pattern, so no loop runs over them.
//!
//! `cargo run --release --example gat -- [FOLDER] [--seeds COUNT]`
//!
//! Without a folder it generates a graph.

pub mod graph;

use graph::{Graph, glorot, report};
use sparsa::optim::Adam;
use sparsa::{Attention, Result, Rng, SparseTensor, Tensor, Tree, value_and_grad};

const HEADS: usize = 8;
const HIDDEN: usize = 8;
const DROPOUT: f64 = 0.6;
const EPOCHS: usize = 200;

#[derive(Tree)]
struct Layer {
    /// `[inputs, heads × outputs]`.
    weight: Tensor,
    /// `[heads, outputs, 2]`: how a node scores as the receiver of an edge, and as its sender.
    attention: Tensor,
}

impl Layer {
    fn new(inputs: usize, heads: usize, outputs: usize, rng: &mut Rng) -> Result<Self> {
        let weight = glorot(&[inputs, heads * outputs], rng)?;
        Ok(Self { weight, attention: glorot(&[heads, outputs, 2], rng)? })
    }

    /// Gives each node a weighted mean of the projected features `z` of its neighbours.
    fn attend(
        &self,
        z: &Tensor,
        edges: &SparseTensor,
        dropout: f64,
        rng: &mut Rng,
    ) -> Result<Tensor> {
        let (nodes, heads) = (z.shape()[0] as i64, self.attention.shape()[0] as i64);
        let z = z.reshape(&[nodes, heads, -1])?.transpose(0, 1)?;
        let scores = z.matmul(&self.attention)?.permute(&[2, 0, 1])?;
        let (receivers, senders, z) =
            (scores.index(0)?, scores.index(1)?, z.dropout(dropout, rng)?);
        let attention = Attention::new().dropout(dropout, rng);
        let means = attention.additive([&receivers, &senders], 0.2, &z, edges)?;
        means.transpose(0, 1)?.reshape(&[nodes, -1])
    }
}

/// Trains a model for this many epochs, and returns its accuracy on the test nodes.
pub fn train(graph: &Graph, seed: u64, epochs: usize) -> Result<f64> {
    let logits = |[first, second]: &[Layer; 2], dropout: f64, rng: &mut Rng| {
        let z = graph.features.dropout(dropout, rng)?.matmul(&first.weight)?;
        let hidden = first.attend(&z, &graph.edges, dropout, rng)?.elu()?;
        let z = hidden.dropout(dropout, rng)?.matmul(&second.weight)?;
        second.attend(&z, &graph.edges, dropout, rng)
    };
    let (mut rng, mut adam) = (Rng::new(seed), Adam::new(0.005).weight_decay(5e-4));
    let mut model = [
        Layer::new(graph.features.shape()[1], HEADS, HIDDEN, &mut rng)?,
        Layer::new(HEADS * HIDDEN, 1, graph.classes, &mut rng)?,
    ];
    for epoch in 1..=epochs {
        let (loss, gradients) =
            value_and_grad(|model| graph.train.loss(&logits(model, DROPOUT, &mut rng)?), &model)?;
        adam.step(&mut model, &gradients)?;
        report(epoch, &loss, graph, || logits(&model, 0.0, &mut rng))?;
    }
    graph.test.accuracy(&logits(&model, 0.0, &mut rng)?)
}

fn main() -> std::process::ExitCode {
    graph::run(&[], |graph, seed, _| train(graph, seed, EPOCHS))
}
