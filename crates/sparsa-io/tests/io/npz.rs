//! Archives that SciPy wrote, and archives that are wrong.

use sparsa_base::element::Complex32;
use sparsa_base::{Context, Layout, Result};
use sparsa_io::Loaded;

use crate::support::*;

fn scipy(name: &str, layout: Layout) -> Result<Loaded> {
    let loaded = sparsa_io::load(&Context::default(), &fixture(&format!("{name}.npz")))?;
    assert_eq!(loaded.structure.pattern.layout(), layout);
    Ok(loaded)
}

fn changed(changes: Arrays) -> Result<Loaded> {
    load("a.NPZ", zipped(&csr_arrays(changes)))
}

#[test]
fn every_layout_of_scipy_reads() {
    let [a, b, c] = [([0, 0], 1.0), ([0, 3], 2.0), ([1, 2], 3.0)];
    assert_holds(scipy("coo", Layout::Coo), [2, 4], &[a, b, c]);
    assert_holds(scipy("csr", Layout::Csr), [2, 4], &[a, b, c]);
    assert_holds(scipy("csc", Layout::Csc), [2, 4], &[a, c, b]);
    let blocks = [a, ([0, 1], 0.0), ([0, 2], 0.0), b, c, ([1, 3], 0.0)];
    assert_holds(scipy("bsr", Layout::Bsr), [2, 4], &blocks);
    assert_holds(scipy("uint32", Layout::Csr), [2, 4], &[a, b, c].map(|(at, v)| (at, v as i64)));
    assert_holds(scipy("cube", Layout::Coo), [2, 3, 4], &[([0, 2, 1], 5f32), ([1, 0, 3], 6.0)]);
    assert_holds(scipy("vector", Layout::Coo), [4], &[([0], 1.0), ([3], 2.0)]);
    assert_holds(scipy("dia", Layout::Coo), [2, 4], &[([0, 2], 1.0), ([1, 0], 2.0), ([1, 3], 0.0)]);
}

#[test]
fn unsorted_and_repeated_indices_become_canonical() {
    let loaded = changed(vec![("indptr", int64(&[0, 3, 3])), ("indices", int64(&[2, 0, 2]))]);
    assert_holds(loaded, [2, 3], &[([0, 0], 8i64), ([0, 2], 16)]);
    let loaded = changed(vec![
        ("format", npy("|S3", "()", b"bsr")),
        ("shape", int64(&[2, 6])),
        ("indices", int64(&[1, 1, 0])),
        ("data", npy("|i1", "(3, 1, 2)", &[1, 2, 3, 4, 5, 6])),
    ]);
    assert_holds(loaded, [2, 6], &[([0, 2], 4i8), ([0, 3], 6), ([1, 0], 5), ([1, 1], 6)]);
}

#[test]
fn other_machines_and_old_versions_read() {
    let data: Vec<u8> = (1..=6).flat_map(|k| (k as f32).to_be_bytes()).collect();
    let loaded = changed(vec![
        ("format", npy("<U3", "()", b"c\0\0\0s\0\0\0r\0\0\0")),
        ("indices", npy(">u2", "(3L,)", &[0, 0, 0, 2, 0, 1])),
        ("data", npy(">c8", "(3,)", &data)),
    ]);
    let z = Complex32::new;
    assert_holds(loaded, [2, 3], &[([0, 0], z(1., 2.)), ([0, 2], z(3., 4.)), ([1, 1], z(5., 6.))]);
}

#[test]
fn errors_name_the_cause() {
    for (name, array, cause) in [
        ("format", npy("|S3", "()", b"lil"), "\"lil\""),
        ("format", npy("|u1", "()", b"a"), "not a string"),
        ("shape", int64(&[2, -3]), "out of range"),
        ("shape", int64(&[2, 3, 4]), "two sparse dimensions"),
        ("shape", int64(&[]), "0 dimensions"),
        ("indptr", int64(&[0, 3]), "`indptr` has shape [2], but [3] is needed"),
        ("indptr", int64(&[0, 4, 3]), "indptr[1] is 4"),
        ("indices", int64(&[0, 3, 1]), "index 3 is out of range"),
        ("indices", int64(&[0, -1, 1]), "index -1 is out of range"),
        ("indices", npy("<f4", "(3,)", &[0; 12]), "does not hold integers"),
        ("data", npy("|O", "(3,)", &[0; 24]), "NumPy type \"|O\""),
        ("data", npy("<f16", "(3,)", &[0; 48]), "NumPy type \"<f16\""),
        ("data", npy("<u8", "(3,)", &[0xff; 24]), "too large for int64"),
        ("data", npy("<f8", "(3,)", &[0; 23]), "23 bytes"),
        ("data", npy("<f8", "(-3,)", &[]), "not a plain array"),
        ("data", b"not an array".to_vec(), "not in NumPy's format"),
    ] {
        assert_malformed(changed(vec![(name, array)]), None, cause);
    }
    let wrapping = vec![("indices", int64(&[0, 0, 1])), ("data", npy("|u1", "(3,)", &[200; 3]))];
    assert_malformed(changed(wrapping), None, "overflows uint8");
    assert_malformed(
        load("a.npz", zipped(&vec![("arr_0", int64(&[1]))])),
        None,
        "`format` is missing",
    );
    assert_malformed(load("a.npz", REAL), None, "zip archive");
}

