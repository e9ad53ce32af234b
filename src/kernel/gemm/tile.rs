//! The inner loop of a product: a tile of sums that stay in registers.

use std::array;

use super::Element;
use crate::kernel::buffer::CACHE_LINE;
use crate::kernel::simd::{Isa, MAX_LANES, Narrow, Vector, prefetch};
use crate::kernel::{Activation, Level, Matrix, MatrixMut, Stages};

/// Rows in a full tile. With 2 vectors across, it takes 15 of 16 registers; with 4, 29 of 32.
pub const TILE_ROWS: usize = 6;

/// Steps of depth in one turn of the inner loop.
const UNROLL: usize = 4;

/// The most vectors across a panel, and the most columns.
pub const MAX_VECTORS: usize = 4;
pub const MAX_WIDTH: usize = MAX_VECTORS * MAX_LANES;

/// Columns in a full tile.
pub fn panel_width(level: Level) -> usize {
    level.registers() / 8 * level.lanes()
}

/// One panel's worth of a product: `out = rest(activation(a * b + addends))`.
pub struct Strip<'a> {
    /// Has dense rows.
    pub a: Matrix<'a>,
    /// At most a panel wide.
    pub out: MatrixMut<'a>,
    /// Whether what `out` holds is an addend too.
    pub accumulate: bool,
    /// Each has dense rows and covers `out`.
    pub addends: [Option<Matrix<'a>>; 2],
    pub activation: Activation,
    pub rest: Stages<'a>,
    /// The `b` of the next strip. It is fetched a little at a time while this one is computed, as
    /// weights come from main memory.
    pub upcoming: Upcoming,
}

/// Rows of a panel to prefetch. They need not exist.
#[derive(Clone, Copy)]
pub struct Upcoming {
    pub start: *const u8,
    pub row_bytes: usize,
}

/// Where a tile finds its rows of a matrix.
#[derive(Clone, Copy)]
struct Rows {
    start: *const f32,
    stride: usize,
}

impl Rows {
    #[inline(always)]
    fn of(matrix: Matrix) -> Self {
        Self {
            start: matrix.as_ptr(),
            stride: matrix.row_stride(),
        }
    }

    #[inline(always)]
    fn row(self, row: usize) -> *const f32 {
        self.start.wrapping_add(row * self.stride)
    }

    #[inline(always)]
    fn skip(self, rows: usize) -> Self {
        Self {
            start: self.row(rows),
            ..self
        }
    }
}

/// The addresses that one tile reads and writes.
#[derive(Clone, Copy)]
struct Tile<E> {
    depth: usize,
    a: Rows,
    b: *const E,
    out: Rows,
    addends: [Option<Rows>; 2],
    upcoming: Upcoming,
    /// Which of how many tiles of its strip this is. Each fetches its share of `upcoming`.
    turn: (usize, usize),
}

impl Strip<'_> {
    /// Computes the strip, tile by tile. `b` has one row of a panel for each column of `a`.
    #[inline(always)]
    pub fn compute<I: Narrow, E: Element>(mut self, isa: I, b: &[E]) {
        let width = I::REGISTERS / 8 * I::LANES;
        let rows = self.out.rows();
        let columns = self.out.columns();
        let depth = self.a.columns();
        assert!(self.a.rows() == rows && self.a.has_dense_rows());
        assert!(columns <= width && b.len() >= depth * width);
        for addend in self.addends.iter().flatten() {
            assert!(
                addend.rows() >= rows && addend.columns() >= columns && addend.has_dense_rows()
            );
        }
        let out = Rows {
            start: self.out.as_mut_ptr(),
            stride: self.out.row_stride(),
        };
        let mut addends = self.addends.map(|addend| addend.map(Rows::of));
        if self.accumulate {
            assert!(addends[0].is_none());
            addends[0] = Some(out);
        }
        // Tiles of nearly equal height, as a low one has too few sums to hide their latency.
        let tiles = rows.div_ceil(TILE_ROWS);
        let low = rows / tiles;
        let taller = rows % tiles;
        let mut top = 0;
        for index in 0..tiles {
            let height = low + usize::from(index < taller);

            let tile = Tile {
                depth,
                a: Rows::of(self.a).skip(top),
                b: b.as_ptr(),
                out: out.skip(top),
                addends: [
                    addends[0].map(|all| all.skip(top)),
                    addends[1].map(|all| all.skip(top)),
                ],
                upcoming: self.upcoming,
                turn: (index, tiles),
            };
            // SAFETY: the assertions above cover `height` rows from `top`, `columns` wide.
            unsafe {
                if columns == width {
                    tile.full(isa, height)
                } else {
                    tile.narrow(isa, height, columns)
                }
            }
            if self.activation != Activation::Identity {
                self.activation
                    .apply(isa, &mut self.out.part(top..top + height, 0..columns));
            }
            if !self.rest.is_empty() {
                let finished = &mut self.out.part(top..top + height, 0..columns);
                self.rest.starting_at(top, 0).apply(isa, finished);
            }
            top += height;
        }
    }
}

