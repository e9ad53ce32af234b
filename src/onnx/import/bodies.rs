//! Turns `If`, `Loop` and `Scan` into `if`, `loop` and `scan`.

use std::sync::Arc;

use bytes::Bytes;
use prost::Message;

use super::{Context, Importer, Scope};
use crate::error::{Result, bail, ensure, error};
use crate::graph::control::{Along, Control, Flow, Iteration, Named, Stack};
use crate::graph::{Builder, Graph};
use crate::lang::{Foreign, Op};
use crate::onnx::control::BATCHED_SCAN;
use crate::onnx::{attributes, data, proto};
use crate::op::{NodeId, Value};
use crate::tensor::Tensor;

/// An op with bodies, and its arguments.
type Built = (Control, Vec<Value>);

/// A node with subgraphs, and the tensors that it reads.
#[derive(Clone, Copy)]
struct Source<'a> {
    context: &'a Context,
    opset: i64,
    node: &'a proto::Node,
    inputs: &'a [Option<NodeId>],
    captures: &'a [Named<'a>],
}

impl Importer<'_> {
    /// The results of a standard node, if it is one that becomes an op with bodies.
    pub(super) fn control_flow(
        &mut self,
        node: &proto::Node,
        inputs: &[Option<NodeId>],
        captures: &[Named],
    ) -> Result<Option<Vec<NodeId>>> {
        let source = Source {
            context: self.context,
            opset: self.opset,
            node,
            inputs,
            captures,
        };
        if node.op_type == "If"
            && let Some(truth) = self.builder.known_truth(source.condition()?)
        {
            let scope = captures.iter().map(|&(name, id)| (name.into(), id));
            let branch = source.branch(usize::from(!truth))?;
            return self.graph(branch, &mut scope.collect()).map(Some);
        }
        let Some((control, args)) = source.build(self.builder)? else {
            return Ok(None);
        };
        let call = NodeId::new(self.builder.graph().nodes.len());
        let results = self.builder.add_control(control, args)?;
        if !node.name.is_empty() {
            self.builder.label(call, &node.name);
        }
        Ok(Some(results))
    }

    /// What a `Scan` of opset 8 means: a scan over the batch, of a scan over each sequence.
    pub(super) fn batched_scan(
        &mut self,
        node: &proto::Node,
        inputs: &[Option<NodeId>],
        captures: &[Named],
    ) -> Result<Option<Vec<NodeId>>> {
        let [None, inputs @ ..] = inputs else {
            return Ok(None);
        };
        let source = Source {
            context: self.context,
            opset: self.opset,
            node,
            inputs,
            captures,
        };
        let body = source.subgraph("body")?;
        let over_batch = Iteration {
            flow: Flow::Scan(vec![Along::default(); inputs.len()]),
            operands: named_operands(body, inputs)?,
            counter_ranks: [0; 2],
            stacked: vec![Stack::default(); node.output.len()],
        };
        let fill = &mut |builder: &mut Builder, _, arguments: &[NodeId]| {
            let (own, captured) = arguments.split_at(inputs.len());
            let inputs: Vec<_> = own.iter().copied().map(Some).collect();
            let names = captures.iter().map(|capture| capture.0);
            let captures: Vec<Named> = names.zip(captured.iter().copied()).collect();
            let one = Source {
                inputs: &inputs,
                captures: &captures,
                ..source
            };
            let (control, args) = one.scan(builder)?;
            builder.add_control(control, args)
        };
        let (control, args) = self.builder.build_iteration(over_batch, captures, fill)?;
        self.builder.add_control(control, args).map(Some)
    }
}

impl<'a> Source<'a> {
    fn build(self, builder: &Builder) -> Result<Option<Built>> {
        let built = match &*self.node.op_type {
            "If" => builder.build_if(
                self.condition()?,
                self.captures,
                &mut |body, side, arguments| {
                    self.fill(body, self.branch(side)?, arguments, usize::MAX)
                },
            ),
            "Loop" => self.repeat(builder),
            "Scan" if self.opset != BATCHED_SCAN => self.scan(builder),
            _ => return Ok(None),
        };
        built.map(Some)
    }

    fn condition(self) -> Result<NodeId> {
        match self.inputs {
            [Some(condition)] => Ok(*condition),
            _ => bail!(Model, "`If` takes one condition"),
        }
    }

