//! The one limit on how much the test of a form computes.

use crate::dim::Sizes;
use crate::error::{Result, ensure};
use crate::graph::Graph;
use crate::lang::Op;
use crate::op::{NodeId, Type};
use crate::tensor::Tensor;

/// The work of all the runs of one form: an element that is written counts 1, and so does an
/// arithmetic operation. Plain evaluation takes about half a second for it.
const WORK: f64 = (1 << 24) as f64;

/// No run takes more than this share of what is left, so that small ones can always follow.
const SHARE: f64 = 0.25;

/// As a size or a scale, a number up to this cannot make much work of a small tensor.
const SMALL: f64 = 16.0;

pub struct Budget {
    left: f64,
}

impl Budget {
    pub fn new() -> Self {
        Self { left: WORK }
    }

    /// Whether a run could afford a few ops on a tensor of this shape. If not, it is not worth making.
    pub fn could_run(shape: &[usize]) -> bool {
        affordable_count(shape).is_ok_and(|count| 16.0 * count as f64 <= SHARE * WORK)
    }

    /// Takes the work of computing `nodes` at these sizes, or refuses it.
    pub fn spend(&mut self, graph: &Graph, nodes: &[NodeId], sizes: &Sizes) -> Result<f64> {
        let work: f64 = nodes.iter().filter_map(|&id| work(graph, id, sizes)).sum();
        ensure!(
            work <= SHARE * self.left,
            Limit,
            "a run would take {work} operations, which is too many to try"
        );
        self.left -= work;
        Ok(work)
    }
}

/// The number of elements of a tensor that is made up, unless they alone are more than the budget.
pub fn affordable_count(shape: &[usize]) -> Result<usize> {
    let count: f64 = shape.iter().map(|&size| size as f64).product();
    ensure!(
        count <= WORK,
        Limit,
        "a constant of {count} elements is too large to try"
    );
    Ok(count as usize)
}

/// The work of an op that has no meaning before its run cannot be counted, and a large number may
/// be a size to it. So a run that has one is refused unless all its numbers are small.
pub fn ensure_countable(graph: &Graph, nodes: &[NodeId], inputs: &[Tensor]) -> Result<()> {
    if nodes
        .iter()
        .all(|&id| graph.node(id).op.as_foreign().is_none())
    {
        return Ok(());
    }
    let constants = nodes
        .iter()
        .filter_map(|&id| graph.node(id).info.constant.as_deref());
    for tensor in constants.chain(inputs) {
        let is_large = tensor
            .widen::<f64>()?
            .iter()
            .any(|number| number.abs() > SMALL);
        ensure!(
            !is_large,
            Limit,
            "an op of unknown cost is given a number above {SMALL}"
        );
    }
    Ok(())
}

/// `None` for a node whose size is known only during a run.
fn work(graph: &Graph, id: NodeId, sizes: &Sizes) -> Option<f64> {
    let shape = |ty: &Type| -> Option<Vec<f64>> {
        ty.shape
            .iter()
            .map(|dim| Some(dim.at(sizes)? as f64))
            .collect()
    };
    let node = graph.node(id);
    let result = shape(node.info.ty.as_ref()?)?;
    // An empty tensor still has its other axes to step through.
    let written: f64 = result.iter().map(|size| size.max(1.0)).product();
    let Op::Primitive(op) = &node.op else {
        return Some(written);
    };
    let operands = node
        .args()
        .operands()
        .into_iter()
        .map(|id| shape(graph.ty(id)?));
    let operands: Option<Vec<_>> = operands.collect();
    Some(written + operands.map_or(0.0, |operands| (op.flops)(&operands, &result)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn spend(budget: &mut Budget, size: i64) -> Result<f64> {
        let graph =
            Graph::parse("(graph 1) (input x f32 N N) (let y (matmul x x)) (output y)").unwrap();
        let sizes = Sizes::from_iter([("N".into(), size)]);
        budget.spend(&graph, &graph.live(&|_| false), &sizes)
    }

    #[test]
    fn elements_and_arithmetic_both_count() {
        assert_eq!(
            spend(&mut Budget::new(), 10).unwrap(),
            100.0 + 100.0 + 2000.0
        );
        // Few elements, but too many products.
        assert!(spend(&mut Budget::new(), 200).is_err());
        assert!(affordable_count(&[1 << 12, 1 << 12]).is_ok());
        assert!(affordable_count(&[1 << 40, 1 << 40]).is_err());
    }

    #[test]
    fn large_runs_end_within_the_budget_and_leave_room_for_small_ones() {
        let mut budget = Budget::new();
        let spent: f64 = std::iter::from_fn(|| spend(&mut budget, 100).ok()).sum();
        assert!(WORK / 2.0 < spent && spent < WORK, "{spent}");
        assert!((0..1000).all(|_| spend(&mut budget, 3).is_ok()));
    }
}
