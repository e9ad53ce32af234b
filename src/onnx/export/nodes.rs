//! Turns the nodes of a graph into ONNX's, under the model's own names.

use rustc_hash::{FxHashMap, FxHashSet};

use super::sizes::Sizes;
use super::{bodies, inference, interface, operands};
use crate::error::{Result, bail};
use crate::graph::Graph;
use crate::lang::Foreign;
use crate::onnx::schema::{Call, Operand, Schema, standard_name};
use crate::onnx::scopes::{self, Names};
use crate::onnx::{STANDARD, attributes, data, proto};
use crate::op::{CONSTANT, INPUT, NodeId, RESULT, SIZES};
use crate::tensor::Tensor;

/// A graph that is being written.
pub struct Output {
    pub graph: proto::Graph,
    pub opset: i64,
    names: Names,
    /// The small constants that moves between opsets have added.
    added: FxHashMap<Tensor, String>,
}

impl Output {
    /// Adds a standard node with one output, and returns the name of that.
    pub fn node(&mut self, op: &str, inputs: &[&str], attributes: &[(&str, i64)]) -> String {
        let name = self.names.fresh(&op.to_lowercase());
        let inputs = inputs.iter().map(|&input| input.into()).collect();
        let mut node = proto::Node::new(op, inputs, vec![name.clone()]);
        for &(key, value) in attributes {
            node.attribute
                .extend(attributes::write(key, &value.into(), false));
        }
        self.graph.node.push(node);
        name
    }

    /// As [`Self::constant`], but equal ones share an initializer.
    fn shared_constant(&mut self, data: Tensor) -> String {
        if let Some(name) = self.added.get(&data) {
            return name.clone();
        }
        let name = self.constant(&data);
        self.added.insert(data, name.clone());
        name
    }

    /// Adds an initializer, and returns its name.
    pub fn constant(&mut self, data: &Tensor) -> String {
        let name = self.names.fresh("constant");
        self.initializer(&name, data);
        name
    }

    fn initializer(&mut self, name: &str, data: &Tensor) {
        self.graph.initializer.push(proto::Tensor {
            name: name.into(),
            ..data::write(data)
        });
    }
}

struct Writer<'g> {
    graph: &'g Graph,
    out: Output,
    sizes: Sizes<'g>,
    /// The name of each tensor: the model's own from the start, and a new one once it is written.
    tensor_names: FxHashMap<NodeId, String>,
    node_names: Names,
    /// The `result` node of each output of a call that has one.
    results: FxHashMap<(NodeId, usize), NodeId>,
    misinferred: FxHashSet<NodeId>,
}

/// `source` has the inputs, outputs and metadata of the model. A body keeps its own interface,
/// and reads its other inputs from the graph around it.
pub fn write(
    graph: &Graph,
    opset: i64,
    source: proto::Graph,
    is_body: bool,
) -> Result<proto::Graph> {
    let mut writer = Writer::new(graph, opset);
    writer.keep_names();
    writer.nodes()?;
    writer.connect_interface();

    let mut written = writer.out.graph;
    if is_body {
        // The sizes of a body go by symbols that mean nothing outside it.
        written.value_info.clear();
        written.input = source.input;
        written.output = source.output;
    } else {
        written.input = interface::inputs(graph, &source.input)?;
        written.output = interface::outputs(graph, &source, &writer.misinferred);
        bodies::share_weights(&mut written);
    }
    written.name = if source.name.is_empty() {
        "main".into()
    } else {
        source.name
    };
    written.doc_string = source.doc_string;
    written.metadata_props = source.metadata_props;
    Ok(written)
}

impl<'g> Writer<'g> {
    fn new(graph: &'g Graph, opset: i64) -> Self {
        Self {
            graph,
            out: Output {
                graph: proto::Graph::default(),
                opset,
                names: Names::default(),
                added: FxHashMap::default(),
            },
            sizes: Sizes::new(graph),
            tensor_names: FxHashMap::default(),
            node_names: Names::default(),
            results: FxHashMap::default(),
            misinferred: inference::misinferred(graph),
        }
    }

