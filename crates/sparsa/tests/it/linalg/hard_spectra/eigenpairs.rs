use sparsa::linalg::{Eigsh, Which, svds};
use sparsa::{Result, SparseTensor, Tensor, grad, jvp};

use super::precise::{Rows, Spectrum, table};
use super::{Draw, Tally, agrees, largest, product, scaled, stored};
use crate::{O, matrix};

#[derive(Debug, Clone, Copy)]
enum Family {
    Definite,
    Indefinite,
    Penalty,
    NearlySingular,
    Clustered,
    /// A graded diagonal with a dense border.
    Hub,
}

const FAMILIES: [Family; 6] = [
    Family::Definite,
    Family::Indefinite,
    Family::Penalty,
    Family::NearlySingular,
    Family::Clustered,
    Family::Hub,
];

fn symmetric(draw: &mut Draw, family: Family, n: usize) -> Rows {
    let (x, scales, penalties) = (draw.integers(n, n), draw.scales(n, 1), draw.penalties(n));
    let sum = table(n, n, |i, j| x[i][j] + x[j][i]);
    let gram = |rank: usize| product(&table(n, rank, |i, j| x[j][i]), &x[..rank].to_vec());
    let plus = |rows: &Rows, factor: f64, diagonal: &dyn Fn(usize) -> f64| {
        table(n, n, |i, j| factor * rows[i][j] + if i == j { diagonal(i) } else { 0.0 })
    };
    let tiny = 0.5f64.powi(4 + draw.below(if draw.is_single() { 22 } else { 44 }) as i32);
    draw.rounded(&match family {
        Family::Definite => scaled(&plus(&gram(n), 1.0, &|_| 1.0), &scales, &scales),
        Family::Indefinite => scaled(&sum, &scales, &scales),
        Family::Penalty => plus(&sum, 1.0, &|i| penalties[i].powi(2)),
        Family::NearlySingular => plus(&gram(n - 1), 1.0, &|_| tiny),
        Family::Clustered => plus(&sum, tiny, &|i| (1 + i % 2) as f64),
        Family::Hub => {
            plus(&table(n, n, |i, j| f64::from(u8::from(i * j == 0))), 1.0, &|i| scales[i])
        }
    })
}

/// Compares the `wanted` pairs of the symmetric `rows`, and the gradient of a function of them, with those of `pairs`.
/// It is given the matrix in the `block` of the `rows`, and gives the values and the whole vectors.
fn check(
    (tally, draw): (&mut Tally, &mut Draw),
    (rows, block): (&Rows, &dyn Fn(&Rows) -> Rows),
    (exact, wanted): (&Spectrum, &[usize]),
    pairs: impl Fn(&SparseTensor) -> Result<(Tensor, Tensor)>,
) -> Result<()> {
    let (Spectrum { values, gaps, vectors }, n, own) = (exact, rows.len(), block(rows));
    let (a, least) = (
        draw.matrix(&own, 1)?,
        stored(rows, rows).iter().fold(1e300, |least, own| own.abs().min(least)),
    );
    // A value may be off by what the rounding of double precision does to its terms.
    let rounding = |j: usize| {
        let terms = table(n, n, |p, q| (vectors[j][p] * rows[p][q] * vectors[j][q]).abs());
        1e-13 * terms.iter().flatten().sum::<f64>() + 2e-9 * least
    };
    let expected: Vec<_> = wanted.iter().map(|&j| values[j]).collect();
    // Either of two values that rounding joins may stand for the other.
    let joined = |j: usize| {
        (0..n).filter(|&i| gaps[i][j].abs() <= rounding(i)).map(rounding).fold(0.0, f64::max)
    };
    let allowed = |place: usize| 1e-6 * expected[place].abs() + joined(wanted[place]) + 1e-44;
    tally.record("values", pairs(&a).and_then(|found| agrees(&found.0, &expected, allowed)))?;

    // The function is `Σ cⱼ λⱼ + dⱼ (wᵀ vⱼ)²`, for values that rounding does not join.
    let is_simple = |&j: &usize| {
        (0..n).all(|i| i == j || gaps[i][j].abs() > 1e2 * rounding(i).max(rounding(j)))
    };
    if !wanted.iter().all(is_simple) {
        return Ok(());
    }
    let [c, d, w] = [wanted.len(), wanted.len(), n].map(|len| draw.numbers(len));
    let along = |j: usize| vectors[j].iter().zip(&w).map(|(v, w)| v * w).sum::<f64>();
    let terms =
        wanted.iter().enumerate().flat_map(|(place, &j)| (0..n).map(move |i| (place, i, j)));
    let terms: Vec<_> = terms
        .map(|(place, i, j)| {
            (
                i,
                j,
                if i == j { c[place] } else { 2.0 * d[place] * along(i) * along(j) / gaps[j][i] },
            )
        })
        .collect();
    let entry = |p: usize, q: usize| {
        terms.iter().map(|&(i, j, factor)| factor * vectors[i][p] * vectors[j][q]).sum::<f64>()
    };
    let mirrors = if own.len() == n { 2.0 } else { 1.0 };
    let expected = stored(&own, &block(&table(n, n, |p, q| (entry(p, q) + entry(q, p)) / mirrors)));
    let ([c, d, w], size) =
        ([&c, &d, &w].map(|own| draw.vector(own)), largest(terms.iter().map(|term| &term.2)));
    let (c, d, w) = (c?, d?, w?);
    let loss = |a: &SparseTensor| {
        let (values, vectors) = pairs(a)?;
        let parts = vectors.mul(w.reshape(&[n, 1])?)?.sum(0)?;
        values.mul(&c)?.add(parts.mul(&parts)?.mul(&d)?)?.sum(..)
    };
    if draw.is_single() && size > 1e36 {
        return Ok(());
    }
    tally.record(
        "gradient",
        grad(loss, &a).and_then(|found| agrees(found.values(), &expected, |_| 2e-3 * size)),
    )
}

