//! Takes calls out of two graphs. Their operands become outputs, and their results become inputs
//! where their types are known. What depends on any other result cannot be compared.

use std::sync::Arc;

use indexmap::{IndexMap, IndexSet};

use super::Inputs;
use crate::error::{Result, join};
use crate::graph::{Graph, Input};
use crate::lang::Op;
use crate::onnx;
use crate::op::{INPUT, NodeId, RESULT};
use crate::random::Random;

/// Which calls are taken out. Each choice includes those before it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd)]
pub enum Removed {
    Random,
    /// The ops that no rule defines.
    Undefined,
    /// Every call that has no meaning before a run.
    Opaque,
}

/// Two graphs that can be compared.
pub struct Pair {
    pub first: Graph,
    pub second: Graph,
    /// How many of their outputs are the model's own. The operands of removed calls follow.
    pub own_outputs: usize,
    /// How many of their inputs are the model's own. The results of removed calls follow.
    own_inputs: usize,
    pub notes: Vec<String>,
}

impl Pair {
    pub fn new(first: &Graph, second: &Graph, removed: Removed) -> Self {
        let mut pair = Self {
            first: first.clone(),
            second: second.clone(),
            own_outputs: first.outputs.len(),
            own_inputs: first.inputs.len(),
            notes: Vec::new(),
        };
        let mut ops = IndexSet::new();
        let mut calls = IndexMap::new();
        let names = first.tensor_names();
        for result in removed_results(first, removed) {
            let call = first.node(result).args().tensor(0);
            let twin = twin(first, second, result);
            if let Some(twin) = twin {
                calls.insert(call, second.node(twin).args().tensor(0));
            }
            match (twin, first.ty(result)) {
                (Some(twin), Some(_)) => pair.make_up(result, twin),
                // A random op can still run, which leaves types to compare.
                _ if removed == Removed::Random => continue,
                _ => {}
            }
            let op = first.node(call).op.name();
            ops.insert(format!("`{}`", op.trim_start_matches("onnx.")));
        }
        for (call, twin) in calls {
            let operands = first.node(call).args().operands();
            let others = second.node(twin).args().operands();
            if operands.len() != others.len() {
                continue;
            }
            for (operand, other) in operands.into_iter().zip(others) {
                let name = names[operand.index()].clone();
                let name = name.unwrap_or_else(|| first.describe(operand).into());
                pair.first.outputs.push((name.clone(), operand));
                pair.second.outputs.push((name, other));
            }
        }
        if !ops.is_empty() {
            pair.notes.push(format!(
                "{} did not run: the operands were compared, and the results made up where their types are known",
                join(ops, ", ")
            ));
        }
        if removed > Removed::Random {
            pair.drop_unreachable(removed);
        }
        pair
    }

    /// Makes an input of `result` in the first graph, and of its `twin` in the second.
    fn make_up(&mut self, result: NodeId, twin: NodeId) {
        let name: Arc<str> = format!("result {}", result.index()).into();
        let dtype = self.first.ty(result).map(|ty| ty.dtype);
        for (graph, id) in [(&mut self.first, result), (&mut self.second, twin)] {
            let node = &mut graph.nodes[id.index()];
            node.op = Op::primitive(INPUT);
            node.args = vec![(*name).into()];
            node.meaning = None;
            graph.inputs.push(Input {
                name: name.clone(),
                node: id,
                dtype,
                shape: node.info.ty.as_ref().map(|ty| ty.shape.clone()),
                default: None,
            });
        }
    }

    /// Drops the outputs that need a value which can be neither computed nor made up.
    fn drop_unreachable(&mut self, removed: Removed) {
        let lost = [&self.first, &self.second].map(|graph| unreachable(graph, removed));
        let outputs = std::mem::take(&mut self.first.outputs);
        let others = std::mem::take(&mut self.second.outputs);
        let mut dropped = Vec::new();
        for (at, (output, other)) in outputs.into_iter().zip(others).enumerate() {
            if !lost[0][output.1.index()] && !lost[1][other.1.index()] {
                self.first.outputs.push(output);
                self.second.outputs.push(other);
            } else if at < self.own_outputs {
                dropped.push(format!("`{}`", output.0));
            }
        }
        self.own_outputs -= dropped.len();
        if !dropped.is_empty() {
            self.notes.push(format!(
                "not compared, for they need a value of a type that is unknown or unsupported: {}",
                join(dropped, ", ")
            ));
        }
        let count = self.first.inputs.len();
        for graph in [&mut self.first, &mut self.second] {
            graph.inputs.retain(|input| input.dtype.is_some());
        }
        self.own_inputs -= count - self.first.inputs.len();
    }

    /// The user's inputs, with made-up results of the removed calls at the sizes that they give.
    pub fn complete(&self, given: &Inputs) -> Result<Inputs> {
        let mut inputs = given.clone();
        let mut part = self.first.clone();
        let results = part.inputs.split_off(self.own_inputs);
        if results.is_empty() {
            return Ok(inputs);
        }
        let signature = part.signature();
        let sizes = signature.bind(&signature.arrange(given.clone())?)?;
        let sizes = self.first.sizes_near(sizes, &mut |_| 2)?;
        part.inputs = results;
        inputs.extend(part.inputs_at(&sizes, &mut Random::new(0))?);
        Ok(inputs)
    }
}

/// The `result` nodes of the calls that are taken out.
fn removed_results(graph: &Graph, removed: Removed) -> Vec<NodeId> {
    let mut results = graph.live(&|_| true);
    results.retain(|&id| {
        let node = graph.node(id);
        if !node.op.is(RESULT) {
            return false;
        }
        let op = &graph.node(node.args().tensor(0)).op;
        let needed = match op.as_foreign() {
            Some(call) if onnx::schema::is_random(call) => Removed::Random,
            _ if node.meaning.is_some() => return false,
            Some(call) if !graph.rules.defines(&call.name) => Removed::Undefined,
            _ => Removed::Opaque,
        };
        removed >= needed
    });
    results
}

/// The result in `second` that has a name of `result` in `first`, and comes from the same op.
fn twin(first: &Graph, second: &Graph, result: NodeId) -> Option<NodeId> {
    fn op(graph: &Graph, result: NodeId) -> Option<&str> {
        let node = graph.node(result);
        if !node.op.is(RESULT) {
            return None;
        }
        Some(graph.node(node.args().tensor(0)).op.name())
    }
    let names = first.names.iter().filter(|&(_, &id)| id == result);
    let mut candidates = names.filter_map(|(name, _)| second.names.get(name).copied());
    candidates.find(|&other| op(second, other) == op(first, result))
}

/// For each node, whether it needs a removed result that is no input, or an input of an unknown type.
fn unreachable(graph: &Graph, removed: Removed) -> Vec<bool> {
    let mut lost = vec![false; graph.nodes.len()];
    for result in removed_results(graph, removed) {
        lost[result.index()] = true;
    }
    for input in graph.inputs.iter().filter(|input| input.dtype.is_none()) {
        lost[input.node.index()] = true;
    }
    for id in graph.ids() {
        let mut needs = graph.dependencies(id).into_iter();
        lost[id.index()] |= needs.any(|other| lost[other.index()]);
    }
    lost
}
