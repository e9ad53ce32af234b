//! Writes `if`, `loop` and `scan` as ONNX's nodes with subgraphs.

use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::nodes;
use crate::error::{Result, ensure};
use crate::graph::Graph;
use crate::graph::control::{Along, Control, Flow};
use crate::lang::Foreign;
use crate::onnx::import::envelope;
use crate::onnx::schema::standard_name;
use crate::onnx::{STANDARD, attributes, data, proto, scopes};
use crate::op::{Type, Value};
use crate::tensor::{DType, Tensor};

/// Smaller weights stay in their subgraphs, where ONNX's shape inference can read them.
const MIN_SHARED: usize = 1024;

/// Refuses to move a standard call whose subgraph is only bytes to us, as that of `SequenceMap` is.
pub fn check_movable(graph: &Graph, opset: i64) -> Result<()> {
    for id in graph.ids() {
        let Some(call) = graph.node(id).op.as_foreign() else {
            continue;
        };
        if call.version == opset || standard_name(&call.name).is_none() {
            continue;
        }
        for (name, value) in &call.attributes {
            ensure!(
                attributes::subgraph(value).is_none(),
                Target,
                "{}: its `{name}` cannot be moved to opset {opset}",
                graph.describe(id)
            );
        }
    }
    Ok(())
}

/// The call that `control` is written as, and its subgraphs.
pub fn call(control: &Control, opset: i64) -> Result<(Foreign, Vec<proto::Attribute>)> {
    let captures = control.parameters()..control.bodies[0].inputs.len();
    let mut call = Foreign {
        name: format!("{STANDARD}.{}", control.flow.onnx_op()).into(),
        version: opset,
        outputs: control.results(),
        captures: captures.map(|at| capture_name(at).into()).collect(),
        ..Foreign::default()
    };
    if let Flow::Scan(scanned) = &control.flow {
        let stacked: Vec<Along> = control.stacked.iter().map(|stack| stack.along).collect();
        call.attributes = vec![("num_scan_inputs".into(), scanned.len().into())];
        call.attributes.extend(scan_attributes("input", scanned));
        call.attributes.extend(scan_attributes("output", &stacked));
    }
    let mut subgraphs = Vec::new();
    for (body, &key) in control.bodies.iter().zip(control.flow.onnx_attributes()) {
        let written = subgraph(control, body, opset);
        let written = written.map_err(|error| error.at(format_args!("in `{key}`")))?;
        subgraphs.push(proto::Attribute {
            name: key.into(),
            kind: proto::Attribute::GRAPH,
            g: Some(written.into()),
            ..proto::Attribute::default()
        });
    }
    Ok((call, subgraphs))
}

/// What the subgraphs call a capture until they take their place in the graph around them. No file
/// has a NUL in a name.
fn capture_name(position: usize) -> String {
    format!("\0{position}")
}

fn scan_attributes(side: &str, axes: &[Along]) -> Vec<(Arc<str>, Value)> {
    let mut attributes = Vec::new();
    if axes.iter().any(|along| along.axis != 0) {
        let axes = Value::list(axes.iter().map(|along| along.axis));
        attributes.push((format!("scan_{side}_axes").into(), axes));
    }
    if axes.iter().any(|along| along.backward) {
        let directions = Value::list(axes.iter().map(|along| usize::from(along.backward)));
        attributes.push((format!("scan_{side}_directions").into(), directions));
    }
    attributes
}

