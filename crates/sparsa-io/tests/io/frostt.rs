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
