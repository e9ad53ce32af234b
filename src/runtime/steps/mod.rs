//! The kinds of step, one to a file. Each recognizes some nodes and runs them on a kernel.
//!
//! To add one:
//! 1. Write `plan`, which looks at a node and returns a [`Step`] if it is one of yours. Pack weights
//!    there, from [`Planner::constant`].
//! 2. Implement [`Kernel`] for what the step keeps.
//! 3. List its [`Kind`] in [`KINDS`], and add cases to `runtime/tests.rs`.

mod attention;
mod blend;
mod chain;
mod conv;
mod fourier;
mod integer;
mod matmul;
mod moves;
mod norm;
mod numbers;
mod recurrent;
mod reduce;
mod tail;
mod view;

use std::sync::Arc;

pub use integer::has_byte_kernel;

use super::call::Call;
use super::planner::Planner;
use crate::error::Result;
use crate::graph::Graph;
use crate::kernel::Layout;
use crate::lang::Node;
use crate::op::{NodeId, Type};
use crate::tensor::DType;

/// Every kind, in the order in which they are offered a node: those that fuse most come first.
pub static KINDS: &[Kind] = &[
    matmul::KIND,
    conv::KIND,
    fourier::KIND,
    integer::KIND,
    attention::KIND,
    norm::KIND,
    chain::KIND,
    view::KIND,
    reduce::KIND,
    moves::KIND,
    blend::KIND,
    recurrent::KIND,
    numbers::KIND,
];

pub struct Kind {
    /// The step that computes a node, if it is of this kind. The node and its operands have types.
    pub plan: fn(&mut Planner, NodeId) -> Result<Option<Step>>,
    /// Whether it has a kernel for a composite, which `plan` must then take. Others run as their meanings.
    pub keeps: fn(&Graph, &Node) -> bool,
    /// If it can finish a node with a [`tail::Tail`], the axis along which the bias runs.
    pub features: fn(&Planner, NodeId) -> Option<usize>,
}

impl Kind {
    /// A kind for primitives, with no epilogue; override fields with `..`.
    const fn new(plan: fn(&mut Planner, NodeId) -> Result<Option<Step>>) -> Self {
        Self {
            plan,
            keeps: |_, _| false,
            features: |_, _| None,
        }
    }
}

/// Whether a node applies one of the built-in ops `names`, and gives `f32`.
fn is_f32_op(node: &Node, names: &[&str]) -> bool {
    node.op
        .builtin_name()
        .is_some_and(|name| names.contains(&name))
        && node
            .info
            .ty
            .as_ref()
            .is_some_and(|ty| ty.dtype == DType::F32)
}

/// What a step keeps from run to run, and how it computes.
pub trait Kernel: Send + Sync {
    /// Fills `out`, which is aligned, not empty and just the size of the result. Returns how the
    /// result lies there: any order of the axes will do.
    fn run(&self, call: &Call, out: &mut [u8]) -> Result<Layout>;

    /// The arithmetic of a step that is bound by it rather than by memory, for the profile.
    fn flops(&self, _call: &Call) -> f64 {
        0.0
    }
}

pub enum Action {
    Kernel(Box<dyn Kernel>),
    /// Another layout over the memory of the only operand.
    View(view::View),
    /// The op's plain evaluation, or the resolver's for a foreign op.
    Plain(Box<Node>),
}

pub struct Step {
    /// What it does, such as `matmul+bias+gelu`.
    pub name: String,
    pub operands: Vec<NodeId>,
    pub action: Action,
    /// The type of the result. The planner fills it in.
    pub ty: Option<Type>,
    /// The model's name for the node. The planner fills it in.
    pub source: Option<Arc<str>>,
}

impl Step {
    fn new(name: impl Into<String>, operands: Vec<NodeId>, action: Action) -> Self {
        Self {
            name: name.into(),
            operands,
            action,
            ty: None,
            source: None,
        }
    }

    fn kernel(
        name: impl Into<String>,
        operands: Vec<NodeId>,
        kernel: impl Kernel + 'static,
    ) -> Self {
        Self::new(name, operands, Action::Kernel(Box::new(kernel)))
    }

    pub fn plain(node: &Node, operands: Vec<NodeId>) -> Self {
        Self::new(node.op.name(), operands, Action::Plain(node.clone().into()))
    }

    /// The step, for a message.
    pub fn origin(&self) -> String {
        match &self.source {
            Some(source) => format!("node `{source}` ({})", self.name),
            None => format!("a `{}` node", self.name),
        }
    }
}

/// The result of a step on floats.
fn floats(out: &mut [u8]) -> &mut [f32] {
    bytemuck::cast_slice_mut(out)
}
