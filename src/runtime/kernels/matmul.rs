//! Matrix products of floats. A constant right operand is packed once.

use super::epilogue::{self, Epilogue};
use super::{Kernel, bf16, floats, packing};
use crate::error::Result;
use crate::kernel::gemm::{matmul, matmul_batch};
use crate::kernel::{self, Axes, Cpu, Layout, Matrix, MatrixMut, View};
use crate::op::NodeId;
use crate::runtime::call::Call;
use crate::runtime::cost::{Cost, Extents};
use crate::runtime::padding::LiveRows;
use crate::runtime::planner::Planner;
use crate::runtime::site::Site;
use crate::runtime::step::{Routine, Step};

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

/// Multiplies rows by packed weights, into dense rows.
pub(super) type Multiply = Box<dyn Fn(&Cpu, Matrix, &mut [f32], &kernel::Epilogue) + Send + Sync>;

/// Gives the epilogue of a node, and adds what runs must read for it to the operands.
type PlanEpilogue = fn(&mut Planner, NodeId, &mut Vec<NodeId>) -> Result<Epilogue>;

/// The step of a product with one matrix of floats.
fn build(planner: &mut Planner, id: NodeId, plan_epilogue: PlanEpilogue) -> Result<Step> {
    let right = planner.operand(id, 1);
    if !planner.is_constant(right) {
        return step(planner, id, "matmul", None, plan_epilogue);
    }
    if let Some(multiply) = bf16::product(planner, id)? {
        return step(planner, id, "bf16 matmul", Some(multiply), plan_epilogue);
    }
    let [_, columns] = packing::shape(planner, right);
    let weights = packing::narrowest(planner, right)?;
    let multiply: Multiply = Box::new(move |cpu, a, out, epilogue| {
        weights.multiply(cpu, a, MatrixMut::new(out, a.rows(), columns), epilogue);
    });
    step(planner, id, "matmul", Some(multiply), plan_epilogue)
}

/// The step of a product with `weights`, or else with its second operand.
pub(super) fn step(
    planner: &mut Planner,
    id: NodeId,
    name: &str,
    weights: Option<Multiply>,
    plan_epilogue: PlanEpilogue,
) -> Result<Step> {
    let mut operands = vec![planner.operand(id, 0)];
    if weights.is_none() {
        operands.push(planner.operand(id, 1));
    }
    let epilogue = plan_epilogue(planner, id, &mut operands)?;
    let padding = planner.padding.as_ref();
    let live_rows = padding.and_then(|padding| padding.live_rows(id, &mut operands));
    let name = match live_rows {
        Some(_) => epilogue.name(&format!("live {name}")),
        None => epilogue.name(name),
    };
    let product = Product {
        weights,
        epilogue,
        live_rows,
    };
    Ok(Step::running(name, operands, product))
}

/// Matrix number `index` of a stack.
pub(super) fn matrix<'a>(view: &View<'a, f32>, index: usize) -> Matrix<'a> {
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
    weights: Option<Multiply>,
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
        let columns = call.shape[call.shape.len() - 1];
        self.epilogue
            .with_rows(call, picked, |epilogue| match &self.weights {
                Some(multiply) => multiply(call.cpu, left, out, &epilogue),
                None => {
                    let out = MatrixMut::new(out, left.rows(), columns);
                    matmul(call.cpu, left, matrix(&call.view(1), 0), out, &epilogue);
                }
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
