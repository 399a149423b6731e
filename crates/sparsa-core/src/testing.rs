//! Helpers for the unit tests of kernels.

use sparsa_base::element::Element;
use sparsa_base::executor::{Pool, Serial};
use sparsa_base::{Context, Isa, Output};

/// Calls `body` on the calling thread and cut into the smallest tasks, for each instruction set.
/// The two must give the same bits. Returns each instruction set's result.
pub fn everywhere<T: PartialEq + std::fmt::Debug>(body: impl Fn(&Context) -> T) -> Vec<T> {
    everywhere_on(|_| true, body)
}

/// [`everywhere`] for the instruction sets that `has` accepts.
pub fn everywhere_on<T: PartialEq + std::fmt::Debug>(
    has: fn(Isa) -> bool,
    body: impl Fn(&Context) -> T,
) -> Vec<T> {
    let results = Isa::available().into_iter().filter(|&isa| has(isa)).map(|isa| {
        let alone = body(&Context { isa, ..Context::new(&Serial) });
        assert_eq!(
            alone,
            body(&Context { isa, grain: 1, ..Context::new(&Pool::new(3)) }),
            "{}",
            isa.name()
        );
        alone
    });
    results.collect()
}

/// The output that `run` writes. It starts as garbage, since kernels may not rely on zeros.
pub fn filled<T: Element>(
    shape: &[usize],
    run: impl FnOnce(Output) -> sparsa_base::Result<()>,
) -> Vec<T> {
    let mut out = vec![T::zeroed(); shape.iter().product()];
    bytemuck::cast_slice_mut::<T, u8>(&mut out).fill(0x7b);
    run(Output::new(&mut out, shape).unwrap()).unwrap();
    out
}
