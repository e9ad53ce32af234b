//! Turns the nodes of a model into foreign calls, and gives each the meaning or the type that it can.

mod bodies;
mod inputs;
mod sequences;

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use indexmap::IndexMap;
use prost::Message;
use rustc_hash::{FxHashMap, FxHashSet};

pub use sequences::from_end;

use super::data::{self, Maps};
use super::run::{is_unknown, random};
use super::schema::Schema;
use super::{STANDARD, annotations, attributes, functions, proto, scopes};
use crate::error::{Result, ensure, error};
use crate::graph::control::Named;
use crate::graph::{Builder, Graph, Import, PartialType, Shapes};
use crate::lang::{self, Foreign, Rules};
use crate::op::{NodeId, Value};
use crate::tensor::{MAX_RANK, Tensor};

/// The oldest opset whose ops we read. An older op is read only if it has not changed up to this one.
pub const OLDEST_OPSET: i64 = 7;

/// Standard ops besides the random ones that may give another result each time.
const UNREPEATABLE: [&str; 3] = ["Dropout", "Scan", "SequenceMap"];

/// Inputs of a graph came to be independent of its initializers in this version of the file format.
const IR_WITHOUT_LISTED_WEIGHTS: i64 = 4;

/// What all the graphs of one model share.
struct Context {
    rules: Rules,
    /// The version of each domain.
    opsets: IndexMap<String, i64>,
    maps: Maps,
    /// How many calls have been told apart from all others by a number.
    instances: AtomicU32,
}

pub fn domain_name(domain: &str) -> &str {
    if matches!(domain, "" | "ai.onnx") {
        STANDARD
    } else {
        domain
    }
}

impl Context {
    fn new(rules: &Rules, opsets: &[proto::Opset], maps: Maps) -> Self {
        let opsets = opsets
            .iter()
            .map(|opset| (domain_name(opset.domain()).into(), opset.version))
            .collect();
        Self {
            rules: rules.clone(),
            opsets,
            maps,
            instances: AtomicU32::new(0),
        }
    }

    /// The context in which the subgraphs of `graph` are read.
    fn of(graph: &Graph) -> Self {
        Self::new(&graph.rules, &envelope(graph).opset_import, Maps::default())
    }
}

/// The model that `graph` came from, less its initializers and what its nodes do.
pub fn envelope(graph: &Graph) -> proto::Model {
    graph
        .envelope
        .clone()
        .and_then(|bytes| proto::Model::decode(bytes).ok())
        .unwrap_or_default()
}

/// The graph of a model, which is cut to the outputs `cut` if there are any.
pub fn model(model: proto::Model, maps: Maps, options: &Import, cut: &[String]) -> Result<Graph> {
    if !model.graph.as_ref().is_some_and(inputs::has_open_size) {
        return convert(model, maps, options, cut);
    }
    let mut graph = convert(model.clone(), maps.clone(), options, cut)?;
    let options = options.clone();
    let cut = cut.to_vec();
    graph.reread = Some(Arc::new(move |shapes: &Shapes| {
        let mut options = options.clone();
        for (input, shape) in shapes {
            // What the user has stated stays.
            let entry = options.shapes.entry(input.clone());
            entry.or_insert_with(|| shape.clone());
        }
        convert(model.clone(), maps.clone(), &options, &cut)
    }));
    Ok(graph)
}

fn convert(mut model: proto::Model, maps: Maps, options: &Import, cut: &[String]) -> Result<Graph> {
    functions::inline(&mut model)?;
    let context = Context::new(&options.rules, &model.opset_import, maps);
    ensure!(
        !context.opsets.is_empty(),
        Model,
        "the model names no opset; is the file cut short?"
    );
    let opset = context
        .opsets
        .get(STANDARD)
        .copied()
        .unwrap_or(OLDEST_OPSET);
    let mut source = model.graph.take().unwrap_or_default();
    if !cut.is_empty() {
        inputs::cut(&mut source, cut)?;
    }
    ensure!(!source.output.is_empty(), Model, "the graph has no outputs");
    let mut builder = options.builder();
    let mut importer = Importer::new(&mut builder, &context, opset);
    let mut scope = importer.inputs(&mut source, options, model.ir_version)?;
    options.assume(importer.builder)?;
    let outputs = importer.graph(&source, &mut scope)?;
    for (output, id) in source.output.iter().zip(outputs) {
        builder.output(&output.name, id)?;
    }
    let mut graph = builder.finish()?;

    model.graph = Some(annotations::extract(source));
    graph.envelope = Some(model.encode_to_vec().into());
    Ok(graph)
}

/// The types that a file records for the tensors of one graph, by name.
type Recorded<'a> = FxHashMap<&'a str, &'a proto::ValueInfo>;

/// The tensors that a graph can see, by name.
type Scope = FxHashMap<String, NodeId>;

/// Adds the nodes of one of the file's graphs to a builder.
struct Importer<'a> {
    builder: &'a mut Builder,
    context: &'a Context,
    /// The version of the standard domain.
    opset: i64,
    sequences: sequences::Known,
}

