//! Turns the nodes of a model into foreign calls, and gives each the meaning or the type that it can.

mod bodies;
mod inputs;
mod outline;

use std::sync::Arc;

use indexmap::IndexMap;
use prost::Message;
use rustc_hash::FxHashMap;

use super::data::{self, Maps};
use super::schema::Schema;
use super::{STANDARD, attributes, functions, proto, scopes};
use crate::dim::Dim;
use crate::error::{ErrorKind, Result, ensure, error};
use crate::graph::{Builder, Graph, Import};
use crate::lang::{self, Foreign, Rules};
use crate::op::{NodeId, Value};
use crate::tensor::{DType, Tensor};

/// The oldest opset whose ops we read. An older op is read only if it has not changed up to this one.
pub const OLDEST_OPSET: i64 = 7;

/// Standard ops that may give another result each time, or whose subgraphs may.
const UNREPEATABLE: &str = "Bernoulli Dropout Multinomial RandomNormal RandomNormalLike RandomUniform \
    RandomUniformLike If Loop Scan SequenceMap";

/// What all the graphs of one model share.
pub struct Context {
    pub rules: Rules,
    /// The version of each domain.
    opsets: IndexMap<String, i64>,
    maps: Maps,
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
        }
    }

    /// The context in which the subgraphs of `graph` are read.
    pub fn of(graph: &Graph) -> Self {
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

pub fn model(
    mut model: proto::Model,
    maps: Maps,
    options: &Import,
    cut: &[String],
) -> Result<Graph> {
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
    let mut importer = Importer::new(&context, opset, 0);
    let mut scope = importer.inputs(&mut source, options, model.ir_version)?;
    options.assume(&mut importer.builder)?;
    let outputs = importer.graph(&source, &mut scope)?;
    let mut graph = importer.finish(
        source
            .output
            .iter()
            .map(|output| &*output.name)
            .zip(outputs),
    )?;

    (source.initializer, source.sparse_initializer) = Default::default();
    source
        .node
        .retain(|node| !node.doc_string.is_empty() || !node.metadata_props.is_empty());
    source
        .node
        .iter_mut()
        .for_each(|node| (node.input, node.output, node.attribute) = Default::default());
    graph.envelope = Some(
        proto::Model {
            graph: Some(source),
            ..model
        }
        .encode_to_vec()
        .into(),
    );
    Ok(graph)
}

/// What is known of a tensor that enters a piece of a model from outside it.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Operand {
    Constant(Tensor),
    Variable(Option<DType>, Option<Vec<Dim>>),
}

/// The tensors that a graph can see, by name.
type Scope = FxHashMap<String, NodeId>;

pub struct Importer<'a> {
    builder: Builder,
    context: &'a Context,
    /// The version of the standard domain.
    opset: i64,
    /// How many graphs are around this one.
    depth: usize,
    /// The results of each call so far.
    results: FxHashMap<NodeId, Vec<NodeId>>,
    instances: u32,
}

impl<'a> Importer<'a> {
    pub fn new(context: &'a Context, opset: i64, depth: usize) -> Self {
        let builder = Builder::with_rules(&context.rules);
        Self {
            builder,
            context,
            opset,
            depth,
            results: FxHashMap::default(),
            instances: 0,
        }
    }

    /// A subgraph as a graph of its own. Its inputs are those of `operands` that are variables.
    pub fn subgraph(
        mut self,
        source: &proto::Graph,
        operands: &[(&str, Operand)],
    ) -> Result<Graph> {
        let mut scope = Scope::default();
        for (name, operand) in operands {
            scope.insert((*name).into(), self.operand(name, operand)?);
        }
        let outputs = self.graph(source, &mut scope)?;
        self.finish(
            source
                .output
                .iter()
                .map(|output| &*output.name)
                .zip(outputs),
        )
    }

