//! What the text formats share: a header, then one line of indices and a value for each entry.

mod cursor;
mod decode;
mod lines;
mod number;
mod print;
mod table;
mod version;

pub use cursor::Cursor;
pub use lines::Lines;
pub use number::size;
pub use print::write;
pub use table::{Columns, Field, Table};
pub use version::{TAG, is_version_comment, version_comment};
