//! Vectors of AVX-512 as Skylake's servers have it.
//!
//! Those of `fearless_simd` need every extension of Ice Lake, and `xsaves`, which some hypervisors
//! hide. That would leave many cloud machines on AVX2, at half the speed.

use std::arch::is_x86_feature_detected as has;
use std::arch::x86_64::*;
use std::ops::{Add, AddAssign, BitAnd, BitOr, BitXor, Div, Mul, Neg, Shl, Shr, Sub};

use bytemuck::cast;
use fearless_simd::Avx2;

use super::vector::{Bits, Mask, Operand, ROUNDER, Vector};

/// Proof that this CPU has AVX-512 F, BW, DQ and VL, and AVX2.
#[derive(Clone, Copy, Debug)]
pub struct Avx512(Avx2);

impl Avx512 {
    pub fn detect(base: Avx2) -> Option<Self> {
        if has!("avx512f") && has!("avx512bw") && has!("avx512dq") && has!("avx512vl") {
            Some(Self(base))
        } else {
            None
        }
    }

    #[inline(always)]
    pub fn avx2(self) -> Avx2 {
        self.0
    }
}

/// Sixteen lanes in a register, with the proof that there is one.
#[derive(Clone, Copy)]
pub struct Lanes<Register>(pub Register, pub Avx512);

type Floats = Lanes<__m512>;
type Words = Lanes<__m512i>;
type Flags = Lanes<__mmask16>;

/// The result of some instructions on `$this`, which holds the proof that they exist.
macro_rules! lanes {
    ($this:ident, $instructions:expr) => {
        // SAFETY: the token proves AVX-512, and none of these instructions touches memory.
        Lanes(unsafe { $instructions }, $this.1)
    };
}

macro_rules! operators {
    ($($trait:ident<$other:ty> for $type:ty: $method:ident($a:ident, $b:ident) = $instructions:expr;)*) => {
        $(impl $trait<$other> for $type {
            type Output = Self;

            #[inline(always)]
            fn $method(self, $b: $other) -> Self {
                let $a = self.0;
                lanes!(self, $instructions)
            }
        })*
    };
}

operators! {
    Add<Floats> for Floats: add(a, b) = _mm512_add_ps(a, b.0);
    Sub<Floats> for Floats: sub(a, b) = _mm512_sub_ps(a, b.0);
    Mul<Floats> for Floats: mul(a, b) = _mm512_mul_ps(a, b.0);
    Div<Floats> for Floats: div(a, b) = _mm512_div_ps(a, b.0);
    Add<f32> for Floats: add(a, b) = _mm512_add_ps(a, _mm512_set1_ps(b));
    Sub<f32> for Floats: sub(a, b) = _mm512_sub_ps(a, _mm512_set1_ps(b));
    Mul<f32> for Floats: mul(a, b) = _mm512_mul_ps(a, _mm512_set1_ps(b));
    Div<f32> for Floats: div(a, b) = _mm512_div_ps(a, _mm512_set1_ps(b));
    Add<Words> for Words: add(a, b) = _mm512_add_epi32(a, b.0);
    Sub<Words> for Words: sub(a, b) = _mm512_sub_epi32(a, b.0);
    Add<u32> for Words: add(a, b) = _mm512_add_epi32(a, _mm512_set1_epi32(cast(b)));
    Sub<u32> for Words: sub(a, b) = _mm512_sub_epi32(a, _mm512_set1_epi32(cast(b)));
    BitAnd<u32> for Words: bitand(a, b) = _mm512_and_si512(a, _mm512_set1_epi32(cast(b)));
    BitXor<u32> for Words: bitxor(a, b) = _mm512_xor_si512(a, _mm512_set1_epi32(cast(b)));
    Shl<u32> for Words: shl(a, b) = _mm512_sllv_epi32(a, _mm512_set1_epi32(cast(b)));
    Shr<u32> for Words: shr(a, b) = _mm512_srlv_epi32(a, _mm512_set1_epi32(cast(b)));
    BitOr<Flags> for Flags: bitor(a, b) = _kor_mask16(a, b.0);
}

