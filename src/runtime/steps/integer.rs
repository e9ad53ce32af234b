//! Quantized layers: floats to bytes, and products of bytes with the scaling that follows them.

use super::tail::{Finish, Tail};
use super::{Call, Kernel, Kind, Planner, Step, floats};
use crate::error::Result;
use crate::graph::Graph;
use crate::kernel::integer::{
    ByteMatrix, ByteWeights, Quantization, multiply, multiply_scaled, quantize,
};
use crate::kernel::{Axes, Layout, View};
use crate::lang::{Node, Op};
use crate::op::{NodeId, Type};
use crate::runtime::call::{storage_order, stored_as};
use crate::tensor::DType;

pub const KIND: Kind = Kind {
    keeps,
    features,
    ..Kind::new(plan)
};

fn is_byte(ty: &Type) -> bool {
    matches!(ty.dtype, DType::U8 | DType::I8)
}

/// Whether a tensor has one element, or one for each entry of the last axis of `wide`.
fn is_per_column(ty: &Type, wide: &Type) -> bool {
    let fits = ty.count().is(1) || ty.shape.last() == wide.shape.last();
    fits && ty.rank() <= wide.rank() && ty.shape.iter().rev().skip(1).all(|size| size.is(1))
}

fn keeps(graph: &Graph, node: &Node) -> bool {
    let types = node
        .args()
        .operands()
        .into_iter()
        .filter_map(|id| graph.ty(id))
        .collect::<Vec<_>>();
    has_byte_kernel(&node.op, &types)
}

/// Whether `op` is a composite on quantized tensors that has a kernel for operands of these types.
pub fn has_byte_kernel(op: &Op, types: &[&Type]) -> bool {
    match op.builtin_name() {
        Some("dynamic-scale" | "dynamic-zero") => matches!(types, [x] if x.dtype == DType::F32),
        Some("quantize") => matches!(types, [x, scale, zero]
            if x.dtype == DType::F32 && is_byte(zero) && scale.rank() == 0 && zero.rank() == 0),
        Some("integer-matmul") => matches!(types, [a, b, a_zero, b_zero]
            if is_byte(a) && is_byte(b) && (a_zero.dtype, b_zero.dtype) == (a.dtype, b.dtype)
                && a.rank() >= 2 && b.rank() == 2 && a_zero.rank() == 0 && is_per_column(b_zero, b)),
        _ => false,
    }
}

/// The product and the scales, if a node converts a product to floats and scales its columns.
fn scaled_product(planner: &Planner, id: NodeId) -> Option<(NodeId, NodeId)> {
    let factors = (planner.op(id) == "mul" && planner.is_f32(id)).then(|| planner.operands(id))?;
    [(factors[0], factors[1]), (factors[1], factors[0])]
        .into_iter()
        .find_map(|(cast, scales)| {
            let product = (planner.op(cast) == "cast" && planner.is_private(cast))
                .then(|| planner.operand(cast, 0))?;
            let is_product = planner.op(product) == "integer-matmul" && planner.is_private(product);
            (is_product && is_per_column(planner.ty(scales), planner.ty(product)))
                .then_some((product, scales))
        })
}

fn features(planner: &Planner, id: NodeId) -> Option<usize> {
    scaled_product(planner, id).map(|_| planner.ty(id).rank() - 1)
}

fn plan(planner: &mut Planner, id: NodeId) -> Result<Option<Step>> {
    let (name, operands) = (planner.op(id), planner.operands(id));
    Ok(match name {
        "dynamic-scale" | "dynamic-zero" => Some(Step::kernel(name, operands, Span)),
        "quantize" => Some(Step::kernel(name, operands, Quantize)),
        "integer-matmul" => {
            let (weights, operands) = pack(planner, id)?;
            Some(Step::kernel(
                name,
                operands,
                Product {
                    weights,
                    scaling: None,
                },
            ))
        }
        _ => plan_scaled(planner, id)?,
    })
}

fn plan_scaled(planner: &mut Planner, id: NodeId) -> Result<Option<Step>> {
    let found =
        Tail::of(planner, id).and_then(|tail| Some((tail, scaled_product(planner, tail.head)?)));
    let Some((tail, (product, scales))) = found else {
        return Ok(None);
    };
    let (weights, mut operands) = pack(planner, product)?;
    let scaling = Some((operands.len(), tail.finish(planner)?));
    operands.extend([scales].into_iter().chain(tail.residual));
    Ok(Some(Step::kernel(
        tail.name("integer-matmul+scale"),
        operands,
        Product { weights, scaling },
    )))
}

