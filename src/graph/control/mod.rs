//! `if`, `loop` and `scan`: the ops that hold graphs.
//!
//! A body is a closed [`Graph`], with symbols and facts of its own, so it is optimized, planned and
//! written as any other. What it reads of the graph around it, its *captures*, are its last inputs
//! and the op's last operands. As with a foreign call, `result` nodes pick the op's outputs.
//!
//! | Op | Operands | Inputs of a body | Outputs of a body | Results |
//! |---|---|---|---|---|
//! | `if` | condition | | results | |
//! | `loop` | count, condition, carried | trip, condition, carried | condition, carried, stacked | carried, stacked |
//! | `scan` | carried, scanned | carried, a slice of each scanned | carried, stacked | carried, stacked |
//!
//! `build` makes these ops, `types` says what their results are, and `run` is what they compute.

mod build;
mod capture;
mod run;
mod types;

use std::sync::Arc;

pub use build::{Fill, Iteration};
pub use capture::{INHERITED, Named, Parameter};

use super::Graph;
use crate::error::{Result, ensure};
use crate::op::{NodeId, RESULT, Value};
use crate::tensor::Tensor;

/// An op with bodies.
#[derive(Clone)]
pub struct Control {
    pub flow: Flow,
    /// The two branches of an `if`, the one for true first; or the one body of a `loop` or a `scan`.
    pub bodies: Vec<Graph>,
    /// How many values go from each trip to the next.
    pub carried: usize,
    /// The results that gather one output of the body from every trip.
    pub stacked: Vec<Stack>,
    /// The ranks at which the body of a `loop` takes the one element of its trip and of its condition.
    pub counter_ranks: [usize; 2],
}

/// What decides how often a body runs.
#[derive(Clone, PartialEq, Eq)]
pub enum Flow {
    /// One of two bodies runs once.
    If,
    /// The body runs while its condition holds, and at most `count` times. Either may be `none`.
    Loop,
    /// The body runs once for each slice of the scanned operands, which are cut along these axes.
    Scan(Vec<Along>),
}

/// The axis of a tensor that has one place for each trip.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Along {
    pub axis: usize,
    /// Whether the first trip has the last place.
    pub backward: bool,
}

#[derive(Clone, Default)]
pub struct Stack {
    pub along: Along,
    /// The result when no trip runs, and so none shows its type. Without one, that is an error.
    pub empty: Option<Tensor>,
}

impl Control {
    /// An op that has no body yet, and carries and stacks nothing.
    pub fn new(flow: Flow) -> Self {
        Self {
            flow,
            bodies: Vec::new(),
            carried: 0,
            stacked: Vec::new(),
            counter_ranks: [0; 2],
        }
    }

    /// The inputs of a loop's body that come before the carried ones, on the trip with this number.
    pub fn counters(&self, trip: i64) -> Result<[Tensor; 2]> {
        let [trip_rank, condition_rank] = self.counter_ranks;
        Ok([
            Tensor::new(&vec![1; trip_rank], vec![trip])?,
            Tensor::new(&vec![1; condition_rank], vec![true])?,
        ])
    }

