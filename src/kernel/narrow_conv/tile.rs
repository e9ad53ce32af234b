//! The register tile: a few pixels by one panel of channels, on words that hold several terms each.

use crate::kernel::Level;
use crate::kernel::conv::tile::{MAX_ROWS, VECTORS, next_height, with_rows};
use crate::kernel::integer::dot::{self, Dot, dispatch_dot};
use crate::kernel::simd::{Narrow, Vector, Words, dispatch, prefetch};

/// Words of depth in one turn of the inner loop.
const UNROLL: usize = 4;

/// The words of one pixel, or one row of a panel.
type Row<I> = [Words<I>; VECTORS];

pub fn panel_width(level: Level) -> usize {
    VECTORS * level.lanes()
}

/// What a word holds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Arithmetic {
    /// Two `i16`s.
    Pairs,
    /// Four bytes, as [`Dot`] takes them.
    Quads,
    /// Two `bf16`s. The sums are floats.
    Bf16,
}

/// Evenly spaced offsets, row by row.
#[derive(Clone, Copy)]
pub struct Grid {
    /// Its rows and columns, of which it has at least one.
    pub sides: [usize; 2],
    pub steps: [usize; 2],
}

impl Grid {
    /// The offset 0 alone.
    pub const POINT: Self = Self {
        sides: [1, 1],
        steps: [0, 0],
    };

    fn last(self) -> usize {
        (self.sides[0] - 1) * self.steps[0] + (self.sides[1] - 1) * self.steps[1]
    }

    /// With `spare` zeros after them.
    fn offsets(self, spare: usize) -> Vec<usize> {
        let [rows, columns] = self.sides;
        let mut offsets = vec![0; rows * columns + spare];
        for (row, line) in offsets.chunks_exact_mut(columns).take(rows).enumerate() {
            let mut offset = row * self.steps[0];
            for place in line {
                *place = offset;
                offset += self.steps[1];
            }
        }
        offsets
    }
}

/// Where the sums of some pixels find their inputs: in runs of words, at the same places from each.
pub struct Windows {
    /// With zeros after the last, for a tile to reach into.
    pixels: Vec<usize>,
    count: usize,
    runs: Vec<usize>,
    /// In a run.
    words: usize,
    /// The bytes up to the end of the last run of the last pixel.
    reach: usize,
}

impl Windows {
    pub fn new(pixels: Grid, runs: Grid, words: usize) -> Self {
        Self {
            pixels: pixels.offsets(MAX_ROWS),
            count: pixels.sides[0] * pixels.sides[1],
            runs: runs.offsets(0),
            words,
            reach: pixels.last() + runs.last() + 4 * words,
        }
    }

    /// Checks that the windows lie within `inputs`, that `panel` has `steps` rows for each run, and
    /// that `sums` has room for a whole tile past the last pixel.
    #[inline(always)]
    fn check(&self, inputs: &[u8], (panel, steps): (&[u32], usize), sums: &[u32], width: usize) {
        assert!(self.reach <= inputs.len() && panel.len() == self.runs.len() * steps * width);
        assert!(sums.len() >= (self.count + MAX_ROWS) * width);
    }

    /// Where the pixels from `first` on start.
    ///
    /// # Safety
    /// [`Self::check`] must have passed for these `inputs`.
    #[inline(always)]
    unsafe fn rows<const ROWS: usize>(&self, inputs: &[u8], first: usize) -> [*const u8; ROWS] {
        let mut rows = [inputs.as_ptr(); ROWS];
        for (row, &pixel) in rows.iter_mut().zip(&self.pixels[first..][..ROWS]) {
            // SAFETY: the caller's promise.
            *row = unsafe { row.add(pixel) };
        }
        rows
    }

