//! Reading the arrays of a zip archive without believing their sizes.

use std::fs::File;
use std::io::{self, BufReader, Read};
use std::path::Path;

use bytemuck::Pod;
use sparsa_base::element::DType;
use sparsa_base::error::{Error, Result};
use sparsa_base::executor::Context;
use sparsa_base::{memory, shape};
use zip::ZipArchive;
use zip::result::ZipError;

use super::npy;
use super::npy::{Header, Item};
use crate::fault;
use crate::limits::DEFLATE_RATIO;

/// How many bytes are unpacked between two looks at the interrupt.
const PIECE: usize = 1 << 20;

/// An open `.npz` file.
pub struct Archive<'a> {
    ctx: &'a Context<'a>,
    path: &'a Path,
    zip: ZipArchive<BufReader<File>>,
    /// The length of the file.
    stored: u64,
    /// The size of all arrays found so far, which will be in memory together.
    promised: f64,
}

/// An array whose header has been checked, but whose elements have not been read.
pub struct Member {
    name: &'static str,
    index: usize,
    pub header: Header,
    /// How many slices along the first axis are in use, unless all are. The rest is padding, which
    /// may hold anything.
    pub used: Option<usize>,
}

fn refused(path: &Path, error: ZipError) -> Error {
    match error {
        ZipError::Io(error) => fault::unreadable(path, error),
        other => {
            fault::malformed(path, None, format!("it is not a readable zip archive ({other})"))
        }
    }
}

impl<'a> Archive<'a> {
    /// Opens the archive and reads its list of members.
    pub fn open(ctx: &'a Context<'a>, path: &'a Path) -> Result<Self> {
        let failed = |error| fault::system(path, error);
        let file = File::open(path).map_err(failed)?;
        let metadata = file.metadata().map_err(failed)?;
        if metadata.is_dir() {
            return Err(failed(io::ErrorKind::IsADirectory.into()));
        }
        let zip = ZipArchive::new(BufReader::new(file)).map_err(|error| refused(path, error))?;
        Ok(Self { ctx, path, zip, stored: metadata.len(), promised: 0.0 })
    }

    /// An error in the contents.
    pub fn fault(&self, reason: impl Into<String>) -> Error {
        fault::malformed(self.path, None, reason)
    }

    fn index(&self, name: &str) -> Option<usize> {
        self.zip.index_for_name(&format!("{name}.npy"))
    }

    /// Whether there is an array of this name.
    pub fn has(&self, name: &str) -> bool {
        self.index(name).is_some()
    }

    /// The array `name`. It must have the `sizes` given, where `None` stands for any.
    pub fn member(&mut self, name: &'static str, sizes: &[Option<usize>]) -> Result<Member> {
        let path = self.path;
        let wrong = |why: &str| fault::malformed(path, None, format!("the array `{name}` {why}"));
        let missing = || wrong("is missing, so this is not a sparse array as SciPy saves it");
        let index = self.index(name).ok_or_else(missing)?;
        crate::limits::check_room_for_deflate()?;
        let entry = self.zip.by_index(index).map_err(|error| refused(path, error))?;
        // The directory's sizes are claims too, so they are capped by what the file can unpack to.
        let most = entry.compressed_size().min(self.stored).saturating_mul(DEFLATE_RATIO);
        let size = entry.size().min(most);
        let mut entry = entry.take(size);
        let dictionary =
            npy::read_dictionary(&mut entry).map_err(|e| fault::unreadable(path, e))?;
        let dictionary = dictionary.ok_or_else(|| wrong("is not in NumPy's format"))?;
        let header = Header::parse(&dictionary).map_err(|why| wrong(&why))?;

        let found = &header.shape;
        let agree = |(needed, found): (&Option<usize>, &usize)| needed.is_none_or(|n| n == *found);
        if found.len() != sizes.len() || !sizes.iter().zip(found).all(agree) {
            let sizes: Vec<_> =
                sizes.iter().map(|size| size.map_or("any".into(), |n| n.to_string())).collect();
            return Err(wrong(&format!(
                "has shape {found:?}, but [{}] is needed",
                sizes.join(", ")
            )));
        }
        let bytes =
            shape::count(found).ok().and_then(|count| count.checked_mul(header.item.size()));
        let held = entry.limit();
        if bytes.map(|bytes| bytes as u64) != Some(held) {
            return Err(wrong(&format!(
                "has shape {found:?}, which its {held} bytes do not match"
            )));
        }
        self.promised += held as f64;
        // Twice the size, since the tensor is built as a copy of the arrays.
        memory::check(self.promised, 2)?;
        Ok(Member { name, index, header, used: None })
    }

