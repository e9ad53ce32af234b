//! An op as a target sees it: with its operands' types, at typical sizes.

use std::fmt;

use smallvec::SmallVec;

use crate::dim::{Dim, Sizes};
use crate::graph::{Graph, Parameter, parameters};
use crate::lang::{Foreign, Node, Op};
use crate::op::{Args, CONSTANT, Context, Info, Kind, NodeId, RESULT, Type};
use crate::tensor::Tensor;

/// What a size is taken to be, and what the first size of an input with more axes is.
const TYPICAL: i64 = 96;
const TYPICAL_BATCH: i64 = 2;

/// An op that could be part of the result, for a [cost function](crate::Target::cost).
pub struct Candidate<'a> {
    pub(crate) op: &'a Op,
    pub(crate) args: Args<'a>,
    /// What is known of its result.
    pub(crate) info: &'a Info,
    /// For a call, those of its results that something may read, in order.
    pub(crate) results: SmallVec<[NodeId; 2]>,
    /// For a `result`, the op that it is a result of.
    pub(crate) callee: Option<&'a Foreign>,
    /// For a `result`, whether ops of our own are known to compute it too.
    pub(crate) has_meaning: bool,
    /// Whether the model has this very node.
    pub(crate) written: bool,
    pub(crate) context: &'a dyn Context,
    pub(crate) sizes: &'a Sizes,
}

impl<'a> Candidate<'a> {
    /// A node of a graph, as the model has it. It knows nothing of a call's results.
    pub(crate) fn of_node(graph: &'a Graph, node: &'a Node, sizes: &'a Sizes) -> Self {
        let mut callee = None;
        if node.op.is(RESULT) {
            callee = graph.node(node.args().tensor(0)).op.as_foreign();
        }
        Self {
            op: &node.op,
            args: node.args(),
            info: &node.info,
            results: SmallVec::new(),
            callee: callee.map(AsRef::as_ref),
            has_meaning: node.meaning.is_some(),
            written: true,
            context: graph,
            sizes,
        }
    }

    /// The name of the op: one of ours, such as `matmul`, or a foreign one, such as `onnx.MatMul`.
    pub fn name(&self) -> &str {
        self.op.name()
    }

    /// The type of the result, unless its rank is unknown. Of a foreign op's results, it is the first.
    pub fn result(&self) -> Option<&Type> {
        match self.results.first() {
            Some(&first) => self.operand(first).ty.as_ref(),
            None => self.info.ty.as_ref(),
        }
    }

    /// The parameter of this name, as `docs/ops.md` has it, or the attribute of a foreign op.
    pub fn parameter(&self, name: &str) -> Option<Parameter<'_>> {
        let (_, value) = self.parameters().find(|(own, _)| *own == name)?;
        Some(value)
    }

    /// Each parameter or attribute, with its name.
    pub fn parameters(&self) -> impl Iterator<Item = (&str, Parameter<'_>)> {
        parameters(self.op, self.args.0).into_iter()
    }

    /// Whether the operand at this place among [`Self::operands`] is the same in every run.
    pub fn is_constant(&self, operand: usize) -> bool {
        let operands = self.args.operands();
        operands
            .get(operand)
            .is_some_and(|&id| self.operand(id).foldable)
    }

    /// The data of a constant operand. A large one that a rule derives from others is computed only
    /// once it is chosen, so it has none yet.
    pub fn constant(&self, operand: usize) -> Option<&Tensor> {
        self.operand(*self.args.operands().get(operand)?)
            .constant
            .as_deref()
    }

    /// For a product or a convolution, its multiplications and additions at typical sizes. Else 0.
    pub fn flops(&self) -> f64 {
        match (self.op, self.result()) {
            (Op::Primitive(op), Some(result)) if ["matmul", "conv"].contains(&op.name) => {
                let operands = self.operands().flatten().map(|ty| self.typical_shape(ty));
                (op.flops)(&Vec::from_iter(operands), &self.typical_shape(result))
            }
            (Op::Foreign(_), _) => super::onnx::flops(self).unwrap_or(0.0),
            _ => 0.0,
        }
    }

    /// The types of the operands, with `None` for one whose rank is unknown.
    pub fn operands(&self) -> impl Iterator<Item = Option<&Type>> {
        self.args
            .operands()
            .into_iter()
            .map(|operand| self.operand(operand).ty.as_ref())
    }

    /// The shape of a tensor of this type, at sizes that are typical for the graph.
    pub fn typical_shape(&self, ty: &Type) -> Vec<f64> {
        ty.shape.iter().map(|dim| self.typical_size(dim)).collect()
    }

    pub(crate) fn typical_size(&self, dim: &Dim) -> f64 {
        let size = dim.evaluate(&|name| Some(self.sizes.get(name).copied().unwrap_or(TYPICAL)));
        size.unwrap_or(TYPICAL).max(1) as f64
    }

    pub(crate) fn operand(&self, id: NodeId) -> &Info {
        self.context.info(id)
    }

    /// The typical size of a tensor in bytes; 0 if its type is unknown.
    pub(crate) fn bytes(&self, ty: Option<&Type>) -> f64 {
        ty.map_or(0.0, |ty| {
            self.typical_shape(ty).iter().product::<f64>() * ty.dtype.size() as f64
        })
    }

    /// Whether it computes something, as inputs, constants and the `result` nodes of calls do not.
    pub(crate) fn is_op(&self) -> bool {
        self.op.kind() != Some(Kind::Declared) && !self.op.is(CONSTANT)
    }

    /// Whether it computes a constant from constants.
    pub(crate) fn is_foldable(&self) -> bool {
        let mut fixed = self.info.foldable;
        self.args.for_each_leaf(|leaf| {
            fixed &= leaf.as_tensor().is_none_or(|id| self.operand(id).foldable)
                && leaf.as_dim().is_none_or(|dim| dim.as_int().is_some());
        });
        fixed
    }
}

impl fmt::Debug for Candidate<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Candidate")
            .field("name", &self.name())
            .field("result", &self.result())
            .finish_non_exhaustive()
    }
}

/// A size for each symbol of the inputs to price ops at, within its bounds.
pub fn typical_sizes(graph: &Graph) -> Sizes {
    let mut sizes = Sizes::new();
    for shape in graph.inputs.iter().filter_map(|input| input.shape.as_ref()) {
        for (axis, dim) in shape.iter().enumerate() {
            let usual = if axis == 0 && shape.len() > 1 {
                TYPICAL_BATCH
            } else {
                TYPICAL
            };
            let (least, most) = graph.facts.bounds(dim);
            let size = usual
                .max(least.unwrap_or(0).saturating_mul(4))
                .min(most.unwrap_or(i64::MAX));
            if let Some(name) = dim.as_symbol() {
                sizes.entry(name.clone()).or_insert(size);
            }
        }
    }
    sizes
}