#[test]
fn a_changed_value_fails_the_checksum() {
    let mut bytes = std::fs::read(fixture("coo.npz")).unwrap();
    let value = bytes.windows(8).position(|window| window == 3f64.to_le_bytes()).unwrap();
    bytes[value] ^= 1;
    assert_malformed(load("a.npz", bytes), None, "damaged");
}

#[test]
fn hostile_array_headers_are_refused() {
    let nested = format!("{}{}", "[".repeat(30_000), "]".repeat(30_000));
    for (descr, shape, cause) in [
        ("<f8", &nested[..], "not a plain array"),
        ("<f8", "(9223372036854775807, 9223372036854775807)", "has shape"),
        ("<f8", "(99999999999999999999999,)", "not a plain array"),
        ("<U9223372036854775807", "(3,)", "NumPy type"),
        ("<é8", "(3,)", "NumPy type"),
        ("", "(3,)", "NumPy type"),
    ] {
        assert_malformed(changed(vec![("data", npy(descr, shape, &[0; 24]))]), None, cause);
    }
}

#[test]
fn what_follows_the_last_offset_is_ignored() {
    let padded = |changes: Arrays| {
        let mut arrays = vec![("indices", int64(&[0, 2, -99]))];
        arrays.extend(changes);
        changed(arrays)
    };
    let two = || ("indptr", int64(&[0, 1, 2]));
    assert_holds(padded(vec![two()]), [2, 3], &[([0, 0], 7i64), ([1, 2], 8)]);
    assert_holds::<i64, 2>(padded(vec![("indptr", int64(&[0, 0, 0]))]), [2, 3], &[]);

    let unsigned = ("data", npy("<u8", "(3,)", &[7, 8, u64::MAX].map(u64::to_le_bytes).concat()));
    assert_holds(padded(vec![two(), unsigned]), [2, 3], &[([0, 0], 7i64), ([1, 2], 8)]);

    let csc = vec![two(), ("format", npy("|S3", "()", b"csc")), ("shape", int64(&[3, 2]))];
    assert_holds(padded(csc), [3, 2], &[([0, 0], 7i64), ([2, 1], 8)]);

    let vector = vec![("indptr", int64(&[0, 2])), ("shape", int64(&[3]))];
    assert_holds(padded(vector), [3], &[([0], 7i64), ([2], 8)]);

    let bsr = vec![
        two(),
        ("format", npy("|S3", "()", b"bsr")),
        ("shape", int64(&[2, 6])),
        ("data", npy("|i1", "(3, 1, 2)", &[1, 2, 3, 4, 5, 6])),
    ];
    assert_holds(padded(bsr), [2, 6], &[([0, 0], 1i8), ([0, 1], 2), ([1, 4], 3), ([1, 5], 4)]);

    assert_malformed(changed(vec![("indptr", int64(&[0, 2, 4]))]), None, "indptr[2] is 4");
    assert_malformed(changed(vec![("indptr", int64(&[0, 2, -1]))]), None, "indptr[2] is -1");
}

#[test]
fn a_fill_value_must_be_zero() {
    let filled = |descr, bytes: &[u8]| changed(vec![("fill_value", npy(descr, "()", bytes))]);
    for (descr, zero) in [("<f8", &(-0f64).to_le_bytes()[..]), ("<u2", &[0; 2]), ("|b1", &[0])] {
        assert_eq!(filled(descr, zero).unwrap().structure.pattern.nnz(), 3);
    }
    for (descr, other) in [("<f8", &f64::NAN.to_le_bytes()[..]), ("<u2", &[0, 1]), ("|b1", &[1])] {
        assert_malformed(filled(descr, other), None, "`fill_value` is not zero");
    }
}
