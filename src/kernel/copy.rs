//! Moving elements without looking at them: strided copies, transposes and gathers.

use std::ops::Range;

use bytemuck::Pod;
use fearless_simd::f32x4;

use super::cpu::Disjoint;
use super::layout::merge_axes;
use super::simd::{Isa, MAX_LANES, Vector, dispatch};
use super::{Axes, Cpu, Layout, Level, Matrix, MatrixMut, View};

/// The side of the squares in which a transpose proceeds: one cache line of floats.
const SQUARE: usize = 16;

/// A row of up to this many elements is copied sooner by a loop than by a call of `memcpy`.
const MAX_SHORT_ROW: usize = 4;

/// Copies `from` into `to`, which has the same size.
pub fn copy_matrix(level: Level, from: Matrix, to: MatrixMut) {
    assert!(from.rows() == to.rows() && from.columns() == to.columns());
    if from.has_dense_rows() {
        // Rows as wide as a panel are too short for a call to `memcpy` each.
        dispatch!(level, _isa => match from.columns() {
            16 => copy_rows(from, 16, to),
            32 => copy_rows(from, 32, to),
            64 => copy_rows(from, 64, to),
            columns => copy_rows(from, columns, to),
        });
    } else if from.row_stride() == 1 {
        dispatch!(level, isa => transpose(isa, from, to));
    } else {
        copy_elements(from, to);
    }
}

#[inline(always)]
fn copy_rows(from: Matrix, columns: usize, mut to: MatrixMut) {
    for row in 0..from.rows() {
        to.row(row)[..columns].copy_from_slice(&from.row(row)[..columns]);
    }
}

fn copy_elements(from: Matrix, mut to: MatrixMut) {
    for row in 0..from.rows() {
        for (column, value) in to.row(row).iter_mut().enumerate() {
            *value = from.at(row, column);
        }
    }
}

/// Copies a matrix whose columns are dense, in squares of whole vectors as far as they reach.
#[inline(always)]
fn transpose<I: Isa>(isa: I, from: Matrix, mut to: MatrixMut) {
    let rows = from.rows() / I::LANES * I::LANES;
    let columns = from.columns() / I::LANES * I::LANES;
    let source = from.as_ptr();
    let source_stride = from.column_stride();
    let target = to.as_mut_ptr();
    let target_stride = to.row_stride();
    for left in (0..columns).step_by(SQUARE) {
        for row in (0..rows).step_by(I::LANES) {
            for column in (left..columns.min(left + SQUARE)).step_by(I::LANES) {
                let mut lines = [isa.splat(0.0); MAX_LANES];
                for (index, line) in lines[..I::LANES].iter_mut().enumerate() {
                    // SAFETY: the square lies within `from`, whose row stride is 1.
                    *line = unsafe { isa.read(source.add((column + index) * source_stride + row)) };
                }
                // Each round rotates the bits of an element's position by one.
                lines = shuffled::<I>(shuffled::<I>(lines));
                if I::LANES >= 8 {
                    lines = shuffled::<I>(lines);
                }
                if I::LANES == 16 {
                    lines = shuffled::<I>(lines);
                }
                for (index, &line) in lines[..I::LANES].iter().enumerate() {
                    // SAFETY: the square lies within `to`, which is as large as `from`.
                    unsafe { isa.write(line, target.add((row + index) * target_stride + column)) };
                }
            }
        }
    }
    for (rows, columns) in [
        (0..rows, columns..from.columns()),
        (rows..from.rows(), 0..from.columns()),
    ] {
        if !rows.is_empty() && !columns.is_empty() {
            transpose_edge(
                isa,
                from.part(rows.clone(), columns.clone()),
                to.part(rows, columns),
            );
        }
    }
}

/// Interleaves the first half of a square's lines with the second.
#[inline(always)]
fn shuffled<I: Isa>(lines: [I::Vector; MAX_LANES]) -> [I::Vector; MAX_LANES] {
    let mut result = lines;
    for index in 0..I::LANES / 2 {
        (result[2 * index], result[2 * index + 1]) =
            lines[index].interleave(lines[index + I::LANES / 2]);
    }
    result
}

/// As [`transpose`], in blocks of 4 by 4.
#[inline(always)]
fn transpose_edge<I: Isa>(isa: I, from: Matrix, mut to: MatrixMut) {
    let rows = from.rows() / 4 * 4;
    let columns = from.columns() / 4 * 4;
    let source = from.as_ptr();
    let source_stride = from.column_stride();
    let target = to.as_mut_ptr();
    let target_stride = to.row_stride();
    for left in (0..columns).step_by(SQUARE) {
        for row in (0..rows).step_by(4) {
            for column in (left..columns.min(left + SQUARE)).step_by(4) {
                let mut block = [f32x4::splat(isa.base(), 0.0); 4];
                for (index, line) in block.iter_mut().enumerate() {
                    // SAFETY: the block lies within `from`, whose row stride is 1.
                    let lanes: [f32; 4] =
                        unsafe { *source.add((column + index) * source_stride + row).cast() };
                    *line = f32x4::load(isa.base(), &lanes);
                }
                let low = block[0].interleave(block[2]);
                let high = block[1].interleave(block[3]);
                let top = low.0.interleave(high.0);
                let bottom = low.1.interleave(high.1);
                for (index, line) in [top.0, top.1, bottom.0, bottom.1].into_iter().enumerate() {
                    // SAFETY: the block lies within `to`, which is as large as `from`.
                    line.store(unsafe {
                        &mut *target
                            .add((row + index) * target_stride + column)
                            .cast::<[f32; 4]>()
                    });
                }
            }
        }
    }
    for (rows, columns) in [
        (0..rows, columns..from.columns()),
        (rows..from.rows(), 0..from.columns()),
    ] {
        if !columns.is_empty() {
            copy_elements(
                from.part(rows.clone(), columns.clone()),
                to.part(rows, columns),
            );
        }
    }
}

