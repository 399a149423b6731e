//! What Matrix Market files mean, and which are refused.

use sparsa_base::element::Complex64;
use sparsa_base::executor::Pool;
use sparsa_base::{Context, Result};
use sparsa_io::Loaded;

use crate::support::*;

fn market(kind: &str, body: &str) -> Result<Loaded> {
    load("a.mtx", format!("%%MatrixMarket {kind}\n{}", body.replace('|', "\n")))
}

#[test]
fn entries_are_sorted_and_summed_and_zeros_stay() {
    let loaded = market("matrix coordinate real general", "2 3 5|2 1 4|1 3 0|2 3 1|2 1 .5|2 3 -1");
    assert_holds(loaded, [2, 3], &[([0, 2], 0.0), ([1, 0], 4.5), ([1, 2], 0.0)]);
}

#[test]
fn a_list_may_start_by_columns_and_go_on_in_any_order() {
    let loaded =
        market("matrix coordinate real general", "2 3 6|2 1 1|1 2 2|2 3 3|2 2 4|1 1 5|2 1 6");
    assert_holds(
        loaded,
        [2, 3],
        &[([0, 0], 5.), ([0, 1], 2.), ([1, 0], 7.), ([1, 1], 4.), ([1, 2], 3.)],
    );
}

#[test]
fn a_negative_zero_survives_duplicates_elsewhere() {
    let loaded = market("vector coordinate real general", "2 3|2 1|1 -0.0|2 1").unwrap();
    assert_eq!(loaded.values.as_slice::<u64>(), [(-0f64).to_bits(), 2f64.to_bits()]);
}

#[test]
fn each_field_has_its_type() {
    let one = |field, value| {
        market(&format!("matrix coordinate {field} general"), &format!("1 2 1|1 2 {value}"))
    };
    assert_holds(one("pattern", ""), [1, 2], &[([0, 1], 1.0)]);
    assert_holds(one("double", "3"), [1, 2], &[([0, 1], 3.0)]);
    assert_holds(one("integer", "-9223372036854775808"), [1, 2], &[([0, 1], i64::MIN)]);
    assert_holds(one("unsigned-integer", "9223372036854775807"), [1, 2], &[([0, 1], i64::MAX)]);
    assert_holds(one("complex", "1 -2"), [1, 2], &[([0, 1], Complex64::new(1.0, -2.0))]);
}

#[test]
fn symmetries_restore_the_other_triangle() {
    let z = Complex64::new;
    let loaded = market("matrix coordinate pattern symmetric", "3 3 3|2 1|2 3|3 3");
    let ones = [[0, 1], [1, 0], [1, 2], [2, 1], [2, 2]].map(|position| (position, 1.0));
    assert_holds(loaded, [3, 3], &ones);
    let loaded = market("matrix coordinate integer skew-symmetric", "2 2 2|1 2 5|2 2 0");
    assert_holds(loaded, [2, 2], &[([0, 1], 5i64), ([1, 0], -5), ([1, 1], 0)]);
    let loaded = market("matrix coordinate complex hermitian", "2 2 2|1 1 3 0|2 1 1 2");
    assert_holds(loaded, [2, 2], &[([0, 0], z(3., 0.)), ([0, 1], z(1., -2.)), ([1, 0], z(1., 2.))]);
    let loaded = market("matrix coordinate complex skew-symmetric", "2 2 1|2 1 1 2");
    assert_holds(loaded, [2, 2], &[([0, 1], z(-1., -2.)), ([1, 0], z(1., 2.))]);
}

#[test]
fn arrays_run_down_the_columns() {
    let square = |[a, b, c, d]: [f64; 4]| [([0, 0], a), ([0, 1], b), ([1, 0], c), ([1, 1], d)];
    assert_holds(
        market("matrix array real general", "2 2|1|2|0|4"),
        [2, 2],
        &square([1., 0., 2., 4.]),
    );
    assert_holds(
        market("matrix array real symmetric", "2 2|1|2|3"),
        [2, 2],
        &square([1., 2., 2., 3.]),
    );
    assert_holds(
        market("matrix array real skew-symmetric", "2 2|3"),
        [2, 2],
        &[([0, 1], -3.), ([1, 0], 3.)],
    );
    assert_holds(market("vector array integer general", "2|5|6"), [2], &[([0], 5i64), ([1], 6)]);
    assert_holds::<f64, 2>(
        market("matrix array real general", "0 4000000000000"),
        [0, 4000000000000],
        &[],
    );
}

#[test]
fn shapes_may_be_huge() {
    let most = i64::MAX as usize;
    let loaded =
        market("matrix coordinate real general", &format!("{most} {most} 2|{most} 1 2|1 {most} 3"));
    assert_holds(loaded, [most, most], &[([0, most - 1], 3.0), ([most - 1, 0], 2.0)]);
}

