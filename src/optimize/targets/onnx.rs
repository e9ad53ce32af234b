//! The `onnx` target: foreign ops and constants, priced at about 1 for each node of the file.

use super::Candidate;
use crate::lang::Foreign;
use crate::op::{CONSTANT, INPUT, RESULT, SIZES};

/// A constant of this many bytes costs as much as a node.
const BYTES_PER_NODE: f64 = 4096.0;

pub fn price(node: &Candidate, _opset: i64) -> Option<f64> {
    match node.op.builtin_name() {
        Some(INPUT | RESULT) => Some(0.0),
        Some(CONSTANT) => Some(node.bytes(node.result()) / BYTES_PER_NODE),
        Some(SIZES) => Some(2.0),
        _ => node.op.as_foreign().map(|_| 1.0),
    }
}

pub fn folded(bytes: usize) -> f64 {
    bytes as f64 / BYTES_PER_NODE
}

/// Runtimes pick their integer kernels by the quantize and dequantize nodes around an op.
pub fn pins(op: &Foreign) -> bool {
    ["onnx.QuantizeLinear", "onnx.DequantizeLinear"].contains(&&*op.name)
}
