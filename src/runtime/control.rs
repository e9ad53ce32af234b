//! Runs `if`, `loop` and `scan`. Each body has a plan of its own, on the model's threads and with the
//! model's packed weights.

use std::sync::Arc;

use indexmap::IndexMap;

use super::Plan;
use super::execute::Machine;
use super::profile::Row;
use super::value::Operand;
use crate::error::Result;
use crate::graph::control::Control;
use crate::op::Value;
use crate::tensor::Tensor;

pub struct Bodies {
    /// The op without its graphs, which would keep the unpacked weights alive.
    control: Control,
    /// Whether each operand is there.
    present: Vec<bool>,
    /// A body may never run, so the error of its planning waits for a run.
    plans: Vec<Result<Plan>>,
}

impl Bodies {
    pub fn plan(control: &Control, args: &[Value], machine: &Arc<Machine>, exact: bool) -> Self {
        let plan = |body| Plan::on(machine, body, exact);
        Self {
            control: Control {
                flow: control.flow.clone(),
                bodies: Vec::new(),
                stacked: control.stacked.clone(),
                ..*control
            },
            present: args.iter().map(|arg| *arg != Value::None).collect(),
            plans: control.bodies.iter().map(plan).collect(),
        }
    }

    /// The results. `rows` gets one row for each step of a body that ran, summed over its trips.
    pub fn run(
        &self,
        machine: &Machine,
        operands: &[Operand],
        rows: Option<&mut Vec<Row>>,
    ) -> Result<Vec<Tensor>> {
        let mut operands = operands.iter();
        let mut tensors = Vec::with_capacity(self.present.len());
        for &is_present in &self.present {
            let operand = if is_present { operands.next() } else { None };
            tensors.push(operand.map(|one| one.to_tensor(&machine.cpu)).transpose()?);
        }
        let plan = |body: usize| self.plans[body].as_ref().map_err(Clone::clone);
        let Some(rows) = rows else {
            return self
                .control
                .run(tensors, &mut |body, inputs| plan(body)?.run(inputs));
        };
        let mut totals = IndexMap::new();
        let results = self.control.run(tensors, &mut |body, inputs| {
            let mut trip = Vec::new();
            let outputs = plan(body)?.run_observed(inputs, Some(&mut trip))?;
            Row::include(&mut totals, trip, self.control.body_name(body));
            Ok(outputs)
        });
        rows.extend(totals.into_values());
        results
    }
}