    /// Reserves the model's names, and gives each tensor the first of its own, the interface's first.
    fn keep_names(&mut self) {
        let graph = self.graph;
        let output_names: FxHashSet<_> = graph.outputs.iter().map(|(name, _)| name).collect();
        let inputs = graph.inputs.iter().map(|input| (&input.name, &input.node));
        let outputs = graph.outputs.iter().map(|(name, id)| (name, id));
        for (name, &id) in inputs.chain(outputs).chain(&graph.names) {
            let can_bear_it = match graph.node(id).op.builtin_name() {
                // Runtimes want an output to come from a node.
                Some(CONSTANT) => !output_names.contains(name),
                // Its nodes are shared with other sizes.
                Some(SIZES) => false,
                _ => true,
            };
            if self.out.names.claim(name) && can_bear_it {
                let own = self.tensor_names.entry(id);
                own.or_insert_with(|| name.to_string());
            }
        }
    }

    fn nodes(&mut self) -> Result<()> {
        let graph = self.graph;
        let live = graph.live(&|_| true);
        let place = |result: NodeId| {
            let args = graph.node(result).args();
            (args.tensor(0), args.size(1))
        };
        for &id in &live {
            if graph.node(id).op.is(RESULT) {
                self.results.entry(place(id)).or_insert(id);
            }
        }
        for id in live {
            let node = graph.node(id);
            if let Some(call) = node.op.as_foreign() {
                self.call(id, call, Vec::new())?;
                continue;
            }
            if let Some(control) = node.op.as_control() {
                let (call, subgraphs) = bodies::call(control, self.out.opset)
                    .map_err(|error| error.at(graph.describe(id)))?;
                self.call(id, &call, subgraphs)?;
                continue;
            }
            let name = match node.op.builtin_name() {
                Some(INPUT) => continue,
                Some(RESULT) => self.tensor_names[&self.results[&place(id)]].clone(),
                Some(CONSTANT) => self.constant(id, node.args().array(0)),
                Some(SIZES) => self.sizes.tensor(&mut self.out, node.args())?,
                _ => bail!(Target, "{} is not an ONNX op", graph.describe(id)),
            };
            self.tensor_names.insert(id, name);
        }
        Ok(())
    }

    fn constant(&mut self, id: NodeId, data: &Tensor) -> String {
        match self.tensor_names.get(&id) {
            Some(name) => {
                self.out.initializer(name, data);
                name.clone()
            }
            None => self.out.constant(data),
        }
    }

    /// Gives each output a node of its name, and each input its default.
    fn connect_interface(&mut self) {
        let mut outputs = FxHashSet::default();
        for (name, id) in &self.graph.outputs {
            let own = &self.tensor_names[id];
            if outputs.insert(&**name) && **name != **own {
                let copy = proto::Node::new("Identity", vec![own.clone()], vec![name.to_string()]);
                self.out.graph.node.push(copy);
            }
        }
        let infos = &mut self.out.graph.value_info;
        infos.retain(|info| !outputs.contains(&*info.name));
        for input in &self.graph.inputs {
            if let Some(default) = &input.default {
                self.out.initializer(&input.name, default);
            }
        }
    }

    fn call(&mut self, id: NodeId, call: &Foreign, subgraphs: Vec<proto::Attribute>) -> Result<()> {
        let mut inputs = Vec::new();
        for arg in &self.graph.node(id).args {
            inputs.push(match arg.as_tensor() {
                Some(operand) => self.tensor_names[&operand].clone(),
                None => String::new(),
            });
        }
        let captured = inputs.split_off(inputs.len() - call.captures.len());
        let mut node = self.node_at_opset(id, call, inputs)?;
        node.attribute.extend(subgraphs);
        self.bind_subgraphs(&mut node, call, captured);
        self.name_outputs(&mut node, id, call.outputs);
        self.out.graph.node.push(node);
        Ok(())
    }

