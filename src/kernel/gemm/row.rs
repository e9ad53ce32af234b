//! The product of one row, as in each step of decoding.
//!
//! Each weight is used once, so all that matters is how fast they come from memory. They come
//! fastest as a few long streams that are left to the hardware's prefetcher.

use super::Element;
use super::tile::{MAX_VECTORS, MAX_WIDTH};
use crate::kernel::simd::{Narrow, Vector, dispatch};
use crate::kernel::{Cpu, Epilogue, Level, MatrixMut};

/// Evaluates `body` with a constant for the panels that are read side by side: as many as have eight
/// vectors in a row. Fitted to the `one row` benchmarks.
macro_rules! with_streams {
    ($isa:ty, $streams:ident => $body:expr) => {
        if const { <$isa>::REGISTERS == 32 } {
            const $streams: usize = 2;
            $body
        } else {
            const $streams: usize = 4;
            $body
        }
    };
}
pub(super) use with_streams;

/// Weights that take as long to read as one element of a simple loop.
const WEIGHTS_PER_ELEMENT: usize = 4;

/// A thread's share is cut into several tasks only if that leaves this many panels in each.
const MIN_TASK_PANELS: usize = 64;

/// Gives each thread some whole panels of `out`, which `multiply` fills from a first column on.
pub fn share_out(
    cpu: &Cpu,
    [depth, columns, width]: [usize; 3],
    out: MatrixMut,
    epilogue: &Epilogue,
    multiply: &(dyn Fn(usize, &mut [f32]) + Sync),
) {
    let panels = columns.div_ceil(width);
    let long = panels.div_ceil(cpu.threads()).min(MIN_TASK_PANELS);
    let grain = cpu.grain(panels, depth * width / WEIGHTS_PER_ELEMENT);
    cpu.tiles(out, (1, grain.max(long) * width), |_, column, mut out| {
        multiply(column, out.row(0));
        dispatch!(cpu.level(), isa => epilogue.starting_at(0, column).apply(isa, &mut out));
    });
}

/// The panels to read side by side, turn after turn, so that each stream runs straight on through
/// memory. If they do not come out even, the last is read more than once.
#[inline(always)]
pub fn turns<const STREAMS: usize>(panels: usize) -> impl Iterator<Item = [usize; STREAMS]> {
    let turns = panels.div_ceil(STREAMS);
    let turn =
        move |turn: usize| std::array::from_fn(|stream| (stream * turns + turn).min(panels - 1));
    (0..turns).map(turn)
}

/// Writes the sums of a panel to its place in `out`, as far as that goes.
#[inline(always)]
pub fn store_panel<I: Narrow>(isa: I, sums: &[I::Vector], panel: usize, out: &mut [f32]) {
    let vectors = I::REGISTERS / 8;
    let width = vectors * I::LANES;
    let out = &mut out[panel * width..];
    let mut spare = [0.0; MAX_WIDTH];
    let is_whole = out.len() >= width;
    let to = if is_whole { &mut *out } else { &mut spare };
    for (vector, &sum) in sums[..vectors].iter().enumerate() {
        isa.store(sum, &mut to[vector * I::LANES..]);
    }
    if !is_whole {
        out.copy_from_slice(&spare[..out.len()]);
    }
}

/// Fills `out` with the product of `a` and the first of `panels`.
pub fn multiply<E: Element>(level: Level, a: &[f32], panels: &[E], out: &mut [f32]) {
    dispatch!(level, isa => multiply_panels(isa, a, panels, out));
}

#[inline(always)]
fn multiply_panels<I: Narrow, E: Element>(isa: I, a: &[f32], panels: &[E], out: &mut [f32]) {
    let vectors = I::REGISTERS / 8;
    let width = vectors * I::LANES;
    let count = out.len().div_ceil(width);
    let panel_len = a.len() * width;
    assert!(count * panel_len <= panels.len());
    with_streams!(I, STREAMS => for turn in turns::<STREAMS>(count) {
        let starts = turn.map(|panel| panels.as_ptr().wrapping_add(panel * panel_len));
        let mut sums = [[isa.splat(0.0); MAX_VECTORS]; STREAMS];
        for (step, &left) in a.iter().enumerate() {
            let left = isa.splat(left);
            for (sums, start) in sums.iter_mut().zip(starts) {
                for (vector, sum) in sums[..vectors].iter_mut().enumerate() {
                    // SAFETY: the assertion covers a row of each panel for each element of `a`.
                    let right =
                        unsafe { E::read(isa, start.add(step * width + vector * I::LANES)) };
                    *sum = left.mul_add(right, *sum);
                }
            }
        }
        for (sums, panel) in sums.into_iter().zip(turn) {
            store_panel(isa, &sums, panel, out);
        }
    });
}