/// The places of the values, with the greatest `key` first.
fn ranked(exact: &Spectrum, key: impl Fn(f64) -> f64) -> Vec<usize> {
    let mut order: Vec<_> = (0..exact.values.len()).collect();
    order.sort_by(|&a, &b| exact.gaps[b][a].total_cmp(&0.0).then(a.cmp(&b)));
    order.sort_by(|&a, &b| key(exact.values[b]).total_cmp(&key(exact.values[a])));
    order
}

#[test]
fn eigenvalues_and_gradients_are_right() -> Result<()> {
    Tally::run(&FAMILIES, [12, 800], 0.05, |tally, draw, family| {
        let n = 2 + draw.below(5);
        let (rows, k, choice) = (symmetric(draw, family, n), 1 + draw.below(n), draw.below(5));
        let exact = Spectrum::new(&rows);
        let sigma = exact.values[draw.below(n)];
        let keys = |value: f64| [value.abs(), value, -value, -value.abs(), -(value - sigma).abs()];
        let mut wanted = ranked(&exact, |value| keys(value)[choice]);
        // Values on both sides of the centre may be equally good.
        if let Some(&[last, next]) = wanted.get(k - 1..=k).map(|both| both.first_chunk().unwrap()) {
            let [last, next] =
                [last, next].map(|j| (exact.values[j], keys(exact.values[j])[choice]));
            if last.1 - next.1 < 1e-7 * (last.0 - next.0).abs() {
                return Ok(());
            }
        }
        wanted.truncate(k);
        wanted.sort_by(|&a, &b| exact.values[a].total_cmp(&exact.values[b]));
        let search = match [
            Which::LargestMagnitude,
            Which::Largest,
            Which::Smallest,
            Which::SmallestMagnitude,
        ]
        .get(choice)
        {
            Some(&which) => Eigsh::new(k).which(which),
            // A shift resolves no value far below itself.
            None if wanted.iter().any(|&j| exact.values[j].abs() < 1e-3 * sigma.abs()) => {
                return Ok(());
            }
            None => Eigsh::new(k).sigma(sigma),
        };
        check((tally, draw), (&rows, &Clone::clone), (&exact, &wanted), |a| search.pairs(a))
    })
}

#[test]
fn singular_values_and_gradients_are_right() -> Result<()> {
    Tally::run(&FAMILIES, [5, 300], 0.05, |tally, draw, family| {
        let ([m, n], ones) = ([(); 2].map(|()| 2 + draw.below(3)), [1.0; 4]);
        let square = symmetric(draw, family, m.max(n));
        let b = match family {
            Family::Definite => scaled(&draw.integers(m, n), &draw.scales(m, 1), &ones[..n]),
            Family::Indefinite => {
                scaled(&draw.integers(m, n), &draw.scales(m, 1), &draw.scales(n, 1))
            }
            _ => scaled(&square, &ones[..m], &ones[..n]),
        };
        let rows =
            table(
                m + n,
                m + n,
                |i, j| if (i < m) == (j < m) { 0.0 } else { b[i.min(j)][i.max(j) - m] },
            );
        let (exact, k) = (Spectrum::new(&rows), 1 + draw.below(m.min(n)));
        let (block, wanted) =
            (|rows: &Rows| table(m, n, |i, j| rows[i][m + j]), ranked(&exact, |value| value));
        check((tally, draw), (&rows, &block), (&exact, &wanted[..k]), |a| {
            let (left, values, right) = svds(a, k)?;
            Ok((values, Tensor::cat(&[left, right.mt()?], 0)?.mul(0.5f64.sqrt())?))
        })
    })
}

fn diagonal(values: &Tensor) -> Result<SparseTensor> {
    let places: Vec<_> = (0..=values.numel() as i64).collect();
    SparseTensor::csr(&places, &places[..values.numel()], values, None)
}

#[test]
fn close_values_keep_their_own_values_and_rates() -> Result<()> {
    let least = |d: &Tensor| Eigsh::new(2).which(Which::Smallest).values(&diagonal(d)?);
    let (d, direction) =
        (Tensor::new([1f32, 1.00001, 2.0, 3.0])?, Tensor::new([5f32, 1.0, 0.0, 0.0])?);
    let (values, rates) = jvp(least, &d, &direction)?;
    assert_eq!(values.to_vec::<f32>()?, [1.0, 1.00001]);
    assert!(agrees(&rates, &[5.0, 1.0], |_| 1e-6)?);
    Ok(())
}

#[test]
fn small_singular_values_are_found_beside_a_huge_one() -> Result<()> {
    let a = diagonal(&Tensor::new([1e16, 3.0, 2.0, 1.0])?)?;
    assert!(agrees(&svds(&a, 3)?.1, &[1e16, 3.0, 2.0], |k| [10.0, 1e-14, 1e-14][k])?);
    Ok(())
}

#[test]
fn a_shift_that_rounds_to_an_eigenvalue_has_the_gradient_of_any_other() -> Result<()> {
    let a =
        matrix([[1.0, 0.01, O, O], [0.01, 2.0, 0.01, O], [O, 0.01, 3.0, 0.01], [O, O, 0.01, 4.0]])?;
    let loss =
        |a: &SparseTensor| Eigsh::new(1).sigma(0.9999000049994168).pairs(a)?.1.sum(..)?.square();
    assert!(agrees(&grad(loss, &a)?.values().narrow(0, 0, 2)?, &[-0.019844, -0.994570], |_| 1e-6)?);
    Ok(())
}
