//! The weights of a convolution, as words in the order that tiles read them.

use std::ops::Range;

use super::tile::{Arithmetic, panel_width, to_bf16};
use super::winograd;
use crate::kernel::integer::ByteMatrix;
use crate::kernel::{Buffer, Cpu};

/// Weights up to this size stay in the second-level cache.
const SMALL_BYTES: usize = 256 << 10;

/// All of a convolution that is known before a run.
#[derive(Clone, Copy, Debug)]
pub struct Window {
    /// Of the weights: output channels, input channels in a group, height and width. None is 0.
    pub shape: [usize; 4],
    pub groups: usize,
    pub strides: [usize; 2],
    pub dilations: [usize; 2],
}

impl Window {
    /// That of a matrix product.
    pub fn pointwise(outputs: usize, inputs: usize) -> Self {
        Self {
            shape: [outputs, inputs, 1, 1],
            groups: 1,
            strides: [1; 2],
            dilations: [1; 2],
        }
    }

    pub(super) fn taps(&self) -> [usize; 2] {
        [self.shape[2], self.shape[3]]
    }

    /// The weights of one output channel.
    fn depth(&self) -> usize {
        self.shape[1..].iter().product()
    }

    /// Whether each channel is convolved by itself.
    pub fn is_depthwise(&self) -> bool {
        self.shape[..2] == [self.groups, 1]
    }

