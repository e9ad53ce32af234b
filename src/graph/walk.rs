//! A graph as its users read it: node by node, as it is written.

use std::fmt;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::{Graph, Parameter, parameters};
use crate::lang;
use crate::op::{CONSTANT, NodeId, RESULT, Type};
use crate::tensor::Tensor;

/// Where a tensor of an optimized graph came from.
#[derive(Clone, Default)]
pub struct Origin {
    pub sources: Vec<NodeId>,
    pub names: Vec<Arc<str>>,
    pub rules: Vec<Arc<str>>,
}

/// An input, a constant or an op of a [`Graph`]. `docs/ops.md` lists the ops and their parameters.
#[derive(Clone)]
pub struct Node<'g> {
    graph: &'g Graph,
    /// For a foreign op or one with bodies, this is the call, which is no tensor.
    node: NodeId,
    results: Vec<Option<NodeId>>,
    name: Option<&'g str>,
}

impl Graph {
    /// The inputs, and then the constants and ops that the outputs need, each after its operands.
    ///
    /// ```
    /// let graph = eggshape::Graph::parse("(graph 1) (input x f32 N 3) (let y (softmax x 1)) (output y)")?;
    /// let [x, y] = &graph.nodes()[..] else { panic!() };
    /// assert_eq!((y.op(), y.name(), y.operands()), ("softmax", Some("y"), vec![x.id()]));
    /// assert_eq!(y.parameter("axis").and_then(|axis| axis.as_int()), Some(1));
    /// assert_eq!(graph.output_ids(), [y.id()]);
    /// # Ok::<(), eggshape::Error>(())
    /// ```
    pub fn nodes(&self) -> Vec<Node<'_>> {
        let live = self.live(&|_| true);
        let mut results = FxHashMap::<NodeId, Vec<Option<NodeId>>>::default();
        let mut order: Vec<NodeId> = self.inputs.iter().map(|input| input.node).collect();
        for &id in &live {
            let node = self.node(id);
            if node.op.is(RESULT) {
                let call = node.args().tensor(0);
                let own = results
                    .entry(call)
                    .or_insert_with(|| vec![None; self.result_count(call)]);
                own[node.args().size(1)] = Some(self.stamp(id));
            } else if !node.op.is(crate::op::INPUT) {
                order.push(id);
            }
        }
        let mut names = FxHashMap::default();
        for (name, &id) in &self.names {
            names.entry(id).or_insert(&**name);
        }

        let mut nodes = Vec::new();
        for id in order {
            let results = results
                .remove(&id)
                .unwrap_or_else(|| vec![Some(self.stamp(id))]);
            let of_tensor = results
                .iter()
                .flatten()
                .find_map(|result| names.get(result).copied());
            nodes.push(Node {
                graph: self,
                node: id,
                results,
                name: self.labels.get(&id).map(|label| &**label).or(of_tensor),
            });
        }
        nodes
    }

    fn result_count(&self, call: NodeId) -> usize {
        match &self.node(call).op {
            lang::Op::Foreign(foreign) => foreign.outputs,
            lang::Op::Control(control) => control.results(),
            _ => 1,
        }
    }

    /// The tensor of each of the [outputs](Self::outputs), in order.
    pub fn output_ids(&self) -> Vec<NodeId> {
        self.outputs.iter().map(|(_, id)| self.stamp(*id)).collect()
    }

    /// The type of one of its tensors, unless its rank is unknown.
    pub fn type_of(&self, tensor: NodeId) -> Option<&Type> {
        if self.owns(tensor) {
            self.ty(tensor)
        } else {
            None
        }
    }
}

impl<'g> Node<'g> {
    fn inner(&self) -> &'g lang::Node {
        self.graph.node(self.node)
    }

    /// `input`, `constant`, one of our ops, a foreign one such as `onnx.Conv`, or `if`, `loop` or `scan`.
    pub fn op(&self) -> &'g str {
        self.inner().op.name()
    }

    /// The model's name for the node, or else for its tensor.
    pub fn name(&self) -> Option<&'g str> {
        self.name
    }

    /// The tensor that it gives. Of several, it is the first that is needed.
    pub fn id(&self) -> NodeId {
        *self
            .results
            .iter()
            .flatten()
            .next()
            .expect("a node is there for some result")
    }

    /// All the tensors that it gives, with `None` for those that nothing needs.
    pub fn results(&self) -> &[Option<NodeId>] {
        &self.results
    }

    /// The type of [`Self::id`], unless its rank is unknown.
    pub fn ty(&self) -> Option<&'g Type> {
        self.graph.ty(self.id())
    }

    /// Every tensor that it reads, in order.
    pub fn operands(&self) -> Vec<NodeId> {
        let operands = self.inner().args().operands().into_iter();
        operands.map(|id| self.graph.stamp(id)).collect()
    }

    /// The argument at this position, if that is a tensor. A foreign op may leave some inputs out.
    pub fn operand(&self, position: usize) -> Option<NodeId> {
        Some(
            self.graph
                .stamp(self.inner().args.get(position)?.as_tensor()?),
        )
    }

    /// Each parameter or attribute, with its name.
    pub fn parameters(&self) -> Vec<(&'g str, Parameter<'g>)> {
        parameters(&self.inner().op, &self.inner().args)
    }

    /// The parameter or the attribute of this name.
    pub fn parameter(&self, name: &str) -> Option<Parameter<'g>> {
        let (_, value) = self
            .parameters()
            .into_iter()
            .find(|(own, _)| *own == name)?;
        Some(value)
    }

    /// For a foreign op, the version of its domain that it follows, unless that is the latest.
    pub fn version(&self) -> Option<i64> {
        let version = self.inner().op.as_foreign()?.version;
        if version == 0 { None } else { Some(version) }
    }

    /// The data of a `constant`.
    pub fn constant(&self) -> Option<&'g Tensor> {
        let node = self.inner();
        if node.op.is(CONSTANT) {
            Some(node.args().array(0))
        } else {
            None
        }
    }

    /// The two branches of an `if`, the one for true first, or the body of a `loop` or a `scan`.
    /// What a body captures are its last inputs, and the node's last operands.
    pub fn bodies(&self) -> &'g [Graph] {
        self.inner()
            .op
            .as_control()
            .map_or(&[], |control| &control.bodies)
    }

    fn origin(&self) -> Option<&'g Origin> {
        self.graph.origins.get(&self.id())
    }

    /// In an optimized graph, the tensors of the original that this node came from, nearest first.
    pub fn sources(&self) -> &'g [NodeId] {
        self.origin().map_or(&[], |origin| &origin.sources)
    }

    /// The names of those that have one.
    pub fn source_names(&self) -> Vec<&'g str> {
        let names = self.origin().into_iter().flat_map(|origin| &origin.names);
        names.map(|name| &**name).collect()
    }

    /// In an optimized graph, the rules that made this node. One that the original had has none.
    pub fn rules(&self) -> Vec<&'g str> {
        let rules = self.origin().into_iter().flat_map(|origin| &origin.rules);
        rules.map(|rule| &**rule).collect()
    }
}

impl fmt::Debug for Node<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Node")
            .field("op", &self.op())
            .field("name", &self.name)
            .field("operands", &self.operands())
            .field("parameters", &self.parameters())
            .finish_non_exhaustive()
    }
}
