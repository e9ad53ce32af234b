//! Products with 4-bit weights whose left operand is rounded to 8 bits, where a model allows that.
//!
//! Each group of a row gets a scale of its own, and is multiplied by the codes as integers.

use bytemuck::{Pod, Zeroable};

use super::row::{self, with_streams};
use super::tile::MAX_VECTORS;
use super::{Blocks, Panels, gemm_blocks};
use crate::kernel::integer::dot::{Dot, dispatch_dot};
use crate::kernel::simd::{ROUNDER, Vector, dispatch};
use crate::kernel::{Cpu, Epilogue, Matrix, MatrixMut, with_scratch};

/// Elements that share a scale.
const GROUP: usize = 32;

/// Words of codes in a group.
const WORDS: usize = GROUP / 8;

/// Rows in a tile of a product that has several.
const TILE_ROWS: usize = 4;

/// The most rows that meet one panel before the next: they stay in L2.
const BLOCK_ROWS: usize = 64;

/// A group whose largest element is smaller counts as zeros, as the inverse of its scale overflows.
const TINY: f32 = 1e-30;

/// Some elements of a row, as `bytes * scale`.
#[derive(Clone, Copy)]
#[repr(C)]
struct Group {
    /// For each word of codes, the signed bytes that meet its low nibbles, and those of the high ones.
    bytes: [[u32; 2]; WORDS],
    scale: f32,
    /// The sum of the bytes, negated.
    less: f32,
}

// SAFETY: it is words with no padding between them.
unsafe impl Zeroable for Group {}
// SAFETY: as above.
unsafe impl Pod for Group {}

impl Group {
    #[inline(always)]
    fn of(values: &[f32; GROUP]) -> Self {
        // Magnitudes are ordered as their bits, with NaN last, so that it reaches the result.
        let mut top = 0;
        for value in values {
            top = top.max(value.abs().to_bits());
        }
        let top = f32::from_bits(top);
        let inverse = if top > TINY { 127.0 / top } else { 0.0 };
        let mut steps = [0; GROUP];
        let mut sum = 0;
        for (step, value) in steps.iter_mut().zip(values) {
            *step = (value * inverse + ROUNDER).to_bits() as u8;
            sum += i32::from(step.cast_signed());
        }
        let mut bytes = [[0; 2]; WORDS];
        for (bytes, &[a, b, c, d, e, f, g, h]) in bytes.iter_mut().zip(steps.as_chunks().0) {
            *bytes = [
                u32::from_le_bytes([a, c, e, g]),
                u32::from_le_bytes([b, d, f, h]),
            ];
        }
        Self {
            bytes,
            scale: top / 127.0,
            less: -sum as f32,
        }
    }
}

/// As [`gemm_blocks`], with `a` rounded to 8 bits if there is a faster kernel for that.
pub fn gemm_coarsely(cpu: &Cpu, a: Matrix, b: &Blocks, out: MatrixMut, epilogue: &Epilogue) {
    let has_kernel = b.bits == 4 && b.levels.is_none() && b.block.is_multiple_of(GROUP);
    if !has_kernel || !a.has_dense_rows() || a.rows() == 0 {
        return gemm_blocks(cpu, a, b, out, epilogue);
    }
    let level = cpu.level();
    let rows = a.rows();
    let [depth, columns, width] = b.shape();
    assert!(a.columns() == depth && out.rows() == rows && out.columns() == columns);
    assert_eq!(width, super::tile::panel_width(level));
    let stride = depth.div_ceil(GROUP);
    with_scratch(rows * stride, |groups: &mut [Group]| {
        cpu.chunks(groups, cpu.grain(rows, depth) * stride, |offset, groups| {
            for (row, groups) in (offset / stride..).zip(groups.chunks_mut(stride)) {
                dispatch!(level, _isa => round_row(a.row(row), groups));
            }
        });
        if rows == 1 {
            return row::share_out(cpu, b.shape(), out, epilogue, &|column, out| {
                dispatch_dot!(level, isa => multiply_row(isa, groups, b, column, out));
            });
        }
        let height = super::even_part(rows, BLOCK_ROWS, TILE_ROWS);
        let panels = cpu.grain(columns.div_ceil(width), rows * depth / 2).min(16);
        cpu.tiles(out, (height, panels * width), |row, column, mut out| {
            let groups = &groups[row * stride..][..out.rows() * stride];
            dispatch_dot!(level, isa => multiply_rows(isa, groups, b, column, &mut out));
            dispatch!(level, isa => epilogue.starting_at(row, column).apply(isa, &mut out));
        });
    });
}