impl AddAssign for Floats {
    #[inline(always)]
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl Neg for Floats {
    type Output = Self;

    #[inline(always)]
    fn neg(self) -> Self {
        lanes!(self, _mm512_xor_ps(self.0, _mm512_set1_ps(-0.0)))
    }
}

impl Bits for Words {}

impl Mask<Floats> for Flags {
    #[inline(always)]
    fn select(self, then: Floats, otherwise: Floats) -> Floats {
        lanes!(self, _mm512_mask_blend_ps(self.0, otherwise.0, then.0))
    }
}

/// Methods that are one instruction on the vector, and on the operand if they have one.
macro_rules! methods {
    ($($name:ident($($other:ident)?) -> $result:ty = $instruction:expr;)*) => {
        $(#[inline(always)]
        fn $name(self $(, $other: impl Operand<Self>)?) -> $result {
            $(let $other = $other.spread(self).0;)?
            lanes!(self, $instruction(self.0 $(, $other)?))
        })*
    };
}

macro_rules! reductions {
    ($($name:ident = $instructions:ident;)*) => {
        $(#[inline(always)]
        fn $name(self) -> f32 {
            lanes!(self, $instructions(self.0)).0
        })*
    };
}

/// The mask of at most `count` first lanes.
#[inline(always)]
fn first(count: usize) -> __mmask16 {
    ((1u32 << count.min(16)) - 1) as __mmask16
}

impl Vector for Floats {
    type Token = Avx512;
    type Mask = Flags;
    type Bits = Words;
    const LANES: usize = 16;

    methods! {
        to_bits() -> Words = _mm512_castps_si512;
        abs() -> Self = _mm512_abs_ps;
        sqrt() -> Self = _mm512_sqrt_ps;
        floor() -> Self = _mm512_roundscale_ps::<{ _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC }>;
        ceil() -> Self = _mm512_roundscale_ps::<{ _MM_FROUND_TO_POS_INF | _MM_FROUND_NO_EXC }>;
        round_ties_even() -> Self = _mm512_roundscale_ps::<{ _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC }>;
        simd_eq(other) -> Flags = _mm512_cmp_ps_mask::<_CMP_EQ_OQ>;
        simd_lt(other) -> Flags = _mm512_cmp_ps_mask::<_CMP_LT_OQ>;
        simd_le(other) -> Flags = _mm512_cmp_ps_mask::<_CMP_LE_OQ>;
        simd_gt(other) -> Flags = _mm512_cmp_ps_mask::<_CMP_GT_OQ>;
    }

    reductions! {
        reduce_sum = _mm512_reduce_add_ps;
        reduce_max = _mm512_reduce_max_ps;
        reduce_min = _mm512_reduce_min_ps;
    }

    #[inline(always)]
    fn token(self) -> Avx512 {
        self.1
    }

    #[inline(always)]
    fn splat(token: Avx512, value: f32) -> Self {
        // SAFETY: the token proves AVX-512.
        Self(unsafe { _mm512_set1_ps(value) }, token)
    }

    #[inline(always)]
    fn load(token: Avx512, from: &[f32]) -> Self {
        // SAFETY: the token proves AVX-512, and the slice has a vector's length.
        Self(
            unsafe { _mm512_loadu_ps(from[..Self::LANES].as_ptr()) },
            token,
        )
    }

    #[inline(always)]
    fn store(self, to: &mut [f32]) {
        // SAFETY: as for `load`.
        unsafe { _mm512_storeu_ps(to[..Self::LANES].as_mut_ptr(), self.0) }
    }

    #[inline(always)]
    fn with_first(self, values: &[f32]) -> Self {
        // SAFETY: the token proves AVX-512, and lanes outside the mask touch no memory.
        Self(
            unsafe { _mm512_mask_loadu_ps(self.0, first(values.len()), values.as_ptr()) },
            self.1,
        )
    }

    #[inline(always)]
    fn store_first(self, to: &mut [f32]) {
        // SAFETY: as for `with_first`.
        unsafe { _mm512_mask_storeu_ps(to.as_mut_ptr(), first(to.len()), self.0) }
    }

    #[inline(always)]
    fn from_bits(bits: Words) -> Self {
        lanes!(bits, _mm512_castsi512_ps(bits.0))
    }

    #[inline(always)]
    fn mul_add(self, factor: impl Operand<Self>, term: impl Operand<Self>) -> Self {
        let factor = factor.spread(self);
        let term = term.spread(self);
        lanes!(self, _mm512_fmadd_ps(self.0, factor.0, term.0))
    }

    #[inline(always)]
    fn max(self, other: Self) -> Self {
        lanes!(self, _mm512_max_ps(self.0, other.0))
    }

    #[inline(always)]
    fn times_power_of_two(self, rounded: Self) -> Self {
        lanes!(self, _mm512_scalef_ps(self.0, (rounded - ROUNDER).0))
    }

    #[inline(always)]
    fn is_nan(self) -> Flags {
        lanes!(self, _mm512_cmp_ps_mask::<_CMP_UNORD_Q>(self.0, self.0))
    }

    #[inline(always)]
    fn interleave(self, other: Self) -> (Self, Self) {
        const FIRST: [i32; 16] = [0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23];
        const SECOND: [i32; 16] = [8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31];
        (
            lanes!(self, _mm512_permutex2var_ps(self.0, cast(FIRST), other.0)),
            lanes!(self, _mm512_permutex2var_ps(self.0, cast(SECOND), other.0)),
        )
    }
}
