//! The yardsticks of the benchmarks: arithmetic that waits for nothing, and reads that do nothing else.

use std::hint::black_box;

use super::Level;
use super::integer::dot::{Dot, dispatch_dot};
use super::simd::{Isa, Vector, dispatch};

/// Independent sums: more than the latency of a multiply-add times the units that do one.
const CHAINS: usize = 12;

/// Does `rounds` rounds of multiply-adds in registers, and returns the floating-point operations done.
pub fn fused_multiply_adds(level: Level, rounds: usize) -> usize {
    dispatch!(level, isa => spin(isa, rounds));
    2 * rounds * CHAINS * level.lanes()
}

#[inline(always)]
fn spin<I: Isa>(isa: I, rounds: usize) {
    let (left, right) = black_box((isa.splat(0.5), isa.splat(0.25)));
    let mut sums = [left; CHAINS];
    for sum in &mut sums {
        *sum = isa.splat(black_box(1.0));
    }
    for _ in 0..rounds {
        for sum in &mut sums {
            *sum = left.mul_add(right, *sum);
        }
    }
    for sum in sums {
        black_box(sum);
    }
}

/// Does `rounds` rounds of the exact multiply-add of bytes, and returns the integer operations done.
pub fn byte_multiply_adds(level: Level, rounds: usize) -> usize {
    dispatch_dot!(level, isa => spin_on_bytes(isa, rounds))
}

#[inline(always)]
fn spin_on_bytes<I: Dot>(isa: I, rounds: usize) -> usize {
    let mut sums = [isa.words(0); CHAINS];
    for sum in &mut sums {
        *sum = isa.words(black_box(1));
    }
    let weights = isa.words(black_box(3));
    for _ in 0..rounds {
        for sum in &mut sums {
            // Each product depends on its sum, or else one would serve for all.
            *sum = isa.dot(*sum, *sum, weights);
        }
    }
    for sum in sums {
        black_box(sum);
    }
    2 * rounds * CHAINS * I::TERMS * I::LANES
}

/// Adds up `values` as several streams, which is the fastest way to read them from memory.
pub fn read_memory(level: Level, values: &[f32]) -> f32 {
    dispatch!(level, isa => sum_streams(isa, values))
}

#[inline(always)]
fn sum_streams<I: Isa>(isa: I, values: &[f32]) -> f32 {
    // An odd number of cache lines, so that the streams meet in different sets of the cache.
    const STREAM: usize = 2049 * 16;
    let mut sums = [isa.splat(0.0); 4];
    for streams in values.chunks(sums.len() * STREAM) {
        let len = streams.len() / sums.len();
        for at in 0..len / I::LANES {
            for (stream, sum) in sums.iter_mut().enumerate() {
                // SAFETY: `streams` holds that many of `len` values each.
                *sum += unsafe { isa.read(streams.as_ptr().add(stream * len + at * I::LANES)) };
            }
        }
    }
    (sums[0] + sums[1] + sums[2] + sums[3]).reduce_sum()
}
