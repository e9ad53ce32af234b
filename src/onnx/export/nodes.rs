//! Turns the nodes of a graph into ONNX's, under the model's own names.

use rustc_hash::{FxHashMap, FxHashSet};

use super::sizes::Sizes;
use crate::dim::Dim;
use crate::error::{Result, bail};
use crate::graph::Graph;
use crate::lang::Foreign;
use crate::onnx::schema::Schema;
use crate::onnx::scopes::{self, Names};
use crate::onnx::{STANDARD, attributes, data, proto};
use crate::op::{CONSTANT, INPUT, NodeId, RESULT, SIZES, Type};
use crate::tensor::Tensor;

/// A graph that is being written.
pub struct Output {
    pub graph: proto::Graph,
    pub opset: i64,
    names: Names,
}

impl Output {
    /// Adds a standard node with one output, and returns the name of that.
    pub fn node(&mut self, op: &str, inputs: &[&str], attributes: &[(&str, i64)]) -> String {
        let name = self.names.fresh(&op.to_lowercase());
        let mut node = proto::Node::new(
            op,
            inputs.iter().map(|&input| input.into()).collect(),
            vec![name.clone()],
        );
        node.attribute.extend(
            attributes
                .iter()
                .filter_map(|&(key, value)| attributes::write(key, &value.into(), false)),
        );
        self.graph.node.push(node);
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
    words: FxHashMap<NodeId, String>,
    labels: Names,
    /// What the model said about its nodes besides what they do, by their names.
    notes: FxHashMap<String, proto::Node>,
}

/// `declared` has the inputs, outputs and metadata of the source. A `body` keeps its own interface,
/// and reads its other inputs from the graph around it.
pub fn write(
    graph: &Graph,
    opset: i64,
    mut declared: proto::Graph,
    body: bool,
) -> Result<proto::Graph> {
    let notes = std::mem::take(&mut declared.node)
        .into_iter()
        .map(|node| (node.name.clone(), node))
        .collect();
    let (inputs, outputs) = (
        std::mem::take(&mut declared.input),
        std::mem::take(&mut declared.output),
    );
    let name = if declared.name.is_empty() {
        "main".into()
    } else {
        declared.name
    };
    let proto::Graph {
        doc_string,
        metadata_props,
        ..
    } = declared;
    let empty = proto::Graph {
        name,
        doc_string,
        metadata_props,
        ..Default::default()
    };
    let mut out = Output {
        graph: empty,
        opset,
        names: Names::default(),
    };
    let mut words = FxHashMap::default();
    let interface = graph.inputs.iter().map(|input| (&input.name, input.node));
    let interface = interface.chain(graph.outputs.iter().map(|(name, id)| (name, *id)));
    for (name, id) in interface.chain(graph.names.iter().map(|(name, id)| (name, *id))) {
        // Runtimes want an output to come from a node, so a constant takes no output's name.
        let is_output = || graph.outputs.iter().any(|output| output.0 == *name);
        let computed = [CONSTANT, SIZES].iter().all(|op| !graph.node(id).op.is(op));
        if out.names.claim(name) && (computed || (graph.node(id).op.is(CONSTANT) && !is_output())) {
            words.entry(id).or_insert_with(|| name.to_string());
        }
    }
    let mut writer = Writer {
        graph,
        out,
        sizes: Sizes::new(graph),
        words,
        labels: Names::default(),
        notes,
    };
    writer.nodes()?;
    let Writer { out, words, .. } = &mut writer;

    let mut made = FxHashSet::default();
    for (name, id) in graph
        .outputs
        .iter()
        .filter(|(name, id)| words[id] != **name && made.insert(name))
    {
        out.graph.node.push(proto::Node::new(
            "Identity",
            vec![words[id].clone()],
            vec![name.to_string()],
        ));
    }
    for input in &graph.inputs {
        input
            .default
            .iter()
            .for_each(|default| out.initializer(&input.name, default));
    }
    let interface: FxHashSet<&str> = graph.outputs.iter().map(|output| &*output.0).collect();
    out.graph
        .value_info
        .retain(|info| !interface.contains(&*info.name));
    (out.graph.input, out.graph.output) = if body {
        (inputs, outputs)
    } else {
        declare(graph, &inputs, &outputs)
    };
    // The sizes of a body go by symbols that mean nothing outside it.
    out.graph.value_info.retain(|_| !body);
    Ok(writer.out.graph)
}

impl Writer<'_> {
    fn nodes(&mut self) -> Result<()> {
        let (graph, live) = (self.graph, self.graph.live(&|_| true));
        let mut results: FxHashMap<(NodeId, usize), NodeId> = FxHashMap::default();
        for &id in live.iter().filter(|&&id| graph.node(id).op.is(RESULT)) {
            results
                .entry((
                    graph.node(id).args().tensor(0),
                    graph.node(id).args().size(1),
                ))
                .or_insert(id);
        }
        for id in live {
            let node = graph.node(id);
            match (node.op.as_foreign(), node.op.builtin_name()) {
                (Some(call), _) => self.call(id, call, &results)?,
                (_, Some(INPUT)) => {}
                (_, Some(RESULT)) => {
                    let word =
                        self.words[&results[&(node.args().tensor(0), node.args().size(1))]].clone();
                    self.words.insert(id, word);
                }
                (_, Some(CONSTANT)) => match self.words.get(&id) {
                    Some(name) => self.out.initializer(name, node.args().array(0)),
                    None => drop(
                        self.words
                            .insert(id, self.out.constant(node.args().array(0))),
                    ),
                },
                (_, Some(SIZES)) => drop(
                    self.words
                        .insert(id, self.sizes.tensor(&mut self.out, node.args())?),
                ),
                _ => bail!(Target, "{} is not an ONNX op", graph.describe(id)),
            }
        }
        Ok(())
    }

