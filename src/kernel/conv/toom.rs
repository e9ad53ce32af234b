//! Winograd's method along one axis, which is Toom-Cook multiplication transposed: a patch of 4 outputs
//! for 6 multiplications a channel pair with 3 taps, not 12, and for 8 with 5 taps, not 20.
//!
//! Inputs and filters are evaluated at some points, multiplied point by point, and interpolated back.
//! A longer filter is cut into pieces that start a patch apart, so that the next piece meets the inputs
//! of the next patch, which are evaluated anyway. As in `winograd`, evaluated filters are never stored.

use std::ops::Range;

use super::output::Output;
use super::tile::{self, LINE, MAX_ROWS, Sums, VECTORS, with_rows};
use super::{Filters, Images, Slide};
use crate::kernel::simd::{Isa, Vector, dispatch};
use crate::kernel::{Cpu, with_scratch};

/// Outputs in a patch.
const PATCH: usize = 4;

/// The most points. With more, the rounding errors grow quickly.
const MAX_POINTS: usize = 8;

/// The floats of evaluated inputs that stay in the second-level cache beside a panel of filters.
const BLOCK_FLOATS: usize = 48 << 10;

/// The least and the most patches that share one evaluation of the filters.
const BLOCK_PATCHES: Range<usize> = 48..144;

/// What evaluating the filters costs, in patches. Fitted to `cargo bench --bench conv`.
const FILTER_COST: f64 = 4.0;

/// What the two transforms cost for a point, in channels on either side. Fitted likewise.
const TRANSFORM_COST: f64 = 4.0;

/// Evaluates `$body` with the constant `$points` bound to `$count`.
macro_rules! with_points {
    ($count:expr, $points:ident => $body:expr) => {
        with_points!(@among 5 6 7 8, $count, $points => $body)
    };
    (@among $($each:literal)*, $count:expr, $points:ident => $body:expr) => {
        match $count {
            $($each => {
                const $points: usize = $each;
                $body
            })*
            _ => unreachable!("a piece of a filter has 2 to 5 taps"),
        }
    };
}

/// A convolution seen as one of separate signals, whose samples are pixels.
#[derive(Clone, Copy)]
pub(super) struct Signals {
    count: usize,
    length: usize,
    slide: Slide,
    /// How many pieces the filter is cut into.
    pieces: usize,
    points: usize,
    /// Those of one signal. With a dilation, that many patches interleave their outputs.
    patches: usize,
}

impl Signals {
    /// `None` unless the windows slide along one axis only, and this kernel is the faster for them.
    pub fn of(input: Images, filters: &Filters, [rows, columns]: [Slide; 2]) -> Option<Self> {
        let is_still = |slide: Slide, len: usize| {
            (slide.taps, slide.stride, slide.before, slide.outputs) == (1, 1, 0, len)
        };
        let (count, length, slide) = if is_still(rows, input.height) {
            (input.batch * input.height, input.width, columns)
        } else if is_still(columns, input.width) {
            // The pixels above each other are samples that lie a row apart.
            let slide = Slide {
                dilation: rows.dilation.checked_mul(input.width)?,
                before: rows.before * input.width,
                outputs: rows.outputs * input.width,
                ..rows
            };
            (input.batch, input.height * input.width, slide)
        } else {
            return None;
        };
        if filters.groups > 1 || slide.stride > 1 || slide.taps < 2 {
            return None;
        }
        let span = slide.dilation.checked_mul(PATCH)?;
        let pieces = (slide.taps - 1).div_ceil(PATCH);
        let last_taps = slide.taps - (pieces - 1) * PATCH;
        let piece_taps = if pieces == 1 {
            last_taps
        } else {
            last_taps.max(PATCH)
        };
        let signals = Self {
            count,
            length,
            slide,
            pieces,
            points: PATCH + piece_taps - 1,
            patches: slide.outputs.div_ceil(span) * slide.dilation,
        };
        if signals.pays(filters) {
            Some(signals)
        } else {
            None
        }
    }

