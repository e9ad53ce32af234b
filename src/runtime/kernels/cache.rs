//! A decoder's keys and values, which each run gets as an input and returns a little longer.
//!
//! At first that is a copy like any other. Once a step sees its own result come back, it moves the
//! cache to memory with room to spare, and with the axis of tokens outermost. From then on it only
//! appends. Earlier results keep their elements, and one that comes back a second time is copied.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::{Kernel, copying};
use crate::error::{Result, ensure};
use crate::kernel::Layout;
use crate::kernel::copy::copy;
use crate::op::{INPUT, NodeId};
use crate::runtime::call::Call;
use crate::runtime::planner::Planner;
use crate::runtime::step::Routine;
use crate::runtime::value::{Operand, Storage, Value, by_size, growing_layout, outermost};
use crate::tensor::{DType, Memory};

/// A smaller cache is copied in about a microsecond, and so stays an ordinary tensor.
const MIN_GROWING_BYTES: usize = 16 << 10;

pub fn kernels() -> Vec<Kernel> {
    vec![Kernel {
        op: "extend-cache",
        accepts: |site| site.operands[2].dtype == DType::I64,
        cost: copying,
        build: |planner, id| planner.running(id, Extension::along(2)),
    }]
}

/// The routine of a `concat`, if that makes an output of an input and a further part.
pub fn of_concat(planner: &Planner, id: NodeId) -> Option<Extension> {
    let [past, _] = planner.operands(id)[..] else {
        return None;
    };
    let axis = planner.args(id).size(1);
    let mut outputs = planner.graph.outputs.iter();
    let is_cache = planner.node(past).op.is(INPUT)
        && planner.ty(past).shape[axis].as_size().is_none()
        && outputs.any(|(_, output)| planner.resolve(*output) == id);
    is_cache.then(|| Extension::along(axis))
}

/// The operands are the old entries, the new ones, and maybe how many old ones each row of a batch keeps.
pub struct Extension {
    axis: usize,
    /// The address of the latest result that was an ordinary tensor. It is only a hint.
    latest: AtomicUsize,
}

impl Extension {
    fn along(axis: usize) -> Self {
        Self {
            axis,
            latest: AtomicUsize::new(0),
        }
    }

    /// Whether the result is all the old entries and then all the new ones.
    fn only_appends(&self, call: &Call) -> Result<bool> {
        if call.operands.len() == 2 {
            return Ok(true);
        }
        let old = call.layout(0).shape[self.axis];
        let is_whole = call.shape[self.axis] == old + call.layout(1).shape[self.axis];
        Ok(is_whole && call.dense::<i64>(2)?.iter().all(|&kept| kept == old as i64))
    }

    /// Fills `out` with the entries of `part`, one after another.
    fn write_entries(&self, call: &Call, part: Operand, out: &mut [u8]) {
        let order = outermost(self.axis, call.shape.len());
        by_size!(part.value.dtype, T => {
            let mut view = part.view::<T>();
            view.layout = view.layout.permuted(&order);
            if !out.is_empty() {
                copy(call.cpu, &view, bytemuck::cast_slice_mut(out), &Layout::dense(&view.layout.shape));
            }
        });
    }

    /// Fills `out` row by row, each with the old entries that it keeps, the new ones, and zeros.
    fn write_rows(&self, call: &Call, out: &mut [u8]) -> Result<()> {
        let whole = Layout::dense(call.shape);
        let length = call.shape[self.axis];
        let old = call.layout(0).shape[self.axis];
        let new = call.layout(1).shape[self.axis];
        let counts = call.dense::<i64>(2)?;
        out.fill(0);
        for row in 0..call.shape[0] {
            let kept = counts[row % counts.len()];
            ensure!(
                (0..=old as i64).contains(&kept),
                Run,
                "row {row} is said to have {kept} earlier tokens, but the cache holds {old}"
            );
            let kept = length.min(kept as usize);
            for (at, start, count) in [(0, 0, kept), (1, kept, new.min(length - kept))] {
                let part = |layout: &Layout, start| {
                    let row = layout.clone().sliced(0, row, 1, 1);
                    row.sliced(self.axis, start, count, 1)
                };
                by_size!(call.operands[at].value.dtype, T => {
                    let mut view = call.view::<T>(at);
                    view.layout = part(&view.layout, 0);
                    copy(call.cpu, &view, bytemuck::cast_slice_mut(out), &part(&whole, start));
                });
            }
        }
        Ok(())
    }
}

impl Routine for Extension {
    fn run(&self, call: &Call, out: &mut [u8]) -> Result<Layout> {
        self.latest.store(out.as_ptr().addr(), Relaxed);
        let whole = Layout::dense(call.shape);
        if !self.only_appends(call)? {
            self.write_rows(call, out)?;
            return Ok(whole);
        }
        let mut start = 0;
        for part in &call.operands[..2] {
            let count = part.value.layout.shape[self.axis];
            part.copy_to(
                call.cpu,
                out,
                &whole.clone().sliced(self.axis, start, count, 1),
            );
            start += count;
        }
        Ok(whole)
    }

    fn run_elsewhere(&self, call: &Call) -> Result<Option<Value>> {
        let [past, new] = [call.operands[0], call.operands[1]];
        let dtype = past.value.dtype;
        let [past_len, new_len] = [past, new].map(|part| part.value.layout.count() * dtype.size());
        let Storage::Shared(memory) = &past.value.storage else {
            return Ok(None);
        };
        let has_come_back =
            memory.is_growing() || memory.as_ptr().addr() == self.latest.load(Relaxed);
        if !has_come_back || past_len < MIN_GROWING_BYTES || !self.only_appends(call)? {
            return Ok(None);
        }
        let mut grown = None;
        if past.value.fills_growing_memory(self.axis) {
            grown = memory.appended(new_len, |out| self.write_entries(call, new, out));
        }
        let grown = match grown {
            Some(grown) => grown,
            None => Memory::growing(past_len + new_len, |out| {
                let (first, second) = out.split_at_mut(past_len);
                self.write_entries(call, past, first);
                self.write_entries(call, new, second);
            })?,
        };
        Ok(Some(Value {
            storage: Storage::Shared(grown),
            dtype,
            layout: growing_layout(call.shape, self.axis),
        }))
    }
}
