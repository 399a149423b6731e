//! The fuzz targets, on damaged copies of the fixtures and on random bytes.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use sparsa_base::ErrorKind;

use crate::support::*;
use crate::{fuzz, seeded};

const TEXTS: &[&str] = &[
    "real.mtx",
    "plain.mtx",
    "symmetric.mtx",
    "hermitian.mtx",
    "skew.mtx",
    "vector.mtx",
    "integer.tns",
    "real.tns",
    "mlir.tns",
    "parti.tns",
];
const ARCHIVES: &[&str] = &["coo.npz", "csr.npz", "bsr.npz", "cube.npz", "dia.npz", "vector.npz"];
const PIECES: &[&str] = &[
    "",
    " ",
    "\n",
    "\r",
    "%",
    "-",
    "0",
    "1",
    "7",
    ".",
    "e",
    ",",
    "\0",
    "4294967296",
    "9223372036854775807",
];

/// Where to edit, how many bytes to remove, and what to insert.
type Edit = (Index, usize, Vec<u8>);

fn edits() -> impl Strategy<Value = Vec<Edit>> {
    let piece = prop_oneof![select(PIECES).prop_map(Vec::from), vec(any::<u8>(), 1)];
    vec((any::<Index>(), 0..2usize, piece), 1..4)
}

fn edited(mut bytes: Vec<u8>, edits: &[Edit]) -> Vec<u8> {
    for (at, removed, inserted) in edits {
        let at = at.index(bytes.len());
        bytes.splice(at..at + removed, inserted.iter().copied());
    }
    bytes
}

fn read(name: &str) -> Vec<u8> {
    std::fs::read(fixture(name)).unwrap()
}

fn check_text(name: &str, bytes: &[u8]) {
    if name.ends_with(".mtx") { fuzz::market(bytes) } else { fuzz::frostt(bytes) }
}

#[test]
fn truncated_files() {
    for name in TEXTS {
        let text = read(name);
        assert!(load(name, &text).is_ok(), "{name}");
        (0..=text.len()).for_each(|len| check_text(name, &text[..len]));
    }
    for (name, bytes) in
        [("a.mtx.gz", gzip(read(TEXTS[0]))), ("a.npz", zipped(&csr_arrays(vec![])))]
    {
        for len in 0..bytes.len() {
            let error = load(name, &bytes[..len]).unwrap_err();
            assert!(matches!(error.kind(), ErrorKind::Parse { .. }), "{error}");
        }
    }
}

proptest! {
    #![proptest_config(seeded(1000))]

    #[test]
    fn edited_text(name in select(TEXTS), edits in edits()) {
        check_text(name, &edited(read(name), &edits));
    }

    #[test]
    fn constructors(bytes in vec(any::<u8>(), 0..200)) {
        fuzz::coordinates(&bytes);
        fuzz::compressed(&bytes);
        fuzz::blocks(&bytes);
    }
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn edited_text_in_gzip(name in select(TEXTS), edits in edits()) {
        fuzz::gzip(&edited(read(name), &edits));
    }

    #[test]
    fn edited_archives(name in select(ARCHIVES), changes in vec((any::<Index>(), any::<u8>()), 1..4)) {
        let mut bytes = read(name);
        for (at, byte) in changes {
            *at.get_mut(&mut bytes) = byte;
        }
        fuzz::npz(&bytes);
    }

    #[test]
    fn edited_arrays(bytes in vec(any::<u8>(), 1..12)) {
        fuzz::arrays(&bytes);
    }
}
