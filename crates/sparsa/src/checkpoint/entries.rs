//! Tensors and patterns under the keys of a PyTorch checkpoint.

use std::collections::BTreeMap;
use std::path::Path;

use sparsa_base::{Context, Pattern, Structure};
use sparsa_io::checkpoint::{self, Entry};

use crate::array::Array;
use crate::transform::joined;
use crate::{AnyTensor, DType, Error, Result, SparseTensor, Tensor};

/// The dense tensors of a checkpoint, by name.
#[derive(Default)]
pub(crate) struct Entries(BTreeMap<String, Tensor>);

impl Entries {
    pub fn read(path: &Path) -> Result<Self> {
        let mut entries = Self::default();
        checkpoint::read(path, |Entry { name, dtype, shape, bytes }| {
            // Any byte but zero is true.
            let stored = if dtype == DType::Bool { DType::U8 } else { dtype };
            entries
                .put(name, Tensor::constant(Array::from_bytes(stored, shape, bytes)?.cast(dtype)?))
        })?;
        Ok(entries)
    }

    pub fn write(&self, path: &Path) -> Result<()> {
        let entries = self.0.iter().map(|(name, Tensor { array, .. })| Entry {
            name,
            dtype: array.dtype(),
            shape: array.shape(),
            bytes: array.slice(),
        });
        checkpoint::write(path, &entries.collect::<Vec<_>>())
    }

    pub fn put(&mut self, name: &str, tensor: Tensor) -> Result<()> {
        match self.0.insert(name.to_owned(), tensor) {
            None => Ok(()),
            Some(_) => Err(refusal(name, "two tensors have this name")),
        }
    }

    pub fn put_pattern(&mut self, owner: &str, structure: &Structure) -> Result<()> {
        let words = structure.pattern.encoded(structure.batch.len())?;
        let is_narrow = words.iter().all(|&word| i32::try_from(word).is_ok());
        let words = Tensor::from_slice(&words, &[words.len()])?;
        let dtype = if is_narrow { DType::I32 } else { DType::I64 };
        self.put(&joined(owner, "pattern"), words.to_dtype(dtype)?)
    }

    pub fn put_leaf(&mut self, name: &str, leaf: &AnyTensor) -> Result<()> {
        let Some(structure) = leaf.structure() else {
            return self.put(name, leaf.values().clone());
        };
        self.put_pattern(name, structure)?;
        self.put(&joined(name, "values"), leaf.values().clone())
    }

    pub fn has(&self, name: &str) -> bool {
        self.0.contains_key(name)
    }

    pub fn take(&mut self, name: &str) -> Result<Tensor> {
        self.0.remove(name).ok_or_else(|| {
            let mut others: Vec<_> = self.0.keys().take(4).map(|key| format!("{key:?}")).collect();
            others.extend((self.0.len() > others.len()).then(|| "...".to_owned()));
            refusal(name, format!("the file lacks it; not yet loaded: [{}]", others.join(", ")))
        })
    }

    /// A vector of integers.
    pub fn take_words(&mut self, name: &str) -> Result<Vec<i64>> {
        let words = self.take(name)?;
        match (words.dtype(), words.ndim()) {
            (DType::I32 | DType::I64, 1) => words.to_vec(),
            _ => Err(refusal(name, "a vector of int32 or int64 is needed")),
        }
    }

    /// The structure of the tensor `owner`, whose values have the shape `values`.
    pub fn take_pattern(&mut self, owner: &str, values: &[usize]) -> Result<Structure> {
        let name = joined(owner, "pattern");
        Pattern::decoded(&Context::default(), &self.take_words(&name)?, values)
            .and_then(|(pattern, batch_dims)| Structure::new(pattern, values, batch_dims))
            .map_err(|error| refusal(&name, error.kind().to_string()))
    }

    /// The tensor that takes the place of `own`, with its shape and dtype.
    pub fn take_leaf(&mut self, name: &str, own: &AnyTensor) -> Result<AnyTensor> {
        let values = joined(name, "values");
        let found: AnyTensor = if own.structure().is_none() || self.has(name) {
            self.take(name)?.into()
        } else {
            let values = self.take(&values)?;
            SparseTensor::from_parts(self.take_pattern(name, values.shape())?, values).into()
        };
        if found.shape() != own.shape() {
            let (found, own) = (found.shape(), own.shape());
            return Err(refusal(name, format!("its shape is {found:?} in the file, not {own:?}")));
        }
        let found = match (own, found) {
            (AnyTensor::Sparse(own), found) => fitted(name, own, found)?.into(),
            (AnyTensor::Dense(_), found) => found,
        };
        let (from, to) = (found.values().dtype(), own.values().dtype());
        if from != to && !(from.is_float() && to.is_float() || from.is_complex() && to.is_complex())
        {
            return Err(refusal(name, format!("its type is {from} in the file, not {to}")));
        }
        let values = found.values().to_dtype(to)?;
        Ok(found.replaced(if own.values().is_leaf() { values.new_leaf() } else { values }))
    }

    /// Refuses an entry that nothing has taken.
    pub fn finish(self) -> Result<()> {
        let unused = self.0.into_keys().next();
        unused.map_or(Ok(()), |name| Err(refusal(&name, "the file has it, but the tree does not")))
    }
}

/// `found` as the successor of `own`. A dense matrix is stored without its zeros.
fn fitted(name: &str, own: &SparseTensor, found: AnyTensor) -> Result<SparseTensor> {
    let found = match found {
        AnyTensor::Sparse(sparse) => sparse,
        AnyTensor::Dense(dense) => dense.to_sparse_blocks(own.layout(), own.blocksize())?,
    };
    let [ranks, needed] = [&found, own].map(|a| [a.batch_dim(), a.sparse_dim(), a.dense_dim()]);
    if ranks != needed {
        let reason = format!("its batch, sparse and dense ranks are {ranks:?}, not {needed:?}");
        return Err(refusal(name, reason));
    }
    // An equal pattern stays, and with it the plans that it has cached.
    Ok(if found.structure == own.structure { own.replaced(found.values().clone()) } else { found })
}

pub(crate) fn refusal(name: &str, reason: impl Into<String>) -> Error {
    Error::tree(format!("{name:?}"), reason)
}
