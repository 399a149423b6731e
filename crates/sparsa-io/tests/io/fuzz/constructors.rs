//! A constructor refuses exactly the invalid indices, and otherwise agrees with a plain map.

use std::collections::BTreeMap;

use sparsa_base::pattern::{Entries, IndexSlice};
use sparsa_base::remap::Remap;
use sparsa_base::{Context, ErrorKind, Format, Input, Layout, Output, Pattern, Result};

use super::assert_canonical;
use super::choices::Choices;
use crate::support::positions;

/// Coordinates of any rank in any order, into any layout.
pub fn coordinates(bytes: &[u8]) {
    let mut choices = Choices(bytes);
    let layout = choices.one_of(Layout::ALL);
    let format = format(&mut choices, layout);
    let shape = match layout {
        Layout::Coo => (0..choices.below(5)).map(|_| choices.number(40) as usize).collect(),
        _ => matrix(&mut choices, format).0.to_vec(),
    };
    let len = choices.below(64);
    let along = |&size: &usize| (0..len).map(|_| choices.number(size)).collect();
    let coords: Vec<Vec<i64>> = shape.iter().map(along).collect();

    let slices: Vec<_> = coords.iter().map(|coords| IndexSlice::I64(coords)).collect();
    let built = Entries::validate(&Context::alone(), &shape, &slices, len)
        .and_then(|entries| Pattern::from_entries(&Context::default(), &entries, format));
    let given = (0..len).map(|k| coords.iter().map(|coords| coords[k].into()).collect());
    assert_agrees(built, (&shape, format), Some(given.collect()), 1);
}

/// The arrays of CSR and CSC.
pub fn compressed(bytes: &[u8]) {
    lanes(Choices(bytes), [Layout::Csr, Layout::Csc]);
}

/// The arrays of BSR and BSC.
pub fn blocks(bytes: &[u8]) {
    lanes(Choices(bytes), [Layout::Bsr, Layout::Bsc]);
}

fn format(choices: &mut Choices, layout: Layout) -> Format {
    let most = if layout.is_blocked() { 4 } else { 1 };
    Format::new(layout, [(); 2].map(|()| 1 + choices.below(most))).unwrap()
}

/// A shape that blocks mostly divide, with its number of lanes, which is small, and their length.
fn matrix(choices: &mut Choices, format: Format) -> ([usize; 2], [usize; 2]) {
    let grid = [choices.below(9), choices.number(40) as usize];
    let side = usize::from(format.layout().is_by_column());
    let shape = [0, 1].map(|dim| {
        let spare = usize::from(format.layout().is_blocked() && choices.byte() == 255);
        grid[dim ^ side].saturating_mul(format.blocksize()[dim]).saturating_add(spare)
    });
    (shape, grid)
}

fn lanes(mut choices: Choices, layouts: [Layout; 2]) {
    let layout = choices.one_of(&layouts);
    let format = format(&mut choices, layout);
    let (shape, [count, extent]) = matrix(&mut choices, format);
    let (mut offsets, mut indices) = (vec![0], Vec::new());
    for _ in 0..count {
        indices.extend((0..choices.below(6)).map(|_| choices.number(extent)));
        offsets.push(indices.len() as i64);
    }
    let (at, number) = (choices.below(offsets.len()), choices.number(indices.len()));
    match choices.below(12) {
        1 => offsets[at] = number,
        2 => offsets.insert(at, number),
        3 => offsets.truncate(at),
        4 => indices.push(number),
        _ => {}
    }

    let built = Pattern::from_compressed(
        &Context::default(),
        &shape,
        format,
        IndexSlice::I64(&offsets),
        IndexSlice::I64(&indices),
    );
    let (side, block) = (usize::from(layout.is_by_column()), format.blocksize());
    let valid = offsets.len() == shape[side] / block[side] + 1
        && offsets.is_sorted()
        && [offsets[0], offsets[offsets.len() - 1]] == [0, indices.len() as i64];
    let area = block[0] * block[1];
    let position = |k: usize| {
        let lane = offsets.partition_point(|&start| start <= (k / area) as i64) - 1;
        let (corner, inside) =
            ([lane as i64, indices[k / area]], [k % area / block[1], k % block[1]]);
        let along =
            |dim: usize| i128::from(corner[dim ^ side]) * block[dim] as i128 + inside[dim] as i128;
        vec![along(0), along(1)]
    };
    let given = valid.then(|| (0..indices.len() * area).map(position).collect());
    assert_agrees(built, (&shape, format), given, area);
}

/// `given` has the position of each value, unless the offsets are invalid. An index stands for
/// `area` values.
fn assert_agrees(
    built: Result<(Pattern, Remap)>,
    (shape, format): (&[usize], Format),
    given: Option<Vec<Vec<i128>>>,
    area: usize,
) {
    let block = format.blocksize();
    let fits = shape.iter().all(|&size| isize::try_from(size).is_ok())
        && shape.iter().zip(block).all(|(size, side)| size % side == 0);
    let inside =
        |at: &Vec<i128>| at.iter().zip(shape).all(|(at, &size)| (0..size as i128).contains(at));
    let Some(given) = given.filter(|given| fits && given.iter().all(inside)) else {
        let error = built.unwrap_err();
        let typed = matches!(
            error.kind(),
            ErrorKind::Index { .. } | ErrorKind::Shape { .. } | ErrorKind::Value { .. }
        );
        return assert!(typed, "{error}");
    };
    let values: Vec<i64> = (1..=given.len() as i64).map(|k| k * k * k).collect();
    let mut expected = BTreeMap::<Vec<usize>, i64>::new();
    for (at, value) in given.iter().zip(&values) {
        let at: Vec<_> = at.iter().map(|&at| at as usize).collect();
        for k in (0..block[0] * block[1]).filter(|_| format.layout().is_blocked()) {
            let corner = [0, 1].map(|dim| at[dim] - at[dim] % block[dim]);
            expected.entry(vec![corner[0] + k / block[1], corner[1] + k % block[1]]).or_default();
        }
        *expected.entry(at).or_default() += value;
    }

    let (pattern, remap) = built.unwrap();
    assert_eq!((pattern.shape(), pattern.format()), (shape, format));
    assert_canonical(&pattern);
    let (mut sums, sizes) = (vec![-1_i64; pattern.nnz()], [[values.len()], [pattern.nnz()]]);
    let (input, out) = (Input::new(&values, &sizes[0]), Output::new(&mut sums, &sizes[1]));
    remap.run(&Context::default(), 1, area, input.unwrap(), out.unwrap()).unwrap();
    assert_eq!(positions(&pattern).into_iter().zip(sums).collect::<BTreeMap<_, _>>(), expected);
}
