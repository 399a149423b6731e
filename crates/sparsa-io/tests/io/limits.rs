//! Files that promise or unpack to too much, and loads that are stopped.

use std::sync::atomic::{AtomicUsize, Ordering};

use sparsa_base::{Context, ErrorKind};

use crate::support::*;

/// Gzip members may follow each other, so a bomb is cheap to make.
fn bomb(header: &str, piece: &str, mebibytes: usize) -> Vec<u8> {
    [gzip(header), gzip(piece.repeat((1 << 20) / piece.len())).repeat(mebibytes)].concat()
}

#[test]
fn promises_beyond_the_file_are_refused() {
    for text in [
        format!("{REAL}9 9 1000000000\n1 1 1\n"),
        format!("{REAL}9 9 9223372036854775807\n"),
        "%%MatrixMarket matrix array real general\n9223372036854775807 9223372036854775807\n1\n"
            .into(),
    ] {
        assert_malformed(load("a.mtx", &text), 2, "the file is too short");
        assert_malformed(load("a.mtx.gz", gzip(&text)), 2, "the file is too short");
    }
    for shape in ["(1000000000,)", "(9223372036854775807,)"] {
        let arrays = csr_arrays(vec![("data", npy("<f8", shape, &[0; 24]))]);
        assert_malformed(load("a.npz", zipped(&arrays)), None, "24 bytes");
    }
    let arrays = csr_arrays(vec![("shape", int64(&[i64::MAX, 3]))]);
    assert_malformed(load("a.npz", zipped(&arrays)), None, "`indptr` has shape [3]");
    let arrays = csr_arrays(vec![("data", b"\x93NUMPY\x02\0\xff\xff\xff\xff".to_vec())]);
    assert_malformed(load("a.npz", zipped(&arrays)), None, "not in NumPy's format");
}

#[test]
fn promises_of_the_zip_directory_are_refused() {
    let array = npy("<f8", "(400000000,)", &[0; 24]);
    let claimed = array.len() as u32 - 24 + 3_200_000_000;
    let mut bytes = zipped(&csr_arrays(vec![("data", array)]));
    let record = bytes.windows(4).rposition(|window| window == b"PK\x01\x02").unwrap();
    bytes[record + 24..][..4].copy_from_slice(&claimed.to_le_bytes());
    assert_malformed(load("a.npz", bytes), None, "bytes do not match");
}

#[test]
fn bombs_are_refused_without_unpacking_them() {
    let header = format!("{REAL}1 1 2\n");
    assert_malformed(load("a.mtx.gz", bomb(&header, "1 1 1\n", 1000)), 5, "more entries");
    assert_malformed(load("a.mtx.gz", bomb(&header, "1", 1000)), 3, "longer than 16 MiB");
    assert_malformed(load("a.tns.gz", bomb("#", "x", 1000)), 1, "longer than 16 MiB");
}

/// Runs again in a child process whose address space is capped.
#[cfg(target_os = "linux")]
#[test]
fn a_memory_cap_gives_errors() {
    const CHILD: &str = "SPARSA_TEST_CAPPED";
    if std::env::var_os(CHILD).is_none() {
        let output = std::process::Command::new("sh")
            .args(["-c", "ulimit -v 150000 && exec \"$@\"", "sh"])
            .arg(std::env::current_exe().unwrap())
            .args(["--test-threads=1", "limits::a_memory_cap", "limits::promises", "limits::bombs"])
            .envs([(CHILD, "1"), ("SPARSA_NUM_THREADS", "1"), ("MALLOC_ARENA_MAX", "1")])
            .output()
            .unwrap();
        assert!(String::from_utf8_lossy(&output.stdout).contains("ok. 4 passed"), "{output:?}");
        return;
    }
    let error = load("a.tns.gz", bomb("", &format!("{}\n", "1 ".repeat(64)), 1000)).unwrap_err();
    assert!(matches!(error.kind(), ErrorKind::Memory { .. }), "{error}");
}

#[test]
fn long_loads_can_be_stopped() {
    let archive = zipped(&csr_arrays(vec![]));
    for (name, bytes) in [
        ("a.mtx.gz", bomb("", "% comment\n", 1000)),
        ("a.mtx.gz", bomb(&format!("{REAL}1 1 0\n"), "% comment\n", 1000)),
        ("a.tns.gz", bomb("", "1 1\n", 1000)),
        ("a.npz", archive),
    ] {
        let polls = AtomicUsize::new(0);
        let third_poll = || polls.fetch_add(1, Ordering::Relaxed) == 2;
        let ctx = Context { interrupted: Some(&third_poll), ..Context::default() };
        assert_eq!(load_with(&ctx, name, bytes).unwrap_err().kind(), &ErrorKind::Interrupted);
    }
}

#[test]
fn failures_of_the_system_are_not_parse_errors() {
    let folder = tempfile::tempdir().unwrap();
    for name in ["a.mtx", "a.tns", "a.npz"] {
        let path = folder.path().join(name);
        let error = sparsa_io::load(&Context::default(), &path).unwrap_err();
        assert!(matches!(error.kind(), ErrorKind::Io { kind: std::io::ErrorKind::NotFound, .. }));
        std::fs::create_dir(&path).unwrap();
        let error = sparsa_io::load(&Context::default(), &path).unwrap_err();
        assert!(matches!(error.kind(), ErrorKind::Io { .. }), "{error}");
    }
}
