//! The dense oracle: each operation by its definition, one element at a time, on `ndarray` arrays.

use sparsa::ndarray::{ArrayD, Axis, Dimension, IxDyn, concatenate};
use sparsa::{AnyTensor, Complex64 as C, Index};

pub type Nd = ArrayD<C>;

/// A tensor as a dense array, and which of its positions are stored.
#[derive(Clone)]
pub struct Twin {
    pub x: Nd,
    pub stored: ArrayD<bool>,
}

pub fn build<T>(shape: &[usize], mut element: impl FnMut(&[usize]) -> T) -> ArrayD<T> {
    ArrayD::from_shape_fn(shape, |at| element(at.slice()))
}

/// Reads with broadcasting.
pub fn at<T: Copy>(array: &ArrayD<T>, position: &[usize]) -> T {
    let own = position[position.len() - array.ndim()..].iter().zip(array.shape());
    array[&own.map(|(&at, &size)| if size == 1 { 0 } else { at }).collect::<Vec<_>>()[..]]
}

pub fn broadcast(left: &[usize], right: &[usize]) -> Vec<usize> {
    let size =
        |shape: &[usize], back: usize| shape.len().checked_sub(back).map_or(1, |dim| shape[dim]);
    let joint = |back| if size(left, back) == 1 { size(right, back) } else { size(left, back) };
    (1..=left.len().max(right.len())).rev().map(joint).collect()
}

pub fn zip(left: &Nd, right: &Nd, f: impl Fn(C, C) -> C) -> Nd {
    build(&broadcast(left.shape(), right.shape()), |i| f(at(left, i), at(right, i)))
}

pub fn flag(holds: bool) -> C {
    f64::from(u8::from(holds)).into()
}

pub fn reshape(x: &Nd, shape: &[usize]) -> Nd {
    Nd::from_shape_vec(shape, x.iter().copied().collect()).unwrap()
}

pub fn cat(parts: &[&Nd], dim: usize) -> Nd {
    concatenate(Axis(dim), &parts.iter().map(|part| part.view()).collect::<Vec<_>>()).unwrap()
}

pub fn stack(left: &Nd, right: &Nd, dim: usize) -> Nd {
    let [left, right] = [left, right].map(|part| part.clone().insert_axis(Axis(dim)));
    cat(&[&left, &right], dim)
}

/// The elements of the last two dimensions whose column minus row passes `keep`.
pub fn band(x: &Nd, keep: impl Fn(i64) -> bool) -> Nd {
    build(x.shape(), |i| x[i] * flag(keep(i[i.len() - 1] as i64 - i[i.len() - 2] as i64)))
}

/// The diagonal of the last two dimensions.
pub fn diagonal(x: &Nd, offset: i64) -> Nd {
    let (lead, [row, col]) = (x.ndim() - 2, [-offset, offset].map(|start| start.max(0) as usize));
    let len = x.shape()[lead].saturating_sub(row).min(x.shape()[lead + 1].saturating_sub(col));
    let shape = [&x.shape()[..lead], &[len]].concat();
    build(&shape, |i| x[&[&i[..lead], &[row + i[lead], col + i[lead]]].concat()[..]])
}

/// For arrays of one rank.
pub fn kron(left: &Nd, right: &Nd) -> Nd {
    let each = |i: &[usize], f: fn(usize, usize) -> usize| {
        i.iter().zip(right.shape()).map(|(&at, &size)| f(at, size)).collect::<Vec<_>>()
    };
    let part = |x: &Nd, i: &[usize], f| x[&each(i, f)[..]];
    build(&each(left.shape(), |l, r| l * r), |i| {
        part(left, i, |at, size| at / size) * part(right, i, |at, size| at % size)
    })
}

pub fn sum(terms: &[C]) -> C {
    terms.iter().sum()
}

/// The reductions that follow give 0 for no terms.
pub fn mean(terms: &[C]) -> C {
    sum(terms) / terms.len().max(1) as f64
}

pub fn max(terms: &[C]) -> C {
    terms.iter().map(|term| term.re).reduce(f64::max).unwrap_or(0.0).into()
}

pub fn min(terms: &[C]) -> C {
    terms.iter().map(|term| term.re).reduce(f64::min).unwrap_or(0.0).into()
}

