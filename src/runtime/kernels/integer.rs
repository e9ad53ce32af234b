//! Quantized layers: floats to bytes, and products of bytes with the scaling that follows them.

use std::sync::Arc;

use super::epilogue::{self, Epilogue};
use super::{Kernel, floats, streaming};
use crate::error::Result;
use crate::kernel::integer::{
    ByteMatrix, ByteWeights, Quantization, multiply, multiply_scaled, quantize,
};
use crate::kernel::{Layout, View};
use crate::op::{NodeId, Type};
use crate::runtime::call::{Call, stored_as};
use crate::runtime::cost::{Cost, Extents};
use crate::runtime::planner::Planner;
use crate::runtime::site::Site;
use crate::runtime::step::{Routine, Step};
use crate::tensor::DType;

/// A product of bytes takes this share of the time of one of floats.
const BYTE_PRODUCT: f64 = 0.4;

/// The quantizing of one element, in the arithmetic of a product.
const QUANTIZE_FLOPS: f64 = 4.0;

pub fn kernels() -> Vec<Kernel> {
    let span = |op, build| Kernel {
        op,
        accepts: |site| site.operands[0].dtype == DType::F32,
        cost: streaming,
        build,
    };
    vec![
        span("dynamic-scale", |planner, id| {
            planner.running(id, Span::Scale)
        }),
        span("dynamic-zero", |planner, id| {
            planner.running(id, Span::ZeroPoint)
        }),
        Kernel {
            op: "quantize",
            accepts: |site| {
                matches!(site.operands[..], [x, scale, zero]
                    if x.dtype == DType::F32 && is_byte(zero) && scale.rank() == 0 && zero.rank() == 0)
            },
            cost: |call| Cost::step(QUANTIZE_FLOPS * call.result.count(), call.traffic()),
            build: |planner, id| planner.running(id, Quantize),
        },
        Kernel {
            op: "integer-matmul",
            accepts: multiplies_bytes,
            cost: product_cost,
            build: |planner, id| {
                let (weights, operands) = factors(planner, id)?;
                let product = Product {
                    weights,
                    scaling: None,
                };
                Ok(Step::running("integer-matmul", operands, product))
            },
        },
        Kernel {
            op: "integer-linear",
            accepts: |site| {
                multiplies_bytes(site)
                    && is_per_column(site, site.operands[4], site.result)
                    && epilogue::accepts(site)
            },
            cost: |call| product_cost(call) + epilogue::cost(call),
            build: build_scaled,
        },
    ]
}

fn is_byte(ty: &Type) -> bool {
    matches!(ty.dtype, DType::U8 | DType::I8)
}

/// Whether a tensor has one element, or one for each entry of the last axis of `wide`.
fn is_per_column(site: &Site, ty: &Type, wide: &Type) -> bool {
    (ty.count().is(1) && ty.rank() <= wide.rank()) || site.is_row_of(ty, wide)
}

fn multiplies_bytes(site: &Site) -> bool {
    let [a, b, a_zero, b_zero, ..] = site.operands[..] else {
        return false;
    };
    let fits_left = is_byte(a) && a_zero.dtype == a.dtype && a_zero.rank() == 0;
    let fits_right = is_byte(b) && b_zero.dtype == b.dtype && is_per_column(site, b_zero, b);
    fits_left && fits_right && b.rank() == 2
}

fn product_cost(call: &Extents) -> Cost {
    let flops = 2.0 * call.result.count() * call.operands[0].width();
    Cost {
        flops,
        ..Cost::step(BYTE_PRODUCT * flops, call.traffic())
    }
}

fn build_scaled(planner: &mut Planner, id: NodeId) -> Result<Step> {
    let (weights, mut operands) = factors(planner, id)?;
    let scales = operands.len();
    operands.push(planner.operand(id, 4));
    let epilogue = Epilogue::plan(planner, id, &mut operands)?;
    let name = epilogue.name("integer-matmul+scale");
    let scaling = Some(Scaling { scales, epilogue });
    Ok(Step::running(name, operands, Product { weights, scaling }))
}