#[test]
fn errors_give_the_line_and_the_cause() {
    let real = "matrix coordinate real general";
    for (kind, body, line, cause) in [
        ("matrix coordinate real", "1 1 0", 1, "a field and a symmetry"),
        ("matrix coordinate real general lower", "1 1 0", 1, "\"lower\" follows"),
        ("tensor coordinate real general", "1 1 0", 1, "the object is \"tensor\""),
        ("matrix array pattern general", "1 1", 1, "cannot be a pattern"),
        ("matrix coordinate pattern skew-symmetric", "1 1 0", 1, "no signs"),
        ("vector coordinate real symmetric", "1 0", 1, "must be general"),
        ("matrix coordinate real symmetric", "2 3 0", 2, "square"),
        (real, "% only this|", 3, "ends before its size line"),
        (real, "2 2|1 1 1", 2, "(rows, columns, entries)"),
        (real, "2 -2 0", 2, "\"-2\" is out of range"),
        (real, "2 2 2|1 1 1|", 3, "after 1 of its 2 entries"),
        (real, "2 2 1|1 1 1||% c|2 2 2|x", 6, "more entries than the 1"),
        (real, "2 2 1|1 3 1", 3, "index 3 in field 2 is out of range for size 2"),
        (real, "2 2 1|0 1 1", 3, "count from 1"),
        (real, "2 2 1|1.5 1 1", 3, "not an integer"),
        (real, "2 2 2|1 1|1 2 2 2", 3, "must be 3, not 2"),
        (real, "2 2 1|1 1 1 1", 3, "must be 3, not 4"),
        ("matrix coordinate integer general", "1 1 1|1 1 2.5", 3, "not an integer"),
        ("vector coordinate integer general", "1 1|1 9223372036854775808", 3, "too large"),
        ("vector coordinate integer general", "1 2|1 9223372036854775807||1 1", 5, "overflows"),
        ("matrix coordinate integer symmetric", "2 2 2|2 1 9e18|2 1 9e18", 4, "overflows"),
        ("matrix array integer skew-symmetric", "2 2|-9223372036854775808", 3, "negated"),
        ("matrix coordinate real skew-symmetric", "2 2 2|2 1 1|2 2 1", 4, "must be zero"),
        ("matrix array complex hermitian", "2 2|1 0|2 2|3 1", 5, "must be real"),
        ("matrix coordinate real symmetric", "2 2 3|2 1 1|1 1 1||1 2 1", 6, "the one on line 3"),
    ] {
        assert_malformed(market(kind, body), line, cause);
    }
    assert_malformed(load("a.mtx", ""), 1, "a banner such as");
    assert_malformed(load("a.mtx", "\n2 2 0\n"), 2, "a banner such as");
}

#[test]
fn many_blocks_read_alike_on_any_number_of_threads() {
    const COUNT: usize = 60_000;
    let entry =
        |k: usize| format!("{} {} {k}\r\n{}", k % 300 + 1, k / 300 + 1, ["% c\r\n", ""][k % 2]);
    let text = format!("{REAL}300 200 {COUNT}\n{}", (0..COUNT).map(entry).collect::<String>());
    let expected: Vec<_> = (0..COUNT).map(|k| (k % 200 * 300 + k / 200) as f64).collect();
    for pool in [1, 3].map(Pool::new) {
        let ctx = Context::new(&pool);
        assert_eq!(load_with(&ctx, "a.mtx", &text).unwrap().values.as_slice::<f64>(), expected);
        let broken = text.replace(" 50000\r", " x\r").replace(" 59000\r", " y\r");
        assert_malformed(load_with(&ctx, "a.mtx", broken), 3 + 75_000, "\"x\"");
        let short = text.replace(" 60000\n", " 40000\n");
        assert_malformed(load_with(&ctx, "a.mtx", short), 3 + 60_000, "more entries");
    }
}

#[test]
fn other_programs_names_for_fields_read() {
    for field in ["float", "Float", "DOUBLE"] {
        let loaded = market(&format!("matrix coordinate {field} general"), "1 2 1|1 2 0.1");
        assert_holds(loaded, [1, 2], &[([0, 1], 0.1)]);
    }
    assert_holds(market("vector array float general", "1|0.1"), [1], &[([0], 0.1)]);
    assert_holds(market("matrix coordinate int general", "1 2 1|1 2 3"), [1, 2], &[([0, 1], 3i64)]);
}

#[test]
fn lines_that_contradict_the_banner_name_it() {
    for (kind, body, line) in [
        ("coordinate pattern", "2 2 1|1 2 0.5", 3),
        ("coordinate pattern", "2 2 2|1 2|2 2 1 0", 4),
        ("coordinate real", "2 2 1|1 2", 3),
        ("coordinate real", "2 2 1|1 2 3 4", 3),
        ("coordinate complex", "2 2 1|1 2 3", 3),
        ("coordinate real", "1 1|5", 2),
        ("array real", "2 2 1|1 2 3", 2),
    ] {
        let loaded = market(&format!("matrix {kind} general"), body);
        assert_malformed(loaded, line, &format!("according to the banner's {kind:?}"));
    }
    let loaded = market("matrix coordinate integer general", "2 2 1|1 2 0.5");
    assert_malformed(loaded, 3, "declares integer values, but \"0.5\"");
}