#[inline(always)]
fn round_row(values: &[f32], groups: &mut [Group]) {
    let (whole, rest) = values.as_chunks();
    for (group, values) in groups.iter_mut().zip(whole) {
        *group = Group::of(values);
    }
    if !rest.is_empty() {
        let mut padded = [0.0; GROUP];
        padded[..rest.len()].copy_from_slice(rest);
        groups[whole.len()] = Group::of(&padded);
    }
}

/// For each group of a column, where its block starts in a panel, and where its codes do.
#[inline(always)]
fn places(b: &Blocks) -> impl Iterator<Item = (usize, usize)> {
    let [.., width] = b.shape();
    let header_len = b.header_len();
    let block_len = b.block_len();
    let mut block = 0;
    let mut codes = header_len;
    std::iter::from_fn(move || {
        let place = (block, codes);
        codes += WORDS * width;
        if codes == block + block_len {
            block = codes;
            codes += header_len;
        }
        Some(place)
    })
}

#[inline(always)]
fn multiply_row<I: Dot>(isa: I, groups: &[Group], b: &Blocks, column: usize, out: &mut [f32]) {
    let [.., width] = b.shape();
    with_streams!(I, STREAMS => for turn in row::turns::<STREAMS>(out.len().div_ceil(width)) {
        let panels = turn.map(|panel| b.panel(column + panel * width));
        let mut sums = [[isa.splat(0.0); MAX_VECTORS]; STREAMS];
        for (group, place) in groups.iter().zip(places(b)) {
            add_groups(isa, &mut sums, [group; STREAMS], b, panels, place);
        }
        for (sums, panel) in sums.into_iter().zip(turn) {
            row::store_panel(isa, &sums, panel, out);
        }
    });
}

#[inline(always)]
fn multiply_rows<I: Dot>(isa: I, groups: &[Group], b: &Blocks, column: usize, out: &mut MatrixMut) {
    let [.., width] = b.shape();
    let rows = out.rows();
    let stride = groups.len() / rows;
    for index in 0..out.columns().div_ceil(width) {
        let panel = b.panel(column + index * width);
        for top in (0..rows).step_by(TILE_ROWS) {
            // A tile that reaches past the last row computes that one again.
            let own: [usize; TILE_ROWS] = std::array::from_fn(|row| (top + row).min(rows - 1));
            let lines = own.map(|row| &groups[row * stride..][..stride]);
            let mut sums = [[isa.splat(0.0); MAX_VECTORS]; TILE_ROWS];
            for (at, place) in (0..stride).zip(places(b)) {
                let groups = lines.map(|line| &line[at]);
                add_groups(isa, &mut sums, groups, b, [panel; TILE_ROWS], place);
            }
            for (sums, row) in sums.into_iter().zip(own) {
                row::store_panel(isa, &sums, index, out.row(row));
            }
        }
    }
}

/// Adds to each of `sums` the product of its group with the codes at a place in its panel. The
/// compiler shares the work on those that are the same. The panels are read in step, a word at a
/// time, as memory delivers interleaved streams the fastest.
#[inline(always)]
fn add_groups<I: Dot, const COUNT: usize>(
    isa: I,
    sums: &mut [[I::Vector; MAX_VECTORS]; COUNT],
    groups: [&Group; COUNT],
    b: &Blocks,
    panels: [&[u32]; COUNT],
    (block, codes): (usize, usize),
) {
    let vectors = I::REGISTERS / 8;
    let width = vectors * I::LANES;
    let mut partials = [[isa.words(0); MAX_VECTORS]; COUNT];
    for word in 0..WORDS {
        for at in 0..COUNT {
            let codes = &panels[at][codes..][..WORDS * width];
            let [even, odd] = groups[at].bytes[word];
            for (vector, partial) in partials[at][..vectors].iter_mut().enumerate() {
                let both = isa.load_words(&codes[word * width + vector * I::LANES..]);
                *partial = isa.dot_codes(*partial, both & 0x0f0f_0f0f, isa.words(even));
                *partial = isa.dot_codes(*partial, (both >> 4) & 0x0f0f_0f0f, isa.words(odd));
            }
        }
    }
    for at in 0..COUNT {
        let block = &panels[at][block..][..2 * width];
        for vector in 0..vectors {
            let [scales, zeros] = b.header(isa, block, vector);
            let total = isa.to_floats(isa.total(partials[at][vector]));
            let centred = zeros.mul_add(groups[at].less, total);
            sums[at][vector] = centred.mul_add(scales * groups[at].scale, sums[at][vector]);
        }
    }
}