pub fn logsumexp(terms: &[C]) -> C {
    terms.iter().map(|term| term.re.exp()).sum::<f64>().ln().into()
}

pub fn norm(p: f64, terms: &[C]) -> C {
    let sizes: Vec<C> = terms.iter().map(|term| term.norm().into()).collect();
    match p {
        0.0 => sizes.iter().map(|size| flag(size.re != 0.0)).sum(),
        f64::INFINITY => max(&sizes),
        f64::NEG_INFINITY => min(&sizes),
        _ => sizes.iter().map(|size| size.re.powf(p)).sum::<f64>().powf(p.recip()).into(),
    }
}

/// NumPy's indexing, for one item for each dimension, with any new axes among them. Slices have
/// bounds inside their dimension, and all lists have one length.
pub fn index(x: &Nd, items: &[Index]) -> Nd {
    let lists = items
        .iter()
        .find_map(|item| if let Index::List(list) = item { Some(list.len()) } else { None });
    let joins = |item: &Index| lists.is_some() && matches!(item, Index::List(_) | Index::At(_));
    // Each axis of the result belongs to an item, or with `None` to the lists together.
    let (mut axes, mut picks, mut sizes) = (Vec::new(), Vec::new(), x.shape().iter());
    for (place, item) in items.iter().enumerate() {
        let size = if matches!(item, Index::NewAxis) { 1 } else { *sizes.next().unwrap() as i64 };
        let positions: Vec<i64> = match item {
            Index::At(position) => vec![*position; lists.unwrap_or(1)],
            Index::List(list) => list.clone(),
            &Index::Slice { start, stop, step } if step > 0 => {
                (start.unwrap_or(0)..stop.unwrap_or(size)).step_by(step as usize).collect()
            }
            &Index::Slice { start, stop, step } => (stop.unwrap_or(-1) + 1
                ..=start.unwrap_or(size - 1))
                .rev()
                .step_by(-step as usize)
                .collect(),
            _ => vec![0],
        };
        let owner = (!joins(item)).then_some(place);
        if (joins(item) || !matches!(item, Index::At(_)))
            && axes.iter().all(|&(other, _)| other != owner)
        {
            axes.push((owner, positions.len()));
        }
        if !matches!(item, Index::NewAxis) {
            picks.push((
                owner,
                positions.iter().map(|at| at.rem_euclid(size) as usize).collect::<Vec<_>>(),
            ));
        }
    }
    if items.chunk_by(|a, b| joins(a) == joins(b)).filter(|run| joins(&run[0])).count() > 1 {
        axes.sort_by_key(|(owner, _)| owner.is_some());
    }
    build(&axes.iter().map(|axis| axis.1).collect::<Vec<_>>(), |i| {
        let along = |owner| axes.iter().position(|axis| axis.0 == owner).map_or(0, |axis| i[axis]);
        x[&picks.iter().map(|(owner, positions)| positions[along(*owner)]).collect::<Vec<_>>()[..]]
    })
}

impl Twin {
    /// Reads a tensor through its indices and values alone, and checks that it is canonical.
    pub fn of(tensor: &AnyTensor) -> Self {
        let (shape, values) = (tensor.shape(), tensor.values().to_vec::<C>().unwrap());
        let AnyTensor::Sparse(a) = tensor else {
            return Self {
                x: Nd::from_shape_vec(shape, values).unwrap(),
                stored: build(shape, |_| true),
            };
        };
        let indices = a.indices().unwrap().to_ndarray::<i64>().unwrap();
        let entry = |k: usize| {
            (0..a.sparse_dim()).map(|dim| indices[[dim, k]] as usize).collect::<Vec<_>>()
        };
        let ([rows, cols], mut entries) = (a.pattern().blocksize(), (0..a.nnz()).map(entry));
        let order = |at: Vec<usize>| match a.layout() {
            sparsa::Layout::Coo => at,
            layout if layout.is_by_column() => vec![at[1] / cols, at[0] / rows, at[0], at[1]],
            _ => vec![at[0] / rows, at[1] / cols, at[0], at[1]],
        };
        assert!(entries.by_ref().map(order).is_sorted_by(|a, b| a < b), "not canonical: {a}");

        let (mut x, mut stored, start) = (Nd::zeros(shape), build(shape, |_| false), a.batch_dim());
        let flat = [&shape[..start], &[a.nnz()], &shape[start + a.sparse_dim()..]].concat();
        for (place, value) in sparsa::ndarray::indices(IxDyn(&flat)).into_iter().zip(values) {
            let place = place.slice();
            let place = [&place[..start], &entry(place[start]), &place[start + 1..]].concat();
            (x[&place[..]], stored[&place[..]]) = (value, true);
        }
        Self { x, stored }
    }

