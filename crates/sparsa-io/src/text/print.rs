//! Writing entries as text that reads back exactly.

use std::io::{self, Write};
use std::ops::Range;
use std::path::Path;

use flate2::Compression;
use flate2::write::GzEncoder;
use sparsa_base::array::Input;
use sparsa_base::element::Element;
use sparsa_base::error::Result;
use sparsa_base::executor::Context;
use sparsa_base::pattern::Entries;
use sparsa_base::{memory, with_element};

use crate::fault;
use crate::replace::replace;

/// How many entries one task prints.
const TASK: usize = 1 << 13;
/// The most bytes of a number and the blank after it.
const LONGEST_FIELD: usize = 25;

/// A number with the shortest spelling from which a 64-bit reader gets the same number.
trait Print: Copy {
    fn print(self, text: &mut Vec<u8>) -> io::Result<()>;
}

impl Print for i64 {
    fn print(self, text: &mut Vec<u8>) -> io::Result<()> {
        write!(text, "{self}")
    }
}

impl Print for f64 {
    fn print(self, text: &mut Vec<u8>) -> io::Result<()> {
        match (self.is_nan(), self.is_sign_negative()) {
            (true, true) => write!(text, "-nan"),
            (true, false) => write!(text, "nan"),
            (false, _) => write!(text, "{self:?}"),
        }
    }
}

impl Print for f32 {
    fn print(self, text: &mut Vec<u8>) -> io::Result<()> {
        // Widening need not keep the sign of a NaN.
        f64::from(self).copysign(if self.is_sign_negative() { -1.0 } else { 1.0 }).print(text)
    }
}

impl<T: Print> Print for num_complex::Complex<T> {
    fn print(self, text: &mut Vec<u8>) -> io::Result<()> {
        self.re.print(text)?;
        text.push(b' ');
        self.im.print(text)
    }
}

/// Writes `header`, then a line for each of the `entries` with its element of `values`.
pub fn write(
    ctx: &Context,
    path: &Path,
    gzip: bool,
    header: &str,
    entries: &Entries,
    values: Input,
) -> Result<()> {
    let failed = |error| fault::system(path, error);
    let print = |range: Range<usize>| {
        let mut text =
            memory::reserved(range.len() * (entries.coords().len() + 2) * LONGEST_FIELD)?;
        with_element!(values.dtype(), T => lines::<T>(entries, values.as_slice()?, range, &mut text))
            .map_err(failed)?;
        Ok(text)
    };
    let fill = |sink: &mut dyn Write| {
        sink.write_all(header.as_bytes()).map_err(failed)?;
        let mut tasks = (0..entries.len()).step_by(TASK).map(|at| at..entries.len().min(at + TASK));
        while tasks.len() > 0 {
            ctx.check_interrupt()?;
            let round = tasks.by_ref().take(4 * ctx.executor.threads().clamp(1, 32));
            ctx.map(round, print)?
                .iter()
                .try_for_each(|text| sink.write_all(text))
                .map_err(failed)?;
        }
        Ok(())
    };
    replace(path, |mut file| {
        if !gzip {
            return fill(&mut file);
        }
        crate::limits::check_room_for_deflate()?;
        let mut encoder = GzEncoder::new(file, Compression::default());
        fill(&mut encoder)?;
        encoder.finish().map(drop).map_err(failed)
    })
}

fn lines<T: Element<Accumulator: Print>>(
    entries: &Entries,
    values: &[T],
    range: Range<usize>,
    text: &mut Vec<u8>,
) -> io::Result<()> {
    for entry in range {
        for coords in entries.coords() {
            write!(text, "{} ", coords.at(entry) + 1)?;
        }
        values[entry].widen().print(text)?;
        text.push(b'\n');
    }
    Ok(())
}
