//! Writing the arrays that `scipy.sparse.load_npz` expects.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;

use sparsa_base::array::{Input, Output};
use sparsa_base::element::{DType, Element, Flag, bf16, f16};
use sparsa_base::error::{Error, Result};
use sparsa_base::executor::Context;
use sparsa_base::indices::Indices;
use sparsa_base::memory::Buffer;
use sparsa_base::pattern::{Format, Layout, Pattern};
use sparsa_base::structure::Structure;
use sparsa_base::{memory, shape, with_element};
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipWriter};

use super::npy;
use super::npy::Item;
use crate::replace::replace;
use crate::{fault, flatten};

/// How many elements are packed between two looks at the interrupt.
const PIECE: usize = 1 << 16;

/// Writes a plain compressed matrix in its layout, except BSC as BSR, and anything else as COO.
pub fn write(ctx: &Context, path: &Path, structure: &Structure, values: Input) -> Result<()> {
    let (shape, pattern) = (structure.shape(), &structure.pattern);
    if shape.is_empty() {
        return Err(Error::shape("the tensor", &shape, ".npz needs a dimension; use .tns"));
    }
    let largest = shape.iter().copied().fold(shape::count(values.shape())?, usize::max);
    replace(path, |file| {
        let zip = ZipWriter::new(BufWriter::new(file));
        let mut writer = Writer { ctx, path, zip, narrow: i32::try_from(largest).is_ok() };
        match pattern.layout() {
            Layout::Coo => writer.coordinates(structure, values)?,
            _ if shape.len() > 2 => writer.coordinates(structure, values)?,
            Layout::Bsc => writer.blocks_by_row(pattern, values)?,
            _ => writer.compressed(pattern, values)?,
        }
        writer.array("shape", &[shape.len()], shape.iter().map(|&size| size as i64))?;
        writer.array("_is_array", &[], [Flag(1)].into_iter())?;
        let finished = writer.zip.finish().map_err(Into::into).and_then(|mut rest| rest.flush());
        finished.map_err(|error| fault::system(path, error))
    })
}

struct Writer<'a> {
    ctx: &'a Context<'a>,
    path: &'a Path,
    zip: ZipWriter<BufWriter<&'a File>>,
    /// Whether SciPy would keep the indices in 32 bits.
    narrow: bool,
}

impl Writer<'_> {
    fn coordinates(&mut self, structure: &Structure, values: Input) -> Result<()> {
        let entries = flatten::entries(self.ctx, structure)?;
        let len = entries.len();
        match entries.coords() {
            // Older versions of SciPy know only these names.
            [rows, cols] => {
                self.indices("row", &[len], rows.iter())?;
                self.indices("col", &[len], cols.iter())?;
            }
            all => self.indices("coords", &[all.len(), len], all.iter().flat_map(Indices::iter))?,
        }
        self.data(Layout::Coo, &[len], values)
    }

    fn compressed(&mut self, pattern: &Pattern, values: Input) -> Result<()> {
        let lanes = pattern.compressed(pattern.layout().is_by_column())?;
        self.indices("indices", &[lanes.len()], lanes.indices().iter())?;
        self.indices("indptr", &[lanes.offsets().len()], lanes.offsets().iter())?;
        self.data(pattern.layout(), values.shape(), values)
    }

    fn blocks_by_row(&mut self, pattern: &Pattern, values: Input) -> Result<()> {
        let format = Format::new(Layout::Bsr, pattern.blocksize())?;
        let (pattern, remap) =
            Pattern::from_entries(self.ctx, &pattern.entries(self.ctx)?, format)?;
        let (dtype, shape) = (values.dtype(), values.shape());
        let mut moved = Buffer::new(pattern.nnz(), dtype.size())?;
        remap.run(
            self.ctx,
            1,
            1,
            values,
            Output::from_bytes(dtype, shape, moved.as_mut_slice())?,
        )?;
        self.compressed(&pattern, Input::from_bytes(dtype, shape, moved.as_slice())?)
    }

    fn indices(
        &mut self,
        name: &str,
        shape: &[usize],
        indices: impl Iterator<Item = usize>,
    ) -> Result<()> {
        if self.narrow {
            self.array(name, shape, indices.map(|index| index as i32))
        } else {
            self.array(name, shape, indices.map(|index| index as i64))
        }
    }

    fn data(&mut self, layout: Layout, shape: &[usize], values: Input) -> Result<()> {
        self.start("format", Item::Text(layout.name().len()), &[])?;
        self.put(layout.name().as_bytes())?;
        match values.dtype() {
            // SciPy's sparse arrays have no 16-bit floats.
            DType::F16 => {
                self.array("data", shape, values.as_slice::<f16>()?.iter().map(|v| v.widen()))
            }
            DType::BF16 => {
                self.array("data", shape, values.as_slice::<bf16>()?.iter().map(|v| v.widen()))
            }
            dtype => {
                with_element!(dtype, T => self.array("data", shape, values.as_slice::<T>()?.iter().copied()))
            }
        }
    }

    fn array<T: Element>(
        &mut self,
        name: &str,
        shape: &[usize],
        mut items: impl Iterator<Item = T>,
    ) -> Result<()> {
        self.start(name, Item::Number(T::DTYPE), shape)?;
        let mut piece = memory::reserved(PIECE)?;
        loop {
            self.ctx.check_interrupt()?;
            piece.clear();
            piece.extend(items.by_ref().take(PIECE));
            self.put(bytemuck::cast_slice(&piece))?;
            if piece.len() < PIECE {
                return Ok(());
            }
        }
    }

    fn start(&mut self, name: &str, item: Item, shape: &[usize]) -> Result<()> {
        // A member of 4 GiB needs ZIP64, which must be chosen before writing. Deflate can make data
        // longer, so the switch is at half of that.
        let large = shape::volume(shape) * item.size() as f64 > f64::from(i32::MAX);
        let options = SimpleFileOptions::default().compression_method(CompressionMethod::Deflated);
        crate::limits::check_room_for_deflate()?;
        let started = self.zip.start_file(format!("{name}.npy"), options.large_file(large));
        started.map_err(|error| fault::system(self.path, error.into()))?;
        npy::write_header(&mut self.zip, item, shape)
            .map_err(|error| fault::system(self.path, error))
    }

    fn put(&mut self, bytes: &[u8]) -> Result<()> {
        self.zip.write_all(bytes).map_err(|error| fault::system(self.path, error))
    }
}
