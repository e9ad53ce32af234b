//! Products of many rows and little depth, as pointwise convolutions are.
//!
//! These take about as long to store their results as to sum them. So the loops of the other products
//! are turned inside out: the weights stay in the cache, and a few rows meet all the panels in turn.
//! The result is then written in order, and its epilogue goes over whole rows. The sums are the same.

use std::array;
use std::ops::Range;
use std::slice::{from_raw_parts, from_raw_parts_mut};

use super::tile::{TILE_ROWS, panel_width};
use super::{PRODUCTS_PER_ELEMENT, even_part};
use crate::kernel::buffer::CACHE_LINE;
use crate::kernel::cpu::l2_cache_bytes;
use crate::kernel::simd::{Isa, Vector, dispatch, prefetch};
use crate::kernel::{Activation, Cpu, Epilogue, Matrix, MatrixMut};

/// Fitted to the `gemm` benchmarks. Fewer rows would wait for weights that nothing has prefetched.
const MAX_DEPTH: usize = 256;
const MIN_ROWS: usize = 96;

/// Floats in a cache line.
const LINE: usize = CACHE_LINE / 4;

/// How many rows ahead of a tile the prefetching is.
const AHEAD: usize = 2 * TILE_ROWS;

pub fn pays(a: Matrix) -> bool {
    a.rows() >= MIN_ROWS && (1..=MAX_DEPTH).contains(&a.columns())
}

/// `out = epilogue(a * b)`, where `a` has dense rows and `b` is packed.
pub fn multiply(cpu: &Cpu, a: Matrix, b: &[f32], out: MatrixMut, epilogue: &Epilogue) {
    let depth = a.columns();
    let width = panel_width(cpu.level());
    let block_columns = even_part(out.columns(), l2_cache_bytes() / 4 / (4 * depth), width);
    let across = out.columns().div_ceil(block_columns);
    let tiles = a.rows().div_ceil(TILE_ROWS);
    let tile_work = TILE_ROWS * block_columns * (depth / PRODUCTS_PER_ELEMENT + 1);
    let block_tiles = cpu.grain(tiles * across, tile_work).min(tiles);
    let block_rows = even_part(a.rows(), block_tiles * TILE_ROWS, TILE_ROWS);
    cpu.tiles(out, (block_rows, block_columns), |row, column, out| {
        let block = Block {
            a: a.part(row..row + out.rows(), 0..depth),
            b: &b[column * depth..],
            epilogue: epilogue.starting_at(row, column),
        };
        dispatch!(cpu.level(), isa => block.compute(isa, out));
    });
}

struct Block<'a> {
    a: Matrix<'a>,
    b: &'a [f32],
    epilogue: Epilogue<'a>,
}

/// Where the rows of a tile start in each matrix. Past the last row, that one is repeated.
struct Rows {
    a: [*const f32; TILE_ROWS],
    out: [*mut f32; TILE_ROWS],
    residual: Option<[*const f32; TILE_ROWS]>,
}

