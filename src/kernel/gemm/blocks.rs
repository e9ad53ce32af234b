//! Weights as codes of 4 or 8 bits, with a scale and a zero point for each block of a column.
//!
//! A panel is its blocks, one after another. A block is rows of words, one for each column: the
//! scales, the zero points if they differ, and then the codes, the first in the lowest bits.

use std::ops::Range;

use super::row::with_streams;
use super::tile::{MAX_VECTORS, Strip, Upcoming, panel_width};
use super::{Panels, pack, row};
use crate::kernel::simd::{Narrow, Vector, dispatch};
use crate::kernel::{Buffer, Cpu, Level, with_scratch};

/// The greatest input whose products with whole codes are summed before they are scaled.
const MAX_FACTORED: f32 = 1e30;

/// What the codes are less.
#[derive(Clone, Copy)]
pub enum Zeros<'a> {
    Same(f32),
    /// As `[column][block]`.
    Each(&'a [f32]),
}

/// A matrix whose element is `(code - zero) * scale`, or `levels[code] * scale`.
#[derive(Clone, Copy)]
pub struct BlockMatrix<'a> {
    /// Rows and columns. The last block of a column may reach past the rows.
    pub shape: [usize; 2],
    /// Rows in a block: a multiple of [`Blocks::UNIT`].
    pub block: usize,
    /// As `[column][block][code]`.
    pub codes: &'a [u8],
    /// Of a code: 2, 4 or 8.
    pub bits: usize,
    /// Codes in a byte. The first is in the lowest bits or, with `levels`, in the highest.
    pub per_byte: usize,
    pub signed: bool,
    /// As `[column][block]`.
    pub scales: &'a [f32],
    pub zeros: Zeros<'a>,
    /// With these, the zero points are ignored.
    pub levels: Option<[f32; 16]>,
}

impl BlockMatrix<'_> {
    /// What makes the codes unsigned when it is added to them.
    fn offset(&self) -> u32 {
        u32::from(self.signed) << (self.bits - 1)
    }

    /// The codes in `bytes` as one word of unsigned ones, each of `wide` bits.
    #[inline(always)]
    fn word(&self, bytes: &[u8], wide: usize) -> u32 {
        if let (&[a, b, c, d], false) = (bytes, self.signed) {
            let word = u32::from_le_bytes([a, b, c, d]);
            return match self.levels {
                Some(_) => (word >> 4 & 0x0f0f_0f0f) | (word << 4 & 0xf0f0_f0f0),
                None => word,
            };
        }
        let mut word = 0;
        let mut place = 0;
        for &byte in bytes {
            for index in 0..self.per_byte {
                let code = (u32::from(byte) >> (index * self.bits)) + self.offset();
                word |= (code & ((1 << self.bits) - 1)) << place;
                place += wide;
            }
        }
        word
    }
}

/// A [`BlockMatrix`], packed for one instruction set.
pub struct Blocks {
    words: Buffer<u32>,
    rows: usize,
    columns: usize,
    width: usize,
    pub(super) block: usize,
    /// Of a code: 4 or 8.
    pub(super) bits: usize,
    /// The zero point, if all blocks have the same.
    zero: Option<f32>,
    pub(super) levels: Option<[f32; 16]>,
}

impl Blocks {
    /// What the rows of a block are a multiple of.
    pub const UNIT: usize = 16;

