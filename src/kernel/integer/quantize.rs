//! Floats to bytes and back, and the elementwise ops that go from bytes to bytes through floats.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use crate::kernel::Cpu;
use crate::kernel::simd::{Isa, MAX_LANES, Mask, Narrow, Vector, dispatch};

/// The meaning of bytes: `(byte - zero_point) * scale`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Quantization {
    /// The step between two bytes.
    pub scale: f32,
    /// The byte that stands for zero.
    pub zero_point: u8,
    /// Whether the bytes and the zero point are really `i8`.
    pub signed: bool,
}

impl Quantization {
    /// The one whose unsigned bytes span `values` and zero, as in ONNX's `DynamicQuantizeLinear`. NaN is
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
            signed: false,
        }
    }

    /// What turns the bytes into unsigned ones in the same order, and back, by an exclusive or.
    #[inline(always)]
    fn flip(self) -> u8 {
        if self.signed { 0x80 } else { 0 }
    }

    /// Writes the nearest bytes to the first `len` of `values`. Ties go to an even quotient, and NaN to
    /// the least byte.
    ///
    /// # Safety
    /// `to` must be valid for writing `len` bytes, and that at most two vectors.
    #[inline(always)]
    pub(in crate::kernel) unsafe fn write<I: Narrow>(
        self,
        isa: I,
        mut values: [I::Vector; 2],
        to: *mut u8,
        len: usize,
    ) {
        if self.scale != 1.0 {
            values = [values[0] / self.scale, values[1] / self.scale];
        }
        let zero = self.zero_point ^ self.flip();
        // SAFETY: the caller's promise, and the array holds two vectors of any length.
        unsafe {
            if len == 2 * I::LANES {
                return isa.write_rounded(values, zero, self.flip(), to);
            }
            let mut bytes = [0; 2 * MAX_LANES];
            isa.write_rounded(values, zero, self.flip(), bytes.as_mut_ptr());
            // A copy of a fixed length is a move, not a call.
            if len == I::LANES {
                to.copy_from_nonoverlapping(bytes.as_ptr(), I::LANES);
            } else {
                to.copy_from_nonoverlapping(bytes.as_ptr(), len);
            }
        }
    }

    /// Fills `out` two vectors at a time, with the nearest bytes to what `values` gives for each offset.
    #[inline(always)]
    fn fill<I: Narrow>(self, isa: I, out: &mut [u8], values: impl Fn(usize) -> [I::Vector; 2]) {
        let width = 2 * I::LANES;
        let whole = out.len() / width * width;
        let start = out.as_mut_ptr();
        // SAFETY: each write lies within `out`.
        unsafe {
            for offset in (0..whole).step_by(width) {
                self.write(isa, values(offset), start.add(offset), width);
            }
            if whole < out.len() {
                self.write(isa, values(whole), start.add(whole), out.len() - whole);
            }
        }
    }

    /// Fills `out` with the nearest bytes to the first of `values`.
    #[inline(always)]
    pub(in crate::kernel) fn convert<I: Narrow>(self, isa: I, values: &[f32], out: &mut [u8]) {
        self.fill(
            isa,
            out,
            #[inline(always)]
            |offset| {
                let second = values.get(offset + I::LANES..).unwrap_or_default();
                [
                    isa.load_padded(&values[offset..], 0.0),
                    isa.load_padded(second, 0.0),
                ]
            },
        );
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

/// Bytes with their meaning.
#[derive(Clone, Copy)]
pub struct Quantized<'a> {
    pub bytes: &'a [u8],
    pub quantization: Quantization,
}

impl Quantized<'_> {
    /// The numbers of two vectors of bytes from `start` on. Lanes past the end hold anything.
    #[inline(always)]
    fn load<I: Narrow>(self, isa: I, start: usize) -> [I::Vector; 2] {
        let flip = u32::from(self.quantization.flip());
        let zero = u32::from(self.quantization.zero_point) ^ flip;
        let [first, second] = isa.load_bytes(&self.bytes[start..]);
        [
            isa.to_floats((first ^ flip) - zero) * self.quantization.scale,
            isa.to_floats((second ^ flip) - zero) * self.quantization.scale,
        ]
    }
}

/// Elements in a task of an elementwise loop: whole vectors and cache lines.
fn grain(cpu: &Cpu, len: usize) -> usize {
    cpu.grain(len, 1).next_multiple_of(64)
}

/// Rounds each of `values` to the nearest byte, ties to an even quotient. NaN becomes the least.
pub fn quantize(cpu: &Cpu, values: &[f32], quantization: Quantization, out: &mut [u8]) {
    assert_eq!(values.len(), out.len());
    cpu.chunks(out, grain(cpu, values.len()), |offset, out| {
        dispatch!(cpu.level(), isa => quantization.convert(isa, &values[offset..], out));
    });
}

/// The numbers that bytes stand for.
pub fn dequantize(cpu: &Cpu, from: Quantized, out: &mut [f32]) {
    assert_eq!(from.bytes.len(), out.len());
    let flip = from.quantization.flip();
    cpu.chunks(out, grain(cpu, from.bytes.len()), |offset, out| {
        dispatch!(cpu.level(), _isa => {
            // Copies, so that the compiler need not fear that a store to `out` changes them.
            let (flip, Quantization { scale, zero_point, .. }) = (flip, from.quantization);
            let zero = i32::from(zero_point ^ flip);
            for (value, byte) in out.iter_mut().zip(&from.bytes[offset..]) {
                *value = (i32::from(byte ^ flip) - zero) as f32 * scale;
            }
        });
    });
}

/// The same numbers under another quantization.
pub fn requantize(cpu: &Cpu, from: Quantized, to: Quantization, out: &mut [u8]) {
    assert_eq!(from.bytes.len(), out.len());
    cpu.chunks(out, grain(cpu, from.bytes.len()), |offset, out| {
        dispatch!(cpu.level(), isa => combine(isa, (from, None), f32::NEG_INFINITY, to, offset, out));
    });
}

/// The sums of two tensors, raised to `floor` and quantized.
pub fn add(cpu: &Cpu, [a, b]: [Quantized; 2], floor: f32, to: Quantization, out: &mut [u8]) {
    assert!(a.bytes.len() == out.len() && b.bytes.len() == out.len());
    cpu.chunks(out, grain(cpu, a.bytes.len()), |offset, out| {
        dispatch!(cpu.level(), isa => combine(isa, (a, Some(b)), floor, to, offset, out));
    });
}

/// Fills `out`, which is the part of the result from `offset` on.
#[inline(always)]
fn combine<I: Narrow>(
    isa: I,
    (a, b): (Quantized, Option<Quantized>),
    floor: f32,
    to: Quantization,
    offset: usize,
    out: &mut [u8],
) {
    let has_floor = floor != f32::NEG_INFINITY;
    to.fill(
        isa,
        out,
        #[inline(always)]
        |start| {
            let mut values = a.load(isa, offset + start);
            if let Some(b) = b {
                for (value, term) in values.iter_mut().zip(b.load(isa, offset + start)) {
                    *value += term;
                    if has_floor {
                        *value = value.simd_lt(floor).select(isa.splat(floor), *value);
                    }
                }
            }
            values
        },
    );
}