impl<'a> Importer<'a> {
    fn new(builder: &'a mut Builder, context: &'a Context, opset: i64) -> Self {
        Self {
            builder,
            context,
            opset,
            sequences: sequences::Known::default(),
        }
    }

    /// Adds the initializers and nodes of a graph whose inputs are in `scope`, and returns its outputs.
    fn graph(&mut self, source: &proto::Graph, scope: &mut Scope) -> Result<Vec<NodeId>> {
        let inputs: FxHashSet<&str> = source.input.iter().map(|input| &*input.name).collect();
        let is_default =
            |name: &str, scope: &Scope| inputs.contains(name) && scope.contains_key(name);
        for tensor in &source.initializer {
            if is_default(&tensor.name, scope) {
                continue;
            }
            let id = attributes::read_tensor(tensor, &self.context.maps)
                .and_then(|data| self.constant(data))
                .map_err(|error| error.at(format!("initializer `{}`", tensor.name)))?;
            self.bind(scope, &tensor.name, id);
        }
        for sparse in &source.sparse_initializer {
            let name = sparse_name(sparse);
            if is_default(name, scope) {
                continue;
            }
            let id = self
                .sparse_constant(sparse)
                .map_err(|error| error.at(format!("initializer `{name}`")))?;
            self.bind(scope, name, id);
        }
        let infos = source.value_info.iter().chain(&source.output);
        let recorded: Recorded = infos.map(|info| (&*info.name, info)).collect();
        for node in scopes::sorted(source, &|name| scope.contains_key(name), false)? {
            let place = node.describe();
            self.builder.blame(&*place);
            let outputs = self.node(node, scope, &recorded);
            let outputs = outputs.map_err(|error| error.with_node(node.known_as()).at(place))?;
            for (name, id) in node.output.iter().zip(outputs) {
                if !name.is_empty() {
                    self.bind(scope, name, id);
                }
            }
        }
        source
            .output
            .iter()
            .map(|output| look_up(scope, &output.name))
            .collect()
    }

    fn bind(&mut self, scope: &mut Scope, name: &str, id: NodeId) {
        scope.insert(name.into(), id);
        self.builder.name_once(id, name);
    }

    fn node(
        &mut self,
        node: &proto::Node,
        scope: &Scope,
        recorded: &Recorded,
    ) -> Result<Vec<NodeId>> {
        let is_standard = domain_name(&node.domain) == STANDARD;
        if is_standard && node.op_type == "Constant" {
            ensure!(used(&node.output) == 1, Model, "a constant has one output");
            return Ok(vec![self.constant_node(node)?]);
        }
        let mut inputs = Vec::new();
        for name in &node.input[..used(&node.input)] {
            inputs.push(match name.as_str() {
                "" => None,
                name => Some(look_up(scope, name)?),
            });
        }
        let mut captures = Vec::new();
        for name in scopes::captures(node) {
            captures.push((name, look_up(scope, name)?));
        }
        if is_standard && let Some(results) = self.control_flow(node, &inputs, &captures)? {
            return Ok(results);
        }

        let foreign = self.foreign(node, &captures)?;
        if let Some(tensor) = self.read_sequence(&foreign, &inputs) {
            return Ok(vec![tensor]);
        }
        let captured = captures.iter().map(|capture| Some(capture.1));
        let args = inputs.iter().copied().chain(captured).map(Value::from);
        let call = self.builder.foreign(foreign.clone(), args.collect())?;
        if !node.name.is_empty() {
            self.builder.label(call, &node.name);
        }
        self.note_sequence(&foreign, call, &inputs);
        if &*foreign.name == "onnx.Scan"
            && let Some(meanings) = self.batched_scan(node, &inputs, &captures)?
        {
            let mut results = Vec::new();
            for (index, meaning) in meanings.into_iter().enumerate() {
                results.push(lang::result_meaning(self.builder, call, index, meaning)?);
            }
            return Ok(results);
        }

        if foreign.outputs == 1 && random::OPS.contains(&&*foreign.name) {
            let first = inputs.first().and_then(|&id| self.builder.type_of(id?));
            let ty = random::result_type(&foreign, first);
            return Ok(vec![self.builder.partial_result(call, 0, ty)?]);
        }
        let is_unknown = !is_standard && is_unknown(&self.context.rules, &foreign.name);
        self.builder
            .foreign_results(call, &|index| match recorded.get(&*node.output[index]) {
                Some(info) if is_unknown => recorded_type(info),
                _ => None,
            })
    }