    /// Writes a row of `sums` for each pixel. Each input is multiplied by all the channels of `panel`.
    #[inline(always)]
    fn multiply<I: Narrow>(
        &self,
        isa: I,
        dot: impl Fn(Row<I>, Words<I>, Row<I>) -> Row<I> + Copy,
        inputs: &[u8],
        panel: &[u32],
        sums: &mut [u32],
    ) {
        let width = VECTORS * I::LANES;
        self.check(inputs, (panel, self.words), sums, width);
        let count = self.count;
        // Each tile fetches its share of the next panel, which lies right after this one.
        let tiles = count.div_ceil(next_height::<I>(count));
        let advance = UNROLL * width / tiles;
        let mut ahead = panel.as_ptr_range().end;
        let mut first = 0;
        while first < count {
            let height = next_height::<I>(count - first);
            with_rows!(I, height, ROWS => {
                // SAFETY: they were checked above.
                let rows = unsafe { self.rows::<ROWS>(inputs, first) };
                let mut tile = [[isa.words(0); VECTORS]; ROWS];
                let mut weights = panel.as_ptr();
                for &run in &self.runs {
                    let mut at = run;
                    for _ in 0..self.words / UNROLL {
                        prefetch(ahead);
                        prefetch(ahead.wrapping_add(advance / 2));
                        ahead = ahead.wrapping_add(advance);
                        for _ in 0..UNROLL {
                            // SAFETY: `check` covers every word of every run.
                            unsafe { add_step(isa, dot, &mut tile, rows, &mut at, &mut weights) };
                        }
                    }
                    for _ in 0..self.words % UNROLL {
                        // SAFETY: as above.
                        unsafe { add_step(isa, dot, &mut tile, rows, &mut at, &mut weights) };
                    }
                }
                store(isa, tile, &mut sums[first * width..]);
            });
            first += height;
        }
    }

    /// As [`Self::multiply`], but each channel has inputs of its own: a run is one word for each
    /// channel of the panel.
    #[inline(always)]
    fn multiply_channelwise<I: Narrow>(
        &self,
        isa: I,
        dot: impl Fn(Words<I>, Words<I>, Words<I>) -> Words<I>,
        inputs: &[u32],
        panel: &[u32],
        sums: &mut [u32],
    ) {
        let width = VECTORS * I::LANES;
        let inputs = bytemuck::cast_slice(inputs);
        self.check(inputs, (panel, 1), sums, width);
        assert_eq!(self.words, width);
        const ROWS: usize = 4;
        for first in (0..self.count).step_by(ROWS) {
            // SAFETY: they were checked above.
            let rows = unsafe { self.rows::<ROWS>(inputs, first) };
            let mut tile = [[isa.words(0); VECTORS]; ROWS];
            for (&run, weights) in self.runs.iter().zip(panel.chunks_exact(width)) {
                for vector in 0..VECTORS {
                    let weights = isa.load_words(&weights[vector * I::LANES..]);
                    for (sums, row) in tile.iter_mut().zip(rows) {
                        // SAFETY: `check` covers every run, and the caller's offsets are whole words.
                        let terms = unsafe {
                            isa.read_words(row.add(run).cast::<u32>().add(vector * I::LANES))
                        };
                        sums[vector] = dot(sums[vector], terms, weights);
                    }
                }
            }
            store(isa, tile, &mut sums[first * width..]);
        }
    }
}

/// Adds the products of the word `at` bytes into each of `rows` with a row of `weights`, and moves
/// on to the next of both.
///
/// # Safety
/// They must all exist.
#[inline(always)]
unsafe fn add_step<I: Narrow, const ROWS: usize>(
    isa: I,
    dot: impl Fn(Row<I>, Words<I>, Row<I>) -> Row<I>,
    tile: &mut [[Words<I>; VECTORS]; ROWS],
    rows: [*const u8; ROWS],
    at: &mut usize,
    weights: &mut *const u32,
) {
    // SAFETY: the caller's promise.
    unsafe {
        let low = isa.read_words(*weights);
        let high = isa.read_words(weights.add(I::LANES));
        for (sums, row) in tile.iter_mut().zip(rows) {
            let terms = isa.words(row.add(*at).cast::<u32>().read_unaligned());
            *sums = dot(*sums, terms, [low, high]);
        }
        *weights = weights.add(VECTORS * I::LANES);
    }
    *at += 4;
}

#[inline(always)]
fn store<I: Narrow, const ROWS: usize>(
    isa: I,
    tile: [[Words<I>; VECTORS]; ROWS],
    sums: &mut [u32],
) {
    let sums = &mut sums[..ROWS * VECTORS * I::LANES];
    for (row, vectors) in tile.into_iter().enumerate() {
        for (vector, words) in vectors.into_iter().enumerate() {
            isa.store_words(words, &mut sums[(row * VECTORS + vector) * I::LANES..]);
        }
    }
}

impl Arithmetic {
    /// The fastest for weights that fit `i8`: bytes, where one instruction multiplies them.
    pub fn for_bytes(level: Level) -> Self {
        match level {
            Level::Portable(_) => Self::Pairs,
            #[cfg(target_arch = "aarch64")]
            Level::Neon(_, None) => Self::Pairs,
            _ if Self::Quads.is_on(level) => Self::Quads,
            _ => Self::Pairs,
        }
    }

