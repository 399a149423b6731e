//! Convolutions and pooling.

use sparsa_base::error::Result;
use sparsa_base::structure::{Operand, Structure};
use sparsa_core::ops::conv::{self, Filter, Window};

use crate::declaration::{dense, operations};
use crate::shape_rules::leading;

fn filter<'a>(x: &'a Structure, weight: &'a [usize], bias: &'a [Operand]) -> Result<Filter<'a>> {
    Ok(Filter { x, weight, bias: bias.first().map(|own| dense(own, "bias")).transpose()? })
}

operations! { |ctx|
    "conv" [x: sparse, weight: dense, bias @ ..] (stride: Vec<usize>, padding: Vec<usize>, dilation: Vec<usize>) {
        plan: {
            let window = Window { stride: &stride, padding: &padding, dilation: &dilation };
            conv::conv(ctx, filter(x, weight, bias)?, window, false)
        },
    }
    "submanifold_conv" [x: sparse, weight: dense, bias @ ..] (
        stride: Vec<usize>,
        padding: Vec<usize>,
        dilation: Vec<usize>,
    ) {
        plan: {
            let window = Window { stride: &stride, padding: &padding, dilation: &dilation };
            conv::conv(ctx, filter(x, weight, bias)?, window, true)
        },
        shape: [leading(x, 1), &weight[..1]].concat(),
        properties: [keeps_error_name],
    }
    "conv_transpose" [x: sparse, weight: dense, bias @ ..] (
        stride: Vec<usize>,
        padding: Vec<usize>,
        dilation: Vec<usize>,
        output_padding: Vec<usize>,
    ) {
        plan: {
            let window = Window { stride: &stride, padding: &padding, dilation: &dilation };
            conv::conv_transpose(ctx, filter(x, weight, bias)?, window, &output_padding, None)
        },
    }
    "masked_conv_transpose" [x: sparse, weight: dense, bias @ .., mask: sparse] (
        stride: Vec<usize>,
        padding: Vec<usize>,
        dilation: Vec<usize>,
        output_padding: Vec<usize>,
    ) {
        plan: {
            let window = Window { stride: &stride, padding: &padding, dilation: &dilation };
            conv::conv_transpose(ctx, filter(x, weight, bias)?, window, &output_padding, Some(mask))
        },
        properties: [keeps_error_name],
    }
    "max_pool" [x: sparse] (kernel_size: Vec<usize>, stride: Vec<usize>, padding: Vec<usize>) {
        plan: {
            let window = Window { stride: &stride, padding: &padding, dilation: &[1] };
            conv::max_pool(ctx, x, &kernel_size, window)
        },
    }
}
