//! What an operation gives for any pattern and any sizes, so that a compiler needs only one graph.
//!
//! The rules of shape stand in the planners, which take numbers. So this asks the planner, on
//! surrogate patterns and with the sizes moved apart, and reads off which size of the result follows
//! which of the operands. A graph checks the shape that it was promised each time that it runs.

use sparsa_base::error::Result;
use sparsa_base::executor::Context;
use sparsa_base::structure::Operand;

use crate::{Call, Description, Form};

/// Where the pattern of a result comes from.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Origin {
    /// The result is dense.
    Dense,
    /// It is that of this operand.
    Operand(usize),
    /// It is the transpose of that of this operand, which is a matrix.
    Transpose(usize),
}

/// A size of a result.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Size {
    /// This number.
    Fixed(usize),
    /// The one at this place among the sizes of the operands.
    Follows(usize),
}

/// The result of an operation, for all sizes that meet some conditions.
#[derive(Debug, Clone)]
pub struct Inferred {
    /// The call at the sizes that were given, on surrogates.
    pub call: Call,
    /// The result's pattern.
    pub origin: Origin,
    /// The sizes before and after those of the pattern. A dense result has only the first.
    pub shape: [Vec<Size>; 2],
    /// Pairs of sizes that must stay equal, or stay different.
    pub compared: Vec<[usize; 2]>,
    /// Whether all sizes must stay as they are.
    pub is_static: bool,
}

/// The origin of a result's pattern, and its other sizes.
type Outline = (Origin, [Vec<usize>; 2]);

/// More equal sizes than this move together, since trying their subsets would take too long.
const MOST_TRIED: usize = 8;

impl Description {
    /// The call on surrogates, and its result unless that has a pattern of its own.
    fn probe(&self, ctx: &Context, sizes: &[usize]) -> Result<(Call, Option<Outline>)> {
        let operands = self.operands(ctx, sizes, None)?.0;
        let call = self.request(operands.clone())?.plan(ctx)?;
        let result = match &call.planned().result {
            Operand::Dense(shape) => {
                return Ok((call.clone(), Some((Origin::Dense, [shape.clone(), Vec::new()]))));
            }
            Operand::Sparse(result) => result,
        };
        let patterns = || operands.iter().map(Operand::pattern);
        let same = patterns().position(|own| own == Some(&result.pattern));
        let transposed = || {
            patterns().position(|own| {
                own.is_some_and(|own| {
                    sparsa_core::ops::transposed_pattern(ctx, own).as_ref() == Ok(&result.pattern)
                })
            })
        };
        let origin = same.map(Origin::Operand).or_else(|| transposed().map(Origin::Transpose));
        let outline = origin.map(|origin| (origin, [result.batch.clone(), result.dense.clone()]));
        Ok((call, outline))
    }

    /// What the operation gives when the `symbolic` ones of `sizes` change, and the patterns too.
    /// There is no answer if the result has a pattern of its own.
    pub fn infer(
        &self,
        ctx: &Context,
        sizes: &[usize],
        symbolic: &[bool],
    ) -> Result<Option<Inferred>> {
        let (call, Some(outline)) = self.probe(ctx, sizes)? else { return Ok(None) };
        let shape = outline.1.clone().map(|part| part.into_iter().map(Size::Fixed).collect());
        let fixed =
            Inferred { call, origin: outline.0, shape, compared: Vec::new(), is_static: true };
        // How much a slice takes depends on sizes in ways that no few probes show.
        if self.has_bounded_slice() {
            return Ok(Some(fixed));
        }
        let prober = Prober { description: self, ctx, sizes, outline };
        Ok(Some(prober.generalised(symbolic, &fixed).unwrap_or(fixed)))
    }
}

struct Prober<'a> {
    description: &'a Description,
    ctx: &'a Context<'a>,
    sizes: &'a [usize],
    outline: Outline,
}

