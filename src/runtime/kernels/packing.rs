//! Packs the constant right operand of a product of floats, straight from where the model has it.

use std::sync::Arc;

use super::matmul::matrix;
use crate::error::Result;
use crate::kernel::gemm::{Packed, Stored, StoredAs, Weights};
use crate::kernel::{Cpu, Layout, View, with_scratch};
use crate::op::NodeId;
use crate::runtime::constants::Constant;
use crate::runtime::planner::Planner;
use crate::tensor::DType;

/// About how much of a weight is packed at once: it stays in the second-level cache.
const BAND_FLOATS: usize = 64 << 10;

/// A matrix with fewer elements is not worth narrowing: it takes little memory, and comes from the cache.
const MIN_NARROWED: usize = 16 << 10;

/// A constant matrix as floats.
pub fn floats(planner: &mut Planner, weights: NodeId) -> Result<Arc<Packed>> {
    planner.packed(weights, |planner| pack_floats(planner, weights))
}

/// A constant matrix in 16 bits if that loses nothing, and else as floats.
pub fn narrowest(planner: &mut Planner, weights: NodeId) -> Result<Arc<Weights>> {
    planner.packed(weights, |planner| match pack_halves(planner, weights)? {
        Some(halves) => Ok(halves),
        None => pack_floats(planner, weights).map(Weights::F32),
    })
}

/// The rows and columns of a constant matrix.
pub fn shape(planner: &Planner, weights: NodeId) -> [usize; 2] {
    let shape = planner.ty(weights).static_shape();
    let shape = shape.expect("a constant has a static shape");
    *shape.last_chunk().expect("an operand is a matrix")
}

/// The weights of merged products are never joined: each part goes straight to its columns.
fn parts(planner: &Planner, weights: NodeId) -> Vec<NodeId> {
    let node = planner.node(weights);
    let is_joined = node.op.is("concat") && node.args().size(1) == planner.ty(weights).rank() - 1;
    if is_joined && node.info.constant.is_none() {
        planner.operands(weights)
    } else {
        vec![weights]
    }
}

fn pack_halves(planner: &mut Planner, weights: NodeId) -> Result<Option<Weights>> {
    let [rows, columns] = shape(planner, weights);
    if rows * columns < MIN_NARROWED {
        return Ok(None);
    }
    let mut constants = Vec::new();
    for mut part in parts(planner, weights) {
        // What the model stores in 16 bits is read so, and never widened.
        let node = planner.node(part);
        if node.op.is("cast") && node.info.constant.is_none() {
            let narrow = planner.operand(part, 0);
            if matches!(planner.ty(narrow).dtype, DType::F16 | DType::Bf16) {
                part = narrow;
            }
        }
        let constant = planner.value_of(part)?;
        // Should they be packed as floats after all, they are not computed a second time.
        planner.folded.insert(part, constant.clone());
        constants.push((part, constant));
    }
    let filled = constants.iter().filter(|(_, part)| part.layout.count() > 0);
    let parts: Vec<Stored> = filled.map(|(_, part)| stored(part)).collect();
    let halves = Weights::halves(planner.cpu(), &parts);
    if halves.is_some() {
        for (part, constant) in constants {
            planner.folded.remove(&part);
            constant.data.release();
        }
    }
    Ok(halves)
}

fn stored(constant: &Constant) -> Stored<'_> {
    let Constant { data, layout } = constant;
    let last_two = |numbers: &[usize]| *numbers.last_chunk().expect("an operand is a matrix");
    Stored {
        bytes: &data.bytes()[layout.offset * data.dtype().size()..],
        format: match data.dtype() {
            DType::F16 => StoredAs::F16,
            DType::Bf16 => StoredAs::Bf16,
            _ => StoredAs::F32,
        },
        shape: last_two(&layout.shape),
        strides: last_two(&layout.strides),
    }
}

fn pack_floats(planner: &mut Planner, weights: NodeId) -> Result<Packed> {
    let [rows, columns] = shape(planner, weights);
    let mut packed = Packed::zeroed(planner.cpu().level(), rows, columns);
    let mut first_column = 0;
    for part in parts(planner, weights) {
        let part = planner.value_of(part)?;
        pack_part(planner.cpu(), &part, first_column, &mut packed);
        first_column += part.layout.shape[part.layout.rank() - 1];
        part.data.release();
    }
    Ok(packed)
}

/// Puts a constant matrix in the columns of `packed` from `first_column` on. Weights in a file need
/// not be aligned, so they pass through scratch memory, a band of their stored lines at a time.
fn pack_part(cpu: &Cpu, part: &Constant, first_column: usize, packed: &mut Packed) {
    if part.layout.count() == 0 {
        return;
    }
    let Layout { shape, strides, .. } = &part.layout;
    let row_axis = shape.len() - 2;
    let column_axis = shape.len() - 1;
    let is_row_major = strides[row_axis] >= strides[column_axis];
    let outer = if is_row_major { row_axis } else { column_axis };
    let lines = (BAND_FLOATS / strides[outer].max(1)).max(1);
    let lines = lines.next_multiple_of(16);
    for start in (0..shape[outer]).step_by(lines) {
        let count = lines.min(shape[outer] - start);
        let band = part.layout.clone().sliced(outer, start, count, 1);
        let reach = |axis: usize| (band.shape[axis] - 1) * strides[axis];
        let len = 1 + reach(row_axis) + reach(column_axis);
        let bytes = &part.data.bytes()[4 * band.offset..][..4 * len];
        let corner = if is_row_major {
            (start, first_column)
        } else {
            (0, first_column + start)
        };
        with_scratch(len, |values: &mut [f32]| {
            bytemuck::cast_slice_mut(values).copy_from_slice(bytes);
            let layout = Layout { offset: 0, ..band };
            packed.fill(cpu, corner, matrix(&View { values, layout }, 0));
        });
    }
}
