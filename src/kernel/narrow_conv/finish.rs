//! From the sums of a panel to the output: integers, floats, or bytes again.

use std::ops::Range;

use super::patch::Patch;
use crate::kernel::conv::tile::VECTORS;
use crate::kernel::cpu::Disjoint;
use crate::kernel::integer::Quantization;
use crate::kernel::simd::{Narrow, Vector, dispatch};
use crate::kernel::{Activation, Epilogue, Level, MatrixMut, math};

/// What becomes of the integer sums, in this order. Slices have an entry for each channel.
#[derive(Clone, Copy, Default)]
pub struct Finish<'a> {
    pub bias: Option<&'a [i32]>,
    /// Without them, the output is the sums.
    pub scales: Option<&'a [f32]>,
    /// Its rows are output pixels.
    pub epilogue: Epilogue<'a>,
    /// Without it, the output is floats.
    pub quantization: Option<Quantization>,
}

impl Finish<'_> {
    pub(super) fn element_bytes(&self) -> usize {
        if self.quantization.is_some() { 1 } else { 4 }
    }

    /// The limits that the epilogue clamps to, if that and a bias are all that it does.
    fn limits(&self) -> Option<(f32, f32)> {
        if self.epilogue.residual.is_some() || !self.epilogue.rest.is_empty() {
            return None;
        }
        match self.epilogue.activation {
            Activation::Identity => Some((f32::NEG_INFINITY, f32::INFINITY)),
            Activation::Relu => Some((0.0, f32::INFINITY)),
            Activation::Clamp(low, high) => Some((low, high)),
            _ => None,
        }
    }
}

pub struct Output<'a> {
    pub finish: Finish<'a>,
    /// What to add to the sums of each channel, unless they are floats.
    pub corrections: Option<&'a [i32]>,
    pub channels: usize,
    pub bytes: Disjoint<'a, u8>,
}

impl Output<'_> {
    /// Writes some `channels` of `patch`, which no other call does, from a row of `sums` for each pixel.
    pub fn finish(&self, level: Level, patch: &Patch, channels: Range<usize>, sums: &mut [u32]) {
        let width = super::tile::panel_width(level);
        for (index, pixels) in patch.runs().enumerate() {
            let len = pixels.len() * width;
            let sums = &mut sums[index * len..][..len];
            dispatch!(level, isa => self.finish_run(isa, pixels.start, channels.clone(), sums));
        }
    }

    #[inline(always)]
    fn finish_run<I: Narrow>(
        &self,
        isa: I,
        first: usize,
        channels: Range<usize>,
        sums: &mut [u32],
    ) {
        let width = VECTORS * I::LANES;
        let Finish {
            epilogue,
            quantization,
            ..
        } = self.finish;
        let size = self.finish.element_bytes();
        let place = |pixel: usize| {
            let start = (first + pixel) * self.channels + channels.start;
            // SAFETY: each channel of each pixel is finished once, one pixel at a time.
            unsafe {
                self.bytes
                    .slice(start * size..(start + channels.len()) * size)
            }
        };
        let corrections = self.corrections.map(bytemuck::cast_slice);
        let corrections = load_panel(isa, corrections, &channels);
        let scales = load_panel(isa, self.finish.scales, &channels);

        // The usual quantized layer never leaves the registers.
        if let Some((quantization, (low, high))) = quantization.zip(self.finish.limits()) {
            let layer = Requantization {
                corrections,
                scales,
                bias: load_panel(isa, epilogue.bias, &channels),
                limits: (epilogue.activation != Activation::Identity).then_some((low, high)),
                quantization,
            };
            // This checks the bounds of the last pixel, and so of all.
            let len = place(sums.len() / width - 1).len();
            let start = self.bytes.address(first * self.channels + channels.start);
            // SAFETY: each channel of each pixel is finished once.
            return unsafe { layer.apply(isa, sums, start, self.channels, len) };
        }

        if self.corrections.is_some() {
            for sums in sums.chunks_exact_mut(width) {
                for (vector, &scales) in scales.iter().enumerate() {
                    let mut words =
                        isa.load_words(&sums[vector * I::LANES..]) + corrections[vector].to_bits();
                    if self.finish.scales.is_some() {
                        words = (isa.to_floats(words) * scales).to_bits();
                    }
                    isa.store_words(words, &mut sums[vector * I::LANES..]);
                }
            }
        }
        let pixels = sums.len() / width;
        let floats: &mut [f32] = bytemuck::cast_slice_mut(sums);
        let mut tile = MatrixMut::strided(floats, pixels, channels.len(), width);
        epilogue
            .starting_at(first, channels.start)
            .apply(isa, &mut tile);
        for (pixel, floats) in floats.chunks_exact(width).enumerate() {
            let bytes: &[u8] = bytemuck::cast_slice(floats);
            match quantization {
                Some(quantization) => quantization.convert(isa, floats, place(pixel)),
                // A copy of a fixed length is a few moves, not a call.
                None if channels.len() == width => place(pixel)[..4 * width].copy_from_slice(bytes),
                None => place(pixel).copy_from_slice(&bytes[..4 * channels.len()]),
            }
        }
    }
}

