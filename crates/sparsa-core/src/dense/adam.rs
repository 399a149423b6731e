//! A step of AdamW on some rows of a table, in place. Such rows miss every cache, so the step makes one pass.

use num_traits::Float;
use sparsa_base::error::Result;
use sparsa_base::executor::{Context, parts};
use sparsa_base::indices::Indices;
use sparsa_base::simd::prefetch::{AHEAD, prefetch_row};
use sparsa_base::simd::with_simd;

/// The settings of one step, by PyTorch's names.
#[derive(Debug, Clone, Copy)]
#[expect(missing_docs)]
pub struct AdamW {
    pub lr: f64,
    pub betas: [f64; 2],
    pub eps: f64,
    pub weight_decay: f64,
    pub maximize: bool,
    /// The number of this step, from 1.
    pub step: f64,
}

impl AdamW {
    /// Updates the `rows`, which increase, of a parameter and of the averages of its gradient and of the
    /// square of that. `gradient` holds those rows alone.
    pub fn descend<T: Float + Send + Sync>(
        &self,
        ctx: &Context,
        rows: &Indices,
        gradient: &[T],
        tables: [&mut [T]; 3],
    ) -> Result<()> {
        if gradient.is_empty() {
            return Ok(());
        }
        let ([first, second], width) = (self.betas, gradient.len() / rows.len());
        let [kept, rate, new_mean, old_square, new_square, correction, eps, sign] = [
            1.0 - self.lr * self.weight_decay,
            self.lr / (1.0 - first.powf(self.step)),
            1.0 - first,
            second,
            1.0 - second,
            (1.0 - second.powf(self.step)).sqrt().recip(),
            self.eps,
            if self.maximize { -1.0 } else { 1.0 },
        ]
        .map(|number| T::from(number).expect("a float converts to any other"));

        let tasks = ctx.split(rows.len(), 2 * gradient.len() + 64 * rows.len());
        let bound = |k: usize| if k == 0 { 0 } else { rows.at(k - 1) + 1 };
        let spans: Vec<_> = tasks.iter().map(|task| bound(task.start)..bound(task.end)).collect();
        let [xs, means, squares] = tables.map(|table| parts(table, spans.clone(), width));
        let shares = xs.zip(means.zip(squares)).map(|(x, (mean, square))| [x.1, mean.1, square.1]);
        ctx.map(tasks.into_iter().zip(shares), |(task, mut tables)| {
            let row = |k: usize| (rows.at(k) - bound(task.start)) * width;
            with_simd!(ctx.isa, _simd => for k in task.clone() {
                if k + AHEAD < task.end {
                    tables.iter().for_each(|table| prefetch_row(&table[row(k + AHEAD)..][..width]));
                }
                let [x, mean, square] = tables.each_mut().map(|table| &mut table[row(k)..][..width]);
                let averages = mean.iter_mut().zip(square);
                for ((x, &g), (mean, square)) in x.iter_mut().zip(&gradient[k * width..]).zip(averages) {
                    *mean = *mean + new_mean * (sign * g - *mean);
                    *square = old_square * *square + new_square * g * g;
                    *x = kept * *x - rate * *mean / (square.sqrt() * correction + eps);
                }
            });
            Ok(())
        })
        .map(drop)
    }
}