/// Copies `from` to the places of `to` that `layout` names. It has the same shape, and is a dense
/// layout or a slice of one.
pub fn copy<T: Pod + Send + Sync>(cpu: &Cpu, from: &View<T>, to: &mut [T], layout: &Layout) {
    assert_eq!(from.layout.shape, layout.shape);
    if layout.count() == 0 {
        return;
    }
    let mut layouts = [from.layout.clone(), layout.clone()];
    merge_axes(&mut layouts);
    let [source, target] = &layouts;
    let last = source.rank() - 1;
    let nested =
        |axis: usize| target.strides[axis] >= target.strides[axis + 1] * target.shape[axis + 1];
    assert!((0..last).all(nested) && target.strides[last] > 0);
    if last > 0
        && source.strides[last - 1] == 1
        && source.strides[last] > 1
        && target.is_dense()
        && size_of::<T>() == 4
        && let (Ok(from), Ok(to)) = (
            bytemuck::try_cast_slice(from.values),
            bytemuck::try_cast_slice_mut(to),
        )
    {
        return transpose_last_axes(
            cpu,
            from,
            source,
            &mut to[target.offset..][..target.count()],
        );
    }
    let count = source.count();
    let grain = cpu.grain(count, size_of::<T>().div_ceil(4));
    let to = Disjoint::new(to);
    cpu.run(count.div_ceil(grain), &|task| {
        let elements = task * grain..count.min((task + 1) * grain);
        // SAFETY: the target's axes nest, and tasks have different elements.
        unsafe { copy_elements_in(elements, from.values, source, &to, target) };
    });
}

/// Copies the `elements` of an array, which are counted in row-major order, row by row.
///
/// # Safety
/// No other thread may write the places of these elements, or those between them within a row.
unsafe fn copy_elements_in<T: Pod>(
    elements: Range<usize>,
    from: &[T],
    source: &Layout,
    to: &Disjoint<T>,
    target: &Layout,
) {
    let last = source.rank() - 1;
    let width = source.shape[last];
    let source_step = source.strides[last];
    let target_step = target.strides[last];
    // Finding a row takes a division for each axis, so all but the first are found by stepping.
    let row = elements.start / width;
    let mut source_row = source.position(last, row);
    let mut target_row = target.position(last, row);
    let mut counters = Axes::from_elem(0, last);
    let mut outer = row;
    for axis in (0..last).rev() {
        counters[axis] = outer % source.shape[axis];
        outer /= source.shape[axis];
    }
    let counters = &mut counters[..];
    let [shape, source_strides, target_strides] =
        [&source.shape[..], &source.strides, &target.strides];

    let mut column = elements.start % width;
    let mut left = elements.len();
    while left > 0 {
        let len = (width - column).min(left);
        let from = &from[source_row + column * source_step..];
        let start = target_row + column * target_step;
        // SAFETY: the caller's promise.
        let to = unsafe { to.slice(start..start + (len - 1) * target_step + 1) };
        match (source_step, target_step) {
            (1, 1) if len > MAX_SHORT_ROW => to.copy_from_slice(&from[..len]),
            (0, 1) => to.fill(from[0]),
            _ => {
                for at in 0..len {
                    to[at * target_step] = from[at * source_step];
                }
            }
        }
        left -= len;
        column = 0;
        for axis in (0..last).rev() {
            counters[axis] += 1;
            source_row += source_strides[axis];
            target_row += target_strides[axis];
            if counters[axis] < shape[axis] {
                break;
            }
            counters[axis] = 0;
            source_row -= shape[axis] * source_strides[axis];
            target_row -= shape[axis] * target_strides[axis];
        }
    }
}

/// Makes dense an array whose last axis but one is the dense one.
fn transpose_last_axes(cpu: &Cpu, from: &[f32], layout: &Layout, to: &mut [f32]) {
    let outer = layout.rank() - 2;
    let rows = layout.shape[outer];
    let columns = layout.shape[outer + 1];
    let grain = cpu
        .grain(to.len() / columns, columns)
        .next_multiple_of(SQUARE);
    cpu.chunks(to, grain * columns, |offset, mut chunk| {
        let mut row = offset / columns;
        while !chunk.is_empty() {
            let height = (rows - row % rows).min(chunk.len() / columns);
            let from = &from[layout.position(outer + 1, row)..];
            let from = Matrix::strided(from, height, columns, 1, layout.strides[outer + 1]);
            let (to, rest) = chunk.split_at_mut(height * columns);
            copy_matrix(cpu.level(), from, MatrixMut::new(to, height, columns));
            row += height;
            chunk = rest;
        }
    });
}

