//! The complex Schur form of a small dense matrix, with its eigenvalues in a chosen order. faer does not
//! expose one.

use sparsa_base::element::Complex64 as C;
use sparsa_base::error::Result;
use sparsa_base::memory;
use sparsa_core::field::{Field, dot, largest, norm};

/// `A = Q T Qᴴ`, with an upper triangular `T`.
pub(super) struct Schur {
    pub order: usize,
    /// `T`, by rows.
    upper: Vec<C>,
    /// `Q`, by columns.
    pub vectors: Vec<C>,
    /// The largest magnitude in `A`.
    pub size: f64,
}

impl Schur {
    /// Decomposes the matrix with these elements. `None` if the QR iteration does not converge.
    pub fn new(order: usize, element: impl Fn(usize, usize) -> C) -> Result<Option<Self>> {
        let all = || (0..order * order).map(|at| (at / order, at % order));
        let upper = memory::collected(all().map(|(row, column)| element(row, column)))?;
        let vectors = memory::collected(all().map(|(i, j)| C::from(f64::from(u8::from(i == j)))))?;
        let mut own = Self { order, size: largest(&upper), upper, vectors };
        for column in 0..order {
            (column + 1..order - 1).rev().for_each(|row| own.eliminate(row, column, order));
        }
        Ok(own.triangularize().then_some(own))
    }

    fn at(&self, row: usize, column: usize) -> C {
        self.upper[row * self.order + column]
    }

    /// The eigenvalue at a place on the diagonal.
    pub fn value(&self, place: usize) -> C {
        self.at(place, place)
    }

    /// The similarity in the plane of `k` and `k + 1` that turns `[x, y]` onto the first axis. The two rows are
    /// zero before the column `from`, and the two columns from the row `to` on.
    fn rotate(&mut self, k: usize, [x, y]: [C; 2], from: usize, to: usize) {
        let (n, scale) = (self.order, x.size().max(y.size()));
        if y.size() < f64::MIN_POSITIVE {
            return;
        }
        let [x, y] = [x / scale, y / scale];
        let length = (x.norm_sqr() + y.norm_sqr()).sqrt();
        let [c, s] = [x / length, y / length];
        let (first, second) = self.upper[k * n..(k + 2) * n].split_at_mut(n);
        for (a, b) in first.iter_mut().zip(second).skip(from) {
            (*a, *b) = (c.conj() * *a + s.conj() * *b, c * *b - s * *a);
        }
        let turn = |a: C, b: C| (c * a + s * b, c.conj() * b - s.conj() * a);
        for row in self.upper.chunks_exact_mut(n).take(to) {
            (row[k], row[k + 1]) = turn(row[k], row[k + 1]);
        }
        let (first, second) = self.vectors[k * n..(k + 2) * n].split_at_mut(n);
        first.iter_mut().zip(second).for_each(|(a, b)| (*a, *b) = turn(*a, *b));
    }

    /// Zeroes the element below `row` in `column`.
    fn eliminate(&mut self, row: usize, column: usize, to: usize) {
        self.rotate(row, [self.at(row, column), self.at(row + 1, column)], column, to);
        self.upper[(row + 1) * self.order + column] = C::ZERO;
    }

