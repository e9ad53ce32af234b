//! The right operand of a product, laid out in the order that tiles read it.
//!
//! Columns are grouped in panels as wide as a tile. A panel holds its rows one after another, and
//! the last is padded to full width.

use std::ops::Deref;

use super::tile::{Strip, Upcoming, panel_width};
use super::{Element, Panels, row};
use crate::kernel::copy::copy_matrix;
use crate::kernel::simd::{Narrow, dispatch};
use crate::kernel::{Buffer, Cpu, Level, Matrix, MatrixMut, with_scratch};

/// Rows packed into one panel before moving to the next, so that the pages being read stay in the
/// first-level TLB.
const ROWS_PER_PASS: usize = 32;

/// The fewest rows for which a panel of halves is widened once, and not again in every tile.
const MIN_WIDENED_ROWS: usize = 96;

/// A packed matrix, in memory of its own or in scratch memory.
pub struct Packed<Values = Buffer<f32>> {
    pub(super) values: Values,
    rows: usize,
    columns: usize,
    width: usize,
}

/// How many floats a matrix takes once packed.
pub fn packed_len(level: Level, rows: usize, columns: usize) -> usize {
    rows * columns.next_multiple_of(panel_width(level))
}

impl Packed {
    /// Packs `matrix` on the calling thread.
    pub fn new(level: Level, matrix: Matrix) -> Self {
        let mut packed = Self::zeroed(level, matrix.rows(), matrix.columns());
        packed.fill(&Cpu::new(level, 1), (0, 0), matrix);
        packed
    }
}

impl<E: Element> Packed<Buffer<E>> {
    /// A matrix of zeros, to fill part by part.
    pub fn zeroed(level: Level, rows: usize, columns: usize) -> Self {
        let values = Buffer::lasting(packed_len(level, rows, columns));
        Self {
            values,
            rows,
            columns,
            width: panel_width(level),
        }
    }
}

impl<'a> Packed<&'a mut [f32]> {
    /// Packs `matrix` into the start of `scratch`.
    pub fn within(cpu: &Cpu, matrix: Matrix, scratch: &'a mut [f32]) -> Self {
        let rows = matrix.rows();
        let columns = matrix.columns();
        let width = panel_width(cpu.level());
        let values = &mut scratch[..packed_len(cpu.level(), rows, columns)];
        // Leftovers in the padding could be denormals, which are slow.
        values[columns / width * width * rows..].fill(0.0);
        let mut packed = Self {
            values,
            rows,
            columns,
            width,
        };
        packed.fill(cpu, (0, 0), matrix);
        packed
    }
}

impl<Values: std::ops::DerefMut<Target = [f32]>> Packed<Values> {
    /// Puts `matrix` at row `first_row` and column `first`.
    pub fn fill(&mut self, cpu: &Cpu, (first_row, first): (usize, usize), matrix: Matrix) {
        let rows = matrix.rows();
        let width = self.width;
        let end = first + matrix.columns();
        assert!(first_row + rows <= self.rows && end <= self.columns);
        let panel_len = self.rows * width;
        let panels = first / width..end.div_ceil(width);
        let pass = if matrix.has_dense_rows() {
            ROWS_PER_PASS
        } else {
            rows
        };
        let values = &mut self.values[panels.start * panel_len..panels.end * panel_len];
        cpu.chunks(
            values,
            cpu.grain(panels.len(), rows * width) * panel_len,
            |offset, chunk| {
                for top in (0..rows).step_by(pass) {
                    let pass = top..rows.min(top + pass);
                    for (index, panel) in chunk.chunks_mut(panel_len).enumerate() {
                        let left = (panels.start + offset / panel_len + index) * width;
                        let from = left.max(first);
                        let to = end.min(left + width);
                        let source = matrix.part(pass.clone(), from - first..to - first);
                        let mut panel =
                            MatrixMut::new(&mut panel[first_row * width..], rows, width);
                        copy_matrix(
                            cpu.level(),
                            source,
                            panel.part(pass.clone(), from - left..to - left),
                        );
                    }
                }
            },
        );
    }
}

impl<Values> Packed<Values> {
    /// How many rows: the depth of a product.
    pub fn rows(&self) -> usize {
        self.rows
    }

    /// How many columns.
    pub fn columns(&self) -> usize {
        self.columns
    }

    /// With the padding counted as columns, so that every tile of a product is a full one.
    pub fn padded(self) -> Self {
        Self {
            columns: self.columns.next_multiple_of(self.width),
            ..self
        }
    }
}

impl<E: Element, Values: Deref<Target = [E]> + Sync> Panels for Packed<Values> {
    fn shape(&self) -> [usize; 3] {
        [self.rows, self.columns, self.width]
    }

    fn as_floats(&self) -> Option<&[f32]> {
        if size_of::<E>() != size_of::<f32>() {
            return None;
        }
        Some(bytemuck::cast_slice(&self.values))
    }

    fn upcoming(&self, row: usize, column: usize) -> Upcoming {
        let start = column * self.rows + row * self.width;
        Upcoming {
            start: self.values.as_ptr().wrapping_add(start).cast(),
            row_bytes: self.width * size_of::<E>(),
        }
    }

    fn multiply_strip(&self, level: Level, strip: Strip, row: usize, column: usize) {
        let panel = &self.values[column * self.rows + row * self.width..];
        if size_of::<E>() == size_of::<f32>() || strip.a.rows() < MIN_WIDENED_ROWS {
            return compute(level, strip, panel);
        }
        with_scratch(strip.a.columns() * self.width, |floats| {
            dispatch!(level, isa => widen(isa, panel, floats));
            compute::<f32>(level, strip, floats);
        });
    }

    fn multiply_row(&self, level: Level, a: &[f32], column: usize, out: &mut [f32]) {
        row::multiply(level, a, &self.values[column * self.rows..], out);
    }
}

/// The one place where the tiles of each element type are compiled.
#[inline(never)]
pub(super) fn compute<E: Element>(level: Level, strip: Strip, panel: &[E]) {
    dispatch!(level, isa => strip.compute(isa, panel));
}

#[inline(always)]
fn widen<I: Narrow, E: Element>(isa: I, from: &[E], to: &mut [f32]) {
    for (to, from) in to
        .chunks_exact_mut(I::LANES)
        .zip(from.chunks_exact(I::LANES))
    {
        // SAFETY: the chunk has an element for each lane.
        isa.store(unsafe { E::read(isa, from.as_ptr()) }, to);
    }
}