impl Block<'_> {
    #[inline(always)]
    fn compute<I: Isa>(&self, isa: I, mut out: MatrixMut) {
        let Epilogue {
            bias,
            residual,
            activation,
            rest,
        } = self.epilogue;
        let width = I::REGISTERS / 8 * I::LANES;
        let count = out.rows();
        let columns = out.columns();
        assert!(self.a.rows() == count && self.a.has_dense_rows());
        assert!(self.b.len() >= self.a.columns() * columns.next_multiple_of(width));
        assert!(bias.is_none_or(|bias| bias.len() >= columns));
        assert!(residual.is_none_or(|terms| {
            terms.rows() >= count && terms.columns() >= columns && terms.has_dense_rows()
        }));
        let share = self
            .a
            .columns()
            .div_ceil(columns.div_ceil(width))
            .next_multiple_of(LINE);
        for top in (0..count).step_by(TILE_ROWS) {
            let numbers: [usize; TILE_ROWS] = array::from_fn(|row| (top + row).min(count - 1));
            let starts = |start: *const f32, stride: usize| {
                numbers.map(|row| start.wrapping_add(row * stride))
            };
            let rows = Rows {
                a: starts(self.a.as_ptr(), self.a.row_stride()),
                out: starts(out.as_mut_ptr(), out.row_stride()).map(<*const f32>::cast_mut),
                residual: residual.map(|terms| starts(terms.as_ptr(), terms.row_stride())),
            };
            for left in (0..columns).step_by(width) {
                let len = width.min(columns - left);
                self.prefetch(
                    &rows,
                    out.row_stride(),
                    left..left + len,
                    left / width * share..(left / width + 1) * share,
                );
                // SAFETY: the assertions above cover these rows and columns.
                unsafe {
                    match len.div_ceil(I::LANES) {
                        1 => self.tile::<I, 1>(isa, &rows, left, len),
                        3 if const { I::REGISTERS == 32 } => {
                            self.tile::<I, 3>(isa, &rows, left, len)
                        }
                        4 if const { I::REGISTERS == 32 } => {
                            self.tile::<I, 4>(isa, &rows, left, len)
                        }
                        _ => self.tile::<I, 2>(isa, &rows, left, len),
                    }
                }
            }
            let finished = &mut out.part(top..count.min(top + TILE_ROWS), 0..columns);
            if activation != Activation::Identity {
                activation.apply(isa, finished);
            }
            if !rest.is_empty() {
                rest.starting_at(top, 0).apply(isa, finished);
            }
        }
    }

    /// Prefetches these `columns` of the result and of the residual, and these `steps` of `a`, for a
    /// later tile. The CPU does not see that the rows of large images follow one another.
    #[inline(always)]
    fn prefetch(&self, rows: &Rows, out_stride: usize, columns: Range<usize>, steps: Range<usize>) {
        let fetch = |first: *const f32, stride: usize, range: Range<usize>| {
            let mut at = range.start;
            while at < range.end {
                for row in AHEAD..AHEAD + TILE_ROWS {
                    prefetch(first.wrapping_add(row * stride + at));
                }
                at += LINE;
            }
        };
        fetch(
            rows.a[0],
            self.a.row_stride(),
            steps.start..steps.end.min(self.a.columns()),
        );
        fetch(rows.out[0], out_stride, columns.clone());
        if let (Some(residual), Some(terms)) = (rows.residual, self.epilogue.residual) {
            fetch(residual[0], terms.row_stride(), columns);
        }
    }

    /// Stores the sums, with the bias and the residual, in `len` columns from `left` on.
    ///
    /// # Safety
    /// The rows must have those columns, which lie in one panel and take `VECTORS` vectors.
    #[inline(always)]
    unsafe fn tile<I: Isa, const VECTORS: usize>(
        &self,
        isa: I,
        rows: &Rows,
        left: usize,
        len: usize,
    ) {
        let width = I::REGISTERS / 8 * I::LANES;
        let depth = self.a.columns();
        let a = rows.a;
        let mut sums = [[isa.splat(0.0); VECTORS]; TILE_ROWS];
        // SAFETY: the caller's promise, and `step` stays below the depth.
        unsafe {
            let panel = self.b.as_ptr().add(left * depth);
            macro_rules! add_step {
                ($step:expr) => {
                    let mut weights = [isa.splat(0.0); VECTORS];
                    for (vector, weights) in weights.iter_mut().enumerate() {
                        *weights = isa.read(panel.add($step * width + vector * I::LANES));
                    }
                    for row in 0..TILE_ROWS {
                        let input = isa.splat(*a[row].add($step));
                        for (sum, weights) in sums[row].iter_mut().zip(weights) {
                            *sum = input.mul_add(weights, *sum);
                        }
                    }
                };
            }
            for pair in 0..depth / 2 {
                add_step!(2 * pair);
                add_step!(2 * pair + 1);
            }
            if depth % 2 == 1 {
                add_step!(depth - 1);
            }
            if len == VECTORS * I::LANES {
                self.store(isa, sums, rows, left, VECTORS * I::LANES);
            } else {
                isa.enter(
                    #[inline(always)]
                    move || self.store(isa, sums, rows, left, len),
                );
            }
        }
    }

    /// # Safety
    /// As for [`Self::tile`].
    #[inline(always)]
    unsafe fn store<I: Isa, const VECTORS: usize>(
        &self,
        isa: I,
        mut sums: [[I::Vector; VECTORS]; TILE_ROWS],
        rows: &Rows,
        left: usize,
        len: usize,
    ) {
        for vector in 0..VECTORS {
            let column = left + vector * I::LANES;
            let lanes = I::LANES.min(len - vector * I::LANES);
            // SAFETY: the caller's promise.
            unsafe {
                if let Some(bias) = self.epilogue.bias {
                    let bias =
                        isa.load_padded(from_raw_parts(bias.as_ptr().add(column), lanes), 0.0);
                    for sums in &mut sums {
                        sums[vector] += bias;
                    }
                }
                if let Some(residual) = &rows.residual {
                    for (sums, terms) in sums.iter_mut().zip(residual) {
                        sums[vector] +=
                            isa.load_padded(from_raw_parts(terms.add(column), lanes), 0.0);
                    }
                }
                for (sums, out) in sums.iter().zip(rows.out) {
                    isa.store_clipped(sums[vector], from_raw_parts_mut(out.add(column), lanes));
                }
            }
        }
    }
}
