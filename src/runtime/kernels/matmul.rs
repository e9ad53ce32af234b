//! Matrix products of floats. A constant right operand is packed once.

use std::sync::Arc;

use super::epilogue::{self, Epilogue};
use super::{Kernel, floats};
use crate::error::Result;
use crate::kernel::gemm::{Packed, gemm, matmul, matmul_batch};
use crate::kernel::{Axes, Cpu, Layout, Matrix, MatrixMut, View, with_scratch};
use crate::op::NodeId;
use crate::runtime::call::Call;
use crate::runtime::constants::Constant;
use crate::runtime::cost::{Cost, Extents};
use crate::runtime::padding::LiveRows;
use crate::runtime::planner::Planner;
use crate::runtime::site::Site;
use crate::runtime::step::{Routine, Step};

/// About how much of a weight is packed at once: it stays in the second-level cache.
const BAND_FLOATS: usize = 64 << 10;

pub fn kernels() -> Vec<Kernel> {
    vec![
        Kernel {
            op: "linear",
            accepts: |site| has_one_matrix(site) && epilogue::accepts(site),
            cost: |call| cost(call) + epilogue::cost(call),
            build: |planner, id| build(planner, id, Epilogue::plan),
        },
        Kernel {
            op: "matmul",
            accepts: |site| site.is_f32() && has_one_matrix(site),
            cost,
            build: |planner, id| build(planner, id, |_, _, _| Ok(Epilogue::default())),
        },
        Kernel {
            op: "matmul",
            accepts: |site| site.is_f32(),
            cost,
            build: |planner, id| {
                Ok(Step::running(
                    "batched matmul",
                    planner.operands(id),
                    Batched,
                ))
            },
        },
    ]
}

/// A product whose right operand is one matrix takes the rows of all its left operands as one.
fn has_one_matrix(site: &Site) -> bool {
    let right = site.operands[1];
    let stack = &right.shape[..right.rank() - 2];
    stack.iter().all(|size| size.is(1))
}

fn cost(call: &Extents) -> Cost {
    let depth = call.operands[0].width();
    Cost::product(2.0 * call.result.count() * depth, call.traffic())
}

/// The step of a product with one matrix, whose epilogue `plan_epilogue` gives.
fn build(
    planner: &mut Planner,
    id: NodeId,
    plan_epilogue: fn(&mut Planner, NodeId, &mut Vec<NodeId>) -> Result<Epilogue>,
) -> Result<Step> {
    let mut operands = vec![planner.operand(id, 0)];
    let right = planner.operand(id, 1);
    let mut weights = None;
    if planner.is_constant(right) {
        weights = Some(pack(planner, right)?);
    } else {
        operands.push(right);
    }
    let epilogue = plan_epilogue(planner, id, &mut operands)?;
    let padding = planner.padding.as_ref();
    let live_rows = padding.and_then(|padding| padding.live_rows(id, &mut operands));
    let name = match live_rows {
        Some(_) => epilogue.name("live matmul"),
        None => epilogue.name("matmul"),
    };
    let product = Product {
        weights,
        epilogue,
        live_rows,
    };
    Ok(Step::running(name, operands, product))
}

/// A constant matrix, packed straight from its view.
pub(super) fn pack(planner: &mut Planner, weights: NodeId) -> Result<Arc<Packed>> {
    planner.packed(weights, |planner| {
        let ty = planner.ty(weights);
        let shape = ty.static_shape().expect("a constant has a static shape");
        let &[rows, columns] = shape.last_chunk().expect("an operand is a matrix");
        let mut packed = Packed::zeroed(planner.cpu().level(), rows, columns);
        // The weights of merged products are never joined: each part goes straight to its columns.
        let node = planner.node(weights);
        let is_joined = node.op.is("concat") && node.args().size(1) == ty.rank() - 1;
        let parts = if is_joined && node.info.constant.is_none() {
            planner.operands(weights)
        } else {
            vec![weights]
        };
        let mut first_column = 0;
        for part in parts {
            let part = planner.value_of(part)?;
            pack_part(planner.cpu(), &part, first_column, &mut packed);
            first_column += part.layout.shape[ty.rank() - 1];
            part.data.release();
        }
        Ok(packed)
    })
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

/// Matrix number `index` of a stack.
fn matrix<'a>(view: &View<'a, f32>, index: usize) -> Matrix<'a> {
    let Layout { shape, strides, .. } = &view.layout;
    let stack = view.layout.rank() - 2;
    let start = view.layout.position(stack, index);
    Matrix::strided(
        view.values.get(start..).unwrap_or_default(),
        shape[stack],
        shape[stack + 1],
        strides[stack],
        strides[stack + 1],
    )
}

