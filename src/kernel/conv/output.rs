//! The channels-last output of a convolution, finished a vector at a time.

use std::marker::PhantomData;
use std::ops::Range;
use std::slice::{from_raw_parts, from_raw_parts_mut};

use crate::kernel::simd::{Isa, dispatch};
use crate::kernel::{Activation, Cpu, Epilogue, MatrixMut, math};

/// About how many floats go through the late stages of an epilogue at once: they stay in the
/// first-level cache from one stage to the next.
const LATE_FLOATS: usize = 4096;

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
    activation: Cheap,
    borrow: PhantomData<&'a mut [f32]>,
}

/// The activations that cost less than a pass over memory.
#[derive(Clone, Copy)]
enum Cheap {
    Identity,
    Clamp(f32, f32),
    /// A leaky ReLU of this slope, and then a clamp.
    Leaky(f32, [f32; 2]),
    HardSwish,
}

impl Cheap {
    /// Takes what it can from the start of `epilogue`, after its bias and its residual.
    fn take(epilogue: &mut Epilogue) -> Self {
        let cheap = match epilogue.activation {
            Activation::Relu => Self::Clamp(0.0, f32::INFINITY),
            Activation::Clamp(low, high) => Self::Clamp(low, high),
            Activation::HardSwish => Self::HardSwish,
            Activation::Leaky(slope) => {
                let unbounded = [f32::NEG_INFINITY, f32::INFINITY];
                Self::Leaky(slope, epilogue.rest.take_clamp().unwrap_or(unbounded))
            }
            _ => return Self::Identity,
        };
        epilogue.activation = Activation::Identity;
        cheap
    }

    #[inline(always)]
    fn apply<I: Isa>(self, isa: I, x: I::Vector) -> I::Vector {
        match self {
            Self::Identity => x,
            Self::Clamp(low, high) => math::clamp(isa, x, low, high),
            Self::Leaky(slope, [low, high]) => {
                math::clamp(isa, math::leaky(isa, x, isa.splat(slope)), low, high)
            }
            Self::HardSwish => math::hard_swish(isa, x),
        }
    }
}

// SAFETY: the residual is only read, and callers of `store` keep their writes apart.
unsafe impl Sync for Output<'_> {}

