//! One run: each step in turn, in memory that is kept for the next run.

use std::ops::{Deref, DerefMut};
use std::sync::{Arc, Mutex, Weak};
use std::time::Instant;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::call::{Call, Spares, size_at};
use super::memory::{Schedule, Scheduled};
use super::profile::Row;
use super::step::{Action, Step};
use super::value::{Operand, Storage, Value, reserve};
use super::weights::PackedWeights;
use super::{Plan, UserKernels, UserRoutine, lock};
use crate::cancel;
use crate::dim::Sizes;
use crate::error::{Result, error};
use crate::graph::{Graph, Resolver, Signature, Slot, evaluate_node};
use crate::kernel::{Axes, Buffer, Cpu, Layout};
use crate::lang::Node;
use crate::tensor::{Memory, Tensor, element_count};

/// What steps run on.
pub struct Machine {
    pub cpu: Cpu,
    pub bf16: bool,
    pub resolver: Arc<Resolver>,
    pub kernels: Option<Arc<UserKernels>>,
    pub weights: PackedWeights,
}

impl Machine {
    pub fn user_routine(&self, graph: &Graph, node: &Node) -> Option<UserRoutine> {
        self.kernels.as_ref()?(graph, node)
    }
}

/// What the steps of one run share.
pub struct Context<'a> {
    pub machine: &'a Machine,
    pub signature: &'a Signature,
    pub sizes: Sizes,
    pub spares: &'a Spares,
}

impl Context<'_> {
    /// Computes the value of a step. If that needs memory it takes `buffer`, which has the number `index`.
    pub fn perform(
        &mut self,
        step: &Step,
        operands: &[Operand],
        buffer: &mut Buffer<u8>,
        index: usize,
    ) -> Result<Value> {
        match (
            &step.action,
            operands.first().map(|first| &first.value.storage),
        ) {
            (Action::Plain(node), _) => return self.evaluate(step, node, operands),
            (Action::Search(search), _) => {
                let found = search(&self.call(&[], operands))?;
                return self.observed(step, &found);
            }
            (&Action::Pick(index), Some(Storage::Results(results))) => {
                let missing = || error!(Run, "its op gave no result {index}");
                return self.observed(step, results.get(index).ok_or_else(missing)?);
            }
            _ => {}
        }
        let ty = step.ty.as_ref().expect("only a plain step may lack a type");
        let mut shape = Axes::new();
        for dim in &ty.shape {
            shape.push(size_at(dim, &self.sizes)?);
        }
        let bytes = element_count(&shape)? * ty.dtype.size();
        let call = self.call(&shape, operands);
        let (storage, layout) = match &step.action {
            _ if bytes == 0 => (Storage::Nothing, Layout::dense(&shape)),
            Action::Run(routine) => {
                if let Some(value) = routine.run_elsewhere(&call)? {
                    return Ok(value);
                }
                let layout = routine.run(&call, reserve(buffer, bytes)?)?;
                (Storage::Buffer(index), layout)
            }
            Action::View(view) => match view.apply(call.layout(0), &call)? {
                Some(layout) => (operands[0].value.storage.clone(), layout),
                None => {
                    let dense = Layout::dense(&call.layout(0).shape);
                    operands[0].copy_to(call.cpu, reserve(buffer, bytes)?, &dense);
                    (Storage::Buffer(index), Layout::dense(&shape))
                }
            },
            _ => unreachable!("such a step has no routine"),
        };
        Ok(Value {
            storage,
            dtype: ty.dtype,
            layout,
        })
    }

    pub fn call<'a>(&'a self, shape: &'a [usize], operands: &'a [Operand<'a>]) -> Call<'a> {
        Call {
            cpu: &self.machine.cpu,
            shape,
            operands,
            sizes: &self.sizes,
            spares: self.spares,
        }
    }

    /// The plain evaluation of one node. It binds the sizes that depend on its data.
    fn evaluate(&mut self, step: &Step, node: &Node, operands: &[Operand]) -> Result<Value> {
        let mut slots: FxHashMap<_, Slot> = FxHashMap::default();
        for (id, operand) in node.args().operands().into_iter().zip(operands) {
            let slot = match &operand.value.storage {
                Storage::Results(results) => results.to_vec(),
                _ => vec![operand.to_tensor(&self.machine.cpu)?],
            };
            slots.insert(id, slot);
        }
        let results = evaluate_node(
            node,
            &|id| slots[&id].clone(),
            &self.sizes,
            &*self.machine.resolver,
        )?;
        if node.op.is_call() {
            return Ok(Value::results(results));
        }
        self.observed(step, &results[0])
    }

    fn observed(&mut self, step: &Step, result: &Tensor) -> Result<Value> {
        if let Some(ty) = &step.ty {
            self.signature.observe(&mut self.sizes, ty, result)?;
        }
        Value::of(result)
    }
}

/// Buffers that outputs have given back, by their numbers.
type Returned = Mutex<Vec<(usize, Buffer<u8>)>>;

/// A buffer that has become an output. Fresh memory costs a page fault every 4 KiB, so it comes back
/// when the caller drops the output.
struct Loan {
    buffer: Buffer<u8>,
    index: usize,
    home: Weak<Returned>,
}

impl Deref for Loan {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.buffer
    }
}

