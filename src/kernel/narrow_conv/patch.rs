//! Rectangles of output pixels, and the inputs that they read.

use std::ops::Range;

use crate::kernel::conv::Slide;
use crate::kernel::gemm::even_part;

/// A batch of images to read, in any layout.
#[derive(Clone, Copy)]
pub struct Pixels<'a, T> {
    pub values: &'a [T],
    /// Batch, height, width and channels.
    pub shape: [usize; 4],
    pub strides: [usize; 4],
}

impl<T> Pixels<'_, T> {
    /// All the pixels as one row, if each output reads only the pixel in its own place.
    pub(super) fn flattened(self, slides: [Slide; 2]) -> (Self, [Slide; 2]) {
        let [batch, height, width, channels] = self.shape;
        let in_place = |outputs| Slide {
            outputs,
            ..Slide::FLAT
        };
        let are_rows_adjacent = height == 1 || self.strides[1] == width * self.strides[2];
        let are_images_adjacent = batch == 1 || self.strides[0] == height * width * self.strides[2];
        if slides != [height, width].map(in_place) || !are_rows_adjacent || !are_images_adjacent {
            return (self, slides);
        }
        let count = batch * height * width;
        let shape = [1, 1, count, channels];
        (Self { shape, ..self }, [1, count].map(in_place))
    }
}

/// The output, cut into patches.
pub struct Patches {
    batch: usize,
    slides: [Slide; 2],
    sides: [usize; 2],
    unit: usize,
}

impl Patches {
    pub fn new(batch: usize, slides: [Slide; 2], pixels: usize, unit: usize) -> Self {
        let columns = even_part(slides[1].outputs, pixels / unit, unit);
        let rows = even_part(slides[0].outputs, pixels / columns, unit);
        Self {
            batch,
            slides,
            sides: [rows, columns],
            unit,
        }
    }

    fn along(&self, axis: usize) -> usize {
        self.slides[axis].outputs.div_ceil(self.sides[axis])
    }

    pub fn count(&self) -> usize {
        self.batch * self.along(0) * self.along(1)
    }

    /// The most that a patch has.
    pub fn pixels(&self) -> usize {
        self.sides[0] * self.sides[1]
    }

    pub fn at(&self, index: usize) -> Patch {
        let place = [index / self.along(1) % self.along(0), index % self.along(1)];
        let spans = [0, 1].map(|axis| {
            let start = place[axis] * self.sides[axis];
            start..self.slides[axis].outputs.min(start + self.sides[axis])
        });
        let canvas = [0, 1].map(|axis| {
            let outputs = spans[axis].len().next_multiple_of(self.unit);
            Slide {
                outputs,
                ..self.slides[axis]
            }
            .extent()
        });
        Patch {
            image: index / self.along(1) / self.along(0),
            slides: self.slides,
            spans,
            canvas,
        }
    }
}

pub struct Patch {
    pub image: usize,
    slides: [Slide; 2],
    /// Its rows and columns.
    spans: [Range<usize>; 2],
    /// The height and width of what it reads, padding included.
    pub canvas: [usize; 2],
}

impl Patch {
    pub fn sides(&self) -> [usize; 2] {
        [self.spans[0].len(), self.spans[1].len()]
    }

    /// Where its canvas starts along an axis of the input. Before 0 this wraps.
    pub fn origin(&self, axis: usize) -> usize {
        (self.spans[axis].start * self.slides[axis].stride).wrapping_sub(self.slides[axis].before)
    }

    /// Its pixels, as runs of the numbers that they have in the whole output.
    pub fn runs(&self) -> impl Iterator<Item = Range<usize>> {
        let [height, width] = self.slides.map(|slide| slide.outputs);
        let [rows, columns] = self.sides();
        let first = (self.image * height + self.spans[0].start) * width + self.spans[1].start;
        let (count, len) = if columns == width {
            (1, rows * columns)
        } else {
            (rows, columns)
        };
        (0..count).map(move |row| first + row * width..first + row * width + len)
    }

    /// Fills `canvas`, which has `pitch` terms for each pixel, with converted inputs and `padding`.
    #[inline(always)]
    pub fn draw<S: Copy, T: Copy>(
        &self,
        pixels: Pixels<S>,
        pitch: usize,
        canvas: &mut [T],
        padding: T,
        convert: impl Fn(S) -> T,
    ) {
        let [_, height, width, channels] = pixels.shape;
        let [image_step, row_step, pixel_step, channel_step] = pixels.strides;
        let start = self.spans[1].start * self.slides[1].stride;
        let reaching = |x: usize| {
            (x + self.slides[1].before)
                .saturating_sub(start)
                .min(self.canvas[1])
        };
        let inside = reaching(0)..reaching(width);
        for (row, line) in canvas.chunks_exact_mut(self.canvas[1] * pitch).enumerate() {
            let y = self.origin(0).wrapping_add(row);
            if y >= height || inside.is_empty() {
                line.fill(padding);
                continue;
            }
            line[..inside.start * pitch].fill(padding);
            line[inside.end * pitch..].fill(padding);
            let line = &mut line[inside.start * pitch..inside.end * pitch];
            let x = self.origin(1).wrapping_add(inside.start);
            let from = &pixels.values[self.image * image_step + y * row_step + x * pixel_step..];
            if channel_step == 1 && pixel_step == channels && pitch == channels {
                convert_run(from, line, &convert);
                continue;
            }
            if pitch > channels {
                line.fill(padding);
            }
            if channel_step == 1 {
                for (pixel, terms) in line.chunks_exact_mut(pitch).enumerate() {
                    convert_run(
                        &from[pixel * pixel_step..],
                        &mut terms[..channels],
                        &convert,
                    );
                }
                continue;
            }
            for channel in 0..channels {
                let from = &from[channel * channel_step..];
                for (pixel, terms) in line.chunks_exact_mut(pitch).enumerate() {
                    terms[channel] = convert(from[pixel * pixel_step]);
                }
            }
        }
    }
}

#[inline(always)]
fn convert_run<S: Copy, T>(from: &[S], to: &mut [T], convert: impl Fn(S) -> T) {
    let from = &from[..to.len()];
    for (to, &from) in to.iter_mut().zip(from) {
        *to = convert(from);
    }
}
