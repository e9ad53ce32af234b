//! Weights in 16 bits: those that a model stores so, and those of 32 bits that lose nothing by it.
//!
//! Widening is exact, and the sums are made in the same order, so the format changes no result.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use bytemuck::Pod;
use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};

use super::{Packed, Panels, gemm};
use crate::kernel::simd::{Narrow, Vector};
use crate::kernel::{Buffer, Cpu, Epilogue, Matrix, MatrixMut};

/// Numbers that are converted at once.
const RUN: usize = 512;

/// Runs of each matrix that decide which format to try.
const SAMPLES: usize = 4;

/// A number as it lies in a panel.
pub trait Element: Pod + Send + Sync {
    /// One for each lane, as floats.
    ///
    /// # Safety
    /// `from` must be valid for reading them.
    unsafe fn read<I: Narrow>(isa: I, from: *const Self) -> I::Vector;

    /// Converts at most `RUN` floats, and tells whether each kept its bits.
    fn narrow(from: &[f32], to: &mut [Self]) -> bool;
}

impl Element for f32 {
    #[inline(always)]
    unsafe fn read<I: Narrow>(isa: I, from: *const Self) -> I::Vector {
        // SAFETY: the caller's promise.
        unsafe { isa.read(from) }
    }

    fn narrow(from: &[f32], to: &mut [Self]) -> bool {
        to.copy_from_slice(from);
        true
    }
}

impl Element for f16 {
    #[inline(always)]
    unsafe fn read<I: Narrow>(isa: I, from: *const Self) -> I::Vector {
        // SAFETY: the caller's promise.
        unsafe { isa.read_halves(from) }
    }

    fn narrow(from: &[f32], to: &mut [Self]) -> bool {
        to.convert_from_f32_slice(from);
        let again = &mut [0.0; RUN][..from.len()];
        to.convert_to_f32_slice(again);
        bytemuck::cast_slice::<_, u32>(again) == bytemuck::cast_slice::<_, u32>(from)
    }
}

impl Element for bf16 {
    #[inline(always)]
    unsafe fn read<I: Narrow>(isa: I, from: *const Self) -> I::Vector {
        // SAFETY: the caller's promise.
        Vector::from_bits(unsafe { isa.read_shorts(from.cast()) } << 16)
    }

    fn narrow(from: &[f32], to: &mut [Self]) -> bool {
        let mut lost = 0;
        for (to, from) in to.iter_mut().zip(from) {
            *to = Self::from_bits((from.to_bits() >> 16) as u16);
            lost |= from.to_bits();
        }
        lost & 0xffff == 0
    }
}

/// How a model stores the elements of a matrix.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum StoredAs {
    F32,
    F16,
    Bf16,
}

/// A matrix where it lies in a model's file, aligned or not. It is not empty.
#[derive(Clone, Copy)]
pub struct Stored<'a> {
    pub bytes: &'a [u8],
    pub format: StoredAs,
    pub shape: [usize; 2],
    /// In elements.
    pub strides: [usize; 2],
}

impl Stored<'_> {
    /// The axis along which it is best read.
    fn inner_axis(&self) -> usize {
        usize::from(self.strides[1] <= self.strides[0])
    }

    /// Fills `to` with the elements from `row` and `column` on, along the inner axis.
    fn read(&self, row: usize, column: usize, to: &mut [f32]) {
        let start = row * self.strides[0] + column * self.strides[1];
        let step = self.strides[self.inner_axis()];
        if self.format == StoredAs::F32 {
            return pick::<4>(self.bytes, start, step, bytemuck::cast_slice_mut(to));
        }
        let halves = &mut [0u16; RUN][..to.len()];
        pick::<2>(self.bytes, start, step, bytemuck::cast_slice_mut(halves));
        match self.format {
            StoredAs::F16 => bytemuck::cast_slice::<_, f16>(halves).convert_to_f32_slice(to),
            _ => bytemuck::cast_slice::<_, bf16>(halves).convert_to_f32_slice(to),
        }
    }

    /// Whether a few runs of it, from all over, are exact as `E`s.
    fn seems_exact<E: Element>(&self) -> bool {
        let inner = self.inner_axis();
        let floats = &mut [0.0; RUN][..self.shape[inner].min(RUN)];
        let narrow = &mut [E::zeroed(); RUN][..floats.len()];
        (0..SAMPLES).all(|sample| {
            let mut corner = [0; 2];
            corner[1 - inner] = (self.shape[1 - inner] - 1) * sample / (SAMPLES - 1);
            self.read(corner[0], corner[1], floats);
            E::narrow(floats, narrow)
        })
    }
}

