//! Batches of images, and the windows that slide over them.

use std::ops::Range;

use crate::kernel::copy::copy_matrix;
use crate::kernel::simd::dispatch;
use crate::kernel::{Cpu, Level, Matrix, MatrixMut, with_scratch};

/// How a window slides along one axis. Whatever it covers outside the input is padding.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Slide {
    /// Taps in the window.
    pub taps: usize,
    /// Distance between two windows.
    pub stride: usize,
    /// Distance between two taps.
    pub dilation: usize,
    /// Padding before the input.
    pub before: usize,
    /// How many windows there are.
    pub outputs: usize,
}

impl Slide {
    /// The rows of a 1-D signal, seen as an image one pixel high.
    pub const FLAT: Self = Self {
        taps: 1,
        stride: 1,
        dilation: 1,
        before: 0,
        outputs: 1,
    };

    /// The length that the windows cover, padding included.
    pub fn extent(self) -> usize {
        (self.outputs - 1) * self.stride + (self.taps - 1) * self.dilation + 1
    }

    /// The taps of window `output` that fall inside an input of length `len`.
    #[inline(always)]
    pub(in crate::kernel) fn taps_inside(self, output: usize, len: usize) -> Range<usize> {
        let start = output * self.stride;
        if start >= self.before && start + (self.taps - 1) * self.dilation < self.before + len {
            return 0..self.taps;
        }
        let reaching = |at: usize| {
            at.saturating_sub(start)
                .div_ceil(self.dilation)
                .min(self.taps)
        };
        reaching(self.before)..reaching(self.before + len)
    }

    /// Where a tap that falls inside the input reads it.
    #[inline(always)]
    pub(in crate::kernel) fn position(self, output: usize, tap: usize) -> usize {
        output * self.stride + tap * self.dilation - self.before
    }
}

/// A batch of images to read, in any layout.
#[derive(Clone, Copy)]
pub struct Images<'a> {
    pub(super) values: &'a [f32],
    pub(super) batch: usize,
    pub(super) height: usize,
    pub(super) width: usize,
    pub(super) channels: usize,
    strides: [usize; 4],
}

impl<'a> Images<'a> {
    /// Dense `[batch, height, width, channels]`, which kernels read in place.
    pub fn channels_last(values: &'a [f32], shape: [usize; 4]) -> Self {
        let [_, height, width, channels] = shape;
        Self::strided(
            values,
            shape,
            [height * width * channels, width * channels, channels, 1],
        )
    }

    /// `shape` and `strides` are both in the order batch, height, width, channels.
    pub fn strided(values: &'a [f32], shape: [usize; 4], strides: [usize; 4]) -> Self {
        let [batch, height, width, channels] = shape;
        Self {
            values,
            batch,
            height,
            width,
            channels,
            strides,
        }
    }

    /// The rows of one image that the windows number `outputs` read, and how those slide over them.
    pub(super) fn band(self, image: usize, slide: Slide, outputs: Range<usize>) -> (Self, Slide) {
        let start = outputs.start * slide.stride;
        let part = Slide {
            before: slide.before.saturating_sub(start),
            outputs: outputs.len(),
            ..slide
        };
        let top = start.saturating_sub(slide.before).min(self.height);
        let band = Self {
            values: self
                .values
                .get(self.offset(image, top, 0)..)
                .unwrap_or_default(),
            batch: 1,
            height: (self.height - top).min(part.extent().saturating_sub(part.before)),
            ..self
        };
        (band, part)
    }

    /// Calls `body` with these images dense and channels last, copied only if they are not.
    pub(super) fn with_dense(self, cpu: &Cpu, body: impl FnOnce(Images)) {
        self.with_canvas(cpu, [0, 0], [self.height, self.width], body);
    }

    /// As [`Self::with_dense`], with zeros added so that every window lies inside, and the first
    /// starts in the corner.
    pub(super) fn with_padding(
        self,
        cpu: &Cpu,
        [rows, columns]: [Slide; 2],
        body: impl FnOnce(Images),
    ) {
        let height = rows.extent().max(rows.before + self.height);
        let width = columns.extent().max(columns.before + self.width);
        self.with_canvas(cpu, [rows.before, columns.before], [height, width], body);
    }

    fn with_canvas(
        self,
        cpu: &Cpu,
        [top, left]: [usize; 2],
        [height, width]: [usize; 2],
        body: impl FnOnce(Images),
    ) {
        let shape = [self.batch, height, width, self.channels];
        let in_place = Images::channels_last(self.values, shape);
        let agrees = |axis: usize| shape[axis] <= 1 || self.strides[axis] == in_place.strides[axis];
        if (height, width) == (self.height, self.width) && (0..4).all(agrees) {
            return body(in_place);
        }
        let rows = self.batch * height;
        let row_len = width * self.channels;
        with_scratch(rows * row_len, |canvas: &mut [f32]| {
            cpu.chunks(
                canvas,
                cpu.grain(rows, row_len) * row_len,
                |offset, band| {
                    for (row, values) in (offset / row_len..).zip(band.chunks_mut(row_len)) {
                        let y = (row % height).wrapping_sub(top);
                        if y >= self.height {
                            values.fill(0.0);
                            continue;
                        }
                        let (before, rest) = values.split_at_mut(left * self.channels);
                        let (inside, after) = rest.split_at_mut(self.width * self.channels);
                        before.fill(0.0);
                        self.copy_row(cpu.level(), row / height, y, inside);
                        after.fill(0.0);
                    }
                },
            );
            body(Images::channels_last(canvas, shape));
        });
    }

    fn copy_row(&self, level: Level, image: usize, y: usize, to: &mut [f32]) {
        if to.is_empty() {
            return;
        }
        let [_, _, pixel_stride, channel_stride] = self.strides;
        let from = &self.values[self.offset(image, y, 0)..];
        if (pixel_stride, channel_stride) == (self.channels, 1) {
            to.copy_from_slice(&from[..to.len()]);
        } else if pixel_stride == 1 && self.channels == 3 {
            // Too narrow for the blocks of a transpose, and what every colour image is.
            let pixels = to.as_chunks_mut::<3>().0;
            let planes = [0, 1, 2].map(|channel| &from[channel * channel_stride..][..pixels.len()]);
            dispatch!(level, _isa => interleave(planes, pixels));
        } else if pixel_stride == 1 && self.channels == 1 {
            to.copy_from_slice(&from[..to.len()]);
        } else {
            let from = Matrix::strided(
                from,
                self.width,
                self.channels,
                pixel_stride,
                channel_stride,
            );
            copy_matrix(level, from, MatrixMut::new(to, self.width, self.channels));
        }
    }

    /// Where a pixel starts in `values`.
    #[inline(always)]
    pub(super) fn offset(&self, image: usize, y: usize, x: usize) -> usize {
        image * self.strides[0] + y * self.strides[1] + x * self.strides[2]
    }
}

#[inline(always)]
fn interleave([red, green, blue]: [&[f32]; 3], pixels: &mut [[f32; 3]]) {
    for (pixel, (&red, (&green, &blue))) in pixels
        .iter_mut()
        .zip(red.iter().zip(green.iter().zip(blue)))
    {
        *pixel = [red, green, blue];
    }
}
