//! The `onnx` backend: the calls that an opset has, priced at about 1 for each node of the file, and
//! by their arithmetic.

use std::fmt;
use std::sync::Arc;

use super::site::Site;
use super::{Backend, Candidate, scalar_settings};
use crate::error::{Result, ensure};
use crate::graph::Graph;
use crate::lang::{Foreign, Op, Settings};
use crate::onnx::schema::{Call, OPSETS, Operand, Schema, ValueType, is_random};
use crate::onnx::{self, can_write, ops_for_sizes};
use crate::op::{CONSTANT, Context, INPUT, Info, RESULT, SIZES, Value};
use crate::tensor::DType;

/// This much arithmetic, at typical sizes, costs as much as a node. That is far more than a node's
/// overhead in a runtime, so that a file gets more nodes only for a gain that shows in a run.
const FLOPS_PER_NODE: f64 = 5e7;

/// A constant of this many bytes costs as much as a node, so that a file does not grow.
const BYTES_PER_NODE: f64 = 4096.0;

/// The most that the size of a result adds to its price: enough to break ties toward less work.
const WORK: f64 = 0.002;

/// What a rule makes costs more than what the model has, which runtimes are known to take.
const NEW_CALL: f64 = 1.01;

/// Runtimes have kernels of every op for these dtypes, and of only some for the others.
const USUAL_DTYPES: [DType; 3] = [DType::F32, DType::I64, DType::Bool];
const NEW_UNUSUAL_CALL: f64 = 4.0;

/// Sizes share the nodes that compute them, so each of those counts for less than a node.
const SIZES_PRICE: f64 = 0.6;
const PER_SIZE_OP: f64 = 0.35;

pub struct Onnx {
    /// `None` until there is a model, whose own it then is.
    pub opset: Option<i64>,
}

impl Backend for Onnx {
    fn price(&self, node: &Candidate) -> Option<f64> {
        price(node, self.opset?)
    }

    fn folded(&self, bytes: usize) -> f64 {
        bytes as f64 / BYTES_PER_NODE
    }

    fn settings(&self) -> Settings {
        let mut settings = scalar_settings(true, true);
        settings.push(("domain".into(), "onnx".into()));
        settings
    }

    fn opset(&self) -> Option<i64> {
        self.opset
    }

    fn is_format(&self) -> bool {
        true
    }

    fn for_graph(&self, graph: &Graph, asked: Option<i64>) -> Result<Option<Arc<dyn Backend>>> {
        let own = onnx::opset(graph);
        let opset = usable_opset(graph, asked.unwrap_or(own));
        let (oldest, latest) = OPSETS.into_inner();
        ensure!(
            opset == own || OPSETS.contains(&opset),
            Target,
            "opset {opset} is not one of {oldest} to {latest}"
        );
        Ok(Some(Arc::new(Self { opset: Some(opset) })))
    }

    /// Runtimes pick their integer kernels by the quantize and dequantize nodes around an op.
    fn pins(&self) -> fn(&Foreign) -> bool {
        |op| ["onnx.QuantizeLinear", "onnx.DequantizeLinear"].contains(&&*op.name)
    }

    fn as_written(&self, site: &mut Site) {
        if let Some(opset) = self.opset {
            move_to(site, opset);
        }
    }

    fn written_with(&self, node: &Candidate) -> Vec<&'static str> {
        match self.opset {
            Some(opset) if node.op.is(SIZES) => {
                [size_ops(node, opset), vec!["onnx.Shape", "onnx.Gather"]].concat()
            }
            _ => Vec::new(),
        }
    }

    fn copies_with(&self) -> Option<&'static str> {
        Some("onnx.Identity")
    }

    fn finish(&self, graph: &mut Graph) -> Result<()> {
        self.opset
            .map_or(Ok(()), |opset| onnx::finish(graph, opset))
    }
}

impl fmt::Display for Onnx {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.opset {
            Some(opset) => write!(f, "ONNX opset {opset}"),
            None => f.write_str("ONNX"),
        }
    }
}

/// Gives a standard call the name, the inputs and the attributes that it has at `opset`.
fn move_to(site: &mut Site, opset: i64) {
    let Some(call) = site.op.as_foreign().cloned() else {
        return;
    };
    if call.version == opset {
        return;
    }
    let info = |arg: &Value| Some(site.info(arg.as_tensor()?).clone());
    let infos: Vec<Option<Info>> = site.args.iter().map(info).collect();
    let operands: Vec<Option<&Info>> = infos.iter().map(Option::as_ref).collect();
    let Some(moved) = Call::new(&call, &operands).and_then(|own| own.moved_to(opset)) else {
        return;
    };
    let mut args = Vec::new();
    for input in moved.inputs {
        args.push(match input {
            Some(Operand::Original(at, _)) => site.args[at].clone(),
            Some(Operand::Constant(data)) => site.add(Info::of(data.into())).into(),
            None => Value::None,
        });
    }
    site.args = args;
    site.op = Op::Foreign(Arc::new(Foreign {
        name: format!("onnx.{}", moved.op).into(),
        version: opset,
        attributes: moved.attributes,
        ..Foreign::clone(&call)
    }));
}

