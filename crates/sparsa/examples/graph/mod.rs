//! What the graph examples share: their data, their command line, and their measure of success.

use std::error::Error;
use std::path::Path;
use std::process::ExitCode;

use sparsa::{DType, KeepDim, Layout, Result, Rng, SparseTensor, Tensor};

/// A result that may also be an error of the file system or of the command line.
pub type Fallible<T> = std::result::Result<T, Box<dyn Error>>;

/// Some nodes and their classes.
pub struct Split {
    /// Their numbers.
    pub nodes: Vec<usize>,
    /// The class of each.
    pub labels: Tensor,
}

impl Split {
    /// The cross entropy of the logits of these nodes.
    pub fn loss(&self, logits: &Tensor) -> Result<Tensor> {
        logits.index_select(0, &self.nodes)?.cross_entropy(&self.labels)
    }

    /// The part of these nodes whose greatest logit is that of their class.
    pub fn accuracy(&self, logits: &Tensor) -> Result<f64> {
        logits.index_select(0, &self.nodes)?.argmax(1)?.eq(&self.labels)?.mean(..)?.item()
    }
}

/// A graph whose nodes are to be classified.
pub struct Graph {
    /// Ones for the edges and for a loop at each node.
    pub edges: SparseTensor,
    /// A row for each node, which sums to 1 unless it is empty.
    pub features: SparseTensor,
    /// The number of classes.
    pub classes: usize,
    /// The nodes to learn from.
    pub train: Split,
    /// The nodes that show progress.
    pub validation: Split,
    /// The nodes that judge the result.
    pub test: Split,
}

impl Graph {
    fn new(
        adjacency: &SparseTensor,
        features: &SparseTensor,
        labels: &[i64],
        parts: &[&str],
    ) -> Result<Self> {
        let prepared = |a: &SparseTensor| a.to_dtype(DType::F32)?.to_sparse(Layout::Csr);
        let loops = SparseTensor::eye(labels.len(), labels.len(), DType::F32, Layout::Csr)?;
        let features = prepared(features)?;
        let split = |name: &str| -> Result<Split> {
            let nodes: Vec<_> = (0..parts.len()).filter(|&node| parts[node] == name).collect();
            Ok(Split { labels: Tensor::new(labels)?.index_select(0, &nodes)?, nodes })
        };
        Ok(Self {
            edges: prepared(adjacency)?.add(loops)?.sign()?,
            features: features.div(features.sum(KeepDim(1))?.dense()?)?,
            classes: labels.iter().max().map_or(0, |&last| last as usize + 1),
            train: split("train")?,
            validation: split("val")?,
            test: split("test")?,
        })
    }

    /// Reads `adjacency.mtx.gz`, `features.mtx.gz`, and a line for each node from `labels.txt`
    /// (its class) and from `split.txt` (`train`, `val`, `test` or `none`).
    pub fn load(folder: &Path) -> Fallible<Self> {
        let read = |name: &str| {
            let path = folder.join(name);
            std::fs::read_to_string(&path).map_err(|error| format!("{}: {error}", path.display()))
        };
        let labels =
            read("labels.txt")?.lines().map(str::parse).collect::<Result<Vec<i64>, _>>()?;
        let [adjacency, features] =
            ["adjacency.mtx.gz", "features.mtx.gz"].map(|name| sparsa::load(folder.join(name)));
        Ok(Self::new(
            &adjacency?,
            &features?,
            &labels,
            &read("split.txt")?.lines().collect::<Vec<_>>(),
        )?)
    }

    /// Four communities, whose members tend to link to each other and to use the same words.
    pub fn generate() -> Result<Self> {
        const NODES: usize = 400;
        const WORDS: usize = 200;
        let mut rng = Rng::new(0);
        let labels: Vec<_> = (0..NODES as i64).map(|node| node % 4).collect();
        let mut draw = |columns: usize, inside: f64, outside: f64| {
            let same = Tensor::new(&labels)?.unsqueeze(1)?.eq(Tensor::new(&labels[..columns])?)?;
            let chances = rng.uniform(same.shape(), 0.0..1.0, DType::F32)?;
            chances.lt(same.if_else(inside, outside)?)?.to_sparse(Layout::Csr)
        };
        let (links, words) = (draw(NODES, 0.02, 0.001)?, draw(WORDS, 0.08, 0.03)?);
        let parts: Vec<_> =
            (0..NODES).map(|node| ["train", "val", "test"][(node / 60).min(2)]).collect();
        Self::new(&links.add(links.t()?)?, &words, &labels, &parts)
    }
}

/// A matrix of weights, spread as Glorot and Bengio propose for its last two dimensions.
pub fn glorot(shape: &[usize], rng: &mut Rng) -> Result<Tensor> {
    let bound = (6.0 / shape.iter().rev().take(2).sum::<usize>() as f64).sqrt();
    rng.uniform(shape, -bound..bound, DType::F32)
}

/// Prints the progress of every twentieth epoch.
pub fn report(
    epoch: usize,
    loss: &Tensor,
    graph: &Graph,
    logits: impl FnOnce() -> Result<Tensor>,
) -> Result<()> {
    if epoch.is_multiple_of(20) {
        let accuracy = graph.validation.accuracy(&logits()?)?;
        println!("epoch {epoch:3}  loss {loss:.4}  validation accuracy {accuracy:.3}");
    }
    Ok(())
}

/// Trains on the graph that the command line names, once for each seed, and prints the accuracy.
/// `train` gets the graph, the seed, and those of `flags` that were given.
pub fn run(flags: &[&str], train: impl Fn(&Graph, u64, &[String]) -> Result<f64>) -> ExitCode {
    let attempt = || -> Fallible<()> {
        let usage = format!(
            "arguments: [FOLDER] [--seeds COUNT]{}",
            flags.iter().fold(String::new(), |all, flag| all + " [" + flag + "]")
        );
        let (mut arguments, mut folder, mut seeds, mut given) =
            (std::env::args().skip(1), None, 1, Vec::new());
        while let Some(argument) = arguments.next() {
            match argument.as_str() {
                "--seeds" => {
                    seeds = arguments
                        .next()
                        .and_then(|n| n.parse().ok())
                        .filter(|&n| n > 0)
                        .ok_or(&*usage)?
                }
                flag if flags.contains(&flag) => given.push(argument),
                path if folder.is_none() && !path.starts_with('-') => folder = Some(argument),
                _ => return Err(usage.into()),
            }
        }
        let graph = match folder {
            Some(folder) => Graph::load(folder.as_ref())?,
            None => Graph::generate()?,
        };
        let (nodes, links) = (graph.edges.shape()[0], graph.edges.nnz());
        println!("{nodes} nodes, {links} stored edges, {} classes", graph.classes);
        let accuracies =
            (0..seeds).map(|seed| train(&graph, seed, &given)).collect::<Result<Vec<_>>>()?;
        let mean = accuracies.iter().sum::<f64>() / seeds as f64;
        if seeds > 1 {
            let variance =
                accuracies.iter().map(|x| (x - mean).powi(2)).sum::<f64>() / (seeds - 1) as f64;
            println!("by seed: {accuracies:.3?}, with standard deviation {:.3}", variance.sqrt());
        }
        println!("test accuracy: {mean:.3}");
        Ok(())
    };
    attempt()
        .inspect_err(|error| eprintln!("{error}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
