//! Choosing a format by the name of a file.

use std::path::Path;

use sparsa_base::error::{Error, Result};

/// A file format.
#[derive(Debug, Clone, Copy)]
pub enum FileType {
    Market { gzip: bool },
    Frostt { gzip: bool },
    Npz,
}

impl FileType {
    /// The format that the extension of `path` names, in any letter case.
    pub fn of(path: &Path) -> Result<Self> {
        let name = path.file_name().unwrap_or_default().to_string_lossy().to_ascii_lowercase();
        let stem = name.strip_suffix(".gz");
        let gzip = stem.is_some();
        match stem.unwrap_or(&name).rsplit_once('.') {
            Some((_, "mtx" | "mm")) => Ok(Self::Market { gzip }),
            Some((_, "tns")) => Ok(Self::Frostt { gzip }),
            Some((_, "npz")) if !gzip => Ok(Self::Npz),
            _ => {
                let expected = "it must end in .mtx, .mm or .tns, with or without .gz, or in .npz";
                Err(Error::value("path", format!("{path:?}"), expected))
            }
        }
    }
}