/// All that takes the sums of one panel to bytes.
#[derive(Clone, Copy)]
struct Requantization<V> {
    /// The bits of integers.
    corrections: [V; VECTORS],
    scales: [V; VECTORS],
    bias: [V; VECTORS],
    limits: Option<(f32, f32)>,
    quantization: Quantization,
}

impl<V: Vector> Requantization<V> {
    /// Writes `len` bytes for each row of `sums`, `stride` apart from `to` on.
    ///
    /// # Safety
    /// Those must be valid for writing, and `len` at most a panel.
    #[inline(always)]
    unsafe fn apply<I: Narrow<Vector = V>>(
        self,
        isa: I,
        sums: &[u32],
        to: *mut u8,
        stride: usize,
        len: usize,
    ) {
        let width = VECTORS * I::LANES;
        // SAFETY: the caller's promise.
        unsafe {
            // The commonest case has a loop of its own, with no branch or call to crowd the registers.
            if self.limits.is_none() && len == width {
                Self {
                    limits: None,
                    ..self
                }
                .write_rows(isa, sums, to, stride, width);
            } else {
                self.write_rows(isa, sums, to, stride, len);
            }
        }
    }

    /// # Safety
    /// As for [`Self::apply`].
    #[inline(always)]
    unsafe fn write_rows<I: Narrow<Vector = V>>(
        self,
        isa: I,
        sums: &[u32],
        mut to: *mut u8,
        stride: usize,
        len: usize,
    ) {
        for sums in sums.chunks_exact(VECTORS * I::LANES) {
            let mut values = self.bias;
            for (vector, value) in values.iter_mut().enumerate() {
                let sums =
                    isa.load_words(&sums[vector * I::LANES..]) + self.corrections[vector].to_bits();
                *value += isa.to_floats(sums) * self.scales[vector];
                if let Some((low, high)) = self.limits {
                    *value = math::clamp(isa, *value, low, high);
                }
            }
            // SAFETY: the caller's promise.
            unsafe { self.quantization.write(isa, values, to, len) };
            to = to.wrapping_add(stride);
        }
    }
}

/// The entries of some `channels`, or zeros.
#[inline(always)]
fn load_panel<I: Narrow>(
    isa: I,
    values: Option<&[f32]>,
    channels: &Range<usize>,
) -> [I::Vector; VECTORS] {
    let mut vectors = [isa.splat(0.0); VECTORS];
    if let Some(values) = values {
        for (vector, values) in vectors
            .iter_mut()
            .zip(values[channels.clone()].chunks(I::LANES))
        {
            *vector = isa.load_padded(values, 0.0);
        }
    }
    vectors
}
