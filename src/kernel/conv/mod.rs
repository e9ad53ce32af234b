//! Convolution and pooling in one and two dimensions.
//!
//! Inputs come in any layout, and outputs are channels last, which the next layer reads in place.
//! Filters are packed once, at their own size, and serve inputs of every size.

mod channelwise;
mod depthwise;
mod direct;
mod image;
mod output;
#[cfg(test)]
mod tests;
pub(super) mod tile;
mod toom;
mod winograd;

use std::ops::Range;

pub use channelwise::{Pooling, pool};
pub use image::{Images, Slide};
use output::Output;

use super::copy::copy_matrix;
use super::simd::MAX_LANES;
use super::{Buffer, Cpu, Epilogue, Matrix, MatrixMut, with_scratch};

/// Input channels transposed at once while packing: a 3x3 panel of them stays in L1.
const PACKED_INPUTS: usize = 32;

/// The weights of a convolution, packed for one instruction set.
pub struct Filters {
    /// `[group][panel][tap][input][width]`, or `[tap][channel]` if depthwise.
    values: Buffer<f32>,
    groups: usize,
    /// Input channels in a group.
    inputs: usize,
    /// Output channels in a group.
    outputs: usize,
    taps: [usize; 2],
    /// Output channels in a panel.
    width: usize,
    exact: bool,
}

impl Filters {
    /// Packs `weights` of `shape`: output channels, input channels in a group, height and width,
    /// none of them 0. If `exact`, outputs are always plain sums of products, never Winograd's.
    pub fn pack(cpu: &Cpu, weights: &[f32], shape: [usize; 4], groups: usize, exact: bool) -> Self {
        Self::pack_bytes(cpu, bytemuck::cast_slice(weights), shape, groups, exact)
    }

    /// As [`Self::pack`], from the bytes of the floats, which need not be aligned.
    pub fn pack_bytes(
        cpu: &Cpu,
        weights: &[u8],
        shape: [usize; 4],
        groups: usize,
        exact: bool,
    ) -> Self {
        let weights = weights.as_chunks::<4>().0;
        let [channels, inputs, rows, columns] = shape;
        let taps = rows * columns;
        assert!(!weights.is_empty() && weights.len() == channels * inputs * taps);
        assert_eq!(channels % groups, 0);
        let width = tile::VECTORS * cpu.level().lanes();
        let mut filters = Self {
            values: Buffer::default(),
            groups,
            inputs,
            outputs: channels / groups,
            taps: [rows, columns],
            width,
            exact,
        };
        if filters.is_depthwise() {
            filters.values = Buffer::zeroed(weights.len() + MAX_LANES);
            for (index, &weight) in weights.iter().enumerate() {
                filters.values[index % taps * channels + index / taps] = f32::from_ne_bytes(weight);
            }
            return filters;
        }
        let panel_len = filters.panel_len();
        let mut values = Buffer::lasting(filters.panels() * panel_len);
        cpu.chunks(&mut values, panel_len, |offset, panel| {
            let (_, channels) = filters.channels_of(offset / panel_len);
            let weights = &weights[channels.start * inputs * taps..channels.end * inputs * taps];
            // Row `input * taps + tap` of the transpose belongs at `tap * inputs + input`.
            let depth = inputs * taps;
            let len = PACKED_INPUTS.min(inputs) * taps * width;
            with_scratch(2 * len, |scratch: &mut [f32]| {
                let (aligned, rows) = scratch.split_at_mut(len);
                for first in (0..inputs).step_by(PACKED_INPUTS) {
                    let count = PACKED_INPUTS.min(inputs - first);
                    for (to, from) in aligned.chunks_mut(count * taps).zip(weights.chunks(depth)) {
                        bytemuck::cast_slice_mut(to)
                            .copy_from_slice(&from[first * taps..][..count * taps]);
                    }
                    let from = Matrix::new(aligned, channels.len(), count * taps).transposed();
                    copy_matrix(
                        cpu.level(),
                        from,
                        MatrixMut::strided(rows, count * taps, channels.len(), width),
                    );
                    for tap in 0..taps {
                        let from = Matrix::strided(
                            &rows[tap * width..],
                            count,
                            channels.len(),
                            taps * width,
                            1,
                        );
                        let to = &mut panel[(tap * inputs + first) * width..];
                        copy_matrix(
                            cpu.level(),
                            from,
                            MatrixMut::strided(to, count, channels.len(), width),
                        );
                    }
                }
            });
        });
        Self { values, ..filters }
    }

    fn is_depthwise(&self) -> bool {
        (self.inputs, self.outputs) == (1, 1)
    }

    fn panels(&self) -> usize {
        self.groups * self.outputs.div_ceil(self.width)
    }

    #[inline]
    fn panel_len(&self) -> usize {
        self.taps[0] * self.taps[1] * self.inputs * self.width
    }

    #[inline]
    fn panel(&self, panel: usize) -> &[f32] {
        &self.values[panel * self.panel_len()..][..self.panel_len()]
    }

    /// The group of a panel, and its output channels.
    #[inline]
    fn channels_of(&self, panel: usize) -> (usize, Range<usize>) {
        let per_group = self.outputs.div_ceil(self.width);
        let group = panel / per_group;
        let start = group * self.outputs + panel % per_group * self.width;
        (
            group,
            start..(start + self.width).min((group + 1) * self.outputs),
        )
    }
}

/// Convolves `input` into the channels-last `out`. The rows of `epilogue` are output pixels.
pub fn convolve(
    cpu: &Cpu,
    input: Images,
    filters: &Filters,
    slides: [Slide; 2],
    epilogue: Epilogue,
    out: &mut [f32],
) {
    let channels = filters.groups * filters.outputs;
    assert_eq!(filters.width, tile::VECTORS * cpu.level().lanes());
    assert_eq!(input.channels, filters.groups * filters.inputs);
    assert_eq!(slides.map(|slide| slide.taps), filters.taps);
    assert_eq!(
        out.len(),
        input.batch * slides[0].outputs * slides[1].outputs * channels
    );
    if out.is_empty() {
        return;
    }
    Output::fill(cpu, out, channels, epilogue, |output| {
        if filters.is_depthwise() && depthwise::takes(cpu, channels, slides) {
            depthwise::convolve(cpu, input, &filters.values, slides, output);
        } else if filters.is_depthwise() {
            channelwise::convolve(cpu, input, &filters.values, slides, output);
        } else if !filters.exact
            && let Some(signals) = toom::Signals::of(input, filters, slides)
        {
            toom::convolve(cpu, input, filters, signals, output);
        } else if !filters.exact && winograd::pays(input.batch, filters, slides) {
            winograd::convolve(cpu, input, filters, slides, output);
        } else {
            direct::convolve(cpu, input, filters, slides, output);
        }
    });
}
