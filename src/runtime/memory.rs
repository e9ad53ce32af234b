//! The memory plan: which buffer each step writes, decided once from symbolic sizes.
//!
//! A buffer is free again once the value written there, and every view of it, has had its last
//! use. Buffers have no fixed size: each grows to the most that a run has asked of it.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::planner::Cover;
use super::step::{Action, Step};
use super::value::Value;
use crate::graph::Graph;
use crate::op::Type;

/// The value that symbols are given to tell large buffers from small ones.
const TYPICAL_SIZE: i64 = 64;

/// A step with its places in a workspace.
pub struct Scheduled {
    pub step: Step,
    pub operands: Vec<usize>,
    pub result: usize,
    pub buffer: Option<usize>,
    /// The values that no later step reads.
    pub last_uses: Vec<usize>,
}

pub struct Schedule {
    /// What a workspace starts with: places for the inputs, the constants, and places for results.
    pub values: Vec<Value>,
    pub steps: Vec<Scheduled>,
    pub outputs: Vec<usize>,
    /// How many buffers a workspace has.
    pub buffers: usize,
}

impl Schedule {
    pub fn new(graph: &Graph, cover: Cover) -> Self {
        let inputs = graph
            .inputs
            .iter()
            .map(|input| (input.node, Value::default()));
        let results = cover.steps.iter().map(|(id, _)| (*id, Value::default()));
        let (ids, values): (Vec<_>, Vec<_>) = inputs.chain(cover.constants).chain(results).unzip();
        let slots: FxHashMap<_, _> = ids.into_iter().zip(0..).collect();
        let place = |(id, step): (_, Step)| Scheduled {
            operands: step.operands.iter().map(|operand| slots[operand]).collect(),
            result: slots[&id],
            step,
            buffer: None,
            last_uses: Vec::new(),
        };
        let steps = cover.steps.into_iter().map(place).collect();
        let outputs = cover.outputs.iter().map(|id| slots[id]).collect();
        let mut schedule = Self {
            values,
            steps,
            outputs,
            buffers: 0,
        };
        let ends = schedule.find_last_uses();
        schedule.assign_buffers(&ends);
        schedule
    }

    /// The outputs that are results of steps.
    pub fn computed_outputs(&self) -> impl Iterator<Item = usize> {
        self.outputs
            .iter()
            .copied()
            .filter(|&slot| slot >= self.first_result())
    }

    fn first_result(&self) -> usize {
        self.values.len() - self.steps.len()
    }

    /// Returns, for each value, the last step that reads it or a view of it; for an output, none.
    fn find_last_uses(&mut self) -> Vec<usize> {
        let first_result = self.first_result();
        let mut ends = vec![0; self.values.len()];
        let mut seen = vec![false; self.values.len()];
        for &slot in &self.outputs {
            ends[slot] = usize::MAX;
            seen[slot] = true;
        }
        for (at, scheduled) in self.steps.iter_mut().enumerate().rev() {
            let end = if matches!(scheduled.step.action, Action::View(_)) {
                ends[scheduled.result]
            } else {
                at
            };
            for &slot in scheduled.operands.iter().chain([&scheduled.result]) {
                ends[slot] = ends[slot].max(end).max(at);
                if !std::mem::replace(&mut seen[slot], true) && slot >= first_result {
                    scheduled.last_uses.push(slot);
                }
            }
        }
        ends
    }

    fn assign_buffers(&mut self, ends: &[usize]) {
        // Most reshapes never write their buffer, so they keep apart from the buffers that stay hot.
        let mut pools = [Pool::default(), Pool::default()];
        let mut freed_after: Vec<Vec<(usize, usize, usize)>> = vec![Vec::new(); self.steps.len()];
        for (at, scheduled) in self.steps.iter_mut().enumerate() {
            let pool = match &scheduled.step.action {
                Action::Run(_) => Some(0),
                Action::View(view) if view.may_copy() => Some(1),
                _ => None,
            };
            if let Some((pool, ty)) = pool.zip(scheduled.step.ty.as_ref()) {
                // An output leaves with its buffer, so it has one of its own.
                let end = ends[scheduled.result];
                let is_output = end == usize::MAX;
                let reused = if is_output {
                    None
                } else {
                    pools[pool].take(typical_bytes(ty))
                };
                let (bytes, buffer) = reused.unwrap_or((typical_bytes(ty), self.buffers));
                if reused.is_none() {
                    self.buffers += 1;
                }
                scheduled.buffer = Some(buffer);
                if !is_output {
                    freed_after[end].push((pool, bytes, buffer));
                }
            }
            for (pool, bytes, buffer) in std::mem::take(&mut freed_after[at]) {
                pools[pool].0.entry(bytes).or_default().push(buffer);
            }
        }
    }
}

/// Free buffers by their typical size. The last freed is the first taken, as it is still in the cache.
#[derive(Default)]
struct Pool(BTreeMap<usize, Vec<usize>>);

impl Pool {
    /// The smallest buffer that holds `bytes`, or else the largest, with the size that it then has.
    fn take(&mut self, bytes: usize) -> Option<(usize, usize)> {
        let size = *self.0.range(bytes..).next().or(self.0.last_key_value())?.0;
        let buffers = self.0.get_mut(&size)?;
        let buffer = buffers.pop()?;
        if buffers.is_empty() {
            self.0.remove(&size);
        }
        Some((size.max(bytes), buffer))
    }
}

fn typical_bytes(ty: &Type) -> usize {
    let sizes = ty.shape.iter().map(|dim| {
        dim.evaluate(&|_| Some(TYPICAL_SIZE))
            .unwrap_or(TYPICAL_SIZE)
    });
    sizes.fold(ty.dtype.size(), |bytes, size| {
        bytes.saturating_mul(size.max(1) as usize)
    })
}
