//! Files written by other programs, from the folder that `SPARSA_DATA` names.

use std::io::Write;
use std::path::PathBuf;

use sparsa_base::{Context, Result, with_element};
use sparsa_io::Loaded;

use crate::support::*;

fn data(folder: &str) -> Option<PathBuf> {
    let root = std::env::var_os("SPARSA_DATA");
    if root.is_none() {
        // The harness hides what `eprintln!` prints in a test that passes.
        let note = format!("skipped {folder}: SPARSA_DATA is not set\n");
        std::io::stderr().write_all(note.as_bytes()).unwrap();
    }
    Some(PathBuf::from(root?).join(folder))
}

fn read(path: PathBuf) -> Result<Loaded> {
    sparsa_io::load(&Context::default(), &path)
}

#[test]
fn valid_files_read_and_return() {
    for folder in ["formats/valid", "formats/permissive"].into_iter().filter_map(data) {
        let files: Vec<_> = folder.read_dir().unwrap().map(|file| file.unwrap().path()).collect();
        assert!(!files.is_empty());
        for first in files.into_iter().map(|path| read(path).unwrap()) {
            let bytes = with_element!(first.dtype, T => saved::<T>("a.mtx", &first.structure, first.values.as_slice()));
            let second = load("a.mtx", bytes.unwrap()).unwrap();
            assert_eq!(first.structure, second.structure);
            assert_eq!(first.values.as_slice::<u8>(), second.values.as_slice::<u8>());
        }
    }
}

#[test]
fn invalid_files_give_the_line_and_the_cause() {
    let Some(folder) = data("formats/invalid") else { return };
    for (name, line, cause) in [
        ("bad_symmetric_rectangular.mtx", 2, "square"),
        ("invalid_bad_banner.mtx", 1, "banner"),
        ("invalid_bad_field.mtx", 1, "the field is"),
        ("invalid_bad_symmetry.mtx", 1, "the symmetry is"),
        ("invalid_bad_value.mtx", 3, "not a number"),
        ("invalid_dimensions_out_of_range_1.mtx", 3, "out of range"),
        ("invalid_indices_out_of_range_1.mtx", 5, "index 5000"),
        ("invalid_indices_out_of_range_3.mtx", 5, "index 0"),
        ("invalid_matrix_coord_too_long.mtx", 7, "more entries"),
        ("invalid_truncated_header_1.mtx", 3, "size line"),
        ("invalid_truncated_line_1.mtx", 5, "not 2"),
        ("invalid_truncated_lines.mtx", 4, "2 of its 12"),
        ("too_many_elems_in_entry.mm", 5, "not 4"),
    ] {
        assert_malformed(read(folder.join(name)), line, cause);
    }
}

#[test]
fn frostt_files_read_unless_their_base_is_in_doubt() {
    let Some(folder) = data("formats/tns") else { return };
    assert_eq!(read(folder.join("small.tns")).unwrap().structure.shape(), [2, 3, 2]);
    assert_eq!(read(folder.join("small4.tns")).unwrap().structure.shape(), [2, 2, 3, 3]);
    assert_malformed(read(folder.join("small4_zeroidx.tns")), 2, "count from 1");
}

#[test]
fn large_matrices_have_their_published_counts() {
    let Some(folder) = data("matrices") else { return };
    for (name, shape, nnz, zeros) in [
        ("email-Enron", [36692, 36692], 367_662, 0),
        ("memplus", [17758, 17758], 126_150, 27_003),
        ("movietweetings-100k", [16554, 10506], 100_000, 12),
        ("bcsstk18", [11948, 11948], 149_090, 0),
    ] {
        let loaded = read(folder.join(format!("{name}.mtx.gz"))).unwrap();
        assert_eq!(loaded.structure.shape(), shape);
        assert_eq!(loaded.structure.pattern.nnz(), nnz);
        let values = loaded.values.as_slice::<u64>();
        assert_eq!(values.iter().filter(|&&bits| bits << 1 == 0).count(), zeros, "{name}");
    }
}
