//! Turns Paddle's `if` and `while` into `if` and `loop`.

use indexmap::IndexSet;
use rustc_hash::FxHashSet;

use super::convert::Converter;
use super::program::{Block, Id, Operation, with_nested};
use crate::error::{Result, bail, ensure, error};
use crate::graph::Builder;
use crate::graph::control::{Flow, Iteration, Named};
use crate::op::{Args, NodeId, Value};

pub const IF: &str = "pd_op.if";
pub const WHILE: &str = "pd_op.while";
pub const YIELD: &str = "cf.yield";

/// What the blocks of an op read from outside.
struct Captures<'p> {
    /// Each is a tensor or a list of them.
    values: Vec<(Id, Value)>,
    /// The tensors in those, each with a name.
    tensors: Vec<(String, NodeId)>,
    used: &'p FxHashSet<Id>,
}

impl<'p> Converter<'p, '_> {
    pub fn branch(&mut self, op: &'p Operation, operands: &[Value]) -> Result<Vec<NodeId>> {
        let (&[Value::Tensor(condition)], [_, _]) = (operands, &op.blocks[..]) else {
            bail!(Model, "an `if` has one condition and two blocks");
        };
        let captures = self.captures(op)?;
        self.builder.blame(op.place.as_str());
        self.builder.add_if(
            condition,
            &captures.named(),
            &mut |builder, side, captured| {
                captures.convert(builder, &op.blocks[side], &[], captured)
            },
        )
    }

    pub fn repeat(&mut self, op: &'p Operation, operands: &[Value]) -> Result<Vec<NodeId>> {
        let ([block], [Value::Tensor(condition), carried @ ..]) = (&op.blocks[..], operands) else {
            bail!(Model, "a `while` has a condition and one block");
        };
        let names: Vec<String> = (0..carried.len())
            .map(|at| format!("carried_{at}"))
            .collect();
        let mut iteration = Iteration {
            flow: Flow::Loop,
            operands: vec![("trip", None), ("condition", Some(*condition))],
            counter_ranks: [0; 2],
            stacked: Vec::new(),
        };
        for (name, value) in names.iter().zip(carried) {
            let tensor = value.as_tensor();
            ensure!(
                tensor.is_some(),
                Unsupported,
                "it carries a list of tensors"
            );
            iteration.operands.push((name, tensor));
        }
        let captures = self.captures(op)?;
        let fill = &mut |builder: &mut Builder, _, arguments: &[NodeId]| {
            let (own, captured) = arguments[2..].split_at(carried.len());
            captures.convert(builder, block, own, captured)
        };
        self.builder.blame(op.place.as_str());
        let (control, args) = self
            .builder
            .build_iteration(iteration, &captures.named(), fill)?;
        self.builder.add_control(control, args)
    }

    fn captures(&self, op: &Operation) -> Result<Captures<'p>> {
        let mut read = IndexSet::new();
        let mut own = FxHashSet::from_iter([0]);
        for inner in with_nested(std::slice::from_ref(op)) {
            own.extend(inner.blocks.iter().flat_map(|block| &block.arguments));
            if !std::ptr::eq(inner, op) {
                own.extend(inner.results.iter().map(|result| result.0));
                read.extend(&inner.operands);
            }
        }
        let mut captures = Captures {
            values: Vec::new(),
            tensors: Vec::new(),
            used: self.used,
        };
        for id in read.into_iter().filter(|id| !own.contains(id)) {
            let value = self.load(id)?;
            for tensor in Args(std::slice::from_ref(&value)).operands() {
                captures.tensors.push((format!("value_{id}"), tensor));
            }
            captures.values.push((id, value));
        }
        Ok(captures)
    }
}

impl<'p> Captures<'p> {
    fn named(&self) -> Vec<Named<'_>> {
        let tensors = self.tensors.iter();
        tensors.map(|(name, id)| (name.as_str(), *id)).collect()
    }

    /// Adds the ops of a block, and returns what it yields. `captured` stands for the tensors.
    fn convert(
        &self,
        builder: &mut Builder,
        block: &'p Block,
        arguments: &[NodeId],
        captured: &[NodeId],
    ) -> Result<Vec<NodeId>> {
        let mut converter = Converter::new(builder, self.used);
        let mut captured = captured.iter().copied();
        for (id, value) in &self.values {
            let inner = value.try_map(&mut |_| captured.next().map(Value::from).ok_or(()));
            converter.store(*id, inner.expect("each tensor is captured"))?;
        }
        converter.borrowed = self.values.len();
        ensure!(
            block.arguments.len() == arguments.len(),
            Model,
            "its block has {} arguments, but needs {}",
            block.arguments.len(),
            arguments.len()
        );
        for (&id, &tensor) in block.arguments.iter().zip(arguments) {
            converter.store(id, tensor.into())?;
        }
        let mut outputs = Vec::new();
        for op in &block.ops {
            if op.name != YIELD {
                converter
                    .operation(op)
                    .map_err(|error| error.at(&op.place))?;
                continue;
            }
            for &id in &op.operands {
                let tensor = converter.load(id)?.as_tensor();
                outputs.push(
                    tensor.ok_or_else(|| error!(Unsupported, "it yields a list of tensors"))?,
                );
            }
        }
        Ok(outputs)
    }
}
