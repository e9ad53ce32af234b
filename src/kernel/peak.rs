//! The yardstick of the benchmarks: arithmetic that waits for nothing.

use std::hint::black_box;

use super::Level;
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