impl Prober<'_> {
    /// The sizes with each of `groups` at a new value.
    fn moved(&self, groups: &[Vec<usize>], mut value: impl FnMut(usize) -> usize) -> Vec<usize> {
        let mut sizes = self.sizes.to_vec();
        for group in groups {
            let value = value(self.sizes[group[0]]);
            group.iter().for_each(|&place| sizes[place] = value);
        }
        sizes
    }

    /// The sizes with each of `groups` a little larger, and unlike any other.
    fn apart(&self, groups: &[Vec<usize>]) -> Vec<usize> {
        let (step, mut taken) = (self.step(), [self.sizes, &self.outline.1.concat()].concat());
        self.moved(groups, |mut size| {
            while taken.contains(&size) {
                size = size.wrapping_add(step);
            }
            taken.push(size);
            size
        })
    }

    /// A change of size that every block size divides.
    fn step(&self) -> usize {
        let sides = self.description.operands.iter().flat_map(|form| match form {
            Form::Sparse { blocksize, .. } => *blocksize,
            Form::Dense(_) => [1, 1],
        });
        sides.fold(
            1,
            |step: usize, side| {
                if step.is_multiple_of(side) { step } else { step.saturating_mul(side) }
            },
        )
    }

    /// The outer option says whether the planner takes these sizes.
    fn outline(&self, sizes: &[usize]) -> Option<Option<Outline>> {
        self.description.probe(self.ctx, sizes).ok().map(|found| found.1)
    }

    fn is_alike(&self, (origin, shape): &Outline) -> bool {
        let ranks = |shape: &[Vec<usize>; 2]| shape.each_ref().map(Vec::len);
        *origin == self.outline.0 && ranks(shape) == ranks(&self.outline.1)
    }

    /// Splits the places of `equal` sizes into the smallest groups that can change on their own.
    /// Those that are left over can only stay as they are.
    fn groups(&self, mut equal: Vec<usize>) -> (Vec<Vec<usize>>, Vec<usize>) {
        let moves = |group: &Vec<usize>| {
            let outline = self.outline(&self.apart(std::slice::from_ref(group)));
            outline.flatten().is_some_and(|outline| self.is_alike(&outline))
        };
        let mut groups = Vec::new();
        while !equal.is_empty() {
            let mut subsets: Vec<u32> = (1..1 << equal.len().min(MOST_TRIED)).collect();
            subsets.sort_by_key(|subset| subset.count_ones());
            let members = |subset: u32| {
                (0..equal.len().min(MOST_TRIED)).filter(move |k| subset >> k & 1 == 1)
            };
            let subsets =
                subsets.into_iter().map(|subset| members(subset).map(|k| equal[k]).collect());
            let Some(group) = subsets.chain([equal.clone()]).find(moves) else { break };
            equal.retain(|place| !group.contains(place));
            groups.push(group);
        }
        (groups, equal)
    }

    fn generalised(&self, symbolic: &[bool], fixed: &Inferred) -> Option<Inferred> {
        let places = || (0..self.sizes.len()).filter(|&place| symbolic.get(place) == Some(&true));
        let equal_to =
            |size: usize| (0..self.sizes.len()).filter(move |&place| self.sizes[place] == size);
        let (mut groups, mut compared) = (Vec::new(), Vec::new());
        for first in places()
            .filter(|&place| places().all(|p| p >= place || self.sizes[p] != self.sizes[place]))
        {
            let (moving, still): (Vec<_>, Vec<_>) =
                equal_to(self.sizes[first]).partition(|&place| symbolic[place]);
            let (found, stuck) = self.groups(moving);
            // What cannot change must be tied to a size that is not symbolic.
            for place in stuck {
                compared.push([place, *still.first()?]);
            }
            groups.extend(found);
        }
        compared.extend(
            groups.iter().flat_map(|group| group[1..].iter().map(|&place| [place, group[0]])),
        );

        let apart = self.apart(&groups);
        let moved = self.outline(&apart)?.filter(|outline| self.is_alike(outline))?.1;
        let size = |(&now, &before): (&usize, &usize)| match now == before {
            true => Some(Size::Fixed(now)),
            false => apart.iter().position(|&size| size == now).map(Size::Follows),
        };
        let part = |k: usize| {
            moved[k].iter().zip(&self.outline.1[k]).map(size).collect::<Option<Vec<_>>>()
        };
        let shape = [part(0)?, part(1)?];
        let holds = |sizes: &[usize]| {
            let size = |size: &Size| match *size {
                Size::Fixed(size) => size,
                Size::Follows(place) => sizes[place],
            };
            let expected =
                (self.outline.0, shape.each_ref().map(|part| part.iter().map(size).collect()));
            self.outline(sizes).is_none_or(|outline| outline == Some(expected))
        };

        if !holds(self.sizes) {
            return None;
        }
        // Some rules look at whether sizes are equal, such as whether `b` holds vectors in a solve.
        let still =
            (0..self.sizes.len()).filter(|place| !groups.iter().any(|group| group.contains(place)));
        let leaders: Vec<_> = groups.iter().map(|group| group[0]).chain(still).collect();
        let mut common = leaders.iter().map(|&place| self.sizes[place]).filter(|&size| size > 1);
        if !groups.is_empty() && !common.all(|size| holds(&self.moved(&groups, |_| size))) {
            for (k, group) in groups.iter().enumerate() {
                compared.extend(leaders[k + 1..].iter().map(|&other| [group[0], other]));
            }
        }
        Some(Inferred { shape, compared, is_static: false, ..fixed.clone() })
    }
}
