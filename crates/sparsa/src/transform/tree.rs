//! Trees: nested containers of tensors, which transforms and optimisers take apart and rebuild.

#[cfg(feature = "io")]
use std::any::Any;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::fmt::{self, Debug, Display};
use std::hash::{BuildHasher, Hash};

#[cfg(feature = "io")]
use crate::checkpoint::State;
use crate::{AnyTensor, Error, Result, SparseTensor, Tensor};

/// A tensor, or a container of trees: a tuple, array, `Vec`, `Option`, `BTreeMap`, `HashMap`, or a
/// struct or enum of your own.
///
/// In `#[derive(Tree)]`, a field with `#[tree(skip)]` is cloned, and is neither differentiated nor
/// saved. `#[tree(rename = "...")]` gives a field another name.
///
/// ```
/// use sparsa::{DType, Layout, SparseTensor, Tensor, Tree};
///
/// #[derive(Tree)]
/// struct Layer {
///     weight: SparseTensor,
///     bias: Option<Tensor>,
///     #[tree(skip)]
///     dropout: f64,
/// }
///
/// let weight = SparseTensor::eye(2, 2, DType::F32, Layout::Csr)?;
/// let layers = vec![Layer { weight, bias: None, dropout: 0.1 }];
/// assert_eq!(layers.named_leaves()[0].0, "0.weight");
/// # Ok::<(), sparsa::Error>(())
/// ```
#[diagnostic::on_unimplemented(
    note = "derive `Tree` for a type of your own; mark a field that is a setting with `#[tree(skip)]`"
)]
pub trait Tree: Sized {
    /// Rebuilds `self` with each child passed through `walker`, in the same order every time.
    /// Whatever bypasses the walker is not differentiated, and appears unchanged in a gradient.
    fn walk(&self, walker: &mut Walker) -> Self;

    /// Each tensor with its name: the fields, keys and positions that lead to it, joined by dots.
    fn named_leaves(&self) -> Vec<(String, AnyTensor)> {
        let mut walker = Walker::new([]);
        self.walk(&mut walker);
        let leaf = |(name, part)| match part {
            Part::Leaf(number) => Some((name, walker.flat.leaves[number].clone())),
            #[cfg(feature = "io")]
            Part::State(_) => None,
        };
        walker.flat.named_parts().into_iter().filter_map(leaf).collect()
    }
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

/// The name of the child `key` of the subtree `parent`.
pub(crate) fn joined(parent: &str, key: impl Display) -> String {
    if parent.is_empty() { key.to_string() } else { format!("{parent}.{key}") }
}

/// The tensor or the state with this number.
#[derive(Clone, Copy)]
pub(crate) enum Part {
    Leaf(usize),
    #[cfg(feature = "io")]
    State(usize),
}

/// The shape of a tree, whatever its Rust type.
pub(super) enum Outline {
    Absent,
    Part(Part),
    Branch(Vec<(Key, Outline)>),
}

impl Default for Outline {
    fn default() -> Self {
        Self::Branch(Vec::new())
    }
}

/// Visits the children of a [`Tree`].
pub struct Walker {
    /// What has been visited, with the outline of the present subtree.
    flat: Flat,
    replacements: std::vec::IntoIter<Replacement>,
    #[cfg(feature = "io")]
    states: std::vec::IntoIter<Box<dyn State>>,
    /// Whether two children were given one place.
    ambiguous: bool,
}

enum Replacement {
    Values(Tensor),
    #[cfg(feature = "io")]
    Whole(AnyTensor),
}

impl Debug for Walker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Walker").finish_non_exhaustive()
    }
}

impl Walker {
    fn new(replacements: impl IntoIterator<Item = Replacement>) -> Self {
        Self {
            flat: Flat::default(),
            replacements: Vec::from_iter(replacements).into_iter(),
            #[cfg(feature = "io")]
            states: Vec::new().into_iter(),
            ambiguous: false,
        }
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
        let parent = std::mem::take(&mut self.flat.outline);
        let rebuilt = child.walk(self);
        let outline = std::mem::replace(&mut self.flat.outline, parent);
        match &mut self.flat.outline {
            Outline::Branch(children) => {
                children.push((name.map_or(Key::Position(children.len()), Key::Name), outline));
            }
            _ => self.ambiguous = true,
        }
        rebuilt
    }

