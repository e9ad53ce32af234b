//! What kernels may do with a vector of floats, and how `fearless_simd` does it.

use std::ops::{Add, AddAssign, BitAnd, BitOr, BitXor, Div, Mul, Neg, Shl, Shr, Sub};

use fearless_simd::{Select, Simd, SimdBase, SimdFloat};

use super::MAX_LANES;

/// Adding this rounds a small float to an integer, and leaves it in the low bits of the sum.
pub const ROUNDER: f32 = 12_582_912.0;

pub const MANTISSA_BITS: u32 = 23;

/// The four operations, with `Other` on the right.
pub trait Arithmetic<Other>:
    Add<Other, Output = Self>
    + Sub<Other, Output = Self>
    + Mul<Other, Output = Self>
    + Div<Other, Output = Self>
{
}

impl<T, Other> Arithmetic<Other> for T where
    T: Add<Other, Output = T>
        + Sub<Other, Output = T>
        + Mul<Other, Output = T>
        + Div<Other, Output = T>
{
}

/// The bits of a vector's lanes, as unsigned integers that wrap.
pub trait Bits:
    Copy
    + Add<Output = Self>
    + Sub<Output = Self>
    + BitXor<u32, Output = Self>
    + Add<u32, Output = Self>
    + Sub<u32, Output = Self>
    + BitAnd<u32, Output = Self>
    + Shl<u32, Output = Self>
    + Shr<u32, Output = Self>
{
}

/// The outcome of a comparison in each lane.
pub trait Mask<V>: Copy + BitOr<Output = Self> {
    /// `then` where it is true, and `otherwise` elsewhere.
    fn select(self, then: V, otherwise: V) -> V;
}

/// A vector, or one number for all its lanes.
pub trait Operand<V> {
    /// As a vector of the same kind as `like`.
    fn spread(self, like: V) -> V;
}

impl<V: Vector> Operand<V> for V {
    #[inline(always)]
    fn spread(self, _: V) -> V {
        self
    }
}

impl<V: Vector> Operand<V> for f32 {
    #[inline(always)]
    fn spread(self, like: V) -> V {
        V::splat(like.token(), self)
    }
}

/// Floats in a register. Methods named like those of `f32` do the same in each lane.
pub trait Vector:
    Copy + Arithmetic<Self> + Arithmetic<f32> + AddAssign + Neg<Output = Self>
{
    /// Proof that the CPU has its instructions.
    type Token: Copy;
    type Mask: Mask<Self>;
    type Bits: Bits;
    const LANES: usize;

    fn token(self) -> Self::Token;
    fn splat(token: Self::Token, value: f32) -> Self;
    /// Reads the first [`Self::LANES`] values.
    fn load(token: Self::Token, from: &[f32]) -> Self;
    /// Writes the first [`Self::LANES`] values.
    fn store(self, to: &mut [f32]);

    /// With `values`, which are fewer than its lanes, in its first lanes.
    #[inline(always)]
    fn with_first(self, values: &[f32]) -> Self {
        let mut lanes = [0.0; MAX_LANES];
        self.store(&mut lanes);
        copy_few(values, &mut lanes[..values.len()]);
        Self::load(self.token(), &lanes)
    }

    /// Fills `to`, which is shorter than the vector, from its first lanes.
    #[inline(always)]
    fn store_first(self, to: &mut [f32]) {
        let mut lanes = [0.0; MAX_LANES];
        self.store(&mut lanes);
        copy_few(&lanes[..to.len()], to);
    }

    fn to_bits(self) -> Self::Bits;
    fn from_bits(bits: Self::Bits) -> Self;

    fn abs(self) -> Self;
    fn sqrt(self) -> Self;
    fn floor(self) -> Self;
    fn ceil(self) -> Self;
    fn round_ties_even(self) -> Self;
    fn mul_add(self, factor: impl Operand<Self>, term: impl Operand<Self>) -> Self;
    /// Either operand where one is NaN.
    fn max(self, other: Self) -> Self;

    /// `self * 2^n`, given `n +` [`ROUNDER`]. `2^n` must be a normal float.
    #[inline(always)]
    fn times_power_of_two(self, rounded: Self) -> Self {
        self * Self::from_bits((rounded.to_bits() + 127) << MANTISSA_BITS)
    }

    fn is_nan(self) -> Self::Mask;
    fn simd_eq(self, other: impl Operand<Self>) -> Self::Mask;
    fn simd_lt(self, other: impl Operand<Self>) -> Self::Mask;
    fn simd_le(self, other: impl Operand<Self>) -> Self::Mask;
    fn simd_gt(self, other: impl Operand<Self>) -> Self::Mask;

    fn reduce_sum(self) -> f32;
    /// Any of the lanes if one is NaN.
    fn reduce_max(self) -> f32;
    /// Any of the lanes if one is NaN.
    fn reduce_min(self) -> f32;
    /// The lanes of both in turn: those of their first halves, and those of their second.
    fn interleave(self, other: Self) -> (Self, Self);
}

