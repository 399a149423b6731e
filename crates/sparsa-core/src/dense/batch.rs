//! The loop over batch axes, which broadcast in the inputs and are summed where the output lacks
//! them.

use sparsa_base::element::{Element, Scalar};
use sparsa_base::error::Result;
use sparsa_base::executor::{Context, parts};
use sparsa_base::{memory, shape};

/// Runs `body` for each member of a batch, with the index of that member in each input.
///
/// `inputs` and `output` are batch shapes that broadcast together. Along an axis where the output
/// has size 1 and the batch does not, the members' results are added in order. One member costs
/// `work`.
pub fn over_members<T: Element>(
    ctx: &Context,
    inputs: &[&[usize]],
    output: &[usize],
    work: usize,
    out: &mut [T],
    body: impl Fn(&Context, &[usize], &mut [T]) -> Result<()> + Sync,
) -> Result<()> {
    visit(ctx, inputs, output, work, out, &body)
}

type Body<'a, T> = dyn Fn(&Context, &[usize], &mut [T]) -> Result<()> + Sync + 'a;

/// The body of [`over_members`], which is compiled once for each element type and not for each
/// closure.
#[inline(never)]
fn visit<T: Element>(
    ctx: &Context,
    inputs: &[&[usize]],
    output: &[usize],
    work: usize,
    out: &mut [T],
    body: &Body<T>,
) -> Result<()> {
    if output.is_empty() && inputs.iter().all(|input| input.is_empty()) && !out.is_empty() {
        return body(ctx, &vec![0; inputs.len()], out);
    }
    let full =
        inputs.iter().try_fold(output.to_vec(), |full, input| shape::broadcast(&full, input))?;
    let output = shape::padded(output, full.len());
    let summed: Vec<_> =
        full.iter().zip(&output).map(|(&full, &kept)| if kept == 1 { full } else { 1 }).collect();
    let (members, terms) = (shape::count(&output)?, shape::count(&summed)?);
    if out.is_empty() || terms == 0 {
        out.fill(T::zeroed());
        return Ok(());
    }
    let strides: Vec<_> =
        inputs.iter().map(|input| shape::strides(&shape::padded(input, full.len()))).collect();
    let each = out.len() / members;
    // Few large members share the threads one after another; many take a thread each.
    let many = members >= 4 * ctx.executor.threads() || ctx.task_count(work) < 2;
    let total = if many { work.saturating_mul(members).saturating_mul(terms) } else { 0 };
    let ranges = ctx.split(members, total);
    let inside = if ranges.len() > 1 { ctx.serial() } else { *ctx };
    ctx.map(parts(out, ranges, each), |(range, out)| {
        let mut addend = memory::zeroed::<T>(if terms > 1 { each } else { 0 })?;
        let mut numbers = vec![0; inputs.len()];
        for (member, out) in range.zip(out.chunks_exact_mut(each)) {
            for term in 0..terms {
                for (number, strides) in numbers.iter_mut().zip(&strides) {
                    *number = shape::offset(member, &output, strides)
                        + shape::offset(term, &summed, strides);
                }
                if term == 0 {
                    body(&inside, &numbers, out)?;
                } else {
                    body(&inside, &numbers, &mut addend)?;
                    out.iter_mut()
                        .zip(&addend)
                        .for_each(|(sum, &more)| *sum = T::narrow(sum.widen().plus(more.widen())));
                }
            }
        }
        Ok(())
    })
    .map(drop)
}
