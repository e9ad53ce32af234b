//! Matrix products of floats.
//!
//! The right operand is packed, once if it is a weight; the left is read where it lies. A block of
//! the left operand stays in the second-level cache while the panels of the right pass by it, each
//! fetched from memory during the work on the one before.

mod pack;
mod tile;

use std::ops::DerefMut;

pub use pack::{Packed, packed_len};
use tile::{Strip, TILE_ROWS};

use super::copy::copy_matrix;
use super::cpu::l2_cache_bytes;
use super::simd::dispatch;
use super::{Activation, Cpu, Epilogue, Level, Matrix, MatrixMut, Stages, with_scratch};

/// The most depth that a tile sums before it is stored. Fitted to the `gemm` benchmarks.
const MAX_DEPTH: usize = 1024;

/// The fewest rows that are worth a second pass over the weights, to share them out more evenly.
const MIN_SHARED_ROWS: usize = 96;

/// Multiply-adds that take as long as one element of a simple loop.
const PRODUCTS_PER_ELEMENT: usize = 8;

/// The size of the fewest equal parts of `total` that are no larger than `limit`, in whole `unit`s.
fn even_part(total: usize, limit: usize, unit: usize) -> usize {
    total
        .div_ceil(total.div_ceil(limit.max(unit)).max(1))
        .next_multiple_of(unit)
        .max(unit)
}

