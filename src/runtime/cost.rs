//! What a step is expected to take, in nanoseconds on one core. The `cpu` target prices ops by it, and
//! a profile shows it beside each time. The constants are fitted to those profiles.

/// What any step costs, however small.
const STEP: f64 = 200.0;
const PER_FLOP: f64 = 1.0 / 110.0;
const PER_BYTE: f64 = 1.0 / 70.0;

/// The ops that take more than an instruction for each element, with the arithmetic that takes as long.
const ARITHMETIC: &[(&str, f64)] = &[
    ("div", 4.0),
    ("sqrt", 4.0),
    ("exp", 12.0),
    ("log", 16.0),
    ("erf", 16.0),
    ("tanh", 16.0),
    ("pow", 100.0),
    ("sigmoid", 12.0),
    ("silu", 12.0),
    ("gelu", 16.0),
    ("gelu-tanh", 16.0),
    ("softmax", 16.0),
    ("log-softmax", 16.0),
    ("rms-norm", 3.0),
    ("layer-norm", 5.0),
    ("quantize", 4.0),
];

/// A product of bytes takes this share of the time of one of floats.
pub const BYTE_PRODUCT: f64 = 0.3;

/// The arithmetic of `op` for each element of its result, if that is more than an instruction.
pub fn arithmetic(op: &str) -> Option<f64> {
    ARITHMETIC.iter().find(|row| row.0 == op).map(|row| row.1)
}

/// The time of a step that does this arithmetic, and reads and writes this many bytes.
pub fn time(flops: f64, bytes: f64) -> f64 {
    STEP + flops * PER_FLOP + bytes * PER_BYTE
}
