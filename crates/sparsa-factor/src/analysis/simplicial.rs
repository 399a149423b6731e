//! The exact pattern of the factors of a small matrix.

use super::SymmetricAnalysis;

/// The pattern of `L` by columns, without the zeros of merged supernodes. Each starts with its diagonal.
#[derive(Debug)]
pub(crate) struct Simplicial {
    pub starts: Vec<u32>,
    pub rows: Vec<u32>,
    /// For each row, the column and the index of each entry left of the diagonal.
    pub across: Vec<Vec<[u32; 2]>>,
    /// For each entry of the analysed triangle, its index here and whether it is mirrored.
    pub given: Vec<(u32, bool)>,
    /// The position of each entry in the panel of its supernode.
    pub positions: Vec<u16>,
}

impl Simplicial {
    /// The largest front of a small matrix.
    pub const WIDEST: usize = 48;

    pub fn new(analysis: &SymmetricAnalysis) -> Self {
        let (mut starts, mut rows, mut positions) = (vec![0], Vec::new(), Vec::new());
        let (mut across, mut given) =
            (vec![Vec::new(); analysis.order.len()], vec![(0, false); analysis.entry_count()]);
        // The nonzero rows of each column of a front, as bits.
        let mut fronts = vec![[0u64; Self::WIDEST]; analysis.nodes.len()];
        for (number, node) in analysis.nodes.iter().enumerate() {
            let (mut front, width, below) =
                (fronts[number], node.columns.len(), analysis.below(node));
            analysis
                .entries(node)
                .iter()
                .for_each(|own| front[own.column as usize] |= 1 << own.row);
            for (k, column) in node.columns.clone().enumerate() {
                front[k] |= 1 << k;
                for row in (k..width + below.len())
                    .filter(|row| front[k] >> row & 1 == 1)
                    .collect::<Vec<_>>()
                {
                    let place = if row < width {
                        node.columns.start + row
                    } else {
                        below[row - width] as usize
                    };
                    if row > k {
                        front[row] |= front[k] >> row << row;
                        across[place].push([column as u32, rows.len() as u32]);
                    }
                    rows.push(place as u32);
                    positions.push((k * (width + below.len()) + row) as u16);
                }
                starts.push(rows.len() as u32);
            }
            for entry in analysis.entries(node) {
                let earlier = front[entry.column as usize] & ((1 << entry.row) - 1);
                let start = starts[node.columns.start + entry.column as usize];
                given[entry.source as usize] = (start + earlier.count_ones(), entry.mirrored);
            }
            let relative = analysis.relative(node);
            for (bits, &column) in front[width..].iter().zip(relative) {
                let moved =
                    relative.iter().zip(width..).map(|(&row, own)| (bits >> own & 1) << row);
                fronts[node.parent][column as usize] |= moved.sum::<u64>();
            }
        }
        Self { starts, rows, across, given, positions }
    }
}
