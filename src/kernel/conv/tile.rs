//! The register tile that direct and Winograd convolution share: a few pixels by one panel of
//! output channels.

use crate::kernel::simd::{Isa, Vector, prefetch};

/// Vectors across a panel.
pub(in crate::kernel) const VECTORS: usize = 2;

/// The most rows that any tile has.
pub(in crate::kernel) const MAX_ROWS: usize = 12;

/// Steps of the inner loop for each cache line that it prefetches.
pub(in crate::kernel) const STEPS_PER_PREFETCH: usize = 4;

/// Floats in a cache line.
pub(in crate::kernel) const LINE: usize = 16;

/// The sums of one pixel.
pub(in crate::kernel) type Sums<I> = [<I as Isa>::Vector; VECTORS];

/// The height of the next tile when `left` rows remain: even cuts leave no sliver at the end.
#[inline(always)]
pub(in crate::kernel) fn next_height<I: Isa>(left: usize) -> usize {
    let tallest = if I::REGISTERS >= 32 {
        MAX_ROWS
    } else {
        MAX_ROWS / 2
    };
    if left >= 4 * tallest {
        tallest
    } else {
        left.div_ceil(left.div_ceil(tallest))
    }
}

/// Evaluates `$body` with the constant `$rows` bound to the least compiled tile height that is at
/// least `$height`, a result of [`next_height`]. Under four rows a tile would wait on its own sums.
macro_rules! with_rows {
    ($isa:ty, $height:expr, $rows:ident => $body:expr) => {
        if const { <$isa>::REGISTERS >= 32 } {
            with_rows!(@among 4 7 10, 12, $height, $rows => $body)
        } else {
            with_rows!(@among 4 5, 6, $height, $rows => $body)
        }
    };
    (@among $($short:literal)*, $tallest:literal, $height:expr, $rows:ident => $body:expr) => {
        $(if $height <= $short {
            const $rows: usize = $short;
            $body
        } else)* {
            const $rows: usize = $tallest;
            $body
        }
    };
}
pub(in crate::kernel) use with_rows;

/// Adds to `sums` the product of `depth` inputs from each of `rows` and `depth` rows of a panel.
/// Meanwhile it prefetches from `ahead`, a line every [`STEPS_PER_PREFETCH`] steps.
///
/// # Safety
/// Each of `rows` must be valid for reading `depth` floats, and `panel` for `depth * VECTORS`
/// vectors.
#[inline(always)]
pub(in crate::kernel) unsafe fn accumulate<I: Isa, const ROWS: usize>(
    isa: I,
    sums: &mut [Sums<I>; ROWS],
    rows: [*const f32; ROWS],
    panel: *const f32,
    depth: usize,
    ahead: *const f32,
) {
    macro_rules! step {
        ($step:expr) => {
            // SAFETY: the step is below `depth`, so the caller's promise covers these reads.
            unsafe {
                let weights = panel.add($step * VECTORS * I::LANES);
                let low = isa.read(weights);
                let high = isa.read(weights.add(I::LANES));
                for row in 0..ROWS {
                    let input = isa.splat(*rows[row].add($step));
                    sums[row] = [
                        input.mul_add(low, sums[row][0]),
                        input.mul_add(high, sums[row][1]),
                    ];
                }
            }
        };
    }
    let mut done = 0;
    while done + STEPS_PER_PREFETCH <= depth {
        prefetch(ahead.wrapping_add(done * (LINE / STEPS_PER_PREFETCH)));
        step!(done);
        step!(done + 1);
        step!(done + 2);
        step!(done + 3);
        done += STEPS_PER_PREFETCH;
    }
    for last in done..depth {
        step!(last);
    }
}

/// As [`accumulate`], for a panel that may be a half: one whose second vector holds no channels.
///
/// # Safety
/// As for [`accumulate`].
#[inline(always)]
pub(super) unsafe fn accumulate_part<I: Isa, const ROWS: usize>(
    isa: I,
    sums: &mut [Sums<I>; ROWS],
    rows: [*const f32; ROWS],
    (panel, is_half): (*const f32, bool),
    depth: usize,
    ahead: *const f32,
) {
    if !is_half {
        // SAFETY: the caller's promise.
        return unsafe { accumulate(isa, sums, rows, panel, depth, ahead) };
    }
    // One sum for each row would wait on itself, so the idle second ones take every other step.
    macro_rules! step {
        ($step:expr, $side:literal) => {
            // SAFETY: the step is below `depth`, so the caller's promise covers these reads.
            unsafe {
                let weights = isa.read(panel.add($step * VECTORS * I::LANES));
                for row in 0..ROWS {
                    let input = isa.splat(*rows[row].add($step));
                    sums[row][$side] = input.mul_add(weights, sums[row][$side]);
                }
            }
        };
    }
    for pair in 0..depth / 2 {
        step!(2 * pair, 0);
        step!(2 * pair + 1, 1);
    }
    if depth % 2 == 1 {
        step!(depth - 1, 0);
    }
    for sums in sums {
        *sums = [sums[0] + sums[1], isa.splat(0.0)];
    }
}