    fn branch(self, side: usize) -> Result<&'a proto::Graph> {
        let name = Flow::If.onnx_attributes()[side];
        let branch = self.subgraph(name)?;
        let wanted = self.node.output.len();
        ensure!(
            parameters(branch, 0).is_empty() && branch.output.len() == wanted,
            Model,
            "`{name}` has {} inputs and {} outputs, but needs 0 and {wanted}",
            branch.input.len(),
            branch.output.len()
        );
        Ok(branch)
    }

    fn repeat(self, builder: &Builder) -> Result<Built> {
        let body = self.subgraph("body")?;
        let mut inputs = self.inputs.to_vec();
        inputs.resize(inputs.len().max(2), None);
        let operands = named_operands(body, &inputs)?;
        let carried = inputs.len() - 2;
        let outputs = 1 + carried.max(self.node.output.len());
        let mut stacked = Vec::new();
        for output in 1 + carried..outputs {
            stacked.push(Stack::new(Along::default()).declared_as(body.output.get(output)));
        }
        // Runtimes give the trip and the condition the ranks that the body declares.
        let rank = |at: usize| body.input[at].dims().map_or(0, |dims| dims.len().min(1));
        let iteration = Iteration {
            flow: Flow::Loop,
            operands,
            counter_ranks: [rank(0), rank(1)],
            stacked,
        };
        builder.build_iteration(iteration, self.captures, &mut |builder, _, arguments| {
            self.fill(builder, body, arguments, outputs)
        })
    }

    fn scan(self, builder: &Builder) -> Result<Built> {
        let body = self.subgraph("body")?;
        let operands = named_operands(body, self.inputs)?;
        let count = self
            .attribute("num_scan_inputs")
            .map_or(0, |count| count.i());
        ensure!(
            (1..=operands.len() as i64).contains(&count),
            Model,
            "`num_scan_inputs` does not fit its {} inputs",
            operands.len()
        );
        let carried = operands.len() - count as usize;
        let outputs = carried.max(self.node.output.len());

        let mut scanned = Vec::new();
        for (index, &input) in self.inputs[carried..].iter().enumerate() {
            let rank = input.and_then(|id| Some(builder.type_of(id)?.rank()));
            scanned.push(self.along("input", index, rank)?);
        }
        // An axis that counts from the end needs the rank of its output, which the body then tells.
        let mut iteration = Iteration {
            flow: Flow::Scan(scanned),
            operands,
            counter_ranks: [0; 2],
            stacked: Vec::new(),
        };
        iteration
            .stacked
            .resize(outputs - carried, Stack::default());
        let (mut control, args) =
            builder.build_iteration(iteration, self.captures, &mut |builder, _, arguments| {
                self.fill(builder, body, arguments, outputs)
            })?;
        for (index, stack) in control.stacked.iter_mut().enumerate() {
            let declared = &body.output[carried + index];
            let inferred = control.bodies[0].ty(control.bodies[0].outputs[carried + index].1);
            let rank = inferred.map(|ty| ty.rank());
            let rank = rank.or(declared.dims().map(<[_]>::len));
            let along = self.along("output", index, rank.map(|rank| rank + 1))?;
            *stack = Stack::new(along).declared_as(Some(declared));
            stack.complete(inferred);
        }
        Ok((control, args))
    }

    /// How a scanned `"input"` or `"output"` of this rank is cut.
    fn along(self, side: &str, index: usize, rank: Option<usize>) -> Result<Along> {
        let item = |name: &str| {
            let items = self.attribute(name).map(|attribute| &attribute.ints);
            items
                .and_then(|items| items.get(index).copied())
                .unwrap_or(0)
        };
        let directions = match (self.opset, side) {
            (BATCHED_SCAN, "input") => "directions".into(),
            _ => format!("scan_{side}_directions"),
        };
        let given = item(&format!("scan_{side}_axes"));
        let axis = match rank {
            Some(rank) if given < 0 => given + rank as i64,
            None if given < 0 => bail!(
                Unsupported,
                "scan {side} {index} has no known rank, from which to count axis {given}"
            ),
            _ => given,
        };
        let fits = axis >= 0 && rank.is_none_or(|rank| axis < rank as i64);
        ensure!(fits, Model, "scan {side} {index} has no axis {given}");
        Ok(Along {
            axis: axis as usize,
            backward: item(&directions) != 0,
        })
    }

    fn attribute(self, name: &str) -> Option<&'a proto::Attribute> {
        self.node.attribute.iter().find(|own| own.name == name)
    }

    fn subgraph(self, name: &str) -> Result<&'a proto::Graph> {
        let graph = self.attribute(name).and_then(|own| own.g.as_deref());
        graph.ok_or_else(|| error!(Model, "the subgraph `{name}` is missing"))
    }

    /// Adds a subgraph to the builder of a body, and returns its first `outputs` outputs.
    fn fill(
        self,
        builder: &mut Builder,
        subgraph: &proto::Graph,
        arguments: &[NodeId],
        outputs: usize,
    ) -> Result<Vec<NodeId>> {
        let (own, captured) = arguments.split_at(arguments.len() - self.captures.len());
        let mut scope = Scope::default();
        for (&(name, _), &id) in self.captures.iter().zip(captured) {
            scope.insert(name.into(), id);
        }
        // What the subgraph defines hides what has that name around it.
        for tensor in &subgraph.initializer {
            scope.remove(&tensor.name);
        }
        for (input, &id) in parameters(subgraph, own.len()).into_iter().zip(own) {
            scope.insert(input.name.clone(), id);
        }
        builder.graph_mut().envelope = Some(envelope(subgraph));
        let mut importer = Importer::new(builder, self.context, self.opset);
        let mut results = importer.graph(subgraph, &mut scope)?;
        results.truncate(outputs);
        Ok(results)
    }
}

