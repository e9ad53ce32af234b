//! Computes what depends on constants alone, once, with the same steps that a run would use.
//!
//! A constant is folded when a step asks for it, and forgotten after its only use, so that a weight
//! and its packed form exist together one at a time. A view of a constant copies nothing.

use super::call::Spares;
use super::execute::Context;
use super::planner::Planner;
use super::step::Action;
use super::value::{Storage, Value, allocate};
use crate::error::Result;
use crate::kernel::{Buffer, Cpu, Layout};
use crate::op::NodeId;
use crate::tensor::{Memory, Tensor, element_count};

/// A constant up to this size is copied out of its file, as reading it there would keep far more of that in memory.
const MAX_COPIED: usize = 64 << 10;

/// A view of fixed data.
#[derive(Clone)]
pub struct Constant {
    /// Its own shape means nothing. It may be mapped, and then need not be aligned.
    pub data: Tensor,
    pub layout: Layout,
}

impl Constant {
    fn of(data: Tensor) -> Self {
        Self {
            layout: Layout::dense(data.shape()),
            data,
        }
    }

    /// The elements in row-major order. They stay where they are if they lie so.
    pub fn to_tensor(&self, cpu: &Cpu) -> Result<Tensor> {
        if self.layout.is_dense() && self.layout.count() == self.data.len() {
            return self.data.reshaped(&self.layout.shape);
        }
        self.aligned()?.operand(&[]).to_tensor(cpu)
    }

    /// The form for runs to read: row-major, unless that would write out repeats.
    pub(super) fn into_value(self, cpu: &Cpu) -> Result<Value> {
        if self.layout.count() > self.data.len() {
            return self.aligned();
        }
        let mut tensor = self.to_tensor(cpu)?;
        if tensor.bytes().len() <= MAX_COPIED {
            tensor = tensor.copied()?;
            self.data.release();
        }
        Value::of(&tensor)
    }

    fn aligned(&self) -> Result<Value> {
        Ok(Value {
            layout: self.layout.clone(),
            ..Value::of(&self.data)?
        })
    }
}

impl Planner<'_> {
    /// The value of a node, if it is the same in every run.
    pub fn constant(&mut self, id: NodeId) -> Result<Option<Constant>> {
        if self.is_constant(id) {
            self.value_of(id).map(Some)
        } else {
            Ok(None)
        }
    }

    /// The value of a node that is the same in every run.
    pub fn value_of(&mut self, id: NodeId) -> Result<Constant> {
        // Depth first, on a stack of our own, as a chain of constants may be of any length.
        let mut pending = vec![id];
        while let Some(&next) = pending.last() {
            if self.known(next).is_some() {
                pending.pop();
                continue;
            }
            let operands = self.operands(next);
            let depth = pending.len();
            pending.extend(operands.iter().filter(|&&id| self.known(id).is_none()));
            if pending.len() == depth {
                let folded = self.fold(next)?;
                self.folded.insert(next, folded);
                for operand in operands {
                    self.forget(operand);
                }
            }
        }
        let constant = self.known(id).expect("it was pending until it was known");
        self.forget(id);
        Ok(constant)
    }

    /// The elements of a node that is the same in every run, in row-major order.
    pub fn tensor_of(&mut self, id: NodeId) -> Result<Tensor> {
        self.value_of(id)?.to_tensor(self.cpu())
    }

    fn known(&self, id: NodeId) -> Option<Constant> {
        match &self.node(id).info.constant {
            Some(tensor) => Some(Constant::of((**tensor).clone())),
            None => self.folded.get(&id).cloned(),
        }
    }

    fn forget(&mut self, id: NodeId) {
        if self.uses(id) <= 1 {
            self.folded.remove(&id);
        }
    }

    /// Runs the step of a node whose operands are known.
    fn fold(&mut self, id: NodeId) -> Result<Constant> {
        let step = self.step(id)?;
        let mut operands = Vec::new();
        for &operand in &step.operands {
            operands.push(self.value_of(operand)?);
        }
        let spares = Spares::default();
        let mut context = Context {
            machine: self.machine,
            signature: self.signature,
            sizes: Default::default(),
            spares: &spares,
        };
        let shape = self.ty(id).static_shape();
        let shape = shape.expect("a constant has a static shape");
        if let Action::View(view) = &step.action
            && !shape.contains(&0)
            && let Some(layout) = view.apply(&operands[0].layout, &context.call(&shape, &[]))?
        {
            let data = operands.remove(0).data;
            return Ok(Constant { data, layout });
        }

        let values: Result<Vec<Value>> = operands.iter().map(Constant::aligned).collect();
        let values = values?;
        let values: Vec<_> = values.iter().map(|value| value.operand(&[])).collect();
        // The heap has the memory of the last weight at hand, where a run's buffers take fresh pages.
        let mut buffer = Buffer::default();
        if matches!(step.action, Action::Run(_) | Action::View(_)) {
            buffer = allocate(element_count(&shape)? * self.ty(id).dtype.size())?;
        }
        let value = context.perform(&step, &values, &mut buffer, 0);
        let value = value.map_err(|error| step.blame(error))?;
        for operand in &operands {
            operand.data.release();
        }
        let bytes = match value.storage {
            Storage::Shared(bytes) => bytes,
            _ => Memory::heap(buffer),
        };
        let count = bytes.len() / value.dtype.size();
        Ok(Constant {
            data: Tensor::from_memory(value.dtype, &[count], bytes)?,
            layout: value.layout,
        })
    }
}
