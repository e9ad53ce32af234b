//! Products of byte matrices, exact in 32 bits, and the quantization that feeds them.
//!
//! The inner loop multiplies inputs of one sign by signed weights. Other signs are brought to those by
//! flipping the top bit, which only moves the zero point, and zero points are taken off at the end:
//! `Σ(a - p)(b - q) = Σab - p·Σ(b - q) - q·Σa`.

pub(super) mod dot;
mod pool;
mod quantize;
#[cfg(test)]
mod tests;

use dot::{Dot, dispatch_dot};
pub use pool::max_pool;
pub use quantize::{Quantization, Quantized, add, dequantize, quantize, requantize};

use super::conv::tile::{self, VECTORS, with_rows};
use super::cpu::Disjoint;
use super::simd::{MAX_LANES, Vector, dispatch, prefetch};
use super::{Buffer, Cpu, Epilogue, MatrixMut, with_scratch};

/// The most rows that meet one panel before the next: they stay in L2.
const BLOCK_ROWS: usize = 72;

/// The most columns of a block: it is finished while it is still in L2.
const BLOCK_COLUMNS: usize = 256;

/// A dense row-major matrix of bytes.
#[derive(Clone, Copy)]
pub struct ByteMatrix<'a> {
    /// The elements.
    pub values: &'a [u8],
    /// How many rows and columns.
    pub shape: [usize; 2],
    /// Whether the elements and zero points are really `i8`.
    pub signed: bool,
    /// What stands for zero: one value, or one for each row of inputs or column of weights.
    pub zero_points: &'a [u8],
}

impl ByteMatrix<'_> {
    pub(super) fn zero_point(&self, line: usize) -> u8 {
        self.zero_points[if self.zero_points.len() == 1 { 0 } else { line }]
    }
}

/// The right operand of a product, packed for one instruction set.
pub struct ByteWeights {
    /// Signed, as `[panel][word of the depth][column][term]`.
    values: Buffer<u8>,
    depth: usize,
    width: usize,
    /// For each column.
    zero_points: Vec<i32>,
    /// For each column, of the weights less their zero point.
    sums: Vec<i32>,
}

impl ByteWeights {
    /// Packs `weights`.
    pub fn pack(cpu: &Cpu, weights: ByteMatrix) -> Self {
        let [depth, columns] = weights.shape;
        assert_eq!(weights.values.len(), depth * columns);
        let flip = if weights.signed { 0 } else { 0x80 };
        let signed = |byte: u8| i32::from((byte ^ flip).cast_signed());
        let terms = dispatch_dot!(cpu.level(), isa => dot::terms(isa));
        let width = VECTORS * cpu.level().lanes();
        let panel_len = depth.next_multiple_of(terms) * width;
        let mut values = Buffer::lasting(columns.div_ceil(width) * panel_len);
        cpu.chunks(&mut values, panel_len, |offset, panel| {
            dispatch_dot!(cpu.level(), isa => pack_panel(isa, &weights, offset / panel_len * width, panel));
        });
        let zero_points: Vec<_> = (0..columns)
            .map(|column| signed(weights.zero_point(column)))
            .collect();
        let mut sums: Vec<_> = zero_points
            .iter()
            .map(|point| point.wrapping_mul(-(depth as i32)))
            .collect();
        for row in weights.values.chunks_exact(columns.max(1)) {
            for (sum, &weight) in sums.iter_mut().zip(row) {
                *sum = sum.wrapping_add(signed(weight));
            }
        }
        Self {
            values,
            depth,
            width,
            zero_points,
            sums,
        }
    }
}

/// Packs the columns from `first` on.
#[inline(always)]
fn pack_panel<I: Dot>(_: I, weights: &ByteMatrix, first: usize, panel: &mut [u8]) {
    let [depth, columns] = weights.shape;
    let width = VECTORS * I::LANES;
    let flip = if weights.signed { 0 } else { 0x80 };
    let mut rows = [[0; VECTORS * MAX_LANES]; 4];
    for (word, packed) in panel.chunks_exact_mut(I::TERMS * width).enumerate() {
        for (term, row) in rows[..I::TERMS].iter_mut().enumerate() {
            // The inputs that meet a row past the last are zero, so any row will do there.
            let start = (word * I::TERMS + term).min(depth - 1) * columns;
            match &weights.values[start + first..start + columns] {
                rest if rest.len() < width => row[..rest.len()].copy_from_slice(rest),
                rest => row[..width].copy_from_slice(&rest[..width]),
            }
        }
        for column in 0..width {
            for term in 0..I::TERMS {
                packed[column * I::TERMS + term] = rows[term][column] ^ flip;
            }
        }
    }
}

