//! Text as editors, shells and other languages save it.

use sparsa_base::Result;
use sparsa_io::Loaded;

use crate::support::*;

const CLEAN: &str =
    "%%MatrixMarket matrix coordinate real general\n% é 🙂\n2 2 2\n1 2 1.5\n2 1 -3\n";

#[track_caller]
fn assert_clean(name: &str, contents: impl AsRef<[u8]>) {
    assert_holds(load(name, contents), [2, 2], &[([0, 1], 1.5), ([1, 0], -3.0)]);
}

fn single(field: &str, value: &str) -> Result<Loaded> {
    load("a.mtx", format!("%%MatrixMarket vector array {field} general\n1\n{value}"))
}

#[test]
fn case_blanks_and_comments_do_not_matter() {
    assert_clean("A.MTX", CLEAN.to_uppercase());
    assert_clean("a.mm", CLEAN.to_lowercase());
    assert_clean("a.mtx", CLEAN.trim_end());
    assert_clean("a.mtx", format!("\n% MatrixMarket file of ours\n# title\n{CLEAN}\x1a"));
    for end in ["\r\n", "\r", "\r\r\n", " \t\n\n  ", "\n% 1 1 1\n", " % note\n", "\t# note\n"] {
        assert_clean("a.mtx", CLEAN.replace('\n', end));
    }
    for blank in ["\t", "   ", "\u{a0}"] {
        assert_clean("a.mtx", CLEAN.replace(' ', blank));
    }
    for marks in ["%", "%% "] {
        assert_clean("a.mtx", CLEAN.replace("%%", marks));
    }
    assert_clean("a.mtx", [CLEAN.as_bytes(), b"% \xe9\xff\0\n"].concat());
    assert_clean("a.mtx", format!("{CLEAN}%{}\n", "x".repeat(300_000)));
}

#[test]
fn a_byte_order_mark_is_honoured_and_other_encodings_are_named_as_the_cause() {
    for (name, clean) in [("a.mtx", CLEAN), ("a.tns", "# é\n1 2 1.5\n2 1 -3\n")] {
        for mark in ["", "\u{feff}"] {
            let text = format!("{mark}{clean}");
            let encodings: [(Vec<u8>, bool); 5] = [
                (text.bytes().collect(), true),
                (text.encode_utf16().flat_map(u16::to_le_bytes).collect(), !mark.is_empty()),
                (text.encode_utf16().flat_map(u16::to_be_bytes).collect(), !mark.is_empty()),
                (text.chars().map(u32::from).flat_map(u32::to_le_bytes).collect(), false),
                (text.chars().map(u32::from).flat_map(u32::to_be_bytes).collect(), false),
            ];
            for (bytes, is_read) in encodings {
                for contents in [gzip(&bytes), bytes] {
                    match is_read {
                        true => assert_clean(name, contents),
                        false => assert!(
                            load(name, contents)
                                .unwrap_err()
                                .to_string()
                                .contains("the encoding is")
                        ),
                    }
                }
            }
        }
    }
    assert_malformed(load("a.tns", b"1\xa02\xa01.5\n"), 1, "the encoding is the likely cause");
}

#[test]
fn gzip_is_known_by_its_contents() {
    assert_clean("a.MTX.GZ", CLEAN);
    assert_clean("a.mtx", gzip(CLEAN));
    assert_clean("a.mtx.gz", [gzip(&CLEAN[..20]), gzip(&CLEAN[20..])].concat());
    let mut packed = gzip(CLEAN);
    assert_malformed(load("a.mtx.gz", &packed[..packed.len() - 1]), None, "cut short");
    let checksum = packed.len() - 8;
    packed[checksum] ^= 1;
    assert_malformed(load("a.mtx.gz", packed), None, "damaged");
}

#[test]
fn reals_in_every_spelling() {
    let long = format!("0.{}25D+201", "0".repeat(200));
    for (text, value) in [
        ("+1.5", 1.5),
        ("12.", 12.0),
        ("-.5E1", -5.0),
        ("1.25D+02", 125.0),
        ("-1d-1", -0.1),
        (".5Q0", 0.5),
        ("0.1234-100", 0.1234e-100),
        ("-0.0D0", -0.0),
        ("\u{2212}2", -2.0),
        ("1e-400", 0.0),
        ("4.9406564584124654D-324", 5e-324),
        (&long, 2.5),
        ("-Infinity", f64::NEG_INFINITY),
        ("+INF", f64::INFINITY),
        ("NaN", f64::NAN),
        ("-nan(ind)", -f64::NAN),
    ] {
        assert_eq!(
            single("real", text).unwrap().values.as_slice::<u64>(),
            [f64::to_bits(value)],
            "{text}"
        );
    }
}

#[test]
fn integers_may_be_spelt_as_reals() {
    for (text, value) in [
        ("+7", 7i64),
        ("-3.00", -3),
        ("1e+05", 100_000),
        ("1200e-2", 12),
        ("0e99999999999999999999", 0),
        ("9.007199254740993000e+15", 9_007_199_254_740_993),
        ("0000000000000000000000012", 12),
    ] {
        assert_holds(single("integer", text), [1], &[([0], value)]);
    }
}

#[test]
fn doubtful_numbers_are_refused() {
    for text in [
        "1,5", "1,000.5", "50%", "1.#INF", "1-2", "1e", "0x10", "1_000", "-", ".", "1.0.0", "1+2j",
        "NA",
    ] {
        assert_malformed(single("real", text), 3, "is not a number");
    }
    assert_malformed(single("real", "1e999"), 3, "too large for float64");
    assert_malformed(single("integer", "1e19"), 3, "too large for int64");
    assert_malformed(single("integer", "1e-30"), 3, "not an integer");
}

#[test]
fn integers_of_every_length_read_exactly() {
    for len in 1..=19 {
        let digits = &"1234567890123456789"[..len];
        let value: i64 = digits.parse().unwrap();
        for text in [digits.to_owned(), format!("{digits} % note\n"), format!("{digits:0>30}\n")] {
            assert_holds(single("integer", &text), [1], &[([0], value)]);
        }
    }
    for text in ["9223372036854775808", "18446744073709551617", &"9".repeat(40)] {
        assert_malformed(single("integer", text), 3, "too large for int64");
    }
}