/// Copies fewer than [`MAX_LANES`] floats, in two runs of a fixed length that may overlap. A call of
/// `memcpy` would make its caller save all its vectors.
#[inline(always)]
fn copy_few(from: &[f32], to: &mut [f32]) {
    #[inline(always)]
    fn copy_ends<const LEN: usize>(from: &[f32], to: &mut [f32]) {
        let last = to.len() - LEN;
        to[..LEN].copy_from_slice(&from[..LEN]);
        to[last..][..LEN].copy_from_slice(&from[last..][..LEN]);
    }
    match to.len() {
        0 => {}
        1 => to[0] = from[0],
        2..4 => copy_ends::<2>(from, to),
        4..8 => copy_ends::<4>(from, to),
        _ => copy_ends::<8>(from, to),
    }
}

/// Methods of no argument or of one operand that `fearless_simd` has under the same name.
macro_rules! forward {
    ($trait:ident: $($name:ident($($other:ident)?) -> $result:ty),*) => {
        $(#[inline(always)]
        fn $name(self $(, $other: impl Operand<Self>)?) -> $result {
            $trait::$name(self $(, Operand::<Self>::spread($other, self))?)
        })*
    };
}

macro_rules! impl_vector {
    ($floats:ident, $bits:ident, $mask:ident) => {
        impl<S: Simd> Bits for fearless_simd::$bits<S> {}

        impl<S: Simd> Mask<fearless_simd::$floats<S>> for fearless_simd::$mask<S> {
            #[inline(always)]
            fn select(
                self,
                then: fearless_simd::$floats<S>,
                otherwise: fearless_simd::$floats<S>,
            ) -> fearless_simd::$floats<S> {
                Select::select(self, then, otherwise)
            }
        }

        impl<S: Simd> Vector for fearless_simd::$floats<S> {
            type Token = S;
            type Mask = fearless_simd::$mask<S>;
            type Bits = fearless_simd::$bits<S>;
            const LANES: usize = <Self as SimdBase<S>>::LEN;

            forward!(SimdBase: abs() -> Self, reduce_sum() -> f32, reduce_max() -> f32, reduce_min() -> f32);
            forward!(SimdBase: simd_eq(other) -> Self::Mask, simd_lt(other) -> Self::Mask);
            forward!(SimdBase: simd_le(other) -> Self::Mask, simd_gt(other) -> Self::Mask);
            forward!(SimdFloat: sqrt() -> Self, floor() -> Self, ceil() -> Self, round_ties_even() -> Self);
            forward!(SimdFloat: is_nan() -> Self::Mask, to_bits() -> Self::Bits);

            #[inline(always)]
            fn token(self) -> S {
                self.simd
            }

            #[inline(always)]
            fn splat(token: S, value: f32) -> Self {
                SimdBase::splat(token, value)
            }

            #[inline(always)]
            fn load(token: S, from: &[f32]) -> Self {
                Self::from_slice(token, &from[..Self::LANES])
            }

            #[inline(always)]
            fn store(self, to: &mut [f32]) {
                self.store_slice(&mut to[..Self::LANES]);
            }

            #[inline(always)]
            fn from_bits(bits: Self::Bits) -> Self {
                SimdFloat::from_bits(bits)
            }

            #[inline(always)]
            fn mul_add(self, factor: impl Operand<Self>, term: impl Operand<Self>) -> Self {
                SimdFloat::mul_add(self, factor.spread(self), term.spread(self))
            }

            #[inline(always)]
            fn max(self, other: Self) -> Self {
                SimdBase::max(self, other)
            }

            #[inline(always)]
            fn interleave(self, other: Self) -> (Self, Self) {
                SimdBase::interleave(self, other)
            }
        }
    };
}

impl_vector!(f32x4, u32x4, mask32x4);
impl_vector!(f32x8, u32x8, mask32x8);
impl_vector!(f32x16, u32x16, mask32x16);
