//! Windows that keep channels apart: depthwise convolution and pooling.
//!
//! Each output folds the taps that fall inside the image, so padding is never read or built.

use fearless_simd::prelude::*;

use super::output::Output;
use super::{Images, Slide};
use crate::kernel::simd::{Isa, dispatch};
use crate::kernel::{Cpu, Epilogue, math};

/// Vectors of channels folded at once, to hide the latency of each fold.
const VECTORS: usize = 4;

/// What a pooling window computes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pooling {
    /// The greatest value, or NaN if there is one. Padding is minus infinity.
    Max,
    /// The sum. Padding is zero.
    Sum,
}

/// Pools `input` into the channels-last `out`.
pub fn pool(cpu: &Cpu, pooling: Pooling, input: Images, slides: [Slide; 2], out: &mut [f32]) {
    assert_eq!(
        out.len(),
        input.batch * slides[0].outputs * slides[1].outputs * input.channels
    );
    if out.is_empty() {
        return;
    }
    Output::fill(
        cpu,
        out,
        input.channels,
        Epilogue::default(),
        |output| match pooling {
            Pooling::Max => slide(cpu, Max, input, slides, output),
            Pooling::Sum => slide(cpu, Sum, input, slides, output),
        },
    );
}

/// Convolves each channel with its own filter. `weights` has a row of channels for each tap.
pub(super) fn convolve(
    cpu: &Cpu,
    input: Images,
    weights: &[f32],
    slides: [Slide; 2],
    output: &Output,
) {
    let channels = input.channels;
    slide(cpu, Weighted { weights, channels }, input, slides, output);
}

/// How the taps of a window combine.
trait Fold: Copy + Sync {
    const START: f32;

    /// Takes in `values`, the vector at `channel` under `tap`.
    fn fold<I: Isa>(
        self,
        isa: I,
        so_far: I::Vector,
        values: I::Vector,
        tap: usize,
        channel: usize,
    ) -> I::Vector;
}

#[derive(Clone, Copy)]
struct Max;

impl Fold for Max {
    const START: f32 = f32::NEG_INFINITY;

    #[inline(always)]
    fn fold<I: Isa>(
        self,
        isa: I,
        so_far: I::Vector,
        values: I::Vector,
        _: usize,
        _: usize,
    ) -> I::Vector {
        math::max(isa, so_far, values)
    }
}

#[derive(Clone, Copy)]
struct Sum;

impl Fold for Sum {
    const START: f32 = 0.0;

    #[inline(always)]
    fn fold<I: Isa>(
        self,
        _: I,
        so_far: I::Vector,
        values: I::Vector,
        _: usize,
        _: usize,
    ) -> I::Vector {
        so_far + values
    }
}

#[derive(Clone, Copy)]
struct Weighted<'a> {
    /// Followed by a spare vector.
    weights: &'a [f32],
    channels: usize,
}

impl Fold for Weighted<'_> {
    const START: f32 = 0.0;

    #[inline(always)]
    fn fold<I: Isa>(
        self,
        isa: I,
        so_far: I::Vector,
        values: I::Vector,
        tap: usize,
        channel: usize,
    ) -> I::Vector {
        values.mul_add(
            isa.load(&self.weights[tap * self.channels + channel..]),
            so_far,
        )
    }
}

fn slide<F: Fold>(cpu: &Cpu, fold: F, input: Images, slides: [Slide; 2], output: &Output) {
    let [rows, columns] = slides;
    let pixels = input.batch * rows.outputs * columns.outputs;
    let grain = cpu.grain(
        pixels,
        input
            .channels
            .saturating_mul(rows.taps.saturating_mul(columns.taps))
            / 4,
    );
    input.with_dense(cpu, |input| {
        let sliding = Sliding {
            fold,
            input,
            slides,
            output,
        };
        cpu.run(pixels.div_ceil(grain), &|task| {
            let (mut start, end) = (task * grain, pixels.min((task + 1) * grain));
            while start < end {
                let count = (end - start)
                    .min(columns.outputs - start % columns.outputs)
                    .min(RUN_PIXELS);
                dispatch!(cpu.level(), isa => sliding.run(isa, start, count));
                start += count;
            }
        });
    });
}

/// Pixels finished before moving on, so that their input stays in the cache for every channel.
const RUN_PIXELS: usize = 32;

struct Sliding<'a, F> {
    fold: F,
    input: Images<'a>,
    slides: [Slide; 2],
    output: &'a Output<'a>,
}

impl<F: Fold> Sliding<'_, F> {
    /// Computes `count` pixels of one row, from `start`. No two calls may overlap.
    #[inline(always)]
    fn run<I: Isa>(&self, isa: I, start: usize, count: usize) {
        let mut channel = 0;
        while channel + VECTORS * I::LANES <= self.input.channels {
            self.vectors::<I, VECTORS>(isa, start, count, channel);
            channel += VECTORS * I::LANES;
        }
        while channel < self.input.channels {
            self.vectors::<I, 1>(isa, start, count, channel);
            channel += I::LANES;
        }
    }

    /// As [`Self::run`], for `COUNT` vectors from `channel`. Only a lone vector may be partial.
    #[inline(always)]
    fn vectors<I: Isa, const COUNT: usize>(
        &self,
        isa: I,
        start: usize,
        count: usize,
        channel: usize,
    ) {
        let Self {
            fold,
            input,
            slides: [rows, columns],
            output,
        } = *self;
        let (row, first) = (start / columns.outputs, start % columns.outputs);
        let (image, y) = (row / rows.outputs, row % rows.outputs);
        let row_taps = rows.taps_inside(y, input.height);
        let mut lanes = [output.lanes(isa, channel, input.channels); COUNT];
        for (vector, lanes) in lanes.iter_mut().enumerate().skip(1) {
            *lanes = output.lanes(isa, channel + vector * I::LANES, input.channels);
        }
        for (pixel, x) in (start..start + count).zip(first..) {
            let column_taps = columns.taps_inside(x, input.width);
            let mut folded = [isa.splat(F::START); COUNT];
            for row_tap in row_taps.clone() {
                for column_tap in column_taps.clone() {
                    let at = input.offset(
                        image,
                        rows.position(y, row_tap),
                        columns.position(x, column_tap),
                    );
                    let values = &input.values[at + channel..];
                    let values = if COUNT > 1 {
                        &values[..COUNT * I::LANES]
                    } else {
                        values
                    };
                    let tap = row_tap * columns.taps + column_tap;
                    for (vector, folded) in folded.iter_mut().enumerate() {
                        let values = isa.load_padded(&values[vector * I::LANES..], 0.0);
                        *folded = fold.fold(isa, *folded, values, tap, channel + vector * I::LANES);
                    }
                }
            }
            for (lanes, folded) in lanes.iter().zip(folded) {
                // SAFETY: this call alone has these pixels.
                unsafe { lanes.store(pixel, folded) };
            }
        }
    }
}
