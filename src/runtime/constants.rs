//! Computes what depends on constants alone, once, with the same steps that a run would use.
//!
//! A constant is folded when a step asks for it, and forgotten after its only use, so that a weight
//! and its packed form exist together one at a time. A view of a constant copies nothing.

use bytes::Bytes;

use super::call::Spares;
use super::execute::Context;
use super::planner::Planner;
use super::steps::Action;
use super::value::{Storage, Value};
use crate::error::Result;
use crate::kernel::{Buffer, Cpu, Layout};
use crate::op::NodeId;
use crate::tensor::Tensor;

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
            self.aligned()
        } else {
            Value::of(&self.to_tensor(cpu)?)
        }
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
        if !self.is_constant(id) {
            return Ok(None);
        }
        let mut pending = vec![id];
        while let Some(&next) = pending.last() {
            if self.known(next).is_some() {
                pending.pop();
                continue;
            }
            let (operands, depth) = (self.operands(next), pending.len());
            pending.extend(
                operands
                    .iter()
                    .filter(|&&operand| self.known(operand).is_none()),
            );
            if pending.len() == depth {
                let folded = self.fold(next)?;
                self.folded.insert(next, folded);
                operands
                    .into_iter()
                    .for_each(|operand| self.forget(operand));
            }
        }
        let constant = self.known(id);
        self.forget(id);
        Ok(constant)
    }

    /// The elements of a constant `f32` node, in row-major order.
    pub fn floats(&mut self, id: NodeId) -> Result<Option<Vec<f32>>> {
        let cpu = self.cpu();
        self.constant(id)?
            .map(|constant| constant.to_tensor(cpu)?.to_vec())
            .transpose()
    }

    /// The number in a constant `f32` node of one element.
    pub fn scalar(&self, id: NodeId) -> Option<f32> {
        let constant = self
            .node(id)
            .info
            .constant
            .as_ref()
            .filter(|constant| constant.len() == 1)?;
        constant.to_vec().ok()?.pop()
    }

    fn known(&self, id: NodeId) -> Option<Constant> {
        match &self.node(id).info.constant {
            Some(tensor) => Some(Constant::of((**tensor).clone())),
            None => self.folded.get(&id).cloned(),
        }
    }

    fn forget(&mut self, id: NodeId) {
        if self.users(id).len() <= 1 {
            self.folded.remove(&id);
        }
    }

    /// Runs the step of a node whose operands are known.
    fn fold(&mut self, id: NodeId) -> Result<Constant> {
        let step = self.step(id)?;
        let step = self.finish(id, step);
        let mut operands = Vec::new();
        for &operand in &step.operands {
            operands.extend(self.constant(operand)?);
        }
        let (spares, mut buffer) = (Spares::default(), Buffer::default());
        let (machine, signature) = (self.machine, self.signature);
        let mut context = Context {
            machine,
            signature,
            sizes: Default::default(),
            spares: &spares,
        };
        let shape = self
            .ty(id)
            .static_shape()
            .expect("a constant has a static shape");
        if let Action::View(view) = &step.action
            && !shape.contains(&0)
            && let Some(layout) = view.apply(&operands[0].layout, &context.call(&shape, &[]))?
        {
            return Ok(Constant {
                data: operands.remove(0).data,
                layout,
            });
        }
        let values = operands
            .iter()
            .map(Constant::aligned)
            .collect::<Result<Vec<_>>>()?;
        let values: Vec<_> = values.iter().map(|value| value.operand(&[])).collect();
        let value = context.perform((&step.action, step.ty.as_ref()), &values, (&mut buffer, 0));
        let Value {
            storage,
            dtype,
            layout,
        } = value.map_err(|error| error.at(step.origin()))?;
        operands.iter().for_each(|operand| operand.data.release());
        let bytes = if let Storage::Shared(bytes) = storage {
            bytes
        } else {
            Bytes::from_owner(buffer)
        };
        Ok(Constant {
            data: Tensor::from_shared(dtype, &[bytes.len() / dtype.size()], bytes)?,
            layout,
        })
    }
}