    fn pays(&self, filters: &Filters) -> bool {
        let [inputs, outputs] = [filters.inputs, filters.outputs].map(|count| count as f64);
        let patches = self.count as f64 * self.patches as f64;
        let slots = self.count as f64 * self.slots() as f64;
        let products = (patches.max(4.0) + FILTER_COST) * self.pieces as f64 * inputs * outputs;
        let transforms = TRANSFORM_COST * (slots * inputs.max(LINE as f64) + patches * outputs);
        let windows = (self.count * self.slide.outputs) as f64;
        self.points as f64 * (products + transforms)
            < windows * self.slide.taps as f64 * inputs * outputs
    }

    /// How many patches past its own the last piece of a filter reads.
    #[inline(always)]
    fn reach(&self) -> usize {
        (self.pieces - 1) * self.slide.dilation
    }

    /// The patches of one signal whose inputs are evaluated.
    #[inline(always)]
    fn slots(&self) -> usize {
        self.patches + self.reach()
    }

    /// The number of a patch among the slots of all signals.
    #[inline(always)]
    fn slot_of(&self, patch: usize) -> usize {
        patch + patch / self.patches * self.reach()
    }

    /// The first output of a patch, which is also its first input, with the padding counted.
    #[inline(always)]
    fn start_of(&self, patch: usize) -> usize {
        let dilation = self.slide.dilation;
        patch / dilation * PATCH * dilation + patch % dilation
    }
}

pub(super) fn convolve(
    cpu: &Cpu,
    input: Images,
    filters: &Filters,
    signals: Signals,
    output: Output,
) {
    let patches = signals.count * signals.patches;
    let fitting = BLOCK_FLOATS / (signals.points * filters.inputs);
    let blocks = patches.div_ceil(fitting.clamp(BLOCK_PATCHES.start, BLOCK_PATCHES.end));
    input.with_dense(cpu, |input| {
        let run = |cpu: &Cpu, index: usize, blocks: usize| {
            let patches = patches * index / blocks..patches * (index + 1) / blocks;
            if patches.is_empty() {
                return;
            }
            let last_slot = signals.slot_of(patches.end - 1) + signals.reach();
            let block = Block {
                values: input.values,
                filters,
                signals,
                slots: signals.slot_of(patches.start)..last_slot + 1,
                patches,
                output,
            };
            block.run(cpu);
        };
        // Threads take whole blocks if there are enough, and otherwise share the panels of each.
        if blocks >= cpu.threads() || patches >= cpu.threads() * BLOCK_PATCHES.start / 2 {
            let blocks = blocks.next_multiple_of(cpu.threads());
            cpu.run(blocks, &|index| run(&cpu.alone(), index, blocks));
        } else {
            for index in 0..blocks {
                run(cpu, index, blocks);
            }
        }
    });
}

/// Some patches, counted along each signal in turn.
///
/// Its evaluated inputs are laid out `[slot][point][channel]`, and a panel of evaluated filters
/// `[point][piece][channel][panel width]`.
struct Block<'a> {
    /// Dense, with the channels last.
    values: &'a [f32],
    filters: &'a Filters,
    signals: Signals,
    patches: Range<usize>,
    slots: Range<usize>,
    output: Output<'a>,
}

