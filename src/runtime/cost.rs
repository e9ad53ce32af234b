//! What a step is expected to take, in nanoseconds on one core. The `cpu` target prices ops by it, and
//! a profile shows it beside each time. The constants are fitted to those profiles.

/// What any step costs, however small.
const STEP: f64 = 200.0;
const PER_FLOP: f64 = 1.0 / 230.0;
const PER_BYTE: f64 = 1.0 / 60.0;

/// The ops that take more than an instruction for each element, with the arithmetic that takes as long.
const ARITHMETIC: &[(&str, f64)] = &[
    ("div", 8.0),
    ("sqrt", 12.0),
    ("exp", 40.0),
    ("log", 48.0),
    ("erf", 48.0),
    ("tanh", 48.0),
    ("pow", 1000.0),
    ("sigmoid", 40.0),
    ("silu", 40.0),
    ("hard-swish", 4.0),
    ("gelu", 48.0),
    ("gelu-tanh", 48.0),
    ("softmax", 48.0),
    ("log-softmax", 48.0),
    ("rms-norm", 3.0),
    ("layer-norm", 12.0),
    ("quantize", 4.0),
];

/// A product of bytes takes this share of the time of one of floats.
pub const BYTE_PRODUCT: f64 = 0.4;

/// The arithmetic of `op` for each element of its result, if that is more than an instruction.
pub fn arithmetic(op: &str) -> Option<f64> {
    ARITHMETIC.iter().find(|row| row.0 == op).map(|row| row.1)
}

/// The time of a step that does this arithmetic, and reads and writes this many bytes.
pub fn time(flops: f64, bytes: f64) -> f64 {
    STEP + flops * PER_FLOP + bytes * PER_BYTE
}
