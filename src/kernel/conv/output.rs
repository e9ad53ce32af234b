//! The channels-last output of a convolution, finished a vector at a time.

use std::marker::PhantomData;

use crate::kernel::simd::{Isa, MAX_LANES, dispatch};
use crate::kernel::{Activation, Cpu, Epilogue, MatrixMut, math};

/// An output that tasks share, with the part of an epilogue that fits in registers. Loops copy it,
/// so that their stores do not make the compiler read its fields again.
#[derive(Clone, Copy)]
pub(super) struct Output<'a> {
    values: *mut f32,
    pixels: usize,
    channels: usize,
    bias: Option<&'a [f32]>,
    /// The first element, and the distance between two pixels.
    residual: Option<(*const f32, usize)>,
    bounds: Option<(f32, f32)>,
    borrow: PhantomData<&'a mut [f32]>,
}

// SAFETY: the residual is only read, and callers of `store` keep their writes apart.
unsafe impl Sync for Output<'_> {}

impl Output<'_> {
    /// Has `compute` store every element of `values`. An activation that is more than a clamp is
    /// bound by arithmetic, not memory, so it gets a pass of its own.
    pub fn fill(
        cpu: &Cpu,
        values: &mut [f32],
        channels: usize,
        epilogue: Epilogue,
        compute: impl FnOnce(Output),
    ) {
        let pixels = values.len() / channels;
        let (bounds, rest) = match epilogue.activation {
            Activation::Relu => (Some((0.0, f32::INFINITY)), Activation::Identity),
            Activation::Clamp(low, high) => (Some((low, high)), Activation::Identity),
            other => (None, other),
        };
        let bias = epilogue.bias.map(|bias| &bias[..channels]);
        let residual = epilogue.residual.map(|residual| {
            assert!(residual.has_dense_rows());
            (residual.part(0..pixels, 0..channels).as_ptr(), residual.row_stride())
        });
        compute(Output {
            values: values.as_mut_ptr(),
            pixels,
            channels,
            bias,
            residual,
            bounds,
            borrow: PhantomData,
        });
        if rest != Activation::Identity {
            cpu.chunks(values, cpu.grain(values.len(), 4), |_, chunk| {
                let len = chunk.len();
                dispatch!(cpu.level(), isa => rest.apply(isa, &mut MatrixMut::new(chunk, 1, len)));
            });
        }
    }

    /// Finishes the first `len` of `sums`, or all if there are fewer, and stores them in `pixel`
    /// from `channel` on.
    ///
    /// # Safety
    /// No other task may store these channels of this pixel.
    #[inline(always)]
    pub unsafe fn store<I: Isa>(
        &self,
        isa: I,
        pixel: usize,
        channel: usize,
        len: usize,
        mut sums: I::Vector,
    ) {
        assert!(pixel < self.pixels && channel + len.min(I::LANES) <= self.channels);
        if len < I::LANES {
            let mut lanes = [0.0; MAX_LANES];
            isa.store(sums, &mut lanes);
            // SAFETY: the assertion and the caller's promise.
            return unsafe { self.store_few(pixel, channel, &lanes[..len]) };
        }
        // SAFETY: `fill` checked that the bias and the residual cover the output, which the
        // assertion keeps us within.
        unsafe {
            if let Some(bias) = self.bias {
                sums += isa.read(bias.as_ptr().add(channel));
            }
            if let Some((residual, stride)) = self.residual {
                sums += isa.read(residual.add(pixel * stride + channel));
            }
            if let Some((low, high)) = self.bounds {
                sums = math::clamp(isa, sums, low, high);
            }
            isa.write(sums, self.values.add(pixel * self.channels + channel));
        }
    }

    /// As [`Self::store`], for less than a vector.
    ///
    /// # Safety
    /// The channels must lie within the output, and be this task's alone.
    #[cold]
    unsafe fn store_few(self, pixel: usize, first: usize, sums: &[f32]) {
        for (channel, mut sum) in (first..).zip(sums.iter().copied()) {
            if let Some(bias) = self.bias {
                sum += bias[channel];
            }
            if let Some((residual, stride)) = self.residual {
                // SAFETY: the residual covers the output.
                sum += unsafe { *residual.add(pixel * stride + channel) };
            }
            if let Some((low, high)) = self.bounds {
                sum = if sum < low { low } else { sum };
                sum = if sum > high { high } else { sum };
            }
            // SAFETY: the caller's promise.
            unsafe { *self.values.add(pixel * self.channels + channel) = sum };
        }
    }
}
