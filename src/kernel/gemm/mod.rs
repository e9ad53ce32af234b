//! Matrix products of floats.
//!
//! The right operand is packed, once if it is a weight; the left is read where it lies. A block of
//! the left operand stays in the second-level cache while the panels of the right pass by it, each
//! fetched from memory during the work on the one before. Weights may be packed as `halves` or as
//! `blocks` of codes, which are widened as they are read. A lone `row` is bound by memory alone, and
//! a `shallow` product by its stores.

mod blocks;
mod coarse;
mod halves;
mod pack;
mod row;
mod shallow;
#[cfg(test)]
mod tests;
mod tile;

use std::ops::Deref;

pub use blocks::{BlockMatrix, Blocks, Zeros};
pub use coarse::gemm_coarsely;
pub use halves::{Element, Stored, StoredAs, Weights};
pub use pack::{Packed, packed_len};
use tile::{Strip, TILE_ROWS, Upcoming};

use super::copy::copy_matrix;
use super::cpu::l2_cache_bytes;
use super::{Activation, Cpu, Epilogue, Level, Matrix, MatrixMut, Stages, with_scratch};

/// The most depth that a tile sums before it is stored. Fitted to the `gemm` benchmarks.
const MAX_DEPTH: usize = 1024;

/// The fewest rows that are worth a second pass over the weights, to share them out more evenly.
const MIN_SHARED_ROWS: usize = 96;

/// Multiply-adds that take as long as one element of a simple loop.
const PRODUCTS_PER_ELEMENT: usize = 8;

/// The size of the fewest equal parts of `total` that are no larger than `limit`, in whole `unit`s.
pub(super) fn even_part(total: usize, limit: usize, unit: usize) -> usize {
    total
        .div_ceil(total.div_ceil(limit.max(unit)).max(1))
        .next_multiple_of(unit)
        .max(unit)
}

/// A right operand in some format. A column that is passed to it is the first of a panel.
trait Panels: Sync {
    /// How many rows and columns it has, and how many columns a panel.
    fn shape(&self) -> [usize; 3];

    /// All the panels, if they are of `f32`.
    fn as_floats(&self) -> Option<&[f32]> {
        None
    }

    /// Where a panel goes on from `row`.
    fn upcoming(&self, row: usize, column: usize) -> Upcoming;

    /// Computes `strip` with one panel, from `row` on.
    fn multiply_strip(&self, level: Level, strip: Strip, row: usize, column: usize);

    /// Fills `out` with the product of the row `a` and the columns from `column` on.
    fn multiply_row(&self, level: Level, a: &[f32], column: usize, out: &mut [f32]);
}

/// `out = epilogue(a * b)`.
pub fn gemm<E: Element>(
    cpu: &Cpu,
    a: Matrix,
    b: &Packed<impl Deref<Target = [E]> + Sync>,
    out: MatrixMut,
    epilogue: &Epilogue,
) {
    multiply(cpu, a, b, out, epilogue);
}

/// [`gemm`] for a right operand of codes.
pub fn gemm_blocks(cpu: &Cpu, a: Matrix, b: &Blocks, out: MatrixMut, epilogue: &Epilogue) {
    multiply(cpu, a, b, out, epilogue);
}

/// [`gemm`] for a right operand that changes from call to call.
pub fn matmul(cpu: &Cpu, a: Matrix, b: Matrix, out: MatrixMut, epilogue: &Epilogue) {
    with_scratch(packed_len(cpu.level(), b.rows(), b.columns()), |scratch| {
        gemm(cpu, a, &Packed::within(cpu, b, scratch), out, epilogue);
    });
}

/// Fills `out` with one product after another, of the operands that `operands` gives for each index.
pub fn matmul_batch<'a>(
    cpu: &Cpu,
    (rows, depth, columns): (usize, usize, usize),
    operands: &(dyn Fn(usize) -> (Matrix<'a>, Matrix<'a>) + Sync),
    out: &mut [f32],
) {
    let size = rows * columns;
    if size == 0 {
        return;
    }
    let each = |cpu: &Cpu, offset: usize, out: &mut [f32]| {
        for (index, out) in out.chunks_mut(size).enumerate() {
            let (a, b) = operands(offset / size + index);
            matmul(
                cpu,
                a,
                b,
                MatrixMut::new(out, rows, columns),
                &Epilogue::default(),
            );
        }
    };
    let count = out.len() / size;
    if count < 2 * cpu.threads() {
        return each(cpu, 0, out);
    }
    let grain = cpu.grain(
        count,
        size * depth / PRODUCTS_PER_ELEMENT + size + depth * columns,
    );
    cpu.chunks(out, grain * size, |offset, out| {
        each(&cpu.alone(), offset, out)
    });
}

