//! The symbolic analysis of a symmetric pattern: its assembly tree, split into tasks for threads.
//!
//! A *place* is an index in the order of elimination.

mod simplicial;

use std::ops::Range;
use std::sync::OnceLock;

pub(crate) use self::simplicial::Simplicial;
use crate::columns::{Columns, NONE};
use crate::control::{Control, Result};
use crate::memory::filled;
use crate::ordering::{Supernodes, multiplications, ordered};

/// The tree is split into about `TASKS` tasks, unless each would have less work than `LEAST_TASK`.
const TASKS: f64 = 48.0;
const LEAST_TASK: f64 = 2e6;

/// The fill-reducing ordering of a symmetric pattern, and the structure of its factors.
#[derive(Debug)]
pub struct SymmetricAnalysis {
    /// The row of the matrix that is eliminated at each place.
    pub(crate) order: Vec<usize>,
    /// The supernodes in postorder: children come before their parent, and each subtree is
    /// contiguous.
    pub(crate) nodes: Vec<Node>,
    pub(crate) tasks: Vec<Task>,
    /// The places of the rows below each supernode. `relative` has the index of each in the
    /// parent's front.
    below: Vec<u32>,
    relative: Vec<u32>,
    entries: Vec<Entry>,
    work: f64,
    widest: usize,
    /// Made for the first factorisation, if all fronts are small.
    pub(crate) simplicial: OnceLock<Simplicial>,
}

/// A supernode. Its *front* is the dense matrix on its own columns and then the rows below.
#[derive(Debug, Clone, Default)]
pub(crate) struct Node {
    pub columns: Range<usize>,
    below: Range<usize>,
    entries: Range<usize>,
    pub parent: usize,
    pub children: usize,
}

/// An entry of the analysed upper triangle, with its position in the lower triangle of its front.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Entry {
    pub source: u32,
    pub row: u32,
    pub column: u32,
    /// Whether that position holds the transpose of the entry.
    pub mirrored: bool,
}

/// A unit of parallel work: whole subtrees with one parent, or a chain of nodes above such
/// subtrees.
#[derive(Debug)]
pub(crate) struct Task {
    pub nodes: Range<usize>,
    pub parent: usize,
    pub children: Vec<usize>,
    /// The fraction of all work that lies in this task and below it.
    pub share: f64,
}

impl SymmetricAnalysis {
    /// Analyses a matrix from the pattern of its upper triangle. It must have at least one row.
    pub fn new(upper: &Columns, control: Control) -> Result<Self> {
        let Supernodes { order, ranges, below } = ordered(upper, control)?;
        let (mut places, mut owners) = (filled(order.len(), 0)?, filled(order.len(), 0u32)?);
        order.iter().zip(0u32..).for_each(|(&row, place)| places[row] = place);
        let mut nodes = filled(ranges.len(), Node::default())?;
        for (number, [columns, below]) in ranges.into_iter().enumerate() {
            owners[columns.clone()].fill(number as u32);
            nodes[number] = Node { columns, below, ..Node::default() };
        }

        // The entries are sorted by the column of the front that they go to.
        let lower = || upper.positions().map(|(row, column)| (places[row], places[column]));
        let mut next = filled(order.len() + 1, 0u32)?;
        lower().for_each(|(row, column)| next[row.min(column) as usize + 1] += 1);
        (1..next.len()).for_each(|k| next[k] += next[k - 1]);
        for node in &mut nodes {
            node.entries = next[node.columns.start] as usize..next[node.columns.end] as usize;
        }
        let mut entries = filled(upper.rows.len(), Entry::default())?;
        lower().enumerate().for_each(|(source, (row, column))| {
            let (low, high, source) = (row.min(column), row.max(column), source as u32);
            entries[next[low as usize] as usize] =
                Entry { source, row: high, column: low, mirrored: row < column };
            next[low as usize] += 1;
        });

        // `local` maps places to the rows of one front at a time.
        let (mut relative, mut local) = (filled(below.len(), 0)?, filled(upper.order(), 0)?);
        let (mut youngest, mut siblings) = (filled(nodes.len(), NONE)?, filled(nodes.len(), NONE)?);
        for number in 0..nodes.len() {
            let Node { columns, below: own, entries: listed, .. } = nodes[number].clone();
            let rows = columns.chain(below[own.clone()].iter().map(|&row| row as usize));
            rows.zip(0..).for_each(|(row, place)| local[row] = place);
            for entry in &mut entries[listed] {
                (entry.row, entry.column) =
                    (local[entry.row as usize], local[entry.column as usize]);
            }
            for child in
                std::iter::successors(Some(youngest[number]), |&child| siblings.get(child).copied())
                    .take_while(|&child| child != NONE)
            {
                nodes[child].below.clone().for_each(|k| relative[k] = local[below[k] as usize]);
            }
            let parent = below[own].first().map_or(NONE, |&row| owners[row as usize] as usize);
            nodes[number].parent = parent;
            if parent != NONE {
                nodes[parent].children += 1;
                siblings[number] = std::mem::replace(&mut youngest[parent], number);
            }
        }
        let work =
            nodes.iter().map(|node| multiplications(node.columns.len(), node.below.len())).sum();
        let tasks = tasks(&nodes)?;
        let widest =
            nodes.iter().map(|node| node.columns.len() + node.below.len()).max().unwrap_or(0);
        Ok(Self {
            order,
            nodes,
            tasks,
            below,
            relative,
            entries,
            work,
            widest,
            simplicial: OnceLock::new(),
        })
    }