impl<E: Element> Tile<E> {
    /// Computes a tile that is a whole panel wide.
    ///
    /// # Safety
    /// `a`, `out` and the addends must have `height` rows, and `b` `depth` rows.
    #[inline(always)]
    unsafe fn full<I: Narrow>(&self, isa: I, height: usize) {
        macro_rules! heights {
            ($($rows:literal)*) => {
                match height {
                    $($rows => isa.enter(#[inline(always)] || {
                        // SAFETY: the caller's promise.
                        unsafe {
                            if const { I::REGISTERS == 32 } {
                                self.multiply::<I, $rows, 4>(isa)
                            } else {
                                self.multiply::<I, $rows, 2>(isa)
                            }
                        }
                    }),)*
                    _ => unreachable!("a tile has 1 to {TILE_ROWS} rows"),
                }
            };
        }
        heights!(1 2 3 4 5 6)
    }

    /// Computes a whole tile aside, and keeps `columns` of it.
    ///
    /// # Safety
    /// As for [`Self::full`], but `out` and the addends need be only `columns` wide.
    #[inline(always)]
    unsafe fn narrow<I: Narrow>(&self, isa: I, height: usize, columns: usize) {
        let mut spare = [[0.0; MAX_WIDTH]; TILE_ROWS];
        let out = Rows {
            start: spare.as_mut_ptr().cast(),
            stride: MAX_WIDTH,
        };
        // SAFETY: `spare` holds any tile; the rest is the caller's promise.
        unsafe {
            Self {
                out,
                addends: [None; 2],
                ..*self
            }
            .full(isa, height);
            for (row, sums) in spare.iter_mut().enumerate().take(height) {
                for addend in self.addends.iter().flatten() {
                    let terms = std::slice::from_raw_parts(addend.row(row), columns);
                    for (sum, term) in sums.iter_mut().zip(terms) {
                        *sum += term;
                    }
                }
                self.out
                    .row(row)
                    .cast_mut()
                    .copy_from_nonoverlapping(sums.as_ptr(), columns);
            }
        }
    }

    /// # Safety
    /// As for [`Self::full`].
    #[inline(always)]
    unsafe fn multiply<I: Narrow, const ROWS: usize, const VECTORS: usize>(&self, isa: I) {
        let width = VECTORS * I::LANES;
        let a: [*const f32; ROWS] = array::from_fn(|row| self.a.row(row));
        for row in 0..ROWS {
            for column in (0..width).step_by(CACHE_LINE / 4) {
                prefetch(self.out.row(row).wrapping_add(column));
                if let Some(residual) = self.addends[1] {
                    prefetch(residual.row(row).wrapping_add(column));
                }
            }
        }
        let mut sums = [[isa.splat(0.0); VECTORS]; ROWS];
        // Memory delivers several streams faster than one. Low tiles are the ones that wait for it.
        let streams =
            (UNROLL * width * size_of::<E>() / CACHE_LINE / if ROWS < TILE_ROWS { 1 } else { 2 })
                .clamp(1, 8);
        let stream_bytes = self.depth * self.upcoming.row_bytes / streams;
        let advance = (UNROLL * self.upcoming.row_bytes / streams).div_ceil(self.turn.1);
        let mut upcoming = self
            .upcoming
            .start
            .wrapping_byte_add(stream_bytes * self.turn.0 / self.turn.1);
        let mut step = 0;
        // SAFETY: the caller's promise; `step` stays below `depth`.
        unsafe {
            while step + UNROLL <= self.depth {
                for stream in 0..streams {
                    prefetch(upcoming.wrapping_byte_add(stream * stream_bytes));
                }
                upcoming = upcoming.wrapping_byte_add(advance);
                add_step(isa, &mut sums, a, self.b, step);
                add_step(isa, &mut sums, a, self.b, step + 1);
                add_step(isa, &mut sums, a, self.b, step + 2);
                add_step(isa, &mut sums, a, self.b, step + 3);
                step += UNROLL;
            }
            while step < self.depth {
                add_step(isa, &mut sums, a, self.b, step);
                step += 1;
            }
            add_rows(isa, &mut sums, self.addends[0]);
            add_rows(isa, &mut sums, self.addends[1]);
            for (row, sums) in sums.iter().enumerate() {
                for (vector, &sum) in sums.iter().enumerate() {
                    isa.write(sum, self.out.row(row).add(vector * I::LANES).cast_mut());
                }
            }
        }
    }
}

/// Adds the outer product of column `step` of `a` and row `step` of `b`.
///
/// # Safety
/// Both must exist.
#[inline(always)]
unsafe fn add_step<I: Narrow, const ROWS: usize, const VECTORS: usize>(
    isa: I,
    sums: &mut [[I::Vector; VECTORS]; ROWS],
    a: [*const f32; ROWS],
    b: *const impl Element,
    step: usize,
) {
    let mut right = [isa.splat(0.0); VECTORS];
    for (vector, right) in right.iter_mut().enumerate() {
        // SAFETY: the caller's promise.
        *right = unsafe { Element::read(isa, b.add((step * VECTORS + vector) * I::LANES)) };
    }
    for row in 0..ROWS {
        // SAFETY: the caller's promise.
        let left = isa.splat(unsafe { *a[row].add(step) });
        for (sum, right) in sums[row].iter_mut().zip(right) {
            *sum = left.mul_add(right, *sum);
        }
    }
}

/// # Safety
/// `addend` must cover the tile.
#[inline(always)]
unsafe fn add_rows<I: Isa, const ROWS: usize, const VECTORS: usize>(
    isa: I,
    sums: &mut [[I::Vector; VECTORS]; ROWS],
    addend: Option<Rows>,
) {
    let Some(addend) = addend else { return };
    for (row, sums) in sums.iter_mut().enumerate() {
        for (vector, sum) in sums.iter_mut().enumerate() {
            // SAFETY: the caller's promise.
            *sum += unsafe { isa.read(addend.row(row).add(vector * I::LANES)) };
        }
    }
}
