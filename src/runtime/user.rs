//! Kernels that come from the library's user.

use super::call::Call;
use super::step::Routine;
use crate::dim::Sizes;
use crate::error::Result;
use crate::graph::Graph;
use crate::kernel::Layout;
use crate::lang::Node;
use crate::tensor::Tensor;

/// Computes one node from its operands, the shape of its result and the sizes of the run. What it
/// gives has the type of the node.
pub type Function = dyn Fn(&[Tensor], &[usize], &Sizes) -> Result<Tensor> + Send + Sync;

pub struct UserRoutine(pub Box<Function>);

/// The routine of a node, if one of the user's kernels takes it.
pub type UserKernels = dyn Fn(&Graph, &Node) -> Option<UserRoutine> + Send + Sync;

impl Routine for UserRoutine {
    fn run(&self, call: &Call, out: &mut [u8]) -> Result<Layout> {
        let operands = call
            .operands
            .iter()
            .map(|operand| operand.to_tensor(call.cpu));
        let operands = operands.collect::<Result<Vec<_>>>()?;
        out.copy_from_slice(self.0(&operands, call.shape, call.sizes)?.bytes());
        Ok(Layout::dense(call.shape))
    }
}