    /// The number of values stored for one triangular factor, if no pivot is delayed.
    pub fn factor_len(&self) -> usize {
        self.len_of(0..self.nodes.len())
    }

    pub(crate) fn len_of(&self, nodes: Range<usize>) -> usize {
        self.nodes[nodes]
            .iter()
            .map(|node| node.columns.len() * (node.columns.len() + node.below.len()))
            .sum()
    }

    /// The approximate number of multiplications of LU. Cholesky takes half as many.
    pub fn work(&self) -> f64 {
        self.work
    }

    /// The order of the largest front.
    pub fn widest(&self) -> usize {
        self.widest
    }

    /// Whether all fronts are so small that matrices can be factorised [together](crate::Factorize::together).
    pub fn is_small(&self) -> bool {
        self.widest <= Simplicial::WIDEST && self.tasks.len() == 1
    }

    /// The row of the matrix that is eliminated at each place.
    pub fn order(&self) -> &[usize] {
        &self.order
    }

    /// The row and the column of each entry of the Cholesky factor, in the order of elimination.
    pub fn fill(&self) -> impl Iterator<Item = (usize, usize)> {
        self.nodes.iter().flat_map(move |node| {
            node.columns.clone().flat_map(move |column| {
                let below = self.below(node).iter().map(|&row| row as usize);
                (column..node.columns.end).chain(below).map(move |row| (row, column))
            })
        })
    }

    pub(crate) fn below(&self, node: &Node) -> &[u32] {
        &self.below[node.below.clone()]
    }

    pub(crate) fn relative(&self, node: &Node) -> &[u32] {
        &self.relative[node.below.clone()]
    }

    pub(crate) fn entries(&self, node: &Node) -> &[Entry] {
        &self.entries[node.entries.clone()]
    }

    pub(crate) fn entry_count(&self) -> usize {
        self.entries.len()
    }
}

fn tasks(nodes: &[Node]) -> Result<Vec<Task>> {
    let mut subtrees = filled(nodes.len(), 0.0)?;
    for (number, node) in nodes.iter().enumerate() {
        // Count the assembly of a front, and a fixed overhead per node, as extra multiplications.
        let (width, depth) = (node.columns.len(), node.below.len());
        subtrees[number] +=
            multiplications(width, depth) + 30.0 * ((width + depth) as f64).powi(2) + 5e3;
        if node.parent != NONE {
            subtrees[node.parent] += subtrees[number];
        }
    }
    let total: f64 =
        (0..nodes.len()).filter(|&k| nodes[k].parent == NONE).map(|k| subtrees[k]).sum();
    let most = (total / TASKS).max(LEAST_TASK);
    let is_top = |node: usize| node == NONE || subtrees[node] > most;
    // Until all tasks are known, `parent` holds a node and not a task.
    let (mut tasks, mut start) = (Vec::<Task>::new(), 0);
    for (number, node) in nodes.iter().enumerate().filter(|(_, node)| is_top(node.parent)) {
        let share = subtrees[number] / total;
        match tasks.last_mut() {
            Some(last) if last.parent == node.parent && (last.share + share) * total <= most => {
                (last.nodes.end, last.share) = (number + 1, last.share + share);
            }
            // Splitting a chain would add no parallelism.
            Some(last) if last.parent == number && node.children == 1 && is_top(number - 1) => {
                (last.nodes.end, last.parent, last.share) = (number + 1, node.parent, share);
            }
            _ => tasks.push(Task {
                nodes: start..number + 1,
                parent: node.parent,
                children: Vec::new(),
                share,
            }),
        }
        start = number + 1;
    }
    for task in 0..tasks.len() {
        if tasks[task].parent != NONE {
            let parent = tasks.partition_point(|other| other.nodes.end <= tasks[task].parent);
            tasks[task].parent = parent;
            tasks[parent].children.push(task);
        }
    }
    Ok(tasks)
}