/// Fills each of the `rows` of `to` with that row of each of `parts`, one after another.
pub fn join_rows(cpu: &Cpu, parts: &[&[u8]], rows: usize, to: &mut [u8]) {
    let row_len = to.len() / rows;
    cpu.chunks(
        to,
        cpu.grain(rows, row_len / 4) * row_len,
        |offset, chunk| {
            let lens: Axes<usize> = parts.iter().map(|part| part.len() / rows).collect();
            for (row, mut to) in (offset / row_len..).zip(chunk.chunks_exact_mut(row_len)) {
                for (part, &len) in parts.iter().zip(&lens) {
                    let (place, rest) = to.split_at_mut(len);
                    place.copy_from_slice(&part[row * len..][..len]);
                    to = rest;
                }
            }
        },
    );
}

/// From each block of `size` runs of `run` elements in `from`, copies the runs at `indices`.
pub fn gather<T: Pod + Send + Sync>(
    cpu: &Cpu,
    from: &[T],
    (size, run): (usize, usize),
    indices: &[usize],
    to: &mut [T],
) {
    if to.is_empty() {
        return;
    }
    cpu.chunks(to, cpu.grain(to.len() / run, run) * run, |offset, chunk| {
        let mut block = offset / run / indices.len();
        let mut place = offset / run % indices.len();
        for to in chunk.chunks_exact_mut(run) {
            let start = (block * size + indices[place]) * run;
            match to {
                [single] => *single = from[start],
                _ => to.copy_from_slice(&from[start..][..run]),
            }
            place += 1;
            if place == indices.len() {
                block += 1;
                place = 0;
            }
        }
    });
}

/// Sets each of `to` to the element of `from` in its place, but with its index on `axis`. `indices`
/// has the `shape` of `to`, and a negative one counts from the end.
pub fn gather_elements<T: Pod + Send + Sync>(
    cpu: &Cpu,
    from: &View<T>,
    axis: usize,
    (indices, shape): (&[i64], &[usize]),
    to: &mut [T],
) {
    let size = from.layout.shape[axis] as i64;
    let last = shape.len() - 1;
    let mut places = Layout {
        shape: shape.into(),
        ..from.layout.clone()
    };
    let stride = std::mem::take(&mut places.strides[axis]);
    let width = shape[last];
    let step = places.strides[last];
    cpu.chunks(
        to,
        cpu.grain(to.len() / width, 2 * width) * width,
        |offset, chunk| {
            for (row, to) in (offset / width..).zip(chunk.chunks_exact_mut(width)) {
                let values = &from.values[places.position(last, row)..];
                for (column, (to, &index)) in to.iter_mut().zip(&indices[row * width..]).enumerate()
                {
                    let index = if index < 0 { index + size } else { index };
                    *to = values[column * step + index as usize * stride];
                }
            }
        },
    );
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kernel::testing::cpus;

    #[test]
    fn copies_follow_the_layout() {
        let layouts = [
            Layout::dense(&[]),
            Layout::dense(&[3, 0, 2]),
            Layout::dense(&[40_000]),
            Layout::dense(&[3, 131, 67]).permuted(&[0, 2, 1]),
            Layout::dense(&[5, 4, 3]).permuted(&[2, 1, 0]),
            Layout::dense(&[2, 9, 4, 33]).permuted(&[0, 2, 1, 3]),
            Layout::dense(&[7, 1]).broadcast(&[2, 7, 9]),
            Layout::dense(&[6, 20]).sliced(1, 3, 5, 3),
        ];
        let values: Vec<u32> = (0..40_000).collect();
        for layout in layouts {
            let positions = (0..layout.count()).map(|index| layout.position(layout.rank(), index));
            let expected: Vec<u32> = positions.map(|position| values[position]).collect();
            for cpu in cpus() {
                let mut out = vec![0; layout.count()];
                let from = View {
                    values: &values,
                    layout: layout.clone(),
                };
                copy(&cpu, &from, &mut out, &Layout::dense(&layout.shape));
                assert!(out == expected, "{layout:?} on {}", cpu.level().name());
            }
        }
    }

    #[test]
    fn a_copy_into_a_slice_leaves_the_rest() {
        let from = View {
            values: &[1u8, 2],
            layout: Layout::dense(&[2, 1]),
        };
        let mut out = [0; 6];
        copy(
            &cpus()[0],
            &from,
            &mut out,
            &Layout::dense(&[2, 3]).sliced(1, 1, 1, 1),
        );
        assert_eq!(out, [0, 1, 0, 0, 2, 0]);
    }

    #[test]
    fn gather_picks_runs_from_each_block() {
        let from: Vec<u16> = (0..12).collect();
        let mut out = [0; 8];
        gather(&cpus()[0], &from, (3, 2), &[2, 0], &mut out);
        assert_eq!(out, [4, 5, 0, 1, 10, 11, 6, 7]);
    }
}
