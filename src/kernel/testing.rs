//! What the tests of all kernels share.

use super::{Activation, Cpu, Level};

/// Every level that this CPU has on one thread, and then the best on three.
pub fn cpus() -> Vec<Cpu> {
    let alone = Level::all().into_iter().map(|level| Cpu::new(level, 1));
    alone.chain([Cpu::new(Level::best(), 3)]).collect()
}

/// `len` values between -1 and 1, fixed by `seed`.
pub fn noise(len: usize, seed: u64) -> Vec<f32> {
    let mut state = seed;
    let mut next = move || {
        state = state
            .wrapping_mul(6_364_136_223_846_793_005)
            .wrapping_add(1_442_695_040_888_963_407);
        (state >> 40) as f32 / (1 << 23) as f32 - 1.0
    };
    (0..len).map(|_| next()).collect()
}

/// Bytes with many at the ends of both ranges, where a saturating multiply goes wrong.
pub fn bytes(len: usize, seed: u64) -> Vec<u8> {
    let byte = |value: f32| match (value.abs() * 512.0) as usize {
        plain @ 0..256 => plain as u8,
        extreme => [0, 127, 128, 255][extreme % 4],
    };
    noise(len, seed).into_iter().map(byte).collect()
}

/// Asserts that each value is within `tolerance * (1 + |expected|)`. NaN and the infinities must
/// match exactly.
#[track_caller]
pub fn assert_close(
    cpu: &Cpu,
    actual: &[f32],
    expected: &[f32],
    tolerance: f32,
    case: impl std::fmt::Debug,
) {
    assert_eq!(actual.len(), expected.len(), "{case:?}");
    for (index, (&actual, &expected)) in actual.iter().zip(expected).enumerate() {
        let near =
            expected.is_finite() && (actual - expected).abs() <= tolerance * (1.0 + expected.abs());
        assert!(
            near || actual == expected || (actual.is_nan() && expected.is_nan()),
            "{case:?} on {} x{}: element {index} is {actual}, expected {expected}",
            cpu.level().name(),
            cpu.threads(),
        );
    }
}

/// An activation by its definition, in double precision.
pub fn activate(activation: Activation, x: f32) -> f32 {
    let x = f64::from(x);
    let sigmoid = 1.0 / (1.0 + (-x).exp());
    let cubic = (2.0 / std::f64::consts::PI).sqrt() * (x + 0.044715 * x.powi(3));
    (match activation {
        Activation::Identity => x,
        Activation::Relu => x.clamp(0.0, f64::INFINITY),
        Activation::Clamp(low, high) => x.clamp(low.into(), high.into()),
        Activation::Leaky(slope) if x < 0.0 => x * f64::from(slope),
        Activation::Leaky(_) => x,
        Activation::Sigmoid => sigmoid,
        Activation::Tanh => x.tanh(),
        Activation::Silu => x * sigmoid,
        Activation::HardSwish => x * (x / 6.0 + 0.5).clamp(0.0, 1.0),
        Activation::Gelu => x / 2.0 * (1.0 + libm::erf(x / std::f64::consts::SQRT_2)),
        Activation::GeluTanh => x / 2.0 * (1.0 + cubic.tanh()),
    }) as f32
}

/// Softmax by its definition.
pub fn softmax(row: &[f64]) -> Vec<f64> {
    let top = row.iter().copied().fold(f64::NEG_INFINITY, f64::max);
    let total: f64 = row.iter().map(|x| (x - top).exp()).sum();
    row.iter().map(|x| (x - top).exp() / total).collect()
}
