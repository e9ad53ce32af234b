//! The multiply-add of each instruction set on bytes: unsigned inputs, signed weights.
//!
//! A 32-bit lane holds a few consecutive terms of one sum. Nothing saturates: without VNNI, x86
//! widens to 16 bits first, because its byte multiply clips the sum of two large products.

use fearless_simd::SimdBase;

use crate::kernel::simd::{Isa, Vector};

/// A vector of 32-bit words. Its arithmetic wraps, so it serves for signed sums too.
pub(super) type Words<I> = <<I as Isa>::Vector as Vector>::Bits;

/// Sums of products of bytes.
pub(super) trait Dot: Isa {
    /// Terms in a word, each in an equal share of its bits.
    const TERMS: usize;

    /// Loads [`Self::TERMS`] weights for each lane.
    ///
    /// # Safety
    /// `from` must be valid for reading `TERMS * LANES` bytes.
    unsafe fn weights(self, from: *const u8) -> Words<Self>;

    /// Adds to each of `sums` the products of the terms in its lane.
    fn dot(self, sums: Words<Self>, inputs: Words<Self>, weights: Words<Self>) -> Words<Self>;

    /// `word` in every lane.
    #[inline(always)]
    fn words(self, word: u32) -> Words<Self> {
        self.splat(f32::from_bits(word)).to_bits()
    }
}

/// [`Dot::TERMS`], for code that holds a token.
#[inline(always)]
pub(super) fn terms<I: Dot>(_: I) -> usize {
    I::TERMS
}

/// As `dispatch!`, to the best [`Dot`] of a level.
macro_rules! dispatch_dot {
    ($level:expr, $isa:ident => $body:expr) => {
        match $level {
            #[cfg(target_arch = "x86_64")]
            $crate::kernel::Level::Avx2(_, Some($isa)) => dispatch!(@enter $isa, $body),
            #[cfg(target_arch = "x86_64")]
            $crate::kernel::Level::Avx512(_, Some($isa)) => dispatch!(@enter $isa, $body),
            level => dispatch!(level, $isa => $body),
        }
    };
}
pub(super) use dispatch_dot;

/// Implements [`Dot`] by shifts and masks, in the layout of VNNI.
macro_rules! portable {
    ($isa:ty) => {
        impl Dot for $isa {
            const TERMS: usize = 4;

            #[inline(always)]
            unsafe fn weights(self, from: *const u8) -> Words<Self> {
                Words::<Self>::from_fn(self.token(), |lane| {
                    // SAFETY: the caller's promise.
                    u32::from_le_bytes(unsafe { *from.add(4 * lane).cast() })
                })
            }

            #[inline(always)]
            fn dot(
                self,
                mut sums: Words<Self>,
                inputs: Words<Self>,
                weights: Words<Self>,
            ) -> Words<Self> {
                for shift in [0, 8, 16, 24] {
                    let signed = (((weights >> shift) & 0xff) ^ 0x80) - 0x80;
                    sums += ((inputs >> shift) & 0xff) * signed;
                }
                sums
            }
        }
    };
}

portable!(fearless_simd::Fallback);
#[cfg(target_arch = "aarch64")]
portable!(fearless_simd::Neon);
#[cfg(all(test, target_arch = "x86_64"))]
portable!(crate::kernel::simd::Wide);

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::*;

    use fearless_simd::{Avx2, SimdFrom, u32x8};

    use super::{Dot, Words};
    use crate::kernel::simd::{Avx512, Isa, Lanes, Vnni};

    /// Implements [`Dot`] by two instructions or so. `wrap` makes words of a token and a register.
    macro_rules! by_instructions {
        (
            $isa:ty, terms: $terms:literal, wrap: $wrap:expr,
            |$from:ident| $load:expr, |$sums:ident, $inputs:ident, $weights:ident| $dot:expr
        ) => {
            impl Dot for $isa {
                const TERMS: usize = $terms;

                #[inline(always)]
                unsafe fn weights(self, $from: *const u8) -> Words<Self> {
                    // SAFETY: the token proves the instructions, and the caller promises the bytes.
                    $wrap(self.token(), unsafe { $load })
                }

                #[inline(always)]
                fn dot(
                    self,
                    $sums: Words<Self>,
                    $inputs: Words<Self>,
                    $weights: Words<Self>,
                ) -> Words<Self> {
                    // SAFETY: the token proves the instructions.
                    $wrap(self.token(), unsafe { $dot })
                }
            }
        };
    }

    #[inline(always)]
    fn wide(token: Avx512, register: __m512i) -> Lanes<__m512i> {
        Lanes(register, token)
    }

    by_instructions!(
        Avx2, terms: 2, wrap: u32x8::simd_from,
        |from| _mm256_cvtepi8_epi16(_mm_loadu_si128(from.cast())),
        |sums, inputs, weights| _mm256_add_epi32(sums.into(), _mm256_madd_epi16(inputs.into(), weights.into()))
    );
    by_instructions!(
        Vnni<Avx2>, terms: 4, wrap: u32x8::simd_from,
        |from| _mm256_loadu_si256(from.cast()),
        |sums, inputs, weights| _mm256_dpbusd_avx_epi32(sums.into(), inputs.into(), weights.into())
    );
    by_instructions!(
        Avx512, terms: 2, wrap: wide,
        |from| _mm512_cvtepi8_epi16(_mm256_loadu_si256(from.cast())),
        |sums, inputs, weights| _mm512_add_epi32(sums.0, _mm512_madd_epi16(inputs.0, weights.0))
    );
    by_instructions!(
        Vnni<Avx512>, terms: 4, wrap: wide,
        |from| _mm512_loadu_si512(from.cast()),
        |sums, inputs, weights| _mm512_dpbusd_epi32(sums.0, inputs.0, weights.0)
    );
}