    /// Whether the instruction set has it, if only by emulation.
    pub fn is_on(self, level: Level) -> bool {
        self != Self::Quads || dispatch_dot!(level, isa => dot::terms(isa)) == 4
    }

    pub fn term_bytes(self) -> usize {
        if self == Self::Quads { 1 } else { 2 }
    }

    /// In a word.
    pub fn terms(self) -> usize {
        4 / self.term_bytes()
    }

    /// As [`Self::multiply`], for bytes of which each channel has its own.
    pub fn multiply_channelwise(
        self,
        level: Level,
        windows: &Windows,
        inputs: &[u32],
        panel: &[u32],
        sums: &mut [u32],
    ) {
        if self == Self::Quads {
            dispatch_dot!(level, isa => {
                windows.multiply_channelwise(isa, #[inline(always)] |sums, a, b| isa.dot(sums, a, b), inputs, panel, sums);
            })
        } else {
            dispatch!(level, isa => {
                windows.multiply_channelwise(isa, #[inline(always)] |sums, a, b| isa.dot_pairs(sums, a, b), inputs, panel, sums);
            })
        }
    }

    /// Writes a row of `sums` for each pixel of `windows`.
    pub fn multiply(
        self,
        level: Level,
        windows: &Windows,
        inputs: &[u8],
        panel: &[u32],
        sums: &mut [u32],
    ) {
        #[cfg(target_arch = "x86_64")]
        if self == Self::Bf16
            && let Some(isa) = crate::kernel::simd::Bf16Dot::detect(level)
        {
            return dispatch!(@enter isa, {
                windows.multiply(isa, #[inline(always)] |sums, a, b| [isa.dot(sums[0], a, b[0]), isa.dot(sums[1], a, b[1])], inputs, panel, sums);
            });
        }
        match self {
            Self::Pairs => dispatch!(level, isa => {
                windows.multiply(isa, #[inline(always)] |sums, a, b| isa.dot_pairs_twice(sums, a, b), inputs, panel, sums);
            }),
            Self::Quads => {
                dispatch_dot!(level, isa => multiply_quads(isa, windows, inputs, panel, sums))
            }
            // Only tests come here. It is slower than `f32`.
            Self::Bf16 if cfg!(test) => dispatch!(level, isa => {
                windows.multiply(isa, #[inline(always)] |sums, a, b| [0, 1].map(|at| dot_bf16(isa, sums[at], a, b[at])), inputs, panel, sums);
            }),
            Self::Bf16 => unreachable!("the caller has asked `has_bf16`"),
        }
    }
}

#[inline(always)]
fn multiply_quads<I: Dot>(
    isa: I,
    windows: &Windows,
    inputs: &[u8],
    panel: &[u32],
    sums: &mut [u32],
) {
    // This is constant, so no tiles are compiled for the other instruction sets.
    assert!(I::TERMS == 4);
    windows.multiply(
        isa,
        #[inline(always)]
        |sums, a, b| [isa.dot(sums[0], a, b[0]), isa.dot(sums[1], a, b[1])],
        inputs,
        panel,
        sums,
    );
}

/// Whether the CPU multiplies `bf16`s at this level.
pub fn has_bf16(level: Level) -> bool {
    #[cfg(target_arch = "x86_64")]
    return crate::kernel::simd::Bf16Dot::detect(level).is_some();
    #[cfg(not(target_arch = "x86_64"))]
    {
        let _ = level;
        false
    }
}

/// What AVX512-BF16 does in one instruction, but that it keeps subnormal numbers.
#[inline(always)]
fn dot_bf16<I: Narrow>(_: I, sums: Words<I>, a: Words<I>, b: Words<I>) -> Words<I> {
    let floats = I::Vector::from_bits;
    let sums = floats(a & 0xffff_0000).mul_add(floats(b & 0xffff_0000), floats(sums));
    floats(a << 16).mul_add(floats(b << 16), sums).to_bits()
}

/// The bits of the nearest `bf16`, ties to even, in a form that compilers vectorize.
#[inline(always)]
pub fn to_bf16(value: f32) -> u16 {
    let bits = value.to_bits();
    let rounded = bits.wrapping_add(0x7fff + (bits >> 16 & 1));
    (if value.is_nan() {
        bits | 0x40_0000
    } else {
        rounded
    } >> 16) as u16
}
