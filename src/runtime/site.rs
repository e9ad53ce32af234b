//! A call as the table of kernels sees it, whether it is in a graph or in the e-graph.

use smallvec::SmallVec;

use super::cost::{Cost, Extents, Formula, SizeOf};
use super::kernels::{self, Kernel};
use crate::lang::Op;
use crate::op::{Args, Context, Info, Kind, NodeId, Type};
use crate::tensor::DType;

/// An op on its arguments, where the types of the result and of all operands are known.
pub struct Site<'a> {
    pub op: &'a Op,
    pub args: Args<'a>,
    pub result: &'a Type,
    /// The type of every tensor among the arguments, in order.
    pub operands: SmallVec<[&'a Type; 4]>,
    /// Whether it is computed once, ahead of the runs.
    pub is_constant: bool,
    context: &'a dyn Context,
}

impl<'a> Site<'a> {
    /// `None` if a type is unknown.
    pub fn new(
        op: &'a Op,
        args: Args<'a>,
        info: &'a Info,
        context: &'a dyn Context,
    ) -> Option<Self> {
        let mut operands = SmallVec::new();
        for operand in args.operands() {
            operands.push(context.info(operand).ty.as_ref()?);
        }
        Some(Self {
            op,
            args,
            result: info.ty.as_ref()?,
            operands,
            is_constant: info.foldable,
            context,
        })
    }

    /// The kernel that runs it, if there is one.
    pub fn kernel(&self) -> Option<&'static Kernel> {
        let mut entries = kernels::of(self.op.builtin_name()?).iter();
        entries.find(|kernel| (kernel.accepts)(self))
    }

    /// What it takes to run: on its kernel, or else as its plain loop. `None` if it has neither.
    pub fn cost(&self, size_of: SizeOf) -> Option<Cost> {
        let operands = self.operands.iter().copied();
        let call = Extents::new(self.op, self.args, self.result, operands, size_of);
        Some(self.cost_function()?(&call))
    }

    /// [`Self::cost`], for sizes that come later.
    pub(super) fn formula(&self) -> Option<Formula> {
        Some(Formula {
            cost: self.cost_function()?,
            op: self.op.clone(),
            args: self.args.0.to_vec(),
            result: self.result.clone(),
            operands: self.operands.iter().copied().cloned().collect(),
        })
    }

    fn cost_function(&self) -> Option<fn(&Extents) -> Cost> {
        match (self.kernel(), self.op.kind()) {
            (Some(kernel), _) => Some(kernel.cost),
            (None, None | Some(Kind::Declared)) => None,
            (None, Some(_)) => Some(Cost::plain),
        }
    }

    pub fn is_f32(&self) -> bool {
        self.result.dtype == DType::F32
    }

    /// What is known of a tensor among the arguments.
    pub fn info(&self, operand: NodeId) -> &'a Info {
        self.context.info(operand)
    }

    /// The number in a constant `f32` tensor of one element.
    pub fn number(&self, operand: NodeId) -> Option<f32> {
        let constant = self.info(operand).constant.as_ref()?;
        if constant.len() != 1 {
            return None;
        }
        constant.to_vec().ok()?.pop()
    }

    pub fn same_shape(&self, a: &Type, b: &Type) -> bool {
        self.context.facts().same_shape(&a.shape, &b.shape)
    }

    /// Whether `row` has one element for each entry of the last axis of `wide`, and does not widen it.
    pub fn is_row_of(&self, row: &Type, wide: &Type) -> bool {
        let (Some((width, leading)), Some(columns)) = (row.shape.split_last(), wide.shape.last())
        else {
            return false;
        };
        row.rank() <= wide.rank()
            && leading.iter().all(|size| size.is(1))
            && self.context.facts().same(width, columns)
    }
}
