//! A file gives a parse error, or a canonical tensor that saves and loads again unchanged.

use std::collections::BTreeMap;
use std::io::Read;

use sparsa_base::{Element, ErrorKind, with_element};
use sparsa_io::Loaded;

use super::assert_canonical;
use super::choices::Choices;
use crate::support;
use crate::support::{Arrays, REAL, fixture, listed, load, saved, zipped};

/// Matrix Market, compressed or not.
pub fn market(bytes: &[u8]) {
    let loaded = checked("a.mtx", bytes);
    let plain = || {
        let text = str::from_utf8(bytes).ok()?;
        let symmetric = text.strip_prefix(&REAL.replace("general", "symmetric"));
        let (sizes, body) = symmetric.or(text.strip_prefix(REAL))?.split_once('\n')?;
        let sizes: Vec<_> = sizes.split(' ').map(size).collect::<Option<_>>()?;
        let [rows, cols, count] = sizes[..] else { return None };
        let mut entries = plain_entries(body, 2).filter(|_| body.lines().count() == count)?;
        if symmetric.is_some() {
            (rows == cols && entries.keys().all(|at| at[0] >= at[1])).then_some(())?;
            let lower = entries.clone();
            entries.extend(lower.into_iter().map(|(at, value)| (vec![at[1], at[0]], value)));
        }
        entries.keys().all(|at| at[0] < rows && at[1] < cols).then_some(entries)
    };
    assert_reads_as(loaded, plain());
}

/// FROSTT, compressed or not.
pub fn frostt(bytes: &[u8]) {
    let loaded = checked("a.tns", bytes);
    let plain = || {
        let text = str::from_utf8(bytes).ok()?;
        let rank = text.lines().next()?.matches(' ').count();
        // A first value that counts the other lines may belong to a header.
        let first: f64 = text.lines().next()?.rsplit(' ').next()?.parse().ok()?;
        let is_plain = (1..=64).contains(&rank) && first != (text.lines().count() - 1) as f64;
        plain_entries(text, rank).filter(|_| is_plain)
    };
    assert_reads_as(loaded, plain());
}

/// A text reads the same when it is cut into gzip members, and not at all when those are cut short.
pub fn gzip(bytes: &[u8]) {
    let name = if bytes.starts_with(b"%") { "a.mtx" } else { "a.tns" };
    if bytes.is_empty() || bytes[0] == 0x1f {
        return drop(checked(name, bytes));
    }
    let choice = bytes.iter().map(|&byte| usize::from(byte)).sum::<usize>();
    let members = bytes.chunks(bytes.len().div_ceil(1 + choice % 3)).map(support::gzip);
    let packed = members.collect::<Vec<_>>().concat();
    let [plain, unpacked] = [bytes, &packed].map(|bytes| parsed(name, bytes).map(|a| contents(&a)));
    assert_eq!(plain, unpacked);
    assert!(parsed(name, &packed[..packed.len() - 1 - choice % 16]).is_none());
}

/// A zip archive.
pub fn npz(bytes: &[u8]) {
    checked("a.npz", bytes);
}

/// Edits to the arrays of an archive. Made before packing, they get past its checksums.
pub fn arrays(bytes: &[u8]) {
    const PIECES: &[&str] = &[
        "",
        "0",
        "1",
        "2",
        "4",
        ",",
        "-",
        ">",
        "u",
        "f",
        "c",
        "b",
        "True",
        "4294967296",
        "9223372036854775807",
    ];
    let mut choices = Choices(bytes);
    let name = choices.one_of(&["coo", "csr", "csc", "bsr", "cube", "dia", "vector", "uint32"]);
    let mut arrays = unzipped(&format!("{name}.npz"));
    while !choices.is_empty() {
        let which = choices.below(arrays.len());
        let array = &mut arrays[which].1;
        let start = usize::from(array[8]) + 10;
        let at = start + choices.below(array.len() - start + 1);
        match choices.below(4) {
            0 => {
                let mut header = array[10..start].trim_ascii_end().to_vec();
                let at = choices.below(header.len() + 1);
                let end = header.len().min(at + choices.below(6));
                header.splice(at..end, choices.one_of(PIECES).bytes());
                header.truncate(255);
                array[8] = header.len() as u8;
                array.splice(10..start, header);
            }
            1 => array.resize(at + choices.below(64), 0),
            kind => {
                let number = choices.number(8).to_le_bytes();
                let aligned = array[at - (at - start) % (1 << kind)..].iter_mut().take(1 << kind);
                aligned.zip(number).for_each(|(byte, new)| *byte = new);
            }
        }
    }
    npz(&zipped(&arrays));
}