    /// Whether it is 3x3 and reads every pixel, as Winograd's algorithms need.
    pub fn suits_winograd(&self) -> bool {
        let is_plain = self.groups == 1 && self.strides == [1; 2] && self.dilations == [1; 2];
        is_plain && self.taps() == [3; 2] && self.shape[1] >= winograd::MIN_INPUTS
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Method {
    Direct,
    Winograd,
    Depthwise,
}

/// The weights of a convolution, packed for one instruction set.
pub struct NarrowFilters {
    /// `[group][panel][word of a line][channel]`, where a line is what one channel multiplies.
    words: Buffer<u32>,
    pub(super) window: Window,
    pub(super) arithmetic: Arithmetic,
    pub(super) method: Method,
    /// Channels in a panel.
    pub(super) width: usize,
    /// For each channel, of its integers less their zero point.
    pub(super) sums: Vec<i32>,
}

impl NarrowFilters {
    /// Packs `weights`, which have a row and maybe a zero point for each output channel.
    pub fn of_bytes(cpu: &Cpu, weights: ByteMatrix, window: Window) -> Self {
        Self::preferring(cpu, weights, window, Arithmetic::for_bytes(cpu.level()))
    }

    /// As [`Self::of_bytes`], for `arithmetic` if the weights allow it.
    pub(super) fn preferring(
        cpu: &Cpu,
        weights: ByteMatrix,
        window: Window,
        mut arithmetic: Arithmetic,
    ) -> Self {
        let channels = window.shape[0];
        let depth = window.depth();
        assert!(weights.shape == [channels, depth] && weights.values.len() == channels * depth);
        let flip = if weights.signed { 0x80 } else { 0 };
        let centred = |channel: usize| {
            let zero = i16::from(weights.zero_point(channel) ^ flip);
            let bytes = &weights.values[channel * depth..][..depth];
            bytes.iter().map(move |byte| i16::from(byte ^ flip) - zero)
        };
        let mut sums = Vec::with_capacity(channels);
        let mut heaviest = 0;
        for channel in 0..channels {
            sums.push(centred(channel).fold(0, |sum: i32, weight| sum.wrapping_add(weight.into())));
            heaviest = heaviest.max(
                centred(channel)
                    .map(|weight| u64::from(weight.unsigned_abs()))
                    .sum(),
            );
            if arithmetic == Arithmetic::Quads
                && centred(channel).any(|weight| i8::try_from(weight).is_err())
            {
                arithmetic = Arithmetic::Pairs;
            }
        }
        let mut method = Method::Direct;
        if window.is_depthwise() {
            if window.dilations[1] > 1 {
                arithmetic = Arithmetic::Pairs;
            }
            method = Method::Depthwise;
        } else if arithmetic == Arithmetic::Pairs
            && window.suits_winograd()
            && winograd::is_exact(heaviest)
        {
            method = Method::Winograd;
        }
        let filters = Self {
            method,
            sums,
            ..Self::empty(cpu, window, arithmetic)
        };
        filters.filled(cpu, &|filters, channel, line| {
            let weights: Vec<i16> = centred(channel).collect();
            match (method, arithmetic) {
                (Method::Winograd, _) => {
                    winograd::transform_filter(&weights, bytemuck::cast_slice_mut(line))
                }
                (_, Arithmetic::Quads) => {
                    filters.arrange(bytemuck::cast_slice_mut(line), |at| weights[at] as i8)
                }
                _ => filters.arrange(bytemuck::cast_slice_mut(line), |at| weights[at]),
            }
        })
    }

    /// Packs the `weights` of a window with one group, rounded to `bf16`. They need not be aligned.
    pub fn of_bf16(cpu: &Cpu, weights: &[u8], window: Window) -> Self {
        let weights = weights.as_chunks::<4>().0;
        let depth = window.depth();
        assert!(window.groups == 1 && weights.len() == window.shape[0] * depth);
        Self::empty(cpu, window, Arithmetic::Bf16).filled(cpu, &|filters, channel, line| {
            let weight = |at: usize| to_bf16(f32::from_ne_bytes(weights[channel * depth + at]));
            filters.arrange(bytemuck::cast_slice_mut(line), weight);
        })
    }

    fn empty(cpu: &Cpu, window: Window, arithmetic: Arithmetic) -> Self {
        assert!(!window.shape.contains(&0) && window.shape[0].is_multiple_of(window.groups));
        Self {
            words: Buffer::default(),
            window,
            arithmetic,
            method: Method::Direct,
            width: panel_width(cpu.level()),
            sums: Vec::new(),
        }
    }

    /// With the line of each channel that `fill` writes over zeros.
    fn filled(self, cpu: &Cpu, fill: &(dyn Fn(&Self, usize, &mut [u32]) + Sync)) -> Self {
        let panel_len = self.line_len() * self.width;
        let mut words = Buffer::lasting(self.panels() * panel_len);
        cpu.chunks(&mut words, panel_len, |offset, panel| {
            let mut line = vec![0; self.line_len()];
            for (lane, channel) in self.channels_of(offset / panel_len).1.enumerate() {
                fill(&self, channel, &mut line);
                for (row, &word) in panel.chunks_exact_mut(self.width).zip(&line) {
                    row[lane] = word;
                }
            }
        });
        Self { words, ..self }
    }

    /// Puts each weight of a channel, by its index in `[input][row][column]`, in its place in `line`.
    fn arrange<T>(&self, line: &mut [T], weight: impl Fn(usize) -> T) {
        let [_, inputs, rows, columns] = self.window.shape;
        let taps = rows * columns;
        // The words of a depthwise row follow each other, as the taps of one run do.
        let (per_run, pitch) = match self.method {
            Method::Depthwise => (columns, 1),
            _ => (columns / self.runs()[1], self.pitch()),
        };
        let run_len = line.len() / (taps / per_run);
        for tap in 0..taps {
            let terms = &mut line[tap / per_run * run_len + tap % per_run * pitch..][..inputs];
            for (input, term) in terms.iter_mut().enumerate() {
                *term = weight(input * taps + tap);
            }
        }
    }

    /// The terms of a pixel on the canvas. A word of floats never reaches into the next pixel, as a
    /// weight of zero would not hide a NaN there.
    pub(super) fn pitch(&self) -> usize {
        let channels = self.window.groups * self.window.shape[1];
        match self.arithmetic {
            Arithmetic::Bf16 => channels.next_multiple_of(2),
            _ => channels,
        }
    }

    pub(super) fn pixel_bytes(&self) -> usize {
        self.pitch() * self.arithmetic.term_bytes()
    }

    /// The grid of runs in a window. The taps of a row are one run if their inputs are adjacent.
    pub(super) fn runs(&self) -> [usize; 2] {
        let [rows, columns] = self.window.taps();
        match self.method {
            Method::Winograd => [winograd::SPAN; 2],
            Method::Depthwise => [rows, columns.div_ceil(self.arithmetic.terms())],
            Method::Direct if self.window.groups == 1 && self.window.dilations[1] == 1 => [rows, 1],
            Method::Direct => [rows, columns],
        }
    }

    pub(super) fn run_words(&self) -> usize {
        let [_, inputs, _, columns] = self.window.shape;
        let terms = match self.method {
            Method::Direct => (columns / self.runs()[1] - 1) * self.pitch() + inputs,
            Method::Winograd | Method::Depthwise => inputs,
        };
        (terms * self.arithmetic.term_bytes()).div_ceil(4)
    }

    /// The words that one channel multiplies.
    pub(super) fn line_len(&self) -> usize {
        let [rows, columns] = self.runs();
        rows * columns * self.run_words()
    }

    /// The channels whose panels read the same inputs or, if it is depthwise, all.
    fn group_len(&self) -> usize {
        match self.method {
            Method::Depthwise => self.window.shape[0],
            _ => self.window.shape[0] / self.window.groups,
        }
    }

    pub(super) fn panels(&self) -> usize {
        self.window.shape[0] / self.group_len() * self.group_len().div_ceil(self.width)
    }

    pub(super) fn is_small(&self) -> bool {
        4 * self.words.len() <= SMALL_BYTES
    }

    pub(super) fn panel(&self, panel: usize) -> &[u32] {
        let len = self.line_len() * self.width;
        &self.words[panel * len..][..len]
    }

    /// The group of a panel, and its channels.
    pub(super) fn channels_of(&self, panel: usize) -> (usize, Range<usize>) {
        let len = self.group_len();
        let per_group = len.div_ceil(self.width);
        let group = panel / per_group;
        let start = group * len + panel % per_group * self.width;
        (group, start..(start + self.width).min((group + 1) * len))
    }
}