impl Output<'_> {
    /// Has `compute` store every element of `values`. An activation with an exponential is
    /// bound by arithmetic, not memory, so it gets a pass of its own, along with all that follows it.
    pub fn fill(
        cpu: &Cpu,
        values: &mut [f32],
        channels: usize,
        mut epilogue: Epilogue,
        compute: impl FnOnce(Output),
    ) {
        let pixels = values.len() / channels;
        let activation = Cheap::take(&mut epilogue);
        let late = epilogue.activation;
        let bias = epilogue.bias.map(|bias| &bias[..channels]);
        let residual = epilogue.residual.map(|residual| {
            assert!(residual.has_dense_rows());
            (
                residual.part(0..pixels, 0..channels).as_ptr(),
                residual.row_stride(),
            )
        });
        compute(Output {
            values: values.as_mut_ptr(),
            pixels,
            channels,
            bias,
            residual,
            activation,
            borrow: PhantomData,
        });
        if late == Activation::Identity && epilogue.rest.is_empty() {
            return;
        }
        let grain = cpu
            .grain(pixels, 4 * channels)
            .min(LATE_FLOATS.div_ceil(channels));
        cpu.chunks(values, grain * channels, |offset, chunk| {
            let len = chunk.len();
            let rest = epilogue.rest.starting_at(offset / channels, 0);
            dispatch!(cpu.level(), isa => {
                late.apply(isa, &mut MatrixMut::new(chunk, 1, len));
                rest.apply(isa, &mut MatrixMut::new(chunk, len / channels, channels));
            });
        });
    }

    /// Where a pixel is, or would be, for a prefetch.
    #[inline(always)]
    pub fn address(&self, pixel: usize) -> *const f32 {
        self.values.wrapping_add(pixel * self.channels)
    }

    /// The part of it that starts at `pixel`.
    pub fn starting_at(self, pixel: usize) -> Self {
        assert!(pixel <= self.pixels);
        let skip =
            |(first, stride): (*const f32, usize)| (first.wrapping_add(pixel * stride), stride);
        Self {
            values: self.values.wrapping_add(pixel * self.channels),
            pixels: self.pixels - pixel,
            residual: self.residual.map(skip),
            ..self
        }
    }

    /// Finishes the vectors of `sums`, and stores them in pixels `step` apart from `first` on. They
    /// hold as many of `channels` as fit.
    ///
    /// # Safety
    /// No other task may store these channels of these pixels.
    #[inline(always)]
    pub unsafe fn store<I: Isa>(
        &self,
        isa: I,
        (first, step): (usize, usize),
        channels: Range<usize>,
        sums: &[I::Vector],
    ) {
        let channel = channels.start;
        let len = channels.len().min(I::LANES);
        assert!(first + sums.len() * step < self.pixels + step && channel + len <= self.channels);
        if len < I::LANES {
            // SAFETY: the caller's promise, and the assertion.
            return isa.enter(
                #[inline(always)]
                || unsafe { self.store_part(isa, (first, step), channel..channel + len, sums) },
            );
        }
        // Adding a negative zero changes nothing, not even the sign of a zero.
        let bias = match self.bias {
            Some(bias) => isa.load(&bias[channel..]),
            None => isa.splat(-0.0),
        };
        let to = self.values.wrapping_add(first * self.channels + channel);
        let to_step = step * self.channels;
        // A loop for each case, as a tile of few input channels takes no longer than its stores.
        macro_rules! each {
            ($x:ident => $activated:expr) => {
                // SAFETY: `fill` checked that the residual covers the output, which the
                // assertion keeps us within.
                unsafe {
                    if let Some((residual, stride)) = self.residual {
                        let terms = residual.add(first * stride + channel);
                        for (index, &sums) in sums.iter().enumerate() {
                            let $x = sums + bias + isa.read(terms.add(index * step * stride));
                            isa.write($activated, to.add(index * to_step));
                        }
                    } else {
                        for (index, &sums) in sums.iter().enumerate() {
                            let $x = sums + bias;
                            isa.write($activated, to.add(index * to_step));
                        }
                    }
                }
            };
        }
        match self.activation {
            Cheap::Identity => each!(x => x),
            Cheap::Clamp(low, high) => each!(x => math::clamp(isa, x, low, high)),
            Cheap::Leaky(slope, [low, high]) => {
                each!(x => math::clamp(isa, math::leaky(isa, x, isa.splat(slope)), low, high))
            }
            Cheap::HardSwish => each!(x => math::hard_swish(isa, x)),
        }
    }

    /// [`Self::store`] for fewer channels than a vector has.
    ///
    /// # Safety
    /// As there, and the pixels and channels must exist.
    #[inline(always)]
    unsafe fn store_part<I: Isa>(
        &self,
        isa: I,
        (first, step): (usize, usize),
        channels: Range<usize>,
        sums: &[I::Vector],
    ) {
        let bias = match self.bias {
            Some(bias) => isa.load_padded(&bias[channels.clone()], 0.0),
            None => isa.splat(-0.0),
        };
        for (index, &sums) in sums.iter().enumerate() {
            let pixel = first + index * step;
            let mut x = sums + bias;
            // SAFETY: the caller's promise, and `fill` checked that the residual covers the output.
            unsafe {
                if let Some((residual, stride)) = self.residual {
                    let terms = residual.add(pixel * stride + channels.start);
                    x += isa.load_padded(from_raw_parts(terms, channels.len()), 0.0);
                }
                let to = self.values.add(pixel * self.channels + channels.start);
                let to = from_raw_parts_mut(to, channels.len());
                isa.store_clipped(self.activation.apply(isa, x), to);
            }
        }
    }
}
