//! Damaged files give a valid tensor or a parse error, and never a panic.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use sparsa_core::ErrorKind;

use crate::support::*;

const TEXTS: &[(&str, &str)] = &[
    (
        "a.mtx",
        "%%MatrixMarket matrix coordinate real general\n% c\n3 4 3\n1 1 1.5\n3 4 -2D1\n1 1 nan\n",
    ),
    (
        "a.mtx",
        "%%MatrixMarket matrix coordinate complex hermitian\n3 3 3\n1 1 1 0\n3 1 2 3\n2 3 4 5\n",
    ),
    ("a.mtx", "%%MatrixMarket matrix array integer skew-symmetric\r\n3 3\r\n1\r\n2e1\r\n-3\r\n"),
    ("a.mtx", "%%MatrixMarket vector coordinate pattern general\n9 2\n4\n2"),
    ("a.tns", "# sparsa: shape 2 3 4\n# sparsa: values integer\n1 2 3 4\n2 3 4 5\n"),
    ("a.tns", "1 2 3 0.5\n2 1 1 1e-3\n"),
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

fn assert_sound(name: &str, bytes: &[u8]) {
    match load(name, bytes) {
        Ok(loaded) => {
            let (shape, stored) = (loaded.structure.shape(), positions(&loaded.structure.pattern));
            assert_eq!(loaded.values.as_slice::<u8>().len(), stored.len() * loaded.dtype.size());
            assert_eq!(
                pattern(&shape, &stored, loaded.structure.pattern.format()),
                loaded.structure.pattern
            );
        }
        Err(error) => assert!(matches!(error.kind(), ErrorKind::Parse { .. }), "{error}"),
    }
}

fn unzipped(name: &str) -> Arrays {
    let mut zip = zip::ZipArchive::new(std::fs::File::open(fixture(name)).unwrap()).unwrap();
    let names = ["format", "shape", "data", "row", "col", "coords", "indices", "indptr", "offsets"];
    let read = |name| {
        let mut bytes = Vec::new();
        std::io::copy(&mut zip.by_name(&format!("{name}.npy")).ok()?, &mut bytes).unwrap();
        Some((name, bytes))
    };
    names.into_iter().filter_map(read).collect()
}

#[test]
fn truncated_files() {
    for (name, text) in TEXTS {
        (0..text.len()).for_each(|len| assert_sound(name, &text.as_bytes()[..len]));
    }
    for (name, bytes) in [("a.mtx.gz", gzip(TEXTS[0].1)), ("a.npz", zipped(&csr_arrays(vec![])))] {
        for len in 0..bytes.len() {
            let error = load(name, &bytes[..len]).unwrap_err();
            assert!(matches!(error.kind(), ErrorKind::Parse { .. }), "{error}");
        }
    }
}

proptest! {
    #![proptest_config(seeded(2000))]

    #[test]
    fn edited_text((name, text) in select(TEXTS), edits in edits()) {
        assert_sound(name, &edited(text.into(), &edits));
    }

    #[test]
    fn edited_archives(name in select(ARCHIVES), changes in vec((any::<Index>(), any::<u8>()), 1..4)) {
        let mut bytes = std::fs::read(fixture(name)).unwrap();
        for (at, byte) in changes {
            *at.get_mut(&mut bytes) = byte;
        }
        assert_sound(name, &bytes);
    }

    /// Edits made before packing pass the checksum, and so reach the checks behind it.
    #[test]
    fn edited_arrays(name in select(ARCHIVES), which: Index, edits in edits(), byte: u8, in_header: bool) {
        let mut arrays = unzipped(name);
        let array = &mut which.get_mut(&mut arrays).1;
        let start = usize::from(array[8]) + 10;
        if in_header {
            let dictionary = edited(array[10..start].trim_ascii_end().to_vec(), &edits);
            array[8] = dictionary.len() as u8;
            array.splice(10..start, dictionary);
        } else {
            *edits[0].0.get_mut(&mut array[start..]) = byte;
        }
        assert_sound(name, &zipped(&arrays));
    }
}
