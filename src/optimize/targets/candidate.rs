//! An op as a target sees it: with its operands' types, at typical sizes.

use std::fmt;

use crate::dim::{Dim, Sizes};
use crate::graph::Graph;
use crate::lang::{Foreign, Op};
use crate::op::{Args, Context, Info, NodeId, Type};

/// What a size is taken to be, and what the first size of an input with more axes is.
const TYPICAL: i64 = 96;
const TYPICAL_BATCH: i64 = 2;

/// An op that could be part of the result, for a [cost function](crate::Target::cost).
pub struct Candidate<'a> {
    pub(crate) op: &'a Op,
    pub(crate) args: Args<'a>,
    /// What is known of its result.
    pub(crate) info: &'a Info,
    /// For a `result`, the op that it is a result of.
    pub(crate) callee: Option<&'a Foreign>,
    /// For a `result`, whether ops of our own are known to compute it too.
    pub(crate) has_meaning: bool,
    /// Whether the model has this very node.
    pub(crate) written: bool,
    pub(crate) context: &'a dyn Context,
    pub(crate) sizes: &'a Sizes,
}

impl Candidate<'_> {
    /// The name of the op: one of ours, such as `matmul`, or a foreign one, such as `onnx.MatMul`.
    pub fn name(&self) -> &str {
        self.op.name()
    }

    /// The type of the result. It is `None` for a foreign op, which may have several.
    pub fn result(&self) -> Option<&Type> {
        self.info.ty.as_ref()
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
            sizes.extend(
                dim.as_symbol()
                    .filter(|name| !sizes.contains_key(*name))
                    .map(|name| (name.clone(), size)),
            );
        }
    }
    sizes
}
