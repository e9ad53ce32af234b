//! The `cpu` target: what the runtime can run, priced in nanoseconds on one core by its table of kernels.

use std::fmt;

use super::{Backend, Candidate, scalar_settings};
use crate::lang::Settings;
use crate::op::{CONSTANT, Kind, RESULT};
use crate::runtime::{Cost, Site};

/// The share of its time that an op on constants counts for, as it runs only once.
const AT_LOAD: f64 = 1e-4;

/// Constants up to this size are folded into the graph; the runtime folds the rest as it packs them.
const MAX_FOLDED: usize = 64 << 10;

/// A foreign call is imported during a run, once its operands are there.
const FOREIGN_CALL: f64 = 1e6;

pub struct Cpu;

impl Backend for Cpu {
    fn price(&self, node: &Candidate) -> Option<f64> {
        price(node)
    }

    fn folded(&self, bytes: usize) -> f64 {
        if bytes <= MAX_FOLDED {
            0.0
        } else {
            Cost::step(0.0, bytes as f64).nanoseconds
        }
    }

    fn settings(&self) -> Settings {
        scalar_settings(false, true)
    }
}

impl fmt::Display for Cpu {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the CPU")
    }
}

fn price(node: &Candidate) -> Option<f64> {
    if node.op.as_foreign().is_some() {
        return Some(FOREIGN_CALL);
    }
    // A foreign call is the last resort: its meaning, if it has one, must be chosen instead.
    if node.op.is(RESULT) && node.has_meaning {
        return None;
    }
    // Bodies are priced on their own.
    if node.op.as_control().is_some() {
        return Some(0.0);
    }
    if node.op.kind() == Some(Kind::Declared) || node.op.is(CONSTANT) {
        return Some(0.0);
    }
    let site = Site::new(node.op, node.args, node.info, node.context)?;
    let time = site.cost(&|dim| node.typical_size(dim))?.nanoseconds;
    if node.is_foldable() {
        return Some(AT_LOAD * time);
    }
    // Arithmetic on 0-D tensors is lifted to 1-D, by `rules/scalars.rules`.
    if node.op.kind() == Some(Kind::Elementwise) && site.result.rank() == 0 {
        return None;
    }
    Some(time)
}
