//! What a file says besides what it computes: doc strings, metadata, denotations and the like.
//!
//! None of that enters a graph. [`extract`] keeps it by the names of nodes and tensors, and [`restore`]
//! gives it back to those that are still there when the model is written.

use rustc_hash::{FxHashMap, FxHashSet};

use super::{data, proto, scopes};
use crate::graph::Graph;

/// Strips `source` to its interface and its annotations, those of its subgraphs included.
pub fn extract(mut source: proto::Graph) -> proto::Graph {
    // Some weights are needed though no node of the graph stands for them.
    let mut whole: FxHashSet<String> = quantization_parameters(&source).collect();
    for input in &source.input {
        if input
            .tensor()
            .is_some_and(|ty| data::dtype(ty.elem_type).is_none())
        {
            whole.insert(input.name.clone());
        }
    }
    let is_whole = |tensor: &mut proto::Tensor| whole.contains(&tensor.name);
    let kept: Vec<_> = source.initializer.extract_if(.., is_whole).collect();

    let mut found = proto::Graph::default();
    gather(&mut source, &mut found);
    found.initializer.extend(kept);
    proto::Graph {
        node: found.node,
        initializer: found.initializer,
        value_info: found.value_info,
        sparse_initializer: Vec::new(),
        ..source
    }
}

/// Moves the nodes and tensors that have annotations to `found`, without their contents.
fn gather(graph: &mut proto::Graph, found: &mut proto::Graph) {
    for mut node in std::mem::take(&mut graph.node) {
        for subgraph in node.subgraphs_mut() {
            gather(subgraph, found);
        }
        node.input.clear();
        node.attribute.retain(|own| !own.doc_string.is_empty());
        for attribute in &mut node.attribute {
            *attribute = proto::Attribute {
                name: attribute.name.clone(),
                doc_string: attribute.doc_string.clone(),
                ..Default::default()
            };
        }
        let is_plain = node.doc_string.is_empty()
            && node.metadata_props.is_empty()
            && node.device_configurations.is_empty()
            && node.attribute.is_empty()
            && !node.output.iter().any(String::is_empty);
        if !is_plain {
            found.node.push(node);
        }
    }
    for tensor in std::mem::take(&mut graph.initializer) {
        if !tensor.doc_string.is_empty() || !tensor.metadata_props.is_empty() {
            found.initializer.push(proto::Tensor {
                name: tensor.name,
                doc_string: tensor.doc_string,
                metadata_props: tensor.metadata_props,
                ..Default::default()
            });
        }
    }
    found.value_info.append(&mut graph.value_info);
}

/// The names of the scales and zero points that quantization annotations refer to.
fn quantization_parameters(graph: &proto::Graph) -> impl Iterator<Item = String> {
    let annotations = graph.quantization_annotation.iter();
    let parameters = annotations.flat_map(|annotation| &annotation.parameters);
    parameters.map(|entry| String::from_utf8_lossy(entry.value()).into_owned())
}

/// Gives `written`, which is `graph` as a message, the annotations that were extracted from its source.
pub fn restore(written: &mut proto::Graph, source: &proto::Graph, graph: &Graph) {
    let index = Index::new(source, graph);
    index.restore(written);
    restore_quantization(written, source);

    // The default of an input, or a parameter of an annotation, that is not there yet.
    let mut wanted: FxHashSet<String> = quantization_parameters(written).collect();
    for name in scopes::defined(written) {
        wanted.remove(name);
    }
    let unusual = graph.inputs.iter().filter(|input| input.dtype.is_none());
    wanted.extend(unusual.map(|input| input.name.to_string()));
    for tensor in &source.initializer {
        if tensor.data_type != 0 && wanted.contains(&tensor.name) {
            written.initializer.push(tensor.clone());
        }
    }
}

/// The annotations of the source, by name.
struct Index<'a> {
    /// By the node's name, and by that of each of its outputs.
    nodes_by_name: FxHashMap<&'a str, &'a proto::Node>,
    nodes_by_output: FxHashMap<&'a str, &'a proto::Node>,
    tensors: FxHashMap<&'a str, &'a proto::Tensor>,
    infos: FxHashMap<&'a str, &'a proto::ValueInfo>,
}