    /// The op, the inputs and the attributes of a call, as the opset of the file has them.
    fn node_at_opset(
        &mut self,
        id: NodeId,
        call: &Foreign,
        inputs: Vec<String>,
    ) -> Result<proto::Node> {
        let (domain, op) = call.name.rsplit_once('.').unwrap_or_default();
        let mut node = proto::Node::new(op, inputs, Vec::new());
        if domain != STANDARD {
            node.domain = domain.into();
        }
        let mut attributes = call.attributes.clone();
        if call.version != self.out.opset
            && let Some(standard) = Call::new(call, &operands(self.graph, id))
            && standard.op != "Constant"
        {
            let Some(moved) = standard.moved_to(self.out.opset) else {
                let place = self.graph.describe(id);
                bail!(Target, "{place} has no form at opset {}", self.out.opset)
            };
            let name = |operand| match operand {
                Some(Operand::Original(at, _)) => node.input[at].clone(),
                Some(Operand::Constant(data)) => self.out.shared_constant(data),
                None => String::new(),
            };
            node.input = moved.inputs.into_iter().map(name).collect();
            node.op_type = moved.op.into();
            attributes = moved.attributes;
        }

        let schema = Schema::of(&format!("{domain}.{}", node.op_type), self.out.opset);
        for (key, value) in &attributes {
            let floats = schema.is_some_and(|schema| schema.takes_floats(key));
            let Some(attribute) = attributes::write(key, value, floats) else {
                let place = self.graph.describe(id);
                bail!(
                    Target,
                    "{place}: ONNX has no attribute like `{key}`, which is {value}"
                )
            };
            node.attribute.push(attribute);
        }
        Ok(node)
    }

    /// Points the subgraphs of `node` at the `captured` tensors, and keeps their names apart from ours.
    fn bind_subgraphs(
        &mut self,
        node: &mut proto::Node,
        call: &Foreign,
        mut captured: Vec<String>,
    ) {
        // Standard ops bind the interface of a subgraph by position, but others may go by names.
        let mut interface = FxHashSet::default();
        if standard_name(&call.name).is_none() {
            for subgraph in node.subgraphs() {
                let infos = subgraph.input.iter().chain(&subgraph.output);
                interface.extend(infos.map(|info| info.name.clone()));
            }
        }
        for name in &interface {
            self.out.names.claim(name);
        }
        for name in &mut captured {
            if interface.contains(name) {
                *name = self.out.node("Identity", &[name], &[]);
            }
        }
        let outer = |name: &str| match call.captures.iter().position(|own| **own == *name) {
            Some(at) => captured[at].clone(),
            None => name.into(),
        };
        let mut local = |name: &str| match interface.get(name) {
            Some(kept) => kept.clone(),
            None => self.out.names.fresh(name),
        };
        for subgraph in node.subgraphs_mut() {
            scopes::rename(subgraph, &outer, &mut local);
        }
    }

    /// Names `node`, which is written for `id`, and its `count` outputs, and declares their types.
    fn name_outputs(&mut self, node: &mut proto::Node, id: NodeId, count: usize) {
        for index in 0..count {
            let result = self.results.get(&(id, index)).copied();
            let name = match result.and_then(|result| self.tensor_names.get(&result)) {
                Some(name) => name.clone(),
                None => self.out.names.fresh(&node.op_type.to_lowercase()),
            };
            if let Some(result) = result {
                self.tensor_names.insert(result, name.clone());
                if let Some(ty) = self.graph.ty(result) {
                    self.sizes.observe(&name, &ty.shape);
                    let info = if self.misinferred.contains(&result) {
                        interface::without_shape(&name, ty.dtype)
                    } else {
                        interface::value_info(&name, ty)
                    };
                    self.out.graph.value_info.push(info);
                }
            }
            node.output.push(name);
        }
        if let Some(label) = self.graph.labels.get(&id) {
            node.name = self.node_names.fresh(label);
        }
    }
}