    /// `f` of the stored elements.
    pub fn map(&self, f: impl Fn(C) -> C) -> Nd {
        build(self.x.shape(), |i| if self.stored[i] { f(self.x[i]) } else { C::ZERO })
    }

    /// `x` at the stored positions.
    pub fn sample(&self, x: &Nd) -> Nd {
        build(&broadcast(x.shape(), self.x.shape()), |i| at(x, i) * flag(at(&self.stored, i)))
    }

    /// Reduces `dims` and keeps them. With `stored`, `f` sees only the stored elements.
    pub fn reduce_kept(&self, dims: &[usize], stored: bool, f: impl Fn(&[C]) -> C) -> Nd {
        let kept = |i: &[usize], reduced: usize| -> Vec<usize> {
            (0..i.len()).map(|dim| if dims.contains(&dim) { reduced } else { i[dim] }).collect()
        };
        let mut groups = build(&kept(self.x.shape(), 1), |_| Vec::new());
        for (i, &value) in self.x.indexed_iter().filter(|(i, _)| !stored || self.stored[i]) {
            groups[&kept(i.slice(), 0)[..]].push(value);
        }
        groups.map(|group| f(group))
    }

    pub fn reduce(&self, dims: &[usize], stored: bool, f: impl Fn(&[C]) -> C) -> Nd {
        let reduced = self.reduce_kept(dims, stored, f);
        dims.iter().rev().fold(reduced, |x, &dim| x.remove_axis(Axis(dim)))
    }

    pub fn softmax(&self, dims: &[usize], log: bool) -> Nd {
        let totals = self.reduce_kept(dims, true, logsumexp);
        let logs =
            Self { x: zip(&self.x, &totals, |x, total| x - total), stored: self.stored.clone() };
        logs.map(|x| if log { x } else { x.exp() })
    }

    /// The matrix product, in which `f` combines the terms whose factors are both stored.
    pub fn product(&self, other: &Self, f: impl Fn(&[C]) -> C) -> Nd {
        let matrix = |twin: &Self, axis: usize| match twin.x.ndim() {
            1 => Self {
                x: twin.x.clone().insert_axis(Axis(axis)),
                stored: twin.stored.clone().insert_axis(Axis(axis)),
            },
            _ => twin.clone(),
        };
        let (a, b) = (matrix(self, 0), matrix(other, 1));
        let [(left, own), (right, others)] = [&a, &b].map(|t| t.x.shape().split_at(t.x.ndim() - 2));
        let (batch, lead) = (broadcast(left, right), left.len().max(right.len()));
        let full = build(&[&batch[..], &[own[0], others[1]]].concat(), |i| {
            let places =
                |k| [[i[lead], k], [k, i[lead + 1]]].map(|last| [&i[..lead], &last].concat());
            let stored =
                (0..own[1]).map(places).filter(|[p, q]| at(&a.stored, p) && at(&b.stored, q));
            f(&stored.map(|[p, q]| at(&a.x, &p) * at(&b.x, &q)).collect::<Vec<_>>())
        });
        let vectors =
            [(other, lead + 1), (self, lead)].into_iter().filter(|(twin, _)| twin.x.ndim() == 1);
        vectors.fold(full, |x, (_, axis)| x.remove_axis(Axis(axis)))
    }
}

/// Why `found` is not `expected`, if it differs by more than `tolerance` of the largest element.
pub fn disagreement(found: &Nd, expected: &Nd, tolerance: f64) -> Option<String> {
    let scale = expected.iter().map(|x| x.norm()).filter(|x| x.is_finite()).fold(1.0, f64::max);
    let near = |(x, y): (&C, &C)| x == y || (x - y).norm() <= tolerance * scale;
    let agree = found.shape() == expected.shape() && found.iter().zip(expected).all(near);
    (!agree).then(|| {
        format!(
            "found {:?}\n{found:.4}\nexpected {:?}\n{expected:.4}",
            found.shape(),
            expected.shape()
        )
    })
}