    fn settle(&mut self, outline: Outline) {
        self.ambiguous |=
            !matches!(&self.flat.outline, Outline::Branch(children) if children.is_empty());
        self.flat.outline = outline;
    }

    /// The tensor that takes the place of this one.
    fn leaf(&mut self, tensor: AnyTensor) -> AnyTensor {
        self.settle(Outline::Part(Part::Leaf(self.flat.leaves.len())));
        let next = match self.replacements.next() {
            None => tensor.clone(),
            Some(Replacement::Values(values)) => tensor.replaced(values),
            #[cfg(feature = "io")]
            Some(Replacement::Whole(whole)) => whole,
        };
        self.flat.leaves.push(tensor);
        next
    }

    /// The state that takes the place of this one.
    #[cfg(feature = "io")]
    pub(crate) fn state<T: State + Clone>(&mut self, state: &T) -> T {
        self.settle(Outline::Part(Part::State(self.flat.states.len())));
        self.flat.states.push(Box::new(state.clone()));
        let next = self.states.next().and_then(|next| (next as Box<dyn Any>).downcast().ok());
        next.map_or_else(|| state.clone(), |next| *next)
    }
}

impl Outline {
    fn repeats_a_key(&self) -> bool {
        let Self::Branch(children) = self else { return false };
        let mut seen = HashSet::new();
        children.iter().any(|(key, child)| !seen.insert(key) || child.repeats_a_key())
    }

    fn name_parts(&self, name: String, named: &mut Vec<(String, Part)>) {
        match self {
            Self::Absent => {}
            Self::Part(part) => named.push((name, *part)),
            Self::Branch(children) => children.iter().for_each(|(key, child)| {
                let name = match key {
                    Key::Position(position) => joined(&name, position),
                    Key::Name(printed) => joined(&name, printed.trim_matches('"')),
                };
                child.name_parts(name, named);
            }),
        }
    }
}

/// A tree taken apart.
#[derive(Default)]
pub(crate) struct Flat {
    pub(super) outline: Outline,
    pub leaves: Vec<AnyTensor>,
    #[cfg(feature = "io")]
    pub states: Vec<Box<dyn State>>,
}

impl Flat {
    pub fn of(tree: &impl Tree) -> Result<Self> {
        let mut walker = Walker::new([]);
        tree.walk(&mut walker);
        if walker.ambiguous || walker.flat.outline.repeats_a_key() {
            let reason = "each child must go through `field`, with a key of its own, or `item`";
            return Err(Error::tree("a tree", reason));
        }
        Ok(walker.flat)
    }

    /// `tree` with other values in its tensors, in order, each of the same shape as before.
    pub fn rebuild<T: Tree>(tree: &T, values: Vec<Tensor>) -> T {
        tree.walk(&mut Walker::new(values.into_iter().map(Replacement::Values)))
    }

    /// The `tree` that this was taken from, with the tensors and states that this has now.
    #[cfg(feature = "io")]
    pub fn assembled<T: Tree>(self, tree: &T) -> T {
        let walker = Walker::new(self.leaves.into_iter().map(Replacement::Whole));
        tree.walk(&mut Walker { states: self.states.into_iter(), ..walker })
    }

    pub fn values(&self) -> impl Iterator<Item = &Tensor> {
        self.leaves.iter().map(AnyTensor::values)
    }

    pub fn named_parts(&self) -> Vec<(String, Part)> {
        let mut named = Vec::new();
        self.outline.name_parts(String::new(), &mut named);
        named
    }
}

impl Tree for Tensor {
    fn walk(&self, walker: &mut Walker) -> Self {
        walker.leaf(self.clone().into()).values().clone()
    }
}

impl Tree for SparseTensor {
    fn walk(&self, walker: &mut Walker) -> Self {
        walker.leaf(self.clone().into()).sparse().expect("a tree is walked in one order")
    }
}

impl Tree for AnyTensor {
    fn walk(&self, walker: &mut Walker) -> Self {
        walker.leaf(self.clone())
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