/// The inputs of a subgraph that its op gives it, if those are `wanted` many. Old files list the
/// initializers among the inputs too.
fn parameters(subgraph: &proto::Graph, wanted: usize) -> Vec<&proto::ValueInfo> {
    let mut inputs: Vec<_> = subgraph.input.iter().collect();
    if inputs.len() > wanted {
        let weights = &subgraph.initializer;
        inputs.retain(|input| weights.iter().all(|weight| weight.name != input.name));
    }
    inputs
}

fn named_operands<'a>(
    body: &'a proto::Graph,
    operands: &[Option<NodeId>],
) -> Result<Vec<(&'a str, Option<NodeId>)>> {
    let inputs = parameters(body, operands.len());
    ensure!(
        inputs.len() == operands.len(),
        Model,
        "its body has {} inputs, but needs {}",
        inputs.len(),
        operands.len()
    );
    let names = inputs.into_iter().map(|input| input.name.as_str());
    Ok(names.zip(operands.iter().copied()).collect())
}

/// What the exporter needs to know of a subgraph besides its nodes and weights.
fn envelope(subgraph: &proto::Graph) -> Bytes {
    let graph = proto::Graph {
        name: subgraph.name.clone(),
        doc_string: subgraph.doc_string.clone(),
        metadata_props: subgraph.metadata_props.clone(),
        input: subgraph.input.clone(),
        output: subgraph.output.clone(),
        ..proto::Graph::default()
    };
    let model = proto::Model {
        graph: Some(graph),
        ..proto::Model::default()
    };
    model.encode_to_vec().into()
}

impl Stack {
    /// Takes the result for no trips from the type that a subgraph declares for a slice, if that is
    /// all fixed. Otherwise the inferred type is the better guide.
    fn declared_as(mut self, output: Option<&proto::ValueInfo>) -> Self {
        let empty = |output: &proto::ValueInfo| {
            let dtype = data::dtype(output.tensor()?.elem_type)?;
            let sizes = output.dims()?.iter().map(|dim| dim.size());
            let mut shape: Vec<usize> = sizes.collect::<Option<_>>()?;
            if self.along.axis > shape.len() {
                return None;
            }
            shape.insert(self.along.axis, 0);
            Tensor::from_bytes(dtype, &shape, Vec::new()).ok()
        };
        self.empty = output.and_then(empty);
        self
    }
}

impl Graph {
    /// Turns the calls of `If`, `Loop` and `Scan` that hold their subgraphs as bytes, as `.graph` files
    /// of version 1 do, into ops with bodies.
    pub(crate) fn open_subgraphs(self) -> Result<Graph> {
        let has_subgraphs =
            |call: &Foreign| ["onnx.If", "onnx.Loop", "onnx.Scan"].contains(&&*call.name);
        let mut calls: Vec<(NodeId, Arc<Foreign>)> = Vec::new();
        for id in self.ids() {
            if let Some(call) = self.node(id).op.as_foreign()
                && has_subgraphs(call)
            {
                calls.push((id, call.clone()));
            }
        }
        if calls.is_empty() {
            return Ok(self);
        }
        let context = Context::of(&self);
        let mut builder = Builder::resume(self);
        for (id, call) in calls {
            let (domain, op) = call.name.split_once('.').unwrap_or_default();
            let mut node = proto::Node::new(op, Vec::new(), vec![String::new(); call.outputs]);
            let attributes = call.attributes.iter();
            node.attribute = attributes
                .filter_map(|(name, value)| attributes::write(name, value, false))
                .collect();
            let args = &builder.graph().node(id).args;
            let operands: Vec<_> = args.iter().map(Value::as_tensor).collect();
            let (inputs, captured) = operands.split_at(operands.len() - call.captures.len());
            let names = call.captures.iter().zip(captured);
            let captures: Vec<Named> = names
                .filter_map(|(name, &id)| Some((&**name, id?)))
                .collect();
            let source = Source {
                context: &context,
                opset: match call.version {
                    0 => context.opsets.get(domain).copied().unwrap_or(i64::MAX),
                    version => version,
                },
                node: &node,
                inputs,
                captures: &captures,
            };
            // One that cannot be read stays as it is, and is refused only if it must run.
            if let Ok(Some((control, args))) = source.build(&builder)
                && control.check(&args).is_ok()
                && args
                    .iter()
                    .filter_map(Value::as_tensor)
                    .all(|operand| operand < id)
            {
                let node = &mut builder.graph_mut().nodes[id.index()];
                node.op = Op::Control(Arc::new(control));
                node.args = args;
            }
        }
        builder.finish()
    }
}
