//! Orderings that reduce fill: approximate minimum degree, or nested dissection where that is better.

use faer::Side;
use faer::dyn_stack::MemStack;
use faer::perm::PermRef;
use faer::sparse::linalg::cholesky::supernodal::SymbolicSupernodalCholesky;
use faer::sparse::linalg::cholesky::{
    CholeskySymbolicParams, SymbolicCholesky, SymbolicCholeskyRaw, SymmetricOrdering,
    factorize_symbolic_cholesky,
};
use faer::sparse::linalg::{SupernodalThreshold, SymbolicSupernodalParams, amd};
use feral_metis::{CscPattern, metis_order};

use crate::columns::{Columns, NONE};
use crate::control::Result;
use crate::memory::{filled, scratch};
use crate::workspace;

/// Nested dissection is tried if the AMD ordering needs this many multiplications per entry. It
/// then takes no longer than the factorisation that it may shorten.
const DISSECT_ABOVE: f64 = 2e4;
/// Relaxed supernodes: neighbours merge while they have at most this many columns and this fraction
/// of explicit zeros.
const RELAX: &[(usize, f64)] = &[(4, 1.0), (16, 0.5), (48, 0.15), (usize::MAX, 0.05)];

/// A postordered elimination order, and the supernodes of its factor.
pub(crate) struct Ordered {
    /// The permutation and its inverse: the row at each place, and the place of each row.
    pub order: [Vec<usize>; 2],
    symbolic: SymbolicCholesky<usize>,
}

/// The adjacency lists of the graph of a symmetric pattern, as offsets and neighbours.
fn adjacency(upper: &Columns) -> Result<[Vec<usize>; 2]> {
    let edges = || upper.positions().filter(|(row, column)| row != column);
    let mut starts = filled(upper.order() + 1, 0)?;
    edges().for_each(|(row, column)| [row, column].iter().for_each(|&end| starts[end + 1] += 1));
    (1..starts.len()).for_each(|k| starts[k] += starts[k - 1]);
    let (mut next, mut lists) =
        (crate::memory::copied(&starts)?, filled(starts[upper.order()], 0)?);
    for (from, to) in edges().flat_map(|(row, column)| [(row, column), (column, row)]) {
        lists[next[from]] = to;
        next[from] += 1;
    }
    Ok([starts, lists])
}

fn inverse(order: &[usize]) -> Result<Vec<usize>> {
    let mut places = filled(order.len(), 0)?;
    order.iter().enumerate().for_each(|(place, &row)| places[row] = place);
    Ok(places)
}

/// The postorder of the elimination tree of `order`: the same fill, with each subtree contiguous.
fn postordered([starts, lists]: &[Vec<usize>; 2], order: &[usize]) -> Result<Vec<usize>> {
    let (len, places) = (order.len(), inverse(order)?);
    let (mut parents, mut ancestors) = (filled(len, NONE)?, filled(len, NONE)?);
    for (place, &row) in order.iter().enumerate() {
        for &neighbour in &lists[starts[row]..starts[row + 1]] {
            let mut node = places[neighbour];
            while node < place {
                let next = std::mem::replace(&mut ancestors[node], place);
                if next == NONE {
                    parents[node] = place;
                }
                node = next;
            }
        }
    }
    let mut sizes = filled(len, 1)?;
    (0..len)
        .filter(|&node| parents[node] != NONE)
        .for_each(|node| sizes[parents[node]] += sizes[node]);
    // Going backwards, each subtree takes the end of the range that is still free in its parent's.
    let (mut ends, mut free, mut result) = (ancestors, len, places);
    for node in (0..len).rev() {
        let room = if parents[node] == NONE { &mut free } else { &mut ends[parents[node]] };
        let place = *room - 1;
        *room -= sizes[node];
        (result[place], ends[node]) = (order[node], place);
    }
    Ok(result)
}

fn dissected(graph: &[Vec<usize>; 2]) -> Option<Vec<usize>> {
    // The partitioner aborts if an allocation fails, so check for enough memory first.
    workspace::need_headroom(64 * (graph[0].len() + graph[1].len())).ok()?;
    let narrow = |items: &[usize]| {
        items.iter().map(|&item| item.try_into().ok()).collect::<Option<Vec<i32>>>()
    };
    let (starts, lists) = (narrow(&graph[0])?, narrow(&graph[1])?);
    let order = metis_order(&CscPattern::new(starts.len() - 1, &starts, &lists)?).ok()?;
    Some(order.into_iter().map(|row| row as usize).collect())
}

impl Ordered {
    pub fn new(upper: &Columns) -> Result<Self> {
        let (len, graph) = (upper.order(), adjacency(upper)?);
        let (mut order, mut places) = (filled(len, 0)?, filled(len, 0)?);
        let mut memory = scratch(amd::order_scratch::<usize>(len, upper.rows.len()))?;
        let stack = MemStack::new(&mut memory);
        let count = amd::order(&mut order, &mut places, upper.view(), Default::default(), stack)?;
        drop((memory, places));
        let work = 2.0 * count.n_mult_subs_ldl;
        if work > DISSECT_ABOVE * upper.rows.len() as f64
            && let Some(order) = dissected(&graph)
            && let Ok(nested) = Self::following(upper, &graph, &order)
            && nested.work() < work
        {
            return Ok(nested);
        }
        Self::following(upper, &graph, &order)
    }

    fn following(upper: &Columns, graph: &[Vec<usize>; 2], order: &[usize]) -> Result<Self> {
        let order = postordered(graph, order)?;
        let places = inverse(&order)?;
        let ordering =
            SymmetricOrdering::Custom(PermRef::new_checked(&order, &places, order.len()));
        let params = CholeskySymbolicParams {
            // Force supernodes. faer compares this threshold with a ratio that is zero for a
            // diagonal matrix.
            supernodal_flop_ratio_threshold: SupernodalThreshold(-1.0),
            supernodal_params: SymbolicSupernodalParams { relax: Some(RELAX) },
            ..Default::default()
        };
        let symbolic = factorize_symbolic_cholesky(upper.view(), Side::Upper, ordering, params)?;
        Ok(Self { order: [order, places], symbolic })
    }

    fn supernodal(&self) -> &SymbolicSupernodalCholesky<usize> {
        match self.symbolic.raw() {
            SymbolicCholeskyRaw::Supernodal(factor) => factor,
            SymbolicCholeskyRaw::Simplicial(_) => unreachable!("the threshold forces supernodes"),
        }
    }

    /// The columns of each supernode, and the rows below them.
    pub fn supernodes(&self) -> impl ExactSizeIterator<Item = (std::ops::Range<usize>, &[usize])> {
        let factor = self.supernodal();
        (0..factor.n_supernodes()).map(|k| {
            (factor.supernode_begin()[k]..factor.supernode_end()[k], factor.supernode(k).pattern())
        })
    }

    fn work(&self) -> f64 {
        self.supernodes().map(|(columns, below)| multiplications(columns.len(), below.len())).sum()
    }
}

/// The multiplications that LU needs for a supernode with `width` columns and `depth` rows below
/// them.
pub(crate) fn multiplications(width: usize, depth: usize) -> f64 {
    (((width + depth) as f64).powi(3) - (depth as f64).powi(3)) / 3.0
}