impl Block<'_> {
    fn run(&self, cpu: &Cpu) {
        let Signals { points, pieces, .. } = self.signals;
        let level = cpu.level();
        let slot_len = self.slot_len();
        with_scratch(self.slots.len() * slot_len, |inputs: &mut [f32]| {
            let grain = cpu.grain(self.slots.len(), slot_len);
            cpu.chunks(inputs, grain * slot_len, |offset, chunk| {
                let slots = self.slots.start + offset / slot_len..;
                with_points!(points, POINTS => dispatch!(level, isa => {
                    for (slot, out) in slots.zip(chunk.chunks_exact_mut(slot_len)) {
                        self.evaluate_slot::<_, POINTS>(isa, slot, out);
                    }
                }));
            });
            let weights_len = points * pieces * self.filters.inputs * self.filters.width;
            cpu.run(self.filters.panels(), &|panel| {
                with_scratch(weights_len, |weights: &mut [f32]| {
                    with_points!(points, POINTS => dispatch!(level, isa => {
                        self.evaluate_panel::<_, POINTS>(isa, panel, weights);
                    }));
                    dispatch!(level, isa => self.multiply(isa, panel, inputs, weights));
                });
            });
        });
    }

    /// Floats from one point of a slot to the next.
    #[inline(always)]
    fn point_len(&self) -> usize {
        self.filters
            .inputs
            .next_multiple_of(self.filters.width / VECTORS)
    }

    /// Floats from one slot to the next. An odd number of lines spreads the rows of a tile over the
    /// sets of the cache.
    #[inline(always)]
    fn slot_len(&self) -> usize {
        ((self.signals.points * self.point_len()).div_ceil(LINE) | 1) * LINE
    }

    #[inline(always)]
    fn evaluate_slot<I: Isa, const POINTS: usize>(&self, isa: I, slot: usize, out: &mut [f32]) {
        let Signals { length, slide, .. } = self.signals;
        let channels = self.filters.inputs;
        let signal = slot / self.signals.slots();
        let start = self.signals.start_of(slot % self.signals.slots());
        // Padding has no channels.
        let mut pixels: [&[f32]; POINTS] = [&[]; POINTS];
        for (index, pixel) in pixels.iter_mut().enumerate() {
            let sample = (start + index * slide.dilation).wrapping_sub(slide.before);
            if sample < length {
                *pixel = &self.values[(signal * length + sample) * channels..][..channels];
            }
        }
        let point_len = self.point_len();
        assert!(point_len.is_multiple_of(I::LANES) && out.len() >= POINTS * point_len);
        for channel in (0..point_len).step_by(I::LANES) {
            let mut values = [isa.splat(0.0); POINTS];
            for (value, pixel) in values.iter_mut().zip(pixels) {
                if channel < pixel.len() {
                    *value = isa.load_padded(&pixel[channel..], 0.0);
                }
            }
            for (point, value) in evaluate_input(values).into_iter().enumerate() {
                // SAFETY: `out` has a whole number of vectors for each point.
                unsafe { isa.write(value, out.as_mut_ptr().add(point * point_len + channel)) };
            }
        }
    }

    #[inline(always)]
    fn evaluate_panel<I: Isa, const POINTS: usize>(&self, isa: I, panel: usize, out: &mut [f32]) {
        let Signals { pieces, slide, .. } = self.signals;
        let tap_len = self.filters.inputs * VECTORS * I::LANES;
        let plain = self.filters.panel(panel);
        assert!(plain.len() == slide.taps * tap_len && out.len() == POINTS * pieces * tap_len);
        for piece in 0..pieces {
            let first = piece * PATCH;
            let count = if piece + 1 < pieces {
                PATCH
            } else {
                slide.taps - first
            };
            for at in (0..tap_len).step_by(I::LANES) {
                let mut taps = [isa.splat(0.0); POINTS];
                for (tap, value) in taps[..=POINTS - PATCH].iter_mut().enumerate() {
                    if tap < count {
                        // SAFETY: the piece has that tap.
                        *value =
                            unsafe { isa.read(plain.as_ptr().add((first + tap) * tap_len + at)) };
                    }
                }
                for (point, value) in evaluate_filter(taps).into_iter().enumerate() {
                    let to = (point * pieces + piece) * tap_len + at;
                    // SAFETY: `out` has a tap's length for each piece at each point.
                    unsafe { isa.write(value, out.as_mut_ptr().add(to)) };
                }
            }
        }
    }

    /// Computes the channels of one panel for all patches. No two calls may name the same panel.
    #[inline(always)]
    fn multiply<I: Isa>(&self, isa: I, panel: usize, inputs: &[f32], weights: &[f32]) {
        let signals = self.signals;
        let (_, channels) = self.filters.channels_of(panel);
        let mut ahead = self.filters.panel((panel + 1) % self.filters.panels());
        let mut sums = [[[isa.splat(0.0); VECTORS]; MAX_ROWS]; MAX_POINTS];
        let mut first = self.patches.start;
        while first < self.patches.end {
            let height = tile::next_height::<I>(self.patches.end - first);
            let mut corners = [0; MAX_ROWS];
            for (patch, corner) in (first..first + height).zip(&mut corners) {
                *corner = (signals.slot_of(patch) - self.slots.start) * self.slot_len();
            }
            let tile = Tile {
                inputs,
                corners,
                weights,
                is_half: channels.len() <= I::LANES,
                ahead: if ahead.is_empty() { weights } else { ahead },
            };
            with_rows!(I, height, ROWS => isa.enter(#[inline(always)] || self.tile::<I, ROWS>(isa, &tile, &mut sums)));
            let prefetched = weights.len() / self.filters.width * LINE / tile::STEPS_PER_PREFETCH;
            ahead = ahead.get(prefetched..).unwrap_or_default();
            for row in 0..height {
                self.finish(isa, first + row, channels.clone(), &sums, row);
            }
            first += height;
        }
    }

    /// The sums, at every point, of the first `ROWS` patches of a tile.
    #[inline(always)]
    fn tile<I: Isa, const ROWS: usize>(
        &self,
        isa: I,
        tile: &Tile,
        out: &mut [[Sums<I>; MAX_ROWS]],
    ) {
        let Signals {
            points,
            pieces,
            slide,
            ..
        } = self.signals;
        let depth = self.filters.inputs;
        let piece_step = slide.dilation * self.slot_len();
        let point_len = self.point_len();
        let reach = (pieces - 1) * piece_step + points * point_len;
        let slots: [_; ROWS] =
            std::array::from_fn(|row| tile.inputs[tile.corners[row]..][..reach].as_ptr());
        assert_eq!(
            tile.weights.len(),
            points * pieces * depth * VECTORS * I::LANES
        );
        let mut panel = tile.weights.as_ptr();
        let mut ahead = tile.ahead.as_ptr();
        for (point, out) in out[..points].iter_mut().enumerate() {
            let mut sums = [[isa.splat(0.0); VECTORS]; ROWS];
            for piece in 0..pieces {
                let rows =
                    slots.map(|slot| slot.wrapping_add(piece * piece_step + point * point_len));
                // SAFETY: each slot was sliced to the last point of its last piece, and the weights counted.
                unsafe {
                    tile::accumulate_part(isa, &mut sums, rows, (panel, tile.is_half), depth, ahead)
                };
                panel = panel.wrapping_add(depth * VECTORS * I::LANES);
                ahead = ahead.wrapping_add(depth * LINE / tile::STEPS_PER_PREFETCH);
            }
            out[..ROWS].copy_from_slice(&sums);
        }
    }

    /// Interpolates and stores the outputs of a patch, which has this `row` of `sums`.
    #[inline(always)]
    fn finish<I: Isa>(
        &self,
        isa: I,
        patch: usize,
        channels: Range<usize>,
        sums: &[[Sums<I>; MAX_ROWS]; MAX_POINTS],
        row: usize,
    ) {
        let Signals {
            slide,
            patches,
            points,
            ..
        } = self.signals;
        let start = self.signals.start_of(patch % patches);
        if start >= slide.outputs {
            return;
        }
        let is_whole = start + (PATCH - 1) * slide.dilation < slide.outputs;
        let count = if is_whole {
            PATCH
        } else {
            (slide.outputs - start).div_ceil(slide.dilation)
        };
        let pixels = (patch / patches * slide.outputs + start, slide.dilation);
        for (vector, channel) in channels.clone().step_by(I::LANES).enumerate() {
            let outputs = with_points!(points, POINTS => {
                let mut products = [isa.splat(0.0); POINTS];
                for (product, sums) in products.iter_mut().zip(sums) {
                    *product = sums[row][vector];
                }
                interpolate(products)
            });
            // SAFETY: patches do not overlap, and this call alone has this panel.
            unsafe {
                self.output
                    .store(isa, pixels, channel..channels.end, &outputs[..count])
            };
        }
    }
}

struct Tile<'a> {
    inputs: &'a [f32],
    /// Where the slot of each patch starts.
    corners: [usize; MAX_ROWS],
    weights: &'a [f32],
    is_half: bool,
    /// What to prefetch.
    ahead: &'a [f32],
}