fn unzipped(name: &str) -> Arrays {
    let mut zip = zip::ZipArchive::new(std::fs::File::open(fixture(name)).unwrap()).unwrap();
    let names = ["format", "shape", "data", "row", "col", "coords", "indices", "indptr", "offsets"];
    let read = |name| {
        let mut bytes = Vec::new();
        zip.by_name(&format!("{name}.npy")).ok()?.read_to_end(&mut bytes).unwrap();
        Some((name, bytes))
    };
    names.into_iter().filter_map(read).collect()
}

/// The tensor, unless the file is malformed.
fn parsed(name: &str, bytes: &[u8]) -> Option<Loaded> {
    let loaded = load(name, bytes);
    loaded
        .inspect_err(|error| assert!(matches!(error.kind(), ErrorKind::Parse { .. }), "{error}"))
        .ok()
}

/// Like [`parsed`], and checks the tensor.
fn checked(name: &str, bytes: &[u8]) -> Option<Loaded> {
    let loaded = parsed(name, bytes)?;
    assert_canonical(&loaded.structure.pattern);
    let file = with_element!(loaded.dtype, T => saved::<T>(name, &loaded.structure, loaded.values.as_slice()));
    let again = load(name, file.unwrap()).unwrap();
    assert_eq!(again.structure, loaded.structure);
    assert_eq!(contents(&again), contents(&loaded));
    Some(loaded)
}

/// The shape and the entries, printed so that NaN equals NaN and the two zeros differ.
fn contents(loaded: &Loaded) -> String {
    let entries = with_element!(loaded.dtype, T => {
        // Booleans are any byte but zero, and `.npz` is saved with no 16-bit floats.
        let widened = |(at, value)| (at, <T as Element>::widen(value));
        format!("{:?}", listed::<T>(loaded).into_iter().map(widened).collect::<Vec<_>>())
    });
    format!("{:?} {entries}", loaded.structure.shape())
}

type Plain = BTreeMap<Vec<usize>, f64>;

fn size(field: &str) -> Option<usize> {
    field.parse::<isize>().ok().filter(|_| !field.starts_with('-')).map(|size| size as usize)
}

/// What the standard library reads from lines of `rank` indices and a finite value, one space apart.
fn plain_entries(text: &str, rank: usize) -> Option<Plain> {
    let mut entries = Plain::new();
    for line in text.lines() {
        let (indices, value) = line.rsplit_once(' ')?;
        let at: Vec<_> =
            indices.split(' ').map(|at| size(at)?.checked_sub(1)).collect::<Option<_>>()?;
        let value =
            value.parse::<f64>().ok().filter(|value| value.is_finite() && at.len() == rank)?;
        entries.entry(at).and_modify(|sum| *sum += value).or_insert(value);
    }
    Some(entries)
}

fn assert_reads_as(loaded: Option<Loaded>, expected: Option<Plain>) {
    let Some(expected) = expected else { return };
    let loaded = loaded.expect("a plain file was refused");
    assert_eq!(format!("{:?}", listed::<f64>(&loaded)), format!("{:?}", Vec::from_iter(expected)));
}
