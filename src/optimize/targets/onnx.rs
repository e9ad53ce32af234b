//! The `onnx` target: the calls that an opset has, priced at about 1 for each node of the file.

use super::Candidate;
use crate::graph::Graph;
use crate::lang::Foreign;
use crate::onnx::{ops_for_sizes, schema};
use crate::op::{CONSTANT, INPUT, RESULT, SIZES};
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
    let dtype = |arg: &crate::op::Value| Some(node.operand(arg.as_tensor()?).ty.as_ref()?.dtype);
    let is_own = |call: &Foreign| node.written && call.version == opset;
    match (node.op.builtin_name(), node.op.as_foreign()) {
        (Some(INPUT), _) => Some(0.0),
        (Some(CONSTANT), _) => Some(node.bytes(node.result()) / BYTES_PER_NODE),
        (Some(RESULT), _) => {
            let (call, bytes) = (node.callee?, node.bytes(node.result()));
            let fits = is_own(call)
                || schema::has_result(
                    opset,
                    call,
                    node.args.size(1),
                    node.result().map(|ty| ty.dtype),
                );
            fits.then(|| WORK * bytes.ln_1p() / f64::from(u32::MAX).ln())
        }
        (Some(SIZES), _) => {
            let ops = size_ops(node, opset);
            let available = |op: &&str| schema::Schema::of(op, opset).is_some();
            ops.iter()
                .all(available)
                .then_some(SIZES_PRICE + PER_SIZE_OP * ops.len() as f64)
        }
        (_, Some(call))
            if schema::is_malformed(call, node.operands().flatten().next().map(|ty| ty.rank())) =>
        {
            None
        }
        (_, Some(call)) => {
            let dtypes: Vec<_> = node.args.0.iter().map(dtype).collect();
            let usual = dtypes
                .iter()
                .flatten()
                .all(|dtype| USUAL_DTYPES.contains(dtype));
            let price = match (node.written, usual) {
                (true, _) => 1.0,
                (_, true) => NEW_CALL,
                _ => NEW_UNUSUAL_CALL,
            };
            // ONNX can name complex tensors, but has no arithmetic on them, and runtimes refuse them.
            let real = dtypes.iter().flatten().all(|dtype| !dtype.is_complex());
            (is_own(call) || (real && schema::has_call(opset, call, &dtypes))).then_some(price)
        }
        _ => None,
    }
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

/// onnxruntime has no kernel for these ops from this opset on, and no other op can stand in for them.
const RANDOM_OPS: [&str; 3] = ["onnx.Random", "onnx.Bernoulli", "onnx.Multinomial"];
const RANDOM_OPS_CHANGE: i64 = 22;

/// The opset to write for the one that is `asked` for: no higher than leaves the model able to run.
pub fn usable_opset(graph: &Graph, asked: i64) -> i64 {
    let is_random = |call: &Foreign| RANDOM_OPS.iter().any(|start| call.name.starts_with(start));
    let mut calls = graph.nodes.iter().filter_map(|node| node.op.as_foreign());
    let held = calls.any(|call| is_random(call) && (1..RANDOM_OPS_CHANGE).contains(&call.version));
    if held && schema::OPSETS.contains(&asked) {
        asked.min(RANDOM_OPS_CHANGE - 1)
    } else {
        asked
    }
}