/// The multiplications and additions of a standard product or convolution, at typical sizes.
pub fn flops(node: &Candidate) -> Option<f64> {
    let shape = |position: usize| {
        let operand = node.args.0.get(position)?.as_tensor()?;
        Some(node.typical_shape(node.operand(operand).ty.as_ref()?))
    };
    let count = |shape: &[f64]| shape.iter().product::<f64>();
    let result = node.typical_shape(node.result()?);
    let products = match node.name().strip_prefix("onnx.")? {
        "MatMul" | "MatMulInteger" => count(&result) * shape(0)?.last()?,
        "Gemm" => count(&shape(0)?) * result.last()?,
        "Conv" | "ConvInteger" => count(&result) * count(shape(1)?.get(1..)?),
        "ConvTranspose" => count(&shape(0)?) * count(shape(1)?.get(1..)?),
        "Attention" => {
            let keys = shape(1)?.into_iter().nth_back(1)?;
            keys * (count(&shape(0)?) + count(&result))
        }
        _ => return None,
    };
    Some(2.0 * products)
}

fn price(node: &Candidate, opset: i64) -> Option<f64> {
    if let Some(call) = node.op.as_foreign() {
        return call_price(node, call, opset);
    }
    if let Some(control) = node.op.as_control() {
        return if control.flow.is_in_opset(opset) {
            Some(1.0)
        } else {
            None
        };
    }
    match node.op.builtin_name()? {
        INPUT => Some(0.0),
        CONSTANT => Some(node.bytes(node.result()) / BYTES_PER_NODE),
        // The bodies that give such a result are priced on their own.
        RESULT if node.callee.is_none() => Some(0.0),
        RESULT => result_price(node, opset),
        SIZES => sizes_price(node, opset),
        _ => None,
    }
}

fn call_price(node: &Candidate, call: &Foreign, opset: i64) -> Option<f64> {
    let dtypes = || node.operands().flatten().map(|ty| ty.dtype);
    // Exporters write this and runtimes take it, but the checker refuses it once the rank is stated.
    let first = node.operands().next().flatten();
    if &*call.name == "onnx.STFT" && first.is_some_and(|signal| signal.rank() == 2) {
        return None;
    }
    if !is_kept(node, call, opset) {
        // ONNX can name complex tensors, but has no arithmetic on them, and runtimes refuse them.
        if dtypes().any(DType::is_complex) {
            return None;
        }
        let info = |arg: &Value| Some(node.operand(arg.as_tensor()?));
        let operands: Vec<_> = node.args.0.iter().map(info).collect();
        if !can_write(call, &operands, opset) {
            return None;
        }
    }
    let overhead = if node.written {
        1.0
    } else if dtypes().all(|dtype| USUAL_DTYPES.contains(&dtype)) {
        NEW_CALL
    } else {
        NEW_UNUSUAL_CALL
    };
    Some(overhead + node.flops() / FLOPS_PER_NODE)
}

/// Whether the model has this very call at this opset. It then goes out as it came in, valid or not.
fn is_kept(node: &Candidate, call: &Foreign, opset: i64) -> bool {
    node.written && call.version == opset
}

fn result_price(node: &Candidate, opset: i64) -> Option<f64> {
    let call = node.callee?;
    let ty = ValueType::of_dtype(node.result().map(|ty| ty.dtype));
    let output = Schema::of(&call.name, opset).and_then(|schema| schema.output(node.args.size(1)));
    if output.is_some_and(|output| !output.types.admit(ty)) && !is_kept(node, call, opset) {
        return None;
    }
    Some(WORK * node.bytes(node.result()).ln_1p() / f64::from(u32::MAX).ln())
}

fn sizes_price(node: &Candidate, opset: i64) -> Option<f64> {
    let ops = size_ops(node, opset);
    if ops.iter().any(|op| Schema::of(op, opset).is_none()) {
        return None;
    }
    Some(SIZES_PRICE + PER_SIZE_OP * ops.len() as f64)
}

/// The ops that the writer may compute a `sizes` node with, besides those that read shapes.
fn size_ops(node: &Candidate, opset: i64) -> Vec<&'static str> {
    ops_for_sizes(node.args, node.context.facts(), opset)
}

/// onnxruntime has no kernel for random ops from this opset on, and no other op can stand in for them.
const RANDOM_OPS_CHANGE: i64 = 22;

/// The opset to write for the one that is `asked` for: no higher than leaves the model able to run.
fn usable_opset(graph: &Graph, asked: i64) -> i64 {
    let graphs = graph.with_bodies();
    let nodes = graphs.iter().flat_map(|graph| &graph.nodes);
    let mut calls = nodes.filter_map(|node| node.op.as_foreign());
    let has_old_random_op =
        calls.any(|call| is_random(call) && (1..RANDOM_OPS_CHANGE).contains(&call.version));
    if has_old_random_op && OPSETS.contains(&asked) {
        asked.min(RANDOM_OPS_CHANGE - 1)
    } else {
        asked
    }
}
