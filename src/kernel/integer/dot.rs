//! The multiply-add of each instruction set on bytes.
//!
//! A 32-bit lane holds a few consecutive terms of one sum. Nothing saturates: without VNNI, x86
//! widens to 16 bits first, because its byte multiply clips the sum of two large products.

use fearless_simd::SimdBase;

use crate::kernel::simd::{Narrow, Words};

/// Sums of products of bytes. The weights are signed.
pub trait Dot: Narrow {
    /// Whether the inputs are signed too, as on Arm.
    const SIGNED_INPUTS: bool = false;

    /// Terms in a word, each in an equal share of its bits.
    const TERMS: usize;

    /// Loads [`Self::TERMS`] weights for each lane.
    ///
    /// # Safety
    /// `from` must be valid for reading `TERMS * LANES` bytes.
    unsafe fn weights(self, from: *const u8) -> Words<Self>;

    /// Adds to each of `sums` the products of the terms in its lane.
    fn dot(self, sums: Words<Self>, inputs: Words<Self>, weights: Words<Self>) -> Words<Self>;

    /// Adds to `partial` the products of four codes below 16 and four signed bytes in each lane.
    /// A partial sum starts at zero, takes up to eight such steps, and is read by [`Self::total`].
    #[inline(always)]
    fn dot_codes(
        self,
        partial: Words<Self>,
        codes: Words<Self>,
        bytes: Words<Self>,
    ) -> Words<Self> {
        self.dot(partial, codes, bytes)
    }

    /// The integers that `partial` sums stand for.
    #[inline(always)]
    fn total(self, partial: Words<Self>) -> Words<Self> {
        partial
    }
}

/// [`Dot::TERMS`], for code that holds a token.
#[inline(always)]
pub fn terms<I: Dot>(_: I) -> usize {
    I::TERMS
}

/// [`Dot::SIGNED_INPUTS`], for code that holds a token.
#[inline(always)]
pub fn has_signed_inputs<I: Dot>(_: I) -> bool {
    I::SIGNED_INPUTS
}

/// As `dispatch!`, to the best [`Dot`] of a level.
macro_rules! dispatch_dot {
    ($level:expr, $isa:ident => $body:expr) => {
        match $level {
            #[cfg(target_arch = "aarch64")]
            $crate::kernel::Level::Neon(_, Some($isa)) => dispatch!(@enter $isa, $body),
            #[cfg(target_arch = "x86_64")]
            $crate::kernel::Level::Avx2(_, Some($isa)) => dispatch!(@enter $isa, $body),
            #[cfg(target_arch = "x86_64")]
            $crate::kernel::Level::Avx512(_, Some($isa)) => dispatch!(@enter $isa, $body),
            level => dispatch!(level, $isa => $body),
        }
    };
}
pub(in crate::kernel) use dispatch_dot;

