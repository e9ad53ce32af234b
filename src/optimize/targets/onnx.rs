//! The `onnx` target: the calls that an opset has, priced at about 1 for each node of the file.

use super::Candidate;
use crate::graph::Graph;
use crate::lang::Foreign;
use crate::onnx::schema::{OPSETS, Schema, ValueType, is_random};
use crate::onnx::{can_write, ops_for_sizes};
use crate::op::{CONSTANT, INPUT, RESULT, SIZES, Value};
use crate::tensor::DType;

/// A constant of this many bytes costs as much as a node, so that a file does not grow.
const BYTES_PER_NODE: f64 = 4096.0;

/// The most that the size of a result adds to its price: enough to break ties toward less work.
const WORK: f64 = 0.002;

/// What a rule makes costs more than what the model has, which runtimes are known to take.
const NEW_CALL: f64 = 1.01;

/// Runtimes have kernels of every op for these dtypes, and of only some for the others.
const USUAL_DTYPES: [DType; 3] = [DType::F32, DType::I64, DType::Bool];
const NEW_UNUSUAL_CALL: f64 = 4.0;

/// Sizes share their pieces, so each of those counts for less than a node.
const SIZES_PRICE: f64 = 0.6;
const PER_SIZE_OP: f64 = 0.35;

pub fn price(node: &Candidate, opset: i64) -> Option<f64> {
    if let Some(call) = node.op.as_foreign() {
        return call_price(node, call, opset);
    }
    if let Some(control) = node.op.as_control() {
        return control.flow.is_in_opset(opset).then_some(1.0);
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
    Some(if node.written {
        1.0
    } else if dtypes().all(|dtype| USUAL_DTYPES.contains(&dtype)) {
        NEW_CALL
    } else {
        NEW_UNUSUAL_CALL
    })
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

/// The ops that the writer may spell a `sizes` node with, besides those that read shapes.
pub fn size_ops(node: &Candidate, opset: i64) -> Vec<&'static str> {
    ops_for_sizes(node.args, node.context.facts(), opset)
}

pub fn folded(bytes: usize) -> f64 {
    bytes as f64 / BYTES_PER_NODE
}

/// Runtimes pick their integer kernels by the quantize and dequantize nodes around an op.
pub fn pins(op: &Foreign) -> bool {
    ["onnx.QuantizeLinear", "onnx.DequantizeLinear"].contains(&&*op.name)
}

/// onnxruntime has no kernel for random ops from this opset on, and no other op can stand in for them.
const RANDOM_OPS_CHANGE: i64 = 22;

/// The opset to write for the one that is `asked` for: no higher than leaves the model able to run.
pub fn usable_opset(graph: &Graph, asked: i64) -> i64 {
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
