//! Errors that name a file.

use std::io;
use std::path::Path;

use sparsa_base::error::Error;

/// The contents of `path` are wrong, at `line` if it is text.
pub fn malformed(path: &Path, line: Option<usize>, reason: impl Into<String>) -> Error {
    Error::parse(path.display(), line, reason)
}

/// The system could not open, read or write `path`.
pub fn system(path: &Path, error: io::Error) -> Error {
    Error::io(path.display(), &error)
}

/// A read through a decompressor failed, which either the system or the data can cause.
pub fn unreadable(path: &Path, error: io::Error) -> Error {
    match error.raw_os_error() {
        Some(_) => system(path, error),
        None => malformed(path, None, format!("the file is damaged or cut short ({error})")),
    }
}

/// A piece of a file, short and printable enough for a message.
pub fn quoted(bytes: &[u8]) -> String {
    const LONGEST: usize = 48;
    let text = String::from_utf8_lossy(&bytes[..bytes.len().min(LONGEST)]);
    format!("{text:?}{}", if bytes.len() > LONGEST { "..." } else { "" })
}