/// Rows times one matrix. The operands are the rows, the matrix unless it is packed, the epilogue's,
/// and those that tell the live rows.
struct Product {
    weights: Option<Arc<Packed>>,
    epilogue: Epilogue,
    live_rows: Option<LiveRows>,
}

impl Routine for Product {
    fn run(&self, call: &Call, out: &mut [u8]) -> Result<Layout> {
        let out = floats(out);
        let left = call.view::<f32>(0);
        let columns = call.shape[call.shape.len() - 1];
        let rows = out.len() / columns;
        let depth = left.layout.shape[left.layout.rank() - 1];
        if let Some(live_rows) = &self.live_rows
            && let Some(live) = live_rows.find(call)?
        {
            let left = call.rows(0, &live)?;
            let left = Matrix::new(&left, live.len(), depth);
            self.multiply(call, left, Some(&live), &mut out[..live.len() * columns])?;
            spread_rows(out, columns, &live);
            return Ok(Layout::dense(call.shape));
        }
        match left.layout.reshaped(&[rows, depth]) {
            Some(layout) if layout.strides[1] == 1 => {
                self.multiply(call, matrix(&View { layout, ..left }, 0), None, out)?;
            }
            _ => self.multiply(call, Matrix::new(&call.dense(0)?, rows, depth), None, out)?,
        }
        Ok(Layout::dense(call.shape))
    }
}

impl Product {
    /// Fills `out` with the product of `left`, which has the rows that are `picked`, or else all.
    fn multiply(
        &self,
        call: &Call,
        left: Matrix,
        picked: Option<&[usize]>,
        out: &mut [f32],
    ) -> Result<()> {
        let out = MatrixMut::new(out, left.rows(), call.shape[call.shape.len() - 1]);
        self.epilogue
            .with_rows(call, picked, |epilogue| match &self.weights {
                Some(weights) => gemm(call.cpu, left, weights, out, &epilogue),
                None => matmul(call.cpu, left, matrix(&call.view(1), 0), out, &epilogue),
            })
    }
}

/// Moves the first rows of `values` to the ascending `places`, and fills all other rows with zeros.
fn spread_rows(values: &mut [f32], columns: usize, places: &[usize]) {
    // From the last on, so that no row is overwritten before it has moved.
    let mut end = values.len();
    for (row, &place) in places.iter().enumerate().rev() {
        values.copy_within(row * columns..(row + 1) * columns, place * columns);
        values[(place + 1) * columns..end].fill(0.0);
        end = place * columns;
    }
    values[..end].fill(0.0);
}

/// A product for each of a stack of right operands.
struct Batched;

impl Routine for Batched {
    fn run(&self, call: &Call, out: &mut [u8]) -> Result<Layout> {
        let split = call.shape.split_last_chunk();
        let (stack, &[rows, columns]) = split.expect("the result is a matrix");
        let stacked = |at: usize| {
            let layout = call.layout(at);
            let mut shape = Axes::from_slice(stack);
            shape.extend_from_slice(&layout.shape[layout.rank() - 2..]);
            View {
                layout: layout.broadcast(&shape),
                ..call.view(at)
            }
        };
        let left = stacked(0);
        let right = stacked(1);
        let depth = left.layout.shape[stack.len() + 1];
        let operands = |index| (matrix(&left, index), matrix(&right, index));
        matmul_batch(call.cpu, (rows, depth, columns), &operands, floats(out));
        Ok(Layout::dense(call.shape))
    }
}