    /// The op of a node, with its attributes.
    fn foreign(&self, node: &proto::Node, captures: &[Named]) -> Result<Foreign> {
        let domain = domain_name(&node.domain);
        let is_standard = domain == STANDARD;
        let name = format!("{domain}.{}", node.op_type);
        let version = match self.context.opsets.get(domain) {
            _ if is_standard => self.opset,
            version => version.copied().unwrap_or(1),
        };
        ensure!(
            !is_standard || version >= OLDEST_OPSET || Schema::of(&name, version).is_some(),
            Unsupported,
            "opset {version} is older than {OLDEST_OPSET}; convert the model with `onnx.version_converter`"
        );
        ensure!(
            !node.op_type.is_empty() && !node.op_type.contains('.'),
            Model,
            "that is not the name of an op"
        );
        let mut attributes = Vec::new();
        for attribute in &node.attribute {
            let value = attributes::read(attribute, &self.context.maps)
                .map_err(|error| error.at(format!("attribute `{}`", attribute.name)))?;
            attributes.push((attribute.name.as_str().into(), value));
        }
        lang::sort_attributes(&mut attributes)?;

        let is_repeatable = if is_standard {
            !UNREPEATABLE.contains(&&*node.op_type) && !random::OPS.contains(&&*name)
        } else {
            self.context.rules.defines(&name)
        };
        let instance = if is_repeatable {
            0
        } else {
            1 + self.context.instances.fetch_add(1, Ordering::Relaxed)
        };
        // Which outputs of these ops are there changes what the others are.
        let outputs = match &*node.op_type {
            "Split" | "Scan" => node.output.len(),
            _ => used(&node.output),
        };
        Ok(Foreign {
            name: name.into(),
            version,
            attributes,
            outputs,
            captures: captures.iter().map(|capture| capture.0.into()).collect(),
            instance,
        })
    }

    fn constant_node(&mut self, node: &proto::Node) -> Result<NodeId> {
        let [attribute] = &node.attribute[..] else {
            return Err(error!(Model, "a constant has one attribute"));
        };
        let strings = |dims: Vec<i64>, string_data| proto::Tensor {
            dims,
            data_type: 8,
            string_data,
            ..Default::default()
        };
        let tensor = match (&*attribute.name, &attribute.t, &attribute.sparse_tensor) {
            ("value", Some(tensor), _) => (**tensor).clone(),
            ("sparse_value", _, Some(sparse)) => return self.sparse_constant(sparse),
            ("value_float", ..) => data::write(&Tensor::scalar(attribute.f())),
            ("value_floats", ..) => data::write(&Tensor::vector(attribute.floats.clone())),
            ("value_int", ..) => data::write(&Tensor::scalar(attribute.i())),
            ("value_ints", ..) => data::write(&Tensor::vector(attribute.ints.clone())),
            ("value_string", ..) => {
                strings(Vec::new(), vec![attribute.s.clone().unwrap_or_default()])
            }
            ("value_strings", ..) => strings(
                vec![attribute.strings.len() as i64],
                attribute.strings.clone(),
            ),
            (name, ..) => {
                return Err(error!(
                    Model,
                    "the attribute `{name}` is not the value of a constant"
                ));
            }
        };
        self.constant(attributes::read_tensor(&tensor, &self.context.maps)?)
    }

    /// A constant, or an opaque `Constant` call if we lack its dtype.
    fn constant(&mut self, data: Value) -> Result<NodeId> {
        match data {
            Value::Array(array) => lang::constant(self.builder, array),
            other => {
                let call = self.constant_call("value", other)?;
                self.builder.result(call, 0, None, None)
            }
        }
    }

    /// A `Constant` call that means the dense tensor, and can be written back at its own size.
    fn sparse_constant(&mut self, sparse: &proto::SparseTensor) -> Result<NodeId> {
        let dense = self.builder.constant(data::densify(sparse)?)?;
        let attribute = proto::Attribute {
            kind: proto::Attribute::SPARSE_TENSOR,
            sparse_tensor: Some(sparse.clone().into()),
            ..Default::default()
        };
        let call = self.constant_call("sparse_value", attributes::blob(&attribute))?;
        lang::result_meaning(self.builder, call, 0, dense)
    }

    fn constant_call(&mut self, attribute: &str, value: Value) -> Result<NodeId> {
        let foreign = Foreign {
            name: "onnx.Constant".into(),
            version: self.opset,
            attributes: vec![(attribute.into(), value)],
            outputs: 1,
            ..Foreign::default()
        };
        self.builder.foreign(foreign, Vec::new())
    }
}

fn look_up(scope: &Scope, name: &str) -> Result<NodeId> {
    scope
        .get(name)
        .copied()
        .ok_or_else(|| error!(Model, "nothing defines `{name}`"))
}

/// How many of a node's inputs or outputs are left, without those that are omitted at the end.
fn used(names: &[String]) -> usize {
    let last = names.iter().rposition(|name| !name.is_empty());
    last.map_or(0, |last| last + 1)
}

fn sparse_name(sparse: &proto::SparseTensor) -> &str {
    sparse.values.as_ref().map_or("", |values| &values.name)
}

/// The dtype and the rank that a file records for a tensor. Recorded sizes are too often stale, and
/// so is a shape with no axes, which many tools write for one that they do not know.
fn recorded_type(info: &proto::ValueInfo) -> Option<PartialType> {
    let dtype = data::dtype(info.tensor()?.elem_type)?;
    let rank = info.dims()?.len();
    if !(1..=MAX_RANK).contains(&rank) {
        return None;
    }
    Some(PartialType::of_rank(dtype, rank))
}
