//! What each opset allows: the signatures of ONNX's ops, and the moves between their versions.
//!
//! `table.txt` is generated from ONNX's own schemas. `fit` checks a node against its row, and `moves`
//! derives from two rows how a call is carried from one version to the other. What ONNX says only in
//! prose is in `changes`.

mod changes;
mod fit;
mod moves;
mod table;

use std::ops::RangeInclusive;

pub use fit::{Signature, ValueType};
pub use moves::{Call, Operand};
pub use table::{Schema, is_standard, op_names};

use super::import::OLDEST_OPSET;
use crate::lang::Foreign;

/// The opsets that a model can be moved to.
pub const OPSETS: RangeInclusive<i64> = OLDEST_OPSET..=29;

/// The name within the standard domain of the op called `name`, if it belongs to that domain.
pub fn standard_name(name: &str) -> Option<&str> {
    let (domain, op) = name.rsplit_once('.')?;
    if domain == super::STANDARD {
        Some(op)
    } else {
        None
    }
}

/// Whether `call` is one of the standard ops that draw random numbers.
pub fn is_random(call: &Foreign) -> bool {
    standard_name(&call.name)
        .is_some_and(|op| op.starts_with("Random") || op == "Bernoulli" || op == "Multinomial")
}
