//! Matrix products of floats. A constant right operand is packed once, along with those of the
//! products that share its left operand.

use super::tail::{Finish, Tail};
use super::view::View;
use super::{Call, Kernel, Kind, Planner, Step, floats};
use crate::error::Result;
use crate::kernel::gemm::{Packed, gemm, matmul, matmul_batch};
use crate::kernel::{self, Activation, Axes, Cpu, Layout, Matrix, MatrixMut, with_scratch};
use crate::op::NodeId;
use crate::runtime::constants::Constant;

pub const KIND: Kind = Kind {
    features,
    ..Kind::new(plan)
};

/// The most users of a tensor that are searched for products to merge.
const MAX_SIBLINGS: usize = 16;

/// About how much of a weight is packed at once: it stays in the second-level cache.
const BAND_FLOATS: usize = 64 << 10;

/// A product whose right operand is one matrix has the rows of all its left operands as one.
fn features(planner: &Planner, id: NodeId) -> Option<usize> {
    let right = (planner.op(id) == "matmul" && planner.is_f32(id))
        .then(|| planner.ty(planner.operand(id, 1)))?;
    right.shape[..right.rank() - 2]
        .iter()
        .all(|size| size.is(1))
        .then(|| planner.ty(id).rank() - 1)
}

fn plan(planner: &mut Planner, id: NodeId) -> Result<Option<Step>> {
    let Some(tail) = Tail::of(planner, id).filter(|tail| planner.op(tail.head) == "matmul") else {
        let stacked = planner.op(id) == "matmul" && planner.is_f32(id);
        return Ok(stacked.then(|| Step::kernel("batched matmul", planner.operands(id), Batched)));
    };
    let siblings = siblings(planner, id, tail);
    if siblings.len() > 1 {
        return merge(planner, id, &siblings).map(Some);
    }
    let (left, right) = (planner.operand(tail.head, 0), planner.operand(tail.head, 1));
    let weights = planner
        .is_constant(right)
        .then(|| pack(planner, &[right]))
        .transpose()?;
    let operands = [
        Some(left),
        weights.is_none().then_some(right),
        tail.residual,
    ];
    let product = Product {
        weights,
        finish: tail.finish(planner)?,
        has_residual: tail.residual.is_some(),
    };
    Ok(Some(Step::kernel(
        tail.name("matmul"),
        operands.into_iter().flatten().collect(),
        product,
    )))
}

/// Constant matrices side by side, packed straight from their views.
pub(super) fn pack(planner: &mut Planner, parts: &[NodeId]) -> Result<Packed> {
    let mut constants = Vec::new();
    for &part in parts {
        constants.extend(planner.constant(part)?);
    }
    let last_two = |values: &[usize]| *values.last_chunk::<2>().expect("an operand is a matrix");
    let columns = constants
        .iter()
        .map(|part| last_two(&part.layout.shape)[1])
        .sum();
    let mut packed = Packed::zeroed(
        planner.cpu().level(),
        last_two(&constants[0].layout.shape)[0],
        columns,
    );
    let mut first = 0;
    for part in constants {
        pack_part(planner.cpu(), &part, first, &mut packed);
        first += last_two(&part.layout.shape)[1];
        part.data.release();
    }
    Ok(packed)
}

/// Puts a constant matrix in the columns of `packed` from `first` on. Weights in a file need not be
/// aligned, so they pass through scratch memory, a band of their stored lines at a time.
fn pack_part(cpu: &Cpu, part: &Constant, first: usize, packed: &mut Packed) {
    let (shape, strides) = (&part.layout.shape, &part.layout.strides);
    let (rows, columns) = (shape.len() - 2, shape.len() - 1);
    if part.layout.count() == 0 {
        return;
    }
    let outer = if strides[rows] >= strides[columns] {
        rows
    } else {
        columns
    };
    let band = (BAND_FLOATS / strides[outer].max(1))
        .max(1)
        .next_multiple_of(16);
    for start in (0..shape[outer]).step_by(band) {
        let layout = part
            .layout
            .clone()
            .sliced(outer, start, band.min(shape[outer] - start), 1);
        let len = 1 + [rows, columns]
            .map(|axis| (layout.shape[axis] - 1) * strides[axis])
            .iter()
            .sum::<usize>();
        let bytes = &part.data.bytes()[4 * layout.offset..][..4 * len];
        with_scratch(len, |values: &mut [f32]| {
            bytemuck::cast_slice_mut(values).copy_from_slice(bytes);
            let corner = if outer == rows {
                (start, first)
            } else {
                (0, first + start)
            };
            let view = kernel::View {
                values,
                layout: Layout {
                    offset: 0,
                    ..layout
                },
            };
            packed.fill(cpu, corner, matrix(&view, 0));
        });
    }
}

/// The products of the left operand of `tail` with constants that are still to be planned, each with
/// the node that it ends at. Only those with at most a bias can share a step.
fn siblings(planner: &Planner, id: NodeId, tail: Tail) -> Vec<(NodeId, Tail)> {
    let left = planner.operand(tail.head, 0);
    let sibling = |&head: &NodeId| {
        let right = (planner.op(head) == "matmul").then(|| planner.operand(head, 1))?;
        let ends_at = |end: NodeId| {
            Some((
                end,
                Tail::of(planner, end).filter(|tail| tail.head == head)?,
            ))
        };
        let longer = |&(end, _): &(NodeId, Tail)| {
            ends_at(
                *planner
                    .users(end)
                    .first()
                    .filter(|_| planner.is_private(end))?,
            )
        };
        let (end, tail) = std::iter::successors(ends_at(head), longer).last()?;
        let simple = tail.residual.is_none() && tail.activation == Activation::Identity;
        let weighted = planner.operand(head, 0) == left
            && planner.is_constant(right)
            && planner.ty(right).rank() == 2;
        (simple
            && weighted
            && end <= id
            && !planner.is_planned(end)
            && planner.same_shape(end, head))
        .then_some((end, tail))
    };
    let found: Vec<_> = planner
        .users(left)
        .iter()
        .take(MAX_SIBLINGS)
        .filter_map(sibling)
        .collect();
    if !planner.is_constant(left) && found.iter().any(|&(end, _)| end == id) {
        found
    } else {
        Vec::new()
    }
}

