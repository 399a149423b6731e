//! Pairing a tree of tangents, cotangents or gradients with the tree that it belongs to.

use std::collections::HashMap;
use std::mem::discriminant;

use sparsa_base::shape;

use super::tree::{Flat, Key, Outline, Part};
use crate::{AnyTensor, Error, Result, Tensor, Tree, dtype};

/// How closely two trees must agree. `None` stands for zero under all of them.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Fit {
    /// Keys, shapes, types and patterns are equal.
    Exact,
    /// Like `Exact`, except that a dense tensor's partner may be sparse in its first dimension
    /// alone.
    Rows,
    /// As `Exact`, except that a sparse tensor's partner is read at its stored positions.
    Strict,
    /// Besides, keys may be missing or extra, shapes broadcast, and types are converted.
    Lenient,
}

struct Pairing<'a> {
    fit: Fit,
    /// What the given tree is, and then the way to the present place in it.
    root: &'static str,
    path: Vec<&'a Key>,
    own: &'a [AnyTensor],
    given: &'a [AnyTensor],
    paired: Vec<Option<AnyTensor>>,
}

impl Flat {
    /// For each tensor of this tree, what `given` holds for its values. Errors call it `root`.
    pub fn pair(
        &self,
        root: &'static str,
        given: &impl Tree,
        fit: Fit,
    ) -> Result<Vec<Option<Tensor>>> {
        let paired = self.paired(root, given, fit)?.into_iter();
        paired.map(|partner| partner.map(AnyTensor::dense).transpose()).collect()
    }

    /// [`Self::pair`], but it keeps the partners that [`Fit::Rows`] allows
    /// sparse.
    pub fn paired(
        &self,
        root: &'static str,
        given: &impl Tree,
        fit: Fit,
    ) -> Result<Vec<Option<AnyTensor>>> {
        let (given, paired) = (Self::of(given)?, vec![None; self.leaves.len()]);
        let mut pairing = Pairing {
            fit,
            root,
            path: Vec::new(),
            own: &self.leaves,
            given: &given.leaves,
            paired,
        };
        pairing.visit(&self.outline, &given.outline)?;
        Ok(pairing.paired)
    }
}

fn describe(outline: &Outline) -> &'static str {
    match outline {
        Outline::Absent => "`None`",
        Outline::Part(Part::Leaf(_)) => "a tensor",
        #[cfg(feature = "io")]
        Outline::Part(Part::State(_)) => "an optimiser or a random source",
        Outline::Branch(children) => match children.first() {
            Some((Key::Position(_), _)) => "a sequence",
            Some((Key::Name(_), _)) => "a map",
            None => "an empty container",
        },
    }
}

fn is_row_sparse(tensor: &AnyTensor) -> bool {
    tensor.structure().is_some_and(|structure| structure.sparse_dims() == (0..1))
}

impl<'a> Pairing<'a> {
    fn refuse(&self, last: Option<&Key>, reason: impl Into<String>) -> Error {
        let steps = self.path.iter().copied().chain(last).map(Key::to_string);
        let path = self.root.to_string() + &steps.collect::<String>();
        Error::tree(path, reason)
    }

    fn visit(&mut self, own: &'a Outline, given: &'a Outline) -> Result<()> {
        let kind = |children: &[(Key, Outline)]| children.first().map(|(key, _)| discriminant(key));
        match (own, given) {
            (_, Outline::Absent) => Ok(()),
            (Outline::Absent, _) if self.fit == Fit::Lenient => Ok(()),
            #[cfg(feature = "io")]
            (Outline::Part(Part::State(_)), Outline::Part(Part::State(_))) => Ok(()),
            (&Outline::Part(Part::Leaf(own)), &Outline::Part(Part::Leaf(given))) => {
                self.paired[own] = Some(self.read(&self.own[own], &self.given[given])?);
                Ok(())
            }
            (Outline::Branch(own), Outline::Branch(given))
                if kind(own).zip(kind(given)).is_none_or(|(own, given)| own == given) =>
            {
                self.visit_children(own, given)
            }
            _ => {
                let reason = format!("{} is needed, not {}", describe(own), describe(given));
                Err(self.refuse(None, reason))
            }
        }
    }

    fn visit_children(
        &mut self,
        own: &'a [(Key, Outline)],
        given: &'a [(Key, Outline)],
    ) -> Result<()> {
        let mut unpaired: HashMap<_, _> = given.iter().map(|(key, child)| (key, child)).collect();
        for (key, child) in own {
            match unpaired.remove(key) {
                Some(partner) => {
                    self.path.push(key);
                    self.visit(child, partner)?;
                    self.path.pop();
                }
                None if self.fit == Fit::Lenient => {}
                None => return Err(self.refuse(Some(key), "it is missing; `None` stands for zero")),
            }
        }
        match given.iter().find(|(key, _)| self.fit != Fit::Lenient && unpaired.contains_key(key)) {
            Some((key, _)) => Err(self.refuse(Some(key), "there is nothing for it to belong to")),
            None => Ok(()),
        }
    }

    fn read(&self, own: &AnyTensor, given: &AnyTensor) -> Result<AnyTensor> {
        let (needed, found) = (own.values().dtype(), given.values().dtype());
        let (shape, lenient) = (own.shape(), self.fit == Fit::Lenient);
        let broadcasts = || shape::broadcast(given.shape(), shape).is_ok_and(|full| full == shape);
        let fault = if !dtype::is_differentiable(needed) {
            format!("a tensor of type {needed} has no derivative, so `None` is needed")
        } else if found != needed && !lenient {
            format!("its type is {found}, but {needed} is needed")
        } else if given.shape() != shape && !(lenient && broadcasts()) {
            format!("its shape is {:?}, but {shape:?} is needed", given.shape())
        } else if self.fit == Fit::Rows && own.structure().is_none() && is_row_sparse(given) {
            return Ok(given.clone());
        } else {
            return match own.structure() {
                structure if structure == given.structure() => {
                    given.values().expand(own.values().shape())
                }
                Some(_) if matches!(self.fit, Fit::Exact | Fit::Rows) => Err(self.refuse(
                    None,
                    "it must have the pattern of its sparse tensor; use `sparse_mask`",
                )),
                Some(mask) => Ok(given.clone().sparse_mask(mask)?.values().clone()),
                None if lenient => given.to_dense()?.expand(shape),
                None => Err(self.refuse(None, "it is sparse, but a dense tensor is needed")),
            }?
            .to_dtype(needed)
            .map(Into::into);
        };
        Err(self.refuse(None, fault))
    }
}