/// The packed weights of a product if they are constant, and the operands that its runs still read.
fn factors(planner: &mut Planner, id: NodeId) -> Result<(Option<Arc<ByteWeights>>, Vec<NodeId>)> {
    let [inputs, weights, input_zero, weight_zeros] =
        [0, 1, 2, 3].map(|at| planner.operand(id, at));
    if !(planner.is_constant(weights) && planner.is_constant(weight_zeros)) {
        return Ok((None, vec![inputs, input_zero, weights, weight_zeros]));
    }
    let packed = planner.packed([weights, weight_zeros], |planner| {
        let values = planner.tensor_of(weights)?;
        let zeros = planner.tensor_of(weight_zeros)?;
        let matrix = matrix(
            values.bytes(),
            values.shape(),
            values.dtype(),
            zeros.bytes(),
        );
        let packed = ByteWeights::pack(planner.cpu(), matrix);
        values.release();
        Ok(packed)
    })?;
    Ok((Some(packed), vec![inputs, input_zero]))
}

/// A tensor as the matrix of all its rows.
fn matrix<'a>(
    values: &'a [u8],
    shape: &[usize],
    dtype: DType,
    zero_points: &'a [u8],
) -> ByteMatrix<'a> {
    let (&columns, rows) = shape.split_last().expect("an operand is a matrix");
    ByteMatrix {
        values,
        shape: [rows.iter().product(), columns],
        signed: dtype == DType::I8,
        zero_points,
    }
}

/// A part of the quantization with which bytes span the operand.
enum Span {
    Scale,
    ZeroPoint,
}

impl Routine for Span {
    fn run(&self, call: &Call, out: &mut [u8]) -> Result<Layout> {
        let span = Quantization::spanning(call.cpu, &call.dense_in(0, &call.order(0))?);
        match self {
            Self::Scale => floats(out)[0] = span.scale,
            Self::ZeroPoint => out[0] = span.zero_point,
        }
        Ok(Layout::dense(call.shape))
    }
}

struct Quantize;

impl Routine for Quantize {
    fn run(&self, call: &Call, out: &mut [u8]) -> Result<Layout> {
        // Signed bytes are unsigned ones with the top bit flipped, zero point included.
        let is_signed = call.operands[2].value.dtype == DType::I8;
        let flip = if is_signed { 0x80 } else { 0 };
        let quantization = Quantization {
            scale: call.dense(1)?[0],
            zero_point: call.dense::<u8>(2)?[0] ^ flip,
        };
        let order = call.order(0);
        quantize(call.cpu, &call.dense_in(0, &order)?, quantization, out);
        if is_signed {
            for byte in out {
                *byte ^= flip;
            }
        }
        Ok(stored_as(call.shape, &order))
    }
}

/// The operands are the inputs and their zero point, the weights and theirs unless they are packed,
/// and then those of the scaling.
struct Product {
    weights: Option<Arc<ByteWeights>>,
    /// Without it, the result is the integer sums.
    scaling: Option<Scaling>,
}

struct Scaling {
    /// Which operand the scales are.
    scales: usize,
    epilogue: Epilogue,
}

impl Routine for Product {
    fn run(&self, call: &Call, out: &mut [u8]) -> Result<Layout> {
        let dtype = |at: usize| call.operands[at].value.dtype;
        let packed;
        let weights = match &self.weights {
            Some(weights) => weights,
            None => {
                let values = call.dense(2)?;
                let zeros = call.dense(3)?;
                let weights = matrix(&values, &call.layout(2).shape, dtype(2), &zeros);
                packed = ByteWeights::pack(call.cpu, weights);
                &packed
            }
        };
        let values = call.dense(0)?;
        let zero = call.dense(1)?;
        let inputs = matrix(&values, &call.layout(0).shape, dtype(0), &zero);
        let Some(Scaling { scales, epilogue }) = &self.scaling else {
            multiply(call.cpu, inputs, weights, bytemuck::cast_slice_mut(out));
            return Ok(Layout::dense(call.shape));
        };
        let scales = call.view::<f32>(*scales);
        let row = scales.layout.reshaped(&[scales.layout.count()]);
        let row = row.expect("one axis holds all the scales");
        let layout = row.broadcast(&call.shape[call.shape.len() - 1..]);
        let scales = call.densify(View { layout, ..scales })?;
        epilogue.with(call, |epilogue| {
            multiply_scaled(call.cpu, inputs, weights, &scales, epilogue, floats(out));
        })?;
        Ok(Layout::dense(call.shape))
    }
}
