//! Trains a two-layer graph convolutional network in candle, and times it with Sparsa's product and
//! with candle's `index_select` and `index_add`.
//!
//! `cargo run --release --example gcn -- [FOLDER]`
//!
//! The folder is that of the `gcn` example of Sparsa. Without one it generates a graph.

#[path = "../../sparsa/examples/graph/mod.rs"]
pub mod graph;

use std::time::Instant;

use candle_core::{DType, Device, Result, Tensor, Var};
use candle_nn::{AdamW, Optimizer, ParamsAdamW, loss, ops};
use graph::{Fallible, Graph, Split, glorot};
use sparsa::{KeepDim, Rng};
use sparsa_candle::{ForCandle, SparseTensor};

const HIDDEN: usize = 16;
const DROPOUT: f32 = 0.5;
const EPOCHS: usize = 200;

/// A sparse matrix, with its rows and columns for candle's own operations.
struct Matrix {
    sparse: SparseTensor,
    ends: [Tensor; 2],
}

type Product = fn(&Matrix, &Tensor) -> Result<Tensor>;

impl Matrix {
    fn new(a: &sparsa::SparseTensor) -> Result<Self> {
        let indices = a.indices().and_then(|all| all.to_vec::<i64>()).for_candle()?;
        let indices =
            Tensor::from_vec(indices, (2, a.nnz()), &Device::Cpu)?.to_dtype(DType::U32)?;
        Ok(Self { sparse: SparseTensor::from_sparsa(a)?, ends: [indices.get(0)?, indices.get(1)?] })
    }

    fn by_sparsa(&self, x: &Tensor) -> Result<Tensor> {
        self.sparse.matmul(x)
    }

    fn by_gathers(&self, x: &Tensor) -> Result<Tensor> {
        let [rows, columns] = &self.ends;
        let terms =
            x.index_select(columns, 0)?.broadcast_mul(&self.sparse.values().unsqueeze(1)?)?;
        Tensor::zeros((self.sparse.dims()[0], x.dim(1)?), x.dtype(), x.device())?
            .index_add(rows, &terms, 0)
    }

    fn dropout(&self, p: f32) -> Result<Self> {
        let sparse = self.sparse.with_values(&ops::dropout(self.sparse.values(), p)?)?;
        Ok(Self { sparse, ends: self.ends.clone() })
    }
}

/// The nodes of a split and their classes.
fn labelled(split: &Split) -> Result<(Tensor, Tensor)> {
    let nodes = Tensor::from_iter(split.nodes.iter().map(|&node| node as u32), &Device::Cpu)?;
    let labels = Tensor::new(split.labels.as_slice::<i64>().for_candle()?, &Device::Cpu)?;
    Ok((nodes, labels.to_dtype(DType::U32)?))
}

/// The accuracy on the test nodes, and the milliseconds of a training step.
fn train(graph: &Graph, [edges, features]: [&Matrix; 2], product: Product) -> Result<(f32, f64)> {
    let mut rng = Rng::new(0);
    let mut weight = |shape: [usize; 2]| {
        let numbers = glorot(&shape, &mut rng).and_then(|w| w.to_vec::<f32>()).for_candle()?;
        Var::from_vec(numbers, &shape, &Device::Cpu)
    };
    let first = weight([graph.features.shape()[1], HIDDEN])?;
    let second = weight([HIDDEN, graph.classes])?;
    let logits = |p: f32| {
        let hidden = product(edges, &product(&features.dropout(p)?, &first)?)?.relu()?;
        product(edges, &ops::dropout(&hidden, p)?.matmul(&second)?)
    };

    let settings = ParamsAdamW { lr: 0.01, weight_decay: 0.0, ..Default::default() };
    let mut adam = AdamW::new(vec![first.clone(), second.clone()], settings)?;
    let ((nodes, labels), start) = (labelled(&graph.train)?, Instant::now());
    for _ in 0..EPOCHS {
        let misfit = loss::cross_entropy(&logits(DROPOUT)?.index_select(&nodes, 0)?, &labels)?;
        adam.backward_step(&(misfit + (first.sqr()?.sum_all()? * 2.5e-4)?)?)?;
    }
    let step = start.elapsed().as_secs_f64() * 1e3 / EPOCHS as f64;
    let (nodes, labels) = labelled(&graph.test)?;
    let is_right = logits(0.0)?.index_select(&nodes, 0)?.argmax(1)?.eq(&labels)?;
    Ok((is_right.to_dtype(DType::F32)?.mean_all()?.to_scalar()?, step))
}

fn main() -> Fallible<()> {
    let graph = match std::env::args().nth(1) {
        Some(folder) => Graph::load(folder.as_ref())?,
        None => Graph::generate()?,
    };
    let scale = graph.edges.sum(KeepDim(1))?.dense()?.pow(-0.5)?;
    let edges = Matrix::new(&(&graph.edges * &scale * scale.t()?))?;
    let matrices = [&edges, &Matrix::new(&graph.features)?];

    let (accuracy, ours) = train(&graph, matrices, Matrix::by_sparsa)?;
    println!("sparsa-candle:           {ours:.2} ms a step, test accuracy {accuracy:.3}");
    let (accuracy, theirs) = train(&graph, matrices, Matrix::by_gathers)?;
    println!("index_select, index_add: {theirs:.2} ms a step, test accuracy {accuracy:.3}");
    println!("speed-up: {:.1}", theirs / ours);
    Ok(())
}
