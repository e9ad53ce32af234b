//! How the operands and results of `If`, `Loop` and `Scan` line up with those of their bodies.

use super::import::Operand;
use super::{attributes, proto, scopes};
use crate::error::{Result, ensure, error};
use crate::lang::Foreign;
use crate::op::Value;

pub fn is_control_flow(name: &str) -> bool {
    matches!(name, "onnx.If" | "onnx.Loop" | "onnx.Scan")
}

/// A subgraph of a call.
pub struct Body {
    pub source: proto::Graph,
    /// The names that it reads from outside, each with its place among the call's captures.
    pub captures: Vec<(String, usize)>,
}

impl Body {
    pub fn of(foreign: &Foreign, attribute: &str) -> Result<Self> {
        let source = foreign.attribute(attribute).and_then(attributes::subgraph);
        let source =
            source.ok_or_else(|| error!(Model, "the subgraph `{attribute}` is missing"))?;
        let free = scopes::free(&source);
        let captures = foreign
            .captures
            .iter()
            .enumerate()
            .filter(|(_, name)| free.contains(&***name));
        let captures = captures.map(|(at, name)| (name.to_string(), at)).collect();
        Ok(Self { source, captures })
    }

    pub fn branch(foreign: &Foreign, condition: bool) -> Result<Self> {
        let body = Self::of(
            foreign,
            if condition {
                "then_branch"
            } else {
                "else_branch"
            },
        )?;
        body.check(0, foreign.outputs)?;
        Ok(body)
    }

    pub fn check(&self, inputs: usize, outputs: usize) -> Result<()> {
        let found = (self.source.input.len(), self.source.output.len());
        ensure!(
            found.0 == inputs && found.1 >= outputs,
            Model,
            "its subgraph has {} inputs and {} outputs, but needs {inputs} and {outputs}",
            found.0,
            found.1
        );
        Ok(())
    }

    /// Names the operands of the body: one for each of its inputs, and then for each capture.
    pub fn named(&self, operands: impl IntoIterator<Item = Operand>) -> Vec<(&str, Operand)> {
        let inputs = self.source.input.iter().map(|input| &*input.name);
        inputs
            .chain(self.captures.iter().map(|capture| &*capture.0))
            .zip(operands)
            .collect()
    }
}

/// The arguments of a call, as its own inputs and its captures.
pub fn split<'a, T>(foreign: &Foreign, arguments: &'a [T]) -> (&'a [T], &'a [T]) {
    arguments.split_at(arguments.len().saturating_sub(foreign.captures.len()))
}

/// The attributes of a `Scan`.
pub struct Scan<'a> {
    foreign: &'a Foreign,
    /// How many of its first operands and results are carried from step to step.
    pub states: usize,
}

impl<'a> Scan<'a> {
    pub fn of(foreign: &'a Foreign, inputs: usize) -> Result<Self> {
        ensure!(
            foreign.version != 8,
            Unsupported,
            "`Scan` is supported from opset 9 on"
        );
        let scanned = foreign
            .attribute("num_scan_inputs")
            .and_then(|count| count.as_dim()?.as_size());
        let states = scanned
            .filter(|&count| count > 0)
            .and_then(|count| inputs.checked_sub(count));
        let states = states
            .ok_or_else(|| error!(Model, "`num_scan_inputs` does not fit its {inputs} inputs"))?;
        Ok(Self { foreign, states })
    }

    /// The axis of a scanned `"input"` or `"output"` of this rank, and whether it runs backward.
    pub fn axis(&self, side: &str, index: usize, rank: usize) -> Result<(usize, bool)> {
        let item = |what: &str| {
            let items = self
                .foreign
                .attribute(&format!("scan_{side}_{what}"))
                .and_then(Value::as_list);
            items
                .and_then(|items| items.get(index)?.as_int())
                .unwrap_or(0)
        };
        let axis = item("axes");
        ensure!(
            (-(rank as i64)..rank as i64).contains(&axis),
            Model,
            "scan {side} {index} has no axis {axis}"
        );
        Ok((
            axis.rem_euclid(rank as i64) as usize,
            item("directions") != 0,
        ))
    }
}