    /// A graph of the meaning of one call. Its inputs are those of `operands` that are variables.
    pub fn single(mut self, foreign: &Foreign, operands: &[Option<Operand>]) -> Result<Graph> {
        let mut inputs = Vec::new();
        for (at, operand) in operands.iter().enumerate() {
            let name = format!("operand {at}");
            inputs.push(
                operand
                    .as_ref()
                    .map(|operand| self.operand(&name, operand))
                    .transpose()?
                    .into(),
            );
        }
        let unknown = error!(
            Unsupported,
            "`{}` is not supported at version {}", foreign.name, foreign.version
        );
        let outputs = self.meanings(foreign, &inputs)?.ok_or(unknown)?;
        let names: Vec<_> = (0..foreign.outputs)
            .map(|at| format!("result {at}"))
            .collect();
        self.finish(names.iter().map(String::as_str).zip(outputs))
    }

    fn operand(&mut self, name: &str, operand: &Operand) -> Result<NodeId> {
        match operand {
            Operand::Constant(tensor) => self.builder.constant(tensor.clone()),
            Operand::Variable(dtype, shape) => {
                self.builder.add_input(name, *dtype, shape.clone(), None)
            }
        }
    }

    fn finish<'n>(mut self, outputs: impl Iterator<Item = (&'n str, NodeId)>) -> Result<Graph> {
        for (name, id) in outputs {
            self.builder.output(name, id)?;
        }
        self.builder.finish()
    }

    /// Adds the initializers and nodes of a graph whose inputs are in `scope`, and returns its outputs.
    fn graph(&mut self, source: &proto::Graph, scope: &mut Scope) -> Result<Vec<NodeId>> {
        for tensor in &source.initializer {
            if !scope.contains_key(&tensor.name)
                || source.input.iter().all(|input| input.name != tensor.name)
            {
                let id = attributes::read_tensor(tensor, &self.context.maps)
                    .and_then(|data| self.constant(data));
                self.bind(
                    scope,
                    &tensor.name,
                    id.map_err(|error| error.at(format!("initializer `{}`", tensor.name)))?,
                );
            }
        }
        for sparse in &source.sparse_initializer {
            let name = sparse.values.as_ref().map_or("", |values| &values.name);
            let id = self
                .sparse_constant(sparse)
                .map_err(|error| error.at(format!("initializer `{name}`")))?;
            self.bind(scope, name, id);
        }
        for node in scopes::sorted(source, &|name| scope.contains_key(name), false)? {
            let place = node.describe();
            self.builder.blame(&*place);
            let outputs = self.node(node, scope).map_err(|error| error.at(place))?;
            for (name, id) in node
                .output
                .iter()
                .zip(outputs)
                .filter(|(name, _)| !name.is_empty())
            {
                self.bind(scope, name, id);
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
        // Branches that were inlined may use a name twice.
        if !self.builder.graph().names.contains_key(name) {
            self.builder.name(id, name);
        }
    }

    fn node(&mut self, node: &proto::Node, scope: &Scope) -> Result<Vec<NodeId>> {
        let (domain, used) = (domain_name(&node.domain), |names: &[String]| {
            names
                .iter()
                .rposition(|name| !name.is_empty())
                .map_or(0, |last| last + 1)
        });
        let standard = domain == STANDARD;
        if standard && node.op_type == "Constant" {
            ensure!(used(&node.output) == 1, Model, "a constant has one output");
            return Ok(vec![self.constant_node(node)?]);
        }
        let version = if standard {
            self.opset
        } else {
            self.context.opsets.get(domain).copied().unwrap_or(1)
        };
        ensure!(
            !standard
                || version >= OLDEST_OPSET
                || Schema::of(&format!("{STANDARD}.{}", node.op_type), version).is_some(),
            Unsupported,
            "opset {version} is older than {OLDEST_OPSET}; convert the model with `onnx.version_converter`"
        );
        ensure!(
            !node.op_type.is_empty() && !node.op_type.contains('.'),
            Model,
            "that is not the name of an op"
        );
        let captures = scopes::captures(node);
        let names = node.input[..used(&node.input)]
            .iter()
            .map(String::as_str)
            .chain(captures.iter().copied());
        let inputs = names.map(|name| {
            if name.is_empty() {
                Ok(Value::None)
            } else {
                look_up(scope, name).map(Value::from)
            }
        });
        let inputs = inputs.collect::<Result<Vec<_>>>()?;

        let mut foreign = Foreign {
            name: format!("{domain}.{}", node.op_type).into(),
            version,
            // Which outputs of these ops are there changes what the others are.
            outputs: if matches!(&*node.op_type, "Split" | "If" | "Loop" | "Scan") {
                node.output.len()
            } else {
                used(&node.output)
            },
            captures: captures.into_iter().map(Arc::from).collect(),
            ..Foreign::default()
        };
        for attribute in &node.attribute {
            let value = attributes::read(attribute, &self.context.maps);
            let value =
                value.map_err(|error| error.at(format!("attribute `{}`", attribute.name)))?;
            foreign
                .attributes
                .push((attribute.name.as_str().into(), value));
        }
        lang::sort_attributes(&mut foreign.attributes)?;
        let repeatable = match standard {
            true => !UNREPEATABLE.split(' ').any(|name| name == node.op_type),
            false => self.context.rules.defines(&foreign.name),
        };
        if !repeatable {
            self.instances += 1;
            foreign.instance = self.instances;
        }
        match self.taken_branch(&foreign, &inputs)? {
            Some(outputs) => Ok(outputs),
            None => self.call(&foreign, &inputs, &node.name),
        }
    }

    fn call(&mut self, foreign: &Foreign, inputs: &[Value], label: &str) -> Result<Vec<NodeId>> {
        let call = self.builder.foreign(foreign.clone(), inputs.to_vec())?;
        if !label.is_empty() {
            self.builder.label(call, label);
        }
        if let Some(results) = self.results.get(&call) {
            return Ok(results.clone());
        }
        let meanings = match self.meanings(foreign, inputs) {
            Err(error) if matches!(error.kind(), ErrorKind::Unsupported | ErrorKind::Limit) => None,
            meanings => meanings?,
        };
        let outlines = if meanings.is_some() {
            Vec::new()
        } else {
            self.outlines(foreign, inputs)
        };
        let mut results = Vec::new();
        for index in 0..foreign.outputs {
            results.push(match &meanings {
                Some(meanings) => {
                    lang::result_meaning(&mut self.builder, call, index, meanings[index])?
                }
                None => {
                    let (dtype, sizes) = outlines.get(index).cloned().flatten().unzip();
                    let fill =
                        |size: Option<Dim>| size.unwrap_or_else(|| self.builder.fresh_symbol());
                    let shape = sizes.map(|sizes| sizes.into_iter().map(fill).collect());
                    self.builder.result(call, index, dtype, shape)?
                }
            });
        }
        self.results.insert(call, results.clone());
        Ok(results)
    }

    fn meanings(&mut self, foreign: &Foreign, inputs: &[Value]) -> Result<Option<Vec<NodeId>>> {
        self.builder.settings = vec![
            ("opset", foreign.version.into()),
            ("outputs", foreign.outputs.into()),
        ];
        self.builder
            .attempt(|builder| lang::define(builder, foreign, inputs))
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
            Value::Array(array) => lang::constant(&mut self.builder, array),
            other => {
                let call = self.constant_call("value", other)?;
                self.builder.result(call, 0, None, None)
            }
        }
    }

    /// A `Constant` call that means the dense tensor, and can be written back at its own size.
    fn sparse_constant(&mut self, sparse: &proto::SparseTensor) -> Result<NodeId> {
        let dense = self.builder.constant(data::densify(sparse)?)?;
        let (kind, sparse_tensor) = (proto::Attribute::SPARSE_TENSOR, Some(sparse.clone().into()));
        let attribute = proto::Attribute {
            kind,
            sparse_tensor,
            ..Default::default()
        };
        let call = self.constant_call("sparse_value", attributes::blob(&attribute))?;
        lang::result_meaning(&mut self.builder, call, 0, dense)
    }

    fn constant_call(&mut self, attribute: &str, value: Value) -> Result<NodeId> {
        let (name, attributes) = ("onnx.Constant".into(), vec![(attribute.into(), value)]);
        let foreign = Foreign {
            name,
            version: self.opset,
            attributes,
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