/// The points come in pairs `±a`, of which these are the `a`. Then comes 0, if their count is even,
/// and last infinity.
#[inline(always)]
const fn pairs(points: usize) -> &'static [f32] {
    if points <= 6 {
        &[0.625, 1.5]
    } else {
        &[0.5, 1.0, 2.0]
    }
}

/// `t² - b²` for each pair `±b` but the one called `skipped`, multiplied together at `t = point`.
const fn vanishing(points: usize, skipped: usize, point: f32) -> f32 {
    let mut product = 1.0;
    let mut pair = 0;
    while pair < pairs(points).len() {
        if pair != skipped {
            product *= point * point - pairs(points)[pair] * pairs(points)[pair];
        }
        pair += 1;
    }
    product
}

/// `x`, filtered by the coefficients of that same product. Only the first few entries have a meaning.
#[inline(always)]
fn filtered<V: Vector, const POINTS: usize>(mut x: [V; POINTS], skipped: usize) -> [V; POINTS] {
    for (pair, &b) in pairs(POINTS).iter().enumerate() {
        if pair != skipped {
            for at in 0..POINTS - 2 {
                x[at] = x[at].mul_add(-b * b, x[at + 2]);
            }
        }
    }
    x
}

/// For each point, the inputs weighted by the polynomial that vanishes at the other points. For `-a`
/// it has the sign with which it is there what that of `a` is at `a`.
#[inline(always)]
fn evaluate_input<V: Vector, const POINTS: usize>(x: [V; POINTS]) -> [V; POINTS] {
    let has_zero = POINTS.is_multiple_of(2);
    let shift = usize::from(has_zero);
    let mut out = x;
    for (pair, &a) in pairs(POINTS).iter().enumerate() {
        let others = filtered(x, pair);
        let low = others[shift];
        let high = others[shift + 1];
        out[2 * pair] = low.mul_add(a, high);
        out[2 * pair + 1] = if has_zero {
            low.mul_add(-a, high)
        } else {
            low.mul_add(a, -high)
        };
    }
    let all = filtered(x, usize::MAX);
    if has_zero {
        out[POINTS - 2] = all[0];
    }
    out[POINTS - 1] = all[shift];
    out
}

