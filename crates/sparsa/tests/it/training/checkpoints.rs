//! Trees in safetensors files.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;

use sparsa::optim::{Adam, Sgd};
use sparsa::{
    AnyTensor, Complex64, DType, Layout, Result, Rng, SparseTensor, Tensor, Tree, load_tree,
    save_tree, sparse_grad,
};

use crate::support::sample::{Domain, Form, Sampler};
use crate::{assert_near, assert_refused};

fn scratch(name: &str) -> PathBuf {
    format!("{}/{name}-{}.safetensors", env!("CARGO_TARGET_TMPDIR"), std::process::id()).into()
}

fn stored(name: &str) -> PathBuf {
    format!("{}/../../tests/stored/{name}.safetensors", env!("CARGO_MANIFEST_DIR")).into()
}

#[track_caller]
fn assert_same(found: &impl Tree, expected: &impl Tree) {
    let told = |(name, leaf): (String, AnyTensor)| {
        let pattern = leaf.clone().sparse().ok().map(|a| (a.pattern(), a.batch_dim()));
        (name, pattern, leaf.values().dtype(), leaf.values().to_ndarray::<Complex64>())
    };
    let [found, expected] = [found.named_leaves(), expected.named_leaves()];
    assert!(found.into_iter().map(told).eq(expected.into_iter().map(told)));
}

#[derive(Tree, Clone)]
struct Linear {
    weight: SparseTensor,
    bias: Option<Tensor>,
}

/// PyTorch's `Sequential(SparseLinear(4, 2), ReLU(), SparseLinear(2, 1, bias=False))`.
type Network = (Linear, (), Linear);

fn network(first: [[f32; 4]; 2]) -> Result<Network> {
    let weight = Tensor::new(first)?.to_sparse_blocks(Layout::Bsr, [1, 2])?;
    let last = Tensor::new([[0f32, -2.0]])?.to_sparse(Layout::Csr)?;
    let bias = Some(Tensor::new([0.5f32, 1.0])?);
    Ok((Linear { weight, bias }, (), Linear { weight: last, bias: None }))
}

const FIRST: [[f32; 4]; 2] = [[1.0, 2.0, 0.0, 0.0], [0.0, 0.0, 0.0, 3.0]];

#[test]
fn layers_pass_to_and_from_pytorch() -> Result<()> {
    // The Python tests load `layers-1`, which this crate wrote.
    for name in ["layers-1", "layers-torch-1"] {
        let mut loaded = network([[9.0; 4]; 2])?;
        load_tree(stored(name), &mut loaded)?;
        assert_same(&loaded, &network(FIRST)?);
    }
    save_tree(scratch("layers"), &network(FIRST)?)?;
    assert_eq!(fs::read(scratch("layers")).unwrap(), fs::read(stored("layers-1")).unwrap());
    Ok(())
}

#[test]
fn every_form_and_type_comes_back_with_its_pattern() -> Result<()> {
    use DType::*;
    let path = scratch("forms");
    for dtype in [Bool, U8, I8, I16, I32, I64, F16, BF16, F32, F64, C64, C128] {
        let mut sampler = Sampler::new(0, dtype, Domain::Any);
        let mut draw = || -> Result<_> {
            let shapes: [&[usize]; 2] = [&[4, 6], &[2, 4, 6]];
            let forms =
                shapes.iter().flat_map(|&own| Form::all(own).into_iter().map(move |f| (own, f)));
            let sparse = forms.map(|(shape, form)| sampler.sparse_in(shape, shape, &form));
            let sparse = sparse.collect::<Result<Vec<_>>>()?;
            let huge = SparseTensor::coo(&[[1i64 << 40]], &sampler.dense(&[1])?, None)?;
            Ok((sparse, huge, [sampler.dense(&[])?, sampler.dense(&[0, 3])?, sampler.dense(&[3])?]))
        };
        let (saved, mut loaded) = (draw()?, draw()?);
        save_tree(&path, &saved)?;
        load_tree(&path, &mut loaded)?;
        assert_same(&loaded, &saved);
    }
    Ok(())
}

#[derive(Tree)]
struct Training {
    layer: Linear,
    table: Tensor,
    phases: Tensor,
    optimizers: (Adam, Adam, Sgd),
    rng: Rng,
}

impl Training {
    fn new(seed: u64) -> Result<Self> {
        let mut rng = Rng::new(seed);
        let weight = rng.normal(&[3, 4], DType::F64)?.relu()?.to_sparse(Layout::Csr)?;
        let rate = 0.1 / (1 + seed) as f64;
        Ok(Self {
            layer: Linear { weight: weight.requires_grad()?, bias: None },
            table: rng.normal(&[6, 2], DType::F64)?.requires_grad()?,
            phases: rng.normal(&[2], DType::C128)?.requires_grad()?,
            optimizers: (Adam::new(rate).eps(rate), Adam::new(rate), Sgd::new(rate).momentum(rate)),
            rng,
        })
    }

    fn train(&mut self, steps: usize) -> Result<()> {
        for _ in 0..steps {
            let batch = self.rng.normal(&[4, 6], DType::F64)?.gt(1)?.to_sparse(Layout::Csr)?;
            let hidden = sparse_grad::matmul(&batch, &self.table)?.dropout(0.2, &mut self.rng)?;
            let output = self.layer.weight.matmul(hidden)?.add(&self.phases)?;
            let gradients = output.sub(Complex64::I)?.abs()?.square()?.mean(..)?.backward()?;
            let (layer, phases) = (gradients.get(&self.layer)?, gradients.get(&self.phases)?);
            let rows = gradients.get_sparse(&self.table)?;
            self.optimizers.0.step(&mut self.layer, &layer)?;
            self.optimizers.1.step(&mut self.table, &rows)?;
            self.optimizers.2.step(&mut self.phases, &phases)?;
        }
        Ok(())
    }
}

