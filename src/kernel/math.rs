//! Functions of a vector of floats, accurate to a few units in the last place.
//!
//! NaN and the infinities give what the scalar function gives. No floating-point mode is changed:
//! only [`exp_weight`], and the sigmoid built on it, flush a denormal result to zero.

use std::f32::consts::{FRAC_1_PI, FRAC_1_SQRT_2, LN_2, LOG2_E};

use super::simd::{Isa, MANTISSA_BITS, Mask, ROUNDER, Vector};

/// ln 2 in two parts. The first has so few bits that its product with an exponent is exact.
const LN_2_HIGH: f32 = 355.0 / 512.0;
const LN_2_LOW: f32 = -2.121_944_4e-4;

/// The polynomial with `coefficients`, highest power first.
#[inline(always)]
fn polynomial<I: Isa, const N: usize>(isa: I, x: I::Vector, coefficients: [f32; N]) -> I::Vector {
    let mut sum = isa.splat(coefficients[0]);
    for &coefficient in &coefficients[1..] {
        sum = sum.mul_add(x, coefficient);
    }
    sum
}

/// `x` brought within `low..=high`. NaN stays NaN.
#[inline(always)]
pub fn clamp<I: Isa>(isa: I, x: I::Vector, low: f32, high: f32) -> I::Vector {
    if const { I::LANES == 8 } {
        // AVX2 has one instruction for each bound, which the compiler finds only in plain code.
        let mut lanes = [0.0; 8];
        isa.store(x, &mut lanes);
        for lane in &mut lanes {
            let raised = if *lane < low { low } else { *lane };
            *lane = if raised > high { high } else { raised };
        }
        return isa.load(&lanes);
    }
    let x = x.simd_lt(low).select(isa.splat(low), x);
    x.simd_gt(high).select(isa.splat(high), x)
}

/// The larger of each pair, or NaN if either is.
#[inline(always)]
pub fn max<I: Isa>(_: I, a: I::Vector, b: I::Vector) -> I::Vector {
    (a.simd_gt(b) | a.is_nan()).select(a, b)
}

/// The smaller of each pair, or NaN if either is.
#[inline(always)]
pub fn min<I: Isa>(_: I, a: I::Vector, b: I::Vector) -> I::Vector {
    (a.simd_lt(b) | a.is_nan()).select(a, b)
}

/// `max(x, 0)`.
#[inline(always)]
pub fn relu<I: Isa>(isa: I, x: I::Vector) -> I::Vector {
    // Without the addition, an update in place compiles to a masked store, which is slow on AMD.
    x.simd_lt(0.0).select(isa.splat(0.0), x + 0.0)
}

/// `x`, but times `slope` below 0.
#[inline(always)]
pub fn leaky<I: Isa>(_: I, x: I::Vector, slope: I::Vector) -> I::Vector {
    x.simd_lt(0.0).select(x * slope, x)
}

/// `e^x` within half of ln 2 from 0.
const EXP_SERIES: [f32; 7] = [
    1.383_684_6e-3,
    8.374_816e-3,
    4.166_822_5e-2,
    0.166_664_2,
    0.499_999_9,
    1.0,
    1.0,
];

/// `e^x`.
#[inline(always)]
pub fn exp<I: Isa>(isa: I, x: I::Vector) -> I::Vector {
    let x = clamp(isa, x, -105.0, 89.0);
    let rounded = x.mul_add(LOG2_E, ROUNDER);
    let n = rounded - ROUNDER;
    let fraction = polynomial(
        isa,
        n.mul_add(-LN_2_LOW, n.mul_add(-LN_2_HIGH, x)),
        EXP_SERIES,
    );
    // Two factors, as 2^n itself may be out of range when the result is not.
    let biased = rounded.to_bits() - (ROUNDER.to_bits() - 2 * 127);
    let half = biased >> 1;
    let first = I::Vector::from_bits(half << MANTISSA_BITS);
    fraction * first * I::Vector::from_bits((biased - half) << MANTISSA_BITS)
}

