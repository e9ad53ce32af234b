//! The `cpu` target: what the runtime has kernels for, priced in nanoseconds on one core.
//!
//! `eggshape bench --profile` shows these prices beside the times that they are fitted to.

use super::Candidate;
use crate::lang::Op;
use crate::op::{Kind, RESULT};
use crate::tensor::DType;

/// What any step costs, however small.
const STEP: f64 = 200.0;
const PER_FLOP: f64 = 1.0 / 80.0;
const PER_BYTE: f64 = 1.0 / 40.0;

/// The share of a copy that a view costs. A reshape is free in fact, but its price must grow with
/// its size for a slice to move above it; other views slow down what reads them.
const RESHAPE: f64 = 0.01;
const VIEW: f64 = 0.2;

/// The share of its time that an op on constants counts for, as it runs only once.
const AT_LOAD: f64 = 1e-4;

/// Constants up to this size are folded into the graph; the runtime folds the rest as it packs them.
const MAX_FOLDED: usize = 64 << 10;

/// The composites that have a kernel for `f32`, each with the arithmetic that it does per element.
const KERNELS: &[(&str, f64)] = &[
    ("relu", 0.0),
    ("sigmoid", 12.0),
    ("silu", 12.0),
    ("gelu", 16.0),
    ("gelu-tanh", 16.0),
    ("softmax", 16.0),
    ("log-softmax", 16.0),
    ("rms-norm", 3.0),
    ("layer-norm", 5.0),
];

/// Elementwise ops that take more than an instruction, with the arithmetic that they do per element.
const SLOW: &[(&str, f64)] = &[
    ("div", 4.0),
    ("sqrt", 4.0),
    ("exp", 12.0),
    ("log", 16.0),
    ("erf", 16.0),
    ("tanh", 16.0),
    ("pow", 100.0),
];

pub fn price(node: &Candidate) -> Option<f64> {
    let Some(result) = node.result() else { return foreign(node) };
    let written = node.bytes(Some(result));
    let moved = written + node.operands().map(|ty| node.bytes(ty)).sum::<f64>();
    let shapes = || node.operands().flatten().map(|ty| node.typical_shape(ty)).collect::<Vec<_>>();
    let elements = written / result.dtype.size() as f64;
    let listed =
        |table: &[(&str, f64)]| table.iter().find(|row| node.op.is(row.0)).map(|row| row.1 * elements);
    let step = |flops: f64, bytes: f64| STEP + flops * PER_FLOP + bytes * PER_BYTE;

    let time = match node.op {
        Op::Primitive(op) => match op.kind {
            Kind::Declared => return foreign(node),
            Kind::Source if node.info.constant.is_some() && node.op.is(crate::op::CONSTANT) => {
                return Some(0.0);
            }
            Kind::View if node.op.is("reshape") => RESHAPE * step(0.0, 2.0 * written),
            Kind::View => VIEW * step(0.0, 2.0 * written),
            Kind::Source | Kind::Move => step(0.0, 2.0 * written),
            Kind::Elementwise if result.rank() == 0 && !node.is_foldable() => return None,
            _ => step(
                listed(SLOW).unwrap_or_else(|| (op.flops)(&shapes(), &node.typical_shape(result))),
                moved,
            ),
        },
        _ if result.dtype != DType::F32 || result.rank() == 0 => return None,
        op if op.is("attention") => {
            let shapes = shapes();
            let scores = shapes[0][..3].iter().product::<f64>() * shapes[1][2];
            step(scores * (2.0 * (shapes[0][3] + shapes[2][3]) + 16.0), moved)
        }
        _ => step(listed(KERNELS)?, moved),
    };
    Some(if node.is_foldable() { AT_LOAD * time } else { time })
}

/// A foreign op can be imported during a run, which is the last resort: its meaning, if it has one,
/// must be chosen instead.
fn foreign(node: &Candidate) -> Option<f64> {
    (!node.op.is(RESULT) || !node.has_meaning).then_some(if node.op.as_foreign().is_some() {
        1e6
    } else {
        0.0
    })
}

pub fn folded(bytes: usize) -> f64 {
    if bytes <= MAX_FOLDED { 0.0 } else { bytes as f64 * PER_BYTE }
}