#[test]
fn training_resumes_exactly() -> Result<()> {
    for before in [0, 3] {
        let (mut whole, mut resumed) = (Training::new(0)?, Training::new(1)?);
        whole.train(before)?;
        resumed.train(1)?;
        save_tree(scratch("training"), &whole)?;
        load_tree(scratch("training"), &mut resumed)?;
        whole.train(3)?;
        resumed.train(3)?;
        assert_same(&resumed, &whole);
    }
    Ok(())
}

#[test]
fn the_first_format_resumes() -> Result<()> {
    let (mut whole, mut resumed) = (Training::new(0)?, Training::new(1)?);
    load_tree(stored("training-1"), &mut resumed)?;
    whole.train(6)?;
    resumed.train(3)?;
    for (found, expected) in resumed.named_leaves().iter().zip(whole.named_leaves()) {
        assert_near(&found.1.values().sub(expected.1.values())?.abs()?.amax(..)?, &[0.0]);
    }
    Ok(())
}

#[test]
fn a_loaded_optimizer_refuses_other_parameters_and_follows_their_precision() -> Result<()> {
    let (mut training, path) = (Training::new(0)?, scratch("optimizer"));
    training.train(1)?;
    save_tree(&path, &training.optimizers)?;
    let mut other = Training::new(1)?;
    load_tree(&path, &mut other.optimizers)?;
    assert_refused!("Adam::step", Value, other.train(1));

    let mut table = Tensor::zeros(&[6, 2], DType::F32)?;
    let row = SparseTensor::coo(&[[5]], &Tensor::new([[1f32, 1.0]])?, Some(&[6, 2]))?;
    other.optimizers.1.step(&mut table, &row)?;
    assert_eq!(table.sum(1)?.lt(0)?.to_vec::<bool>()?, [false, false, false, false, false, true]);
    Ok(())
}

#[test]
fn a_dense_matrix_loads_into_a_sparse_one_of_another_precision() -> Result<()> {
    let (path, mut own) = (scratch("dense"), [network([[9.0; 4]; 2])?.0.weight]);
    save_tree(&path, &[Tensor::new(FIRST)?.to_dtype(DType::BF16)?])?;
    load_tree(&path, &mut own)?;
    assert_same(&own, &[network(FIRST)?.0.weight]);
    Ok(())
}

#[test]
fn a_tree_that_does_not_fit_stays_as_it_was() -> Result<()> {
    let own = network([[9.0; 4]; 2])?;
    let changes: [(fn(&mut Network), _); 5] = [
        (|own| own.0.bias = None, "\"0.bias\""),
        (|own| own.2.bias = own.0.bias.clone(), "\"2.bias\""),
        (|own| own.2.weight = own.0.weight.clone(), "[1, 2] in the file"),
        (|own| own.2.weight = own.2.weight.to_dtype(DType::I32).unwrap(), "float32 in the file"),
        (|own| own.2.weight = own.2.weight.to_sparse_dim(1).unwrap(), "ranks"),
    ];
    for (change, cause) in changes {
        let mut own = own.clone();
        change(&mut own);
        let before = own.clone();
        let refused = load_tree(stored("layers-1"), &mut own);
        assert!(refused.clone().unwrap_err().to_string().contains(cause), "{refused:?}");
        assert_refused!("load_tree", Tree, refused);
        assert_same(&own, &before);
    }
    Ok(())
}

#[test]
fn a_damaged_or_later_file_is_refused() -> Result<()> {
    let (whole, path) = (fs::read(stored("training-1")).unwrap(), scratch("damaged"));
    let load = |bytes: &[u8]| {
        fs::write(&path, bytes).unwrap();
        let mut training = Training::new(1)?;
        load_tree(&path, &mut training).map(|()| training)
    };
    let version = whole.windows(12).position(|part| part == br#""sparsa":"1""#).unwrap();
    let later = [&whole[..version + 10], b"2", &whole[version + 11..]].concat();
    for bytes in [&later[..], &[], &whole[..20], &whole[..whole.len() - 1]] {
        assert_refused!("load_tree", Parse, load(bytes));
    }
    // No change of a byte may cause a panic, in loading or in the next step.
    for place in (0..whole.len()).step_by(5) {
        let mut bytes = whole.clone();
        bytes[place] ^= [1, 0x80, 4][place % 3];
        load(&bytes).and_then(|mut training| training.train(1)).ok();
    }
    Ok(())
}

#[test]
fn a_failed_save_keeps_the_old_file() -> Result<()> {
    let (path, x) = (scratch("kept"), Tensor::new(1.0)?);
    save_tree(&path, &x)?;
    let old = fs::read(&path).unwrap();
    let nested = |inner| BTreeMap::from([(inner, x.clone())]);
    let clash = BTreeMap::from([("a", nested("b.c")), ("a.b", nested("c"))]);
    assert_refused!("save_tree", Tree, save_tree(&path, &clash));
    assert!(save_tree(&path, &nested("__metadata__")).is_err());
    assert_refused!("save_tree", Io, save_tree(path.join("below"), &x));
    assert_eq!(fs::read(&path).unwrap(), old);
    Ok(())
}