impl DerefMut for Loan {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.buffer
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        let Some(home) = self.home.upgrade() else {
            return;
        };
        let mut returned = lock(&home);
        if returned.iter().all(|(index, _)| *index != self.index) {
            returned.push((self.index, std::mem::take(&mut self.buffer)));
        }
    }
}

/// The memory of one caller.
pub struct Workspace {
    values: Vec<Value>,
    buffers: Vec<Buffer<u8>>,
    spares: Spares,
    returned: Arc<Returned>,
}

impl Workspace {
    pub fn new(schedule: &Schedule) -> Self {
        // The last ones are for the outputs that must be copied.
        let count = schedule.buffers + schedule.outputs.len();
        let buffers = (0..count).map(|_| Buffer::default()).collect();
        Self {
            values: schedule.values.clone(),
            buffers,
            spares: Spares::default(),
            returned: Arc::default(),
        }
    }

    pub fn run(
        &mut self,
        plan: &Plan,
        inputs: &[Tensor],
        sizes: Sizes,
        mut rows: Option<&mut Vec<Row>>,
    ) -> Result<Vec<Tensor>> {
        let Plan {
            schedule,
            machine,
            signature,
            ..
        } = plan;
        let Self {
            values,
            buffers,
            spares,
            returned,
        } = self;
        for (index, buffer) in lock(returned).drain(..) {
            buffers[index] = buffer;
        }
        for (value, input) in values.iter_mut().zip(inputs) {
            *value = Value::of(input)?;
        }
        let mut context = Context {
            machine,
            signature,
            sizes,
            spares,
        };
        for scheduled @ Scheduled { step, .. } in &schedule.steps {
            cancel::check()?;
            let start = rows.is_some().then(Instant::now);
            let mut buffer = scheduled
                .buffer
                .map(|index| std::mem::take(&mut buffers[index]))
                .unwrap_or_default();
            let operands: SmallVec<[_; 8]> = scheduled
                .operands
                .iter()
                .map(|&slot| values[slot].operand(buffers))
                .collect();
            let index = scheduled.buffer.unwrap_or_default();
            let first_row = rows.as_ref().map_or(0, |rows| rows.len());
            let value = match &step.action {
                Action::Control(bodies) => bodies
                    .run(machine, &operands, rows.as_deref_mut())
                    .map(Value::results),
                _ => context.perform(step, &operands, &mut buffer, index),
            };
            let value = value.map_err(|error| step.blame(error))?;
            if let Some((rows, start)) = rows.as_deref_mut().zip(start) {
                rows.push(Row::new(
                    step,
                    start
                        .elapsed()
                        .saturating_sub(Row::time(&rows[first_row..])),
                    &context.call(&value.layout.shape, &operands),
                    &value,
                ));
            }
            drop(operands);
            if let Some(index) = scheduled.buffer {
                buffers[index] = buffer;
            }
            values[scheduled.result] = value;
            for &slot in &scheduled.last_uses {
                values[slot].storage = Storage::Nothing;
            }
        }
        let output = |at| {
            let tensor = self.output(schedule, &machine.cpu, at);
            tensor.map_err(|error| error.at(format!("output {at}")))
        };
        let outputs = (0..schedule.outputs.len()).map(output).collect();
        for slot in (0..inputs.len()).chain(schedule.computed_outputs()) {
            self.values[slot].storage = Storage::Nothing;
        }
        outputs
    }

    /// Output number `at`. One that fills most of its buffer takes the buffer along.
    fn output(&mut self, schedule: &Schedule, cpu: &Cpu, at: usize) -> Result<Tensor> {
        let slot = schedule.outputs[at];
        let operand = self.values[slot].operand(&self.buffers);
        match (&operand.value.storage, operand.dense_bytes()) {
            (Storage::Shared(_), Some(_)) | (Storage::Nothing, _) => {}
            _ if operand.value.growing_axis().is_some() => {}
            (&Storage::Buffer(index), Some(bytes)) if bytes.len() > operand.bytes.len() / 2 => {
                let bytes = self.lend(index);
                for &other in &schedule.outputs {
                    if matches!(self.values[other].storage, Storage::Buffer(own) if own == index) {
                        self.values[other].storage = Storage::Shared(bytes.clone());
                    }
                }
            }
            _ => return self.copied_output(cpu, slot, schedule.buffers + at),
        }
        self.values[slot].operand(&self.buffers).to_tensor(cpu)
    }

    /// A value in row-major order, in the buffer with this index.
    fn copied_output(&mut self, cpu: &Cpu, slot: usize, index: usize) -> Result<Tensor> {
        let Value { dtype, layout, .. } = self.values[slot].clone();
        let len = layout.count() * dtype.size();
        let mut buffer = std::mem::take(&mut self.buffers[index]);
        // A small output must not keep the memory of an earlier large one alive.
        if buffer.len() / 2 > len {
            buffer = Buffer::default();
        }
        let operand = self.values[slot].operand(&self.buffers);
        operand.copy_to(
            cpu,
            reserve(&mut buffer, len)?,
            &Layout::dense(&layout.shape),
        );
        self.buffers[index] = buffer;
        let bytes = self.lend(index);
        Tensor::from_memory(dtype, &layout.shape, bytes.slice_ref(&bytes[..len]))
    }

    fn lend(&mut self, index: usize) -> Memory {
        Memory::heap(Loan {
            buffer: std::mem::take(&mut self.buffers[index]),
            index,
            home: Arc::downgrade(&self.returned),
        })
    }
}
