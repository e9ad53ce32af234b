//! What ONNX calls `if`, `loop` and `scan`, and their bodies.

use crate::graph::control::Flow;

/// The one opset whose `Scan` has a batch axis and lengths, which ours lacks.
pub const BATCHED_SCAN: i64 = 8;

impl Flow {
    pub fn onnx_op(&self) -> &'static str {
        match self {
            Self::If => "If",
            Self::Loop => "Loop",
            Self::Scan(_) => "Scan",
        }
    }

    /// The attribute that holds each body.
    pub fn onnx_attributes(&self) -> &'static [&'static str] {
        match self {
            Self::If => &["then_branch", "else_branch"],
            _ => &["body"],
        }
    }

    pub fn is_in_opset(&self, opset: i64) -> bool {
        !matches!(self, Self::Scan(_)) || opset > BATCHED_SCAN
    }
}
