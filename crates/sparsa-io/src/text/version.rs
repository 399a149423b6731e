//! The comment with which `save` marks its text files.
//!
//! Version 1 has no such comment. A file of version 2 states its number of entries and ends with a line
//! ending, so a cut at any byte shows.

use super::number;

/// The first word of the comments that `save` writes.
pub const TAG: &str = "sparsa:";
/// The version that `save` writes.
const VERSION: usize = 2;

/// The line that states the version, in a format whose comments start with `mark`.
pub fn version_comment(mark: char) -> String {
    format!("{mark} {TAG} version {VERSION}\n")
}

/// Whether the `words` of a comment state the version. One that cannot be read is an error.
pub fn is_version_comment<'a>(mut words: impl Iterator<Item = &'a [u8]>) -> Result<bool, String> {
    let mut follows =
        |name: &str| words.next().is_some_and(|word| word.eq_ignore_ascii_case(name.as_bytes()));
    if !(follows(TAG) && follows("version")) {
        return Ok(false);
    }
    match words.next().map(number::size).ok_or("the file is cut short")?? {
        VERSION => Ok(true),
        other => Err(format!(
            "the file has version {other}, but this release reads {VERSION}; upgrade Sparsa"
        )),
    }
}
