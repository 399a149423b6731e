//! Reading an equation, and checking it against the shapes of its operands.

use sparsa_base::error::{Error, Result};
use sparsa_base::shape::{self, Size};
use sparsa_base::structure::Operand;

/// An index of the equation. Letters are numbered first, in the order of an implicit output, and
/// then the dimensions of an ellipsis.
pub(super) type Label = usize;
/// A set of labels, with a bit for each.
pub(super) type Labels = u128;

const LETTERS: &[u8; 52] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
/// The label of the axis of a sparse tensor's values that runs over its entries. No index has it.
pub(super) const ENTRY: Label = 127;

pub(super) fn set(labels: &[Label]) -> Labels {
    labels.iter().fold(0, |set, label| set | 1 << label)
}

/// Those of `labels` that are in `set`, in their order.
pub(super) fn among(labels: &[Label], set: Labels) -> Vec<Label> {
    labels.iter().copied().filter(|label| set >> label & 1 == 1).collect()
}

/// The labels of a set, in ascending order.
pub(super) fn listed(mut set: Labels) -> impl Iterator<Item = Label> {
    std::iter::from_fn(move || {
        let label = (set != 0).then(|| set.trailing_zeros() as Label)?;
        set &= set - 1;
        Some(label)
    })
}

/// Where each of `wanted` first stands among `labels`.
pub(super) fn places_of(wanted: &[Label], labels: &[Label]) -> Vec<usize> {
    wanted.iter().filter_map(|label| labels.iter().position(|own| own == label)).collect()
}

#[derive(Debug, Clone)]
pub(super) struct Equation {
    /// A label for each dimension of each operand.
    pub inputs: Vec<Vec<Label>>,
    pub output: Vec<Label>,
    /// The size of each label.
    pub sizes: Vec<usize>,
}

fn name(label: Label) -> String {
    LETTERS
        .get(label)
        .map_or("the ellipsis".into(), |&letter| format!("index '{}'", letter as char))
}

/// The letters of one term before its ellipsis, and those after it if it has one.
fn letters(term: &str) -> Result<(Vec<Label>, Option<Vec<Label>>), String> {
    let read = |part: &str| {
        let label = |letter: char| {
            LETTERS.iter().position(|&own| own as char == letter).ok_or_else(|| match letter {
                '.' => format!("'{term}' may have dots only as one ellipsis"),
                _ => format!("'{letter}' in '{term}' is no letter from a to z or A to Z"),
            })
        };
        part.chars().map(label).collect::<Result<Vec<_>, _>>()
    };
    match term.split_once("...") {
        Some((before, after)) => Ok((read(before)?, Some(read(after)?))),
        None => Ok((read(term)?, None)),
    }
}

impl Equation {
    pub fn parse(text: &str, shapes: &[Vec<usize>]) -> Result<Self> {
        Self::read(&text.replace(char::is_whitespace, ""), shapes)
            .map_err(|fault| Error::value("the equation", format!("{text:?}"), fault))
    }

    fn read(text: &str, shapes: &[Vec<usize>]) -> Result<Self, String> {
        let (left, right) =
            text.split_once("->").map_or((text, None), |(left, right)| (left, Some(right)));
        let terms: Vec<_> = left.split(',').collect();
        if terms.len() != shapes.len() {
            return Err(format!(
                "it spells {} operands where {} are given",
                terms.len(),
                shapes.len()
            ));
        }
        // An ellipsis is aligned at its end.
        let ellipsis = |len: usize| (0..len).rev().map(|back| LETTERS.len() + back);
        let (mut inputs, mut widest) = (Vec::new(), 0);
        for (number, (term, shape)) in terms.into_iter().zip(shapes).enumerate() {
            let (before, after) = letters(term)?;
            let rest = shape.len().checked_sub(before.len() + after.as_ref().map_or(0, Vec::len));
            let Some(rest) = rest
                .filter(|&rest| rest == 0 || (after.is_some() && rest <= ENTRY - LETTERS.len()))
            else {
                return Err(format!(
                    "'{term}' does not fit operand {number}, whose shape is {shape:?}"
                ));
            };
            widest = widest.max(rest);
            inputs.push(
                before
                    .into_iter()
                    .chain(ellipsis(rest))
                    .chain(after.unwrap_or_default())
                    .collect::<Vec<_>>(),
            );
        }
        let count = |label: &Label| inputs.iter().flatten().filter(|&own| own == label).count();
        let output: Vec<_> = match right.map(letters).transpose()? {
            Some((before, Some(after))) => {
                before.into_iter().chain(ellipsis(widest)).chain(after).collect()
            }
            Some((letters, None)) => letters,
            None => ellipsis(widest)
                .chain((0..LETTERS.len()).filter(|label| count(label) == 1))
                .collect(),
        };
        for (place, label) in output.iter().enumerate() {
            if count(label) == 0 || output[..place].contains(label) {
                let fault = if count(label) == 0 { "is in no operand" } else { "comes twice" };
                return Err(format!("{} of the output {fault}", name(*label)));
            }
        }
        Self::sized(inputs, output, shapes)
    }

