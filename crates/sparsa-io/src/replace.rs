//! Writing a file so that a failure leaves the old one whole.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use sparsa_base::error::Result;

use super::fault;

/// Has `fill` write a new file beside `path`, and renames that to `path` once it is on disk.
/// Symbolic links and permissions stay.
pub fn replace(path: &Path, fill: impl FnOnce(&File) -> Result<()>) -> Result<()> {
    let failed = |error| fault::system(path, error);
    // Opening the old file changes nothing, but tells whether it may be overwritten.
    let permissions = match File::options().write(true).open(path) {
        Ok(old) => match old.metadata().map_err(failed)? {
            metadata if metadata.is_file() => Some(metadata.permissions()),
            _pipe_or_device => return fill(&old),
        },
        Err(error) if error.kind() == io::ErrorKind::NotFound => None,
        Err(error) => return Err(failed(error)),
    };
    let target = link_target(path);
    let folder = target.parent().unwrap_or(Path::new(""));
    let draft =
        tempfile::Builder::new().prefix(".sparsa-").make_in(folder, |name| File::create_new(name));
    let draft = draft.map_err(failed)?;
    if let Some(permissions) = permissions {
        // Some file systems have no permissions to set.
        draft.as_file().set_permissions(permissions).ok();
    }
    fill(draft.as_file())?;
    draft.as_file().sync_all().map_err(failed)?;
    draft.persist(target).map(drop).map_err(|refusal| failed(refusal.error))
}

/// Where the symbolic links that start at `path` end, whether or not a file is there.
fn link_target(path: &Path) -> PathBuf {
    const MOST_LINKS: usize = 64;
    let follow = |link: &PathBuf| Some(link.parent()?.join(fs::read_link(link).ok()?));
    let chain = std::iter::successors(Some(path.to_owned()), follow);
    chain.take(MOST_LINKS).last().unwrap_or_default()
}
