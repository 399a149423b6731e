//! Adam's update rule, and a fused AdamW step on some rows of a table.

use std::convert::Infallible;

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

/// What Adam computes with: single floats in the fused kernel, and differentiable tensors in the Rust API.
#[expect(missing_docs)]
pub trait AdamOperand: Sized {
    type Scalar: Copy;
    type Error;

    fn plus(&self, other: &Self) -> Result<Self, Self::Error>;
    fn minus(&self, other: &Self) -> Result<Self, Self::Error>;
    fn times(&self, other: &Self) -> Result<Self, Self::Error>;
    fn over(&self, other: &Self) -> Result<Self, Self::Error>;
    fn root(&self) -> Result<Self, Self::Error>;
    fn scaled(&self, factor: Self::Scalar) -> Result<Self, Self::Error>;
    fn shifted(&self, term: Self::Scalar) -> Result<Self, Self::Error>;
}

macro_rules! float_operations {
    ($($name:ident($x:ident $(, $y:ident: $type:ty)?) => $result:expr;)+) => {$(
        #[inline(always)]
        fn $name(&self $(, $y: $type)?) -> Result<T, Infallible> {
            let $x = *self;
            Ok($result)
        }
    )+};
}

impl<T: Float> AdamOperand for T {
    type Scalar = T;
    type Error = Infallible;

    float_operations! {
        plus(x, y: &T) => x + *y;
        minus(x, y: &T) => x - *y;
        times(x, y: &T) => x * *y;
        over(x, y: &T) => x / *y;
        root(x) => x.sqrt();
        scaled(x, y: T) => x * y;
        shifted(x, y: T) => x + y;
    }
}

/// The coefficients of one step of Adam, with the bias corrections folded in.
#[derive(Debug, Clone, Copy)]
pub struct AdamUpdate<S> {
    rate: S,
    new_mean: S,
    old_square: S,
    new_square: S,
    correction: S,
    eps: S,
}

impl<S: Copy> AdamUpdate<S> {
    /// Updates the moving averages of the gradient and of its square, and returns what the parameter loses.
    #[inline(always)]
    pub fn apply<N: AdamOperand<Scalar = S>>(
        &self,
        gradient: &N,
        mean: &mut N,
        square: &mut N,
    ) -> Result<N, N::Error> {
        *mean = mean.plus(&gradient.minus(mean)?.scaled(self.new_mean)?)?;
        let term = gradient.scaled(self.new_square)?.times(gradient)?;
        *square = square.scaled(self.old_square)?.plus(&term)?;
        mean.scaled(self.rate)?.over(&square.root()?.scaled(self.correction)?.shifted(self.eps)?)
    }
}

impl AdamW {
    /// The coefficients of this step, without its weight decay and its direction.
    pub fn update<S>(&self, convert: impl Fn(f64) -> S) -> AdamUpdate<S> {
        let [first, second] = self.betas;
        AdamUpdate {
            rate: convert(self.lr / (1.0 - first.powf(self.step))),
            new_mean: convert(1.0 - first),
            old_square: convert(second),
            new_square: convert(1.0 - second),
            correction: convert((1.0 - second.powf(self.step)).sqrt().recip()),
            eps: convert(self.eps),
        }
    }

    /// Updates the `rows`, which increase, of a parameter and of the averages of its gradient and of the
    /// square of that. `gradient` holds those rows alone. Such rows miss every cache, so it makes one pass.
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
        let convert = |number| T::from(number).expect("a float converts to any other");
        let (width, update) = (gradient.len() / rows.len(), self.update(convert));
        let kept = convert(1.0 - self.lr * self.weight_decay);
        let sign = convert(if self.maximize { -1.0 } else { 1.0 });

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
                    let Ok(change) = update.apply(&(sign * g), mean, square);
                    *x = kept * *x - change;
                }
            });
            Ok(())
        })
        .map(drop)
    }
}
