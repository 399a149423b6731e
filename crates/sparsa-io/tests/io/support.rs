//! Files in temporary folders, and tensors in a form that compares.

use std::io::{Cursor, Write};
use std::path::{Path, PathBuf};

use sparsa_base::pattern::{Entries, IndexSlice};
use sparsa_base::{Context, Element, ErrorKind, Format, Input, Pattern, Result, Structure};
use sparsa_io::Loaded;

pub const REAL: &str = "%%MatrixMarket matrix coordinate real general\n";

pub fn fixture(name: &str) -> PathBuf {
    Path::new(crate::FIXTURES).join(name)
}

pub fn load_with(ctx: &Context, name: &str, contents: impl AsRef<[u8]>) -> Result<Loaded> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join(name);
    std::fs::write(&path, contents).unwrap();
    sparsa_io::load(ctx, &path)
}

pub fn load(name: &str, contents: impl AsRef<[u8]>) -> Result<Loaded> {
    load_with(&Context::default(), name, contents)
}

/// The contents of the file that `save` writes.
pub fn saved<T: Element>(name: &str, structure: &Structure, values: &[T]) -> Result<Vec<u8>> {
    let folder = tempfile::tempdir().unwrap();
    let (path, shape) = (folder.path().join(name), structure.values_shape());
    sparsa_io::save(&Context::default(), &path, structure, Input::new(values, &shape)?)?;
    Ok(std::fs::read(path).unwrap())
}

pub fn pattern(shape: &[usize], positions: &[Vec<usize>], format: impl Into<Format>) -> Pattern {
    let along = |dim| positions.iter().map(|position| position[dim]).collect();
    let coords: Vec<Vec<usize>> = (0..shape.len()).map(along).collect();
    let slices: Vec<_> = coords.iter().map(|coords| IndexSlice::Usize(coords)).collect();
    let entries = Entries::validate(&Context::alone(), shape, &slices, positions.len()).unwrap();
    Pattern::from_entries(&Context::default(), &entries, format.into()).unwrap().0
}

pub fn positions(pattern: &Pattern) -> Vec<Vec<usize>> {
    let entries = pattern.entries(&Context::alone()).unwrap();
    (0..entries.len()).map(|k| entries.coords().iter().map(|along| along.at(k)).collect()).collect()
}

/// Each stored position with its value, in the order of the values.
pub fn listed<T: Element>(loaded: &Loaded) -> Vec<(Vec<usize>, T)> {
    assert_eq!(loaded.dtype, T::DTYPE);
    let (positions, values) = (positions(&loaded.structure.pattern), loaded.values.as_slice::<T>());
    assert_eq!(positions.len(), values.len());
    positions.into_iter().zip(values.iter().copied()).collect()
}

#[track_caller]
pub fn assert_holds<T: Element, const N: usize>(
    loaded: Result<Loaded>,
    shape: [usize; N],
    entries: &[([usize; N], T)],
) {
    let loaded = loaded.unwrap();
    assert_eq!(loaded.structure.shape(), shape);
    let entries: Vec<_> = entries.iter().map(|entry| (entry.0.to_vec(), entry.1)).collect();
    assert_eq!(listed::<T>(&loaded), entries);
}

#[track_caller]
pub fn assert_malformed(loaded: Result<Loaded>, at: impl Into<Option<usize>>, cause: &str) {
    let error = loaded.unwrap_err();
    let ErrorKind::Parse { line, reason, .. } = error.kind() else { panic!("{error:?}") };
    assert!(*line == at.into() && reason.contains(cause), "expected {cause:?}, found {error}");
    assert_eq!(error.operation(), "load");
}

pub fn gzip(contents: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(contents.as_ref()).unwrap();
    encoder.finish().unwrap()
}

/// A NumPy array whose header need not agree with its `data`.
pub fn npy(descr: &str, shape: &str, data: &[u8]) -> Vec<u8> {
    let header = format!("{{'descr': '{descr}', 'fortran_order': False, 'shape': {shape}, }}\n");
    [b"\x93NUMPY\x01\0", &(header.len() as u16).to_le_bytes()[..], header.as_bytes(), data].concat()
}

pub fn int64(values: &[i64]) -> Vec<u8> {
    let bytes: Vec<_> = values.iter().flat_map(|value| value.to_le_bytes()).collect();
    npy("<i8", &format!("({},)", values.len()), &bytes)
}

pub type Arrays = Vec<(&'static str, Vec<u8>)>;

/// The arrays of a 2 × 3 CSR matrix with three entries, some of them replaced by `changes`.
pub fn csr_arrays(changes: Arrays) -> Arrays {
    let mut arrays = vec![
        ("format", npy("|S3", "()", b"csr")),
        ("shape", int64(&[2, 3])),
        ("indptr", int64(&[0, 2, 3])),
        ("indices", int64(&[0, 2, 1])),
        ("data", int64(&[7, 8, 9])),
    ];
    arrays.retain(|array| changes.iter().all(|change| change.0 != array.0));
    [arrays, changes].concat()
}

pub fn zipped(arrays: &Arrays) -> Vec<u8> {
    let mut zip = zip::ZipWriter::new(Cursor::new(Vec::new()));
    for (name, bytes) in arrays {
        zip.start_file(format!("{name}.npy"), zip::write::SimpleFileOptions::default()).unwrap();
        zip.write_all(bytes).unwrap();
    }
    zip.finish().unwrap().into_inner()
}
