//! Results do not depend on the floating-point mode of the caller or of a host's threads.
#![cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
#![allow(unsafe_code)]

use std::arch::asm;
use std::hint::black_box;
use std::sync::Barrier;

use sparsa::linalg::{Method, solve};
use sparsa::{DType, Layout, Result, Rng, SparseTensor, Tensor, load, save};
use sparsa_base::executor::{Context, Executor};

const TINY: f32 = 1e-40;

fn flushes() -> bool {
    (black_box(TINY) * black_box(2.0)).to_bits() == 0
}

/// Runs `body` on a thread that flushes subnormals and rounds towards zero, and must still do so
/// afterwards.
fn in_another_mode<T: Send>(body: impl FnOnce() -> T + Send) -> T {
    let run = || {
        // SAFETY: the mode ends with this thread, whose only other work is `body`.
        unsafe {
            #[cfg(target_arch = "x86_64")]
            asm!("ldmxcsr [{}]", in(reg) &0xffc0_u32);
            #[cfg(target_arch = "aarch64")]
            asm!("msr fpcr, {}", in(reg) 0x1c0_0000_u64);
        }
        assert!(flushes());
        let result = body();
        assert!(flushes(), "the caller's mode was not restored");
        result
    };
    std::thread::scope(|scope| scope.spawn(run).join().unwrap())
}

fn bits(tensor: &Tensor) -> Result<Vec<u32>> {
    Ok(tensor.to_vec::<f32>()?.into_iter().map(f32::to_bits).collect())
}

fn tiny_diagonal(order: usize) -> Result<SparseTensor> {
    let values = Tensor::full(&[order], TINY, DType::F32)?;
    SparseTensor::eye(order, order, DType::F32, Layout::Csr)?.with_values(&values)
}

#[test]
fn operations_give_the_same_bits_in_any_mode() -> Result<()> {
    let (a, mut rng) = (tiny_diagonal(20_000)?, Rng::new(0));
    let x = rng.normal(&[20_000, 8], DType::F32)?;
    let logits = rng.normal(&[200, 200], DType::F32)?.mul(20)?.to_sparse(Layout::Csr)?;
    let results = || -> Result<Vec<_>> {
        let all = [
            a.matmul(&x)?,
            a.matmul(a.mul(1e38)?)?.values().clone(),
            a.add(&a)?.sum(..)?,
            a.prune(0.0)?.values().clone(),
            a.values().to_dtype(DType::F64)?.div(3)?,
            logits.softmax(1)?.values().clone(),
            solve(&a, a.values(), Method::Auto)?,
        ];
        all.iter().map(bits).collect()
    };
    let found = in_another_mode(results)?;
    assert_eq!(found[3], vec![TINY.to_bits(); 20_000]);
    assert!(found == results()?);
    Ok(())
}

#[test]
fn files_keep_subnormals_in_any_mode() -> Result<()> {
    let a = tiny_diagonal(20_000)?;
    for extension in ["mtx", "tns", "npz"] {
        let path =
            format!("{}/tiny-{}.{extension}", env!("CARGO_TARGET_TMPDIR"), std::process::id());
        let loaded = in_another_mode(|| save(&path, &a).and_then(|()| load(&path)))?;
        std::fs::remove_file(&path).unwrap();
        assert!(bits(loaded.values())? == bits(a.values())?, "{extension}");
    }
    Ok(())
}

/// A host's team, whose threads have a mode of their own.
struct Foreign;

impl Executor for Foreign {
    fn threads(&self) -> usize {
        2
    }

    fn team(&self, workers: usize, work: &(dyn Fn(usize) + Sync)) {
        std::thread::scope(|scope| {
            for worker in 0..workers {
                scope.spawn(move || in_another_mode(|| work(worker)));
            }
        });
    }
}

#[test]
fn tasks_on_the_threads_of_a_host_run_in_the_default_mode() -> Result<()> {
    let both = Barrier::new(2);
    let found = Context::new(&Foreign).map(0..2, |_| {
        both.wait();
        Ok(flushes())
    })?;
    assert_eq!(found, [false; 2]);
    Ok(())
}