/// The polynomial whose coefficients are the first of `taps` at each point, over the value there of
/// the polynomial that [`evaluate_input`] weights by.
#[inline(always)]
fn evaluate_filter<V: Vector, const POINTS: usize>(taps: [V; POINTS]) -> [V; POINTS] {
    let has_zero = POINTS.is_multiple_of(2);
    let last = POINTS - PATCH;
    let mut out = taps;
    for (pair, &a) in pairs(POINTS).iter().enumerate() {
        let divisor = 2.0 * a * if has_zero { a } else { 1.0 } * vanishing(POINTS, pair, a);
        let mut factor = 1.0 / divisor;
        let mut halves = [taps[0] * factor, taps[1] * (factor * a)];
        factor *= a;
        for tap in 2..=last {
            factor *= a;
            halves[tap % 2] = taps[tap].mul_add(factor, halves[tap % 2]);
        }
        let [even, odd] = halves;
        out[2 * pair] = even + odd;
        out[2 * pair + 1] = even - odd;
    }
    if has_zero {
        out[POINTS - 2] = taps[0] * const { 1.0 / vanishing(POINTS, usize::MAX, 0.0) };
    }
    out[POINTS - 1] = taps[last];
    out
}

/// Output `i` is the sum of the products, each times its point to the power `i`.
#[inline(always)]
fn interpolate<V: Vector, const POINTS: usize>(products: [V; POINTS]) -> [V; PATCH] {
    let mut out = [products[0]; PATCH];
    for (pair, &a) in pairs(POINTS).iter().enumerate() {
        let sum = products[2 * pair] + products[2 * pair + 1];
        let difference = products[2 * pair] - products[2 * pair + 1];
        let terms = [
            (sum, 1.0),
            (difference, a),
            (sum, a * a),
            (difference, a * a * a),
        ];
        for (out, (term, power)) in out.iter_mut().zip(terms) {
            *out = if pair == 0 {
                term * power
            } else {
                term.mul_add(power, *out)
            };
        }
    }
    if POINTS.is_multiple_of(2) {
        out[0] += products[POINTS - 2];
    }
    out[PATCH - 1] += products[POINTS - 1];
    out
}