/// Copies every `step`th element of `SIZE` bytes, from `start` on.
fn pick<const SIZE: usize>(bytes: &[u8], start: usize, step: usize, to: &mut [[u8; SIZE]]) {
    let from = &bytes.as_chunks::<SIZE>().0[start..];
    if step == 1 {
        return to.copy_from_slice(&from[..to.len()]);
    }
    for (index, to) in to.iter_mut().enumerate() {
        *to = from[index * step];
    }
}

/// A constant right operand, in the narrowest format that keeps all its bits.
pub enum Weights {
    F32(Packed),
    F16(Packed<Buffer<f16>>),
    Bf16(Packed<Buffer<bf16>>),
}

impl Weights {
    /// Packs the matrices `parts`, which have as many rows each, side by side in 16 bits. `None` if
    /// that would lose something.
    pub fn halves(cpu: &Cpu, parts: &[Stored]) -> Option<Self> {
        let brain = || pack(cpu, parts).map(Self::Bf16);
        pack(cpu, parts).map(Self::F16).or_else(brain)
    }

    /// `out = epilogue(a * self)`.
    pub fn multiply(&self, cpu: &Cpu, a: Matrix, out: MatrixMut, epilogue: &Epilogue) {
        match self {
            Self::F32(b) => gemm(cpu, a, b, out, epilogue),
            Self::F16(b) => gemm(cpu, a, b, out, epilogue),
            Self::Bf16(b) => gemm(cpu, a, b, out, epilogue),
        }
    }
}

fn pack<E: Element>(cpu: &Cpu, parts: &[Stored]) -> Option<Packed<Buffer<E>>> {
    if !parts.iter().all(Stored::seems_exact::<E>) {
        return None;
    }
    let columns = parts.iter().map(|part| part.shape[1]).sum();
    let mut packed = Packed::<Buffer<E>>::zeroed(cpu.level(), parts[0].shape[0], columns);
    let [rows, _, width] = packed.shape();
    let is_exact = AtomicBool::new(true);
    cpu.chunks(&mut packed.values, RUN * rows, |offset, panels| {
        let own = offset / rows..(offset + panels.len()) / rows;
        let mut first = 0;
        for part in parts {
            let from = first.max(own.start);
            let to = (first + part.shape[1]).min(own.end);
            if from < to && is_exact.load(Relaxed) {
                let place = (from - own.start, width);
                is_exact.fetch_and(fill(part, from - first..to - first, place, panels), Relaxed);
            }
            first += part.shape[1];
        }
    });
    is_exact.into_inner().then_some(packed)
}

/// Puts at most [`RUN`] `columns` of `part` in `panels`, from their column `first` on. Tells whether
/// all were exact.
fn fill<E: Element>(
    part: &Stored,
    columns: std::ops::Range<usize>,
    (first, width): (usize, usize),
    panels: &mut [E],
) -> bool {
    let rows = part.shape[0];
    let top_of = |column: usize| column / width * width * rows + column % width;
    let mut floats = [0.0; RUN];
    let mut narrow = [E::zeroed(); RUN];
    let mut is_exact = true;
    if part.inner_axis() == 0 {
        for (place, column) in (first..).zip(columns) {
            for top in (0..rows).step_by(RUN) {
                let len = RUN.min(rows - top);
                part.read(top, column, &mut floats[..len]);
                is_exact &= E::narrow(&floats[..len], &mut narrow[..len]);
                let places = panels[top_of(place) + top * width..].chunks_mut(width);
                for (place, &value) in places.zip(&narrow[..len]) {
                    place[0] = value;
                }
            }
        }
        return is_exact;
    }
    let len = columns.len();
    let head = len.min(width - first % width);
    let start = top_of(first);
    let second = top_of(first + head);
    for row in 0..rows {
        part.read(row, columns.start, &mut floats[..len]);
        is_exact &= E::narrow(&floats[..len], &mut narrow[..len]);
        panels[start + row * width..][..head].copy_from_slice(&narrow[..head]);
        for (index, values) in narrow[head..len].chunks(width).enumerate() {
            panels[second + (index * rows + row) * width..][..values.len()].copy_from_slice(values);
        }
    }
    is_exact
}