/// `e^x` for `x <= 0`, as a weight beside a largest weight of 1: zero instead of a denormal, which
/// would slow every product that it enters.
#[inline(always)]
pub fn exp_weight<I: Isa>(isa: I, x: I::Vector) -> I::Vector {
    const LOWEST: f32 = -87.0;
    let vanishes = x.simd_lt(LOWEST);
    let x = vanishes.select(isa.splat(LOWEST), x);
    let rounded = x.mul_add(LOG2_E, ROUNDER);
    // The rounding of ln 2 costs two units in the last place, and only of the least weights.
    let fraction = polynomial(isa, (rounded - ROUNDER).mul_add(-LN_2, x), EXP_SERIES);
    vanishes.select(isa.splat(0.0), fraction.times_power_of_two(rounded))
}

/// The natural logarithm.
#[inline(always)]
pub fn log<I: Isa>(isa: I, x: I::Vector) -> I::Vector {
    let denormal = x.simd_lt(f32::MIN_POSITIVE);
    let normal = denormal.select(x * (1 << MANTISSA_BITS) as f32, x);
    // x = mantissa * 2^n, with the mantissa between the square roots of 1/2 and 2.
    let shifted = normal.to_bits() + (1f32.to_bits() - FRAC_1_SQRT_2.to_bits());
    let biased = I::Vector::from_bits((shifted >> MANTISSA_BITS) + ROUNDER.to_bits()) - ROUNDER;
    let n = biased - denormal.select(isa.splat(150.0), isa.splat(127.0));
    let low_bits = shifted & ((1 << MANTISSA_BITS) - 1);
    let mantissa = I::Vector::from_bits(low_bits + FRAC_1_SQRT_2.to_bits());
    // ln m = 2 artanh((m - 1) / (m + 1))
    let ratio = (mantissa - 1.0) / (mantissa + 1.0);
    let series = polynomial(
        isa,
        ratio * ratio,
        [2.0 / 9.0, 2.0 / 7.0, 2.0 / 5.0, 2.0 / 3.0, 2.0],
    );
    let finite = n.mul_add(LN_2_HIGH, ratio.mul_add(series, n * LN_2_LOW));
    let result = x.simd_lt(f32::INFINITY).select(finite, x);
    let result = x.simd_eq(0.0).select(isa.splat(f32::NEG_INFINITY), result);
    x.simd_lt(0.0).select(isa.splat(f32::NAN), result)
}

/// An odd function that rises to 1 at `limit`, as `x * above(x^2) / below(x^2)`.
#[inline(always)]
fn saturating<I: Isa, const A: usize, const B: usize>(
    isa: I,
    x: I::Vector,
    limit: f32,
    above: [f32; A],
    below: [f32; B],
) -> I::Vector {
    let square = x * x;
    let ratio = x * polynomial(isa, square, above) / polynomial(isa, square, below);
    // Far past the limit the ratio is NaN, so the bound goes by `x`.
    let inside = square.simd_gt(limit * limit).select(x, ratio);
    clamp(isa, inside, -1.0, 1.0)
}

/// The error function.
#[inline(always)]
pub fn erf<I: Isa>(isa: I, x: I::Vector) -> I::Vector {
    const ABOVE: [f32; 5] = [
        2.290_506_6e-4,
        3.408_291e-3,
        5.095_569_4e-2,
        0.185_208_32,
        std::f32::consts::FRAC_2_SQRT_PI,
    ];
    const BELOW: [f32; 7] = [
        -1.179_160_3e-7,
        2.354_796_6e-5,
        1.017_962_5e-3,
        1.407_047e-2,
        0.110_985_05,
        0.497_469_25,
        1.0,
    ];
    saturating(isa, x, 3.832_507, ABOVE, BELOW)
}

/// The hyperbolic tangent.
#[inline(always)]
pub fn tanh<I: Isa>(isa: I, x: I::Vector) -> I::Vector {
    const ABOVE: [f32; 7] = [
        -5.641_677e-14,
        4.087_417_7e-11,
        -1.758_379e-8,
        1.046_749_9e-5,
        3.036_098_4e-3,
        0.130_225_53,
        0.999_999_9,
    ];
    const BELOW: [f32; 4] = [2.448_661e-4, 2.422_276_7e-2, 0.463_558_44, 1.0];
    saturating(isa, x, 7.905_311, ABOVE, BELOW)
}