/// The product of `inputs` and `weights`, each less its zero points. Sums wrap.
pub fn multiply(cpu: &Cpu, inputs: ByteMatrix, weights: &ByteWeights, out: &mut [i32]) {
    let bits = bytemuck::cast_slice_mut(out);
    product(cpu, inputs, weights, bits, &|_, _, _| {});
}

/// As [`multiply`], then converted to floats, multiplied by `scales`, which has one for each
/// column, and finished by `epilogue`. With `bytes`, each block is also quantized into those.
pub fn multiply_scaled(
    cpu: &Cpu,
    inputs: ByteMatrix,
    weights: &ByteWeights,
    (scales, epilogue): (&[f32], Epilogue),
    out: &mut [f32],
    bytes: Option<(Quantization, &mut [u8])>,
) {
    let columns = weights.sums.len();
    assert_eq!(scales.len(), columns);
    let bytes = bytes.map(|(quantization, bytes)| (quantization, Disjoint::new(bytes)));
    let finish = |first_row: usize, first_column: usize, block: &mut MatrixMut| {
        dispatch!(cpu.level(), isa => {
            for row in 0..block.rows() {
                for (value, scale) in block.row(row).iter_mut().zip(&scales[first_column..]) {
                    *value = value.to_bits().cast_signed() as f32 * scale;
                }
            }
            epilogue.starting_at(first_row, first_column).apply(isa, block);
            if let Some((quantization, bytes)) = &bytes {
                for row in 0..block.rows() {
                    let start = (first_row + row) * columns + first_column;
                    // SAFETY: blocks do not overlap, and each is finished once.
                    let bytes = unsafe { bytes.slice(start..start + block.columns()) };
                    quantization.convert(isa, block.row(row), bytes);
                }
            }
        });
    };
    product(cpu, inputs, weights, out, &finish);
}

/// Writes the bits of integer sums to `out`, and hands each block to `finish` with its position.
fn product(
    cpu: &Cpu,
    inputs: ByteMatrix,
    weights: &ByteWeights,
    out: &mut [f32],
    finish: &(dyn Fn(usize, usize, &mut MatrixMut) + Sync),
) {
    let [rows, depth] = inputs.shape;
    let columns = weights.sums.len();
    let level = cpu.level();
    assert_eq!(
        (inputs.values.len(), depth, out.len()),
        (rows * depth, weights.depth, rows * columns)
    );
    assert_eq!(weights.width, VECTORS * level.lanes());
    if out.is_empty() {
        return;
    }
    let stride = depth.div_ceil(dispatch_dot!(level, isa => dot::terms(isa))) + ROW_TRAILER;
    with_scratch(rows * stride, |packed: &mut [u32]| {
        cpu.chunks(
            packed,
            cpu.grain(rows, depth / 4) * stride,
            |offset, packed| {
                for (row, packed) in (offset / stride..).zip(packed.chunks_exact_mut(stride)) {
                    dispatch_dot!(level, isa => pack_row(isa, &inputs, row, packed));
                }
            },
        );
        let height = rows.div_ceil(rows.div_ceil(BLOCK_ROWS));
        let panels = cpu.grain(columns.div_ceil(weights.width), rows * depth / 2);
        let width = (panels * weights.width).min(BLOCK_COLUMNS);
        cpu.tiles(MatrixMut::new(out, rows, columns), (height, width), |row, column, mut block| {
            let packed = &packed[row * stride..][..block.rows() * stride];
            dispatch_dot!(level, isa => multiply_block(isa, packed, stride, weights, column, &mut block));
            finish(row, column, &mut block);
        });
    });
}

/// Words after each packed row of inputs: its sum and its zero point.
const ROW_TRAILER: usize = 2;

