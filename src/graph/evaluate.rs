//! The plain evaluation of a graph: every op in primitives, one at a time. It defines right answers.

use std::sync::Arc;

use super::Graph;
use crate::dim::Sizes;
use crate::error::{Error, Result, bail, error};
use crate::lang::{Foreign, Node, Op};
use crate::op::{NodeId, RESULT, Value};
use crate::tensor::Tensor;

/// Runs a foreign op that had no meaning before its operands were there. Absent ones are `None`.
pub type Resolver = dyn Fn(&Arc<Foreign>, &[Option<Tensor>]) -> Result<Vec<Tensor>> + Send + Sync;

/// The value of a node: one tensor, or all the outputs of a call.
pub type Slot = Vec<Tensor>;

/// Evaluates a primitive other than an input, or a call, on the values of its operands.
pub fn evaluate_node(
    node: &Node,
    value_of: &dyn Fn(NodeId) -> Slot,
    sizes: &Sizes,
    resolver: &Resolver,
) -> Result<Slot> {
    let operand = |arg: &Value| value_of(arg.as_tensor()?).pop();
    let operands = || node.args.iter().map(operand).collect::<Vec<_>>();
    match &node.op {
        Op::Foreign(foreign) => resolver(foreign, &operands()),
        Op::Control(control) => control.run(operands(), &mut |body, inputs| {
            control.bodies[body].evaluate_plainly(inputs, resolver)
        }),
        op if op.is(RESULT) => {
            let index = node.args().size(1);
            match value_of(node.args().tensor(0)).get(index) {
                Some(output) => Ok(vec![output.clone()]),
                None => bail!(Unsupported, "output {index} is not supported"),
            }
        }
        Op::Primitive(primitive) => {
            let mut concrete = |leaf: &Value| match leaf {
                Value::Tensor(id) => Ok(value_of(*id).remove(0).into()),
                Value::Dim(dim) => dim
                    .at(sizes)
                    .map(Value::from)
                    .ok_or_else(|| error!(Run, "the size {dim} has no value")),
                other => Ok(other.clone()),
            };
            let args: Result<Vec<_>> = node
                .args
                .iter()
                .map(|arg| arg.try_map(&mut concrete))
                .collect();
            Ok(vec![primitive.run(&args?)?])
        }
        // Any other composite is evaluated through its meaning.
        Op::Composite(op) => bail!(
            Unsupported,
            "`{}` has no body, and no kernel runs it",
            op.name
        ),
    }
}

impl Graph {
    /// The values of `wanted`, from one tensor for each input. Every inferred type is checked.
    pub(crate) fn evaluate_nodes(
        &self,
        inputs: &[Tensor],
        wanted: &[NodeId],
        resolver: &Resolver,
    ) -> Result<Vec<Tensor>> {
        let signature = self.signature();
        let mut sizes = signature.bind(inputs)?;
        let plain = |id| self.resolve(id, &|_| false).index();
        let order = self.needed_by(wanted.iter().copied(), &|_| false);
        let mut uses = vec![0usize; self.nodes.len()];
        let operands = order.iter().flat_map(|&id| self.node(id).args().operands());
        for id in operands.chain(wanted.iter().copied()) {
            uses[plain(id)] += 1;
        }

        let mut values: Vec<Slot> = vec![Vec::new(); self.nodes.len()];
        for (input, tensor) in self.inputs.iter().zip(inputs) {
            values[input.node.index()] = vec![tensor.clone()];
        }
        for id in order {
            let node = self.node(id);
            if !values[id.index()].is_empty() {
                continue;
            }
            let at_node = |error: Error| {
                let error = error.with_node(self.nearest_name(id).as_deref());
                error.at(self.describe(id))
            };
            let value_of = |operand| values[plain(operand)].clone();
            let value = evaluate_node(node, &value_of, &sizes, resolver).map_err(at_node)?;
            if let Some(ty) = &node.info.ty {
                signature
                    .observe(&mut sizes, ty, &value[0])
                    .map_err(at_node)?;
            }
            values[id.index()] = value;
            for operand in node.args().operands().into_iter().map(plain) {
                uses[operand] -= 1;
                if uses[operand] == 0 {
                    // Folding would otherwise hold both the mapped weights and the new ones.
                    for tensor in values[operand].drain(..) {
                        tensor.release();
                    }
                }
            }
        }
        Ok(wanted
            .iter()
            .map(|&id| values[plain(id)][0].clone())
            .collect())
    }

    /// The outputs, from one tensor for each input.
    pub(crate) fn evaluate_plainly(
        &self,
        inputs: &[Tensor],
        resolver: &Resolver,
    ) -> Result<Vec<Tensor>> {
        let outputs: Vec<_> = self.outputs.iter().map(|output| output.1).collect();
        self.evaluate_nodes(inputs, &outputs, resolver)
    }
}