fn multiply(cpu: &Cpu, a: Matrix, b: &dyn Panels, out: MatrixMut, epilogue: &Epilogue) {
    let rows = a.rows();
    let [depth, columns, width] = b.shape();
    assert!(a.columns() == depth && out.rows() == rows && out.columns() == columns);
    assert_eq!(width, tile::panel_width(cpu.level()));
    if rows == 0 || columns == 0 {
        return;
    }
    if !a.has_dense_rows() {
        return with_scratch(rows * depth, |dense| {
            copy_matrix(cpu.level(), a, MatrixMut::new(dense, rows, depth));
            multiply(cpu, Matrix::new(dense, rows, depth), b, out, epilogue);
        });
    }
    if rows == 1 {
        return row::share_out(cpu, b.shape(), out, epilogue, &|column, out| {
            b.multiply_row(cpu.level(), a.row(0), column, out);
        });
    }
    if shallow::pays(a)
        && let Some(b) = b.as_floats()
    {
        return shallow::multiply(cpu, a, b, out, epilogue);
    }
    let block_depth = even_part(depth, MAX_DEPTH, 16);
    let mut block_rows = even_part(rows, l2_cache_bytes() / 2 / (4 * block_depth), TILE_ROWS);
    // Threads split the columns first, so that each reads its own part of the weights.
    let panels = columns.div_ceil(width);
    let tiles = rows.div_ceil(TILE_ROWS) * panels;
    let tile_work = TILE_ROWS * width * depth / PRODUCTS_PER_ELEMENT;
    let tasks = tiles.div_ceil(cpu.grain(tiles, tile_work));
    let down = rows.div_ceil(block_rows);
    let mut block_panels = panels.div_ceil(tasks.div_ceil(down));
    if tasks > 1 {
        block_panels = cpu.balanced((down, panels), block_panels);
    }
    let across = panels.div_ceil(block_panels);
    let splits_rows = rows >= MIN_SHARED_ROWS || across < cpu.threads();
    if across * down < tasks && block_panels == 1 && splits_rows {
        block_rows = rows
            .div_ceil(tasks.div_ceil(across))
            .next_multiple_of(TILE_ROWS);
    }
    cpu.tiles(
        out,
        (block_rows, block_panels * width),
        |row, column, out| {
            let a = a.part(row..row + out.rows(), 0..depth);
            let epilogue = epilogue.starting_at(row, column);
            multiply_block(cpu.level(), a, (b, column), block_depth, out, &epilogue);
        },
    );
}

/// Multiplies `a` by the columns of `b` from `first` on.
fn multiply_block(
    level: Level,
    a: Matrix,
    (b, first): (&dyn Panels, usize),
    block_depth: usize,
    mut out: MatrixMut,
    epilogue: &Epilogue,
) {
    let rows = a.rows();
    let depth = a.columns();
    let columns = out.columns();
    let [.., width] = b.shape();
    for start in (0..depth.max(1)).step_by(block_depth) {
        let end = depth.min(start + block_depth);
        for left in (0..columns).step_by(width) {
            let right = columns.min(left + width);
            let bias = epilogue
                .bias
                .map(|bias| Matrix::strided(&bias[left..], rows, right - left, 0, 1));
            let residual = epilogue
                .residual
                .map(|residual| residual.part(0..rows, left..right));
            let mut strip = Strip {
                a: a.part(0..rows, start..end),
                out: out.part(0..rows, left..right),
                accumulate: start > 0,
                addends: [None; 2],
                activation: Activation::Identity,
                rest: Stages::default(),
                upcoming: match (right < columns, end < depth) {
                    (true, _) => b.upcoming(start, first + right),
                    (false, true) => b.upcoming(end, first),
                    (false, false) => b.upcoming(0, first + left + width),
                },
            };
            if start == 0 {
                strip.addends = [bias, residual];
            }
            if end == depth {
                strip.activation = epilogue.activation;
                strip.rest = epilogue.rest.starting_at(0, left);
            }
            b.multiply_strip(level, strip, start, first + left);
        }
    }
}
