//! The `cpu` target: what the runtime has kernels for, priced in nanoseconds on one core.
//!
//! `eggshape bench --profile` shows these prices beside the times that they are fitted to.

use super::Candidate;
use crate::lang::Op;
use crate::op::{Kind, RESULT};
use crate::runtime::cost::{BYTE_PRODUCT, arithmetic, time as step};
use crate::runtime::has_byte_kernel;
use crate::tensor::DType;

/// The share of a copy that a view costs. A reshape is free in fact, but its price must grow with
/// its size for a slice to move above it; other views slow down what reads them.
const RESHAPE: f64 = 0.01;
const VIEW: f64 = 0.2;

/// The share of its time that an op on constants counts for, as it runs only once.
const AT_LOAD: f64 = 1e-4;

/// Constants up to this size are folded into the graph; the runtime folds the rest as it packs them.
const MAX_FOLDED: usize = 64 << 10;

/// The composites with a kernel for `f32` that works element by element, or row by row.
const KERNELS: &[&str] = &[
    "relu",
    "sigmoid",
    "silu",
    "hard-swish",
    "gelu",
    "gelu-tanh",
    "softmax",
    "log-softmax",
    "rms-norm",
    "layer-norm",
];

pub fn price(node: &Candidate) -> Option<f64> {
    let Some(result) = node.result() else {
        return foreign(node);
    };
    let written = node.bytes(Some(result));
    let moved = written + node.operands().map(|ty| node.bytes(ty)).sum::<f64>();
    let shapes = || {
        node.operands()
            .flatten()
            .map(|ty| node.typical_shape(ty))
            .collect::<Vec<_>>()
    };
    let elements = written / result.dtype.size() as f64;
    let listed = node
        .op
        .builtin_name()
        .and_then(arithmetic)
        .map(|each| each * elements);
    let types: Vec<_> = node.operands().flatten().collect();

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
                listed.unwrap_or_else(|| (op.flops)(&shapes(), &node.typical_shape(result))),
                moved,
            ),
        },
        op if op.is("frames") || op.is("as-real") => VIEW * step(0.0, 2.0 * written),
        op if op.is("as-complex") => step(0.0, moved),
        op if has_byte_kernel(op, &types) => match op.is("integer-matmul") {
            true => step(BYTE_PRODUCT * 2.0 * elements * shapes()[1][0], moved),
            false => step(listed.unwrap_or(0.0), moved),
        },
        _ if result.dtype != DType::F32 || result.rank() == 0 => return None,
        op if op.is("attention") => {
            let shapes = shapes();
            let scores = shapes[0][..3].iter().product::<f64>() * shapes[1][2];
            step(scores * (2.0 * (shapes[0][3] + shapes[2][3]) + 16.0), moved)
        }
        op if KERNELS.iter().any(|name| op.is(name)) => step(listed.unwrap_or(0.0), moved),
        _ => return None,
    };
    Some(if node.is_foldable() {
        AT_LOAD * time
    } else {
        time
    })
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
    if bytes <= MAX_FOLDED {
        0.0
    } else {
        step(0.0, bytes as f64)
    }
}
