//! The channels-last output of a convolution, finished a vector at a time.

use crate::kernel::cpu::Disjoint;
use crate::kernel::simd::{Isa, dispatch};
use crate::kernel::{Activation, Cpu, Epilogue, Matrix, MatrixMut, math};

/// An output that tasks share, with the part of an epilogue that fits in registers.
pub(super) struct Output<'a> {
    values: Disjoint<'a, f32>,
    channels: usize,
    bias: Option<&'a [f32]>,
    residual: Option<Matrix<'a>>,
    bounds: (f32, f32),
}

impl Output<'_> {
    /// Has `compute` store every element of `values`. An activation that is more than a clamp is
    /// bound by arithmetic, not memory, so it gets a pass of its own.
    pub fn fill(
        cpu: &Cpu,
        values: &mut [f32],
        channels: usize,
        epilogue: Epilogue,
        compute: impl FnOnce(&Output),
    ) {
        let Epilogue {
            bias,
            residual,
            activation,
        } = epilogue;
        let unbounded = (f32::NEG_INFINITY, f32::INFINITY);
        let (bounds, rest) = match activation {
            Activation::Relu => ((0.0, f32::INFINITY), Activation::Identity),
            Activation::Clamp(low, high) => ((low, high), Activation::Identity),
            other => (unbounded, other),
        };
        compute(&Output {
            values: Disjoint::new(values),
            channels,
            bias,
            residual,
            bounds,
        });
        if rest != Activation::Identity {
            cpu.chunks(values, cpu.grain(values.len(), 4), |_, chunk| {
                let len = chunk.len();
                dispatch!(cpu.level(), isa => rest.apply(isa, &mut MatrixMut::new(chunk, 1, len)));
            });
        }
    }

    /// The channels from `start`, as many as fit in a vector and come before `end`.
    #[inline(always)]
    pub fn lanes<I: Isa>(&self, isa: I, start: usize, end: usize) -> Lanes<'_, I> {
        let len = I::LANES.min(end - start);
        let bias = self.bias.map_or(&[][..], |bias| &bias[start..]);
        Lanes {
            isa,
            output: self,
            start,
            len,
            bias: isa.load_padded(bias, 0.0),
        }
    }
}

/// One vector's worth of the channels of an [`Output`].
#[derive(Clone, Copy)]
pub(super) struct Lanes<'a, I: Isa> {
    isa: I,
    output: &'a Output<'a>,
    start: usize,
    len: usize,
    bias: I::Vector,
}

impl<I: Isa> Lanes<'_, I> {
    /// Finishes `sums` and stores them in `pixel`.
    ///
    /// # Safety
    /// No other task may store these channels of this pixel.
    #[inline(always)]
    pub unsafe fn store(&self, pixel: usize, sums: I::Vector) {
        let Self {
            isa,
            output,
            start,
            len,
            bias,
        } = *self;
        let mut sums = sums + bias;
        if let Some(residual) = &output.residual {
            sums += isa.load_padded(&residual.row(pixel)[start..], 0.0);
        }
        let at = pixel * output.channels + start;
        // SAFETY: the caller's promise.
        let to = unsafe { output.values.slice(at..at + len) };
        isa.store_clipped(math::clamp(isa, sums, output.bounds.0, output.bounds.1), to);
    }
}
