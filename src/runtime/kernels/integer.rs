//! Products of bytes, with the scaling that follows them.

use std::sync::Arc;

use super::epilogue::{self, Epilogue};
use super::quantize::{QUANTIZE_FLOPS, is_byte, is_quantization, quantization};
use super::{Kernel, floats};
use crate::error::Result;
use crate::kernel::integer::{ByteMatrix, ByteWeights, Quantization, multiply, multiply_scaled};
use crate::kernel::{Layout, View};
use crate::op::{NodeId, Type};
use crate::runtime::call::{Call, Dense};
use crate::runtime::cost::{Cost, Extents};
use crate::runtime::planner::Planner;
use crate::runtime::site::Site;
use crate::runtime::step::{Routine, Step};
use crate::tensor::DType;

/// A product of bytes takes this share of the time of one of floats.
const BYTE_PRODUCT: f64 = 0.4;

pub fn kernels() -> Vec<Kernel> {
    vec![
        Kernel {
            op: "integer-matmul",
            accepts: multiplies_bytes,
            cost: |call| product_cost(call, call.operands[0].width()),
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
                    && Scaling::accepts(site)
            },
            cost: |call| product_cost(call, call.operands[0].width()) + Scaling::cost(call),
            build: build_scaled,
        },
    ]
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

/// The cost of a result whose elements are sums of `depth` products of bytes.
pub fn product_cost(call: &Extents, depth: f64) -> Cost {
    let flops = 2.0 * call.result.count() * depth;
    Cost {
        flops,
        ..Cost::step(BYTE_PRODUCT * flops, call.traffic())
    }
}

fn build_scaled(planner: &mut Planner, id: NodeId) -> Result<Step> {
    let (weights, mut operands) = factors(planner, id)?;
    let mut scaling = Scaling::new(planner.operand(id, 4), &mut operands);
    scaling.plan_epilogue(planner, id, &mut operands)?;
    let name = scaling.name("integer-matmul");
    let scaling = Some(scaling);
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
pub fn matrix<'a>(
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

/// The operands are the inputs and their zero point, the weights and theirs unless they are packed,
/// and then those of the scaling.
struct Product {
    weights: Option<Arc<ByteWeights>>,
    /// Without it, the result is the integer sums.
    scaling: Option<Scaling>,
}

/// What follows integer sums: their scales, and an epilogue that may end by quantizing.
pub struct Scaling {
    /// Which operand the scales are.
    scales: usize,
    pub epilogue: Epilogue,
    /// Which operand the scale of the result is, if that is bytes. Its zero point is the next.
    quantization: Option<usize>,
}

impl Scaling {
    /// Whether kernels can apply the epilogue of a fused op on bytes.
    pub fn accepts(site: &Site) -> bool {
        match epilogue::requantization(site.args) {
            Some(_) => {
                is_quantization(&site.operands[site.operands.len() - 2..])
                    && epilogue::can_apply(site)
            }
            None => epilogue::accepts(site),
        }
    }

    pub fn cost(call: &Extents) -> Cost {
        let flops = epilogue::requantization(call.args).map_or(0.0, |_| QUANTIZE_FLOPS);
        epilogue::cost(call) + Cost::arithmetic(flops * call.result.count())
    }

    /// Scales with no epilogue. They are added to the `operands` that runs read.
    pub fn new(scales: NodeId, operands: &mut Vec<NodeId>) -> Self {
        operands.push(scales);
        Self {
            scales: operands.len() - 1,
            epilogue: Epilogue::default(),
            quantization: None,
        }
    }

    pub fn plan_epilogue(
        &mut self,
        planner: &mut Planner,
        id: NodeId,
        operands: &mut Vec<NodeId>,
    ) -> Result<()> {
        self.epilogue = Epilogue::plan(planner, id, operands)?;
        if let Some(parameters) = epilogue::requantization(planner.args(id)) {
            self.quantization = Some(operands.len());
            operands.extend(parameters.map(|parameter| planner.resolve(parameter)));
        }
        Ok(())
    }

    /// The name of the step, from that of the op that makes the sums.
    pub fn name(&self, op: &str) -> String {
        let end = self.quantization.map_or("", |_| "+quantize");
        self.epilogue.name(&format!("{op}+scale")) + end
    }

    pub fn scales<'a>(&self, call: &Call<'a>, columns: usize) -> Result<Dense<'a, f32>> {
        per_column(call, self.scales, columns)
    }

    pub fn quantization(&self, call: &Call) -> Result<Option<Quantization>> {
        self.quantization
            .map(|at| quantization(call, at))
            .transpose()
    }
}

/// An operand that has one element, or one for each of `columns`, as the latter.
pub fn per_column<'a, T: bytemuck::Pod + Send + Sync>(
    call: &Call<'a>,
    at: usize,
    columns: usize,
) -> Result<Dense<'a, T>> {
    let view = call.view(at);
    let row = view.layout.reshaped(&[view.layout.count()]);
    let layout = row
        .expect("one axis holds all the elements")
        .broadcast(&[columns]);
    call.densify(View { layout, ..view })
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
        let Some(scaling) = &self.scaling else {
            multiply(call.cpu, inputs, weights, bytemuck::cast_slice_mut(out));
            return Ok(Layout::dense(call.shape));
        };
        let scales = scaling.scales(call, call.shape[call.shape.len() - 1])?;
        let mut spare;
        let (floats, bytes) = match scaling.quantization(call)? {
            Some(quantization) => {
                spare = call.spare(out.len())?;
                (&mut *spare, Some((quantization, out)))
            }
            None => (floats(out), None),
        };
        scaling.epilogue.with(call, |epilogue| {
            multiply_scaled(
                call.cpu,
                inputs,
                weights,
                (&scales, epilogue),
                floats,
                bytes,
            );
        })?;
        Ok(Layout::dense(call.shape))
    }
}