fn subgraph(control: &Control, body: &Graph, opset: i64) -> Result<proto::Graph> {
    let mut declared = envelope(body).graph.unwrap_or_default();
    let recorded: Vec<proto::ValueInfo> = [declared.input, declared.output].concat();
    let describe = |name: &str, ty: Option<&Type>| {
        let own = recorded.iter().find(|info| info.name == name);
        let mut info = own.cloned().unwrap_or_default();
        info.name = name.into();
        if let Some(ty) = ty {
            let sizes = ty.shape.iter().map(|dim| dim.as_size());
            set_type(&mut info, ty.dtype, sizes);
        }
        info
    };
    let parameters = body.inputs[..control.parameters()].iter();
    declared.input = parameters
        .map(|input| describe(input.name(), body.ty(input.node)))
        .collect();
    declared.output = body
        .outputs()
        .map(|(name, ty)| describe(name, ty))
        .collect();
    // When no trip runs, a runtime takes the shape of a stacked result from its declaration.
    let slices = declared.output.iter_mut().rev();
    for (info, stack) in slices.zip(control.stacked.iter().rev()) {
        if let Some(empty) = &stack.empty {
            let mut shape = empty.shape().to_vec();
            shape.remove(stack.along.axis);
            let sizes = shape
                .into_iter()
                .map(|size| Some(size).filter(|&size| size > 0));
            set_type(info, empty.dtype(), sizes);
        }
    }

    // A size is read from the first input that has it. One that only the other branch reads may
    // not have the size that its name promises, as the cache on the first step of a decoder.
    let mut ordered = body.clone();
    let live = body.live(&|_| true);
    ordered
        .inputs
        .sort_by_key(|input| live.binary_search(&input.node).is_err());
    let mut written = nodes::write(&ordered, opset, declared, true)?;
    let outer = |name: &str| {
        let position = body.inputs.iter().position(|input| input.name() == name);
        position.map_or_else(|| name.into(), capture_name)
    };
    scopes::rename(&mut written, &outer, &mut |own| own.into());
    Ok(written)
}

/// The symbols of a body mean nothing to a runtime, so only fixed sizes are written.
fn set_type(info: &mut proto::ValueInfo, dtype: DType, sizes: impl Iterator<Item = Option<usize>>) {
    let dimension = |size: Option<usize>| proto::Dimension {
        value: size.map(|size| size as i64),
        ..proto::Dimension::default()
    };
    info.ty.get_or_insert_default().tensor = Some(proto::TensorType {
        elem_type: data::code(dtype),
        shape: Some(proto::Shape {
            dim: sizes.map(dimension).collect(),
        }),
    });
}

/// Moves the weights of all subgraphs to the outermost graph, where each is stored once.
///
/// Every name in `graph` must be defined only once, at any depth.
pub fn share_weights(graph: &mut proto::Graph) {
    let mut moved = Vec::new();
    take_weights(&mut graph.node, &mut moved);
    if moved.is_empty() {
        return;
    }
    let contents = |tensor: &proto::Tensor| {
        let raw = tensor.raw_data.clone()?;
        let bytes = Tensor::from_shared(DType::U8, &[raw.len()], raw).ok()?;
        Some((tensor.data_type, tensor.dims.clone(), bytes))
    };
    // The default of an input may be overridden, so it equals nothing.
    let inputs: FxHashSet<&str> = graph.input.iter().map(|input| &*input.name).collect();
    #[expect(clippy::mutable_key_type, reason = "a tensor's elements never change")]
    let mut stored = FxHashMap::default();
    for tensor in &graph.initializer {
        if !inputs.contains(&*tensor.name) {
            stored.insert(contents(tensor), tensor.name.clone());
        }
    }
    let mut twins = FxHashMap::default();
    for tensor in moved {
        let first = stored.entry(contents(&tensor));
        let first = first.or_insert_with(|| tensor.name.clone());
        if *first == tensor.name {
            graph.initializer.push(tensor);
        } else {
            twins.insert(tensor.name, first.clone());
        }
    }
    let outer = |name: &str| twins.get(name).cloned().unwrap_or_else(|| name.into());
    for node in &mut graph.node {
        scopes::rename_node(node, &outer, &mut |own| own.into());
    }
}

fn take_weights(nodes: &mut [proto::Node], moved: &mut Vec<proto::Tensor>) {
    // Other ops may look for their subgraphs' weights in those alone.
    let is_ours = |node: &&mut proto::Node| {
        node.domain.is_empty() && ["If", "Loop", "Scan"].contains(&&*node.op_type)
    };
    let subgraphs = nodes.iter_mut().filter(is_ours);
    for subgraph in subgraphs.flat_map(proto::Node::subgraphs_mut) {
        let interface = subgraph.input.iter().chain(&subgraph.output);
        let interface: FxHashSet<&str> = interface.map(|info| &*info.name).collect();
        moved.extend(subgraph.initializer.extract_if(.., |tensor| {
            let size = tensor.raw_data.as_ref().map_or(0, |raw| raw.len());
            size >= MIN_SHARED && !interface.contains(&*tensor.name)
        }));
        take_weights(&mut subgraph.node, moved);
    }
}