    pub fn name(&self) -> &'static str {
        match self.flow {
            Flow::If => "if",
            Flow::Loop => "loop",
            Flow::Scan(_) => "scan",
        }
    }

    /// What messages call a body.
    pub fn body_name(&self, body: usize) -> &'static str {
        match (&self.flow, body) {
            (Flow::If, 0) => "then",
            (Flow::If, _) => "else",
            _ => "body",
        }
    }

    /// How many inputs of a body come before its captures.
    pub fn parameters(&self) -> usize {
        match &self.flow {
            Flow::If => 0,
            Flow::Loop => 2 + self.carried,
            Flow::Scan(scanned) => self.carried + scanned.len(),
        }
    }

    /// How many operands come before the captures.
    pub fn own_operands(&self) -> usize {
        match self.flow {
            Flow::If => 1,
            _ => self.parameters(),
        }
    }

    /// The position of the first carried value, among the operands and among the body's inputs.
    pub fn first_carried(&self) -> usize {
        if self.flow == Flow::Loop { 2 } else { 0 }
    }

    /// The position of the body's output that gives the first result.
    pub fn first_result(&self) -> usize {
        usize::from(self.flow == Flow::Loop)
    }

    /// How many results it has.
    pub fn results(&self) -> usize {
        match self.flow {
            Flow::If => self.bodies[0].outputs.len(),
            _ => self.carried + self.stacked.len(),
        }
    }

    /// Checks that there are as many operands, and inputs and outputs of bodies, as each other need.
    pub fn check(&self, operands: &[Value]) -> Result<()> {
        let name = self.name();
        let bodies = if self.flow == Flow::If { 2 } else { 1 };
        ensure!(
            self.bodies.len() == bodies,
            Model,
            "`{name}` has {bodies} bodies, not {}",
            self.bodies.len()
        );
        ensure!(
            self.flow != Flow::Scan(Vec::new()),
            Model,
            "`scan` needs an operand to scan"
        );
        ensure!(
            operands.len() >= self.own_operands(),
            Model,
            "`{name}` needs {} operands, not {}",
            self.own_operands(),
            operands.len()
        );
        let required = &operands[self.first_carried()..];
        ensure!(
            !required.contains(&Value::None),
            Model,
            "an operand of `{name}` is missing"
        );
        let inputs = self.parameters() + operands.len() - self.own_operands();
        let outputs = self.first_result() + self.results();
        for body in &self.bodies {
            ensure!(
                body.inputs.len() == inputs && body.outputs.len() == outputs,
                Model,
                "a body has {} inputs and {} outputs, but needs {inputs} and {outputs}",
                body.inputs.len(),
                body.outputs.len()
            );
        }
        Ok(())
    }
}

impl Graph {
    /// The bodies of its `if`, `loop` and `scan` ops, each with a phrase that says where it is, such as
    /// `` `then` of node `If_3` (if) ``. A body has sizes and constraints of its own, and may have bodies.
    pub fn bodies(&self) -> Vec<(String, &Graph)> {
        let names = self.tensor_names();
        let mut bodies = Vec::new();
        for (id, control) in self.controls() {
            let call = self.call_name(id, &names);
            for (number, body) in control.bodies.iter().enumerate() {
                bodies.push((format!("`{}` of {call}", control.body_name(number)), body));
            }
        }
        bodies
    }

    /// The ops with bodies that the outputs need, in order. Those within the bodies are not listed.
    pub(crate) fn controls(&self) -> Vec<(NodeId, &Arc<Control>)> {
        if !self.nodes.iter().any(|node| node.op.as_control().is_some()) {
            return Vec::new();
        }
        // One may be part of a foreign call's meaning, or of what was written but not of its meaning.
        let mut needed = self.live(&|_| true);
        needed.extend(self.live(&|_| false));
        needed.sort();
        needed.dedup();
        needed
            .into_iter()
            .filter_map(|id| Some((id, self.node(id).op.as_control()?)))
            .collect()
    }

    /// This graph and all the bodies in it, at any depth.
    pub(crate) fn with_bodies(&self) -> Vec<&Graph> {
        let mut graphs = vec![self];
        for (_, control) in self.controls() {
            graphs.extend(control.bodies.iter().flat_map(Graph::with_bodies));
        }
        graphs
    }

    /// A call for a message: by its label, or else by the name of one of its results.
    pub(crate) fn call_name(&self, call: NodeId, names: &[Option<Arc<str>>]) -> String {
        let is_result = |&id: &NodeId| self.as_result(id).is_some_and(|(own, _)| own == call);
        let mut results = self.ids().skip(call.index() + 1).take_while(is_result);
        let named = results.find_map(|id| names[id.index()].as_ref());
        let op = self.node(call).op.name();
        match self.labels.get(&call).or(named) {
            Some(name) => format!("node `{name}` ({op})"),
            None => format!("a `{op}` node"),
        }
    }

    /// The call that a node picks an output of, and the number of that output.
    pub(crate) fn as_result(&self, id: NodeId) -> Option<(NodeId, usize)> {
        let node = self.node(id);
        if !node.op.is(RESULT) {
            return None;
        }
        Some((node.args().tensor(0), node.args().size(1)))
    }
}
