//! Tensors come back from files as they were saved.

use sparsa::{AnyTensor, DType, Result, load, save};

use crate::assert_refused;
use crate::support::oracle::Twin;
use crate::support::sample::{Domain, Sampler};

#[test]
fn saved_tensors_load_again() -> Result<()> {
    let mut sampler = Sampler::new(0, DType::F64, Domain::Any);
    for extension in ["mtx", "mtx.gz", "npz"] {
        let path =
            format!("{}/saved-{}.{extension}", env!("CARGO_TARGET_TMPDIR"), std::process::id());
        let saved = sampler.sparse(&[4, 6])?;
        save(&path, &saved.requires_grad()?)?;
        let [saved, loaded] = [saved, load(&path)?].map(|a| Twin::of(&AnyTensor::from(a)));
        assert_eq!((saved.x, saved.stored), (loaded.x, loaded.stored));
        std::fs::remove_file(&path).unwrap();
        assert_refused!("load", Io, load(&path));
    }
    Ok(())
}
