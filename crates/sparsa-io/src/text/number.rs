//! Numbers as programs in C, Fortran and Python print them.
//!
//! Each type has a fast path and a general one. The fast path, `plain_*`, reads the usual spelling
//! from the start of a text and returns its length too. The general one takes a whole field in any
//! spelling, and says what is wrong with it.

use crate::fault::quoted;

/// Up to 18 digits with no sign, which cannot overflow. Indices are most of a file, and `atoi_simd`
/// takes a tenth longer over them.
#[inline(always)]
pub fn plain_integer(text: &[u8]) -> Option<(i64, usize)> {
    if let Some(short) = text.first_chunk().and_then(|&bytes| short_integer(bytes)) {
        return Some(short);
    }
    let (mut value, mut len) = (0, 0);
    while let Some(digit @ b'0'..=b'9') = text.get(len).filter(|_| len < 18) {
        value = value * 10 + i64::from(digit - b'0');
        len += 1;
    }
    (len > 0).then_some((value, len))
}

/// One to seven digits, read as the bytes of one `u64`, so that no branch depends on how many
/// there are.
#[inline(always)]
fn short_integer(bytes: [u8; 8]) -> Option<(i64, usize)> {
    const EACH: u64 = u64::MAX / 0xff;
    // The byte of a digit becomes its value, and `others` marks the bytes that are 10 or more.
    let digits = u64::from_le_bytes(bytes) ^ (EACH * u64::from(b'0'));
    let others = (digits.wrapping_add(EACH * (0x80 - 10)) | digits) & (EACH * 0x80);
    let len = others.trailing_zeros() as usize / 8;
    if !(1..8).contains(&len) {
        return None;
    }
    // The shift pads to eight digits with leading zeros. Neighbours then join into numbers of two
    // digits, of four, and of eight.
    let digits = digits << (64 - 8 * len);
    let pairs = (digits.wrapping_mul(10) + (digits >> 8)) & 0x00ff_00ff_00ff_00ff;
    let fours = (pairs.wrapping_mul(100) + (pairs >> 16)) & 0x0000_ffff_0000_ffff;
    Some((i64::from(fours as u32 * 10_000 + (fours >> 32) as u32), len))
}

/// A finite number as C prints it, correctly rounded.
#[inline(always)]
pub fn plain_real(text: &[u8]) -> Option<(f64, usize)> {
    fast_float2::parse_partial::<f64, _>(text).ok().filter(|(value, _)| value.is_finite())
}

/// A number in decimal notation, cut into its parts: `-12.5D+3` has the digits `12` and `5`.
struct Decimal<'a> {
    negative: bool,
    whole: &'a [u8],
    fraction: &'a [u8],
    /// Digits, with or without a sign.
    exponent: &'a [u8],
}

fn split_sign(text: &[u8]) -> (bool, &[u8]) {
    match text {
        // The second is the minus sign of Unicode.
        [b'-', rest @ ..] | [0xe2, 0x88, 0x92, rest @ ..] => (true, rest),
        [b'+', rest @ ..] | rest => (false, rest),
    }
}

fn split_digits(text: &[u8]) -> (&[u8], &[u8]) {
    text.split_at(text.iter().take_while(|byte| byte.is_ascii_digit()).count())
}

fn append_digit(value: u64, digit: &u8) -> Option<u64> {
    value.checked_mul(10)?.checked_add(u64::from(digit - b'0'))
}

impl<'a> Decimal<'a> {
    fn parse(field: &'a [u8]) -> Option<Self> {
        let (negative, rest) = split_sign(field);
        let (whole, rest) = split_digits(rest);
        let (fraction, rest) = rest.strip_prefix(b".").map_or((&[][..], rest), split_digits);
        let exponent = match rest {
            [] => b"0",
            [b'e' | b'E' | b'd' | b'D' | b'q' | b'Q', exponent @ ..] => exponent,
            // Fortran drops the letter to make room for a third digit.
            [b'+' | b'-', _, _, _] if !fraction.is_empty() => rest,
            _ => return None,
        };
        let valid = matches!(split_digits(split_sign(exponent).1), ([_, ..], []));
        (valid && whole.len() + fraction.len() > 0).then_some(Self {
            negative,
            whole,
            fraction,
            exponent,
        })
    }

    /// The exponent, limited to a size at which every number overflows or underflows.
    fn power(&self) -> i64 {
        let (negative, digits) = split_sign(self.exponent);
        let power = digits.iter().try_fold(0, append_digit).unwrap_or(u64::MAX).min(1 << 30) as i64;
        if negative { -power } else { power }
    }

    /// The nearest float64, unless that is infinite.
    fn to_real(&self) -> Option<f64> {
        let (shrinks, digits) = split_sign(self.exponent);
        let letter: &[u8] = if shrinks { b"e-" } else { b"e" };
        let (value, _) = plain_real(&[self.whole, b".", self.fraction, letter, digits].concat())?;
        Some(if self.negative { -value } else { value })
    }

    /// Works on the digits, since a float64 would round integers above 2⁵³.
    fn to_integer(&self) -> Result<i64, &'static str> {
        let digits = || self.whole.iter().chain(self.fraction);
        let point = (self.whole.len() as i64 + self.power()).max(0) as usize;
        if digits().skip(point).any(|&digit| digit != b'0') {
            return Err("is not an integer");
        }
        // Twenty zeros overflow any number but zero.
        let padding = point.saturating_sub(self.whole.len() + self.fraction.len()).min(20);
        let mut digits = digits().take(point).chain(std::iter::repeat_n(&b'0', padding));
        let magnitude = digits.try_fold(0, append_digit).map(i128::from);
        let value = magnitude.map(|magnitude| if self.negative { -magnitude } else { magnitude });
        value.and_then(|value| value.try_into().ok()).ok_or("is too large for int64")
    }
}

fn not_a_number(field: &[u8]) -> String {
    let hint = match field.iter().any(|byte| b",;".contains(byte)) {
        true => "; separate fields with spaces, use a decimal point, and do not group digits",
        false => "",
    };
    format!("{} is not a number{hint}", quoted(field))
}

/// An integer, which may be spelt like a real number, as `3.0` and `1e+05` are.
#[cold]
pub fn integer(field: &[u8]) -> Result<i64, String> {
    let decimal = Decimal::parse(field).ok_or_else(|| not_a_number(field))?;
    decimal.to_integer().map_err(|why| format!("{} {why}", quoted(field)))
}

/// The size of a dimension, or a number of entries.
pub fn size(field: &[u8]) -> Result<usize, String> {
    let size = isize::try_from(integer(field)?).ok().and_then(|size| size.try_into().ok());
    size.ok_or_else(|| format!("{} is out of range for a size", quoted(field)))
}

/// A real number. One that would round to infinity is refused.
#[cold]
pub fn real(field: &[u8]) -> Result<f64, String> {
    if let Some(decimal) = Decimal::parse(field) {
        return decimal
            .to_real()
            .ok_or_else(|| format!("{} is too large for float64", quoted(field)));
    }
    let (negative, name) = split_sign(field);
    let is = |known: &[&str]| known.iter().any(|known| name.eq_ignore_ascii_case(known.as_bytes()));
    let value = if is(&["inf", "infinity"]) {
        f64::INFINITY
    } else if is(&["nan", "nan(ind)"]) {
        f64::NAN
    } else {
        return Err(not_a_number(field));
    };
    Ok(value.copysign(if negative { -1.0 } else { 1.0 }))
}