    pub fn pack(cpu: &Cpu, matrix: BlockMatrix) -> Self {
        let [rows, columns] = matrix.shape;
        let blocks = rows.div_ceil(matrix.block);
        let block_bytes = matrix.block / matrix.per_byte;
        assert!(matrix.block.is_multiple_of(Self::UNIT) && rows > 0);
        assert_eq!(matrix.codes.len(), columns * blocks * block_bytes);
        assert!(matrix.levels.is_none() || (matrix.bits, matrix.per_byte) == (4, 2));
        let offset = matrix.offset() as f32;
        let mut packed = Self {
            words: Buffer::default(),
            rows,
            columns,
            width: panel_width(cpu.level()),
            block: matrix.block,
            bits: matrix.bits.max(4),
            zero: match matrix.zeros {
                Zeros::Same(zero) => Some(zero + offset),
                Zeros::Each(_) => None,
            },
            levels: matrix.levels,
        };
        let width = packed.width;
        let panel_len = packed.panel_len();
        let header_len = packed.header_len();
        let block_len = packed.block_len();
        let word_bytes = 32 / packed.bits / matrix.per_byte;
        let mut words = Buffer::lasting(columns.div_ceil(width) * panel_len);
        cpu.chunks(&mut words, panel_len, |start, panel| {
            let first = start / panel_len * width;
            for (lane, column) in (first..columns.min(first + width)).enumerate() {
                for block in 0..blocks {
                    let to = &mut panel[block * block_len..][..block_len];
                    let at = column * blocks + block;
                    to[lane] = matrix.scales[at].to_bits();
                    if let Zeros::Each(zeros) = matrix.zeros {
                        to[width + lane] = (zeros[at] + offset).to_bits();
                    }
                    let codes = &matrix.codes[at * block_bytes..][..block_bytes];
                    let mut place = header_len + lane;
                    let mut rest = codes;
                    while let Some((bytes, later)) = rest.split_at_checked(word_bytes) {
                        to[place] = matrix.word(bytes, packed.bits);
                        place += width;
                        rest = later;
                    }
                }
            }
        });
        packed.words = words;
        packed
    }

    /// How much memory it takes.
    pub fn bytes(&self) -> usize {
        size_of_val(&*self.words)
    }

    /// The words of a block before its codes.
    #[inline(always)]
    pub(super) fn header_len(&self) -> usize {
        self.width * if self.zero.is_some() { 1 } else { 2 }
    }

    #[inline(always)]
    pub(super) fn block_len(&self) -> usize {
        self.header_len() + self.block * self.bits / 32 * self.width
    }

    fn panel_len(&self) -> usize {
        self.rows.div_ceil(self.block) * self.block_len()
    }

    /// The panel that starts at `column`.
    pub(super) fn panel(&self, column: usize) -> &[u32] {
        &self.words[column / self.width * self.panel_len()..][..self.panel_len()]
    }

    /// The scales and the zero points of one vector of the columns of `block`.
    #[inline(always)]
    pub(super) fn header<I: Narrow>(&self, isa: I, block: &[u32], vector: usize) -> [I::Vector; 2] {
        let floats: &[f32] = bytemuck::cast_slice(&block[vector * I::LANES..]);
        let zeros = match self.zero {
            Some(zero) => isa.splat(zero),
            None => isa.load(&floats[I::REGISTERS / 8 * I::LANES..]),
        };
        [isa.load(floats), zeros]
    }

    /// Calls `each` with every vector of weights in some rows of a panel: with its row, as the first
    /// of a word and the place in that, and with its place in the row. `rows` are whole words.
    #[inline(always)]
    fn decode<I: Narrow>(
        &self,
        isa: I,
        panel: &[u32],
        rows: Range<usize>,
        each: impl FnMut((usize, usize), usize, I::Vector),
    ) {
        match (self.bits, &self.levels) {
            (_, Some(levels)) => self.decode_by::<I, 4>(
                isa,
                panel,
                rows,
                each,
                #[inline(always)]
                |codes, _| isa.look_up(levels, codes),
            ),
            (4, _) => self.decode_by::<I, 4>(
                isa,
                panel,
                rows,
                each,
                #[inline(always)]
                |codes, zeros| isa.to_floats(codes & 0xf) - zeros,
            ),
            _ => self.decode_by::<I, 8>(
                isa,
                panel,
                rows,
                each,
                #[inline(always)]
                |codes, zeros| isa.to_floats(codes & 0xff) - zeros,
            ),
        }
    }

