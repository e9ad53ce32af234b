//! Floats to bytes, over a range that the floats themselves decide.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use crate::kernel::Cpu;
use crate::kernel::simd::{Isa, Mask, ROUNDER, Vector, dispatch};

/// The meaning of unsigned bytes: `(byte - zero_point) * scale`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Quantization {
    /// The step between two bytes.
    pub scale: f32,
    /// The byte that stands for zero.
    pub zero_point: u8,
}

impl Quantization {
    /// The one whose bytes span `values` and zero, as in ONNX's `DynamicQuantizeLinear`. NaN is
    /// left out of the range.
    pub fn spanning(cpu: &Cpu, values: &[f32]) -> Self {
        // Floats of one sign are ordered as their bits.
        let below = AtomicU32::new(0);
        let above = AtomicU32::new(0);
        let grain = cpu.grain(values.len(), 1);
        cpu.run(values.len().div_ceil(grain), &|task| {
            let values = &values[task * grain..values.len().min((task + 1) * grain)];
            let (low, high) = dispatch!(cpu.level(), isa => extremes(isa, values));
            below.fetch_max(low.abs().to_bits(), Relaxed);
            above.fetch_max(high.abs().to_bits(), Relaxed);
        });
        let [below, above] = [below, above].map(|bits| f32::from_bits(bits.into_inner()));
        let scale = if above + below == 0.0 {
            1.0
        } else {
            (above + below) / 255.0
        };
        Self {
            scale,
            zero_point: (below / scale).round_ties_even() as u8,
        }
    }
}

/// The least and the greatest of `values` and zero.
#[inline(always)]
fn extremes<I: Isa>(isa: I, values: &[f32]) -> (f32, f32) {
    let mut ranges = [(isa.splat(0.0), isa.splat(0.0)); 4];
    let mut blocks = values.chunks_exact(ranges.len() * I::LANES);
    for block in &mut blocks {
        for (index, (low, high)) in ranges.iter_mut().enumerate() {
            let vector = isa.load(&block[index * I::LANES..]);
            *low = vector.simd_lt(*low).select(vector, *low);
            *high = vector.simd_gt(*high).select(vector, *high);
        }
    }
    let mut least = 0.0_f32;
    let mut greatest = 0.0_f32;
    for (low, high) in ranges {
        least = least.min(low.reduce_min());
        greatest = greatest.max(high.reduce_max());
    }
    for &value in blocks.remainder() {
        least = least.min(value);
        greatest = greatest.max(value);
    }
    (least, greatest)
}

/// Rounds each of `values` to the nearest byte, ties to an even quotient. NaN becomes byte 0.
pub fn quantize(cpu: &Cpu, values: &[f32], quantization: Quantization, out: &mut [u8]) {
    assert_eq!(values.len(), out.len());
    let Quantization { scale, zero_point } = quantization;
    let low = -f32::from(zero_point);
    let high = f32::from(u8::MAX - zero_point);
    let grain = cpu.grain(values.len(), 1).next_multiple_of(64);
    cpu.chunks(out, grain, |offset, out| {
        let values = &values[offset..];
        // Copies, so that the compiler need not fear that a store to `out` changes them.
        let [scale, low, high] = [scale, low, high];
        let zero_byte = zero_point;
        dispatch!(cpu.level(), _isa => for (byte, value) in out.iter_mut().zip(values) {
            let steps = value / scale;
            // Unlike `clamp`, these comparisons turn NaN into `low`.
            let steps = if steps > low { steps } else { low };
            let steps = if steps < high { steps } else { high };
            *byte = ((steps + ROUNDER).to_bits() as u8).wrapping_add(zero_byte);
        });
    });
}