    fn call(
        &mut self,
        id: NodeId,
        call: &Foreign,
        results: &FxHashMap<(NodeId, usize), NodeId>,
    ) -> Result<()> {
        let (domain, op) = call.name.rsplit_once('.').unwrap_or_default();
        let word = |arg: &crate::op::Value| {
            arg.as_tensor()
                .map(|id| self.words[&id].clone())
                .unwrap_or_default()
        };
        let mut inputs: Vec<String> = self.graph.node(id).args.iter().map(word).collect();
        let captured = inputs.split_off(inputs.len() - call.captures.len());
        let mut node = proto::Node::new(op, inputs, Vec::new());
        node.domain = if domain == STANDARD {
            String::new()
        } else {
            domain.into()
        };

        let schema = Schema::of(&call.name, self.out.opset);
        for (key, value) in &call.attributes {
            let Some(attribute) = attributes::write(
                key,
                value,
                schema.is_some_and(|schema| schema.takes_floats(key)),
            ) else {
                bail!(
                    Target,
                    "{}: ONNX has no attribute like `{key}`, which is {value}",
                    self.graph.describe(id)
                )
            };
            node.attribute.push(attribute);
        }
        let outer = |name: &str| {
            call.captures
                .iter()
                .position(|own| **own == *name)
                .map_or_else(|| name.into(), |at| captured[at].clone())
        };
        node.subgraphs_mut().for_each(|inner| {
            scopes::rename(inner, &outer, &mut |name| self.out.names.fresh(name))
        });

        for index in 0..call.outputs {
            let result = results.get(&(id, index));
            let name = result.and_then(|id| self.words.get(id).cloned());
            let name = name.unwrap_or_else(|| self.out.names.fresh(&op.to_lowercase()));
            if let Some(ty) = result.and_then(|&id| self.graph.ty(id)) {
                self.sizes.observe(&name, &ty.shape);
                let info = proto::ValueInfo {
                    name: name.clone(),
                    ..Default::default()
                };
                self.out
                    .graph
                    .value_info
                    .push(typed(info, ty, &|_, _| None));
            }
            self.words.extend(result.map(|&id| (id, name.clone())));
            node.output.push(name);
        }
        if let Some(label) = self.graph.labels.get(&id) {
            node.name = self.labels.fresh(label);
            let notes = self.notes.remove(&**label).unwrap_or_default();
            (node.doc_string, node.metadata_props) = (notes.doc_string, notes.metadata_props);
        }
        self.out.graph.node.push(node);
        Ok(())
    }
}

/// `info` with this type. A size that is not fixed is written as `kept` says, or else as its expression.
fn typed(
    mut info: proto::ValueInfo,
    ty: &Type,
    kept: &dyn Fn(usize, &Dim) -> Option<proto::Dimension>,
) -> proto::ValueInfo {
    let dimension = |(axis, dim): (usize, &Dim)| match dim.as_int() {
        Some(size) => proto::Dimension {
            value: Some(size),
            ..Default::default()
        },
        None => kept(axis, dim).unwrap_or_else(|| proto::Dimension {
            param: Some(dim.to_string()),
            ..Default::default()
        }),
    };
    let shape = Some(proto::Shape {
        dim: ty.shape.iter().enumerate().map(dimension).collect(),
    });
    info.ty.get_or_insert_default().tensor = Some(proto::TensorType {
        elem_type: data::code(ty.dtype),
        shape,
    });
    info
}

/// The inputs and outputs as the source declared them, but for what is now known better.
fn declare(
    graph: &Graph,
    inputs: &[proto::ValueInfo],
    outputs: &[proto::ValueInfo],
) -> (Vec<proto::ValueInfo>, Vec<proto::ValueInfo>) {
    let [own_inputs, own_outputs] = [inputs, outputs]
        .map(|infos| FxHashMap::from_iter(infos.iter().map(|info| (&*info.name, info))));
    let sizes: FxHashSet<&str> = inputs
        .iter()
        .filter_map(|info| info.dims())
        .flatten()
        .filter_map(|dim| dim.name())
        .collect();
    let describe = |name: &str, ty: Option<&Type>, is_input: bool| {
        let own = if is_input { &own_inputs } else { &own_outputs }
            .get(name)
            .copied();
        let info = own.cloned().unwrap_or_else(|| proto::ValueInfo {
            name: name.into(),
            ..Default::default()
        });
        let Some(ty) = ty else { return info };
        let dims = own
            .and_then(|own| own.dims())
            .filter(|dims| dims.len() == ty.rank());
        // An output may not claim to have an input's size, or a fixed one, unless inference agrees.
        let fits = |dim: &&proto::Dimension| {
            is_input || dim.name().is_some_and(|name| !sizes.contains(name))
        };
        typed(info, ty, &|axis, _| {
            dims.map(|dims| &dims[axis]).filter(fits).cloned()
        })
    };
    let input = |input: &crate::graph::Input| {
        let fixed = |dim: &Dim| {
            Some(graph.facts.simplify(dim))
                .filter(|dim| dim.as_int().is_some())
                .unwrap_or(dim.clone())
        };
        let ty = input
            .dtype
            .zip(input.shape())
            .map(|(dtype, shape)| Type::new(dtype, shape.iter().map(fixed).collect()));
        describe(&input.name, ty.as_ref(), true)
    };
    (
        graph.inputs.iter().map(input).collect(),
        graph
            .outputs()
            .map(|(name, ty)| describe(name, ty, false))
            .collect(),
    )
}
