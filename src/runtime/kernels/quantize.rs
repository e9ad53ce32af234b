//! Floats to bytes and back, and the elementwise ops and pools on bytes.

use super::conv::{Channels, Windows};
use super::{Kernel, floats, streaming};
use crate::error::Result;
use crate::kernel::Layout;
use crate::kernel::integer::{
    Quantization, Quantized, add, dequantize, max_pool, quantize, requantize,
};
use crate::op::{NodeId, Type};
use crate::runtime::call::{Call, stored_as};
use crate::runtime::cost::{Cost, Extents};
use crate::runtime::planner::Planner;
use crate::runtime::site::Site;
use crate::runtime::step::{Routine, Step};
use crate::tensor::DType;

/// The quantizing of one element, in the arithmetic of a product.
pub const QUANTIZE_FLOPS: f64 = 4.0;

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
                site.operands[0].dtype == DType::F32 && is_quantization(&site.operands[1..])
            },
            cost: quantizing,
            build: |planner, id| planner.running(id, Elementwise::Quantize),
        },
        Kernel {
            op: "dequantize",
            accepts: |site| is_quantized(&site.operands),
            cost: streaming,
            build: |planner, id| planner.running(id, Elementwise::Dequantize),
        },
        Kernel {
            op: "requantize",
            accepts: |site| is_quantized(&site.operands) && is_quantization(&site.operands[3..]),
            cost: quantizing,
            build: |planner, id| planner.running(id, Elementwise::Requantize),
        },
        Kernel {
            op: "quantized-add",
            accepts: |site| {
                let (first, second) = site.operands.split_at(3);
                let are_alike = site.same_shape(first[0], second[0]);
                are_alike
                    && is_quantized(first)
                    && is_quantized(second)
                    && is_quantization(&second[3..])
            },
            cost: quantizing,
            build: |planner, id| {
                let floor = planner.args(id).float(8) as f32;
                planner.running(id, Elementwise::Add { floor })
            },
        },
        Kernel {
            op: "max-pool",
            accepts: has_planes_of_bytes,
            cost: |call| streaming(call) + super::conv::relayout_cost(call),
            build: |planner, id| build_pool(planner, id, Channels::First),
        },
        Kernel {
            op: "channels-last-pool",
            accepts: |site| has_planes_of_bytes(site) && site.args.text(5) == "max-pool",
            cost: streaming,
            build: |planner, id| build_pool(planner, id, Channels::Last),
        },
    ]
}

pub fn is_byte(ty: &Type) -> bool {
    matches!(ty.dtype, DType::U8 | DType::I8)
}

pub fn has_planes_of_bytes(site: &Site) -> bool {
    is_byte(site.operands[0]) && matches!(site.result.rank(), 3 | 4)
}

/// Whether some operands start with one scale and one zero point of bytes.
pub fn is_quantization(operands: &[&Type]) -> bool {
    matches!(operands, [scale, zero, ..]
        if scale.dtype == DType::F32 && is_byte(zero) && scale.rank() == 0 && zero.rank() == 0)
}

/// Whether they start with bytes, and then those.
fn is_quantized(operands: &[&Type]) -> bool {
    is_quantization(&operands[1..]) && operands[0].dtype == operands[2].dtype
}

fn quantizing(call: &Extents) -> Cost {
    Cost::step(QUANTIZE_FLOPS * call.result.count(), call.traffic())
}

/// The quantization whose scale is operand `at`, and whose zero point is the next.
pub fn quantization(call: &Call, at: usize) -> Result<Quantization> {
    Ok(Quantization {
        scale: call.dense(at)?[0],
        zero_point: call.dense(at + 1)?[0],
        signed: call.operands[at + 1].value.dtype == DType::I8,
    })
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

/// The result lies as the first operand does.
enum Elementwise {
    Quantize,
    Dequantize,
    Requantize,
    Add { floor: f32 },
}

impl Routine for Elementwise {
    fn run(&self, call: &Call, out: &mut [u8]) -> Result<Layout> {
        let order = call.order(0);
        let layout = stored_as(call.shape, &order);
        if let Self::Quantize = self {
            quantize(
                call.cpu,
                &call.dense_in(0, &order)?,
                quantization(call, 1)?,
                out,
            );
            return Ok(layout);
        }
        let first = Quantized {
            bytes: &call.dense_in(0, &order)?,
            quantization: quantization(call, 1)?,
        };
        match *self {
            Self::Add { floor } => {
                let second = Quantized {
                    bytes: &call.dense_in(3, &order)?,
                    quantization: quantization(call, 4)?,
                };
                add(
                    call.cpu,
                    [first, second],
                    floor,
                    quantization(call, 6)?,
                    out,
                );
            }
            Self::Requantize => requantize(call.cpu, first, quantization(call, 3)?, out),
            _ => dequantize(call.cpu, first, floats(out)),
        }
        Ok(layout)
    }
}

fn build_pool(planner: &Planner, id: NodeId, channels: Channels) -> Result<Step> {
    let args = planner.args(id);
    let pool = MaxPool(Windows::new(args.sizes(1), args, channels));
    Ok(Step::running("max-pool", planner.operands(id), pool))
}

struct MaxPool(Windows);

impl Routine for MaxPool {
    fn run(&self, call: &Call, out: &mut [u8]) -> Result<Layout> {
        let channels = self.0.channels;
        let bytes = call.dense_in(0, channels.storage_order(call.shape.len()))?;
        let shape = channels.arrange(&call.layout(0).shape, 1);
        let signed = call.operands[0].value.dtype == DType::I8;
        max_pool(call.cpu, &bytes, shape, signed, self.0.slides(call)?, out);
        Ok(self.0.layout(call))
    }
}
