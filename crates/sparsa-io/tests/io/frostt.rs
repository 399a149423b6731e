//! FROSTT files.

use crate::support::*;

#[test]
fn the_shape_is_the_smallest_that_fits() {
    let text = "# shape: unknown\n2 1 3 1.5\n\n1\t4\t1\t0\r\n2 1 3 1\n";
    assert_holds(load("a.tns", text), [2, 4, 3], &[([0, 3, 0], 0.0), ([1, 0, 2], 2.5)]);
    assert_holds(
        load("a.TNS.gz", gzip("5000000000 2")),
        [5_000_000_000],
        &[([4_999_999_999], 2.0)],
    );
}

#[test]
fn comments_give_the_shape_and_the_type() {
    let text = "# sparsa: shape 3 9\n# sparsa: values integer\n1 2 9007199254740993\n";
    assert_holds(load("a.tns", text), [3, 9], &[([0, 1], 9_007_199_254_740_993i64)]);
    assert_holds::<f64, 3>(load("a.tns", "# sparsa: shape 2 0 3"), [2, 0, 3], &[]);
    assert_holds(load("a.tns", "# sparsa: shape\n2\n3\n"), [], &[([], 5.0)]);
}

#[test]
fn errors_give_the_line_and_the_cause() {
    for (text, line, cause) in [
        ("# nothing\n", 2, "no entries"),
        ("3\n2 2 2\n", 1, "indices and a value"),
        ("1 1 1 2\n1 1 2\n", 2, "must be 4, not 3"),
        ("1 1 2\n1 0 2\n", 2, "count from 1"),
        ("# sparsa: shape 2 2\n1 3 1\n", 2, "out of range for size 2"),
        ("# sparsa: shape 2 2\n1 1 1 1\n", 2, "must be 3, not 4"),
        ("# sparsa: shape 2 x\n", 1, "not a number"),
        ("# sparsa: shape 2\n# sparsa: shape 3\n", 2, "contradicts"),
        ("# sparsa: values complex\n", 1, "real or integer"),
        (&format!("{REAL}2 2 1\n1 1 1\n"), 1, "Matrix Market"),
        (&"1 ".repeat(66), 1, "more than 64 dimensions"),
    ] {
        assert_malformed(load("a.tns", text), line, cause);
    }
}

/// The header of each program that writes one, for `count` entries.
fn headers(shape: &[usize], count: usize) -> [String; 6] {
    let rank = shape.len();
    let sizes: String = shape.iter().map(|size| format!("{size} ")).collect();
    [
        format!("{rank}\n{sizes}\n"),
        format!("{rank} {count}\n{sizes}\n"),
        format!("# extended FROSTT format\n{rank} {count}\n{sizes}\n"),
        format!("; extended FROSTT format\n{rank} {count}\n{sizes}\n"),
        format!("sptensor\n{rank}\n{sizes}\n{count}\n"),
        format!("{rank}\n{sizes}\n{count}\n"),
    ]
}

#[test]
fn headers_give_the_shape() {
    for header in headers(&[2, 3, 4], 2) {
        let loaded = load("a.tns", header + "1 1 1 0.5\n2 2 3 7\n");
        assert_holds(loaded, [2, 3, 4], &[([0, 0, 0], 0.5), ([1, 1, 2], 7.0)]);
    }
}

#[test]
fn headers_read_in_every_rank_and_among_comments() {
    for rank in [1, 2, 3, 4, 5, 64] {
        let shape: Vec<_> = (3..3 + rank).collect();
        let entries = format!("{}5\n{}7\n", "1 ".repeat(rank), "2 ".repeat(rank));
        for header in headers(&shape, 2) {
            for end in ["\n", "\r\n\r\n", " # note\n# 1 2 3\n"] {
                let text = format!("# title\n{header}{entries}").replace('\n', end);
                let loaded = load("a.tns", &text).unwrap();
                assert_eq!(loaded.structure.shape(), shape, "{text}");
                assert_eq!(listed(&loaded), [(vec![0; rank], 5.0), (vec![1; rank], 7.0)]);
            }
        }
    }
}

#[test]
fn a_header_may_straddle_two_blocks() {
    for len in (128 << 10) - 20..128 << 10 {
        let text = format!("#{}\n2 1\n3 4\n1 2 5\n", "x".repeat(len));
        assert_holds(load("a.tns", text), [3, 4], &[([0, 1], 5.0)]);
    }
}

#[test]
fn a_count_of_zero_gives_an_empty_tensor() {
    assert_holds::<f64, 1>(load("a.tns", "1 0\n5\n"), [5], &[]);
    assert_holds::<f64, 2>(load("a.tns", "# extended FROSTT format\n2 0\n3 4\n"), [3, 4], &[]);
    assert_holds::<f64, 3>(load("a.tns", "3 0\n2 3 4\n"), [2, 3, 4], &[]);
    assert_holds::<f64, 2>(load("a.tns", "sptensor\n2\n3 4\n0\n"), [3, 4], &[]);
}

#[test]
fn entries_that_resemble_a_header_stay_entries() {
    assert_holds(load("a.tns", "3 2\n"), [3], &[([2], 2.0)]);
    assert_holds(load("a.tns", "1 1\n5 2\n"), [5], &[([0], 1.0), ([4], 2.0)]);
    assert_holds(load("a.tns", "2 1\n3 4\n"), [3], &[([1], 1.0), ([2], 4.0)]);
    assert_holds(load("a.tns", "2 0\n3 4\n1 5\n"), [3], &[([0], 5.0), ([1], 0.0), ([2], 4.0)]);
    for text in ["2 0\n3 4\n", "2 0.0\n3 4\n", "# sparsa: shape 3\n2 0\n3 4\n"] {
        assert_holds(load("a.tns", text), [3], &[([1], 0.0), ([2], 4.0)]);
    }
}

#[test]
fn doubtful_and_broken_headers_are_refused() {
    for (text, line, cause) in [
        ("# extended FROSTT format\n2 1\n3 4\n", 3, "after 0 of its 1 entries"),
        ("3 2\n2 3 4\n1 1 1 5\n", 3, "after 1 of its 2 entries"),
        ("2 1\n3 4\n1 1 5\n2 2 5\n", 4, "more entries than the 1"),
        ("3 9223372036854775807\n2 3 4\n", 2, "after 0 of its"),
        ("3\n2 3 4\n1 4 1 5\n", 3, "out of range for size 3"),
        ("3\n2 3 4\n1 1 5\n", 3, "according to the header on line 1"),
        ("3\n\n2 3\n1 1 1 5\n", 3, "header of rank 3"),
        ("3 1\n2 3\n1 1 1 5\n", 2, "header of rank 3"),
        ("3\n", 2, "the shape must follow"),
        ("3\n2 -3 4\n1 1 1 5\n", 2, "in the header, \"-3\""),
        ("65\n", 1, "a rank from 1 to 64"),
        ("1,1,0.5\n", 1, "separated by spaces"),
    ] {
        assert_malformed(load("a.tns", text), line, cause);
    }
}

#[test]
fn a_first_line_that_may_be_the_shape_and_the_count_is_not_guessed() {
    let text = "4 5 2\n1 2 1.5\n4 1 -3\n";
    assert_malformed(load("a.tns", text), 1, "may be an entry, or the shape");
    let entries = [([0, 1], 1.5), ([3, 0], -3.0), ([3, 4], 2.0)];
    assert_holds(load("a.tns", format!("# sparsa: shape 4 5\n{text}")), [4, 5], &entries);
    assert_eq!(load("a.tns", text.replace("4 5", "3 5")).unwrap().structure.pattern.nnz(), 3);
}
