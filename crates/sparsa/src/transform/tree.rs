//! Trees: nested containers of tensors, which transforms and optimisers take apart and rebuild.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fmt::{self, Debug, Display};
use std::hash::{BuildHasher, Hash};

use crate::{AnyTensor, Error, Result, SparseTensor, Tensor};

/// A tensor, or a container of trees: a tuple, array, `Vec`, `Option`, `BTreeMap`, `HashMap`, or a
/// struct of your own.
///
/// ```
/// use sparsa::{SparseTensor, Tensor, Tree, Walker};
///
/// struct Layer {
///     weight: SparseTensor,
///     bias: Option<Tensor>,
///     dropout: f64,
/// }
///
/// impl Tree for Layer {
///     fn walk(&self, walker: &mut Walker) -> Self {
///         Self {
///             weight: walker.field("weight", &self.weight),
///             bias: walker.field("bias", &self.bias),
///             dropout: self.dropout,
///         }
///     }
/// }
/// ```
pub trait Tree: Sized {
    /// Rebuilds `self` with each child passed through `walker`, in the same order every time.
    /// Whatever bypasses the walker is not differentiated, and appears unchanged in a gradient.
    fn walk(&self, walker: &mut Walker) -> Self;
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum Key {
    Position(usize),
    Name(String),
}

impl Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Position(position) => write!(f, "[{position}]"),
            Self::Name(name) => write!(f, "[{name}]"),
        }
    }
}

/// The shape of a tree, whatever its Rust type.
pub(super) enum Outline {
    Absent,
    /// The tensor with this number.
    Leaf(usize),
    Branch(Vec<(Key, Outline)>),
}

/// Visits the children of a [`Tree`].
pub struct Walker {
    /// Of the subtree that is being visited.
    outline: Outline,
    leaves: Vec<AnyTensor>,
    replacements: std::vec::IntoIter<Tensor>,
    /// Whether two children were given one place.
    ambiguous: bool,
}

impl Debug for Walker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Walker").finish_non_exhaustive()
    }
}

impl Walker {
    fn new(replacements: Vec<Tensor>) -> Self {
        let (outline, replacements) = (Outline::Branch(Vec::new()), replacements.into_iter());
        Self { outline, leaves: Vec::new(), replacements, ambiguous: false }
    }

    /// Visits a child that has a name. Two keys are the same if they print the same.
    pub fn field<T: Tree>(&mut self, key: impl Debug, child: &T) -> T {
        self.child(Some(format!("{key:?}")), child)
    }

    /// Visits the next child of a sequence.
    pub fn item<T: Tree>(&mut self, child: &T) -> T {
        self.child(None, child)
    }

    fn child<T: Tree>(&mut self, name: Option<String>, child: &T) -> T {
        let parent = std::mem::replace(&mut self.outline, Outline::Branch(Vec::new()));
        let rebuilt = child.walk(self);
        let outline = std::mem::replace(&mut self.outline, parent);
        match &mut self.outline {
            Outline::Branch(children) => {
                children.push((name.map_or(Key::Position(children.len()), Key::Name), outline));
            }
            _ => self.ambiguous = true,
        }
        rebuilt
    }

    fn settle(&mut self, outline: Outline) {
        self.ambiguous |=
            !matches!(&self.outline, Outline::Branch(children) if children.is_empty());
        self.outline = outline;
    }

    /// The values that take the place of this tensor's.
    fn leaf(&mut self, tensor: AnyTensor) -> Tensor {
        self.settle(Outline::Leaf(self.leaves.len()));
        let values = self.replacements.next().unwrap_or_else(|| tensor.values().clone());
        self.leaves.push(tensor);
        values
    }
}

impl Outline {
    fn repeats_a_key(&self) -> bool {
        let Self::Branch(children) = self else { return false };
        let mut seen = HashSet::new();
        children.iter().any(|(key, child)| !seen.insert(key) || child.repeats_a_key())
    }
}

/// A tree taken apart.
pub(crate) struct Flat {
    pub(super) outline: Outline,
    pub leaves: Vec<AnyTensor>,
}

impl Flat {
    pub fn of(tree: &impl Tree) -> Result<Self> {
        let mut walker = Walker::new(Vec::new());
        tree.walk(&mut walker);
        if walker.ambiguous || walker.outline.repeats_a_key() {
            let reason = "each child must go through `field`, with a key of its own, or `item`";
            return Err(Error::tree("a tree", reason));
        }
        Ok(Self { outline: walker.outline, leaves: walker.leaves })
    }

    /// `tree` with other values in its tensors, in order, each of the same shape as before.
    pub fn rebuild<T: Tree>(tree: &T, values: Vec<Tensor>) -> T {
        tree.walk(&mut Walker::new(values))
    }

    pub fn values(&self) -> impl Iterator<Item = &Tensor> {
        self.leaves.iter().map(AnyTensor::values)
    }
}

impl Tree for Tensor {
    fn walk(&self, walker: &mut Walker) -> Self {
        walker.leaf(self.clone().into())
    }
}

impl Tree for SparseTensor {
    fn walk(&self, walker: &mut Walker) -> Self {
        self.replaced(walker.leaf(self.clone().into()))
    }
}

impl Tree for AnyTensor {
    fn walk(&self, walker: &mut Walker) -> Self {
        self.replaced(walker.leaf(self.clone()))
    }
}

impl Tree for () {
    fn walk(&self, _: &mut Walker) {}
}

impl<T: Tree> Tree for Option<T> {
    fn walk(&self, walker: &mut Walker) -> Self {
        if self.is_none() {
            walker.settle(Outline::Absent);
        }
        self.as_ref().map(|tree| tree.walk(walker))
    }
}

impl<T: Tree> Tree for Box<T> {
    fn walk(&self, walker: &mut Walker) -> Self {
        Self::new(T::walk(self, walker))
    }
}

impl<T: Tree> Tree for Vec<T> {
    fn walk(&self, walker: &mut Walker) -> Self {
        self.iter().map(|child| walker.item(child)).collect()
    }
}

impl<T: Tree, const N: usize> Tree for [T; N] {
    fn walk(&self, walker: &mut Walker) -> Self {
        self.each_ref().map(|child| walker.item(child))
    }
}

impl<K: Ord + Clone + Debug, T: Tree> Tree for BTreeMap<K, T> {
    fn walk(&self, walker: &mut Walker) -> Self {
        self.iter().map(|(key, child)| (key.clone(), walker.field(key, child))).collect()
    }
}

/// Visited in the order of the printed keys, which unlike the map's own order never changes.
impl<K: Eq + Hash + Clone + Debug, T: Tree, S: BuildHasher + Default> Tree for HashMap<K, T, S> {
    fn walk(&self, walker: &mut Walker) -> Self {
        let mut children: Vec<_> = self.iter().collect();
        children.sort_by_cached_key(|(key, _)| format!("{key:?}"));
        children.into_iter().map(|(key, child)| (key.clone(), walker.field(key, child))).collect()
    }
}

macro_rules! tuple {
    ($($item:ident $place:tt),+) => {
        impl<$($item: Tree),+> Tree for ($($item,)+) {
            fn walk(&self, walker: &mut Walker) -> Self {
                ($(walker.item(&self.$place),)+)
            }
        }
    };
}

for_each_tuple!(tuple);
