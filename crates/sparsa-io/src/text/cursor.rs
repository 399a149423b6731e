//! Splitting lines into fields.

use super::number;

/// A place in a run of whole lines.
#[derive(Clone, Copy)]
pub struct Cursor<'a> {
    rest: &'a [u8],
}

/// Lines end in a line feed, a carriage return, or both.
#[inline(always)]
pub fn is_line_end(byte: u8) -> bool {
    matches!(byte, b'\n' | b'\r')
}

/// What follows the blank that starts `text`, if one does.
#[inline(always)]
fn after_blank(text: &[u8]) -> Option<&[u8]> {
    match text {
        [b'!'..=b'~', ..] => None,
        // The last three are the vertical tab, the form feed and the end-of-file mark of DOS.
        [b' ' | b'\t' | 0x0b | 0x0c | 0x1a, rest @ ..] => Some(rest),
        // The no-break space of text pasted from a web page, and the byte order mark.
        [0xc2, 0xa0, rest @ ..] | [0xef, 0xbb, 0xbf, rest @ ..] => Some(rest),
        _ => None,
    }
}

#[inline(always)]
fn ends_field(text: &[u8]) -> bool {
    text.first().is_none_or(|&byte| is_line_end(byte)) || after_blank(text).is_some()
}

impl<'a> Cursor<'a> {
    /// The start of `text`.
    pub fn new(text: &'a [u8]) -> Self {
        Self { rest: text }
    }

    /// How many bytes are left, in all lines.
    pub fn remaining(&self) -> usize {
        self.rest.len()
    }

    /// Skips blanks, and says whether a field follows in this line, rather than a comment or
    /// nothing. A comment starts only where a field could: `50%` is not 50.
    #[inline(always)]
    pub fn has_field(&mut self) -> bool {
        while let Some(rest) = after_blank(self.rest) {
            self.rest = rest;
        }
        self.rest.first().is_some_and(|&byte| !is_line_end(byte) && !matches!(byte, b'%' | b'#'))
    }

    /// Enters the comment that follows, and returns the marks that open it, such as `%%`.
    pub fn enter_comment(&mut self) -> &'a [u8] {
        self.has_field();
        self.take(self.rest.iter().take_while(|byte| matches!(byte, b'%' | b'#')).count())
    }

    /// Moves to the start of the next line.
    #[inline(always)]
    pub fn next_line(&mut self) {
        let end = self.rest.iter().position(|&byte| is_line_end(byte));
        self.rest = match &self.rest[end.unwrap_or(self.rest.len())..] {
            [b'\r', b'\n', rest @ ..] | [_, rest @ ..] => rest,
            [] => &[],
        };
    }

    #[inline(always)]
    fn take(&mut self, len: usize) -> &'a [u8] {
        let (taken, rest) = self.rest.split_at(len);
        self.rest = rest;
        taken
    }

    /// Takes the text up to the next blank or the end of the line.
    pub fn word(&mut self) -> &'a [u8] {
        self.take((0..self.rest.len()).take_while(|&at| !ends_field(&self.rest[at..])).count())
    }

    /// The fields that are left in this line.
    pub fn fields(mut self) -> impl Iterator<Item = &'a [u8]> {
        std::iter::from_fn(move || self.has_field().then(|| self.word()))
    }

    /// The lines from here on that are neither blank nor comments.
    pub fn filled_lines(mut self) -> impl Iterator<Item = Self> {
        let lines = std::iter::from_fn(move || {
            let line = self;
            self.next_line();
            (line.remaining() > 0).then_some(line)
        });
        lines.filter(|line| line.fields().next().is_some())
    }

    /// Takes the field that starts here as an integer.
    #[inline(always)]
    pub fn integer(&mut self) -> Result<i64, String> {
        self.number(number::plain_integer(self.rest), number::integer)
    }

    /// Takes the field that starts here as a real number.
    #[inline(always)]
    pub fn real(&mut self) -> Result<f64, String> {
        self.number(number::plain_real(self.rest), number::real)
    }

    /// Takes a field as a number. `plain` is what the fast path read, and its length; unless that
    /// covers the whole field, `general` reads the field again.
    #[inline(always)]
    fn number<T>(
        &mut self,
        plain: Option<(T, usize)>,
        general: fn(&[u8]) -> Result<T, String>,
    ) -> Result<T, String> {
        match plain {
            Some((value, len)) if ends_field(&self.rest[len..]) => {
                self.take(len);
                Ok(value)
            }
            _ => general(self.word()),
        }
    }
}