/// One wide product, of which each sibling is a slice. Returns the slice for `id`.
fn merge(planner: &mut Planner, id: NodeId, siblings: &[(NodeId, Tail)]) -> Result<Step> {
    let (first, axis) = (siblings[0].1.head, planner.ty(id).rank() - 1);
    let rights: Vec<_> = siblings
        .iter()
        .map(|(_, tail)| planner.operand(tail.head, 1))
        .collect();
    let (weights, mut bias, mut starts) = (pack(planner, &rights)?, Vec::new(), Vec::new());
    for (end, tail) in siblings {
        let width = planner.ty(*end).shape[axis]
            .as_size()
            .expect("a constant has a static shape");
        starts.push(bias.len());
        // Adding a negative zero changes nothing, not even the sign of a zero.
        bias.extend(
            tail.finish(planner)?
                .bias
                .unwrap_or_else(|| vec![-0.0; width]),
        );
    }
    let ty = planner.ty(first).clone().with(axis, bias.len());
    let finish = Finish {
        bias: Some(bias),
        activation: Activation::Identity,
    };
    let product = Product {
        weights: Some(weights),
        finish,
        has_residual: false,
    };
    let step = Step::kernel(
        format!("{} matmuls", siblings.len()),
        vec![planner.operand(first, 0)],
        product,
    );
    let wide = planner.extra(first, ty, step);
    for (&(end, _), start) in siblings.iter().zip(starts) {
        planner.promise(
            end,
            View::Slice {
                axis,
                start: start.into(),
                step: 1,
            }
            .of("slice", wide),
        );
    }
    Ok(planner.redeem(id).expect("the node is among its siblings"))
}

/// Matrix number `index` of a stack.
fn matrix<'a>(view: &kernel::View<'a, f32>, index: usize) -> Matrix<'a> {
    let (Layout { shape, strides, .. }, stack) = (&view.layout, view.layout.rank() - 2);
    let values = view
        .values
        .get(view.layout.position(stack, index)..)
        .unwrap_or_default();
    Matrix::strided(
        values,
        shape[stack],
        shape[stack + 1],
        strides[stack],
        strides[stack + 1],
    )
}

fn flops(call: &Call) -> f64 {
    2.0 * call
        .shape
        .iter()
        .chain(call.layout(0).shape.last())
        .map(|&size| size as f64)
        .product::<f64>()
}

/// Rows times one matrix. The operands are the rows, the matrix unless it is packed, and the residual.
struct Product {
    weights: Option<Packed>,
    finish: Finish,
    has_residual: bool,
}

impl Kernel for Product {
    fn run(&self, call: &Call, out: &mut [u8]) -> Result<Layout> {
        let (out, left, columns) = (
            floats(out),
            call.view::<f32>(0),
            call.shape[call.shape.len() - 1],
        );
        let (rows, depth) = (
            out.len() / columns,
            left.layout.shape[left.layout.rank() - 1],
        );
        let copied;
        let left = match left.layout.reshaped(&[rows, depth]) {
            Some(layout) if layout.strides[1] == 1 => matrix(&kernel::View { layout, ..left }, 0),
            _ => {
                copied = call.dense(0)?;
                Matrix::new(&copied, rows, depth)
            }
        };
        let residual = self
            .has_residual
            .then(|| call.dense(call.operands.len() - 1))
            .transpose()?;
        let (epilogue, out) = (
            self.finish.epilogue(residual.as_deref(), columns),
            MatrixMut::new(out, rows, columns),
        );
        match &self.weights {
            Some(weights) => gemm(call.cpu, left, weights, out, &epilogue),
            None => matmul(call.cpu, left, matrix(&call.view(1), 0), out, &epilogue),
        }
        Ok(Layout::dense(call.shape))
    }

    fn flops(&self, call: &Call) -> f64 {
        flops(call)
    }
}

/// A product for each of a stack of right operands.
struct Batched;

impl Kernel for Batched {
    fn run(&self, call: &Call, out: &mut [u8]) -> Result<Layout> {
        let (stack, &[rows, columns]) = call
            .shape
            .split_last_chunk()
            .expect("the result is a matrix");
        let [left, right] = [0, 1].map(|at| {
            let layout = call.layout(at);
            let shape: Axes<_> = stack
                .iter()
                .chain(&layout.shape[layout.rank() - 2..])
                .copied()
                .collect();
            kernel::View {
                layout: layout.broadcast(&shape),
                ..call.view(at)
            }
        });
        let sizes = (rows, left.layout.shape[stack.len() + 1], columns);
        matmul_batch(
            call.cpu,
            sizes,
            &|index| (matrix(&left, index), matrix(&right, index)),
            floats(out),
        );
        Ok(Layout::dense(call.shape))
    }

    fn flops(&self, call: &Call) -> f64 {
        flops(call)
    }
}