    /// The QR iteration on a Hessenberg matrix, with Wilkinson's shift.
    fn triangularize(&mut self) -> bool {
        let (mut last, mut sweeps) = (self.order.saturating_sub(1), 0);
        while last > 0 {
            let is_negligible = |&row: &usize| {
                let beside = self.value(row).size() + self.value(row - 1).size();
                let least = if sweeps > 30 { self.size } else { f64::EPSILON * self.size };
                self.at(row, row - 1).size() <= f64::EPSILON * beside.max(least)
            };
            let first = (1..=last).rev().find(is_negligible).unwrap_or(0);
            if first > 0 {
                self.upper[first * self.order + first - 1] = C::ZERO;
            }
            if first == last {
                (last, sweeps) = (last - 1, 0);
                continue;
            }
            sweeps += 1;
            if sweeps > 300 {
                return false;
            }
            let (corner, below) = (self.value(last), self.at(last, last - 1));
            let (half, product) =
                ((self.value(last - 1) - corner) / 2.0, self.at(last - 1, last) * below);
            let root = (half * half + product).sqrt();
            let far = if (half.conj() * root).re < 0.0 { half - root } else { half + root };
            // A matrix such as a permutation is a fixed point of the usual shift.
            let shift = match sweeps % 10 == 0 || far == C::ZERO {
                true => corner + below * C::new(0.75, 0.25),
                false => corner - product.over(far),
            };
            let lead = [self.value(first) - shift, self.at(first + 1, first)];
            self.rotate(first, lead, first, last.min(first + 2) + 1);
            (first + 1..last).for_each(|row| self.eliminate(row, row - 1, last.min(row + 2) + 1));
        }
        true
    }

    /// Moves the eigenvalues at these `places` to the front, in this order.
    pub fn reorder(&mut self, places: &[usize]) {
        for (target, &place) in places.iter().enumerate() {
            let now = place + places[..target].iter().filter(|&&moved| moved > place).count();
            for k in (target..now).rev() {
                self.rotate(k, [self.at(k, k + 1), self.value(k + 1) - self.value(k)], k, k + 2);
                self.upper[(k + 1) * self.order + k] = C::ZERO;
            }
        }
    }

    /// The unit eigenvector of the value at a `place`. Values closer than `noise` count as equal, and get
    /// independent vectors unless they are defective.
    pub fn eigenvector(&self, place: usize, noise: f64) -> Vec<C> {
        let (mut parts, noise) = (vec![C::from(1.0); place + 1], noise.max(f64::MIN_POSITIVE));
        for row in (0..place).rev() {
            let sum: C = (row + 1..=place).map(|column| self.at(row, column) * parts[column]).sum();
            let gap = self.value(place) - self.value(row);
            parts[row] = match gap.size() <= noise {
                true if sum.size() <= noise => C::ZERO,
                true => sum / gap.size().max(1e-3 * noise),
                false => sum.over(gap),
            };
            let size = parts[row].size().max(1.0);
            parts[row..].iter_mut().for_each(|part| *part /= size);
        }
        let (mut vector, length) = (vec![C::ZERO; self.order], norm(&parts));
        for (part, column) in parts.iter().zip(self.vectors.chunks_exact(self.order)) {
            vector.iter_mut().zip(column).for_each(|(sum, own)| *sum += part / length * own);
        }
        vector
    }

    /// A real orthonormal basis, by columns, of the span of the first `count` vectors. The conjugate of that
    /// span must be the same.
    pub fn real_basis(&self, count: usize) -> Result<Vec<C>> {
        let (n, columns) = (self.order, || self.vectors.chunks_exact(self.order).take(count));
        let element = |at: usize| columns().map(|own| (own[at / n] * own[at % n].conj()).re).sum();
        let (mut projector, mut basis) = (memory::collected((0..n * n).map(element))?, Vec::new());
        for _ in 0..count {
            let lengths = projector.chunks_exact(n).map(|own: &[f64]| (norm(own), own));
            let Some((_, longest)) = lengths.max_by(|a, b| a.0.total_cmp(&b.0)) else { break };
            let mut pivot = longest.to_vec();
            basis.chunks_exact(n).for_each(|earlier| remove(&mut pivot, earlier));
            let length = norm(&pivot);
            pivot.iter_mut().for_each(|own| *own /= length);
            projector.chunks_exact_mut(n).for_each(|own| remove(own, &pivot));
            basis.extend(pivot);
        }
        memory::collected(basis.into_iter().map(C::from))
    }
}

/// Removes the component along a `unit` vector.
fn remove(vector: &mut [f64], unit: &[f64]) {
    let part = dot(unit, vector);
    vector.iter_mut().zip(unit).for_each(|(own, unit)| *own -= part * unit);
}