impl<'a> Index<'a> {
    fn new(source: &'a proto::Graph, graph: &'a Graph) -> Self {
        let mut nodes_by_name = FxHashMap::default();
        let mut nodes_by_output = FxHashMap::default();
        let mut makers = FxHashMap::default();
        for node in &source.node {
            nodes_by_name.insert(&*node.name, node);
            for output in &node.output {
                nodes_by_output.insert(&**output, node);
                makers.extend(graph.names.get(&**output).map(|id| (id, node)));
            }
        }
        // A tensor with several names is written under any one of them.
        for (name, id) in &graph.names {
            if let Some(node) = makers.get(id) {
                nodes_by_output.entry(name).or_insert(node);
            }
        }
        nodes_by_name.remove("");
        nodes_by_output.remove("");
        let infos = source.value_info.iter();
        let infos = infos.chain(&source.input).chain(&source.output);
        Self {
            nodes_by_name,
            nodes_by_output,
            tensors: source.initializer.iter().map(|t| (&*t.name, t)).collect(),
            infos: infos.map(|info| (&*info.name, info)).collect(),
        }
    }

    fn restore(&self, graph: &mut proto::Graph) {
        let mut read: FxHashSet<String> = graph.output.iter().map(|o| o.name.clone()).collect();
        read.extend(graph.node.iter().flat_map(scopes::reads).map(String::from));
        for node in &mut graph.node {
            if let Some(source) = self.source_of(node) {
                restore_node(node, source, &read);
            }
            for subgraph in node.subgraphs_mut() {
                self.restore(subgraph);
            }
        }
        for tensor in &mut graph.initializer {
            if let Some(source) = self.tensors.get(&*tensor.name) {
                tensor.doc_string = source.doc_string.clone();
                tensor.metadata_props = source.metadata_props.clone();
            }
        }
        let interface = graph.input.iter_mut().chain(&mut graph.output);
        for info in interface.chain(&mut graph.value_info) {
            if let Some(source) = self.infos.get(&*info.name) {
                restore_info(info, source);
            }
        }
    }

    fn source_of(&self, node: &proto::Node) -> Option<&'a proto::Node> {
        let by_output = node
            .output
            .iter()
            .map(|name| self.nodes_by_output.get(&**name));
        let candidates = by_output.chain([self.nodes_by_name.get(&*node.name)]);
        let has_same_op = |source: &&proto::Node| source.op_type == node.op_type;
        candidates.flatten().copied().find(has_same_op)
    }
}

/// Keeps the quantization annotations of the tensors that are still there.
fn restore_quantization(written: &mut proto::Graph, source: &proto::Graph) {
    let defined: FxHashSet<&str> = scopes::defined(written).collect();
    let mut annotations = source.quantization_annotation.clone();
    annotations.retain(|annotation| defined.contains(&*annotation.tensor_name));
    written.quantization_annotation = annotations;
}

fn restore_node(node: &mut proto::Node, source: &proto::Node, read: &FxHashSet<String>) {
    node.doc_string = source.doc_string.clone();
    node.metadata_props = source.metadata_props.clone();
    node.device_configurations = source.device_configurations.clone();
    for attribute in &mut node.attribute {
        if let Some(own) = source
            .attribute
            .iter()
            .find(|own| own.name == attribute.name)
        {
            attribute.doc_string = own.doc_string.clone();
        }
    }
    // To name an output is to ask the op for it.
    for (output, own) in node.output.iter_mut().zip(&source.output) {
        if own.is_empty() && !read.contains(output) {
            output.clear();
        }
    }
}

fn restore_info(info: &mut proto::ValueInfo, source: &proto::ValueInfo) {
    info.doc_string = source.doc_string.clone();
    info.metadata_props = source.metadata_props.clone();
    let (Some(ty), Some(own)) = (&mut info.ty, &source.ty) else {
        return;
    };
    ty.denotation = own.denotation.clone();
    if let Some(shape) = ty.tensor.as_mut().and_then(|tensor| tensor.shape.as_mut())
        && let Some(dims) = source.dims()
        && dims.len() == shape.dim.len()
    {
        for (dim, own) in shape.dim.iter_mut().zip(dims) {
            dim.denotation = own.denotation.clone();
        }
    }
}