    /// The elements in row-major order. `T` has the size of one, or is `u8` for a string. Memory is
    /// taken only as the data arrives.
    pub fn elements<T: Pod>(&mut self, member: &Member) -> Result<Vec<T>> {
        let (path, header) = (self.path, &member.header);
        let damaged = |error| fault::unreadable(path, error);
        crate::limits::check_room_for_deflate()?;
        let mut entry = self.zip.by_index(member.index).map_err(|error| refused(path, error))?;
        npy::read_dictionary(&mut entry).map_err(damaged)?;
        let count = shape::count(&header.shape)? * header.item.size() / size_of::<T>();
        let mut items = Vec::<T>::new();
        while items.len() < count {
            self.ctx.check_interrupt()?;
            let (start, more) = (items.len(), (count - items.len()).min(PIECE / size_of::<T>()));
            memory::reserve(&mut items, more)?;
            items.resize(start + more, T::zeroed());
            entry.read_exact(bytemuck::cast_slice_mut(&mut items[start..])).map_err(damaged)?;
        }
        // `zip` verifies the checksum only when a read reaches the end of the member.
        if entry.read(&mut [0]).map_err(damaged)? != 0 {
            return Err(damaged(io::Error::other("an array is longer than its shape")));
        }
        if header.swapped {
            let parts = if matches!(header.item, Item::Number(dtype) if dtype.is_complex()) {
                2
            } else {
                1
            };
            let bytes = bytemuck::cast_slice_mut::<T, u8>(&mut items);
            bytes.chunks_exact_mut(size_of::<T>() / parts).for_each(<[u8]>::reverse);
        }
        if header.column_major && header.shape.len() > 1 {
            items = row_major(&items, &header.shape)?;
        }
        if let Some(used) = member.used.filter(|&used| used < header.shape[0]) {
            items.truncate(count / header.shape[0] * used);
        }
        Ok(items)
    }

    /// The elements of an array of any integer type.
    pub fn integers(&mut self, member: &Member) -> Result<Vec<i64>> {
        match member.header.item {
            Item::Number(DType::I64) => self.elements(member),
            Item::Number(DType::I32) => self.widened::<i32>(member),
            Item::Number(DType::I16) => self.widened::<i16>(member),
            Item::Number(DType::I8) => self.widened::<i8>(member),
            Item::Number(DType::U8) => self.widened::<u8>(member),
            Item::Unsigned(2) => self.widened::<u16>(member),
            Item::Unsigned(4) => self.widened::<u32>(member),
            Item::Unsigned(_) => {
                let values = self.elements::<i64>(member)?;
                let Some(&large) = values.iter().find(|&&value| value < 0) else {
                    return Ok(values);
                };
                let (name, large) = (member.name, large as u64);
                Err(self.fault(format!(
                    "the array `{name}` holds {large}, which is too large for int64"
                )))
            }
            // NumPy gives an empty list a floating type.
            _ if member.header.shape.contains(&0) => Ok(Vec::new()),
            _ => Err(self.fault(format!("the array `{}` does not hold integers", member.name))),
        }
    }

    fn widened<T: Pod + Into<i64>>(&mut self, member: &Member) -> Result<Vec<i64>> {
        let narrow = self.elements::<T>(member)?;
        let mut wide = memory::reserved(narrow.len())?;
        wide.extend(narrow.into_iter().map(T::into));
        Ok(wide)
    }
}

fn row_major<T: Copy>(items: &[T], shape: &[usize]) -> Result<Vec<T>> {
    let mut strides = shape::strides(&shape.iter().rev().copied().collect::<Vec<_>>());
    strides.reverse();
    let mut ordered = memory::reserved(items.len())?;
    ordered.extend((0..items.len()).map(|flat| items[shape::offset(flat, shape, &strides)]));
    Ok(ordered)
}