/// Implements [`Dot`] by shifts and masks, as VNNI or, with signed inputs, Arm computes it.
macro_rules! portable {
    ($isa:ty, signed inputs: $signed:literal) => {
        impl Dot for $isa {
            const SIGNED_INPUTS: bool = $signed;
            const TERMS: usize = 4;

            #[inline(always)]
            unsafe fn weights(self, from: *const u8) -> Words<Self> {
                Words::<Self>::from_fn(crate::kernel::simd::Isa::token(self), |lane| {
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
                let sign = if $signed { 0x80 } else { 0 };
                for shift in [0, 8, 16, 24] {
                    let signed = (((weights >> shift) & 0xff) ^ 0x80) - 0x80;
                    sums += ((((inputs >> shift) & 0xff) ^ sign) - sign) * signed;
                }
                sums
            }
        }
    };
}

portable!(fearless_simd::Fallback, signed inputs: true);
#[cfg(target_arch = "aarch64")]
portable!(fearless_simd::Neon, signed inputs: false);
#[cfg(all(test, target_arch = "x86_64"))]
portable!(crate::kernel::simd::Wide, signed inputs: false);

#[cfg(target_arch = "aarch64")]
mod aarch64 {
    use std::arch::aarch64::{uint32x4_t, vld1q_u8, vreinterpretq_u32_u8};

    use fearless_simd::SimdFrom;

    use super::{Dot, Words};
    use crate::kernel::simd::{DotProduct, Isa};

    /// The intrinsic for this instruction is not stable yet.
    #[inline]
    #[target_feature(enable = "neon,dotprod")]
    fn sdot(mut sums: uint32x4_t, left: uint32x4_t, right: uint32x4_t) -> uint32x4_t {
        // SAFETY: it touches only these registers.
        unsafe {
            std::arch::asm!(
                "sdot {0:v}.4s, {1:v}.16b, {2:v}.16b",
                inout(vreg) sums,
                in(vreg) left,
                in(vreg) right,
                options(pure, nomem, nostack),
            );
        }
        sums
    }

    impl Dot for DotProduct {
        const SIGNED_INPUTS: bool = true;
        const TERMS: usize = 4;

        #[inline(always)]
        unsafe fn weights(self, from: *const u8) -> Words<Self> {
            // SAFETY: the token proves NEON, and the caller promises the bytes.
            SimdFrom::simd_from(self.token(), unsafe {
                vreinterpretq_u32_u8(vld1q_u8(from))
            })
        }

        #[inline(always)]
        fn dot(self, sums: Words<Self>, inputs: Words<Self>, weights: Words<Self>) -> Words<Self> {
            // SAFETY: the token proves the instruction.
            let sums = unsafe { sdot(sums.into(), inputs.into(), weights.into()) };
            SimdFrom::simd_from(self.token(), sums)
        }
    }
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::*;

    use fearless_simd::{Avx2, SimdFrom, u32x8};

    use super::{Dot, Words};
    use crate::kernel::simd::{Avx512, Isa, Lanes, Narrow, Vnni};

    /// Implements [`Dot`] by two instructions or so. `wrap` makes words of a token and a register.
    macro_rules! by_instructions {
        (
            $isa:ty, terms: $terms:literal, wrap: $wrap:expr,
            |$from:ident| $load:expr, |$sums:ident, $inputs:ident, $weights:ident| $dot:expr
            $(, codes: |$partial:ident, $codes:ident, $bytes:ident| $dot_codes:expr)?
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

                // Each half of a lane takes 16 products of at most 15 times 128, so nothing clips.
                $(#[inline(always)]
                fn dot_codes(
                    self,
                    $partial: Words<Self>,
                    $codes: Words<Self>,
                    $bytes: Words<Self>,
                ) -> Words<Self> {
                    // SAFETY: the token proves the instructions.
                    $wrap(self.token(), unsafe { $dot_codes })
                }

                #[inline(always)]
                fn total(self, partial: Words<Self>) -> Words<Self> {
                    self.dot_pairs(self.words(0), partial, self.words(0x0001_0001))
                })?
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
        |sums, inputs, weights| _mm256_add_epi32(sums.into(), _mm256_madd_epi16(inputs.into(), weights.into())),
        codes: |partial, codes, bytes| _mm256_add_epi16(partial.into(), _mm256_maddubs_epi16(codes.into(), bytes.into()))
    );
    by_instructions!(
        Vnni<Avx2>, terms: 4, wrap: u32x8::simd_from,
        |from| _mm256_loadu_si256(from.cast()),
        |sums, inputs, weights| _mm256_dpbusd_avx_epi32(sums.into(), inputs.into(), weights.into())
    );
    by_instructions!(
        Avx512, terms: 2, wrap: wide,
        |from| _mm512_cvtepi8_epi16(_mm256_loadu_si256(from.cast())),
        |sums, inputs, weights| _mm512_add_epi32(sums.0, _mm512_madd_epi16(inputs.0, weights.0)),
        codes: |partial, codes, bytes| _mm512_add_epi16(partial.0, _mm512_maddubs_epi16(codes.0, bytes.0))
    );
    by_instructions!(
        Vnni<Avx512>, terms: 4, wrap: wide,
        |from| _mm512_loadu_si512(from.cast()),
        |sums, inputs, weights| _mm512_dpbusd_epi32(sums.0, inputs.0, weights.0)
    );
}