/// `1 / (1 + e^-x)`.
#[inline(always)]
pub fn sigmoid<I: Isa>(isa: I, x: I::Vector) -> I::Vector {
    gate(isa, isa.splat(1.0), x)
}

/// `value * sigmoid(x)`.
#[inline(always)]
fn gate<I: Isa>(isa: I, value: I::Vector, x: I::Vector) -> I::Vector {
    let weight = exp_weight(isa, -x.abs());
    x.simd_lt(0.0).select(value * weight, value) / (weight + 1.0)
}

/// `x * sigmoid(x)`.
#[inline(always)]
pub fn silu<I: Isa>(isa: I, x: I::Vector) -> I::Vector {
    gate(isa, x, x)
}

/// `x * clamp(x / 6 + 1 / 2, 0, 1)`.
#[inline(always)]
pub fn hard_swish<I: Isa>(isa: I, x: I::Vector) -> I::Vector {
    x * clamp(isa, x.mul_add(1.0 / 6.0, 0.5), 0.0, 1.0)
}

/// `x / 2 * (1 + erf(x / sqrt 2))`.
#[inline(always)]
pub fn gelu<I: Isa>(isa: I, x: I::Vector) -> I::Vector {
    // The tail of the normal distribution past `|x|` is this polynomial to the power -16, within 2e-7:
    // formula 26.2.19 of Abramowitz and Stegun, times the 16th root of its factor of 2.
    const ROOT: [f32; 7] = [
        5.6213258e-06,
        5.1055172e-05,
        3.968616e-05,
        0.0034227392,
        0.022076998,
        0.052075163,
        1.0442738,
    ];
    let mut power = polynomial(isa, x.abs(), ROOT);
    for _ in 0..4 {
        power = power * power;
    }
    let tail = isa.splat(1.0) / power;
    x * x.simd_lt(0.0).select(tail, isa.splat(1.0) - tail)
}

/// `x / 2 * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 x^3)))`.
#[inline(always)]
pub fn gelu_tanh<I: Isa>(isa: I, x: I::Vector) -> I::Vector {
    const SLOPE: f32 = 0.797_884_6;
    x * tanh(isa, x * (x * x).mul_add(SLOPE * 0.044715, SLOPE)).mul_add(0.5, 0.5)
}

/// The largest magnitude that [`sin`] and [`cos`] are accurate for.
pub const MAX_ANGLE: f32 = 12_000.0;

/// `sin(x)`, up to [`MAX_ANGLE`].
#[inline(always)]
pub fn sin<I: Isa>(isa: I, x: I::Vector) -> I::Vector {
    let rounded = x.mul_add(FRAC_1_PI, ROUNDER);
    let sine = sin_less_half_turns(isa, x, rounded - ROUNDER, rounded);
    // Only this keeps the sign of a zero.
    x.simd_eq(0.0).select(x, sine)
}

/// `cos(x)`, up to [`MAX_ANGLE`].
#[inline(always)]
pub fn cos<I: Isa>(isa: I, x: I::Vector) -> I::Vector {
    let rounded = x.mul_add(FRAC_1_PI, 0.5) + ROUNDER;
    sin_less_half_turns(isa, x, (rounded - ROUNDER) - 0.5, rounded)
}

/// `sin(x - n pi)`, which must lie within a quarter turn of 0. It is negated if the integer that
/// `rounded` holds, plus [`ROUNDER`], is odd.
#[inline(always)]
fn sin_less_half_turns<I: Isa>(
    isa: I,
    x: I::Vector,
    n: I::Vector,
    rounded: I::Vector,
) -> I::Vector {
    /// Pi in parts. All but the last have so few bits that their products with `n` are exact.
    const PI: [f32; 4] = [3.140_625, 9.675_026e-4, 1.509_906_7e-7, 5.126_688e-12];
    const SERIES: [f32; 5] = [
        -2.393_127_7e-8,
        2.752_778_8e-6,
        -1.984_091_5e-4,
        8.333_332e-3,
        -0.166_666_67,
    ];
    let mut angle = x;
    for part in PI {
        angle = n.mul_add(-part, angle);
    }
    let square = angle * angle;
    let sine = (angle * square).mul_add(polynomial(isa, square, SERIES), angle);
    sine * I::Vector::from_bits((rounded.to_bits() << 31) + 1f32.to_bits())
}
