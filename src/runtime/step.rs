//! One step of a plan: what it reads, and how it computes.

use std::sync::Arc;

use super::call::Call;
use super::control::Bodies;
use super::cost::{Cost, Formula, SizeOf};
use super::kernels::View;
use super::value::Value;
use crate::error::{Error, Result};
use crate::kernel::Layout;
use crate::lang::Node;
use crate::op::{NodeId, Type};
use crate::tensor::Tensor;

/// A kernel that is ready for one node, with all that it keeps from run to run.
pub trait Routine: Send + Sync {
    /// Fills `out`, which is aligned, not empty and just the size of the result. Returns how the
    /// result lies there: any order of the axes will do.
    fn run(&self, call: &Call, out: &mut [u8]) -> Result<Layout>;

    /// Is asked first, and gives the result if that lies in memory that outlives the run.
    fn run_elsewhere(&self, _: &Call) -> Result<Option<Value>> {
        Ok(None)
    }
}

pub enum Action {
    Run(Box<dyn Routine>),
    /// Another layout over the memory of the only operand.
    View(View),
    /// A kernel that finds out the size of its result. Its call has no shape.
    Search(fn(&Call) -> Result<Tensor>),
    /// One of the results of its only operand.
    Pick(usize),
    /// The op's plain evaluation, or the resolver's for a foreign op.
    Plain(Box<Node>),
    /// An `if`, a `loop` or a `scan`.
    Control(Box<Bodies>),
}

pub struct Step {
    /// What it does, such as `matmul+bias+gelu`.
    pub name: String,
    pub operands: Vec<NodeId>,
    pub action: Action,
    /// The nodes that it computes on the way to its own, and that nothing else reads.
    pub absorbed: Vec<NodeId>,
    /// The type of the result. The planner fills in this and the rest.
    pub ty: Option<Type>,
    /// The model's name for the node.
    pub source: Option<Arc<str>>,
    /// The cost of each node that it computes.
    pub formulas: Vec<Formula>,
}

impl Step {
    pub fn new(name: impl Into<String>, operands: Vec<NodeId>, action: Action) -> Self {
        Self {
            name: name.into(),
            operands,
            action,
            absorbed: Vec::new(),
            ty: None,
            source: None,
            formulas: Vec::new(),
        }
    }

    pub fn running(
        name: impl Into<String>,
        operands: Vec<NodeId>,
        routine: impl Routine + 'static,
    ) -> Self {
        Self::new(name, operands, Action::Run(Box::new(routine)))
    }

    pub fn cost(&self, size_of: SizeOf) -> Cost {
        let costs = self.formulas.iter().map(|formula| formula.at(size_of));
        costs.fold(Cost::default(), |total, cost| total + cost)
    }

    /// Says that `error` came of this step.
    pub fn blame(&self, error: Error) -> Error {
        match &self.source {
            Some(source) => error
                .with_node(Some(source))
                .at(format_args!("node `{source}` ({})", self.name)),
            None => error.at(format_args!("a `{}` node", self.name)),
        }
    }
}