/// Packs one row of `inputs` as terms, padded with zeros to whole words, and its trailer.
#[inline(always)]
fn pack_row<I: Dot>(_: I, inputs: &ByteMatrix, row: usize, packed: &mut [u32]) {
    let flip = if inputs.signed == I::SIGNED_INPUTS {
        0
    } else {
        0x80
    };
    let number = |byte: u8| {
        if I::SIGNED_INPUTS {
            i32::from((byte ^ flip).cast_signed()).cast_unsigned()
        } else {
            u32::from(byte ^ flip)
        }
    };
    let values = &inputs.values[row * inputs.shape[1]..][..inputs.shape[1]];
    let (words, trailer) = packed.split_at_mut(packed.len() - ROW_TRAILER);
    if let Some(last) = words.last_mut() {
        *last = 0;
    }
    if I::TERMS == 2 {
        let terms: &mut [u16] = bytemuck::cast_slice_mut(words);
        for (term, value) in terms.iter_mut().zip(values) {
            *term = (value ^ flip).into();
        }
    } else {
        let terms: &mut [u8] = bytemuck::cast_slice_mut(words);
        for (term, value) in terms.iter_mut().zip(values) {
            *term = value ^ flip;
        }
        for word in words.iter_mut() {
            *word = u32::from_le(*word);
        }
    }
    trailer[0] = values
        .iter()
        .fold(0, |sum: u32, &value| sum.wrapping_add(number(value)));
    trailer[1] = number(inputs.zero_point(row));
}

/// Fills `block`, which starts at `column`, from its rows of `packed` inputs.
#[inline(always)]
fn multiply_block<I: Dot>(
    isa: I,
    packed: &[u32],
    stride: usize,
    weights: &ByteWeights,
    column: usize,
    block: &mut MatrixMut,
) {
    let width = VECTORS * I::LANES;
    let words = stride - ROW_TRAILER;
    let rows = block.rows();
    let columns = block.columns();
    let panel_len = words * I::TERMS * width;
    for first in (0..columns).step_by(width) {
        let panel = &weights.values[(column + first) / width * panel_len..][..panel_len];
        let mut row = 0;
        while row < rows {
            let height = tile::next_height::<I>(rows - row);
            let inputs = &packed[row * stride..][..height * stride];
            let mut out = block.part(row..row + height, first..columns.min(first + width));
            with_rows!(I, height, ROWS => isa.enter(#[inline(always)] || multiply_tile::<I, ROWS>(isa, inputs, stride, panel, &mut out)));
            row += height;
        }
    }
    // Takes off the zero points, by the identity at the top of this file.
    let zero_points = &weights.zero_points[column..];
    let sums = &weights.sums[column..];
    for (row, packed) in packed.chunks_exact(stride).enumerate() {
        let row_sum = packed[words].cast_signed();
        let row_point = packed[words + 1].cast_signed();
        let values: &mut [i32] = bytemuck::cast_slice_mut(block.row(row));
        for ((value, point), sum) in values.iter_mut().zip(zero_points).zip(sums) {
            *value = value
                .wrapping_sub(row_point.wrapping_mul(*sum))
                .wrapping_sub(point.wrapping_mul(row_sum));
        }
    }
}

/// Writes to `out` the bits of the plain sums of at most `ROWS` rows and one panel.
#[inline(always)]
fn multiply_tile<I: Dot, const ROWS: usize>(
    isa: I,
    inputs: &[u32],
    stride: usize,
    panel: &[u8],
    out: &mut MatrixMut,
) {
    let words = stride - ROW_TRAILER;
    let half = I::TERMS * I::LANES;
    assert_eq!(panel.len(), words * VECTORS * half);
    let mut rows = [inputs.as_ptr(); ROWS];
    for (index, row) in rows.iter_mut().enumerate() {
        *row = inputs[index.min(out.rows() - 1) * stride..][..words].as_ptr();
    }
    let mut sums = [[isa.words(0); VECTORS]; ROWS];
    for word in 0..words {
        // SAFETY: each row was sliced to `words`, and the panel's length was checked.
        unsafe {
            let weights = panel.as_ptr().add(word * VECTORS * half);
            prefetch(weights.wrapping_add(PREFETCH_DISTANCE));
            let low = isa.weights(weights);
            let high = isa.weights(weights.add(half));
            for row in 0..ROWS {
                let inputs = isa.words(*rows[row].add(word));
                sums[row] = [
                    isa.dot(sums[row][0], inputs, low),
                    isa.dot(sums[row][1], inputs, high),
                ];
            }
        }
    }
    for (row, [low, high]) in sums.into_iter().enumerate() {
        if row < out.rows() {
            let values = out.row(row);
            isa.store_clipped(I::Vector::from_bits(low), values);
            if values.len() > I::LANES {
                isa.store_clipped(I::Vector::from_bits(high), &mut values[I::LANES..]);
            }
        }
    }
}

/// Bytes of weights between a prefetch and its use: about the latency of main memory.
const PREFETCH_DISTANCE: usize = 2048;