/// The packed weights of a product if they are constant, and the operands that its runs still read.
fn pack(planner: &mut Planner, product: NodeId) -> Result<(Option<ByteWeights>, Vec<NodeId>)> {
    let [inputs, weights, input_zero, weight_zeros] =
        [0, 1, 2, 3].map(|at| planner.operand(product, at));
    let (Some(values), Some(zeros)) = (planner.constant(weights)?, planner.constant(weight_zeros)?)
    else {
        return Ok((None, vec![inputs, input_zero, weights, weight_zeros]));
    };
    let (dense, zeros) = (
        values.to_tensor(planner.cpu())?,
        zeros.to_tensor(planner.cpu())?,
    );
    let packed = ByteWeights::pack(
        planner.cpu(),
        matrix(dense.bytes(), dense.shape(), dense.dtype(), zeros.bytes()),
    );
    values.data.release();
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

/// The order in which the first operand can be read without a copy, if there is one.
fn cheapest_order(call: &Call) -> Axes<usize> {
    storage_order(call.layout(0)).unwrap_or_else(|| (0..call.layout(0).rank()).collect())
}

/// The scale or the zero point with which bytes span the operand, as the size of the result tells.
struct Span;

impl Kernel for Span {
    fn run(&self, call: &Call, out: &mut [u8]) -> Result<Layout> {
        let span = Quantization::spanning(call.cpu, &call.dense_in(0, &cheapest_order(call))?);
        match out {
            [byte] => *byte = span.zero_point,
            _ => floats(out)[0] = span.scale,
        }
        Ok(Layout::dense(call.shape))
    }
}

struct Quantize;

impl Kernel for Quantize {
    fn run(&self, call: &Call, out: &mut [u8]) -> Result<Layout> {
        // Signed bytes are unsigned ones with the top bit flipped, zero point included.
        let flip = if call.operands[2].value.dtype == DType::I8 {
            0x80
        } else {
            0
        };
        let quantization = Quantization {
            scale: call.dense(1)?[0],
            zero_point: call.dense::<u8>(2)?[0] ^ flip,
        };
        let order = cheapest_order(call);
        quantize(call.cpu, &call.dense_in(0, &order)?, quantization, out);
        if flip != 0 {
            out.iter_mut().for_each(|byte| *byte ^= flip);
        }
        Ok(stored_as(call.shape, &order))
    }
}

/// The operands are the inputs and their zero point, the weights and theirs unless they are packed,
/// and then any scales and residual.
struct Product {
    weights: Option<ByteWeights>,
    /// Which operand the scales are, and what comes after them.
    scaling: Option<(usize, Finish)>,
}

impl Kernel for Product {
    fn run(&self, call: &Call, out: &mut [u8]) -> Result<Layout> {
        let operand = |at: usize, values, zeros| {
            matrix(
                values,
                &call.layout(at).shape,
                call.operands[at].value.dtype,
                zeros,
            )
        };
        let (unpacked, packed);
        let weights = match &self.weights {
            Some(weights) => weights,
            None => {
                unpacked = (call.dense(2)?, call.dense(3)?);
                packed = ByteWeights::pack(call.cpu, operand(2, &unpacked.0, &unpacked.1));
                &packed
            }
        };
        let (values, zero) = (call.dense(0)?, call.dense(1)?);
        let (inputs, columns) = (operand(0, &values, &zero), call.shape[call.shape.len() - 1]);
        match self.scaling {
            None => multiply(call.cpu, inputs, weights, bytemuck::cast_slice_mut(out)),
            Some((at, ref finish)) => {
                let scales = call.view::<f32>(at);
                let layout = scales
                    .layout
                    .reshaped(&[scales.layout.count()])
                    .expect("one axis holds them all");
                let scales = call.densify(View {
                    layout: layout.broadcast(&[columns]),
                    ..scales
                })?;
                let residual = (at + 1 < call.operands.len())
                    .then(|| call.dense(at + 1))
                    .transpose()?;
                let epilogue = finish.epilogue(residual.as_deref(), columns);
                multiply_scaled(call.cpu, inputs, weights, &scales, epilogue, floats(out));
            }
        }
        Ok(Layout::dense(call.shape))
    }

    fn flops(&self, call: &Call) -> f64 {
        2.0 * call
            .shape
            .iter()
            .chain(call.layout(0).shape.last())
            .map(|&size| size as f64)
            .product::<f64>()
    }
}
