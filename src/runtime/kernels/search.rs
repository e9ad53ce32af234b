//! The ops that find indices: of true elements, of the best ones, and of the boxes that are kept.

use super::{Kernel, streaming};
use crate::error::Result;
use crate::kernel::Layout;
use crate::kernel::boxes::suppress;
use crate::op::NodeId;
use crate::runtime::call::{Call, stored_as};
use crate::runtime::cost::{Cost, Extents};
use crate::runtime::planner::Planner;
use crate::runtime::step::{Action, Routine, Step};
use crate::tensor::{DType, Tensor};

/// Nanoseconds to rank one element among others.
const PER_RANKED: f64 = 4.0;

pub fn kernels() -> Vec<Kernel> {
    vec![
        Kernel {
            op: "nonzero",
            accepts: |_| true,
            cost: streaming,
            build: |planner, id| searching(planner, id, nonzero),
        },
        Kernel {
            op: "suppress-boxes",
            accepts: |site| site.operands[..2].iter().all(|ty| ty.dtype == DType::F32),
            cost: ranking,
            build: |planner, id| searching(planner, id, suppress_boxes),
        },
        Kernel {
            op: "top-indices",
            accepts: |site| site.operands[0].dtype == DType::F32,
            cost: ranking,
            build: |planner, id| {
                let args = planner.args(id);
                let top = Top {
                    axis: args.size(1),
                    largest: args.flag(3),
                };
                planner.running(id, top)
            },
        },
    ]
}

fn ranking(call: &Extents) -> Cost {
    streaming(call) + Cost::time(PER_RANKED * call.operands[0].count())
}

fn searching(planner: &Planner, id: NodeId, search: fn(&Call) -> Result<Tensor>) -> Result<Step> {
    let name = planner.node(id).op.name();
    Ok(Step::new(
        name,
        planner.operands(id),
        Action::Search(search),
    ))
}

fn nonzero(call: &Call) -> Result<Tensor> {
    let mask = call.dense::<u8>(0)?;
    // Each position is written, and kept only if it is true, so that there is no branch to mispredict.
    let count = mask.iter().filter(|&&truth| truth != 0).count();
    let mut found = vec![0i64; count + 1];
    let mut next = 0;
    for (position, &truth) in (0..).zip(mask.iter()) {
        found[next] = position;
        next += usize::from(truth != 0);
    }
    found.pop();
    Ok(Tensor::vector(found))
}

/// The operands are the boxes, the scores, and the three limits.
fn suppress_boxes(call: &Call) -> Result<Tensor> {
    let limit = |at: usize| call.operands[at].to_tensor(call.cpu);
    let most = limit(2)?.integers()?[0].max(0) as usize;
    let overlap = limit(3)?.widen::<f64>()?[0] as f32;
    let floor = limit(4)?.widen::<f64>()?[0];
    let classes = call.layout(1).shape[1];
    let count = call.layout(1).shape[2];
    let boxes = call.dense::<f32>(0)?;
    let scores = call.dense::<f32>(1)?;

    let mut rows: Vec<i64> = Vec::new();
    for (lane, scores) in scores.chunks(count.max(1)).enumerate() {
        let image = lane / classes;
        let passes =
            |index: &usize| f64::from(scores[*index]) > floor || floor == f64::NEG_INFINITY;
        let mut candidates: Vec<usize> = (0..count).filter(passes).collect();
        // Adding zero makes the two zeros equal.
        candidates.sort_by(|&a, &b| (scores[b] + 0.0).total_cmp(&(scores[a] + 0.0)));
        let boxes = &boxes.as_chunks().0[image * count..];
        for index in suppress(call.cpu.level(), boxes, &candidates, overlap, most) {
            rows.extend([image, lane % classes, index].map(|entry| entry as i64));
        }
    }
    Tensor::new(&[rows.len() / 3, 3], rows)
}

struct Top {
    axis: usize,
    largest: bool,
}

impl Routine for Top {
    fn run(&self, call: &Call, out: &mut [u8]) -> Result<Layout> {
        let order = call.order_ending_with(&[self.axis]);
        let values: &[f32] = &call.dense_in(0, &order)?;
        let size = call.layout(0).shape[self.axis];
        let count = call.shape[self.axis];
        let out: &mut [i64] = bytemuck::cast_slice_mut(out);
        let grain = call.cpu.grain(out.len() / count, 8 * size);
        call.cpu.chunks(out, grain * count, |offset, out| {
            let rows = values[offset / count * size..].chunks_exact(size);
            let mut ranked: Vec<(i32, usize)> = Vec::with_capacity(size);
            for (row, out) in rows.zip(out.chunks_exact_mut(count)) {
                ranked.clear();
                ranked.extend(row.iter().map(|&value| self.rank(value)).zip(0..));
                ranked.select_nth_unstable(count - 1);
                ranked[..count].sort_unstable();
                for (out, &(_, index)) in out.iter_mut().zip(&ranked) {
                    *out = index as i64;
                }
            }
        });
        Ok(stored_as(call.shape, &order))
    }
}

impl Top {
    /// The better the value, the less. Zeros are equal, and NaN is the largest.
    fn rank(&self, value: f32) -> i32 {
        let magnitude = if value.is_nan() {
            i32::MAX
        } else {
            value.abs().to_bits() as i32
        };
        if (value < 0.0) == self.largest {
            magnitude
        } else {
            -magnitude
        }
    }
}
