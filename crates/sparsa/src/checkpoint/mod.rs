//! Saving and loading trees.

mod entries;

use std::any::Any;
use std::path::Path;

pub(crate) use entries::{Entries, refusal};
use sparsa_base::error::named;

use crate::transform::{Flat, Part};
use crate::{Result, Tree};

/// A part of a tree that a checkpoint holds and transforms pass over, such as an optimiser.
pub(crate) trait State: Any + Send + Sync {
    /// Adds entries whose names start with `name`.
    fn save(&self, name: &str, entries: &mut Entries) -> Result<()>;

    /// Undoes [`Self::save`]. After an error `self` is dropped.
    fn load(&mut self, name: &str, entries: &mut Entries) -> Result<()>;
}

/// Writes the tensors, optimisers and [`Rng`](crate::Rng)s of a tree as a safetensors file. If that
/// fails, a file that was at `path` stays as it was.
///
/// The keys are those of [`Tree::named_leaves`]. A sparse tensor is `NAME.values` and `NAME.pattern`,
/// as in the `state_dict` of a PyTorch module of Sparsa's.
pub fn save_tree(path: impl AsRef<Path>, tree: &impl Tree) -> Result<()> {
    named("save_tree", || {
        let (flat, mut entries) = (Flat::of(tree)?, Entries::default());
        for (name, part) in flat.named_parts() {
            match part {
                Part::Leaf(number) => entries.put_leaf(&name, &flat.leaves[number])?,
                Part::State(number) => flat.states[number].save(&name, &mut entries)?,
            }
        }
        entries.write(path.as_ref())
    })
}

/// Replaces the contents of `tree` by those of a file from [`save_tree`] or from PyTorch. If that
/// fails, `tree` stays as it was.
///
/// The file and the tree must have the same keys and shapes. A sparse tensor takes the file's pattern
/// and layout; if the file has it dense, it takes the elements that are not zero. Floating-point
/// numbers are converted to the tree's precision, and a leaf of `requires_grad` stays a leaf.
///
/// ```
/// # use sparsa::{DType, Layout, SparseTensor, load_tree, save_tree};
/// # let path = std::env::temp_dir().join(format!("layers-{}.safetensors", std::process::id()));
/// save_tree(&path, &vec![SparseTensor::eye(3, 3, DType::F32, Layout::Csr)?])?;
///
/// let mut layers = vec![SparseTensor::zeros(&[3, 3], DType::F32, Layout::Csr)?];
/// load_tree(&path, &mut layers)?;
/// assert_eq!(layers[0].nnz(), 3);
/// # std::fs::remove_file(path).unwrap();
/// # Ok::<(), sparsa::Error>(())
/// ```
pub fn load_tree(path: impl AsRef<Path>, tree: &mut impl Tree) -> Result<()> {
    named("load_tree", || {
        let (mut flat, mut entries) = (Flat::of(tree)?, Entries::read(path.as_ref())?);
        for (name, part) in flat.named_parts() {
            match part {
                Part::Leaf(k) => flat.leaves[k] = entries.take_leaf(&name, &flat.leaves[k])?,
                Part::State(k) => flat.states[k].load(&name, &mut entries)?,
            }
        }
        entries.finish()?;
        *tree = flat.assembled(tree);
        Ok(())
    })
}