    /// `level` gives the unscaled weights for the lowest codes of some words, and their zero points.
    #[inline(always)]
    fn decode_by<I: Narrow, const BITS: usize>(
        &self,
        isa: I,
        panel: &[u32],
        rows: Range<usize>,
        mut each: impl FnMut((usize, usize), usize, I::Vector),
        level: impl Fn(crate::kernel::simd::Words<I>, I::Vector) -> I::Vector,
    ) {
        let vectors = I::REGISTERS / 8;
        let width = vectors * I::LANES;
        let per_word = 32 / BITS;
        for index in rows.start / self.block..rows.end.div_ceil(self.block) {
            let block = &panel[index * self.block_len()..][..self.block_len()];
            let top = index * self.block;
            let mut row = rows.start.max(top);
            let end = rows.end.min(top + self.block);
            let codes = &block[self.header_len()..][..(end - top) / per_word * width];
            for words in codes[(row - top) / per_word * width..].chunks_exact(width) {
                for vector in 0..vectors {
                    let [scales, zeros] = self.header(isa, block, vector);
                    let words = isa.load_words(&words[vector * I::LANES..]);
                    for term in 0..per_word {
                        let weights = level(words >> (term * BITS) as u32, zeros) * scales;
                        each((row, term), vector, weights);
                    }
                }
                row += per_word;
            }
        }
    }

    /// Fills `floats` with the rows of `panel` from `first` on.
    #[inline(always)]
    fn widen<I: Narrow>(&self, isa: I, panel: &[u32], first: usize, floats: &mut [f32]) {
        let width = I::REGISTERS / 8 * I::LANES;
        let rows = first..first + floats.len() / width;
        let start = floats.as_mut_ptr();
        self.decode(
            isa,
            panel,
            rows,
            #[inline(always)]
            |(row, term), vector, weights| {
                let place = (row + term - first) * width + vector * I::LANES;
                // SAFETY: `floats` has a row of `width` for each of `rows`.
                unsafe { isa.write(weights, start.add(place)) };
            },
        );
    }

    /// The product of a row with no scale or zero point in the inner loop: for each block it is
    /// `(Σ a·code - zero·Σ a)·scale`. `sums` are those of `a`, which [`shrink`] has prepared.
    #[inline(always)]
    fn multiply_factored<I: Narrow, const BITS: usize>(
        &self,
        isa: I,
        a: &[f32],
        sums: &[f32],
        column: usize,
        out: &mut [f32],
    ) {
        let vectors = I::REGISTERS / 8;
        let width = vectors * I::LANES;
        let per_word = 32 / BITS;
        with_streams!(I, STREAMS => for turn in row::turns::<STREAMS>(out.len().div_ceil(width)) {
            let panels = turn.map(|panel| self.panel(column + panel * width));
            let mut totals = [[isa.splat(0.0); MAX_VECTORS]; STREAMS];
            for (index, (a, &sum)) in a.chunks(self.block).zip(sums).enumerate() {
                for (totals, panel) in totals.iter_mut().zip(panels) {
                    let block = &panel[index * self.block_len()..][..self.block_len()];
                    let codes = block[self.header_len()..].chunks_exact(width);
                    let mut partials = [[isa.splat(0.0); MAX_VECTORS]; 2];
                    for (words, a) in codes.zip(a.chunks_exact(per_word)) {
                        for vector in 0..vectors {
                            let words = isa.load_words(&words[vector * I::LANES..]);
                            for (half, words) in [words, words >> 16].into_iter().enumerate() {
                                let partial = &mut partials[half][vector];
                                for term in 0..per_word / 2 {
                                    let codes =
                                        isa.to_floats(words & (((1 << BITS) - 1) << (term * BITS)));
                                    *partial =
                                        codes.mul_add(a[half * per_word / 2 + term], *partial);
                                }
                            }
                        }
                    }
                    for (vector, total) in totals[..vectors].iter_mut().enumerate() {
                        let [scales, zeros] = self.header(isa, block, vector);
                        let centred =
                            zeros.mul_add(-sum, partials[0][vector] + partials[1][vector]);
                        *total = centred.mul_add(scales, *total);
                    }
                }
            }
            for (totals, panel) in totals.into_iter().zip(turn) {
                row::store_panel(isa, &totals, panel, out);
            }
        });
    }