/// `out = epilogue(a * b)`.
pub fn gemm(
    cpu: &Cpu,
    a: Matrix,
    b: &Packed<impl DerefMut<Target = [f32]>>,
    out: MatrixMut,
    epilogue: &Epilogue,
) {
    multiply(cpu, a, &b.borrowed(), out, epilogue);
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

fn multiply(cpu: &Cpu, a: Matrix, b: &Packed<&[f32]>, out: MatrixMut, epilogue: &Epilogue) {
    let rows = a.rows();
    let depth = a.columns();
    let columns = b.columns();
    assert!(b.rows() == depth && out.rows() == rows && out.columns() == columns);
    assert_eq!(b.width(), tile::panel_width(cpu.level()));
    if rows == 0 || columns == 0 {
        return;
    }
    if !a.has_dense_rows() {
        return with_scratch(rows * depth, |dense| {
            copy_matrix(cpu.level(), a, MatrixMut::new(dense, rows, depth));
            multiply(cpu, Matrix::new(dense, rows, depth), b, out, epilogue);
        });
    }
    let block_depth = even_part(depth, MAX_DEPTH, 16);
    let mut block_rows = even_part(rows, l2_cache_bytes() / 2 / (4 * block_depth), TILE_ROWS);
    // Threads split the columns first, so that each reads its own part of the weights.
    let panels = columns.div_ceil(b.width());
    let tiles = rows.div_ceil(TILE_ROWS) * panels;
    let tile_work = TILE_ROWS * b.width() * depth / PRODUCTS_PER_ELEMENT;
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
        (block_rows, block_panels * b.width()),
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
    (b, first): (&Packed<&[f32]>, usize),
    block_depth: usize,
    mut out: MatrixMut,
    epilogue: &Epilogue,
) {
    let rows = a.rows();
    let depth = a.columns();
    let columns = out.columns();
    for start in (0..depth.max(1)).step_by(block_depth) {
        let end = depth.min(start + block_depth);
        for left in (0..columns).step_by(b.width()) {
            let right = columns.min(left + b.width());
            let bias = epilogue
                .bias
                .map(|bias| Matrix::strided(&bias[left..], rows, right - left, 0, 1));
            let residual = epilogue
                .residual
                .map(|residual| residual.part(0..rows, left..right));
            let mut strip = Strip {
                a: a.part(0..rows, start..end),
                b: b.starting_at(start, first + left),
                out: out.part(0..rows, left..right),
                accumulate: start > 0,
                addends: [None; 2],
                activation: Activation::Identity,
                rest: Stages::default(),
                upcoming: match (right < columns, end < depth) {
                    (true, _) => b.starting_at(start, first + right),
                    (false, true) => b.starting_at(end, first),
                    (false, false) => b.starting_at(0, first + left + b.width()),
                },
            };
            if start == 0 {
                strip.addends = [bias, residual];
            }
            if end == depth {
                strip.activation = epilogue.activation;
                strip.rest = epilogue.rest.starting_at(0, left);
            }
            dispatch!(level, isa => strip.compute(isa));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kernel::testing::{activate, assert_close, cpus, noise};

    fn plain(a: Matrix, b: Matrix, epilogue: &Epilogue) -> Vec<f32> {
        let element = |index: usize| {
            let row = index / b.columns();
            let column = index % b.columns();
            let products = (0..a.columns()).map(|k| f64::from(a.at(row, k) * b.at(k, column)));
            let bias = epilogue.bias.map_or(0.0, |bias| bias[column]);
            let residual = epilogue
                .residual
                .map_or(0.0, |residual| residual.at(row, column));
            activate(
                epilogue.activation,
                products.sum::<f64>() as f32 + bias + residual,
            )
        };
        (0..a.rows() * b.columns()).map(element).collect()
    }

    #[test]
    fn products_match_the_plain_loop() {
        let mut sizes = vec![
            (0, 3, 4),
            (3, 0, 4),
            (3, 4, 0),
            (1, 1, 1),
            (1, 900, 200),
            (7, 1601, 65),
            (400, 390, 17),
        ];
        for rows in [1, 2, 3, 4, 5, 6, 7, 13] {
            sizes.extend([7, 8, 15, 16, 17, 63, 64, 65].map(|columns| (rows, rows + 2, columns)));
        }
        for (rows, depth, columns) in sizes {
            let a = noise(rows * depth, 1);
            let b = noise(depth * columns, 2);
            let bias = noise(columns, 3);
            let residual = noise(rows * columns, 4);
            let fused = Epilogue {
                bias: Some(&bias),
                residual: Some(Matrix::new(&residual, rows, columns)),
                activation: Activation::Relu,
                ..Epilogue::default()
            };
            let layouts = [
                (
                    Matrix::new(&a, rows, depth),
                    Matrix::new(&b, depth, columns),
                    fused,
                ),
                (
                    Matrix::new(&a, depth, rows).transposed(),
                    Matrix::new(&b, columns, depth).transposed(),
                    Epilogue::default(),
                ),
            ];
            for (a, b, epilogue) in layouts {
                let expected = plain(a, b, &epilogue);
                for cpu in cpus() {
                    let mut out = vec![f32::NAN; rows * columns];
                    matmul(
                        &cpu,
                        a,
                        b,
                        MatrixMut::new(&mut out, rows, columns),
                        &epilogue,
                    );
                    // Up to 1,601 roundings of sums near 10.
                    assert_close(&cpu, &out, &expected, 1e-4, (rows, depth, columns));
                }
            }
        }
    }

    #[test]
    fn parts_packed_side_by_side_multiply_as_one_matrix() {
        let a = noise(5 * 40, 1);
        let b = noise(40 * 100, 2);
        let a = Matrix::new(&a, 5, 40);
        let b = Matrix::new(&b, 40, 100);
        for cpu in cpus() {
            let mut packed = Packed::zeroed(cpu.level(), 40, 100);
            for columns in [70..100, 0..3, 3..70] {
                for rows in [33..40, 0..33] {
                    packed.fill(
                        &cpu,
                        (rows.start, columns.start),
                        b.part(rows, columns.clone()),
                    );
                }
            }
            let mut out = vec![0.0; 500];
            gemm(
                &cpu,
                a,
                &packed,
                MatrixMut::new(&mut out, 5, 100),
                &Epilogue::default(),
            );
            assert_close(
                &cpu,
                &out,
                &plain(a, b, &Epilogue::default()),
                1e-5,
                "parts",
            );
        }
    }
}