    fn sized(
        inputs: Vec<Vec<Label>>,
        output: Vec<Label>,
        shapes: &[Vec<usize>],
    ) -> Result<Self, String> {
        let (mut sizes, mut owners) = (vec![1; ENTRY], vec![0; ENTRY]);
        for (number, (labels, shape)) in inputs.iter().zip(shapes).enumerate() {
            for ((&label, &size), first) in labels.iter().zip(shape).zip(places_of(labels, labels))
            {
                let (other, owner) = if shape[first] != size {
                    (shape[first], number)
                } else {
                    (sizes[label], owners[label])
                };
                if other != size && (shape[first] != size || (other != 1 && size != 1)) {
                    return Err(format!(
                        "{} has size {other} in operand {owner}, but {size} in operand {number}",
                        name(label)
                    ));
                }
                if size != 1 {
                    (sizes[label], owners[label]) = (size, number);
                }
            }
        }
        Ok(Self { inputs, output, sizes })
    }

    /// The equation of `tensordot`: it sums over the pairs of `dims`, and keeps the other
    /// dimensions in order.
    pub fn of_tensordot(shapes: &[Vec<usize>; 2], dims: [&[i64]; 2]) -> Result<Self> {
        let (left, right) =
            (shape::dims(dims[0], shapes[0].len())?, shape::dims(dims[1], shapes[1].len())?);
        let (first, total) = (shapes[0].len(), shapes[0].len() + shapes[1].len());
        let refused = |rule| Error::mismatch(&shapes[0], &shapes[1], rule);
        if left.len() != right.len() || total > ENTRY {
            return Err(refused(
                "dims must name as many dimensions of each, and both may have 127 in all",
            ));
        }
        let mut inputs = vec![(0..first).collect::<Vec<_>>(), (first..total).collect()];
        right.iter().zip(&left).for_each(|(&own, &other)| inputs[1][own] = other);
        let output = among(&inputs.concat(), !set(&left));
        Self::sized(inputs, output, shapes)
            .map_err(|_| refused("the dimensions that are summed must have equal sizes"))
    }

    /// The shape of the result, in terms of the operands' `shapes`.
    pub fn output_shape<S: Size>(&self, shapes: &[impl AsRef<[S]>]) -> Result<Vec<S>> {
        let mut sizes = vec![S::from(1); ENTRY];
        for (labels, shape) in self.inputs.iter().zip(shapes) {
            for (&label, &size) in labels.iter().zip(shape.as_ref()) {
                sizes[label] = shape::broadcast(&[sizes[label]], &[size])?[0];
            }
        }
        Ok(shape::select(&sizes, &self.output))
    }

    /// Whether it sums over an index that several operands have.
    pub fn sums_products(&self) -> bool {
        let is_shared =
            |label: Label| self.inputs.iter().filter(|own| own.contains(&label)).count() > 1;
        listed(set(&self.inputs.concat()) & !set(&self.output)).any(is_shared)
    }

    /// Whether PyTorch sums an index in one operand before it multiplies: in the only operand, or in the
    /// only one along which that index has a size other than 1.
    pub fn has_lone_sum(&self, operands: &[Operand]) -> bool {
        let spans = |label: Label, (labels, operand): &(&Vec<Label>, &Operand)| {
            labels.iter().zip(operand.shape()).any(|(&own, size)| own == label && size != 1)
        };
        listed(set(&self.inputs.concat()) & !set(&self.output)).any(|label| {
            let spanning = self.inputs.iter().zip(operands).filter(|each| spans(label, each));
            operands.len() == 1 || spanning.count() == 1
        })
    }

    /// The number of positions of these labels.
    pub fn volume(&self, labels: Labels) -> f64 {
        listed(labels & !(1 << ENTRY)).map(|label| self.sizes[label] as f64).product()
    }
}