    /// `a` is whole words long.
    #[inline(always)]
    fn multiply_panels<I: Narrow>(&self, isa: I, a: &[f32], column: usize, out: &mut [f32]) {
        for index in 0..out.len().div_ceil(self.width) {
            // Even and odd rows are summed apart, so that neither waits for the other.
            let mut sums = [[isa.splat(0.0); MAX_VECTORS]; 2];
            let panel = self.panel(column + index * self.width);
            self.decode(
                isa,
                panel,
                0..a.len(),
                #[inline(always)]
                |(row, term), vector, weights| {
                    // SAFETY: the rows are those of `a`.
                    let left = isa.splat(unsafe { *a.as_ptr().add(row + term) });
                    sums[term % 2][vector] = left.mul_add(weights, sums[term % 2][vector]);
                },
            );
            let [mut even, odd] = sums;
            for (even, odd) in even.iter_mut().zip(odd) {
                *even += odd;
            }
            row::store_panel(isa, &even, index, out);
        }
    }
}

/// Divides each element by the place value of its code within half a word, so that the code can be
/// masked out where it lies, with no shift.
fn shrink(a: &mut [f32], bits: usize) {
    let factors: [f32; 4] = std::array::from_fn(|at| 1.0 / (1 << (at * bits % 16)) as f32);
    for values in a.as_chunks_mut::<4>().0 {
        for (value, factor) in values.iter_mut().zip(factors) {
            *value *= factor;
        }
    }
}

impl Panels for Blocks {
    fn shape(&self) -> [usize; 3] {
        [self.rows, self.columns, self.width]
    }

    fn upcoming(&self, row: usize, column: usize) -> Upcoming {
        let start = column / self.width * self.panel_len() + row * self.block_len() / self.block;
        Upcoming {
            start: self.words.as_ptr().wrapping_add(start).cast(),
            row_bytes: (4 * self.block_len()).div_ceil(self.block),
        }
    }

    fn multiply_strip(&self, level: Level, strip: Strip, row: usize, column: usize) {
        assert!(row.is_multiple_of(Self::UNIT));
        let rows = strip.a.columns().next_multiple_of(Self::UNIT);
        with_scratch(rows * self.width, |floats| {
            dispatch!(level, isa => self.widen(isa, self.panel(column), row, floats));
            pack::compute::<f32>(level, strip, floats);
        });
    }

    fn multiply_row(&self, level: Level, a: &[f32], column: usize, out: &mut [f32]) {
        with_scratch(a.len().next_multiple_of(Self::UNIT), |padded| {
            padded[..a.len()].copy_from_slice(a);
            padded[a.len()..].fill(0.0);
            // Factoring would turn an infinity into NaN, and a huge number into an infinity.
            let are_ordinary = a
                .iter()
                .fold(true, |all, value| all & (value.abs() < MAX_FACTORED));
            if self.levels.is_some() || !are_ordinary {
                return dispatch!(level, isa => self.multiply_panels(isa, padded, column, out));
            }
            let sums: Vec<f32> = padded
                .chunks(self.block)
                .map(|block| block.iter().sum())
                .collect();
            shrink(padded, self.bits);
            match self.bits {
                4 => {
                    dispatch!(level, isa => self.multiply_factored::<_, 4>(isa, padded, &sums, column, out))
                }
                _ => {
                    dispatch!(level, isa => self.multiply_factored::<_, 8>(isa, padded, &sums, column, out))
                }
            }
        });
    }
}
